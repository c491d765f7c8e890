from dataclasses import replace

import pytest
import torch

from actrec.extract.backbones.catalogue import BACKBONES
from benchmarks.checkpoints import write_paper_checkpoints


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    return write_paper_checkpoints(tmp_path_factory.mktemp("paper"))


@pytest.fixture
def small_frames(monkeypatch):
    """The paper's networks, on frames of 64 and of 32 pixels."""
    for name in "resnet152", "resnext101", "resnext101-64f":
        full = BACKBONES[name]
        size, shape = (64, (2, 2, 512)) if full.kind == "appearance" else (32, full.step_shape)
        monkeypatch.setitem(
            BACKBONES, name, replace(full, view=replace(full.view, size=size), step_shape=shape)
        )


@pytest.fixture
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
