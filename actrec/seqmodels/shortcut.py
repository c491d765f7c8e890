"""Linear maps of statistics over time: the probe, and the recurrent models' shortcut."""

import math

import torch
from torch import Tensor, nn

from actrec.runtime.hardware import working_dtype

CELLS = 3
_DIRECTIONS = 64


class Standardise(nn.Module):
    """Also brings stored float16 to the precision that the model runs in."""

    shift: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        dtype = working_dtype(self.scale)
        return x.to(dtype, copy=True).sub_(self.shift.to(dtype)).mul_(self.scale.to(dtype))


class UnitLength(nn.Module):
    """A module, so that a hook can hold the length fixed."""

    def length(self, x_BX: Tensor) -> Tensor:
        return x_BX.norm(dim=1, keepdim=True).clamp(min=1e-12)

    def forward(self, x_BX: Tensor) -> Tensor:
        return x_BX / self.length(x_BX)


class Probe(nn.Module):
    """A linear map of each channel's standardised mean."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.linear = nn.Linear(width, classes)
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def drift(self, cubes_BTRD: Tensor | None) -> list[Tensor]:
        """The statistics that need the cubes before pooling. The probe has none."""
        return []

    def summarise(self, pooled_BTX: Tensor, drift: list[Tensor]) -> Tensor:
        return pooled_BTX.to(self.linear.weight.dtype).mean(1)

    def forward(self, pooled_BTX: Tensor, cubes_BTRD: Tensor | None, noise: float) -> Tensor:
        logits = self.linear(self.standardise(self.summarise(pooled_BTX, self.drift(cubes_BTRD))))
        if noise:  # What noise on the inputs would do to each logit, with far steadier gradients.
            return logits + (noise * self.linear.weight.norm(dim=1)).to(logits.dtype) * torch.randn_like(
                logits
            )
        return logits


class Shortcut(Probe):
    """Reads each channel's maximum and trend too, its drift in the frame, and a covariance.

    The drift tells where things come and go, which pooling loses. The covariance is over time, along the
    `directions` in which training videos vary most. It says what changes, and is scaled to length one.
    """

    directions: Tensor
    pairs: Tensor

    def __init__(self, classes: int, *, cube: int, motion: int, cells: int | None) -> None:
        channels = cube + motion
        count = min(_DIRECTIONS, channels)
        pairs = [row * count + column for row in range(count) for column in range(row + 1)]
        super().__init__(classes, 3 * channels + (cells**2 if cells else 2) * cube + len(pairs))
        self.cells = cells
        self.register_buffer("directions", torch.zeros(channels, count))
        self.directions.diagonal().fill_(1)  # `eye` on the meta device would import torch's compiler.
        self.register_buffer("pairs", torch.tensor(pairs), persistent=False)
        self.unit = UnitLength()

    def drift(self, cubes_BTRD: Tensor | None) -> list[Tensor]:
        return [] if cubes_BTRD is None else [_drift(cubes_BTRD, self.cells).to(self.linear.weight.dtype)]

    def summarise(self, pooled_BTX: Tensor, drift: list[Tensor]) -> Tensor:
        x_BTX = pooled_BTX.to(self.linear.weight.dtype)
        mean = x_BTX.mean(1)
        moves_BTK = (x_BTX - mean[:, None]) @ self.directions
        covariance = (moves_BTK.mT @ moves_BTK).flatten(1)[:, self.pairs].to(mean.dtype)
        return torch.cat(
            [mean, x_BTX.amax(1), (x_BTX * ramp(x_BTX)).mean(1), *drift, self.unit(covariance)], -1
        )


def _drift(cubes_BTRD: Tensor, cells: int | None) -> Tensor:
    """The trend of each channel in each cell of a grid, or else of its two first moments."""
    side = math.isqrt(cubes_BTRD.shape[2])
    if cells:
        lines, cell = (
            torch.arange(side, device=cubes_BTRD.device),
            torch.arange(cells, device=cubes_BTRD.device),
        )
        inside = ((lines + 1) * cells > cell[:, None] * side) & (lines * cells < (cell[:, None] + 1) * side)
        places_PR = (inside[:, None, :, None] & inside[:, None]).reshape(cells**2, -1).to(cubes_BTRD.dtype)
    else:
        places = torch.linspace(-1, 1, side, dtype=cubes_BTRD.dtype, device=cubes_BTRD.device).expand(
            side, side
        )
        places_PR = torch.stack([places, places.T]).flatten(1)
    weights_PTR = places_PR[:, None] * ramp(cubes_BTRD)
    return (weights_PTR.flatten(1) @ cubes_BTRD.flatten(1, 2)).flatten(1) / weights_PTR[0].numel()


def ramp(x_BTX: Tensor) -> Tensor:
    """A straight line through time, with a mean of zero and a deviation of about one."""
    return torch.linspace(-1.6, 1.6, x_BTX.shape[1], dtype=x_BTX.dtype, device=x_BTX.device)[:, None]
