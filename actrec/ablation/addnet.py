"""The ADD-Net paper's Table 1, with each kind of attention, from a folder of videos."""

from collections.abc import Sequence
from pathlib import Path

from actrec.ablation.grid import Cell, Grid
from actrec.datasets import Labels
from actrec.densenet3d.attention import AttentionName
from actrec.densenet3d.job import read_folder, train_on_videos
from actrec.densenet3d.network import Init
from actrec.densenet3d.recipes import clip_config
from actrec.runtime.hardware import Hardware
from actrec.training.job import TrainingJob
from actrec.training.metrics import Metrics
from actrec.video import DecodePool

_ATTENTIONS: tuple[AttentionName, ...] = "none", "channel", "spatial", "parallel", "series"


class AddnetStudy:
    def __init__(
        self,
        folder: Path,
        labels: Labels,
        recipe: str,
        splits: Sequence[int],
        pool: DecodePool,
        hardware: Hardware,
        *,
        growth: int | None,
        init: Init | None,
        size: int | None,
        source_fps: float | None,
    ) -> None:
        size = 224 if size is None else size
        self._configs = {
            f"attention-{a}": clip_config(recipe, "addnet", growth, init, a, size) for a in _ATTENTIONS
        }
        steps = [("attention-none", row) for row in list(self._configs)[1:]]
        steps += [("attention-parallel", "attention-series"), ("resnet3d50", "attention-series")]
        full = self._configs["attention-series"]
        if full.init == "none":  # The baseline has no ImageNet weights to start from.
            self._configs = {
                "resnet3d50": clip_config(recipe, "resnet3d50", None, None, None, size)
            } | self._configs
        self.grid = Grid(title="Attention (Table 1)", components=[[*map(Cell, self._configs)]], steps=steps)
        self.notes = [f"Size: {size}. Growth: {full.growth}. Init: {full.init}."]
        self._pool = pool
        self._files, self.videos = read_folder(folder, labels, splits, source_fps, pool, hardware)

    def folder(self, cell: Cell) -> str:
        return cell.model

    def train(self, cell: Cell, job: TrainingJob) -> Metrics:
        return train_on_videos(job, self._configs[cell.model], self._files, self._pool)
