"""The cells of an ablation's tables, and which of them are compared."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    """A model on some streams, which go by their flags' values. ADD-Net has none."""

    model: str
    appearance: str = "none"
    motion: str = "none"

    @property
    def stream_names(self) -> list[str]:
        return [name for name in (self.appearance, *self.motion.split(",")) if name != "none"]

    @property
    def streams(self) -> str:
        return " + ".join(self.stream_names) or "video"

    @property
    def trained_as(self) -> Cell:
        """Without a cube there are no regions to attend over, which makes `spatial` the same as `bilstm`."""
        return (
            Cell("bilstm", "none", self.motion)
            if (self.model, self.appearance) == ("spatial", "none")
            else self
        )


@dataclass(frozen=True, kw_only=True)
class Grid:
    """`components` is the main table, a list of models for each input. `encoders` is RACNN's Table 2."""

    title: str
    components: list[list[Cell]]
    steps: list[tuple[str, str]]
    """The models to compare within a column."""
    encoders: list[Cell] = field(default_factory=list)

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys([cell for column in self.components for cell in column] + self.encoders))

    @property
    def pairs(self) -> list[tuple[Cell, Cell]]:
        """Each step in each column, and each encoder against the first."""
        pairs = [
            (rows[before], rows[after])
            for rows in ({cell.model: cell for cell in column} for column in self.components)
            for before, after in self.steps
            if before in rows and after in rows
        ]
        pairs += [(self.encoders[0], other) for other in self.encoders[1:]]
        return [(before, after) for before, after in pairs if before.trained_as != after.trained_as]
