"""What a model takes from the training videos before it learns: its scales, directions and weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from actrec.features import Spec
from actrec.seqmodels.models import SequenceClassifier
from actrec.seqmodels.reduction import Prepared, Reduction
from actrec.seqmodels.shortcut import CELLS, Shortcut
from actrec.seqmodels.weighting import Weights, blocks_of, choose_weights, drift_of, emphasis, prior_weights
from actrec.training.ridge import evenly_spaced
from actrec.training.scoring import Inputs, Videos

SAMPLE_VIDEOS = 1024
_VARIANCE = 1.5  # Of all the shortcut's inputs together, for each channel of the streams.
_CUBES_FOR_AXES = 128


def fit_scales(
    model: SequenceClassifier, streams: Sequence[Spec], videos: Videos, folds: Sequence[np.ndarray] = ()
) -> Weights | None:
    """Fit all that is not learnt, to evenly spaced videos.

    `folds` are rows of at most `SAMPLE_VIDEOS` videos. They choose the streams' weights, which are returned.
    """
    rows = evenly_spaced(len(videos.labels), SAMPLE_VIDEOS)

    def sample() -> Iterator[Inputs]:
        return videos.batches(np.array_split(rows, len(rows) // 8 + 1))

    def prepared() -> Iterator[Prepared]:
        return (model.prepare(*inputs) for inputs in sample())

    if model.config.standardise:
        _fit_inputs(model, streams, sample())
    if probe := model.probe:
        _fit(probe.standardise, [_sums(probe.summarise(pooled, [])) for *_, pooled in prepared()])
        return None
    weights = prior_weights(streams)
    chooses = bool(folds) and len(weights) > 1
    if model.shortcut or chooses:
        cube, motion = (standardise.get_buffer("scale") for standardise in model.standardise)
        shortcut = model.shortcut or Shortcut(1, cube=len(cube), motion=len(motion), cells=CELLS).to(
            cube.device
        )
        assert isinstance(shortcut, Shortcut)
        summary, blocks = _fit_shortcut(shortcut, streams, prepared()), blocks_of(streams, shortcut)
        if chooses:
            weights = choose_weights(summary.cpu(), videos.labels, folds, blocks, weights)
        factors = emphasis(blocks, weights, summary.shape[1]) * (_VARIANCE * (len(cube) + len(motion))) ** 0.5
        shortcut.standardise.scale *= factors.to(cube.device)
    if model.reduction:
        _fit_reduction(model.reduction, streams, weights, prepared(), 1 + len(rows) // _CUBES_FOR_AXES)
    return weights if chooses else None


def _fit_inputs(model: SequenceClassifier, streams: Sequence[Spec], sample: Iterable[Inputs]) -> None:
    sums = zip(*([None if x is None else _sums(x) for x in inputs] for inputs in sample), strict=True)
    for kind, standardise, batches in zip(("appearance", "motion"), model.standardise, sums, strict=True):
        edges = accumulate((spec.shape[-1] for spec in streams if spec.kind == kind), initial=0)
        if present := [batch for batch in batches if batch is not None]:
            _fit(standardise, present, [slice(*pair) for pair in pairwise(edges)])


def _fit_shortcut(shortcut: Shortcut, streams: Sequence[Spec], sample: Iterable[Prepared]) -> Tensor:
    """Gives the sample's standardised summaries."""
    parts, prior = [(pooled, shortcut.drift(cubes)) for cubes, _, pooled in sample], prior_weights(streams)
    pooled_BTX = torch.cat([pooled for pooled, _ in parts])
    moves_NX = (pooled_BTX - pooled_BTX.mean(1, keepdim=True)).flatten(0, 1).cpu()
    sizes_X = _sizes(streams, {spec.key: prior[spec.key] * (spec.steps > 1) for spec in streams})
    shortcut.directions.copy_(_principal_axes(moves_NX.T @ moves_NX, sizes_X, shortcut.directions.shape[1]))
    summary = torch.cat([shortcut.summarise(*part) for part in parts])
    _fit(shortcut.standardise, [_sums(summary)], [block.columns for block in blocks_of(streams, shortcut)])
    return shortcut.standardise(summary)


def _fit_reduction(
    reduction: Reduction, streams: Sequence[Spec], weights: Weights, sample: Iterable[Prepared], every: int
) -> None:
    """Channels get a variance of one on average, or less as far as their weights fell below the prior."""
    cube, vectors = ([spec for spec in streams if spec.kind == kind] for kind in ("appearance", "motion"))
    names = [name for spec in cube for name in (spec.key, drift_of(spec))], [spec.key for spec in vectors]
    if cube:
        reduction.still.fill_(min(1, weights[cube[0].key] / weights[drift_of(cube[0])]))
    prior, every_axes = prior_weights(streams), (reduction.cube_axes, reduction.motion_axes)
    moments, counts = [axes.new_zeros(len(axes), len(axes)) for axes in every_axes], [0, 0]
    for cubes, motion, _ in sample:
        changes = None if cubes is None else reduction.without_scenery(cubes[::every])
        for at, x in enumerate([changes, motion]):
            if x is not None:
                moments[at] += (rows := x.flatten(0, -2)).T @ rows
                counts[at] += len(rows)
    for at, specs in enumerate([cube, vectors]):
        if specs:
            moment = moments[at].cpu() / counts[at]
            axes = _principal_axes(moment, _sizes(specs, weights), reduction.widths[at])
            wanted = min(1, sum(map(weights.__getitem__, names[at])) / sum(map(prior.__getitem__, names[at])))
            every_axes[at].copy_(axes * (wanted / ((moment @ axes * axes).sum(0).mean() + 1e-12)).sqrt())


def _sizes(streams: Sequence[Spec], weights: Weights) -> Tensor:
    """What to multiply each standardised channel by, for the streams to vary as their weights say."""
    sizes = torch.cat([torch.full(s.shape[-1:], math.sqrt(weights[s.key] / s.shape[-1])) for s in streams])
    return sizes / sizes.max().clamp(1e-12)


def _principal_axes(moment_XX: Tensor, sizes_X: Tensor, count: int) -> Tensor:
    """Those of the channels once scaled to their sizes, with that scaling included."""
    axes, used = torch.zeros(len(sizes_X), count), sizes_X.nonzero()[:, 0]
    vectors = torch.linalg.eigh((moment_XX * sizes_X * sizes_X[:, None])[used][:, used])[1][:, -count:]
    axes[used, : vectors.shape[1]] = sizes_X[used, None] * vectors
    return axes


def _sums(batch: Tensor) -> Tensor:
    """For each channel, the count of its values, their sum and the sum of their squares."""
    values = batch.flatten(0, -2).float()
    return torch.stack([torch.full_like(values[0], len(values)), values.sum(0), values.square().sum(0)])


def _fit(standardise: nn.Module, sums: list[Tensor], kinds: Sequence[slice] = (slice(None),)) -> None:
    """`kinds` are runs of channels in the same units. Any others are left out."""
    count, *totals = torch.stack(sums).cpu().double().sum(0)
    mean, square = (total / count for total in totals)
    variance, scale = (square - mean**2).clamp(min=0), torch.zeros_like(mean)
    for kind in kinds:
        # A channel that is nearly dead in training must not be blown up when a new video wakes it.
        scale[kind] = (variance[kind] + 1e-3 * variance[kind].mean() + 1e-12).rsqrt()
    standardise.load_state_dict({"shift": mean, "scale": scale})
