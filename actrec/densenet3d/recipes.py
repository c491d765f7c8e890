"""The three ways to train on clips: fine-tuning, from scratch, and the paper's."""

from actrec.densenet3d.attention import AttentionName
from actrec.densenet3d.network import ClipConfig, Init, ModelName
from actrec.errors import ActrecError, require_choice
from actrec.training.recipe import Recipe, epochs_for

_BATCH_SIZE = 8


def clip_config(
    recipe: str,
    model: ModelName,
    growth: int | None,
    init: Init | None,
    attention: AttentionName | None,
    size: int,
) -> ClipConfig:
    """Fill in what the user left open, and refuse choices that exclude each other."""
    require_choice("recipe", recipe, ("default", "paper"))
    paper = recipe == "paper"
    if model == "resnet3d50":
        if growth or init == "imagenet" or attention not in (None, "none"):
            raise ActrecError("resnet3d50 takes no --growth, --attention or --init imagenet. Leave them out.")
        init, attention = "none", "none"
    else:
        init = init or ("none" if paper or growth not in (None, 32) else "imagenet")
        growth = growth or (32 if init == "imagenet" else 24)
        if init == "imagenet" and paper:
            raise ActrecError("The paper trains from scratch. Leave out --recipe paper or --init imagenet.")
        if init == "imagenet" and growth != 32:
            raise ActrecError(
                f"The ImageNet weights have growth 32, not {growth}. Leave out --growth or --init."
            )
    return ClipConfig(
        model=model,
        growth=growth,
        attention=attention or "series",
        init=init,
        size=size,
        dropout=0 if paper else 0.2,
        zoom=1 if paper else 1.5 if init == "imagenet" else 1.15,
        covers_frame=not paper,
    )


def clip_recipe(name: str, config: ClipConfig, videos: int, batch_size: int | None = None) -> Recipe:
    batch_size = _BATCH_SIZE if batch_size is None else batch_size
    if name == "paper":
        return Recipe(
            optimizer="sgd", schedule="steps", lr=0.1, epochs=100, batch_size=batch_size, weight_decay=1e-4
        )
    pretrained = config.init == "imagenet"
    steps, fewest_epochs = (700, 10) if pretrained else (1500, 30)
    return Recipe(
        optimizer="adamw",
        schedule="cosine",
        lr=5e-5 if pretrained else 1e-3,
        head_lr_factor=60 if pretrained else 1,
        epochs=epochs_for(steps, videos, batch_size, fewest=fewest_epochs),
        batch_size=batch_size,
        weight_decay=0.05,
        label_smoothing=0.1,
    )
