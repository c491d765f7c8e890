"""Presets, several streams from one pass, streams of different lengths, and `--crop`."""

import json
import shutil
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import actrec
from actrec import ActrecError, FeatureStore, extract_features
from actrec.extract.backbones.backbone import Backbone
from actrec.extract.backbones.catalogue import BACKBONES, PRESETS
from actrec.extract.choice import choose_backbones
from actrec.pretrained.weights import build_with
from actrec.training.stored import as_inputs
from actrec.video import Region, View, sample_views
from tests.inference.test_exporting import check
from tests.synth import write_video
from tests.tiny import Cubes, call, colour_frames, colour_videos, flags, rows_of, spec_of


class TwoTaps(Cubes):
    frames_seen = 0

    def forward(self, frames):
        if torch.is_inference_mode_enabled():  # As it is for videos, and not in calibration or export.
            TwoTaps.frames_seen += len(frames)
        cubes = super().forward(frames)
        return cubes.amax((1, 2)), cubes


class Pooled(nn.Linear):
    def __init__(self):
        super().__init__(12, 5)

    def forward(self, frames):
        return super().forward(frames.mean((2, 3)).reshape(-1, 12))


@pytest.fixture
def small(monkeypatch, tmp_path):
    """The default preset in miniature, and the options that give it its weights."""
    vectors = Backbone(
        name="vectors",
        kind="motion",
        build=partial(build_with, TwoTaps),
        tap="maximum",
        step_shape=(8,),
        cpu_steps=8,
        whole_video=True,
        view=View(size=28, crop=False, clip_length=1, steps=8),
    )
    cube = replace(vectors, name="cube", kind="appearance", tap="map", output=1, step_shape=(7, 7, 8))
    view = replace(vectors.view, size=16, steps=4)
    pooled = replace(
        vectors, name="pooled", build=partial(build_with, Pooled), step_shape=(5,), pooled=True, view=view
    )
    for backbone in vectors, cube, pooled:
        monkeypatch.setitem(BACKBONES, backbone.name, backbone)
    monkeypatch.setitem(PRESETS, "balanced", {"appearance": "cube", "motion": "vectors,pooled"})
    torch.manual_seed(0)
    options = {"appearance_weights": tmp_path / "taps", "motion_weights": tmp_path / "pooled"}
    for network, path in zip((TwoTaps, Pooled), options.values(), strict=True):
        save_file(network().state_dict(), path)
    return options


@pytest.fixture
def videos(tmp_path):
    return colour_videos(tmp_path / "videos", 3)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def chosen(preset=None, appearance=None, motion=None, weights=None):
    names = {"appearance": appearance, "motion": motion}
    wanted = choose_backbones(
        preset, names, weights or {}, dict, fps=None, crop=None, timeline=False, step=None
    )
    return {backbone.name: own and own.name for backbone, own in wanted}


def test_the_presets_and_their_flags():
    assert list(chosen()) == list(chosen("balanced")) == ["xclip-cube", "xclip-8f", "vjepa2-128"]
    assert chosen("fast", weights={"motion": "x"}) == {"xclip-cube": "x", "xclip-8f": "x"}
    assert list(chosen(weights={"appearance": "x", "motion": "v"}).values()) == ["x", "x", "v"]
    assert list(chosen(motion="VJEPA2-128, xclip,xclip")) == ["xclip-cube", "vjepa2-128", "xclip"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"appearance": "resnet50,vgg16"}, "one cube"),
        ({"motion": "none,xclip"}, "no motion backbone 'none'"),
        ({"motion": ","}, "no motion backbone"),
        ({"motion": "xclip,vjepa2-128", "weights": {"motion": "a"}}, "any of xclip, vjepa2-128"),
        ({"preset": "fast", "weights": {"appearance": "a", "motion": "b"}}, "takes one file"),
    ],
)
def test_unclear_choices_are_refused(options, message):
    with pytest.raises(ActrecError, match=message):
        chosen(**options)


