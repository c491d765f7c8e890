"""Re-encoded, rescaled copies, from the videos to the score."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import actrec
from actrec.datasets.copies.identity import Fingerprint, copy_sets
from tests.synth import write_video
from tests.tiny import call

_EACH = 8


def pan(seed, size):
    """A camera that moves over a smooth scene."""
    rng = np.random.default_rng(seed)
    scene = Image.fromarray(rng.integers(0, 256, (6, 14, 3), np.uint8)).resize((224, 96), Image.BICUBIC)
    return [np.array(scene.crop((3 * t, 0, 3 * t + 128, 96)).resize(size)) for t in range(32)]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for seed in range(2 * _EACH):
        write_video(folder / "ab"[seed % 2] / f"take{seed}.mp4", pan(seed, (128, 96)))
        write_video(folder / "ab"[seed % 2] / f"upload{seed + 100}.avi", pan(seed, (80, 60)))
    return folder


def scenes(ids):
    return {int("".join(filter(str.isdigit, name.split(".")[0]))) % 100 for name in ids}


def test_both_trainers_keep_copies_on_one_side_and_count_them_once(videos, tiny, tmp_path):
    actrec.extract_features(videos, tmp_path / "store", **tiny)
    scores = actrec.train_seq(tmp_path / "store", tmp_path / "seq", model="probe").test
    actrec.train_addnet(videos, tmp_path / "addnet", growth=12, size=32, epochs=1, test=False)
    seq, addnet = (json.loads((tmp_path / run / "run.json").read_text()) for run in ("seq", "addnet"))
    parts = [scenes(seq[part]) for part in ("train", "val", "test")]
    assert all(parts) and sum(map(len, parts)) == 2 * _EACH
    assert seq["test"] == addnet["test"] and scores.videos >= 2 * scores.groups > 0


def test_copies_across_a_given_split_are_counted_and_evaluate_leaves_them_out(videos, tiny, tmp_path):
    actrec.extract_features(videos, tmp_path / "store", **tiny)
    rows = [f"{'ab'[n % 2]}/take{n}.mp4,{'ab'[n % 2]},train" for n in range(10)]
    rows += [f"{'ab'[n % 2]}/upload{n + 100}.avi,{'ab'[n % 2]},test" for n in range(7, 16)]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    words = tmp_path / "store", "--out", tmp_path / "run", "--labels", labels, "--model", "probe"
    assert "3 test videos of the given split are copies" in call("train-seq", *words).stdout
    assert actrec.evaluate(tmp_path / "run", tmp_path / "store", labels=labels).duplicates_across_split == 3
    uploads = shutil.copytree(videos, tmp_path / "uploads", ignore=shutil.ignore_patterns("take*"))
    found = actrec.evaluate(tmp_path / "run", uploads)
    assert (found.videos, found.left_out_as_trained_on) == (6, 10)


def test_copies_of_a_recording_are_found_wherever_their_segments_are_cut(videos, tiny, tmp_path):
    rows = [f"a/take{n}.mp4,{c},{t},{t + 0.3},train" for n in (0, 2) for c, t in [("x", 0), ("y", 0.3)]]
    rows += [f"a/upload{n}.avi,x,0.8,1.2,test" for n in (100, 104)]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["path,label,start,end,split", *rows]))
    actrec.extract_features(videos, tmp_path / "store", labels=labels, **tiny)
    metrics = actrec.train_seq(tmp_path / "store", tmp_path / "run", labels=labels, model="probe")
    assert metrics.duplicates_across_split == 1
    assert actrec.evaluate(tmp_path / "run", videos, labels=labels).duplicates_across_split == 1


def test_idle_segments_do_not_join_the_recordings_of_a_fixed_camera():
    still = Fingerprint.of(np.array(pan(0, (32, 32))[:1] * 16), 2)
    assert len(copy_sets({f"day{n}.mp4": still for n in range(3)})) == 3
    assert copy_sets({f"day{n}.mp4#t=0,2": still for n in range(3)}) == {}
