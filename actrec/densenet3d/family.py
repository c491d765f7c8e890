"""How a 3D network is built and explained. Axes: B clips, T frames, H rows, W columns, C channels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from actrec.densenet3d.attention import SpatialAttention
from actrec.densenet3d.clips import SCORING_CLIPS, ScoringClips
from actrec.densenet3d.cropping import CLIP_FRAMES
from actrec.densenet3d.network import ClipClassifier, ClipConfig
from actrec.pretrained.pixels import IMAGENET_MEAN
from actrec.training.attribution import integrate, log_odds, recorded
from actrec.training.family import Family, Maps, Preprocessor
from actrec.training.scoring import Inputs


class ClipFamily(Family[ClipConfig, ClipClassifier]):
    config = ClipConfig

    def build(self) -> ClipClassifier:
        return ClipClassifier(self.plan.config, len(self.plan.classes))

    def preprocessor(self, features: Preprocessor) -> Preprocessor:
        return ScoringClips(self.plan.config, self.hardware)

    def attribute(self, model: ClipClassifier, inputs: Inputs, label: int) -> Maps:
        # The clips' probabilities are averaged, so the surest clip has the largest part in the prediction.
        (logits,) = recorded(model, nn.Linear, inputs, self.hardware)["head"]
        clip = int(logits.log_softmax(-1)[:, label].argmax())
        frames, shown = _clip(inputs, clip)
        cells = attribute_clip(model, frames, label)
        maps = cells.repeat(CLIP_FRAMES // len(cells), 0) * len(cells) / CLIP_FRAMES
        return replace(shown, spatial=maps, temporal=maps.sum((1, 2)))

    def attend(self, model: ClipClassifier, inputs: Inputs) -> Maps:
        if not (gates := list(recorded(model, SpatialAttention, inputs, self.hardware).values())):
            return super().attend(model, inputs)
        # The first gate has the finest map, and the middle clip stands for the video.
        clip = SCORING_CLIPS // 2
        cells = gates[0][0][clip, ..., 0].sigmoid().numpy()
        return replace(_clip(inputs, clip)[1], spatial=cells.repeat(CLIP_FRAMES // len(cells), 0), gates=True)


def _clip(inputs: Inputs, number: int) -> tuple[Tensor, Maps]:
    frames = next(clips[0, number] for clips in inputs if clips is not None)
    caption = f"clip {number + 1} of {SCORING_CLIPS}"
    return frames, Maps(spatial=None, frames=frames.cpu().numpy(), clip=number, caption=caption)


def attribute_clip(model: ClipClassifier, clip_THWC: Tensor, label: int) -> np.ndarray:
    """The part of each cell of the second stage's features, THW, where a cell spans 4 frames and 8 pixels.

    All that the network sees passes through them, and their gradients are far less noisy than the pixels'.
    The blank clip is of the grey that normalises to zero.
    """
    layers = list(model.features)
    stage = layers.index(getattr(model.features, "denseblock2", layers[2]))  # In the ResNet, `layer2`.
    grey = torch.tensor(IMAGENET_MEAN, device=clip_THWC.device).expand(clip_THWC.shape)
    seen: list[Tensor] = []
    with layers[stage].register_forward_hook(lambda _, x, y: seen.append(y.movedim(1, -1))), torch.no_grad():
        for clip in clip_THWC, grey:
            model.embed(clip[None])

    def score(x_BTHWC: Tensor) -> Tensor:
        logits = model.head(model.features[stage + 1 :](x_BTHWC.movedim(-1, 1)).mean((2, 3, 4)))
        return log_odds(logits / model.temperature, label)

    return integrate(score, seen[:1], seen[1:])[0]
