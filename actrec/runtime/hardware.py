"""Which device does the work, in which precision, and with which other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from actrec.errors import ActrecError, is_out_of_memory, require_choice
from actrec.runtime.process_group import ProcessGroup, join_group, launched
from actrec.runtime.progress import log

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_ISA_SETTINGS = "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY"
# What their values leave of the features that actrec asks about. A value that is not here leaves all.
_UP_TO = {
    "sse41": [],
    "avx": [],
    "avx2": ["avx2"],
    "avx2_vnni": ["avx2", "avx_vnni"],
    "avx512_core": ["avx2", "avx512_f"],
    "avx512_core_vnni": ["avx2", "avx512_f", "avx512_vnni"],
}


@dataclass(frozen=True, kw_only=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    ranks: ProcessGroup
    precision: str
    """What the user asked for: "auto", "fp32", "bf16" or "fp16"."""

    @property
    def auto_precision(self) -> bool:
        """Whether a backbone may take a lower or a higher precision than `dtype`, as its weights need."""
        return self.precision == "auto"

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def has_kernels(self) -> bool:
        """Whether this is an x86 CPU on which oneDNN computes in `dtype` natively."""
        native = self.dtype in (torch.float32, _native_dtype(self.device))
        return self.on_cpu and native and torch.backends.mkldnn.is_available() and cpu_has("avx2")

    @property
    def int8(self) -> bool:
        return self.auto_precision and self.has_kernels

    def autocast(self) -> torch.autocast:
        low = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if low else None, enabled=low)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def decode_workers(self, wanted: int | None) -> int:
        """Decoding HD video takes longer than a network. A GPU keeps one core, to be handed its work."""
        if wanted is not None:
            return max(1, wanted)
        cores = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return max(1, min(cores, 16) if self.on_cpu else min(cores - 1, 32))

    def __str__(self) -> str:
        ranks = f", on each of {self.ranks.size} ranks" if self.ranks.size > 1 else ""
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}{ranks}"


def working_dtype(parameter: torch.Tensor) -> torch.dtype:
    """The dtype in which a model computes: autocast's where that is on, else its own."""
    device = parameter.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else parameter.dtype


def mean_along(x: torch.Tensor, axis: int) -> torch.Tensor:
    """On a CPU, `mean` would first copy bf16 to fp32. A sum in fp16 could overflow."""
    return x.sum(axis) / x.shape[axis] if x.is_cpu and x.dtype == torch.bfloat16 else x.mean(axis)


def choose_hardware(device: str = "auto", precision: str = "auto", *, shared: bool = False) -> Hardware:
    """Under torchrun, a `shared` job is split among the ranks."""
    chosen = _device(device)
    require_choice("precision", precision, ["auto", *_DTYPES])
    dtype = _DTYPES.get(precision) or _native_dtype(chosen)
    ranks = join_group(chosen) if shared else ProcessGroup()
    return Hardware(device=chosen, dtype=dtype, ranks=ranks, precision=precision)


def _device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count()) if torch.cuda.is_available()]
    others = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto" and not launched():
        return torch.device(next(filter(_is_usable, gpus), others[0]))
    # Ranks cannot each fall back by themselves: all need the same kind of device.
    own = f"cuda:{os.environ['LOCAL_RANK'] if launched() else 0}"
    wanted = {"auto": own if gpus else "cpu", "cuda": own}.get(name, name)
    if wanted == own and wanted not in gpus and launched():
        raise ActrecError(f"There is no {own} for this rank. Give --nproc-per-node the number of GPUs.")
    if wanted not in (present := gpus + others):
        raise ActrecError(f"There is no device {name!r} here. Give --device one of: {', '.join(present)}.")
    if wanted in gpus and (fault := _fault_of(wanted)):
        raise ActrecError(f"{fault}, or give --device cpu.")
    return torch.device(wanted)


def _is_usable(gpu: str) -> bool:
    if fault := _fault_of(gpu):
        log.warning("%s. Going on without it.", fault)
    return not fault


def _fault_of(gpu: str) -> str | None:
    """torch lists every GPU that the driver sees, even one that it was built without kernels for."""
    try:
        torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        return (
            f"torch {torch.__version__} cannot run on {gpu} ({cause}). "
            "Install a build for that GPU from pytorch.org"
        )
    return None


def _native_dtype(device: torch.device) -> torch.dtype:
    """Emulated low precision is slower than fp32, so only what the hardware has counts."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "mps":  # No lower precision has been checked against fp32 there.
        return torch.float32
    return torch.bfloat16 if cpu_has("avx512_bf16", "amx_bf16") else torch.float32


def has_vnni() -> bool:
    return cpu_has("avx512_vnni", "avx_vnni")


def cpu_has(*features: str) -> bool:
    """Whether it has one of them that no library is told to leave unused."""
    caps = (_UP_TO.get(os.environ.get(name, "").lower()) for name in _ISA_SETTINGS)
    allowed = set(features).intersection(*(cap for cap in caps if cap is not None))
    return any(map(torch.cpu.get_capabilities().get, allowed))


def derived_seed(*entropy: int) -> int:
    return int(np.random.default_rng(entropy).integers(2**63))


@contextmanager
def seeded(hardware: Hardware, *entropy: int) -> Iterator[None]:
    """Seed torch for a block, and give the caller its own generators back afterwards."""
    if min(entropy) < 0:
        raise ActrecError(f"The seed is {min(entropy)}. Give zero or more.")
    seed, device = derived_seed(*entropy), hardware.device
    with torch.random.fork_rng([] if hardware.on_cpu else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
