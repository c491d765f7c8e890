"""`actrec evaluate`: score a run on labelled videos that it has not been trained on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actrec.classifier import Classifier, load
from actrec.datasets import Example, Labelled, labelled_examples, make_split, stem_of
from actrec.errors import ActrecError, VideoError
from actrec.features import FeatureStore, Stream, is_store
from actrec.inventory import find_labelled, identify
from actrec.progress import progress
from actrec.segments import playing_order, recording_of
from actrec.seqmodels.data import StoredVideos, usable_videos
from actrec.training.leaks import trained_on, trained_stems
from actrec.training.metrics import Scores, class_numbers, score
from actrec.training.runs import Plan
from actrec.training.scoring import score_model


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    classes: tuple[str, ...]
    left_out_as_trained_on: int
    named_like_training_videos: int
    duplicates_across_split: int
    failures: dict[str, str]


def evaluate(
    run: str | Path,
    data: str | Path,
    *,
    labels: str | Path | None = None,
    split: int | None = None,
    allow_missing: bool = False,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Evaluation:
    """Score a run on a feature store or a folder of videos.

    Where `labels` or `split` give test videos, those are scored, and refused if the run was trained on
    them. Otherwise every labelled video that the run was not trained on is scored.
    """
    classifier = load(run, device=device, precision=precision, workers=workers)
    plan, data, table = classifier.plan, Path(data), Path(labels) if labels else None
    if is_store(data):
        store = FeatureStore(data)
        streams = _matching_streams(store, plan)
        videos, unusable = usable_videos(store, streams, refuse_unfinished=not labels and not allow_missing)
    else:
        paths = find_labelled(data, table)
        sources, unusable = identify(paths, team=classifier.hardware.team)
        videos = {name: source.content_hash for name, source in sources.items()}
    offered = _offered(videos, unusable, plan, table, split, allow_missing)
    examples = _unseen(offered, plan, videos)
    failures = {name: unusable.get(name, "there is no such video") for name in offered.missing}
    if is_store(data):
        stored = StoredVideos(streams, examples, plan.classes, classifier.hardware)
        scores = score_model(classifier.model, stored, classifier.hardware)
    else:
        scores = _score_files(
            classifier, examples, paths, failures, strict=bool(labels) and not allow_missing
        )
    stems = trained_stems(plan)
    contents = {recording_of(video.content_hash) for video in (plan.train | plan.val).values()}
    return Evaluation(
        **vars(scores),
        classes=plan.classes,
        left_out_as_trained_on=len(offered.examples) - len(examples),
        named_like_training_videos=sum(stem_of(example.id) in stems for example in examples),
        duplicates_across_split=sum(recording_of(example.content_hash) in contents for example in examples),
        failures=failures,
    )


def _matching_streams(store: FeatureStore, plan: Plan[Any]) -> list[Stream]:
    held = {stream.spec: stream for stream in map(store.stream, store.streams)}
    if not plan.streams or not held.keys() >= set(plan.streams):
        wanted = " + ".join(spec.key for spec in plan.streams) or "video"
        raise ActrecError(f"The run reads {wanted}, which {store.path} lacks. Give the folder of videos.")
    return [held[spec] for spec in plan.streams]


def _offered(
    videos: Mapping[str, str],
    unusable: Mapping[str, str],
    plan: Plan[Any],
    labels: Path | None,
    split: int | None,
    allow_missing: bool,
) -> Labelled:
    number = split or (plan.split if labels and labels.is_dir() else 1)
    given = labelled_examples(videos, labels, split=number, allow_missing=allow_missing, unusable=unusable)
    if given.is_test_part or not split:
        return given
    # The run's own hold-out is looked up: made again, it would move with every video added since.
    own = set(map(stem_of, plan.test))
    test = tuple(example for example in given.examples if stem_of(example.id) in own)
    if split != plan.split or not test:
        test = make_split(videos, labels, split=split, allow_missing=allow_missing, unusable=unusable).test
    return Labelled(test, True, given.missing)


def _unseen(offered: Labelled, plan: Plan[Any], present: Collection[str]) -> list[Example]:
    seen = trained_on(plan, offered.examples, present)
    unseen = [example for example in offered.examples if example.id not in seen]
    if not unseen or (seen and offered.is_test_part):
        raise ActrecError(
            f"The run was trained on {len(seen)} of these {len(offered.examples)} test videos, or on their "
            f"groups. Score its own split ({plan.split}) or new videos, or train a run for this split."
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
    paths: Mapping[str, Path],
    failures: dict[str, str],
    *,
    strict: bool,
) -> Scores:
    """Videos that cannot be read are added to `failures` or, if `strict`, refused."""
    rows, scored, examples = [], [], sorted(examples, key=lambda example: playing_order(example.id))
    outcomes = classifier.probabilities([paths[example.id] for example in examples])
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
    return score(np.stack(rows), class_numbers(scored, classifier.classes), [e.id for e in scored])
