"""Labels that may be wrong, and a label table that lists them first."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from actrec.datasets import Example, Split, fold_masks, source_of
from actrec.datasets.formats.rows import NO_GROUP
from actrec.segments import recording_of, span_of
from actrec.training.calibration import fit_temperature, tempered
from actrec.training.metrics import Suspect, class_numbers
from actrec.training.ridge import MOST_VIDEOS, evenly_spaced, ridge_scores, unit_rows

_FOLDS = 5
_PENALTY = 2.0  # Strong, as some labels are wrong.


def cross_predicted(
    examples: Sequence[Example], embeddings: np.ndarray, classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """Each video's probabilities by a ridge regression that has seen neither it nor its group."""
    labels, rows = class_numbers(examples, classes), unit_rows(embeddings, embeddings.mean(0))
    scores, (folds, learnable) = np.zeros((len(examples), len(classes))), fold_masks(examples, _FOLDS)
    if not (fair := np.flatnonzero(learnable).tolist()):
        return {}
    for own in folds:
        rest = np.flatnonzero(~own)[evenly_spaced(len(own) - own.sum(), MOST_VIDEOS)]
        scores[own] = ridge_scores(rows[rest], labels[rest], rows[own], len(classes), _PENALTY)
    shares = tempered(np.exp(scores[fair]), 0.1)
    shares = tempered(shares, fit_temperature(shares, labels[fair]))
    return {examples[row].id: own for row, own in zip(fair, shares, strict=True)}


def suspects(
    examples: Sequence[Example], held_out: dict[str, np.ndarray], classes: Sequence[str]
) -> list[Suspect]:
    """Those with `held_out` probabilities, the most suspect first."""
    found, judged = [], [example for example in examples if example.id in held_out]
    for example, label in zip(judged, class_numbers(judged, classes), strict=True):
        shares = held_out[example.id]
        suggested, suspicion = classes[int(shares.argmax())], round(1 - float(shares[label]), 4)
        found.append(Suspect(video=example.id, label=example.label, suggested=suggested, suspicion=suspicion))
    return sorted(found, key=lambda suspect: -suspect.suspicion)


def review_rows(parts: Split, ranked: Sequence[Suspect], pictured: Collection[str]) -> Iterator[list[object]]:
    """With the labels' own groups and parts, so that it gives the same split."""
    examples = {example.id: example for example in parts.train + parts.val + parts.test}
    given = {"val": parts.val * parts.val_is_given, "test": parts.test * parts.test_is_given}
    sides = {example.id: side for side, own in given.items() for example in own}
    verdicts = {suspect.video: suspect for suspect in ranked}
    groups = {
        name: e.group
        for name, e in examples.items()
        # Only a video with no group has a look, and then only if it has thumbnails.
        if e.look is None and e.group not in (source_of(name), name not in pictured and recording_of(name))
    }
    shown = {
        "start": any(map(span_of, examples)),
        "end": any(map(span_of, examples)),
        "group": bool(groups),
        "split": parts.val_is_given or parts.test_is_given,
    }
    header = ["path", "label", "suggested", "suspicion", "copy_of", *(name for name in shown if shown[name])]
    yield [*header]
    for name in verdicts | examples:
        example, verdict = examples[name], verdicts.get(name)
        start, end = (None if ms is None else ms / 1000 for ms in span_of(name) or (None, None))
        row = {
            "path": recording_of(name),
            "label": example.label,
            "suggested": verdict and verdict.suggested,
            "suspicion": verdict and verdict.suspicion,
            "copy_of": example.copy_of,
            "start": start,
            "end": end,
            "group": groups.get(name, NO_GROUP),
            "split": sides.get(name, "train"),
        }
        yield [row[column] for column in header]
