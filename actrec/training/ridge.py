"""Kernel ridge regression onto the classes: a linear classifier that takes no training loop."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


def targets(labels: np.ndarray, classes: int) -> Tensor:
    return F.one_hot(torch.from_numpy(labels), classes).double() - 1 / classes


def solve(kernel_NN: Tensor, targets_NC: Tensor, penalty: float) -> Tensor:
    """Each training video's weight for each class."""
    system = kernel_NN.double() + penalty * torch.eye(len(kernel_NN))
    return torch.cholesky_solve(targets_NC, torch.linalg.cholesky(system))
