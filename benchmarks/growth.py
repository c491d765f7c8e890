"""How time and memory grow with the input, and how soon input past a limit is refused.

    python -m benchmarks.growth [videos] [rows] [labels] [hours] [memory] [limits]

It needs Linux and the ffmpeg program, and 11 GB of temporary space.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.compare import measure

_CAP_GIB = 2
_SMALL_MODEL = "--model=basic", "--hidden=16", "--epochs=1"


def ffmpeg(*words: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, words)], check=True)


def card(path: Path, size: str, seconds: float, repeats: int = 1) -> Path:
    path.parent.mkdir()
    once = path.parent.with_suffix(".mp4")
    ffmpeg("-f", "lavfi", "-i", f"testsrc2={size}:25:{seconds}", "-preset", "ultrafast", "-g", 50, once)
    ffmpeg("-stream_loop", repeats - 1, "-i", once, "-c", "copy", path)
    return path.parent


def report(title: str, *words: object, status: int = 0, memory: bool = True) -> None:
    measured = measure("-m", "actrec", *words, status=status)
    peak = f", {measured.peak_gib:.2f} GiB" if memory else ""
    print(f"{title}: {measured.seconds:.1f} s{peak}", flush=True)


def report_call(function: str, *arguments: object, **keywords: object) -> None:
    call = f"import actrec; actrec.{function}(*{[*map(str, arguments)]!r}, **{keywords!r})"
    print(f"  in Python: {measure('-c', call).seconds:.1f} s", flush=True)


def videos(work: Path) -> None:
    for name, size, seconds, repeats in (
        ("240p-4s.mp4", "320x240", 4, 1),
        ("1080p-60s.mp4", "1920x1080", 4, 15),
        ("4k-20s.mp4", "3840x2160", 2, 10),
        ("240p-1h.mp4", "320x240", 10, 360),
        ("240p-1h.ts", "320x240", 10, 360),
    ):
        folder = card(work / name.replace(".", "-") / name, size, seconds, repeats)
        report(f"extract {name}", "extract", folder, "--out", f"{folder}-store")


def rows(work: Path) -> None:
    for count in 13_300, 133_000:
        store, run = work / f"store{count}", work / f"run{count}"
        measure("-m", "benchmarks.inputs", "rows", store, count, 16, 8)
        report(f"inspect {count} rows", "inspect", store)
        report(f"train {count} rows", "train-seq", store, "--out", run, *_SMALL_MODEL)
        (epoch,) = json.loads((run / "metrics.json").read_text())["training"]["epochs"]
        print(f"  its epoch: {epoch['seconds']:.1f} s")
        report(
            f"four folds of {count} rows", "train-seq", store, "--out", f"{run}f", "--folds=4", *_SMALL_MODEL
        )
        report(f"predict {count} rows", "predict", run, store)


def labels(work: Path) -> None:
    for count in 100_000, 1_000_000:
        lines = (f"{n // 100}.mp4,act{n % 50},{n % 100 * 5},{n % 100 * 5 + 4.5}\n" for n in range(count))
        (path := work / "labels.csv").write_text("path,label,start,end\n" + "".join(lines))
        report(f"{count} labels", "labels", path)
        report_call("read_labels", path)


def hours(work: Path) -> None:
    measure("-m", "benchmarks.inputs", "hours", store := work / "store", 10)
    report(
        "train on ten hours", "train-timeline", store, "--out", work / "run", "--labels", store / "labels.csv"
    )
    report("predict them", "predict", work / "run", store)


def memory(work: Path) -> None:
    measure("-m", "benchmarks.inputs", "rows", work / "large", 4000, 16, 7, 7, 512)
    report("train on 3.2 GB", "train-seq", work / "large", "--out", work / "run", *_SMALL_MODEL)


def limits(work: Path) -> None:
    wide = card(work / "wide" / "a.mp4", "8200x8200", 0.08)
    (work / "long").mkdir()
    ffmpeg("-f", "lavfi", "-i", "color=size=16x16:d=4000", "-preset", "ultrafast", work / "part.mp4")
    ffmpeg("-stream_loop", 50, "-i", work / "part.mp4", "-c", "copy", work / "long" / "a.mp4")
    with (work / "labels.csv").open("wb") as file:
        file.truncate(10 * 2**30)
    for title, *words in (
        ("8200x8200 pixels", wide),
        ("5.1 million frames", work / "long"),
        ("10 GiB of labels", wide, "--labels", work / "labels.csv"),
    ):
        report(f"refuse {title}", "extract", *words, "--out", work / title, "--motion=none", status=1)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (videos, rows, labels, hours, memory, limits)}
    for name in sys.argv[1:] or jobs:
        cap = _CAP_GIB * 2**30 if name in ("memory", "limits") else resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))
