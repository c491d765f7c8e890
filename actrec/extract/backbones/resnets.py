"""ResNet up to the RACNN paper's tap, and 3D ResNeXt-101 (Hara, Kataoka and Satoh, CVPR 2018).

Both read their checkpoints by the same names, and fold each batch norm into its convolution.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from actrec.extract.backbones.backbone import GRID, Backbone
from actrec.extract.backbones.layers import Activation, Layer, Precision
from actrec.pretrained.weights import Checkpoint
from actrec.video import View

_EPSILON = 1e-5


def _layer(
    checkpoint: Checkpoint,
    name: str,
    shape: tuple[int, ...],
    stride: tuple[int, ...],
    activation: Activation = "relu",
    *,
    lowest: Precision,
    groups: int = 1,
) -> Layer:
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    weight = checkpoint.take(f"{name}.weight", *shape)
    scale, shift, mean, variance = (
        checkpoint.take(f"{norm}.{part}", len(weight))
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    weight, bias = fuse_conv_bn_weights(weight, None, mean, variance, _EPSILON, scale, shift)
    kernel = weight.flatten(1) if shape[-1] == 1 else weight
    return Layer(kernel, bias, activation, stride=stride, groups=groups, lowest=lowest)


class _Block(nn.Module):
    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        widths: tuple[int, int, int],
        stride: tuple[int, ...],
        groups: int,
        lowest: Precision,
    ) -> None:
        super().__init__()
        inputs, width, outputs = widths

        def mixer(part: str, outputs: int, inputs: int, activation: Activation) -> Layer:
            shape = outputs, inputs, *[1] * len(stride)
            return _layer(checkpoint, f"{name}.{part}", shape, (1, 1), activation, lowest=lowest)

        kernel = width, width // groups, *[3] * len(stride)
        self.narrow = mixer("conv1", width, inputs, "relu")
        self.spatial = _layer(checkpoint, f"{name}.conv2", kernel, stride, groups=groups, lowest=lowest)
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
    first: Sequence[Precision],
) -> list[_Block]:
    """`first` gives the lowest precision of the first blocks. The rest are quantisable."""
    blocks, inputs, precisions = [], 64, iter(first)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            widths = inputs, width << stage, 256 << stage
            stride = (2 if stage and not number else 1,) * axes
            name, inputs = f"layer{stage + 1}.{number}", widths[-1]
            blocks.append(_Block(checkpoint, name, widths, stride, groups, next(precisions, "int8")))
    return blocks


class ResNet(nn.Module):
    """From frames (N, 3, 224, 224) to the input of the last convolution, (N, 7, 7, 512)."""

    def __init__(self, checkpoint: Checkpoint, depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = _layer(checkpoint, "conv1", (64, 3, 7, 7), (2, 2), lowest="fp32")
        # The first block takes small differences of large values. In bf16 it would garble a dark video.
        first: list[Precision] = ["fp32", "half", "half"]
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
        self.stem = _layer(checkpoint, "conv1", (64, 3, 7, 7, 7), (1, 2, 2), "none", lowest="int8")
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


def _resnet(architecture: str, tag: str, depths: tuple[int, ...]) -> Backbone:
    return Backbone(
        name=architecture,
        kind="appearance",
        build=lambda state: ResNet(Checkpoint(state), depths),
        tap="input of layer4.2.conv3",
        step_shape=(GRID, GRID, 512),
        cpu_steps=4,
        source=f"timm/{architecture}.{tag}",
    )


def _resnext(name: str, clip_length: int, checkpoint: str) -> Backbone:
    return Backbone(
        name=name,
        kind="motion",
        build=lambda state: ResNeXt101(Checkpoint(state)),
        tap="global average of layer4",
        step_shape=(2048,),
        cpu_steps=64 // clip_length,
        obtain=f"download {checkpoint} by the link at github.com/kenshohara/3D-ResNets-PyTorch",
        view=View(size=112, crop=True, clip_length=clip_length),
        mean=(114.7748, 107.7354, 99.4750),
        std=(1, 1, 1),
    )


RESNETS = (
    _resnet("resnet50", "a1_in1k", (3, 4, 6, 3)),
    _resnet("resnet101", "tv_in1k", (3, 4, 23, 3)),
    _resnet("resnet152", "tv_in1k", (3, 8, 36, 3)),
    _resnext("resnext101", 16, "resnext-101-kinetics.pth"),
    _resnext("resnext101-64f", 64, "resnext-101-64f-kinetics.pth"),
)
