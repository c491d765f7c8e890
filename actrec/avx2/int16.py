"""Matrix products in int16, which AVX2 does at up to twice the rate of fp32. torch has none.

Each row of either factor is scaled to one Euclidean length, so by Cauchy and Schwarz no sum overflows,
whatever the input. That leaves a product an error of about 0.05%, less than bf16's.
Axes: M rows of the left factor, N rows of the right one, K channels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actrec.avx2.jit import FLOAT, INT16, INT32, LANES, Array, Value, Variable, can_jit, jit
from actrec.runtime.hardware import Hardware, cpu_has

WIDTH = 32  # N and K are multiples of this.
_LENGTH = 32000
_LIMITS = -(2**15), 2**15 - 1
LEAST_STEP = 1e-20
_TILE = 6, 2 * LANES  # Its sums fill 12 of the 16 registers.
_BLOCK = 258  # Rows that meet one panel of the right factor before the next is fetched.
_LEAST_TOKENS = 1024  # With fewer, torch's attention is as quick.
_EXP2 = np.polynomial.Chebyshev.interpolate(np.exp2, 4, (0, 1)).convert(kind=np.polynomial.Polynomial).coef


class Quantised(NamedTuple):
    """Rows as `levels * steps`. Two neighbouring levels share an int32.

    The levels' axes are groups of rows, pairs of channels, and the rows that are interleaved in a group.
    """

    levels: Tensor
    steps: Tensor


def suits(hardware: Hardware) -> bool:
    """With AVX-512, fp32 is about as quick."""
    return hardware.int8 and hardware.dtype == torch.float32 and not cpu_has("avx512_f") and can_jit()


def quantise(x_MK: Tensor, *, softmax: bool = False, interleaved: int = 1) -> Quantised:
    """With `softmax`, of each row's softmax to the base 2, for which `x` is overwritten."""
    rows, width = x_MK.shape
    if not width or width % WIDTH or rows % interleaved:
        raise ValueError(f"The sides of {x_MK.shape} are no multiples of {interleaved} and {WIDTH}")
    x_MK, shape = x_MK.float().contiguous(), (rows // interleaved, width // 2, interleaved)
    found = Quantised(x_MK.new_empty(shape, dtype=torch.int32), x_MK.new_empty(rows))
    _quantise(rows, x_MK, *found, width, softmax=softmax, interleaved=interleaved)
    return found


def pack(x_NK: Tensor) -> Quantised:
    """A right factor, in panels that a tile reads from first to last."""
    return quantise(x_NK, interleaved=_TILE[1])


def pack_columns(x_KN: Tensor) -> Quantised:
    """`pack(x.T)`, without transposing it first. K may be any number."""
    channels, columns = x_KN.shape
    if not channels or columns % WIDTH:
        raise ValueError(f"Rows of {columns} are no positive multiple of {WIDTH}")
    x_KN, shape = x_KN.float().contiguous(), (columns // _TILE[1], math.ceil(channels / 2), _TILE[1])
    packed = Quantised(x_KN.new_empty(shape, dtype=torch.int32), x_KN.new_empty(columns))
    _pack_columns(columns // WIDTH, x_KN, *packed, channels, columns)
    return packed


def multiply(left: Quantised, right: Quantised, bias_N: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias`. The left factor may be packed too."""
    rows, pairs, columns, panels = len(left.steps), left.levels.shape[1], len(right.steps), len(right.levels)
    out = left.steps.new_empty(rows, columns) if out is None else out
    if right.levels.shape[1:] != (pairs, _TILE[1]) or len(bias_N) != columns or out.shape != (rows, columns):
        raise ValueError(f"Shapes {left.levels.shape}, {right.levels.shape} and {bias_N.shape} do not fit")
    # With few channels the result is the larger, and is best written along its rows.
    block = min(_BLOCK, math.ceil(pairs / 2 / _TILE[0]) * _TILE[0])
    given = *left, *right, bias_N, out, rows, columns, pairs, block
    _multiply(math.ceil(rows / block) * panels, *given, interleaved=left.levels.shape[2])
    return out


def attend(query_NHPC: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Scaled dot-product attention, on a block of one head's queries at a time, to stay in the cache."""
    tokens, channels = key.shape[-2:]
    if min(tokens, query_NHPC.shape[-2]) < _LEAST_TOKENS or tokens % WIDTH or channels % WIDTH:
        return F.scaled_dot_product_attention(query_NHPC, key, value)
    out, zeros = torch.empty_like(query_NHPC), key.new_zeros(tokens)
    for head in np.ndindex(key.shape[:2]):
        # Beside a key that draws nearly all attention, the others' weights round to zero. With the values
        # centred, their share goes to the mean value and is not lost.
        mean = value[head].mean(0)
        keys, values = pack(key[head]), pack((value[head] - mean).T)
        keys.steps.mul_(math.log2(math.e) / math.sqrt(channels))
        for queries, seen in zip(query_NHPC[head].split(_BLOCK), out[head].split(_BLOCK), strict=True):
            scores = multiply(quantise(queries), keys, zeros)
            seen.copy_(multiply(quantise(scores, softmax=True), values, mean))
    return out


@jit
def _quantise(
    row: Value, x: Array, levels: Array, steps: Array, width: Value, *, softmax: bool, interleaved: int
) -> None:
    def places() -> Iterator[Value]:
        return (row * width).until((row + 1) * width, WIDTH)

    first = x.read(row * width, WIDTH)
    peak, total, squares = Variable(first), Variable(first.like(0)), Variable(first.like(0))
    if softmax:
        for at in places():
            peak.value = x.read(at, WIDTH).at_least(peak.value)
        top = peak.value.fold(Value.at_least)
    for at in places():
        value = x.read(at, WIDTH)
        if softmax:
            x.write(at, value := _exp2(value - top))
            total.value += value
        squares.value += value * value
    step = _step(squares.value.fold(Value.__add__))
    steps.write(row, step / total.value.fold(Value.__add__) if softmax else step)
    factor = step.like(1) / step
    for at in places():
        whole = (x.read(at, WIDTH) * factor).rounded(*_LIMITS).cast("trunc", INT16)
        pairs = whole.cast("bitcast", INT32, WIDTH // 2)
        start = _start(row, width // 2, interleaved) + (at - row * width) // 2 * interleaved
        for n, part in enumerate(
            [pairs] if interleaved == 1 else (pairs.pick([n]) for n in range(WIDTH // 2))
        ):
            levels.write(start + n * interleaved, part)


def _start(row: Value, pairs: Value, interleaved: int) -> Value:
    return row // interleaved * interleaved * pairs + row % interleaved


@jit
def _pack_columns(
    task: Value, x: Array, levels: Array, steps: Array, channels: Value, columns: Value
) -> None:
    width, pairs = _TILE[1], (channels + 1) // 2
    starts = [task * WIDTH + offset for offset in range(0, WIDTH, width)]
    squares = [Variable(x.read(start, width).like(0)) for start in starts]
    for channel in channels.range():
        for start, total in zip(starts, squares, strict=True):
            value = x.read(channel * columns + start, width)
            total.value += value * value
    factors = []
    for start, total in zip(starts, squares, strict=True):
        steps.write(start, step := _step(total.value))
        factors.append(step.like(1) / step)
    for pair in pairs.range():
        both = pair * 2, (pair * 2 + 1).call("umin", channels - 1)
        for start, factor in zip(starts, factors, strict=True):
            values = (x.read(channel * columns + start, width) * factor for channel in both)
            low, high = (value.rounded(*_LIMITS) for value in values)
            joined = (low & 0xFFFF) + high.where(both[0] < both[1], 0) * 2**16
            levels.write(start * pairs + pair * width, joined)


def _step(squares: Value) -> Value:
    return squares.call("sqrt") / _LENGTH + LEAST_STEP


def _exp2(x: Value) -> Value:
    """For x up to zero: a polynomial of its fraction, times a float whose exponent is its whole part."""
    x = x.at_least(-40)
    whole = x.call("floor")
    power = x.like(_EXP2[-1])
    for coefficient in _EXP2[-2::-1]:
        power = power * (x - whole) + coefficient
    return power * ((whole.cast("fptosi", INT32) + 127) * 2**23).cast("bitcast", FLOAT)


@jit
def _multiply(
    task: Value,
    left: Array,
    left_steps: Array,
    right: Array,
    right_steps: Array,
    bias: Array,
    out: Array,
    rows: Value,
    columns: Value,
    pairs: Value,
    block: Value,
    *,
    interleaved: int,
) -> None:
    """A task is a block of the left factor's rows, against a panel of the right one."""
    height, width = _TILE
    column, start = task * width % columns, task * width // columns * block
    for top in start.until((start + block).call("umin", rows), height):
        # Past the end, the last row is done again.
        tile = [(top + i).call("umin", rows - 1) for i in range(height)]
        starts = [_start(row, pairs, interleaved) for row in tile]
        zeros = Value(task.code, INT32(0)).spread(LANES)
        sums = {(i, j): Variable(zeros) for i in range(height) for j in range(0, width, LANES)}
        for pair in pairs.range():
            for (i, j), total in sums.items():
                a = left.read(starts[i] + pair * interleaved).spread(LANES)
                b = right.read(column * pairs + pair * width + j, LANES)
                a, b = (x.cast("bitcast", INT16, 2 * LANES) for x in (a, b))
                total.value += a.call("x86.avx2.pmadd.wd", b, gives=zeros.raw.type)
        for (i, j), total in sums.items():
            y = total.value.cast("sitofp", FLOAT) * right_steps.read(column + j, LANES)
            y = y * left_steps.read(tile[i]) + bias.read(column + j, LANES)
            out.write(tile[i] * columns + column + j, y)
