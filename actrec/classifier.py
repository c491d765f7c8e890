"""A trained run, ready for raw video."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from actrec.densenet3d.clips import scoring_inputs
from actrec.densenet3d.network import ClipClassifier, ClipConfig
from actrec.errors import ActrecError, VideoError
from actrec.extract.backbones import find_backbone
from actrec.extract.encoder import Encoder
from actrec.extract.pipeline import encode_videos
from actrec.hardware import Hardware, choose_hardware
from actrec.seqmodels.data import as_inputs
from actrec.seqmodels.models import SeqConfig, SequenceClassifier
from actrec.training.loop import Inputs, probabilities, seeded
from actrec.training.runs import Plan, Run
from actrec.video import DecodePool


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """`scores` gives every class's probability, the highest first."""

    video: str
    label: str
    scores: dict[str, float]


class Classifier:
    def __init__(self, run: Run, hardware: Hardware, workers: int | None = None) -> None:
        self.run, self.hardware = run, hardware
        self.plan = plan = run.read_plan(Plan[SeqConfig | ClipConfig])
        self.classes = plan.classes
        with seeded(hardware, 0):
            self.model = (
                ClipClassifier(plan.config, len(plan.classes))
                if isinstance(plan.config, ClipConfig)
                else SequenceClassifier.for_streams(plan.config, plan.streams, len(plan.classes))
            )
        run.load_weights(self.model)
        self.model.to(hardware.device).eval()
        self._workers = hardware.decode_workers(workers)

    def predict(self, video: str | Path) -> Prediction:
        """Raises `VideoError` for a video that cannot be read."""
        (outcome,) = self.predict_all([video])
        if isinstance(outcome, VideoError):
            raise outcome
        return outcome

    def predict_all(self, videos: Iterable[str | Path]) -> Iterator[Prediction | VideoError]:
        """Yield each video's prediction, or the error that it met, in order."""
        names = [str(video) for video in videos]
        for name, outcome in zip(names, self.probabilities([Path(name) for name in names]), strict=True):
            if isinstance(outcome, VideoError):
                yield VideoError(f"{name}: {outcome}")
            else:
                ranking = np.argsort(-outcome, kind="stable")
                scores = {self.classes[index]: float(outcome[index]) for index in ranking}
                yield Prediction(video=name, label=self.classes[ranking[0]], scores=scores)

    def probabilities(self, paths: Sequence[Path]) -> Iterator[np.ndarray | VideoError]:
        """Like `predict_all`, with arrays in the order of `classes`."""
        with DecodePool(self._workers) as pool:
            for inputs in self._inputs(paths, pool):
                if isinstance(inputs, VideoError):
                    yield inputs
                else:
                    yield probabilities(self.model, inputs, self.hardware)[0]

    def _inputs(self, paths: Sequence[Path], pool: DecodePool) -> Iterator[Inputs | VideoError]:
        if isinstance(self.plan.config, ClipConfig):
            yield from scoring_inputs(paths, self.plan.config, pool, self.hardware)
            return
        for outcome in encode_videos([(path, self._encoders) for path in paths], pool, self.hardware, None):
            if isinstance(outcome, VideoError):
                yield outcome
            else:
                rows = {e.spec.kind: torch.from_numpy(row[None]) for e, row in outcome.features.items()}
                yield as_inputs({kind: self.hardware.send(row) for kind, row in rows.items()})

    @cached_property
    def _encoders(self) -> list[Encoder]:
        encoders = []
        for spec in self.plan.streams:
            kept, backbone = self.run.backbone_weights(spec), find_backbone(spec.name, spec.kind)
            if kept.exists() or backbone.source:
                encoders.append(Encoder(backbone, kept if kept.exists() else None, self.hardware))
            if not encoders or encoders[-1].spec != spec:
                raise ActrecError(
                    f"The run was trained on other {spec.name} weights than are at hand. "
                    f"Copy the file with SHA-256 {spec.weights_sha256} to {kept}."
                )
        return encoders


def load(
    run: str | Path, *, device: str = "auto", precision: str = "auto", workers: int | None = None
) -> Classifier:
    """Open a finished run."""
    return Classifier(Run(run), choose_hardware(device, precision), workers)
