"""From video files to features. Extraction and prediction both go through here."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch

from actrec.errors import VideoError
from actrec.extract.encoder import Encoder
from actrec.features import Spec
from actrec.runtime.hardware import Hardware
from actrec.video import (
    DecodePool,
    Frames,
    Sampled,
    Video,
    View,
    in_passes,
    sample_views,
    sample_windows,
    split_path,
)

type Job = tuple[Video, Sequence[Encoder]]


@dataclass(frozen=True)
class Encoded:
    features: dict[Spec, np.ndarray]
    sampled: Sampled


class Stretch(NamedTuple):
    """Steps of a video's timeline."""

    video: Video
    encoders: Sequence[Encoder]
    steps: range


@dataclass(frozen=True)
class EncodedStretch:
    """Each stream's rows and each view's frames, one for each window."""

    features: dict[Spec, np.ndarray]
    frames: dict[View, list[Frames]]
    damaged_frames: int


def encode_videos(
    jobs: Sequence[Job],
    pool: DecodePool,
    hardware: Hardware,
    batch_size: int | None,
    decoder: str = "pyav",
    also: Sequence[View] = (),
) -> Iterator[Encoded | VideoError]:
    """Yield each video's outcome in order, while the pool's workers decode the next ones.

    The views in `also` are sampled in the same pass, beside those of the encoders.
    """
    # On a CPU, the cores wait for each other only at the end of a batch.
    batch_size = batch_size or (min(max(8, torch.get_num_threads()), 32) if hardware.on_cpu else 16)
    wanted = [
        (video, list(dict.fromkeys([*also, *(e.backbone.view for e in encoders)])), decoder)
        for video, encoders in jobs
    ]
    decoded = zip(jobs, in_passes(pool, sample_views, wanted, 2 * max(batch_size, pool.workers)), strict=True)
    for batch in batched(decoded, batch_size, strict=False):
        outcomes: list[Encoded | VideoError] = []
        work: dict[Encoder, list[Encoded]] = {}
        for (_, encoders), sampled in batch:
            if isinstance(sampled, VideoError):
                outcomes.append(sampled)
                continue
            outcomes.append(encoded := Encoded({}, sampled))
            for encoder in encoders:
                work.setdefault(encoder, []).append(encoded)
        for encoder, videos in work.items():
            rows = encoder([encoded.sampled.frames[encoder.backbone.view] for encoded in videos])
            for number, encoded in enumerate(videos):
                encoded.features.update({spec: rows[spec][number] for spec in rows})
        yield from map(_finite, outcomes)


def encode_stretches(jobs: Sequence[Stretch], pool: DecodePool) -> Generator[EncodedStretch | VideoError]:
    """The same for pieces of timelines."""

    def wanted(job: Stretch) -> tuple[Video, list[View], range, int]:
        path, span = split_path(job.video.path)
        views = list(dict.fromkeys(encoder.backbone.view for encoder in job.encoders))
        return job.video._replace(path=path), views, job.steps, 1000 * span.start_ms if span else 0

    for job, sampled in zip(jobs, in_passes(pool, sample_windows, [*map(wanted, jobs)]), strict=True):
        if isinstance(sampled, VideoError):
            yield sampled
            continue
        encoded = EncodedStretch({}, *sampled)
        for encoder in job.encoders:
            encoded.features.update(encoder(encoded.frames[encoder.backbone.view]))
        yield _finite(encoded)


def _finite[Result: Encoded | EncodedStretch](outcome: Result | VideoError) -> Result | VideoError:
    for spec, row in () if isinstance(outcome, VideoError) else outcome.features.items():
        if not np.isfinite(row).all():
            return VideoError(
                f"its {spec.name} features are not finite in float16; "
                "check the weights, or try --precision fp32"
            )
    return outcome
