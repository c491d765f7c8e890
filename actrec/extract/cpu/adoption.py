"""Another library's network on `Layer`s, so that it gets their kernels.

The network's own code runs unchanged. Its calls of torch's convolutions and matrix products are recognised by
their weights and sent to layers, which take in a batch norm and a ReLU where nothing else reads their input.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode

from actrec.extract.backbones.backbone import Outputs
from actrec.extract.backbones.layers import Activation, Layer, Precision

_CONVOLUTIONS = torch.conv2d, torch.conv3d
_PRODUCTS = F.linear, *_CONVOLUTIONS
_RELUS = F.relu, torch.relu, torch.relu_
_LEAST_GROUP = 4  # Channels. torch's own kernels are the quicker for a depthwise convolution.
_LEAST_PLACES = 16  # In one input. With fewer, as in squeeze-and-excitation, there is nothing to gain.

type _Function = Callable[..., Any]


@dataclass
class _Call:
    function: _Function
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Tensor
    readers: list[_Call] = field(default_factory=list)

    def only_reader(self, *functions: _Function) -> _Call | None:
        return self.readers[0] if len(self.readers) == 1 and self.readers[0].function in functions else None


class _Recording(TorchFunctionMode):
    """Each call that gives tensors, with the calls that read its result."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self._makers: dict[int, _Call] = {}

    def __torch_function__(self, function: _Function, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if (first := next(_tensors(result), None)) is not None:
            self.calls.append(call := _Call(function, args, kwargs or {}, first))
            for tensor in _tensors([args, [*call.kwargs.values()]]):
                if maker := self._makers.get(id(tensor)):
                    maker.readers.append(call)
            self._makers[id(first)] = call
        return result


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


class Adopted(nn.Module):
    """The function of an fp32 `network`, which is run once on `inputs` to see how it is wired."""

    def __init__(self, network: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        self.network, self.layers = network, nn.ModuleList()
        self.places: dict[int, int] = {}
        """By the identity of a weight, its layer's place."""
        self.folded: set[int] = set()
        """The identities of the running means of the batch norms that the layers took in."""
        self.rectified: set[int] = set()
        """The places of the layers that took a ReLU in."""
        with _Recording() as recording:
            network(inputs)
        uses = Counter(id(tensor) for call in recording.calls for tensor in _tensors(call.args))
        own = {id(tensor) for tensor in (*network.parameters(), *network.buffers()) if uses[id(tensor)] == 1}
        for call in recording.calls:
            if call.function in _PRODUCTS and not call.kwargs and id(call.args[1]) in own:
                self._adopt(call, own, len(inputs))

    def _adopt(self, call: _Call, own: set[int], count: int) -> None:
        weight, given, geometry = call.args[1], call.args[2:3], call.args[3:]
        if call.result.numel() < _LEAST_PLACES * count * len(weight):
            return
        last, stride, groups = call, (1, 1), 1
        bias = next(_tensors(given), torch.zeros(len(weight)))
        if call.function in _CONVOLUTIONS:
            if not _is_usual(weight, *geometry):
                return
            stride, _, _, groups = geometry
            if (norm := call.only_reader(F.batch_norm)) and id(norm.args[1]) in own:
                last, (_, mean, variance) = norm, norm.args
                rest = (norm.kwargs[name] for name in ("eps", "weight", "bias"))
                weight, bias = fuse_conv_bn_weights(weight, bias, mean, variance, *rest)
                self.folded.add(id(mean))
            if weight[0, 0].numel() == max(stride) == groups == 1:
                weight, stride = weight.flatten(1), (1, 1)
        self.places[id(call.args[1])] = place = len(self.layers)
        if last.only_reader(*_RELUS):
            self.rectified.add(place)
        activation: Activation = "relu" if place in self.rectified else "none"
        weight, bias = weight.detach().contiguous(), bias.detach()
        lowest: Precision = "int8" if place else "fp32"  # A dark video's pixels have few levels to lose.
        self.layers.append(Layer(weight, bias, activation, stride=stride, groups=groups, lowest=lowest))

    def forward(self, inputs: Tensor) -> Outputs:
        with _Rerouting(self):
            return self.network(inputs)


def _is_usual(weight: Tensor, *geometry: Any) -> bool:
    """Whether a `Layer` can be this convolution, given all its arguments as `nn.Conv2d` gives them."""
    match geometry:
        case tuple(), padding, tuple(dilation), groups:
            keeps_size = padding == tuple(size // 2 for size in weight.shape[2:]) and max(dilation) == 1
            return keeps_size and (groups == 1 or weight.shape[1] >= _LEAST_GROUP)
    return False


class _Rerouting(TorchFunctionMode):
    def __init__(self, adopted: Adopted) -> None:
        super().__init__()
        self._adopted = adopted
        self._rectified: Tensor | None = None

    def __torch_function__(self, function: _Function, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        adopted = self._adopted
        if function in _PRODUCTS and not kwargs and (place := adopted.places.get(id(args[1]))) is not None:
            axis = -1 if function is F.linear else 1
            result = adopted.layers[place](args[0].movedim(axis, -1)).movedim(-1, axis)
            self._rectified = result if place in adopted.rectified else None
            return result
        if function is F.batch_norm and id(args[1]) in adopted.folded:
            return args[0]
        if function in _RELUS and args[0] is self._rectified:
            return args[0]
        return function(*args, **(kwargs or {}))
