"""Fitting a network to the hardware: its precision, its layout and, on an x86 CPU, its kernels."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.extract.backbones.backbone import Outputs, as_tuple
from actrec.extract.backbones.layers import Layer
from actrec.extract.cpu.adoption import Adopted
from actrec.extract.cpu.findings import Findings
from actrec.extract.cpu.kernels import CalibrationStats, Int8, Int16, Packed, dtypes_for, kernel_for
from actrec.extract.cpu.trials import Plain, Timed, Trials
from actrec.runtime.hardware import Hardware
from actrec.runtime.threads import side_by_side
from actrec.video import View

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
# A video's features must stay within 0.995 of fp32. On real weights, the worst videos had up to three times
# the calibration error in a network of one precision, and twice in one that keeps some layers in fp32.
_LEAST_COSINE_WHOLE = 0.9985
_LEAST_COSINE = 0.9972

type _Maker = Callable[[Layer, CalibrationStats, list[torch.dtype]], nn.Module]


def calibration_pixels(view: View) -> np.ndarray:
    """Four frames or two clips, (N, L, H, W, 3), of overlapping ellipses with the spread of sizes that things
    in photographs have. Drawn pictures make a video's features independent of the videos before it."""
    rng, length = np.random.default_rng(0), view.clip_length
    rows, columns = np.ogrid[: view.size + length, : view.size + length]
    pictures = np.zeros((4 if length == 1 else 2, rows.size, columns.size, 3), np.uint8)
    for picture in pictures:
        for radius in np.sort(view.size / 112 / np.hypot(rng.random(200), 0.01))[::-1]:
            (row, column), stretch = rng.random(2) * rows.size, rng.uniform(0.3, 3)
            band = slice(max(0, int(row - radius / stretch)), int(row + radius / stretch) + 1)
            inside = ((rows[band] - row) * stretch) ** 2 < radius**2 - ((columns - column) / stretch) ** 2
            picture[band][inside] = np.clip(rng.uniform(0, 255) + rng.normal(0, 40, 3), 0, 255)
    pictures[-1] //= 8  # A dark scene is the hardest.
    return np.stack([pictures[:, t : t + view.size, t : t + view.size] for t in range(length)], 1)


def calibrate(
    network: nn.Module, hardware: Hardware, images: Tensor, steps: int, memory: Path | None = None
) -> nn.Module:
    """Use up an fp32 network. It will be given `steps` fp32 inputs like `images`'s at a time.

    `memory` is a file in which the findings are kept, if the caller can tell when they hold.
    """
    if _layers(network):
        return _fitted(network, hardware, images, steps, memory, _LEAST_COSINE)
    held_out = images.chunk(2)[1]
    if hardware.int8 or (hardware.has_kernels and hardware.dtype == torch.float32):
        exact = replace(hardware, dtype=torch.float32)  # What its own code does between the layers stays so.
        adopted = _fitted(Adopted(network, held_out), exact, images, steps, memory, _LEAST_COSINE_WHOLE)
        if hardware == exact or 2 * len(_on(Int8, adopted)) > len(adopted.layers):
            return adopted
    return _whole(network, hardware, held_out)


def _layers(network: nn.Module) -> dict[str, Layer]:
    return {name: module for name, module in network.named_modules() if isinstance(module, Layer)}


def _on(kernel: type, network: nn.Module) -> list[str]:
    return [name for name, module in network.named_modules() if isinstance(module, kernel)]


def _coarsest(network: nn.Module) -> type | None:
    return next((kernel for kernel in (Int8, Int16) if _on(kernel, network)), None)


