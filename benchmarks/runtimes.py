"""Time the presets' networks under other runtimes, on the CPU, beside actrec's own kernels.

    python -m benchmarks.runtimes [BACKBONE...]

It needs the `dev` extra, a C++ compiler and `pip install --no-deps openvino`, which leaves out its telemetry.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import torch
from torch import Tensor, nn

from actrec.extract.backbones.catalogue import BACKBONES, PRESETS
from actrec.extract.cpu.calibration import calibration_pixels
from actrec.extract.encoder import Encoder, load_networks
from actrec.runtime.hardware import choose_hardware
from actrec.runtime.memory import allow_malloc_tuning, reusing_memory
from actrec.runtime.threads import side_by_side
from actrec.video import STEPS
from benchmarks.checkpoints import write_paper_checkpoints

type Runner = Callable[[list[Tensor]], list]

_VIDEOS = 4


def own(encoder: Encoder, _: Tensor, __: Path) -> Runner:
    load_networks([encoder])
    return lambda chunks: side_by_side(torch.inference_mode()(encoder.network), chunks)


def inductor(encoder: Encoder, chunk: Tensor, _: Path) -> Runner:
    compiled = torch.compile(encoder.plain_network(), options={"freezing": True})
    run = torch.no_grad()(encoder.hardware.autocast()(compiled))
    run(chunk)
    return lambda chunks: [run(chunk).float() for chunk in chunks]


def _exported(network: nn.Module, chunk: Tensor, work: Path) -> str:
    torch.onnx.export(network, (chunk,), path := work / "network.onnx", input_names=["x"], verbose=False)
    return str(path)


def onnx_runtime(encoder: Encoder, chunk: Tensor, work: Path) -> Runner:
    """In fp32: it has no bf16 convolution on x86."""
    session = onnxruntime.InferenceSession(_exported(encoder.plain_network(), chunk, work))
    return lambda chunks: [session.run(None, {"x": chunk.numpy()})[0] for chunk in chunks]


def open_vino(encoder: Encoder, chunk: Tensor, work: Path) -> Runner:
    """In the precision that it picks, with one stream a core."""
    cores, path = torch.get_num_threads(), _exported(encoder.plain_network(), chunk, work)
    model = openvino.Core().compile_model(path, "CPU", {"NUM_STREAMS": str(cores)})
    pool = ThreadPoolExecutor(cores)
    return lambda chunks: [*pool.map(lambda x: model.create_infer_request().infer(x.numpy())[0], chunks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["resnet50", "xclip", *PRESETS["paper"].values()])
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as folder, reusing_memory():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        weights = dict(zip(PRESETS["paper"].values(), write_paper_checkpoints(Path(folder)), strict=True))
        for backbone in map(BACKBONES.__getitem__, names):
            encoder = Encoder([backbone], weights.get(backbone.name), choose_hardware("cpu"))
            pixels = calibration_pixels(backbone.view)
            chunk = encoder.inputs(torch.from_numpy(pixels[np.arange(backbone.cpu_steps) % len(pixels)]))
            exact, chunks = encoder.plain_network()(chunk), [chunk] * (_VIDEOS * STEPS // len(chunk))
            for prepare in own, inductor, onnx_runtime, open_vino:
                start = time.perf_counter()
                run = prepare(encoder, chunk, Path(folder))
                found = torch.as_tensor(run(chunks[:2])[0])
                ready = time.perf_counter()
                run(chunks)
                seconds = (time.perf_counter() - ready) / _VIDEOS
                cosine = torch.cosine_similarity(found.flatten().double(), exact.flatten().double(), 0)
                print(
                    f"{backbone.name} {prepare.__name__}: {seconds:.2f} s a video, "
                    f"ready in {ready - start:.0f} s, cosine {cosine:.4f}",
                    flush=True,
                )


if __name__ == "__main__":
    allow_malloc_tuning()
    main()
