"""Keeping a recording that allows no seeking with one worker. Each would have to decode it from the start."""

from collections.abc import Iterable
from itertools import compress, pairwise
from pathlib import Path

from actrec.video.files import split_path
from actrec.video.opening import allows_seeking
from actrec.video.pool import DecodePool
from actrec.video.rates import Video


def continuations(videos: Iterable[Video], pool: DecodePool) -> list[bool]:
    """For each video or segment, whether it goes on with the pass that read the one before it."""
    files = [split_path(video.path)[0] for video in videos]
    repeats = [before == file for before, file in pairwise([None, *files])]
    shared: list[Path] = [*dict.fromkeys(compress(files, repeats))]
    seeks = dict(zip(shared, pool.map(allows_seeking, zip(shared, strict=True)), strict=True))
    return [again and seeks[file] is False for file, again in zip(files, repeats, strict=True)]
