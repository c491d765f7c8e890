"""The `start` and `end` of a table's row, and the frame rate that they imply beside frame numbers."""

import re
from collections.abc import Collection
from pathlib import Path
from statistics import median

from actrec.errors import ActrecError
from actrec.segments import Span

_TIME = re.compile(r"(?:(?:([0-9]{1,3}):)?([0-9]{1,4}):)?([0-9]{1,7}|(?=[.,][0-9]))(?:[.,]([0-9]*))? ?s?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_USUAL_RATES = (25.0, 30.0, 60.0, 50.0, 24.0, 30000 / 1001, 60000 / 1001, 24000 / 1001)
_TIME_SLACK_S = 0.05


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


def frame_rate(marks: Collection[tuple[float, float]]) -> float | None:
    """The rate at which three quarters of these (seconds, frame number) pairs agree, if there is one.

    Frames may count from 0 or 1, ends may be included or not, and times may be rounded to a tenth. So a
    round rate that fits is truer than the quotient.
    """
    timed = sorted(mark for mark in marks if mark[0] > 0)
    if not timed or not (rough := median(frame / seconds for seconds, frame in timed[len(timed) // 2 :])):
        return None

    def misfit(rate: float) -> tuple[int, float]:
        errors = [max(0.0, abs(frame - seconds * rate) - 1) for seconds, frame in marks]
        near = [error for error in errors if error <= _TIME_SLACK_S * rate]
        return len(errors) - len(near), sum(near)

    usual = [rate for rate in _USUAL_RATES if abs(rate - rough) < 0.1 * rough]
    fits = {rate: misfit(rate) for rate in (*usual, round(rough, 0), round(rough, 1)) if rate}
    best = min(fits, key=fits.__getitem__, default=rough)
    best = min(best, rough, key=lambda rate: misfit(rate)[0])
    return best if 4 * misfit(best)[0] <= len(marks) else None


def _milliseconds(where: str, text: str) -> int:
    if "," in text and _THOUSANDS.fullmatch(text):
        raise ActrecError(f"{where} has the time {text!r}, whose comma is ambiguous. Use a decimal point.")
    if match := _TIME.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
        if (not match[2] or seconds < 60) and (not match[1] or minutes < 60):
            return 1000 * (3600 * hours + 60 * minutes + seconds) + round(1000 * float(f"0.{match[4] or 0}"))
    raise ActrecError(f"{where} has the time {text[:40]!r}. Write seconds (75.5), mm:ss or hh:mm:ss.")
