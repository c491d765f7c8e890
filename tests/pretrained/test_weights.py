"""Files that `torch.save` wrote, in both of its formats."""

import argparse
import os
from collections import OrderedDict, defaultdict, deque
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from actrec import ActrecError
from actrec.pretrained.weights import read_state


class Mode(Enum):
    TRAIN = 1


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(params=["zip", "before 1.6"])
def save(request, tmp_path):
    def save(saved, **options):
        path = tmp_path / "weights.pth"
        torch.save(saved, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return path

    return save


@pytest.fixture
def state():
    torch.manual_seed(0)
    state, shared, marked = nn.BatchNorm1d(3).state_dict(), torch.randn(6, 8), torch.randn(2)
    marked.note = "an attribute"
    state |= {"view": shared[1::2, 2:], "turned": shared.T, "empty": torch.empty(0, 3), "marked": marked}
    state |= {
        str(dtype): shared.to(dtype) for dtype in (torch.half, torch.bfloat16, torch.double, torch.bool)
    }
    state["parameter"] = nn.Parameter(torch.randn(2, 2))
    return state


def assert_same(found, state):
    torch.testing.assert_close(found, dict(state), rtol=0, atol=0)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "any other name"])
def test_the_weights_are_found_among_whatever_a_training_script_saves(key, protocol, state, save, tmp_path):
    optimiser = torch.optim.Adam([state["parameter"]])
    state["parameter"].sum().backward()
    optimiser.step()
    rest = {
        "args": argparse.Namespace(out=Path("a"), mode=Mode.TRAIN, device=torch.device("cpu")),
        "best": np.float64(0.5),
        "loss": torch.tensor(0.5),
        "history": (np.arange(3), deque([1]), defaultdict(list, a=[1]), {1, 2}, b"\xff"),
        "optimizer": optimiser.state_dict(),
        "criterion": nn.CrossEntropyLoss(torch.ones(2)),
        "trap": Trap(tmp_path / "sprung"),
    }
    assert_same(read_state(save(rest | {key: state}, pickle_protocol=protocol)), state)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_a_wrappers_prefix_is_dropped(prefix, state, save):
    assert_same(read_state(save(OrderedDict((prefix + key, value) for key, value in state.items()))), state)


def test_an_archive_without_checksums_is_read(state, save, request):
    request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
    torch.serialization.set_crc32_options(False)
    assert_same(read_state(save(state)), state)


def test_of_several_state_dicts_only_a_usual_name_is_taken(state, save):
    other = {"weight": torch.zeros(1)}
    assert_same(read_state(save({"state_dict_ema": other, "state_dict": state})), state)
    with pytest.raises(ActrecError, match=r"several state dicts \('student', 'teacher'\)"):
        read_state(save({"student": state, "teacher": other}))


@pytest.mark.parametrize("saved", [nn.Linear(2, 2), {"epoch": 1}, {}, [torch.ones(1)]])
def test_a_file_without_a_state_dict_is_named_for_that(saved, save):
    with pytest.raises(ActrecError, match=r"holds no PyTorch state dict.*state_dict\(\)"):
        read_state(save(saved))


def test_a_file_cut_short_anywhere_is_refused_with_no_advice_to_delete_it(state, save):
    path = save(state)
    whole = path.read_bytes()
    for length in (*range(0, len(whole), 97), len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ActrecError, match="or is damaged") as caught:
            read_state(path)
        assert "delete" not in str(caught.value).replace(str(path), "").lower()


def test_a_file_cut_short_in_the_length_of_its_last_storage_is_refused(save):
    path = save({"empty": torch.empty(0)})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ActrecError, match="or is damaged"):
        read_state(path)
