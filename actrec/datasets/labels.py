"""The one way to open labels, whatever their format."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from actrec.datasets.formats.folders import read_folders
from actrec.datasets.formats.official import read_lists, split_numbers
from actrec.datasets.formats.table import read_table
from actrec.datasets.listing import Listing, first_few
from actrec.datasets.names import VideoFinder
from actrec.errors import ActrecError
from actrec.segments import span_of

MAX_SPLIT = 100


@dataclass(frozen=True)
class Labels:
    """`--labels` and `--allow-missing`. Each file is parsed once. Without one, folders are the classes."""

    source: str | Path | None = None
    allow_missing: bool = False
    _lists: dict[int, Listing] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def path(self) -> Path | None:
        return Path(self.source) if self.source else None

    @cached_property
    def are_lists(self) -> bool:
        """Whether they are a folder of official lists, which has several splits."""
        return self.path is not None and self.path.is_dir()

    @cached_property
    def _file(self) -> Listing:
        return read_table(self.path) if self.path and not self.are_lists else Listing([])

    def listing(self, ids: Collection[str], split: int) -> Listing:
        if not 1 <= split <= MAX_SPLIT:
            raise ActrecError(f"There is no split {split}. Choose one from 1 to {MAX_SPLIT}.")
        if self.path and self.are_lists:
            if split not in self._lists:
                self._lists[split] = read_lists(self.path, split)
            return self._lists[split]
        whole = [id_ for id_ in ids if not span_of(id_)]  # A segment's folder is not its class.
        if not self.path and ids and not whole:
            raise ActrecError("These are segments, which only their table can label. Give it as --labels.")
        listing = self._file if self.path else read_folders(whole)
        if split != 1 and listing.fixes_test:
            source = self.path or "The folder layout"
            raise ActrecError(f"{source} fixes the test videos, so there is no split {split}. Use split 1.")
        return listing

    def segments(self, ids: Collection[str]) -> set[str]:
        """The ids of the segments that are cut from these recordings."""
        finder = VideoFinder(ids)
        return {id_ for e in self._file.entries if span_of(e.name) and (id_ := finder.find(e.name))}

    def rates(self, ids: Collection[str]) -> dict[str, float]:
        """By recording id, the frames a second that a table's times and frame numbers give."""
        finder = VideoFinder(ids)
        return {id_: rate for name, rate in self._file.rates.items() if (id_ := finder.find(name))}

    def used(self, ids: Collection[str]) -> list[str]:
        """The sorted ids, of whole videos and of segments, that any split uses."""
        splits = split_numbers(self.path) if self.path and self.are_lists else [1]
        names = {entry.name for split in splits for entry in self.listing(ids, split).entries}
        finder = VideoFinder(ids)
        matches = {name: finder.find(name) for name in sorted(names)}
        found = sorted({id_ for id_ in matches.values() if id_})
        self.refuse_missing({name: None for name, id_ in matches.items() if id_ is None}, ids, bool(found))
        return found

    def refuse_missing(self, causes: Mapping[str, str | None], ids: Collection[str], any_found: bool) -> None:
        if not causes or (any_found and self.allow_missing):
            return
        missing = sorted(causes)
        count = "1 listed video is" if len(missing) == 1 else f"{len(missing)} listed videos are"
        hint = f" (ids look like {min(ids)!r})" if ids else ""
        hint = next((f" ({name}: {causes[name]})" for name in missing if causes[name]), hint)
        cure = "Add or mend them, or pass --allow-missing to go on without them"
        if not any_found:
            cure = "That is all of them, so check that the labels are for these videos"
        raise ActrecError(f"{count} missing: {first_few(missing)}{hint}. {cure}.")
