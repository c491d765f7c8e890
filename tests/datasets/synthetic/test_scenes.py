import json
from itertools import product

import av
import numpy as np
import pytest

from actrec.datasets.synthetic import figure, scenes
from actrec.datasets.synthetic.scenes import MIRRORED_PAIRS, REVERSED_PAIRS, SIZE, render_demo
from actrec.errors import ActrecError
from tests.datasets.calls import labelled_examples


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    render_demo(folder, clips_per_class=2)
    return folder


@pytest.fixture(scope="module")
def clips(folder):
    """The decoded frames and the boxes of each class's clips."""
    result = {}
    for id_, boxes in json.loads((folder / "boxes.json").read_text()).items():
        with av.open(folder / "videos" / id_) as container:
            assert container.streams.video[0].average_rate == 25
            frames = np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
        result.setdefault(id_.split("/")[0], []).append((frames.astype(np.int16), np.array(boxes)))
    return result


def contents(folder):
    return {
        path.relative_to(folder / "videos").as_posix(): path.read_bytes() for path in folder.rglob("*.mp4")
    }


def test_only_twins_share_a_group(folder):
    examples = labelled_examples(contents(folder), folder / "labels.csv").examples
    groups = {example.group for example in examples}
    found = [sorted(example.label for example in examples if example.group == group) for group in groups]
    assert sorted(found) == sorted(2 * [*map(sorted, REVERSED_PAIRS + MIRRORED_PAIRS), ["jump"], ["kick"]])


@pytest.mark.parametrize(("pairs", "axis"), [(REVERSED_PAIRS, 0), (MIRRORED_PAIRS, 2)])
def test_twins_are_the_same_frames(clips, pairs, axis):
    for first, second in pairs:
        for (a, _), (b, _) in zip(clips[first], clips[second], strict=True):
            assert (abs(np.flip(a, axis) - b) > 40).mean() < 1e-4
            assert (abs(a - b) > 40).mean() > 1e-2


def test_boxes_hold_all_that_moves_and_little_else(clips):
    for frames, boxes in (clip for pair in clips.values() for clip in pair):
        assert frames.shape == (len(boxes), SIZE, SIZE) and 24 <= len(boxes) <= 36
        assert boxes.min() >= 0 and boxes.max() <= SIZE
        moved = abs(frames[0] - frames[8]) > 40
        assert moved.sum() > 100
        for x0, y0, x1, y1 in boxes[[0, 8]]:
            assert (x1 - x0) * (y1 - y0) < 0.6 * SIZE**2
            moved[y0:y1, x0:x1] = False
        assert not moved.any()


@pytest.mark.parametrize(
    ("label", "measure"),
    [
        ("walk_right", lambda boxes: boxes[:, 0] + boxes[:, 2]),
        ("walk_left", lambda boxes: -boxes[:, 0] - boxes[:, 2]),
        ("stand_up", lambda boxes: -boxes[:, 1]),
        ("sit_down", lambda boxes: boxes[:, 1]),
    ],
)
def test_every_window_moves_as_its_label_says(clips, label, measure):
    for _, boxes in clips[label]:
        assert (measure(boxes)[15:] - measure(boxes)[:-15]).min() >= 8


def test_the_largest_figure_stays_in_the_frame():
    for movement, leg, cycles, phase in product(
        scenes._MOVEMENTS, (0.42, 0.48), (1.6, 2.2), np.arange(8) / 8
    ):
        style = figure.Style(leg, 0.4, 1.1, cycles, phase)
        points = np.stack([figure.joints(movement(t, style), style) for t in np.linspace(0, 1, 24)])
        assert 0.72 * (np.ptp(points, axis=(0, 1)).max() + 0.11 + 0.048) < 1 - 2 / SIZE


def test_the_seed_decides_the_bytes(folder, tmp_path):
    render_demo(tmp_path, clips_per_class=1)
    assert contents(tmp_path).items() < contents(folder).items()
    render_demo(tmp_path, clips_per_class=1, seed=1)
    assert not contents(tmp_path).items() & contents(folder).items()


def test_no_clips_is_refused(tmp_path):
    with pytest.raises(ActrecError, match="Cannot render 0 clips"):
        render_demo(tmp_path, clips_per_class=0)
