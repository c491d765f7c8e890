"""Stratified hold-outs and folds that keep related videos together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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
    """

    id: str
    label: str
    group: str
    content_hash: str
    copy_of: str = ""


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
        for cluster in _clusters([*examples, *apart_from])
        if barred.isdisjoint(example.id for example in cluster.examples)
    ]
    uses: Counter[_Cluster] = Counter()
    for _ in range(turn):
        taken = _take(sorted(clusters, key=uses.__getitem__), totals, share, (_NEARER, _FILL), spare=1)
        uses.update(taken)
    held = _members(taken)
    held_ids = {example.id for example in held}
    return tuple(example for example in examples if example.id not in held_ids), held


def group_folds(examples: Sequence[Example], folds: int) -> list[tuple[Example, ...]]:
    """Stratified folds of whole groups. None is empty, so there are fewer where groups are too few."""
    if folds < 2:
        raise ActrecError(f"Cannot cross-validate with {folds} folds. Ask for 2 or more.")
    rest = sorted(_clusters(examples), key=lambda cluster: -len(cluster.examples))
    result = []
    for left in range(min(folds, len(rest)), 0, -1):
        totals = Counter(example.label for cluster in rest for example in cluster.examples)
        taken = set(_take(rest, totals, 1 / left, (_FITS, _NEARER, _FILL), spare=0)[: len(rest) - left + 1])
        result.append(_members(taken))
        rest = [cluster for cluster in rest if cluster not in taken]
    return result


def cluster_numbers(examples: Sequence[Example]) -> list[int]:
    """A number for each example, from 0 up, that is the same for those related directly or through others."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and `extract` never needs it.

    related = DisjointSet(range(len(examples)))
    firsts: dict[tuple[int, str], int] = {}
    for index, example in enumerate(examples):
        marks = example.group.casefold(), file_hash(example.content_hash), example.copy_of or example.id
        for mark in enumerate(marks):
            if (first := firsts.setdefault(mark, index)) != index:
                related.merge(first, index)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(related[index], len(numbers)) for index in range(len(examples))]


def _clusters(examples: Sequence[Example]) -> list[_Cluster]:
    """The clusters, in an order that looks random and depends only on the ids."""
    members = defaultdict(list)
    for number, example in zip(cluster_numbers(examples), examples, strict=True):
        members[number].append(example)
    return sorted(map(_Cluster, members.values()), key=lambda cluster: cluster.rank)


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
