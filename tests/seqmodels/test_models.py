"""The fast models against the paper's equations, written out in float64 for one video at a time."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from actrec.seqmodels.models import SeqConfig, SequenceClassifier
from actrec.seqmodels.recipes import seq_recipe
from actrec.seqmodels.recurrence import dropout
from actrec.training.gradients import Gradients
from tests.tiny import cosine

HIDDEN, CUBE, MOTION, STEPS = 5, 4, 3, 6
STREAMS = [(CUBE, MOTION), (CUBE, 0), (0, MOTION)]


def lstm(layer, side, seen, direct, h, c):
    """Eq. 1."""
    weight = layer.recurrent[side]
    w_x = torch.cat([weight[:-HIDDEN], *([] if layer.direct is None else [layer.direct[side]])])
    x = torch.cat([part for part in (seen, direct) if part is not None])
    i, f, o, g = (x @ w_x + h @ weight[-HIDDEN:] + layer.bias[side]).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def attend(attention, side, items, h, below=None):
    """Eq. 8-10, or with `below` eq. 11-13."""
    query = h @ attention.query[side] + (0 if below is None else below @ attention.guide[side])
    key, bias, score = attention.key[side], attention.bias[side], attention.score[side, :, 0]
    e = [score @ torch.tanh(query + item @ key + bias) for item in items]
    return sum(item * e_i.exp() / sum(e_j.exp() for e_j in e) for item, e_i in zip(items, e, strict=True))


def literal(model, name, cube, motion):
    zero = torch.zeros(HIDDEN).double()
    if cube is not None:
        cube = ((cube - model.standardise[0].shift) * model.standardise[0].scale).flatten(1, 2)
    if motion is not None:
        motion = (motion - model.standardise[1].shift) * model.standardise[1].scale
    pooled = torch.cat([x for x in (None if cube is None else cube.mean(1), motion) if x is not None], 1)
    shortcut, body = 0, model.body
    if path := model.shortcut:
        trend = sum(1.6 * (2 * t / (STEPS - 1) - 1) * pooled[t] for t in range(STEPS)) / STEPS
        summary = pooled.mean(0)
        if name != "probe":
            covariance = (pooled @ path.directions).T.cov()
            lower = covariance[*torch.tril_indices(*covariance.shape)]
            ramp, drifts = 1.6 * (2 * torch.arange(STEPS).double() / (STEPS - 1) - 1), []
            places = [[-1, 1, -1, 1], [-1, -1, 1, 1]]
            if model.config.cells:  # Three cells a side, of which the middle one lies on both regions.
                lines = [[1, 0], [1, 1], [0, 1]]
                places = [[a * b for a in row for b in column] for row in lines for column in lines]
            for place in places if cube is not None else ():
                parts = (ramp[t] * place[r] * cube[t, r] for t in range(STEPS) for r in range(4))
                drifts.append(sum(parts) / (4 * STEPS))
            summary = torch.cat([summary, pooled.amax(0), trend, *drifts, lower / lower.norm()])
        shortcut = path.linear((summary - path.standardise.shift) * path.standardise.scale)
    if name in ("probe", "shortcut"):
        return shortcut
    if reduction := model.reduction:
        if cube is not None:
            cube = (cube - cube.mean(0) + reduction.still * cube.mean(0)) @ reduction.cube_axes
        motion = None if motion is None else motion @ reduction.motion_axes
        pooled = torch.cat([x for x in (None if cube is None else cube.mean(1), motion) if x is not None], 1)
    if name == "basic":  # Eq. 3.
        h, c, logits = zero, zero, []
        for step in pooled:
            h, c = lstm(body.lstm, 0, None, step, h, c)
            logits.append(model.head(h))
        return sum(logits) / STEPS + shortcut
    starts = zero.expand(2, 2, 2, -1)
    if cube is not None:  # Eq. 6.
        starts = body.start(cube.mean((0, 1))).tanh().view(2, 2, 2, -1)
    outputs = {}
    for side, order in enumerate([range(STEPS), reversed(range(STEPS))]):
        (h1, c1), (h2, c2) = starts[:, :, side]
        for t in order:
            if cube is None or name == "bilstm":
                h1, c1 = lstm(body.bottom, side, None, pooled[t], h1, c1)
                h2, c2 = lstm(body.top, side, None, h1, h2, c2)
            else:
                clip = None if motion is None else motion[t]
                h1, c1 = lstm(
                    body.bottom, side, attend(body.bottom.attention, side, cube[t], h1), clip, h1, c1
                )
                h2, c2 = lstm(body.top, side, attend(body.top.attention, side, cube[t], h2, h1), clip, h2, c2)
            outputs[side, t] = h2
    encoded = [torch.cat([outputs[0, t], outputs[1, t]]) for t in range(STEPS)]  # Eq. 7.
    if name != "racnn":
        return sum(map(model.head, encoded)) / STEPS + shortcut
    h, c = zero, zero
    for _ in range(STEPS):  # Eq. 14-15.
        h, c = lstm(body.decoder, 0, attend(body.decoder.attention, 0, encoded, h), None, h, c)
    return model.head(h) + shortcut


def build(name, cube, motion, shortcut=True, cells=3, channels=2):
    torch.manual_seed(0)
    config = SeqConfig(
        model=name, hidden=HIDDEN, attention_width=7, dropout=0, standardise=True, shortcut=shortcut, noise=0
    )
    config = replace(config, cells=cells, channels=channels)
    model = SequenceClassifier(config, classes=3, cube=cube, motion=motion)
    for tensor in model.state_dict().values():
        tensor.normal_(0, 0.6)
    inputs = (
        torch.randn(3, STEPS, 2, 2, cube) if cube else None,
        torch.randn(3, STEPS, motion) if motion else None,
    )
    return model, inputs


def gradients(model, logits):
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(3))
    return dict(
        zip(dict(model.named_parameters()), torch.autograd.grad(loss, list(model.parameters())), strict=True)
    )


@pytest.mark.parametrize("streams", STREAMS)
@pytest.mark.parametrize(
    ("name", "shortcut"),
    [("probe", True), ("shortcut", True), *product(["basic", "bilstm", "spatial", "racnn"], [False, True])],
)
@pytest.mark.parametrize("sizes", [(3, 2), (None, None)])
def test_outputs_and_gradients_match_the_equations(name, streams, shortcut, sizes):
    model, inputs = build(name, *streams, shortcut, *sizes)
    model, inputs = model.double(), [None if x is None else x.double() for x in inputs]
    fast = model(*inputs)
    slow = torch.stack(
        [literal(model, name, *(None if x is None else x[b] for x in inputs)) for b in range(3)]
    )
    torch.testing.assert_close(fast, slow, rtol=1e-9, atol=1e-11)
    found = gradients(model, fast)
    torch.testing.assert_close(found, gradients(model, slow), rtol=1e-8, atol=1e-11)
    assert all(gradient.abs().max() > 0 for gradient in found.values())


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_every_bf16_gradient_is_close_to_fp32(device):
    model, inputs = build("racnn", CUBE, MOTION)
    model, inputs = model.to(device), [x.to(device) for x in inputs]
    exact = gradients(model, model(*inputs))
    with torch.autocast(device, torch.bfloat16):
        logits = model(*inputs)
    assert logits.dtype == torch.bfloat16
    for name, gradient in gradients(model, logits.float()).items():
        assert cosine(gradient, exact[name]) > 0.98, name


@pytest.mark.parametrize(("precision", "hidden"), [("auto", 256), ("fp32", 256), ("auto", 64)])
def test_a_wide_model_trains_in_int16_by_default_and_each_gradient_stays_close(precision, hidden, avx2):
    torch.manual_seed(0)
    config = replace(seq_recipe("paper", "racnn", 3)[0], hidden=hidden, attention_width=hidden, dropout=0)
    model = SequenceClassifier(config, classes=3, cube=hidden, motion=hidden)
    inputs = torch.randn(3, 5, 7, 7, hidden).relu(), torch.randn(3, 5, hidden).relu()
    exact = gradients(model, model(*inputs))

    def loss(logits, labels):
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum"), torch.zeros(())

    Gradients(model, replace(avx2, precision=precision), loss)(inputs, torch.arange(3), 3)
    errors = [(p.grad - exact[name]).norm() / exact[name].norm() for name, p in model.named_parameters()]
    assert max(errors) < 0.02
    assert (min(errors) > 1e-5) == ((precision, hidden) == ("auto", 256))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.7])
def test_dropout_drops_its_share_in_every_lane_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(50_000, 4), share)
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full([4], share), rtol=0, atol=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
