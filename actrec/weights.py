"""Pretrained weights: fetching them, and reading them as data. Nothing falls back to random values."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.progress import log

State = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)

IMAGENET_MEAN = 123.675, 116.28, 103.53
IMAGENET_STD = 58.395, 57.12, 57.375

_HUB_FILE = "model.safetensors"


def fetch(repository: str, cure: str) -> Path:
    """A cached copy wins over a newer upload, so that features stay comparable and work goes on offline."""
    with suppress(FileNotFoundError):
        return Path(hf_hub_download(repository, _HUB_FILE, local_files_only=True))
    log.info("Downloading %s from huggingface.co", repository)
    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # The hub's client lets its HTTP library's exceptions through.
        raise ActrecError(
            f"Cannot download {repository} from huggingface.co ({type(error).__name__}). "
            f"Check the connection, or {cure}."
        ) from error


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ActrecError(
            f"Cannot read the weights file {path}: {error.strerror}. Check the path."
        ) from error


def read_state(path: Path) -> State:
    """Read safetensors or a PyTorch state dict, bare or under `state_dict`, less any `module.` prefix."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9).endswith(b"{")
        if is_safetensors:
            state = safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            state = saved.get("state_dict", saved)
        return {key.removeprefix("module."): value.detach() for key, value in state.items()}
    except Exception as error:  # Foreign bytes make the unpickler raise almost anything.
        raise ActrecError(
            f"{path} is not a safetensors file or a PyTorch state dict of plain tensors "
            f"({type(error).__name__}). If it is a download that broke off, fetch it again."
        ) from error


def build_with(build: Callable[[], Network], state: State) -> Network:
    """Build a network around `state`, which must fit exactly, without first filling it with random values."""
    with torch.device("meta"):
        network = build()
    require_fit(network, state)
    network.load_state_dict(state, assign=True)
    return network.float().eval()


def require_fit(network: nn.Module, state: State) -> None:
    wanted, given = (
        {key: tuple(value.shape) for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
        for tensors in (network.state_dict(), state)
    )
    wrong = [key for key in wanted | given if wanted.get(key) != given.get(key)]
    if wrong:
        key = wrong[0]
        raise ActrecError(
            f"the weights are of another architecture: {len(wrong)} tensors differ, and {key} is "
            f"{given.get(key, 'absent')} where it should be {wanted.get(key, 'absent')}"
        )
