"""A segment of a recording, as a video of its own."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import av

from actrec.errors import VideoError
from actrec.segments import Span
from actrec.video.sampling import ROUNDING_US, SECOND_US
from actrec.video.source import FrameSource, Picked

# People round the end of the last segment up.
_OVERHANG_US = SECOND_US


class Excerpt(FrameSource):
    """The frames that start within the span or, if none does, the one on screen."""

    def __init__(self, recording: FrameSource, span: Span) -> None:
        recording.require_clock()
        self.states_rate, self.source_fps = recording.states_rate, recording.source_fps
        self._recording, self._span, self.display = recording, span, recording.display
        self._locate()

    def _locate(self) -> None:
        edges, count = self._recording.edges_us, self._recording.frame_count
        start = 1000 * self._span.start_ms
        end = edges[-1] if self._span.end_ms is None else 1000 * self._span.end_ms
        if start >= edges[-1] or end > edges[-1] + _OVERHANG_US:
            raise VideoError(
                f"the segment runs past the recording, which lasts {edges[-1] / SECOND_US:.2f} seconds; "
                "give start and end in seconds or mm:ss"
            )
        if end <= start:
            raise VideoError("the segment does not end after its start")
        first, stop = (bisect_left(edges, time - ROUNDING_US, hi=count) for time in (start, end))
        if first == stop:
            first, stop = max(first - 1, 0), max(first, 1)
        self._first = first
        self.edges_us = [edge - edges[first] for edge in edges[first : stop + 1]]

    def frames(self) -> Iterator[av.VideoFrame]:
        count = 0
        for index, frame in self._every_frame():
            if index == count:
                count += 1
                yield frame

    def _every_frame(self) -> Picked:
        return self.pick(range(self.frame_count))

    def pick(self, wanted: Sequence[int]) -> Picked:
        inside = [self._first + index for index in wanted if index < self.frame_count]
        for index, frame in self._recording.pick(inside) if inside else ():
            yield index - self._first, frame
        broken = self._recording.broken
        self.damaged_frames = sum(self._first + index in broken for index in range(self.frame_count))
        self._refuse_damage(self.frame_count)
        self._locate()  # The recording may have ended sooner than it promised.
