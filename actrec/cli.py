"""The command line: options to one call, a result to text, an error to one line."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

import actrec
from actrec.errors import ActrecError, VideoError, is_out_of_memory
from actrec.report import text
from actrec.runtime.memory import allow_malloc_tuning

type _Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ActrecError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise click.ClickException(
                    "Out of memory. Lower --batch-size, --size or --hidden."
                ) from error
            raise


def _choice(flag: str, *values: str, help: str, default: bool = True) -> _Decorator:
    """An option with a few values, of which the first is the default."""
    kind = click.Choice(values, case_sensitive=False)
    return click.option(flag, type=kind, default=values[0] if default else None, help=help)


def _together(*options: _Decorator) -> _Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_hardware = _together(
    click.option(
        "--device", default="auto", help="cpu, cuda, cuda:N or mps. auto takes a GPU if there is one."
    ),
    _choice("--precision", "auto", "fp32", "bf16", "fp16", help="auto takes what is quick on the hardware."),
)
_workers = click.option("--workers", type=click.IntRange(min=0), help="Decoding processes.")
_source_fps = click.option(
    "--source-fps",
    type=float,
    metavar="N",
    help="The frame rate of videos that state none, such as folders of frames.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_window = click.option(
    "--window",
    type=float,
    metavar="SECONDS",
    help="Make a run of clips give timelines, from windows of this length.",
)
_folds = click.option(
    "--folds", type=click.IntRange(min=2), metavar="K", help="Cross-validate, scoring each video once."
)
_allow_missing = click.option(
    "--allow-missing", is_flag=True, help="Go on without absent or unreadable videos."
)
_columns = click.option(
    "--columns",
    metavar="ROLE=NAME,...",
    help="What the labels leave open: the column for path, label, start, end, duration, group or split; "
    "unit=s, ms, min or frames; fps=N; point=SECONDS.",
)
_labels = _together(
    click.option(
        "--labels",
        type=_PATH,
        help="A table, a tool's export, or a folder of them. Without it, the folders are the classes.",
    ),
    _columns,
    _allow_missing,
)
_training = _together(
    click.option("--out", type=_PATH, required=True, help="The folder to fill. The same command resumes it."),
    _labels,
    click.option("--epochs", type=_COUNT, help="By default the recipe decides."),
    click.option("--lr", type=click.FloatRange(min=0, min_open=True), help="The peak learning rate."),
    click.option("--batch-size", type=_COUNT, help="Videos a step."),
    click.option("--test/--no-test", default=True, help="Score the test videos at the end. Tune without."),
    _hardware,
)
_recipe = _choice("--recipe", "default", "paper", help="paper is the paper's training, to the letter.")
_split = click.option(
    "--split", type=_COUNT, default=1, help="Which official split, or which of actrec's own."
)
_one_run = _together(
    click.option("--seed", type=click.IntRange(min=0), default=0, help="It does not change the split."),
    _training,
)
_streams = _together(
    click.option(
        "--appearance", metavar="NAME", help="A stream, or none. By default the latest extraction's."
    ),
    click.option("--motion", metavar="NAME,...", help="The same, for any number of vector streams."),
)
_sequences = _together(_streams, click.option("--hidden", type=_COUNT, help="The width of the LSTM states."))
_networks = _together(
    click.option(
        "--growth",
        type=click.Choice([12, 24, 32]),
        help="32 from ImageNet, else 24. 12 and 24 mean --init none.",
    ),
    _choice(
        "--init",
        "imagenet",
        "none",
        default=False,
        help="imagenet, unless --growth or --recipe rules it out.",
    ),
)


def _speaks() -> bool:
    """Under torchrun, the first rank speaks for all."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)


def _as_json(result: object) -> str:
    from actrec.files import to_json

    return to_json(result)


@click.group(cls=_Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="actrec")
def main() -> None:
    """Turn a folder of labelled videos into an action classifier."""
    # Huge pages spare large tensors most of their page faults. torch reads this once, as it starts.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    allow_malloc_tuning()
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Redirected, it would take Windows' code page.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    if _speaks():
        actrec.show_progress()


@main.command()
@click.option("--out", type=_PATH, default="actrec-demo", help="Where the videos, store and run go.")
@click.option(
    "--clips", type=click.IntRange(min=5), help="Clips of each class (20), or recordings of a minute (10)."
)
@click.option("--timeline", is_flag=True, help="Draw uncut recordings, and find the actions in one.")
@_hardware
def demo(timeline: bool, **options: Any) -> None:
    """Draw stick-figure actions, train on them and predict one."""
    from actrec.demo import clips_demo, timeline_demo

    _print((timeline_demo if timeline else clips_demo)(**options))


