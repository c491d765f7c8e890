"""How often each of `explain`'s maps peaks inside the demo's figure, on the run's test videos.

python -m benchmarks.attention DEMO_FOLDER RUN...
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

import actrec
from actrec.datasets.synthetic.scenes import SIZE
from actrec.densenet3d.clips import SCORING_CLIPS
from actrec.densenet3d.cropping import CLIP_FRAMES, scoring_crops
from actrec.densenet3d.network import ClipConfig
from actrec.inference.classifier import Classifier
from actrec.inference.explanation import explanation


def shown_boxes(classifier: Classifier, boxes: np.ndarray, clip: int | None, steps: int) -> np.ndarray:
    """The figure's box in each frame of an explanation, as fractions of that frame."""
    config, count = classifier.plan.config, len(boxes)
    if not isinstance(config, ClipConfig) or clip is None:
        return boxes[((np.arange(steps) + 0.5) * count / steps).astype(int)] / SIZE
    crop = scoring_crops(config.zoom, SCORING_CLIPS, covers_frame=config.covers_frame)[clip]
    first = round(crop.start * (count - CLIP_FRAMES))
    return (boxes[first : first + CLIP_FRAMES] / SIZE - 0.5) * crop.zoom + 0.5


def hit_rates(classifier: Classifier, demo: Path, attention: bool) -> np.ndarray:
    """For each video, the share of frames whose peak is in the box, and the share of cells that are."""
    boxes, rates = json.loads((demo / "boxes.json").read_text()), []
    for name in classifier.plan.test:
        found = explanation(classifier, demo / "videos" / name, attention=attention)
        maps = found.spatial
        left, top, right, bottom = shown_boxes(classifier, np.array(boxes[name]), found.clip, len(maps)).T[
            ..., None, None
        ]
        centres = (np.arange(maps.shape[1]) + 0.5) / maps.shape[1]
        inside = (
            (left <= centres) & (centres < right) & (top <= centres[:, None]) & (centres[:, None] < bottom)
        )
        peaks = maps.reshape(len(maps), -1).argmax(1)
        rates.append([inside.reshape(len(maps), -1)[range(len(maps)), peaks].mean(), inside.mean()])
    return np.array(rates)


def forget(classifier: Classifier) -> None:
    """Put back untrained parameters. Input scales and batch statistics stay."""
    torch.manual_seed(classifier.plan.seed + 1)
    fresh = classifier.family.build()
    classifier.model.load_state_dict(dict(fresh.named_parameters()), strict=False)


if __name__ == "__main__":
    demo, *runs = map(Path, sys.argv[1:])
    for run in runs:
        for title, attention in ("default", False), ("--attention", True):
            classifier = actrec.load(run)
            try:
                trained = hit_rates(classifier, demo, attention)
            except actrec.ActrecError as error:
                print(f"{run}: {error}")
                continue
            forget(classifier)
            untrained = hit_rates(classifier, demo, attention)
            spread = trained[:, 0].std(ddof=1) / len(trained) ** 0.5
            print(
                f"{run}, {title}: {trained[:, 0].mean():.0%} (standard error {100 * spread:.0f}), "
                f"untrained {untrained[:, 0].mean():.0%}, chance {trained[:, 1].mean():.0%}, "
                f"on {len(trained)} videos"
            )
