"""Near neighbours among millions of points, from a random projection tree."""

from collections.abc import Iterator

import numpy as np

_LEAF = 512


def nearest_of_another_kind(
    points: np.ndarray, kinds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the nearest in its leaf whose kind differs, and their squared distance or infinity."""
    nearest, least = np.zeros(len(points), np.intp), np.zeros(len(points), np.float32)
    for rows in _leaves(points, np.arange(len(points)), rng):
        leaf = points[rows].astype(np.float32)
        leaf -= leaf.mean(0)
        squares = np.vecdot(leaf, leaf)
        distances = leaf @ (-2 * leaf.T)
        distances += squares
        own = kinds[rows]
        distances[own[:, None] == own] = np.inf
        columns = distances.argmin(1)
        nearest[rows], least[rows] = rows[columns], distances[np.arange(len(rows)), columns] + squares
    return nearest, least.clip(0)


def _leaves(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF:
        yield rows
        return
    # A step of power iteration turns the cut across a wide direction, where it parts fewer neighbours.
    sample = points[rng.choice(rows, 32)].astype(np.float32)
    sample -= sample.mean(0)
    direction = sample.T @ (sample @ (sample[0] - sample[1]))
    blocks = np.array_split(rows, len(rows) // 8192 + 1)
    heights = np.concatenate([points.take(block, 0).astype(np.float32) @ direction for block in blocks])
    middle = len(rows) // 2
    for half in np.split(rows[heights.argpartition(middle)], [middle]):
        yield from _leaves(points, half, rng)
