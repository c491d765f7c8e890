"""What every kind of open video offers: its decoded frames, in the order shown."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

import av

from actrec.errors import VideoError
from actrec.video.display import Display
from actrec.video.limits import MAX_DAMAGED_SHARE
from actrec.video.sampling import SECOND_US, segment_centres

# The version of the decoding rules. It rises whenever some video comes to give other frames or pixels.
RULES = 2
_LONG_FRAMES = 1000

type Picked = Iterator[tuple[int, av.VideoFrame]]


class FrameSource(ABC):
    """An open video. Until a pass reaches its end, `frame_count` and `edges_us` are estimates."""

    display: Display
    edges_us: Sequence[int]  # when each frame starts, then when the last ends
    # The edges under version 1 of the rules. None if it counted other frames.
    rules_1_edges_us: Sequence[int] | None = None
    states_rate = True
    source_fps: float | None = None  # the rate given, for a source that states none
    damaged_frames = 0
    broken: Collection[int] = ()  # of the frames read so far, those that were lost or are corrupt

    @property
    def frame_count(self) -> int:
        return len(self.edges_us) - 1

    @property
    def seconds(self) -> float:
        return max(self.edges_us[-1], 1) / SECOND_US  # A damaged header can state any rate.

    @property
    def rules(self) -> int:
        """The earliest version of the rules that gives no other frames or pixels."""
        return 2 if self.display.hdr or self.display.levels else 1

    def require_clock(self) -> None:
        """Refuse to count in seconds at a rate that is only nominal."""
        if not self.states_rate and self.source_fps is None:
            raise VideoError("it states no frame rate, so it has no times; give the rate with --source-fps")

    @abstractmethod
    def frames(self) -> Iterator[av.VideoFrame]:
        """Every frame, from the first."""

    @abstractmethod
    def pick(self, wanted: Sequence[int]) -> Picked:
        """Those of the ascending indices that exist, with their frames, decoding as little as it can.

        If an index comes twice, the later frame is the right one.
        """

    def survey(self, wanted: Sequence[int]) -> Picked:
        """Like `pick`, but afterwards `frame_count` and `damaged_frames` are known. Others may come too.

        A short video is decoded whole. A long one is checked at 16 places and at its end.
        """
        if self.frame_count <= _LONG_FRAMES:
            return self._every_frame()
        return self._spot_check(sorted({*wanted, *segment_centres(self.frame_count), self.frame_count - 1}))

    def _every_frame(self) -> Picked:
        return enumerate(self.frames())

    def _spot_check(self, wanted: Sequence[int]) -> Picked:
        return self.pick(wanted)

    def close(self) -> None:  # noqa: B027
        """Release the file, if one is held."""

    def _refuse_damage(self, promised: int) -> None:
        if self.damaged_frames > MAX_DAMAGED_SHARE * promised:
            raise VideoError(
                f"damaged: over {MAX_DAMAGED_SHARE:.0%} of its {promised} frames are broken; "
                "copy or download it again"
            )
