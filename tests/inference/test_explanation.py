import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file, save_file

import actrec
from actrec import ActrecError
from actrec.cli import main
from actrec.densenet3d.family import attribute_clip
from actrec.inference.explanation import box_around_peak, explanation
from actrec.pretrained.pixels import IMAGENET_MEAN
from actrec.seqmodels.family import attribute_features
from actrec.training.attribution import log_odds
from actrec.training.calibration import temper
from tests.synth import write_video
from tests.tiny import colour_videos, ramp_store


@pytest.fixture
def videos(tmp_path):
    return colour_videos(tmp_path / "videos", 3)


@pytest.fixture
def train(tiny, videos, tmp_path):
    actrec.extract_features(videos, tmp_path / "store", **tiny)

    def trained(**options):
        actrec.train_seq(tmp_path / "store", tmp_path / "run", hidden=4, epochs=1, **options)
        return tmp_path / "run"

    return trained


def planted(channel, row, column, side=56):
    """Grey, but for a square of one colour and 8 pixels in frames 4 to 7."""
    frames = np.full((16, side, side, 3), 115, np.uint8)
    frames[4:8, 8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = 255 * np.eye(3)[channel]
    return frames


def peaks_at(maps, steps, row, column):
    step, *cell = np.unravel_index(maps.argmax(), maps.shape)
    return step in steps and cell == [row, column] and maps.max() > 10 * np.abs(maps).mean()


def wrong_maps(maps):
    return -maps, maps[::-1], maps.swapaxes(1, 2), np.ones_like(maps)


def yellowness(sheet, cells=7):
    """Red less blue in each cell of each of a sheet's frames."""
    pixels = np.asarray(Image.open(sheet)).astype(float)[-4 * 238 :]
    tiles = (pixels[..., 0] - pixels[..., 2]).reshape(4, 238, 4, 224).swapaxes(1, 2)[:, :, :224]
    return tiles.reshape(16, cells, -1, cells, 224 // cells).mean((2, 4))


def rewrite(run, change):
    weights = load_file(run / "model.safetensors")
    save_file({name: change(name, value) for name, value in weights.items()}, run / "model.safetensors")


@pytest.mark.parametrize("options", [{}, {"shortcut": False}, {"model": "shortcut"}, {"model": "probe"}])
def test_the_default_picture_finds_planted_evidence(tiny, tmp_path, options):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    for channel, name in (1, "green"), (2, "blue"):
        for cell in rng.permutation(49)[:8]:
            write_video(tmp_path / f"videos/{name}/{cell}.mp4", planted(channel, *divmod(cell, 7)))
    cubes = {"appearance": "cubes", "appearance_weights": tiny["appearance_weights"], "motion": "none"}
    actrec.extract_features(tmp_path / "videos", tmp_path / "store", **cubes)
    actrec.train_seq(tmp_path / "store", run, hidden=8, epochs=20, lr=0.02, **options)
    if not options:  # The shortcut alone knows the class, and the attention is even.
        rewrite(run, lambda name, value: value * (not name.startswith("body.")))
    video = write_video(tmp_path / "new.mp4", planted(1, 1, 5))
    found = actrec.explain(run, video, tmp_path / "sheet.png")
    assert found.prediction.label == "green" and found.temporal.argmax() in range(4, 8)
    assert peaks_at(found.spatial, range(4, 8), 1, 5)
    assert peaks_at(yellowness(tmp_path / "sheet.png"), range(4, 8), 1, 5)
    assert not any(peaks_at(maps, range(4, 8), 1, 5) for maps in wrong_maps(found.spatial))
    if not options:
        looks = actrec.explain(run, video, tmp_path / "looks.png", attention=True)
        assert not peaks_at(looks.spatial, range(4, 8), 1, 5)


@pytest.mark.parametrize("streams", [{}, {"motion": "none"}, {"appearance": "none"}])
@pytest.mark.parametrize("name", ["probe", "shortcut", "basic", "racnn"])
def test_the_parts_add_up_to_the_change_in_log_odds(tmp_path, name, streams):
    data = actrec.FeatureDataset(ramp_store(tmp_path / "store", 6, "abc"), "train", **streams)
    torch.manual_seed(0)
    model = actrec.seq_model(data, name, hidden=4).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(0, 0.3)
    given = {key: x[None] for key, x in data[0][0].items()}
    blank = {key: model.standardise[key == "motion"].shift.expand(x.shape) for key, x in given.items()}
    with torch.no_grad():
        spatial, temporal = attribute_features(model, given.get("cubes"), given.get("motion"), 1)
    change = (log_odds(model(**given), 1) - log_odds(model(**blank), 1)).item()
    assert temporal.sum() == pytest.approx(change, rel=5e-3, abs=2e-3) and abs(change) > 0.02
    assert (spatial is None) == ("appearance" in streams)
    if spatial is not None:
        assert (spatial.sum() == pytest.approx(change, rel=5e-3, abs=2e-3)) == ("motion" in streams)


def test_a_trend_gives_a_still_background_no_credit(tmp_path):
    data = actrec.FeatureDataset(ramp_store(tmp_path / "store", 6), "train", motion="none")
    model = actrec.seq_model(data, "shortcut").eval()
    model.shortcut.linear.weight.data[1, 16:24] = 1  # The eight channels' trends.
    cubes = torch.full((1, 16, 2, 2, 8), 9.0)
    cubes[0, 12:, 0, 1] += 3
    spatial, _ = attribute_features(model, cubes, None, 1)
    assert np.argwhere(abs(spatial) > 1e-4).tolist() == [[step, 0, 1] for step in range(12, 16)]


def attributed_to_square(frames, temperature=1, **options):
    """By a 3D network whose head is set to give these frames 5 log-odds more than a blank clip."""
    torch.manual_seed(0)
    model, clip = actrec.clip_model(2, size=frames.shape[1], **options).eval(), torch.tensor(frames)
    with torch.no_grad():
        seen, blank = model.embed(torch.stack([clip, torch.tensor(IMAGENET_MEAN).expand(clip.shape)]))
        model.head.weight[0], model.head.weight[1] = 5 * (seen - blank) / (seen - blank).square().sum(), 0
    temper(model, temperature)
    return attribute_clip(model, clip, 0)


def test_addnets_map_finds_planted_evidence():
    maps = attributed_to_square(planted(0, 1, 5, 64), growth=12)
    assert maps.sum() == pytest.approx(5, rel=0.05) and peaks_at(maps, [1], 1, 5)
    assert not any(peaks_at(wrong, [1], 1, 5) for wrong in wrong_maps(maps))


def test_the_3d_resnets_parts_add_up_to_its_calibrated_log_odds():
    maps = attributed_to_square(planted(0, 1, 2, 32), temperature=2, model="resnet3d50")
    assert maps.shape == (4, 4, 4) and maps.sum() == pytest.approx(2.5, rel=0.05)


@pytest.mark.parametrize("attention", [False, True])
def test_a_nearly_flat_map_is_drawn_flat(train, tmp_path, attention):
    run, video = train(), write_video(tmp_path / "grey.mp4", planted(1, 1, 5)[..., [1, 1, 1]])
    small = "attention.score", "head.weight", "linear.weight"
    rewrite(run, lambda name, value: value / 1000 if name.endswith(small) else value)
    found = actrec.explain(run, video, tmp_path / "sheet.png", attention=attention)
    assert np.ptp(found.spatial) > 0
    assert np.ptp(yellowness(tmp_path / "sheet.png")) < 3 and yellowness(tmp_path / "sheet.png").max() < 25


def test_each_frames_map_peaks_where_the_model_looks(train, tmp_path):
    """Attention is set to like one bright cell, which moves to the right along the third row."""
    classifier = actrec.load(train(), device="cpu", precision="fp32")
    frames = np.zeros((16, 56, 56, 3), np.uint8)
    for step in range(16):
        frames[step, 16:24, 8 * (step // 3) : 8 * (step // 3) + 8] = 255
    video = write_video(tmp_path / "cell.mp4", frames)
    actrec.extract_features(
        tmp_path,
        tmp_path / "cell",
        appearance="cubes",
        motion="none",
        appearance_weights=next((tmp_path / "run").glob("cubes*")),
    )
    cubes = torch.from_numpy(actrec.FeatureStore(tmp_path / "cell").read("cell.mp4", "cubes"))
    cubes = classifier.model.standardise[0](cubes)
    for layer in classifier.model.body.bottom, classifier.model.body.top:
        layer.attention.key.data[:] = 0.01 * (cubes[0, 2, 0] - cubes[0, 6, 6])[:, None]
        layer.attention.score.data.fill_(1)
    found = explanation(classifier, video, attention=True)
    assert [divmod(int(heat.argmax()), 7) for heat in found.spatial] == [(2, step // 3) for step in range(16)]
    assert found.spatial.max((1, 2)).min() > 0.9  # Both directions agree on the frame.
    np.testing.assert_allclose([*found.spatial.sum((1, 2)), found.temporal.sum()], 1, rtol=1e-5)
    assert found.prediction == classifier.predict(video)


def test_a_sheet_and_a_movie_are_written_and_nothing_is_overwritten(train, videos, tmp_path):
    run, video = train(), videos / "red/0.mp4"
    words = ["explain", str(run), str(video), "--out", str(tmp_path / "sheet.PNG")]
    assert "red/0.mp4: " in CliRunner().invoke(main, words, catch_exceptions=False).stdout
    red, _, blue = np.asarray(Image.open(tmp_path / "sheet.PNG")).mean((0, 1))
    assert red > 2 * blue
    actrec.explain(run, video, tmp_path / "movie.mp4")
    assert len(actrec.read_frames(tmp_path / "movie.mp4")) == 16
    with pytest.raises(ActrecError, match="exists"):
        actrec.explain(run, video, video)
    with pytest.raises(ActrecError, match=r"\.png, \.mp4"):
        actrec.explain(run, video, tmp_path / "sheet.gif")


@pytest.mark.parametrize(
    ("options", "has"), [({"model": "spatial"}, "spatial"), ({"appearance": "none"}, "temporal")]
)
def test_only_the_attention_that_a_model_has_is_shown(train, videos, tmp_path, options, has):
    found = actrec.explain(train(**options), videos / "red/0.mp4", tmp_path / "sheet.png", attention=True)
    assert [name for name in ("spatial", "temporal") if getattr(found, name) is not None] == [has]


def test_a_model_without_attention_is_refused(train, videos, tmp_path):
    with pytest.raises(ActrecError, match="no spatial or temporal attention"):
        actrec.explain(train(model="bilstm"), videos / "red/0.mp4", tmp_path / "sheet.png", attention=True)


def test_the_frames_shown_follow_the_source_rate(train, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number in range(40):
        Image.new("RGB", (32, 32), (6 * number,) * 3).save(folder / f"{number:02}.png")
    found = actrec.explain(train(model="probe"), f"{folder}#t=1,2", tmp_path / "sheet.png", source_fps=16)
    assert np.round(found.frames.mean((1, 2, 3)) / 6).tolist() == list(range(16, 32))


def test_addnet_has_a_map_and_a_box_for_each_frame(videos, tmp_path):
    actrec.train_addnet(videos, tmp_path / "run", growth=12, size=32, epochs=1)
    for attention, cells in (False, 4), (True, 8):
        out = tmp_path / f"{attention}.png"
        found = actrec.explain(tmp_path / "run", videos / "red/0.mp4", out, attention=attention)
        assert (found.frames.shape, found.spatial.shape) == ((16, 32, 32, 3), (16, cells, cells))
        for heat, (left, top, right, bottom) in zip(found.spatial, found.boxes, strict=True):
            row, column = divmod(heat.argmax(), cells)
            assert left <= column / cells < right and top <= row / cells < bottom


def test_the_box_holds_the_peaks_region_alone():
    heat = np.zeros((4, 8))
    heat[1:3, 4:7], heat[2, 5], heat[0, 0] = 0.6, 1, 0.9
    assert box_around_peak(heat) == (0.5, 0.25, 0.875, 0.75)
    assert box_around_peak(0.5 + heat / 100) == box_around_peak(-1 - heat) == (0, 0, 1, 1)
