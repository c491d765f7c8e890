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
    constants = torch.tensor([[mean] * pixels.shape[-2], [std] * pixels.shape[-2]])
    shift, scale = constants.to(pixels.device, non_blocking=True)
    return pixels.to(dtype, copy=True).sub_(shift).div_(scale)
