"""Time networks under other runtimes and their int8 quantisers, on the CPU, beside actrec's own kernels.

    python -m benchmarks.runtimes VIDEOS [BACKBONE...]

It needs the `dev` extra, a C++ compiler, and openvino, nncf and torchao without `openvino-telemetry`.
Each quantiser has its defaults for this CPU, and actrec's calibration images.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import nncf
import onnxruntime
import openvino
import torch
from onnxruntime import quantization
from torch import Tensor
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from actrec.extract.backbones.backbone import as_tuple
from actrec.extract.backbones.catalogue import BACKBONES, find_backbone
from actrec.extract.encoder import Encoder
from actrec.runtime.hardware import choose_hardware, has_vnni
from actrec.runtime.memory import allow_malloc_tuning, reusing_memory
from actrec.runtime.threads import side_by_side
from actrec.video import sample_views, scan_folder

type Runner = Callable[[list[Tensor]], list]

_VIDEOS = 6


def _samples(encoder: Encoder) -> list[Tensor]:
    return list(encoder.calibration_images().split(encoder.backbone.cpu_steps))


def own(encoder: Encoder, _: Path) -> Runner:
    encoder.load()
    return lambda chunks: side_by_side(torch.inference_mode()(encoder.network), chunks)


def torchao_inductor(encoder: Encoder, _: Path) -> Runner:
    """It quantises only torch's own layers, as in `timm:NAME`, and leaves actrec's in fp32."""
    samples, quantiser = _samples(encoder), x86.X86InductorQuantizer()
    quantiser.set_global(x86.get_default_x86_inductor_quantization_config(reduce_range=not has_vnni()))
    observed = prepare_pt2e(torch.export.export(encoder.plain_network(), (samples[0],)).module(), quantiser)
    for sample in samples:
        observed(sample)
    compiled = torch.no_grad()(torch.compile(convert_pt2e(observed), options={"freezing": True}))
    return lambda chunks: [*map(compiled, chunks)]


def _exported(encoder: Encoder, work: Path) -> Path:
    if not (path := work / f"{encoder.name}.onnx").exists():
        given = (_samples(encoder)[0],)
        torch.onnx.export(encoder.plain_network(), given, path, input_names=["x"], verbose=False)
    return path


def _session(path: Path) -> Runner:
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session, pool = onnxruntime.InferenceSession(path, options), ThreadPoolExecutor(torch.get_num_threads())
    return lambda chunks: [*pool.map(lambda x: session.run(None, {"x": x.numpy()})[0], chunks)]


def onnx_runtime_dynamic(encoder: Encoder, work: Path) -> Runner:
    options = {"per_channel": True, "reduce_range": not has_vnni()}
    quantization.quantize_dynamic(_exported(encoder, work), path := work / "dynamic.onnx", **options)
    return _session(path)


def onnx_runtime_static(encoder: Encoder, work: Path) -> Runner:
    feeds = iter({"x": sample.numpy()} for sample in _samples(encoder))
    quantization.quantize_static(
        _exported(encoder, work),
        path := work / "static.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        reduce_range=not has_vnni(),
        activation_type=quantization.QuantType.QUInt8,
    )
    return _session(path)


def openvino_nncf(encoder: Encoder, work: Path) -> Runner:
    core, cores = openvino.Core(), torch.get_num_threads()
    kind = nncf.ModelType.TRANSFORMER if encoder.backbone.whole_video else None
    samples = nncf.Dataset([sample.numpy() for sample in _samples(encoder)])
    quantised = nncf.quantize(core.read_model(_exported(encoder, work)), samples, model_type=kind)
    model, pool = core.compile_model(quantised, "CPU", {"NUM_STREAMS": str(cores)}), ThreadPoolExecutor(cores)
    return lambda chunks: [*pool.map(lambda x: model.create_infer_request().infer(x.numpy())[0], chunks)]


def _by_video(outputs: list) -> Tensor:
    return (
        torch.cat([torch.as_tensor(as_tuple(output)[0]) for output in outputs]).reshape(_VIDEOS, -1).double()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", type=Path)
    parser.add_argument("names", nargs="*", default=["resnet50", "xclip-8f"])
    arguments = parser.parse_args()
    paths = list(scan_folder(arguments.videos).videos.values())[:_VIDEOS]
    with tempfile.TemporaryDirectory() as folder, reusing_memory():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        for name in arguments.names:
            backbone = BACKBONES.get(name) or find_backbone(name, "appearance")
            encoder, view = Encoder([backbone], None, choose_hardware("cpu")), backbone.view
            videos = (sample_views(path, [view]).frames[view] for path in paths)
            inputs = encoder.inputs(torch.cat([torch.from_numpy(own.pixels[own.index]) for own in videos]))
            chunks = list(inputs.split(backbone.cpu_steps))
            exact = _by_video([*map(encoder.plain_network(), chunks)])
            for prepare in own, onnx_runtime_dynamic, onnx_runtime_static, openvino_nncf, torchao_inductor:
                start = time.perf_counter()
                (run := prepare(encoder, Path(folder)))(chunks[:2])
                ready = time.perf_counter()
                found = _by_video(run(chunks))
                seconds = (time.perf_counter() - ready) / _VIDEOS
                least = torch.cosine_similarity(found, exact).min()
                print(
                    f"{backbone.name} {prepare.__name__}: {seconds:.2f} s a video, "
                    f"ready in {ready - start:.0f} s, least cosine {least:.4f}",
                    flush=True,
                )


if __name__ == "__main__":
    allow_malloc_tuning()
    main()
