"""Made-up inputs at the baseline's sizes. `compare` makes them in a process of their own, to stay small."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from actrec.extract.backbones.catalogue import BACKBONES, preset_backbones
from actrec.extract.encoder import Encoder
from actrec.features import THUMBNAIL_SIZE, Facts, Source, StoreWriter, window_key
from actrec.pretrained.downloads import fetch
from actrec.runtime.hardware import choose_hardware
from actrec.runtime.process_group import ProcessGroup
from actrec.video import RULES, Video
from actrec.video.inventory import identify
from benchmarks.checkpoints import write_checkpoint, write_default_checkpoints, write_paper_checkpoints


def write_videos(folder: Path, count: str = "250") -> None:
    """Clips of a drifting texture in two class folders, in UCF101's codec, size and mean length."""

    def write(number: int) -> None:
        (path := folder / str(number % 2) / f"{number}.avi").parent.mkdir(parents=True, exist_ok=True)
        texture = (
            np.random.default_rng(number).integers(0, 256, (30, 64, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        )
        with av.open(path, "w") as container:
            stream = container.add_stream("mpeg4", 25, width=320, height=240, bit_rate=600_000)
            stream.cctx.thread_count, converter = 1, VideoReformatter()
            for left in range(180):
                frame = av.VideoFrame.from_ndarray(texture[:, left : left + 320].copy(), "rgb24")
                container.mux(stream.encode(converter.reformat(frame, format="yuv420p", threads=1)))
            container.mux(stream.encode())

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(int(count))))


def _add_facts(writer: StoreWriter, seconds: float = 7) -> None:
    rng = np.random.default_rng(0)
    for name, source in writer.videos.items():
        thumbnails = rng.integers(0, 256, (16, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), np.uint8)
        writer.add_facts(
            name,
            source,
            Facts(
                seconds=seconds,
                frame_rate=25,
                states_rate=True,
                source_fps=0,
                rules=RULES,
                thumbnails=thumbnails,
            ),
        )


def write_store(folder: Path) -> None:
    """Noise in the paper's shapes and 101 classes, with `labels.csv`: ten batches of 64 to train on."""
    specs = [BACKBONES[name].spec("none") for name in ("resnet152", "resnext101")]
    sides = {f"{number}.avi": side for number, side in enumerate(["train"] * 640 + ["val", "test"])}
    writer, rng = StoreWriter(folder, ProcessGroup()), np.random.default_rng(0)
    writer.begin({name: Source(content_hash=name, stamp=(0, 0)) for name in sides}, specs)
    for name in sides:
        for spec in specs:
            writer.add(spec, name, rng.random(spec.shape, np.float32).astype(np.float16))
    _add_facts(writer)
    writer.finish({})
    rows = [f"{name},{number % 101},{side}\n" for number, (name, side) in enumerate(sides.items())]
    (folder / "labels.csv").write_text("path,label,split\n" + "".join(rows))


def write_rows(folder: Path, count: str, *shape: str) -> None:
    """One stream of noise, in 101 class folders."""
    sizes, rng = tuple(map(int, shape)), np.random.default_rng(0)
    spec = replace(BACKBONES["resnet50" if len(sizes) > 2 else "xclip"].spec("none"), shape=sizes)
    names, writer = (
        [f"{number % 101}/{number}.avi" for number in range(int(count))],
        StoreWriter(folder, ProcessGroup()),
    )
    writer.begin({name: Source(content_hash=name, stamp=(0, 0)) for name in names}, [spec])
    noise = rng.random((64, *sizes), np.float32).astype(np.float16)
    for number, name in enumerate(names):
        writer.add(spec, name, noise[number % len(noise)])
    _add_facts(writer)
    writer.finish({})


def write_hours(folder: Path, count: str) -> None:
    """Timelines of an hour each in the default's shapes, with `labels.csv`: 4 seconds of action a minute."""
    names, rng = [f"{number}.mp4" for number in range(int(count))], np.random.default_rng(0)
    specs = [
        BACKBONES[name].every(0.25).spec("none") for name in ("vjepa2-128-cube", "vjepa2-128", "xclip-8f")
    ]
    writer = StoreWriter(folder, ProcessGroup())
    writer.begin({name: Source(content_hash=name, stamp=(0, 0)) for name in names}, specs)
    for spec in specs:
        noise = rng.random((64, *spec.shape), np.float32).astype(np.float16)
        for name, first in product(names, range(0, 14_400, 8)):
            row = noise[rng.integers(64)] + (first % 240 < 16)
            writer.add(spec, name, row, key=window_key(name, first, 14_400))
    _add_facts(writer, 3600)
    writer.finish({})
    rows = [f"{name},act,{start},{start + 4},{name}\n" for name in names for start in range(0, 3600, 60)]
    (folder / "labels.csv").write_text("path,label,start,end,group\n" + "".join(rows))


def write_finished(folder: Path, count: str) -> None:
    """Files that are named as videos, and a store in which the default preset has a row for each."""
    paths = {f"{n % 101}/{n}.avi": folder / "videos" / f"{n % 101}/{n}.avi" for n in range(int(count))}
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    specs = [Encoder([backbone], None, choose_hardware()).specs[0] for backbone in preset_backbones()]
    writer = StoreWriter(folder / "store", ProcessGroup())
    writer.begin(
        identify({name: Video(path) for name, path in paths.items()}, ranks=ProcessGroup())[0], specs
    )
    for spec in specs:
        row = np.ones(spec.shape, np.float16)
        for name in paths:
            writer.add(spec, name, row)
    _add_facts(writer)
    writer.finish({})


def download_weights(_: Path) -> None:
    """The default preset's real ones, so that no timing holds a download."""
    for backbone in preset_backbones():
        fetch(str(backbone.source), "give --generated-weights")


if __name__ == "__main__":
    writers = {
        "videos": write_videos,
        "downloads": download_weights,
        "finished": write_finished,
        "store": write_store,
        "rows": write_rows,
        "hours": write_hours,
        "checkpoint": lambda folder, name: write_checkpoint(name, folder),
        "checkpoints": write_paper_checkpoints,
        "default-checkpoints": write_default_checkpoints,
    }
    writers[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
