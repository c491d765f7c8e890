"""The preprocessor of a model that was trained on a store: its streams, extracted again from raw video."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError, VideoError
from actrec.extract.backbones.catalogue import find_backbone
from actrec.extract.encoder import Encoder
from actrec.extract.pipeline import encode_videos
from actrec.features import Spec
from actrec.runtime.hardware import Hardware
from actrec.training.runs import Run
from actrec.training.scoring import Inputs
from actrec.training.stored import as_inputs
from actrec.video import STEPS, DecodePool, Video, View, sample_views


class BackboneFeatures:
    def __init__(self, run: Run, streams: Sequence[Spec], hardware: Hardware) -> None:
        self._run, self._streams, self._hardware = run, streams, hardware

    @cached_property
    def encoders(self) -> list[Encoder]:
        encoders = []
        for spec in self._streams:
            kept = self._run.backbone_weights(spec)
            backbone = find_backbone(spec.name, spec.kind).at(spec.fps)
            if kept.exists() or backbone.source:
                encoders.append(Encoder(backbone, kept if kept.exists() else None, self._hardware))
            if not encoders or encoders[-1].spec != spec:
                raise ActrecError(
                    f"The run was trained on other {spec.name} weights than are at hand. "
                    f"Copy the file with SHA-256 {spec.weights_sha256} to {kept}."
                )
        return encoders

    @cached_property
    def views(self) -> dict[View, str]:
        """The names of the exported inputs. Backbones that see the same frames share one."""
        views: dict[View, str] = {}
        for encoder in self.encoders:
            name = "frames" if (view := encoder.backbone.view).clip_length == 1 else "clips"
            views.setdefault(view, f"{encoder.spec.kind}_{name}" if name in views.values() else name)
        return views

    def inputs(self, videos: Sequence[Video], pool: DecodePool) -> Iterator[Inputs | VideoError]:
        jobs = [(video, self.encoders) for video in videos]
        for outcome in encode_videos(jobs, pool, self._hardware, None):
            if isinstance(outcome, VideoError):
                yield outcome
            else:
                rows = {e.spec.kind: torch.from_numpy(row[None]) for e, row in outcome.features.items()}
                yield as_inputs({kind: self._hardware.send(row) for kind, row in rows.items()})

    def pixels(self, video: Video) -> dict[str, np.ndarray]:
        sampled = sample_views(video, list(self.views)).frames
        return {
            name: sampled[view].pixels[sampled[view].index].reshape(1, *_shape(view))
            for view, name in self.views.items()
        }

    def sampling(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "shape": _shape(view),
                "frames": _frame_rule(view),
                "resize": f"antialiased bilinear, {view.resize}",
            }
            for view, name in self.views.items()
        }

    def network(self) -> nn.Module:
        return _Backbones(self.encoders, list(self.views))


class _Backbones(nn.Module):
    def __init__(self, encoders: Sequence[Encoder], views: Sequence[View]) -> None:
        super().__init__()
        self.encoders, self.views = encoders, views
        self.networks = nn.ModuleList(encoder.plain_network() for encoder in encoders)

    def forward(self, pixels: list[Tensor]) -> Inputs:
        features = {}
        for encoder, network in zip(self.encoders, self.networks, strict=True):
            steps = pixels[self.views.index(encoder.backbone.view)].flatten(0, 1)
            features[encoder.spec.kind] = network(encoder.inputs(steps)).unflatten(0, (-1, STEPS))
        return as_inputs(features)


def _shape(view: View) -> list[int]:
    steps = [STEPS] if view.clip_length == 1 else [STEPS, view.clip_length]
    return [*steps, view.size, view.size, 3]


def _frame_rule(view: View) -> str:
    if view.clip_length == 1:
        return f"of N frames, step t is frame floor((t + 0.5) N / {STEPS})"
    unit = f"frames on screen at the ticks of a {view.fps:g} fps clock" if view.fps else "frames"
    start = f"round(t max(N - {view.clip_length}, 0) / {STEPS - 1})"
    return f"of N {unit}, clip t starts at {start}; a short video loops"