@main.command()
@click.argument("source", type=_PATH)
@click.option(
    "--videos", type=_PATH, metavar="DIR", help="Match the names to these videos, and check the times."
)
@_columns
@_source_fps
def labels(**options: Any) -> None:
    """Print the labels in SOURCE as a plain table, and say how they were read."""
    from actrec.preview import summary_lines, table_lines

    table = actrec.read_labels(**options)
    sys.stdout.writelines(f"{line}\n" for line in table_lines(table.rows))
    sys.stdout.flush()
    for line in summary_lines(table):
        click.echo(line, err=True)
    raise SystemExit(int(bool(table.problems)))


@main.command()
@click.argument("videos", type=_PATH)
@click.option("--out", type=_PATH, required=True, help="The store's folder.")
@_choice(
    "--preset",
    "balanced",
    "fast",
    "accurate",
    "paper",
    default=False,
    help="By default a store keeps its backbones, and a new one is balanced: X-CLIP and a small V-JEPA 2. "
    "fast is X-CLIP alone, accurate has V-JEPA 2 at full size, and paper is resnet152 + resnext101.",
)
@click.option(
    "--appearance",
    metavar="NAME",
    help="xclip-cube, vjepa2-128-cube, vjepa2-256-cube, resnet50, resnet101, resnet152, googlenet, vgg16, "
    "dinov2-small, timm:NAME or none.",
)
@click.option(
    "--motion",
    metavar="NAME,...",
    help="Any of xclip-8f, vjepa2-128, vjepa2-256, xclip, resnext101, resnext101-64f, r2plus1d_18; or none.",
)
@click.option("--appearance-weights", type=_PATH, help="A safetensors file or a PyTorch state dict.")
@click.option("--motion-weights", type=_PATH, help="The same, for the motion backbone.")
@click.option("--labels", type=_PATH, help="Extract only the videos or segments that these labels name.")
@_columns
@click.option("--timeline", is_flag=True, help="Store whole recordings step by step, for train-timeline.")
@click.option("--step", type=float, metavar="SECONDS", help="A timeline's step: 0.25, or the store's own.")
@click.option("--crop", metavar="X,Y,W,H", help="Show the backbones only this part of the frame, in pixels.")
@click.option("--fps", type=float, metavar="N", help="The rate at which a 3D backbone takes a clip's frames.")
@_source_fps
@_choice("--decoder", "pyav", "decord", help="decord is slower, and is checked against PyAV.")
@_allow_missing
@click.option("--batch-size", type=_COUNT, help="Videos a batch.")
@_workers
@_hardware
def extract(**options: Any) -> None:
    """Cache the features of the videos below VIDEOS, or of those that are new or changed."""
    result = actrec.extract_features(**options)
    if _speaks():
        for name, cause in result.failures.items():
            click.echo(f"Failed: {name}: {cause}", err=True)
        _print(text.extraction_lines(result))
        raise SystemExit(int(bool(result.failures)))


@main.command()
@click.argument("store", type=_PATH)
@click.option("--verify", is_flag=True, help="Check every row against its checksum.")
@_json
def inspect(store: Path, verify: bool, as_json: bool) -> None:
    """Show what STORE holds."""
    summary = actrec.inspect_store(store, verify=verify)
    _print([_as_json(summary)] if as_json else text.store_lines(summary))
    raise SystemExit(int(bool(summary.damage)))


@main.command()
@click.argument("store", type=_PATH)
@_choice(
    "--model", "racnn", "probe", "shortcut", "basic", "bilstm", "spatial", help="RACNN, or an ablation of it."
)
@click.option("--shortcut/--no-shortcut", default=True, help="The default recipe's linear shortcut.")
@_folds
@_sequences
@click.option("--split", type=_COUNT, help="Hold out this official split, or this one of actrec's own.")
@_recipe
@_one_run
def train_seq(**options: Any) -> None:
    """Train RACNN or a simpler model on the features in STORE."""
    metrics = actrec.train_seq(**options)
    if _speaks():
        _print(text.training_lines(metrics))


@main.command()
@click.argument("store", type=_PATH)
@_folds
@_streams
@_split
@_one_run
def train_timeline(**options: Any) -> None:
    """Train a temporal model on the timelines in STORE. Time without a label is background."""
    metrics = actrec.train_timeline(**options)
    if _speaks():
        _print(text.timeline_training_lines(metrics))


@main.command()
@click.argument("videos", type=_PATH)
@_choice("--model", "addnet", "resnet3d50", help="ADD-Net, or the baseline of its paper.")
@_networks
@_choice(
    "--attention",
    "series",
    "parallel",
    "channel",
    "spatial",
    "none",
    default=False,
    help="series by default.",
)
@click.option("--size", type=_COUNT, default=224, metavar="PIXELS", help="The side of a clip.")
@_source_fps
@_workers
@_split
@_recipe
@_one_run
def train_addnet(**options: Any) -> None:
    """Train ADD-Net end to end on the videos below VIDEOS."""
    metrics = actrec.train_addnet(**options)
    if _speaks():
        _print(text.training_lines(metrics))
        raise SystemExit(int(bool(metrics.missing_videos) and not options["allow_missing"]))


