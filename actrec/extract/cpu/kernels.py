"""A `Layer` as a kernel for an x86 CPU, with its weights laid out in advance.

Rounding a weight shifts a channel's output by the error times the mean input, and in some channels that is
more than their whole signal. oneDNN's kernels take that shift off their bias, which stays in fp32.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actrec.avx2 import int8, int16, winograd
from actrec.avx2.int16 import LEAST_STEP
from actrec.avx2.jit import can_jit
from actrec.extract.backbones.layers import Layer, activate
from actrec.runtime.hardware import Hardware, has_vnni

_TINY = torch.finfo().eps
_WEIGHT_LEVELS = 127
_MIDDLE = 128  # The byte that stands for zero in an input with a sign.
_LEAST_GROUP = 8  # Channels: the lanes of a 256-bit register.


@dataclass(frozen=True, kw_only=True)
class CalibrationStats:
    """A layer's input on the calibration images: the shape to expect, and each channel's statistics."""

    shape: tuple[int, ...]
    mean: Tensor
    deviation: Tensor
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
        self.bias = layer.bias.data
        if dtype != torch.float32:
            self.bias = self.bias + self._response(layer.weight - weight, stats.mean)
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

    def _pack(self, exact: Tensor) -> Tensor:
        """Quantise these weights, overwriting them with their levels, and give those as whole numbers."""
        self.steps = _reach(exact) / _WEIGHT_LEVELS + LEAST_STEP
        whole = exact.div_(self.steps.view(-1, *[1] * (exact.ndim - 1))).round()
        self.zeros = torch.zeros(len(whole), dtype=torch.int64)
        self.geometry = self.stride, self.padding, self.dilation, self.groups
        self.weight = torch.ops.onednn.qconv_prepack(
            self._kernel(whole.to(torch.int8)), self.steps, 1.0, 0, *self.geometry, self.expected
        )
        return whole


class Int8Maps(Int8):
    """For a convolution: all of a call's input has one scale."""

    def __init__(self, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
        super().__init__(layer, stats, dtype)
        self.zero = _MIDDLE if stats.signed else 0
        self.gain = (stats.peak + stats.peak.mean() + _TINY).rsqrt()
        exact = (self._by_input(layer.weight) / self.gain.view(self.groups, 1, -1, 1)).view_as(layer.weight)
        whole = self._pack(exact)
        self.bias = layer.bias + self.steps * self._response(exact.sub_(whole), stats.mean * self.gain)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        peaks = int8.peaks(x := x.contiguous(), self.gain)
        step = float(peaks.max()) / (255 - self.zero) + LEAST_STEP
        levels = int8.to_bytes(x, peaks.fill_(step), self.zero, self.gain)
        inputs = self._image(levels), step, self.zero, self.weight, self.steps, self.zeros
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


class Int8Tokens(Int8):
    """For a transformer, where a few tokens and a few channels are far louder than the rest.

    Each token has a scale of its own. Its channels are centred, and then rotated by a Hadamard matrix that
    the weights undo, which spreads a loud channel over its neighbours (Ashkboos et al., QuaRot, 2024).
    """

    def __init__(self, layer: Layer, stats: CalibrationStats, dtype: torch.dtype) -> None:
        super().__init__(layer, stats, dtype)
        read = torch.linalg.vector_norm(layer.weight, dim=0)
        spread = stats.deviation + stats.deviation.mean() / 4 + stats.peak.mean() / 100
        self.gain = ((read + read.mean() / 8 + _TINY) / (spread + _TINY)).sqrt()
        self.mean = stats.mean
        self.bias = (layer.bias + layer.weight @ stats.mean).to(dtype)
        whole = self._pack(int8.rotated(layer.weight, torch.zeros_like(read), 1 / self.gain))
        self.without_zero = -_MIDDLE * self.steps * whole.sum(1)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        evened = int8.rotated(x, self.mean, self.gain)
        # One level is to spare, as the steps are rounded too.
        steps = (int8.peaks(evened) / 126 + LEAST_STEP).to(self.dtype)
        levels = int8.to_bytes(evened, steps.float(), _MIDDLE)
        inputs = self._image(levels), 1.0, 0, self.weight, self.steps, self.zeros
        rest = self.without_zero, *self.geometry, 1.0, 0, self.dtype
        y = self._result(torch.ops.onednn.qconv_pointwise(*inputs, *rest, "none", [], None), x)
        torch.addcmul(self.bias, y, steps, out=y)
        return activate(y if skip is None else y.add_(skip), self.activation)


class Int16(nn.Module):
    """For a matrix that does not bear int8, or would gain nothing from it."""

    attend = staticmethod(int16.attend)

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight, self.bias = int16.pack(layer.weight), layer.bias.data.contiguous()
        self.activation = layer.activation

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        y = int16.multiply(int16.quantise(x.reshape(-1, x.shape[-1])), self.weight, self.bias)
        y = y.view(*x.shape[:-1], -1)
        return activate(y if skip is None else y.add_(skip), self.activation)


class Winograd(nn.Module):
    """For a convolution three cells wide that stays in fp32."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.weight, self.bias = winograd.at_points(layer.weight), layer.bias.data.contiguous()
        self.activation = layer.activation

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        is_fused = skip is None and self.activation == "relu"
        y = winograd.convolve(x.float(), self.weight, self.bias, rectify=is_fused)
        return y if is_fused else activate(y if skip is None else y.add_(skip), self.activation)


def _reach(weight: Tensor) -> Tensor:
    """For each output, the value that becomes the largest level.

    Without VNNI, the products of two neighbouring channels are added in 16 bits, which saturate unless the
    sum of their weights fits a byte too.
    """
    parts = [weight] if has_vnni() or weight.shape[1] == 1 else [weight, weight[:, :-1:2] + weight[:, 1::2]]
    return torch.cat([int8.peaks(part.flatten(1)) for part in parts], 1).amax(1)


def dtypes_for(layer: Layer, stats: CalibrationStats, hardware: Hardware) -> list[torch.dtype]:
    """Those that it may run in, from the quickest to the last resort, which is a float."""
    fits = layer.weight.ndim == 2 and not any(size % int16.WIDTH for size in layer.weight.shape)
    in_int16 = int16.suits(hardware) and layer.lowest != "fp32" and fits
    in_int8 = hardware.int8 and layer.lowest == "int8" and can_jit()
    if in_int16 and stats.signed and not has_vnni():  # `Int8Tokens` would be little quicker.
        in_int8 = False
    return [torch.int8] * in_int8 + [torch.int16] * in_int16 + [layer.float_dtype(hardware.dtype)]


def kernel_for(layer: Layer, stats: CalibrationStats, dtypes: Sequence[torch.dtype]) -> nn.Module:
    """It computes in the first of `dtypes`, and gives the last."""
    layer = _with_wide_groups(layer)
    if dtypes[0] == torch.int8:
        return (Int8Tokens if stats.signed and layer.weight.ndim == 2 else Int8Maps)(layer, stats, dtypes[-1])
    if dtypes[0] == torch.int16:
        return Int16(layer)
    is_usual = dtypes[0] == torch.float32 and max(layer.stride) == 1 and layer.weight.ndim > 2
    if is_usual and winograd.is_quicker(stats.shape, layer.weight):
        return Winograd(layer)
    return Packed(layer, stats, dtypes[0])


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
