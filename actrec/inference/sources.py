"""What `predict` is given: videos, folders of them, and stores."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from actrec.errors import ActrecError, VideoError
from actrec.features import FeatureStore, Stream, is_store
from actrec.segments import span_of, without_reading
from actrec.training.plan import Plan
from actrec.training.stored import unfinished
from actrec.video import Video, content_hash, scan_folder, split_path

NEEDS_VIDEOS = "--window and --format html need the recordings themselves. Give their folder, not a store."


class Stored(NamedTuple):
    """A video whose features are in a store."""

    store: FeatureStore
    streams: tuple[Stream, ...]
    content_hash: str


type Source = Path | Video | Stored | VideoError


def sources_of(given: str | Path, plan: Plan[Any]) -> Iterable[tuple[str, Source]]:
    """Each video with its name: its path, or its id in a store."""
    if is_store(path := Path(given)):
        return _stored(FeatureStore(path), plan)
    with suppress(ActrecError):  # Then it is a file or a folder of frames, or else it fails as one.
        return [(str(video), video) for video in scan_folder(path).videos.values()]
    return [(str(given), path)]


def is_among(source: Source, content_hashes: Collection[str]) -> bool:
    if isinstance(source, Path):
        file, span = split_path(source)
        return content_hash(file) + (span.fragment if span else "") in content_hashes
    return isinstance(source, Stored) and without_reading(source.content_hash) in content_hashes


def matching_streams(store: FeatureStore, plan: Plan[Any]) -> tuple[Stream, ...]:
    held = {stream.spec: stream for stream in map(store.stream, store.streams)}
    if not plan.streams or not held.keys() >= set(plan.streams):
        wanted = " + ".join(spec.key for spec in plan.streams) or "video"
        raise ActrecError(f"The run reads {wanted}, which {store.path} lacks. Give the folder of videos.")
    return tuple(held[spec] for spec in plan.streams)


def _stored(store: FeatureStore, plan: Plan[Any]) -> Iterator[tuple[str, Source]]:
    """A store may also hold segments beside timelines, or whole recordings beside clips."""
    streams = matching_streams(store, plan)
    timelines = [stream for stream in map(store.stream, store.streams) if stream.spec.step]
    for name in sorted(store.content_hashes | store.failures):
        digest = store.content_hashes.get(name, "")
        if all(digest in stream.rows for stream in streams):
            yield name, Stored(store, streams, digest)
        elif not (span_of(name) if streams[0].spec.step else any(digest in s.rows for s in timelines)):
            yield name, VideoError(store.failures.get(name, unfinished(streams)))
