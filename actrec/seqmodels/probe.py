"""Solving the probe, which needs no training loop."""

import warnings

import numpy as np
import torch

from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.shortcut import Probe
from actrec.training.metrics import Training, score
from actrec.training.scoring import Videos, in_order

_INVERSE_REGULARISATIONS = np.logspace(-4, 1, 11).tolist()
_WITHOUT_VALIDATION = 0.01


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
        scores = score(regression.predict_proba(x_val), val.labels, val.ids) if val else None
        merit = (scores.top1, -scores.loss) if scores else ()
        fits.append((merit, trial, torch.tensor(regression.coef_), torch.tensor(regression.intercept_)))
    _, c, weight, bias = max(fits, key=lambda fit: fit[0])
    if len(weight) == 1:  # Two classes come as the second one's log-odds.
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    probe.linear.load_state_dict({"weight": weight, "bias": bias})
    return Training(inverse_regularisation=c)
