"""Stratified hold-outs and folds that keep related videos together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from actrec.datasets.looks import count_alike, look_alikes
from actrec.errors import ActrecError
from actrec.segments import file_hash

# Passes of `_take`, as the part of a cluster that must lie within its classes' share. Small classes round
# down to nothing in the first two, so the last fills up the whole from classes that are below their share.
# Hold-outs skip the first, which would keep large groups out of every test.
_FITS, _NEARER, _FILL = 1.0, 0.5, 0.0


@dataclass(frozen=True)
class Example:
    """A labelled video. Videos that share a group, a file's content or a set of near-copies are related.

    `copy_of` is the id that stands for the video's set of near-copies, and is empty where it has none.
    `look` is only for a video whose group is unknown, which is held out with those that look like it.
    Once held out, `place` is an id that stands for those of its place, which then count as related too.
    """

    id: str
    label: str
    group: str
    content_hash: str
    copy_of: str = ""
    look: np.ndarray | None = field(default=None, compare=False, repr=False)
    place: str = field(default="", compare=False)


class _Cluster:
    """Videos that are related, directly or through others."""

    def __init__(self, examples: list[Example]) -> None:
        self.examples = examples
        self.counts = sorted(Counter(example.label for example in examples).items())
        first = min(example.id for example in examples)
        self.rank = hashlib.sha256(first.encode(errors="surrogatepass")).digest()


def hold_out(
    examples: Sequence[Example], share: float, turn: int = 1, apart_from: Sequence[Example] = ()
) -> tuple[tuple[Example, ...], tuple[Example, ...]]:
    """The examples that are kept, and about `share` of each class that is held out.

    Each turn prefers the videos that earlier turns held out least. Nothing related to `apart_from` is held
    out, and neither are the last videos of a class.
    """
    totals = Counter(example.label for example in examples)
    barred = {example.id for example in apart_from}
    clusters = [
        cluster
        for cluster in _clusters([*examples, *apart_from], share, barred)
        if barred.isdisjoint(example.id for example in cluster.examples)
    ]
    uses: Counter[_Cluster] = Counter()
    for _ in range(turn):
        fresh_first = sorted(clusters, key=uses.__getitem__)
        taken = _take(fresh_first, totals, share, (_NEARER, _FILL), spare=1)
        taken += _for_classes_left_out(fresh_first, taken, totals, share)
        uses.update(taken)
    held = _members(taken)
    held_ids = {example.id for example in held}
    return tuple(example for example in examples if example.id not in held_ids), held


def group_folds(examples: Sequence[Example], folds: int) -> list[tuple[Example, ...]]:
    """Stratified folds of whole groups. None is empty, so there are fewer where groups are too few."""
    if folds < 2:
        raise ActrecError(f"Cannot cross-validate with {folds} folds. Ask for 2 or more.")
    rest = sorted(_clusters(examples, 1 / folds), key=lambda cluster: -len(cluster.examples))
    result = []
    for left in range(min(folds, len(rest)), 0, -1):
        totals = Counter(example.label for cluster in rest for example in cluster.examples)
        taken = set(_take(rest, totals, 1 / left, (_FITS, _NEARER, _FILL), spare=0)[: len(rest) - left + 1])
        result.append(_members(taken))
        rest = [cluster for cluster in rest if cluster not in taken]
    return result


def fold_masks(examples: Sequence[Example], folds: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Which examples are in each of the `group_folds`, and which are of a class that another fold has too."""
    masks = [np.array([e in fold for e in examples]) for fold in map(set, group_folds(examples, folds))]
    alone = set(unlearnable((compress(examples, ~own), compress(examples, own)) for own in masks))
    return masks, np.array([example not in alone for example in examples])


def unlearnable(cuts: Iterable[tuple[Iterable[Example], Iterable[Example]]]) -> list[Example]:
    """The held-out examples whose class is missing from those that are kept."""
    labels = (({example.label for example in kept}, held) for kept, held in cuts)
    return [example for kept, held in labels for example in held if example.label not in kept]


