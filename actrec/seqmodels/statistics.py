"""What a model takes from the training videos before it learns: its input scales and directions."""

from collections.abc import Iterable, Iterator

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

    for stream, standardise in enumerate(model.standardise if model.config.standardise else ()):
        if standardise.get_buffer("scale").numel():
            _fit(standardise, (x for inputs in sample() if (x := inputs[stream]) is not None))
    if shortcut := model.shortcut:
        if isinstance(shortcut, Shortcut):
            _fit_directions(shortcut, torch.cat([model.prepare(*inputs)[2] for inputs in sample()]))
        prepared = (model.prepare(*inputs) for inputs in sample())
        _fit(shortcut.standardise, (shortcut.summarise(pooled, cubes) for cubes, _, pooled in prepared))
        shortcut.standardise.scale *= shortcut.standardise.scale.new_tensor(shortcut.emphasis)


def _fit_directions(shortcut: Shortcut, pooled_BTX: Tensor) -> None:
    """The principal directions of change within a video."""
    width, count = shortcut.directions.shape
    weights = torch.tensor(shortcut.emphasis[:width])
    moves_NX = (pooled_BTX - pooled_BTX.mean(1, keepdim=True)).flatten(0, 1).cpu() * weights
    shortcut.directions.copy_(weights[:, None] * torch.linalg.eigh(moves_NX.T @ moves_NX)[1][:, -count:])


def _fit(standardise: nn.Module, batches: Iterable[Tensor]) -> None:
    count, sums = 0, []
    for batch in batches:
        values = batch.flatten(0, -2).float()
        count += len(values)
        sums.append(torch.stack([values.sum(0), values.square().sum(0)]))
    mean, square = torch.stack(sums).cpu().double().sum(0) / count
    variance = (square - mean**2).clamp(min=0)
    # A channel that is nearly dead in training must not be blown up when a new video wakes it.
    floor = 1e-3 * variance.mean() + 1e-12
    standardise.load_state_dict({"shift": mean, "scale": (variance + floor).rsqrt()})
