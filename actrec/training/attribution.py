"""What each part of a video adds to a class's log-odds, by integrated gradients through the whole model.

The parts add up to the change in log-odds from a blank video to this one. Axes: N points on the straight
path between the two, T steps, H rows, W columns.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from actrec.densenet3d.network import ClipClassifier
from actrec.pretrained.pixels import IMAGENET_MEAN
from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.shortcut import Shortcut

_POINTS = 16


def log_odds(logits_NC: Tensor, label: int) -> Tensor:
    others = [number for number in range(logits_NC.shape[1]) if number != label]
    return logits_NC[:, label] - logits_NC[:, others].logsumexp(1)


@torch.enable_grad()
def _integrate(
    score: Callable[..., Tensor], inputs: Sequence[Tensor], blanks: Sequence[Tensor]
) -> list[np.ndarray]:
    """For each input of one video, its attribution summed over the channels, by Gauss-Legendre quadrature."""
    changes = [x.float() - blank for x, blank in zip(inputs, blanks, strict=True)]
    slopes = [torch.zeros_like(change) for change in changes]
    for node, weight in zip(*np.polynomial.legendre.leggauss(_POINTS), strict=True):
        point = [
            (blank + (node + 1) / 2 * change).requires_grad_()
            for blank, change in zip(blanks, changes, strict=True)
        ]
        for slope, gradient in zip(slopes, torch.autograd.grad(score(*point), point), strict=True):
            slope += weight / 2 * gradient
    return [_share(slope[0].cpu(), change[0].cpu()) for slope, change in zip(slopes, changes, strict=True)]


def _share(slope: Tensor, change: Tensor) -> np.ndarray:
    """What stays the same through the steps, which come first, is credited evenly to them all.

    A trend would otherwise count a still background for the class at one end and against it at the other.
    """
    still = change.median(0).values
    return (slope.mean(0) * still + slope * (change - still)).sum(-1).numpy()


def attribute_features(
    model: SequenceClassifier, cubes: Tensor | None, motion: Tensor | None, label: int
) -> tuple[np.ndarray | None, np.ndarray]:
    """The part of each region of the cube, THW, and of each step in both streams, T, for a batch of one.

    The blank video has the features that the model standardises to zero.
    """
    given = {name: x for name, x in {"cubes": cubes, "motion": motion}.items() if x is not None}
    blanks = {
        "cubes": model.standardise[0].get_buffer("shift"),
        "motion": model.standardise[1].get_buffer("shift"),
    }

    def score(*point: Tensor) -> Tensor:
        return log_odds(model(**dict(zip(given, point, strict=True))), label)

    with ExitStack() as hooks:
        if isinstance(model.shortcut, Shortcut):
            # Scaled to length one, the covariance would leap to its full worth at the path's very start,
            # where no gradient sees it. Divided by this video's length, it grows to the same worth.
            lengths: list[Tensor] = []
            unit = model.shortcut.unit
            with (
                unit.register_forward_pre_hook(lambda _, x: lengths.append(unit.length(*x))),
                torch.no_grad(),
            ):
                model(**given)
            hooks.enter_context(unit.register_forward_hook(lambda _, x, y: x[0] / lengths[0]))
        parts = _integrate(score, list(given.values()), [blanks[name] for name in given])
    steps_T = np.sum([part.reshape(len(part), -1).sum(1) for part in parts], 0)
    return None if cubes is None else parts[0], steps_T


def attribute_clip(model: ClipClassifier, clip_THWC: Tensor, label: int) -> np.ndarray:
    """The part of each cell of the second stage's features, THW, where a cell spans 4 frames and 8 pixels.

    All that the network sees passes through them, and their gradients are far less noisy than the pixels'.
    The blank clip is of the grey that normalises to zero.
    """
    layers = list(model.features)
    stage = layers.index(getattr(model.features, "denseblock2", layers[2]))  # In the ResNet, `layer2`.
    grey = torch.tensor(IMAGENET_MEAN, device=clip_THWC.device).expand(clip_THWC.shape)
    seen: list[Tensor] = []
    with layers[stage].register_forward_hook(lambda _, x, y: seen.append(y.movedim(1, -1))), torch.no_grad():
        for clip in clip_THWC, grey:
            model.embed(clip[None])

    def score(x_BTHWC: Tensor) -> Tensor:
        return log_odds(
            model.head(model.features[stage + 1 :](x_BTHWC.movedim(-1, 1)).mean((2, 3, 4))), label
        )

    return _integrate(score, seen[:1], seen[1:])[0]
