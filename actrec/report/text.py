"""The text that commands print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.filesize import decimal

from actrec.progress import clock

if TYPE_CHECKING:
    from actrec.evaluation import Evaluation
    from actrec.extract.job import Extraction
    from actrec.features.inspection import StoreSummary
    from actrec.training.metrics import Metrics


def extraction_lines(result: Extraction) -> Iterator[str]:
    rate = f" ({result.extracted / result.seconds:.1f} videos/s)" if result.extracted else ""
    yield (
        f"{' + '.join(result.streams)}: {result.extracted} extracted, {result.up_to_date} up to date, "
        f"{len(result.failures)} failed, in {clock(result.seconds)}{rate}"
    )


def store_lines(summary: StoreSummary) -> Iterator[str]:
    yield f"{summary.videos} videos"
    for stream in summary.streams:
        facts = [stream.spec.kind, "x".join(map(str, stream.spec.shape)), f"{stream.videos} videos"]
        facts += [f"{stream.missing} missing"] * bool(stream.missing)
        facts += [f"{stream.hidden_rows} hidden"] * bool(stream.hidden_rows)
        facts += [decimal(stream.bytes)] + ["latest"] * stream.latest
        yield f"{stream.name}: {', '.join(facts)}"
    yield from (f"Failed: {name}: {cause}" for name, cause in summary.failures.items())
    yield from (
        f"Decoded past {count} damaged frames: {name}" for name, count in summary.damaged_frames.items()
    )
    yield from summary.damage


def training_lines(metrics: Metrics) -> Iterator[str]:
    then = ", which were then trained on too" * metrics.training.refitted
    yield f"Validation: {metrics.val or 'too few groups to hold any out'}{then}"
    yield f"Test: {metrics.test or 'not scored'}"
    if metrics.missing_videos:
        yield f"{len(metrics.missing_videos)} videos were missing or unreadable; metrics.json lists them."
    yield from _duplicates(metrics.duplicates_across_split)
    if (scores := metrics.test or metrics.val) and scores.near_chance:
        yield "This is within noise of chance. Try more videos, a lower --lr or the default recipe."


def evaluation_lines(result: Evaluation) -> Iterator[str]:
    yield f"Test: {result}"
    width = max(map(len, result.classes))
    for index, (name, row) in enumerate(zip(result.classes, result.confusion, strict=True)):
        if sum(row):
            yield f"  {name:<{width}}  {row[index]}/{sum(row)}"
    if result.left_out_as_trained_on:
        yield f"Left out {result.left_out_as_trained_on} videos that the run was trained on."
    if count := result.named_like_training_videos:
        yield f"{count} videos have a training video's name but other bytes, and were scored as new."
    yield from _duplicates(result.duplicates_across_split)
    yield from (f"Not scored: {name}: {cause}" for name, cause in result.failures.items())


def _duplicates(count: int) -> Iterator[str]:
    if count:
        yield f"{count} test videos of the given split are copies of training videos."
