"""Intervals and paired tests that count both sources of noise: which videos were tested, and the seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from actrec.training.metrics import grouped_variance


@dataclass(frozen=True)
class Estimate:
    """A mean, half the width of its 95% interval, and the two-sided p-value of its being zero."""

    mean: float
    margin: float
    p: float


def estimate(values_SV: np.ndarray, groups: Sequence[int]) -> Estimate:
    """The mean of values by seed S and scored video V, such as being right, or a difference in that.

    Videos of one group succeed and fail together, so the group is the unit that was sampled.
    """
    mean, count, seeds = float(values_SV.mean()), len(set(groups)), len(values_SV)
    if count < 2:
        return Estimate(mean, math.inf, 1)
    parts = [(grouped_variance(values_SV.mean(0), groups), count - 1)]
    if seeds > 1:
        parts.append((float(values_SV.mean(1).var(ddof=1)) / seeds, seeds - 1))
    variance = sum(part for part, _ in parts)
    if variance < 1e-18:  # Every group agrees. The exact binomial bound and a sign test still apply.
        return Estimate(mean, 1 - 0.025 ** (1 / count), min(1, 2 * 0.5**count) if abs(mean) > 1e-9 else 1)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)  # Welch and Satterthwaite.
    error, t = math.sqrt(variance), stats.t(freedom)
    return Estimate(mean, float(t.ppf(0.975)) * error, 2 * float(t.sf(abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values that allow for having made all of these tests."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return list(adjusted.clip(max=1).tolist())
