"""`actrec explain`: where and when in a video a run finds its class, or its attention looks."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from actrec.densenet3d.attention import SpatialAttention
from actrec.densenet3d.clips import SCORING_CLIPS
from actrec.densenet3d.cropping import CLIP_FRAMES
from actrec.densenet3d.network import ClipClassifier
from actrec.errors import ActrecError, require_choice
from actrec.files import require_new
from actrec.inference.classifier import Classifier, Prediction, load
from actrec.report.overlay import Box, draw_tiles, write_movie, write_sheet
from actrec.seqmodels.models import SequenceClassifier
from actrec.training.attribution import attribute_clip, attribute_features
from actrec.training.scoring import Inputs
from actrec.video import STEPS, View, sample_views

_WRITERS = {".png": write_sheet, ".mp4": write_movie}
_WHOLE_FRAMES = View(size=224, crop=False, clip_length=1)

# What a full glow and a full bar stand for, at the least. A larger value widens the scale.
_FULL_LOG_ODDS = 32, 16  # Of a whole video that is like this cell, or like this step.
_FULL_WEIGHT = 8, 4  # Times an even share.


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Sixteen frames, with a map and a value for each where the model has them: log-odds, or attention.

    A 3D network's frames are its scoring clip number `clip`. A box is left, top, right and bottom, as
    fractions of the frame.
    """

    prediction: Prediction
    frames: np.ndarray
    spatial: np.ndarray | None
    temporal: np.ndarray | None = None
    clip: int | None = None

    @property
    def boxes(self) -> list[Box] | None:
        return None if self.clip is None or self.spatial is None else [*map(box_around_peak, self.spatial)]


def explain(
    run: str | Path,
    video: str | Path,
    out: str | Path,
    *,
    attention: bool = False,
    device: str = "auto",
    precision: str = "auto",
    source_fps: float | None = None,
) -> Explanation:
    """Draw what moved the predicted class's score, or the run's `attention`, into a new .png or .mp4."""
    out = Path(out)
    require_choice("--out ending", out.suffix.lower(), _WRITERS)
    require_new(out)
    classifier = load(run, device=device, precision=precision, source_fps=source_fps)
    found = (attend if attention else attribute)(classifier, Path(video))
    label = found.prediction.label
    title = f"{label} {found.prediction.scores[label]:.0%}"
    if found.clip is not None:
        title += f", clip {found.clip + 1} of {SCORING_CLIPS}"
    if not attention:
        title += ": yellow for, blue against"
    elif isinstance(classifier.model, SequenceClassifier) and classifier.model.shortcut:
        title += ": attention, which the shortcut bypasses"
    else:
        title += ": attention"
    heat, bars, legend = _to_scale(found, attention)
    tiles = draw_tiles(found.frames, heat, bars, found.boxes if attention else None)
    _WRITERS[out.suffix.lower()](out, tiles, f"{title}\n{legend}")
    return found


def _to_scale(found: Explanation, attention: bool) -> tuple[np.ndarray | None, np.ndarray | None, str]:
    """The maps and the bars from -1 to 1, and their legend. Zero stays zero, and nothing is stretched."""
    if attention and found.clip is not None:
        return found.spatial, None, "Full glow: an open gate"
    scaled: list[np.ndarray | None] = [None, None]
    legend = []
    for index, (name, values) in enumerate({"glow": found.spatial, "bar": found.temporal}.items()):
        if values is None:
            continue
        if attention:  # The weights of one frame's regions add up to one, as do those of the frames.
            even = 1 / values[0].size if values.ndim > 1 else 1 / len(values)
            full = max(_FULL_WEIGHT[index] * even, values.max())
            legend.append(f"Full {name}: {full / even:.1f}x an even share")
        else:
            full = max(_FULL_LOG_ODDS[index] / values.size, np.abs(values).max())
            legend.append(f"Full {name}: {full:.2g} log-odds. All {name}s together: {values.sum():+z.1f}")
        scaled[index] = values / full
    return scaled[0], scaled[1], "\n".join(legend)


