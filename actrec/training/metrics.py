"""Scores of class probabilities against labels, and the contents of `metrics.json`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from actrec.datasets import Example


@dataclass(frozen=True, kw_only=True)
class Mistake:
    video: str
    true: int
    predicted: int
    probability: float


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Accuracies are fractions, and classes are numbered in the run's order.

    `confusion[true][predicted]` counts videos. `mistakes` lists them all, the most confident first.
    """

    top1: float
    videos: int
    standard_error: float
    top5: float | None = None
    mean_class_accuracy: float
    loss: float
    confusion: list[list[int]]
    mistakes: list[Mistake]

    @property
    def near_chance(self) -> bool:
        """Whether always naming the commonest class would do as well, within noise."""
        chance = max(map(sum, self.confusion)) / self.videos
        return self.top1 < min(1, chance + 2 * math.sqrt(chance * (1 - chance) / self.videos))

    def __str__(self) -> str:
        top5 = "" if self.top5 is None else f", top-5 {self.top5:.1%}"
        error = f"standard error {100 * self.standard_error:.1f}"
        return f"top-1 {self.top1:.1%} ({error}){top5} on {self.videos} videos"


@dataclass(frozen=True, kw_only=True)
class Epoch:
    loss: float
    top1: float
    seconds: float
    data_wait_seconds: float
    val_loss: float | None = None
    val_top1: float | None = None
    val_standard_error: float | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    """How the weights were chosen: an epoch (counted from 1) or, for the probe, scikit-learn's C."""

    epochs: tuple[Epoch, ...] = ()
    chosen_epoch: int | None = None
    inverse_regularisation: float | None = None
    refitted: bool = False
    """Whether the validation videos were trained on too, after they had been scored."""


@dataclass(frozen=True, kw_only=True)
class Metrics:
    test: Scores | None = None
    val: Scores | None = None
    training: Training
    missing_videos: tuple[str, ...]
    duplicates_across_split: int


def class_numbers(examples: Sequence[Example], classes: Sequence[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[example.label] for example in examples], np.int64)


def score(probabilities: np.ndarray, labels: np.ndarray, ids: Sequence[str]) -> Scores:
    videos, classes = probabilities.shape
    ranking = np.argsort(-probabilities, axis=1, kind="stable")
    confusion = np.bincount(labels * classes + ranking[:, 0], minlength=classes**2).reshape(classes, classes)
    top1, present = np.trace(confusion) / videos, confusion.sum(1) > 0
    smoothed = (top1 * videos + 2) / (videos + 4)  # Agresti and Coull's, by which 100% has an error too.
    mistakes = [
        Mistake(video=name, true=int(true), predicted=int(best), probability=float(row[best]))
        for name, true, best, row in zip(ids, labels, ranking[:, 0], probabilities, strict=True)
        if best != true
    ]
    return Scores(
        top1=float(top1),
        videos=videos,
        standard_error=math.sqrt(smoothed * (1 - smoothed) / (videos + 4)),
        top5=float((ranking[:, :5] == labels[:, None]).any(1).mean()) if classes > 5 else None,
        mean_class_accuracy=float((confusion.diagonal()[present] / confusion.sum(1)[present]).mean()),
        loss=float(-np.log(probabilities[np.arange(videos), labels].clip(1e-12)).mean()),
        confusion=confusion.tolist(),
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.probability),
    )
