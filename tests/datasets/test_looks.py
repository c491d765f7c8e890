"""Where the labels give no groups, clips of one place stay together."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actrec.datasets import Labels, VideoSet, cluster_numbers, looks, make_split
from actrec.datasets.copies.identity import Fingerprint


def filmed(place, number, light=1):
    """A figure somewhere in a room."""
    rng, room = np.random.default_rng([place, number, 1]), np.random.default_rng(place)
    picture = room.uniform(40, 200, 3) + room.uniform(-40, 40, (4, 4, 3)).repeat(8, 0).repeat(8, 1)
    frames = picture + rng.normal(0, 3, (16, 32, 32, 3))
    for frame, left in zip(frames, rng.integers(24) + np.arange(16) // 3, strict=True):
        frame[12:24, left : left + 3] = 20
    return Fingerprint.of(frames * light, 2)


def video_set(places, labels=None, light=1):
    """`places` gives the place of each id."""
    known = {
        name: filmed(place, number, light) for number, (name, place) in enumerate(sorted(places.items()))
    }
    videos = VideoSet({name: name.partition("#")[0] for name in places}, Labels(labels), fingerprints=known)
    vars(videos)["copies"] = {}
    return videos


def clips(classes, rooms, each, shared):
    return {
        f"{label}/{room}-{number}.mp4": room if shared else 10 * label + room
        for label in range(classes)
        for room in range(rooms)
        for number in range(each)
    }


def places_of(part, places):
    return {places[example.id] for example in part}


@settings(max_examples=20)
@given(st.integers(2, 5), st.integers(3, 6), st.integers(4, 9), st.booleans(), st.sampled_from([1, 0.1]))
def test_no_place_is_on_both_sides_of_any_cut(classes, rooms, each, shared, light):
    places = clips(classes, rooms, each, shared)
    split = make_split(video_set(places, light=light))
    parts = split.train, split.val, split.test
    assert sum(len(places_of(part, places)) for part in parts) == len(set(places.values()))
    for part in parts if light == 1 else ():  # Two dark rooms can pass for one.
        assert len({example.label for example in part}) == classes
    assert make_split(video_set(dict(reversed(places.items())), light=light)) == split
    folds = make_split(video_set(places, light=light), folds=3, cut_test=False).folds
    assert Counter(example.id for fold in folds for example in fold.test) == Counter(places.keys())
    for fold in folds:
        assert places_of(fold.test, places).isdisjoint(places_of(fold.train + fold.val, places))
    assert "test part and the validation part by sets of clips that look alike" in split.notes[0]


def test_of_two_places_one_is_tested():
    places = clips(4, 2, 10, shared=False)
    split = make_split(video_set(places))
    assert len(set(cluster_numbers(split.test))) <= 4
    assert [note for note in split.notes if "too few places" in note and "validation" in note] == [
        split.notes[-1]
    ]
    assert len(split.test) == 40 and len(split.train) > len(split.val) > 0
    assert places_of(split.test, places).isdisjoint(places_of(split.train + split.val, places))


@pytest.mark.parametrize("one_camera", [True, False])
def test_one_camera_or_a_place_for_each_clip_splits_as_usual(one_camera):
    places = {name: 0 if one_camera else number for number, name in enumerate(clips(4, 1, 40, shared=True))}
    split = make_split(video_set(places), folds=4)
    assert 0.12 < len(split.test) / 160 < 0.36 and len(split.train) / 160 > 0.45
    assert ("too few places" in split.notes[-1]) == one_camera
    for part in split.val, split.test, *(fold.test for fold in split.folds):
        assert len({example.label for example in part}) == 4


def test_given_groups_decide(tmp_path):
    places = clips(2, 3, 10, shared=False)
    rows = [f"{name},{name[0]},{name}" for name in places]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    split = make_split(video_set(places, table))
    assert len(split.test) == 12 and places_of(split.test, places) <= places_of(split.train, places)
    assert split.notes[-1].endswith("by the labels' groups.")


def test_recordings_of_one_place_stay_together(tmp_path):
    places = {f"{n}.mp4#t={t},{t + 1}": n % 4 for n in range(12) for t in range(4)}
    rows = [f"{n}.mp4,{t % 2},{t},{t + 1}" for n in range(12) for t in range(4)]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label,start,end", *rows]))
    split = make_split(video_set(places, table))
    counts = [len(places_of(part, places)) for part in (split.train, split.val, split.test)]
    assert min(counts) == 1 and sum(counts) == 4


def test_a_class_too_large_to_link_is_cut_alike(monkeypatch):
    monkeypatch.setattr(looks, "_MOST_LINKED", 12)
    places = clips(2, 3, 20, shared=False)
    split = make_split(video_set(places))
    assert [len(places_of(part, places)) for part in (split.train, split.val, split.test)] == [2, 2, 2]
