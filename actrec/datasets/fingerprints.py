"""A video's thumbnails reduced to 4 KiB, and whether two of those show the same footage."""

# Axes: P pairs, H guesses at the alignment, T the 16 moments, C cells.
import numpy as np

_STEPS, _SIDE, _COLOUR_SIDE = 16, 14, 5
LUMA = _SIDE**2
FINGERPRINT_SHAPE = (_STEPS, LUMA + 2 * _COLOUR_SIDE**2)

_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def fingerprint(thumbnails: np.ndarray) -> np.ndarray:
    """RGB thumbnails (16, S, S, 3) as the means of 14x14 cells of Y, then of 5x5 of Cb and of Cr."""
    y, cb, cr = np.moveaxis(thumbnails @ _YCBCR.T + (0, 128, 128), -1, 0)
    planes = _shrink(y, _SIDE), _shrink(cb, _COLOUR_SIDE), _shrink(cr, _COLOUR_SIDE)
    return np.hstack(planes).round().clip(0, 255).astype(np.uint8)


def _shrink(planes: np.ndarray, side: int) -> np.ndarray:
    size = planes.shape[-1]
    shares = np.eye(size).repeat(side, 0).reshape(side, size, size).mean(1)
    return (shares @ planes @ shares.T).reshape(len(planes), -1)


def same_footage(a: np.ndarray, b: np.ndarray, seconds_a: np.ndarray, seconds_b: np.ndarray) -> np.ndarray:
    """Whether each pair of fingerprints (P, T, C) shows the same picture and the same changes in it."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    still = np.abs(a.mean(1) - b.mean(1)).max(1)
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    return (still < 8) & (((a - b) ** 2).sum((1, 2)) < 0.05 * (a**2 + b**2).sum((1, 2)))
