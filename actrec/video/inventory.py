"""Telling videos by their content: the hash of the file, how it is read, and its thumbnails."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from actrec.datasets import Example, Labels, VideoSet
from actrec.datasets.copies.identity import Fingerprint
from actrec.errors import VideoError
from actrec.features import SHOWN, THUMBNAIL_SIZE, Facts, Source
from actrec.runtime.progress import progress
from actrec.segments import file_hash, playing_order, recording_of, with_reading, without_reading
from actrec.video import (
    DEFAULT_FPS,
    RULES,
    DecodePool,
    Found,
    Sampled,
    Video,
    View,
    content_hash,
    in_passes,
    paths_of,
    quick_stamp,
    require_rate,
    sample_views,
    scan_folder,
    split_path,
    stamp,
)
from actrec.video.lengths import with_lengths

if TYPE_CHECKING:
    from actrec.runtime.process_group import ProcessGroup

THUMBNAILS = View(size=THUMBNAIL_SIZE, crop=False, clip_length=1)

type Located = tuple[Video, Source]


def named_videos(
    ids: Collection[str], found: Found, labels: Labels, source_fps: float | None
) -> dict[str, Video]:
    """A source that states no rate takes `source_fps`, or else the one that the labels imply."""
    require_rate("--source-fps", source_fps)
    rates = labels.rates(found.videos)
    return {
        name: Video(path, source_fps or rates.get(recording_of(name)))
        for name, path in paths_of(ids, found.videos).items()
    }


def identify(
    videos: Mapping[str, Video], known: Mapping[str, Source] | None = None, *, ranks: ProcessGroup
) -> tuple[dict[str, Source], dict[str, str]]:
    """The source of each video that can be read, and the cause for each of the others."""
    located = {name: split_path(video.path) for name, video in videos.items()}
    last_seen = {located[name][0]: source for name, source in (known or {}).items() if name in located}
    files = list(dict.fromkeys(file for file, _ in located.values()))

    def own_files() -> dict[int, Source | str]:
        outcomes: dict[int, Source | str] = {}
        with progress("Checking", len(numbers := ranks.share(range(len(files))))) as advance:
            for number in numbers:
                try:
                    outcomes[number] = _source(files[number], last_seen.get(files[number]))
                except VideoError as error:
                    outcomes[number] = str(error)
                advance(1)
        return outcomes

    by_file = {files[number]: outcome for number, outcome in ranks.merged(own_files).items()}
    sources, failures = {}, {}
    for name, (file, span) in located.items():
        if isinstance(whole := by_file[file], str):
            failures[name] = whole
        else:
            sources[name] = replace(whole, content_hash=whole.content_hash + span.fragment) if span else whole
    return sources, failures


def marks_rate(video: Video, source_fps: float, timed: bool) -> bool:
    """Whether a given rate is part of the hash: it decides a segment's frames, and `timed` clips'."""
    return source_fps not in (0, DEFAULT_FPS) and (timed or bool(split_path(video.path)[1]))


def describe(video: Video, source: Source, sampled: Sampled, timed: bool) -> tuple[Source, Facts]:
    """The hash of a video that decodes to other frames than under format 1 says so."""
    given = 0 if sampled.states_rate else video.source_fps or 0
    reading = [f"rules={sampled.rules}"] if sampled.rules > 1 else []
    if marks_rate(video, given, timed):
        reading.append(f"fps={given:.9g}")
    thumbnails = sampled.frames[THUMBNAILS]
    facts = Facts(
        seconds=sampled.seconds,
        frame_rate=sampled.frame_rate,
        states_rate=sampled.states_rate,
        source_fps=given,
        rules=RULES,
        thumbnails=thumbnails.pixels[thumbnails.index[:, 0]],
    )
    return replace(source, content_hash=with_reading(without_reading(source.content_hash), reading)), facts


def recordings_of(videos: Mapping[str, Video], sources: Mapping[str, Source]) -> dict[str, Located]:
    """The recordings that segments are cut from. Two cut at other times are copies only as wholes."""
    return {
        recording_of(name): (
            videos[name]._replace(path=split_path(videos[name].path)[0]),
            replace(source, content_hash=file_hash(source.content_hash)),
        )
        for name, source in sources.items()
        if recording_of(name) != name
    }


def decode_facts(
    wanted: Mapping[str, Located], pool: DecodePool, ranks: ProcessGroup, timed: bool
) -> Iterator[tuple[str, tuple[Source, Facts] | str]]:
    """For this rank's share, each video's source as read and its facts, or the cause of its failure."""
    names = ranks.share(sorted(wanted, key=playing_order))
    videos = [wanted[name][0] for name in names]
    decoded = in_passes(pool, sample_views, [(video, [THUMBNAILS]) for video in videos])
    with progress("Decoding", len(names)) as advance:
        for name, sampled in zip(names, decoded, strict=True):
            yield (
                name,
                str(sampled) if isinstance(sampled, VideoError) else describe(*wanted[name], sampled, timed),
            )
            advance(1)


def videos_in_folder(
    folder: Path,
    labels: Labels,
    source_fps: float | None,
    pool: DecodePool,
    ranks: ProcessGroup,
    used: Callable[[VideoSet], Iterable[Example]],
) -> tuple[dict[str, Video], VideoSet, VideoSet]:
    """The videos below a folder, with the segments that the labels cut from them.

    Those that will be `used` are decoded as extraction would, so a bad one is known now and not hours later.
    The first set has every file that opens. The second lacks those that then fail to decode.
    """
    found = scan_folder(folder)
    labels = with_lengths(labels, found, source_fps, pool.workers)
    files = named_videos({*found.videos, *labels.segments(found.videos)}, found, labels, source_fps)
    sources, failures = identify(files, ranks=ranks)
    hashes = {name: source.content_hash for name, source in sources.items()}
    chosen = {example.id: sources[example.id] for example in used(VideoSet(hashes, labels, failures))}
    wanted = recordings_of(files, chosen) | {name: (files[name], chosen[name]) for name in chosen}

    def own_videos() -> dict[str, tuple[str, Fingerprint, np.ndarray] | str]:
        return {
            name: outcome
            if isinstance(outcome, str)
            else (
                outcome[0].content_hash,
                Fingerprint.of(outcome[1].thumbnails, outcome[1].seconds),
                outcome[1].thumbnails[SHOWN].copy(),
            )
            for name, outcome in decode_facts(wanted, pool, ranks, timed=True)
        }

    outcomes = ranks.merged(own_videos)
    read = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, str)}
    present = VideoSet(
        hashes,
        labels,
        failures,
        {name: pair[1] for name, pair in read.items()},
        found.notes,
        {name: own[2] for name, own in read.items()}.get,
    )
    failed = {name: cause for name in chosen if isinstance(cause := outcomes[name], str)}
    decoded = {
        name: read[name][0] if name in chosen else hashes[name] for name in hashes if name not in failed
    }
    return files, present, replace(present, content_hashes=decoded, unusable=failures | failed)


def has_changed(path: Path, source: Source) -> bool:
    file, span = split_path(path)
    if span and file.is_dir():
        return quick_stamp(file)[1] > source.stamp[1]
    try:
        return _source(file, source).content_hash != file_hash(source.content_hash)
    except VideoError:
        return True


def _source(file: Path, last_seen: Source | None) -> Source:
    now = stamp(file)
    if last_seen and last_seen.stamp == now:
        return Source(content_hash=file_hash(last_seen.content_hash), stamp=now)
    return Source(content_hash=content_hash(file), stamp=now)
