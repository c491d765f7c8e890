"""Generated checkpoints for the paper preset, in the layout of the real files.

Their features mean nothing, but they take the same time to compute.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from actrec.extract.resnets import ResNeXt101
from actrec.weights import Checkpoint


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


def resnext_shapes() -> dict[str, list[int]]:
    """What the network asks of its checkpoint."""
    shapes = {}

    class Asked(Checkpoint):
        def take(self, key: str, *shape: int) -> Tensor:
            shapes[key] = list(shape)
            return torch.ones(shape)

    ResNeXt101(Asked({}))
    return shapes


def write_paper_checkpoints(folder: Path) -> tuple[Path, Path]:
    """ResNet-152 as timm publishes it, and ResNeXt-101 as Hara et al. do."""
    with torch.device("meta"):
        resnet = shapes_of(timm.create_model("resnet152"))
    appearance, motion = folder / "resnet152.safetensors", folder / "resnext-101-kinetics.pth"
    state = generated_state(resnet)
    # Fifty residual blocks at full strength would overflow float16.
    save_file(
        {key: value / 4 if key.endswith("bn3.weight") else value for key, value in state.items()}, appearance
    )
    state = {f"module.{key}": value for key, value in generated_state(resnext_shapes()).items()}
    torch.save({"arch": "resnext-101", "state_dict": state}, motion, _use_new_zipfile_serialization=False)
    return appearance, motion
