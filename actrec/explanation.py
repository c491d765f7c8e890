"""`actrec explain`: where and when a run's attention looks in a video."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from actrec.classifier import Classifier, Prediction, load
from actrec.densenet3d.attention import SpatialAttention
from actrec.densenet3d.clips import SCORING_CLIPS
from actrec.densenet3d.cropping import CLIP_FRAMES, cut, scoring_crops
from actrec.densenet3d.network import ClipConfig
from actrec.errors import ActrecError, require_choice
from actrec.files import require_new
from actrec.report.overlay import Box, draw_tile, write_movie, write_sheet
from actrec.video import STEPS, View, sample_views

_WRITERS = {".png": write_sheet, ".mp4": write_movie}
_WHOLE_FRAMES = View(size=224, crop=False, clip_length=1)


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Sixteen frames, with a spatial map and a temporal weight for each where the model has them.

    A box is left, top, right and bottom, as fractions of the frame.
    """

    prediction: Prediction
    frames: np.ndarray
    spatial: np.ndarray | None
    temporal: np.ndarray | None = None
    boxes: list[Box] | None = None


def explain(
    run: str | Path,
    video: str | Path,
    out: str | Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    source_fps: float | None = None,
) -> Explanation:
    """Draw the run's attention over the video into `out`, a new .png contact sheet or .mp4."""
    out = Path(out)
    require_choice("--out ending", out.suffix.lower(), _WRITERS)
    require_new(out)
    found = attend(load(run, device=device, precision=precision, source_fps=source_fps), Path(video))
    tiles = [
        draw_tile(
            frame,
            None if found.spatial is None else _spread(found.spatial[step]),
            None if found.temporal is None else found.temporal[step] / found.temporal.max(),
            found.boxes[step] if found.boxes else None,
        )
        for step, frame in enumerate(found.frames)
    ]
    label = found.prediction.label
    caption = f"{label} {found.prediction.scores[label]:.0%}"
    if found.spatial is not None:  # Each map is stretched for show, so say how flat it really is.
        caption += (
            f", peak attention {(found.spatial.max((1, 2)) / found.spatial.mean((1, 2))).mean():.2f}x mean"
        )
    _WRITERS[out.suffix.lower()](out, tiles, caption)
    return found


def attend(classifier: Classifier, video: Path) -> Explanation:
    """Predict, and record the attention on the way."""
    config = classifier.plan.config
    kind = SpatialAttention if isinstance(config, ClipConfig) else nn.Softmax
    modules = {name: module for name, module in classifier.model.named_modules() if isinstance(module, kind)}
    if not modules:
        raise ActrecError(
            f"This {config.model} run has no spatial or temporal attention to show. "
            "Train racnn, spatial on cubes, or addnet with spatial attention."
        )
    with _recording(modules) as outputs:
        prediction = classifier.predict(video)
    if isinstance(config, ClipConfig):
        # The first gate has the finest map, and the middle clip stands for the video.
        middle = SCORING_CLIPS // 2
        maps = next(iter(outputs.values()))[0][middle, ..., 0].sigmoid().numpy()
        maps = maps.repeat(CLIP_FRAMES // len(maps), 0)
        (frames,) = cut(
            classifier.video(video), config.size, [scoring_crops(config.zoom, SCORING_CLIPS)[middle]]
        )
        return Explanation(
            prediction=prediction, frames=frames, spatial=maps, boxes=[*map(box_around_peak, maps)]
        )
    spatial = temporal = None
    weights_TSR = {name: torch.stack(steps)[:, :, 0, 0].numpy() for name, steps in outputs.items()}
    if layers := [weights for name, weights in weights_TSR.items() if "decoder" not in name]:
        both = np.mean(layers, 0)
        spatial = ((both[:, 0] + both[::-1, 1]) / 2).reshape(STEPS, *classifier.plan.streams[0].shape[1:3])
    if decoders := [weights for name, weights in weights_TSR.items() if "decoder" in name]:
        temporal = decoders[0].mean((0, 1))
    sampled = sample_views(classifier.video(video), [_WHOLE_FRAMES]).frames[_WHOLE_FRAMES]
    frames = sampled.pixels[sampled.index[:, 0]]
    return Explanation(prediction=prediction, frames=frames, spatial=spatial, temporal=temporal)


@contextmanager
def _recording(modules: Mapping[str, nn.Module]) -> Iterator[dict[str, list[Tensor]]]:
    outputs: dict[nn.Module, list[Tensor]] = {module: [] for module in modules.values()}
    with ExitStack() as hooks:
        for module in outputs:
            hooks.enter_context(
                module.register_forward_hook(lambda m, _, y: outputs[m].append(y.float().cpu()))
            )
        yield {name: outputs[module] for name, module in modules.items()}


def _spread(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def box_around_peak(heat: np.ndarray) -> Box:
    """The ADD-Net paper's Fig. 6: the extent of the cells that join the peak above half its height."""
    regions, _ = ndimage.label(heat >= (heat.min() + heat.max()) / 2)
    rows, columns = ndimage.find_objects(regions)[regions.flat[heat.argmax()] - 1]
    height, width = heat.shape
    return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