@main.command()
@click.argument("store", metavar="STORE|VIDEOS", type=_PATH)
@click.option("--splits", default="1", metavar="N,N,...", help="The splits to run over.")
@click.option("--seeds", type=_COUNT, default=3, help="How many seeds to run over.")
@_sequences
@_networks
@click.option("--size", type=_COUNT, metavar="PIXELS", help="The side of ADD-Net's clips: 224 by default.")
@_source_fps
@_workers
@_recipe
@_training
def ablate(splits: str, **options: Any) -> None:
    """Fill in the RACNN paper's tables from STORE, or ADD-Net's attention table from VIDEOS."""
    from actrec.report.tables import markdown

    result = actrec.ablate(splits=[_COUNT(number) for number in splits.replace(",", " ").split()], **options)
    _print([result.method, "", *(line for table in result.tables for line in markdown(table))])


@main.command()
@click.argument("run", type=_PATH)
@click.argument("video", type=_PATH)
@click.option("--out", type=_PATH, required=True, help="A new .png or .mp4 file.")
@click.option("--attention", is_flag=True, help="Draw the model's attention instead.")
@_source_fps
@_hardware
def explain(**options: Any) -> None:
    """Draw where and when in VIDEO a RUN finds its class."""
    from actrec.report.predictions import prediction_line

    _print([prediction_line(actrec.explain(**options).prediction)])


@main.command()
@click.argument("run", type=_PATH)
@click.argument("data", type=_PATH)
@_labels
@click.option("--split", type=_COUNT, help="By default the run's own.")
@_window
@_source_fps
@_json
@_workers
@_hardware
def evaluate(as_json: bool, **options: Any) -> None:
    """Score RUN on DATA, a store or a folder of videos."""
    result = actrec.evaluate(**options)
    _print([_as_json(result)] if as_json else text.evaluation_lines(result))
    raise SystemExit(int(bool(result.failures) and not options["allow_missing"]))


@main.command()
@click.argument("run", type=_PATH)
@click.argument("videos", metavar="VIDEO|FOLDER|STORE...", nargs=-1, required=True, type=click.Path())
@_window
@_choice(
    "--format", "text", "json", "csv", "vtt", "html", help="For timelines, vtt is subtitles and html a page."
)
@click.option("--unknown", is_flag=True, help="Label a video that is unlike the training videos (unknown).")
@click.option("--unsure-first", is_flag=True, help="Order the videos by what is most worth labelling next.")
@click.option("--summary", is_flag=True, help="Give each class's count, total time and mean length.")
@click.option("--labels", type=_PATH, help="The true labels, for --format html to show.")
@_columns
@_source_fps
@_json
@_workers
@_hardware
def predict(
    videos: tuple[str, ...],
    window: float | None,
    format: str,
    unknown: bool,
    unsure_first: bool,
    summary: bool,
    labels: Path | None,
    columns: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Name the action in each video, or find the actions in each recording."""
    if as_json and format not in ("text", "json"):
        raise click.UsageError(f"--json and --format {format} exclude each other.")
    if format == "vtt" and len(videos) > 1:
        raise click.UsageError("--format vtt is for a single video.")
    if summary and format in ("vtt", "html"):
        raise click.UsageError("--summary is for text, json and csv.")
    if labels and format != "html":
        raise click.UsageError("--labels is for --format html. For scores, use `actrec evaluate`.")
    from actrec.datasets import Labels
    from actrec.inference.prediction import prediction_lines

    form, truth, failed = "json" if as_json else format, Labels(labels, columns=columns), False
    for line in prediction_lines(
        actrec.load(**options),
        videos,
        form,
        window=window,
        unknown=unknown,
        unsure_first=unsure_first,
        summary=summary,
        labels=truth,
    ):
        failed |= isinstance(line, VideoError)
        click.echo(
            f"Failed: {line}" if isinstance(line, VideoError) else line, err=isinstance(line, VideoError)
        )
    raise SystemExit(int(failed))


@main.command()
@click.argument("run", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="FILE.onnx", help="A new file.")
def export(**options: Any) -> None:
    """Write RUN as an ONNX model, from uint8 frames to class probabilities."""
    inputs = actrec.export(**options)
    _print(
        f"Input {name}: uint8 RGB, (videos, {', '.join(map(str, shape))})" for name, shape in inputs.items()
    )
