"""Progress on stderr. As a library actrec is silent; the command line turns this on."""

import logging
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


@contextmanager
def progress(title: str, total: int, unit: str = "videos") -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work. Off a terminal, the bar becomes an occasional line."""
    drawn = _handler in log.handlers and _console.is_terminal
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[pace]}")
    bar = Progress(*columns, console=_console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total, pace="")
    start = time.perf_counter()
    done, next_line = 0, float(_FIRST_LINE_AFTER_S)

    def advance(count: int) -> None:
        nonlocal done, next_line
        done += count
        elapsed = time.perf_counter() - start
        left = elapsed * (total - done) / done
        pace = f"{done / elapsed:.1f} {unit}/s, {clock(left)} left of {clock(elapsed + left)}"
        bar.update(task, completed=done, pace=pace)
        if not drawn and elapsed > next_line:
            log.info("%s: %d/%d, %s", title, done, total, pace)
            next_line = elapsed + _LINE_EVERY_S

    if drawn:
        with bar:
            yield advance
    else:
        yield advance
