"""Opening a video file at its main stream."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from actrec.errors import VideoError
from actrec.video.limits import MAX_FRAME_PIXELS

DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(MAX_FRAME_PIXELS)}

# Only formats that hold their own data. Playlists and scripts (hls, dash, concat) name other files.
# The audio formats are here so that such a file is reported for what it is.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,dv,ivf,gif,apng,yuv4mpegpipe,"
    "bink,cine,dhav,flic,gxf,mpjpeg,nsv,nuv,ser,smk,wtv,"
    "h261,h263,h264,hevc,vvc,m4v,mpegvideo,mjpeg,jpeg_pipe,obu,av1,apv,dirac,dnxhd,vc1,"
    "mp3,wav,flac,aac"
)
_OPEN: dict[str, Any] = {"container_options": {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}}

_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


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


def demux(container: InputContainer, *streams: av.VideoStream) -> Iterator[av.Packet]:
    """The packets of those streams, or of all if none is named."""
    try:
        yield from container.demux(*streams)
    except av.InvalidDataError:
        # Multipart JPEG has no end mark: it stops at a boundary that no picture follows.
        if container.format.name != "mpjpeg":
            raise


def container_crop(stream: av.VideoStream) -> tuple[int, int, int, int] | None:
    """The pixels that the container hides at the top, bottom, left and right, if that leaves a picture."""
    context = stream.codec_context
    top, bottom, left, right = crop = struct.unpack(
        "<4I", context.coded_side_data.get("frame_cropping", bytes(16))
    )
    return crop if any(crop) and top + bottom < context.height and left + right < context.width else None
