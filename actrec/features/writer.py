"""Adding to a store. Every step leaves it whole, and no step needs a lock."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from actrec.errors import ActrecError
from actrec.features.facts import FACTS, Facts
from actrec.features.reader import holds_weights, is_store, read_catalogue, spec_paths
from actrec.features.shards import (
    DamagedShardError,
    Layout,
    Row,
    StoredRow,
    find_shards,
    first_damage,
    index_shard,
    write_shard,
)
from actrec.features.spec import CATALOGUE, FAILURES, FORMAT, SPEC, TIMELINE, WEIGHTS, Catalogue, Source, Spec
from actrec.files import is_record, publish_copy, read_record, require_empty, sweep, write_record
from actrec.runtime.progress import log
from actrec.segments import file_hash, recording_of, without_reading

if TYPE_CHECKING:
    from actrec.runtime.process_group import ProcessGroup

SHARD_VIDEOS = 256
SHARD_SECONDS = 60


class StoreWriter:
    """Opens or plans a store. Nothing is written before `begin`. Only rank 0 writes the JSON records."""

    def __init__(self, path: Path, ranks: ProcessGroup) -> None:
        if not is_store(path) and not spec_paths(path):  # Streams whose catalogue is lost get a new one.
            require_empty(path, "feature store")
        self.path, self._ranks = path, ranks
        self.videos = self._catalogued()
        self._at_start, self._latest = set(self.videos), tuple[str, ...]()
        self._undecoded = set[str]()
        self._waiting: dict[Layout, list[Row]] = {}
        self._flushed_at = time.monotonic()

    def _catalogued(self) -> dict[str, Source]:
        return read_catalogue(self.path).videos if is_store(self.path) else {}

    def _write_catalogue(self) -> None:
        """Videos that another extraction has added meanwhile stay, and so do its newer readings."""
        there = self._catalogued()
        videos = {name: source for name, source in there.items() if name not in self._at_start} | self.videos
        for name in self._undecoded & self.videos.keys() & there.keys():
            if without_reading(there[name].content_hash) == videos[name].content_hash:
                videos[name] = replace(videos[name], content_hash=there[name].content_hash)
        write_record(
            self.path / CATALOGUE, Catalogue(latest=self._latest, videos=dict(sorted(videos.items())))
        )

    def latest_streams(self) -> dict[Spec, Path | None]:
        """Those of the last extractions of clips and of timelines, and any weights kept for each.

        With the catalogue lost, they are all that there are.
        """

        def read() -> dict[Spec, Path | None]:
            keys = read_catalogue(self.path).latest if is_store(self.path) else ()
            paths = [self.path / key / SPEC for key in keys] or spec_paths(self.path)
            cure = "Name the store's backbones with --appearance and --motion, which writes it anew."
            specs = [read_record(path, Spec, FORMAT, cure) for path in paths if path.parent.exists()]
            cubes = [bool(spec.step) for spec in specs if spec.kind == "appearance"]
            if len(cubes) > len(set(cubes)):
                raise ActrecError(f"{self.path} has lost its {CATALOGUE}, and holds several cubes. {cure}")
            return {
                spec: own if (own := self.path / spec.key / WEIGHTS).is_file() else None for spec in specs
            }

        return self._ranks.once(read)

    @property
    def has_timed_stream(self) -> bool:
        """Whether the frames of some stream depend on their video's rate."""
        return any(is_record(path, [key]) for path in self.path.glob(f"*/{SPEC}") for key in ("fps", "step"))

    def settle(self, video_id: str, source: Source) -> None:
        """Decoding has shown how this video is read."""
        self.videos[video_id] = source
        self._undecoded.discard(video_id)

    def fail(self, video_id: str) -> None:
        """Drop a video that has no facts: any rows that it has may be of misread frames."""
        if video_id in self._undecoded:
            del self.videos[video_id]

    def stored(self, layout: Layout) -> list[StoredRow]:
        """The sound rows, the oldest first. Each rank checks a share of the shards."""
        folder, ranks = self.path / layout.key, self._ranks
        shards = ranks.once(lambda: [path.name for path in find_shards(folder)])
        rows = ranks.merged(
            lambda: {name: _sound_rows(folder / name, layout) for name in ranks.share(shards)}
        )
        return [row for name in shards for row in rows[name]]

    def require_same_folder(self, videos: Mapping[str, Source]) -> None:
        """Videos may come, go, change and be renamed, but another collection would hide this one."""
        given, held = (
            {recording_of(name): file_hash(source.content_hash) for name, source in sources.items()}
            for sources in (videos, self.videos)
        )
        known = set(held.values())
        same_content = sum(digest in known for digest in given.values())
        same_names = len(given.keys() & held.keys())
        fewer, more = sorted([len(given), len(held)])
        # Two collections of numbered clips share many names, so names count only where most are shared.
        if same_content < fewer / 2 and same_names < more * 3 / 4:
            raise ActrecError(
                f"{self.path} holds {len(held)} videos of another folder: only {same_content} of "
                f"these {len(given)} are among them. Give --out a new folder."
            )

    def begin(
        self,
        videos: Mapping[str, Source],
        specs: Sequence[Spec],
        weights: Mapping[Spec, Path | None] | None = None,
        undecoded: Collection[str] = (),
    ) -> None:
        """Make these the current videos, which hides the rows of all others, and these the latest streams.

        The store keeps a copy of `weights`. How the `undecoded` videos are read is not known yet.
        """
        current = {without_reading(source.content_hash) for source in videos.values()}
        hidden = sum(without_reading(s.content_hash) not in current for s in self.videos.values())
        self._at_start |= videos.keys()
        self._undecoded = set(undecoded)
        # The latest timelines stay beside new clips, and the other way round.
        before = read_catalogue(self.path).latest if is_store(self.path) else ()
        timeline = any(spec.step for spec in specs)
        others = (key for key in before if key.rpartition("-")[0].endswith(TIMELINE) != timeline)
        self.videos, self._latest = dict(videos), (*others, *(spec.key for spec in specs))

        def write() -> None:
            if hidden:
                log.info("%d videos have gone or changed. Their rows are hidden, and kept.", hidden)
            for spec in specs:
                write_record(self.path / spec.key / SPEC, spec)
            self._write_catalogue()
            for spec in specs:
                own = (weights or {}).get(spec)
                if own and not holds_weights(copy := self.path / spec.key / WEIGHTS, spec):
                    publish_copy(own, copy)
            sweep(self.path)

        self._ranks.once(write)
        self._flushed_at = time.monotonic()

    def add(
        self,
        spec: Spec,
        video_id: str,
        values: np.ndarray,
        damaged_frames: int = 0,
        precision: str = "",
        key: str = "",
    ) -> None:
        """A window of a timeline has a `key` of its own."""
        key = key or self.videos[video_id].content_hash
        self._queue(spec, Row(video_id, key, damaged_frames, precision, values))

    def add_facts(self, video_id: str, source: Source, facts: Facts) -> None:
        """The recording that segments are cut from has facts too, though it is not among the videos."""
        self._queue(FACTS, Row(video_id, source.content_hash, 0, "", facts.record()))

    def _queue(self, layout: Layout, row: Row) -> None:
        rows = self._waiting.setdefault(layout, [])
        rows.append(row)
        if len(rows) >= SHARD_VIDEOS or time.monotonic() - self._flushed_at > SHARD_SECONDS:
            self.flush()

    def finish(self, failures: Mapping[str, str]) -> None:
        self.flush()
        if self._ranks.leads:
            self._write_catalogue()
            write_record(self.path / FAILURES, dict(failures))

    def flush(self) -> None:
        while self._waiting:
            layout, rows = self._waiting.popitem()
            write_shard(self.path / layout.key, layout, rows)
        self._flushed_at = time.monotonic()


def _sound_rows(path: Path, layout: Layout) -> list[StoredRow]:
    """A damaged shard gives up its sound rows to a new one, and is set aside.

    A read can go wrong once, so it takes two to condemn a shard.
    """
    rows = []
    for _ in range(2):
        with suppress(DamagedShardError):
            rows = index_shard(path, layout)
            if not first_damage(rows):
                return rows
    log.warning("%s is damaged: extracting what it lost again.", path)
    sound = []
    for row in rows:
        with suppress(DamagedShardError):
            sound.append(Row(row.video_id, row.content_hash, row.damaged_frames, row.precision, row.read()))
    rows = index_shard(write_shard(path.parent, layout, sound), layout) if sound else []
    with suppress(FileNotFoundError):  # Another extraction was quicker.
        path.replace(path.with_suffix(".damaged"))
    return rows
