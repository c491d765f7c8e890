"""`actrec train-addnet`: train a 3D network on clips of a folder of videos. No store is involved."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from actrec.datasets import Example, Split, make_split
from actrec.datasets.copies.identity import Fingerprint, copy_sets
from actrec.densenet3d.attention import AttentionName
from actrec.densenet3d.clips import ClipVideos
from actrec.densenet3d.inflation import imagenet_weights, inflate
from actrec.densenet3d.network import ClipClassifier, ClipConfig, Init, ModelName
from actrec.densenet3d.recipes import clip_config, clip_recipe
from actrec.errors import ActrecError
from actrec.files import sha256
from actrec.report.run_page import write_run_report
from actrec.runtime.hardware import choose_hardware, seeded
from actrec.runtime.process_group import ProcessGroup
from actrec.runtime.progress import log
from actrec.training.loop import fit
from actrec.training.metrics import Metrics, Training, class_numbers
from actrec.training.plan import plan_run
from actrec.training.recipe import overridden
from actrec.training.runs import Run
from actrec.training.stages import complete
from actrec.video import DecodePool, Video
from actrec.video.inventory import find_labelled, identify, survey

_CLIPS_WHILE_TRAINING = 2


def train_addnet(
    videos: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    split: int = 1,
    model: ModelName = "addnet",
    growth: int | None = None,
    init: Init | None = None,
    attention: AttentionName | None = None,
    size: int = 224,
    recipe: str = "default",
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    allow_missing: bool = False,
    source_fps: float | None = None,
    test: bool = True,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Metrics:
    """Train into the folder `out`, or resume the same run there, then score the test videos once.

    By default ADD-Net starts from ImageNet, with growth 32 and attention in series. Another growth, or
    the paper's recipe, means training from scratch.
    """
    hardware = choose_hardware(device, precision, shared=True)
    config = clip_config(recipe, model, growth, init, attention, size)
    table = Path(labels) if labels else None
    found, notes = find_labelled(Path(videos), table, source_fps)
    run = Run(out)
    run.require_room()
    with seeded(hardware, seed), DecodePool(hardware.decode_workers(workers)) as pool:
        validate = recipe != "paper" or not test  # The paper trains on the whole training list.
        divide = partial(
            make_split, labels=table, split=split, allow_missing=allow_missing, validate=validate
        )
        parts, fingerprints = _readable_split(found, divide, pool, hardware.ranks)
        parts = replace(parts, notes=notes + parts.notes)
        settings = clip_recipe(recipe, config, len(parts.train), batch_size)
        settings = overridden(settings, epochs=epochs, lr=lr)
        smallest_batch = len(parts.train) // math.ceil(len(parts.train) / settings.batch_size)
        if size < 64 and config.init == "none" and smallest_batch < 2 * hardware.ranks.size:
            raise ActrecError(
                "Below --size 64, batch norm needs at least 2 videos a rank. Raise it or --batch-size."
            )
        network = _untrained(config, len(parts.classes)).to(hardware.device)
        plan = plan_run(
            config,
            settings,
            parts,
            seed=seed,
            split=split,
            precision=precision,
            inputs_sha256=sha256(imagenet_weights()) if config.init == "imagenet" else None,
        )

        def load(examples: Sequence[Example]) -> ClipVideos:
            ids, numbers = [example.id for example in examples], class_numbers(examples, parts.classes)
            return ClipVideos(
                ids=ids, videos=found, labels=numbers, config=config, pool=pool, hardware=hardware
            )

        def learn(train: ClipVideos, val: ClipVideos | None) -> Training:
            val = val and replace(val, scoring_clips=_CLIPS_WHILE_TRAINING)
            return fit(
                network,
                train,
                val,
                recipe=settings,
                seed=seed,
                hardware=hardware,
                checkpoint=run.checkpoint,
                logs=run.logs,
            )

        metrics = complete(
            run,
            plan,
            network,
            parts,
            labels=table,
            fingerprints=fingerprints,
            load=load,
            learn=learn,
            hardware=hardware,
            test=test,
        )
    hardware.ranks.once(lambda: write_run_report(run.folder, plan, metrics))
    return metrics


def clip_model(
    classes: int,
    model: ModelName = "addnet",
    *,
    growth: int | None = None,
    init: Init | None = None,
    attention: AttentionName | None = None,
    size: int = 224,
    recipe: str = "default",
) -> ClipClassifier:
    """The network that `train_addnet` starts from with the same arguments."""
    return _untrained(clip_config(recipe, model, growth, init, attention, size), classes)


def _untrained(config: ClipConfig, classes: int) -> ClipClassifier:
    network = ClipClassifier(config, classes)
    if config.init == "imagenet":
        inflate(network, imagenet_weights())
    return network


def _readable_split(
    videos: Mapping[str, Video], divide: Callable[..., Split], pool: DecodePool, ranks: ProcessGroup
) -> tuple[Split, dict[str, Fingerprint]]:
    """Split twice: first to learn which videos the labels use, then with what decoding them shows."""
    sources, failures = identify(videos, ranks=ranks)
    parts = divide({name: source.content_hash for name, source in sources.items()}, unusable=failures)
    decoded = survey(videos, {e.id: sources[e.id] for e in parts.train + parts.val + parts.test}, pool, ranks)
    failures |= decoded.failures
    for name, cause in sorted(failures.items()):
        log.warning("Failed: %s: %s", name, cause)
    hashes = {name: source.content_hash for name, source in sources.items() if name not in failures}
    copies = copy_sets(decoded.fingerprints)
    return divide(hashes | decoded.content_hashes, unusable=failures, copies=copies), decoded.fingerprints
