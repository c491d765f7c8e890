"""What reads the order of frames. The shortcut's trend does, so a test of the LSTMs must leave it out."""

import json

import pytest
import torch
from torch.utils.data import DataLoader

import actrec
from actrec.seqmodels.recurrence import AttentiveLstm
from tests.tiny import call, flags, ramp_store

QUICK = {"hidden": 16, "epochs": 8, "lr": 0.02, "batch_size": 16}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return ramp_store(tmp_path_factory.mktemp("order") / "store")


@torch.no_grad()
def top1_both_ways(model, store, **streams):
    """On the test videos and their reversals, which are of the other class. Blind to order, it is a half."""
    ((features, labels),) = DataLoader(actrec.FeatureDataset(store, "test", **streams), 100)
    both = {name: torch.cat([x, x.flip(1)]) for name, x in features.items()}
    return (model(**both).argmax(1) == torch.cat([labels, 1 - labels])).float().mean().item()


@torch.no_grad()
def remove_memory(model):
    """Each step still sees its own input, and nothing of the steps before."""
    for layer in model.modules():
        if isinstance(layer, AttentiveLstm):
            layer.recurrent[:, -layer.hidden :] = 0
            layer.bias[:, layer.hidden : 2 * layer.hidden] = -1e4
            if layer.attention:
                layer.attention.query.zero_()
    return model


@pytest.mark.parametrize("streams", [{}, {"motion": "none"}, {"appearance": "none"}])
@pytest.mark.parametrize("name", ["basic", "bilstm", "spatial", "racnn"])
def test_recurrent_models_learn_order_by_their_recurrence(store, tmp_path, name, streams):
    assert actrec.train_seq(store, tmp_path, model=name, shortcut=False, **QUICK, **streams).test.top1 == 1
    model = actrec.load(tmp_path, device="cpu").model
    assert top1_both_ways(model, store, **streams) == 1
    assert top1_both_ways(remove_memory(model), store, **streams) == 0.5


@pytest.mark.parametrize(
    ("words", "top1"),
    [
        ([], 1),
        (["--no-shortcut"], 0.5),
        (["--model", "shortcut"], 1),
        (["--model", "shortcut", "--recipe", "paper"], 1),
        (["--recipe", "paper"], 0.5),
    ],
)
def test_only_the_shortcut_reads_order_without_a_recurrence(store, tmp_path, words, top1):
    call("train-seq", store, "--out", tmp_path, *flags(QUICK), *words)
    model = actrec.load(tmp_path, device="cpu").model
    assert (model.body is None) == ("shortcut" in words)
    assert top1_both_ways(remove_memory(model), store) == top1
    assert json.loads((tmp_path / "run.json").read_text())["config"]["shortcut"] == (top1 == 1)


def test_the_shortcut_cannot_be_both_chosen_and_left_out(store, tmp_path):
    words = "train-seq", store, "--out", tmp_path / "run", "--model", "shortcut", "--no-shortcut"
    assert "Give only one" in call(*words, status=1).stderr
    assert not (tmp_path / "run").exists()
