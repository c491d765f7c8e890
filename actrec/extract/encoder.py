"""One network with its weights, calibrated for inference on one device, and the streams that it fills."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.extract.backbones.backbone import Backbone, Outputs, as_tuple
from actrec.extract.backbones.catalogue import BACKBONES
from actrec.extract.cpu.calibration import calibrate, calibration_pixels, precision_of
from actrec.extract.cpu.findings import findings_path
from actrec.features import Spec
from actrec.pretrained.downloads import announce, fetch, weights_file
from actrec.pretrained.pixels import normalise
from actrec.pretrained.weights import MisfitError, read_state
from actrec.runtime.backoff import Backoff
from actrec.runtime.hardware import Hardware
from actrec.runtime.memory import reusing_memory
from actrec.runtime.threads import side_by_side
from actrec.video import STEPS, Frames

_LEAST_CONTRAST = 5  # In levels of 255. Ordinary videos have about 50.


class Encoder:
    """The specs are known at once. The network is loaded when it is first needed."""

    def __init__(self, backbones: Sequence[Backbone], weights: Path | None, hardware: Hardware) -> None:
        """`backbones` differ only in their taps."""
        self.backbone = backbone = backbones[0]
        self.hardware, self.own_weights = hardware, weights
        flag = f"--{backbone.kind}-weights FILE"
        if weights is not None:
            self._weights, digest = weights_file(weights)
        elif backbone.source is not None:
            self._weights, digest = fetch(backbone.source, cure=f"give `actrec extract` a copy with {flag}")
        else:
            raise ActrecError(
                f"The weights of {backbone.name} are on no model hub: {backbone.obtain}, and pass {flag}."
            )
        self._backoff = Backoff(backbone.name)
        self.network: nn.Module | None = None
        self._precision = ""
        self._outputs = {entry.spec(digest): entry.output for entry in backbones}
        self.specs = list(self._outputs)
        self.name = " + ".join(spec.name for spec in self.specs)

    def plain_network(self) -> nn.Module:
        """In fp32 on the CPU, with nothing but torch's public operations."""
        try:
            with torch.random.fork_rng(devices=[]):  # Some builders draw values that the weights replace.
                return self.backbone.build(read_state(self._weights)).eval().requires_grad_(False)
        except MisfitError as error:
            name = self.backbone.name
            raise ActrecError(f"{self._weights} does not fit {name}: {error}. Give {name}'s file.") from error

    def calibration_images(self) -> Tensor:
        view = self.backbone.view
        view = replace(view, clip_length=view.steps) if self.backbone.whole_video else view
        return self.inputs(torch.from_numpy(calibration_pixels(view)))

    @torch.no_grad()
    def load(self) -> None:
        """Calling the encoder does this too."""
        if self.network is not None:
            return
        backbone, images, steps = self.backbone, self.calibration_images(), self.backbone.cpu_steps
        # The taps of one network share its calibration.
        name = next((b.name for b in BACKBONES.values() if b.build is backbone.build), backbone.name)
        network = name, self.specs[0].weights_sha256, images.shape, steps
        memory = findings_path(self.hardware, *network) if self.hardware.has_kernels else None
        with reusing_memory(), torch.autocast("cpu", enabled=False):
            self.network = calibrate(self.plain_network(), self.hardware, images, steps, memory)
        self._precision = precision_of(self.network)

    @property
    def precision(self) -> str:
        """The coarsest type in which the network computes, such as "int8". Asking loads the network."""
        self.load()
        return self._precision

    def precision_for(self, frames: Frames) -> str:
        """The same for one video."""
        return "float32" if self._is_faint(frames) else self.precision

    def _is_faint(self, frames: Frames) -> bool:
        return self.hardware.auto_precision and _contrast(frames) < _LEAST_CONTRAST

    def __call__(self, videos: Sequence[Frames]) -> dict[Spec, np.ndarray]:
        """Float16 features, one row a video. Under `auto` precision, a nearly blank video runs in fp32."""
        rows = {spec: np.empty((len(videos), *spec.shape), np.float16) for spec in self.specs}
        faint = np.array([self._is_faint(frames) for frames in videos])
        for chosen in np.flatnonzero(~faint), np.flatnonzero(faint):
            if len(chosen):
                encoder = self._in_fp32 if faint[chosen[0]] else self
                passes = encoder._in_passes([videos[number] for number in chosen.tolist()])
                for spec in self.specs:
                    rows[spec][chosen] = torch.cat([rows_of[spec] for rows_of in passes]).cpu().numpy()
        return rows

    @cached_property
    def _in_fp32(self) -> Encoder:
        if self.precision == "float32":
            return self
        twin = copy(self)
        twin._backoff = Backoff(self.backbone.name)
        twin.hardware, twin.network = replace(self.hardware, dtype=torch.float32, precision="fp32"), None
        return twin

    def _in_passes(self, videos: Sequence[Frames]) -> list[dict[Spec, Tensor]]:
        self.load()
        return self._backoff(lambda pieces: [self._encode(videos[piece]) for piece in pieces], len(videos))

    def _encode(self, videos: Sequence[Frames]) -> dict[Spec, Tensor]:
        starts = np.cumsum([0, *(len(frames.pixels) for frames in videos[:-1])])
        index = np.concatenate([frames.index + start for frames, start in zip(videos, starts, strict=True)])
        pixels = self.hardware.send(torch.from_numpy(np.concatenate([frames.pixels for frames in videos])))
        steps = self.hardware.send(torch.from_numpy(index))

        @torch.inference_mode()
        def run(chunk: Tensor) -> list[Tensor]:
            assert self.network
            clips = pixels.index_select(0, chunk.flatten()).unflatten(0, chunk.shape)
            return [output.half() for output in as_tuple(self.network(self.inputs(clips)))]

        rows = (
            side_by_side(run, steps.split(self.backbone.cpu_steps)) if self.hardware.on_cpu else [run(steps)]
        )
        return self.by_stream(tuple(map(torch.cat, zip(*rows, strict=True))))

    def by_stream(self, outputs: Outputs) -> dict[Spec, Tensor]:
        """The network's outputs as one row a video."""
        return {spec: as_tuple(outputs)[at].reshape(-1, *spec.shape) for spec, at in self._outputs.items()}

    def inputs(self, pixels_NLHWC: Tensor) -> Tensor:
        """What the network takes for these clips, or for these frames if L is 1 or absent."""
        pixels = pixels_NLHWC.flatten(0, -4) if self.backbone.view.clip_length == 1 else pixels_NLHWC
        return normalise(pixels, self.backbone.mean, self.backbone.std).movedim(-1, 1)


def encoders_for(wanted: Iterable[tuple[Backbone, Path | None]], hardware: Hardware) -> list[Encoder]:
    """One for each network, with the given weights or else its publisher's."""
    networks: dict[tuple[object, Path | None], list[Backbone]] = {}
    for backbone, weights in wanted:
        networks.setdefault((backbone.network, weights), []).append(backbone)
    announce({b.source: b.gigabytes for (_, own), (b, *_) in networks.items() if b.source and not own})
    # Weights that are on no hub are asked for before anything is downloaded.
    ordered = sorted(networks.items(), key=lambda item: not item[0][1] and item[1][0].source is not None)
    made = {key: Encoder(backbones, key[1], hardware) for key, backbones in ordered}
    return [made[key] for key in networks]


def _contrast(frames: Frames) -> float:
    """The deviation within a frame's channel, on average over a sample."""
    sample = frames.pixels[:: len(frames.pixels) // STEPS or 1, ::8, ::8]
    return float(np.moveaxis(sample, -1, 1).copy().std((2, 3)).mean())  # Planes are six times as fast.
