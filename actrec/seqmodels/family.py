"""How a sequence model is built and explained. Axes: T steps, H rows, W columns, S directions, R regions."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from actrec.seqmodels.models import SeqConfig, SequenceClassifier
from actrec.seqmodels.shortcut import Shortcut
from actrec.training.attribution import integrate, log_odds, recorded
from actrec.training.family import Family, Maps
from actrec.training.scoring import Inputs


class SeqFamily(Family[SeqConfig, SequenceClassifier]):
    config = SeqConfig

    def build(self) -> SequenceClassifier:
        if not self.plan.streams:
            raise ValueError("it has no streams")
        return SequenceClassifier.for_streams(self.plan.config, self.plan.streams, len(self.plan.classes))

    def attribute(self, model: SequenceClassifier, inputs: Inputs, label: int) -> Maps:
        spatial, temporal = attribute_features(model, inputs[0], inputs[1], label)
        return Maps(spatial=spatial, temporal=temporal)

    def attend(self, model: SequenceClassifier, inputs: Inputs) -> Maps:
        outputs, spatial, temporal = recorded(model, nn.Softmax, inputs, self.hardware), None, None
        if not outputs:
            return super().attend(model, inputs)
        weights_TSR = {name: torch.stack(steps)[:, :, 0, 0].numpy() for name, steps in outputs.items()}
        if layers := [weights for name, weights in weights_TSR.items() if "decoder" not in name]:
            both = np.mean(layers, 0)
            spatial = ((both[:, 0] + both[::-1, 1]) / 2).reshape(-1, *self.plan.streams[0].shape[1:3])
        if decoders := [weights for name, weights in weights_TSR.items() if "decoder" in name]:
            temporal = decoders[0].mean((0, 1))
        caption = "which the shortcut bypasses" if model.shortcut else ""
        return Maps(spatial=spatial, temporal=temporal, caption=caption)


def attribute_features(
    model: SequenceClassifier, cubes: Tensor | None, motion: Tensor | None, label: int
) -> tuple[np.ndarray | None, np.ndarray]:
    """The part of each region of the cube, THW, and of each step in both streams, T, for a batch of one.

    The blank video has the features that the model standardises to zero.
    """
    given = {name: x for name, x in {"cubes": cubes, "motion": motion}.items() if x is not None}
    blanks = {
        "cubes": model.standardise[0].get_buffer("shift"),
        "motion": model.standardise[1].get_buffer("shift"),
    }

    def score(*point: Tensor) -> Tensor:
        return log_odds(model(**dict(zip(given, point, strict=True))), label)

    with ExitStack() as hooks:
        if isinstance(model.shortcut, Shortcut):
            # Scaled to length one, the covariance would leap to its full worth at the path's very start,
            # where no gradient sees it. Divided by this video's length, it grows to the same worth.
            lengths: list[Tensor] = []
            unit = model.shortcut.unit
            with (
                unit.register_forward_pre_hook(lambda _, x: lengths.append(unit.length(*x))),
                torch.no_grad(),
            ):
                model(**given)
            hooks.enter_context(unit.register_forward_hook(lambda _, x, y: x[0] / lengths[0]))
        parts = integrate(score, list(given.values()), [blanks[name] for name in given])
    steps_T = np.sum([part.reshape(len(part), -1).sum(1) for part in parts], 0)
    return None if cubes is None else parts[0], steps_T
