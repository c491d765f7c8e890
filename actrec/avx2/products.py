"""Batched matrix products for training, which run in int16 with their gradients where that is quicker.

Axes: S products, M rows, K input channels, N output channels.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from actrec.avx2 import int16
from actrec.runtime.hardware import Hardware

_LEAST_WIDTH = 256  # With narrower factors, quantising them takes what their product saves.
_rounding = ContextVar("rounding", default=False)


def rounding(hardware: Hardware) -> AbstractContextManager[object]:
    """Like autocast, it goes around the forward pass, and the backward pass follows."""
    return _rounding.set(int16.suits(hardware))


def rounds(weight_SKN: Tensor) -> bool:
    fits = all(size >= _LEAST_WIDTH and not size % int16.WIDTH for size in weight_SKN.shape[1:])
    return (
        fits and weight_SKN.dtype == torch.float32 and not torch.compiler.is_exporting() and _rounding.get()
    )


class Weight:
    """Calling it with `x` gives `x @ values`. It is packed once for all calls."""

    def __init__(self, values_SKN: Tensor) -> None:
        self.values = values_SKN

    def __call__(self, x_SMK: Tensor) -> Tensor:
        return _Product.apply(x_SMK, self.values, self) if rounds(self.values) else x_SMK.bmm(self.values)

    @cached_property
    def columns(self) -> list[int16.Quantised]:
        return [*map(int16.pack_columns, self.values)]

    @cached_property
    def rows(self) -> list[int16.Quantised]:
        return [*map(int16.pack, self.values)]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_SMK: Tensor, _: Tensor, weight: Weight) -> Tensor:
        ctx.save_for_backward(x_SMK)
        ctx.weight = weight
        return _products(map(int16.quantise, x_SMK), weight.columns)

    @staticmethod
    def backward(ctx: Any, grad_SMN: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x_SMK,), (for_x, for_weight, _) = ctx.saved_tensors, ctx.needs_input_grad
        d_x = _products(map(int16.quantise, grad_SMN), ctx.weight.rows) if for_x else None
        return d_x, outer_int16(x_SMK, grad_SMN) if for_weight else None, None


def outer_int16(x_SMK: Tensor, grad_SMN: Tensor) -> Tensor:
    """`x.mT @ grad`, which is the weight's gradient."""
    return _products(map(int16.pack_columns, x_SMK), map(int16.pack_columns, grad_SMN))


def _products(lefts: Iterable[int16.Quantised], rights: Iterable[int16.Quantised]) -> Tensor:
    pairs = [*zip(lefts, rights, strict=True)]
    rows, columns = (factor.steps for factor in pairs[0])
    out, zeros = rows.new_empty(len(pairs), len(rows), len(columns)), torch.zeros_like(columns)
    for pair, own in zip(pairs, out, strict=True):
        int16.multiply(*pair, zeros, own)
    return out
