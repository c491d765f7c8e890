"""A run: the folder that training fills, and all that prediction needs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from actrec.datasets import Split
from actrec.errors import ActrecError
from actrec.features import Spec, Stream, holds_weights
from actrec.files import (
    publish_link,
    publishing,
    read_record,
    require_ours_or_empty,
    sweep,
    to_json,
    write_record,
)
from actrec.training.metrics import Metrics
from actrec.training.recipe import Recipe
from actrec.weights import MisfitError, State, read_state, require_fit

FORMAT = 1
PLAN = "run.json"


@dataclass(frozen=True)
class Origin:
    content_hash: str
    group: str


@dataclass(frozen=True, kw_only=True)
class Plan[Config]:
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


def plan_run[Config](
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
        self.refit_checkpoint = self.folder / "checkpoint-refit.pt"
        self.logs = self.folder / "tensorboard"
        self._weights = self.folder / "model.safetensors"
        self.metrics = self.folder / "metrics.json"

    def backbone_weights(self, spec: Spec) -> Path:
        """Where a stream's weights are kept, if they came from a file and not from the model hub."""
        return self.folder / f"{spec.key}.weights"

    def read_plan[Config](self, kind: type[Plan[Config]]) -> Plan[Config]:
        if not (self.folder / PLAN).is_file():
            raise ActrecError(f"{self.folder} is not a run: it has no {PLAN}. Give a trainer's --out folder.")
        return read_record(self.folder / PLAN, kind, FORMAT)

    def require_room(self) -> None:
        require_ours_or_empty(self.folder, PLAN, "run")

    def claim(self, plan: Plan[Any], streams: Sequence[Stream] = ()) -> None:
        """Start a run in an empty folder, or go on with this very run. Anything else is refused."""
        self.require_room()
        lacking = {
            s.weights: s.spec for s in streams if s.weights and not self.backbone_weights(s.spec).exists()
        }
        for weights, spec in lacking.items():
            # In a stranger's store this could be a link to any file, and runs get passed on.
            if not holds_weights(weights, spec):
                raise ActrecError(f"{weights} is not the file that its stream was made with. Extract again.")
        if not (self.folder / PLAN).exists():
            write_record(self.folder / PLAN, plan)
        there = read_record(self.folder / PLAN, dict[str, Any], FORMAT)
        if changed := [name for name, value in json.loads(to_json(plan)).items() if there.get(name) != value]:
            raise ActrecError(
                f"{self.folder} holds another run, which differs in: {', '.join(changed)}. "
                "Give --out a new folder."
            )
        sweep(self.folder)
        if not self.checkpoint.exists():  # A refit goes on only from the training that it followed.
            self.refit_checkpoint.unlink(missing_ok=True)
        for weights, spec in lacking.items():
            publish_link(weights, self.backbone_weights(spec))

    def read_weights(self, model: nn.Module) -> State:
        """The trained weights, checked against `model`, which may be on the meta device."""
        if not self._weights.is_file():
            raise ActrecError(f"{self.folder} has not finished. Run its training command again to resume it.")
        state = read_state(self._weights)
        try:
            require_fit(model, state)
        except MisfitError as error:
            raise ActrecError(f"{self._weights} does not fit {PLAN}: {error}. Restore the run.") from error
        return state

    def publish(self, model: nn.Module, metrics: Metrics) -> None:
        with publishing(self._weights) as file:
            file.write(safetensors.torch.save({k: v.contiguous() for k, v in model.state_dict().items()}))
        write_record(self.metrics, metrics)
