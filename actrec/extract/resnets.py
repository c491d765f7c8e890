"""ResNet up to the RACNN paper's tap, and 3D ResNeXt-101 (Hara, Kataoka and Satoh, CVPR 2018).

Both read their checkpoints by the same names, and fold each batch norm into its convolution.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.extract.layers import Activation, Grade, Layer
from actrec.weights import Checkpoint

_EPSILON = 1e-5


def _layer(
    checkpoint: Checkpoint,
    name: str,
    shape: tuple[int, ...],
    stride: tuple[int, ...],
    activation: Activation = "relu",
    *,
    grade: Grade,
    groups: int = 1,
) -> Layer:
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    weight = checkpoint.take(f"{name}.weight", *shape)
    scale, shift, mean, variance = (
        checkpoint.take(f"{norm}.{part}", len(weight))
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = scale / (variance + _EPSILON).sqrt()
    weight = weight.flatten(1) * scale[:, None]
    weight = weight if shape[-1] == 1 else weight.view(shape)
    return Layer(weight, shift - mean * scale, activation, stride=stride, groups=groups, grade=grade)


class _Block(nn.Module):
    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        widths: tuple[int, int, int],
        stride: tuple[int, ...],
        groups: int,
        grade: Grade,
    ) -> None:
        super().__init__()
        inputs, width, outputs = widths

        def mixer(part: str, outputs: int, inputs: int, activation: Activation) -> Layer:
            shape = outputs, inputs, *[1] * len(stride)
            return _layer(checkpoint, f"{name}.{part}", shape, (1, 1), activation, grade=grade)

        kernel = width, width // groups, *[3] * len(stride)
        self.narrow = mixer("conv1", width, inputs, "relu")
        self.spatial = _layer(checkpoint, f"{name}.conv2", kernel, stride, groups=groups, grade=grade)
        self.widen = mixer("conv3", outputs, width, "relu")
        self.shortcut = mixer("downsample.0", outputs, inputs, "none") if inputs != outputs else None
        self._kept = slice(None), *(slice(None, None, step) for step in stride)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.spatial(self.narrow(x))
        return self.widen(inner, self.shortcut(x[self._kept]) if self.shortcut else x)


def _blocks(
    checkpoint: Checkpoint,
    depths: Sequence[int],
    *,
    axes: int,
    width: int,
    groups: int,
    first: Sequence[Grade],
) -> list[_Block]:
    """`first` grades the first blocks. The rest are sturdy."""
    blocks, inputs, grades = [], 64, iter(first)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            widths = inputs, width << stage, 256 << stage
            stride = (2 if stage and not number else 1,) * axes
            name, inputs = f"layer{stage + 1}.{number}", widths[-1]
            blocks.append(_Block(checkpoint, name, widths, stride, groups, next(grades, "sturdy")))
    return blocks


class ResNet(nn.Module):
    """From frames (N, 3, 224, 224) to the input of the last convolution, (N, 7, 7, 512)."""

    def __init__(self, checkpoint: Checkpoint, depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = _layer(checkpoint, "conv1", (64, 3, 7, 7), (2, 2), grade="fragile")
        # The first block takes small differences of large values. In bf16 it would garble a dark video.
        first: list[Grade] = ["fragile", "ordinary", "ordinary"]
        *blocks, last = _blocks(checkpoint, depths, axes=2, width=64, groups=1, first=first)
        self.body = nn.Sequential(*blocks, last.narrow, last.spatial)
        checkpoint.finish(unused=("fc.",))

    def forward(self, frames: Tensor) -> Tensor:
        x = self.stem(frames.movedim(1, -1))
        return self.body(F.max_pool2d(x.movedim(-1, 1), 3, 2, 1).movedim(1, -1))


class ResNeXt101(nn.Module):
    """From clips (N, 3, L, H, W) to their global average (N, 2048)."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.stem = _layer(checkpoint, "conv1", (64, 3, 7, 7, 7), (1, 2, 2), "none", grade="sturdy")
        blocks = _blocks(checkpoint, (3, 4, 23, 3), axes=3, width=128, groups=32, first=[])
        self.early, self.late = nn.Sequential(*blocks[:3]), nn.Sequential(*blocks[3:])
        checkpoint.finish(unused=("fc.",))

    def forward(self, clips: Tensor) -> Tensor:
        # One clip's early maps fill a CPU's cache. The late layers have large weights, and want several.
        apart = clips.is_cpu and not torch.compiler.is_exporting()
        x = torch.cat([*map(self._begin, clips.split(1))]) if apart else self._begin(clips)
        return self.late(x).float().mean((1, 2, 3))

    def _begin(self, clips: Tensor) -> Tensor:
        # ReLU commutes with a maximum, and after the pooling it has an eighth of the values to visit.
        x = F.max_pool3d(self.stem(clips.movedim(1, -1)).movedim(-1, 1), 3, 2, 1).relu_()
        return self.early(x.movedim(1, -1))
