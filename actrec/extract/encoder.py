"""One backbone with its weights, tuned for inference on one device."""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from actrec.downloads import fetch, sha256
from actrec.errors import ActrecError
from actrec.extract.backbones import Backbone
from actrec.hardware import Hardware
from actrec.pixels import normalise
from actrec.progress import log
from actrec.video import STEPS, Frames
from actrec.weights import MisfitError, read_state

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Encoder:
    """The spec is known at once. The network is loaded when it is first needed."""

    def __init__(self, backbone: Backbone, weights: Path | None, hardware: Hardware) -> None:
        self.backbone, self.hardware, self.own_weights = backbone, hardware, weights
        flag = f"--{backbone.kind}-weights FILE"
        if weights is None:
            if backbone.source is None:
                raise ActrecError(
                    f"The weights of {backbone.name} are on no model hub: {backbone.obtain}, and pass {flag}."
                )
            weights = fetch(backbone.source, cure=f"give `actrec extract` a copy with {flag}")
        self._weights = weights
        self._videos_a_pass = sys.maxsize
        self.spec = backbone.spec(sha256(weights))

    @cached_property
    def network(self) -> nn.Module:
        state = read_state(self._weights)
        try:
            with torch.random.fork_rng(devices=[]):  # Some builders draw values that the weights replace.
                network = self.backbone.build(state).eval().requires_grad_(False)
        except MisfitError as error:
            name = self.backbone.name
            raise ActrecError(f"{self._weights} does not fit {name}: {error}. Give {name}'s file.") from error
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                continue  # Its variances can overflow float16.
            for weight in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if weight.is_floating_point():
                    layout = _LAYOUTS.get(weight.ndim, torch.preserve_format)
                    weight.data = weight.data.to(self.hardware.dtype, memory_format=layout)
        return network.to(self.hardware.device)

    def __call__(self, videos: Sequence[Frames]) -> np.ndarray:
        """Float16 features, one row a video. When the device runs out of memory, it takes fewer at a time."""
        while True:
            at_once = min(self._videos_a_pass, len(videos))
            try:
                return np.concatenate(
                    [self._encode(videos[i : i + at_once]) for i in range(0, len(videos), at_once)]
                )
            except torch.OutOfMemoryError:
                if at_once == 1:
                    raise
            self._videos_a_pass = at_once // 2
            log.warning("Out of memory: %s now takes %d videos at a time.", self.spec.name, at_once // 2)

    def _encode(self, videos: Sequence[Frames]) -> np.ndarray:
        network = self.network
        starts = np.cumsum([0, *(len(frames.pixels) for frames in videos[:-1])])
        index = np.concatenate([frames.index + start for frames, start in zip(videos, starts, strict=True)])
        with torch.inference_mode():
            pixels = self.hardware.send(
                torch.from_numpy(np.concatenate([frames.pixels for frames in videos]))
            )
            pixels = self.normalise(pixels)
            steps = self.hardware.send(torch.from_numpy(index))
            rows = []
            for chunk in steps.split(self.backbone.cpu_steps if self.hardware.on_cpu else len(steps)):
                clips_NLHWC = pixels.index_select(0, chunk.flatten()).unflatten(0, chunk.shape)
                rows.append(network(clips_NLHWC.squeeze(1).movedim(-1, 1)).half())
            return torch.cat(rows).unflatten(0, (-1, STEPS)).cpu().numpy()

    def normalise(self, pixels: Tensor) -> Tensor:
        return normalise(pixels, self.backbone.mean, self.backbone.std).to(self.hardware.dtype)
