"""What is computed from the training videos without the training loop: input scales, and the probe."""

import warnings

import numpy as np
import torch

from actrec.seqmodels.models import SequenceClassifier
from actrec.training.loop import Videos, in_order
from actrec.training.metrics import Training, score

_SAMPLE_VIDEOS = 512
_INVERSE_REGULARISATIONS = np.logspace(-4, 1, 11).tolist()
_WITHOUT_VALIDATION = 0.01


def fit_scales(model: SequenceClassifier, train: Videos) -> None:
    """Set each channel's mean and deviation, over steps and regions, from evenly spaced training videos."""
    sample = np.unique(np.linspace(0, len(train.labels) - 1, _SAMPLE_VIDEOS).astype(int))
    moments: dict[int, list[torch.Tensor]] = {}
    for inputs in train.batches(np.array_split(sample, len(sample) // 16 + 1)):
        for stream, x in enumerate(inputs):
            if x is not None:
                values = x.flatten(1, -2).float()
                moments.setdefault(stream, []).append(
                    torch.stack([values.mean(1), values.square().mean(1)], 1)
                )
    for stream, parts in moments.items():
        mean, square = torch.cat(parts).cpu().double().mean(0)
        variance = (square - mean**2).clamp(min=0)
        # A channel that is nearly dead in training must not be blown up when a new video wakes it.
        floor = 0.01 * variance.mean() + 1e-12
        model.standardise[stream].load_state_dict({"shift": mean, "scale": (variance + floor).rsqrt()})


def fit_probe(model: SequenceClassifier, train: Videos, val: Videos | None) -> Training:
    """Logistic regression on standardised mean-pooled features, its C chosen on the validation videos."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    def pooled(videos: Videos) -> np.ndarray:
        means = [model.prepare(*inputs)[2].mean(1) for inputs in in_order(videos)]
        return torch.cat(means).cpu().double().numpy()

    scaler = StandardScaler()
    x_train = scaler.fit_transform(pooled(train))
    x_val = scaler.transform(pooled(val)) if val else None
    regression, fits = LogisticRegression(max_iter=300, warm_start=True), []
    for c in _INVERSE_REGULARISATIONS if val else [_WITHOUT_VALIDATION]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(C=c).fit(x_train, train.labels)
        scores = score(regression.predict_proba(x_val), val.labels) if val else None
        merit = (scores.top1, -scores.loss) if scores else ()
        fits.append((merit, c, regression.coef_ / scaler.scale_, regression.intercept_.copy()))
    _, c, weight, bias = max(fits, key=lambda fit: fit[0])
    bias -= weight @ scaler.mean_
    if len(weight) == 1:  # Two classes come as the second one's log-odds.
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    model.get_submodule("shortcut").load_state_dict(
        {"weight": torch.tensor(weight), "bias": torch.tensor(bias)}
    )
    return Training(inverse_regularisation=c)
