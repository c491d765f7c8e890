"""Every backbone: its weights, the frames it sees, their normalisation and the tap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from actrec.errors import ActrecError, require_choice
from actrec.extract import networks
from actrec.extract.networks import GRID
from actrec.extract.resnets import ResNet, ResNeXt101
from actrec.extract.xclip import XClip
from actrec.features import Kind, Spec
from actrec.pixels import IMAGENET_MEAN, IMAGENET_STD
from actrec.video import STEPS, View, require_rate
from actrec.weights import Checkpoint, State

_TIMM = "timm:"
_LAST_MAP = "last feature map, pooled to 7x7"
_TORCHVISION = "https://download.pytorch.org/models/"
_FRAMES_224 = View(size=224, crop=False, clip_length=1)


@dataclass(frozen=True, kw_only=True)
class Backbone:
    name: str
    kind: Kind
    build: Callable[[State], nn.Module]
    tap: str
    step_shape: tuple[int, ...]
    cpu_steps: int
    """Steps a forward pass on a CPU: few enough for the activations to stay in the cache."""
    source: str | None = None
    """The weights' repository on the hub, or their URL. Without one, `obtain` says where to get them."""
    obtain: str = ""
    view: View = _FRAMES_224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def at(self, fps: float | None) -> Self:
        """With its clips' frames taken at this rate. A backbone of single frames has no use for one."""
        if fps is None or self.view.clip_length == 1:
            return self
        require_rate("--fps", fps)
        return replace(self, view=replace(self.view, fps=float(fps)))

    def spec(self, weights_sha256: str) -> Spec:
        length = self.view.clip_length
        return Spec(
            name=self.name,
            kind=self.kind,
            shape=(STEPS, *self.step_shape),
            weights_sha256=weights_sha256,
            tap=self.tap,
            preprocessing=f"{self.view.resize}; RGB 0-255 minus {self.mean}, over {self.std}",
            sampling=f"{STEPS} segment centres" if length == 1 else f"{STEPS} even clips of {length} frames",
            fps=self.view.fps,
        )


def _bytes(*shares: float) -> tuple[float, ...]:
    return tuple(round(255 * share, 4) for share in shares)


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


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        _resnet("resnet50", "a1_in1k", (3, 4, 6, 3)),
        _resnet("resnet101", "tv_in1k", (3, 4, 23, 3)),
        _resnet("resnet152", "tv_in1k", (3, 8, 36, 3)),
        Backbone(
            name="googlenet",
            kind="appearance",
            build=networks.googlenet,
            tap=_LAST_MAP,
            step_shape=(GRID, GRID, 1024),
            cpu_steps=8,
            source=f"{_TORCHVISION}googlenet-1378be20.pth",
            mean=_bytes(0.5, 0.5, 0.5),
            std=_bytes(0.5, 0.5, 0.5),
        ),
        Backbone(
            name="vgg16",
            kind="appearance",
            build=partial(networks.TimmMap, "vgg16"),
            tap=_LAST_MAP,
            step_shape=(GRID, GRID, 512),
            cpu_steps=2,
            source="timm/vgg16.tv_in1k",
        ),
        Backbone(
            name="dinov2-small",
            kind="appearance",
            build=networks.dinov2_small,
            tap=_LAST_MAP,
            step_shape=(GRID, GRID, 384),
            cpu_steps=8,
            source="facebook/dinov2-small",
        ),
        Backbone(
            name="r2plus1d_18",
            kind="motion",
            build=networks.r2plus1d_18,
            tap="global average of layer4",
            step_shape=(512,),
            cpu_steps=1,
            source=f"{_TORCHVISION}r2plus1d_18-91a641e6.pth",
            view=View(size=112, crop=True, clip_length=16, margin=16),
            mean=_bytes(0.43216, 0.394666, 0.37645),
            std=_bytes(0.22803, 0.22145, 0.216989),
        ),
        _resnext("resnext101", 16, "resnext-101-kinetics.pth"),
        _resnext("resnext101-64f", 64, "resnext-101-64f-kinetics.pth"),
        Backbone(
            name="xclip",
            kind="motion",
            build=lambda state: XClip(Checkpoint(state)),
            tap="pooled output of each frame; even and odd frames as two clips",
            step_shape=(768,),
            cpu_steps=STEPS,
            source="microsoft/xclip-base-patch32",
        ),
    )
}

PRESETS: dict[str, dict[Kind, str]] = {
    "fast": {"appearance": "resnet50", "motion": "xclip"},
    "paper": {"appearance": "resnet152", "motion": "resnext101"},
}


def find_backbone(name: str, kind: Kind) -> Backbone:
    name = name.lower()
    if kind == "appearance" and name.startswith(_TIMM):
        return _timm(name.removeprefix(_TIMM))
    known = [key for key, backbone in BACKBONES.items() if backbone.kind == kind]
    require_choice(f"{kind} backbone", name, known + [f"{_TIMM}NAME"] * (kind == "appearance"))
    return BACKBONES[name]


def _timm(name: str) -> Backbone:
    import timm

    if name not in timm.list_models(pretrained=True) and name not in timm.list_models():
        raise ActrecError(f"timm has no model {name!r}. `timm.list_models(pretrained=True)` lists its names.")
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        net: Any = timm.create_model(name)
    config = net.pretrained_cfg
    size = config["input_size"][-1]

    def build(state: State) -> nn.Module:
        if not (network := networks.TimmMap(name, state)).has_map(size):
            raise ActrecError(f"timm's {name} does not end in a feature map. Choose another model.")
        return network

    return Backbone(
        name=_TIMM + name,
        kind="appearance",
        build=build,
        tap=_LAST_MAP,
        step_shape=(GRID, GRID, net.num_features),
        cpu_steps=8,
        source=config.get("hf_hub_id"),
        obtain="find a checkpoint of it",
        view=View(size=size, crop=False, clip_length=1),
        mean=_bytes(*config["mean"]),
        std=_bytes(*config["std"]),
    )
