"""A video's thumbnails reduced to 4 KiB, and the forms in which those are compared."""

# Axes: N videos, T the 16 moments, C cells.
from functools import cache
from math import isqrt

import numpy as np

STEPS, _SIDE, _COLOUR_SIDE = 16, 14, 5
_LUMA = _SIDE**2
FINGERPRINT_SHAPE = (STEPS, _LUMA + 2 * _COLOUR_SIDE**2)

_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
# In grey levels: the brightest black bar, its least step to the picture, and a blank frame's contrast.
_BLACK, _EDGE, _BLANK = 20, 4, 1.5


def fingerprint(thumbnails: np.ndarray) -> np.ndarray:
    """RGB thumbnails (16, S, S, 3) as the means of 14x14 cells of Y, then of 5x5 of Cb and of Cr."""
    y, cb, cr = (_YCBCR @ thumbnails.reshape(-1, 3).astype(float).T).reshape(3, *thumbnails.shape[:-1])
    cells = _shrink(y, _SIDE), _shrink(cb, _COLOUR_SIDE) + 128, _shrink(cr, _COLOUR_SIDE) + 128
    return np.hstack(cells).round().clip(0, 255).astype(np.uint8)


def colour_cells(fingerprints: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The fine cells of Y (N, T, C), and Y, Cb and Cr in all frames' coarse cells (N, T x C). Grey is 0."""
    luma, cb, cr = np.split(fingerprints.astype(np.float32), [_LUMA, _LUMA + _COLOUR_SIDE**2], -1)
    coarse = _shrink(luma.reshape(-1, _SIDE, _SIDE), _COLOUR_SIDE).astype(np.float32)
    return luma, [plane.reshape(len(luma), -1) for plane in (coarse, cb - 128, cr - 128)]


def black_bars(fingerprints: np.ndarray) -> np.ndarray:
    """The share of the height and of the width (N, 2) that each of two equal black bars takes."""
    luma = fingerprints[..., :_LUMA].mean(1, np.float32).reshape(-1, _SIDE, _SIDE)
    lines = np.stack([luma.mean(2), luma.mean(1)], 1)
    inwards = np.maximum(lines, lines[..., ::-1])[..., : _SIDE // 2]
    lit = inwards - inwards[..., :1]
    first = (lit[..., :-1] > _EDGE).argmax(-1, keepdims=True)
    # The bar covers as much of the first lit line as that is darker than the next.
    edge, inner = np.take_along_axis(lit, first, -1), np.take_along_axis(lit, first + 1, -1)
    cells = first + 1 - edge / np.maximum(inner, edge + 1e-6)
    return np.where((first > 0) & (inwards[..., :1] <= _BLACK), cells / _SIDE, 0)[..., 0]


def between_bars(fingerprints: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """The fingerprints of the picture's middle, clear of the bars' blur, and as soft as a boxed video."""
    planes = np.split(fingerprints, [_LUMA, _LUMA + _COLOUR_SIDE**2], -1)
    spans = 0.7 * (1 - 2 * bars)
    return np.concatenate([_zoom(plane, spans, isqrt(plane.shape[-1]), 0.11) for plane in planes], -1)


def outlines(fingerprints: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Each frame between the bars as 7x7 grey cells (N, T, 49), of mean 0 and at most of length 1."""
    cells = _zoom(fingerprints[..., :_LUMA], 0.85 * (1 - 2 * bars), 7, 0.06)
    cells -= cells.mean(-1, keepdims=True)
    return cells / np.sqrt(np.vecdot(cells, cells)[..., None] + cells.shape[-1] * _BLANK**2)


def details(fingerprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frames' edges and colours (N, T, C) in units of their contrast, and each video's contrast (N).

    Exposure and fades cancel. A blank frame, which any video may have, is replaced by the nearest other.
    """
    cells = fingerprints.astype(np.float32)
    luma, colour = cells[..., :_LUMA], cells[..., _LUMA:]
    luma -= luma.mean(-1, keepdims=True)
    contrast = np.sqrt(np.vecdot(luma, luma) / _LUMA)
    luma[:] = (luma.reshape(-1, _LUMA) @ _SHARPEN).reshape(luma.shape)
    colour -= 128
    colour /= 4
    cells /= np.hypot(contrast, _BLANK)[..., None]
    cells[contrast < _BLANK] = 0
    gaps = abs(np.arange(STEPS) - np.arange(STEPS)[:, None])
    nearest = np.where(contrast[:, None] < _BLANK, STEPS, gaps).argmin(-1)
    return cells[np.arange(len(cells))[:, None], nearest], np.maximum(contrast.mean(1), _BLANK)


def _shrink(planes: np.ndarray, side: int) -> np.ndarray:
    shares = _shares(planes.shape[-1], side)
    return (shares @ planes @ shares.T).reshape(len(planes), -1)


@cache
def _shares(size: int, side: int) -> np.ndarray:
    """How much of each of `side` cells each of `size` pixels is."""
    return np.eye(size).repeat(side, 0).reshape(side, size, size).mean(1)


def _zoom(planes: np.ndarray, spans: np.ndarray, side: int, blur: float) -> np.ndarray:
    """The middle `spans` (N, 2) of square planes as (N, T, side²), blurred by that share of the span."""
    size = isqrt(planes.shape[-1])
    cells = spans[..., None] * size
    centres = (size - 1) / 2 + cells * ((np.arange(side) + 0.5) / side - 0.5)
    spread = np.sqrt(np.maximum((blur * cells) ** 2 - 1 / 12, 0.2))  # a cell is a blur of variance 1/12
    rows, columns = _gaussians(centres, spread[..., None], size).swapaxes(0, 1)
    across = planes.astype(np.float32).reshape(len(planes), -1, size) @ columns.mT
    return (rows[:, None] @ across.reshape(-1, STEPS, size, side)).reshape(-1, STEPS, side**2)


def _gaussians(centres: np.ndarray, spread: np.ndarray | float, size: int) -> np.ndarray:
    # The cut keeps weights from being denormal, which would slow the products down.
    weights = np.exp(-np.minimum(((np.arange(size) - centres[..., None]) / spread) ** 2 / 2, 20))
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)


_BLUR = _gaussians(np.arange(_SIDE), 1, _SIDE).T
_SHARPEN = np.eye(_LUMA, dtype=np.float32) - 0.85 * np.kron(_BLUR, _BLUR)
