"""What a model's answer is worth: calibrated probabilities, and whether a video is like its training videos.

Axes: N videos, C classes, D channels.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import save
from torch import nn

from actrec.errors import ActrecError
from actrec.files import publishing
from actrec.pretrained.weights import read_state
from actrec.training.novelty import Prototypes

_TEMPERATURES = 2 ** np.linspace(-7, 5, 385)
_USUAL_VIDEOS = 150


def tempered(probabilities_NC: np.ndarray, temperature: float) -> np.ndarray:
    logs = np.log(probabilities_NC.astype(float).clip(1e-38))
    shares = np.exp((logs - logs.max(1, keepdims=True)) / temperature)
    return shares / shares.sum(1, keepdims=True)


def fit_temperature(probabilities_NC: np.ndarray, labels: np.ndarray, usual: float | None = None) -> float:
    """That at which mean confidence equals accuracy (Clarte et al., 2023), by Laplace's rule of succession.

    Unlike the likeliest one, it stays finite where all answers are right, and wrong labels do not sway it.
    A few dozen videos tell the accuracy only to ten points, so where the recipe has a `usual` temperature,
    the confidence at that counts as further videos.
    """
    right, count = (probabilities_NC.argmax(1) == labels).sum() + 1, len(labels) + 2
    if usual:
        right, count = (
            right + _USUAL_VIDEOS * tempered(probabilities_NC, usual).max(1).mean(),
            count + _USUAL_VIDEOS,
        )
    accuracy = right / count
    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:
        middle = (low + high) // 2
        sure = tempered(probabilities_NC, _TEMPERATURES[middle]).max(1).mean() > accuracy
        low, high = (middle + 1, high) if sure else (low, middle)
    return float(_TEMPERATURES[low])


def temper(model: nn.Module, temperature: float) -> None:
    """From now on, the model's logits are divided by it. It becomes the model's `temperature`."""
    vars(model)["temperature"] = temperature
    model.register_forward_hook(lambda _, inputs, logits: logits.float() / temperature)


@dataclass(frozen=True, kw_only=True)
class Calibration:
    temperature: float
    prototypes: Prototypes
    threshold: float
    """The distance from the prototypes beyond which a video is unknown."""

    def novelty(self, embeddings_ND: np.ndarray) -> np.ndarray:
        if embeddings_ND.shape[1:] != self.prototypes.mean_D.shape:
            raise ActrecError("The run's calibration is of another model. Restore the run.")
        return self.prototypes.distances(embeddings_ND) - self.threshold

    def write(self, path: Path) -> None:
        scalars = {"temperature": torch.tensor(self.temperature), "threshold": torch.tensor(self.threshold)}
        with publishing(path) as file:
            file.write(save(scalars | vars(self.prototypes)))

    @classmethod
    def read(cls, path: Path) -> Self:
        parts = {name: tensor.float() for name, tensor in read_state(path).items()}
        with suppress(KeyError, TypeError, IndexError, RuntimeError):
            temperature, threshold = (parts.pop(name).item() for name in ("temperature", "threshold"))
            found = cls(temperature=temperature, prototypes=Prototypes(**parts), threshold=threshold)
            if 0 < temperature < np.inf and np.isfinite(found.novelty(parts["mean_D"][None].numpy())).all():
                return found
        raise ActrecError(f"{path} is damaged. Restore the run, or train it again into a new --out.")
