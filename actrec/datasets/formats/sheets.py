"""A CSV file as named columns."""

import csv
import re
from collections.abc import Iterator
from itertools import groupby, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from actrec.datasets.listing import MAX_LABEL_BYTES, read_lines
from actrec.datasets.spelling import visible
from actrec.errors import ActrecError

_HEADER_LINES = 50


class Column(NamedTuple):
    """`filled` counts the blank cells that took the value above them."""

    name: str
    cells: list[str]
    filled: int = 0


def read_sheet(path: Path) -> tuple[list[Column], list[int]]:
    """The columns, and the line on which each row begins."""
    lines = read_lines(path)
    start, delimiter, header = _find_header(path, lines)
    repeated = [name.lower() for name in header]
    rows, numbers = [], []
    for number, cells in _rows(path, lines, start + 1, delimiter):
        if any(cells[len(header) :]):
            raise ActrecError(
                f"{path}, line {number} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes around any value that holds the delimiter."
            )
        if visible("".join(cells)) and [visible(cell).lower() for cell in cells] != repeated:
            rows.append(cells[: len(header)])
            numbers.append(number)
    if len(header) * len(rows) > MAX_LABEL_BYTES:
        raise ActrecError(f"{path} has {len(header)} columns. Drop those that actrec does not read.")
    # A path keeps its invisible characters, since the file's name may have them too.
    columns = [
        Column(name or f"column {number}", cells if name.lower() == "path" else list(map(visible, cells)))
        for number, (name, *cells) in enumerate(zip_longest(header, *rows, fillvalue=""), 1)
        if name or any(cells)
    ]
    return columns, numbers


def unmerged(column: Column) -> Column:
    """The column with a value on every row, if it gives each once for a block, as merged cells are saved.

    Such a column starts with a value. Then either half of its values stand once above a blank, or none is
    ever repeated. In any other column, a blank is a value that is not known.
    """
    runs = [(value, len(list(cells))) for value, cells in groupby(column.cells)]
    if not runs or not runs[0][0]:
        return column
    values = [cell for cell in column.cells if cell]
    blocks = sum(length == 1 and not below for (_, length), (below, _) in pairwise(runs))
    has_gaps = "" in column.cells[:-1]
    if 2 * blocks >= sum(bool(value) for value, _ in runs) or (has_gaps and len(set(values)) == len(values)):
        above = ""
        cells = [above := cell or above for cell in column.cells]
        return Column(column.name, cells, len(cells) - len(values))
    return column


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The index of the line that names the columns, the delimiter that it uses, and the names."""
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            header = list(map(visible, cells))
            if {"path", "label"} <= set(map(str.lower, header)):
                return index, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise ActrecError(
        f"{path} has no header with the columns 'path' and 'label' in its first {_HEADER_LINES} lines "
        f"(it starts with {first[:60]!r}). Give a UTF-8 CSV file with that header, "
        "or the folder that holds the UCF101 or HMDB51 lists."
    )


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row from `lines[start]` on, with the number of the line where it begins."""
    # Strict parsing names a quote that is never closed, but allows no space after one that is.
    padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
    unpadded = (padding.sub("", line) for line in lines[start:])
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ActrecError(f"{path}, line {number} is not valid CSV ({error}). Check its quotes.") from None
