"""Trying a kernel out before a layer is put on it.

The kernels call private operators of torch, which a release may remove or change. And where oneDNN has no
fast code for a shape on this CPU, it runs its reference code, tens of times slower, with no error.
"""

import time
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from actrec.extract.backbones.layers import Layer
from actrec.extract.cpu.kernels import CalibrationStats, kernel_for
from actrec.runtime.progress import log

_MOST_ERROR = 0.25  # Relative. It tells a wrong result from a rounded one; `calibrate` judges the rounding.
# A sound kernel takes at most about the plain layer's time. The choice shows in the features, so the limit
# lies far from both that and the reference code, where a busy machine cannot tip it.
_MOST_SLOWDOWN = 3
_OVERHEAD_S = 0.001  # Of a call, which is most of a very small layer's time.
_PATIENCE_S = 0.5  # After the first call, which also generates code. The next ones may touch new memory.


class Plain(Layer):
    """A layer on torch's public operations. It computes in fp32, which every CPU does natively."""

    def __init__(self, layer: Layer, dtype: torch.dtype) -> None:
        super().__init__(layer.weight, layer.bias, layer.activation, stride=layer.stride, groups=layer.groups)
        self.lowest = "fp32"
        self.dtype = dtype

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        return super().forward(x, skip).to(self.dtype)


class Timed:
    """A module on fixed inputs, with the time of each call."""

    def __init__(self, module: nn.Module, x: Tensor, *skip: Tensor) -> None:
        self._module, self._x, self._skip = module, x, skip
        self.seconds: list[float] = []

    def __call__(self) -> Tensor:
        skip = [x.clone() for x in self._skip]
        wall, own = time.perf_counter(), time.thread_time()
        y = self._module(self._x, *skip)
        wall, own = time.perf_counter() - wall, time.thread_time() - own
        # The thread's own time leaves out other programs. Where it ticks coarsely, the wall clock stands in.
        self.seconds.append(min(own or wall, wall))
        return y

    def keeps_up_with(self, plain: Timed, times: int = 1) -> bool:
        """Against `times` calls of `plain`. Both have run, and run again only while this seems slow."""
        while min(self.seconds) > _MOST_SLOWDOWN * times * min(plain.seconds) + _OVERHEAD_S:
            if sum(self.seconds[1:]) >= _PATIENCE_S:
                return False
            self()
            plain()
        return True


class Trials:
    """Tries each kind of layer in a network once."""

    def __init__(self) -> None:
        self._passed: dict[tuple[object, ...], bool] = {}

    @property
    def all_passed(self) -> bool:
        return all(self._passed.values())

    def best(self, layer: Layer, stats: CalibrationStats, dtypes: Sequence[torch.dtype]) -> nn.Module:
        """The kernel for the first of `dtypes` that passes, or else the plain layer."""
        geometry = layer.weight.shape, layer.stride, layer.groups, stats.shape
        kind = *geometry, layer.activation, stats.signed, stats.skip, dtypes[0], dtypes[-1]
        if self._passed.get(kind, True):
            try:
                kernel = kernel_for(layer, stats, dtypes)
                if kind not in self._passed:
                    _try_out(kernel, layer, stats, dtypes[-1])
            except Exception as error:  # A changed operator may raise anything.
                log.debug("No kernel for %s: %r", kind, error)
                self._passed[kind] = False
            if self._passed.setdefault(kind, True):  # Another thread may have seen it fail meanwhile.
                return kernel
        return self.best(layer, stats, dtypes[1:]) if dtypes[1:] else Plain(layer, dtypes[0])


def _try_out(kernel: nn.Module, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
    """The kernel runs at the size that it was laid out for, and the plain layer on one frame or clip."""
    one, count = _one_input(stats, dtype), stats.shape[0]
    ours, plain = Timed(kernel, *(torch.cat([x] * count) for x in one)), Timed(layer, *one)
    found, exact = ours()[-1:], plain()
    if found.shape != exact.shape or not (found - exact).norm() <= _MOST_ERROR * exact.norm():
        raise ArithmeticError("its result is wrong")
    plain()  # A first call, which also generates code, would excuse too much.
    if not ours.keeps_up_with(plain, count):
        raise TimeoutError("it is slower than the plain layer")


def _one_input(stats: CalibrationStats, dtype: torch.dtype) -> list[Tensor]:
    """Noise within each channel's range, and a skip if the layer takes one."""
    generator = torch.Generator().manual_seed(0)
    low = -1 if stats.signed else 0
    given = [torch.empty(1, *stats.shape[1:]).uniform_(low, 1, generator=generator).mul_(stats.peak)]
    if stats.skip is not None:
        given.append(torch.rand(1, *stats.skip, generator=generator).mul_(stats.peak.mean()))
    return [x.to(dtype) for x in given]
