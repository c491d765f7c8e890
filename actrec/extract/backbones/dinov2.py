"""DINOv2's ViT-S/14."""

import torch
from torch import nn

from actrec.extract.backbones.backbone import GRID, LAST_MAP, Backbone
from actrec.extract.backbones.surgery import drop_keys
from actrec.extract.backbones.timm_models import TimmMap
from actrec.pretrained.weights import State


def _build(state: State) -> nn.Module:
    """Meta's checkpoint in timm's network, whose parameter names do not change between releases."""
    from timm.layers import resample_abs_pos_embed

    renames = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer": "blocks",
        "attention.output.dense": "attn.proj",
        "attention.attention": "attn",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    renamed = {}
    for key, value in drop_keys(state, "embeddings.mask_token").items():
        for old, new in renames.items():
            key = key.replace(old, new)
        renamed[key] = value
    for key in [key for key in renamed if ".attn.query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    if "pos_embed" in renamed:
        renamed["pos_embed"] = resample_abs_pos_embed(renamed["pos_embed"], [16, 16], antialias=False)
    return TimmMap("vit_small_patch14_dinov2", renamed, img_size=224)


DINOV2_SMALL = Backbone(
    name="dinov2-small",
    kind="appearance",
    build=_build,
    tap=LAST_MAP,
    step_shape=(GRID, GRID, 384),
    cpu_steps=8,
    source="facebook/dinov2-small",
)
