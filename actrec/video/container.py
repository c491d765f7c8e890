"""Opening a video file, and what its packets tell without being decoded."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from actrec.errors import VideoError
from actrec.video.limits import MAX_FRAME_PIXELS, MAX_FRAMES
from actrec.video.rates import DEFAULT_FPS
from actrec.video.sampling import SECOND_US
from actrec.video.worker import beat

DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_FRAME_PIXELS)}

# Only formats that hold their own data. Playlists and scripts (hls, dash, concat) name other files.
# The audio formats are here so that such a file is reported for what it is.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,dv,ivf,gif,apng,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe,obu,mp3,wav,flac,aac"
)
_OPEN: dict[str, Any] = {"container_options": {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}}

# In these, each packet is one frame with its true timestamp, and a key frame resets the decoder.
_SEEKABLE_FORMATS = frozenset({"mov", "matroska"})
_SEEKABLE_CODECS = frozenset({"h264", "hevc", "vp9", "av1", "mjpeg", "prores"})
_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


@dataclass(frozen=True, kw_only=True)
class PacketIndex:
    """The frames that a stream's packets promise, in the order shown."""

    edges_us: Sequence[int]  # when each frame starts, then when the last ends
    pts: np.ndarray  # each frame's timestamp; empty unless a seek can rely on them
    key_frames: np.ndarray  # the frames at which decoding can start afresh


def open_stream(path: Path) -> tuple[InputContainer, av.VideoStream]:
    """Open a file and pick its main video stream."""
    try:
        # The prefix keeps a name with a colon from being read as an address.
        container = av.open(f"file:{path}", "r", options=DECODER_OPTIONS, **_OPEN)
    except av.FFmpegError as error:
        raise VideoError(_why_not_a_video(path)) from error
    try:
        return container, _main_stream(container)
    except VideoError:
        container.close()
        raise


def _why_not_a_video(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(512).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not path.stat().st_size:
        return "the file is empty; copy or download it again"
    if head.startswith((b"#extm3u", b"ffconcat", b"[playlist]")) or b"<mpd" in head:
        return "a playlist or script that names other files, not a video; give the videos themselves"
    if head.startswith(b"<"):
        return "a web page, not a video; download it again"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not a video; run `git lfs pull`"
    if head[4:8] == b"ftyp":
        return "damaged: its index is missing or broken, as in a file cut short; copy or download it again"
    return "not a video in a known format, or its header is damaged"


def _main_stream(container: InputContainer) -> av.VideoStream:
    """The stream chosen as the default, or else the largest that moves."""
    streams = [stream for stream in container.streams.video if not stream.disposition & _PICTURES]
    if not streams:
        raise VideoError("holds audio only, no video" if container.streams.audio else "holds no video stream")
    streams = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        raise VideoError("no decoder for its codec; convert it to H.264 with ffmpeg")
    # Muxers mark the first stream as the default unasked, so only a mark on another one is a choice.
    if not streams[0].disposition & Disposition.default:
        streams = [stream for stream in streams if stream.disposition & Disposition.default] or streams
    main = max(streams, key=_rank)
    # Threads change how damage is concealed and reported. Videos are decoded side by side instead.
    main.codec_context.thread_count = 1
    main.codec_context.options = dict(DECODER_OPTIONS)
    return main


def _rank(stream: av.VideoStream) -> tuple[bool, int]:
    # Matroska counts no frames, but tags each stream with its length as HH:MM:SS.fraction.
    still = stream.frames == 1 or stream.metadata.get("DURATION", "1") < "00:00:00.1"
    return not still, stream.codec_context.width * stream.codec_context.height


def scan(container: InputContainer, stream: av.VideoStream) -> PacketIndex:
    """Read every packet, and refuse a file that ends long before its header says it does."""
    stamps, key_stamps = array("q"), array("q")
    packet_count = frame_count = 0
    first = last = latest = None
    end_s, promised, restarts = 0.0, len(stream.index_entries), False
    second = round(1 / (stream.time_base or 1))
    # Matroska and FLV state one duration, that of their longest stream.
    timed = _format(container) in ("matroska", "flv")
    try:
        for packet in container.demux() if timed else container.demux(stream):
            beat()
            if timed and packet.pts is not None and packet.time_base:
                end_s = max(end_s, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream_index != stream.index or not packet.size:
                continue
            packet_count += 1
            if max(packet_count, promised) > MAX_FRAMES:
                raise VideoError(f"it is over the limit of {MAX_FRAMES:,} frames; cut it into parts")
            if last is not None and last.dts is not None and packet.dts is not None:
                restarts |= last.dts - packet.dts > second
            first, last = packet if first is None else first, packet
            if packet.is_discard:
                continue
            frame_count += 1
            if packet.pts is not None:
                if latest is None or packet.pts > latest[0]:
                    latest = packet.pts, packet.duration or 0
                stamps.append(packet.pts)
                if packet.is_keyframe:
                    key_stamps.append(packet.pts)
    except av.FFmpegError as error:
        raise VideoError(f"damaged: unreadable after {frame_count} frames ({error.strerror})") from error
    if first is None or last is None or not frame_count:
        raise VideoError("damaged: holds no frames; copy or download it again")
    _refuse_cut(container, stream, packet_count, last.dts, end_s)

    pts = np.unique(stamps)
    # The clock restarts where files were joined end to end.
    if latest is None or restarts or len(pts) < frame_count or not stream.time_base:
        edges_us = even_edges_us(frame_count, float(stream.guessed_rate or DEFAULT_FPS))
        return PacketIndex(edges_us=edges_us, pts=pts[:0], key_frames=pts[:0])
    last_duration = latest[1] or (pts[-1] - pts[0]) / max(frame_count - 1, 1)
    edges = np.append(pts, pts[-1] + last_duration) - pts[0]
    edges_us = array("q", np.rint(edges * float(stream.time_base) * SECOND_US).astype(np.int64).tobytes())
    seekable = (
        _format(container) in _SEEKABLE_FORMATS
        and stream.codec_context.codec.canonical_name in _SEEKABLE_CODECS
        and first.is_keyframe
    )
    if not seekable:
        return PacketIndex(edges_us=edges_us, pts=pts[:0], key_frames=pts[:0])
    return PacketIndex(edges_us=edges_us, pts=pts, key_frames=np.searchsorted(pts, np.sort(key_stamps)))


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


def even_edges_us(frame_count: int, fps: float) -> array:
    """When each frame starts and the last ends, at a constant rate."""
    return array("q", (round(index * SECOND_US / fps) for index in range(frame_count + 1)))
