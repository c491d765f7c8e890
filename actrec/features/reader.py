"""Reading a store."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from actrec.errors import ActrecError
from actrec.features.facts import FACTS, Facts
from actrec.features.shards import (
    DamagedShardError,
    Layout,
    StoredRow,
    find_shards,
    first_damage,
    index_shard,
)
from actrec.features.spec import CATALOGUE, FAILURES, FORMAT, SPEC, WEIGHTS, Catalogue, Spec
from actrec.features.windows import Windows, whole_recordings
from actrec.files import is_record, read_record, sha256
from actrec.segments import file_hash, recording_of, span_of, without_reading


def is_store(path: Path) -> bool:
    """A catalogue that is damaged is told from a user's own file by the streams beside it."""
    catalogue = path / CATALOGUE
    return catalogue.is_file() and bool(spec_paths(path) or is_record(catalogue, vars(Catalogue())))


def spec_paths(store: Path) -> list[Path]:
    return sorted(store.glob(f"*-????????/{SPEC}"))


def read_catalogue(store: Path) -> Catalogue:
    cure = "Delete it and run `actrec extract` again, which finds the stored rows."
    return read_record(store / CATALOGUE, Catalogue, FORMAT, cure)


def holds_weights(path: Path, spec: Spec) -> bool:
    """Whether this is the very file that the stream was made with."""
    return path.is_file() and sha256(path) == spec.weights_sha256


class Shards:
    """A folder of shards."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self.folder = folder
        self.shards: dict[Path, list[StoredRow]] = {}
        self._unreadable: dict[Path, str] = {}
        for path in find_shards(folder):
            try:
                self.shards[path] = index_shard(path, layout)
            except DamagedShardError as error:
                self._unreadable[path] = str(error)
        self.by_key = {row.content_hash: row for rows in self.shards.values() for row in rows}

    def damage(self, *, verify: bool) -> dict[Path, str]:
        """The shards that do not open and, with `verify`, those in which a row fails its checksum."""
        found = dict(self._unreadable)
        for path, rows in self.shards.items() if verify else ():
            if cause := first_damage(rows):
                found[path] = cause
        return found


class Stream(Shards):
    """The features of one spec. `rows` has them by the content hash of their video."""

    def __init__(self, folder: Path, spec: Spec) -> None:
        super().__init__(folder, spec)
        self.spec = spec
        self.timelines = whole_recordings(spec, self.by_key.values()) if spec.step else {}
        self.rows: Mapping[str, StoredRow | Windows] = self.timelines if spec.step else self.by_key
        self._kept: dict[str, np.ndarray] | None = None

    def keep_in_memory(self) -> None:
        """From now on, `read` goes to the disk once for each row."""
        self._kept = {}

    def read(self, content_hash: str) -> np.ndarray:
        if self._kept is None:
            return self.rows[content_hash].read()
        if content_hash not in self._kept:
            self._kept[content_hash] = self.rows[content_hash].read()
        return self._kept[content_hash]

    @property
    def weights(self) -> Path | None:
        """The backbone's weights, where they came from a file and not from the model hub."""
        return path if (path := self.folder / WEIGHTS).is_file() else None

    def damage(self, *, verify: bool) -> dict[Path, str]:
        found = super().damage(verify=verify)
        if verify and self.weights and not holds_weights(self.weights, self.spec):
            found[self.weights] = f"{self.weights} is damaged. Run `actrec extract` again to mend it."
        return found


class FeatureStore:
    """The features that `actrec extract` cached, as they stood when the store was opened."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not is_store(self.path):
            raise ActrecError(
                f"{self.path} is not a feature store: it has no {CATALOGUE} of actrec's. "
                "Make one with `actrec extract VIDEOS --out STORE`."
            )
        catalogue = read_catalogue(self.path)
        self.content_hashes = {name: source.content_hash for name, source in catalogue.videos.items()}
        found = [
            Stream(path.parent, read_record(path, Spec, FORMAT))
            for path in sorted(self.path.glob(f"*/{SPEC}"))
        ]
        uses = Counter(stream.spec.title for stream in found)
        self._streams = {s.spec.title if uses[s.spec.title] == 1 else s.spec.key: s for s in found}
        self.latest = [stream for key in catalogue.latest for stream in found if stream.spec.key == key]

    @property
    def streams(self) -> list[str]:
        """Stream names. Where one backbone was run with two sets of weights, each name has a suffix."""
        return list(self._streams)

    @cached_property
    def video_ids(self) -> list[str]:
        """The videos with a current row in some stream, sorted."""
        stored = {digest for stream in self._streams.values() for digest in stream.rows}
        return sorted(name for name, digest in self.content_hashes.items() if digest in stored)

    @cached_property
    def failures(self) -> dict[str, str]:
        """The cause for each video that the latest extraction could not use."""
        path = self.path / FAILURES
        return read_record(path, dict[str, str]) if path.exists() else {}

    @cached_property
    def fact_rows(self) -> Shards:
        return Shards(self.path / FACTS.key, FACTS)

    def facts(self, video_id: str) -> Facts | None:
        """A video's length, rate and thumbnails. Those extracted under format 1 have none."""
        row = self.fact_rows.by_key.get(self.content_hashes.get(video_id, "")) or self._recordings.get(
            video_id
        )
        return Facts.of(row.read()) if row else None

    @cached_property
    def _recordings(self) -> dict[str, StoredRow | None]:
        """The facts of the recordings that segments are cut from."""
        rows = {without_reading(digest): row for digest, row in self.fact_rows.by_key.items()}
        return {
            recording_of(name): rows.get(file_hash(digest))
            for name, digest in self.content_hashes.items()
            if span_of(name)
        }

    def stream(self, name: str) -> Stream:
        fits = [s for s in self._streams.values() if name.lower() in (s.spec.title, s.spec.key)]
        if len(fits) > 1:
            keys = ", ".join(stream.spec.key for stream in fits)
            raise ActrecError(f"{name!r} fits several streams of {self.path}. Name one of: {keys}.")
        if not fits:
            raise ActrecError(
                f"{self.path} has no stream {name!r}, only: {', '.join(self.streams)}. "
                "Name one of those, or add it with `actrec extract`."
            )
        return fits[0]

    def read(self, video_id: str, stream: str) -> np.ndarray:
        """One video's float16 features, checked against their checksum. A timeline has a row a step."""
        row = self.stream(stream).rows.get(self.content_hashes.get(video_id, ""))
        if row is None:
            cause = self.failures.get(video_id, "check the id against `video_ids`, or extract it")
            raise ActrecError(f"{self.path} has no current {stream} features of {video_id!r}: {cause}")
        return row.read()
