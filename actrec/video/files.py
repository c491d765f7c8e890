"""What counts as a video on disk, and how to tell that one has changed."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from actrec.errors import ActrecError, VideoError
from actrec.segments import VIDEO_SUFFIXES, Span, fragment_of, recording_of, span_of

_LITTER = frozenset({
    "__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found",
    "thumbs.db", "desktop.ini",
})  # fmt: skip
_FRAME_KINDS = "JPEG, PNG, TIFF, BMP or WebP"
_FRAME_NAME = re.compile(r"(.*?)([0-9]+)(\D*)\.(?:jpe?g|png|tiff?|bmp|webp)", re.IGNORECASE)


class Found(NamedTuple):
    videos: dict[str, Path]  # by id, and sorted by it
    passed_over: dict[str, int]  # how many other files have each lower-case ending; "" stands for none

    @property
    def notes(self) -> tuple[str, ...]:
        counts = ", ".join(
            f"{count} {ending or 'with no ending'}" for ending, count in self.passed_over.items()
        )
        return (f"Passed over files that are no videos: {counts}.",) if counts else ()


def scan_folder(root: Path) -> Found:
    """Every video below `root`, and what else is there, litter aside.

    An id is the path below `root`, with `/`. A byte of a name that is not UTF-8 appears in it as `\\xe9`.
    """
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise ActrecError(f"{printable(root)} {cause}; give the folder that holds the videos")
    passed_over = Counter[str]()
    videos = {
        printable(path.relative_to(root).as_posix()): path
        for path in _walk(root, frozenset(), passed_over)
        if path != root
    }
    if not videos:
        others = ", ".join(
            f"{count} {ending or 'with no ending'}" for ending, count in passed_over.most_common(5)
        )
        raise ActrecError(
            f"{printable(root)} holds no readable videos{others and f' (passed over: {others})'}; expected "
            f"files such as run/clip.mp4, or a folder of numbered {_FRAME_KINDS} frames for each video"
        )
    return Found(dict(sorted(videos.items())), dict(passed_over.most_common()))


def paths_of(ids: Iterable[str], found: Mapping[str, Path]) -> dict[str, Path]:
    """The paths of those ids that are among the `found` videos, or are segments of one."""
    return {
        name: found.get(name) or Path(f"{found[recording_of(name)]}{fragment_of(name)}")
        for name in sorted(ids)
        if name in found or recording_of(name) in found
    }


def split_path(path: Path) -> tuple[Path, Span | None]:
    """The recording, and the span of it that a path such as `day1.mp4#t=12.5,16` names."""
    span = span_of(path.name)
    return (Path(recording_of(str(path))), span) if span and not os.path.lexists(path) else (path, None)


def _walk(folder: Path, ancestors: frozenset[Path], passed_over: Counter[str]) -> list[Path]:
    """The videos in and below `folder`. What cannot be opened is listed too, so that it fails by name."""
    real = folder.resolve()
    if real in ancestors:
        return []
    videos, others = [], set()
    try:
        entries = _visible(folder)
        for entry in entries:
            path = folder / entry.name
            if entry.is_symlink() and not path.exists():
                if path.suffix.lower() in VIDEO_SUFFIXES or not path.suffix:
                    videos.append(path)
                else:
                    others.add(entry.name)
            elif entry.is_dir():
                videos += _walk(path, ancestors | {real}, passed_over)
            elif path.suffix.lower() in VIDEO_SUFFIXES:
                videos.append(path)
            else:
                others.add(entry.name)
    except OSError:
        return [*videos, folder]
    if not videos and len(frames := _frame_names(entries)) > 1:
        videos, others = [folder], others.difference(frames)
    passed_over.update(printable(Path(name).suffix.lower()) for name in sorted(others))
    return videos


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [
            entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _LITTER
        ]


def _frame_names(entries: list[os.DirEntry[str]]) -> list[str]:
    """The longest series of images whose names differ only by their last number, in that number's order."""
    series = defaultdict(list)
    for entry in entries:
        if match := _FRAME_NAME.fullmatch(entry.name):
            series[match[1], match[3]].append((int(match[2]), entry.name))
    longest = max((part for frames in series.values() for part in _by_ending(frames)), key=_rank, default=[])
    return [name for _, name in sorted(longest)]


def _by_ending(frames: list[tuple[int, str]]) -> Iterable[list[tuple[int, str]]]:
    """Where numbers repeat, as with colour in 1.jpg and depth in 1.png, each ending is a series."""
    if len(dict(frames)) == len(frames):
        return [frames]
    parts = defaultdict(list)
    for number, name in frames:
        parts[name.rpartition(".")[2].lower()].append((number, name))
    return parts.values()


def _rank(frames: list[tuple[int, str]]) -> tuple[int, bool, str, bool, str]:
    """A tie goes to the common kinds, then to the later name: img_ beside flow_x_ and flow_y_."""
    stem, _, ending = min(frames)[1].rpartition(".")
    is_jpeg = ending.lower() in ("jpg", "jpeg")
    return len(frames), is_jpeg or ending.lower() == "png", stem, is_jpeg, ending


def video_files(path: Path) -> list[Path]:
    """The files that make up a video: itself, or the frames of a folder in order."""
    files = [path / name for name in _frame_names(_visible(path))] if path.is_dir() else [path]
    if not files:
        raise VideoError(f"a folder with no numbered {_FRAME_KINDS} frames; check that it holds a video")
    for file in files:
        if not file.is_file():
            cause = "a broken link; point it at a file" if file.is_symlink() else "no such file"
            cause = "not a regular file" if file.exists() else cause
            raise VideoError(cause if file == path else f"frame {printable(file.name)}: {cause}")
    return files


def content_hash(path: Path) -> str:
    """The SHA-256, in hex, of a video file or of a folder's frames joined in order."""
    digest = hashlib.sha256()
    with os_errors():
        for file in video_files(path):
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def stamp(path: Path) -> tuple[int, int]:
    """A video's size in bytes and time of last change in ns. While both stand, so does its content."""
    with os_errors():
        statuses = [file.stat() for file in video_files(path)]
        size = sum(status.st_size for status in statuses)
        # A link can be pointed elsewhere, and a folder's frames renamed or removed.
        statuses += [path.lstat(), path.stat()]
    # Copying tools put mtime back, but cannot set ctime. On Windows ctime is the time of creation.
    return size, max(status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns for status in statuses)


def quick_stamp(recording: Path) -> tuple[int, int]:
    """For asking at every segment. That of a folder leaves out its frames, which `stamp` visits."""
    return (0, recording.stat().st_ctime_ns) if recording.is_dir() else stamp(recording)


def printable(path: str | Path) -> str:
    """A path as text that can always be encoded."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def os_errors() -> Iterator[None]:
    """Turn a failure of the file system into a `VideoError`."""
    try:
        yield
    except OSError as error:
        raise VideoError(f"cannot be read: {error.strerror}") from error
