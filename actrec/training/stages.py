"""The stages of a run, in their order: learn, validate, refit, publish, test."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from torch import nn

from actrec.datasets import Example, Split
from actrec.files import (
    read_record,
    write_record,
)
from actrec.hardware import Hardware
from actrec.progress import log
from actrec.team import Team
from actrec.training.metrics import Metrics, Training
from actrec.training.runs import PLAN, Run
from actrec.training.scoring import Videos, score_model


@contextmanager
def _released_if_fruitless(run: Run, team: Team) -> Iterator[None]:
    """A run that fails before its first checkpoint frees the folder for a try with other settings."""
    try:
        yield
    except BaseException:
        if team.leads and not run.checkpoint.exists():
            shutil.rmtree(run.logs, ignore_errors=True)
            for path in [*run.folder.glob("*-????????.weights"), run.folder / PLAN]:
                path.unlink()
        raise


def complete[Data: Videos](
    run: Run,
    model: nn.Module,
    parts: Split,
    *,
    load: Callable[[Sequence[Example]], Data],
    learn: Callable[[Data, Data | None], Training],
    refit: Callable[[Data, Training], None] | None = None,
    hardware: Hardware,
    test: bool,
) -> Metrics:
    """Do what is left of the run. Test videos are first read after the weights are final, and once."""
    counts = len(parts.classes), len(parts.train), len(parts.val), len(parts.test)
    log.info("%d classes; %d training, %d validation and %d test videos; %s", *counts, hardware)
    team = hardware.team
    if team.once(run.metrics.exists):
        log.info("%s is already trained", run.folder)
        metrics = read_record(run.metrics, Metrics)
        model.load_state_dict(run.read_weights(model))
    else:
        with _released_if_fruitless(run, team):
            val = load(parts.val) if parts.val else None
            training = learn(load(parts.train), val)
            scores = score_model(model, val, hardware) if val else None
            if refit and val:
                log.info("Going on with the validation videos added")
                refit(load(parts.train + parts.val), training)
                training = replace(training, refitted=True)
        metrics = Metrics(
            val=scores,
            training=training,
            missing_videos=parts.missing,
            duplicates_across_split=parts.duplicates_across,
        )
        team.once(lambda: run.publish(model, metrics))
    for checkpoint in run.checkpoint, run.refit_checkpoint:
        team.once(partial(checkpoint.unlink, missing_ok=True))
    if test and parts.test and not metrics.test:
        metrics = replace(metrics, test=score_model(model, load(parts.test), hardware))
        team.once(lambda: write_record(run.metrics, metrics))
    return metrics
