"""From video ids and a source of labels to training, validation and test parts."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from actrec.datasets.copies.identity import Fingerprint, copy_sets
from actrec.datasets.cuts import how_cut, too_few_places
from actrec.datasets.groups import Example, cluster_numbers, group_folds, hold_out, unlearnable
from actrec.datasets.labels import Labels
from actrec.datasets.listing import BACKGROUND, UNLABELLED, Entry, Listing, Side, first_few
from actrec.datasets.looks import looks
from actrec.datasets.names import VideoFinder, by_recording, source_of
from actrec.datasets.spans import mostly_shared, named_span
from actrec.errors import ActrecError
from actrec.segments import file_hash, recording_of, span_of

if TYPE_CHECKING:
    from actrec.datasets.recordings import Recordings

TEST_SHARE = 0.2
VAL_SHARE = 0.15
_SEEN = slice(2, None, 4)  # The thumbnails that make a video's look.


class TooFewGroupsError(ActrecError):
    pass


@dataclass(frozen=True)
class VideoSet:
    """The videos of a store or a folder, by id, and their labels.

    `unusable` gives the cause for each id that exists but has no content hash here. Class folders go on
    without those. Labels that list one are refused, as for an absent video, unless they allow missing ones.
    """

    content_hashes: Mapping[str, str]
    labels: Labels
    unusable: Mapping[str, str] = field(default_factory=dict)
    fingerprints: Mapping[str, Fingerprint] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    thumbnails: Callable[[str], np.ndarray | None] = lambda id_: None

    @cached_property
    def copies(self) -> Mapping[str, str]:
        """For each id that has near-copies, the one id that stands for them all."""
        return copy_sets(self.fingerprints)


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
    Each of the `folds` is a split of the training videos, whose test part is that fold.
    """

    classes: tuple[str, ...]
    train: tuple[Example, ...]
    val: tuple[Example, ...]
    test: tuple[Example, ...]
    missing: tuple[str, ...]
    duplicates_across: int
    val_is_given: bool
    shared_groups_across: int = 0
    test_is_given: bool = False
    folds: tuple[Split, ...] = ()
    notes: tuple[str, ...] = field(default=(), compare=False)


def make_split(
    videos: VideoSet,
    split: int = 1,
    *,
    validate: bool = True,
    folds: int | None = None,
    cut_test: bool = True,
    recordings: Recordings | None = None,
) -> Split:
    """Hold out whole groups, or else whole sets of look-alikes, for each part that the labels lack.

    Without `validate` or `cut_test`, that part is not cut, though one that the labels give stays.
    With `recordings`, those are split and not the labels' clips.
    """
    listing = recordings.listing if recordings else _clips(videos, split)
    found, missing = _locate(videos, listing.entries)
    copies = _copy_sets(found, videos.copies)
    train, val, test = (_examples(videos, found, copies, side) for side in ("train", "val", "test"))
    classes = listing.classes if recordings else _classes(listing, train, val + test)
    cut_test, cut_val = cut_test and not listing.fixes_test, validate and not listing.gives("val")

    if not train:
        raise ActrecError(
            "The labels leave no video to train on. Call some 'train', or drop their parts: --columns split="
        )

    def split_of(train: tuple[Example, ...], test: tuple[Example, ...]) -> Split:
        train, held = _hold_out(train, VAL_SHARE) if cut_val else (train, val)
        duplicates, shared = _overlap(train + held, test)
        return Split(
            classes, train, held, test, missing, duplicates, listing.gives("val"), shared, listing.fixes_test
        )

    if cut_test:
        train, test = _hold_out(train, TEST_SHARE, split, val)
    whole, each = (
        split_of(train, test),
        _folds(train, folds, 1 if recordings else 2) if folds is not None else [],
    )
    cut = {"test part": cut_test and test, "validation part": cut_val and whole.val, "folds": each}
    were_cut = [part for part, examples in cut.items() if examples]
    notes = (
        *videos.notes,
        *listing.notes,
        *how_cut(were_cut, train + test if cut_test else train, found),
        *_split_notes(listing, whole, cut_test),
    )
    if cut_test:
        notes += too_few_places("test", [(train, test)])
    if each:
        notes += too_few_places("cross-validated", each)
    elif cut_val:
        notes += too_few_places("validation", [(whole.train, whole.val)])
    if not recordings and (alone := sorted({example.label for example in unlearnable(each)})):
        notes += (f"These classes lie in one fold, and so count as wrong: {first_few(alone)}.",)
    if folds and len(each) < folds:
        notes += (f"There are {len(each)} folds and not {folds}, as no more can be kept apart.",)
    return replace(whole, notes=notes, folds=tuple(split_of(*pair) for pair in each))


