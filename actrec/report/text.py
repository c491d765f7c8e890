"""The text that commands print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.filesize import decimal

from actrec.runtime.progress import clock

if TYPE_CHECKING:
    from actrec.extract.job import Extraction
    from actrec.features.inspection import StoreSummary
    from actrec.inference.evaluation import Evaluation
    from actrec.training.metrics import Metrics

NO_VALIDATION = "no videos were held out for it"


def extraction_lines(result: Extraction) -> Iterator[str]:
    rate = f" ({result.extracted / result.seconds:.1f} videos/s)" if result.extracted else ""
    yield (
        f"{' + '.join(result.streams)}: {result.extracted} extracted, {result.up_to_date} up to date, "
        f"{len(result.failures)} failed, in {clock(result.seconds)}{rate}"
    )
    yield from result.notes


def store_lines(summary: StoreSummary) -> Iterator[str]:
    yield f"{summary.videos} videos"
    for stream in summary.streams:
        facts = [stream.spec.kind, "x".join(map(str, stream.spec.shape)), f"{stream.videos} videos"]
        counts = {"missing": stream.missing, "hidden": stream.hidden_rows}
        facts += [f"{count} {state}" for state, count in counts.items() if count]
        facts += [f"{count} in {precision}" for precision, count in stream.precisions.items()]
        facts.append(decimal(stream.bytes))
        if stream.latest:
            facts.append("latest")
        yield f"{stream.name}: {', '.join(facts)}"
    if summary.without_thumbnails:
        yield f"{summary.without_thumbnails} videos have no thumbnails. `actrec extract` adds them."
    yield from (f"Failed: {name}: {cause}" for name, cause in summary.failures.items())
    for name, count in summary.damaged_frames.items():
        yield f"Decoded past {count} damaged frames: {name}"
    yield from summary.damage


def training_lines(metrics: Metrics) -> Iterator[str]:
    then = ", which were then trained on too" if metrics.training.refitted else ""
    yield f"Validation: {metrics.val or NO_VALIDATION}{then}"
    yield f"Test: {metrics.test or 'not scored'}"
    yield from caveats(metrics)


def caveats(metrics: Metrics) -> Iterator[str]:
    """What a reader of the score has to know."""
    if not metrics.test and not metrics.val:
        yield "There is no score: the labels give no test videos, or too few groups to hold any out."
    if metrics.missing_videos:
        yield f"{len(metrics.missing_videos)} videos were missing or unreadable; metrics.json lists them."
    if (scores := metrics.test or metrics.val) and scores.near_chance:
        yield "This is within noise of chance. Try more videos, a lower --lr or the default recipe."
    yield from split_caveats(metrics)


def split_caveats(metrics: Metrics) -> Iterator[str]:
    """Those that hold for every model on the same split."""
    if names := metrics.untested_classes:
        yield f"The test score says nothing of these classes, which have no test video: {', '.join(names)}."
    yield from _leaks(metrics)
    yield from metrics.notes


def evaluation_lines(result: Evaluation) -> Iterator[str]:
    yield f"Test: {result}"
    width = max(map(len, result.classes))
    for index, (name, row) in enumerate(zip(result.classes, result.confusion, strict=True)):
        if sum(row):
            yield f"  {name:<{width}}  {row[index]}/{sum(row)}"
    if result.left_out_as_trained_on:
        yield f"Left out {result.left_out_as_trained_on} videos that the run was trained on, or their copies."
    if count := result.named_like_training_videos:
        yield f"{count} videos have a training video's name but other bytes, and were scored as new."
    if names := [name for name, row in zip(result.classes, result.confusion, strict=True) if not sum(row)]:
        yield f"The score says nothing of these classes, which have no test video: {', '.join(names)}."
    yield from _leaks(result)
    yield from result.notes
    yield from (f"Not scored: {name}: {cause}" for name, cause in result.failures.items())


def _leaks(result: Metrics | Evaluation) -> Iterator[str]:
    if count := result.duplicates_across_split:
        yield f"{count} test videos of the given split are copies of training videos."
    if count := result.shared_groups_across_split:
        yield f"{count} groups of the given split have both training and test videos."
