"""The processes that share one job under torchrun. Without torchrun, that is this process alone."""

import atexit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from actrec.errors import ActrecError

# One rank may finish extracting hours before another. A dead rank needs no timeout: torchrun ends the rest.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class ProcessGroup:
    """Every rank has to make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share[Items: Any](self, items: Items) -> Items:
        """This rank's part of a sequence. Nothing is padded, so each item belongs to exactly one rank."""
        return items[self.rank :: self.size]

    def each[Value](self, work: Callable[[], Value]) -> list[Value]:
        """Every rank's result of `work`. Where one meets an `ActrecError`, all raise it."""
        if self.size == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.size
        try:
            outcome: Value | ActrecError = work()
        except ActrecError as error:
            outcome = ActrecError(str(error))
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, ActrecError):
                raise outcome
        return outcomes

    def merged[Key, Value](self, work: Callable[[], Mapping[Key, Value]]) -> dict[Key, Value]:
        return {key: value for part in self.each(work) for key, value in part.items()}

    def once[Value](self, work: Callable[[], Value]) -> Value:
        """The leader does `work` when all have arrived, and all get its result."""
        self.each(lambda: None)
        return self.each(lambda: [work()] if self.leads else [])[0][0]

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum a tensor over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor


def launched() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


def join_group(device: torch.device) -> ProcessGroup:
    if not launched():
        return ProcessGroup()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        if device.type != "cuda":  # After one rank's error, closing NCCL would wait for the others for good.
            atexit.register(dist.destroy_process_group)
    return ProcessGroup(dist.get_rank(), dist.get_world_size())
