"""Ending another library's network at its tap. Only a builder imports timm or torchvision, which is slow."""

from torch import Tensor, nn
from torch.nn import functional as F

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
