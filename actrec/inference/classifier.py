"""A trained run, ready for raw video."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from actrec.densenet3d.clips import scoring_inputs
from actrec.densenet3d.network import ClipClassifier, ClipConfig
from actrec.errors import ActrecError, VideoError
from actrec.extract.backbones.catalogue import find_backbone
from actrec.extract.encoder import Encoder
from actrec.extract.pipeline import encode_videos
from actrec.runtime.hardware import Hardware, choose_hardware, seeded
from actrec.runtime.memory import reusing_memory
from actrec.runtime.progress import progress
from actrec.segments import Span, given_rate
from actrec.seqmodels.models import SeqConfig, SequenceClassifier
from actrec.timelines.windows import Timeline, join, windows
from actrec.training.plan import Plan
from actrec.training.runs import PLAN, Run
from actrec.training.scoring import Inputs, probabilities
from actrec.training.stored import as_inputs
from actrec.video import DecodePool, Video, duration_s, require_rate, split_path


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`scores` gives every class's probability, the highest first."""

    video: str
    label: str
    scores: dict[str, float]


def untrained_model(plan: Plan[SeqConfig | ClipConfig]) -> ClipClassifier | SequenceClassifier:
    if isinstance(plan.config, ClipConfig):
        return ClipClassifier(plan.config, len(plan.classes))
    return SequenceClassifier.for_streams(plan.config, plan.streams, len(plan.classes))


class Classifier:
    def __init__(
        self, run: Run, hardware: Hardware, workers: int | None = None, source_fps: float | None = None
    ) -> None:
        require_rate("--source-fps", source_fps)
        self.run, self.hardware, self.source_fps = run, hardware, source_fps
        self.plan = plan = run.read_plan(Plan[SeqConfig | ClipConfig])
        self.classes = plan.classes
        try:
            with torch.device("meta"):  # No memory is spent on sizes that the weights do not bear out.
                outline = untrained_model(plan)
        except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
            raise ActrecError(
                f"{run.folder / PLAN} describes no model ({error}). Restore the run."
            ) from error
        state = run.read_weights(outline)
        with seeded(hardware, 0):
            self.model = untrained_model(plan)
        self.model.load_state_dict(state)
        self.model.to(hardware.device).eval()
        # Starting a worker takes longer than a small prediction, so they stay for as long as this object.
        self.pool = DecodePool(hardware.decode_workers(workers))
        weakref.finalize(self, self.pool.close)

    def video(self, path: str | Path, source_fps: float | None = None) -> Video:
        """A whole clip with no rate is read at the one that the run's own videos were given."""
        trained_at = None if split_path(Path(path))[1] else self._trained_rate
        return Video(Path(path), source_fps or self.source_fps or trained_at)

    @cached_property
    def _trained_rate(self) -> float | None:
        rates = {given_rate(video.content_hash) for video in self.plan.train.values()} - {None}
        return rates.pop() if len(rates) == 1 else None

    def predict(self, video: str | Path) -> Prediction:
        """Raises `VideoError` for a video that cannot be read."""
        (outcome,) = self.predict_all([video])
        if isinstance(outcome, VideoError):
            raise outcome
        return outcome

    def predict_all(self, videos: Iterable[str | Path]) -> Iterator[Prediction | VideoError]:
        """Yield each video's prediction, or the error that it met, in order."""
        names = [str(video) for video in videos]
        for name, outcome in zip(
            names, self.probabilities([self.video(name) for name in names]), strict=True
        ):
            if isinstance(outcome, VideoError):
                yield VideoError(f"{name}: {outcome}")
            else:
                ranking = np.argsort(-outcome, kind="stable")
                scores = {self.classes[index]: float(outcome[index]) for index in ranking}
                yield Prediction(video=name, label=self.classes[ranking[0]], scores=scores)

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
            for inputs in self._inputs(videos):
                if isinstance(inputs, VideoError):
                    yield inputs
                else:
                    yield probabilities(self.model, inputs, self.hardware)[0]

    def _inputs(self, videos: Sequence[Video]) -> Iterator[Inputs | VideoError]:
        if isinstance(self.plan.config, ClipConfig):
            yield from scoring_inputs(videos, self.plan.config, self.pool, self.hardware)
            return
        for outcome in encode_videos(
            [(video, self.encoders) for video in videos], self.pool, self.hardware, None
        ):
            if isinstance(outcome, VideoError):
                yield outcome
            else:
                rows = {e.spec.kind: torch.from_numpy(row[None]) for e, row in outcome.features.items()}
                yield as_inputs({kind: self.hardware.send(row) for kind, row in rows.items()})

    @cached_property
    def encoders(self) -> list[Encoder]:
        encoders = []
        for spec in self.plan.streams:
            kept, backbone = self.run.backbone_weights(spec), find_backbone(spec.name, spec.kind).at(spec.fps)
            if kept.exists() or backbone.source:
                encoders.append(Encoder(backbone, kept if kept.exists() else None, self.hardware))
            if not encoders or encoders[-1].spec != spec:
                raise ActrecError(
                    f"The run was trained on other {spec.name} weights than are at hand. "
                    f"Copy the file with SHA-256 {spec.weights_sha256} to {kept}."
                )
        return encoders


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
