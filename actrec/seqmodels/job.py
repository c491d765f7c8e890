"""`actrec train-seq`: train a sequence model on a store. No video is opened."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from actrec.features import FeatureStore
from actrec.report.run_page import write_run_report
from actrec.runtime.hardware import choose_hardware, seeded
from actrec.runtime.progress import log
from actrec.seqmodels.models import ModelName, SequenceClassifier
from actrec.seqmodels.probe import fit_probe
from actrec.seqmodels.recipes import seq_recipe
from actrec.seqmodels.statistics import fit_scales
from actrec.training.leaks import stored_copies
from actrec.training.loop import fit
from actrec.training.metrics import Metrics, Training
from actrec.training.plan import plan_run
from actrec.training.recipe import overridden
from actrec.training.runs import Run
from actrec.training.scoring import Videos
from actrec.training.stages import complete
from actrec.training.stored import StoredVideos, choose_streams, rows_sha256, split_store


def train_seq(
    store: str | Path | FeatureStore,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    split: int = 1,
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
    """
    hardware = choose_hardware(device, precision, shared=True)
    features = store if isinstance(store, FeatureStore) else FeatureStore(store)
    streams = choose_streams(features, {"appearance": appearance, "motion": motion})
    # The paper trains on the whole training list. The probe needs validation videos for its C, and refits.
    validate = recipe != "paper" or not test or model == "probe"
    parts = split_store(features, streams, labels, split, allow_missing, validate=validate)
    if model == "probe" and (epochs or lr or hidden or batch_size):
        log.warning("The probe is solved directly: --epochs, --lr, --hidden and --batch-size do not apply.")
    config, settings = seq_recipe(recipe, model, len(parts.train), batch_size, shortcut)
    config = overridden(config, hidden=hidden)
    settings = overridden(settings, epochs=epochs, lr=lr)
    if parts.val_is_given:
        settings = replace(settings, refit_share=0.0)
    elif model == "probe":
        settings = replace(settings, refit_share=settings.refit_share or 1.0)
    specs = [stream.spec for stream in streams]
    with seeded(hardware, seed):
        network = SequenceClassifier.for_streams(config, specs, len(parts.classes)).to(hardware.device)

    run = Run(out)
    plan = plan_run(
        config,
        settings,
        parts,
        seed=seed,
        split=split,
        precision=precision,
        streams=specs,
        inputs_sha256=rows_sha256(streams, parts),
    )

    probe = network.probe
    loop = partial(fit, network, seed=seed, hardware=hardware, capturable=True)

    def learn(train: Videos, val: Videos | None) -> Training:
        fit_scales(network, train)
        if probe:
            return fit_probe(network, probe, train, val)
        return loop(train, val, recipe=settings, checkpoint=run.checkpoint, logs=run.logs)

    def refit(both: Videos, chosen: Training) -> None:
        if probe:
            fit_probe(network, probe, both, None, chosen.inverse_regularisation)
        else:
            epochs = math.ceil(settings.refit_share * (chosen.chosen_epoch or 1))
            shorter = replace(settings, epochs=epochs, refit_share=0.0)
            loop(both, None, recipe=shorter, checkpoint=run.refit_checkpoint)

    log.info("Training %s on %s", model, " + ".join(spec.name for spec in specs))
    metrics = complete(
        run,
        plan,
        network,
        parts,
        labels=Path(labels) if labels else None,
        streams=streams,
        fingerprints=stored_copies(features)[0],
        load=lambda examples: StoredVideos(streams, examples, parts.classes, hardware),
        learn=learn,
        refit=refit if settings.refit_share else None,
        hardware=hardware,
        test=test,
    )
    hardware.ranks.once(lambda: write_run_report(run.folder, plan, metrics))
    return metrics