def test_streams_of_one_network_come_from_one_pass(small, videos, store, monkeypatch):
    monkeypatch.setattr(TwoTaps, "frames_seen", 0)
    result = extract_features(videos, store, precision="fp32", **small)
    assert (result.streams, TwoTaps.frames_seen) == (["cube", "vectors", "pooled"], 9 * 8)
    cube, vectors, pooled = (FeatureStore(store).read("red/0.mp4", name) for name in result.streams)
    assert (cube.shape, pooled.shape) == ((8, 7, 7, 8), (5,))
    np.testing.assert_array_equal(vectors, cube.max((1, 2)))


def test_a_second_tap_adds_no_row_to_the_first(small, videos, store):
    extract_features(videos, store, motion="none", appearance_weights=small["appearance_weights"])
    before = list(store.glob("cube*/*.h5"))
    assert extract_features(videos, store, preset="balanced", **small).extracted == 9
    assert list(store.glob("cube*/*.h5")) == before


def test_a_store_keeps_its_backbones_their_weights_rate_and_crop(tiny, videos, store):
    extract_features(videos, store, fps=10, crop=(2, 2, 40, 24), **tiny)
    before = [stream.spec for stream in FeatureStore(store).latest]
    for path in tiny["appearance_weights"], tiny["motion_weights"]:
        path.unlink()
    write_video(videos / "red/new.mp4", colour_frames(0, 50))
    assert "cubes + clips: 1 extracted, 9 up to date" in call("extract", videos, "--out", store).stdout
    assert [stream.spec for stream in FeatureStore(store).latest] == before
    assert extract_features(videos, store, motion="none").up_to_date == 10
    assert extract_features(videos, store).streams == ["cubes"]


def test_a_new_half_takes_the_crop_of_the_half_that_stays(small, videos, store):
    extract_features(
        videos, store, crop="0,0,32,24", motion="none", appearance_weights=small["appearance_weights"]
    )
    extract_features(videos, store, motion="pooled", motion_weights=small["motion_weights"])
    assert [stream.spec.crop for stream in FeatureStore(store).latest] == [(0, 0, 32, 24)] * 2


def test_a_cropped_store_goes_on_past_a_bad_video_a_full_disk_and_a_lost_file(
    small, videos, store, monkeypatch
):
    (videos / "red/bad.mp4").write_text("no video")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr("actrec.features.writer.publish_copy", Mock(side_effect=OSError("full")))
        extract_features(videos, store, crop="0,0,32,24", **small)
    for _ in range(2):
        assert list(extract_features(videos, store, crop="0,0,32,24", **small).failures) == ["red/bad.mp4"]
    shutil.rmtree(next(store.glob("pooled-*")))
    assert extract_features(videos, store).streams == ["cube", "vectors"]
    extract_features(videos, store, preset="balanced", **small)
    (store / "store.json").unlink()
    with pytest.raises(ActrecError, match=r"several cubes.*--appearance"):
        extract_features(videos, store)


def test_shorter_streams_repeat_their_steps():
    specs = spec_of("cube", (2, 1, 1, 1)), spec_of("long", (4, 1)), spec_of("whole", (2,))
    values = [torch.arange(float(np.prod(spec.shape))).view(1, *spec.shape) for spec in specs]
    cubes, motion = as_inputs(dict(zip(specs, values, strict=True)))
    assert cubes.flatten().tolist() == [0, 0, 1, 1]
    assert motion[0].tolist() == [[step, 0, 1] for step in range(4)]


@pytest.mark.parametrize(
    ("streams", "steps"),
    [({}, 8), ({"appearance": "none", "motion": "pooled"}, 1), ({"motion": "pooled"}, 8)],
)
def test_any_streams_train_predict_and_explain(small, videos, store, tmp_path, streams, steps):
    extract_features(videos, store, precision="fp32", **small)
    metrics = actrec.train_seq(store, run := tmp_path / "run", hidden=4, epochs=20, lr=0.02, **streams)
    assert metrics.test.top1 == 1
    assert actrec.evaluate(run, videos, precision="fp32").loss == pytest.approx(metrics.test.loss, abs=0.02)
    for attention in False, True:
        found = actrec.explain(run, videos / "red/0.mp4", run / f"{attention}.png", attention=attention)
        assert len(found.frames) == len(found.temporal) == steps


