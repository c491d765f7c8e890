"""How unlike its training videos a video is. Axes: N videos, C classes, K directions, D channels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actrec.datasets import Example, fold_masks
from actrec.runtime.hardware import choose_hardware, seeded
from actrec.training.ridge import unit_rows

_DIRECTIONS = 128
_PRIOR = 2.0  # A direction is halved once the videos' squares along it add up to three times this.
_LENGTH_SHARE = 0.25
_FOLDS = 5
_FALSE_ALARMS = 0.05


@dataclass(frozen=True, kw_only=True)
class Prototypes:
    """Each class's mean embedding, with the directions in which a class's own videos differ turned down."""

    mean_D: Tensor
    directions_KD: Tensor
    prototypes_CD: Tensor

    @classmethod
    def fit(cls, embeddings_ND: np.ndarray, labels: np.ndarray) -> Self:
        rows_ND = torch.from_numpy(unit_rows(embeddings_ND, mean_D := embeddings_ND.mean(0)))
        classes, places = torch.from_numpy(labels).unique(return_inverse=True)
        means_CD = torch.stack([rows_ND[places == place].mean(0) for place in range(len(classes))])
        within_ND = rows_ND - means_CD[places]
        with seeded(choose_hardware("cpu"), 0):
            _, sizes_K, axes_DK = torch.svd_lowrank(within_ND, min(_DIRECTIONS, *within_ND.shape))
        removed_K = 1 - (_PRIOR / (_PRIOR + sizes_K**2)).sqrt()
        directions_KD = (axes_DK * removed_K.sqrt()).T.contiguous()
        prototypes_CD = _damped(means_CD, directions_KD)
        return cls(mean_D=torch.from_numpy(mean_D), directions_KD=directions_KD, prototypes_CD=prototypes_CD)

    def distances(self, embeddings_ND: np.ndarray) -> np.ndarray:
        """The cosine distance to the nearest prototype, and more for a video far from the mean of all."""
        centred_ND = torch.from_numpy(embeddings_ND) - self.mean_D
        cosines_N = (_damped(centred_ND, self.directions_KD) @ self.prototypes_CD.T).amax(1)
        return (1 - cosines_N + _LENGTH_SHARE * centred_ND.norm(dim=1).clamp(1e-12).log()).numpy()


def _damped(rows_ND: Tensor, directions_KD: Tensor) -> Tensor:
    return F.normalize(rows_ND - rows_ND @ directions_KD.T @ directions_KD)


def unusual_distance(
    embeddings_ND: np.ndarray, labels: np.ndarray, examples: Sequence[Example], held: Collection[str]
) -> float:
    """That which one in twenty of the `held` videos exceed, from prototypes that lack their groups.

    Without any, all videos stand for new ones. One whose class has no other group counts only if all are so.
    """
    counted_N = np.array([example.id in held for example in examples])
    counted_N |= ~counted_N.any()
    distances_N, (folds, is_known_N) = np.zeros(len(examples)), fold_masks(examples, _FOLDS)
    for own_N in folds:
        rest_N = ~own_N | own_N.all()
        prototypes = Prototypes.fit(embeddings_ND[rest_N], labels[rest_N])
        distances_N[own_N] = prototypes.distances(embeddings_ND[own_N])
    fair_N = counted_N & is_known_N
    return float(np.quantile(distances_N[fair_N if fair_N.any() else counted_N], 1 - _FALSE_ALARMS))
