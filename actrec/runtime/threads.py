"""Sharing a CPU's cores among pieces of work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch


def side_by_side[Piece, Result](
    work: Callable[[Piece], Result], pieces: Sequence[Piece], *, most_cores: int = 4
) -> list[Result]:
    """Give each piece cores of its own. Cores that split every small operation mostly wait for each other.

    With more than four, oneDNN would also want small layers' weights in another layout.
    `work` runs in other threads, where the caller's autocast and gradient modes do not hold.
    """
    if not pieces or not torch.backends.openmp.is_available():
        return [*map(work, pieces)]
    cores = torch.get_num_threads()
    streams = min(cores, len(pieces))

    def claim() -> None:
        torch.get_num_threads()  # A thread's first call would otherwise reset the number.
        torch.set_num_threads(min(most_cores, cores // streams))

    try:
        with ThreadPoolExecutor(streams, initializer=claim) as pool:
            return [*pool.map(work, pieces)]
    finally:
        torch.set_num_threads(cores)  # The last number set is the one that new threads start with.
