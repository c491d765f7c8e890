"""Convolutions three cells wide by Winograd's F(4, 3), which halves the products for each axis.

Maps have two or three axes, and channels last. They are cut into tiles four cells wide, which are multiplied
as polynomials: by their values at six points an axis (Lavin and Gray, 2016). The relative error is a few
millionths. Axes: P points, N tiles, I input channels, O output channels.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actrec.avx2.jit import LANES, Array, Value, Variable, can_jit, jit

_SIDE = 4
_POINTS = 0, 1, -1, 2, -2  # And infinity.
_LEAST_TILES = 64
_RUN = 100  # Tiles that are multiplied together. They stay in the cache from one step to the next.


def _powers(count: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_TILE, _HALO = _powers(_SIDE), np.linalg.inv(_powers(_SIDE + 2)).T.round(12)


def is_quicker(shape: Sequence[int], weight: Tensor) -> bool:
    """Whether an fp32 input of this shape can be taken, and fills enough tiles to repay the larger weight."""
    fits = weight.is_cpu and weight.dtype == torch.float32 and _fit(shape, weight)
    return fits and min(shape[1:-1]) >= _SIDE and _count(shape) >= _LEAST_TILES and can_jit()


def _fit(shape: Sequence[int], weight: Tensor) -> bool:
    taps = [3] * (len(shape) - 2)
    return weight.shape[1:] == (shape[-1], *taps) and not any(size % LANES for size in weight.shape[:2])


def at_points(weight: Tensor) -> Tensor:
    """A convolution's weight as the kernel PIO."""
    return (_taps(weight) @ weight.flatten(2).permute(2, 1, 0).flatten(1)).unflatten(1, (-1, len(weight)))


def _taps(weight: Tensor) -> Tensor:
    return torch.from_numpy(reduce(np.kron, map(_powers, weight.shape[2:]))).float()


def convolve(
    x: Tensor, kernel_PIO: Tensor, bias: Tensor, *, line: Tensor | None = None, rectify: bool = False
) -> Tensor:
    """Padded to keep the size. With `line`, of `relu(x * line[0] + line[1])`. `rectify` adds a ReLU after."""
    if x.shape[-1] % LANES or len(bias) % LANES or len(bias) != kernel_PIO.shape[-1]:
        raise ValueError(f"Shapes {x.shape}, {kernel_PIO.shape} and {bias.shape} do not fit")
    x, out = x.contiguous(), x.new_empty(*x.shape[:-1], len(bias))
    for run in _runs(x):
        products_PNO = _evaluated(x, run, line, halo=True).bmm(kernel_PIO)
        _write(len(run), products_PNO, bias, out, run.start, len(run), *out.shape[1:], rectify=rectify)
    return out


def convolve_rectified(x: Tensor, scale: Tensor, shift: Tensor, weight: Tensor) -> Tensor:
    """With gradients. `relu(x * scale + shift)` is neither written out nor kept."""
    return _Convolution.apply(x.contiguous(), torch.stack([scale, shift]).view(2, x.shape[-1]), weight)