def _hold_out(
    examples: tuple[Example, ...], share: float, turn: int = 1, apart_from: tuple[Example, ...] = ()
) -> tuple[tuple[Example, ...], tuple[Example, ...]]:
    """Recordings in which nothing happens make no part by themselves."""
    kept, held = hold_out(examples, share, turn, apart_from)
    if held and all(example.label == BACKGROUND for example in held):
        others = hold_out(kept, 0.5, turn, apart_from)[1]
        numbers = cluster_numbers(others)
        first = next((n for e, n in zip(others, numbers, strict=True) if e.label != BACKGROUND), None)
        moved = {example for example, number in zip(others, numbers, strict=True) if number == first}
        kept, held = (
            tuple(e for e in kept if e not in moved),
            tuple(sorted([*held, *moved], key=lambda e: e.id)),
        )
    return kept, held


def _folds(
    examples: tuple[Example, ...], count: int, fewest_labels: int
) -> list[tuple[tuple[Example, ...], tuple[Example, ...]]]:
    """For each fold, the other examples and its own."""
    folds = group_folds(examples, count)
    pairs = [(tuple(sorted(set(examples) - set(fold), key=lambda e: e.id)), fold) for fold in folds]
    too_few = any(len({example.label for example in rest}) < fewest_labels for rest, _ in pairs)
    if too_few or (fewest_labels > 1 and 2 * len(unlearnable(pairs)) > len(examples)):
        raise TooFewGroupsError(
            "There are too few groups to cross-validate: one fold would leave too little to "
            "train on. Add videos of other groups or places, or leave out --folds."
        )
    return pairs


def labelled_examples(videos: VideoSet, split: int = 1, recordings: Recordings | None = None) -> Labelled:
    """The test part where the labels give one, else every labelled video."""
    ids = videos.content_hashes
    listing = recordings.listing if recordings else _clips(videos, split)
    tested = {entry.name for entry in listing.entries if entry.side == "test"}
    entries = [entry for entry in listing.entries if not tested or entry.name in tested]
    found, missing = _locate(videos, entries)
    examples = _examples(videos, found, _copy_sets(found, videos.copies))
    finder = VideoFinder(ids)
    rest = {
        id_: e
        for e in listing.entries
        if tested and e.name not in tested and (id_ := finder.find(e.name)) and id_ in ids
    }
    return Labelled(
        examples, bool(tested), missing, videos.notes + listing.notes, _examples(videos, rest, {})
    )


def _clips(videos: VideoSet, split: int) -> Listing:
    """A clip has one class. One stretch under two labels would be learnt as rival classes."""
    listing = videos.labels.listing(videos.content_hashes, split)
    entries = [entry for entry in listing.entries if entry.label not in (UNLABELLED, BACKGROUND)]
    rows = by_recording(entries, videos.content_hashes) if any(span_of(e.name) for e in entries) else {}
    for name, own in rows.items():
        if len({e.label for e in own}) > 1 and (
            shared := mostly_shared([named_span(e.name, e.label) for e in own])
        ):
            raise ActrecError(
                f"Most of the {shared[0].label!r} at {shared[0].start:g} s in {name!r} has another label "
                "too, but a clip has one class. For actions that overlap, use `actrec extract --timeline` "
                "and `actrec train-timeline`."
            )
    return replace(listing, entries=entries)


def _locate(videos: VideoSet, entries: Iterable[Entry]) -> tuple[dict[str, Entry], tuple[str, ...]]:
    """The entry of each listed video by id, and the names that fit no usable video."""
    ids, unusable = videos.content_hashes, videos.unusable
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
    videos.labels.refuse_missing(absent, ids, bool(found))
    if not found:
        raise ActrecError("There are no usable labelled videos. Check the videos, and the labels' paths.")
    return found, tuple(
        sorted(absent if videos.labels.path else (id_ for id_ in unusable if not span_of(id_)))
    )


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
    videos: VideoSet, found: dict[str, Entry], copies: Mapping[str, str], side: Side | None = None
) -> tuple[Example, ...]:
    own = {id_: entry for id_, entry in sorted(found.items()) if side in (None, entry.side)}
    groups = {id_: entry.group or source_of(id_) for id_, entry in own.items()}
    known = {id_: videos.fingerprints[id_] for id_ in own if not groups[id_] and id_ in videos.fingerprints}
    seen = (
        dict(zip(known, looks([one.pictures[_SEEN] for one in known.values()]), strict=True)) if known else {}
    )
    return tuple(
        Example(
            id_,
            entry.label,
            groups[id_] or recording_of(id_),
            videos.content_hashes[id_],
            copies.get(id_, ""),
            seen.get(id_),
        )
        for id_, entry in own.items()
    )


def _split_notes(listing: Listing, parts: Split, cut_test: bool) -> Iterator[str]:
    train, val, test = parts.train, parts.val, parts.test
    if listing.fixes_test and not listing.gives("test"):
        yield "The labels call every video 'train', so none is taken for testing."
    elif cut_test and not test:
        yield "No video is tested: holding out any whole group would leave a class with nothing to train on."
    elif cut_test and listing.names_sides:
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
