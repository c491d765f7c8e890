"""The probe and the four rows of the RACNN paper's Table 3. Axes are named as in `recurrence`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.errors import ActrecError
from actrec.features import Spec
from actrec.seqmodels.recurrence import Attention, AttentiveLstm, State

ModelName = Literal["probe", "basic", "bilstm", "spatial", "racnn"]


@dataclass(frozen=True, kw_only=True)
class SeqConfig:
    family: Literal["seq"] = "seq"
    model: ModelName
    hidden: int
    attention_width: int
    dropout: float
    standardise: bool
    """Whether each input channel is scaled to the training videos' mean and deviation."""
    shortcut: bool
    """Whether a linear map of the pooled inputs is added to the logits."""

    def __post_init__(self) -> None:
        if self.model not in get_args(ModelName):
            raise ActrecError(
                f"There is no model {self.model!r}. Choose one of: {', '.join(get_args(ModelName))}."
            )
        if self.hidden < 1:
            raise ActrecError(f"hidden is {self.hidden}. Give a number above zero.")


class Standardise(nn.Module):
    """Also brings stored float16 to the precision that the model runs in."""

    shift: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.scale.dtype
        return x.to(dtype, copy=True).sub_(self.shift.to(dtype)).mul_(self.scale.to(dtype))


class _Basic(nn.Module):
    """Eq. 3. A linear classifier of the mean state is the mean of the steps' logits."""

    def __init__(self, config: SeqConfig, cube: int, motion: int) -> None:
        super().__init__()
        self.width = config.hidden
        self.lstm = AttentiveLstm(sides=1, direct=cube + motion, hidden=config.hidden, dropout=config.dropout)

    def forward(self, cubes_BTRD: Tensor | None, motion_BTX: Tensor | None, pooled_BTX: Tensor) -> Tensor:
        steps_STBX = pooled_BTX.transpose(0, 1)[None]
        return self.lstm(steps_STBX, direct_STBX=steps_STBX)[0].mean(0)


class _Hierarchical(nn.Module):
    """Two layers in each direction (eq. 5-13) and, for `racnn`, the attending decoder (eq. 14-15)."""

    def __init__(self, config: SeqConfig, cube: int, motion: int) -> None:
        super().__init__()
        hidden = config.hidden

        def layer(*, sides: int = 2, direct: int, item: int = 0, guide: int = 0) -> AttentiveLstm:
            width = config.attention_width
            attention = (
                Attention(sides=sides, item=item, hidden=hidden, guide=guide, width=width) if item else None
            )
            return AttentiveLstm(
                sides=sides, direct=direct, hidden=hidden, dropout=config.dropout, attention=attention
            )

        if cube and config.model != "bilstm":
            self.bottom, self.top = (
                layer(direct=motion, item=cube),
                layer(direct=motion, item=cube, guide=hidden),
            )
        else:
            self.bottom, self.top = layer(direct=cube + motion), layer(direct=hidden)
        self.start = nn.Linear(cube, 8 * hidden) if cube else None
        self.decoder = layer(sides=1, direct=0, item=2 * hidden) if config.model == "racnn" else None
        self.width = hidden if self.decoder else 2 * hidden

    def forward(self, cubes_BTRD: Tensor | None, motion_BTX: Tensor | None, pooled_BTX: Tensor) -> Tensor:
        states_STBH = self._encode(cubes_BTRD, motion_BTX, pooled_BTX)
        steps_TBH = torch.cat([states_STBH[0], states_STBH[1].flip(0)], -1)  # Eq. 7.
        if self.decoder is None or self.decoder.attention is None:
            return steps_TBH.mean(0)
        (items,) = self.decoder.attention.keyed([steps_TBH.transpose(0, 1)[None].contiguous()])
        return self.decoder(steps_TBH[None], items=repeat(items))[0, -1]

    def _encode(self, cubes_BTRD: Tensor | None, motion_BTX: Tensor | None, pooled_BTX: Tensor) -> Tensor:
        starts = self._starts(pooled_BTX)
        if cubes_BTRD is None or self.bottom.attention is None or self.top.attention is None:
            steps_STBX = _both_ways(pooled_BTX)
            low = self.bottom(steps_STBX, direct_STBX=steps_STBX, start=starts[0])
            return self.top(low, direct_STBX=low, start=starts[1])
        frames = cubes_BTRD.unbind(1)
        cubes = [torch.stack(pair) for pair in zip(frames, reversed(frames), strict=True)]
        motion = None if motion_BTX is None else _both_ways(motion_BTX)
        like = pooled_BTX.transpose(0, 1).expand(2, -1, -1, -1)
        low = self.bottom(like, direct_STBX=motion, items=self.bottom.attention.keyed(cubes), start=starts[0])
        return self.top(
            low, direct_STBX=motion, items=self.top.attention.keyed(cubes), guide_STBH=low, start=starts[1]
        )

    def _starts(self, pooled_BTX: Tensor) -> Sequence[State | None]:
        """Eq. 6, for each layer: from the mean cube, whose channels come first in `pooled_BTX`."""
        if self.start is None:
            return None, None
        states = self.start(pooled_BTX[..., : self.start.in_features].mean(1)).tanh()
        return [(h, c) for h, c in states.unflatten(1, (2, 2, 2, -1)).movedim(0, 3)]


def _both_ways(x_BTX: Tensor) -> Tensor:
    x_TBX = x_BTX.transpose(0, 1)
    return torch.stack([x_TBX, x_TBX.flip(0)])


class SequenceClassifier(nn.Module):
    """Logits from cubes (B, T, 7, 7, D) and motion vectors (B, T, X). A stream of width 0 is None."""

    def __init__(self, config: SeqConfig, *, classes: int, cube: int, motion: int) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.standardise = nn.ModuleList([Standardise(cube), Standardise(motion)])
        self.body: nn.Module | None = None
        if config.model != "probe":
            body = (_Basic if config.model == "basic" else _Hierarchical)(config, cube, motion)
            self.body, self.head = body, nn.Linear(body.width, classes)
        self.shortcut = nn.Linear(cube + motion, classes) if config.shortcut or not self.body else None
        for parameter in self.shortcut.parameters() if self.shortcut else ():
            nn.init.zeros_(parameter)

    @classmethod
    def for_streams(cls, config: SeqConfig, streams: Sequence[Spec], classes: int) -> "SequenceClassifier":
        widths = {spec.kind: spec.shape[-1] for spec in streams}
        return cls(config, classes=classes, cube=widths.get("appearance", 0), motion=widths.get("motion", 0))

    def prepare(
        self, cubes: Tensor | None, motion: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        """The standardised cubes BTRD and motion BTX, and both side by side with the regions pooled."""
        cubes = None if cubes is None else self.standardise[0](cubes).flatten(2, -2)
        motion = None if motion is None else self.standardise[1](motion)
        pooled = [part for part in (None if cubes is None else cubes.mean(2), motion) if part is not None]
        return cubes, motion, torch.cat(pooled, -1)

    def forward(self, cubes: Tensor | None, motion: Tensor | None) -> Tensor:
        cubes_BTRD, motion_BTX, pooled_BTX = self.prepare(cubes, motion)
        logits = []
        if self.body:
            logits.append(self.head(self._drop(self.body(cubes_BTRD, motion_BTX, pooled_BTX))))
        if self.shortcut:
            logits.append(self.shortcut(self._drop(pooled_BTX.mean(1))))
        return torch.stack(logits).sum(0)

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.training)
