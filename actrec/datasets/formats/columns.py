"""Which of a table's columns serves as what."""

import re
from collections.abc import Callable, Iterable, Mapping
from operator import eq
from pathlib import Path

from actrec.datasets.formats.sheets import Column, unmerged
from actrec.datasets.spelling import CONTENTS, PERFORMERS, SUBJECTS, one_spelling, sides_of, squashed, words
from actrec.errors import ActrecError

# Headers are matched as `squashed` gives them.
_NUMBER = "(?:id|no|nr|num|number|name|code|idx|index)?"
_SPLIT = "(?:data|dataset|traintest)?(?:split|subset|partition)(?:name|type)?"
_MAYBE_SPLIT = "(?:data)?(?:set|part|phase|stage|mode|fold|usage|use|purpose)(?:name|type)?|splits"
_FLAG = f"(?:is|in|for)?(?:train|training|test|testing)(?:{CONTENTS})?"
_TRUTH = dict.fromkeys(["1", "1.0", "true", "yes", "y"], True) | dict.fromkeys(
    ["0", "0.0", "false", "no", "n"], False
)

_BOUNDS = {"start": "start|begin|beginning|onset", "end": "end|stop|finish|offset"}
_MAYBE_BOUNDS = {"start": "from|in|first|t0", "end": "to|out|until|till|last|t1"}
_ANY_BOUND = "|".join([*_BOUNDS.values(), *_MAYBE_BOUNDS.values()])
_CLOCK = "(?:t|ts|tc|time|timestamp|timecode)?"
_SECONDS = "(?:in)?(?:s|secs?|seconds?|h?h?m?mss)?"
_OWNER = "(?:clip|segment|seg|action|activity|event|gesture|label|annotation|behaviou?r|bout|trim|cut)"
_OTHER_UNIT = "(?:frames?|ms|msecs?|millis|milliseconds|mins?|minutes)"
_TIME_LIKE = re.compile(r"[-+.,:]?\d")


def choose_columns(path: Path, columns: list[Column]) -> dict[str, Column]:
    """By role: `path`, `label` and any of `split`, `group`, `start`, `end`, `start frame` and `end frame`."""
    roles = {}
    for role in ("path", "label"):
        roles[role], *others = (column for column in columns if column.name.lower() == role)
        if others:
            raise ActrecError(f"{path} has more than one column named {role!r}. Keep one.")
    rest = [column for column in columns if column.name.lower() not in roles]
    used = [column for column in rest if any(column.cells)]
    if split := _split(path, used):
        roles["split"] = split
    if group := _group(path, used, roles["label"]):
        roles["group"] = group
    return roles | _times(path, rest)


def describe_columns(columns: list[Column], roles: Mapping[str, Column]) -> list[str]:
    served = ", ".join(f"{column.name!r} as the {role}" for role, column in roles.items())
    names = {column.name for column in roles.values()}
    ignored = ", ".join(repr(column.name) for column in columns if column.name not in names)
    notes = [f"Columns used: {served}." + (f" Ignored: {ignored}." if ignored else "")]
    for column in roles.values():
        if column.filled:
            notes.append(
                f"{column.filled} blank cells of {column.name!r} were read as merged with the cell above."
            )
    if "group" in roles and (blanks := roles["group"].cells.count("")):
        notes.append(f"{blanks} rows have no {roles['group'].name!r}, and are grouped by their file names.")
    return notes


def _named(pattern: str, columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if re.fullmatch(pattern, squashed(column.name))]


def _only(
    path: Path, role: str, rivals: list[Column], agree: Callable[[list[str], list[str]], bool] = eq
) -> Column | None:
    """The first of the columns that could serve, if the others say nothing else."""
    for other in rivals[1:]:
        if not agree(rivals[0].cells, other.cells):
            raise ActrecError(
                f"{path} has the columns {rivals[0].name!r} and {other.name!r}, which differ and could each "
                f"be the {role}. Remove the one that is not, or rename it 'note'."
            )
    return rivals[0] if rivals else None


def _split(path: Path, columns: list[Column]) -> Column | None:
    """The cells decide as much as the header: `phase` may hold a surgery's phases, and `type` the parts."""
    sure, maybe = (list(map(_as_sides, _named(names, columns))) for names in (_SPLIT, _MAYBE_SPLIT))
    named = sure + [column for column in maybe if _sides_in(column)]
    clean = [c for c in named if squashed(c.name) == "split" or set(c.cells) <= {"", *_sides_in(c)}]
    rivals = clean or named or [c for c in map(_as_sides, columns) if _is_mostly_sides(c)]
    return _only(path, "split", list(map(unmerged, rivals)))