def attribute(classifier: Classifier, video: Path) -> Explanation:
    """Predict, and share the class's log-odds out among places and steps."""
    model = classifier.model
    with _recording({"logits": model.head} if isinstance(model, ClipClassifier) else {}) as outputs:
        prediction, inputs = _predict(classifier, video)
    label = classifier.classes.index(prediction.label)
    if isinstance(model, SequenceClassifier):
        spatial, temporal = attribute_features(model, inputs[0], inputs[1], label)
        frames = _steps(classifier, video)
        return Explanation(prediction=prediction, frames=frames, spatial=spatial, temporal=temporal)
    # The clips' probabilities are averaged, so the surest clip has the largest part in the prediction.
    clip = int(outputs["logits"][0].log_softmax(-1)[:, label].argmax())
    cells = attribute_clip(model, frames_THWC := _clip(inputs, clip), label)
    maps = cells.repeat(CLIP_FRAMES // len(cells), 0) * len(cells) / CLIP_FRAMES
    return Explanation(
        prediction=prediction,
        frames=frames_THWC.cpu().numpy(),
        spatial=maps,
        temporal=maps.sum((1, 2)),
        clip=clip,
    )


def attend(classifier: Classifier, video: Path) -> Explanation:
    """Predict, and record the attention on the way."""
    kind = SpatialAttention if isinstance(classifier.model, ClipClassifier) else nn.Softmax
    modules = {name: module for name, module in classifier.model.named_modules() if isinstance(module, kind)}
    if not modules:
        raise ActrecError(
            f"This {classifier.plan.config.model} run has no spatial or temporal attention to show. "
            "Leave out --attention, or train racnn, spatial on cubes, or addnet with spatial attention."
        )
    with _recording(modules) as outputs:
        prediction, inputs = _predict(classifier, video)
    if kind is SpatialAttention:
        # The first gate has the finest map, and the middle clip stands for the video.
        clip = SCORING_CLIPS // 2
        maps = next(iter(outputs.values()))[0][clip, ..., 0].sigmoid().numpy()
        maps = maps.repeat(CLIP_FRAMES // len(maps), 0)
        frames = _clip(inputs, clip).cpu().numpy()
        return Explanation(prediction=prediction, frames=frames, spatial=maps, clip=clip)
    spatial = temporal = None
    weights_TSR = {name: torch.stack(steps)[:, :, 0, 0].numpy() for name, steps in outputs.items()}
    if layers := [weights for name, weights in weights_TSR.items() if "decoder" not in name]:
        both = np.mean(layers, 0)
        spatial = ((both[:, 0] + both[::-1, 1]) / 2).reshape(STEPS, *classifier.plan.streams[0].shape[1:3])
    if decoders := [weights for name, weights in weights_TSR.items() if "decoder" in name]:
        temporal = decoders[0].mean((0, 1))
    frames = _steps(classifier, video)
    return Explanation(prediction=prediction, frames=frames, spatial=spatial, temporal=temporal)


def _predict(classifier: Classifier, video: Path) -> tuple[Prediction, Inputs]:
    """The prediction, and what the model was given for it."""
    given: list[Inputs] = []
    with classifier.model.register_forward_pre_hook(lambda _, inputs: given.append(inputs)):
        return classifier.predict(video), given[0]


def _clip(inputs: Inputs, number: int) -> Tensor:
    return next(clips[0, number] for clips in inputs if clips is not None)


def _steps(classifier: Classifier, video: Path) -> np.ndarray:
    sampled = sample_views(classifier.video(video), [_WHOLE_FRAMES]).frames[_WHOLE_FRAMES]
    return sampled.pixels[sampled.index[:, 0]]


@contextmanager
def _recording(modules: Mapping[str, nn.Module]) -> Iterator[dict[str, list[Tensor]]]:
    outputs: dict[nn.Module, list[Tensor]] = {module: [] for module in modules.values()}
    with ExitStack() as hooks:
        for module in outputs:
            hooks.enter_context(
                module.register_forward_hook(lambda m, _, y: outputs[m].append(y.float().cpu()))
            )
        yield {name: outputs[module] for name, module in modules.items()}


def box_around_peak(heat: np.ndarray) -> Box:
    """The ADD-Net paper's Fig. 6: the extent of the cells that join the peak above half its height.

    Heights count from zero, so the box of a flat map is the whole frame.
    """
    regions, _ = ndimage.label(heat.clip(min=0) >= heat.max() / 2)
    rows, columns = ndimage.find_objects(regions)[regions.flat[heat.argmax()] - 1]
    height, width = heat.shape
    return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
