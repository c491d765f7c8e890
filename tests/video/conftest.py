import shutil
import subprocess
import sys

import pytest

from actrec.video import decoding


@pytest.fixture
def ffmpeg():
    """Runs the ffmpeg program and returns what it writes to stdout."""
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    return lambda *arguments: subprocess.check_output(["ffmpeg", "-v", "error", *map(str, arguments)])


@pytest.fixture
def decoded(monkeypatch):
    """A list that gains the timestamp of every frame decoded from a file."""
    stamps, decode = [], decoding.VideoFile._decode

    def spy(self, **options):
        for frame in decode(self, **options):
            stamps.append(frame.pts)
            yield frame

    monkeypatch.setattr(decoding.VideoFile, "_decode", spy)
    return stamps


@pytest.fixture
def case(shared, ffmpeg, tmp_path):
    """Runs one of the shared scripts that build awkward inputs, and returns its folder of videos."""

    def build(name):
        program = sys.executable if name.endswith(".py") else "sh"
        subprocess.run([program, shared / "cases" / name], cwd=tmp_path, check=True)
        return tmp_path / "videos"

    return build