def _as_sides(column: Column) -> Column:
    """The column with `train`, `val` or `test` in each cell that means one."""
    values = set(column.cells)
    sides: Mapping[str, str]
    if _named(_FLAG, [column]) and all(value.lower() in _TRUTH for value in values):
        marks_test = "test" in column.name.lower()
        sides = {value: "test" if _TRUTH[value.lower()] == marks_test else "train" for value in values}
    else:
        sides = sides_of(values)
    return column._replace(cells=[sides.get(cell, cell) for cell in column.cells])


def _sides_in(column: Column) -> set[str]:
    return {"train", "val", "test"}.intersection(column.cells)


def _is_mostly_sides(column: Column) -> bool:
    sides = _sides_in(column)
    count = sum(cell in sides for cell in column.cells)
    return "train" in sides and len(sides) > 1 and 2 * count > sum(map(bool, column.cells))


def _group(path: Path, columns: list[Column], label: Column) -> Column | None:
    """A column that is named `group` may join several people. Any other two must divide the rows alike."""
    own = _named("group", columns)
    # A column that repeats the labels is what is being recognised.
    others = [column for column in columns if column not in own and column.cells != label.cells]
    rivals = own + _named(f"(?:id)?(?:{SUBJECTS}|groups){_NUMBER}", others)
    rivals = rivals or _named(f"(?:id)?(?:{PERFORMERS}){_NUMBER}|pid|sid", others)

    def agree(first: list[str], other: list[str]) -> bool:
        return _keeps_together(first, other) and (bool(own) or _keeps_together(other, first))

    return _only(path, "group", [_spelt_alike(unmerged(column)) for column in rivals], agree)


def _spelt_alike(column: Column) -> Column:
    spellings = one_spelling(column.cells)
    return column._replace(cells=[spellings[cell] for cell in column.cells])


def _keeps_together(outer: list[str], inner: list[str]) -> bool:
    """Whether rows with one value in `inner` have one in `outer` too."""
    pairs = {(a.casefold(), b.casefold()) for a, b in zip(outer, inner, strict=True) if b}
    return len(pairs) == len({b for _, b in pairs})


def _times(path: Path, columns: list[Column]) -> dict[str, Column]:
    """The bounds of segments in seconds and, beside those, in frames."""
    rivals = _bounds(columns, "") or _bounds(columns, _OWNER)
    roles = {role: column for role in _BOUNDS if (column := _only(path, role, rivals.get(role, [])))}
    if len(roles) == 1:
        ((role, column),) = roles.items()
        raise ActrecError(
            f"{path} has only one of the columns 'start' and 'end': {column.name!r} is the {role}. "
            "Give both or neither."
        )
    if not roles and (other := next(filter(_is_other_bound, columns), None)):
        raise ActrecError(
            f"{path} has the column {other.name!r}. For segments, give 'start' and 'end' in seconds or "
            "mm:ss. To label whole videos, remove or rename it."
        )
    for role in list(roles):
        bound = f"(?:{_BOUNDS[role]}|{_MAYBE_BOUNDS[role]})"
        if len(frames := _named(f"(?:frames?{bound}|{bound}frames?){_NUMBER}", columns)) == 1:
            roles[f"{role} frame"] = frames[0]
    return roles


def _bounds(columns: list[Column], owner: str) -> dict[str, list[Column]]:
    """The columns that could be the start and the end. `from`, `out` and the like must hold times."""
    timed = [column for column in columns if any(map(_TIME_LIKE.match, column.cells))]
    sure, maybe = (
        {
            role: found
            for role, bound in names.items()
            if (found := _named(f"{owner}{_CLOCK}(?:{bound})(?:{_CLOCK}|point|at){_SECONDS}", among))
        }
        for names, among in ((_BOUNDS, columns), (_MAYBE_BOUNDS, timed))
    )
    if not sure and not maybe.get("start") and (first := _named("t1|time1", timed)):
        maybe = {"start": first, "end": second} if (second := _named("t2|time2", timed)) else {}
    if len(maybe) == 1:  # Such a word alone is a bound only if it completes a pair, or precedes a length.
        completes = len(sure) == 1 and sure.keys() != maybe.keys()
        has_length = not sure and "start" in maybe and _named(f"(?:duration|dur|length){_SECONDS}", timed)
        if not completes and not has_length:
            maybe = {}
    return {role: sure.get(role, []) + maybe.get(role, []) for role in sure | maybe}


def _is_other_bound(column: Column) -> bool:
    """Whether the column bounds segments in a way that is not read, as `start_frame` and `to (ms)` do."""
    in_other_unit = f"{_CLOCK}(?:{_ANY_BOUND}){_CLOCK}{_OTHER_UNIT}{_NUMBER}|frames?(?:{_ANY_BOUND})"
    says_bound = not {"start", "begin", "end", "stop", "onset", "offset"}.isdisjoint(words(column.name))
    return says_bound or bool(_named(in_other_unit, [column]))
