"""A dense block (eq. 1) that holds each feature once and takes its batch statistics once.

Every layer of a plain block concatenates all earlier features, normalises them and keeps both copies for
the backward pass. But a feature's batch statistics are the same for every layer that reads it, so here they
are taken once, as it goes into one shared table. A layer then only scales and shifts its columns of the
table, and does that again in the backward pass instead of keeping the result.

Axes: N positions (videos x frames x rows x columns), C channels read, K bottleneck channels.
"""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from actrec.avx2 import winograd
from actrec.densenet3d.layers import Conv3x3x3, normalise_then
from actrec.densenet3d.moments import affine, factors, factors_for, measure, through_moments
from actrec.runtime.hardware import working_dtype

_BOTTLENECK = 4
_CPU_CHUNK_VALUES = 2**20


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
        moments = measure(new_NC) if measured else turn.new_empty(0)
        ctx.table, ctx.columns = table, columns
        ctx.save_for_backward(moments)
        return turn.clone(), moments

    @staticmethod
    def backward(ctx: Any, turn: Tensor, d_moments: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        (moments,), table, ctx.table = ctx.saved_tensors, ctx.table, None
        grad_NC = table.grad[:, ctx.columns].clone(memory_format=torch.contiguous_format)
        if len(moments):
            grad_NC += through_moments(table.values[:, ctx.columns], moments, d_moments)
        return turn, grad_NC, None, None, None


class _Whole(torch.autograd.Function):
    """The finished table, which is the block's output."""

    @staticmethod
    def forward(ctx: Any, turn: Tensor, table: _Table) -> Tensor:
        ctx.table = table
        return table.values.detach()

    @staticmethod
    def backward(ctx: Any, grad_NC: Tensor) -> tuple[Tensor, None]:
        table, ctx.table = ctx.table, None
        table.grad = grad_NC.clone(memory_format=torch.contiguous_format)  # The readers add to it.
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
            torch.mm(affine(x_NC[rows].contiguous(), scale, shift).relu_(), weight_KC.T, out=out_NK[rows])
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
            active_NC = affine(x_NC, scale, shift).relu_()
            d_weight += grad_NK[rows].T @ active_NC
            grad_NC = torch.ops.aten.threshold_backward(grad_NK[rows] @ weight_KC, active_NC, 0)
            table.grad[rows, : len(scale)].addcmul_(grad_NC, low_scale)
            _, by_x, by_one = torch.ops.aten.native_batch_norm_backward(
                grad_NC, x_NC, scale, zeros, zeros, zeros, zeros + 1, True, 1, [False, True, True]
            )
            d_scale += by_x
            d_shift += by_one
        return turn, d_scale, d_shift, d_weight, None


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm3d(inputs)
        self.conv1 = nn.Conv3d(inputs, _BOTTLENECK * growth, 1, bias=False)
        self.norm2 = nn.BatchNorm3d(_BOTTLENECK * growth)
        self.conv2 = Conv3x3x3(_BOTTLENECK * growth, growth)

    def grow(self, bottleneck: Tensor) -> Tensor:
        """The layer's second half. Its block runs the first."""
        x_BTHWC, weight = bottleneck.movedim(1, -1), self.conv2.weight
        is_plain = torch.compiler.is_exporting() or working_dtype(weight) != weight.dtype
        if not is_plain and winograd.is_quicker(x_BTHWC.shape, weight):
            scale, shift = factors_for(self.norm2, x_BTHWC)
            return winograd.convolve_rectified(x_BTHWC, scale, shift, weight).movedim(-1, 1)
        return normalise_then(self.norm2, bottleneck, lambda x: self.conv2(x.relu_()))


class DenseBlock(nn.ModuleDict):
    def __init__(self, inputs: int, depth: int, growth: int) -> None:
        super().__init__(
            {f"denselayer{i + 1}": DenseLayer(inputs + i * growth, growth) for i in range(depth)}
        )
        self.width = inputs + depth * growth

    def forward(self, x: Tensor) -> Tensor:
        layers = cast(Iterable[DenseLayer], self.values())
        if torch.compiler.is_exporting():  # A traced graph cannot write into a table.
            for plain in layers:
                x = torch.cat([x, plain.grow(plain.conv1(plain.norm1(x).relu()))], 1)
            return x
        videos, _, *extent = x.shape
        table = _Table(x.new_empty(x[:, 0].numel(), self.width))
        turn, filled, moments = x.new_empty(0), 0, list[Tensor]()
        measured = any(layer.norm1.training for layer in layers)

        def write(new: Tensor, measured: bool) -> tuple[Tensor, Tensor]:
            columns = slice(filled, filled + new.shape[1])
            return _Write.apply(turn, new.movedim(1, -1).flatten(0, -2), table, columns, measured)

        for layer in layers:
            (turn, new), filled = write(x, measured), filled + x.shape[1]
            moments = [torch.cat([*moments, new], -1)]
            scale, shift = factors(
                layer.norm1, moments[0] if layer.norm1.training else None, len(table.values)
            )
            narrow_NK = _Read.apply(turn, scale, shift, layer.conv1.weight.flatten(1), table)
            x = layer.grow(narrow_NK.view(videos, *extent, -1).movedim(-1, 1))
        turn, _ = write(x, measured=False)
        return _Whole.apply(turn, table).view(videos, *extent, -1).movedim(-1, 1)
