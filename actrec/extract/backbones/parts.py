"""Reading the parts that transformers have in common from a checkpoint."""

from torch import Tensor, nn

from actrec.pretrained.weights import Checkpoint


def affine(checkpoint: Checkpoint, name: str, *shape: int) -> tuple[Tensor, Tensor]:
    return checkpoint.take(f"{name}.weight", *shape), checkpoint.take(f"{name}.bias", shape[0])


def layer_norm(checkpoint: Checkpoint, name: str, width: int, epsilon: float = 1e-5) -> nn.LayerNorm:
    norm = nn.LayerNorm(width, epsilon)
    norm.weight.data, norm.bias.data = affine(checkpoint, name, width)
    return norm
