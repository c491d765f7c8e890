"""The two ways to train a sequence model."""

import math

from actrec.errors import ActrecError
from actrec.seqmodels.models import ModelName, SeqConfig
from actrec.training.recipe import Recipe


def seq_recipe(name: str, model: ModelName, videos: int) -> tuple[SeqConfig, Recipe]:
    if name == "paper":
        return (
            SeqConfig(
                model=model, hidden=1024, attention_width=512, dropout=0.5, standardise=False, shortcut=False
            ),
            Recipe(optimizer="adam", schedule="exponential", lr=0.006, epochs=30, batch_size=64),
        )
    if name != "default":
        raise ActrecError(f"There is no recipe {name!r}. Choose default or paper.")
    batch_size = 32
    return (
        SeqConfig(model=model, hidden=256, attention_width=64, dropout=0.5, standardise=True, shortcut=True),
        Recipe(
            optimizer="adamw",
            schedule="cosine",
            lr=1e-3,
            epochs=min(max(round(300 / math.ceil(videos / batch_size)), 10), 60),
            batch_size=batch_size,
            weight_decay=0.05,
            label_smoothing=0.1,
            max_gradient_norm=1.0,
        ),
    )
