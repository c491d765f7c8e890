"""Decoded frames in the order shown, from a video file or a folder of images."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from actrec.errors import VideoError
from actrec.video.container import DECODER_OPTIONS, DEFAULT_FPS, even_edges_us, open_stream, scan
from actrec.video.display import Display
from actrec.video.files import os_errors, printable, video_files
from actrec.video.limits import MAX_DAMAGED_SHARE, MAX_FRAME_PIXELS
from actrec.video.sampling import SECOND_US

Picked = Iterator[tuple[int, av.VideoFrame]]


class Source(ABC):
    """An open video. Until a pass reaches its end, `frame_count` and `edges_us` are estimates."""

    display: Display
    edges_us: list[int]  # when each frame starts, then when the last ends
    damaged_frames = 0

    @property
    def frame_count(self) -> int:
        return len(self.edges_us) - 1

    @abstractmethod
    def frames(self) -> Iterator[av.VideoFrame]:
        """Every frame, from the first."""

    @abstractmethod
    def pick(self, wanted: Sequence[int]) -> Picked:
        """Those of the ascending indices that exist, with their frames, decoding as little as it can.

        If an index comes twice, the later frame is the right one.
        """

    def close(self) -> None:  # noqa: B027
        """Release the file, if one is held."""


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Open a video. While it is open, failures of FFmpeg or the file system become `VideoError`."""
    with os_errors():
        files = video_files(path)
        try:
            with closing(_Images(files) if path.is_dir() else _File(path)) as source:
                yield source
        except av.FFmpegError as error:
            raise VideoError(f"cannot be decoded: {error.strerror}") from error


class _File(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._container, self._stream = open_stream(path)
        try:
            self._timeline = scan(self._container, self._stream)
            self.edges_us = self._timeline.edges_us
            # The first pass starts now, because the first frame sets the size of all.
            frames = self._from_start()
            self._first = next(frames)
            self._started: Iterator[av.VideoFrame] | None = chain([self._first], frames)
            self.display = Display.of(self._first, float(self._stream.sample_aspect_ratio or 1))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._started = None
        self._container.close()

    def frames(self) -> Iterator[av.VideoFrame]:
        started, self._started = self._started, None
        return started or self._from_start()

    def pick(self, wanted: Sequence[int]) -> Picked:
        if len(self._timeline.pts) and wanted[-1] < len(self._timeline.pts):
            try:
                yield from self._seek(wanted)
                return
            except (_SurpriseError, av.FFmpegError):
                pass
        chosen = set(wanted)
        for index, frame in enumerate(islice(self.frames(), wanted[-1] + 1)):
            if index in chosen:
                yield index, frame

    def _seek(self, wanted: Sequence[int]) -> Picked:
        """Jump to key frames, for as long as every frame is intact and is the one that was promised."""
        pts, key_frames = self._timeline.pts, self._timeline.key_frames
        if self._first.pts != pts[0]:
            raise _SurpriseError
        frames, position = self.frames(), 0
        for index in wanted:
            key = max(key_frames[: np.searchsorted(key_frames, index, side="right")][-1:], default=0)
            if key > position:
                frames, position = self._from_key_frame(int(pts[key])), key
            for expected in pts[position : index + 1]:
                frame = next(frames, None)
                if frame is None or frame.pts != expected or self.damaged_frames:
                    raise _SurpriseError
            if frame is not None:
                yield index, frame
            position = index + 1

    def _from_key_frame(self, pts: int) -> Iterator[av.VideoFrame]:
        self._container.seek(pts, stream=self._stream)
        frames = self._decode()
        # A seek can land on an earlier key frame.
        frame = next((frame for frame in frames if frame.pts is None or frame.pts >= pts), None)
        if frame is None or not frame.key_frame:
            raise _SurpriseError
        return chain([frame], frames)

    def _from_start(self) -> Iterator[av.VideoFrame]:
        # Seeking back to the start is no more reliable than any other seek, so the file is opened anew.
        self._container.close()
        self._container, self._stream = open_stream(self._path)
        self.damaged_frames = count = 0
        pts, previous = self._timeline.pts, None
        for frame in self._decode():
            self._refuse_damage()
            # A seek cannot see a frame that is lost in the part it skips, so here too a lost frame keeps
            # its place. As in a player, the picture before it stays on screen.
            while (
                self.damaged_frames and frame.pts is not None and count < len(pts) and pts[count] < frame.pts
            ):
                count += 1
                yield previous or frame
            count += 1
            yield (previous := frame)
        if not count:
            raise VideoError(
                f"no frame decodes: it is damaged, encrypted or over {MAX_FRAME_PIXELS:,} pixels a frame"
            )
        self._refuse_damage()
        if count <= self.frame_count:
            self.edges_us = self.edges_us[: count + 1]
        else:
            self.edges_us = even_edges_us(count, count * SECOND_US / max(self.edges_us[-1], 1))

    def _refuse_damage(self) -> None:
        promised = len(self._timeline.edges_us) - 1
        if self.damaged_frames > MAX_DAMAGED_SHARE * promised:
            raise VideoError(
                f"damaged: over {MAX_DAMAGED_SHARE:.0%} of its {promised} frames are broken; "
                "copy or download it again"
            )

    def _decode(self) -> Iterator[av.VideoFrame]:
        """The frames from the current position on, counting the damaged ones."""
        for packet in self._container.demux(self._stream):
            if not packet.size and packet.dts is not None:
                continue  # An empty packet in mid-stream would be taken for the end.
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self.damaged_frames += 1
                continue
            for frame in frames:
                self.damaged_frames += frame.is_corrupt
                yield frame


class _SurpriseError(Exception):
    """The decoder did not give what the packets promised, so only reading in order can be trusted."""


class _Images(Source):
    def __init__(self, files: list[Path]) -> None:
        self._files = files
        self.edges_us = even_edges_us(len(files), DEFAULT_FPS)
        self.display = Display.of(_read_image(files[0]), 1)

    def frames(self) -> Iterator[av.VideoFrame]:
        return map(_read_image, self._files)

    def pick(self, wanted: Sequence[int]) -> Picked:
        return ((index, _read_image(self._files[index])) for index in wanted if index < self.frame_count)


def _read_image(path: Path) -> av.VideoFrame:
    data = path.read_bytes()
    decoder = av.VideoCodecContext.create("png" if data.startswith(b"\x89PNG") else "mjpeg", "r")
    decoder.options, decoder.thread_count = dict(DECODER_OPTIONS), 1
    try:
        return decoder.decode(av.Packet(data))[0]
    except (av.FFmpegError, IndexError) as error:
        raise VideoError(
            f"frame {printable(path.name)} is not a readable JPEG or PNG; replace or remove it"
        ) from error
