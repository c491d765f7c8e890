"""The part of the frame that `--crop` keeps."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import av
import numpy as np

from actrec.errors import ActrecError, VideoError
from actrec.video.display import Display, Scaler
from actrec.video.opening import open_source
from actrec.video.rates import Video


class Region(NamedTuple):
    """In pixels of the picture as a player shows it, from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, given: str | Sequence[int]) -> Self:
        text = given if isinstance(given, str) else ",".join(map(str, given))
        match = re.fullmatch(r"[,;\s]+".join(["([0-9]{1,6})"] * 4), text.strip("()[] "))
        if not match or not int(match[3]) or not int(match[4]):
            raise ActrecError(
                f"--crop is {text!r}. Give the left edge, top edge, width and height in whole pixels, "
                "such as 100,50,320,240."
            )
        return cls(*map(int, match.groups()))

    def window(self, display: Display) -> tuple[slice, slice]:
        """The rows and the columns."""
        right, bottom, size = self.x + self.width, self.y + self.height, f"{display.width}x{display.height}"
        if right > display.width or bottom > display.height:
            raise VideoError(f"--crop {','.join(map(str, self))} reaches outside its frame of {size} pixels")
        return slice(self.y, bottom), slice(self.x, right)


def check_region(video: Video, region: Region) -> None:
    with open_source(video) as source:
        region.window(source.display)


class RegionScaler:
    """A `Scaler` of one region. It cuts at full size, so nothing outside the region bleeds in."""

    def __init__(self, display: Display, region: Region, height: int, width: int) -> None:
        upright = Display(
            height=region.height, width=region.width, transposed=False, row_step=1, column_step=1
        )
        self._show, self._scale = (
            Scaler(display, display.height, display.width),
            Scaler(upright, height, width),
        )
        self._window = region.window(display)

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        return self._scale(av.VideoFrame.from_ndarray(self._show(frame)[self._window].copy(), "rgb24"))
