"""`actrec train-seq`: train a sequence model on a store. No video is opened."""

from pathlib import Path

from actrec.datasets import make_split
from actrec.errors import ActrecError
from actrec.features import FeatureStore, Kind, Stream
from actrec.files import publish_link
from actrec.hardware import choose_hardware
from actrec.progress import log
from actrec.report.run_page import write_run_report
from actrec.seqmodels.data import StoredVideos, usable_videos
from actrec.seqmodels.models import ModelName, SequenceClassifier
from actrec.seqmodels.recipes import seq_recipe
from actrec.seqmodels.statistics import fit_probe, fit_scales
from actrec.training.loop import Videos, fit, seeded
from actrec.training.metrics import Metrics, Training
from actrec.training.recipe import overridden
from actrec.training.runs import Run, plan_run


def train_seq(
    store: str | Path | FeatureStore,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    split: int = 1,
    model: ModelName = "racnn",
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
    those of the latest extraction.
    """
    hardware = choose_hardware(device, precision)
    features = store if isinstance(store, FeatureStore) else FeatureStore(store)
    streams = choose_streams(features, {"appearance": appearance, "motion": motion})
    videos, unusable = usable_videos(features, streams, refuse_unfinished=not labels and not allow_missing)
    table = Path(labels) if labels else None
    parts = make_split(videos, table, split=split, allow_missing=allow_missing, unusable=unusable)
    if model == "probe" and (epochs or lr or hidden or batch_size):
        log.warning("The probe is solved directly: --epochs, --lr, --hidden and --batch-size do not apply.")
    config, settings = seq_recipe(recipe, model, len(parts.train))
    config = overridden(config, hidden=hidden)
    settings = overridden(settings, epochs=epochs, lr=lr, batch_size=batch_size)
    specs = [stream.spec for stream in streams]
    with seeded(hardware, seed):
        network = SequenceClassifier.for_streams(config, specs, len(parts.classes)).to(hardware.device)

    run = Run(out)
    run.claim(plan := plan_run(config, settings, parts, seed=seed, split=split, streams=specs))
    for stream in streams:
        if stream.weights and not run.backbone_weights(stream.spec).exists():
            publish_link(stream.weights, run.backbone_weights(stream.spec))

    def learn(train: Videos, val: Videos | None) -> Training:
        fit_scales(network, train)
        if network.shortcut and not network.body:
            return fit_probe(network, network.shortcut, train, val)
        return fit(
            network, train, val, recipe=settings, seed=seed, hardware=hardware, checkpoint=run.checkpoint
        )

    log.info("Training %s on %s", model, " + ".join(spec.name for spec in specs))
    metrics = run.complete(
        network,
        parts,
        load=lambda examples: StoredVideos(streams, examples, parts.classes, hardware),
        learn=learn,
        hardware=hardware,
        test=test,
    )
    write_run_report(run.folder, plan, metrics)
    return metrics


def choose_streams(store: FeatureStore, names: dict[Kind, str | None]) -> list[Stream]:
    streams = []
    for kind, name in names.items():
        if name is None:
            streams += [stream for stream in store.latest if stream.spec.kind == kind]
        elif name.lower() != "none":
            streams.append(stream := store.stream(name))
            if stream.spec.kind != kind:
                raise ActrecError(f"{name} is no {kind} stream. Give it as --{stream.spec.kind}.")
    if not streams:
        raise ActrecError(
            f"No stream is left. Name one with --appearance or --motion: {', '.join(store.streams)}."
        )
    return streams
