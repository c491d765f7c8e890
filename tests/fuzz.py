"""Fuzz one reader with atheris. Any exception but `ActrecError` is a find.

pip install atheris && python -m tests.fuzz table|ucf|hmdb|video|shard|run -max_total_time=600
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["actrec.datasets", "actrec.segments", "actrec.video", "actrec.features"]
):
    from actrec import ActrecError
    from actrec.features.inspection import inspect_store
    from actrec.video import View, read_clips, sample_views
    from tests.datasets.calls import listed_ids, make_split

FIXTURES = Path(__file__).with_name("formats") / "1"
VIDEOS = {
    name: name for name in [f"{c}/{n}.avi" for c in "ab" for n in range(4)] + ["a/0.avi#t=1,2", "b/x/1.mp4"]
}


def labels(source, files, seeds):
    def read(data):
        for name, part in zip(files, data.split(b"@@") + [b""] * len(files), strict=False):
            Path(name).write_bytes(part)
        listed_ids(VIDEOS, Path(source), allow_missing=True)
        make_split(VIDEOS, Path(source), allow_missing=True)

    return read, seeds


def table():
    plain = b"path,label,split,group\na/0.avi,a,train,g\nb/0.avi,b,train,\na/1.avi,a,test,h\n"
    timed = b'Title\r\nPath;LABEL;Start (s);end\r\na\\0;"a";0:01;2,0\r\nb/1.avi;b;;\r\n"b/2#t=1";b;;\r\n'
    return labels("t.csv", ["t.csv"], [plain, timed])


def ucf():
    seed = b"1 a\r\n2 b\r\n@@a/0.avi 1\r\nb/0.avi 2\r\n@@a/1.avi\r\n"
    return labels(".", ["classInd.txt", "trainlist01.txt", "testlist01.txt"], [seed])


def hmdb():
    return labels(
        ".", ["a_test_split1.txt", "b_test_split1.txt"], [b"0.avi 1 \n1.avi 2 \n2.avi 0 \n@@0.avi 1 \n"]
    )


def video():
    from tests.synth import numbered_frames, write_video

    def read(data):
        Path("v").write_bytes(data)
        sample_views(Path("v"), [View(size=8, crop=True, clip_length=2)])
        read_clips(Path("v#t=0.1"), [(1, 8)], length=3, fps=25)

    endings = "mp4", "mkv", "avi", "ts", "webm", "gif", "flv"
    return read, [
        write_video(f"s.{e}", numbered_frames(9, 16, 16), options={"g": "4"}).read_bytes() for e in endings
    ]


def shard():
    path = min(Path(shutil.copytree(FIXTURES / "store", "store")).glob("clips*/*.h5"))
    return lambda data: path.write_bytes(data) and inspect_store("store", verify=True), [path.read_bytes()]


def run():
    from actrec import load

    path = Path(shutil.copytree(FIXTURES / "racnn", "run"), "run.json")
    return lambda data: path.write_bytes(data) and load("run"), [path.read_bytes()]


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
    reader, examples = {f.__name__: f for f in (table, ucf, hmdb, video, shard, run)}[sys.argv.pop(1)]()
    Path("corpus").mkdir()
    for number, example in enumerate(examples):
        Path("corpus", str(number)).write_bytes(example)

    @atheris.instrument_func
    def one(data):
        with suppress(ActrecError):
            reader(data)

    print("Finds go to", Path.cwd())
    atheris.Setup([*sys.argv, "-timeout=120", "corpus"], one)
    atheris.Fuzz()
