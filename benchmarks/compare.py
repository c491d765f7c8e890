"""Time actrec beside a baseline, one after the other, each in a process of its own.

    python -m benchmarks.compare [--videos FOLDER] [--count N] [--generated-weights] [JOB...]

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
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import psutil

from actrec.video import scan_folder

_PLAIN = Path(__file__).with_name("plain.py")
# A GPU would be through a CPU's share before its start-up could be told from its work.
_VIDEOS = {"cpu": 250, "cuda": 1000}
_ACCURATE_VIDEOS = {"cpu": 10, "cuda": 250}
_ADDNET_VIDEOS = {"cpu": 48, "cuda": 480}
_LEAST_VIDEOS = 12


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
            time.sleep(0.05)
        _, ending, usage = ended
        if os.waitstatus_to_exitcode(ending) != status:
            sys.exit(f"Failed: {' '.join(map(str, arguments))}")
        output.seek(0)
        own = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measured(output.read(), time.perf_counter() - start, (own + workers) / 2**30)


@cache
def device() -> str:
    return measure("-c", "from benchmarks.plain import DEVICE; print(DEVICE)").output.strip()


class Bench:
    """The jobs, on one folder of videos."""

    def __init__(self, videos: Path, count: int, work: Path, *, generated: bool) -> None:
        self.work, self.generated = work, generated
        self.paths = _spread(list(scan_folder(videos).videos.values()), count)

    def folder(self, count: int | None = None) -> Path:
        """So many of the videos, in two class folders."""
        folder = Path(tempfile.mkdtemp(dir=self.work))
        for number, path in enumerate(_spread(self.paths, count or len(self.paths))):
            (own := folder / str(number % 2)).mkdir(exist_ok=True)
            shutil.copy(path, own / f"{number}{path.suffix}")
        return folder

    @cached_property
    def plain_extraction(self) -> Speed:
        return _rate(_PLAIN, "extract", *_spread(self.paths, min(12, len(self.paths) // 12)))

    @cached_property
    def default_weights(self) -> tuple[object, ...]:
        """The flags for X-CLIP's, then those for V-JEPA 2's."""
        measure(
            "-m", "benchmarks.inputs", "default-checkpoints" if self.generated else "downloads", self.work
        )
        xclip, vjepa2 = (self.work / f"{name}.safetensors" for name in ("xclip", "vjepa2"))
        return ("--appearance-weights", xclip, "--motion-weights", vjepa2) if self.generated else ()

    def extract(self, *options: object, count: int | None = None) -> Speed:
        """The first command calibrates. A second one on its videos shows how long starting up takes."""

        def run(count: int) -> Measured:
            store = tempfile.mkdtemp(dir=self.work)
            return measure("-m", "actrec", "extract", self.folder(count), "--out", store, *options)

        count = min(count or len(self.paths), len(self.paths))
        few = min(8, count // 4)
        _, short, whole = map(run, (1, few, count))
        running = (count - few) / (whole.seconds - short.seconds)
        return Speed(running, whole.peak_gib, with_start_up=count / whole.seconds)

    def second_epoch(self, command: str, data: Path, labels: Path) -> Speed:
        """The paper's recipe, with reading or decoding. Its rate is lowered: these inputs teach nothing."""
        run, recipe = self.work / command, ("--recipe", "paper", "--epochs", 2, "--lr", 1e-4, "--no-test")
        measured = measure("-m", "actrec", command, data, "--out", run, "--labels", labels, *recipe)
        videos = len(json.loads((run / "run.json").read_text())["train"])
        epoch = json.loads((run / "metrics.json").read_text())["training"]["epochs"][1]
        return Speed(videos / epoch["seconds"], measured.peak_gib)

    def labels(self, videos: Path, train: int) -> Path:
        """Two videos are left for validation, and two for testing."""
        sides = ["train"] * train + ["val", "val", "test", "test"]
        names = scan_folder(videos).videos
        rows = [(name, row % 2, side) for row, (name, side) in enumerate(zip(names, sides, strict=False))]
        with (path := self.work / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "label", "split"), *rows])
        return path


