"""`--decoder decord`. Its seeks land on wrong frames and it repeats frames that it cannot decode, both in
silence. So it reads in order only, beside PyAV, and each frame that is used has to agree with PyAV's."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np

from actrec.errors import ActrecError, VideoError, require_choice
from actrec.video.display import Display, Scaler
from actrec.video.source import FrameSource, Picked

_MEAN_LEVELS = 2
_CURE = "leave out --decoder decord"


def require_decoder(name: str) -> None:
    require_choice("decoder", name, ("pyav", "decord"))
    if name == "decord" and not find_spec("decord"):
        raise ActrecError(f"decord is not installed. Run `pip install '.[decord]'` in the clone, or {_CURE}.")


def by_decord(path: Path, reference: FrameSource) -> FrameSource:
    """The reference itself where decord would differ: in tones, in a crop, or in what counts as a frame."""
    if reference.rules > 1 or reference.rules_1_edges_us is None:
        return reference
    return _ByDecord(path, reference)


class _ByDecord(FrameSource):
    def __init__(self, path: Path, reference: FrameSource) -> None:
        self._path, self._reference, self.edges_us = path, reference, reference.edges_us
        self.states_rate, self.source_fps = reference.states_rate, reference.source_fps
        height, width = reference.display.height, reference.display.width
        self.display = Display(height=height, width=width, transposed=False, row_step=1, column_step=1)

    def frames(self) -> Iterator[av.VideoFrame]:
        return (frame for _, frame in self.pick(range(self.frame_count)))

    def survey(self, wanted: Sequence[int]) -> Picked:
        return self.pick(wanted)

    def pick(self, wanted: Sequence[int]) -> Picked:
        import decord

        chosen, size = set(wanted), (self.display.height, self.display.width)
        ours, theirs = Scaler(self._reference.display, *size), Scaler(self.display, *size)
        try:
            reader = decord.VideoReader(str(self._path.absolute()), num_threads=1)
            for index, expected in enumerate(self._reference.frames()):
                pixels = reader.next().asnumpy()
                if index in chosen:
                    frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                    if np.abs(theirs(frame).astype(np.int16) - ours(expected)).mean() > _MEAN_LEVELS:
                        raise VideoError(f"decord gives another picture for frame {index}; {_CURE}")
                    yield index, frame
        except (
            decord.DECORDError,
            decord.DECORDLimitReachedError,
            RuntimeError,
            StopIteration,
            ValueError,
        ) as error:
            raise VideoError(f"decord cannot read it; {_CURE}") from error
        self.edges_us, self.damaged_frames = self._reference.edges_us, self._reference.damaged_frames
