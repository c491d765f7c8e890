"""From a batch to the parameters' gradients: eagerly, across ranks, in pieces or from a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from actrec.errors import is_out_of_memory
from actrec.runtime.hardware import Hardware
from actrec.runtime.progress import log
from actrec.training.scoring import Inputs, rows_of

_WARM_UP_STEPS = 3


class Gradients:
    """Calling it fills the empty `.grad`s, and gives the batch's summed loss and count of right answers."""

    def __init__(
        self, model: nn.Module, hardware: Hardware, label_smoothing: float, *, capturable: bool
    ) -> None:
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self._hardware, self._label_smoothing = hardware, label_smoothing
        self._alone = hardware.ranks.size == 1
        self._model = model if self._alone else DistributedDataParallel(model)
        self._captures = capturable and self._alone and hardware.device.type == "cuda"
        self._graphs: dict[int, _Graph] = {}
        self._pieces = 1

    def __call__(self, inputs: Inputs, labels: Tensor, whole_batch: int) -> Tensor:
        """`whole_batch` counts the videos of all ranks. A label of -1 only keeps a rank in step."""
        while True:
            try:
                return self._attempt(inputs, labels, self._hardware.ranks.size / whole_batch)
            except RuntimeError as error:
                can_shrink = self._captures or (self._alone and self._pieces < len(labels))
                if not (can_shrink and is_out_of_memory(error)):
                    raise
            self._model.zero_grad()
            if self._captures:  # Each graph keeps a pass's memory to itself.
                self._captures, self._graphs = False, {}
            else:
                self._pieces *= 2
                log.warning("Out of memory: each batch now runs in %d pieces.", self._pieces)

    def _attempt(self, inputs: Inputs, labels: Tensor, weight: float) -> Tensor:
        def backward(inputs: Inputs, labels: Tensor) -> Tensor:
            with self._hardware.autocast():
                logits = self._model(*inputs).float()
            loss = F.cross_entropy(
                logits, labels, reduction="sum", ignore_index=-1, label_smoothing=self._label_smoothing
            )
            self.scaler.scale(loss * weight).backward()
            return torch.stack([loss.detach(), (logits.argmax(-1) == labels).sum()])

        if self._captures:
            if len(labels) not in self._graphs:
                self._graphs[len(labels)] = _Graph(self._model, backward, inputs, labels)
            return self._graphs[len(labels)](inputs, labels)
        pieces = [slice(first, None, self._pieces) for first in range(min(self._pieces, len(labels)))]
        totals = [backward(rows_of(inputs, p), labels[p]) for p in pieces]
        return torch.stack(totals).sum(0)


class _Graph:
    """A forward and backward pass at one batch size. An unrolled LSTM is thousands of tiny kernels, and
    replaying them spares launching each from Python."""

    def __init__(
        self, model: nn.Module, backward: Callable[[Inputs, Tensor], Tensor], inputs: Inputs, labels: Tensor
    ) -> None:
        self._inputs, self._labels = tuple(x if x is None else x.clone() for x in inputs), labels.clone()
        self._graph = torch.cuda.CUDAGraph()
        # Warming up leaves no trace in the generators or the running statistics, so a resumed run is exact.
        statistics = {buffer: buffer.clone() for buffer in model.buffers()}
        with torch.cuda.device(labels.device), torch.random.fork_rng([labels.device]):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_STEPS):
                    backward(self._inputs, self._labels)
                    model.zero_grad()
            torch.cuda.current_stream().wait_stream(side)
            # Another thread may be sending the next batch meanwhile.
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._totals = backward(self._inputs, self._labels)
        for buffer, before in statistics.items():
            buffer.copy_(before)
        self._gradients = {parameter: parameter.grad for parameter in model.parameters()}

    def __call__(self, inputs: Inputs, labels: Tensor) -> Tensor:
        for kept, given in zip((*self._inputs, self._labels), (*inputs, labels), strict=True):
            if kept is not None and given is not None:
                kept.copy_(given)
        self._graph.replay()
        for parameter, gradient in self._gradients.items():
            parameter.grad = gradient
        return self._totals