def _spread(paths: list[Path], count: int) -> list[Path]:
    return paths[:: max(1, len(paths) // count)][:count]


def _rate(*arguments: object) -> Speed:
    measured = measure(*arguments)
    return Speed(json.loads(measured.output)["videos_per_s"], measured.peak_gib)


def _ratio(baseline: str, slow: Speed, fast: Speed) -> str:
    ratios = f"{fast.videos_per_s / slow.videos_per_s:.2f}x"
    if fast.with_start_up:
        ratios += (
            f" once running, {fast.with_start_up / (slow.with_start_up or slow.videos_per_s):.2f}x in all"
        )
    return f"{ratios}. {baseline} {slow}; actrec {fast}"


def extract_default(bench: Bench) -> str:
    return _ratio("plain.py", bench.plain_extraction, bench.extract(*bench.default_weights))


def extract_fast(bench: Bench) -> str:
    fast = bench.extract("--preset", "fast", *bench.default_weights[:2])
    return _ratio("plain.py", bench.plain_extraction, fast)


def extract_accurate(bench: Bench) -> str:
    fast = bench.extract("--preset", "accurate", *bench.default_weights, count=_ACCURATE_VIDEOS[device()])
    return _ratio("transformers' V-JEPA 2 alone", _rate("-m", "benchmarks.plain_vjepa2"), fast)


def extract_paper(bench: Bench) -> str:
    measure("-m", "benchmarks.inputs", "checkpoints", bench.work)
    appearance, motion = (bench.work / name for name in ("resnet152.safetensors", "resnext-101-kinetics.pth"))
    fast = bench.extract("--preset", "paper", "--appearance-weights", appearance, "--motion-weights", motion)
    return _ratio("plain.py", bench.plain_extraction, fast)


def extract_timm(bench: Bench) -> str:
    """timm's ResNet-50 beside actrec's own."""
    options: tuple[object, ...] = "--motion", "none"
    if bench.generated:
        measure("-m", "benchmarks.inputs", "checkpoint", bench.work, "resnet50")
        options += "--appearance-weights", bench.work / "resnet50.safetensors"
    own, timm = (
        bench.extract("--appearance", name, *options) for name in ("resnet50", "timm:resnet50.a1_in1k")
    )
    return _ratio("resnet50", own, timm)


def train_seq(bench: Bench) -> str:
    measure("-m", "benchmarks.inputs", "store", store := bench.work / "store")
    fast = bench.second_epoch("train-seq", store, store / "labels.csv")
    return _ratio("plain.py", _rate(_PLAIN, "train-seq"), fast)


def train_addnet(bench: Bench) -> str:
    """Whole batches of 8, and no more than a short epoch's worth."""
    train = min(_ADDNET_VIDEOS[device()], (len(bench.paths) - 4) // 8 * 8)
    fast = bench.second_epoch("train-addnet", videos := bench.folder(train + 4), bench.labels(videos, train))
    return _ratio("plain.py", _rate(_PLAIN, "train-addnet"), fast)


def cold_predict(bench: Bench) -> str:
    """One video with a run on the default preset. Each side's time is the least of three."""
    videos, store, run = bench.folder(8), bench.work / "few", bench.work / "run"
    measure("-m", "actrec", "extract", videos, "--out", store, *bench.default_weights)
    measure(
        "-m", "actrec", "train-seq", store, "--out", run, "--labels", bench.labels(videos, 4), "--epochs", 1
    )
    bare, ours = (
        min(measure(*arguments).seconds for _ in range(3))
        for arguments in (("-c", "import torch"), ("-m", "actrec", "predict", run, bench.paths[0]))
    )
    return f"{ours / bare:.1f} times as long. import torch {bare:.2f} s; actrec {ours:.2f} s"


_JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        extract_default,
        extract_fast,
        extract_accurate,
        extract_paper,
        extract_timm,
        train_seq,
        train_addnet,
        cold_predict,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", choices=_JOBS, help=f"{', '.join(_JOBS)}; all by default"
    )
    parser.add_argument("--videos", type=Path, help="a folder of videos")
    parser.add_argument("--count", type=int, help="how many of them to take")
    parser.add_argument("--generated-weights", action="store_true", help="download none")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work, count = Path(folder), arguments.count or _VIDEOS[device()]
        videos = arguments.videos or work / "videos"
        if not arguments.videos:
            measure("-m", "benchmarks.inputs", "videos", videos, count)
        bench = Bench(videos, count, work, generated=arguments.generated_weights)
        if len(bench.paths) < _LEAST_VIDEOS:
            parser.error(f"there are {len(bench.paths)} videos, and at least {_LEAST_VIDEOS} are needed")
        for name in arguments.jobs or _JOBS:
            print(f"{name}: {_JOBS[name](bench)}", flush=True)


if __name__ == "__main__":
    main()
