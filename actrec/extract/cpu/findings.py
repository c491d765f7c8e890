"""What calibration found for a network, kept so that the next command need not find it again."""

import platform
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from safetensors import SafetensorError

from actrec.avx2 import int16
from actrec.avx2.jit import can_jit
from actrec.extract.cpu.kernels import CalibrationStats
from actrec.files import sha256
from actrec.pretrained.cache import entry, keep
from actrec.runtime.hardware import Hardware, has_vnni


@dataclass(frozen=True)
class Findings:
    """Each layer's input, and how many of its `dtypes_for` it does not bear. All passed their trials."""

    stats: dict[str, CalibrationStats]
    unborne: Counter[str]

    def save(self, path: Path) -> None:
        tensors = {}
        for name, stats in self.stats.items():
            tensors[f"{name}/channels"] = torch.stack([stats.mean, stats.deviation, stats.peak])
            tensors[f"{name}/flags"] = torch.tensor([stats.signed, self.unborne[name]])
            tensors[f"{name}/shape"] = torch.tensor(stats.shape)
            tensors[f"{name}/skip"] = torch.tensor(stats.skip or ())
        keep(path, safetensors.torch.save(tensors))

    @classmethod
    def load(cls, path: Path, names: list[str]) -> Self | None:
        with suppress(OSError, SafetensorError, KeyError):
            tensors, found = safetensors.torch.load(path.read_bytes()), cls({}, Counter())
            for name in names:
                mean, deviation, peak = tensors[f"{name}/channels"]
                (signed, found.unborne[name]), shape, skip = (
                    tuple(tensors[f"{name}/{part}"].tolist()) for part in ("flags", "shape", "skip")
                )
                found.stats[name] = CalibrationStats(
                    shape=shape,
                    mean=mean,
                    deviation=deviation,
                    peak=peak,
                    signed=bool(signed),
                    skip=skip or None,
                )
            return found
        return None


def findings_path(hardware: Hardware, *network: object) -> Path:
    """They hold for one network on one kind of CPU, under the same code."""
    cpu = platform.machine(), sorted(torch.cpu.get_capabilities().items()), has_vnni()
    kernels = hardware.dtype, hardware.int8, int16.suits(hardware), can_jit()
    return entry("calibrations", *network, cpu, kernels, _code())


@cache
def _code() -> list[str]:
    package = Path(__file__).parents[2]
    own = sorted(path for folder in ("extract", "avx2") for path in (package / folder).rglob("*.py"))
    return [*map(version, ("torch", "torchvision", "timm", "llvmlite")), *map(sha256, own)]
