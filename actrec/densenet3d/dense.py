"""A dense block (eq. 1) that holds each feature once and takes its batch statistics once.

Every layer of a plain block concatenates all earlier features, normalises them and keeps both copies for
the backward pass. But a feature's batch statistics are the same for every layer that reads it, so here they
are taken once, as it goes into one shared table. A layer then only scales and shifts its columns of the
table, and does that again in the backward pass instead of keeping the result.

Axes: N positions (videos x frames x rows x columns), C channels read, K bottleneck channels.
"""

from collections.abc import Iterable
from math import gcd
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.densenet3d.layers import Conv3x3x3, normalise_then, track

_BOTTLENECK = 4
_CPU_CHUNK_VALUES = 2**20
_FOLDS = 4


class _Table:
    """The block's features, one column a channel, and the sum of the gradients that its readers return.

    Autograd does not see the table. An empty `turn` tensor, passed from each write to the next and into
    each read, makes it finish all reads of a column before it asks for that column's gradient.
    """

    grad: Tensor

    def __init__(self, values_NC: Tensor) -> None:
        self.values = values_NC

    def chunks(self, channels: int) -> list[slice]:
        """Runs of rows. On a CPU each is short enough to stay in the cache from one operation to the next."""
        count = len(self.values)
        size = _CPU_CHUNK_VALUES // channels if self.values.is_cpu else count
        return [slice(start, start + size) for start in range(0, count, size)]


