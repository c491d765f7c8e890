"""`actrec evaluate`: score a run on labelled videos that it has not been trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from actrec.datasets import Example, Labelled, Labels, cluster_numbers, labelled_examples, make_split, stem_of
from actrec.errors import ActrecError, VideoError
from actrec.features import FeatureStore, Stream, is_store
from actrec.inference.classifier import Classifier, load
from actrec.runtime.progress import progress
from actrec.segments import file_hash, playing_order, recording_of, with_recordings
from actrec.training.leaks import copies_of, trained_groups, trained_on, trained_stems, unchecked
from actrec.training.metrics import Scores, class_numbers, score
from actrec.training.plan import Plan
from actrec.training.scoring import score_model
from actrec.training.stored import StoredVideos, videos_in_store
from actrec.video import Video
from actrec.video.inventory import videos_in_folder


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    classes: tuple[str, ...]
    left_out_as_trained_on: int
    named_like_training_videos: int
    duplicates_across_split: int
    shared_groups_across_split: int
    failures: dict[str, str]
    notes: tuple[str, ...]


def evaluate(
    run: str | Path,
    data: str | Path,
    *,
    labels: str | Path | None = None,
    split: int | None = None,
    allow_missing: bool = False,
    source_fps: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Evaluation:
    """Score a run on a feature store or a folder of videos.

    Where `labels` or `split` give test videos, those are scored, and refused if the run was trained on
    them. Otherwise every labelled video is scored, less those that the run was trained on and their copies.
    """
    classifier = load(run, device=device, precision=precision, workers=workers)
    plan, data, given = classifier.plan, Path(data), Labels(labels, allow_missing)
    number = split or (plan.split if given.are_lists else 1)
    if is_store(data):
        streams = _matching_streams(store := FeatureStore(data), plan)
        found = videos_in_store(store, streams, given)
    else:
        pool, ranks = classifier.pool, classifier.hardware.ranks
        files, found, _ = videos_in_folder(
            data, given, source_fps, pool, ranks, lambda v: labelled_examples(v, number).examples
        )
    videos, fingerprints, offered = found.content_hashes, found.fingerprints, labelled_examples(found, number)
    labelled = offered.examples + offered.others
    if split and not offered.is_test_part:
        # The run's own hold-out is looked up: made again, it would move with every video added since.
        own = set(map(stem_of, plan.test))
        test = tuple(example for example in offered.examples if stem_of(example.id) in own)
        if split != plan.split or not test:
            test = make_split(found, split).test
        if not test:
            raise ActrecError(f"Split {split} of these labels has no test videos. Leave out --split.")
        offered = replace(offered, examples=test, is_test_part=True)

    trained, known = plan.train | plan.val, classifier.run.read_fingerprints()
    contents = {file_hash(video.content_hash) for video in trained.values()}
    if not known:  # A run of format 1 has none, but its videos may be here.
        here = [name for name in videos if name in trained and file_hash(videos[name]) in contents]
        known = [fingerprints[name] for name in with_recordings(here) if name in fingerprints]
    names = with_recordings(example.id for example in offered.examples)
    copied = copies_of(known, {name: fingerprints[name] for name in names if name in fingerprints})
    examples = _unseen(offered, plan, trained_on(plan, offered.examples, labelled, videos), copied)
    failures = {name: found.unusable.get(name, "there is no such video") for name in offered.missing}
    if is_store(data):
        stored = StoredVideos(streams, examples, plan.classes, classifier.hardware)
        scores = score_model(classifier.model, stored, classifier.hardware, cluster_numbers(examples))
    else:
        scores = _score_files(
            classifier, examples, files, failures, strict=bool(labels) and not allow_missing
        )
    stems = trained_stems(plan)
    notes = offered.notes + (unchecked(examples, fingerprints) if is_store(data) else ())
    if len(known) < len(trained):
        notes += ("The run lacks fingerprints of its videos, so near-copies of them may have been scored.",)
    return Evaluation(
        **vars(scores),
        classes=plan.classes,
        left_out_as_trained_on=len(offered.examples) - len(examples),
        named_like_training_videos=sum(stem_of(example.id) in stems for example in examples),
        duplicates_across_split=sum(
            e.id in copied or file_hash(e.content_hash) in contents for e in examples
        ),
        shared_groups_across_split=len(
            trained_groups(plan, labelled)
            & {e.group.casefold() for e in examples if e.group != recording_of(e.id)}
        ),
        failures=failures,
        notes=notes,
    )


def _matching_streams(store: FeatureStore, plan: Plan[Any]) -> list[Stream]:
    held = {stream.spec: stream for stream in map(store.stream, store.streams)}
    if not plan.streams or not held.keys() >= set(plan.streams):
        wanted = " + ".join(spec.key for spec in plan.streams) or "video"
        raise ActrecError(f"The run reads {wanted}, which {store.path} lacks. Give the folder of videos.")
    return [held[spec] for spec in plan.streams]


def _unseen(offered: Labelled, plan: Plan[Any], seen: set[str], copied: set[str]) -> list[Example]:
    """Near-copies in a test part stay, and are counted: official splits have some."""
    if not offered.is_test_part:
        seen |= copied
    unseen = [example for example in offered.examples if example.id not in seen]
    if not unseen or (seen and offered.is_test_part):
        raise ActrecError(
            f"The run was trained on {len(seen)} of these {len(offered.examples)} test videos, or on their "
            f"groups or copies. Score its own split ({plan.split}) or new videos, "
            "or train a run for this split."
        )
    if unknown := sorted({example.label for example in unseen} - set(plan.classes)):
        raise ActrecError(
            f"The run does not know {len(unknown)} of these classes, such as {unknown[0]!r}. "
            "Spell them as in its run.json, or leave them out."
        )
    return unseen


def _score_files(
    classifier: Classifier,
    examples: Sequence[Example],
    videos: Mapping[str, Video],
    failures: dict[str, str],
    *,
    strict: bool,
) -> Scores:
    """Videos that cannot be read are added to `failures` or, if `strict`, refused."""
    rows, scored, examples = [], [], sorted(examples, key=lambda example: playing_order(example.id))
    outcomes = classifier.probabilities([classifier.video(*videos[example.id]) for example in examples])
    with progress("Scoring", len(examples)) as advance:
        for example, outcome in zip(examples, outcomes, strict=True):
            if isinstance(outcome, VideoError):
                if strict:
                    raise ActrecError(f"{example.id}: {outcome}. Or pass --allow-missing to score the rest.")
                failures[example.id] = str(outcome)
            else:
                rows.append(outcome)
                scored.append(example)
            advance(1)
    if not rows:
        raise ActrecError(f"None of the videos can be read. {examples[0].id}: {failures[examples[0].id]}")
    return score(
        np.stack(rows),
        class_numbers(scored, classifier.classes),
        [e.id for e in scored],
        cluster_numbers(scored),
    )
