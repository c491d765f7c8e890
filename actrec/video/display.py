"""From a decoded frame to the RGB picture that a player shows, at any size."""

from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from actrec.errors import VideoError
from actrec.video.limits import MAX_FRAME_PIXELS

# Without the two extra flags, swscale darkens the picture and halves the width of its colour.
_RESIZE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True, kw_only=True)
class Display:
    """The size at which a video is shown, and how its frames are turned to get there."""

    height: int
    width: int
    transposed: bool
    row_step: int  # -1 where the transposed frame is then flipped
    column_step: int

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else memoryview(bytes(matrix)).cast("i")[:5]
        height, width = frame.height, max(round(frame.width * pixel_aspect), 1)
        if transposed := abs(b) > abs(a):
            height, width, a, d = width, height, c, b
        return cls(
            height=height,
            width=width,
            transposed=transposed,
            row_step=-1 if d < 0 else 1,
            column_step=-1 if a < 0 else 1,
        )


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
        resized = self._size != (frame.width, frame.height)
        rgb = self._reformatter.reformat(
            frame,
            *self._size,
            format="rgb24",
            interpolation=_RESIZE if resized else Interpolation.BICUBIC,  # the latter is ffmpeg's default
            src_color_range=frame.color_range,
            threads=1,
        ).to_ndarray()
        if self._display.transposed:
            rgb = rgb.swapaxes(0, 1)
        return rgb[:: self._display.row_step, :: self._display.column_step]
