"""Time actrec beside `plain.py`, one after the other, each in a process of its own.

    python -m benchmarks.compare [--videos FOLDER] [--generated-weights] [JOB...]

Both sides run on a CUDA device if there is one. Without --videos, clips like UCF101's are drawn.
"""

import argparse
import csv
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from actrec.video import scan_folder

_PLAIN = Path(__file__).with_name("plain.py")
_PLAIN_VIDEOS = 12
_FEW = 8
# A GPU would be through a CPU's share before its start-up could be told from its work.
_DRAWN_VIDEOS = {"cpu": 250, "cuda": 3000}
_ADDNET_VIDEOS = {"cpu": 48, "cuda": 960}


@dataclass(frozen=True)
class Measured:
    output: str
    seconds: float
    peak_gib: float


@dataclass(frozen=True)
class Speed:
    videos_per_s: float
    peak_gib: float
    with_start_up: float | None = None

    def __str__(self) -> str:
        return f"{self.videos_per_s:.3f} videos/s in {self.peak_gib:.2f} GiB"


def measure(*arguments: object, status: int = 0) -> Measured:
    """Run Python. The peak is the process's own, plus the most that its workers were seen to hold."""
    start, workers = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                workers = max(workers, sum(child.memory_info().rss for child in process.children()))
            time.sleep(0.2)
        _, ending, usage = ended
        if os.waitstatus_to_exitcode(ending) != status:
            sys.exit(f"Failed: {' '.join(map(str, arguments))}")
        output.seek(0)
        own = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measured(output.read(), time.perf_counter() - start, (own + workers) / 2**30)


@cache
def device() -> str:
    return measure("-c", "from benchmarks.plain import DEVICE; print(DEVICE)").output.strip()


def plain(job: str, videos: Path) -> Speed:
    paths = list(scan_folder(videos).videos.values()) if job == "extract" else []
    picked = paths[:: max(1, len(paths) // _PLAIN_VIDEOS)]
    measured = measure(_PLAIN, job, *picked)
    return Speed(json.loads(measured.output)["videos_per_s"], measured.peak_gib)


def extract(videos: Path, work: Path, *options: object) -> Speed:
    """The whole command starts Python and loads the networks. A second one, on a few videos, shows how long
    that takes, and the rest is the rate once running."""
    paths, few = list(scan_folder(videos).videos.values()), Path(tempfile.mkdtemp(dir=work))
    for number, path in enumerate(paths[:: len(paths) // _FEW][:_FEW]):
        shutil.copy(path, few / f"{number}{path.suffix}")
    short, whole = (
        measure("-m", "actrec", "extract", folder, "--out", tempfile.mkdtemp(dir=work), *options)
        for folder in (few, videos)
    )
    running = (len(paths) - _FEW) / (whole.seconds - short.seconds)
    return Speed(running, whole.peak_gib, with_start_up=len(paths) / whole.seconds)


def extract_paper(videos: Path, work: Path) -> Speed:
    measure("-m", "benchmarks.inputs", "checkpoints", work)
    weights = "--appearance-weights", work / "resnet152.safetensors"
    return extract(
        videos, work, "--preset", "paper", *weights, "--motion-weights", work / "resnext-101-kinetics.pth"
    )


def extract_default(videos: Path, work: Path) -> Speed:
    measure("-m", "benchmarks.inputs", "downloads", work)
    return extract(videos, work)


def extract_default_generated(videos: Path, work: Path) -> Speed:
    measure("-m", "benchmarks.inputs", "default-checkpoints", work)
    weights = "--appearance-weights", work / "xclip.safetensors"
    return extract(videos, work, *weights, "--motion-weights", work / "vjepa2.safetensors")


def second_epoch(command: str, data: Path, work: Path, *options: object) -> Speed:
    """The paper's recipe, with reading or decoding. Its rate is lowered: these inputs teach nothing."""
    run, recipe = work / command, ("--recipe", "paper", "--epochs", 2, "--lr", 1e-4, "--no-test")
    measured = measure("-m", "actrec", command, data, "--out", run, *recipe, *options)
    videos = len(json.loads((run / "run.json").read_text())["train"])
    epoch = json.loads((run / "metrics.json").read_text())["training"]["epochs"][1]
    return Speed(videos / epoch["seconds"], measured.peak_gib)


def train_seq(_: Path, work: Path) -> Speed:
    measure("-m", "benchmarks.inputs", "store", work / "store")
    return second_epoch("train-seq", work / "store", work, "--labels", work / "store" / "labels.csv")


def train_addnet(videos: Path, work: Path) -> Speed:
    """Whole batches of 8, and no more than a short epoch's worth."""
    names = list(scan_folder(videos).videos)
    sides = ["train"] * min(_ADDNET_VIDEOS[device()], (len(names) - 4) // 8 * 8) + [
        "val",
        "val",
        "test",
        "test",
    ]
    rows = [(name, row % 2, side) for row, (name, side) in enumerate(zip(names, sides, strict=False))]
    with (work / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return second_epoch("train-addnet", videos, work, "--labels", work / "labels.csv")


_JOBS: dict[str, tuple[str, Callable[[Path, Path], Speed]]] = {
    "extract-paper": ("extract", extract_paper),
    "extract-default": ("extract", extract_default),
    "train-seq": ("train-seq", train_seq),
    "train-addnet": ("train-addnet", train_addnet),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(_JOBS)}; all by default")
    parser.add_argument("--videos", type=Path, help="a folder of at least 52 videos")
    parser.add_argument("--generated-weights", action="store_true", help="download none for extract-default")
    arguments = parser.parse_args()
    if arguments.generated_weights:
        _JOBS["extract-default"] = "extract", extract_default_generated
    if unknown := set(arguments.jobs) - _JOBS.keys():
        parser.error(f"there is no job {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        videos = arguments.videos or work / "videos"
        if not arguments.videos:
            measure("-m", "benchmarks.inputs", "videos", videos, _DRAWN_VIDEOS[device()])
        if (count := len(scan_folder(videos).videos)) < 52:
            parser.error(f"{videos} has {count} videos, and at least 52 are needed")
        for name in arguments.jobs or _JOBS:
            job, product = _JOBS[name]
            slow, fast = plain(job, videos), product(videos, work)
            ratios = f"{fast.videos_per_s / slow.videos_per_s:.2f}x"
            if fast.with_start_up:
                ratios += f" once running, {fast.with_start_up / slow.videos_per_s:.2f}x with start-up"
            print(f"{name}: {ratios}. plain.py {slow}; actrec {fast}", flush=True)


if __name__ == "__main__":
    main()
