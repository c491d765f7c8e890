"""The video tower of X-CLIP (Ni et al., ECCV 2022): a ViT-B/32 whose frames send each other a message.

Axes: N frames, P tokens, C channels.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.extract.backbones.backbone import GRID, Backbone
from actrec.extract.backbones.layers import Layer, Precision
from actrec.pretrained.weights import Checkpoint
from actrec.video import STEPS, View

_WIDTH = 768
_HEADS = 12
_DEPTH = 12
_PATCH = 32
_TOKENS = 50
_FRAMES = 8
_CUBE_DEPTH = 6  # Later tokens tell more of what is there, and less of how it moves.
_QUICK_GELU = 1.702  # CLIP's activation is swish(1.702 x) / 1.702.


def _norm(checkpoint: Checkpoint, name: str) -> nn.LayerNorm:
    norm = nn.LayerNorm(_WIDTH)
    norm.weight.data, norm.bias.data = checkpoint.affine(name, _WIDTH)
    return norm


class _Attention(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str, norm: str, lowest: Precision) -> None:
        super().__init__()
        weights, biases = zip(
            *(checkpoint.affine(f"{name}.{part}_proj", _WIDTH, _WIDTH) for part in "qkv"), strict=True
        )
        self.norm = _norm(checkpoint, norm)
        self.project = Layer(torch.cat(weights), torch.cat(biases), lowest=lowest)
        self.out = Layer(*checkpoint.affine(f"{name}.out_proj", _WIDTH, _WIDTH))

    def forward(self, x_NPC: Tensor, kept: int) -> Tensor:
        """The first `kept` tokens, with what they see in all tokens added."""
        heads = self.project(self.norm(x_NPC)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        if x_NPC.is_cpu:  # Its fused kernel is slower for so few tokens.
            seen = (query[:, :, :kept] @ key.mT).div_(key.shape[-1] ** 0.5).softmax(-1) @ value
        else:
            seen = F.scaled_dot_product_attention(query[:, :, :kept], key, value)
        return self.out(seen.transpose(1, 2).flatten(2), x_NPC[:, :kept])


class _Block(nn.Module):
    def __init__(self, checkpoint: Checkpoint, number: int) -> None:
        super().__init__()
        name = f"encoder.layers.{number}"
        self.kept = 1 if number == _DEPTH - 1 else _TOKENS  # The tap reads only the class token.
        self.message = Layer(*checkpoint.affine(f"{name}.message_fc", _WIDTH, _WIDTH))
        self.exchange = _Attention(checkpoint, f"{name}.message_attn", f"{name}.message_ln", "half")
        self.attention = _Attention(checkpoint, f"{name}.self_attn", f"{name}.layer_norm1", "int8")
        self.norm = _norm(checkpoint, f"{name}.layer_norm2")
        weight, bias = checkpoint.affine(f"{name}.mlp.fc1", 4 * _WIDTH, _WIDTH)
        # These two and the attention's output add the most error in int8 for the time that it saves them.
        lowest: Precision = "half" if number in (0, _DEPTH - 1) else "int8"
        self.widen = Layer(weight * _QUICK_GELU, bias * _QUICK_GELU, "swish", lowest=lowest)
        weight, bias = checkpoint.affine(f"{name}.mlp.fc2", _WIDTH, 4 * _WIDTH)
        self.narrow = Layer(weight / _QUICK_GELU, bias, lowest=lowest)

    def forward(self, x_NPC: Tensor, clip_length: int) -> Tensor:
        messages = self.message(x_NPC[:, 0].unflatten(0, (-1, clip_length)))
        messages = self.exchange(messages, clip_length).flatten(0, 1)
        x_NPC = self.attention(torch.cat([x_NPC, messages[:, None]], 1), self.kept)
        return self.narrow(self.widen(self.norm(x_NPC)), x_NPC)


class XClip(nn.Module):
    """From the frames of clips of 8 to each frame's vector, and its patch tokens as a cube."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        checkpoint = checkpoint.under("vision_model.")
        patches = checkpoint.take("embeddings.patch_embedding.weight", _WIDTH, 3, _PATCH, _PATCH)
        places = checkpoint.take("embeddings.position_embedding.weight", _TOKENS, _WIDTH)
        # In bf16, the little contrast of a dark video would be lost beside its distance from the mean.
        self.embed = Layer(patches.movedim(1, -1).flatten(1), torch.zeros(_WIDTH), lowest="fp32")
        self.first = nn.Parameter(places[:1] + checkpoint.take("embeddings.class_embedding", _WIDTH))
        self.places = nn.Parameter(places[1:])
        self.before = _norm(checkpoint, "pre_layernorm")
        self.blocks = nn.ModuleList(_Block(checkpoint, number) for number in range(_DEPTH))
        self.after = _norm(checkpoint, "post_layernorm")
        checkpoint.finish(unused=("embeddings.position_ids",))

    def forward(self, frames: Tensor, length: int = _FRAMES) -> tuple[Tensor, ...]:
        patches = frames.movedim(1, -1).unflatten(2, (-1, _PATCH)).unflatten(1, (-1, _PATCH)).transpose(2, 3)
        x_NPC = (self.embed(patches.flatten(3).flatten(1, 2)) + self.places).to(self.places.dtype)
        x_NPC = self.before(torch.cat([self.first.expand(frames.shape[0], -1, -1), x_NPC], 1))
        for depth, block in enumerate(self.blocks, 1):
            x_NPC = block(x_NPC, length)
            if depth == _CUBE_DEPTH:
                cube = x_NPC[:, 1:].unflatten(1, (GRID, GRID)).clone()
        return self.after(x_NPC[:, 0]), cube


class InterleavedXClip(nn.Module):
    """The vectors of 16 frames, whose even and odd ones the tower sees as two clips."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.tower = XClip(checkpoint)

    def forward(self, frames: Tensor) -> Tensor:
        # Fewer frames than a video has, as in calibration, make two shorter clips.
        length = _FRAMES if torch.compiler.is_exporting() else min(STEPS, frames.shape[0]) // 2
        clips = frames.movedim(1, -1).unflatten(0, (-1, length, 2)).transpose(1, 2).flatten(0, 2)
        vectors = self.tower(clips.movedim(-1, 1), length)[0]
        return vectors.unflatten(0, (-1, 2, length)).transpose(1, 2).flatten(0, 2)


_VECTORS = Backbone(
    name="xclip-8f",
    kind="motion",
    build=lambda state: XClip(Checkpoint(state)),
    tap="pooled output of each frame",
    step_shape=(_WIDTH,),
    cpu_steps=_FRAMES,
    whole_video=True,
    source="microsoft/xclip-base-patch32",
    gigabytes=0.8,
    view=View(size=224, crop=False, clip_length=1, steps=_FRAMES),
)
XCLIP = (
    _VECTORS,
    replace(
        _VECTORS,
        name="xclip-cube",
        kind="appearance",
        tap=f"patch tokens after layer {_CUBE_DEPTH}",
        output=1,
        step_shape=(GRID, GRID, _WIDTH),
    ),
    replace(
        _VECTORS,
        name="xclip",
        build=lambda state: InterleavedXClip(Checkpoint(state)),
        tap="pooled output of each frame; even and odd frames as two clips",
        cpu_steps=STEPS,
        whole_video=False,
        view=replace(_VECTORS.view, steps=STEPS),
    ),
)
