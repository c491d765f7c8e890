"""The task of classifying clips: its scores, its calibration and its report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from actrec.datasets import Example, Split, cluster_numbers, unlearnable
from actrec.report.run_page import write_run_report
from actrec.report.tables import write_csv
from actrec.training.calibration import Calibration, fit_temperature, tempered
from actrec.training.job import TrainingJob
from actrec.training.metrics import Metrics, Scores, class_numbers, score
from actrec.training.novelty import Prototypes, unusual_distance
from actrec.training.plan import Plan
from actrec.training.review import cross_predicted, review_rows, suspects
from actrec.training.ridge import MOST_VIDEOS, evenly_spaced
from actrec.training.scoring import Videos, answer_all
from actrec.training.stills import still_frame_top1
from actrec.training.tasks import Task

_MOST_DECODED = 512
_MOST_SUSPECTS = 20


class ClipTask(Task[Videos, Scores]):
    metrics = Metrics[Scores]

    def __init__(
        self,
        job: TrainingJob,
        parts: Split,
        load: Callable[[Sequence[Example]], Videos],
        usual_temperature: float | None = None,
    ) -> None:
        self._job, self._parts, self._load, self._usual = job, parts, load, usual_temperature

    def label(self, example: Example) -> str:
        return example.label

    def counts(self, examples: Sequence[Example]) -> Counter[str]:
        return Counter(example.label for example in examples)

    def score(self, model: nn.Module, data: Videos, examples: Sequence[Example]) -> Scores:
        shares = answer_all(model, data, self._job.hardware).probabilities
        self._job.held_out.update(zip(data.ids, shares, strict=True))
        return self._scores(examples)

    def pooled(self, folds: Sequence[Scores], examples: Sequence[Example]) -> Scores:
        return self._scores(examples)

    def _shares(self, examples: Sequence[Example]) -> np.ndarray:
        return np.stack([self._job.held_out[example.id] for example in examples])

    def _labels(self, examples: Sequence[Example]) -> np.ndarray:
        return class_numbers(examples, self._parts.classes)

    def _scores(self, examples: Sequence[Example]) -> Scores:
        ids = [example.id for example in examples]
        return score(self._shares(examples), self._labels(examples), ids, cluster_numbers(examples))

    def still_frame(self, train: Sequence[Example], scored: Sequence[Example]) -> float | None:
        job = self._job
        return job.hardware.ranks.once(lambda: still_frame_top1(job, train, scored, self._parts.classes))

    def calibrate(self, model: nn.Module, metrics: Metrics[Scores]) -> Metrics[Scores]:
        job, parts = self._job, self._parts
        folded, seen = [e for fold in parts.folds for e in fold.test], parts.train + parts.val
        held, alone = [*folded, *parts.val], set(unlearnable((f.train, f.test) for f in parts.folds))
        fair = [example for example in folded or parts.val if example not in alone]
        temperature = fit_temperature(self._shares(fair), self._labels(fair), self._usual) if fair else None
        if temperature:
            job.held_out.update(
                zip((e.id for e in held), tempered(self._shares(held), temperature), strict=True)
            )
            rescored: dict[str, Any] = {"val": self._scores(parts.val)} if parts.val else {}
            rescored |= {metrics.folds.pooled_as: self._scores(folded)} if metrics.folds else {}
            metrics = replace(
                metrics, **rescored, training=replace(metrics.training, temperature=temperature)
            )
        if not job.streams:  # Decoding is slow, and an end-to-end model has learnt its videos by heart.
            seen = tuple(
                part[n]
                for part in (parts.train, parts.val)
                if part
                for n in evenly_spaced(len(part), _MOST_DECODED)
            )
        embeddings = answer_all(model, self._load(seen), job.hardware).embeddings

        def write() -> Metrics[Scores]:
            judged = cross_predicted(seen, embeddings, parts.classes) if job.streams else {}
            for example in fair if folded or not judged else ():
                judged[example.id] = (
                    job.held_out[example.id] + judged.get(example.id, job.held_out[example.id])
                ) / 2
            ranked = suspects(parts.train + parts.val, judged, parts.classes)
            if not job.run.metrics.exists():  # Or a second copy of the command has finished first.
                self._calibration(temperature or 1, seen, embeddings).write(job.run.calibration)
                write_csv(job.run.review, review_rows(parts, ranked, job.videos.fingerprints))
            return replace(
                metrics, suspects=tuple(s for s in ranked[:_MOST_SUSPECTS] if s.suggested != s.label)
            )

        return job.hardware.ranks.once(write)

    def _calibration(
        self, temperature: float, seen: Sequence[Example], embeddings: np.ndarray
    ) -> Calibration:
        placed = {example.id: example for fold in self._parts.folds for example in fold.test}
        kept = evenly_spaced(len(seen), MOST_VIDEOS)
        rows, examples = embeddings[kept], [placed.get(seen[row].id, seen[row]) for row in kept.tolist()]
        labels = self._labels(examples)
        threshold = unusual_distance(rows, labels, examples, self._job.held_out)
        return Calibration(
            temperature=temperature, prototypes=Prototypes.fit(rows, labels), threshold=threshold
        )

    def report(self, plan: Plan[Any], metrics: Metrics[Scores]) -> None:
        parts, sets = self._parts, defaultdict[str, list[Example]](list)
        for example in parts.train + parts.val + parts.test:
            sets[example.copy_of or example.content_hash].append(example)
        copies = sorted(
            (own for own in sets.values() if len(own) > 1), key=lambda own: -len({e.label for e in own})
        )
        write_run_report(self._job.run.report, plan, metrics, copies, self._job.videos.thumbnails)
