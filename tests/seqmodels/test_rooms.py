"""Where the room gives the class away in training and misleads in testing, the action has to win."""

import numpy as np

import actrec
from actrec.datasets.synthetic.scenes import render_rooms
from tests.tiny import spec_of, write_store


def test_the_defaults_name_the_action_in_another_classs_room(tmp_path):
    render_rooms(tmp_path, classes=3, rooms=2, clips=2)
    actrec.extract_features(tmp_path / "videos", tmp_path / "store")
    metrics = actrec.train_seq(
        tmp_path / "store", tmp_path / "run", labels=tmp_path / "labels.csv", epochs=30
    )
    assert metrics.test.top1 > 0.8 and metrics.still_frame_top1 < metrics.test.top1 - 0.2


def test_the_weights_leave_a_stream_that_only_knows_the_room(tmp_path):
    rng, rows, scenery, action = np.random.default_rng(0), ["path,label,group,split"], {}, {}
    rooms, actions = rng.normal(size=(4, 4, 8, 64)), rng.normal(size=(4, 64))
    for number in range(4 * 4 * 10):
        label, room = number % 4, number // 4 % 4
        rows.append(f"{number}.mp4,{label},{label}-{room},{'train' if room else 'test'}")
        scenery[f"{number}.mp4"] = rooms[(label, room) if room else (label - 1, 1)] + rng.normal(
            0, 0.1, (8, 64)
        )
        action[f"{number}.mp4"] = actions[label] + rng.normal(0, 1.5, 64)
    (labels := tmp_path / "labels.csv").write_text("\n".join(rows))
    streams = {spec_of("scenery", (8, 64)): scenery, spec_of("action", (64,)): action}
    metrics = actrec.train_seq(write_store(tmp_path / "store", streams), tmp_path / "run", labels=labels)
    assert list(metrics.training.stream_weights.values())[1] > 0.85 and metrics.test.top1 > 0.9
