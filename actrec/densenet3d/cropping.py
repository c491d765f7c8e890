"""Cutting square clips from a video. This runs in the decoding workers, so it does not import torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.video import read_clips

CLIP_FRAMES = 16
CLIP_FPS = 25


@dataclass(frozen=True, kw_only=True)
class Crop:
    """`starts`, `top` and `left` run from 0 to 1 over the places where a clip fits."""

    starts: tuple[float, ...]
    size: int
    zoom: float
    top: float = 0.5
    left: float = 0.5


def training_crop(size: int, max_zoom: float, rng: np.random.Generator) -> Crop:
    """Never mirrored or reversed, which would turn some classes into others."""
    start, zoom, top, left = rng.random(4).tolist()
    if max_zoom == 1:
        return Crop(starts=(start,), size=size, zoom=1)
    return Crop(starts=(start,), size=size, zoom=max_zoom**zoom, top=top, left=left)


def scoring_crop(size: int, max_zoom: float, clips: int) -> Crop:
    return Crop(starts=tuple((clip + 0.5) / clips for clip in range(clips)), size=size, zoom=max_zoom**0.5)


def cut(path: Path, crop: Crop) -> np.ndarray:
    """uint8 RGB (clips, 16, size, size, 3), with one window for all frames."""
    short_side = round(crop.size * crop.zoom)
    clips = read_clips(path, crop.starts, length=CLIP_FRAMES, fps=CLIP_FPS, short_side=short_side)
    top, left = (
        round(crop.top * (clips.shape[2] - crop.size)),
        round(crop.left * (clips.shape[3] - crop.size)),
    )
    return np.ascontiguousarray(clips[:, :, top : top + crop.size, left : left + crop.size])
