"""Telling which clips look alike, as those filmed in one place do, where the labels give no groups."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from actrec.datasets.copies.fingerprints import colour_cells

# Histogram bins. Those of chroma are narrow near grey, where most walls and floors lie.
_LUMA_BINS, _CHROMA_BINS = np.linspace(20, 230, 4, dtype="f4"), np.linspace(-3, 3, 9, dtype="f4")
_LAYOUT_WEIGHT = 0.35
# A set of clips stays whole if its spread and its share of any class are under these. For a place, the spread
# is against that of the smallest set around it that is too large, and for a scene against its class's.
_PLACE, _SCENE = (0.3, 0.8), (0.7, 0.5)
_MOST_LINKED = 2000
_SAME_PLACE = 0.4  # Unrelated clips are about 1.1 apart.


def looks(fingerprints: Sequence[np.ndarray]) -> np.ndarray:
    """A vector for each, from any number of its frames.

    Its colour histogram lasts when the camera moves, and its median frame tells dark or grey rooms apart.
    """
    return np.concatenate([_looks(np.stack(batch)) for batch in batched(fingerprints, 512, strict=False)])


def _looks(fingerprints: np.ndarray) -> np.ndarray:
    luma, (y, cb, cr) = colour_cells(fingerprints)
    cb, cr = (_shares(np.arcsinh(plane / 4), _CHROMA_BINS) for plane in (cb, cr))
    colours = _shares(y, _LUMA_BINS).mT @ (cb[..., None] * cr[..., None, :]).reshape(*y.shape, -1)
    layout = np.median(luma, 1)
    layout -= layout.mean(1, keepdims=True)
    layout /= np.hypot(np.linalg.norm(layout, axis=1, keepdims=True), 1)
    return np.hstack([np.sqrt(colours.reshape(len(y), -1) / y.shape[1]), _LAYOUT_WEIGHT * layout])


def _shares(values: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Each value spread over the nearest bins."""
    distances = ((values[..., None] - bins) / (bins[1] - bins[0])) ** 2
    weights = np.exp(-2 * np.minimum(distances - distances.min(-1, keepdims=True), 10))
    return weights / weights.sum(-1, keepdims=True)


def count_alike(new: np.ndarray, known: np.ndarray) -> int:
    """How many of the `new` looks are of a place among those `known`."""
    from sklearn.metrics import pairwise_distances_argmin_min

    return int((pairwise_distances_argmin_min(new, known)[1] < _SAME_PLACE).sum())


def look_alikes(vectors: np.ndarray, labels: Sequence[str], share: float) -> tuple[list[int], list[int]]:
    """For each of the `looks`, the number of its set, which is held out whole, and that of its place.

    Clips of one place are joined first, across classes. Each class is then cut into sets of at most `share`
    of it, but not through a scene. No set holds nearly all of a class, so one camera still splits.
    """
    classes = np.unique_inverse(labels).inverse_indices
    places = _cut(vectors, classes, np.ones(len(classes)), 0, *_PLACE)
    centres, sizes = np.stack([vectors[rows].mean(0) for rows in places]), np.array([*map(len, places)])
    commonest = np.array([np.bincount(classes[rows]).argmax() for rows in places])
    sets, place_of = np.empty(len(places), int), np.empty(len(labels), int)
    for number, rows in enumerate(places):
        place_of[rows] = number
    for label in np.unique(commonest):
        own = np.flatnonzero(commonest == label)
        for rows in _cut(centres[own], commonest[own], sizes[own], share, *_SCENE):
            sets[own[rows]] = own[rows[0]]
    return sets[place_of].tolist(), place_of.tolist()


def _cut(
    vectors: np.ndarray, classes: np.ndarray, sizes: np.ndarray, share: float, tight: float, most: float
) -> list[np.ndarray]:
    """The rows of each set, down Ward's tree. Among very many, most rows just join the nearest set."""
    from scipy.cluster.hierarchy import linkage, to_tree  # Slow to import, and `extract` never needs them.
    from sklearn.metrics import euclidean_distances, pairwise_distances_argmin

    if len(vectors) == 1:
        return [np.array([0])]
    chosen = np.sort(np.random.default_rng(0).permutation(len(vectors))[:_MOST_LINKED])
    sample, classes, sizes = vectors[chosen], classes[chosen], sizes[chosen]
    totals, distances = (
        np.bincount(classes, sizes),
        euclidean_distances(sample)[np.triu_indices(len(sample), 1)],
    )
    nodes, sets = [(to_tree(linkage(distances, "ward")), 0.0)], []
    while nodes:
        node, around = nodes.pop()
        rows = np.array(node.pre_order())
        size = (np.bincount(classes[rows], sizes[rows], len(totals)) / totals.clip(1)).max()
        spread = sample[rows].var(0).sum()
        if node.is_leaf() or size <= share or (spread < tight * around and size <= most):
            sets.append(rows)
        else:
            nodes += [(child, spread if size > _PLACE[1] else around) for child in (node.left, node.right)]
    if len(sample) == len(vectors):
        return sets
    nearest = pairwise_distances_argmin(vectors, np.stack([sample[rows].mean(0) for rows in sets]))
    return [np.flatnonzero(nearest == number) for number in np.unique(nearest)]
