"""Files that appear whole or not at all, and JSON records that are checked as they are read."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import TypeAdapter, ValidationError

from actrec.errors import ActrecError

_UNFINISHED = ".unfinished"
_ABANDONED_AFTER_S = 3600


@contextmanager
def publishing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is complete and on the disk."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise ActrecError(
            f"Cannot write {path}: {error.strerror}. Mend that, then run the same command to go on."
        ) from error
    finally:
        if temporary.exists():
            temporary.unlink()


def publish_copy(source: Path, path: Path) -> None:
    with source.open("rb") as original, publishing(path) as copy:
        shutil.copyfileobj(original, copy)


def publish_link(source: Path, path: Path) -> None:
    """For a `source` that never changes: share its bytes where the file system can, else copy them."""
    try:
        path.hardlink_to(source)
    except OSError:
        publish_copy(source, path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sweep(folder: Path) -> None:
    """Delete what killed writers left. Recent files stay: another process may be writing them."""
    for path in folder.rglob(f".*{_UNFINISHED}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                path.unlink()


def is_record(path: Path, keys: Collection[str]) -> bool:
    """Whether this is a JSON object with all of these keys. Users have files of the same names as ours."""
    try:
        fields = json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError, RecursionError:
        return False
    return isinstance(fields, dict) and fields.keys() >= set(keys)


def require_empty(folder: Path, what: str) -> None:
    """For an output folder that actrec has not made."""
    if folder.exists() and not folder.is_dir():
        raise ActrecError(f"{folder} is a file. Give --out a new folder for the {what}.")
    if any(not path.name.startswith(".") for path in folder.glob("*")):
        raise ActrecError(f"{folder} holds other files. Give --out a new folder for the {what}.")


def unreadable(path: Path, error: OSError) -> ActrecError:
    """The system failed to read a file, which says nothing against its contents."""
    return ActrecError(f"Cannot read {path}: {error.strerror}. Check the disk, then run the same command.")


def require_new(file: Path) -> None:
    if file.exists():
        raise ActrecError(f"{file} exists. Give --out another name.")


def to_json(record: Any, indent: int | None = None) -> str:
    """Dataclasses become objects, less their fields that are None."""

    def present(value: Any) -> dict[str, Any]:
        return {name: field for name, field in vars(value).items() if field is not None}

    return json.dumps(record, default=present, indent=indent)


def write_record(path: Path, record: Any) -> None:
    """A record that is already there stays untouched, so a job with nothing to do needs no write access."""
    data = to_json(record, indent=1).encode()
    if not path.is_file() or path.read_bytes() != data:
        with publishing(path) as file:
            file.write(data)


def read_record[Record](
    path: Path, kind: type[Record], newest_format: int | None = None, cure: str = "Restore it from a copy."
) -> Record:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device would never end.
            raise ValueError("it is no regular file")
        fields = json.loads(path.read_bytes())
        version = fields.get("format") if isinstance(fields, dict) else None
        if newest_format is not None and isinstance(version, int) and version > newest_format:
            raise ActrecError(
                f"{path} has format {version}, and this actrec reads up to {newest_format}. Upgrade actrec."
            )
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (FileNotFoundError, ValueError, RecursionError) as error:
        cause = str(error)
    except OSError as error:
        raise unreadable(path, error) from error
    raise ActrecError(f"{path} is damaged or missing ({cause}). {cure}")
