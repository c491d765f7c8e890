"""Which models an ablation trains on which streams, and which of them it compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from actrec.seqmodels.models import ModelName

type Row = ModelName | Literal["racnn+shortcut"]

_PAPERS_ROWS: tuple[Row, ...] = "basic", "bilstm", "spatial", "racnn"


@dataclass(frozen=True)
class Cell:
    """A recurrent `model` has the shortcut only where its name says so. Streams go by name, or "none"."""

    model: Row
    appearance: str
    motion: str

    @property
    def stream_names(self) -> list[str]:
        return [name for name in (self.appearance, self.motion) if name != "none"]

    @property
    def streams(self) -> str:
        return " + ".join(self.stream_names)

    @property
    def trained_as(self) -> Cell:
        """Without a cube there are no regions to attend over, which makes `spatial` the same as `bilstm`."""
        return replace(self, model="bilstm") if (self.model, self.appearance) == ("spatial", "none") else self

    @property
    def network(self) -> ModelName:
        return "racnn" if self.model == "racnn+shortcut" else self.model

    @property
    def shortcut(self) -> bool:
        return self.model not in _PAPERS_ROWS

    def run_name(self, recipe: str, seed: int) -> str:
        """Named after the flags that `train-seq` needs, so a bare `racnn` is that of the recipe."""
        flag = "" if recipe == "paper" or self.shortcut else "-no-shortcut"
        return f"{self.network}{flag}-seed{seed}"


@dataclass(frozen=True)
class Grid:
    """`components` holds the paper's Table 3, a list of models for each input. `encoders` is its Table 2."""

    components: list[list[Cell]]
    encoders: list[Cell]

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([cell for column in self.components for cell in column] + self.encoders))

    @property
    def pairs(self) -> list[tuple[Cell, Cell]]:
        """Each step of Table 3, then what earns the score, and each encoder against the first."""
        steps: list[tuple[Row, Row]] = [*pairwise(("probe", *_PAPERS_ROWS)), ("probe", "racnn")]
        steps += [("probe", "shortcut"), *((row, "racnn+shortcut") for row in ("shortcut", "racnn", "probe"))]
        pairs = [
            (rows[before], rows[after])
            for rows in ({cell.model: cell for cell in column} for column in self.components)
            for before, after in steps
            if after in rows
        ]
        pairs += [(self.encoders[0], other) for other in self.encoders[1:]]
        return [(before, after) for before, after in pairs if before.trained_as != after.trained_as]


def make_grid(appearance: str, motion: str, other_cubes: Sequence[str], recipe: str) -> Grid:
    rows: list[Row] = ["probe", *_PAPERS_ROWS, "shortcut"]
    if recipe != "paper":  # That recipe adds no shortcut to a recurrent model.
        rows.append("racnn+shortcut")
    inputs = dict.fromkeys([(appearance, "none"), ("none", motion), (appearance, motion)])
    return Grid(
        components=[[Cell(row, *pair) for row in rows] for pair in inputs if pair != ("none", "none")],
        encoders=[Cell("racnn", name, "none") for name in (appearance, *other_cubes) if name != "none"],
    )
