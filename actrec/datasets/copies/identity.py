"""Videos' fingerprints by name: their sets of near-copies, and the file in which a run keeps them."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from actrec.datasets.copies.fingerprints import FINGERPRINT_SHAPE, fingerprint
from actrec.datasets.copies.search import near_copies
from actrec.errors import ActrecError
from actrec.files import publishing, unreadable
from actrec.segments import span_of


class Fingerprint(NamedTuple):
    pictures: np.ndarray
    seconds: float

    @classmethod
    def of(cls, thumbnails: np.ndarray, seconds: float) -> Self:
        return cls(fingerprint(thumbnails), seconds)


def copy_sets[Name: Hashable](fingerprints: Mapping[Name, Fingerprint]) -> dict[Name, Name]:
    """For each video that has near-copies, the one that stands for their whole set."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and `extract` never needs it.

    names = list(fingerprints)
    segments = [number for number, name in enumerate(names) if span_of(str(name))]
    pairs = near_copies(*_stacked(fingerprints.values()), segments) if len(names) > 1 else []
    sets = DisjointSet(number for pair in pairs for number in pair)
    for pair in pairs:
        sets.merge(*pair)
    return {names[number]: names[sets[number]] for number in sets}


def _stacked(fingerprints: Iterable[Fingerprint]) -> tuple[np.ndarray, np.ndarray]:
    pictures, seconds = zip(*fingerprints, strict=True)
    return np.stack(pictures), np.array(seconds, float)


def write_fingerprints(path: Path, fingerprints: Iterable[Fingerprint]) -> None:
    with publishing(path) as file:
        file.write(
            safetensors.numpy.save(dict(zip(Fingerprint._fields, _stacked(fingerprints), strict=True)))
        )


def read_fingerprints(path: Path) -> list[Fingerprint]:
    try:
        pictures, seconds = map(safetensors.numpy.load(path.read_bytes()).__getitem__, Fingerprint._fields)
        if pictures.shape != (*seconds.shape, *FINGERPRINT_SHAPE) or pictures.dtype != np.uint8:
            raise ValueError(f"it holds {pictures.dtype} {pictures.shape}")
        return list(map(Fingerprint, pictures, seconds.tolist(), strict=True))
    except OSError as error:
        raise unreadable(path, error) from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ActrecError(f"{path} is damaged ({error}). Restore the run.") from error
