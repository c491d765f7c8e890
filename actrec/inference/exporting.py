"""`actrec export`: a run as one ONNX file, from uint8 frames to class probabilities."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actrec.densenet3d.clips import SCORING_CLIPS
from actrec.densenet3d.cropping import CLIP_FPS, CLIP_FRAMES, cut, scoring_crops
from actrec.densenet3d.network import ClipConfig
from actrec.errors import ActrecError
from actrec.extract.encoder import Encoder
from actrec.files import publishing, require_new
from actrec.inference.classifier import Classifier, load
from actrec.runtime.progress import log
from actrec.training.stored import as_inputs
from actrec.video import STEPS, View, require_rate, sample_views

_ONE_FILE_BYTES = 2**31 - 2**26


class _FromFrames(nn.Module):
    def __init__(self, model: nn.Module, encoders: Sequence[Encoder]) -> None:
        super().__init__()
        self.model, self.encoders = model, encoders
        self.networks = nn.ModuleList(encoder.plain_network() for encoder in encoders)

    def forward(self, pixels: list[Tensor]) -> Tensor:
        views = dict(zip(_views(self.encoders).values(), pixels, strict=False))
        features = {
            e.spec.kind: network(e.inputs(views[e.backbone.view].flatten(0, 1))).unflatten(0, (-1, STEPS))
            for e, network in zip(self.encoders, self.networks, strict=True)
        }
        return self.model(*(as_inputs(features) if features else pixels)).softmax(-1)


def export(run: str | Path, out: str | Path) -> dict[str, list[int]]:
    """Write a new ONNX file. Gives each input's shape after the batch axis, by its name."""
    out = Path(out)
    if not find_spec("onnxscript"):
        raise ActrecError("Exporting needs ONNX. Run `pip install '.[onnx]'` in the clone.")
    require_new(out)
    classifier = load(run, device="cpu", precision="fp32")
    whole, rules = _FromFrames(classifier.model, classifier.encoders).eval(), _sampling(classifier)
    if sum(tensor.nbytes for tensor in whole.state_dict().values()) > _ONE_FILE_BYTES:
        raise ActrecError(
            "The run's networks are over the 2 GiB that one ONNX file holds. Use smaller backbones."
        )
    examples = [torch.zeros(2, *rule["shape"], dtype=torch.uint8) for rule in rules.values()]
    log.info("Tracing the model, which takes a minute or two")
    with torch.no_grad(), _hushed():
        batch = torch.export.Dim("videos")
        program = torch.onnx.export(
            whole,
            (examples,),
            input_names=list(rules),
            output_names=["probabilities"],
            dynamic_shapes=([{0: batch} for _ in examples],),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(classes=json.dumps(classifier.classes), sampling=json.dumps(rules))
    for node in program.model.graph.all_nodes():  # These hold tracebacks, with this machine's paths.
        node.metadata_props.clear()
    with publishing(out) as file:
        file.write(program.model_proto.SerializeToString())
    return {name: rule["shape"] for name, rule in rules.items()}


def onnx_inputs(
    run: str | Path | Classifier, video: str | Path, *, source_fps: float | None = None
) -> dict[str, np.ndarray]:
    """A video as the exported model takes it: uint8 RGB arrays by input name, in a batch of one."""
    classifier = run if isinstance(run, Classifier) else load(run, device="cpu")
    require_rate("source_fps", source_fps)
    source = classifier.video(video, source_fps)
    if isinstance(config := classifier.plan.config, ClipConfig):
        return {"clips": cut(source, config.size, scoring_crops(config.zoom, SCORING_CLIPS))[None]}
    views = _views(classifier.encoders)
    sampled = sample_views(source, list(views.values())).frames
    return {
        name: sampled[view].pixels[sampled[view].index].reshape(1, *_shape(view))
        for name, view in views.items()
    }


def _views(encoders: Sequence[Encoder]) -> dict[str, View]:
    """The inputs by name. Backbones that see the same frames share one."""
    views: dict[str, View] = {}
    for encoder in encoders:
        if (view := encoder.backbone.view) not in views.values():
            name = "frames" if view.clip_length == 1 else "clips"
            views[f"{encoder.spec.kind}_{name}" if name in views else name] = view
    return views


def _shape(view: View) -> list[int]:
    return [STEPS, *[view.clip_length] * (view.clip_length > 1), view.size, view.size, 3]


def _sampling(classifier: Classifier) -> dict[str, dict[str, Any]]:
    if isinstance(config := classifier.plan.config, ClipConfig):
        crops = scoring_crops(config.zoom, SCORING_CLIPS)
        rule = {
            "shape": [SCORING_CLIPS, CLIP_FRAMES, config.size, config.size, 3],
            "frames": f"those on screen at {CLIP_FRAMES} ticks of a {CLIP_FPS} fps clock; of N ticks, clip k "
            f"starts at round(starts[k] max(N - {CLIP_FRAMES}, 0)), halves to even; a short video loops",
            "resize": "antialiased bilinear, short side to short_sides[k], centre crop",
            "starts": [crop.start for crop in crops],
            "short_sides": [round(config.size * crop.zoom) for crop in crops],
        }
        return {"clips": rule}
    return {
        name: {
            "shape": _shape(view),
            "frames": _frame_rule(view),
            "resize": f"antialiased bilinear, {view.resize}",
        }
        for name, view in _views(classifier.encoders).items()
    }


def _frame_rule(view: View) -> str:
    if view.clip_length == 1:
        return f"of N frames, step t is frame floor((t + 0.5) N / {STEPS})"
    unit = f"frames on screen at the ticks of a {view.fps:g} fps clock" if view.fps else "frames"
    start = f"round(t max(N - {view.clip_length}, 0) / {STEPS - 1})"
    return f"of N {unit}, clip t starts at {start}; a short video loops"


@contextmanager
def _hushed() -> Iterator[None]:
    """The exporter warns of torch's own deprecations and of operators that are not used."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
