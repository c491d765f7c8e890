"""`actrec ablate`: train every cell of the grid, as ordinary runs that resume."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from actrec.ablation.grid import Cell, make_grid
from actrec.ablation.results import Ablation, summarise
from actrec.datasets import Example, Labels, Split, cluster_numbers, make_split
from actrec.errors import ActrecError
from actrec.features import FeatureStore, Stream
from actrec.files import is_record, require_empty, write_record
from actrec.report.text import split_caveats
from actrec.runtime.hardware import choose_hardware
from actrec.runtime.progress import log
from actrec.seqmodels.job import train_on_store
from actrec.training.job import TrainingJob, TrainOptions
from actrec.training.metrics import ENOUGH_GROUPS
from actrec.training.runs import Run
from actrec.training.stored import choose_streams, videos_in_store

_MARKER = "ablation.json"


def ablate(
    store: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    splits: Sequence[int] = (1,),
    seeds: int = 3,
    appearance: str | None = None,
    motion: str | None = None,
    recipe: str = "default",
    epochs: int | None = None,
    lr: float | None = None,
    hidden: int | None = None,
    batch_size: int | None = None,
    allow_missing: bool = False,
    test: bool = True,
    device: str = "auto",
    precision: str = "auto",
) -> Ablation:
    """Fill in the RACNN paper's Tables 2 and 3 in the folder `out`. More seeds or splits add to it."""
    out, features, splits = Path(out), FeatureStore(store), sorted(set(splits))
    # A user's own settings could have the record's name and keys, but not an ablation's runs beside them.
    ours = is_record(out / _MARKER, ["splits", "seeds"]) and any(out.glob("runs/split*/"))
    if not ours:
        require_empty(out, "ablation")
    if seeds < 1 or not splits:
        raise ActrecError(f"There are {seeds} seeds and {len(splits)} splits. Give at least one of each.")
    if not test and len(splits) > 1:
        raise ActrecError(
            "One split's validation videos are another's test videos. Give --no-test one split."
        )
    hardware = choose_hardware(device, precision, shared=True)
    options = TrainOptions(recipe=recipe, epochs=epochs, lr=lr, batch_size=batch_size, test=test)
    names = {features.stream(name): name for name in features.streams}
    chosen = choose_streams(features, appearance, motion)
    # Cells are only comparable on the same videos, so every run gets these.
    videos = videos_in_store(features, chosen, Labels(labels, allow_missing))
    others = [stream for stream in names if stream.spec.kind == "appearance" and stream not in chosen]
    whole = [stream for stream in others if stream.rows.keys() >= set(videos.content_hashes.values())]
    kinds = {stream.spec.kind: names[stream] for stream in chosen}
    grid = make_grid(
        kinds.get("appearance", "none"), kinds.get("motion", "none"), [names[s] for s in whole], recipe
    )
    cells = list(dict.fromkeys(cell.trained_as for cell in grid.cells))
    parts = {number: make_split(videos, number) for number in splits}
    scored = {number: _scored(split, test) for number, split in parts.items()}
    _keep_in_memory(chosen + whole)
    # The paper's recipe trains on fewer videos under --no-test, which makes other runs.
    suffix = "-no-test" if recipe == "paper" and not test else ""
    folders = {number: out / "runs" / f"split{number}{suffix}" for number in splits}
    record = {"splits": splits, "seeds": seeds}
    if not ours:
        write_record(out / _MARKER, record)
        folders[splits[0]].mkdir(parents=True, exist_ok=True)

    at_chance: set[str] = set()
    caveats: dict[str, None] = {}

    def job_for(cell: Cell, split: int, seed: int) -> TrainingJob:
        streams = [features.stream(name) for name in cell.stream_names]
        run = Run(folders[split] / "+".join(s.spec.key for s in streams) / cell.run_name(recipe, seed))
        own = TrainOptions(recipe=recipe, test=test) if cell.model == "probe" else options
        return TrainingJob(run, videos, replace(own, split=split, seed=seed), hardware, streams)

    def answers(cell: Cell, split: int, seed: int) -> list[float]:
        width = None if cell.model in ("probe", "shortcut") else hidden
        metrics = train_on_store(job_for(cell, split, seed), cell.network, cell.shortcut, width)
        caveats.update(dict.fromkeys(split_caveats(metrics)))
        scores = metrics.test if test else metrics.val
        if scores and scores.near_chance:
            at_chance.add(f"{cell.model} on {cell.streams}")
        wrong = {mistake.video for mistake in scores.mistakes} if scores else set()
        return [float(example.id not in wrong) for example in scored[split]]

    repeats = {cell: range(1 if cell.model == "probe" else seeds) for cell in cells}  # It has no randomness.
    jobs = [(cell, split, seed) for cell in cells for seed in repeats[cell] for split in splits]
    # Runs that are there go first. If one was trained otherwise, it is refused before any other is begun.
    jobs.sort(key=lambda job: _stages_left(job_for(*job).run))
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
        f"Recipe: {recipe}. Only rows that name the shortcut have it. "
        "The 95% intervals cover the choice of groups of related videos and, with several, of seeds. "
        "Differences are paired by video, and their p-values are adjusted by Holm's method."
    )
    if missing := {name for split in parts.values() for name in split.missing}:
        method += f" {len(missing)} videos were missing or unreadable."
    if partial := [names[stream] for stream in others if stream not in whole]:
        method += f" Left out until `actrec extract --appearance NAME` completes them: {', '.join(partial)}."
    if at_chance:
        method += f" Within noise of chance in some run: {'; '.join(sorted(at_chance))}."
    if len(set(groups)) < ENOUGH_GROUPS:
        method += f" The videos are of {len(set(groups))} groups, too few to trust the intervals."
    result = summarise(grid, right, groups, " ".join([method, *caveats]))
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


def _keep_in_memory(streams: Iterable[Stream]) -> None:
    room = psutil.virtual_memory().available / 2
    for stream in streams:
        if (size := len(stream.rows) * stream.spec.row_bytes) < room:
            stream.keep_in_memory()
            room -= size
