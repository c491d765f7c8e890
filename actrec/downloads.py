"""Fetching pretrained weights, and identifying a file of them. Nothing falls back to random values."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils.tqdm import tqdm

from actrec.errors import ActrecError
from actrec.files import sha256
from actrec.progress import log

_HUB_FILE = "model.safetensors"
_SILENCE_S = 60


class WeightsFile(NamedTuple):
    path: Path
    sha256: str


def weights_file(path: Path) -> WeightsFile:
    try:
        digest = sha256(path)
    except OSError as error:
        raise ActrecError(
            f"Cannot read the weights file {path}: {error.strerror}. Check the path."
        ) from error
    # The hub's cache names a file by this hash, which shows up damage that nothing else would.
    if path.parent.name == "blobs" and len(path.name) == len(digest) and path.name != digest:
        raise ActrecError(f"The download {path} is damaged. Delete it, and it will be fetched again.")
    return WeightsFile(path, digest)


def fetch(source: str, cure: str) -> WeightsFile:
    """The weights in a repository of the model hub, or at one of torchvision's URLs.

    A cached copy wins over a newer upload, so that features stay comparable and work goes on offline.
    """
    return weights_file(_cached_or_downloaded(source, cure))


def _cached_or_downloaded(source: str, cure: str) -> Path:
    on_hub = not source.startswith("https://")
    cached = try_to_load_from_cache(source, _HUB_FILE) if on_hub else _torch_cache(source)
    if isinstance(cached, str | Path) and Path(cached).is_file():
        return Path(cached).resolve()
    log.info("Downloading %s", source)
    try:
        with _downloading():
            return Path(_from_hub(source) if on_hub else _from_url(source)).resolve()
    except Exception as error:  # The clients let their HTTP libraries' exceptions through.
        root = error.__cause__ or error  # The hub reports most causes as a file that is not in its cache.
        cause = (str(root).strip() or type(root).__name__).splitlines()[0][:200]
        cause = "HF_HUB_OFFLINE is set" if on_hub and constants.HF_HUB_OFFLINE else cause
        raise ActrecError(f"Cannot download {source} ({cause}). Mend that, or {cure}.") from error


@contextmanager
def _downloading() -> Iterator[None]:
    """torch's client has no timeout of its own, and the hub's prints its retries unasked."""
    hub_log = logging.getLogger("huggingface_hub")
    with ExitStack() as restore:
        restore.callback(socket.setdefaulttimeout, socket.getdefaulttimeout())
        socket.setdefaulttimeout(_SILENCE_S)
        if not log.isEnabledFor(logging.INFO):
            restore.callback(hub_log.setLevel, hub_log.level)
            hub_log.setLevel(logging.CRITICAL)
        yield


def _from_hub(repository: str) -> str:
    bar: Any = None if log.isEnabledFor(logging.INFO) else partial(tqdm, disable=True)
    return hf_hub_download(repository, filename=_HUB_FILE, tqdm_class=bar)


def _torch_cache(url: str) -> Path:
    """torchvision's own place for the file. Its name ends with the start of its SHA-256."""
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def _from_url(url: str) -> Path:
    path = _torch_cache(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
    return path
