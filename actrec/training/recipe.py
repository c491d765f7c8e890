"""How a model is optimised."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import nn

from actrec.errors import ActrecError

_WARM_UP_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Recipe:
    optimizer: Literal["adam", "adamw", "sgd"]
    schedule: Literal["cosine", "exponential", "steps"]
    lr: float
    epochs: int
    batch_size: int
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    max_gradient_norm: float | None = None
    head_lr_factor: float = 1.0
    """How much faster than the rest a model's `head` learns."""
    refit_share: float = 0.0
    """The share of the epochs for which the model is then trained anew, with the validation videos added."""

    def __post_init__(self) -> None:
        for name in "lr", "epochs", "batch_size":
            if not 0 < getattr(self, name) < math.inf:
                raise ActrecError(f"{name} is {getattr(self, name)}. Give a number above zero.")

    def rate(self, epoch: int, share_of_epoch: float) -> float:
        done = (epoch + share_of_epoch) / self.epochs
        if self.schedule == "exponential":
            return self.lr * 0.9**epoch
        if self.schedule == "steps":
            return self.lr * 0.1 ** ((epoch >= self.epochs / 2) + (epoch >= self.epochs * 3 / 4))
        return self.lr * min(done / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2

    def optimizer_for(self, model: nn.Module) -> torch.optim.Optimizer:
        """Each group's `factor` scales the scheduled rate. AdamW leaves biases and norms undecayed."""
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            exempt = self.optimizer == "adamw" and (parameter.ndim == 1 or name.endswith("bias"))
            factor = self.head_lr_factor if name.startswith("head.") else 1.0
            groups.setdefault((factor, 0.0 if exempt else self.weight_decay), []).append(parameter)
        options = [{"params": members, "factor": f, "weight_decay": d} for (f, d), members in groups.items()]
        if self.optimizer == "sgd":  # Fused, its momentum starts as garbage when fp16 skips the first step.
            return torch.optim.SGD(options, self.lr, momentum=0.9, nesterov=True, foreach=True)
        return torch.optim.Adam(
            options, self.lr, decoupled_weight_decay=self.optimizer == "adamw", fused=True
        )


def epochs_for(steps: int, videos: int, batch_size: int, *, fewest: int) -> int:
    """The epochs that make about this many steps, from `fewest` to 100."""
    return min(max(round(steps / math.ceil(videos / max(batch_size, 1))), fewest), 100)


def overridden[Settings: Any](settings: Settings, **chosen: Any) -> Settings:
    """A recipe or a config with the values that the user chose, which are those that are not None."""
    return replace(settings, **{name: value for name, value in chosen.items() if value is not None})
