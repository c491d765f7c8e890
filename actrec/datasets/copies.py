"""Find re-encoded, rescaled and trimmed copies among videos, without comparing every pair."""

import hashlib
from collections.abc import Iterator

import numpy as np

from actrec.datasets.fingerprints import FINGERPRINT_SHAPE, LUMA, fingerprint, same_footage

__all__ = ["FINGERPRINT_SHAPE", "fingerprint", "near_copies"]

_BATCH = 128


def near_copies(fingerprints: np.ndarray, seconds: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of indices whose connected components are the sets of copies."""
    if len(fingerprints) < 2:
        return []
    seconds = np.asarray(seconds, float)
    keys = [hashlib.sha256(row.tobytes()).digest() for row in fingerprints]
    order = np.array(sorted(range(len(keys)), key=lambda i: (keys[i], seconds[i])))
    points = np.stack([fingerprints[i, :, :LUMA].mean(0, np.float32) for i in order])
    pairs = order[_neighbours(points, 4)]
    found = []
    for start in range(0, len(pairs), _BATCH):
        a, b = pairs[start : start + _BATCH].T
        same = same_footage(fingerprints[a], fingerprints[b], seconds[a], seconds[b])
        found += np.sort(np.c_[a, b][same]).tolist()
    return sorted((a, b) for a, b in found)


def _neighbours(points: np.ndarray, count: int) -> np.ndarray:
    pairs = []
    for leaf in _leaves(points, np.arange(len(points)), np.random.default_rng(0)):
        near = points[leaf] - points[leaf].mean(0)
        distances = (near**2).sum(1) - 2 * near @ near.T
        np.fill_diagonal(distances, np.inf)
        for column in distances.argsort(1)[:, : min(count, len(leaf) - 1)].T:
            pairs.append(np.c_[leaf, leaf[column]])
    return np.unique(np.sort(np.concatenate(pairs)), axis=0)


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= 1024:
        yield rows
        return
    a, b = points[rng.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (a - b), kind="stable")], 2):
        yield from _leaves(points, half, rng)
