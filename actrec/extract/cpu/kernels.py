"""A `Layer` as one call of oneDNN on an x86 CPU, with its weights laid out in advance.

Rounding a weight shifts a channel's output by the error times the mean input, and in some channels that is
more than their whole signal. Each kernel takes that shift off its bias, which stays in fp32.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.extract.backbones.layers import Layer, activate

_LAST_PLACE_IS_ONE = 2.0**23  # Added to a float32, it rounds it and leaves the result in the lowest bits.
_LEAST_STEP = 1e-20
_WEIGHT_LEVELS = 127
_LEAST_GROUP = 8  # Channels: the lanes of a 256-bit register.
_SAME_SIZE_INTEGER = {torch.float32: torch.int32, torch.bfloat16: torch.int16}


@dataclass(frozen=True, kw_only=True)
class CalibrationStats:
    """A layer's input on the calibration images: the shape to expect, and each channel's statistics."""

    shape: tuple[int, ...]
    mean: Tensor
    peak: Tensor
    signed: bool
    skip: tuple[int, ...] | None = None
    """The shape of the skip that comes with it, less the first axis."""


class _Kernel(nn.Module):
    """A matrix runs as a 1x1 convolution along one row that holds all positions."""

    def __init__(self, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.pointwise, self.activation, self.groups = layer.weight.ndim == 2, layer.activation, layer.groups
        self.stride, self.padding, self.dilation = layer.stride, layer.padding, (1,) * len(layer.stride)
        self.expected = self._image(torch.empty(stats.shape, device="meta")).shape

    def _image(self, x: Tensor) -> Tensor:
        return (x.contiguous().view(1, 1, -1, x.shape[-1]) if self.pointwise else x).movedim(-1, 1)

    def _result(self, y: Tensor, x: Tensor) -> Tensor:
        return y.movedim(1, -1).reshape(*x.shape[:-1], -1) if self.pointwise else y.movedim(1, -1)

    def _kernel(self, weight: Tensor) -> Tensor:
        return weight[..., None, None] if self.pointwise else weight

    def _by_input(self, weight: Tensor) -> Tensor:
        """A view with the axes (groups, outputs, inputs, places in the kernel)."""
        return weight.view(self.groups, -1, weight.shape[1], weight[0, 0].numel())

    def _response(self, weight: Tensor, level: Tensor) -> Tensor:
        """The output for an input that is `level` everywhere."""
        by_input = self._by_input(weight)
        summed = by_input[..., 0] if self.pointwise else by_input.sum(-1)
        return (summed @ level.view(self.groups, -1, 1)).flatten()


class Packed(_Kernel):
    def __init__(self, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
        super().__init__(layer, stats, dtype)
        weight = layer.weight.to(dtype)
        self.bias = layer.bias + self._response(layer.weight - weight, stats.mean)
        self.geometry = self.padding, self.stride, self.dilation, self.groups
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(
            self._kernel(weight), *self.geometry, self.expected
        )

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        fused = self.activation if skip is None else "none"  # The kernel that adds would round the bias.
        y = torch.ops.mkldnn._convolution_pointwise(
            self._image(x.to(self.dtype)),
            self.weight,
            self.bias,
            *self.geometry,
            fused,
            [],
            "none" if fused == "gelu" else "",
        )
        y = self._result(y, x)
        return y if skip is None else activate(y.add_(skip.to(y.dtype)), self.activation)


class Int8(_Kernel):
    """Weights and inputs are bytes. The output, and with it the sum along the skips, keeps its precision.

    Each call scales its input to the largest value in it, so no video is ever clipped. The calibration images
    only even the channels out, by moving part of a loud channel's size into the weights that read it.
    """

    def __init__(self, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
        super().__init__(layer, stats, dtype)
        self.zero, tiny = 128 if stats.signed else 0, torch.finfo().eps
        self.gain = (stats.peak + stats.peak.mean() + tiny).rsqrt()
        exact = (self._by_input(layer.weight) / self.gain.view(self.groups, 1, -1, 1)).view_as(layer.weight)
        self.steps = exact.flatten(1).abs().amax(1).clamp_min(tiny**2) / _WEIGHT_LEVELS
        exact = exact.div_(self.steps.view(-1, *[1] * (exact.ndim - 1)))
        whole = exact.round()
        self.bias = layer.bias + self.steps * self._response(exact.sub_(whole), stats.mean * self.gain)
        self.zeros = torch.zeros(len(whole), dtype=torch.int64)
        self.offset = torch.full_like(self.gain, _LAST_PLACE_IS_ONE + self.zero)
        self.geometry = self.stride, self.padding, self.dilation, self.groups
        self._pack(whole)

    def _pack(self, whole: Tensor) -> None:
        self.weight = torch.ops.onednn.qconv_prepack(
            self._kernel(whole.to(torch.int8)), self.steps, 1.0, 0, *self.geometry, self.expected
        )

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        peaks = _peaks(x.reshape(-1, x.shape[-1]), 0, signed=bool(self.zero))
        step = float((peaks * self.gain).max()) / (255 - self.zero) + _LEAST_STEP
        levels = self._bytes(x.to(torch.float32, copy=True), self.gain / step)
        inputs = levels, step, self.zero, self.weight, self.steps, self.zeros
        rest = self.bias, *self.geometry, 1.0, 0, self.dtype
        if skip is not None:
            y = torch.ops.onednn.qconv2d_pointwise.binary(
                *inputs, self._image(skip), *rest, 1.0, 0, "sum", None, self.activation, [], None
            )
        elif len(self.stride) == 2:
            y = torch.ops.onednn.qconv_pointwise(*inputs, *rest, self.activation, [], None)
        else:  # The 3D kernel fuses no activation.
            y = activate(torch.ops.onednn.qconv_pointwise(*inputs, *rest, "none", [], None), self.activation)
        return self._result(y, x)

    def _bytes(self, spare: Tensor, factor: Tensor) -> Tensor:
        """Round `spare * factor`, overwriting it. torch's own cast to bytes is several times slower."""
        rounded = torch.addcmul(self.offset, spare, factor, out=spare)
        return self._image(rounded.view(torch.int32).to(torch.uint8))


