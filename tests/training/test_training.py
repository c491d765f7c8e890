import numpy as np
import pytest
import torch

from actrec.runtime.hardware import choose_hardware
from actrec.training.job import TrainingJob, TrainOptions
from actrec.training.loop import fit
from actrec.training.metrics import Epoch, score, standard_error
from actrec.training.recipe import Recipe
from actrec.training.runs import Run
from actrec.training.scoring import score_model
from actrec.training.state import best_epoch


class Points:
    scoring_batch_size = 3

    def __init__(self, x, labels):
        self.x, self.labels, self.seen = torch.tensor(x)[:, None], np.array(labels), []
        self.ids = list(map(str, x))

    def batches(self, rows, seed=None):
        self.seen += [row for batch in rows for row in batch]
        return ((self.x[batch],) for batch in rows)


def test_scores():
    probabilities = np.array([[6, 5, 4, 3, 2, 1]] * 4) / 21
    scores = score(probabilities, np.array([0, 0, 4, 5]), "abcd")
    assert [(m.video, m.true, m.predicted) for m in scores.mistakes] == [("c", 4, 0), ("d", 5, 0)]
    assert (scores.top1, scores.top5, scores.videos) == (0.5, 0.75, 4)
    assert scores.standard_error == pytest.approx(32**-0.5)
    assert score(np.eye(2), np.arange(2), "ab").standard_error > 0.1
    assert scores.mean_class_accuracy == pytest.approx(1 / 3)
    assert [row[0] for row in scores.confusion] == [2, 0, 0, 0, 1, 1]
    assert scores.near_chance
    assert not score(np.eye(2)[[0, 1] * 20], np.array([0, 1] * 20), "ab" * 20).near_chance


@pytest.mark.parametrize(("groups", "size"), [(12, 20), (40, 5), (200, 1)])
def test_the_standard_error_is_the_spread_of_the_score_over_new_groups(groups, size):
    rng, members = np.random.default_rng(0), np.arange(groups).repeat(size)
    draws = rng.random((400, groups * size)) < rng.beta(1.5, 0.5, (400, groups))[:, members]
    errors = [standard_error(right, members) for right in draws]
    assert np.mean(errors) == pytest.approx(draws.mean(1).std(), rel=0.15)


def test_a_perfect_score_on_a_few_groups_is_not_sure():
    few, many = (
        score(np.eye(2)[[0] * 60], np.zeros(60, int), "a" * 60, [*range(n)] * (60 // n)) for n in (3, 30)
    )
    assert few.standard_error > 0.15 > 0.05 > many.standard_error
    assert "in 3 groups, too few groups" in str(few) and str(many).endswith("in 30 groups")


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("exponential", {0: 1, 1: 0.9, 2: 0.81}),
        ("steps", {49: 1, 50: 0.1, 74: 0.1, 75: 0.01}),
        ("cosine", {0: 0, 50: 0.5, 100: 0}),
    ],
)
def test_schedules(schedule, rates):
    recipe = Recipe(optimizer="sgd", schedule=schedule, lr=1, epochs=100, batch_size=1)
    assert {epoch: recipe.rate(epoch, 0) for epoch in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("top1s", "chosen"), [([0.6, 0.8, 0.78], 3), ([0.6, 0.8, 0.7], 2), ([1, 31 / 32], 2), ([None, None], 2)]
)
def test_a_lucky_early_epoch_does_not_win(top1s, chosen):
    epochs = [
        Epoch(loss=0, top1=0, seconds=0, data_wait_seconds=0, val_top1=v, val_standard_error=v and 0.04)
        for v in top1s
    ]
    assert best_epoch(epochs) == chosen


def test_the_weights_kept_are_those_best_on_validation(tmp_path):
    """The validation labels are the opposite of the training ones, so learning only makes them worse."""
    hardware, model = choose_hardware("cpu", "fp32"), torch.nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[1.0], [-1.0]])
    train, val = Points([-1.0, 1.0] * 3 + [1.0], [0, 1] * 3 + [1]), Points([-1.0, 1.0] * 2, [1, 0] * 2)
    recipe = Recipe(optimizer="adam", schedule="steps", lr=0.2, epochs=10, batch_size=3)
    training = fit(model, train, val, recipe, TrainingJob(Run(tmp_path), None, TrainOptions(), hardware))
    assert (training.chosen_epoch, training.epochs[-1].val_top1) == (1, 0)
    assert score_model(model, val, hardware).top1 == 1
    assert sorted(train.seen) == sorted([*range(7)] * 10)
