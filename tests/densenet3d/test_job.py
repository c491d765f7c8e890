import json
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

import actrec
from actrec import ActrecError, train_addnet
from actrec.cli import main
from actrec.densenet3d.cropping import cut, scoring_crops, training_crops
from actrec.densenet3d.recipes import clip_config, clip_recipe
from tests.synth import frame_numbers, numbered_frames, write_video
from tests.tiny import colour_videos, interrupt_after

QUICK = {"growth": 12, "size": 32, "epochs": 2}


@pytest.fixture
def videos(tmp_path):
    return colour_videos(tmp_path / "videos", 6)


@pytest.mark.parametrize(("fps", "step"), [(25, 1), (50, 2), (100, 4)])
def test_clips_run_at_25_fps_and_scoring_spreads_them_evenly(tmp_path, fps, step):
    video = write_video(tmp_path / "clip.mp4", numbered_frames(116 * step, 80, 80), fps)
    numbers = np.array(frame_numbers(cut(video, 40, scoring_crops(1, 5, covers_frame=False))))
    assert (np.diff(numbers) == step).all()
    assert (numbers[:, 0] // step).tolist() == [10, 30, 50, 70, 90]


def test_a_clip_has_one_window_for_all_frames_and_each_clip_its_own(tmp_path):
    x, y = np.meshgrid(np.linspace(0, 255, 96), np.linspace(0, 255, 64))
    video = write_video(tmp_path / "still.mp4", np.stack([np.stack([x, y, x * 0], -1).astype(np.uint8)] * 30))
    rng = np.random.default_rng(0)
    clips = np.concatenate([cut(video, 32, training_crops(1.3, rng)) for _ in range(12)]).astype(float)
    assert clips.shape == (12, 16, 32, 32, 3)
    places = clips[..., :2].mean((2, 3))
    assert places.std(1).max() < 1 and places[:, 0].std(0).min() > 5
    assert (clips[..., -1, 0] > clips[..., 0, 0]).all()  # Never mirrored.
    scored = cut(video, 32, scoring_crops(2, 3, covers_frame=False)).astype(float)
    np.testing.assert_allclose(scored[..., :2].mean((1, 2, 3)), 127, atol=4)
    np.testing.assert_allclose(np.ptp(scored[:, 0, :, 0, 1], axis=1), [247, 175, 123], atol=6)


@pytest.mark.parametrize("shape", [(32, 96), (64, 36), (48, 64)])
@pytest.mark.parametrize("clips", [2, 5])
def test_scoring_sees_every_corner_of_the_frame(tmp_path, shape, clips):
    frames = np.zeros((20, *shape, 3), np.uint8)
    frames[:, :4, :4, 0] = frames[:, -4:, -4:, 2] = 255
    video, config = (
        write_video(tmp_path / "a.mp4", frames),
        clip_config("default", "addnet", None, None, None, 32),
    )
    for covers_frame in config.covers_frame, False:
        brightest = cut(video, 32, scoring_crops(config.zoom, clips, covers_frame=covers_frame)).max(
            (0, 1, 2, 3)
        )
        assert (brightest[::2] > 128).tolist() == [covers_frame] * 2
    assert config.covers_frame


@pytest.mark.parametrize(
    ("recipe", "growth", "init", "expected"),
    [
        ("default", None, None, (32, "imagenet")),
        ("default", 12, None, (12, "none")),
        ("default", 32, "none", (32, "none")),
        ("paper", None, None, (24, "none")),
        ("paper", 32, None, (32, "none")),
    ],
)
def test_growth_and_start_follow_from_each_other(recipe, growth, init, expected):
    config = clip_config(recipe, "addnet", growth, init, None, 224)
    assert (config.growth, config.init, config.attention) == (*expected, "series")


def test_the_paper_recipe_is_the_papers():
    config = clip_config("paper", "addnet", None, None, None, 224)
    recipe = clip_recipe("paper", config, 9537)
    (group,) = recipe.optimizer_for(torch.nn.Linear(1, 1)).param_groups
    assert (group["momentum"], group["nesterov"], group["weight_decay"]) == (0.9, True, 1e-4)
    assert (recipe.lr, recipe.epochs, recipe.batch_size, recipe.schedule) == (0.1, 100, 8, "steps")
    (crop,) = training_crops(config.zoom, np.random.default_rng(0))
    assert (crop.zoom, crop.top, crop.left) == (1, 0.5, 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"growth": 12, "init": "imagenet"}, "growth 32, not 12"),
        ({"model": "resnet3d50", "attention": "series"}, "takes no"),
        ({"recipe": "paper", "init": "imagenet"}, "from scratch"),
        ({"growth": 16}, "no growth 16"),
        ({"size": 16}, "32 to 1024"),
        (QUICK | {"batch_size": 1}, "at least 2"),
    ],
)
def test_impossible_choices_are_refused_before_anything_is_written(videos, tmp_path, options, message):
    with pytest.raises(ActrecError, match=message):
        train_addnet(videos, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_default_learns_and_the_run_predicts_and_evaluates(videos, tmp_path):
    (videos / "red/bad.mp4").write_text("no video")
    (videos / "red/0.srt").touch()
    words = ["train-addnet", str(videos), "--out", str(tmp_path / "run"), "--size", "32", "--epochs", "10"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 1 and "Failed: red/bad.mp4" in result.stderr and "1 .srt" in result.stdout
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["test"]["top1"], metrics["missing_videos"]) == (1, ["red/bad.mp4"])
    again = actrec.evaluate(tmp_path / "run", videos, allow_missing=True)
    assert again.confusion == metrics["test"]["confusion"]
    assert again.loss == pytest.approx(metrics["test"]["loss"], abs=0.01)
    clip = shutil.copy(videos / "blue/0.mp4", tmp_path)
    shutil.rmtree(videos)
    assert actrec.load(tmp_path / "run").predict(clip).label == "blue"


def test_a_listed_video_that_cannot_be_read_is_refused(videos, tmp_path):
    (videos / "red/0.mp4").write_text("no video")
    (tmp_path / "labels.csv").write_text("path,label\nred/0.mp4,r\nred/1.mp4,r\nblue/0.mp4,b\n")
    with pytest.raises(ActrecError, match=r"red/0\.mp4.*--allow-missing"):
        train_addnet(videos, tmp_path / "run", labels=tmp_path / "labels.csv", **QUICK)


def test_corrected_labels_are_another_run(videos, tmp_path):
    labels = tmp_path / "labels.csv"
    rows = (
        "path,label,split\nred/0.mp4,{},train\nred/1.mp4,r,train\nblue/0.mp4,{},train\nblue/1.mp4,b,train\n"
    )
    labels.write_text(rows.format("b", "r"))
    train_addnet(videos, tmp_path / "run", labels=labels, **QUICK | {"epochs": 1})
    labels.write_text(rows.format("r", "b"))
    with pytest.raises(ActrecError, match=r"differs in: labels \(2,"):
        train_addnet(videos, tmp_path / "run", labels=labels, **QUICK | {"epochs": 1})


def test_a_resumed_run_ends_with_the_same_weights_whatever_the_workers(videos, tmp_path, monkeypatch):
    train_addnet(videos, tmp_path / "unbroken", workers=1, device="cpu", **QUICK)
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train_addnet(videos, tmp_path / "resumed", workers=3, device="cpu", **QUICK)
    with pytest.raises(ActrecError, match="has not finished"):
        actrec.load(tmp_path / "resumed")
    train_addnet(videos, tmp_path / "resumed", workers=2, device="cpu", **QUICK)
    resumed, unbroken = (load_file(tmp_path / name / "model.safetensors") for name in ("resumed", "unbroken"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_the_baseline_trains_by_the_papers_recipe_and_loads(videos, tmp_path):
    train_addnet(videos, tmp_path / "run", model="resnet3d50", recipe="paper", size=32, epochs=1, lr=1e-3)
    assert json.loads((tmp_path / "run/run.json").read_text())["val"] == {}
    scores = actrec.load(tmp_path / "run").predict(videos / "red/0.mp4").scores
    assert sorted(scores) == ["blue", "green", "red"] and sum(scores.values()) == pytest.approx(1)
