"""Stretching grey of 16 bits or more, of which depth and thermal cameras use a small part, over 8 bits."""

from collections.abc import Iterable
from math import isqrt
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange

_FLOAT_FORMATS = ("grayf32le", "grayf32be")
_FORMATS = ("gray16le", "gray16be", "ya16le", "ya16be", *_FLOAT_FORMATS)
_FULL = 65535
_SAMPLES_A_FRAME = 2**15
# Dead and hot pixels must not set the range.
_PERCENTILES = 0.1, 99.9
# Room on each side, as a share of the range, so that what lies outside it still stands out.
_MARGIN = 0.1
_MIN_INTEGER_RANGE = 32


class Levels(NamedTuple):
    """The values shown as black and as white."""

    black: float
    white: float

    def stretch(self, frame: av.VideoFrame) -> av.VideoFrame:
        values = np.nan_to_num(_values(frame).astype(np.float32), nan=self.black).clip(*self)
        grey = np.rint((values - self.black) * (255 / (self.white - self.black))).astype(np.uint8)
        stretched = av.VideoFrame.from_ndarray(grey, "gray")
        stretched.color_range = ColorRange.JPEG
        return stretched


def is_deep_grey(frame: av.VideoFrame) -> bool:
    return frame.format.name in _FORMATS


def levels_of(frames: Iterable[av.VideoFrame]) -> Levels | None:
    """None for frames of 16 bits that use half of their range or more."""
    samples = [np.empty(0, np.uint16)]
    for values in map(_values, filter(is_deep_grey, frames)):
        step = isqrt(values.size // _SAMPLES_A_FRAME) + 1
        samples.append(values[::step, ::step].flatten())
    values = np.concatenate(samples)
    # Cameras write these where they have no reading.
    values = values[(values != 0) & (values != _FULL) & np.isfinite(values)]
    if not values.size:
        return None
    low, high = np.percentile(values, _PERCENTILES, method="nearest").tolist()
    if values.dtype.kind == "f":
        extent = high - low or abs(high) / 100
    elif high - low < _FULL / 2:
        extent = max(high - low, _MIN_INTEGER_RANGE)
    else:
        return None
    middle, reach = (low + high) / 2, extent * (0.5 + _MARGIN)
    return Levels(middle - reach, middle + reach)


def _values(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name.startswith("ya"):
        return frame.to_ndarray(format="gray16le", threads=1)
    return frame.to_ndarray()
