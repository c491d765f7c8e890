"""One immutable HDF5 file of rows.

h5py only lays a shard out and finds its rows. The rows are contiguous, so they are read straight from
the file: no HDF5 handle is kept, and any thread or process may read, after a fork too.
"""

import errno
import io
import time
import uuid
import zlib
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from actrec.errors import ActrecError
from actrec.features.facts import FactsLayout
from actrec.features.spec import Spec
from actrec.files import publishing, unreadable

type Layout = Spec | FactsLayout


class DamagedShardError(ActrecError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}). Run `actrec extract` again to mend it.")


@dataclass(frozen=True, slots=True)
class Row:
    video_id: str
    content_hash: str
    damaged_frames: int
    precision: str
    values: np.ndarray


@dataclass(frozen=True, slots=True)
class StoredRow:
    """Where a row lies, and what it has to add up to."""

    video_id: str
    content_hash: str
    damaged_frames: int
    precision: str
    checksum: int
    offset: int
    path: Path
    layout: Layout

    def read(self) -> np.ndarray:
        values = np.zeros(self.layout.shape, self.layout.dtype)
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                file.readinto(values.view(np.uint8).data)
        except OSError as error:
            raise unreadable(self.path, error) from error
        if _checksum(self.content_hash, values) != self.checksum:
            raise DamagedShardError(self.path, f"the row of {self.video_id} fails its checksum")
        return values


def first_damage(rows: Sequence[StoredRow]) -> str | None:
    """Read every row, and give the cause for the first that fails."""
    try:
        with ThreadPoolExecutor() as readers:
            deque(readers.map(StoredRow.read, rows, buffersize=32), maxlen=0)
    except DamagedShardError as error:
        return str(error)
    return None


def _checksum(content_hash: str, values: np.ndarray) -> int:
    return zlib.crc32(values.view(np.uint8).data, zlib.crc32(content_hash.encode()))


def write_shard(folder: Path, layout: Layout, rows: Sequence[Row]) -> Path:
    # HDF5 does not recover from a failed write, so it works in memory and never meets a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as shard:
        shard.attrs["spec"] = np.bytes_(layout.to_json())
        dataset = shard.create_dataset(layout.dataset, (len(rows), *layout.shape), layout.dtype)
        checksums = []
        for index, row in enumerate(rows):
            dataset[index] = values = np.ascontiguousarray(row.values, layout.dtype)
            checksums.append(_checksum(row.content_hash, values))
        shard["checksums"] = np.array(checksums, "<u4")
        shard["video_ids"] = np.array([row.video_id.encode(errors="surrogateescape") for row in rows])
        shard["content_hashes"] = np.array([row.content_hash.encode() for row in rows])
        shard["damaged_frames"] = np.array([row.damaged_frames for row in rows], "<u4")
        shard["precisions"] = np.array([row.precision.encode() for row in rows])
    with publishing(path := folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.h5") as file:
        file.write(image.getbuffer())
    return path


def find_shards(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.h5") if path.is_file())


def index_shard(path: Path, layout: Layout) -> list[StoredRow]:
    try:
        with path.open("rb") as file, h5py.File(file, "r") as shard:
            if shard.attrs["spec"] != layout.to_json().encode():
                raise ValueError("it belongs to another stream")
            dataset = _own_dataset(shard, layout.dataset)
            if dataset.shape[1:] != layout.shape or dataset.dtype != layout.dtype:
                raise ValueError(f"its rows are {dataset.dtype} {dataset.shape[1:]}")
            start, size = dataset.id.get_offset(), layout.row_bytes

            def column(name: str) -> list[Any]:
                return _own_dataset(shard, name)[:].tolist()

            columns = (
                [name.decode(errors="surrogateescape") for name in column("video_ids")],
                map(bytes.decode, column("content_hashes")),
                column("damaged_frames"),
                map(bytes.decode, column("precisions")) if "precisions" in shard else [""] * len(dataset),
                column("checksums"),
                range(start, start + len(dataset) * size, size),
            )
            return [*map(StoredRow, *columns, [path] * len(dataset), [layout] * len(dataset), strict=True)]
    except MemoryError:
        raise
    except Exception as error:  # h5py reports damage as any of a dozen exception types.
        # A damaged address makes a seek invalid, and another extraction may just have set the shard aside.
        # Any other error with a number is the system's.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.ENOENT):
            raise unreadable(path, error) from error
        raise DamagedShardError(path, " ".join(str(error).split())) from error


def _own_dataset(shard: h5py.File, name: str) -> h5py.Dataset:
    """Only data that lies whole in this file has an offset: not external, virtual or chunked data."""
    if not isinstance(shard.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is missing or is a link")
    dataset = shard[name]
    offset = dataset.id.get_offset()
    if offset is None or offset + dataset.nbytes > shard.id.get_filesize():
        raise ValueError(f"{name} is not stored whole in the file")
    return dataset
