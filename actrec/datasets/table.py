"""A table of labels: `path`, `label`, optional `split`, `group`, `start` and `end`."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from actrec.datasets.listing import SIDE_SPELLINGS, Entry, Listing, read_lines
from actrec.datasets.times import read_span, require_one_decimal_mark
from actrec.errors import ActrecError

_COLUMNS = ("path", "label", "split", "group", "start", "end")
_SECONDS_COLUMN = re.compile(
    r"(?:(?:t|time|timestamp)[ _-]?)?(?:(?P<start>start|begin)|end|stop)[ _-]?(?:time|timestamp)?[ _-]?"
    r"[(\[]?(?:s|secs?|seconds|(?:hh?:)?mm:ss)?[)\]]?"
)
_OTHER_BOUND = re.compile(r"(?:\A|[\W_]|frame)(?:start|begin|end|stop|onset|offset)(?:\Z|[\W_]|frame|ms)")
_HEADER_LINES = 50


def read_table(path: Path) -> Listing:
    lines = read_lines(path)
    start, delimiter, header = _find_header(path, lines)
    columns, entries, times = _columns(path, header), [], []
    for number, cells in _rows(path, lines, start + 1, delimiter):
        if any(cells) and [cell.lower() for cell in cells] != header:
            entries.append(_entry(f"{path}, line {number}", columns, cells))
            times += [cell for name, cell in zip(columns, cells, strict=False) if name in ("start", "end")]
    require_one_decimal_mark(path, times)
    if not entries:
        raise ActrecError(f"{path} has no rows below its header. Add a row for each video.")
    _check_consistent(path, entries)
    return Listing(entries)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The index of the line that names the columns, the delimiter that it uses, and the names."""
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            header = [cell.strip().lower() for cell in cells]
            if "path" in header and "label" in header:
                return index, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise ActrecError(
        f"{path} has no header with the columns 'path' and 'label' in its first {_HEADER_LINES} lines "
        f"(it starts with {first[:60]!r}). Give a UTF-8 CSV file with that header, "
        "or the folder that holds the UCF101 or HMDB51 lists."
    )


def _columns(path: Path, header: list[str]) -> list[str]:
    """The header, with the usual names for a segment's times made `start` and `end`."""
    columns = []
    for column in header:
        if time := _SECONDS_COLUMN.fullmatch(column):
            column = "start" if time["start"] else "end"
        if column in _COLUMNS and column in columns:
            raise ActrecError(f"{path} has more than one column named {column!r}. Keep one.")
        columns.append(column)
    if ("start" in columns) != ("end" in columns):
        raise ActrecError(f"{path} has only one of the columns 'start' and 'end'. Give both or neither.")
    if "start" not in columns and (other := next(filter(_OTHER_BOUND.search, columns), None)):
        raise ActrecError(
            f"{path} has the column {other!r}. For segments, give 'start' and 'end' in seconds or mm:ss. "
            "To label whole videos, remove or rename it."
        )
    return columns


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


def _entry(where: str, header: list[str], cells: list[str]) -> Entry:
    if any(cells[len(header) :]):
        raise ActrecError(
            f"{where} has {len(cells)} cells, but the header has {len(header)}. "
            "Put quotes around any value that holds the delimiter."
        )
    row = dict(zip(header, cells, strict=False))
    for column in ("path", "label"):
        if not row.get(column):
            raise ActrecError(f"{where} has no {column}. Fill it in or remove the row.")
    if re.search(r"[\x00-\x1f\x7f]", row["label"]):
        raise ActrecError(f"{where} has a control character in the label {row['label'][:60]!r}. Remove it.")
    side = row.get("split", "") if "split" in header else "train"
    if side.lower() not in SIDE_SPELLINGS:
        raise ActrecError(
            f"{where} has the split {side!r}. Write train, val or test on every row, or remove the column."
        )
    label, group = (unicodedata.normalize("NFC", row.get(column, "")) for column in ("label", "group"))
    span = read_span(where, row.get("start", ""), row.get("end", ""))
    return Entry(row["path"] + (span.fragment if span else ""), label, SIDE_SPELLINGS[side.lower()], group)


def _check_consistent(path: Path, entries: list[Entry]) -> None:
    spellings: dict[str, str] = {}
    sides: dict[str, str] = {}
    for _, label, side, group in entries:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(plain, label)) != label:
            raise ActrecError(
                f"{path} has the labels {other!r} and {label!r}, which look like one class spelt two ways. "
                "Spell them alike, or give the two classes distinct names."
            )
        if group and (other := sides.setdefault(group.casefold(), side)) != side:
            raise ActrecError(
                f"{path} puts the group {group!r} in both {other} and {side}, which would inflate the score. "
                "Keep each group on one side, or remove the split column."
            )
