import time
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.datasets import Example, group_folds, make_split
from actrec.datasets.groups import hold_out
from actrec.errors import ActrecError

# The class, group and content of each video. Groups and content are shared across classes too.
ROWS = st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 40), st.integers(0, 200)), max_size=60).map(
    lambda rows: [("a", 0, 0), ("b", 1, 1), *rows]
)


def videos_of(rows):
    return {
        f"{label}/{n}/v_X_g{group:02}_c01.avi": str(content) for n, (label, group, content) in enumerate(rows)
    }


def examples_of(group_sizes, labels="ab"):
    """Each group has its size in videos of every class."""
    return [
        Example(f"{label}/{group}/{n}", label, str(group), f"{label}/{group}/{n}")
        for group, size in enumerate(group_sizes)
        for label in labels
        for n in range(size)
    ]


def plain(sizes):
    return {f"{label}/{n}.mp4": f"{label}/{n}" for label, size in enumerate(sizes) for n in range(size)}


def check_partition(parts, ids):
    assert sorted(example.id for part in parts for example in part) == sorted(ids)
    for a, b in combinations(parts, 2):
        assert {example.group for example in a}.isdisjoint(example.group for example in b)
        assert {example.content_hash for example in a}.isdisjoint(example.content_hash for example in b)


@given(ROWS, st.integers(1, 6))
def test_made_splits_never_leak_and_ignore_order(rows, number):
    videos = videos_of(rows)
    split = make_split(videos, None, split=number)
    check_partition([split.train, split.val, split.test], videos)
    assert {example.label for example in split.train} == set(split.classes) == {row[0] for row in rows}
    assert split.duplicates_across == 0
    assert make_split(dict(reversed(videos.items())), None, split=number) == split


@given(ROWS, st.integers(2, 6))
def test_folds_never_leak_and_ignore_order(rows, count):
    examples = [
        Example(str(n), label, str(group), str(content)) for n, (label, group, content) in enumerate(rows)
    ]
    folds = group_folds(examples, count)
    check_partition(folds, [example.id for example in examples])
    assert all(folds) and len(folds) <= count
    assert group_folds(examples[::-1], count) == folds


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8))
def test_each_class_is_held_out_to_within_a_video(sizes):
    split = make_split(plain(sizes), None)
    test, val = (Counter(int(example.label) for example in part) for part in (split.test, split.val))
    for label, size in enumerate(sizes):
        assert abs(test[label] - 0.2 * size) <= 1
        assert abs(val[label] - 0.15 * (size - test[label])) <= 1


def test_the_hold_out_is_the_same_on_every_machine():
    assert [example.id for example in make_split(plain([5, 5]), None).test] == ["0/1.mp4", "1/1.mp4"]


def test_five_splits_test_every_video_once():
    videos = plain([20, 50, 10])
    check_partition([make_split(videos, None, split=number).test for number in range(1, 6)], videos)


def test_each_split_tests_another_subject():
    tests = [
        {example.group for example in hold_out(examples_of([9, 10, 11]), 0.2, turn)[1]} for turn in (1, 2, 3)
    ]
    assert sorted(map(sorted, tests)) == [["0"], ["1"], ["2"]]


def test_a_dominant_group_stays_in_training():
    kept, held = hold_out(examples_of([80] + [1] * 20), 0.2)
    assert ({example.group for example in kept}, len(held)) == ({"0"}, 40)


def test_many_tiny_classes_still_give_a_test():
    split = make_split(plain([2] * 50), None)
    assert (len(split.train), len(split.val), len(split.test)) == (68, 12, 20)


def test_one_video_a_class_leaves_only_training():
    split = make_split(plain([1, 1]), None)
    assert (len(split.train), split.val, split.test) == (2, (), ())


def test_a_made_test_shares_nothing_with_a_given_validation_part():
    videos = {f"train/{id_}": content for id_, content in plain([5, 5]).items()}
    videos |= {f"val/{id_}": content for id_, content in plain([4, 4]).items()}
    split = make_split(videos, None)
    assert ([example.id for example in split.test], len(split.val)) == (["train/0/4.mp4", "train/1/4.mp4"], 8)


@pytest.mark.parametrize(
    ("group_sizes", "fold_sizes"),
    [([1] * 10, [4] * 5), ([6, 5, 4, 4, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1], [14] * 5), ([9, 1, 1], [2, 2, 18])],
)
def test_folds_are_as_even_as_the_groups_allow(group_sizes, fold_sizes):
    assert sorted(map(len, group_folds(examples_of(group_sizes), 5))) == fold_sizes


def test_numbers_out_of_range_are_refused():
    with pytest.raises(ActrecError, match="no split 0"):
        make_split(plain([5, 5]), None, split=0)
    with pytest.raises(ActrecError, match="1 folds"):
        group_folds(examples_of([1, 1]), 1)
    with pytest.raises(ActrecError, match="no usable labelled videos"):
        make_split({}, None)


def test_time_grows_about_linearly():
    def seconds(size):
        videos, start = plain([size] * 100), time.process_time()
        make_split(videos, None)
        return time.process_time() - start

    assert seconds(400) < 100 * seconds(20)  # 20 times the videos; quadratic work would take 400 times
