"""From fp32 or bf16 to the bytes that oneDNN multiplies, in half of the passes that torch would take.

A row is the last axis, and `gain` has a factor for each of its channels.
"""

import math

import torch
from torch import Tensor

from actrec.avx2.jit import FLOAT, INT8, INT32, LANES, Array, Value, Variable, jit


def rotated(x: Tensor, mean: Tensor, gain: Tensor) -> Tensor:
    """`(x - mean) * gain`, with each group of up to 32 channels turned by Sylvester's Hadamard matrix."""
    out, width = x.new_empty(x.shape, dtype=torch.float32), x.shape[-1]
    line = torch.stack([mean, gain]).view(2, width)
    _rotate(math.prod(x.shape[:-1]), x.contiguous(), line, out, width, lanes=_lanes(width))
    return out


def peaks(x: Tensor, gain: Tensor | None = None) -> Tensor:
    """Each row's largest magnitude in `x * gain`, with the last axis kept."""
    out, width = x.new_empty(*x.shape[:-1], 1, dtype=torch.float32), x.shape[-1]
    _peaks(out.numel(), x.contiguous(), _gain(gain, width), out, width, lanes=_lanes(width))
    return out


def to_bytes(x: Tensor, steps: Tensor, zero: int, gain: Tensor | None = None) -> Tensor:
    """`x * gain / steps + zero`, with a step for each row."""
    out, width = x.new_empty(x.shape, dtype=torch.uint8), x.shape[-1]
    given = x.contiguous(), _gain(gain, width), steps.view(x.shape[:-1]), out, width
    _to_bytes(steps.numel(), *given, lanes=_lanes(width), zero=zero)
    return out


def _gain(gain: Tensor | None, width: int) -> Tensor:
    return torch.ones(width, dtype=torch.float32) if gain is None else gain.view(width)


def _lanes(width: int) -> int:
    if not width:
        raise ValueError("Rows have no channels")
    return math.gcd(width, 4 * LANES)


@jit
def _rotate(row: Value, x: Array, line: Array, out: Array, width: Value, *, lanes: int) -> None:
    for channel in width.range(lanes):
        at = row * width + channel
        value = (_floats(x, at, lanes) - line.read(channel, lanes)) * line.read(width + channel, lanes)
        for bit in (2**n for n in range(lanes.bit_length() - 1)):
            signs = Value(row.code, value.raw.type([-1 if lane & bit else 1 for lane in range(lanes)]))
            value = value * signs + value.pick([lane ^ bit for lane in range(lanes)])
        out.write(at, value * lanes**-0.5)


@jit
def _peaks(row: Value, x: Array, gain: Array, out: Array, width: Value, *, lanes: int) -> None:
    """Floats without a sign sort as their bits do, and then one that is not a number comes out on top."""
    peak = Variable(Value(row.code, INT32(0)).spread(lanes))
    for channel in width.range(lanes):
        value = _floats(x, row * width + channel, lanes) * gain.read(channel, lanes)
        peak.value = peak.value.call("umax", value.call("fabs").cast("bitcast", INT32))
    out.write(row, peak.value.call("vector.reduce.umax", gives=INT32))


@jit
def _to_bytes(
    row: Value, x: Array, gain: Array, steps: Array, out: Array, width: Value, *, lanes: int, zero: int
) -> None:
    step = steps.read(row)
    factor = step.like(1) / step
    for channel in width.range(lanes):
        at = row * width + channel
        levels = _floats(x, at, lanes) * gain.read(channel, lanes) * factor + zero
        out.write(at, levels.rounded(0, 255).cast("trunc", INT8))


def _floats(x: Array, at: Value, lanes: int) -> Value:
    """bf16 is the upper half of fp32."""
    value = x.read(at, lanes)
    return value if value.element == FLOAT else (value.cast("zext", INT32) * 2**16).cast("bitcast", FLOAT)
