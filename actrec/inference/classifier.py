"""A trained run, ready for raw video."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby, repeat
from operator import or_
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator
from torch import nn

from actrec.datasets import Example
from actrec.densenet3d.family import ClipFamily
from actrec.errors import ActrecError, VideoError
from actrec.inference.backbone_features import BackboneFeatures
from actrec.inference.recordings import timeline_of
from actrec.inference.sources import NEEDS_VIDEOS, Source, Stored, is_among, sources_of
from actrec.pretrained.weights import outline_of
from actrec.runtime.hardware import Hardware, choose_hardware, seeded
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import log
from actrec.segments import given_rate, without_reading
from actrec.seqmodels.family import SeqFamily
from actrec.timelines.family import TimelineFamily
from actrec.timelines.network import TimelineNetwork
from actrec.timelines.stored import StoredRecording
from actrec.timelines.timeline import Timeline
from actrec.training.calibration import temper
from actrec.training.family import Family, Preprocessor
from actrec.training.plan import Plan
from actrec.training.runs import PLAN, Run
from actrec.training.scoring import Answers, Inputs, answers, in_order
from actrec.training.stored import StoredVideos
from actrec.video import DecodePool, Video, require_rate, split_path

UNKNOWN = "(unknown)"
FAMILIES: list[type[Family[Any, Any]]] = [SeqFamily, ClipFamily, TimelineFamily]


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`scores` gives every class's probability, the highest first.

    `unknown` is whether the video is unlike those that the run was trained on, as a `novelty` above 0 says.
    """

    video: str
    label: str
    scores: dict[str, float]
    unknown: bool | None = None
    novelty: float | None = None


type _Outcome = tuple[tuple[str, Source], Prediction | VideoError]


