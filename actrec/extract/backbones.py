"""Every backbone: its weights, the frames it sees, their normalisation and the tap.

A network takes the steps of whole videos, (N, 3, H, W) frames or (N, 3, L, H, W) clips, and gives one
row for each. timm and transformers take seconds to import, so only building a network imports them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from actrec.errors import require_choice
from actrec.extract.resnext3d import ResNeXt101
from actrec.features import Kind, Spec
from actrec.video import STEPS, View
from actrec.weights import IMAGENET_MEAN, IMAGENET_STD, State, build_with, require_fit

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
    repository: str | None = None
    """Where on the model hub the weights are. Without one, `obtain` says where to get them."""
    obtain: str = ""
    view: View = _FRAMES_224
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD

    def spec(self, weights_sha256: str) -> Spec:
        size, length = self.view.size, self.view.clip_length
        resize = f"short side to {size}, centre crop" if self.view.crop else f"resize to {size}x{size}"
        return Spec(
            name=self.name,
            kind=self.kind,
            shape=(STEPS, *self.step_shape),
            weights_sha256=weights_sha256,
            tap=self.tap,
            preprocessing=f"{resize}; RGB 0-255 minus {self.mean}, over {self.std}",
            sampling=f"{STEPS} segment centres" if length == 1 else f"{STEPS} even clips of {length} frames",
        )


class _ChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.movedim(1, -1)


def _resnet_to_tap(architecture: str, state: State) -> nn.Module:
    import timm

    body = {key: value for key, value in state.items() if not key.startswith("fc.")}
    net = build_with(partial(timm.create_model, architecture, num_classes=0), body)
    last = "conv1", "bn1", "act1", "conv2", "bn2", "act2"
    path = ["conv1", "bn1", "maxpool", "act1", "layer1", "layer2", "layer3", "layer4.0", "layer4.1"]
    path += [f"layer4.2.{name}" for name in last]
    return nn.Sequential(*map(net.get_submodule, path), _ChannelsLast())


def _resnet(architecture: str, tag: str) -> Backbone:
    return Backbone(
        name=architecture,
        kind="appearance",
        build=partial(_resnet_to_tap, architecture),
        tap="input of layer4.2.conv3",
        step_shape=(7, 7, 512),
        cpu_steps=8,
        repository=f"timm/{architecture}.{tag}",
    )


def _resnext(name: str, clip_length: int, checkpoint: str) -> Backbone:
    return Backbone(
        name=name,
        kind="motion",
        build=partial(build_with, ResNeXt101),
        tap="global average of layer4",
        step_shape=(2048,),
        cpu_steps=64 // clip_length,
        obtain=f"download {checkpoint} by the link at github.com/kenshohara/3D-ResNets-PyTorch",
        view=View(size=112, crop=True, clip_length=clip_length),
        mean=(114.7748, 107.7354, 99.4750),
        std=(1, 1, 1),
    )


class _XClip(nn.Module):
    """The video tower takes 8 frames, so it sees a video's even and odd frames as two clips."""

    def __init__(self, state: State) -> None:
        from transformers import XCLIPVisionConfig, XCLIPVisionModel
        from transformers.initialization import no_init_weights

        super().__init__()
        prefix = "vision_model."
        state = {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)} or state
        state = {key: value for key, value in state.items() if not key.endswith("position_ids")}
        with no_init_weights():
            whole = XCLIPVisionModel(XCLIPVisionConfig(patch_size=32, num_frames=STEPS // 2))
        self.tower = getattr(whole, "vision_model", whole)  # Early 5.x releases wrap the tower.
        require_fit(self.tower, state)
        self.tower.load_state_dict(state)

    def forward(self, frames: Tensor) -> Tensor:
        clips = frames.unflatten(0, (-1, STEPS // 2, 2)).transpose(1, 2).flatten(0, 2)
        pooled = self.tower(pixel_values=clips).pooler_output
        return pooled.unflatten(0, (-1, 2, STEPS // 2)).transpose(1, 2).flatten(0, 2)


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        _resnet("resnet50", "a1_in1k"),
        _resnet("resnet101", "tv_in1k"),
        _resnet("resnet152", "tv_in1k"),
        _resnext("resnext101", 16, "resnext-101-kinetics.pth"),
        _resnext("resnext101-64f", 64, "resnext-101-64f-kinetics.pth"),
        Backbone(
            name="xclip",
            kind="motion",
            build=_XClip,
            tap="pooled output of each frame; even and odd frames as two clips",
            step_shape=(768,),
            cpu_steps=2 * STEPS,
            repository="microsoft/xclip-base-patch32",
        ),
    )
}

PRESETS: dict[str, dict[Kind, str]] = {
    "fast": {"appearance": "resnet50", "motion": "xclip"},
    "paper": {"appearance": "resnet152", "motion": "resnext101"},
}


def find_backbone(name: str, kind: Kind) -> Backbone:
    known = {key: backbone for key, backbone in BACKBONES.items() if backbone.kind == kind}
    require_choice(f"{kind} backbone", name.lower(), known)
    return known[name.lower()]
