"""Learning curves for TensorBoard, written where the `tensorboard` extra is installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from actrec.training.metrics import Epoch


@contextmanager
def board(folder: Path | None, epochs_done: int) -> Iterator[Callable[[int, Epoch], None]]:
    """Yield a function that logs an epoch. What a killed run logged past its checkpoint is withdrawn."""
    if folder is None or not find_spec("tensorboard"):
        yield lambda number, epoch: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def add(number: int, epoch: Epoch) -> None:
        for name in "loss", "top1":
            writer.add_scalar(f"{name}/training", getattr(epoch, name), number)
            if (value := getattr(epoch, f"val_{name}")) is not None:
                writer.add_scalar(f"{name}/validation", value, number)
        writer.flush()

    with SummaryWriter(str(folder.absolute()), purge_step=epochs_done + 1) as writer:
        yield add