def _fitted[Network: nn.Module](
    network: Network, hardware: Hardware, images: Tensor, steps: int, memory: Path | None, least: float
) -> Network:
    """Put each layer on its kernel, with as many quantised as leave the outputs a cosine of `least`."""
    layers, trials = _layers(network), Trials()
    if not hardware.has_kernels:
        return _cast(network, hardware)

    def fit(names: list[str], found: Findings, make: _Maker, take: Callable[[str], Layer]) -> None:
        def fit_one(name: str) -> None:
            layer, stats = take(name), found.stats[name]
            dtypes = dtypes_for(layer, stats, hardware)[found.unborne[name] :]
            network.set_submodule(name, make(layer, stats, dtypes))

        # On one core each, so that the features do not depend on the number of cores.
        side_by_side(fit_one, names, most_cores=1)

    if memory and (found := Findings.load(memory, [*layers])):
        fit([*layers], found, kernel_for, layers.pop)  # Each layer leaves its memory to the next kernel.
        return _cast(network, hardware)
    observed, held_out = images.chunk(2)
    ((stats, is_finite),) = side_by_side(partial(_observe, network, layers, steps), [observed], most_cores=1)
    if not is_finite:  # A fused ReLU could turn what is no number into zero, and hide it.
        return _cast(network, hardware)
    found = Findings(stats, Counter())
    is_quantised = any(dtypes_for(layer, stats[name], hardware)[1:] for name, layer in layers.items())
    exact = network(held_out) if is_quantised else ()
    fit([*layers], found, trials.best, layers.__getitem__)
    _cast(network, hardware)
    left = Counter[type]()
    while (kernel := _coarsest(network)) and not _cosine(network(held_out), exact) >= least:
        names = _on(kernel, network)[: left[kernel] + 1]  # The earlier a layer is, the more its errors grow.
        left[kernel] += len(names)
        found.unborne.update(names)
        fit(names, found, trials.best, layers.__getitem__)
    if memory and trials.all_passed:
        found.save(memory)
    return network


def precision_of(network: nn.Module) -> str:
    """The coarsest type to which any of its layers rounds."""
    if kernel := _coarsest(network):
        return kernel.__name__.lower()
    packed = (module for module in network.modules() if isinstance(module, Packed | Plain))
    dtypes = {part.dtype for part in (*packed, *network.parameters()) if part.dtype.is_floating_point}
    return str(min(dtypes, key=lambda dtype: dtype.itemsize, default=torch.float32)).removeprefix("torch.")


def _whole(network: nn.Module, hardware: Hardware, inputs: Tensor) -> nn.Module:
    """Another library's network has one precision: the hardware's, or fp32 if that strays or is slow."""
    if hardware.dtype != torch.float32:
        low = _cast(deepcopy(network), hardware)
        low.register_forward_pre_hook(lambda _, given: given[0].to(hardware.dtype))
        if not hardware.auto_precision:
            return low
        ours, plain = Timed(low, hardware.send(inputs)), Timed(network, inputs)
        close = _cosine(ours(), plain()) >= _LEAST_COSINE_WHOLE
        if close and (not hardware.on_cpu or ours.keeps_up_with(plain)):
            return low
    return _cast(network, replace(hardware, dtype=torch.float32))


def _cosine(found: Outputs, exact: Outputs) -> float:
    """That of the worst row."""
    pairs = zip(as_tuple(found), as_tuple(exact), strict=True)
    return float(torch.cat([F.cosine_similarity(a.flatten(1).to(b), b.flatten(1)) for a, b in pairs]).min())


@torch.no_grad()
def _observe(
    network: nn.Module, layers: dict[str, Layer], steps: int, inputs: Tensor
) -> tuple[dict[str, CalibrationStats], bool]:
    """Each layer's input, and whether the outputs are finite."""
    stats = {}

    def record(name: str, _: nn.Module, given: tuple[Tensor, ...]) -> None:
        (count, *rest), rows = given[0].shape, given[0].flatten(0, -2)
        shape = count * steps // len(inputs), *rest
        skip = given[1].shape[1:] if len(given) > 1 else None
        mean, peak, signed = rows.mean(0), rows.abs().amax(0), bool(rows.min() < 0)
        deviation = (rows - mean).square_().mean(0).sqrt()
        stats[name] = CalibrationStats(
            shape=shape, mean=mean, deviation=deviation, peak=peak, signed=signed, skip=skip
        )

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        return stats, all(output.isfinite().all() for output in as_tuple(network(inputs)))


def _cast[Network: nn.Module](network: Network, hardware: Hardware) -> Network:
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            continue  # Its variances can overflow float16.
        dtype = module.float_dtype(hardware.dtype) if isinstance(module, Layer) else hardware.dtype
        for weight in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if weight.is_floating_point():
                layout = _LAYOUTS.get(weight.ndim, torch.preserve_format)
                weight.data = weight.data.to(dtype, memory_format=layout)
    return network.to(hardware.device)
