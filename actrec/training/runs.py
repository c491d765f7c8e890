"""A run: the folder that training fills, and all that prediction needs."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors.torch
from torch import nn

from actrec.datasets import Example, Split
from actrec.errors import ActrecError
from actrec.features import Spec
from actrec.files import publishing, read_record, require_ours_or_empty, sweep, to_json, write_record
from actrec.hardware import Hardware
from actrec.progress import log
from actrec.training.loop import Videos, score_model
from actrec.training.metrics import Metrics, Training
from actrec.training.recipe import Recipe
from actrec.weights import MisfitError, read_state, require_fit

Config = TypeVar("Config")
Data = TypeVar("Data", bound=Videos)

FORMAT = 1
PLAN = "run.json"


@dataclass(frozen=True)
class Origin:
    content_hash: str
    group: str


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Config]):
    """All that decides a run's weights. `train`, `val` and `test` are keyed by video id."""

    format: int = FORMAT
    config: Config
    recipe: Recipe
    seed: int
    split: int
    classes: tuple[str, ...]
    streams: tuple[Spec, ...] = ()
    train: dict[str, Origin]
    val: dict[str, Origin]
    test: dict[str, Origin]


def plan_run(
    config: Config, recipe: Recipe, parts: Split, *, seed: int, split: int, streams: Sequence[Spec] = ()
) -> Plan[Config]:
    train, val, test = (
        {e.id: Origin(e.content_hash, e.group) for e in part} for part in (parts.train, parts.val, parts.test)
    )
    return Plan(
        config=config,
        recipe=recipe,
        seed=seed,
        split=split,
        classes=parts.classes,
        streams=tuple(streams),
        train=train,
        val=val,
        test=test,
    )


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.checkpoint = self.folder / "checkpoint.pt"
        self._weights = self.folder / "model.safetensors"
        self._metrics = self.folder / "metrics.json"

    def backbone_weights(self, spec: Spec) -> Path:
        """Where a stream's weights are kept, if they came from a file and not from the model hub."""
        return self.folder / f"{spec.key}.weights"

    def read_plan(self, kind: type[Plan[Config]]) -> Plan[Config]:
        if not (self.folder / PLAN).is_file():
            raise ActrecError(f"{self.folder} is not a run: it has no {PLAN}. Give a trainer's --out folder.")
        return read_record(self.folder / PLAN, kind, FORMAT)

    def require_room(self) -> None:
        require_ours_or_empty(self.folder, PLAN, "run")

    def claim(self, plan: Plan[Any]) -> None:
        """Start a run in an empty folder, or go on with this very run. Anything else is refused."""
        self.require_room()
        if not (self.folder / PLAN).exists():
            write_record(self.folder / PLAN, plan)
        there = read_record(self.folder / PLAN, dict[str, Any], FORMAT)
        if changed := [name for name, value in json.loads(to_json(plan)).items() if there.get(name) != value]:
            raise ActrecError(
                f"{self.folder} holds another run, which differs in: {', '.join(changed)}. "
                "Give --out a new folder."
            )
        sweep(self.folder)

    def load_weights(self, model: nn.Module) -> None:
        if not self._weights.exists():
            raise ActrecError(f"{self.folder} has not finished. Run its training command again to resume it.")
        state = read_state(self._weights)
        try:
            require_fit(model, state)
        except MisfitError as error:
            raise ActrecError(f"{self._weights} does not fit {PLAN}: {error}. Restore the run.") from error
        model.load_state_dict(state)

    @contextmanager
    def _released_if_fruitless(self) -> Iterator[None]:
        """A run that fails before its first checkpoint frees the folder for a try with other settings."""
        try:
            yield
        except BaseException:
            if not self.checkpoint.exists():
                for path in [*self.folder.glob("*-????????.weights"), self.folder / PLAN]:
                    path.unlink()
            raise

    def complete(
        self,
        model: nn.Module,
        parts: Split,
        *,
        load: Callable[[Sequence[Example]], Data],
        learn: Callable[[Data, Data | None], Training],
        hardware: Hardware,
        test: bool,
    ) -> Metrics:
        """Do what is left of the run. Test videos are first read after the weights are final, and once."""
        counts = len(parts.classes), len(parts.train), len(parts.val), len(parts.test)
        log.info("%d classes; %d training, %d validation and %d test videos; %s", *counts, hardware)
        if self._metrics.exists():
            log.info("%s is already trained", self.folder)
            metrics = read_record(self._metrics, Metrics)
            self.load_weights(model)
        else:
            with self._released_if_fruitless():
                val = load(parts.val) if parts.val else None
                training = learn(load(parts.train), val)
            metrics = Metrics(
                val=score_model(model, val, hardware) if val else None,
                training=training,
                missing_videos=parts.missing,
                duplicates_across_split=parts.duplicates_across,
            )
            with publishing(self._weights) as file:
                file.write(safetensors.torch.save({k: v.contiguous() for k, v in model.state_dict().items()}))
            write_record(self._metrics, metrics)
        self.checkpoint.unlink(missing_ok=True)
        if test and parts.test and not metrics.test:
            metrics = replace(metrics, test=score_model(model, load(parts.test), hardware))
            write_record(self._metrics, metrics)
        return metrics
