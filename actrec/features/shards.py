"""One immutable HDF5 file of rows.

h5py only lays a shard out and finds its rows. The rows are contiguous, so they are read straight from
the file: no HDF5 handle is kept, and any thread or process may read, after a fork too.
"""

import io
import time
import uuid
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from actrec.errors import ActrecError
from actrec.features.spec import Spec
from actrec.files import publishing

_FLOAT16 = np.dtype("<f2")


class DamagedShardError(ActrecError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}). Run `actrec extract` again to mend it.")


@dataclass(frozen=True, slots=True)
class Row:
    video_id: str
    content_hash: str
    damaged_frames: int
    features: np.ndarray


@dataclass(frozen=True, slots=True)
class StoredRow:
    """Where a row lies, and what it has to add up to."""

    video_id: str
    content_hash: str
    damaged_frames: int
    checksum: int
    path: Path
    offset: int
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        features = np.zeros(self.shape, _FLOAT16)
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                file.readinto(features.data)
        except OSError as error:
            raise DamagedShardError(self.path, str(error.strerror)) from error
        if _checksum(self.content_hash, features) != self.checksum:
            raise DamagedShardError(self.path, f"the row of {self.video_id} fails its checksum")
        return features


def first_damage(rows: Sequence[StoredRow]) -> str | None:
    """Read every row, and give the cause for the first that fails."""

    def check(row: StoredRow) -> None:
        row.read()

    try:
        with ThreadPoolExecutor() as readers:
            [*readers.map(check, rows)]
    except DamagedShardError as error:
        return str(error)
    return None


def _checksum(content_hash: str, features: np.ndarray) -> int:
    return zlib.crc32(features.data, zlib.crc32(content_hash.encode()))


def write_shard(folder: Path, spec: Spec, rows: Sequence[Row]) -> None:
    # HDF5 does not recover from a failed write, so it works in memory and never meets a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as shard:
        shard.attrs["spec"] = np.bytes_(spec.to_json())
        features = shard.create_dataset("features", (len(rows), *spec.shape), _FLOAT16)
        checksums = []
        for index, row in enumerate(rows):
            features[index] = values = np.ascontiguousarray(row.features, _FLOAT16)
            checksums.append(_checksum(row.content_hash, values))
        shard["checksums"] = np.array(checksums, "<u4")
        shard["video_ids"] = np.array([row.video_id.encode(errors="surrogateescape") for row in rows])
        shard["content_hashes"] = np.array([row.content_hash.encode() for row in rows])
        shard["damaged_frames"] = np.array([row.damaged_frames for row in rows], "<u4")
    with publishing(folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.h5") as file:
        file.write(image.getbuffer())


def find_shards(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.h5") if path.is_file())


def index_shard(path: Path, spec: Spec) -> list[StoredRow]:
    try:
        with path.open("rb") as file, h5py.File(file, "r") as shard:
            if shard.attrs["spec"] != spec.to_json().encode():
                raise ValueError("it belongs to another stream")
            features = _own_dataset(shard, "features")
            if features.shape[1:] != spec.shape or features.dtype != _FLOAT16:
                raise ValueError(f"its rows are {features.dtype} {features.shape[1:]}")
            start, size = features.id.get_offset(), spec.row_bytes
            names = "video_ids", "content_hashes", "damaged_frames", "checksums"
            columns = [_own_dataset(shard, name)[:].tolist() for name in names]
            offsets = range(start, start + len(features) * size, size)
            return [
                StoredRow(
                    name.decode(errors="surrogateescape"), source.decode(), lost, crc, path, at, spec.shape
                )
                for name, source, lost, crc, at in zip(*columns, offsets, strict=True)
            ]
    except Exception as error:  # h5py reports damage as any of a dozen exception types.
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
