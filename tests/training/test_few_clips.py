"""A first project: folds by default, confidence that means something, wrong labels and unknown videos."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actrec
from actrec.datasets import Example
from actrec.seqmodels.recipes import seq_recipe, usual_temperature
from actrec.training.calibration import fit_temperature, tempered
from actrec.training.novelty import Prototypes, unusual_distance
from tests.synth import write_images, write_video
from tests.tiny import call, colour_frames, colour_video, colour_videos, ramp_store, spec_of, write_store


@pytest.fixture
def no_default_folds():
    """Here they are on."""


def blobs(path, each, spread, prefix=""):
    """Three classes around centres of their own."""
    centres, rng = np.random.default_rng(0).normal(0, 1, (3, 24)), np.random.default_rng([each, len(prefix)])
    rows = {
        f"{name}/{prefix}{number}.mp4": centre + rng.normal(0, spread, 24)
        for name, centre in zip("abc", centres, strict=True)
        for number in range(each)
    }
    return write_store(path, {spec_of("vectors", (24,)): rows})


def read_csv(text):
    return list(csv.DictReader(text.splitlines()))


def test_by_default_every_clip_is_scored_and_then_learnt(tmp_path):
    store = ramp_store(tmp_path / "store", each=8)
    metrics = actrec.train_seq(store, tmp_path / "run", hidden=4, epochs=2)
    plan = json.loads((tmp_path / "run/run.json").read_text())
    assert metrics.test.videos == len(plan["train"]) == 16 and metrics.training.chosen_epoch == 2
    assert actrec.train_seq(store, tmp_path / "run", hidden=4, epochs=2) == metrics
    with pytest.raises(actrec.ActrecError, match=r"None of these 16 videos is unseen.*metrics.json"):
        actrec.evaluate(tmp_path / "run", store)
    for name, options in ("split", {"split": 1}), ("untested", {"test": False}):
        assert actrec.train_seq(store, tmp_path / name, model="probe", **options).folds is None
    assert actrec.train_seq(store, tmp_path / "untested", model="probe").test.videos < 16


def test_the_probes_score_is_that_of_its_folds(tmp_path):
    metrics = actrec.train_seq(blobs(tmp_path / "store", 8, 4), tmp_path / "run", model="probe")
    assert metrics.test.top1 == pytest.approx(np.mean(metrics.folds.top1)) and metrics.val is None


def test_a_class_of_one_clip_is_named_and_is_no_suspect(tmp_path):
    store = blobs(tmp_path / "store", 6, 0.3)
    rows = [
        f"{c}/{n}.mp4,{c},{f'g{n}' if c == 'b' else '(none)'}\n"
        for c in "abc"
        for n in range(1 if c == "a" else 6)
    ]
    (table := tmp_path / "labels.csv").write_text("path,label,group\n" + "".join(rows))
    metrics = actrec.train_seq(store, tmp_path / "run", labels=table, model="probe")
    assert not metrics.suspects and any("count as wrong: 'a'" in note for note in metrics.notes)
    before, after = (
        {row.path: row.group for row in actrec.read_labels(t).rows}
        for t in (table, tmp_path / "run/review.csv")
    )
    assert before == after


@pytest.mark.parametrize("letters", [0, 1])
def test_groups_too_few_for_folds_still_train(tmp_path, letters):
    store = blobs(tmp_path / "store", 4, 1)
    rows = [f"{name},{name[0]},g{name[:letters]}\n" for name in actrec.FeatureStore(store).video_ids]
    (tmp_path / "labels.csv").write_text("path,label,group\n" + "".join(rows))
    assert (
        actrec.train_seq(store, tmp_path / "run", labels=tmp_path / "labels.csv", model="probe").test is None
    )


@pytest.mark.parametrize(
    "options",
    [{"model": "probe"}, {"model": "shortcut", "epochs": 5}, {"model": "shortcut", "epochs": 5, "split": 1}],
)
def test_confidence_foretells_accuracy_on_new_videos(tmp_path, options):
    actrec.train_seq(blobs(tmp_path / "store", 200, 3), tmp_path / "run", **options)
    scores = actrec.evaluate(tmp_path / "run", blobs(tmp_path / "new", 400, 3, "new"))
    assert 0.6 < scores.top1 < 0.9 and scores.mean_confidence == pytest.approx(scores.top1, abs=0.06)
    assert scores.reliability[0].top1 > scores.reliability[-1].top1 + 0.3


@given(st.integers(0, 99), st.integers(5, 200), st.floats(0.05, 5))
def test_a_temperature_makes_confidence_equal_accuracy(seed, count, scale):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1, (count, 4))
    labels, shares = (
        (logits + rng.normal(0, 0.3, logits.shape)).argmax(1),
        tempered(np.exp(logits), 1 / scale),
    )
    accuracy = ((shares.argmax(1) == labels).sum() + 1) / (count + 2)
    assert tempered(shares, fit_temperature(shares, labels)).max(1).mean() == pytest.approx(
        accuracy, abs=0.02
    )


@pytest.mark.parametrize(("count", "low", "high"), [(30, 0.4, 0.6), (6000, 0.93, 1.05)])
def test_a_usual_temperature_gives_way_to_many_held_out_videos(count, low, high):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (count, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # The right temperature is 1.
    assert low < fit_temperature(tempered(np.exp(logits), 1), labels, usual=0.4) < high


def test_only_the_default_shortcut_on_wide_streams_has_a_usual_temperature():
    def usual(name="default", model="racnn", channels=768, shortcut=True, **changes):
        config, recipe = seq_recipe(name, model, 80, shortcut=shortcut)
        return usual_temperature(config, replace(recipe, **changes), 80, channels)

    assert usual() == usual(model="shortcut") == 0.42
    others = usual("paper"), usual(model="probe"), usual(shortcut=False), usual(channels=8), usual(epochs=3)
    assert set(others) == {None}


@pytest.mark.parametrize("options", [{}, {"split": 1, "test": False}])
def test_wrong_labels_head_a_table_that_can_be_passed_back(tmp_path, options):
    store = blobs(tmp_path / "store", 20, 0.7)
    labels = {name: name[0] for name in actrec.FeatureStore(store).video_ids}
    flipped = {"a/3.mp4": "b", "b/7.mp4": "c", "c/11.mp4": "a"}
    rows = "".join(f"{name},{label},{name[2:]}\n" for name, label in (labels | flipped).items())
    (tmp_path / "labels.csv").write_text(f"path,label,group\n{rows}")
    metrics = actrec.train_seq(
        store, tmp_path / "run", labels=tmp_path / "labels.csv", model="probe", **options
    )
    learnt = actrec.load(tmp_path / "run").plan
    expected = {name: name[0] for name in flipped if name not in learnt.test}
    assert (
        {suspect.video: suspect.suggested for suspect in metrics.suspects[: len(expected)]} == expected != {}
    )
    table = tmp_path / "run/review.csv"
    assert {row["path"] for row in read_csv(table.read_text())[: len(expected)]} == expected.keys()
    again = actrec.read_labels(table).rows
    assert {r.path: (r.label, r.group) for r in again} == {
        n: (c, n[2:]) for n, c in (labels | flipped).items()
    }


@pytest.mark.parametrize("lone", [0, 10])
def test_one_new_video_in_twenty_is_unknown_and_so_is_a_new_class(lone):
    """The videos come class by class in turn, and the `lone` ones are one group of a class of their own."""
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(0, 1, (7, 200)), np.array([*range(5)] * 20 + [5] * lone)

    def drawn(labels):
        return (centres[labels] + rng.normal(0, 1, (len(labels), 200))).astype(np.float32)

    examples = [Example(f"{n:03}", str(c), f"g{min(n, 100)}", f"{n:03}") for n, c in enumerate(labels)]
    prototypes = Prototypes.fit(rows := drawn(labels), labels)
    threshold = unusual_distance(rows, labels, examples, ())
    assert 0.005 < (prototypes.distances(drawn(np.arange(1000) % 5)) > threshold).mean() < 0.1
    assert (prototypes.distances(drawn([6] * 100)) > threshold).all()


@pytest.fixture
def project(tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_videos(tmp_path / "videos", 6)
    write_video("videos/red/copy.avi", colour_frames(0, 0))
    colour_video("videos/red/slip.mp4", 1, 50)
    actrec.extract_features("videos", "store", **tiny)
    actrec.train_seq("store", "run", model="probe")
    colour_video("new/green.mp4", 1, 99)
    write_video("new/stripes.mp4", np.tile(np.eye(2, dtype=np.uint8)[None, :, :, None] * 255, (9, 16, 24, 3)))
    write_video("new/between.mp4", np.concatenate([colour_frames(0, 98, 10), colour_frames(2, 98, 10)]))
    return tmp_path


def test_the_report_shows_frames_of_suspects_and_copies(project):
    page = (project / "run/report.html").read_text()
    suspects, copies = page.partition("Labels that may be wrong")[2].split("Near-copies")
    pictured = r'<img src="data:image/png[^>]*><td>([^<]*)'
    assert re.findall(pictured, suspects)[0] == "red/slip.mp4"
    assert re.findall(pictured, copies) == ["red/0.mp4", "red/copy.avi"]


def test_predicting_on_a_folder_a_store_and_frames(project):
    def lines(*words):
        return [json.loads(line) for line in call("predict", "run", *words, "--json").stdout.splitlines()]

    files, stored = lines("videos"), lines("store")
    assert [f"videos/{line['video']}" for line in stored] == [line["video"] for line in files]
    assert all(
        a["scores"] == pytest.approx(b["scores"], abs=1e-4) for a, b in zip(files, stored, strict=True)
    )
    assert [(line["label"], line["unknown"]) for line in lines("new", "--unknown")[1:]] == [
        ("green", False),
        ("(unknown)", True),
    ]
    ordered = read_csv(
        call(
            "predict",
            "run",
            "videos/red/slip.mp4",
            "new/green.mp4",
            "new/between.mp4",
            "--format",
            "csv",
            "--unsure-first",
        ).stdout
    )
    assert [row["path"] for row in ordered] == ["new/between.mp4", "new/green.mp4", "videos/red/slip.mp4"]

    run = actrec.load("run")
    frames = actrec.read_frames("new/green.mp4")
    assert run.predict(frames).scores == run.predict(write_images(project / "frames", frames)).scores
    assert [p.label for p in run.predict_all([frames, "videos/red/0.mp4"])] == ["green", "red"]
    with pytest.raises(actrec.VideoError, match="give uint8 RGB"):
        run.predict(frames / 255)
