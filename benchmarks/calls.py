"""How long the things that users call take, from the shell and from Python.

    python -m benchmarks.calls [backbones] [footage] [predict] [resume]

It needs the ffmpeg program, and `resume` needs 12 GB of temporary space.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import actrec
from actrec.extract.backbones.catalogue import BACKBONES
from actrec.extract.encoder import Encoder
from actrec.runtime.hardware import choose_hardware
from actrec.runtime.memory import allow_malloc_tuning, reusing_memory
from actrec.video import sample_views
from benchmarks import growth
from benchmarks.checkpoints import write_checkpoint
from benchmarks.compare import measure
from benchmarks.inputs import write_videos

_HUB_MODELS = "resnet50", "xclip", "vjepa2", "dinov2-small"
report = partial(growth.report, memory=False)  # A child's peak starts at that of this large process.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@reusing_memory()
def backbones(work: Path) -> None:
    """The networks alone, on two videos at a time: the quicker of two passes."""
    write_videos(work, "1")
    for name, backbone in BACKBONES.items():
        weights = None if name.startswith(_HUB_MODELS) else write_checkpoint(name, work)
        encoder, view = Encoder([backbone], weights, choose_hardware()), backbone.view
        loading = seconds(encoder.load)
        videos = [sample_views(next(work.rglob("*.avi")), [view]).frames[view]] * 2
        each = min(seconds(partial(encoder, videos)) for _ in range(2)) / len(videos)
        print(f"{name}: {each:.2f} s a video, loaded in {loading:.1f} s", flush=True)


def footage(work: Path) -> None:
    """H.264 clips of 5 seconds at a phone's bit rates, on the quickest preset, where decoding shows most."""
    Encoder([BACKBONES["xclip-cube"]], None, choose_hardware()).load()  # No timing holds a calibration.
    for size, rate, count in ("320x240", "500k", 24), ("1920x1080", "16M", 16), ("3840x2160", "45M", 8):
        source, rates = f"testsrc2={size}:30:1,noise=alls=6:allf=t", ("-b:v", rate, "-maxrate", rate)
        second, folder = work / f"{size}.mp4", work / size
        growth.ffmpeg("-f", "lavfi", "-i", source, "-preset", "veryfast", *rates, "-bufsize", "4M", second)
        folder.mkdir()
        for name in map("{}.mp4".format, range(count)):
            growth.ffmpeg(
                "-stream_loop", 4, "-i", second, "-c", "copy", "-metadata", f"title={name}", folder / name
            )
        report(f"{count} of {size}", "extract", folder, "--out", f"{folder}-shell", "--preset", "fast")
        growth.report_call("extract_features", folder, f"{folder}-python", preset="fast")


def predict(work: Path) -> None:
    write_videos(work / "videos", "24")
    videos = sorted((work / "videos").rglob("*.avi"))
    full_hd = growth.card(work / "1080p" / "a.mp4", "1920x1080", 10) / "a.mp4"
    report("--help", "--help")
    actrec.extract_features(work / "videos", work / "store")
    actrec.train_seq(work / "store", work / "racnn", epochs=1, split=1)
    actrec.train_addnet(work / "videos", work / "addnet", epochs=1, test=False)
    for run in work / "racnn", work / "addnet":
        report(f"{run.name}: predict", "predict", run, videos[0])
        report(f"{run.name}: predict 1080p", "predict", run, full_hd)
        report(f"{run.name}: predict 20", "predict", run, *videos[:20])
        report(f"{run.name}: explain", "explain", run, videos[0], "--out", run.with_suffix(".png"))
        (classifier := actrec.load(run)).predict(videos[0])
        for title, paths in ("240p", videos[:20]), ("1080p", [full_hd] * 5):
            warm = sum(seconds(partial(classifier.predict, path)) for path in paths) / len(paths)
            print(f"{run.name}: a warm predict of {title} in Python: {warm:.2f} s", flush=True)


def resume(work: Path) -> None:
    measure("-m", "benchmarks.inputs", "finished", work, 13_320)
    report("inspect", "inspect", work / "store")
    report("inspect --verify", "inspect", work / "store", "--verify")
    report("extract, up to date", "extract", work / "videos", "--out", work / "store")
    write_videos(work / "videos" / "new", "1")
    report("extract, one new video", "extract", work / "videos", "--out", work / "store")


if __name__ == "__main__":
    allow_malloc_tuning()
    jobs = {job.__name__: job for job in (backbones, footage, predict, resume)}
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](Path(folder))
