"""From each cell's right and wrong answers to the tables and files of an ablation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.ablation.grid import Cell, Grid
from actrec.ablation.statistics import Estimate, estimate, holm
from actrec.report.tables import Table, write_csv, write_tables


@dataclass(frozen=True, kw_only=True)
class Comparison:
    before: Cell
    after: Cell
    gain: Estimate
    adjusted_p: float

    @property
    def beyond_noise(self) -> bool:
        return self.adjusted_p < 0.05


@dataclass(frozen=True, kw_only=True)
class Ablation:
    """Accuracies and gains are fractions."""

    grid: Grid
    top1: dict[Cell, Estimate]
    comparisons: list[Comparison]
    method: str

    @property
    def tables(self) -> list[Table]:
        def shown(value: Estimate, sign: str = "") -> str:
            return f"{100 * value.mean:{sign}.1f} ± {100 * value.margin:.1f}"

        columns = self.grid.components
        components = [["Model", *(column[0].streams for column in columns)]]
        components += [
            [row[0].model, *(shown(self.top1[c]) for c in row)] for row in zip(*columns, strict=True)
        ]
        encoders = [["Stream", "racnn"], *([c.streams, shown(self.top1[c])] for c in self.grid.encoders)]
        differences = [["Model", "Against", "Beyond noise", "Gain", "Adjusted p"]] + [
            [
                *(f"{cell.model}, {cell.streams}" for cell in (c.after, c.before)),
                "yes" if c.beyond_noise else "no",
                shown(c.gain, "+"),
                f"{c.adjusted_p:.3f}",
            ]
            for c in self.comparisons
        ]
        tables = [
            Table(title=self.grid.title, rows=components),
            Table(title="Appearance streams (Table 2)", rows=encoders),
            Table(title="Paired differences", rows=differences, text_columns=3),
        ]
        return [table for table in tables if len(table.rows) > 1]

    def write(self, folder: Path) -> None:
        write_tables(folder, self.tables, self.method)
        rows = [(*vars(cell).values(), top1.mean, top1.margin) for cell, top1 in self.top1.items()]
        write_csv(folder / "top1.csv", [("model", "appearance", "motion", "top1", "margin"), *rows])
        header = "model", "streams", "against_model", "against_streams", "gain", "margin", "p", "adjusted_p"
        rows = [
            (
                c.after.model,
                c.after.streams,
                c.before.model,
                c.before.streams,
                *vars(c.gain).values(),
                c.adjusted_p,
            )
            for c in self.comparisons
        ]
        write_csv(folder / "differences.csv", [header, *rows])


def summarise(grid: Grid, right: Mapping[Cell, np.ndarray], groups: Sequence[int], method: str) -> Ablation:
    """`right` is 1 or 0 for each seed and scored video of each trained cell."""
    gains = [
        estimate(right[after.trained_as] - right[before.trained_as], groups) for before, after in grid.pairs
    ]
    return Ablation(
        grid=grid,
        top1={cell: estimate(right[cell.trained_as], groups) for cell in grid.cells},
        comparisons=[
            Comparison(before=before, after=after, gain=gain, adjusted_p=p)
            for (before, after), gain, p in zip(grid.pairs, gains, holm([g.p for g in gains]), strict=True)
        ],
        method=method,
    )
