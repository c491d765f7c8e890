"""The training loop.

All randomness of an epoch comes from the seed and the epoch's number, so a resumed run repeats an
unbroken one without saving any generator.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.errors import ActrecError
from actrec.files import publishing
from actrec.hardware import Hardware
from actrec.progress import log, progress
from actrec.training.metrics import Epoch, Scores, Training, score
from actrec.training.recipe import Recipe

Inputs = tuple[Tensor | None, ...]

CHECKPOINT_EVERY_S = 20
_STEPS_BETWEEN_CHECKS = 20


class Videos(Protocol):
    """Labelled videos as a model's inputs."""

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def scoring_batch_size(self) -> int: ...

    def batches(self, rows: Sequence[np.ndarray], rng: np.random.Generator | None = None) -> Iterator[Inputs]:
        """The inputs of each array of rows, on the device. With `rng` they are drawn for training."""
        ...


@contextmanager
def seeded(hardware: Hardware, *entropy: int) -> Iterator[np.random.Generator]:
    """Seed torch for a block, and give the caller its own generators back afterwards."""
    if min(entropy) < 0:
        raise ActrecError(f"The seed is {min(entropy)}. Give zero or more.")
    rng = np.random.default_rng(entropy)
    devices = [] if hardware.on_cpu else range(torch.accelerator.device_count())
    with torch.random.fork_rng(devices, device_type=hardware.device.type):
        seed = int(rng.integers(2**63))
        (torch.default_generator.manual_seed if hardware.on_cpu else torch.manual_seed)(seed)
        yield rng


def probabilities(model: nn.Module, inputs: Inputs, hardware: Hardware) -> np.ndarray:
    with torch.no_grad(), hardware.autocast():
        shares = model.eval()(*inputs).float().softmax(-1).cpu().numpy()
    if not np.isfinite(shares).all():
        raise ActrecError(
            "The model's scores are not finite. Try --precision fp32, or train with a lower --lr."
        )
    return shares


def in_order(videos: Videos) -> Iterator[Inputs]:
    count, size = len(videos.labels), videos.scoring_batch_size
    return videos.batches(np.split(np.arange(count), range(size, count, size)))


def score_model(model: nn.Module, videos: Videos, hardware: Hardware) -> Scores:
    outputs = []
    with progress("Scoring", len(videos.labels)) as advance:
        for inputs in in_order(videos):
            outputs.append(probabilities(model, inputs, hardware))
            advance(len(outputs[-1]))
    return score(np.concatenate(outputs), videos.labels, videos.ids)


def fit(
    model: nn.Module,
    train: Videos,
    val: Videos | None,
    *,
    recipe: Recipe,
    seed: int,
    hardware: Hardware,
    checkpoint: Path,
) -> Training:
    """Train, or go on from `checkpoint`, and leave the model with the weights of its best epoch."""
    trainer = _Trainer(model, recipe, hardware)
    if checkpoint.exists():
        trainer.restore(checkpoint)
        log.info("Resuming after epoch %d", len(trainer.history))
    first, saved_at = len(trainer.history), -math.inf
    with progress("Training", (recipe.epochs - first) * len(train.labels)) as advance:
        for number in range(first, recipe.epochs):
            with seeded(hardware, seed, number + 1) as rng:
                epoch = trainer.train_epoch(train, number, rng, advance)
            line = f"Epoch {number + 1}/{recipe.epochs}: loss {epoch.loss:.3f}, top-1 {epoch.top1:.1%}"
            if val:
                scores = score_model(model, val, hardware)
                epoch = replace(
                    epoch,
                    val_loss=scores.loss,
                    val_top1=scores.top1,
                    val_standard_error=scores.standard_error,
                )
                line += f"; validation loss {scores.loss:.3f}, top-1 {scores.top1:.1%}"
            log.info("%s (%.1f s, %.1f waiting for data)", line, epoch.seconds, epoch.data_wait_seconds)
            trainer.record(epoch)
            if time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                trainer.save(checkpoint)
                saved_at = time.monotonic()
    model.load_state_dict(trainer.best)
    return Training(epochs=tuple(trainer.history), chosen_epoch=_best_epoch(trainer.history))


def _best_epoch(history: Sequence[Epoch]) -> int:
    """Counted from 1: the latest that is within a standard error of the best on the validation videos.

    On a few dozen videos, the very best is mostly a lucky epoch from before the rate came down.
    """
    bar = max((epoch.val_top1 or 0) - (epoch.val_standard_error or 0) for epoch in history)
    return max(number for number, epoch in enumerate(history, 1) if (epoch.val_top1 or 0) >= bar)


class _Trainer:
    """All that a checkpoint holds."""

    def __init__(self, model: nn.Module, recipe: Recipe, hardware: Hardware) -> None:
        self.model, self.recipe, self.hardware = model, recipe, hardware
        self.optimizer = recipe.optimizer_for(model)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}

    def train_epoch(
        self, train: Videos, number: int, rng: np.random.Generator, advance: Callable[[int], None]
    ) -> Epoch:
        count = len(train.labels)
        # Batches of nearly equal size: a last one of a single video would be a noisy step.
        rows = np.array_split(rng.permutation(count), math.ceil(count / self.recipe.batch_size))
        totals, waited = torch.zeros(2, device=self.hardware.device), 0.0
        self.model.train()
        start = ready = time.perf_counter()
        for step, (inputs, batch) in enumerate(zip(train.batches(rows, rng), rows, strict=True)):
            waited += time.perf_counter() - ready
            labels = self.hardware.send(torch.from_numpy(train.labels[batch]))
            totals += self._step(inputs, labels, self.recipe.rate(number, (step + 0.5) / len(rows)))
            if step % _STEPS_BETWEEN_CHECKS == 0:  # Reading a value makes an accelerator wait.
                self._require_finite([totals], number)
            advance(len(batch))
            ready = time.perf_counter()
        self._require_finite([totals, *self.model.state_dict().values()], number)
        loss, top1 = (totals / count).tolist()
        return Epoch(loss=loss, top1=top1, seconds=time.perf_counter() - start, data_wait_seconds=waited)

    def _step(self, inputs: Inputs, labels: Tensor, rate: float) -> Tensor:
        """One update. Gives the batch's summed loss and its count of right answers."""
        with self.hardware.autocast():
            logits = self.model(*inputs).float()
        loss = F.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
        self.scaler.scale(loss).backward()
        if self.recipe.max_gradient_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.max_gradient_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return torch.stack([loss.detach() * len(labels), (logits.argmax(-1) == labels).sum()])

    def _require_finite(self, tensors: Sequence[Tensor], number: int) -> None:
        if not torch.stack([tensor.detach().sum().float() for tensor in tensors]).isfinite().all():
            raise ActrecError(
                f"The loss stopped being finite in epoch {number + 1}; the last good checkpoint, if any, "
                f"is kept. Train into a new --out with --lr below {self.recipe.lr:g}, or --precision fp32."
            )

    def record(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if _best_epoch(self.history) == len(self.history):
            self.best = {name: value.clone() for name, value in self.model.state_dict().items()}

    def save(self, path: Path) -> None:
        state = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "history": [asdict(epoch) for epoch in self.history],
            "best": self.best,
        }
        with publishing(path) as file:
            torch.save(state, file)

    def restore(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.scaler.load_state_dict(state["scaler"] or self.scaler.state_dict())
            self.history, self.best = [Epoch(**epoch) for epoch in state["history"]], state["best"]
        except Exception as error:  # Damage makes the unpickler raise almost anything.
            raise ActrecError(
                f"{path} is damaged ({type(error).__name__}). Delete it to train from the start."
            ) from error
