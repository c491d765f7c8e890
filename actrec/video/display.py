"""From a decoded frame to the RGB picture that a player shows, at any size."""

import struct
from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from actrec.errors import VideoError
from actrec.video.hdr import Hdr
from actrec.video.levels import Levels, is_deep_grey
from actrec.video.limits import MAX_FRAME_PIXELS

# Without the two extra flags, swscale darkens the picture by a level and halves the width of its colour.
_RESIZE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# swscale refuses a frame whose matrix it cannot convert.
# Matrices are numbered as in H.273; any but these is read as untagged, which means BT.601.
_UNTAGGED = 2
_MATRICES = {1: 1, 4: 4, 5: 5, 6: 6, 7: 7, 9: 9, 10: 9}


@dataclass(frozen=True, kw_only=True)
class Display:
    """The size at which a video is shown, how its frames are turned to get there, and their tones."""

    height: int
    width: int
    transposed: bool
    row_step: int  # -1 where the transposed frame is then flipped
    column_step: int
    hdr: Hdr | None = None
    deep_grey: bool = False
    levels: Levels | None = None  # of deep grey that needs stretching

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> Self:
        a, b, c, d = _display_matrix(frame)
        height, width = frame.height, max(round(frame.width * pixel_aspect), 1)
        if transposed := abs(b) > abs(a):
            height, width, a, d = width, height, c, b
        return cls(
            height=height,
            width=width,
            transposed=transposed,
            row_step=-1 if d < 0 else 1,
            column_step=-1 if a < 0 else 1,
            hdr=Hdr.of(frame),
            deep_grey=is_deep_grey(frame),
        )


def _display_matrix(frame: av.VideoFrame) -> tuple[int, int, int, int]:
    """(a, b, c, d), up to scale, such that the pixel at (x, y) is shown at (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return a, b, c, d


class Scaler:
    """Converts and resizes frames in one swscale call, whose set-up is kept from frame to frame."""

    def __init__(self, display: Display, height: int, width: int) -> None:
        if height * width > MAX_FRAME_PIXELS:
            raise VideoError(f"{width}x{height} is over the limit of {MAX_FRAME_PIXELS:,} pixels a frame")
        self._display = display
        self._size = (height, width) if display.transposed else (width, height)
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """The picture as uint8 (height, width, 3), not always contiguous."""
        hdr, levels = self._display.hdr, self._display.levels
        if levels and is_deep_grey(frame):
            frame = levels.stretch(frame)
        frame.colorspace = _MATRICES.get(frame.colorspace, _UNTAGGED)
        resized = self._size != (frame.width, frame.height)
        rgb = self._reformatter.reformat(
            frame,
            *self._size,
            format="rgb48le" if hdr else "rgb24",
            interpolation=_RESIZE if resized else Interpolation.BICUBIC,  # the latter is ffmpeg's default
            src_color_range=frame.color_range,
            threads=1,
        ).to_ndarray()
        if hdr:
            rgb = hdr.to_sdr(rgb)
        if self._display.transposed:
            rgb = rgb.swapaxes(0, 1)
        return rgb[:: self._display.row_step, :: self._display.column_step]
