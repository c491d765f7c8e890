"""What a file's packets tell without being decoded."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

from actrec.errors import VideoError
from actrec.video.clock import Stamps, even_edges_us, mended_edges_us, stamped_edges_us
from actrec.video.container import demux
from actrec.video.fields import FieldPairs
from actrec.video.limits import MAX_FRAMES
from actrec.video.rates import DEFAULT_FPS
from actrec.video.worker import beat

# In these, packets have their true timestamps, and a key frame resets the decoder.
_SEEKABLE_FORMATS = frozenset({"mov", "matroska"})
_SEEKABLE_CODECS = frozenset({"h264", "hevc", "vp9", "av1", "mjpeg", "prores"})
# FFmpeg makes up a rate for these, as it does for the formats that it marks as having no timestamps.
_UNTIMED_FORMATS = frozenset({"jpeg_pipe", "mpjpeg", "ser"})


@dataclass(frozen=True, kw_only=True)
class PacketIndex:
    """The frames that a stream's packets promise, in the order shown."""

    edges_us: Sequence[int]  # when each frame starts, then when the last ends
    rules_1_edges_us: Sequence[int] | None  # as `FrameSource` has them
    states_rate: bool
    pts: np.ndarray  # each frame's timestamp; empty unless a seek can rely on them
    key_frames: np.ndarray  # the frames at which decoding can start afresh
    starts_frame: bytes  # for each packet that is neither empty nor dropped by an edit list


def scan(container: InputContainer, stream: av.VideoStream) -> PacketIndex:
    """Read every packet, and refuse a file that ends long before its header says it does."""
    video, key_stamps, starts_frame = Stamps(float(stream.time_base or 1)), array("q"), bytearray()
    joinable = bool(container.format.flags & Flags.ts_discont.value)
    sound = container.streams.best("audio") if joinable else None
    audio = Stamps(float(sound.time_base or 1)) if sound else None
    starts_none = _frameless_test(stream)
    packet_count, index, first, last_dts = 0, stream.index, None, None
    end_s, promised, steps_back = 0.0, len(stream.index_entries), False
    second = round(1 / video.tick_s)
    # Matroska and FLV state one duration, that of their longest stream.
    timed = _format(container) in ("matroska", "flv")
    try:
        for packet in demux(container) if timed or sound else demux(container, stream):
            beat()
            if timed and packet.pts is not None and packet.time_base:
                end_s = max(end_s, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream_index != index:
                if audio and packet.stream is sound:
                    audio.add(packet)
                continue
            if not packet.size:
                video.lengthen_last(packet)
                continue
            packet_count += 1
            if packet_count > MAX_FRAMES or promised > MAX_FRAMES:
                raise VideoError(f"it is over the limit of {MAX_FRAMES:,} frames; cut it into parts")
            dts = packet.dts
            if last_dts is not None and dts is not None:
                steps_back |= last_dts - dts > second
            first, last_dts = packet if first is None else first, dts
            frameless = starts_none(packet)
            if packet.is_discard:
                continue
            starts_frame.append(not frameless)
            if frameless:
                video.lengthen_last(packet)
                continue
            video.add(packet)
            if packet.is_keyframe and packet.pts is not None:
                key_stamps.append(packet.pts)
    except av.FFmpegError as error:
        raise VideoError(f"damaged: unreadable after {len(video.pts)} frames ({error.strerror})") from error
    if first is None or not video.pts:
        raise VideoError("damaged: holds no frames; copy or download it again")
    _refuse_cut(container, stream, packet_count, last_dts, end_s)

    fps = float(stream.guessed_rate or DEFAULT_FPS)
    stamped = stamped_edges_us(video, fps)
    mended = mended_edges_us(video, audio, fps=fps, delay=stream.video_delay, joinable=joinable)
    as_stamped = None if steps_back else stamped
    seekable = (
        as_stamped
        and not mended
        and is_seekable_kind(container, stream)
        and first.is_keyframe
        and np.abs(video.pts).max() < 2**53  # Larger ones were rounded.
    )
    pts = np.sort(video.pts if seekable else []).astype(np.int64)
    return PacketIndex(
        edges_us=mended or stamped or even_edges_us(len(video.pts), fps),
        rules_1_edges_us=None if 0 in starts_frame else as_stamped or even_edges_us(len(video.pts), fps),
        states_rate=_states_rate(container, stream),
        pts=pts,
        key_frames=np.searchsorted(pts, np.sort(key_stamps)) if seekable else pts,
        starts_frame=bytes(starts_frame),
    )


def is_seekable_kind(container: InputContainer, stream: av.VideoStream) -> bool:
    codec = stream.codec_context.codec.canonical_name
    return _format(container) in _SEEKABLE_FORMATS and codec in _SEEKABLE_CODECS


def _frameless_test(stream: av.VideoStream) -> Callable[[av.Packet], bool]:
    """Tells, of each packet in turn, whether it adds no frame to those shown."""
    match stream.codec_context.codec.canonical_name:
        case "h264":
            return FieldPairs(stream.codec_context.extradata or b"").is_second
        case "vp8":  # A frame without this bit is only referred to.
            return lambda packet: not memoryview(packet)[0] & 0x10
        case _:
            return lambda _: False


def _states_rate(container: InputContainer, stream: av.VideoStream) -> bool:
    if _format(container) in _UNTIMED_FORMATS:
        return False
    return bool(stream.codec_rate) or not container.format.flags & Flags.no_timestamps.value


def _refuse_cut(
    container: InputContainer, stream: av.VideoStream, packet_count: int, last_dts: int | None, end_s: float
) -> None:
    found: float
    match _format(container):
        case "mov":  # Unlike the header's count, the index leaves out what an edit list drops.
            found, promised, slack, unit = packet_count, float(len(stream.index_entries)), 1.0, "frames"
        case "avi":  # The header also counts repeats, which have a timestamp but no packet.
            found, promised, unit = (last_dts or 0) + 1, stream.frames, "frames"
            slack = 1 + found / packet_count
        case "matroska" | "flv":
            found, promised, unit = end_s, (container.duration or 0) / av.time_base, "seconds"
            slack = max(0.25, 0.02 * promised, 2 * end_s / packet_count)
        case _:
            return
    if promised - found > slack:
        raise VideoError(f"damaged: cut short at {found:g} of {promised:g} {unit}; copy or download it again")


def _format(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]