class Int8Tokens(Int8):
    """For a transformer, where a few tokens are far louder than the rest: each has a scale of its own."""

    def _pack(self, whole: Tensor) -> None:
        super()._pack(whole)
        self.without_zero = -self.zero * (self.steps * whole.flatten(1).sum(1))

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        evened = x.to(torch.float32, copy=True).mul_(self.gain)
        # One level is to spare, as the steps are rounded too.
        steps = (_peaks(evened, -1, signed=True)[..., None] / 126 + _LEAST_STEP).to(self.dtype)
        inputs = self._bytes(evened, 1 / steps.float()), 1.0, 0, self.weight, self.steps, self.zeros
        rest = self.without_zero, *self.geometry, 1.0, 0, self.dtype
        y = self._result(torch.ops.onednn.qconv_pointwise(*inputs, *rest, "none", [], None), x)
        torch.addcmul(self.bias.to(y.dtype), y, steps, out=y)
        return activate(y if skip is None else y.add_(skip), self.activation)


def kernel_for(layer: Layer, stats: CalibrationStats, dtype: torch.dtype, *, int8: bool) -> nn.Module:
    layer = _with_wide_groups(layer)
    if not int8:
        return Packed(layer, stats, dtype)
    return (Int8Tokens if stats.signed and layer.weight.ndim == 2 else Int8)(layer, stats, dtype)


def _with_wide_groups(layer: Layer) -> Layer:
    """The same function, with narrow groups merged block-diagonally into wider ones.

    The zeros take lanes that were idle. For a narrow 3D group in int8, oneDNN has only its reference code.
    """
    merged = math.gcd(layer.groups, max(1, _LEAST_GROUP // layer.weight.shape[1]))
    if merged == 1:
        return layer
    blocks = layer.weight.unflatten(0, (layer.groups // merged, merged, -1))
    weight = torch.einsum("gmoi...,mn->gmoni...", blocks, torch.eye(merged)).flatten(3, 4).flatten(0, 2)
    groups = layer.groups // merged
    return Layer(weight.contiguous(), layer.bias, layer.activation, stride=layer.stride, groups=groups)


def _peaks(x: Tensor, axis: int, *, signed: bool) -> Tensor:
    """The largest magnitudes. Floats without a sign sort as their bits do, and integers compare faster."""
    bits = x.view(_SAME_SIZE_INTEGER[x.dtype])
    return (bits & torch.iinfo(bits.dtype).max if signed else bits).amax(axis).view(x.dtype)
