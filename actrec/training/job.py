"""The settings of one training run, as every family's trainer takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from actrec.datasets import Split, VideoSet
from actrec.features import Spec
from actrec.runtime.hardware import Hardware
from actrec.training.plan import Origin, Plan
from actrec.training.recipe import Recipe
from actrec.training.runs import Run


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The training flags. Where one is None, the recipe decides."""

    recipe: str = "default"
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    split: int = 1
    seed: int = 0
    test: bool = True

    @property
    def validates(self) -> bool:
        """Whether validation videos are held out. The papers train on the whole training list."""
        return self.recipe != "paper" or not self.test


@dataclass(frozen=True)
class TrainingJob:
    run: Run
    videos: VideoSet
    options: TrainOptions
    hardware: Hardware

    def plan[Config](
        self,
        config: Config,
        recipe: Recipe,
        parts: Split,
        inputs_sha256: str | None,
        streams: Sequence[Spec] = (),
    ) -> Plan[Config]:
        train, val, test = (
            {e.id: Origin(e.content_hash, e.group, e.label) for e in part}
            for part in (parts.train, parts.val, parts.test)
        )
        return Plan(
            config=config,
            recipe=recipe,
            seed=self.options.seed,
            split=self.options.split,
            precision=self.hardware.precision,
            classes=parts.classes,
            streams=tuple(streams),
            inputs_sha256=inputs_sha256,
            train=train,
            val=val,
            test=test,
        )
