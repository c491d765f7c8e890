"""The 3D DenseNet-BC with attention, the 3D ResNet-50, and the classifier of clips around either."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.densenet3d.attention import AttentionName, Gates
from actrec.densenet3d.dense import DenseBlock
from actrec.densenet3d.layers import Conv3x3x3, normalise_then
from actrec.errors import ActrecError, require_choice
from actrec.pretrained.pixels import IMAGENET_MEAN, IMAGENET_STD, normalise
from actrec.runtime.hardware import working_dtype

type ModelName = Literal["addnet", "resnet3d50"]
type Init = Literal["imagenet", "none"]

_SIZES = range(32, 1025)
_DEPTHS = 6, 12, 24, 16


@dataclass(frozen=True, kw_only=True)
class ClipConfig:
    family: Literal["addnet"] = "addnet"
    model: ModelName
    growth: int | None = None
    attention: AttentionName
    init: Init
    size: int
    dropout: float
    zoom: float
    """Training scales a clip's short side to between one and this many times `size`, and crops at random.
    Testing takes scales across that range. With 1, both take the largest centre square."""
    covers_frame: bool = False
    """Whether testing takes the frame's two ends as well as its centre."""

    def __post_init__(self) -> None:
        require_choice("model", self.model, get_args(ModelName.__value__))
        require_choice("init", self.init, get_args(Init.__value__))
        require_choice("attention", self.attention, get_args(AttentionName.__value__))
        if self.model == "addnet":
            require_choice("growth", self.growth, (12, 24, 32))
        if self.size not in _SIZES:
            raise ActrecError(f"The size is {self.size}. Give {_SIZES[0]} to {_SIZES[-1]} pixels.")


class _Transition(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm3d(inputs)
        self.conv = nn.Conv3d(inputs, inputs // 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Pooling commutes with a 1x1x1 convolution, and leaves it an eighth of the positions."""
        x = self.norm(x).relu_().movedim(1, -1)
        videos, frames = x.shape[:2]
        # avg_pool3d has no bf16 kernel on a CPU, so space and then time are pooled as pictures.
        x = F.avg_pool2d(x.flatten(0, 1).movedim(-1, 1), 2).movedim(1, -1)
        pooled = F.avg_pool2d(x.unflatten(0, (videos, frames)).flatten(2, 3).movedim(-1, 1), (2, 1))
        return self.conv(pooled.unflatten(3, x.shape[1:3]))


class _NormAndPool(nn.BatchNorm3d):
    """The stem's batch norm, ReLU and max pooling. With the ReLU last, it has an eighth of the values."""

    def forward(self, x: Tensor) -> Tensor:
        def pool(normalised: Tensor) -> Tensor:
            with torch.autocast(x.device.type, enabled=False):  # On a CPU it would go on in fp32.
                return F.max_pool3d(normalised, 3, 2, 1)

        return normalise_then(self, x, pool).relu()


def _stem(width: int) -> OrderedDict[str, nn.Module]:
    conv = nn.Conv3d(3, width, (3, 7, 7), (1, 2, 2), (1, 3, 3), bias=False)
    return OrderedDict(conv0=conv, norm0=_NormAndPool(width))


def _densenet(config: ClipConfig, growth: int) -> tuple[nn.Sequential, int]:
    """Named as timm's DenseNet is, so that its weights can be inflated."""
    width = 2 * growth
    layers = _stem(width)
    for number, depth in enumerate(_DEPTHS, 1):
        layers[f"denseblock{number}"] = block = DenseBlock(width, depth, growth)
        width = block.width
        if number < len(_DEPTHS):
            layers[f"attention{number}"] = Gates(width, config.attention, identity=config.init == "imagenet")
            layers[f"transition{number}"] = _Transition(width)
            width //= 2
    layers.update(norm5=nn.BatchNorm3d(width), relu5=nn.ReLU(inplace=True))
    return nn.Sequential(layers), width


def _resnet50() -> tuple[nn.Sequential, int]:
    from torchvision.models.video.resnet import Bottleneck, Conv3DSimple, VideoResNet

    class Conv(Conv3x3x3):
        get_downsample_stride = staticmethod(Conv3DSimple.get_downsample_stride)

        def __init__(self, inputs: int, outputs: int, _: Any = None, stride: int = 1) -> None:
            super().__init__(inputs, outputs, stride)

    net = VideoResNet(Bottleneck, [Conv] * 4, [3, 4, 6, 3], lambda: nn.Sequential(_stem(64)))
    return nn.Sequential(net.stem, net.layer1, net.layer2, net.layer3, net.layer4), net.fc.in_features


class ClipClassifier(nn.Module):
    """From uint8 RGB clips (B videos, K clips, T, H, W, 3) to the log of their mean class probabilities."""

    temperature = 1.0
    """That of a finished run, for code that calls the layers by themselves."""

    def __init__(self, config: ClipConfig, classes: int) -> None:
        super().__init__()
        self.features, width = _densenet(config, config.growth) if config.growth else _resnet50()
        self._pretrained = config.init == "imagenet"
        if self._pretrained:
            # The stem and first block find edges and textures, and are half of the backward pass.
            self.features[:3].requires_grad_(False)
        self.dropout, self.head = nn.Dropout(config.dropout), nn.Linear(width, classes)
        self.embedding = nn.Identity()
        self.train()

    def train(self, mode: bool = True) -> Self:
        """From ImageNet, batch norms keep their statistics: those of eight videos are far too noisy."""
        super().train(mode)
        self.features.train(mode and not self._pretrained)
        return self

    def embed(self, clips_BTHWC: Tensor) -> Tensor:
        x = normalise(clips_BTHWC, IMAGENET_MEAN, IMAGENET_STD, self.head.bias.dtype).to(
            working_dtype(self.head.bias)
        )
        return self.features(x.movedim(-1, 1)).to(self.head.bias.dtype).mean((2, 3, 4))

    def forward(self, clips: Tensor) -> Tensor:
        features = self.embed(clips.flatten(0, 1))
        self.embedding(features.unflatten(0, clips.shape[:2]).mean(1))
        logits = self.head(self.dropout(features)).to(self.head.bias.dtype)
        return logits.log_softmax(-1).unflatten(0, clips.shape[:2]).logsumexp(1).log_softmax(-1)
