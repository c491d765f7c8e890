"""Times as people write them, and the frame rate that they imply beside frame numbers."""

import re
from collections.abc import Collection
from decimal import Decimal
from statistics import median

from actrec.datasets.spelling import words
from actrec.errors import ActrecError

FRAME_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")
_NUMBER = re.compile(r"([0-9]{1,9}|(?=[.,][0-9]))(?:[.,]([0-9]*))? ?(s|ms|min)?")
_EXPONENT = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]*)?[eE][-+]?[0-9]{1,2}")
_CLOCK = re.compile(r"(?:([0-9]{1,3}):)?([0-9]{1,4}):([0-9]{1,2})(?:[.,]([0-9]*))? ?s?")
_MILLISECONDS = {"s": 1000, "ms": 1, "min": 60_000}
# A unit is a header's last word, or is joined to the bound's. `hh:mm:ss.ms` and `ss.msec` are seconds.
_BEFORE = "(?:^|(?<!ss) |start|begin|end|stop|finish|set|from|to|in|out|time|stamp|duration|length)"
_UNIT_NAMES = {
    "frames": "frame",
    "ms": f"{_BEFORE}(?:ms|m ?secs?|millis|milli ?seconds?)$",
    "min": f"{_BEFORE}min(?:ute)?s?$",
}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_DECIMAL_COMMA = re.compile(r"[0-9:]*,[0-9]+ ?[a-z]*")
_USUAL_RATES = (25.0, 30.0, 60.0, 50.0, 24.0, 30000 / 1001, 60000 / 1001, 24000 / 1001)
_TIME_SLACK_S = 0.05


def unit_of(header: str) -> str | None:
    """The unit that a column's name gives, other than seconds."""
    name = " ".join(words(header))
    return next((unit for unit, pattern in _UNIT_NAMES.items() if re.search(pattern, name)), None)


def plain_number(text: str) -> str:
    """`1.500000e+01`, as NumPy saves it, is `15`. Any other text stays as it is."""
    return f"{Decimal(text).normalize():f}" if _EXPONENT.fullmatch(text) else text


def read_time(text: str, unit: str = "s", *, decimal_comma: bool = False) -> float:
    """Seconds, to the millisecond, or a frame's number. Raises a `ValueError` that ends a sentence."""
    if _THOUSANDS.fullmatch(text) and (("," in text and not decimal_comma) or unit in ("ms", "frames")):
        raise ValueError(
            f"has the time {text!r}, which is ambiguous. Use a decimal point, and no mark between thousands."
        )
    text = plain_number(text)
    if unit == "frames":
        if not (match := FRAME_NUMBER.fullmatch(text)):
            raise ValueError(f"has the frame {text[:40]!r}. Write a whole number, from 0.")
        return int(match[1])
    if match := _NUMBER.fullmatch(text):
        scale = _MILLISECONDS[match[3] or unit]
        return (scale * int(match[1] or 0) + round(scale * float(f"0.{match[2] or 0}"))) / 1000
    if match := _CLOCK.fullmatch(text):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
        if seconds < 60 and (not match[1] or minutes < 60):
            whole = 3600 * hours + 60 * minutes + seconds
            return (1000 * whole + round(1000 * float(f"0.{match[4] or 0}"))) / 1000
    raise ValueError(f"has the time {text[:40]!r}. Write seconds (75.5), mm:ss or hh:mm:ss.")


def has_decimal_commas(source: str, times: Collection[str]) -> bool:
    """Beside `7,5`, `2,125` is two and an eighth, and `1.200` may well be twelve hundred."""
    if not any(_DECIMAL_COMMA.fullmatch(time) and not _THOUSANDS.fullmatch(time) for time in times):
        return False
    pointed = [time for time in times if "." in time]
    if other := next(filter(_THOUSANDS.fullmatch, pointed), None):
        raise ActrecError(f"{source} has decimal commas and the time {other!r}. Write it with no point.")
    return not pointed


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
