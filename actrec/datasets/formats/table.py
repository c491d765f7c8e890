"""A table of labels: `path`, `label`, optional `split`, `group`, `start` and `end`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from actrec.datasets.formats.columns import choose_columns, describe_columns
from actrec.datasets.formats.sheets import Column, read_sheet
from actrec.datasets.formats.times import frame_rate, read_span, require_one_decimal_mark
from actrec.datasets.listing import Entry, Listing
from actrec.datasets.spelling import SIDE_SPELLINGS, class_names
from actrec.errors import ActrecError
from actrec.segments import recording_of, span_of

# What a failed formula leaves, in any of a spreadsheet's languages: #N/A, #REF!, #NAME?, #WERT!, Err:502.
_FORMULA_ERROR = re.compile(
    r"#(?:N/[AD]|N\.A\.|NV|N/B|[A-Z\xa1\xbf\xc0-\xde][A-Z\xc0-\xde/0]+[!?])|Err:\d{3}"
)
_FRAME_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0)?")


def read_table(path: Path) -> Listing:
    columns, numbers = read_sheet(path)
    roles = choose_columns(path, columns)
    if not numbers:
        raise ActrecError(f"{path} has no rows below its header. Add a row for each video.")
    entries = [_entry(f"{path}, line {number}", roles, row) for row, number in enumerate(numbers)]
    if "start" in roles:
        require_one_decimal_mark(path, roles["start"].cells + roles["end"].cells)
    classes, joined = class_names(str(path), roles["label"].cells)
    return Listing(
        [Entry(name, classes[label], side, group) for name, label, side, group in entries],
        notes=(*describe_columns(columns, roles), *joined),
        rates=_rates(entries, roles),
        names_sides="split" in roles,
    )


def _entry(where: str, roles: Mapping[str, Column], index: int) -> Entry:
    row = {role: column.cells[index] for role, column in roles.items()}
    for role in ("path", "label"):
        if not row[role]:
            raise ActrecError(f"{where} has no {role}. Fill it in or remove the row.")
    if re.search(r"[\x00-\x1f\x7f]", row["label"]):
        raise ActrecError(f"{where} has a control character in the label {row['label'][:60]!r}. Remove it.")
    for role in ("label", "group"):
        if _FORMULA_ERROR.fullmatch(row.get(role, "")):
            raise ActrecError(
                f"{where} has the {role} {row[role]!r}, which is a spreadsheet's error. "
                f"Fill in the {role} or remove the row."
            )
    if (side := row.get("split", "train")) not in SIDE_SPELLINGS:
        raise ActrecError(
            f"{where} has the split {side[:60]!r}. Write train, val or test on every row, "
            f"or remove the column {roles['split'].name!r}."
        )
    span = read_span(where, row.get("start", ""), row.get("end", ""))
    name = row["path"] + (span.fragment if span else "")
    return Entry(name, row["label"], SIDE_SPELLINGS[side], row.get("group", ""))


def _rates(entries: list[Entry], roles: Mapping[str, Column]) -> dict[str, float]:
    """The frame rate of each recording whose segments are bounded in frames as well as in seconds."""
    marks = defaultdict(list)
    for index, role in enumerate(("start", "end")):
        if frames := roles.get(f"{role} frame"):
            for entry, time, frame in zip(entries, roles[role].cells, frames.cells, strict=True):
                if time and (span := span_of(entry.name)) and (number := _FRAME_NUMBER.fullmatch(frame)):
                    marks[recording_of(entry.name)].append(((span[index] or 0) / 1000, int(number[1])))
    return {name: rate for name, pairs in marks.items() if (rate := frame_rate(pairs))}
