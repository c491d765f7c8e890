"""What a model takes from the training videos before it learns: its input scales and directions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.shortcut import Shortcut
from actrec.training.scoring import Inputs, Videos

_SAMPLE_VIDEOS = 1024


def fit_scales(model: SequenceClassifier, train: Videos) -> None:
    """Set the mean and deviation of the inputs and of the shortcut, from evenly spaced training videos."""
    rows = np.unique(np.linspace(0, len(train.labels) - 1, _SAMPLE_VIDEOS).astype(int))

    def sample() -> Iterator[Inputs]:
        return train.batches(np.array_split(rows, len(rows) // 8 + 1))

    if model.config.standardise:
        sums = [[None if x is None else _sums(x) for x in inputs] for inputs in sample()]
        for standardise, batches in zip(model.standardise, zip(*sums, strict=True), strict=True):
            _fit(standardise, [batch for batch in batches if batch is not None])
    if shortcut := model.shortcut:
        prepared = (model.prepare(*inputs) for inputs in sample())
        parts = [(pooled, shortcut.drift(cubes)) for cubes, _, pooled in prepared]
        if isinstance(shortcut, Shortcut):
            _fit_directions(shortcut, torch.cat([pooled for pooled, _ in parts]))
        _fit(shortcut.standardise, [_sums(shortcut.summarise(*part)) for part in parts])
        shortcut.standardise.scale *= shortcut.standardise.scale.new_tensor(shortcut.emphasis)


def _fit_directions(shortcut: Shortcut, pooled_BTX: Tensor) -> None:
    """The principal directions of change within a video."""
    width, count = shortcut.directions.shape
    weights = torch.tensor(shortcut.emphasis[:width])
    moves_NX = (pooled_BTX - pooled_BTX.mean(1, keepdim=True)).flatten(0, 1).cpu() * weights
    shortcut.directions.copy_(weights[:, None] * torch.linalg.eigh(moves_NX.T @ moves_NX)[1][:, -count:])


def _sums(batch: Tensor) -> Tensor:
    """For each channel, the count of its values, their sum and the sum of their squares."""
    values = batch.flatten(0, -2).float()
    return torch.stack([torch.full_like(values[0], len(values)), values.sum(0), values.square().sum(0)])


def _fit(standardise: nn.Module, sums: list[Tensor]) -> None:
    if not sums:  # The model lacks this stream.
        return
    count, *totals = torch.stack(sums).cpu().double().sum(0)
    mean, square = (total / count for total in totals)
    variance = (square - mean**2).clamp(min=0)
    # A channel that is nearly dead in training must not be blown up when a new video wakes it.
    floor = 1e-3 * variance.mean() + 1e-12
    standardise.load_state_dict({"shift": mean, "scale": (variance + floor).rsqrt()})
