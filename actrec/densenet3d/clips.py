"""Labelled video files as batches of clips, decoded in worker processes and uint8 up to the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from actrec.densenet3d.cropping import cut, scoring_crops, training_crops
from actrec.densenet3d.network import ClipConfig
from actrec.errors import ActrecError, VideoError
from actrec.hardware import Hardware
from actrec.progress import progress
from actrec.training.scoring import Inputs
from actrec.video import DecodePool, sample_views

SCORING_CLIPS = 5


@dataclass(frozen=True, kw_only=True)
class ClipVideos:
    ids: Sequence[str]
    paths: Mapping[str, Path]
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
                self.paths[self.ids[row]],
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
                        f"{self.paths[self.ids[row]]} can no longer be read: {outcome}. Restore it."
                    )
                clips.append(outcome)
            yield (self.hardware.send(torch.from_numpy(np.stack(clips))),)


def unreadable(paths: Mapping[str, Path], pool: DecodePool) -> dict[str, str]:
    """Decode each video as extraction would, so that a bad one is known now and not hours into training."""
    failures = {}
    with progress("Test-decoding", len(paths)) as advance:
        for name, outcome in zip(
            paths, pool.map(sample_views, ((p, ()) for p in paths.values())), strict=True
        ):
            if isinstance(outcome, VideoError):
                failures[name] = str(outcome)
            advance(1)
    return failures


def scoring_inputs(
    paths: Sequence[Path], config: ClipConfig, pool: DecodePool, hardware: Hardware
) -> Iterator[Inputs | VideoError]:
    """Each video as a batch of its own, with the clips that testing uses."""
    crops = scoring_crops(config.zoom, SCORING_CLIPS)
    for outcome in pool.map(cut, ((path, config.size, crops) for path in paths)):
        yield outcome if isinstance(outcome, VideoError) else (hardware.send(torch.tensor(outcome[None])),)