def test_three_streams_export_and_ablate(small, videos, store, tmp_path):
    extract_features(videos, store, crop="4,0,40,32", **small)
    actrec.train_seq(store, tmp_path / "run", hidden=4, epochs=10, lr=0.01)
    check(
        tmp_path / "run",
        sorted(videos.glob("*/0.mp4")),
        {"frames": [8, 28, 28, 3], "motion_frames": [4, 16, 16, 3]},
    )
    header = actrec.ablate(store, tmp_path / "tables", seeds=1, hidden=2, epochs=1).tables[0].rows[0]
    assert header == ["Model", "cube", "vectors + pooled", "cube + vectors + pooled"]


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_crop_is_of_the_picture_as_shown_and_nothing_around_it(tmp_path, rotation):
    blocks = np.random.default_rng(0).integers(0, 256, (16, 6, 8, 3), np.uint8)
    video = write_video(
        tmp_path / "a.mp4",
        blocks.repeat(8, 1).repeat(8, 2),
        prepare=lambda _, stream: stream.set_display_rotation(rotation),
    )
    view = View(size=24, crop=False, clip_length=1, region=Region(16, 8, 24, 24))
    np.testing.assert_array_equal(
        sample_views(video, [view]).frames[view].pixels, actrec.read_frames(video)[:, 8:32, 16:40]
    )


def test_a_run_applies_its_crop(small, store, tmp_path):
    """Only a corner tells the class, and the rest of the frame shows the other class's colour."""
    for channel, name in enumerate(["red", "green"]):
        for number in range(4):
            frames = colour_frames(1 - channel, number)
            frames[:, :16, :16] = colour_frames(channel, number)[:, :16, :16]
            write_video(tmp_path / f"videos/{name}/{number}.mp4", frames)
    call("extract", tmp_path / "videos", "--out", store, "--crop", "0,0,16,16", *flags(small))
    assert "cropped to 0,0,16,16" in call("inspect", store).stdout
    actrec.train_seq(store, run := tmp_path / "run", hidden=4, epochs=20, lr=0.02)
    assert [s["crop"] for s in json.loads((run / "run.json").read_text())["streams"]] == [[0, 0, 16, 16]] * 3
    found = actrec.explain(run, tmp_path / "videos/red/0.mp4", run / "why.png")
    assert found.prediction.label == "red" and found.frames.mean((0, 1, 2)).argmax() == 0
    assert actrec.load(run).predict(write_video(tmp_path / "red.mp4", colour_frames(0, 9))).label == "red"
    with pytest.raises(actrec.VideoError, match="outside its frame of 8x8"):
        actrec.load(run).predict(write_video(tmp_path / "small.mp4", colour_frames(0, 9)[:, :8, :8]))


@pytest.mark.parametrize("crop", ["1,2,3", "0,0,0,5", "-1,0,5,5", "0.1,0.1,0.5,0.5", "", (1, 2, 3, 4, 5)])
def test_a_bad_crop_is_refused_before_anything_is_written(small, videos, store, crop):
    with pytest.raises(ActrecError, match="whole pixels"):
        extract_features(videos, store, crop=crop, **small)
    assert not store.exists()


def test_a_crop_outside_the_frame_costs_a_store_nothing(small, videos, store):
    extract_features(videos, store, **small)
    before = rows_of(store)
    with pytest.raises(ActrecError, match="outside its frame of 48x32"):
        extract_features(videos, store, crop="40,0,20,20")
    assert extract_features(videos, store).up_to_date == 9
    np.testing.assert_equal(rows_of(store), before)
