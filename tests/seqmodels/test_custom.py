import json

import pytest
import torch
from torch.utils.data import DataLoader

import actrec
from tests.tiny import ramp_store


def test_a_loop_of_ones_own_learns_on_train_seqs_split(tmp_path):
    store = ramp_store(tmp_path / "store")
    train, test = (actrec.FeatureDataset(store, part) for part in ("train", "test"))
    actrec.train_seq(store, tmp_path / "run", model="probe")
    assert [e.id for e in test.examples] == list(json.loads((tmp_path / "run/run.json").read_text())["test"])
    torch.manual_seed(0)
    model = actrec.seq_model(train, hidden=8, shortcut=False)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(6):
        for features, labels in DataLoader(train, 8, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(**features), labels).backward()
            optimizer.step()
    ((features, labels),) = DataLoader(test, 100)
    assert model.eval()(**features).argmax(1).tolist() == labels.tolist()
    assert list(actrec.FeatureDataset(store, "val", appearance="none")[0][0]) == ["motion"]


def test_the_clip_model_is_a_plain_module():
    clips = torch.rand(2, 1, 16, 32, 32, 3) * 255
    before = clips.clone()
    scores = actrec.clip_model(3, growth=12, size=32).eval()(clips)
    torch.testing.assert_close(scores.exp().sum(1), torch.ones(2))
    assert torch.equal(clips, before)


def test_tensorboard_reads_each_epoch_once(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    metrics = actrec.train_seq(ramp_store(tmp_path / "store"), tmp_path / "run", hidden=4, epochs=3)
    logged = events.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("loss/validation")
    assert [(e.step, e.value) for e in logged] == [
        (number, pytest.approx(epoch.val_loss)) for number, epoch in enumerate(metrics.training.epochs, 1)
    ]
