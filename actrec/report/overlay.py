"""Attention drawn over frames, as a contact sheet or a video."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

from actrec.files import publishing

type Box = tuple[float, float, float, float]

_SIDE = 224
_BAR = 14
_CAPTION = 30
_COLUMNS = 4
_FPS = 4
_GLOW = 255, 200, 0


def draw_tile(
    frame: np.ndarray, heat: np.ndarray | None, weight: float | None, box: Box | None
) -> Image.Image:
    """A frame that is dimmed where `heat` is 0 and glows where it is 1, over a bar as long as `weight`."""
    picture = Image.fromarray(frame).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    if heat is not None:
        mask = Image.fromarray((255 * heat).astype(np.uint8)).resize(picture.size, Image.Resampling.BILINEAR)
        glowing = Image.blend(picture, Image.new("RGB", picture.size, _GLOW), 0.4)
        picture = Image.composite(glowing, picture.point(lambda level: level * 0.55), mask)
    tile = Image.new("RGB", (_SIDE, _SIDE + _BAR))
    tile.paste(picture)
    draw = ImageDraw.Draw(tile)
    if box:
        draw.rectangle([edge * (_SIDE - 1) for edge in box], outline="red", width=2)
    if weight is not None:
        draw.rectangle((2, _SIDE + 3, 2 + weight * (_SIDE - 5), _SIDE + _BAR - 4), fill=_GLOW)
    return tile


def write_sheet(path: Path, tiles: Sequence[Image.Image], caption: str) -> None:
    pictures = [np.asarray(tile) for tile in tiles]
    rows = [np.hstack(pictures[start : start + _COLUMNS]) for start in range(0, len(tiles), _COLUMNS)]
    with publishing(path) as file:
        _captioned(Image.fromarray(np.vstack(rows)), caption).save(file, "PNG")


def write_movie(path: Path, tiles: Sequence[Image.Image], caption: str) -> None:
    pictures = [_captioned(tile.resize((2 * tile.width, 2 * tile.height)), caption) for tile in tiles]
    with publishing(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", _FPS)
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def _captioned(picture: Image.Image, caption: str) -> Image.Image:
    page = Image.new("RGB", (picture.width, picture.height + _CAPTION))
    page.paste(picture, (0, _CAPTION))
    # Pillow's own font has no accents.
    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 16)
    ImageDraw.Draw(page).text((6, 5), caption, fill="white", font=font)
    return page
