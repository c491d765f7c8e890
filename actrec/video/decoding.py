"""Decoding a video file, in order or by seeks that are checked."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice
from pathlib import Path

import av
import numpy as np

from actrec.errors import VideoError
from actrec.video.clock import even_edges_us
from actrec.video.container import container_crop, demux, open_stream
from actrec.video.display import Display
from actrec.video.limits import MAX_FRAME_PIXELS
from actrec.video.packets import PacketIndex, scan
from actrec.video.rates import DEFAULT_FPS
from actrec.video.sampling import SECOND_US
from actrec.video.source import FrameSource, Picked
from actrec.video.worker import beat

type _Cursor = tuple[Iterator[av.VideoFrame], int]  # frames still to come, and the index of the next
# How many more packets than frames a sound decoder can have consumed when it reorders frames.
_REORDERING = 4


class VideoFile(FrameSource):
    """A pick that lies after the last one goes on from where that stopped.

    A `recording` is given by its packets, and is read for its segments. There every lost frame keeps its
    place, so that an index stays a time, and it is for each segment to judge the damage.
    """

    def __init__(self, path: Path, source_fps: float | None, recording: PacketIndex | None = None) -> None:
        self.source_fps = source_fps
        self._path, self._is_recording = path, recording is not None
        self._cursor: _Cursor | None = None
        self._container, self._stream = open_stream(path)
        try:
            self._packets = recording or scan(self._container, self._stream)
            self._seeks = len(self._packets.pts) > 0
            self.edges_us, self.rules_1_edges_us = self._packets.edges_us, self._packets.rules_1_edges_us
            self.states_rate = self._packets.states_rate
            if not self.states_rate:
                self.edges_us = even_edges_us(self.frame_count, source_fps or DEFAULT_FPS)
            self._crop = container_crop(self._stream)
            # The first pass starts now, because the first frame sets the size of all.
            frames = self._from_start()
            self._first = self._latest = next(frames)
            self._started: Iterator[av.VideoFrame] | None = chain([self._first], frames)
            self.display = Display.of(self._first, float(self._stream.sample_aspect_ratio or 1))
        except BaseException:
            self.close()
            raise

    @property
    def rules(self) -> int:
        # Once it met damage, version 1 took every second field for a lost frame.
        if self._crop or (self.rules_1_edges_us is None and self.damaged_frames and len(self._packets.pts)):
            return 2
        return super().rules

    def close(self) -> None:
        self._started = self._cursor = None
        self._container.close()

    def frames(self) -> Iterator[av.VideoFrame]:
        started, self._started, self._cursor = self._started, None, None
        return started or self._from_start()

    def pick(self, wanted: Sequence[int]) -> Picked:
        if self._cursor and wanted[0] == self._cursor[1] - 1:
            yield wanted[0], self._latest
            if not (wanted := wanted[1:]):
                return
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
            position, self._latest = index + 1, frame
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
        pts, key_frames = self._packets.pts, self._packets.key_frames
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
                self._latest = frame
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
        broken, previous = set[int](), None
        self.broken = broken
        for frame in self._decode(numbered=self._is_recording and not len(self._packets.pts)):
            self._judge()
            # As in a player, the picture before a lost frame stays on screen.
            for index in range(count, self._place(frame, count)):
                broken.add(index)
                count += 1
                yield previous or frame
            if frame.is_corrupt:
                broken.add(count)
            count += 1
            yield (previous := frame)
        if not count:
            raise VideoError(
                f"no frame decodes: it is damaged, encrypted or over {MAX_FRAME_PIXELS:,} pixels a frame"
            )
        self._judge()
        if count <= self.frame_count:
            self.edges_us = self.edges_us[: count + 1]
        else:
            self.edges_us = even_edges_us(count, count * SECOND_US / max(self.edges_us[-1], 1))

    def _place(self, frame: av.VideoFrame, count: int) -> int:
        """The index of a frame that follows `count` others. Any between were lost."""
        pts = self._packets.pts
        if frame.pts is None:
            return count
        if len(pts):  # A seek cannot see a loss in the part it skips, so reading in order must allow for it.
            return (
                int(np.searchsorted(pts, frame.pts)) if self.damaged_frames or self._is_recording else count
            )
        return frame.pts if self._is_recording and frame.pts > count + _REORDERING else count

    def _judge(self) -> None:
        if not self._is_recording:
            self._refuse_damage(len(self._packets.edges_us) - 1)

    def _decode(self, *, numbered: bool = False) -> Iterator[av.VideoFrame]:
        """The frames from the current position on, counting the damaged ones.

        If `numbered`, a frame's `pts` is its place in the order decoded, which needs no sound timestamps.
        """
        started = accumulate(self._packets.starts_frame)
        for packet in demux(self._container, self._stream):
            beat()
            if not packet.size and packet.dts is not None:
                continue  # An empty packet in mid-stream would be taken for the end.
            if numbered and packet.size and not packet.is_discard:
                packet.pts = next(started, 0) - 1
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self.damaged_frames += 1
                continue
            for frame in frames:
                self.damaged_frames += frame.is_corrupt
                if self._crop:
                    _cut(frame, *self._crop)
                yield frame


def _cut(frame: av.VideoFrame, top: int, bottom: int, left: int, right: int) -> None:
    if top + bottom < frame.height and left + right < frame.width:  # The size can change mid-stream.
        frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = top, bottom, left, right
        frame.apply_cropping(unaligned=True)


class _SurpriseError(Exception):
    """The decoder did not give what the packets promised, so only reading in order can be trusted."""
