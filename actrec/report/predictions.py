"""What `predict` prints, in each format. In CSV and in subtitles, a name stays text."""

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

from actrec.files import to_json
from actrec.report.tables import csv_line

if TYPE_CHECKING:
    from actrec.inference.classifier import Prediction
    from actrec.timelines.windows import Timeline


def heading(form: str, *, timeline: bool) -> Iterator[str]:
    if form == "csv":
        yield csv_line(["path", *(["start", "end"] if timeline else []), "label", "probability"])
    elif form == "vtt":
        yield "WEBVTT"


def prediction_line(prediction: Prediction, form: str = "text") -> str:
    if form == "json":
        return to_json(prediction)
    if form == "csv":
        return csv_line([prediction.video, prediction.label, round(prediction.scores[prediction.label], 4)])
    best = ", ".join(f"{name} {share:.0%}" for name, share in list(prediction.scores.items())[:3])
    return f"{prediction.video}: {prediction.label} ({best})"


def timeline_lines(timeline: Timeline, form: str) -> Iterator[str]:
    if form == "json":
        yield to_json(timeline)
        return
    if form == "text":
        yield timeline.video
    for span in timeline.spans:
        if span.label is None or span.probability is None:
            continue
        start, end = _timestamp(span.start), _timestamp(span.end)
        if form == "csv":
            yield csv_line([timeline.video, span.start, span.end, span.label, round(span.probability, 4)])
        elif form == "vtt":
            yield from ("", f"{start} --> {end}", html.escape(" ".join(span.label.split()), quote=False))
        else:
            yield f"  {start}  {end}  {span.label} ({span.probability:.0%})"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
