"""A folder of numbered images as a video."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import av

from actrec.errors import VideoError
from actrec.video.container import DECODER_OPTIONS, even_edges_us
from actrec.video.display import Display
from actrec.video.files import printable
from actrec.video.rates import DEFAULT_FPS
from actrec.video.source import FrameSource, Picked
from actrec.video.worker import beat


class Images(FrameSource):
    states_rate = False

    def __init__(self, files: list[Path], source_fps: float | None) -> None:
        self._files, self.source_fps = files, source_fps
        self.edges_us = even_edges_us(len(files), source_fps or DEFAULT_FPS)
        self.display = Display.of(_read_image(files[0]), 1)

    def frames(self) -> Iterator[av.VideoFrame]:
        return map(_read_image, self._files)

    def pick(self, wanted: Sequence[int]) -> Picked:
        return ((index, _read_image(self._files[index])) for index in wanted if index < self.frame_count)


def _read_image(path: Path) -> av.VideoFrame:
    beat()
    data = path.read_bytes()
    decoder = av.VideoCodecContext.create("png" if data.startswith(b"\x89PNG") else "mjpeg", "r")
    decoder.options, decoder.thread_count = dict(DECODER_OPTIONS), 1
    try:
        return decoder.decode(av.Packet(data))[0]
    except (av.FFmpegError, IndexError) as error:
        raise VideoError(
            f"frame {printable(path.name)} is not a readable JPEG or PNG; replace or remove it"
        ) from error
