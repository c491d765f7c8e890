"""Reading what `torch.save` wrote, as data: nothing that a file names is imported or called.

torch's own safe reader refuses a whole checkpoint for one foreign object, such as its training arguments. It
also refuses the format from before PyTorch 1.6, which is that of many published weights.
"""

import pickle
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype
    start: int


class SavedTensor(NamedTuple):
    """Where a tensor lies in the file. The unpickler never holds a real one, whose methods it could call."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _Dict(dict[Any, Any]):
    """An `OrderedDict`, less its attributes."""

    def __setstate__(self, _: object) -> None: ...


class _Foreign:
    """Stands in for any other class, function or object, and keeps nothing."""

    def __init__(self, *_: object, **__: object) -> None: ...

    def __call__(self, *_: object) -> _Foreign:
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # It reads any bytes that Python 2 wrote.
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return _Dict
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return _DTYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: SavedTensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":
                return lambda rebuild, _, fields, __: rebuild(*fields)
        return _Foreign

    def persistent_load(self, saved: Any) -> object:
        match saved:
            case "storage", torch.dtype() as dtype, key, _, _, *view:
                self.dtypes[key] = dtype
                return _Storage(key, dtype, view[0][1] if view and view[0] else 0)
        return _Foreign


def read_pickled(file: IO[bytes], choose: Callable[[Any], dict[str, SavedTensor]]) -> dict[str, Tensor]:
    """The tensors that `choose` picks from the saved object. The others, as an optimiser's, are not read."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    saved, read = _open_zip(file) if is_zip else _open_old_format(file)

    @cache
    def values(key: str, dtype: torch.dtype) -> Tensor:
        data = np.frombuffer(read(key), np.uint8)
        return torch.tensor(data).view(dtype) if len(data) else torch.empty(0, dtype=dtype)

    return {
        name: values(storage.key, storage.dtype).as_strided(shape, stride, storage.start + offset)
        for name, (storage, offset, shape, stride) in choose(saved).items()
    }


def _open_zip(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    for member in members.values():
        if not member.CRC:  # torch can be told to write no checksums.
            del member.CRC
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise ValueError("it was saved on a big-endian machine")
    saved = _Unpickler(archive.open(members["data.pkl"])).load()
    return saved, lambda key: archive.read(members[f"data/{key}"])


def _open_old_format(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    """Five pickles: three of header, the object, and the keys of the storages that follow them."""
    if _Unpickler(file).load() != _OLD_FORMAT_MAGIC:
        raise ValueError("torch.save did not write it")
    for _ in range(2):
        _Unpickler(file).load()
    unpickler, places = _Unpickler(file), {}
    saved = unpickler.load()
    for key in _Unpickler(file).load():
        size = struct.unpack("<Q", file.read(8))[0] * unpickler.dtypes[key].itemsize
        places[key] = file.tell(), size
        file.seek(size, 1)
    if file.tell() > file.seek(0, 2):
        raise EOFError("it is cut short")

    def read(key: str) -> bytes:
        start, size = places[key]
        file.seek(start)
        return file.read(size)

    return saved, read