def cluster_numbers(examples: Sequence[Example]) -> list[int]:
    """A number for each example, from 0 up, that is the same for those related directly or through others."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and `extract` never needs it.

    related = DisjointSet(range(len(examples)))
    firsts: dict[tuple[int, str], int] = {}
    for index, example in enumerate(examples):
        marks = example.group.casefold(), file_hash(example.content_hash), example.copy_of or example.id
        for mark in enumerate([*marks, example.place or example.id]):
            if (first := firsts.setdefault(mark, index)) != index:
                related.merge(first, index)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(related[index], len(numbers)) for index in range(len(examples))]


def in_trained_places(train: Sequence[Example], held: Sequence[Example]) -> int:
    """How many of the held-out videos without a group look just like a training video of their class."""
    by_class = defaultdict[str, tuple[list[np.ndarray], list[np.ndarray]]](lambda: ([], []))
    for side, examples in enumerate([train, held]):
        for example in examples:
            if example.look is not None:
                by_class[example.label][side].append(example.look)
    return sum(
        count_alike(np.stack(new), np.stack(known)) for known, new in by_class.values() if known and new
    )


def _clusters(examples: Sequence[Example], share: float, barred: Collection[str] = ()) -> list[_Cluster]:
    """In an order that looks random and depends only on the ids. Look-alikes suit a part of this `share`."""
    related = _gathered(cluster_numbers(examples), ([example] for example in examples))
    clusters, ungrouped, looks = [], [], []
    for cluster in related:
        own = [e.look for e in cluster.examples if e.look is not None and e.id not in barred]
        if len(own) == len(cluster.examples):
            ungrouped.append(cluster)
            looks += own
        else:
            clusters.append(cluster)
    if ungrouped:
        sizes = np.array([len(cluster.examples) for cluster in ungrouped])
        means = np.add.reduceat(np.stack(looks), sizes.cumsum() - sizes) / sizes[:, None].astype(np.float32)
        commonest = [max(cluster.counts, key=lambda count: count[1])[0] for cluster in ungrouped]
        sets, places = look_alikes(means, commonest, share)
        names = {place: cluster.examples[0].id for place, cluster in zip(places, ungrouped, strict=True)}
        placed = (
            [replace(e, place=names[at]) for e in c.examples] for at, c in zip(places, ungrouped, strict=True)
        )
        clusters += _gathered(sets, placed)
    return sorted(clusters, key=lambda cluster: cluster.rank)


def _gathered(numbers: Iterable[int], parts: Iterable[list[Example]]) -> list[_Cluster]:
    members = defaultdict[int, list[Example]](list)
    for number, part in zip(numbers, parts, strict=True):
        members[number] += part
    return [*map(_Cluster, members.values())]


def _for_classes_left_out(
    clusters: list[_Cluster], taken: list[_Cluster], totals: Counter[str], share: float
) -> list[_Cluster]:
    """A class filmed in two or three places has no set of look-alikes as small as its share. It gives one."""
    held, more = Counter(example.label for cluster in taken for example in cluster.examples), []
    for cluster in clusters:
        needed = any(not held[label] and totals[label] * share >= 1 for label, _ in cluster.counts)
        if (
            cluster.examples[0].place
            and needed
            and all(held[label] + n <= 0.6 * totals[label] for label, n in cluster.counts)
        ):
            more.append(cluster)
            held.update(dict(cluster.counts))
    return more


def _take(
    clusters: list[_Cluster], totals: Counter[str], share: float, passes: Sequence[float], *, spare: int
) -> list[_Cluster]:
    """Clusters that hold about `share` of each class's total and leave at least `spare` videos of it."""
    taken: dict[_Cluster, None] = {}
    have = dict.fromkeys(totals, 0)
    short = share * totals.total()
    for within in passes:
        for cluster in clusters:
            size = len(cluster.examples)
            if cluster in taken or (within == _FILL and taken and size >= 2 * short):
                continue
            excess = sum(
                n * ((have[label] + within * n) / totals[label] - share) for label, n in cluster.counts
            )
            if excess < 0 and all(have[label] + n + spare <= totals[label] for label, n in cluster.counts):
                taken[cluster] = None
                short -= size
                for label, n in cluster.counts:
                    have[label] += n
    return list(taken)


def _members(clusters: Iterable[_Cluster]) -> tuple[Example, ...]:
    return tuple(sorted((e for cluster in clusters for e in cluster.examples), key=lambda e: e.id))
