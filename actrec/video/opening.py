"""From a path to the kind of source that reads it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import av
import numpy as np

from actrec.errors import VideoError
from actrec.video.container import open_stream
from actrec.video.decoding import VideoFile
from actrec.video.decord import by_decord
from actrec.video.excerpt import Excerpt
from actrec.video.files import os_errors, quick_stamp, split_path, stamp, video_files
from actrec.video.images import Images, Pixels
from actrec.video.levels import Levels, levels_of
from actrec.video.packets import PacketIndex, is_seekable_kind, scan
from actrec.video.rates import Video
from actrec.video.source import FrameSource

type _Version = tuple[Path, tuple[int, int]]

_LEVEL_FRAMES = 64
# The recording of the latest segment stays open, so that its segments in order take one pass in all.
_left_open: list[tuple[_Version, FrameSource]] = []


@contextmanager
def open_source(video: Path | Video, decoder: str = "pyav") -> Iterator[FrameSource]:
    """Open a video. While it is open, failures of FFmpeg or the file system become `VideoError`."""
    path, source_fps, frames = video if isinstance(video, Video) else Video(video)
    path, span = split_path(path)
    with _video_errors():
        if frames is not None:
            yield Pixels(frames, source_fps)
        elif span:
            with _recording(path, source_fps) as recording:
                yield Excerpt(recording, span)
        elif path.is_dir():
            yield _levelled(path, Images(video_files(path), source_fps))
        else:
            with closing(VideoFile(video_files(path)[0], source_fps)) as file:
                _levelled(path, file)
                yield by_decord(path, file) if decoder == "decord" else file


@contextmanager
def open_recording(video: Video) -> Iterator[FrameSource]:
    """The whole of it, as for its segments: lost frames keep their place, and it stays open afterwards."""
    with _video_errors(), _recording(video.path, video.source_fps) as recording:
        yield recording


def allows_seeking(path: Path) -> bool:
    """As far as its header tells."""
    with _video_errors():
        if path.is_dir():
            return True
        container, stream = open_stream(video_files(path)[0])
        with container:
            return is_seekable_kind(container, stream)


@contextmanager
def _video_errors() -> Iterator[None]:
    with os_errors():
        try:
            yield
        except av.FFmpegError as error:
            raise VideoError(f"cannot be decoded: {error.strerror}") from error


@contextmanager
def _recording(path: Path, source_fps: float | None) -> Iterator[FrameSource]:
    version, source = (path.absolute(), quick_stamp(path)), None  # A folder's frames are read afresh anyway.
    with suppress(IndexError):
        last, source = _left_open.pop()
        if last != version or source.source_fps != source_fps:
            source.close()
            source = None
    source = source or _levelled(path, _open_recording(version, source_fps))
    try:
        yield source
    except VideoError:  # One segment's failure is no reason to start the recording over.
        _left_open.append((version, source))
        raise
    except BaseException:
        source.close()
        raise
    _left_open.append((version, source))


def _open_recording(version: _Version, source_fps: float | None) -> FrameSource:
    if (path := version[0]).is_dir():
        return Images(video_files(path), source_fps)
    return VideoFile(path, source_fps, _packets(version))


def _levelled(path: Path, source: FrameSource) -> FrameSource:
    if source.display.deep_grey:
        source.display = replace(source.display, levels=_levels((path.absolute(), stamp(path))))
    return source


@lru_cache(maxsize=4096)
def _levels(version: _Version) -> Levels | None:
    """Those of a whole recording, from frames that depend on nothing but its length."""

    def frames(source: FrameSource) -> Iterator[av.VideoFrame]:
        for index in np.unique(np.linspace(0, source.frame_count - 1, _LEVEL_FRAMES, dtype=int)).tolist():
            with suppress(VideoError):  # A broken image fails only the segments that show it.
                yield from dict(source.pick([index])).values()

    with closing(_open_recording(version, None)) as source:
        return levels_of(frames(source))


@lru_cache(maxsize=128)
def _packets(version: _Version) -> PacketIndex:
    """Training visits recordings at random, and must not go through one's packets for every segment."""
    container, stream = open_stream(version[0])
    with container:
        return scan(container, stream)
