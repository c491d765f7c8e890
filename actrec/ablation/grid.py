"""Which models an ablation trains on which streams, and which of them it compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from actrec.seqmodels.models import ModelName

MODELS: tuple[ModelName, ...] = "probe", "basic", "bilstm", "spatial", "racnn"


@dataclass(frozen=True)
class Cell:
    """Streams go by their names in the store, or "none"."""

    model: ModelName
    appearance: str
    motion: str

    @property
    def streams(self) -> str:
        return " + ".join(name for name in (self.appearance, self.motion) if name != "none")

    @property
    def trained_as(self) -> Cell:
        """Without a cube there are no regions to attend over, which makes `spatial` the same as `bilstm`."""
        return (
            Cell("bilstm", "none", self.motion)
            if (self.model, self.appearance) == ("spatial", "none")
            else self
        )


@dataclass(frozen=True)
class Grid:
    """`components` is the paper's Table 3, a list of models for each input. `encoders` is its Table 2."""

    components: list[list[Cell]]
    encoders: list[Cell]

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([cell for column in self.components for cell in column] + self.encoders))

    @property
    def pairs(self) -> list[tuple[Cell, Cell]]:
        """Each step of Table 3, RACNN against the probe, and each encoder against the first."""
        pairs = [pair for column in self.components for pair in (*pairwise(column), (column[0], column[-1]))]
        pairs += [(self.encoders[0], other) for other in self.encoders[1:]]
        return [(before, after) for before, after in pairs if before.trained_as != after.trained_as]


def make_grid(appearance: str, motion: str, other_cubes: Sequence[str]) -> Grid:
    inputs = dict.fromkeys([(appearance, "none"), ("none", motion), (appearance, motion)])
    return Grid(
        components=[[Cell(model, *pair) for model in MODELS] for pair in inputs if pair != ("none", "none")],
        encoders=[Cell("racnn", name, "none") for name in (appearance, *other_cubes) if name != "none"],
    )
