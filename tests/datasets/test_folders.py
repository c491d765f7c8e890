import pytest

from actrec.datasets.folders import read_folders
from actrec.errors import ActrecError


@pytest.mark.parametrize(
    "expected",
    [
        {"run/a": "run train", "walk/a": "walk train"},
        {"run/a": "run train"},
        {"run/day1/a": "run train", "run/b": "run train", "walk/day1/a": "walk train"},
        {"data/clips/run/a": "run train", "data/clips/walk/a": "walk train"},
        {"Train/run/a": "run train", "validation/run/a": "run val", "test/run/day1/a": "run test"},
        {"data/train/run/a": "run train", "data/test/run/a": "run test"},
        {"test/run/a": "run test", "test/walk/a": "walk test"},
        {"run/train/a": "run train", "walk/test/a": "walk test"},
        {"train/a": "train train", "car/a": "car train"},
        {"train/train/a": "train train", "test/car/a": "car test"},
        {"cafe\u0301/a": "caf\u00e9 train", "caf\u00e9/b": "caf\u00e9 train"},
    ],
)
def test_layouts(expected):
    assert {entry.name: f"{entry.label} {entry.side}" for entry in read_folders(expected).entries} == expected


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "b"], "2 of 2 videos have no class"),
        (["run/a", "walk/a", "b"], "1 of 3 videos .*: 'b'"),
        (["data/run/a", "data/walk/a", "data/b"], "1 of 3 videos .*: 'data/b'"),
        (["train/a", "test/b"], "2 of 2 videos"),
        (["train/run/a", "train/walk/a", "test/b"], "1 of 3 videos .*: 'test/b'"),
        (["train/run/a", "train/walk/a", "spare/run/b"], "1 of 3 videos .*: 'spare/run/b'"),
    ],
)
def test_videos_without_a_class_are_refused(ids, message):
    with pytest.raises(ActrecError, match=message):
        read_folders(ids)
