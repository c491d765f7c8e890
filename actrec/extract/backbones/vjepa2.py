"""V-JEPA 2's ViT-L (Assran et al., 2025) with the attentive pooler trained on Something-Something v2.

That set's classes differ only by what moves how, so the pooler has learnt to ignore the scene.
Axes: N clips, P tokens, H heads, C channels.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actrec.extract.backbones.backbone import Backbone
from actrec.extract.backbones.layers import Layer, Precision, attend
from actrec.pretrained.weights import Checkpoint
from actrec.video import View

_WIDTH = 1024
_HEADS = 16
_HEAD = _WIDTH // _HEADS
_DEPTH = 24
_POOLER_DEPTH = 3
# With these blocks or the sum along the skips in bf16, some dark videos would stray past 0.995.
_EXACT_DEPTH = 2
# The pooler magnifies int8's noise in these blocks. From the tenth on, one video in 40 still fell to 0.988.
_HALF_DEPTH = 14
_CUBE_DEPTH = 14  # Later tokens tell less of where something moves.
_CUBE_SIDE = 8
_TUBELET = 2, 16, 16
_ROTATED = 20  # A head's channels for each of time, row and column. The last four are left alone.

type _Rotary = tuple[Tensor, Tensor]


def _rotary(grid: tuple[int, ...]) -> _Rotary:
    """What multiplies each channel and its partner, (P, 1, 1, 2, 32), once the even channels come first.

    Partners are neighbours, yet the frequencies run through twice in a row. The weights were trained so.
    """
    places = torch.cartesian_prod(*map(torch.arange, grid)).double()
    frequencies = 10000 ** -(torch.arange(0, _ROTATED, 2).double() / _ROTATED).repeat(2)
    angles = F.pad((places[..., None] * frequencies).flatten(1), (0, _HEAD - 3 * _ROTATED))
    angles = angles.unflatten(1, (1, 1, -1, 2)).mT
    return angles.cos().float().contiguous(), (angles.sin() * torch.tensor([[-1], [1]])).float().contiguous()


def _normalised(x_NPC: Tensor) -> Tensor:
    return F.layer_norm(x_NPC, (_WIDTH,), eps=1e-6)


def _folded(checkpoint: Checkpoint, norm: str, *layers: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    """The layers as one, with the scale and shift of the norm before them taken in."""
    (scale, shift), (weight, bias) = (
        checkpoint.affine(norm, _WIDTH),
        map(torch.cat, zip(*layers, strict=True)),
    )
    weight = weight.reshape(-1, _WIDTH)
    bias = bias.flatten() + weight @ shift
    return weight.mul_(scale), bias


class _Mlp(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str, norm: str, lowest: Precision = "int8") -> None:
        super().__init__()
        widen = checkpoint.affine(f"{name}.mlp.fc1", 4 * _WIDTH, _WIDTH)
        self.widen = Layer(*_folded(checkpoint, f"{name}.{norm}", widen), "gelu", lowest=lowest)
        self.narrow = Layer(*checkpoint.affine(f"{name}.mlp.fc2", _WIDTH, 4 * _WIDTH), lowest=lowest)

    def forward(self, x_NPC: Tensor) -> Tensor:
        return x_NPC + self.narrow(self.widen(_normalised(x_NPC)))


class _Block(nn.Module):
    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str,
        norm: str,
        attention: tuple[str, ...],
        lowest: Precision = "int8",
    ) -> None:
        super().__init__()
        *parts, out = (checkpoint.affine(f"{name}.{part}", _WIDTH, _WIDTH) for part in attention)
        # The queries' and keys' even channels come first in each head: see `_rotary`.
        turned = (tuple(x.unflatten(0, (_HEADS, -1, 2)).transpose(1, 2) for x in part) for part in parts[:2])
        value = tuple(x.unflatten(0, (_HEADS, 2, -1)) for x in parts[2])
        self.project = Layer(*_folded(checkpoint, f"{name}.{norm}1", *turned, value), lowest=lowest)
        self.out = Layer(*out, lowest=lowest)
        self.mlp = _Mlp(checkpoint, name, f"{norm}2", lowest)

    def forward(self, x_NPC: Tensor, rotary: _Rotary | None = None) -> Tensor:
        heads = self.project(_normalised(x_NPC)).unflatten(-1, (3, _HEADS, -1))
        turned = heads[:, :, :2]
        if rotary:
            pairs = turned.unflatten(-1, (2, -1))
            turned = pairs.flip(-2).mul_(rotary[1]).addcmul_(pairs, rotary[0]).flatten(-2)
        query, key = turned.permute(2, 0, 3, 1, 4)
        return self.mlp(x_NPC + self.out(attend(self.project, query, key, heads[:, :, 2].transpose(1, 2))))


class _Pooler(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        attention = tuple(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out"))
        self.blocks = nn.Sequential(
            *(
                _Block(checkpoint, f"pooler.self_attention_layers.{number}", "layer_norm", attention)
                for number in range(_POOLER_DEPTH)
            )
        )
        name = "pooler.cross_attention_layer"
        ask, *parts = (checkpoint.affine(f"{name}.cross_attn.{part}_proj", _WIDTH, _WIDTH) for part in "qkv")
        self.token = nn.Parameter(checkpoint.take("pooler.query_tokens", 1, 1, _WIDTH))
        self.query = nn.Parameter(F.linear(self.token, *ask).view(_HEADS, 1, _HEAD))
        self.project = Layer(*_folded(checkpoint, f"{name}.layer_norm1", *parts), lowest="int8")
        self.mlp = _Mlp(checkpoint, name, "layer_norm2", "half")

    def forward(self, x_NPC: Tensor) -> Tensor:
        heads = self.project(_normalised(self.blocks(x_NPC))).unflatten(-1, (2, _HEADS, -1))
        key, value = heads.permute(2, 0, 3, 1, 4)
        seen = attend(self.project, self.query.expand(key.shape[0], -1, -1, -1), key, value)
        return self.mlp(seen + self.token.float())[:, 0]


class VJepa2(nn.Module):
    """From whole videos' frames to a vector and a cube for each. The rotary embedding allows any size."""

    def __init__(self, checkpoint: Checkpoint, frames: int, size: int) -> None:
        super().__init__()
        name = "vjepa2.encoder"
        weight, bias = checkpoint.affine(f"{name}.embeddings.patch_embeddings.proj", _WIDTH, 3, *_TUBELET)
        self.embed = Layer(weight.movedim(1, -1).flatten(1), bias, lowest="fp32")
        self.grid = tuple(whole // part for whole, part in zip((frames, size, size), _TUBELET, strict=True))
        self.cosines, self.sines = map(nn.Buffer, _rotary(self.grid))
        attention = tuple(f"attention.{part}" for part in ("query", "key", "value", "proj"))
        self.blocks = nn.ModuleList(
            _Block(
                checkpoint,
                f"{name}.layer.{number}",
                "norm",
                attention,
                "int16" if number < _EXACT_DEPTH else "half" if number < _HALF_DEPTH else "int8",
            )
            for number in range(_DEPTH)
        )
        self.scale, self.shift = map(nn.Parameter, checkpoint.affine(f"{name}.layernorm", _WIDTH))
        self.pooler = _Pooler(checkpoint)
        checkpoint.finish(unused=("vjepa2.predictor.", "classifier."))

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        sizes = (size for pair in zip(self.grid, _TUBELET, strict=True) for size in pair)
        tubelets = frames.movedim(1, -1).reshape(-1, *sizes, 3).permute(0, 1, 3, 5, 2, 4, 6, 7)
        x_NPC = self.embed(tubelets.flatten(4).flatten(1, 3))
        for depth, block in enumerate(self.blocks, 1):
            x_NPC = block(x_NPC, (self.cosines, self.sines))
            if depth == _CUBE_DEPTH:
                cell = _CUBE_SIDE, self.grid[1] // _CUBE_SIDE
                cube = x_NPC.reshape(-1, *cell, *cell, _WIDTH).mean((2, 4))
        return self.pooler(_normalised(x_NPC) * self.scale + self.shift), cube


def _vjepa2(frames: int, size: int) -> tuple[Backbone, Backbone]:
    vector = Backbone(
        name=f"vjepa2-{size}",
        kind="motion",
        build=lambda state: VJepa2(Checkpoint(state), frames, size),
        tap="output of the attentive pooler",
        step_shape=(_WIDTH,),
        cpu_steps=frames,
        whole_video=True,
        pooled=True,
        source="facebook/vjepa2-vitl-fpc16-256-ssv2",
        gigabytes=1.5,
        view=View(size=size, crop=False, clip_length=1, steps=frames),
    )
    return vector, replace(
        vector,
        name=f"{vector.name}-cube",
        kind="appearance",
        tap=f"tokens after layer {_CUBE_DEPTH}, pooled to {_CUBE_SIDE}x{_CUBE_SIDE}",
        output=1,
        step_shape=(_CUBE_SIDE, _CUBE_SIDE, _WIDTH),
        frames_a_step=_TUBELET[0],
        pooled=False,
    )


VJEPA2 = *_vjepa2(8, 128), *_vjepa2(16, 256)
