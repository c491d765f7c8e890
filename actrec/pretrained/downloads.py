"""Fetching pretrained weights, and identifying a file of them. Nothing falls back to random values."""

import logging
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils.tqdm import tqdm

from actrec.errors import ActrecError
from actrec.pretrained.cache import SHA256, cache_path, keep, kept_sha256, remembered_sha256
from actrec.runtime.progress import log

_HUB_FILE = "model.safetensors"
_SILENCE_S = 60
_LONGEST_TIMEOUT_S = 86_400  # A mirror may ask for decades, which overflow in the hub's HTTP client.


class WeightsFile(NamedTuple):
    path: Path
    sha256: str


def weights_file(path: Path) -> WeightsFile:
    return _checked(path, _hash_in_links(path) or "")


def fetch(source: str, cure: str) -> WeightsFile:
    """The weights in a repository of the model hub, or at one of torchvision's URLs.

    A cached copy wins over a newer upload, so that features stay comparable and work goes on offline.
    """
    path = _cached_or_downloaded(source, cure)
    if source.startswith("https://"):
        return _checked(path.resolve(), _hash_in_name(path))
    if stated := _hash_in_links(path) or kept_sha256(_note(source, path)):
        return _checked(path.resolve(), stated)
    found = _checked(path.resolve(), "")  # Another program put it there, and no hash came with it.
    keep(_note(source, path), found.sha256.encode())
    return found


def _checked(path: Path, stated: str) -> WeightsFile:
    """`stated` is the start of the SHA-256 that a download must have. Most damage shows in nothing else."""
    try:
        digest = remembered_sha256(path)
    except OSError as error:
        raise ActrecError(
            f"Cannot read the weights file {path}: {error.strerror}. Check the path."
        ) from error
    if not digest.startswith(stated):
        raise ActrecError(
            f"The download {path.resolve()} is damaged. Delete it, and it will be fetched again."
        )
    return WeightsFile(path, digest)


def _hash_in_links(path: Path) -> str | None:
    """In the hub's cache, one name on the way from a snapshot's link to the bytes is their SHA-256."""
    while path.exists():
        folder = path.parent.resolve()
        if (
            folder.name == "blobs"
            and folder.parent.name.startswith("models--")
            and SHA256.fullmatch(path.name)
        ):
            return path.name
        if not path.is_symlink():
            break
        path = folder / path.readlink()
    return None


def _note(repository: str, path: Path) -> Path:
    """Where the hash is kept for a cache without links, as on Windows. `path`'s folder names the commit."""
    return cache_path(repository, f"{path.parent.name}.sha256")


def announce(gigabytes: Mapping[str, float]) -> None:
    """Say how much these sources come to, before the first is fetched."""
    if total := sum(size for source, size in gigabytes.items() if size and not _cached(source)):
        log.info("About %.1f GB of weights have to be downloaded, once", total)


def _cached(source: str) -> Path | None:
    path = (
        _torch_cache(source) if source.startswith("https://") else try_to_load_from_cache(source, _HUB_FILE)
    )
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def _cached_or_downloaded(source: str, cure: str) -> Path:
    if cached := _cached(source):
        return cached
    on_hub = not source.startswith("https://")
    log.info("Downloading %s", source)
    try:
        with _downloading():
            return _from_hub(source) if on_hub else _from_url(source)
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
        for name in "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT":
            restore.callback(setattr, constants, name, wanted := getattr(constants, name))
            setattr(constants, name, min(wanted, _LONGEST_TIMEOUT_S))
        if not log.isEnabledFor(logging.INFO):
            restore.callback(hub_log.setLevel, hub_log.level)
            hub_log.setLevel(logging.CRITICAL)
        yield


def _from_hub(repository: str) -> Path:
    bar: Any = None if log.isEnabledFor(logging.INFO) else partial(tqdm, disable=True)
    path = Path(hf_hub_download(repository, filename=_HUB_FILE, tqdm_class=bar))
    if not _hash_in_links(path):
        stated = get_hf_file_metadata(hf_hub_url(repository, _HUB_FILE, revision=path.parent.name)).etag
        keep(_note(repository, path), (stated or "").encode())
    return path


def _torch_cache(url: str) -> Path:
    """torchvision's own place for the file."""
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def _hash_in_name(path: Path) -> str:
    """The names of torchvision's files end with the start of their SHA-256."""
    return path.stem.rpartition("-")[2]


def _from_url(url: str) -> Path:
    path = _torch_cache(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.hub.download_url_to_file(url, str(path), _hash_in_name(path), progress=False)
    return path
