"""Solving the probe, which needs no training loop."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.shortcut import Probe
from actrec.training.metrics import Training, score
from actrec.training.scoring import Videos, in_order

_INVERSE_REGULARISATIONS = np.logspace(-4, 1, 11).tolist()
_WITHOUT_VALIDATION = 0.01
_NEVER = -100.0


def fit_probe(
    model: SequenceClassifier, probe: Probe, train: Videos, val: Videos | None, c: float | None = None
) -> Training:
    """Logistic regression on standardised mean-pooled features. Its C is given, or chosen on `val`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def pooled(videos: Videos) -> np.ndarray:
        means = [
            probe.summarise(model.prepare(*inputs)[2], []) for inputs in videos.batches(in_order(videos))
        ]
        return probe.standardise(torch.cat(means)).cpu().double().numpy()

    x_train, x_val = pooled(train), pooled(val) if val else None
    regression, fits = LogisticRegression(max_iter=300, warm_start=True), []
    for trial in _INVERSE_REGULARISATIONS if val else [c or _WITHOUT_VALIDATION]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(alpha=1 / trial).fit(x_train, train.labels)
        weight, bias = _for_all_classes(regression, probe)
        scores = (
            score((torch.tensor(x_val) @ weight.T + bias).softmax(1).numpy(), val.labels, val.ids)
            if val
            else None
        )
        merit = (scores.top1, -scores.loss) if scores else ()
        fits.append((merit, trial, weight, bias))
    _, c, weight, bias = max(fits, key=lambda fit: fit[0])
    probe.linear.load_state_dict({"weight": weight, "bias": bias})
    return Training(inverse_regularisation=c)


def _for_all_classes(regression: Any, probe: Probe) -> tuple[Tensor, Tensor]:
    """The weight and bias. In cross-validation, a class may have all its videos in the fold."""
    fitted = torch.tensor(np.column_stack([regression.coef_, regression.intercept_]))
    whole = fitted.new_zeros(probe.linear.out_features, fitted.shape[1])
    whole[:, -1] = _NEVER
    # Two classes come as the second one's log-odds.
    whole[regression.classes_] = torch.cat([-fitted, fitted]) / 2 if len(fitted) == 1 else fitted
    return whole[:, :-1], whole[:, -1]
