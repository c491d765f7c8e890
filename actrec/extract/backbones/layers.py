"""The one kind of layer from which the presets' networks are built, so that a kernel can fuse all of it."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

type Activation = Literal["none", "relu", "swish", "gelu"]
type Precision = Literal["fp32", "int16", "half", "int8"]


class Layer(nn.Module):
    """`activation(weight * x + bias + skip)`, with channels last. `skip` may be overwritten.

    The weight is a matrix (outputs, inputs), or a 2D or 3D kernel that is padded to keep the size.
    `lowest` is the lowest precision that it may run in. "half" is bf16 or fp16.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        activation: Activation = "none",
        *,
        stride: tuple[int, ...] = (1, 1),
        groups: int = 1,
        lowest: Precision = "half",
    ) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(tensor, requires_grad=False) for tensor in (weight, bias))
        self.activation, self.stride, self.groups, self.lowest = activation, stride, groups, lowest
        self.padding = tuple(size // 2 for size in weight.shape[2:]) or (0, 0)

    def float_dtype(self, native: torch.dtype) -> torch.dtype:
        return torch.float32 if self.lowest in ("fp32", "int16") else native

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.weight.ndim == 2:
            y = F.linear(x, self.weight, self.bias)
        else:
            convolve = torch.conv2d if self.weight.ndim == 4 else torch.conv3d
            y = convolve(x.movedim(-1, 1), self.weight, self.bias, self.stride, self.padding, 1, self.groups)
            y = y.movedim(1, -1)
        return activate(y if skip is None else y.add_(skip), self.activation)


def attend(project: nn.Module, query_NHPC: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The heads' outputs side by side. The kernel of the layer that projected them may bring its own way."""
    seen = getattr(project, "attend", F.scaled_dot_product_attention)(query_NHPC, key, value)
    return seen.transpose(1, 2).flatten(2)


def activate(x: Tensor, activation: Activation) -> Tensor:
    match activation:
        case "none":
            return x
        case "relu":
            return x.relu_()
        case "swish":
            return F.silu(x, inplace=True)
        case "gelu":
            return F.gelu(x)
