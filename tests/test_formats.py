"""Stores and runs of every released format must open, whole, in every later release.

The folders under `formats` never change. `python -m tests.test_formats` writes the current format's.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import save_file

import actrec
from actrec.extract.backbones.catalogue import BACKBONES
from actrec.features import spec
from actrec.training import plan
from benchmarks.checkpoints import generated_state, shapes_of
from tests.tiny import colour_videos, register, rows_of

FOLDER = Path(__file__).with_name("formats")
VIDEO = "videos/green/0.mp4"


def scores(run, video):
    return actrec.load(run, device="cpu", precision="fp32").predict(video).scores


def give_weights(run):
    """ADD-Net's weights are too large to keep, so they are generated from their names and shapes."""
    save_file(generated_state(json.loads((run / "shapes.json").read_text())), run / "model.safetensors")


def observe(folder):
    give_weights(folder / "addnet")
    return {
        "sums": {
            f"{name} {stream}": float(row.astype(float).sum())
            for (name, stream), row in rows_of(folder / "store").items()
        },
        **{run: scores(folder / run, folder / VIDEO) for run in ("racnn", "probe", "addnet")},
    }


@pytest.fixture(params=range(1, max(spec.FORMAT, plan.FORMAT) + 1))
def released(request, tmp_path, tiny):
    return shutil.copytree(FOLDER / str(request.param), tmp_path / "released")


def test_a_released_store_and_runs_give_what_they_gave(released):
    expected = json.loads((released / "expected.json").read_text())
    for name, values in observe(released).items():
        assert values == pytest.approx(expected[name], abs=2e-3), name
        assert np.ptp(list(values.values())) > 0.01
    assert not actrec.inspect_store(released / "store", verify=True).damage
    assert actrec.evaluate(released / "racnn", released / "store").videos == 3


def test_a_released_store_needs_no_new_extraction(released):
    weights = {f"{s.spec.kind}_weights": s.weights for s in actrec.FeatureStore(released / "store").latest}
    result = actrec.extract_features(
        released / "videos", released / "store", appearance="cubes", motion="clips", **weights
    )
    assert (result.extracted, result.up_to_date) == (0, 9)


def test_every_backbone_keeps_its_stream(released):
    """Rewording a spec would orphan users' streams and runs."""
    for name, key in json.loads((released / "streams.json").read_text()).items():
        assert BACKBONES[name].spec("0").key == key


@pytest.mark.parametrize(
    ("record", "opener"), [("racnn/run.json", "load"), ("store/store.json", "FeatureStore")]
)
def test_a_newer_format_is_refused_by_name(released, record, opener):
    (released / record).write_text('{"format": 99}')
    with pytest.raises(actrec.ActrecError, match=r"has format 99, and this actrec reads up to \d+\. Upgrade"):
        getattr(actrec, opener)((released / record).parent)


def write(folder):
    keys = {name: backbone.spec("0").key for name, backbone in BACKBONES.items()}
    folder.mkdir(parents=True)
    (folder / "streams.json").write_text(json.dumps(keys, indent=1))
    with tempfile.TemporaryDirectory() as weights:
        options = register(pytest.MonkeyPatch(), Path(weights))
        actrec.extract_features(
            colour_videos(folder / "videos", 3), folder / "store", precision="fp32", **options
        )
    actrec.train_seq(folder / "store", folder / "racnn", hidden=4, epochs=10, lr=0.01)
    actrec.train_seq(folder / "store", folder / "probe", model="probe")
    actrec.train_addnet(folder / "videos", folder / "addnet", growth=12, size=32, epochs=1)
    (folder / "addnet/shapes.json").write_text(json.dumps(shapes_of(actrec.load(folder / "addnet").model)))
    (folder / "expected.json").write_text(json.dumps(observe(folder), indent=1))
    for path in [folder / "addnet/model.safetensors", *folder.glob("*/report.html")]:
        path.unlink()
    for path in folder.glob("*/tensorboard"):
        shutil.rmtree(path)


if __name__ == "__main__":
    write(FOLDER / str(max(spec.FORMAT, plan.FORMAT)))
