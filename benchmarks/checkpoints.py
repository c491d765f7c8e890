"""Generated checkpoints for the backbones, in the layout of the real files.

Their features mean nothing, but they take the same time to compute.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torchvision import models

from actrec.extract.backbones.resnets import ResNeXt101
from actrec.extract.backbones.vjepa2 import VJepa2
from actrec.extract.backbones.xclip import XClip
from actrec.pretrained.weights import Checkpoint


def generated_state(shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    """Values that depend only on each tensor's name and shape, and keep activations in range."""
    state = {}
    for key, shape in shapes.items():
        noise = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
        if len(shape) > 1:
            values = noise * math.sqrt(3 / math.prod(shape[1:]))
        else:
            values = 1 + noise / 4 if key.endswith(("running_var", "weight")) else noise / 10
        state[key] = torch.from_numpy(values).float()
    return state


def shapes_of(network: nn.Module) -> dict[str, list[int]]:
    return {key: list(value.shape) for key, value in network.state_dict().items() if value.ndim}


def asked_shapes(build: Callable[[Checkpoint], nn.Module]) -> dict[str, list[int]]:
    """What a network asks of its checkpoint."""
    shapes = {}

    class Asked(Checkpoint):
        def take(self, key: str, *shape: int) -> Tensor:
            shapes[key] = list(shape)
            return torch.ones(shape)

    build(Asked({}))
    return shapes


def resnext_shapes() -> dict[str, list[int]]:
    """With the classifier for Kinetics."""
    return asked_shapes(ResNeXt101) | {"fc.weight": [400, 2048], "fc.bias": [400]}


def write_checkpoint(name: str, folder: Path) -> Path:
    """A backbone's file as timm, torchvision or Hara et al. publish it."""
    if name.startswith("resnext"):
        state = {f"module.{key}": value for key, value in generated_state(resnext_shapes()).items()}
        path = folder / "resnext-101-kinetics.pth"
        torch.save({"arch": "resnext-101", "state_dict": state}, path, _use_new_zipfile_serialization=False)
        return path
    if build := {"xclip": XClip, "vjepa2": partial(VJepa2, frames=8, size=128)}.get(name):
        save_file(generated_state(asked_shapes(build)), path := folder / f"{name}.safetensors")
        return path
    with torch.device("meta"):
        if name == "googlenet":
            network = models.GoogLeNet(init_weights=False)
        else:
            network = models.video.r2plus1d_18() if name == "r2plus1d_18" else timm.create_model(name)
    # Fifty residual blocks at full strength would overflow float16.
    state = {
        k: v / 4 if k.endswith("bn3.weight") else v for k, v in generated_state(shapes_of(network)).items()
    }
    save_file(state, path := folder / f"{name}.safetensors")
    return path


def write_paper_checkpoints(folder: Path) -> tuple[Path, Path]:
    return write_checkpoint("resnet152", folder), write_checkpoint("resnext101", folder)


def write_default_checkpoints(folder: Path) -> tuple[Path, Path]:
    return write_checkpoint("xclip", folder), write_checkpoint("vjepa2", folder)
