"""From video files to features. Extraction and prediction both go through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from actrec.errors import VideoError
from actrec.extract.encoder import Encoder, load_networks
from actrec.features import Spec
from actrec.runtime.hardware import Hardware
from actrec.video import DecodePool, Sampled, Video, View, sample_views

type Job = tuple[Video, Sequence[Encoder]]


@dataclass(frozen=True)
class Encoded:
    features: dict[Spec, np.ndarray]
    sampled: Sampled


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
    wanted = (
        (video, list(dict.fromkeys([*also, *(e.backbone.view for e in encoders)])), decoder)
        for video, encoders in jobs
    )
    decoded = zip(jobs, pool.map(sample_views, wanted, ahead=2 * max(batch_size, pool.workers)), strict=True)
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
        load_networks(work)
        for encoder, videos in work.items():
            rows = encoder([encoded.sampled.frames[encoder.backbone.view] for encoded in videos])
            for number, encoded in enumerate(videos):
                encoded.features.update({spec: rows[spec][number] for spec in rows})
        yield from map(_finite, outcomes)


def _finite(outcome: Encoded | VideoError) -> Encoded | VideoError:
    for spec, row in outcome.features.items() if isinstance(outcome, Encoded) else ():
        if not np.isfinite(row).all():
            return VideoError(
                f"its {spec.name} features are not finite in float16; "
                "check the weights, or try --precision fp32"
            )
    return outcome
