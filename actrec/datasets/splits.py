"""From video ids and a source of labels to training, validation and test parts."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from actrec.datasets.formats.folders import read_folders
from actrec.datasets.formats.official import read_lists, split_numbers
from actrec.datasets.formats.table import read_table
from actrec.datasets.groups import Example, hold_out
from actrec.datasets.listing import Entry, Listing, Side, first_few
from actrec.datasets.names import VideoFinder, source_of
from actrec.errors import ActrecError
from actrec.segments import file_hash, recording_of, span_of

TEST_SHARE = 0.2
VAL_SHARE = 0.15
MAX_SPLIT = 100

_NONE: Mapping[str, str] = {}


@dataclass(frozen=True)
class Labelled:
    examples: tuple[Example, ...]
    is_test_part: bool
    missing: tuple[str, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)
    others: tuple[Example, ...] = field(default=(), compare=False)
    """Beside a test part, those of the other parts that are present."""


@dataclass(frozen=True)
class Split:
    """Three parts, each sorted by id.

    `missing` holds the listed names without a usable video. `duplicates_across` counts the test videos with
    a byte copy or near-copy in `train` or `val`, and `shared_groups_across` the groups that `test` shares
    with them. Both are 0 unless the labels give the split. `notes` tell the user how the labels were read.
    """

    classes: tuple[str, ...]
    train: tuple[Example, ...]
    val: tuple[Example, ...]
    test: tuple[Example, ...]
    missing: tuple[str, ...]
    duplicates_across: int
    val_is_given: bool
    shared_groups_across: int = 0
    notes: tuple[str, ...] = field(default=(), compare=False)


def make_split(
    videos: Mapping[str, str],
    labels: Path | None,
    *,
    split: int = 1,
    allow_missing: bool = False,
    unusable: Mapping[str, str] = _NONE,
    copies: Mapping[str, str] = _NONE,
    validate: bool = True,
) -> Split:
    """Split `videos` (id to content hash), holding out whole groups for each part that the labels lack.

    `unusable` gives the cause for each id that exists but is not in `videos`. Class folders go on without
    those. Labels that list one are refused, as for an absent video, unless `allow_missing`.
    `copies` maps each id that has near-copies to the one id that stands for them all. Without `validate`,
    no validation part is cut, though one that the labels give stays.
    """
    listing = _read(videos, labels, split)
    found, missing = _locate(videos, listing.entries, allow_missing, unusable, labels)
    copies = _copy_sets(found, copies)
    train, val, test = (_examples(videos, found, copies, side) for side in ("train", "val", "test"))
    classes = _classes(listing, train, val + test)
    if not listing.fixes_test:
        train, test = hold_out(train, TEST_SHARE, split, apart_from=val)
    if validate and not listing.gives("val"):
        train, val = hold_out(train, VAL_SHARE)
    duplicates, shared = _overlap(train + val, test)
    notes = (*listing.notes, *_split_notes(listing, train, val, test))
    return Split(classes, train, val, test, missing, duplicates, listing.gives("val"), shared, notes)


def labelled_examples(
    videos: Mapping[str, str],
    labels: Path | None,
    *,
    split: int = 1,
    allow_missing: bool = False,
    unusable: Mapping[str, str] = _NONE,
    copies: Mapping[str, str] = _NONE,
) -> Labelled:
    """The test part where the labels give one, else every labelled video."""
    listing = _read(videos, labels, split)
    tested = {entry.name for entry in listing.entries if entry.side == "test"}
    entries = [entry for entry in listing.entries if not tested or entry.name in tested]
    found, missing = _locate(videos, entries, allow_missing, unusable, labels)
    examples = _examples(videos, found, _copy_sets(found, copies))
    finder = VideoFinder(videos)
    rest = {
        id_: e
        for e in listing.entries
        if tested and e.name not in tested and (id_ := finder.find(e.name)) and id_ in videos
    }
    return Labelled(examples, bool(tested), missing, listing.notes, _examples(videos, rest, {}))


def listed_segments(ids: Collection[str], labels: Path | None) -> set[str]:
    """The ids of the segments that the labels cut from these recordings."""
    if labels is None or labels.is_dir():
        return set()
    finder = VideoFinder(ids)
    return {
        id_
        for entry in read_table(labels).entries
        if span_of(entry.name) and (id_ := finder.find(entry.name))
    }


def listed_rates(ids: Collection[str], labels: Path | None) -> dict[str, float]:
    """By recording id, the frames a second that a table's times and frame numbers give."""
    if labels is None or labels.is_dir():
        return {}
    finder = VideoFinder(ids)
    return {id_: rate for name, rate in read_table(labels).rates.items() if (id_ := finder.find(name))}


def listed_ids(ids: Collection[str], labels: Path, *, allow_missing: bool = False) -> list[str]:
    """The sorted ids, of whole videos and of segments, that the labels use in any split."""
    splits = split_numbers(labels) if labels.is_dir() else [1]
    names = {entry.name for split in splits for entry in _read(ids, labels, split).entries}
    finder = VideoFinder(ids)
    matches = {name: finder.find(name) for name in sorted(names)}
    found = sorted({id_ for id_ in matches.values() if id_})
    absent = {name: None for name, id_ in matches.items() if id_ is None}
    _refuse_missing(absent, ids, bool(found), allow_missing)
    return found


