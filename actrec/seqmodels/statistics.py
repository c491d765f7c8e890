"""What is computed from the training videos without the training loop: input scales, and the probe."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.shortcut import Probe, Shortcut
from actrec.training.metrics import Training, score
from actrec.training.scoring import Inputs, Videos, in_order

_SAMPLE_VIDEOS = 1024
_INVERSE_REGULARISATIONS = np.logspace(-4, 1, 11).tolist()
_WITHOUT_VALIDATION = 0.01


def fit_scales(model: SequenceClassifier, train: Videos) -> None:
    """Set the mean and deviation of the inputs and of the shortcut, from evenly spaced training videos."""
    rows = np.unique(np.linspace(0, len(train.labels) - 1, _SAMPLE_VIDEOS).astype(int))

    def sample() -> Iterator[Inputs]:
        return train.batches(np.array_split(rows, len(rows) // 8 + 1))

    for stream, standardise in enumerate(model.standardise if model.config.standardise else ()):
        if standardise.get_buffer("scale").numel():
            _fit(standardise, (x for inputs in sample() if (x := inputs[stream]) is not None))
    if shortcut := model.shortcut:
        pooled_BTX = torch.cat([model.prepare(*inputs)[2] for inputs in sample()])
        if isinstance(shortcut, Shortcut):
            _fit_directions(shortcut, pooled_BTX)
        _fit(shortcut.standardise, [shortcut.summarise(pooled_BTX)])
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


def fit_probe(
    model: SequenceClassifier, probe: Probe, train: Videos, val: Videos | None, c: float | None = None
) -> Training:
    """Logistic regression on standardised mean-pooled features. Its C is given, or chosen on `val`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def pooled(videos: Videos) -> np.ndarray:
        means = [probe.summarise(model.prepare(*inputs)[2]) for inputs in videos.batches(in_order(videos))]
        return probe.standardise(torch.cat(means)).cpu().double().numpy()

    x_train, x_val = pooled(train), pooled(val) if val else None
    regression, fits = LogisticRegression(max_iter=300, warm_start=True), []
    for trial in _INVERSE_REGULARISATIONS if val else [c or _WITHOUT_VALIDATION]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(C=trial).fit(x_train, train.labels)
        scores = score(regression.predict_proba(x_val), val.labels, val.ids) if val else None
        merit = (scores.top1, -scores.loss) if scores else ()
        fits.append((merit, trial, torch.tensor(regression.coef_), torch.tensor(regression.intercept_)))
    _, c, weight, bias = max(fits, key=lambda fit: fit[0])
    if len(weight) == 1:  # Two classes come as the second one's log-odds.
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    probe.linear.load_state_dict({"weight": weight, "bias": bias})
    return Training(inverse_regularisation=c)
