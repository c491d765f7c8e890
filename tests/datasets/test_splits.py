from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.datasets import Example, cluster_numbers, group_folds
from actrec.datasets.groups import hold_out
from actrec.errors import ActrecError
from tests.datasets.calls import labelled_examples, make_split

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
    assert "No video is tested" in split.notes[-1]


def test_a_made_test_shares_nothing_with_a_given_validation_part():
    videos = {f"train/{id_}": content for id_, content in plain([5, 5]).items()}
    videos |= {f"val/{id_}": content for id_, content in plain([4, 4]).items()}
    split = make_split(videos, None)
    assert ([example.id for example in split.test], len(split.val)) == (["train/0/4.mp4", "train/1/4.mp4"], 8)
    assert "2 of their training videos are held out" in split.notes[-2]
    assert "shares 0 groups and 8 copies" in split.notes[-1]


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


COPY_SETS = st.lists(st.integers(0, 25), min_size=62, max_size=62)


def copies_of(videos, sets):
    """Videos with one number are near-copies, and the first stands for them."""
    firsts = {}
    return {id_: firsts.setdefault(number, id_) for id_, number in zip(videos, sets, strict=False)}


@given(ROWS, COPY_SETS, st.integers(1, 6), st.booleans())
def test_near_copies_stay_on_one_side(rows, sets, number, validate):
    videos = videos_of(rows)
    copies = copies_of(videos, sets)
    split = make_split(videos, None, split=number, copies=copies, validate=validate)
    folds = group_folds(labelled_examples(videos, None, copies=copies).examples, 3)
    for parts in [split.train, split.val, split.test], folds:
        check_partition(parts, videos)
        assert sum(len({copies[example.id] for example in part}) for part in parts) == len({*copies.values()})
    assert (split.duplicates_across, split.shared_groups_across) == (0, 0)


@given(ROWS, ROWS, COPY_SETS)
def test_a_given_split_is_kept_and_its_leaks_are_counted(rows, tested, sets):
    train = {f"train/{id_}": content for id_, content in videos_of(rows).items()}
    test = {f"test/{id_}": content for id_, content in videos_of(tested).items() if id_[0] in "ab"}
    copies = copies_of(sorted(train | test, key=lambda id_: id_[::-1]), sets)
    split = make_split(train | test, None, copies=copies)
    assert [example.id for example in split.test] == sorted(test)
    assert split.duplicates_across == sum(
        any(test[a] == train[b] or copies.get(a, a) == copies.get(b, b) for b in train) for a in test
    )
    shared = {group for _, group, _ in rows} & {group for label, group, _ in tested if label in "ab"}
    assert split.shared_groups_across == len(shared)


@given(ROWS)
def test_without_validation_the_whole_training_part_is_trained_on(rows):
    usual, whole = (make_split(videos_of(rows), None, validate=validate) for validate in (True, False))
    assert ({*whole.train}, whole.val, whole.test) == ({*usual.train, *usual.val}, (), usual.test)


def test_a_segment_is_related_through_its_own_copies_and_its_recordings(tmp_path):
    (labels := tmp_path / "labels.csv").write_text('path,label\n"a#t=1",x\n"b#t=5",x\nc,x\nd,x\n')
    videos = {"a#t=1": "1#t=1", "b#t=5": "2#t=5", "c": "3", "d": "4"}
    found = labelled_examples(videos, labels, copies={"a": "a", "b": "a", "a#t=1": "c", "c": "c"})
    assert cluster_numbers(found.examples) == [0, 0, 0, 1]


@pytest.mark.parametrize("as_table", [True, False])
def test_labels_that_all_say_train_give_no_test_part(tmp_path, as_table):
    videos, labels = {f"train/{id_}": content for id_, content in plain([20, 20]).items()}, None
    if as_table:
        rows = "".join(f"{id_},{id_[6]},train\n" for id_ in videos)
        (labels := tmp_path / "labels.csv").write_text(f"path,label,split\n{rows}")
    split = make_split(videos, labels)
    assert (len(split.train), len(split.val), split.test) == (34, 6, ())
    assert "none is taken for testing" in split.notes[-1]
    with pytest.raises(ActrecError, match="no split 2"):
        make_split(videos, labels, split=2)


def test_a_rare_class_is_trained_on_and_keeps_its_place():
    split = make_split(plain([20, 1, 20]), None)
    assert split.classes == ("0", "1", "2")
    assert ["1" in {e.label for e in part} for part in (split.train, split.val, split.test)] == [1, 0, 0]
