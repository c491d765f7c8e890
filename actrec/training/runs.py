"""A run: the folder that training fills, and all that prediction needs."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors.torch
from torch import nn

from actrec.datasets import Example, Split
from actrec.errors import ActrecError
from actrec.features import Spec, Stream
from actrec.files import (
    publish_link,
    publishing,
    read_record,
    require_ours_or_empty,
    sweep,
    to_json,
    write_record,
)
from actrec.hardware import Hardware
from actrec.progress import log
from actrec.team import Team
from actrec.training.metrics import Metrics, Training
from actrec.training.recipe import Recipe
from actrec.training.scoring import Videos, score_model
from actrec.weights import MisfitError, State, read_state, require_fit, sha256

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
        self.refit_checkpoint = self.folder / "checkpoint-refit.pt"
        self.logs = self.folder / "tensorboard"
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

    def claim(self, plan: Plan[Any], streams: Sequence[Stream] = ()) -> None:
        """Start a run in an empty folder, or go on with this very run. Anything else is refused."""
        self.require_room()
        lacking = {
            s.weights: s.spec for s in streams if s.weights and not self.backbone_weights(s.spec).exists()
        }
        for weights, spec in lacking.items():
            # In a stranger's store this could be a link to any file, and runs get passed on.
            if sha256(weights) != spec.weights_sha256:
                raise ActrecError(f"{weights} is not the file that its stream was made with. Restore it.")
        if not (self.folder / PLAN).exists():
            write_record(self.folder / PLAN, plan)
        there = read_record(self.folder / PLAN, dict[str, Any], FORMAT)
        if changed := [name for name, value in json.loads(to_json(plan)).items() if there.get(name) != value]:
            raise ActrecError(
                f"{self.folder} holds another run, which differs in: {', '.join(changed)}. "
                "Give --out a new folder."
            )
        sweep(self.folder)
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

    @contextmanager
    def _released_if_fruitless(self, team: Team) -> Iterator[None]:
        """A run that fails before its first checkpoint frees the folder for a try with other settings."""
        try:
            yield
        except BaseException:
            if team.leads and not self.checkpoint.exists():
                shutil.rmtree(self.logs, ignore_errors=True)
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
        refit: Callable[[Data, Training], None] | None = None,
        hardware: Hardware,
        test: bool,
    ) -> Metrics:
        """Do what is left of the run. Test videos are first read after the weights are final, and once."""
        counts = len(parts.classes), len(parts.train), len(parts.val), len(parts.test)
        log.info("%d classes; %d training, %d validation and %d test videos; %s", *counts, hardware)
        team = hardware.team
        if team.once(self._metrics.exists):
            log.info("%s is already trained", self.folder)
            metrics = read_record(self._metrics, Metrics)
            model.load_state_dict(self.read_weights(model))
        else:
            with self._released_if_fruitless(team):
                val = load(parts.val) if parts.val else None
                training = learn(load(parts.train), val)
                scores = score_model(model, val, hardware) if val else None
                if refit and val:
                    log.info("Going on with the validation videos added")
                    refit(load(parts.train + parts.val), training)
                    training = replace(training, refitted=True)
            metrics = Metrics(
                val=scores,
                training=training,
                missing_videos=parts.missing,
                duplicates_across_split=parts.duplicates_across,
            )
            team.once(lambda: self._publish(model, metrics))
        for checkpoint in self.checkpoint, self.refit_checkpoint:
            team.once(partial(checkpoint.unlink, missing_ok=True))
        if test and parts.test and not metrics.test:
            metrics = replace(metrics, test=score_model(model, load(parts.test), hardware))
            team.once(lambda: write_record(self._metrics, metrics))
        return metrics

    def _publish(self, model: nn.Module, metrics: Metrics) -> None:
        with publishing(self._weights) as file:
            file.write(safetensors.torch.save({k: v.contiguous() for k, v in model.state_dict().items()}))
        write_record(self._metrics, metrics)
