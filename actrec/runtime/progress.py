"""Progress on stderr. As a library actrec is silent; the command line turns this on."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

log = logging.getLogger("actrec")
log.addHandler(logging.NullHandler())

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_FIRST_LINE_AFTER_S = 10
_LINE_EVERY_S = 30
_TICK_S = 1
_LEAST_TICKS = 4
_MOST_DISAGREEMENT = 2


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _console.print(record.getMessage())


_handler = _AboveTheBar()


def show_progress() -> None:
    """Print progress bars and messages on stderr from now on."""
    log.setLevel(logging.INFO)
    log.addHandler(_handler)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Pace:
    """The rate of work, once it is sound.

    The first steps also load, compile and start workers, so the earliest third of the ticks is left out.
    A batch's items finish all at once, so a tick counts only when the next has begun.
    """

    def __init__(self) -> None:
        self.rate: float | None = None
        self._ticks: list[tuple[float, int]] = []
        self._begun = -math.inf

    def note(self, now: float, done: int) -> None:
        if now - self._begun < _TICK_S:
            self._ticks[-1] = now, done
            return
        if (count := len(self._ticks)) >= _LEAST_TICKS:
            first, middle, last = count // 3, (count // 3 + count - 1) // 2, count - 1
            slower, faster = sorted([self._between(first, middle), self._between(middle, last)])
            if self.rate or faster < _MOST_DISAGREEMENT * slower:
                self.rate = self._between(first, last)
        self._ticks.append((now, done))
        self._begun = now

    def _between(self, first: int, last: int) -> float:
        (start, before), (end, after) = self._ticks[first], self._ticks[last]
        return (after - before) / (end - start)


@contextmanager
def progress(title: str, total: int, unit: str = "videos") -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work. Off a terminal, the bar becomes an occasional line."""
    drawn = _handler in log.handlers and _console.is_terminal
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[estimate]}")
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total, estimate="")
    start = time.perf_counter()
    done, next_line, pace = 0, float(_FIRST_LINE_AFTER_S), Pace()

    def advance(count: int) -> None:
        nonlocal done, next_line
        done += count
        elapsed = time.perf_counter() - start
        pace.note(elapsed, done)
        estimate = ""
        if pace.rate:
            left = (total - done) / pace.rate
            estimate = f"{pace.rate:.1f} {unit}/s, {clock(left)} left of {clock(elapsed + left)}"
        bar.update(task, completed=done, estimate=estimate)
        if not drawn and elapsed > next_line:
            log.info("%s: %d/%d%s", title, done, total, estimate and f", {estimate}")
            next_line = elapsed + _LINE_EVERY_S

    if drawn:
        with bar:
            yield advance
    else:
        yield advance
