"""Cutting square clips from a video. This runs in the decoding workers, so it does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.video import Video, read_clips

CLIP_FRAMES = 16
CLIP_FPS = 25


@dataclass(frozen=True, kw_only=True)
class Crop:
    """One clip. Its short side is `zoom` times the size. The rest run from 0 to 1, over where it fits."""

    start: float
    zoom: float
    top: float = 0.5
    left: float = 0.5


def training_crops(max_zoom: float, rng: np.random.Generator) -> list[Crop]:
    """One clip, never mirrored or reversed, which would turn some classes into others."""
    start, zoom, top, left = rng.random(4).tolist()
    if max_zoom == 1:
        return [Crop(start=start, zoom=1)]
    return [Crop(start=start, zoom=max_zoom**zoom, top=top, left=left)]


def scoring_crops(max_zoom: float, clips: int, *, covers_frame: bool) -> list[Crop]:
    """Evenly spaced clips. Their scales span those of training, so that their mistakes differ.

    To cover the frame, the two beside the middle clip are the largest squares at its ends.
    """
    ends = {clips // 2 - 1: 0, (clips + 1) // 2: 1} if covers_frame else {}
    zooms = iter(np.geomspace(1, max_zoom, clips - len(ends)).tolist())
    return [
        Crop(start=(number + 0.5) / clips, zoom=1, top=ends[number], left=ends[number])
        if number in ends
        else Crop(start=(number + 0.5) / clips, zoom=next(zooms))
        for number in range(clips)
    ]


def cut(video: Path | Video, size: int, crops: Sequence[Crop]) -> np.ndarray:
    """uint8 RGB (clips, 16, size, size, 3), with one window for all frames of a clip."""
    clips, wanted = [], [(crop.start, round(size * crop.zoom)) for crop in crops]
    for crop, clip in zip(crops, read_clips(video, wanted, length=CLIP_FRAMES, fps=CLIP_FPS), strict=True):
        top, left = round(crop.top * (clip.shape[1] - size)), round(crop.left * (clip.shape[2] - size))
        clips.append(clip[:, top : top + size, left : left + size])
    return np.stack(clips)
