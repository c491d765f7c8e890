"""What one command finds out about pretrained weights, kept for the next. Any of it may be deleted."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from actrec.errors import ActrecError
from actrec.files import publishing, sha256

SHA256 = re.compile("[0-9a-f]{64}")
_SETTLED_S = 2  # The coarsest tick of a file system's clock.


def cache_path(*parts: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "actrec", *parts)


def entry(kind: str, *key: object) -> Path:
    """The place for a finding that depends on nothing but `key`."""
    return cache_path(kind, hashlib.sha256(repr(key).encode()).hexdigest())


def keep(path: Path, data: bytes) -> None:
    with suppress(ActrecError), publishing(path) as file:  # A cache may be read-only.
        file.write(data)


def kept_sha256(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if SHA256.fullmatch(digest := path.read_text()):
            return digest
    return None


def remembered_sha256(path: Path) -> str:
    """A file is read again whenever it has been written, replaced or moved."""
    stat = path.stat()
    note = entry("hashes", str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if digest := kept_sha256(note):
        return digest
    is_settled = time.time() - stat.st_ctime > _SETTLED_S  # Or else a next write might leave the same times.
    digest = sha256(path)
    if is_settled:
        keep(note, digest.encode())
    return digest
