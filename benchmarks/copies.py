"""The recall, false matches and cost of the search for near-copies.

    python -m benchmarks.copies DATA CACHE [recall] [false] [scale] [--tuning]

DATA holds hmdb10, ucf10 and knots with their lists. CACHE keeps the thumbnails between runs.
`--tuning` takes the sets on which the thresholds were chosen, in place of those held out.
It needs the ffmpeg program.
"""

import csv
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from actrec.datasets.copies.fingerprints import FINGERPRINT_SHAPE, fingerprint
from actrec.datasets.copies.search import near_copies
from actrec.datasets.synthetic.scenes import render_demo
from actrec.segments import Span
from actrec.video import sample_views, split_path
from actrec.video.inventory import THUMBNAILS

_ORIGINALS = 40


class Kind(NamedTuple):
    """A way to copy a video: ffmpeg's filter and encoder, and the part that is kept."""

    filter: str = "null"
    encoder: str = "libx264 -preset ultrafast -crf 26"
    start: float = 0
    end: float = 1


KINDS = {
    "MPEG-4, q 10": Kind(encoder="mpeg4 -q:v 10"),
    "H.264, crf 38": Kind(encoder="libx264 -preset superfast -crf 38"),
    "12 frames a second": Kind("fps=12"),
    "wrong range": Kind("scale=in_range=tv:out_range=pc,setparams=range=tv"),
    "wrong matrix": Kind("colormatrix=bt601:bt709,setparams=colorspace=bt470bg"),
    "half size": Kind("scale=trunc(iw/4)*2:-2"),
    "172x96": Kind("scale=172:96,setsar=1"),
    "letterboxed": Kind("pad=iw:trunc(ih*2/3)*2:0:(oh-ih)/2"),
    "pillarboxed": Kind("pad=trunc(iw*2/3)*2:ih:(ow-iw)/2:0"),
    "first 10% cut": Kind(start=0.1),
    "last 25% cut": Kind(end=0.75),
    "middle 70%": Kind(start=0.13, end=0.83),
    "half": Kind(start=0.4, end=0.9),
    "third": Kind(start=0.2, end=0.53),
    "80%, half size, 15 fps, crf 32": Kind(
        "fps=15,scale=trunc(iw/4)*2:-2", "libx264 -preset superfast -crf 32", start=0.15, end=0.95
    ),
}


class Clips(NamedTuple):
    names: np.ndarray
    thumbnails: np.ndarray
    seconds: np.ndarray


def decode(paths: list[Path]) -> Clips:
    sampled = [sample_views(path, [THUMBNAILS]) for path in paths]
    views = [one.frames[THUMBNAILS] for one in sampled]
    return Clips(
        np.array([f"{path.parent.name}/{path.name}" for path in paths]),
        np.stack([view.pixels[view.index[:, 0]] for view in views]),
        np.array([one.seconds for one in sampled]),
    )


def joined(parts: list[Clips]) -> Clips:
    return Clips(*map(np.concatenate, zip(*parts, strict=True)))


def copied(path: Path, seconds: float) -> Clips:
    """A copy of each kind, at most 240 high."""
    file, span = split_path(path)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, f"{number}.mp4") for number in range(len(KINDS))]
        start = span.start_ms / 1000 if span else 0
        graph = (
            f"trim={start}:{start + seconds},setpts=PTS-STARTPTS,scale=-2:min(ih\\,240),split={len(KINDS)}"
        )
        graph += "".join(f"[in{n}]" for n in range(len(KINDS)))
        encoders = []
        for n, kind in enumerate(KINDS.values()):
            trim = f"trim={kind.start * seconds}:{kind.end * seconds},setpts=PTS-STARTPTS"
            graph += f";[in{n}]{trim},{kind.filter}[out{n}]"
            encoders += ["-map", f"[out{n}]", "-fps_mode", "passthrough", "-threads", 1]
            encoders += ["-c:v", *kind.encoder.split(), outputs[n]]
        words = ["-threads", 1, "-i", file, "-filter_complex_threads", 1, "-filter_complex", graph, *encoders]
        subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *map(str, words)], check=True)
        return decode(outputs)


def video_sets(data: Path, cache: Path, tuning: bool) -> dict[str, list[Path]]:
    def rows(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((data / name).read_text(encoding="utf-8").splitlines()))

    if not (demo := cache / f"demo-{int(tuning)}").exists():
        render_demo(demo, seed=int(tuning))
    training = {Path(row["path"]).name for row in rows("hmdb10-few-scenes.csv")}
    knots = [row for row in rows("knots.csv") if (row["group"] < "F") == tuning]
    spans = [Span(round(float(row["start"]) * 1000), round(float(row["end"]) * 1000)) for row in knots]
    sets = {
        "hmdb10": sorted(path for path in data.glob("hmdb10/*/*") if (path.name in training) == tuning),
        "demo": sorted(demo.glob("videos/*/*")),
        "knots segments": [
            data / "knots" / (row["path"] + span.fragment) for row, span in zip(knots, spans, strict=True)
        ],
        "knots recordings": sorted({data / "knots" / row["path"] for row in knots}),
    }
    sets["knots seconds"] = [
        Path(f"{path}#t={start},{start + 1}") for path in sets["knots recordings"] for start in range(30)
    ]
    return sets if tuning else sets | {"ucf10": sorted(data.glob("ucf10/*/*"))}


