"""From RGB between 0 and 255 to what a network takes."""

from collections.abc import Sequence

import torch
from torch import Tensor

IMAGENET_MEAN = 123.675, 116.28, 103.53
IMAGENET_STD = 58.395, 57.12, 57.375


def normalise(
    pixels: Tensor, mean: Sequence[float], std: Sequence[float], dtype: torch.dtype = torch.float32
) -> Tensor:
    """`pixels` is (..., W, 3). Constants as wide as a row let the arithmetic run in vectors."""
    # Made on the device: a copy to it would make it wait, and cannot be part of a CUDA graph.
    constants = torch.cat([torch.full((1,), float(value), device=pixels.device) for value in (*mean, *std)])
    shift, scale = constants.view(2, 1, -1).repeat(1, pixels.shape[-2], 1)
    return pixels.to(dtype, copy=True).sub_(shift).div_(scale)
