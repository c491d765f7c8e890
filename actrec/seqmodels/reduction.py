"""What the LSTMs read under the default recipe: principal channels, with noise. Axes as in `recurrence`."""

import torch
from torch import Tensor, nn

from actrec.runtime.hardware import mean_along

type Prepared = tuple[Tensor | None, Tensor | None, Tensor]


def with_pooled(cubes_BTRD: Tensor | None, motion_BTX: Tensor | None) -> Prepared:
    """The two, and both side by side with the regions pooled."""
    parts = None if cubes_BTRD is None else mean_along(cubes_BTRD, 2), motion_BTX
    return cubes_BTRD, motion_BTX, torch.cat([part for part in parts if part is not None], -1)


class Reduction(nn.Module):
    """Each region keeps the share `still` of its mean over time, which is mostly scenery."""

    cube_axes: Tensor
    motion_axes: Tensor
    still: Tensor

    def __init__(self, channels: int, *, cube: int, motion: int) -> None:
        super().__init__()
        self.widths = min(channels, cube), min(2 * channels, motion)
        self.register_buffer("cube_axes", torch.zeros(cube, self.widths[0]))
        self.register_buffer("motion_axes", torch.zeros(motion, self.widths[1]))
        self.register_buffer("still", torch.ones(1))

    def without_scenery(self, cubes_BTRD: Tensor) -> Tensor:
        return cubes_BTRD - (1 - self.still).to(cubes_BTRD.dtype) * cubes_BTRD.mean(1, keepdim=True)

    def forward(self, cubes_BTRD: Tensor | None, motion_BTX: Tensor | None, noise: float) -> Prepared:
        if cubes_BTRD is not None:
            cubes_BTRD = self.without_scenery(cubes_BTRD @ self.cube_axes)
            if noise:
                cubes_BTRD = cubes_BTRD + noise * _noise(cubes_BTRD[:, :, :1], self.still)
        if motion_BTX is not None:
            motion_BTX = motion_BTX @ self.motion_axes
            if noise:
                motion_BTX = motion_BTX + noise * _noise(motion_BTX, 1)
        return with_pooled(cubes_BTRD, motion_BTX)


def _noise(like: Tensor, level: Tensor | float) -> Tensor:
    """Jitter at each step, and a level for the whole video. A recurrence would average jitter alone away."""
    return torch.randn_like(like).add_(2 * level * torch.randn_like(like[:, :1]))
