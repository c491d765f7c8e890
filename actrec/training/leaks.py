"""Telling whether a run has seen a video."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from actrec.datasets import Example, source_of, stem_of
from actrec.datasets.copies.identity import Fingerprint, copy_sets
from actrec.segments import file_hash, recording_of, without_reading
from actrec.training.plan import Origin, Plan

_SAME_COLLECTION = 0.9


def unchecked(examples: Sequence[Example], fingerprints: Collection[str]) -> tuple[str, ...]:
    """A note on the videos that were extracted under store format 1, if there are any."""
    if not (count := sum(example.id not in fingerprints for example in examples)):
        return ()
    return (
        f"{count} videos have no thumbnails, so they were not checked for near-copies or misread frames. "
        "Run their `actrec extract` command again, which adds them by decoding alone.",
    )


def copies_of(trained: Sequence[Fingerprint], fingerprints: Mapping[str, Fingerprint]) -> set[str]:
    """The ids among `fingerprints` that are near-copies of one of `trained`, or cut from one."""
    both: dict[int | str, Fingerprint] = dict([*enumerate(trained), *fingerprints.items()])
    sets = copy_sets(both) if trained else {}
    seen = {sets[number] for number in range(len(trained)) if number in sets}
    return {name for name in fingerprints if {sets.get(name), sets.get(recording_of(name))} & seen}


def trained_on(
    plan: Plan[Any], examples: Sequence[Example], labelled: Sequence[Example], present: Collection[str]
) -> set[str]:
    """The ids of the examples that share content, group or source with a training or validation video.

    A shared id alone proves little, since many collections have a `run/1.mp4`. It counts where the ids
    that are `present` include nearly all of the run's, which makes them a re-encoded copy.
    """
    trained = plan.train | plan.val
    stems, present_stems = trained_stems(plan), set(map(stem_of, present))
    is_copy = len(stems & present_stems) >= _SAME_COLLECTION * len(stems)
    # The labels at hand may give the run's videos groups that the run did not know.
    again = {e.id: e for e in labelled if _is_among(e, trained)}
    seen, tested = _marks(trained) | _marks(again), {_content(video) for video in plan.test.values()}
    test_stems = set(map(stem_of, plan.test)) if is_copy else set()
    return {
        example.id
        for example in examples
        if _is_among(example, trained)
        or (is_copy and stem_of(example.id) in stems and example.id not in plan.test)
        # A given split may have marks on both sides, and its own test videos stay valid.
        or not (
            seen.isdisjoint(_marks({example.id: example}))
            or _content(example) in tested
            or stem_of(example.id) in test_stems
        )
    }


def trained_groups(plan: Plan[Any], labelled: Sequence[Example]) -> set[str]:
    """The groups of the run's videos, by its own labels and by those at hand."""
    trained = plan.train | plan.val
    again = [example for example in labelled if _is_among(example, trained)]
    return {video.group.casefold() for videos in (trained.values(), again) for video in videos}


def _is_among(example: Example, videos: Mapping[str, Origin]) -> bool:
    return example.id in videos and _content(videos[example.id]) == _content(example)


def _content(video: Origin | Example) -> str:
    return without_reading(video.content_hash)


def trained_stems(plan: Plan[Any]) -> set[str]:
    return set(map(stem_of, plan.train | plan.val))


def _marks(videos: Mapping[str, Origin | Example]) -> set[str]:
    marks = set()
    for name, video in videos.items():
        named_group = None if video.group == recording_of(name) else video.group
        marks |= {
            mark.casefold() for mark in (file_hash(video.content_hash), source_of(name), named_group) if mark
        }
    return marks
