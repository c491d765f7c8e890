"""The RACNN paper's Tables 2 and 3, from a store."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import psutil

from actrec.ablation.grid import Cell, Grid
from actrec.datasets import Labels
from actrec.features import FeatureStore, Stream
from actrec.seqmodels.job import train_on_store
from actrec.seqmodels.models import ModelName
from actrec.training.job import TrainingJob, TrainOptions
from actrec.training.metrics import Metrics
from actrec.training.stored import choose_streams, videos_in_store

_PAPERS_ROWS = "basic", "bilstm", "spatial", "racnn"
# A recurrent model has the shortcut only where its row's name says so.
_MODELS: dict[str, ModelName] = {
    "probe": "probe",
    "basic": "basic",
    "bilstm": "bilstm",
    "spatial": "spatial",
    "racnn": "racnn",
    "shortcut": "shortcut",
    "racnn+shortcut": "racnn",
}


def make_grid(appearance: str, motion: str, other_cubes: Sequence[str], recipe: str) -> Grid:
    """The steps are those of Table 3, then those that show what earns the score."""
    rows = [row for row in _MODELS if (recipe, row) != ("paper", "racnn+shortcut")]
    inputs = dict.fromkeys([(appearance, "none"), ("none", motion), (appearance, motion)])
    steps = [*pairwise(("probe", *_PAPERS_ROWS)), ("probe", "racnn"), ("probe", "shortcut")]
    return Grid(
        title="Components (Table 3)",
        components=[[Cell(row, *pair) for row in rows] for pair in inputs if pair != ("none", "none")],
        steps=steps + [(row, "racnn+shortcut") for row in ("shortcut", "racnn", "probe")],
        encoders=[Cell("racnn", name, "none") for name in (appearance, *other_cubes) if name != "none"],
    )


class RacnnStudy:
    def __init__(
        self,
        store: Path,
        labels: Labels,
        recipe: str,
        *,
        appearance: str | None,
        motion: str | None,
        hidden: int | None,
    ) -> None:
        self._features, self._recipe, self._hidden = (features := FeatureStore(store)), recipe, hidden
        names = {features.stream(name): name for name in features.streams}
        chosen = choose_streams(features, appearance, motion)
        self.videos = videos_in_store(features, chosen, labels)
        others = [stream for stream in names if stream.spec.kind == "appearance" and stream not in chosen]
        whole = [
            stream for stream in others if stream.rows.keys() >= set(self.videos.content_hashes.values())
        ]
        cube, vectors = (
            ",".join(names[s] for s in chosen if s.spec.kind == kind) or "none"
            for kind in ("appearance", "motion")
        )
        self.grid = make_grid(cube, vectors, [names[stream] for stream in whole], recipe)
        self.notes = ["Only rows that name the shortcut have it."]
        if partial := ", ".join(names[stream] for stream in others if stream not in whole):
            self.notes.append(f"Left out until `actrec extract --appearance NAME` completes them: {partial}.")
        _keep_in_memory(chosen + whole)

    def _streams(self, cell: Cell) -> list[Stream]:
        return [self._features.stream(name) for name in cell.stream_names]

    def folder(self, cell: Cell) -> str:
        """Named after the flags that `train-seq` needs, so a bare `racnn` is that of the recipe."""
        flag = "-no-shortcut" if self._recipe != "paper" and cell.model in _PAPERS_ROWS else ""
        return f"{'+'.join(s.spec.key for s in self._streams(cell))}/{_MODELS[cell.model]}{flag}"

    def train(self, cell: Cell, job: TrainingJob) -> Metrics:
        if cell.model == "probe":
            given = job.options
            job = replace(job, options=TrainOptions(recipe=given.recipe, test=given.test, split=given.split))
        hidden = None if cell.model in ("probe", "shortcut") else self._hidden
        job = replace(job, streams=self._streams(cell))
        return train_on_store(job, _MODELS[cell.model], cell.model not in _PAPERS_ROWS, hidden)


def _keep_in_memory(streams: Iterable[Stream]) -> None:
    room = psutil.virtual_memory().available / 2
    for stream in streams:
        if (size := len(stream.rows) * stream.spec.row_bytes) < room:
            stream.keep_in_memory()
            room -= size
