"""An LSTM layer with optional soft attention, for one direction or for both at once.

Axes: S directions, T steps, B videos, R items attended over, D item width, H hidden, A attention width,
X any other input. Weights have a leading S, so that both directions are one batched product.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.avx2.products import Weight, outer_int16, rounds

type State = tuple[Tensor, Tensor]


def dropout(x: Tensor, share: float) -> Tensor:
    """On a CPU, torch draws a number for each value, which is slow. One 64-bit draw serves four here."""
    if not x.is_cpu or not share:
        return F.dropout(x, share)
    draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= round((share - 0.5) * 2**16)
    return x * kept.to(x.dtype).div_(1 - share)


def _weight(sides: int, inputs: int, outputs: int, fan_in: int) -> nn.Parameter:
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(sides, inputs, outputs).uniform_(-bound, bound))


def _project(x_STBX: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    product = Weight(weight.to(x_STBX.dtype))(x_STBX.flatten(1, 2)).add_(bias[:, None].to(x_STBX.dtype))
    return product.unflatten(1, x_STBX.shape[1:3])


def _scores(energy_SBRA: Tensor, score: Tensor) -> Tensor:
    if energy_SBRA.is_cpu and energy_SBRA.dtype == torch.float32:  # MKL is slow with a single column.
        return (energy_SBRA * score.mT[:, None]).sum(-1)
    return torch.bmm(energy_SBRA.flatten(1, 2), score).view(energy_SBRA.shape[:-1])


class _WeightGradient(torch.autograd.Function):
    """Passes the offsets on. When their gradient is back, that of the weight is a single product."""

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, weight: Tensor, inputs: list[Tensor]) -> Tensor:
        ctx.inputs, ctx.rounds = inputs, rounds(weight)
        return offsets.view_as(offsets)

    @staticmethod
    def backward(ctx: Any, grad_STBX: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs_STBX = torch.stack(ctx.inputs, 1).to(grad_STBX.dtype)
        x_SMX, grad_SMX = inputs_STBX.flatten(1, 2), grad_STBX.flatten(1, 2)
        return grad_STBX, outer_int16(x_SMX, grad_SMX) if ctx.rounds else x_SMX.mT @ grad_SMX, None


class _StepLinear:
    """`offsets[:, t] + x @ weight` at the t-th call.

    Autograd would build and add up a weight-sized gradient at every step, which costs more than the
    products do. Here the steps see a constant weight, and `_WeightGradient` makes up for it.
    """

    def __init__(self, weight: Tensor, offsets_STBX: Tensor) -> None:
        self._weight = Weight(weight.detach().to(offsets_STBX.dtype))
        self._inputs: list[Tensor] = []
        self._offsets = iter(_WeightGradient.apply(offsets_STBX, weight, self._inputs).unbind(1))

    def __call__(self, x_SBX: Tensor) -> Tensor:
        self._inputs.append(x_SBX.detach())
        return self._weight(x_SBX).add_(next(self._offsets))


class Attention(nn.Module):
    """The weights of eq. 8, `score' tanh(key item + query state + bias)`. Eq. 11 adds `guide state2`."""

    def __init__(self, *, sides: int, item: int, hidden: int, guide: int, width: int) -> None:
        super().__init__()
        self.key = _weight(sides, item, width, item)
        self.query = _weight(sides, hidden, width, hidden + guide)
        self.guide = _weight(sides, guide, width, hidden + guide) if guide else None
        self.bias = nn.Parameter(torch.zeros(sides, width))
        self.score = _weight(sides, width, 1, width)
        self.softmax = nn.Softmax(-1)  # A module, so that a hook can record the weights.

    def keyed(self, items: Iterable[Tensor]) -> Iterable[tuple[Tensor, Tensor]]:
        """Each SBRD tensor with its SBRA keys. One step's keys fit the cache, so they are made as needed."""
        key = None
        for items_SBRD in items:
            key = Weight(self.key.to(items_SBRD.dtype)) if key is None else key
            yield items_SBRD, key(items_SBRD.flatten(1, 2)).unflatten(1, items_SBRD.shape[1:3])


class AttentiveLstm(nn.Module):
    """Eq. 1, on `[what the attention saw; direct input]`. Either part may be absent."""

    def __init__(
        self,
        *,
        sides: int,
        direct: int,
        hidden: int,
        dropout: float,
        input_gain: float,
        attention: Attention | None = None,
    ) -> None:
        super().__init__()
        seen = attention.key.shape[1] if attention else 0
        self.attention, self.hidden, self.dropout = attention, hidden, dropout
        self.direct = _weight(sides, direct, 4 * hidden, hidden) if direct else None
        self.recurrent = _weight(sides, seen + hidden, 4 * hidden, hidden)
        self.recurrent.data[:, :seen] *= input_gain
        if self.direct is not None:
            self.direct.data *= input_gain
        self.bias = nn.Parameter(torch.zeros(sides, 4 * hidden))
        self.bias.data[:, hidden : 2 * hidden].fill_(1)  # The forget gate starts open.

    def forward(
        self,
        like_STB: Tensor,
        *,
        direct_STBX: Tensor | None = None,
        items: Iterable[tuple[Tensor, Tensor]] = (),
        guide_STBH: Tensor | None = None,
        start: State | None = None,
    ) -> Tensor:
        """The hidden states, STBH, in the dtype and over the leading axes of `like_STB`."""
        sides, steps, videos = like_STB.shape[:3]
        dtype = like_STB.dtype

        def offsets(x_STBX: Tensor | None, weight: Tensor | None, bias: Tensor) -> Tensor:
            if x_STBX is None or weight is None:
                return bias[:, None, None].to(dtype).expand(-1, steps, videos, -1)
            return _project(x_STBX, weight, bias)

        direct_STBX = None if direct_STBX is None else self._drop(direct_STBX)
        gates = _StepLinear(self.recurrent, offsets(direct_STBX, self.direct, self.bias))
        if attention := self.attention:
            query = _StepLinear(attention.query, offsets(guide_STBH, attention.guide, attention.bias))
            score = attention.score.to(dtype)
        h, c = start or (like_STB.new_zeros(sides, videos, self.hidden),) * 2
        h, c = h.to(dtype), c.to(self.bias.dtype)  # The cell sums over time, so it keeps full precision.
        looks, outputs = iter(items), []
        for _ in range(steps):
            if attention:
                items_SBRD, keys_SBRA = next(looks)
                energy_SBRA = (keys_SBRA + query(h)[:, :, None]).tanh_()
                weights = attention.softmax(_scores(energy_SBRA, score)[:, :, None])
                seen_SBD = (weights.to(dtype) @ items_SBRD).squeeze(2)
                h = torch.cat([self._drop(seen_SBD), h], -1)
            sigmoids, candidate = gates(h).to(c.dtype).split(3 * self.hidden, -1)
            input_gate, forget_gate, output_gate = sigmoids.sigmoid().chunk(3, -1)
            c = torch.addcmul(forget_gate * c, input_gate, candidate.tanh())
            outputs.append(h := (output_gate * c.tanh()).to(dtype))
        return torch.stack(outputs, 1)

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout if self.training else 0)
