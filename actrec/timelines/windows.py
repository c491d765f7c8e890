"""A long recording as windows, and their predictions as labelled spans."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from actrec.errors import ActrecError, VideoError

_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 0.1, 86_400


@dataclass(frozen=True, kw_only=True)
class LabelledSpan:
    """Times are in seconds. Where a stretch cannot be read, `error` stands in for the rest."""

    start: float
    end: float
    label: str | None = None
    probability: float | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Timeline:
    video: str
    spans: list[LabelledSpan]


def windows(start_ms: int, duration_s: float, window_s: float) -> list[tuple[int, int]]:
    """Each window's start and end in milliseconds. A rest of under half a window joins the last one."""
    if not _SHORTEST_WINDOW_S <= window_s <= _LONGEST_WINDOW_S:
        raise ActrecError(
            f"The window is {window_s}. Give {_SHORTEST_WINDOW_S} to {_LONGEST_WINDOW_S} seconds."
        )
    starts = [round(1000 * window_s * number) for number in range(max(1, round(duration_s / window_s)))]
    return list(pairwise(start_ms + edge for edge in [*starts, max(1, round(1000 * duration_s))]))


def join(
    edges: Sequence[tuple[int, int]], outcomes: Iterable[np.ndarray | VideoError], classes: Sequence[str]
) -> list[LabelledSpan]:
    """Neighbours with one label become one span, with the mean of their probabilities."""
    verdicts = (
        (None, str(outcome), 0.0)
        if isinstance(outcome, VideoError)
        else (classes[int(outcome.argmax())], None, float(outcome.max()))
        for outcome in outcomes
    )
    spans = []
    for (label, error), run in groupby(zip(edges, verdicts, strict=True), lambda pair: pair[1][:2]):
        times, shares = zip(*((window, verdict[2]) for window, verdict in run), strict=True)
        mean = None if error else sum(shares) / len(shares)
        spans.append(
            LabelledSpan(
                start=times[0][0] / 1000, end=times[-1][1] / 1000, label=label, probability=mean, error=error
            )
        )
    return spans
