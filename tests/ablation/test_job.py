import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

import actrec
from actrec.ablation.grid import Cell
from actrec.ablation.racnn import make_grid
from actrec.cli import main
from actrec.features import StoreWriter
from actrec.features.shards import StoredRow
from actrec.runtime.process_group import ProcessGroup
from actrec.training import loop
from tests.tiny import call, colour_videos, flags, ramp_store, source_of, spec_of, write_store

QUICK = {"hidden": 4, "epochs": 3, "lr": 0.05, "batch_size": 64}


def test_the_tables_come_from_one_read_and_resume(tmp_path, monkeypatch):
    store, out = ramp_store(tmp_path / "store", each=80), tmp_path / "out"
    options = QUICK | {"motion": "none"}
    read, reads = StoredRow.read, Counter()
    monkeypatch.setattr(StoredRow, "read", lambda row: reads.update([(row.path, row.offset)]) or read(row))
    result = actrec.ablate(store, out, splits=[1, 2], seeds=2, **options)
    assert set(reads.values()) == {1} and len(result.top1) == 7

    runs = sorted(out.glob("runs/*/cubes-????????/basic-*/metrics.json"))
    top1s = [json.loads(path.read_text())["test"]["top1"] for path in runs]
    assert len(top1s) == 4 and result.top1[Cell("basic", "cubes", "none")].mean == pytest.approx(
        np.mean(top1s)
    )
    beyond = {(c.before.model, c.after.model) for c in result.comparisons if c.beyond_noise}
    assert ("probe", "shortcut") in beyond and all(before == "probe" for before, _ in beyond)
    assert [float(row["top1"]) for row in read_csv(out / "top1.csv")] == [
        e.mean for e in result.top1.values()
    ]

    monkeypatch.delattr(loop._Trainer, "train_epoch")
    words = ["ablate", str(store), "--out", str(out), "--splits", "1,2", "--seeds", "2", *flags(options)]
    printed = CliRunner().invoke(main, words, catch_exceptions=False).stdout
    assert printed.strip() == (out / "tables.md").read_text().strip()
    assert "| shortcut       | 100.0 ± 5.6" in printed and "probe on cubes" in printed


