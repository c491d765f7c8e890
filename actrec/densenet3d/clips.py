"""Labelled video files as batches of clips, decoded in worker processes and uint8 up to the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from actrec.densenet3d.cropping import CLIP_FPS, CLIP_FRAMES, cut, scoring_crops, training_crops
from actrec.densenet3d.network import ClipConfig
from actrec.errors import ActrecError, VideoError
from actrec.runtime.hardware import Hardware
from actrec.training.scoring import Inputs
from actrec.video import DecodePool, Video

SCORING_CLIPS = 5


@dataclass(frozen=True, kw_only=True)
class ClipVideos:
    ids: Sequence[str]
    videos: Mapping[str, Video]
    labels: np.ndarray
    config: ClipConfig
    pool: DecodePool
    hardware: Hardware
    scoring_clips: int = SCORING_CLIPS

    @property
    def scoring_batch_size(self) -> int:
        return max(1, (8 if self.hardware.on_cpu else 32) // self.scoring_clips)

    def batches(self, rows: Sequence[np.ndarray], seed: int | None = None) -> Iterator[Inputs]:
        size, zoom = self.config.size, self.config.zoom
        jobs = (
            (
                self.videos[self.ids[row]],
                size,
                scoring_crops(zoom, self.scoring_clips, covers_frame=self.config.covers_frame)
                if seed is None
                else training_crops(zoom, np.random.default_rng([seed, row])),
            )
            for row in np.concatenate(rows)
        )
        outcomes = self.pool.map(cut, jobs, ahead=2 * max(len(rows[0]), self.pool.workers))
        for batch in rows:
            clips = []
            for row, outcome in zip(batch, outcomes, strict=False):
                if isinstance(outcome, VideoError):
                    raise ActrecError(
                        f"{self.videos[self.ids[row]].path} can no longer be read: {outcome}. Restore it."
                    )
                clips.append(outcome)
            yield (self.hardware.send(torch.from_numpy(np.stack(clips))),)


class ScoringClips:
    """The preprocessor of a 3D network: the clips that testing uses."""

    def __init__(self, config: ClipConfig, hardware: Hardware) -> None:
        self._size, self._hardware = config.size, hardware
        self._crops = scoring_crops(config.zoom, SCORING_CLIPS, covers_frame=config.covers_frame)

    def inputs(self, videos: Sequence[Video], pool: DecodePool) -> Iterator[Inputs | VideoError]:
        send = self._hardware.send
        for clips in pool.map(cut, ((video, self._size, self._crops) for video in videos)):
            yield clips if isinstance(clips, VideoError) else (send(torch.tensor(clips[None])),)

    def pixels(self, video: Video) -> dict[str, np.ndarray]:
        return {"clips": cut(video, self._size, self._crops)[None]}

    def sampling(self) -> dict[str, dict[str, Any]]:
        rule = {
            "shape": [SCORING_CLIPS, CLIP_FRAMES, self._size, self._size, 3],
            "frames": f"those on screen at {CLIP_FRAMES} ticks of a {CLIP_FPS} fps clock; of N ticks, clip k "
            f"starts at round(starts[k] max(N - {CLIP_FRAMES}, 0)), halves to even; a short video loops",
            "resize": "antialiased bilinear, short side to short_sides[k]; of the spare rows and of "
            "the spare columns, round(places[k] spare) lie before the crop",
            "places": [crop.left for crop in self._crops],
            "starts": [crop.start for crop in self._crops],
            "short_sides": [round(self._size * crop.zoom) for crop in self._crops],
        }
        return {"clips": rule}

    def network(self) -> nn.Module:
        return nn.Identity()
