"""Any timm model that ends in a feature map."""

import math
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.extract.backbones.backbone import GRID, LAST_MAP, Backbone, times_255
from actrec.extract.backbones.surgery import Cubes, drop_keys, headless
from actrec.pretrained.weights import State, outline_of, require_fit
from actrec.video import View

TIMM = "timm:"


class TimmMap(nn.Module):
    """The last feature map of any timm model."""

    def __init__(self, name: str, state: State, **options: Any) -> None:
        import timm

        super().__init__()
        net = timm.create_model(name, **options)
        # timm passes a download through this, which drops stale buffers or renames an older layout.
        if convert := getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", None):
            with suppress(KeyError, RuntimeError, ValueError):
                state = convert(state, net)
        config: Any = net.pretrained_cfg
        heads = config.get("classifier") or ()
        heads = [heads] if isinstance(heads, str) else heads
        state = drop_keys(state, *(f"{head}." for head in heads))
        require_fit(headless(net, *heads), state)
        net.load_state_dict(state)
        self.net: Any = net
        self.cubes = Cubes()

    def has_map(self, size: int) -> bool:
        """Some models end in a class token alone, or in several sequences."""
        try:
            with torch.no_grad():
                shape = self.eval()._map(torch.zeros(1, 3, size, size)).shape
        except RuntimeError, AttributeError, ValueError:
            return False
        return len(shape) == 4 and shape[1] == self.net.num_features and shape[2] > 1

    def forward(self, frames: Tensor) -> Tensor:
        return self.cubes(self._map(frames))

    def _map(self, frames: Tensor) -> Tensor:
        maps = self.net.forward_features(frames)
        if maps.ndim == 3:
            patches = maps[:, getattr(self.net, "num_prefix_tokens", 0) :]
            maps = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).movedim(-1, 1)
        elif getattr(self.net, "output_fmt", None) == "NHWC":
            maps = maps.movedim(-1, 1)
        return maps


def timm_backbone(name: str) -> Backbone:
    import timm

    if name not in timm.list_models(pretrained=True) and name not in timm.list_models():
        raise ActrecError(f"timm has no model {name!r}. `timm.list_models(pretrained=True)` lists its names.")
    with torch.random.fork_rng(devices=[]):
        net: Any = outline_of(partial(timm.create_model, name))
    config = net.pretrained_cfg
    size = config["input_size"][-1]

    def build(state: State) -> nn.Module:
        if not (network := TimmMap(name, state)).has_map(size):
            raise ActrecError(f"timm's {name} does not end in a feature map. Choose another model.")
        return network

    return Backbone(
        name=TIMM + name,
        kind="appearance",
        build=build,
        tap=LAST_MAP,
        step_shape=(GRID, GRID, net.num_features),
        cpu_steps=8,
        source=config.get("hf_hub_id"),
        obtain="find a checkpoint of it",
        view=View(size=size, crop=False, clip_length=1),
        mean=times_255(*config["mean"]),
        std=times_255(*config["std"]),
    )


VGG16 = Backbone(
    name="vgg16",
    kind="appearance",
    build=partial(TimmMap, "vgg16"),
    tap=LAST_MAP,
    step_shape=(GRID, GRID, 512),
    cpu_steps=2,
    source="timm/vgg16.tv_in1k",
)
