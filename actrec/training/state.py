"""How far training has come, and the checkpoint that holds it."""

import io
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from actrec.errors import ActrecError, is_out_of_memory
from actrec.files import publishing, unreadable
from actrec.training.metrics import Epoch

CHECKPOINT_EVERY_S = 20
_CHECKPOINT_TIME_SHARE = 0.02


@dataclass
class EpochProgress:
    """The unfinished epoch. `totals` are its summed loss and its count of right answers."""

    steps: int = 0
    totals: Tensor = field(default_factory=lambda: torch.zeros(2))
    seconds: float = 0.0
    data_wait_seconds: float = 0.0


def best_epoch(history: Sequence[Epoch]) -> int:
    """Counted from 1: the latest that is within a standard error of the best on the validation videos.

    On a few dozen videos, the very best is mostly a lucky epoch from before the rate came down.
    """
    bar = max((epoch.val_top1 or 0) - (epoch.val_standard_error or 0) for epoch in history)
    return max(number for number, epoch in enumerate(history, 1) if (epoch.val_top1 or 0) >= bar)


class TrainingState:
    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        self.model, self.optimizer, self.scaler = model, optimizer, scaler
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}
        self.current_epoch = EpochProgress()
        self._save_at = time.monotonic() + CHECKPOINT_EVERY_S

    def record(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.current_epoch = EpochProgress()
        if best_epoch(self.history) == len(self.history):
            self.best = {name: value.clone() for name, value in self.model.state_dict().items()}

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() >= self._save_at

    def save(self, path: Path) -> None:
        start = time.monotonic()
        state = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
            "history": [asdict(epoch) for epoch in self.history],
            "best": self.best,
            "underway": vars(self.current_epoch),  # The key is part of the run format.
        }
        with publishing(path) as file:
            torch.save(state, file)
        pause = max(CHECKPOINT_EVERY_S, (time.monotonic() - start) / _CHECKPOINT_TIME_SHARE)
        self._save_at = time.monotonic() + pause

    def restore(self, path: Path) -> None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise unreadable(path, error) from error
        try:
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
            self.scaler.load_state_dict(state["scaler"] or self.scaler.state_dict())
            self.history, self.best = [Epoch(**epoch) for epoch in state["history"]], state["best"]
            self.current_epoch = EpochProgress(**state["underway"])
        except Exception as error:  # Damage makes the unpickler raise almost anything.
            if is_out_of_memory(error):
                raise
            raise ActrecError(
                f"{path} is damaged ({type(error).__name__}). Delete it to train from the start."
            ) from error
