"""Maps drawn over frames, as a contact sheet or a video."""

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
_CAPTION = 62
_COLUMNS = 4
_FPS = 4
_YELLOW, _BLUE = (255, 200, 0), (0, 140, 255)


def draw_tiles(
    frames: np.ndarray, heat: np.ndarray | None, bars: np.ndarray | None, boxes: Sequence[Box] | None
) -> list[Image.Image]:
    """Each frame, dimmed where its `heat` is 0, over its bar. Both are yellow up to 1 and blue down to -1."""
    tiles = []
    for step, frame in enumerate(frames):
        picture = Image.fromarray(frame).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        tile = Image.new("RGB", (_SIDE, _SIDE + _BAR))
        tile.paste(picture if heat is None else _glowing(picture, heat[step]))
        draw = ImageDraw.Draw(tile)
        if boxes:
            draw.rectangle([edge * (_SIDE - 1) for edge in boxes[step]], outline="red", width=2)
        if bars is not None:
            right = 2 + abs(bars[step]) * (_SIDE - 5)
            draw.rectangle((2, _SIDE + 3, right, _SIDE + _BAR - 4), _YELLOW if bars[step] >= 0 else _BLUE)
        tiles.append(tile)
    return tiles


def _glowing(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    smooth = Image.fromarray(heat.astype(np.float32)).resize(picture.size, Image.Resampling.BILINEAR)
    level, pixels = np.asarray(smooth)[..., None], np.asarray(picture)
    glow = abs(level) * np.where(level >= 0, _YELLOW, _BLUE)
    return Image.fromarray((0.5 * pixels + 0.5 * glow).round().astype(np.uint8))


def write_sheet(path: Path, tiles: Sequence[Image.Image], caption: str) -> None:
    pictures = [np.asarray(tile) for tile in tiles]
    pictures += [np.zeros_like(pictures[0])] * (-len(tiles) % _COLUMNS)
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
    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 14)
    ImageDraw.Draw(page).text((6, 5), caption, fill="white", font=font)
    return page
