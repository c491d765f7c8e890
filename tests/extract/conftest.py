import pytest

from benchmarks.checkpoints import write_paper_checkpoints
from tests.tiny import shrink


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    return write_paper_checkpoints(tmp_path_factory.mktemp("paper"))


@pytest.fixture
def small_frames(monkeypatch):
    shrink(monkeypatch, "resnet50", "resnet152", "resnext101", "resnext101-64f")
