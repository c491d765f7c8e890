"""Pretrained weights: fetching them, and reading them as data. Nothing falls back to random values."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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


class MisfitError(ActrecError):
    """Its message is a clause, which the caller completes with the file and the cure."""


def fetch(source: str, cure: str) -> Path:
    """The weights in a repository of the model hub, or at one of torchvision's URLs.

    A cached copy wins over a newer upload, so that features stay comparable and work goes on offline.
    """
    get = _from_url if source.startswith("https://") else partial(hf_hub_download, filename=_HUB_FILE)
    with suppress(FileNotFoundError):
        return Path(get(source, local_files_only=True))
    log.info("Downloading %s", source)
    try:
        return Path(get(source, local_files_only=False))
    except Exception as error:  # The clients let their HTTP libraries' exceptions through.
        raise ActrecError(
            f"Cannot download {source} ({type(error).__name__}). Check the connection, or {cure}."
        ) from error


def _from_url(url: str, *, local_files_only: bool) -> Path:
    """Shares torchvision's cache. The file's name ends with the start of its SHA-256."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not local_files_only:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
    return path.resolve(strict=True)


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
        raise MisfitError(
            f"the weights are of another architecture: {len(wrong)} tensors differ, and {key} is "
            f"{given.get(key, 'absent')} where it should be {wanted.get(key, 'absent')}"
        )
