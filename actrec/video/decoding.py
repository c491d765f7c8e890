"""Decoding a video file, in order or by seeks that are checked."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from actrec.errors import VideoError
from actrec.video.container import Timeline, even_edges_us, open_stream, scan
from actrec.video.display import Display
from actrec.video.limits import MAX_FRAME_PIXELS
from actrec.video.sampling import SECOND_US
from actrec.video.source import Picked, Source
from actrec.video.worker import beat

_Cursor = tuple[Iterator[av.VideoFrame], int]  # frames still to come, and the index of the next


class VideoFile(Source):
    """A pick that lies after the last one goes on from where that stopped."""

    def __init__(self, path: Path, timeline: Timeline | None = None) -> None:
        self._path = path
        self._cursor: _Cursor | None = None
        self._container, self._stream = open_stream(path)
        try:
            self._timeline = timeline or scan(self._container, self._stream)
            self._seeks = len(self._timeline.pts) > 0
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
        self._started = self._cursor = None
        self._container.close()

    def frames(self) -> Iterator[av.VideoFrame]:
        started, self._started, self._cursor = self._started, None, None
        return started or self._from_start()

    def pick(self, wanted: Sequence[int]) -> Picked:
        if self._seeks:
            with suppress(_SurpriseError, av.FFmpegError):
                yield from self._seek(wanted)
                return
            self._seeks, self._cursor = False, None
        frames, position = self._resume(wanted[0])
        for index in wanted:
            if (frame := next(islice(frames, index - position, None), None)) is None:
                return
            yield index, frame
            position = index + 1
        self._cursor = frames, position

    def _spot_check(self, wanted: Sequence[int]) -> Picked:
        yield from self.pick(wanted)
        if not self._seeks and self._cursor:  # Read in order, it may hold more frames than it promised.
            (frames, _), self._cursor = self._cursor, None
            deque(frames, maxlen=0)

    def _resume(self, index: int) -> _Cursor:
        cursor, self._cursor = self._cursor, None
        return cursor if cursor and cursor[1] <= index else (self.frames(), 0)

    def _seek(self, wanted: Sequence[int]) -> Picked:
        """Jump to key frames, for as long as every frame is intact and is the one that was promised."""
        pts, key_frames = self._timeline.pts, self._timeline.key_frames
        if self._first.pts != pts[0] or wanted[-1] >= len(pts):
            raise _SurpriseError
        frames, position = self._resume(wanted[0])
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
        self._cursor = frames, position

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
        pts, promised, previous = self._timeline.pts, len(self._timeline.edges_us) - 1, None
        for frame in self._decode():
            self._refuse_damage(promised)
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
        self._refuse_damage(promised)
        if count <= self.frame_count:
            self.edges_us = self.edges_us[: count + 1]
        else:
            self.edges_us = even_edges_us(count, count * SECOND_US / max(self.edges_us[-1], 1))

    def _decode(self) -> Iterator[av.VideoFrame]:
        """The frames from the current position on, counting the damaged ones."""
        for packet in self._container.demux(self._stream):
            beat()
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
