"""`actrec train-seq`: train a sequence model on a store. No video is opened."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from actrec.datasets import Example, Labels, Split, VideoSet, group_folds, make_split
from actrec.datasets.choices import Columns
from actrec.datasets.splits import TooFewGroupsError
from actrec.features import FeatureStore
from actrec.runtime.hardware import choose_hardware, seeded
from actrec.runtime.progress import log
from actrec.seqmodels.models import ModelName, SequenceClassifier
from actrec.seqmodels.probe import fit_probe
from actrec.seqmodels.recipes import seq_recipe, usual_temperature
from actrec.seqmodels.statistics import SAMPLE_VIDEOS, fit_scales
from actrec.training.job import TrainingJob, TrainOptions
from actrec.training.loop import fit
from actrec.training.metrics import Metrics, Training
from actrec.training.recipe import overridden
from actrec.training.ridge import evenly_spaced
from actrec.training.runs import Run
from actrec.training.scoring import Videos
from actrec.training.stages import complete
from actrec.training.stored import StoredVideos, choose_streams, videos_in_store

FEW_TO_TEST, FEW_TO_VALIDATE = 2000, 400
_FOLDS = 4


def train_seq(
    store: str | Path | FeatureStore,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    columns: Columns = None,
    split: int | None = None,
    folds: int | None = None,
    model: ModelName = "racnn",
    shortcut: bool = True,
    appearance: str | None = None,
    motion: str | None = None,
    recipe: str = "default",
    epochs: int | None = None,
    lr: float | None = None,
    hidden: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    allow_missing: bool = False,
    test: bool = True,
    device: str = "auto",
    precision: str = "auto",
) -> Metrics:
    """Train into the folder `out`, or resume the same run there, then score the test videos once.

    `appearance` and `motion` name streams of the store, and "none" leaves one out. By default they are
    those of the latest extraction. Without `shortcut`, a recurrent model has only its recurrence.
    With `folds`, it first cross-validates on all videos but those of a test part that the labels give.
    A small set does so by default, unless `split` or `test=False` asks for videos to be held out.
    """
    hardware = choose_hardware(device, precision, shared=True)
    options = TrainOptions(
        recipe=recipe,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        split=1 if split is None else split,
        seed=seed,
        test=test,
        folds=folds,
    )
    if model == "probe" and (epochs or lr or hidden or batch_size):
        log.warning("The probe is solved directly: --epochs, --lr, --hidden and --batch-size do not apply.")
    features = store if isinstance(store, FeatureStore) else FeatureStore(store)
    streams = choose_streams(features, appearance, motion)
    videos = videos_in_store(features, streams, Labels(labels, allow_missing, columns))
    job = TrainingJob(Run(out), videos, options, hardware, streams)
    if split is None and folds is None and test and not job.run.holds_out and _is_small(videos, recipe):
        with suppress(TooFewGroupsError):
            return train_on_store(
                replace(job, options=replace(options, folds=_FOLDS)), model, shortcut, hidden
            )
    return train_on_store(job, model, shortcut, hidden)


def _is_small(videos: VideoSet, recipe: str) -> bool:
    """Whether a part would be too small to test on or, beside a given test part, to calibrate on."""
    listing = videos.labels.listing(videos.content_hashes, 1)
    count = sum(entry.side == "train" for entry in listing.entries)
    if listing.names_sides or listing.gives("test") or listing.gives("val"):
        return (
            recipe != "paper"
            and listing.gives("test")
            and not listing.gives("val")
            and count < FEW_TO_VALIDATE
        )
    return count < FEW_TO_TEST


def train_on_store(job: TrainingJob, model: ModelName, shortcut: bool, hidden: int | None) -> Metrics:
    options = job.options
    # The probe chooses its C on validation videos. Under folds it is fixed, to give all logits one scale.
    validate = options.validates or (model == "probe" and not options.folds)
    cut_test = options.folds is None or not options.test
    parts = make_split(job.videos, options.split, validate=validate, folds=options.folds, cut_test=cut_test)
    return _train(job, parts, model, shortcut, hidden)


def _train(job: TrainingJob, parts: Split, model: ModelName, shortcut: bool, hidden: int | None) -> Metrics:
    options, hardware, specs = job.options, job.hardware, [stream.spec for stream in job.streams]
    config, recipe = seq_recipe(options.recipe, model, len(parts.train), options.batch_size, shortcut)
    config = overridden(config, hidden=hidden)
    recipe = overridden(recipe, epochs=options.epochs, lr=options.lr)
    usual = usual_temperature(config, recipe, len(parts.train), sum(spec.shape[-1] for spec in specs))
    if parts.val_is_given:
        recipe = replace(recipe, refit_share=0.0)
    elif model == "probe":
        recipe = replace(recipe, refit_share=recipe.refit_share or 1.0)
    with seeded(hardware, options.seed):
        network = SequenceClassifier.for_streams(config, specs, len(parts.classes)).to(hardware.device)

    untrained = {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
    load = partial(StoredVideos, job.streams, classes=parts.classes, hardware=hardware)

    def learn(train: Videos, val: Videos | None) -> Training:
        if network.probe or options.recipe == "paper":
            weights = fit_scales(network, specs, train)
        else:
            examples, folds = _folds_for_weights(parts)
            weights = fit_scales(network, specs, load(examples), folds)
        if network.probe:
            return fit_probe(network, network.probe, train, val)
        return replace(fit(network, train, val, recipe, job), stream_weights=weights)

    def refit(both: Videos, chosen: Training) -> None:
        if network.probe:
            fit_probe(network, network.probe, both, None, chosen.inverse_regularisation)
        else:
            # Going on from the trained weights would favour the places that those have seen.
            network.load_state_dict(untrained, strict=False)
            epochs = math.ceil(recipe.refit_share * recipe.epochs)
            fit(network, both, None, replace(recipe, epochs=epochs, refit_share=0.0), job, refit=True)

    log.info("Training %s on %s", model, " + ".join(spec.name for spec in specs))
    run_fold = partial(_train, model=model, shortcut=shortcut, hidden=hidden)
    return complete(
        job,
        config,
        recipe,
        network,
        parts,
        load=load,
        learn=learn,
        refit=refit,
        run_fold=run_fold,
        usual_temperature=usual,
    )


def _folds_for_weights(parts: Split) -> tuple[list[Example], list[np.ndarray]]:
    """Videos outside the test part, and rows of them to hold out in turn. One small part is too noisy."""
    seen = parts.train + parts.val
    examples = [seen[row] for row in evenly_spaced(len(seen), SAMPLE_VIDEOS)]
    folds = [parts.val] if parts.val_is_given else group_folds(examples, 3)
    rows = [np.flatnonzero([example in fold for example in examples]) for fold in map(set, folds)]
    return examples, [fold for fold in rows if 0 < len(fold) < len(examples)]
