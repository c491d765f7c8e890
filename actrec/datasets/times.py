"""The `start` and `end` of a table's row."""

import re
from collections.abc import Collection
from pathlib import Path

from actrec.errors import ActrecError
from actrec.segments import Span

_TIME = re.compile(r"(?:(?:([0-9]{1,3}):)?([0-9]{1,4}):)?([0-9]{1,7}|(?=[.,][0-9]))(?:[.,]([0-9]*))? ?s?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_span(where: str, start: str, end: str) -> Span | None:
    """A blank start or end is the recording's own. With both blank, the row is the whole video."""
    if not start and not end:
        return None
    span = Span(_milliseconds(where, start) if start else 0, _milliseconds(where, end) if end else None)
    if span.end_ms is not None and span.end_ms <= span.start_ms:
        raise ActrecError(
            f"{where} ends at {end}, which is not after its start. Give the end, not the length."
        )
    return span


def require_one_decimal_mark(path: Path, times: Collection[str]) -> None:
    """Beside decimal commas, `1.200` may well be twelve hundred."""
    if any("," in time for time in times) and (other := next(filter(_THOUSANDS.fullmatch, times), None)):
        raise ActrecError(f"{path} has decimal commas and the time {other!r}. Write it with no point.")


def _milliseconds(where: str, text: str) -> int:
    if "," in text and _THOUSANDS.fullmatch(text):
        raise ActrecError(f"{where} has the time {text!r}, whose comma is ambiguous. Use a decimal point.")
    if match := _TIME.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
        if (not match[2] or seconds < 60) and (not match[1] or minutes < 60):
            return 1000 * (3600 * hours + 60 * minutes + seconds) + round(1000 * float(f"0.{match[4] or 0}"))
    raise ActrecError(f"{where} has the time {text[:40]!r}. Write seconds (75.5), mm:ss or hh:mm:ss.")
