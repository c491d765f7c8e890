"""Ending another library's network at its tap. Only a builder imports timm or torchvision, which is slow."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from actrec.extract.backbones.backbone import GRID
from actrec.pretrained.weights import State


class Cubes(nn.Module):
    """From maps (N, D, H, W) to cubes (N, 7, 7, D)."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2:] != (GRID, GRID):  # MPS pools adaptively only by whole factors.
            maps = F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, GRID)
        return maps.movedim(1, -1)


def drop_keys(state: State, *prefixes: str) -> State:
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def headless(network: nn.Module, *classifiers: str) -> nn.Module:
    """No tap reaches a classifier, so a checkpoint may have one of any size, or none."""
    for name, _ in list(network.named_modules()):
        if name in classifiers:
            network.set_submodule(name, nn.Identity())
    return network


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution registered just before it, which must be its input."""
    for parent in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return network
