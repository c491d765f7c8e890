"""Labels taken from the folders that the videos lie in."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from actrec.datasets.listing import Entry, Listing, Side, first_few
from actrec.datasets.spelling import (
    CONTENTS,
    PERFORMERS,
    SIDE_SPELLINGS,
    SUBJECTS,
    class_names,
    sides_of,
    visible,
)
from actrec.errors import ActrecError

# What a level of folders holds, where all of its names fit.
_TAG = r"(?:[ _=-]?(?:id)?[ _=-]?\d+[a-z]?|[ _=-][a-z])"
_CLASSES = rf"(?:class|label|category|action|activity|gesture|exercise)(?:{_TAG}|[ _=-].+)"
_PEOPLE = rf"(?:{SUBJECTS}|{PERFORMERS}|sub){_TAG}|(?:{SUBJECTS})[ _=-].+|[ps][ _-]?\d+"
_OCCASIONS = (
    rf"(?:day|week|session|ses|cam|camera|view|take|trial|rep|batch|site|room|recording|{CONTENTS}){_TAG}"
    r"|(?:19|20)\d\d(?:[._-]?\d\d){0,2}|\d\d?[._-]\d\d?[._-]\d{2,4}"
)
_FORMS = rf"{CONTENTS}|raw|processed|originals?|augmented|cropped|trimmed|rgb|depth|flow|ir|mp4|avi|\d+p"
_CONDITIONS = rf"{_FORMS}|indoors?|outdoors?|day|night|front|side|back|top|old|new|extra|misc|more"
_NUMBERED = r"[a-z]*[ _-]?\d+"

type Paths = Mapping[str, list[str]]


def read_folders(ids: Collection[str]) -> Listing:
    """One level of folders is the class. Others may be the part and the person, or hold every video."""
    paths = {id_: list(map(visible, id_.split("/")[:-1])) for id_ in sorted(ids)}
    while _wrapped(paths.values()):
        paths = _without(paths, 0)
    side_level, spellings = _side_level(paths.values())
    sides: dict[str, Side] = {}
    layout = "CLASS/"
    if side_level is not None:
        names = {id_: _name_at(parts, side_level) for id_, parts in paths.items()}
        sides = {id_: spellings[name] for id_, name in names.items() if name in spellings}
        layout = "CLASS/train|val|test/" if side_level else "train|val|test/CLASS/"
        paths = _without(paths, side_level)
        while _is_padding(paths.values()):
            paths = _without(paths, 0)
    placed = {id_: parts for id_, parts in paths.items() if side_level is None or id_ in sides}
    level = _class_level(placed)
    if strays := [id_ for id_ in paths if not _name_at(placed.get(id_, []), level)]:
        raise ActrecError(
            f"{len(strays)} of {len(ids)} videos have no class, as they are not in a folder "
            f"{'*/' * level}{layout}: {first_few(strays)}. "
            "Move them into one or away, or give the classes with --labels."
        )
    classes, joined = class_names("The folder layout", (parts[level] for parts in paths.values()))
    groups = _people(paths, level)
    entries = [
        Entry(id_, classes[parts[level]], sides.get(id_, "train"), groups.get(id_, ""))
        for id_, parts in paths.items()
    ]
    return Listing(entries, notes=(*_reading(entries, bool(sides)), *joined), names_sides=bool(sides))


def _name_at(parts: list[str], level: int) -> str:
    return parts[level] if level < len(parts) else ""


def _without(paths: Paths, level: int) -> dict[str, list[str]]:
    return {id_: parts[:level] + parts[level + 1 :] for id_, parts in paths.items()}


def _levels(paths: Collection[list[str]]) -> list[set[str]]:
    """The names of the folders at each depth."""
    levels = defaultdict(set)
    for parts in paths:
        for level, name in enumerate(parts):
            levels[level].add(name)
    return list(levels.values())


def _all_fit(pattern: str, names: Collection[str]) -> bool:
    return all(re.fullmatch(pattern, name, re.IGNORECASE) for name in names)


def _wrapped(paths: Collection[list[str]]) -> bool:
    """Whether one folder holds every video, and its name is neither a side nor the only class."""
    tops = {_name_at(parts, 0) for parts in paths}
    return len(tops) == 1 and min(tops).lower() not in SIDE_SPELLINGS and any(len(p) > 1 for p in paths)


def _is_padding(paths: Collection[list[str]]) -> bool:
    """Whether the folders below the sides only lead on, as in `train/videos/run` and `train/train/run`."""
    tops = {_name_at(parts, 0) for parts in paths}
    return all(len(parts) > 1 for parts in paths) and _all_fit(_FORMS, tops - sides_of(tops).keys())


def _side_level(paths: Collection[list[str]]) -> tuple[int | None, dict[str, Side]]:
    """The depth of the train/val/test folders, and the side of each."""
    levels = _levels(paths)
    for level, names in enumerate(levels):
        loose = sides_of(names, loosely=True)
        if len(levels) > 1 and len(loose) == len(names) and {"train"} < set(loose.values()):
            return level, loose
        sides = sides_of(names)
        # One such name is a class if it holds only videos, and means nothing far down.
        beside_a_class = level < 2 and any(len(p) > 1 and p[level] in sides for p in paths)
        if len(set(sides.values())) > 1 or beside_a_class:
            return level, sides
    return None, {}


def _class_level(paths: Paths) -> int:
    """The top level, unless the same folders recur below it. Then the names must tell which is the class."""
    levels = _levels(paths.values())
    recurring = [level for level in range(1, len(levels)) if _recurs(paths.values(), level)]
    if not recurring:
        return 0
    if len(named := [level for level in (0, *recurring) if _all_fit(_CLASSES, levels[level])]) == 1:
        return named[0]
    top = [] if _all_fit(f"{_PEOPLE}|{_OCCASIONS}|{_FORMS}", levels[0]) else [0]
    below = [n for n in recurring if not _all_fit(f"{_PEOPLE}|{_OCCASIONS}|{_CONDITIONS}", levels[n])]
    worded = [n for n in below if not _all_fit(_NUMBERED, levels[n]) or _all_fit(_CLASSES, levels[n])]
    first, *others = top + worded or below or [0]
    if others:
        id_, parts = next((id_, parts) for id_, parts in paths.items() if len(parts) > others[0])
        raise ActrecError(
            f"The classes could be the folders {first_few(sorted(levels[first]))}, or those inside them, "
            f"{first_few(sorted(levels[others[0]]))}: {id_!r} is a video of {parts[first]!r} or of "
            f"{parts[others[0]]!r}. Give --labels a table with the columns path, label and group, or start "
            "the names of the class folders with 'class_', or of people's folders with 'subject_'."
        )
    return first


def _recurs(paths: Collection[list[str]], level: int) -> bool:
    """Whether a quarter of the videos are in folders of this level that several top folders have."""
    tops = defaultdict(set)
    names = [(parts[0], parts[level].casefold()) for parts in paths if level < len(parts)]
    for top, name in names:
        tops[name].add(top)
    return len(tops) > 1 and 4 * sum(len(tops[name]) > 1 for _, name in names) >= len(paths)


def _people(paths: Paths, class_level: int) -> dict[str, str]:
    """The group of each video, where a level has names such as `subject01`."""
    for level, names in enumerate(_levels(paths.values())):
        if level != class_level and len(names) > 1 and _all_fit(_PEOPLE, names):
            return {id_: _name_at(parts, level) for id_, parts in paths.items()}
    return {}


def _reading(entries: list[Entry], names_sides: bool) -> list[str]:
    """How the deepest video was read, where there is more than a class folder above it."""
    entry = max(entries, key=lambda entry: entry.name.count("/"), default=None)
    if not entry or entry.name.count("/") < 2:
        return []
    facts = [f"the class {entry.label!r}"]
    if names_sides:
        facts.append(f"the split {entry.side!r}")
    if entry.group:
        facts.append(f"the group {entry.group!r}")
    return [f"The folders give {entry.name!r} {' and '.join(facts)}, and the others likewise."]