def test_every_appearance_stream_is_compared_on_the_same_videos(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{label}/{number}.mp4" for label in "ab" for number in range(30)]
    useful = {name: rng.normal(name[0] == "a", 0.1, (16, 1, 1, 4)) for name in names}
    useless = {name: rng.normal(0, 1, (16, 1, 1, 4)) for name in names}
    write_store(tmp_path / "store", {spec_of("noise", (16, 1, 1, 4)): useless})
    write_store(tmp_path / "store", {spec_of("stale", (16, 1, 1, 4)): {names[0]: useless[names[0]]}})
    write_store(tmp_path / "store", {spec_of("signal", (16, 1, 1, 4)): useful})
    with pytest.raises(actrec.ActrecError, match="--no-test one split"):
        actrec.ablate(tmp_path / "store", tmp_path / "out", splits=[1, 2], test=False, **QUICK)
    options = QUICK | {"hidden": 8, "batch_size": 8, "lr": 0.02}
    result = actrec.ablate(tmp_path / "store", tmp_path / "out", seeds=1, test=False, **options)
    assert [row[0] for row in result.tables[1].rows] == ["Stream", "signal", "noise"]
    assert "completes them: stale." in result.method
    assert result.comparisons[-1].gain.mean < 0
    plans = [json.loads(path.read_text()) for path in (tmp_path / "out").rglob("run.json")]
    assert len(plans) == 8 and all(plan["val"] == plans[0]["val"] for plan in plans)
    assert not any('"test"' in path.read_text() for path in (tmp_path / "out").rglob("metrics.json"))


def test_each_stream_and_both_get_a_column_and_no_model_is_compared_with_itself():
    grid = make_grid("cubes", "clips", [], "default")
    assert [column[0].streams for column in grid.components] == ["cubes", "clips", "cubes + clips"]
    assert (len(grid.cells), len({cell.trained_as for cell in grid.cells})) == (21, 20)
    against_bilstm = [after.streams for before, after in grid.pairs if before.model == "bilstm"]
    assert against_bilstm == ["cubes", "cubes + clips"]


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_each_row_is_trained_once_as_what_its_name_says(tmp_path, recipe):
    """The folder already holds `racnn-seed0`, as `train-seq` makes it under that recipe."""
    store, out = ramp_store(tmp_path / "store", each=10), tmp_path / "out"
    options = QUICK | {"motion": "none", "recipe": recipe, "epochs": 1}
    runs = out / "runs/split1" / actrec.FeatureStore(store).stream("cubes").spec.key
    actrec.train_seq(store, runs / "racnn-seed0", **options)
    (out / "ablation.json").write_text(json.dumps({"splits": [1], "seeds": 1}))
    actrec.ablate(store, out, seeds=1, **options)

    trained = {}
    for run in runs.iterdir():
        model, weights = json.loads((run / "run.json").read_text())["config"]["model"], actrec.load(run).model
        trained[run.name] = f"{model}+shortcut" if weights.body and weights.shortcut else model
    rows = ["probe", "basic", "bilstm", "spatial", "racnn", "shortcut"]
    rows += ["racnn+shortcut"] * (recipe == "default")
    assert sorted(trained.values()) == sorted(rows)
    assert trained["racnn-seed0"] == {"default": "racnn+shortcut", "paper": "racnn"}[recipe]
    top1 = {row["model"]: float(row["top1"]) for row in read_csv(out / "top1.csv")}
    assert list(top1) == rows
    for name, row in trained.items():
        assert top1[row] == json.loads((runs / name / "metrics.json").read_text())["test"]["top1"]
    gains = {(r["model"], r["against_model"]): float(r["gain"]) for r in read_csv(out / "differences.csv")}
    assert gains == pytest.approx({(after, before): top1[after] - top1[before] for after, before in gains})
    asked = {("shortcut", "probe"), ("racnn+shortcut", "shortcut"), ("racnn+shortcut", "racnn")}
    assert gains.keys() >= {pair for pair in asked if pair[0] in rows}


def test_copies_in_groups_of_their_own_add_no_certainty(tmp_path):
    rng, spec = np.random.default_rng(0), spec_of("clips", (16, 2))
    sources = {f"{n}-{copy}.mp4": source_of(n) for n in range(20) for copy in range(3)}
    writer = StoreWriter(tmp_path / "store", ProcessGroup())
    writer.begin(sources, [spec])
    for n in range(20):
        writer.add(spec, f"{n}-0.mp4", rng.normal(0, 1, (16, 2)))
    writer.finish({})

    def margin(copies):
        lines = [f"{n}-0.mp4,{n % 2},train,{n}" for n in range(10)]
        lines += [f"{n}-{c}.mp4,{n % 2},test,{n}-{c}" for n in range(10, 20) for c in range(copies)]
        (table := tmp_path / f"{copies}.csv").write_text("\n".join(["path,label,split,group", *lines]))
        result = actrec.ablate(tmp_path / "store", tmp_path / str(copies), labels=table, seeds=1, epochs=1)
        return result.top1[Cell("probe", "none", "clips")].margin

    assert margin(3) == pytest.approx(margin(1))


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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("text", ["my notes", "[]", '{"lr": 1}', '{"splits": [1, 2, 3], "seeds": 5}'])
def test_a_users_own_ablation_json_is_left_alone(tmp_path, text):
    (out := tmp_path / "out").mkdir()
    (out / "ablation.json").write_text(text)
    with pytest.raises(actrec.ActrecError, match="holds other files"):
        actrec.ablate(ramp_store(tmp_path / "store", each=10), out, seeds=1, **QUICK)
    assert contents(out) == {out / "ablation.json": text.encode()}


@pytest.mark.parametrize("change", ["labels", "groups", "features", "epochs", "precision", "recipe"])
def test_a_changed_experiment_is_refused_before_anything_is_written(tmp_path, change):
    store, out, table = tmp_path / "store", tmp_path / "out", tmp_path / "labels.csv"
    sides = {f"{n}.mp4": "train" if n < 12 else "test" for n in range(16)}

    def write(seed):
        rng = np.random.default_rng(seed)
        write_store(store, {spec_of("clips", (16, 2)): {name: rng.normal(size=(16, 2)) for name in sides}})

    write(0)
    lines = [f"{name},{'ab'[n % 2]},{side},g{n}" for n, (name, side) in enumerate(sides.items())]
    table.write_text("\n".join(["path,label,split,group", *lines]))
    options = QUICK | {"labels": table, "epochs": 1, "precision": "fp32"}
    actrec.ablate(store, out, seeds=1, **options)
    shutil.rmtree(next(out.rglob("basic-*")))  # An early cell is yet to be trained.
    before = contents(out)
    match change:
        case "labels":
            table.write_text(
                table.read_text().replace("14.mp4,a", "14.mp4,b").replace("15.mp4,b", "15.mp4,a")
            )
        case "groups":
            table.write_text(table.read_text().replace("g14", "g15"))
        case "features":
            shutil.rmtree(store)
            write(1)
        case _:
            options[change] = {"epochs": 2, "precision": "bf16", "recipe": "paper"}[change]
    with pytest.raises(
        actrec.ActrecError, match=f"another run, which differs in: .*{change.replace('epochs', 'recipe')}"
    ):
        actrec.ablate(store, out, seeds=2, **options)
    assert contents(out) == before


def test_the_papers_recipe_trains_on_the_whole_list_and_chooses_nothing_on_test_videos(tmp_path):
    store, out = ramp_store(tmp_path / "store", each=10), tmp_path / "out"
    options = QUICK | {"recipe": "paper", "appearance": "none", "seeds": 1, "epochs": 2}
    assert "validation videos" in actrec.ablate(store, out, test=False, **options).method
    tried = {path.parent for path in out.rglob("run.json")}
    assert "test videos" in actrec.ablate(store, out, **options).method
    final = {path.parent for path in out.rglob("run.json")} - tried
    assert len(final) == len(tried) == 6
    for run in tried | final:
        plan, metrics = (json.loads((run / name).read_text()) for name in ("run.json", "metrics.json"))
        assert len(plan["train"]) + len(plan["val"]) + len(plan["test"]) == 20
        assert ("test" in metrics) == (run in final)
        if plan["config"]["model"] == "probe":
            assert metrics["training"]["refitted"]
        elif run in final:
            assert not plan["val"] and metrics["training"]["chosen_epoch"] == 2


def test_a_folder_of_videos_gives_addnets_attention_table(tmp_path, monkeypatch):
    videos, out = colour_videos(tmp_path / "videos", 3), tmp_path / "out"
    options = {"size": 32, "growth": 12, "epochs": 1, "seeds": 1}
    result = actrec.ablate(videos, out, **options)
    trained = {}
    for cell, top1 in result.top1.items():
        run = out / f"runs/split1/{cell.model}-seed0"
        config = json.loads((run / "run.json").read_text())["config"]
        trained[cell.model] = (
            f"attention-{config['attention']}" if config["model"] == "addnet" else config["model"]
        )
        assert top1.mean == json.loads((run / "metrics.json").read_text())["test"]["top1"] and top1.margin > 0
    assert list(trained) == list(trained.values()) and len(trained) == len(result.comparisons) == 6
    monkeypatch.delattr(loop._Trainer, "train_epoch")
    assert "## Attention (Table 1)" in call("ablate", videos, "--out", out, *flags(options)).stdout
    assert "no use for --hidden" in call("ablate", videos, "--out", out, "--hidden", 4, status=1).stderr
    store = ramp_store(tmp_path / "store", each=4)
    assert "no use for --size" in call("ablate", store, "--out", out, "--size", 32, status=1).stderr