class Classifier:
    def __init__(
        self, run: Run, hardware: Hardware, workers: int | None = None, source_fps: float | None = None
    ) -> None:
        require_rate("--source-fps", source_fps)
        self.run, self.hardware, self.source_fps = run, hardware, source_fps
        configs: Any = reduce(or_, (family.config for family in FAMILIES))
        self.plan: Plan[Any] = run.read_plan(Plan[Annotated[configs, Discriminator("family")]])
        self.family = next(f(self.plan, hardware) for f in FAMILIES if isinstance(self.plan.config, f.config))
        self.features = BackboneFeatures(run, self.plan.streams, hardware)
        self.classes = self.plan.classes
        rates = {given_rate(video.content_hash) for video in self.plan.train.values()} - {None}
        self._trained_rate = rates.pop() if len(rates) == 1 else None
        try:
            outline = outline_of(self.family.build)  # The weights may not bear out its sizes.
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise ActrecError(
                f"{run.folder / PLAN} describes no model ({error}). Restore the run."
            ) from error
        state = run.read_weights(outline)
        with seeded(hardware, 0):
            self.model: nn.Module = self.family.build()
        self.model.load_state_dict(state)
        self.model.to(hardware.device).eval()
        self.calibration = run.read_calibration()
        if self.calibration:
            temper(self.model, self.calibration.temperature)
        # Starting a worker takes longer than a small prediction, so they stay for as long as this object.
        self.pool = DecodePool(hardware.decode_workers(workers))
        weakref.finalize(self, self.pool.close)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.family.preprocessor(self.features)

    @property
    def gives_timelines(self) -> bool:
        """Whether the run was trained on timelines, and not on clips."""
        return isinstance(self.family, TimelineFamily)

    def video(self, path: str | Path, source_fps: float | None = None) -> Video:
        """A whole clip with no rate is read at the one that the run's own videos were given."""
        trained_at = None if split_path(Path(path))[1] else self._trained_rate
        return Video(Path(path), source_fps or self.source_fps or trained_at)

    def predict(self, video: str | Path | np.ndarray, *, unknown: bool = False) -> Prediction:
        """A file, or uint8 RGB frames (N, H, W, 3). Raises `VideoError` for a video that cannot be read."""
        named = (str(video), Path(video)) if isinstance(video, str | PathLike) else self._frames(video)
        return _only(self.predictions([named], unknown))

    def _frames(self, frames: np.ndarray) -> tuple[str, Source]:
        return "frames", Video(Path(), self.source_fps or self._trained_rate, np.asarray(frames))

    def predict_all(
        self, videos: Iterable[str | Path | np.ndarray], *, unknown: bool = False, unsure_first: bool = False
    ) -> Iterator[Prediction | VideoError]:
        """Yield a prediction or an error for each video, and for each in a folder or a store."""
        return (outcome for _, outcome in self.outcomes(self.sources(videos), unknown, unsure_first))

    def outcomes(
        self, sources: Sequence[tuple[str, Source]], unknown: bool, unsure_first: bool
    ) -> Iterable[_Outcome]:
        """Each of the `sources` with its prediction or error."""
        pairs = zip(sources, self.predictions(sources, unknown), strict=True)
        return _by_worth(pairs, self.plan) if unsure_first else pairs

    def predictions(
        self, sources: Sequence[tuple[str, Source]], unknown: bool = False
    ) -> Iterator[Prediction | VideoError]:
        if unknown and not self.calibration and not self.gives_timelines:
            raise ActrecError("This run cannot tell unknown videos. Train it again, into a new --out.")
        names = iter(name for name, _ in sources)
        for found in self.answers([source for _, source in sources]):
            if isinstance(found, VideoError):
                yield VideoError(f"{next(names)}: {found}")
            else:
                yield from self.predictions_of(names, found, unknown)

    def predictions_of(
        self, names: Iterator[str], found: Answers, unknown: bool = False
    ) -> Iterator[Prediction]:
        """Each row takes the next name."""
        novelties = self.calibration.novelty(found.embeddings).tolist() if self.calibration else repeat(None)
        for shares, name, novelty in zip(found.probabilities.tolist(), names, novelties, strict=False):
            scores = dict(sorted(zip(self.classes, shares, strict=True), key=lambda pair: -pair[1]))
            is_unknown = None if novelty is None else novelty > 0
            label = UNKNOWN if unknown and is_unknown else next(iter(scores))
            yield Prediction(video=name, label=label, scores=scores, unknown=is_unknown, novelty=novelty)

    def timeline(self, video: str | Path, window: float | None = None) -> Timeline:
        """Find the actions in a recording. A run of clips labels each `window` seconds as one."""
        return _only(self.timelines([(str(video), Path(video))], window))

    def sources(self, given: Iterable[str | Path | np.ndarray]) -> list[tuple[str, Source]]:
        """The videos that these files, folders, stores and arrays hold, with their names."""
        return [
            named
            for item in given
            for named in (
                sources_of(item, self.plan) if isinstance(item, str | PathLike) else [self._frames(item)]
            )
        ]

    def timelines(
        self, sources: Iterable[tuple[str, Source]], window: float | None = None
    ) -> Iterator[Timeline | VideoError]:
        """Yield the timeline of each of the `sources`, or the error that it met."""
        if window is None and not self.gives_timelines:
            raise ActrecError("This run was trained on clips, so a timeline needs --window SECONDS.")
        if window is not None and self.gives_timelines:
            log.warning("This run has steps of its own: --window does not apply.")
        for name, source in sources:
            try:
                yield self._timeline(name, source, window)
            except VideoError as error:
                yield VideoError(f"{name}: {error}")

    def _timeline(self, name: str, source: Source, window: float | None) -> Timeline:
        if isinstance(source, VideoError):
            raise source
        if not isinstance(source, Stored):
            return timeline_of(
                self, name, source if isinstance(source, Video) else Video(source, self.source_fps), window
            )
        if not isinstance(self.model, TimelineNetwork):
            raise ActrecError(NEEDS_VIDEOS)
        facts = source.store.facts(name)
        recording = StoredRecording(source.streams, source.content_hash, facts.seconds if facts else None)
        return recording.timeline(self.model, name)

    def probabilities(self, videos: Sequence[Video]) -> Iterator[np.ndarray | VideoError]:
        """Each video's, in the order of `classes`."""
        for found in self.answers(videos):
            yield found if isinstance(found, VideoError) else found.probabilities[0]

    def answers(self, sources: Sequence[Source]) -> Iterator[Answers | VideoError]:
        """In order: for one video at a time, or for several of a store."""
        with reusing_memory() if len(sources) > 1 else nullcontext():
            for inputs in self._inputs(self.preprocessor, sources):
                yield inputs if isinstance(inputs, VideoError) else answers(self.model, inputs, self.hardware)

    def _inputs(self, preprocessor: Preprocessor, sources: Sequence[Source]) -> Iterator[Inputs | VideoError]:
        for _, run in groupby(sources, lambda s: (type(s), s.streams if isinstance(s, Stored) else None)):
            own: list[Any] = list(run)
            if isinstance(own[0], VideoError):
                yield from own
            elif isinstance(own[0], Stored):
                examples = [Example("", "", "", stored.content_hash) for stored in own]
                videos = StoredVideos(own[0].streams, examples, [""], self.hardware)
                yield from videos.batches(in_order(videos))
            else:
                yield from preprocessor.inputs(
                    [s if isinstance(s, Video) else self.video(s) for s in own], self.pool
                )


def _by_worth(outcomes: Iterable[_Outcome], plan: Plan[Any]) -> list[_Outcome]:
    """Errors, then videos by the margin between their two likeliest classes, then those already learnt."""
    learnt = {without_reading(video.content_hash) for video in (plan.train | plan.val).values()}

    def worth(pair: _Outcome) -> tuple[bool, float]:
        (_, source), outcome = pair
        if isinstance(outcome, VideoError):
            return False, -1
        first, second, *_ = outcome.scores.values()
        return is_among(source, learnt), first - second

    return sorted(outcomes, key=worth)


def _only[Result](outcomes: Iterable[Result | VideoError]) -> Result:
    (outcome,) = outcomes
    if isinstance(outcome, VideoError):
        raise outcome
    return outcome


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
