"""From the timestamps of packets, some of them odd or missing, to the time of each frame."""

from array import array
from dataclasses import dataclass, field
from math import inf, nan

import av
import numpy as np

from actrec.video.sampling import ROUNDING_US, SECOND_US

# ffmpeg's bounds for formats that can be joined end to end: past them, a new piece has begun.
_BACK_S, _LEAP_S = 0.1, 10.0
# Other formats keep their leaps. They often have no decoding times, and FFmpeg's guesses can step back.
_GUESSED_BACK_S = 1.0
# Encoders move a frame by no more places than this between the order decoded and the order shown.
_REORDER_FRAMES = 32
_STRAY_RUN = 16


@dataclass
class Stamps:
    """A stream's timestamps in the order decoded, in ticks of `tick_s`. A missing one is NaN."""

    tick_s: float
    pts: array[float] = field(default_factory=lambda: array("d"))
    dts: array[float] = field(default_factory=lambda: array("d"))
    durations: array[float] = field(default_factory=lambda: array("d"))

    def add(self, packet: av.Packet) -> None:
        pts, dts = packet.pts, packet.dts
        self.pts.append(nan if pts is None else pts)
        self.dts.append(nan if dts is None else dts)
        self.durations.append(packet.duration or 0)

    def lengthen_last(self, packet: av.Packet) -> None:
        if self.durations:
            self.durations[-1] += packet.duration or 0

    def seconds(self) -> np.ndarray:
        """The pts, dts and durations, as rows."""
        return np.array([self.pts, self.dts, self.durations]) * self.tick_s


def even_edges_us(frame_count: int, fps: float) -> array[int]:
    """When each frame starts and the last ends, at a constant rate."""
    return _packed(np.arange(frame_count + 1) * SECOND_US / fps)


def stamped_edges_us(stamps: Stamps, fps: float) -> array[int] | None:
    """The edges by the timestamps as they stand, if each frame has one of its own."""
    pts = np.sort(stamps.pts)
    if np.isnan(pts[-1]) or not np.diff(pts).all():
        return None
    mean = (pts[-1] - pts[0]) / (len(pts) - 1) if len(pts) > 1 else 1 / fps / stamps.tick_s
    last = stamps.durations[np.argmax(stamps.pts)]
    return _packed(
        (np.append(pts, pts[-1] + (last if last > 0 else mean)) - pts[0]) * stamps.tick_s * SECOND_US
    )


def mended_edges_us(
    video: Stamps, audio: Stamps | None, *, fps: float, delay: int, joinable: bool
) -> array[int] | None:
    """The edges once pieces are put end to end and odd timestamps replaced. None if there is no need.

    `delay` is the number of frames that the decoder holds back. A `joinable` format's clock may leap.
    """
    pts, dts, durations = video.seconds()
    durations[durations <= 0] = 1 / fps
    back, leap = (_BACK_S, _LEAP_S) if joinable else (_GUESSED_BACK_S, inf)
    stray = _strays(dts, back)
    pts[stray & (abs(pts - dts) < _GUESSED_BACK_S)] = dts[stray] = nan

    starts, shifts = _joins(dts, durations, back, leap)
    if len(starts):
        if audio:
            shifts = _after_the_sound(shifts, audio)
        offsets = np.bincount(starts, shifts, len(dts)).cumsum()
        pts, dts = pts + offsets, dts + offsets
    known = np.flatnonzero(~np.isnan(pts))
    shown = known[np.argsort(pts[known], kind="stable")]
    pts[shown[abs(shown - known) > _REORDER_FRAMES]] = nan
    usable = np.count_nonzero(~np.isnan(np.unique(pts)))
    if usable == len(pts) and not len(starts):
        return None

    # A frame is shown as the one `delay` places after it is decoded.
    by_dts = _edges_us(np.append(dts, [nan] * delay)[delay:], durations)
    even = np.array(even_edges_us(len(pts), fps))
    if np.allclose(by_dts[:-1], even[:-1], rtol=1e-5, atol=ROUNDING_US):
        return _packed(even)
    return _packed(_edges_us(pts, durations) if usable > 0.9 * len(pts) else by_dts)


def _strays(dts: np.ndarray, back: float) -> np.ndarray:
    """A mask of the short runs that leave the clock, after which it goes on where it was."""
    stray, known = np.zeros(len(dts), bool), np.flatnonzero(~np.isnan(dts))
    steps = np.diff(dts[known])
    for down in np.flatnonzero(steps < -back).tolist():
        first = max(down - _STRAY_RUN, 0)
        ups = first + np.flatnonzero(steps[first : down + _STRAY_RUN + 1] >= -steps[down])
        if len(ups):
            up = int(ups[abs(ups - down).argmin()])
            stray[known[min(up, down) + 1 : max(up, down) + 1]] = True
    return stray


def _joins(dts: np.ndarray, durations: np.ndarray, back: float, leap: float) -> tuple[np.ndarray, np.ndarray]:
    """Where each later piece starts, and the shift that makes it follow the one before."""
    known = np.flatnonzero(~np.isnan(dts))
    steps = np.diff(dts[known])
    gaps = steps - np.diff((durations.cumsum() - durations)[known])
    leaps = gaps > leap
    if leaps.any():  # In a time-lapse, every step is long.
        leaps &= steps > 2 * np.median(steps)
    joined = (steps < -back) | leaps
    return known[1:][joined], -gaps[joined]


def _after_the_sound(shifts: np.ndarray, audio: Stamps) -> np.ndarray:
    """As in ffmpeg, a piece waits for the sound of the one before, if that outlasts its picture."""
    _, dts, durations = audio.seconds()
    _, theirs = _joins(dts, durations, _BACK_S, _LEAP_S)
    return np.where(theirs > shifts + _BACK_S, theirs, shifts) if len(theirs) == len(shifts) else shifts


def _edges_us(times: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """A time that is missing or repeated is put between its neighbours."""
    times = _filled(times, durations)
    order = np.argsort(times, kind="stable")
    times, durations = times[order], durations[order]
    times[1:][np.diff(times) < 1 / SECOND_US] = nan
    times = np.maximum.accumulate(_filled(times, durations))
    return (np.append(times, times[-1] + durations[-1]) - times[0]) * SECOND_US


def _filled(times: np.ndarray, durations: np.ndarray) -> np.ndarray:
    elapsed, known = durations.cumsum() - durations, ~np.isnan(times)
    if not known.any():
        return elapsed
    beyond_the_ends = elapsed - np.clip(elapsed, elapsed[known][0], elapsed[known][-1])
    return np.interp(elapsed, elapsed[known], times[known]) + beyond_the_ends


def _packed(edges_us: np.ndarray) -> array[int]:
    return array("q", np.rint(edges_us).astype(np.int64).tobytes())