def _read(ids: Collection[str], labels: Path | None, split: int) -> Listing:
    if not 1 <= split <= MAX_SPLIT:
        raise ActrecError(f"There is no split {split}. Choose one from 1 to {MAX_SPLIT}.")
    if labels is not None and labels.is_dir():
        return read_lists(labels, split)
    whole = [id_ for id_ in ids if not span_of(id_)]  # A segment's folder is not its class.
    if labels is None and ids and not whole:
        raise ActrecError("These are segments, which only their table can label. Give it as --labels.")
    listing = read_folders(whole) if labels is None else read_table(labels)
    if split != 1 and listing.fixes_test:
        source = labels or "The folder layout"
        raise ActrecError(f"{source} fixes the test videos, so there is no split {split}. Use split 1.")
    return listing


def _locate(
    ids: Mapping[str, str],
    entries: Iterable[Entry],
    allow_missing: bool,
    unusable: Mapping[str, str],
    labels: Path | None,
) -> tuple[dict[str, Entry], tuple[str, ...]]:
    """The entry of each listed video by id, and the names that fit no usable video."""
    finder = VideoFinder([*ids, *unusable])
    found: dict[str, Entry] = {}
    absent: dict[str, str | None] = {}
    sides: dict[str, Side] = {}
    for entry in entries:
        if (id_ := finder.find(entry.name)) is None or id_ in unusable or id_ not in ids:
            absent[id_ or entry.name] = id_ and unusable.get(
                id_, "not extracted; give `actrec extract` these --labels"
            )
            continue
        for what, first, second in zip(Entry._fields, found.setdefault(id_, entry), entry, strict=True):
            if what != "name" and first != second:
                raise ActrecError(
                    f"The video {id_!r} is listed twice, with the {what}s {first!r} and {second!r}. "
                    "Keep one of the two rows."
                )
        for key in [recording_of(id_), file_hash(ids[id_])] if span_of(id_) else [id_]:
            if (side := sides.setdefault(key, entry.side)) != entry.side:
                raise ActrecError(
                    f"The recording {recording_of(id_)!r} has segments in both {side} and {entry.side}, "
                    "itself or through a copy, which would inflate the score. Keep it on one side, "
                    "or remove the split column."
                )
    _refuse_missing(absent, ids, bool(found), allow_missing)
    if not found:
        raise ActrecError("There are no usable labelled videos. Check the videos, and the labels' paths.")
    return found, tuple(sorted(absent if labels else (id_ for id_ in unusable if not span_of(id_))))


def _refuse_missing(
    causes: Mapping[str, str | None], ids: Collection[str], any_found: bool, allow_missing: bool
) -> None:
    if not causes or (any_found and allow_missing):
        return
    missing = sorted(causes)
    count = "1 listed video is" if len(missing) == 1 else f"{len(missing)} listed videos are"
    hint = f" (ids look like {min(ids)!r})" if ids else ""
    hint = next((f" ({name}: {causes[name]})" for name in missing if causes[name]), hint)
    cure = "Add or mend them, or pass --allow-missing to go on without them"
    if not any_found:
        cure = "That is all of them, so check that the labels are for these videos"
    raise ActrecError(f"{count} missing: {first_few(missing)}{hint}. {cure}.")


def _copy_sets(ids: Collection[str], copies: Mapping[str, str]) -> dict[str, str]:
    """The set of near-copies for each id that has one. A segment's takes in its recording's."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and `extract` never needs it.

    sets = DisjointSet(copies.values())
    firsts = {}
    for id_ in sorted(ids):
        if names := [copies[name] for name in (id_, recording_of(id_)) if name in copies]:
            sets.merge(names[0], names[-1])
            firsts[id_] = names[0]
    return {id_: sets[name] for id_, name in firsts.items()}


def _examples(
    videos: Mapping[str, str], found: dict[str, Entry], copies: Mapping[str, str], side: Side | None = None
) -> tuple[Example, ...]:
    return tuple(
        Example(
            id_,
            entry.label,
            entry.group or source_of(id_) or recording_of(id_),
            videos[id_],
            copies.get(id_, ""),
        )
        for id_, entry in sorted(found.items())
        if side in (None, entry.side)
    )


def _split_notes(
    listing: Listing, train: Collection[Example], val: Collection[Example], test: Collection[Example]
) -> Iterator[str]:
    if listing.fixes_test and not listing.gives("test"):
        yield "The labels call every video 'train', so none is taken for testing."
    elif not listing.fixes_test and not test:
        yield "No video is tested: holding out any whole group would leave a class with nothing to train on."
    elif not listing.fixes_test and listing.names_sides:
        yield f"The labels give no test part, so {len(test)} of their training videos are held out as one."
    duplicates, shared = _overlap(train, val)
    if duplicates or shared:
        yield f"The given validation part shares {shared} groups and {duplicates} copies with training."


def _overlap(seen: Collection[Example], test: Collection[Example]) -> tuple[int, int]:
    """How many test videos have a copy among those seen, and how many groups the two share."""
    files, sets = {file_hash(e.content_hash) for e in seen}, {e.copy_of or e.id for e in seen}
    duplicates = sum(file_hash(e.content_hash) in files or (e.copy_of or e.id) in sets for e in test)
    return duplicates, len({e.group.casefold() for e in seen} & {e.group.casefold() for e in test})


def _classes(listing: Listing, train: Iterable[Example], others: Iterable[Example]) -> tuple[str, ...]:
    trained = {example.label for example in train}
    if untrained := sorted({example.label for example in others} - trained):
        raise ActrecError(
            f"Some classes have test or validation videos but no training video: {first_few(untrained)}. "
            "Add training videos for them, or take them out."
        )
    if len(trained) < 2:
        raise ActrecError(
            f"Training needs at least two classes, but every video is labelled {min(trained)!r}. "
            "Put each class in a folder of its own, or give the classes with --labels."
        )
    return tuple(name for name in listing.classes or sorted(trained) if name in trained)
