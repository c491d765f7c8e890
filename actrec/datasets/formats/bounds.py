"""Which of a table's columns bound its segments, and in what unit."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from actrec.datasets.choices import Choices, positive
from actrec.datasets.formats.columns import NUMBER, given_columns, named, only
from actrec.datasets.formats.sheets import Column, Sheet
from actrec.datasets.formats.times import has_decimal_commas, read_time, unit_of
from actrec.datasets.spelling import squashed, words
from actrec.errors import ActrecError

_SURE = {"start": "start|begin|beginning|onset", "end": "end|stop|finish|offset"}
_MAYBE = {"start": "from|in|first|t0", "end": "to|out|until|till|last|t1"}
_CLOCK = "(?:t|ts|tc|time|timestamp|timecode)?"
_SECONDS = "(?:in)?(?:s|secs?|seconds?|h?h?m?mss(?:ms)?|ssmsec)?"
_OTHER_UNIT = "(?:in)?(?:ms|msecs?|millis|milliseconds?|mins?|minutes?)"
_OWNER = "(?:clip|segment|seg|action|activity|event|gesture|label|annotation|behaviou?r|bout|trim|cut)"
# The names of a bound, by unit. The first unit that has any is the one that is read.
_IN_FRAMES = f"(?:frames?(?:BOUND)|(?:BOUND)(?:in)?frames?){NUMBER}"
_FORMS = (*(f"{_CLOCK}(?:BOUND)(?:{_CLOCK}|point|at){unit}" for unit in (_SECONDS, _OTHER_UNIT)), _IN_FRAMES)
_LENGTH = f"{_OWNER}?(?:duration|dur|length)(?:{_SECONDS}|{_OTHER_UNIT}|(?:in)?frames)|(?:n|num)frames"
_BOUND_WORDS = {"start", "begin", "end", "stop", "onset", "offset"}
_TIME_LIKE = re.compile(r"[-+.,:]?\d")
HEADERS = "|".join(
    [_LENGTH, *(form.replace("BOUND", "|".join([*_SURE.values(), *_MAYBE.values()])) for form in _FORMS)]
)

type Bounds = list[tuple[float | None, float | None]]


def choose_bounds(sheet: Sheet, choices: Choices, taken: Collection[str]) -> dict[str, Column]:
    """`start` with `end` or `duration`, or nothing. Times may have `start frame` and `end frame` too."""
    roles = given_columns(sheet, choices, "start", "end", "duration")
    if "start" in choices and "start" not in roles:
        return {}
    taken = {*taken, *(column.name for column in roles.values())}
    columns = [column for column in sheet.columns if column.name not in taken]
    lengths = named(_LENGTH, _timed(columns))
    each = (_rivals(columns, owner + form, bool(lengths)) for form in _FORMS for owner in ("", _OWNER))
    for role, rivals in next(filter(None, each), {}).items():
        if role not in choices and not (role == "end" and "duration" in roles):
            roles[role] = only(sheet, choices, role, rivals) or rivals[0]
    if roles.keys() == {"start"} and (length := only(sheet, choices, "duration", lengths)):
        roles["duration"] = length
    if roles and (len(roles) != 2 or "start" not in roles):
        role, column = next(iter(roles.items()))
        raise ActrecError(
            f"{sheet.source} needs a start with either an end or a duration, and has {column.name!r} as the "
            f"{role}. Name the two, as in {choices.flag(start='FIRST', end='SECOND')}, or label whole "
            f"videos with: {choices.flag(start='')}"
        )
    if not roles and (other := next((c for c in columns if _BOUND_WORDS.intersection(words(c.name))), None)):
        raise ActrecError(
            f"{sheet.source} has the column {other.name!r}, which may bound segments. If so, name the two, "
            f"as in {choices.flag(start='FIRST', end='SECOND')}. To label whole videos, give: "
            f"{choices.flag(start='')}"
        )
    roles = {role: roles[role] for role in ("start", "end", "duration") if role in roles}
    if "end" in roles and unit_for(roles["start"], choices) != "frames":
        for role in _SURE:
            if (
                len(frames := named(_IN_FRAMES.replace("BOUND", f"{_SURE[role]}|{_MAYBE[role]}"), columns))
                == 1
            ):
                roles[f"{role} frame"] = frames[0]
    return roles


def unit_for(column: Column, choices: Choices) -> str:
    return choices.get("unit") or unit_of(column.name) or "s"


def read_bounds(sheet: Sheet, choices: Choices, roles: Mapping[str, Column]) -> Bounds:
    """Each row's bounds as written: seconds or frame numbers. A blank one is the recording's own."""
    first, second = roles["start"], roles.get("end") or roles["duration"]
    unit = unit_for(first, choices)
    # A plain `duration` is in the unit of its start.
    is_plain = re.fullmatch("duration|dur|length|end|stop", squashed(second.name))
    second_unit = unit if is_plain else unit_for(second, choices)
    if (unit == "frames") != (second_unit == "frames"):
        raise ActrecError(
            f"{sheet.source} has only one of {first.name!r} and {second.name!r} in frames. If both are, "
            f"give: {choices.flag(unit='frames')}"
        )
    read = partial(
        read_column, sheet, decimal_comma=has_decimal_commas(sheet.source, first.cells + second.cells)
    )
    starts, ends = read(first, unit), read(second, second_unit)
    if "duration" in roles:  # With none, the row is a point event.
        ends = [
            (start or 0) + length if length else start for start, length in zip(starts, ends, strict=True)
        ]
    return list(zip(starts, ends, strict=True))


def read_column(
    sheet: Sheet, column: Column, unit: str = "s", *, decimal_comma: bool = False
) -> list[float | None]:
    return sheet.each(
        lambda cell: read_time(cell, unit, decimal_comma=decimal_comma) if cell else None, column
    )


def includes_last(paths: Sequence[str], bounds: Bounds) -> bool:
    """Whether an end is a segment's last frame. It is not if rows tend to start where others end."""
    starts = {(path, start) for path, (start, _) in zip(paths, bounds, strict=True)}
    gaps = Counter(
        gap
        for path, (start, end) in zip(paths, bounds, strict=True)
        for gap in (0, 1)
        if end is not None and end != start and (path, end + gap) in starts
    )
    return gaps[0] <= gaps[1] or any(start == end is not None for start, end in bounds)


