import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import actrec
from actrec import ActrecError
from actrec.cli import main
from actrec.explanation import attend, box_around_peak
from tests.synth import write_video
from tests.tiny import colour_videos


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
    found = attend(classifier, video)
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
    found = actrec.explain(train(**options), videos / "red/0.mp4", tmp_path / "sheet.png")
    assert [name for name in ("spatial", "temporal") if getattr(found, name) is not None] == [has]


def test_a_model_without_attention_is_refused(train, videos, tmp_path):
    with pytest.raises(ActrecError, match="no spatial or temporal attention"):
        actrec.explain(train(model="bilstm"), videos / "red/0.mp4", tmp_path / "sheet.png")


def test_addnet_has_a_map_and_a_box_for_each_frame(videos, tmp_path):
    actrec.train_addnet(videos, tmp_path / "run", growth=12, size=32, epochs=1)
    found = actrec.explain(tmp_path / "run", videos / "red/0.mp4", tmp_path / "sheet.png")
    assert (found.frames.shape, found.spatial.shape) == ((16, 32, 32, 3), (16, 8, 8))
    for heat, (left, top, right, bottom) in zip(found.spatial, found.boxes, strict=True):
        row, column = divmod(heat.argmax(), 8)
        assert left <= column / 8 < right and top <= row / 8 < bottom


def test_the_box_holds_the_peaks_region_alone():
    heat = np.zeros((4, 8))
    heat[1:3, 4:7], heat[2, 5], heat[0, 0] = 0.6, 1, 0.9
    assert box_around_peak(heat) == (0.5, 0.25, 0.875, 0.75)
