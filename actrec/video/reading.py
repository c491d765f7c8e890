"""Reading chosen frames, by index or by time."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from actrec.errors import ActrecError, VideoError
from actrec.video.display import Scaler
from actrec.video.files import printable
from actrec.video.sampling import fit_short_side, timed_clip
from actrec.video.sources import Source, open_source


def read_frames(path: str | Path, indices: Sequence[int] | None = None) -> np.ndarray:
    """Frames as a player shows them: uint8 RGB, (N, H, W, 3).

    `indices` count from 0, in any order and with repeats. Without them, every frame is read.
    """
    try:
        with open_source(Path(path)) as source:
            size = source.display.height, source.display.width
            if indices is None:
                scale = Scaler(source.display, *size)
                return np.fromiter(map(scale, source.frames()), np.dtype((np.uint8, (*size, 3))))
            wanted = [operator.index(index) for index in indices]
            if min(wanted, default=0) < 0:
                raise VideoError(f"frame {min(wanted)} is out of range: frames count from 0")
            pixels = _gather(source, wanted, *size)
            if max(wanted, default=0) >= source.frame_count:
                raise VideoError(
                    f"frame {max(wanted)} is out of range: it has {source.frame_count} frames, counted from 0"
                )
            return pixels
    except VideoError as error:
        raise VideoError(f"{printable(path)}: {error}") from error.__cause__


def read_clips(
    path: Path, positions: Sequence[float], *, length: int, fps: int, short_side: int
) -> np.ndarray:
    """Clips of `length` frames at `fps`: uint8 RGB, (len(positions), length, H, W, 3).

    A position of 0 is the first start and 1 the last that fits. A video shorter than a clip loops.
    """
    if not all(0 <= position <= 1 for position in positions):
        raise ActrecError(f"clip positions must be between 0 and 1, got {list(positions)}")
    with open_source(path) as source:
        size = fit_short_side(source.display.height, source.display.width, short_side)
        while True:
            wanted = [i for position in positions for i in timed_clip(source.edges_us, position, length, fps)]
            pixels = _gather(source, wanted, *size)
            # Otherwise the video ended sooner than its packets promised, and its real length is now known.
            if max(wanted, default=0) < source.frame_count:
                return pixels.reshape(len(positions), length, *size, 3)


def _gather(source: Source, indices: list[int], height: int, width: int) -> np.ndarray:
    """The frames at `indices`. Rows past the video's real end are left unset."""
    scale = Scaler(source.display, height, width)
    pixels = np.empty((len(indices), height, width, 3), np.uint8)
    rows = defaultdict(list)
    for row, index in enumerate(indices):
        rows[index].append(row)
    for index, frame in source.pick(sorted(rows)) if rows else ():
        pixels[rows[index]] = scale(frame)
    return pixels
