"""Going on with smaller pieces of a batch when the device runs out of memory."""

import math
import sys
from collections.abc import Callable

from actrec.errors import is_out_of_memory
from actrec.runtime.progress import log


class Backoff:
    """Remembers how many videos fit at once. With a `name` for the work, it says when that falls."""

    def __init__(self, name: str | None = None) -> None:
        self._name, self._most = name, sys.maxsize

    def __call__[Result](self, work: Callable[[list[slice]], Result], videos: int) -> Result:
        """`work` takes the whole batch, as pieces of nearly equal size. It is run again after a failure."""
        while True:
            count = math.ceil(videos / self._most)
            try:
                return work([slice(videos * i // count, videos * (i + 1) // count) for i in range(count)])
            except (MemoryError, RuntimeError) as error:
                if count == videos or not is_out_of_memory(error):
                    raise
            self._most = math.ceil(videos / count / 2)
            if self._name:
                log.warning("Out of memory: %s now takes %d videos at a time.", self._name, self._most)
