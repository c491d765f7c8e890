"""Keeping freed memory for the next step, where glibc would hand every large tensor back to the system."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_KEEPING = {_M_TRIM_THRESHOLD: -1, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25, _M_MMAP_MAX: 0}
# glibc cannot be asked for its settings. These are the ones that it reaches by itself once tensors are freed.
_USUAL = {_M_TRIM_THRESHOLD: 2**26, _M_TOP_PAD: 2**17, _M_MMAP_THRESHOLD: 2**25, _M_MMAP_MAX: 2**16}
_open_blocks = 0
_allowed = threading.Event()


def allow_malloc_tuning() -> None:
    """For a process that is actrec's own. malloc's settings hold for all of it, and cannot be put back."""
    _allowed.set()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Faulting the same pages in again at every step can take a third of its time on a CPU."""
    global _open_blocks
    if not _allowed.is_set() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    _open_blocks += 1
    for setting in _KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        _open_blocks -= 1
        if not _open_blocks:
            for setting in _USUAL.items():
                libc.mallopt(*setting)
            libc.malloc_trim(0)
