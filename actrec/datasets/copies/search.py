"""Find re-encoded, rescaled and trimmed copies among videos, without comparing every pair."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from actrec.datasets.copies.fingerprints import STEPS, black_bars, outlines
from actrec.datasets.copies.footage import Match, compare, distinctness
from actrec.datasets.copies.neighbours import nearest_of_another_kind

_BATCH = 64
_ROUNDS = 2
_MOST_STILLS = 8  # More motionless videos of one picture and length are a scene, and not copies.
_UNIT = 2**14  # the length of a point, whose coordinates are int16
_WAVES = np.cos(np.pi * np.arange(1, 4)[:, None] * (np.arange(STEPS) + 0.5) / STEPS).astype(np.float32)


class _Index(NamedTuple):
    """Points, each of one video, which are near the points of that video's copies."""

    points: np.ndarray
    videos: np.ndarray
    reach: np.ndarray  # the squared distance within which a neighbour is worth comparing
    tries: int  # the most neighbours that a video is compared with in a round


def near_copies(
    fingerprints: np.ndarray, seconds: np.ndarray, segments: Collection[int] = ()
) -> list[tuple[int, int]]:
    """Pairs of indices whose connected components are the sets of copies.

    `segments` match only by their motion: an idle one looks the same in every recording of a fixed camera.
    """
    if (count := len(fingerprints)) < 2:
        return []
    # Videos are numbered by length and content, so that the order of the rows changes nothing.
    rows = np.lexsort(
        ([hashlib.sha256(row.tobytes()).digest() for row in fingerprints], -np.asarray(seconds))
    )
    lengths = np.maximum(seconds, 1e-3)
    indexes, rng = _indexes(fingerprints, rows), np.random.default_rng(0)
    pairs, matches = np.empty((0, 2), np.intp), np.empty(0, np.intp)
    # Each search looks past the copies known so far, which may hide other copies of the same footage.
    for index in indexes * _ROUNDS:
        new = _candidates(index, _sets(pairs[matches > 0], count), rng)
        new = new[~np.isin(new @ (count, 1), pairs @ (count, 1))]
        judged = [
            compare(fingerprints[a], fingerprints[b], lengths[a], lengths[b])
            for a, b in (batch.T for batch in _batches(rows[new]))
        ]
        pairs, matches = np.concatenate([pairs, new]), np.concatenate([matches, *judged])
        matches[(matches == Match.STILL) & np.isin(rows[pairs], list(segments)).any(1)] = Match.NONE
    return sorted((a, b) for a, b in np.sort(rows[_without_scenes(pairs, matches, count)]).tolist())


def _indexes(fingerprints: np.ndarray, rows: np.ndarray) -> tuple[_Index, _Index]:
    """By the course of the motion, which a whole copy keeps, and by single frames, for trimmed ones."""
    bars = np.concatenate([black_bars(fingerprints[batch]) for batch in _batches(rows)])
    # A video with bars is entered both with and without them.
    boxed = np.flatnonzero(bars.any(1))
    videos, bars = np.r_[: len(rows), boxed], np.r_[np.zeros_like(bars), bars[boxed]]
    frames = np.empty((len(videos), STEPS, 49), np.int16)
    courses = np.empty((len(videos), len(_WAVES) * 49), np.int16)
    apart = np.empty((len(videos), STEPS), np.float32)
    for batch in _batches(np.arange(len(videos))):
        cells = outlines(fingerprints[rows[videos[batch]]], bars[batch])
        frames[batch], apart[batch] = cells * _UNIT, distinctness(cells @ cells.mT)
        course = (_WAVES @ cells).reshape(len(batch), -1)
        courses[batch] = course / (np.linalg.norm(course, axis=1, keepdims=True) + 1e-3) * _UNIT
    # A frame that its own video repeats, such as the empty scene, says little about a neighbour.
    reach = (np.minimum(2 * apart.ravel(), 0.5) + 0.005) * _UNIT**2
    return (
        _Index(courses, videos, np.full(len(videos), 0.5 * _UNIT**2), tries=1),
        _Index(frames.reshape(-1, 49), videos.repeat(STEPS), reach, tries=2),
    )


def _candidates(index: _Index, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The likeliest pairs (P, 2) of videos that are not yet in one set."""
    points, videos, reach, tries = index
    nearest, distances = nearest_of_another_kind(points, sets[videos], rng)
    near = np.flatnonzero(distances < reach)
    codes, slots = np.unique(videos[near] * len(sets) + videos[nearest[near]], return_inverse=True)
    votes = np.bincount(slots, reach[near] / (distances[near] + 0.01 * reach[near]))
    own, other = np.divmod(codes[np.lexsort((-votes, codes // len(sets)))], len(sets))
    best = np.arange(len(own)) - np.searchsorted(own, own) < tries
    return np.unique(np.sort(np.c_[own, other][best]), axis=0)


def _without_scenes(pairs: np.ndarray, matches: np.ndarray, count: int) -> np.ndarray:
    """The pairs that match, less those that join a crowd of videos by a still picture alone."""
    moving, still = pairs[matches == Match.MOVING], pairs[matches == Match.STILL]
    sets = _sets(pairs[matches > 0], count)
    _, leaders = np.unique(_sets(moving, count), return_index=True)
    crowds = np.bincount(sets[leaders]) > _MOST_STILLS
    return np.concatenate([moving, still[~crowds[sets[still[:, 0]]]]])


def _sets(pairs: np.ndarray, count: int) -> np.ndarray:
    # Slow to import, and `extract` never needs them.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)[1]


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
