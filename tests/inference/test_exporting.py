import json

import numpy as np
import pytest

import actrec
from tests.tiny import call, colour_videos

onnxruntime = pytest.importorskip("onnxruntime")


def check(run, videos, shapes):
    out = run / "model.onnx"
    assert actrec.export(run, out) == shapes
    session, classifier = onnxruntime.InferenceSession(out), actrec.load(run, device="cpu", precision="fp32")
    metadata = session.get_modelmeta().custom_metadata_map
    assert {name: rule["shape"] for name, rule in json.loads(metadata["sampling"]).items()} == shapes
    assert b"site-packages" not in out.read_bytes()
    expected = [
        [p.scores[name] for name in json.loads(metadata["classes"])] for p in classifier.predict_all(videos)
    ]
    assert np.ptp(expected, axis=0).max() > 0.02
    inputs = [actrec.onnx_inputs(classifier, video) for video in videos]
    for count in 1, len(videos):
        (found,) = session.run(
            None, {name: np.concatenate([i[name] for i in inputs[:count]]) for name in shapes}
        )
        np.testing.assert_allclose(found, expected[:count], atol=1e-3)
    assert "exists" in call("export", run, "--out", out, status=1).stderr


def test_racnn_under_onnxruntime_agrees_with_predict(tmp_path, tiny):
    videos = colour_videos(tmp_path / "videos", 3)
    actrec.extract_features(videos, tmp_path / "store", **tiny)
    actrec.train_seq(tmp_path / "store", tmp_path / "run", hidden=8, epochs=10, lr=0.01)
    shapes = {"frames": [16, 28, 28, 3], "clips": [16, 4, 28, 28, 3]}
    check(tmp_path / "run", sorted(videos.glob("*/0.mp4")), shapes)


def test_addnet_under_onnxruntime_agrees_with_predict(tmp_path):
    videos = colour_videos(tmp_path / "videos", 3)
    actrec.train_addnet(videos, tmp_path / "run", size=32, epochs=2)
    check(tmp_path / "run", sorted(videos.glob("*/0.mp4")), {"clips": [5, 16, 32, 32, 3]})
