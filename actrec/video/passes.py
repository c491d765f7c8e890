"""Keeping a recording that allows no seeking with one worker. Each would have to decode it from the start."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, pairwise, repeat
from pathlib import Path
from typing import Any

from actrec.errors import VideoError
from actrec.video.files import split_path
from actrec.video.opening import allows_seeking
from actrec.video.pool import DecodePool
from actrec.video.rates import Video


def in_passes[Result](
    pool: DecodePool,
    function: Callable[..., Result],
    jobs: Sequence[tuple[Any, ...]],
    ahead: int | None = None,
) -> Iterator[Result | VideoError]:
    """`pool.map` for jobs that each start with a video or a segment."""
    follows = continuations((video for video, *_ in jobs), pool) if pool.workers > 1 else repeat(False)
    return pool.map(function, jobs, ahead, follows)


def continuations(videos: Iterable[Video], pool: DecodePool) -> list[bool]:
    """For each video or segment, whether it goes on with the pass that read the one before it."""
    files = [split_path(video.path)[0] for video in videos]
    repeats = [before == file for before, file in pairwise([None, *files])]
    shared: list[Path] = [*dict.fromkeys(compress(files, repeats))]
    seeks = dict(zip(shared, pool.map(allows_seeking, zip(shared, strict=True)), strict=True))
    return [again and seeks[file] is False for file, again in zip(files, repeats, strict=True)]