class _Convolution(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx: Any, x: Tensor, line: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, line, weight)
        return convolve(x, at_points(weight), weight.new_zeros(len(weight)), line=line)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input's gradient is the mirrored convolution, whose weight's gradient serves for ours."""
        (x, line, weight), grad = ctx.saved_tensors, grad.contiguous()
        kernel_POI = at_points(weight.transpose(0, 1).flip([*range(2, weight.ndim)]))
        d_x, d_line, d_kernel = torch.empty_like(x), torch.zeros_like(line), torch.zeros_like(kernel_POI)
        for run in _runs(x):
            grad_PNO, sums = _evaluated(grad, run, halo=True), line.new_empty(len(run), *line.shape)
            d_kernel.baddbmm_(grad_PNO.mT, _evaluated(x, run, line, halo=False))
            products_PNI = grad_PNO.bmm(kernel_POI)
            _write_back(len(run), products_PNI, x, line, d_x, sums, run.start, len(run), *x.shape[1:])
            d_line += sums.sum(0)
        return d_x, d_line, (d_kernel.flatten(1).T @ _taps(weight)).flip(1).view_as(weight)


def _count(shape: Sequence[int]) -> int:
    return shape[0] * math.prod(math.ceil(size / _SIDE) for size in shape[1:-1])


def _points(axes: int) -> int:
    return len(_HALO) ** axes


def _runs(x: Tensor) -> list[range]:
    tiles = range(_count(x.shape))
    return [tiles[start : start + _RUN] for start in tiles[::_RUN]]


def _evaluated(x: Tensor, run: range, line: Tensor | None = None, *, halo: bool) -> Tensor:
    out, rectify = x.new_empty(_points(x.ndim - 2), len(run), x.shape[-1]), line is not None
    given = x, x if line is None else line, out, run.start, len(run), *x.shape[1:]
    _evaluate(len(run), *given, halo=halo, rectify=rectify)
    return out


@jit
def _evaluate(
    task: Value,
    x: Array,
    line: Array,
    out: Array,
    first: Value,
    tiles: Value,
    *sizes: Value,
    halo: bool,
    rectify: bool,
) -> None:
    """With `halo`, a tile takes in the cells around it."""
    matrix, offsets = _HALO if halo else _TILE, range(-halo, _SIDE + halo)
    *extent, channels = sizes
    rest, partial = _points(len(extent) - 1), Array.scratch(task.code, _points(len(extent)) * LANES)
    for channel in channels.range(LANES):
        scale, shift = line.read(channel, LANES), line.read(channels + channel, LANES)
        for number, cells in _slices(first + task, sizes, offsets):
            values = [x.read(at + channel, LANES) for at, _ in cells]
            if rectify:
                values = [(value * scale + shift).at_least(0) for value in values]
            padded = [value.where(inside, 0) for value, (_, inside) in zip(values, cells, strict=True)]
            for point, value in enumerate(_transformed(matrix, padded, len(extent) - 1)):
                partial.write((number * rest + point) * LANES, value)
        for inner in task.like(rest).range():
            values = [partial.read((inner + n * rest) * LANES, LANES) for n in range(len(offsets))]
            for outer, value in enumerate(_transformed(matrix, values, 1)):
                out.write(((inner + outer * rest) * tiles + task) * channels + channel, value)


@jit
def _write(
    task: Value,
    products: Array,
    bias: Array,
    out: Array,
    first: Value,
    tiles: Value,
    *sizes: Value,
    rectify: bool,
) -> None:
    for channel in sizes[-1].range(LANES):
        offset = bias.read(channel, LANES)
        for (at, _), value in _interpolated(products, first, task, tiles, channel, sizes):
            out.write(at + channel, (value + offset).at_least(0) if rectify else value + offset)


@jit
def _write_back(
    task: Value,
    products: Array,
    x: Array,
    line: Array,
    d_x: Array,
    d_line: Array,
    first: Value,
    tiles: Value,
    *sizes: Value,
) -> None:
    """Take the gradient on through the ReLU and the line. Each tile has a `d_line` of its own."""
    channels = sizes[-1]
    for channel in channels.range(LANES):
        scale, shift = line.read(channel, LANES), line.read(channels + channel, LANES)
        d_scale, d_shift = Variable(zero := scale.like(0)), Variable(zero)
        for (at, inside), grad in _interpolated(products, first, task, tiles, channel, sizes):
            value = x.read(at + channel, LANES)
            grad = grad.where(zero < value * scale + shift, 0).where(inside, 0)
            d_x.write(at + channel, grad * scale)
            d_scale.value += grad * value
            d_shift.value += grad
        d_line.write(task * 2 * channels + channel, d_scale.value)
        d_line.write((task * 2 + 1) * channels + channel, d_shift.value)


type _Cell = tuple[Value, Value]


def _slices(tile: Value, sizes: Sequence[Value], offsets: range) -> Iterator[tuple[Value, list[_Cell]]]:
    """A loop backwards along a tile's first axis. Unrolling that too would take seconds to compile.

    A cell is its place, and whether it lies inside the map. One that does not has the place of the last.
    """
    for turn in tile.like(len(offsets)).range():
        number = turn.like(len(offsets) - 1) - turn
        cells, stride, left = [(tile.like(0), turn < len(offsets))], sizes[-1], tile
        for size in reversed(sizes[:-1]):
            count = (size + (_SIDE - 1)) // _SIDE
            steps = [number + offsets.start] if size is sizes[0] else offsets
            wanted = [left % count * _SIDE + step for step in steps]
            axis = [(at.call("umin", size - 1) * stride, at < size) for at in wanted]
            cells = [(a + b, a_inside & b_inside) for a, a_inside in axis for b, b_inside in cells]
            left, stride = left // count, stride * size
        yield number, [(left * stride + at, inside) for at, inside in cells]


def _interpolated(
    products: Array, first: Value, task: Value, tiles: Value, channel: Value, sizes: Sequence[Value]
) -> Iterator[tuple[_Cell, Value]]:
    """Last first, so that a cell inside the map overwrites those past its end."""
    *extent, channels = sizes
    rest, partial = _points(len(extent) - 1), Array.scratch(task.code, _points(len(extent)) * LANES)
    for inner in task.like(rest).range():
        points = (inner + outer * rest for outer in range(_points(1)))
        values = [products.read((point * tiles + task) * channels + channel, LANES) for point in points]
        for n, value in enumerate(_transformed(_TILE.T, values, 1)):
            partial.write((inner + n * rest) * LANES, value)
    for number, cells in _slices(first + task, sizes, range(_SIDE)):
        values = [partial.read((number * rest + point) * LANES, LANES) for point in range(rest)]
        yield from reversed([*zip(cells, _transformed(_TILE.T, values, len(extent) - 1), strict=True)])


def _transformed(matrix: np.ndarray, cube: list[Value], axes: int) -> list[Value]:
    """The matrix applied along each axis. Each turn takes the first axis, and leaves it last."""
    for _ in range(axes):
        count = len(cube) // matrix.shape[1]
        cube = [
            reduce(Value.__add__, (x * f for x, f in zip(cube[start::count], row, strict=True) if f))
            for start in range(count)
            for row in matrix.tolist()
        ]
    return cube
