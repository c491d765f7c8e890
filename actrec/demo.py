"""`actrec demo`: the whole pipeline on videos that actrec draws itself."""

from dataclasses import dataclass
from pathlib import Path

from actrec.datasets.synthetic.scenes import render_demo
from actrec.errors import ActrecError
from actrec.extract.job import extract_features
from actrec.files import is_record, read_record, require_empty, write_record
from actrec.inference.classifier import Prediction, load
from actrec.runtime.progress import log
from actrec.seqmodels.job import train_seq
from actrec.training.metrics import Metrics

_MARKER = "demo.json"


@dataclass(frozen=True, kw_only=True)
class Demo:
    metrics: Metrics
    prediction: Prediction


def run_demo(out: Path, *, clips: int, device: str = "auto", precision: str = "auto") -> Demo:
    """Render `clips` videos of each class, extract, train, and predict one test video."""
    if not is_record(out / _MARKER, ["clips"]):
        require_empty(out, "demo")
        write_record(out / _MARKER, {"clips": clips})
    if (there := read_record(out / _MARKER, dict[str, int]).get("clips")) != clips:
        raise ActrecError(f"{out} holds a demo of {there} clips a class. Give --out a new folder.")
    log.info("Drawing %d clips of each class in %s", clips, out / "videos")
    render_demo(out, clips_per_class=clips)
    extract_features(out / "videos", out / "store", device=device, precision=precision)
    metrics = train_seq(
        out / "store", out / "run", labels=out / "labels.csv", device=device, precision=precision
    )
    classifier = load(out / "run", device=device, precision=precision)
    return Demo(metrics=metrics, prediction=classifier.predict(out / "videos" / min(classifier.plan.test)))
