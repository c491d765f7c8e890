import csv
import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

import actrec
from actrec.ablation.grid import Cell
from actrec.cli import main
from actrec.features.shards import StoredRow
from actrec.training import loop
from tests.tiny import flags, ramp_store, spec_of, write_store

QUICK = {"hidden": 4, "epochs": 3, "lr": 0.05, "batch_size": 64}


def test_the_tables_come_from_one_read_and_resume(tmp_path, monkeypatch):
    store, out = ramp_store(tmp_path / "store", each=80), tmp_path / "out"
    read, reads = StoredRow.read, Counter()
    monkeypatch.setattr(StoredRow, "read", lambda row: reads.update([(row.path, row.offset)]) or read(row))
    result = actrec.ablate(store, out, splits=[1, 2], seeds=2, **QUICK)
    assert set(reads.values()) == {1} and len(result.top1) == 15

    runs = sorted(out.glob("runs/*/cubes-????????/basic-*/metrics.json"))
    top1s = [json.loads(path.read_text())["test"]["top1"] for path in runs]
    assert len(top1s) == 4 and result.top1[Cell("basic", "cubes", "none")].mean == pytest.approx(
        np.mean(top1s)
    )
    beyond = {(c.before.model, c.after.model) for c in result.comparisons if c.beyond_noise}
    assert beyond == {("probe", "basic"), ("probe", "racnn")}
    with (out / "top1.csv").open() as file:
        assert [float(row["top1"]) for row in csv.DictReader(file)] == [e.mean for e in result.top1.values()]

    monkeypatch.delattr(loop._Trainer, "train_epoch")
    words = ["ablate", str(store), "--out", str(out), "--splits", "1,2", "--seeds", "2", *flags(QUICK)]
    printed = CliRunner().invoke(main, words, catch_exceptions=False).stdout
    assert printed.strip() == (out / "tables.md").read_text().strip()
    assert "| racnn   | 100.0 ± 5.6" in printed and "chance in some run: probe on clips;" in printed


def test_every_appearance_stream_is_compared_on_the_same_videos(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{label}/{number}.mp4" for label in "ab" for number in range(30)]
    useful = {name: rng.normal(name[0] == "a", 1, (16, 1, 1, 4)) for name in names}
    useless = {name: rng.normal(0, 1, (16, 1, 1, 4)) for name in names}
    write_store(tmp_path / "store", {spec_of("noise", (16, 1, 1, 4)): useless})
    write_store(tmp_path / "store", {spec_of("stale", (16, 1, 1, 4)): {names[0]: useless[names[0]]}})
    write_store(tmp_path / "store", {spec_of("signal", (16, 1, 1, 4)): useful})
    with pytest.raises(actrec.ActrecError, match="--no-test one split"):
        actrec.ablate(tmp_path / "store", tmp_path / "out", splits=[1, 2], test=False, **QUICK)
    result = actrec.ablate(tmp_path / "store", tmp_path / "out", seeds=1, test=False, **QUICK)
    assert [row[0] for row in result.tables[1].rows] == ["Stream", "signal", "noise"]
    assert "completes them: stale." in result.method
    assert result.comparisons[-1].gain.mean < 0
    plans = [json.loads(path.read_text()) for path in (tmp_path / "out").rglob("run.json")]
    assert len(plans) == 6 and all(plan["val"] == plans[0]["val"] for plan in plans)
    assert not any('"test"' in path.read_text() for path in (tmp_path / "out").rglob("metrics.json"))


@pytest.mark.parametrize(("splits", "status"), [("1,x", 2), ("0", 2), ("1,101", 1), ("", 1)])
def test_bad_splits_are_refused_before_any_training(tmp_path, splits, status):
    words = [
        "ablate",
        str(ramp_store(tmp_path / "store")),
        "--out",
        str(tmp_path / "out"),
        "--splits",
        splits,
    ]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == status
    assert not (tmp_path / "out").exists()
