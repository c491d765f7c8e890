import pytest

from actrec.datasets.formats.folders import read_folders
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
        {"train_set/run/a": "run train", "test_set/run/a": "run test", "Val Data/run/a": "run val"},
        {"TrainingVideos/run/a": "run train", "holdout/run/a": "run test"},
        {"ucf_train/run/a": "run train", "ucf_test/run/a": "run test"},
        {"1-train/run/a": "run train", "test_public/run/a": "run test", "test2/run/a": "run test"},
        {"train/run/a": "run train", "eval/run/a": "run test"},
        {"train/run/a": "run train", "eval/run/a": "run val", "test/run/a": "run test"},
        {"train/videos/run/a": "run train", "test/videos/walk/a": "walk test"},
        {"train/train/run/a": "run train", "test/test/walk/a": "walk test"},
        {"run/day1/train/a": "run train", "walk/day1/test/a": "walk test"},
        {"test_videos/run/a": "run train", "test_videos/walk/a": "walk train"},
        {"weight_training/a": "weight_training train", "driving_test/a": "driving_test train"},
        {"run/test1/a": "run train", "run/test2/a": "run train", "walk/test1/a": "walk train"},
        {"red/a": "red train", "red /a": "red train", "re\u200bd/a": "red train"},
        {"1/a": "1 train", "1.0/a": "1 train", "2/a": "2 train"},
        {"run/film/a": "run train", "run/advert/a": "run train", "walk/news/a": "walk train"},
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


def crossed(layout, others):
    """The class and the group of each id, for two classes that each have the same two other folders."""
    return {
        layout.format(label=label, other=other): (label, other)
        for label in ("run", "walk")
        for other in others.split()
    }


LAYOUTS = ["{other}/{label}/a", "{label}/{other}/a", "data/train/{other}/{label}/a"]


@pytest.mark.parametrize("layout", [*LAYOUTS, "{other}/test/{label}/a", "{other}/videos/{label}/a"])
@pytest.mark.parametrize("people", ["subject01 subject02", "P1 P2", "sub-01 sub-02", "person_al person_bo"])
def test_a_level_of_people_is_the_group(layout, people):
    expected = crossed(layout, people)
    assert {entry.name: (entry.label, entry.group) for entry in read_folders(expected).entries} == expected


@pytest.mark.parametrize(
    ("layout", "others"),
    [
        *((layout, others) for layout in LAYOUTS for others in ("day1 day2", "2024-05-01 2024-05-02")),
        ("{label}/{other}/a", "indoor outdoor"),
        ("{label}/{other}/a", "001 002"),
    ],
)
def test_a_level_of_occasions_is_not_the_class(layout, others):
    expected = crossed(layout, others)
    found = {entry.name: (entry.label, entry.group) for entry in read_folders(expected).entries}
    assert found == {id_: (label, "") for id_, (label, _) in expected.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_levels_that_could_be_the_class_are_refused_with_a_cure_that_works(layout):
    with pytest.raises(ActrecError, match=r"(?=.*'alice', 'bob')(?=.*'run', 'walk').*'class_'.*'subject_'"):
        read_folders(crossed(layout, "alice bob"))
    named = read_folders(crossed(layout.replace("{label}", "class_{label}"), "alice bob"))
    assert {entry.label for entry in named.entries} == {"class_run", "class_walk"}
    named = read_folders(crossed(layout, "subject_alice subject_bob"))
    assert {entry.label for entry in named.entries} == {"run", "walk"}


@pytest.mark.parametrize("ids", [["red/a", "Red/a"], ["train/sit_up/a", "test/sit up/a"]])
def test_a_class_spelt_two_ways_is_refused(ids):
    with pytest.raises(ActrecError, match="one class spelt two ways"):
        read_folders(ids)


def test_the_reading_of_nested_folders_is_told():
    assert read_folders(["run/a", "walk/a"]).notes == ()
    (note,) = read_folders(crossed("train/{other}/{label}/a", "P1 P2")).notes
    assert "'train/P1/run/a' the class 'run' and the split 'train' and the group 'P1'" in note
