"""A table with a row for each video or segment. Kinetics, EPIC-Kitchens and the hub's are such tables."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from actrec.datasets.choices import Choices, listed
from actrec.datasets.formats.bounds import (
    choose_bounds,
    includes_last,
    read_bounds,
    read_column,
    stated_rates,
    unit_for,
)
from actrec.datasets.formats.columns import choose_columns, describe_columns, named
from actrec.datasets.formats.rows import Reading, Row, Unrecognised
from actrec.datasets.formats.sheets import Column, Sheet
from actrec.datasets.formats.times import FRAME_NUMBER, frame_rate
from actrec.datasets.listing import BACKGROUND
from actrec.errors import ActrecError

_FORMATS = {"youtubeid": "Kinetics", "narrationid|verbclass": "EPIC-Kitchens"}
_UNIT_WORDS = {"ms": "milliseconds", "min": "minutes"}


def read_table(sheet: Sheet, choices: Choices) -> Reading:
    roles = choose_columns(sheet, choices)
    if "label" not in roles:
        raise _lacking(sheet, choices, roles, "label")
    roles |= choose_bounds(sheet, choices, [column.name for column in roles.values()])
    if "path" not in roles and "start" not in roles:
        raise _lacking(sheet, choices, roles, "path")
    if "start" not in roles and "start" not in choices and (moment := _moments(sheet, roles["path"])):
        roles |= {"start": moment, "end": moment}
    if "start" in roles and "path" in roles and "path" not in choices and _counts_rows(roles["path"]):
        del roles["path"]
    format = next((name for header, name in _FORMATS.items() if named(header, sheet.columns)), "a table")
    if sheet.stem == "metadata":
        format = "the hub's metadata"
    reading = whole_videos(format, sheet, roles)
    reading.may_be_cut = format == "Kinetics"
    notes = _add_times(reading, sheet, choices, roles) if "start" in roles else []
    if reading.named_by_file and not reading.rows:
        reading.rows = [Row("its header", _video_of(sheet), BACKGROUND)]
    if blank := [row for row in reading.rows if row.start is None and row.end is not None]:
        notes.append(
            f"Rows with no start, which count from 0: {len(blank)}, such as {reading.where(blank[0])}."
        )
    return replace(reading, notes=[*describe_columns(sheet, roles), *reading.notes, *notes])


def whole_videos(format: str, sheet: Sheet, roles: Mapping[str, Column]) -> Reading:
    """The sheet's rows with no times yet. With no `path`, the sheet is named after its video."""
    count, path = len(sheet.numbers), roles.get("path")
    rows = [
        Row(number, name, label, None, None, side, group)
        for number, name, label, side, group in zip(
            sheet.numbers,
            (path.typed or path.cells) if path else [_video_of(sheet)] * count,
            roles["label"].cells if "label" in roles else [""] * count,
            roles["split"].cells if "split" in roles else [None] * count,
            roles["group"].cells if "group" in roles else [""] * count,
            strict=True,
        )
    ]
    return Reading(
        format,
        sheet.source,
        rows,
        notes=[] if path else ["No column names the video, so the name of the file or worksheet does."],
        split_name=roles["split"].name if "split" in roles else "split",
        named_by_file=not path,
    )


def at_rate(row: Row, fps: float | None) -> Row:
    """A row in frames, in seconds if their rate is known."""
    if not fps:
        return row._replace(in_frames=True)
    return row._replace(start=row.start and row.start / fps, end=row.end and row.end / fps)


def _add_times(reading: Reading, sheet: Sheet, choices: Choices, roles: dict[str, Column]) -> list[str]:
    """Give the rows their bounds, and say how those were read."""
    unit, bounds = unit_for(roles["start"], choices), read_bounds(sheet, choices, roles)
    rows = reading.rows = [
        Row(row.at, row.path, row.label, start, end, row.side, row.group)
        for row, (start, end) in zip(reading.rows, bounds, strict=True)
    ]
    reading.assumes_seconds = unit == "s" and not any(":" in cell for cell in roles["start"].cells)
    reading.rates = rates = _implied_rates(rows, roles)
    counted = range(len(rows)) if unit == "frames" else []
    if "start frame" in roles and "end frame" in roles and (None, None) in bounds:
        counted = [index for index, pair in enumerate(bounds) if pair == (None, None)]
        frames = (read_column(sheet, roles[f"{role} frame"], "frames") for role in ("start", "end"))
        bounds = list(zip(*frames, strict=True))
    if not (counted := [index for index in counted if bounds[index] != (None, None)]):
        return [f"Times are in {_UNIT_WORDS[unit]}."] if unit in _UNIT_WORDS else []

    stated, column = stated_rates(sheet, choices)
    roles |= {"frame rate": column} if column else {}
    last = "end" in roles and includes_last([row.path for row in rows], bounds)
    for index in counted:
        (start, end), row = bounds[index], rows[index]
        if fps := stated[index]:
            rates[row.path] = fps
        rows[index] = at_rate(row._replace(start=start, end=None if end is None else end + last), fps)
    return [f"Frames count from 0, and a segment {'includes' if last else 'stops before'} its end."]


def _implied_rates(rows: list[Row], roles: Mapping[str, Column]) -> dict[str, float]:
    """The frame rate of each recording whose segments are bounded in frames as well as in seconds."""
    marks = defaultdict(list)
    for role in ("start", "end"):
        if frames := roles.get(f"{role} frame"):
            for row, frame in zip(rows, frames.cells, strict=True):
                if (time := getattr(row, role)) is not None and (number := FRAME_NUMBER.fullmatch(frame)):
                    marks[row.path].append((time, int(number[1])))
    return {name: rate for name, pairs in marks.items() if (rate := frame_rate(pairs))}


def _video_of(sheet: Sheet) -> str:
    return re.sub(r"[ _.-](?:labels?|annotations?)$", "", sheet.stem, flags=re.IGNORECASE)


def _moments(sheet: Sheet, path: Column) -> Column | None:
    """A lone column of times that tells one video's rows apart holds point events."""
    times = named("time(?:stamp|code)?(?:s|secs?|seconds|ms)?", sheet.columns)
    return next(
        (c for c in times if len(set(zip(path.cells, c.cells, strict=True))) > len(set(path.cells))), None
    )


def _counts_rows(column: Column) -> bool:
    """Whether this is an `id` that numbers the segments of one recording."""
    cells = column.cells
    return column.name.lower() == "id" and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _lacking(sheet: Sheet, choices: Choices, roles: Mapping[str, Column], role: str) -> ActrecError:
    names = [column.name for column in sheet.columns]
    lacking = [each for each in ("path", "label") if each not in roles]
    spare = [column for column in sheet.columns if column.name not in {c.name for c in roles.values()}]
    if len(spare) > len(lacking) and spare[0].cells == [str(n + 1) for n in range(len(sheet.numbers))]:
        del spare[0]  # It only counts the rows.
    guesses = {each: spare.pop(0).name if spare else "NAME" for each in lacking}
    return Unrecognised(
        f"{sheet.source} has no usual header for the {role}, among {listed(names)}. "
        f"Name the column, as in: {choices.flag(**guesses)}"
    )
