"""Identifying video files by their content."""

from collections.abc import Mapping
from pathlib import Path

from actrec.errors import VideoError
from actrec.features import Source
from actrec.progress import progress
from actrec.video import content_hash, stamp


def identify(
    paths: Mapping[str, Path], known: Mapping[str, Source] | None = None
) -> tuple[dict[str, Source], dict[str, str]]:
    """The source of each file that can be read, and the cause for each of the others."""
    sources, failures = {}, {}
    with progress("Checking", len(paths)) as advance:
        for name, path in paths.items():
            try:
                sources[name] = _source(path, known.get(name) if known else None)
            except VideoError as error:
                failures[name] = str(error)
            advance(1)
    return sources, failures


def has_changed(path: Path, source: Source) -> bool:
    try:
        return _source(path, source).content_hash != source.content_hash
    except VideoError:
        return True


def _source(path: Path, last_seen: Source | None) -> Source:
    now = stamp(path)
    if last_seen and last_seen.stamp == now:
        return last_seen
    return Source(content_hash=content_hash(path), stamp=now)
