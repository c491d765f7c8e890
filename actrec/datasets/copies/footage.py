"""Whether two fingerprints show the same footage. The limits were set by `benchmarks.copies --tuning`."""

# Axes: P pairs, H guesses at the alignment, T the 16 moments, Q moments and the quarters between, C cells.
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from actrec.datasets.copies.fingerprints import STEPS, between_bars, black_bars, details

_QUARTERS = np.arange(4 * STEPS - 3)
_BLEND_QT = np.maximum(1 - abs(_QUARTERS[:, None] / 4 - np.arange(STEPS)), 0).astype(np.float32)
_BEND_TT = np.pad(np.diff(np.eye(STEPS, dtype=np.float32), 2, axis=0) / 2, [(1, 1), (0, 0)], "edge")
_SLACK = np.arange(-2, 3)  # in quarters: motion is uneven, and another frame rate shows other instants
_OVERHANG = 0.2  # the share of the shorter video that may lie outside the longer
_NOISE = 0.3  # of a cell, in grey levels


class Match(IntEnum):
    NONE = 0
    STILL = 1  # the same picture and length, with too little motion to tell a copy from another take
    MOVING = 2


class Misfit(NamedTuple):
    """Of each pair, once aligned. All but `worst` are ratios of squares."""

    scene: np.ndarray  # the lasting difference, against the picture
    motion: np.ndarray  # the difference where the picture moves, against that motion
    closest: np.ndarray  # the difference of the three best frames, against that from their video's others
    typical: np.ndarray  # a typical frame's difference, against the error of interpolating its own video
    frames: np.ndarray  # the whole difference, against the picture
    worst: np.ndarray  # the largest difference in any cell, in units of contrast


def compare(a: np.ndarray, b: np.ndarray, seconds_a: np.ndarray, seconds_b: np.ndarray) -> np.ndarray:
    """The `Match` of each pair of fingerprints (P, T, C), of which `a` lasts at least as long as `b`."""
    shares, same_length = seconds_b / seconds_a, seconds_a - seconds_b < 0.1
    matches = _judge(misfit(a, b, shares), same_length)
    bars_a, bars_b = black_bars(a), black_bars(b)
    differ = abs(bars_a - bars_b) > 0.04
    # Dark edges can pass for bars, so the two directions are also tried one at a time.
    for axes in np.array([[True, False], [False, True], [True, True]]):
        if (boxed := differ[:, axes].all(1) & (matches == Match.NONE)).any():
            inner_a = between_bars(a[boxed], bars_a[boxed] * axes)
            inner_b = between_bars(b[boxed], bars_b[boxed] * axes)
            matches[boxed] = _judge(misfit(inner_a, inner_b, shares[boxed]), same_length[boxed])
    return matches


def _judge(fit: Misfit, same_length: np.ndarray) -> np.ndarray:
    # Fast motion cannot be interpolated, but then some frames of a copy nearly coincide with the original's.
    coincide = (fit.motion * fit.closest < 0.02) & (fit.typical < 0.33)
    # Untrimmed videos were sampled at nearly the same instants, and have less excuse.
    limit = np.where(coincide, np.where(same_length, 0.15, 0.5), 0.08)
    moving = (fit.scene < 0.15) & (fit.motion < limit)
    still = same_length & (fit.frames < 0.01) & (fit.worst < 0.12)
    return np.select([moving, still], [Match.MOVING, Match.STILL], Match.NONE)


