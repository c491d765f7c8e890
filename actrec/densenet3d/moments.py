"""Batch norm taken apart, so that its statistics can be taken once and shared.

Axes: N positions, C channels. Moments are the mean and the variance, as (2, C).
"""

from math import gcd
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.densenet3d.layers import track

_FOLDS = 4


def affine(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x * scale + shift` along axis 1. Only batch norm's kernel takes fp32 factors beside bf16 values."""
    zeros = torch.zeros_like(scale)
    return F.batch_norm(x, zeros, zeros, scale, shift, eps=1)


def factors(norm: nn.BatchNorm3d, moments: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """The norm's scale and shift for a batch of `count` positions, or else by its running statistics."""
    if moments is None:
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    else:
        mean, variance = moments
        track(norm, mean.detach(), variance.detach() * count / (count - 1))
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - mean * scale


def factors_for(norm: nn.BatchNorm3d, x_BTHWC: Tensor) -> tuple[Tensor, Tensor]:
    x_NC = x_BTHWC.flatten(0, -2)
    return factors(norm, _Measure.apply(x_NC) if norm.training else None, len(x_NC))


def _folded(x_NC: Tensor) -> Tensor:
    """Several rows side by side fill a CPU's vectors, which one row may not."""
    return x_NC.reshape(-1, x_NC.shape[1] * (gcd(len(x_NC), _FOLDS) if len(x_NC) > _FOLDS else 1))


def measure(x_NC: Tensor) -> Tensor:
    wide = _folded(x_NC)
    parts = wide.new_zeros(2, wide.shape[1], dtype=torch.promote_types(wide.dtype, torch.float32))
    F.batch_norm(wide, parts[0], parts[1], training=True, momentum=1)
    means, unbiased = parts.view(2, -1, x_NC.shape[1])
    return torch.stack([means.mean(0), unbiased.mean(0) * (1 - 1 / len(wide)) + means.var(0, correction=0)])


class _Measure(torch.autograd.Function):
    """`measure` with a gradient."""

    @staticmethod
    def forward(ctx: Any, x_NC: Tensor) -> Tensor:
        ctx.save_for_backward(x_NC, moments := measure(x_NC))
        return moments

    @staticmethod
    def backward(ctx: Any, d_moments: Tensor) -> Tensor:
        x_NC, moments = ctx.saved_tensors
        return through_moments(x_NC, moments, d_moments)


def through_moments(x_NC: Tensor, moments: Tensor, d_moments: Tensor) -> Tensor:
    """The gradient that reaches `x_NC` by way of its moments."""
    wide, (d_mean, d_variance) = _folded(x_NC), d_moments / len(x_NC)
    line = torch.stack([2 * d_variance, d_mean - 2 * moments[0] * d_variance])
    return affine(wide, *line.repeat(1, len(x_NC) // len(wide))).view(x_NC.shape)
