"""A trained run, ready for raw video."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Discriminator
from torch import nn

from actrec.densenet3d.family import ClipFamily
from actrec.errors import ActrecError, VideoError
from actrec.inference.backbone_features import BackboneFeatures
from actrec.runtime.hardware import Hardware, choose_hardware, seeded
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import progress
from actrec.segments import Span, given_rate
from actrec.seqmodels.family import SeqFamily
from actrec.timelines.windows import Timeline, join, windows
from actrec.training.family import Family
from actrec.training.plan import Plan
from actrec.training.runs import PLAN, Run
from actrec.training.scoring import probabilities
from actrec.video import DecodePool, Video, duration_s, require_rate, split_path

FAMILIES: list[type[Family[Any, Any]]] = [SeqFamily, ClipFamily]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`scores` gives every class's probability, the highest first."""

    video: str
    label: str
    scores: dict[str, float]


class Classifier:
    def __init__(
        self, run: Run, hardware: Hardware, workers: int | None = None, source_fps: float | None = None
    ) -> None:
        require_rate("--source-fps", source_fps)
        self.run, self.hardware, self.source_fps = run, hardware, source_fps
        configs: Any = reduce(or_, (family.config for family in FAMILIES))
        self.plan: Plan[Any] = run.read_plan(Plan[Annotated[configs, Discriminator("family")]])
        self.family = next(f(self.plan, hardware) for f in FAMILIES if isinstance(self.plan.config, f.config))
        self.preprocessor = self.family.preprocessor(BackboneFeatures(run, self.plan.streams, hardware))
        self.classes = self.plan.classes
        rates = {given_rate(video.content_hash) for video in self.plan.train.values()} - {None}
        self._trained_rate = rates.pop() if len(rates) == 1 else None
        try:
            with torch.device("meta"):  # No memory is spent on sizes that the weights do not bear out.
                outline = self.family.build()
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise ActrecError(
                f"{run.folder / PLAN} describes no model ({error}). Restore the run."
            ) from error
        state = run.read_weights(outline)
        with seeded(hardware, 0):
            self.model: nn.Module = self.family.build()
        self.model.load_state_dict(state)
        self.model.to(hardware.device).eval()
        # Starting a worker takes longer than a small prediction, so they stay for as long as this object.
        self.pool = DecodePool(hardware.decode_workers(workers))
        weakref.finalize(self, self.pool.close)

    def video(self, path: str | Path, source_fps: float | None = None) -> Video:
        """A whole clip with no rate is read at the one that the run's own videos were given."""
        trained_at = None if split_path(Path(path))[1] else self._trained_rate
        return Video(Path(path), source_fps or self.source_fps or trained_at)

    def predict(self, video: str | Path) -> Prediction:
        """Raises `VideoError` for a video that cannot be read."""
        (outcome,) = self.predict_all([video])
        if isinstance(outcome, VideoError):
            raise outcome
        return outcome

    def predict_all(self, videos: Iterable[str | Path]) -> Iterator[Prediction | VideoError]:
        """Yield each video's prediction, or the error that it met, in order."""
        names = [str(video) for video in videos]
        outcomes = self.probabilities([self.video(name) for name in names])
        for name, found in zip(names, outcomes, strict=True):
            if isinstance(found, VideoError):
                yield VideoError(f"{name}: {found}")
            else:
                yield self.prediction(name, found)

    def prediction(self, video: str, shares: np.ndarray) -> Prediction:
        ranking = np.argsort(-shares, kind="stable")
        scores = {self.classes[index]: float(shares[index]) for index in ranking}
        return Prediction(video=video, label=self.classes[ranking[0]], scores=scores)

    def timeline(self, video: str | Path, window: float) -> Timeline:
        """Label each `window` seconds of a recording as a clip of its own, and join equal neighbours."""
        recording, span = split_path(Path(video))
        span = span or Span(0, None)
        (seconds,) = self.pool.map(duration_s, [(self.video(f"{recording}{span.fragment}"),)])
        if isinstance(seconds, VideoError):
            raise VideoError(f"{video}: {seconds}")
        edges, outcomes = windows(span.start_ms, seconds, window), []
        with progress("Labelling", len(edges), "windows") as advance:
            for outcome in self.probabilities([self.video(f"{recording}{Span(*e).fragment}") for e in edges]):
                outcomes.append(outcome)
                advance(1)
        return Timeline(video=str(video), spans=join(edges, outcomes, self.classes))

    def probabilities(self, videos: Sequence[Video]) -> Iterator[np.ndarray | VideoError]:
        """Like `predict_all`, with arrays in the order of `classes`."""
        with reusing_memory() if len(videos) > 1 else nullcontext():
            for inputs in self.preprocessor.inputs(videos, self.pool):
                if isinstance(inputs, VideoError):
                    yield inputs
                else:
                    yield probabilities(self.model, inputs, self.hardware)[0]


def load(
    run: str | Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    source_fps: float | None = None,
) -> Classifier:
    """Open a finished run. `source_fps` is the rate of videos that state none."""
    return Classifier(Run(run), choose_hardware(device, precision), workers, source_fps)
