"""From a batch to the parameters' gradients: eagerly, across ranks, in pieces or from a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from actrec.avx2.products import rounding
from actrec.errors import is_out_of_memory
from actrec.runtime.backoff import Backoff
from actrec.runtime.hardware import Hardware
from actrec.training.scoring import Inputs, rows_of

_WARM_UP_STEPS = 3


class Gradients:
    """Calling it fills the empty `.grad`s, and gives the batch's summed loss and count of right answers.

    A model whose pass a CUDA graph can replay says so with `capturable = True`.
    """

    def __init__(
        self, model: nn.Module, hardware: Hardware, loss: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self._hardware, self._loss = hardware, loss
        self._alone = hardware.ranks.size == 1
        self._model = model if self._alone else DistributedDataParallel(model)
        self._captures = (
            getattr(model, "capturable", False) and self._alone and hardware.device.type == "cuda"
        )
        self._graphs: dict[int, _Graph] = {}
        self._backoff = Backoff("training")

    def __call__(self, inputs: Inputs, labels: Tensor, whole_batch: int) -> Tensor:
        """`whole_batch` counts the videos of all ranks. A label of -1 only keeps a rank in step."""

        def backward(inputs: Inputs, labels: Tensor) -> Tensor:
            with self._hardware.autocast(), rounding(self._hardware):
                logits = self._model(*inputs).float()
            loss, right = self._loss(logits, labels)
            self.scaler.scale(loss * (self._hardware.ranks.size / whole_batch)).backward()
            return torch.stack([loss.detach(), right])

        def in_pieces(pieces: list[slice]) -> Tensor:
            self._model.zero_grad()
            return torch.stack([backward(rows_of(inputs, piece), labels[piece]) for piece in pieces]).sum(0)

        if self._captures:
            try:
                if len(labels) not in self._graphs:
                    self._graphs[len(labels)] = _Graph(self._model, backward, inputs, labels)
                return self._graphs[len(labels)](inputs, labels)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self._captures, self._graphs = False, {}  # Each graph keeps a pass's memory to itself.
        # There is no back-off under DDP, where all ranks must make the same number of backward passes.
        return self._backoff(in_pieces, len(labels)) if self._alone else backward(inputs, labels)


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
