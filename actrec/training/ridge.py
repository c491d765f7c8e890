"""Kernel ridge regression onto the classes: a linear classifier that takes no training loop."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MOST_VIDEOS = 4096


def evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


def unit_rows(embeddings_ND: np.ndarray, origin: np.ndarray) -> np.ndarray:
    centred = (embeddings_ND - origin).astype(np.float32)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)


def targets(labels: np.ndarray, classes: int) -> Tensor:
    return F.one_hot(torch.from_numpy(labels), classes).double() - 1 / classes


def ridge_scores(
    known_ND: np.ndarray, labels: np.ndarray, new_MD: np.ndarray, classes: int, penalty: float
) -> np.ndarray:
    """About 1 for a row's class and 0 for the others. The rows are centred, and about 1 long."""
    known, new, wanted = torch.from_numpy(known_ND), torch.from_numpy(new_MD), targets(labels, classes)
    weights = known.T @ solve(known @ known.T, wanted - wanted.mean(0), penalty).to(known.dtype)
    return (new @ weights + wanted.mean(0) + 1 / classes).numpy()


def solve(kernel_NN: Tensor, targets_NC: Tensor, penalty: float) -> Tensor:
    """Each training video's weight for each class."""
    system = kernel_NN.double() + penalty * torch.eye(len(kernel_NN))
    return torch.cholesky_solve(targets_NC, torch.linalg.cholesky(system))
