"""What a model family says of itself, so that its runs can predict, be scored, be explained and export."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from torch import nn

from actrec.errors import ActrecError, VideoError
from actrec.runtime.hardware import Hardware
from actrec.training.plan import Plan
from actrec.training.scoring import Inputs

if TYPE_CHECKING:
    from actrec.video import DecodePool, Video


class Preprocessor(Protocol):
    """From a video to a model's inputs, here and in an exported model."""

    def inputs(self, videos: Sequence[Video], pool: DecodePool) -> Iterator[Inputs | VideoError]:
        """Each video as a batch of its own, on the device."""

    def pixels(self, video: Video) -> dict[str, np.ndarray]:
        """The exported model's uint8 inputs by name, in a batch of one."""

    def sampling(self) -> dict[str, dict[str, Any]]:
        """For each of those, its `shape` after the batch axis, and how to make it."""

    def network(self) -> nn.Module:
        """From a list of those to the model's inputs."""


@dataclass(frozen=True, kw_only=True)
class Maps:
    """A map (T, H, W) and a value (T) for each frame, where the model has them: log-odds, or attention."""

    spatial: np.ndarray | None
    temporal: np.ndarray | None = None
    caption: str = ""
    """A few words to follow the title."""
    frames: np.ndarray | None = None
    """By default, the steps of the whole video, as the first stream crops it."""
    clip: int | None = None
    """Where the frames are one of a 3D network's scoring clips, its number."""
    gates: bool = False
    """Whether each cell's attention is a sigmoid. Otherwise a frame's cells are a softmax."""


class Family[Config, Model: nn.Module](ABC):
    """`config` is the dataclass in `run.json`, with a `family` literal of its own and a `model` name."""

    config: type[Config]

    def __init__(self, plan: Plan[Config], hardware: Hardware) -> None:
        self.plan, self.hardware = plan, hardware

    @abstractmethod
    def build(self) -> Model:
        """An untrained model, from inputs to logits. It is also built on the meta device."""

    def preprocessor(self, features: Preprocessor) -> Preprocessor:
        """What it takes from a video. `features` are those of the plan's streams, as a store holds them.

        They are the float16 cubes (B, T, 7, 7, D) and motion vectors (B, T, X), and either may be None.
        """
        return features

    def attribute(self, model: Model, inputs: Inputs, label: int) -> Maps:
        """Each place's and step's part in the log-odds of a class."""
        raise ActrecError("This run's model cannot show what moved its score.")

    def attend(self, model: Model, inputs: Inputs) -> Maps:
        raise ActrecError("This run has no spatial or temporal attention to show. Leave out --attention.")