def stated_rates(sheet: Sheet, choices: Choices) -> tuple[list[float | None], Column | None]:
    """For each row, the frames a second that `--columns fps=` or a column gives, and that column."""
    if choices.get("fps")[:1].isdigit():
        return [choices.number("fps")] * len(sheet.numbers), None
    rivals = [] if "fps" in choices else named("fps|framerate", sheet.columns)
    if not (column := given_columns(sheet, choices, "fps").get("fps") or only(sheet, choices, "fps", rivals)):
        return [None] * len(sheet.numbers), None
    what = f"A cell of {column.name!r} in {sheet.source}"
    return sheet.each(lambda cell: positive(cell, what) if cell else None, column), column


def _timed(columns: list[Column]) -> list[Column]:
    return [column for column in columns if any(map(_TIME_LIKE.match, column.cells[:1000]))]


def _rivals(columns: list[Column], form: str, has_length: bool) -> dict[str, list[Column]]:
    """The columns that could be the start and the end. `from`, `out` and the like must hold times."""
    timed = _timed(columns)
    sure, maybe = (
        {
            role: found
            for role, bound in names.items()
            if (found := named(form.replace("BOUND", bound), among))
        }
        for names, among in ((_SURE, columns), (_MAYBE, timed))
    )
    if form == _FORMS[0] and not sure and not maybe.get("start") and (first := named("t1|time1", timed)):
        maybe = {"start": first, "end": second} if (second := named("t2|time2", timed)) else {}
    if len(maybe) == 1:  # Such a word alone is a bound only if it completes a pair, or precedes a length.
        completes = len(sure) == 1 and sure.keys() != maybe.keys()
        if not completes and not (not sure and "start" in maybe and has_length):
            maybe = {}
    return {role: sure.get(role, []) + maybe.get(role, []) for role in sure | maybe}
