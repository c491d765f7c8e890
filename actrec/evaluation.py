"""`actrec evaluate`: score a run on labelled videos that it has not been trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actrec.classifier import Classifier, load
from actrec.datasets import Example, labelled_examples, make_split, source_of
from actrec.errors import ActrecError, VideoError
from actrec.features import FeatureStore, Stream, is_store
from actrec.inventory import identify
from actrec.progress import progress
from actrec.seqmodels.data import StoredVideos, usable_videos
from actrec.training.loop import score_model
from actrec.training.metrics import Scores, score
from actrec.training.runs import Plan
from actrec.video import find_videos


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    classes: tuple[str, ...]
    left_out_as_trained_on: int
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
    plan, data = classifier.plan, Path(data)
    if is_store(data):
        store = FeatureStore(data)
        streams = _matching_streams(store, plan)
        videos, _ = usable_videos(store, streams, refuse_unfinished=not labels and not allow_missing)
        failures = {} if labels else {name: why for name, why in store.failures.items() if name not in videos}
    else:
        paths = find_videos(data)
        sources, failures = identify(paths)
        videos, failures = {name: s.content_hash for name, s in sources.items()}, {} if labels else failures
    examples, left_out = _choose(videos, plan, Path(labels) if labels else None, split, allow_missing)
    if is_store(data):
        stored = StoredVideos(streams, examples, plan.classes, classifier.hardware)
        scores = score_model(classifier.model, stored, classifier.hardware)
    else:
        scores = _score_files(classifier, examples, paths, failures)
    if failures and not allow_missing:
        name, cause = min(failures.items())
        raise ActrecError(
            f"{len(failures)} videos cannot be scored, such as {name} ({cause}). "
            "Mend them, or pass --allow-missing to score the rest."
        )
    trained = {*plan.train.values(), *plan.val.values()}
    return Evaluation(
        **vars(scores),
        classes=plan.classes,
        left_out_as_trained_on=left_out,
        duplicates_across_split=sum(example.content_hash in trained for example in examples),
        failures=failures,
    )


def _matching_streams(store: FeatureStore, plan: Plan[Any]) -> list[Stream]:
    held = {stream.spec: stream for stream in map(store.stream, store.streams)}
    if not plan.streams or not held.keys() >= set(plan.streams):
        wanted = " + ".join(spec.key for spec in plan.streams) or "video"
        raise ActrecError(f"The run reads {wanted}, which {store.path} lacks. Give the folder of videos.")
    return [held[spec] for spec in plan.streams]


def _marks(videos: Mapping[str, str]) -> set[str]:
    """What shows a video in another folder too: its content, and the source that a benchmark's name gives."""
    return {*videos.values(), *filter(None, map(source_of, videos))}


def _choose(
    videos: Mapping[str, str], plan: Plan[Any], labels: Path | None, split: int | None, allow_missing: bool
) -> tuple[list[Example], int]:
    """The videos to score, and how many were left out because the run was trained on them."""
    number = split or (plan.split if labels and labels.is_dir() else 1)
    examples, is_test = labelled_examples(videos, labels, split=number, allow_missing=allow_missing)
    if split and not is_test:
        examples, is_test = make_split(videos, labels, split=split, allow_missing=allow_missing).test, True
    # An official split has a few marks on both sides. Those are the run's own test videos.
    seen = _marks(plan.train | plan.val) - _marks(plan.test)
    unseen = [
        example
        for example in examples
        if seen.isdisjoint(_marks({example.id: example.content_hash}))
        and example.content_hash not in (plan.train.get(example.id), plan.val.get(example.id))
    ]
    shared = len(examples) - len(unseen)
    if not unseen or (shared and is_test):
        raise ActrecError(
            f"The run was trained on {shared} of these {len(examples)} test videos, or on clips of the same "
            f"source. Score its own split ({plan.split}) or new videos, or train a run for this split."
        )
    if unknown := sorted({example.label for example in unseen} - set(plan.classes)):
        raise ActrecError(
            f"The run does not know {len(unknown)} of these classes, such as {unknown[0]!r}. "
            "Spell them as in its run.json, or leave them out."
        )
    return unseen, shared


def _score_files(
    classifier: Classifier, examples: Sequence[Example], paths: Mapping[str, Path], failures: dict[str, str]
) -> Scores:
    """Videos that cannot be read are added to `failures`."""
    rows, labels = [], []
    outcomes = classifier.probabilities([paths[example.id] for example in examples])
    with progress("Scoring", len(examples)) as advance:
        for example, outcome in zip(examples, outcomes, strict=True):
            if isinstance(outcome, VideoError):
                failures[example.id] = str(outcome)
            else:
                rows.append(outcome)
                labels.append(classifier.classes.index(example.label))
            advance(1)
    if not rows:
        raise ActrecError(f"None of the videos can be read. {examples[0].id}: {failures[examples[0].id]}")
    return score(np.stack(rows), np.array(labels))
