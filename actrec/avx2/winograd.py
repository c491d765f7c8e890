"""A 3x3x3 convolution in an eighth of the products, by Winograd's F(4, 3) along each axis.

Maps are cut into tiles of 4x4x4 cells, which are multiplied as polynomials: by their values at 6x6x6 points
(Lavin and Gray, 2016). In fp32, the result's relative error is a few millionths.
Axes: B videos, T frames, H rows, W columns, P points, N tiles, I input channels, O output channels.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actrec.avx2.jit import LANES, Array, Value, can_jit, jit

_SIDE = 4
_POINTS = 0, 1, -1, 2, -2  # And infinity.
_RUN = 100  # Tiles that are multiplied together. They stay in the cache from one step to the next.


def _powers(count: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_TILE, _HALO = _powers(_SIDE), np.linalg.inv(_powers(_SIDE + 2)).T.round(12)
_TAPS = torch.from_numpy(reduce(np.kron, [_powers(3)] * 3)).float()


def is_quicker(x_BTHWI: Tensor, weight: Tensor) -> bool:
    """Whether `convolve` can take these, and fills enough tiles to repay transforming the weight."""
    fits = x_BTHWI.is_cpu and x_BTHWI.dtype == weight.dtype == torch.float32 and _fit(x_BTHWI, weight)
    return fits and min(x_BTHWI.shape[1:4]) >= _SIDE and len(_runs(x_BTHWI)) > 1 and can_jit()


def convolve(x_BTHWI: Tensor, scale: Tensor, shift: Tensor, weight: Tensor) -> Tensor:
    """The padded convolution of `relu(x * scale + shift)`, which is never written out."""
    if not _fit(x_BTHWI, weight):
        raise ValueError(f"Shapes {x_BTHWI.shape} and {weight.shape} do not fit")
    line = torch.stack([scale, shift]).view(2, x_BTHWI.shape[-1])
    return _Convolution.apply(x_BTHWI.contiguous(), line, weight)


def _fit(x_BTHWI: Tensor, weight: Tensor) -> bool:
    return weight.shape[1:] == (*x_BTHWI.shape[4:], 3, 3, 3) and not any(n % LANES for n in weight.shape[:2])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, line: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, line, weight)
        kernel_PIO, out = _at_points(weight), x.new_empty(*x.shape[:-1], len(weight))
        for run in _runs(x):
            products_PNO = _evaluated(x, run, line, halo=True) @ kernel_PIO
            _write(len(run), products_PNO, out, run.start, len(run), *out.shape[1:])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input's gradient is the mirrored convolution, whose weight's gradient serves for ours."""
        (x, line, weight), grad = ctx.saved_tensors, grad.contiguous()
        kernel_POI = _at_points(weight.transpose(0, 1).flip(2, 3, 4))
        d_x, d_line, d_kernel = torch.empty_like(x), torch.zeros_like(line), torch.zeros_like(kernel_POI)
        for run in _runs(x):
            grad_PNO, sums = _evaluated(grad, run, halo=True), line.new_empty(len(run), *line.shape)
            d_kernel.baddbmm_(grad_PNO.mT, _evaluated(x, run, line, halo=False))
            _write_back(
                len(run), grad_PNO @ kernel_POI, x, line, d_x, sums, run.start, len(run), *x.shape[1:]
            )
            d_line += sums.sum(0)
        return d_x, d_line, (d_kernel.flatten(1).T @ _TAPS).flip(1).view_as(weight)


def _at_points(weight: Tensor) -> Tensor:
    return (_TAPS @ weight.flatten(2).permute(2, 1, 0).flatten(1)).view(len(_TAPS), -1, len(weight))


def _runs(x: Tensor) -> list[range]:
    tiles = range(len(x) * math.prod(math.ceil(size / _SIDE) for size in x.shape[1:-1]))
    return [tiles[start : start + _RUN] for start in tiles[::_RUN]]


def _evaluated(x: Tensor, run: range, line: Tensor | None = None, *, halo: bool) -> Tensor:
    out, rectify = x.new_empty(len(_TAPS), len(run), x.shape[-1]), line is not None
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
    cells, channels = _cells(first + task, sizes, range(-halo, _SIDE + halo)), sizes[-1]
    for channel in channels.range(LANES):
        scale, shift = line.read(channel, LANES), line.read(channels + channel, LANES)
        values = [x.read(at + channel, LANES) for at, _ in cells]
        if rectify:
            values = [(value * scale + shift).at_least(0) for value in values]
        padded = [value.where(inside, 0) for value, (_, inside) in zip(values, cells, strict=True)]
        for point, value in enumerate(_transformed(_HALO if halo else _TILE, padded)):
            out.write((tiles * point + task) * channels + channel, value)


@jit
def _write(task: Value, products: Array, out: Array, first: Value, tiles: Value, *sizes: Value) -> None:
    cells = _cells(first + task, sizes, range(_SIDE))
    for channel in sizes[-1].range(LANES):
        for (at, _), value in _interpolated(products, task * sizes[-1] + channel, tiles * sizes[-1], cells):
            out.write(at + channel, value)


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
    cells, channels = _cells(first + task, sizes, range(_SIDE)), sizes[-1]
    for channel in channels.range(LANES):
        scale, shift = line.read(channel, LANES), line.read(channels + channel, LANES)
        d_scale = d_shift = zero = scale.like(0)
        for (at, inside), grad in _interpolated(products, task * channels + channel, tiles * channels, cells):
            value = x.read(at + channel, LANES)
            grad = grad.where(zero < value * scale + shift, 0).where(inside, 0)
            d_x.write(at + channel, grad * scale)
            d_scale, d_shift = d_scale + grad * value, d_shift + grad
        d_line.write(task * 2 * channels + channel, d_scale)
        d_line.write((task * 2 + 1) * channels + channel, d_shift)


type _Cell = tuple[Value, Value]


def _cells(tile: Value, sizes: Sequence[Value], offsets: range) -> list[_Cell]:
    """Each one's place, and whether it lies inside the map. One that does not has the place of the last."""
    axes: list[list[_Cell]] = []
    stride = sizes[-1]
    for size in reversed(sizes[:-1]):
        count = (size + (_SIDE - 1)) // _SIDE
        wanted = [tile % count * _SIDE + offset for offset in offsets]
        axes.insert(0, [(at.call("umin", size - 1) * stride, at < size) for at in wanted])
        tile, stride = tile // count, stride * size
    return [(tile * stride + t + h + w, a & b & c) for (t, a), (h, b), (w, c) in product(*axes)]


def _interpolated(
    products: Array, at: Value, stride: Value, cells: list[_Cell]
) -> Iterable[tuple[_Cell, Value]]:
    """Last first, so that a cell inside the map overwrites those past its end."""
    values = [products.read(at + stride * point, LANES) for point in range(len(_TAPS))]
    return reversed([*zip(cells, _transformed(_TILE.T, values), strict=True)])


def _transformed(matrix: np.ndarray, cube: list[Value]) -> list[Value]:
    """The matrix applied along each axis. Each turn takes the first axis, and leaves it last."""
    for _ in range(3):
        count = len(cube) // matrix.shape[1]
        cube = [
            reduce(Value.__add__, (x * f for x, f in zip(cube[start::count], row, strict=True) if f))
            for start in range(count)
            for row in matrix.tolist()
        ]
    return cube