class Footage(NamedTuple):
    """A set's videos, the indices of those that were copied, and their copies, kind after kind for each."""

    clips: Clips
    chosen: np.ndarray
    copies: Clips


def load(name: str, paths: list[Path], cache: Path) -> Footage:
    count = _ORIGINALS // 5 if name == "knots recordings" else _ORIGINALS
    chosen = np.random.default_rng(0).choice(len(paths), count, replace=False)
    file = cache / f"{name}-{len(paths)}-{paths[0].parents[2].name}.npz"
    if not file.exists():
        clips = decode(paths)
        np.savez(file, *clips, *joined([copied(paths[i], clips.seconds[i]) for i in chosen]))
    arrays = list(np.load(file).values())
    return Footage(Clips(*arrays[:3]), chosen, Clips(*arrays[3:]))


def prints(thumbnails: np.ndarray) -> np.ndarray:
    return np.stack([fingerprint(one) for one in thumbnails])


def copy_sets(fingerprints: np.ndarray, seconds: np.ndarray) -> DisjointSet:
    sets = DisjointSet(range(len(seconds)))
    for pair in near_copies(fingerprints, seconds):
        sets.merge(*pair)
    return sets


def recall(footage: dict[str, Footage]) -> None:
    """One kind at a time, so that no copy is found by way of another."""
    print("| Copy |", " | ".join(f"{name} ({len(one.chosen)})" for name, one in footage.items()), "|")
    originals = {name: prints(one.clips.thumbnails) for name, one in footage.items()}
    for number, kind in enumerate(KINDS):
        found, some = [], np.s_[number :: len(KINDS)]
        for name, (clips, chosen, copies) in footage.items():
            fingerprints = np.r_[originals[name], prints(copies.thumbnails[some])]
            sets = copy_sets(fingerprints, np.r_[clips.seconds, copies.seconds[some]])
            found.append(sum(sets.connected(i, copy) for copy, i in enumerate(chosen, len(clips.names))))
        print(f"| {kind} |", " | ".join(map(str, found)), "|", flush=True)


def false(footage: dict[str, Footage]) -> None:
    """Every set found among the videos as they come, to be looked at."""
    for name, (clips, _, _) in footage.items():
        sets = [one for one in copy_sets(prints(clips.thumbnails), clips.seconds).subsets() if len(one) > 1]
        print(f"{name}: {sum(map(len, sets))} of {len(clips.names)} videos are in {len(sets)} sets")
        for members in sets:
            print("   ", *clips.names[sorted(members)])


def distractors(clips: Clips, count: int, one_scene: bool) -> np.ndarray:
    """Blends of two flipped or reversed clips, or one clip's scene with the shifted motion of three."""
    rng, blends = np.random.default_rng(0), np.empty((count, *FINGERPRINT_SHAPE), np.uint8)
    flips = [()] if one_scene else [(), 2, 3, (2, 3)]
    bases = np.concatenate([prints(np.flip(clips.thumbnails, axes)) for axes in flips]).astype(np.float32)
    bases = np.r_[bases, bases[:, ::-1]]
    scenes = bases.mean(1)
    for blend in blends:
        if one_scene:
            scene, *others = rng.choice(len(bases), 4, replace=False)
            motion = sum(np.roll(bases[i], rng.integers(16), 0) - scenes[i] for i in others)
            blend[:] = (scenes[scene] + motion / 3**0.5).clip(0, 255)
        else:
            blend[:] = bases[rng.choice(len(bases), 2, replace=False)].mean(0)
    return blends


def scale(footage: dict[str, Footage], counts: tuple[int, ...] = (0, 13_000, 240_000)) -> None:
    """One copy of each chosen video, of each kind in turn, hidden among distractors."""
    for title, one_scene in ("many scenes", False), ("one scene", True):
        parts = [one for name, one in footage.items() if name.startswith("knots") == one_scene]
        clips = joined([one.clips for one in parts])
        originals = joined([Clips(*(field[one.chosen] for field in one.clips)) for one in parts])
        copies, numbers = joined([one.copies for one in parts]), np.arange(len(originals.names))
        copies = Clips(*(field[numbers * len(KINDS) + numbers % len(KINDS)] for field in copies))
        planted = joined([originals, copies])
        for count in counts:
            fingerprints = np.r_[prints(planted.thumbnails), distractors(clips, count, one_scene)]
            seconds = np.r_[planted.seconds, np.random.default_rng(0).choice(clips.seconds, count)]
            tracemalloc.start()
            start = time.process_time()
            sets = copy_sets(fingerprints, seconds)
            spent, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            found = sum(sets.connected(i, i + len(numbers)) for i in numbers)
            print(
                f"{title}, {count:,} distractors: {found} "
                f"of {len(numbers)} found, the largest set holds {max(map(len, sets.subsets()))}, "
                f"{spent:.1f} s of CPU, {peak / 2**20:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    data, cache, *words = sys.argv[1:]
    Path(cache).mkdir(parents=True, exist_ok=True)
    videos = video_sets(Path(data), Path(cache), "--tuning" in words)
    loaded = {name: load(name, paths, Path(cache)) for name, paths in videos.items()}
    for part in [part for part in (recall, false, scale) if part.__name__ in words] or (recall, false, scale):
        part(loaded)
