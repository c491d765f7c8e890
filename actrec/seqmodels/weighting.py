"""How much each stream counts: a prior, and what folds of held-out videos make of it. Axes: N videos."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actrec.features import Spec
from actrec.seqmodels.shortcut import Shortcut
from actrec.training.ridge import solve, targets

type Weights = dict[str, float]

_OVER_TIME = 1.0, 1.0, 0.7  # The shares of a stream's mean, maximum and trend. A covariance has 1.
_FACTORS = 1 / 16, 1 / 4, 4, 16
_COST = 0.01  # In mean log loss, of a factor of 4 from the prior. It keeps noise from moving the weights.
_PENALTY = 0.2
_TEMPERATURES = 2 ** -torch.arange(0, 4.6, 0.25)


@dataclass(frozen=True)
class Block:
    """Some columns of the shortcut's summary, and their share of one weight."""

    weight: str
    columns: slice
    share: float


def prior_weights(streams: Sequence[Spec]) -> Weights:
    """A cube has one weight for what is in it, which is mostly scenery, and one for its drift."""
    has_steps = any(spec.kind == "motion" and spec.steps > 1 for spec in streams)
    weights = {}
    for spec in streams:
        weights[spec.key] = 1.5 if spec.steps > 1 else 1.0
        if spec.kind == "appearance":
            weights |= {spec.key: 0.2 if has_steps else 1.5, drift_of(spec): 1.0}
    return _normalised(weights)


def drift_of(cube: Spec) -> str:
    return f"{cube.key} drift"


def blocks_of(streams: Sequence[Spec], shortcut: Shortcut) -> list[Block]:
    """Those that say something. A stream without steps has only a mean."""
    *starts, channels = accumulate((spec.shape[-1] for spec in streams), initial=0)
    end = shortcut.linear.in_features - len(shortcut.pairs)
    timed = [spec for spec in streams if spec.steps > 1]
    blocks = []
    for spec, start in zip(streams, starts, strict=True):
        shares = list(_OVER_TIME[: None if spec in timed else 1])
        firsts = [start + number * channels for number in range(len(shares))]
        columns = [slice(first, first + spec.shape[-1]) for first in firsts]
        if spec == next((s for s in timed if s.kind == "motion"), timed and timed[0]):
            shares, columns = [*shares, 1], [*columns, slice(end, shortcut.linear.in_features)]
        blocks += [
            Block(spec.key, part, share / sum(shares)) for part, share in zip(columns, shares, strict=True)
        ]
        if spec.kind == "appearance":
            blocks.append(Block(drift_of(spec), slice(3 * channels, end), 1))
    return blocks


def emphasis(blocks: Sequence[Block], weights: Mapping[str, float], width: int) -> Tensor:
    """What to multiply each standardised column by, so that their variances add up to the weights."""
    factors = torch.zeros(width)
    for block in blocks:
        factors[block.columns] = math.sqrt(weights[block.weight] * block.share / len(factors[block.columns]))
    return factors


def choose_weights(
    summary_NX: Tensor,
    labels: np.ndarray,
    folds: Sequence[np.ndarray],
    blocks: Sequence[Block],
    prior: Weights,
) -> Weights:
    """By the log loss of a ridge regression on each fold's rows, when it is fitted to all other rows."""
    kernels = dict.fromkeys(prior, torch.zeros(()))
    for block in blocks:
        part = summary_NX[:, block.columns]
        kernels[block.weight] = kernels[block.weight] + part @ part.T * (block.share / part.shape[1])
    wanted, truth = targets(labels, labels.max() + 1), torch.from_numpy(labels[np.concatenate(folds)])
    splits = [(np.setdiff1d(np.arange(len(labels)), fold), fold) for fold in folds]

    def weighted(factors: Weights) -> Weights:
        return _normalised({name: prior[name] * factors[name] for name in prior})

    def loss(factors: Weights) -> float:
        # The constant gives the regression an intercept.
        kernel = (
            torch.stack([share * kernels[name] for name, share in weighted(factors).items()]).sum(0).double()
            + 10
        )
        scores = torch.cat(
            [
                kernel[fold][:, rest] @ solve(kernel[rest][:, rest], wanted[rest], _PENALTY)
                for rest, fold in splits
            ]
        )
        fit = min(float(F.cross_entropy(scores / temperature, truth)) for temperature in _TEMPERATURES)
        return fit + _COST * sum(math.log(factor, 4) ** 2 for factor in factors.values())

    best = dict.fromkeys(prior, 1.0)
    least = loss(best)
    while True:
        trials = [
            best | {name: factor} for name in prior for factor in (1, *_FACTORS) if factor != best[name]
        ]
        found, trial = min(zip(map(loss, trials), trials, strict=True), key=lambda pair: pair[0])
        if not found < least:
            return weighted(best)
        least, best = found, trial


def _normalised(weights: Weights) -> Weights:
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}
