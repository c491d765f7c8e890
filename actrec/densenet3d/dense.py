"""A dense block (eq. 1) that holds each feature once and takes its batch statistics once.

Every layer of a plain block concatenates all earlier features, normalises them and keeps both copies for
the backward pass. But a feature's batch statistics are the same for every layer that reads it, so here it
is standardised once, into one shared table. A layer then only scales and shifts its columns of the table,
and does that again in the backward pass instead of keeping the result.

Axes: N positions (videos x frames x rows x columns), C channels read, K bottleneck channels.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.densenet3d.layers import Conv3x3x3, normalise_then, track

_BOTTLENECK = 4
_CPU_CHUNK_VALUES = 2**20


class _Table:
    """The block's features, one column a channel, and the sum of the gradients that its readers return.

    Autograd does not see the table. An empty `turn` tensor, passed from each write to the next and into
    each read, makes it finish all reads of a column before it asks for that column's gradient.
    """

    def __init__(self, values_NC: Tensor) -> None:
        self.values = values_NC

    @cached_property
    def grad(self) -> Tensor:
        return torch.zeros_like(self.values)

    def chunks(self, channels: int) -> list[slice]:
        """Runs of rows. On a CPU each is short enough to stay in the cache from one operation to the next."""
        count = len(self.values)
        size = _CPU_CHUNK_VALUES // channels if self.values.is_cpu else count
        return [slice(start, start + size) for start in range(0, count, size)]


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, turn: Tensor, new_NC: Tensor, table: _Table, columns: slice) -> Tensor:
        ctx.table, ctx.columns = table, columns
        table.values[:, columns] = new_NC
        return turn.clone()

    @staticmethod
    def backward(ctx: Any, turn: Tensor) -> tuple[Tensor, Tensor, None, None]:
        table, ctx.table = ctx.table, None
        return turn, table.grad[:, ctx.columns].contiguous(), None, None


class _Read(torch.autograd.Function):
    """`relu(table[:, :C] * scale + shift) @ weight.T`"""

    @staticmethod
    def forward(
        ctx: Any, turn: Tensor, scale: Tensor, shift: Tensor, weight_KC: Tensor, table: _Table
    ) -> Tensor:
        x_NC = table.values[:, : len(scale)]
        scale, shift, weight_KC = (tensor.to(x_NC.dtype) for tensor in (scale, shift, weight_KC))
        ctx.table = table
        ctx.save_for_backward(turn, scale, shift, weight_KC)
        out_NK = x_NC.new_empty(len(x_NC), len(weight_KC))
        for rows in table.chunks(len(scale)):
            torch.mm(torch.addcmul(shift, x_NC[rows], scale).relu_(), weight_KC.T, out=out_NK[rows])
        return out_NK

    @staticmethod
    def backward(ctx: Any, grad_NK: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        turn, scale, shift, weight_KC = ctx.saved_tensors
        table, ctx.table = ctx.table, None
        exact = torch.promote_types(scale.dtype, torch.float32)
        d_scale, d_shift, d_weight = (torch.zeros_like(t, dtype=exact) for t in (scale, shift, weight_KC))
        for rows in table.chunks(len(scale)):
            x_NC = table.values[rows, : len(scale)]
            active_NC = torch.addcmul(shift, x_NC, scale).relu_()
            d_weight += grad_NK[rows].T @ active_NC
            grad_NC = (grad_NK[rows] @ weight_KC).mul_(active_NC.sign_())
            table.grad[rows, : len(scale)].addcmul_(grad_NC, scale)
            d_shift += grad_NC.sum(0)
            d_scale += grad_NC.mul_(x_NC).sum(0)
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
        layers: list[Any] = list(self.values())
        mean, variance = layers[0].norm1.running_mean.new_zeros(2, self.width)
        features, turn, filled = [x], x.new_empty(0), 0
        for layer in layers:
            norm, new = layer.norm1, features[-1]
            columns = slice(filled, filled := filled + new.shape[1])
            if norm.training:
                batch_mean, batch_variance = (mean.new_zeros(new.shape[1]) for _ in range(2))
                new = F.batch_norm(new, batch_mean, batch_variance, training=True, momentum=1, eps=norm.eps)
                mean[columns], variance[columns] = batch_mean, batch_variance
                track(norm, mean[:filled], variance[:filled])
                scale, shift = norm.weight, norm.bias
            else:
                scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
                shift = norm.bias - norm.running_mean * scale
            turn = _Write.apply(turn, new.movedim(1, -1).flatten(0, -2), table, columns)
            narrow_NK = _Read.apply(turn, scale, shift, layer.conv1.weight.flatten(1), table)
            narrow = narrow_NK.view(videos, *extent, -1).movedim(-1, 1)
            features.append(layer.grow(narrow))
        return torch.cat([feature.movedim(1, -1) for feature in features], -1).movedim(-1, 1)
