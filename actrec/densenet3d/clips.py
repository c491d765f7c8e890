"""Labelled video files as batches of clips, decoded in worker processes and uint8 up to the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from actrec.densenet3d.cropping import cut, scoring_crops, training_crops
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
                scoring_crops(zoom, self.scoring_clips)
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


def scoring_inputs(
    videos: Sequence[Video], config: ClipConfig, pool: DecodePool, hardware: Hardware
) -> Iterator[Inputs | VideoError]:
    """Each video as a batch of its own, with the clips that testing uses."""
    crops = scoring_crops(config.zoom, SCORING_CLIPS)
    for outcome in pool.map(cut, ((video, config.size, crops) for video in videos)):
        yield outcome if isinstance(outcome, VideoError) else (hardware.send(torch.tensor(outcome[None])),)
