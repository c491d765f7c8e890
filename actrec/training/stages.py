"""The stages of a run: claim, cross-validate, learn, validate, refit, calibrate, publish, test, report."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import nn

from actrec.datasets import Example, Split, cluster_numbers
from actrec.errors import ActrecError
from actrec.features import Stream
from actrec.files import read_record, write_record
from actrec.runtime.hardware import Hardware
from actrec.runtime.progress import log
from actrec.segments import with_recordings
from actrec.training.calibration import temper
from actrec.training.clips import ClipTask
from actrec.training.folds import cross_validate
from actrec.training.job import TrainingJob
from actrec.training.leaks import unchecked
from actrec.training.metrics import Metrics, Scores, Training, class_numbers
from actrec.training.plan import Origin, Plan
from actrec.training.recipe import Recipe
from actrec.training.tasks import Task

_LABELS_UNKNOWN = (
    "This run has format 1, which does not record labels. Its test videos were scored again, on these. "
    "If you have corrected the labels of training videos, train into a new --out."
)
_NEAR_TIE = 0.6


def complete[Data](
    job: TrainingJob,
    config: object,
    recipe: Recipe,
    model: nn.Module,
    parts: Split,
    *,
    load: Callable[[Sequence[Example]], Data],
    learn: Callable[[Data, Data | None], Training],
    refit: Callable[[Data, Training], None] | None = None,
    run_fold: Callable[[TrainingJob, Split], Metrics[Any]] | None = None,
    pretrained_sha256: str | None = None,
    usual_temperature: float | None = None,
    own_task: Task[Data, Any] | None = None,
) -> Metrics[Any]:
    """Do what is left of the run. Test videos are first read after the weights are final, and once.

    `load` turns a part into batches. `learn` takes those of training and validation, and resumes if it calls
    `fit`. `refit` then takes both together. `run_fold` does all of this for one of the split's folds.
    """
    job = job if job.is_fold else replace(job, held_out={})
    run, hardware, fingerprints = job.run, job.hardware, job.videos.fingerprints
    task: Task[Any, Any] = own_task or ClipTask(job, parts, cast(Any, load), usual_temperature)
    ranks, seen = hardware.ranks, parts.train + parts.val
    notes = parts.notes + unchecked(seen + parts.test, fingerprints)
    plan = Plan(
        config=config,
        recipe=recipe,
        seed=job.options.seed,
        split=job.options.split,
        precision=hardware.precision,
        classes=parts.classes,
        streams=tuple(stream.spec for stream in job.streams),
        inputs_sha256=_rows_sha256(job.streams, seen + parts.test) if job.streams else pretrained_sha256,
        train=_origins(parts.train, task),
        val=_origins(parts.val, task),
        test=_origins(parts.test, task),
        folds=tuple(tuple(example.id for example in fold.test) for fold in parts.folds) or None,
    )

    def train() -> None:
        folds = cross_validate(job, parts, task, run_fold) if run_fold and parts.folds else {}
        val = load(parts.val) if parts.val else None
        training = learn(load(parts.train), val)
        scores = task.score(model, val, parts.val) if val else None
        if refit and val and recipe.refit_share:
            log.info("Training again, with the validation videos added")
            refit(load(seen), training)
            training = replace(training, refitted=True)
        known = (fingerprints[name] for name in with_recordings(e.id for e in seen) if name in fingerprints)
        metrics = replace(Metrics(val=scores, training=training), **folds)
        if val and not folds and not (parts.test and job.options.test):
            metrics = replace(metrics, still_frame_top1=task.still_frame(parts.train, parts.val))
        if not job.is_fold:
            metrics = task.calibrate(model, metrics)
        ranks.once(lambda: run.publish(model, metrics, known))

    try:
        has_labels = ranks.once(lambda: run.claim(plan, job.streams, job.videos.labels.path))
        if not job.is_fold:
            _announce(parts, task, notes, hardware)
        if ranks.once(run.metrics.exists):
            log.info("%s is already trained", run.folder)
        else:
            train()
    finally:
        run.release()
    ranks.once(run.drop_checkpoints)
    model.load_state_dict(run.read_weights(model))
    if calibration := run.read_calibration():
        temper(model, calibration.temperature)
    tested = task.counts(parts.test)
    metrics = replace(
        recorded := ranks.once(lambda: read_record(run.metrics, task.metrics)),
        missing_videos=parts.missing,
        duplicates_across_split=parts.duplicates_across,
        shared_groups_across_split=parts.shared_groups_across,
        untested_classes=tuple(name for name in parts.classes if parts.test and name not in tested),
        notes=notes if has_labels else (*notes, _LABELS_UNKNOWN),
    )
    groups = cluster_numbers(parts.test)
    is_scored = not job.is_fold and metrics.test and has_labels and metrics.test.groups == len(set(groups))
    if parts.test and (job.options.test or metrics.test) and not is_scored:
        before, now = metrics.test, task.score(model, load(parts.test), parts.test)
        if not has_labels and not (
            _fits(metrics.val, parts.val, parts.classes) and _fits(before, parts.test, parts.classes, now)
        ):
            raise ActrecError(
                f"{run.folder} holds a run that was scored on other labels. "
                "Give --out a new folder, or score that run with `actrec evaluate`."
            )
        trained_on = seen if metrics.training.refitted else parts.train
        metrics = replace(metrics, test=now, still_frame_top1=task.still_frame(trained_on, parts.test))
    if metrics != recorded or not ranks.once(run.report.exists):
        ranks.once(lambda: task.report(plan, metrics))
    ranks.once(lambda: write_record(run.metrics, metrics))
    return metrics


def _origins(examples: Sequence[Example], task: Task[Any, Any]) -> dict[str, Origin]:
    return {e.id: Origin(e.content_hash, e.group, task.label(e)) for e in examples}


def _rows_sha256(streams: Sequence[Stream], examples: Sequence[Example]) -> str:
    """It changes when a row is extracted anew with other values, as at another precision."""
    checksums = [stream.rows[example.content_hash].checksum for stream in streams for example in examples]
    return hashlib.sha256(np.array(checksums, "<u4")).hexdigest()


def _fits(
    scores: Scores | None, examples: Sequence[Example], classes: Sequence[str], again: Scores | None = None
) -> bool:
    """Whether `scores` can be of these labels. Scored `again`, only a near tie turns from right to wrong."""
    if not scores:
        return True
    labels = dict(zip((e.id for e in examples), class_numbers(examples, classes).tolist(), strict=True))
    wrong = {mistake.video: mistake.true for mistake in scores.mistakes}
    return (
        Counter(labels.values()) == Counter(dict(enumerate(map(sum, scores.confusion))))
        and wrong.items() <= labels.items()
        and all(m.video in wrong or m.probability < _NEAR_TIE for m in (again.mistakes if again else ()))
    )


def _announce(parts: Split, task: Task[Any, Any], notes: Sequence[str], hardware: Hardware) -> None:
    for note in notes:
        log.info("%s", note)
    counts = task.counts(parts.train + parts.val + parts.test)
    log.info("%d classes: %s", len(counts), ", ".join(f"{name!r} ({counts[name]})" for name in parts.classes))
    sizes = len(parts.train), len(parts.val), len(parts.test)
    log.info("%d training, %d validation and %d test videos; %s", *sizes, hardware)