class _Write(torch.autograd.Function):
    """Gives the next turn and, if `measured`, the new columns' mean and variance."""

    @staticmethod
    def forward(
        ctx: Any, turn: Tensor, new_NC: Tensor, table: _Table, columns: slice, measured: bool
    ) -> tuple[Tensor, Tensor]:
        table.values[:, columns] = new_NC
        moments = _moments(new_NC) if measured else turn.new_empty(0)
        ctx.table, ctx.columns = table, columns
        ctx.save_for_backward(moments)
        return turn.clone(), moments

    @staticmethod
    def backward(ctx: Any, turn: Tensor, d_moments: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        (moments,), table, ctx.table = ctx.saved_tensors, ctx.table, None
        grad_NC = table.grad[:, ctx.columns].clone(memory_format=torch.contiguous_format)
        if len(moments):
            d_mean, d_variance = d_moments / len(grad_NC)
            wide = _folded(table.values[:, ctx.columns])
            line = torch.stack([2 * d_variance, d_mean - 2 * moments[0] * d_variance])
            grad_NC += _affine(wide, *line.repeat(1, len(grad_NC) // len(wide))).view_as(grad_NC)
        return turn, grad_NC, None, None, None


def _folded(x_NC: Tensor) -> Tensor:
    """Several rows side by side fill a CPU's vectors, which one row may not."""
    return x_NC.reshape(-1, x_NC.shape[1] * (gcd(len(x_NC), _FOLDS) if len(x_NC) > _FOLDS else 1))


def _moments(x_NC: Tensor) -> Tensor:
    """The mean and the variance, as (2, C)."""
    wide = _folded(x_NC)
    parts = wide.new_zeros(2, wide.shape[1], dtype=torch.promote_types(wide.dtype, torch.float32))
    F.batch_norm(wide, parts[0], parts[1], training=True, momentum=1)
    means, unbiased = parts.view(2, -1, x_NC.shape[1])
    return torch.stack([means.mean(0), unbiased.mean(0) * (1 - 1 / len(wide)) + means.var(0, correction=0)])


class _Whole(torch.autograd.Function):
    """The finished table, which is the block's output."""

    @staticmethod
    def forward(ctx: Any, turn: Tensor, table: _Table) -> Tensor:
        ctx.table = table
        return table.values.detach()

    @staticmethod
    def backward(ctx: Any, grad_NC: Tensor) -> tuple[Tensor, None]:
        table, ctx.table = ctx.table, None
        table.grad = grad_NC.clone(memory_format=torch.contiguous_format)
        return grad_NC.new_empty(0), None


class _Read(torch.autograd.Function):
    """`relu(table[:, :C] * scale + shift) @ weight.T`"""

    @staticmethod
    def forward(
        ctx: Any, turn: Tensor, scale: Tensor, shift: Tensor, weight_KC: Tensor, table: _Table
    ) -> Tensor:
        x_NC, weight_KC = table.values[:, : len(scale)], weight_KC.to(table.values.dtype)
        ctx.table = table
        ctx.save_for_backward(turn, scale, shift, weight_KC)
        out_NK = x_NC.new_empty(len(x_NC), len(weight_KC))
        for rows in table.chunks(len(scale)):
            torch.mm(_affine(x_NC[rows].contiguous(), scale, shift).relu_(), weight_KC.T, out=out_NK[rows])
        return out_NK

    @staticmethod
    def backward(ctx: Any, grad_NK: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        turn, scale, shift, weight_KC = ctx.saved_tensors
        table, ctx.table = ctx.table, None
        d_scale, d_shift, d_weight = (
            torch.zeros_like(t, dtype=scale.dtype) for t in (scale, shift, weight_KC)
        )
        zeros, low_scale = torch.zeros_like(scale), scale.to(grad_NK.dtype)
        for rows in table.chunks(len(scale)):
            x_NC = table.values[rows, : len(scale)].contiguous()
            active_NC = _affine(x_NC, scale, shift).relu_()
            d_weight += grad_NK[rows].T @ active_NC
            grad_NC = torch.ops.aten.threshold_backward(grad_NK[rows] @ weight_KC, active_NC, 0)
            table.grad[rows, : len(scale)].addcmul_(grad_NC, low_scale)
            _, by_x, by_one = torch.ops.aten.native_batch_norm_backward(
                grad_NC, x_NC, scale, zeros, zeros, zeros, zeros + 1, True, 1, [False, True, True]
            )
            d_scale += by_x
            d_shift += by_one
        return turn, d_scale, d_shift, d_weight, None


def _affine(x_NC: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """`x * scale + shift`. Only batch norm's kernel takes fp32 factors beside values of a lower precision."""
    zeros = torch.zeros_like(scale)
    return F.batch_norm(x_NC, zeros, zeros, scale, shift, eps=1)


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm3d(inputs)
        self.conv1 = nn.Conv3d(inputs, _BOTTLENECK * growth, 1, bias=False)
        self.norm2 = nn.BatchNorm3d(_BOTTLENECK * growth)
        self.conv2 = Conv3x3x3(_BOTTLENECK * growth, growth)

    def grow(self, bottleneck: Tensor) -> Tensor:
        """The layer's second half. Its block runs the first."""
        return normalise_then(self.norm2, bottleneck, lambda x: self.conv2(x.relu_()))


class DenseBlock(nn.ModuleDict):
    def __init__(self, inputs: int, depth: int, growth: int) -> None:
        super().__init__(
            {f"denselayer{i + 1}": DenseLayer(inputs + i * growth, growth) for i in range(depth)}
        )
        self.width = inputs + depth * growth

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # A traced graph cannot write into a table.
            for plain in cast(Iterable[DenseLayer], self.values()):
                x = torch.cat([x, plain.grow(plain.conv1(plain.norm1(x).relu()))], 1)
            return x
        videos, _, *extent = x.shape
        table = _Table(x.new_empty(x[:, 0].numel(), self.width))
        turn, filled, count = x.new_empty(0), 0, len(table.values)
        moments: list[Tensor] = []
        for layer in cast(Iterable[Any], [*self.values(), None]):
            columns = slice(filled, filled := filled + x.shape[1])
            measured = bool(layer and layer.norm1.training)
            turn, new = _Write.apply(turn, x.movedim(1, -1).flatten(0, -2), table, columns, measured)
            if layer is None:
                break
            norm = layer.norm1
            mean, variance = norm.running_mean, norm.running_var
            if measured:
                moments = [torch.cat([*moments, new], 1)]
                mean, variance = moments[0]
                track(norm, mean.detach(), variance.detach() * count / (count - 1))
            scale = norm.weight * (variance + norm.eps).rsqrt()
            narrow_NK = _Read.apply(
                turn, scale, norm.bias - mean * scale, layer.conv1.weight.flatten(1), table
            )
            x = layer.grow(narrow_NK.view(videos, *extent, -1).movedim(-1, 1))
        return _Whole.apply(turn, table).view(videos, *extent, -1).movedim(-1, 1)
