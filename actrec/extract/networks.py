"""Other libraries' networks, ended at their tap, each built around a state dict that must fit it exactly.

A network takes the steps of whole videos, (N, 3, H, W) frames or (N, 3, L, H, W) clips, and gives one
row for each. timm and torchvision take seconds to import, so only building a network imports them.
"""

import math
import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from actrec.weights import State, build_with, require_fit

GRID = 7


class _Cubes(nn.Module):
    """From maps (N, D, H, W) to cubes (N, 7, 7, D)."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] != (GRID, GRID):  # MPS pools adaptively only by whole factors.
            maps = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, GRID)
        return maps.movedim(1, -1)


def _without(state: State, *prefixes: str) -> State:
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def _headless(network: nn.Module, *classifiers: str) -> nn.Module:
    """No tap reaches a classifier, so a checkpoint may have one of any size, or none."""
    for name, _ in list(network.named_modules()):
        if name in classifiers:
            network.set_submodule(name, nn.Identity())
    return network


def _folded(network: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution registered just before it, which must be its input."""
    for parent in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return network


def googlenet(state: State) -> nn.Module:
    from torchvision.models import GoogLeNet

    net = build_with(
        lambda: _headless(GoogLeNet(aux_logits=False, init_weights=False), "fc"),
        _without(state, "aux1.", "aux2.", "fc."),
    )
    layers = dict(net.named_children())
    return _folded(nn.Sequential(*list(layers.values())[: list(layers).index("avgpool")], _Cubes()))


def r2plus1d_18(state: State) -> nn.Module:
    from torchvision.models import video

    net = build_with(lambda: _headless(video.r2plus1d_18(), "fc"), _without(state, "fc."))
    for block in net.modules():  # A block's outer batch norms follow a whole (2+1)D unit, and join its end.
        if isinstance(block, nn.Sequential) and isinstance(unit := block[0], video.resnet.Conv2Plus1D):
            unit.add_module("outer_norm", block[1])
            block[1] = nn.Identity()
    return _folded(net)


class TimmMap(nn.Module):
    """The last feature map of any timm model. Its batch norms stay: only its code knows what feeds them."""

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
        state = _without(state, *(f"{head}." for head in heads))
        require_fit(_headless(net, *heads), state)
        net.load_state_dict(state)
        self.net: Any = net
        self.cubes = _Cubes()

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


def dinov2_small(state: State) -> nn.Module:
    """Meta's checkpoint in timm's network, whose parameter names do not change between releases."""
    from timm.layers import resample_abs_pos_embed

    renames = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "attention.attention": "attn",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    renamed = {}
    for key, value in _without(state, "embeddings.mask_token").items():
        for old, new in renames.items():
            key = key.replace(old, new)
        renamed[key] = value
    for key in [key for key in renamed if ".attn.query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    if "pos_embed" in renamed:
        renamed["pos_embed"] = resample_abs_pos_embed(renamed["pos_embed"], [16, 16], antialias=False)
    return TimmMap("vit_small_patch14_dinov2", renamed, img_size=224)