def misfit(longer: np.ndarray, shorter: np.ndarray, shares: np.ndarray) -> Misfit:
    """How ill each shorter video fits its best place in the longer, of whose length it has `shares`."""
    (a_PTC, contrast), (b_PTC, _) = details(longer), details(shorter)
    cells = a_PTC.shape[-1]
    noise_P1 = (_NOISE / contrast[:, None]) ** 2
    gram_PTT = a_PTC @ a_PTC.mT
    quarters_PT, shared_PT = _align(gram_PTT, b_PTC @ a_PTC.mT, np.vecdot(b_PTC, b_PTC), shares)
    a_PTC = _BLEND_QT[quarters_PT] @ a_PTC
    weights_P1T = (shared_PT / shared_PT.sum(1, keepdims=True)).astype(np.float32)[:, None]

    def mean(values_PTC: np.ndarray) -> np.ndarray:
        return (weights_P1T @ values_PTC)[:, 0]

    errors_PTC, mean_a, mean_b = (a_PTC - b_PTC) ** 2, mean(a_PTC), mean(b_PTC)
    errors_PC, squares_PC = mean(errors_PTC), mean(a_PTC**2 + b_PTC**2)
    motion_PC = np.maximum(squares_PC - mean_a**2 - mean_b**2, 0)
    moves_PC = motion_PC / (motion_PC + 20 * noise_P1)
    # With the noise added above the line, blank and motionless videos fit nothing.
    picture, floor = squares_PC.sum(1) / 2 + 1e-12, noise_P1[:, 0]
    errors_PT, steps_PT = errors_PTC.mean(2), (quarters_PT + 2) // 4
    bends_PT = np.take_along_axis(np.vecdot(_BEND_TT @ gram_PTT, _BEND_TT).clip(0) / cells, steps_PT, 1)
    # Each frame of the longer video counts once, however many of the shorter's fall beside it.
    beside_PTT = shared_PT[..., None] & (steps_PT[..., None] == np.arange(STEPS))
    least_PT = np.where(beside_PTT, errors_PT[..., None], np.inf).min(1)
    ratios_PT = (least_PT + noise_P1) / (distinctness(gram_PTT) / cells + noise_P1)
    return Misfit(
        scene=(((mean_a - mean_b) ** 2).sum(1) + floor) / picture,
        motion=(np.vecdot(errors_PC, moves_PC) + 10 * floor) / (np.vecdot(motion_PC, moves_PC) + 1e-12),
        closest=np.sort(ratios_PT)[:, :3].mean(1),
        typical=np.exp(np.vecdot(weights_P1T[:, 0], np.log((errors_PT + noise_P1) / (bends_PT + noise_P1)))),
        frames=(errors_PC.sum(1) + cells * floor) / picture,
        worst=np.sqrt(errors_PTC.max((1, 2))),
    )


def distinctness(gram: np.ndarray) -> np.ndarray:
    """Each frame's squared distance from the nearest other, given their inner products (P, T, T)."""
    squares = gram.diagonal(0, 1, 2)
    distances = squares[:, None] + squares[..., None] - 2 * gram
    return np.where(np.eye(STEPS, dtype=bool), np.inf, distances).min(2).clip(0)


def _align(
    gram_PTT: np.ndarray, cross_PTT: np.ndarray, squares_PT: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of the shorter video: its place in the longer in quarters, and whether it has one."""
    distances_PTQ = (
        squares_PT[..., None]
        - 2 * cross_PTT @ _BLEND_QT.T
        + np.vecdot(_BLEND_QT @ gram_PTT, _BLEND_QT)[:, None]
    )
    near = (_QUARTERS + _SLACK[:, None]).clip(0, _QUARTERS[-1])
    least_PTQ = distances_PTQ[..., near].min(2)

    moments = (np.arange(STEPS) + 0.5) / STEPS
    starts_PH = np.linspace(-_OVERHANG * shares, 1 - (1 - _OVERHANG) * shares, 48, axis=1)
    places_PHT = starts_PH[..., None] + shares[:, None, None] * moments
    # One guess ignores the lengths, which are wrong where a frame rate was assumed or changed.
    places_PHT = np.concatenate([np.broadcast_to(moments, (len(shares), 1, STEPS)), places_PHT], 1)
    shared_PHT = (places_PHT > 0) & (places_PHT < 1)
    quarters_PHT = (places_PHT * 4 * STEPS - 1.5).astype(int).clip(0, _QUARTERS[-1])
    pairs, steps = np.arange(len(shares)), np.arange(STEPS)
    costs_PH = (least_PTQ[pairs[:, None, None], steps, quarters_PHT] * shared_PHT).sum(2)
    # Squaring the count keeps a guess from winning only by leaving frames out.
    best = (costs_PH / shared_PHT.sum(2) ** 2).argmin(1)

    choices = near.T[quarters_PHT[pairs, best]]
    chosen = np.take_along_axis(distances_PTQ, choices, 2).argmin(2, keepdims=True)
    return np.take_along_axis(choices, chosen, 2)[..., 0], shared_PHT[pairs, best]
