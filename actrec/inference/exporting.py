"""`actrec export`: a run as one ONNX file, from uint8 frames to class probabilities."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError
from actrec.files import publishing, require_new
from actrec.inference.classifier import Classifier, load
from actrec.runtime.progress import log
from actrec.video import require_rate

_ONE_FILE_BYTES = 2**31 - 2**26


class _FromPixels(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.preprocess, self.model = classifier.preprocessor.network(), classifier.model

    def forward(self, pixels: list[Tensor]) -> Tensor:
        return self.model(*self.preprocess(pixels)).softmax(-1)


def export(run: str | Path, out: str | Path) -> dict[str, list[int]]:
    """Write a new ONNX file. Gives each input's shape after the batch axis, by its name."""
    out = Path(out)
    if not find_spec("onnxscript"):
        raise ActrecError("Exporting needs ONNX. Run `pip install '.[onnx]'` in the clone.")
    require_new(out)
    classifier = load(run, device="cpu", precision="fp32")
    whole, rules = _FromPixels(classifier).eval(), classifier.preprocessor.sampling()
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
    return classifier.preprocessor.pixels(classifier.video(video, source_fps))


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
