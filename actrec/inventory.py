"""Identifying video files by their content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from actrec.datasets import listed_segments
from actrec.errors import VideoError
from actrec.features import Source
from actrec.progress import progress
from actrec.segments import recording_of
from actrec.team import Team
from actrec.video import content_hash, find_videos, paths_of, quick_stamp, split_path, stamp


def find_labelled(folder: Path, labels: Path | None) -> dict[str, Path]:
    """The videos below a folder, and the segments that the labels cut from them."""
    found = find_videos(folder)
    return found | paths_of(listed_segments(found, labels), found)


def identify(
    paths: Mapping[str, Path], known: Mapping[str, Source] | None = None, *, team: Team
) -> tuple[dict[str, Source], dict[str, str]]:
    """The source of each video that can be read, and the cause for each of the others."""
    located = {name: split_path(path) for name, path in paths.items()}
    last_seen = {located[name][0]: source for name, source in (known or {}).items() if name in located}
    files = list(dict.fromkeys(file for file, _ in located.values()))

    def own_files() -> dict[int, Source | str]:
        outcomes: dict[int, Source | str] = {}
        with progress("Checking", len(numbers := team.share(range(len(files))))) as advance:
            for number in numbers:
                try:
                    outcomes[number] = _source(files[number], last_seen.get(files[number]))
                except VideoError as error:
                    outcomes[number] = str(error)
                advance(1)
        return outcomes

    by_file = {files[number]: outcome for number, outcome in team.merged(own_files).items()}
    sources, failures = {}, {}
    for name, (file, span) in located.items():
        if isinstance(whole := by_file[file], str):
            failures[name] = whole
        else:
            sources[name] = replace(whole, content_hash=whole.content_hash + span.fragment) if span else whole
    return sources, failures


def has_changed(path: Path, source: Source) -> bool:
    file, span = split_path(path)
    if span and file.is_dir():
        return quick_stamp(file)[1] > source.stamp[1]
    try:
        return _source(file, source).content_hash != recording_of(source.content_hash)
    except VideoError:
        return True


def _source(file: Path, last_seen: Source | None) -> Source:
    now = stamp(file)
    if last_seen and last_seen.stamp == now:
        return Source(content_hash=recording_of(last_seen.content_hash), stamp=now)
    return Source(content_hash=content_hash(file), stamp=now)
