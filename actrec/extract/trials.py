"""Trying a kernel out before a layer is put on it.

The kernels call private operators of torch, which a release may remove or change. And where oneDNN has no
fast code for a shape on this CPU, it runs its reference code, tens of times slower, with no error.
"""

import time

import torch
from torch import Tensor, nn

from actrec.extract.kernels import Seen, kernel_for
from actrec.extract.layers import Layer
from actrec.progress import log

_MOST_ERROR = 0.25  # Relative. It tells a wrong result from a rounded one; `tune` judges the rounding.
# A sound kernel takes at most about the plain layer's time. The choice shows in the features, so the limit
# lies far from both that and the reference code, where a busy machine cannot tip it.
_MOST_SLOWDOWN = 3
_OVERHEAD_S = 0.001  # Of a call, which is most of a very small layer's time.
_LEAST_CALLS = 3
_PATIENCE_S = 0.5  # The first calls also generate code and touch new memory.


class Plain(Layer):
    """A layer on torch's public operations. It computes in fp32, which every CPU does natively."""

    def __init__(self, layer: Layer, dtype: torch.dtype) -> None:
        shape = {"stride": layer.stride, "groups": layer.groups}
        super().__init__(layer.weight, layer.bias, layer.activation, **shape, grade="fragile")
        self.dtype = dtype

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return super().forward(x, skip).to(self.dtype)


class Trials:
    """Tries each kind of layer in a network once."""

    def __init__(self) -> None:
        self._passed: dict[tuple[object, ...], bool] = {}

    def best(self, layer: Layer, seen: Seen, dtype: torch.dtype, *, int8: bool) -> nn.Module:
        """The first that passes of the int8 kernel, the one in `dtype`, and the plain layer."""
        geometry = layer.weight.shape, layer.stride, layer.groups, seen.shape
        kind = *geometry, layer.activation, seen.signed, seen.skip, dtype, int8
        if self._passed.get(kind, True):
            try:
                kernel = kernel_for(layer, seen, dtype, int8=int8)
                if kind not in self._passed:
                    _try_out(kernel, layer, seen, dtype)
            except Exception as error:  # A changed operator may raise anything.
                log.debug("No kernel for %s: %r", kind, error)
                self._passed[kind] = False
            else:
                self._passed[kind] = True
                return kernel
        return self.best(layer, seen, dtype, int8=False) if int8 else Plain(layer, dtype)


def _try_out(kernel: nn.Module, layer: Layer, seen: Seen, dtype: torch.dtype) -> None:
    """Raise unless it is right and quick. Most kernels show that in one call.

    The kernel runs at the size that it was laid out for, and the plain layer on one frame or clip of that.
    """
    x, skip = _one_input(seen, dtype)
    exact, plain = _timed(layer, x, skip, 1)
    times: list[float] = []
    while len(times) < _LEAST_CALLS or sum(times) < _PATIENCE_S:
        found, seconds = _timed(kernel, x, skip, seen.shape[0])
        if found[-1:].shape != exact.shape or not (found[-1:] - exact).norm() <= _MOST_ERROR * exact.norm():
            raise ArithmeticError("its result is wrong")
        times.append(seconds)
        plain = min(plain, _timed(layer, x, skip, 1)[1])
        if min(times) <= _MOST_SLOWDOWN * seen.shape[0] * plain + _OVERHEAD_S:
            return
    raise TimeoutError("it is slower than the plain layer")


def _one_input(seen: Seen, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """Noise within each channel's range, and a skip if the layer takes one."""
    generator = torch.Generator().manual_seed(0)
    x = torch.empty(seen.shape[1:]).uniform_(-seen.signed, 1, generator=generator).mul_(seen.peak).to(dtype)
    if seen.skip is None:
        return x, None
    return x, torch.rand(seen.skip, generator=generator).mul_(seen.peak.mean()).to(dtype)


def _timed(module: nn.Module, x: Tensor, skip: Tensor | None, copies: int) -> tuple[Tensor, float]:
    """The thread's own time leaves out other programs. Where it ticks coarsely, the wall clock stands in."""
    given = [torch.stack([tensor] * copies) for tensor in (x, skip) if tensor is not None]
    wall, own = time.perf_counter(), time.thread_time()
    y = module(*given)
    wall, own = time.perf_counter() - wall, time.thread_time() - own
    return y, min(own or wall, wall)
