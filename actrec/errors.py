"""Errors that a user can mend. Each message is one line that names the cause and the cure."""

import re
from collections.abc import Collection


class ActrecError(Exception):
    """Bad input or a bad state of the disk, as opposed to a bug in actrec."""


class VideoError(ActrecError):
    """One video cannot be used. A job over many videos records it and goes on."""


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ActrecError(f"There is no {what} {value!r}. Choose one of: {', '.join(map(str, choices))}.")


def is_out_of_memory(error: BaseException) -> bool:
    """Only on CUDA does torch have an exception of its own for this."""
    said = isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory", str(error))
    return bool(said) or type(error).__name__.endswith("MemoryError")
