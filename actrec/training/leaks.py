"""Telling whether a run has seen a video."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from actrec.datasets import Example, source_of, stem_of
from actrec.segments import recording_of
from actrec.training.runs import Origin, Plan

_SAME_COLLECTION = 0.9


def trained_on(plan: Plan[Any], examples: Sequence[Example], present: Collection[str]) -> set[str]:
    """The ids of the examples that share content, group or source with a training or validation video.

    A shared id alone proves little, since many collections have a `run/1.mp4`. It counts where the ids
    that are `present` include nearly all of the run's, which makes them a re-encoded copy.
    """
    trained = plan.train | plan.val
    stems, present_stems = trained_stems(plan), set(map(stem_of, present))
    is_copy = len(stems & present_stems) >= _SAME_COLLECTION * len(stems)
    # An official split has a few marks on both sides, and its own test videos stay valid.
    seen = _marks(trained) - _marks(plan.test)
    return {
        example.id
        for example in examples
        if not seen.isdisjoint(_marks({example.id: example}))
        or (example.id in trained and trained[example.id].content_hash == example.content_hash)
        or (is_copy and stem_of(example.id) in stems and example.id not in plan.test)
    }


def trained_stems(plan: Plan[Any]) -> set[str]:
    return set(map(stem_of, plan.train | plan.val))


def _marks(videos: Mapping[str, Origin | Example]) -> set[str]:
    marks = set()
    for name, video in videos.items():
        named_group = None if video.group == recording_of(name) else video.group
        marks |= {
            mark.casefold()
            for mark in (recording_of(video.content_hash), source_of(name), named_group)
            if mark
        }
    return marks
