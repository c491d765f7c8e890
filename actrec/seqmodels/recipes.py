"""The two ways to train a sequence model."""

import math

from actrec.errors import require_choice
from actrec.seqmodels.models import ModelName, SeqConfig
from actrec.seqmodels.shortcut import CELLS
from actrec.training.recipe import Recipe, epochs_for

_TUNED_ON_VIDEOS = 525
_LEAST_STEPS, _MOST_STEPS = 100, 250


def seq_recipe(
    name: str, model: ModelName, videos: int, batch_size: int | None = None, shortcut: bool = True
) -> tuple[SeqConfig, Recipe]:
    """The model's settings and the optimiser's, for this many training videos.

    `shortcut` is whether a recurrent model keeps the default recipe's. Under the paper's recipe it has none.
    """
    require_choice("recipe", name, ("default", "paper"))
    cells = CELLS if model == "shortcut" or (shortcut and name != "paper" and model != "probe") else None
    if name == "paper":
        config = SeqConfig(
            model=model,
            hidden=1024,
            attention_width=512,
            dropout=0.5,
            standardise=False,
            shortcut=shortcut and model == "shortcut",
            noise=0,
            cells=cells,
        )
        return config, Recipe(
            optimizer="adam",
            schedule="exponential",
            lr=0.006,
            epochs=30,
            batch_size=64 if batch_size is None else batch_size,
        )
    hidden, usual_batch = (64, 32) if videos < 2000 else (256, 64)
    batch_size = usual_batch if batch_size is None else batch_size
    # Input noise acts as an L2 penalty of its variance, and the right penalty falls as one over the videos.
    noise = round(min(1, math.sqrt(_TUNED_ON_VIDEOS / videos)), 2)
    config = SeqConfig(
        model=model,
        hidden=hidden,
        attention_width=hidden // 2,
        dropout=0,
        standardise=True,
        shortcut=shortcut or model == "probe",  # The flag does not make another run of the probe.
        noise=noise,
        channels=None if model in ("probe", "shortcut") else hidden,
        cells=cells,
    )
    steps = _shortcut_steps(videos) if config.shortcut else _MOST_STEPS
    return config, Recipe(
        optimizer="adamw",
        schedule="cosine",
        lr=7e-4 if config.shortcut else 3e-3,
        epochs=epochs_for(steps, videos, batch_size, fewest=10),
        batch_size=batch_size,
        weight_decay=0.05,
        label_smoothing=0.1,
        max_gradient_norm=1.0,
        refit_share=0.5 if model == "probe" else 1.0,  # The probe has no epochs: any share refits it.
    )


def _shortcut_steps(videos: int) -> int:
    """The shortcut soon fits a few dozen videos, and a recurrence alone does not."""
    return min(max(_LEAST_STEPS, videos * 5 // 4), _MOST_STEPS)


def usual_temperature(config: SeqConfig, recipe: Recipe, videos: int, channels: int) -> float | None:
    """What calibrates the default recipe's shortcut on a backbone's features, on most sets."""
    is_default = (
        recipe == seq_recipe("default", config.model, videos)[1] and config.cells and config.standardise
    )
    return 0.42 * (_shortcut_steps(videos) / _LEAST_STEPS) ** 0.4 if is_default and channels >= 512 else None
