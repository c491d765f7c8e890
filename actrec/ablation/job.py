"""`actrec ablate`: train every cell of the grid, as ordinary runs that resume."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from actrec.ablation.addnet import AddnetStudy
from actrec.ablation.grid import Cell
from actrec.ablation.racnn import RacnnStudy
from actrec.ablation.results import Ablation, summarise
from actrec.datasets import Example, Labels, Split, cluster_numbers, make_split
from actrec.datasets.choices import Columns
from actrec.densenet3d.network import Init
from actrec.errors import ActrecError
from actrec.features import is_store, spec_paths
from actrec.files import is_record, require_empty, write_record
from actrec.report.text import split_caveats
from actrec.runtime.hardware import Hardware, choose_hardware
from actrec.runtime.progress import log
from actrec.training.job import TrainingJob, TrainOptions
from actrec.training.metrics import ENOUGH_GROUPS
from actrec.training.runs import Run
from actrec.video import DecodePool

_MARKER = "ablation.json"


def ablate(
    store: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    columns: Columns = None,
    splits: Sequence[int] = (1,),
    seeds: int = 3,
    appearance: str | None = None,
    motion: str | None = None,
    recipe: str = "default",
    epochs: int | None = None,
    lr: float | None = None,
    hidden: int | None = None,
    growth: int | None = None,
    init: Init | None = None,
    size: int | None = None,
    batch_size: int | None = None,
    allow_missing: bool = False,
    source_fps: float | None = None,
    test: bool = True,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Ablation:
    """Fill in a paper's tables in the folder `out`. More seeds or splits add to it.

    A store gives RACNN's, and a folder of videos in its place gives ADD-Net's.
    """
    data, out, splits = Path(store), Path(out), sorted(set(splits))
    # A user's own settings could have the record's name and keys, but not an ablation's runs beside them.
    if not (is_record(out / _MARKER, ["splits", "seeds"]) and any(out.glob("runs/split*/"))):
        require_empty(out, "ablation")
    if seeds < 1 or not splits:
        raise ActrecError(f"There are {seeds} seeds and {len(splits)} splits. Give at least one of each.")
    if not test and len(splits) > 1:
        raise ActrecError(
            "One split's validation videos are another's test videos. Give --no-test one split."
        )
    hardware = choose_hardware(device, precision, shared=True)
    options = TrainOptions(recipe=recipe, epochs=epochs, lr=lr, batch_size=batch_size, test=test)
    given = Labels(labels, allow_missing, columns)
    if is_store(data) or spec_paths(data):
        _refuse("a store", growth=growth, init=init, size=size, source_fps=source_fps, workers=workers)
        study = RacnnStudy(data, given, recipe, appearance=appearance, motion=motion, hidden=hidden)
        return _run(study, out, splits, seeds, options, hardware)
    _refuse("no store", appearance=appearance, motion=motion, hidden=hidden)
    with DecodePool(hardware.decode_workers(workers)) as pool:
        clips = AddnetStudy(
            data,
            given,
            recipe,
            splits,
            pool,
            hardware,
            growth=growth,
            init=init,
            size=size,
            source_fps=source_fps,
        )
        return _run(clips, out, splits, seeds, options, hardware)


def _refuse(what: str, **flags: object) -> None:
    if names := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None]:
        raise ActrecError(
            f"This is {what}, so it has no use for {', '.join(names)}. "
            "Give a store for RACNN's tables, or a folder of videos for ADD-Net's."
        )


def _run(
    study: RacnnStudy | AddnetStudy,
    out: Path,
    splits: list[int],
    seeds: int,
    options: TrainOptions,
    hardware: Hardware,
) -> Ablation:
    """Cells are only comparable on the same videos, so every run gets the study's."""
    grid, videos, recipe, test = study.grid, study.videos, options.recipe, options.test
    cells = list(dict.fromkeys(cell.trained_as for cell in grid.cells))
    parts = {number: make_split(videos, number) for number in splits}
    scored = {number: _scored(split, test) for number, split in parts.items()}
    # The paper's recipe trains on fewer videos under --no-test, which makes other runs.
    suffix = "-no-test" if recipe == "paper" and not test else ""
    folders = {number: out / "runs" / f"split{number}{suffix}" for number in splits}
    record = {"splits": splits, "seeds": seeds}
    if not (out / _MARKER).exists():
        write_record(out / _MARKER, record)
        folders[splits[0]].mkdir(parents=True, exist_ok=True)

    at_chance: set[str] = set()
    caveats: dict[str, None] = {}

    def run_of(cell: Cell, split: int, seed: int) -> Run:
        return Run(folders[split] / f"{study.folder(cell)}-seed{seed}")

    def answers(cell: Cell, split: int, seed: int) -> list[float]:
        own = replace(options, split=split, seed=seed)
        metrics = study.train(cell, TrainingJob(run_of(cell, split, seed), videos, own, hardware))
        caveats.update(dict.fromkeys(split_caveats(metrics)))
        scores = metrics.test if test else metrics.val
        if scores and scores.near_chance:
            at_chance.add(f"{cell.model} on {cell.streams}")
        wrong = {mistake.video for mistake in scores.mistakes} if scores else set()
        return [float(example.id not in wrong) for example in scored[split]]

    repeats = {cell: range(1 if cell.model == "probe" else seeds) for cell in cells}  # It has no randomness.
    jobs = [(cell, split, seed) for cell in cells for seed in repeats[cell] for split in splits]
    # Runs that are there go first. If one was trained otherwise, it is refused before any other is begun.
    jobs.sort(key=lambda job: _stages_left(run_of(*job)))
    answered = {}
    for number, job in enumerate(jobs, 1):
        log.info("Run %d of %d", number, len(jobs))
        answered[job] = answers(*job)
    right = {
        cell: np.array([np.concatenate([answered[cell, n, seed] for n in splits]) for seed in repeats[cell]])
        for cell in cells
    }
    groups = cluster_numbers([example for examples in scored.values() for example in examples])
    method = (
        f"Top-1 in percent on {len(groups)} {'test' if test else 'validation'} videos of "
        f"{len(parts[splits[0]].classes)} classes. Splits: {', '.join(map(str, splits))}. Seeds: {seeds}. "
        f"Recipe: {recipe}. "
        "The 95% intervals cover the choice of groups of related videos and, with several, of seeds. "
        "Differences are paired by video, and their p-values are adjusted by Holm's method."
    )
    if missing := {name for split in parts.values() for name in split.missing}:
        method += f" {len(missing)} videos were missing or unreadable."
    if at_chance:
        method += f" Within noise of chance in some run: {'; '.join(sorted(at_chance))}."
    if len(set(groups)) < ENOUGH_GROUPS:
        method += f" The videos are of {len(set(groups))} groups, too few to trust the intervals."
    result = summarise(grid, right, groups, " ".join([method, *study.notes, *caveats]))
    result.write(out)
    write_record(out / _MARKER, record)
    return result


def _stages_left(run: Run) -> int:
    return 0 if run.metrics.exists() else 1 if run.checkpoint.exists() else 2


def _scored(split: Split, test: bool) -> Sequence[Example]:
    """The videos that the tables count."""
    if not (examples := split.test if test else split.val):
        raise ActrecError("There are too few groups to hold any out, so nothing can be compared. Add videos.")
    return examples
