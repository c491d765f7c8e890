"""ADD-Net's attention between dense blocks."""

from typing import Literal

import torch
from torch import Tensor, nn

from actrec.runtime.hardware import mean_along

type AttentionName = Literal["series", "parallel", "channel", "spatial", "none"]

_REDUCTION = 16


class ChannelAttention(nn.Module):
    """Eq. 2 before its sigmoid: `MLP(mean) + MLP(max)` over all positions, as (B, 1, 1, 1, C)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Linear(channels, channels // _REDUCTION)
        self.last = nn.Linear(channels // _REDUCTION, channels)

    def forward(self, x_BTHWC: Tensor) -> Tensor:
        x_BNC = x_BTHWC.flatten(1, 3)
        pooled = torch.stack([mean_along(x_BNC, 1), x_BNC.max(1).values])
        return self.last(self.first(pooled).relu()).sum(0)[:, None, None, None]


class SpatialAttention(nn.Module):
    """Eq. 3 before its sigmoid: a 1x7x7 convolution of the channels' mean and max, as (B, T, H, W, 1)."""

    def __init__(self) -> None:
        super().__init__()
        self.last = nn.Conv3d(2, 1, (1, 7, 7), padding=(0, 3, 3))

    def forward(self, x_BTHWC: Tensor) -> Tensor:
        pooled = torch.stack([mean_along(x_BTHWC, -1), x_BTHWC.max(-1).values], -1)
        # Two channels cost nothing in full precision, and small maps meet the fault that `Conv3x3x3` avoids.
        with torch.autocast(pooled.device.type, enabled=False):
            logits = self.last(pooled.movedim(-1, 1).to(self.last.weight.dtype))
        return logits.movedim(1, -1).to(pooled.dtype)


class Gates(nn.Module):
    """With `identity`, each gate is twice the sigmoid and its last layer starts at zero."""

    def __init__(self, channels: int, attention: AttentionName, *, identity: bool) -> None:
        super().__init__()
        self.parallel, self.peak = attention == "parallel", 2 if identity else 1
        gates: list[ChannelAttention | SpatialAttention] = []
        if attention in ("series", "parallel", "channel"):
            gates.append(ChannelAttention(channels))
        if attention in ("series", "parallel", "spatial"):
            gates.append(SpatialAttention())
        for gate in gates if identity else ():
            for parameter in gate.last.parameters():
                nn.init.zeros_(parameter)
        self.gates = nn.ModuleList(gates)

    def forward(self, x: Tensor) -> Tensor:
        given = gated = x.movedim(1, -1)
        for gate in self.gates:
            gated = gated * (self.peak * gate(given if self.parallel else gated).sigmoid()).to(x.dtype)
        return gated.movedim(-1, 1)
