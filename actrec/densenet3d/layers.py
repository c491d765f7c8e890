"""Layers that both 3D networks need. Feature maps are (B, C, T, H, W), laid out channels-last."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

_MOMENTUM = 0.1
_LANES = 16


class Conv3x3x3(nn.Conv3d):
    """Padded by one on every side.

    oneDNN's bf16 kernels can give garbage weight gradients, with no error, when the convolution itself
    pads an axis of one or two cells, as the third block's two frames are. Such an input is padded first.
    """

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weight, time = self.weight, 1
        if x.shape[2] == 1:  # The outer slices of the kernel would meet only padding.
            weight, time = weight[:, :, 1:2], 0
        if x.is_cpu and min(x.shape[2:]) <= 2:
            return F.conv3d(F.pad(x, (1, 1, 1, 1, time, time)), weight, None, self.stride)
        if x.is_cpu and x.requires_grad and self.stride == (1, 1, 1) and self.out_channels % _LANES:
            # The same sums. But now the weight's gradient has its vectors along the inputs, and fills them.
            return F.conv_transpose3d(x, weight.transpose(0, 1).flip(2, 3, 4), None, 1, (time, 1, 1))
        return F.conv3d(x, weight, None, self.stride, (time, 1, 1))


def track(norm: nn.BatchNorm3d, mean: Tensor, variance: Tensor) -> None:
    """Move a batch norm's running statistics towards a batch's, as its own forward pass would."""
    norm.get_buffer("running_mean").lerp_(mean, _MOMENTUM)
    norm.get_buffer("running_var").lerp_(variance, _MOMENTUM)
    norm.get_buffer("num_batches_tracked").add_(1)


def normalise_then(norm: nn.BatchNorm3d, x: Tensor, then: Callable[[Tensor], Tensor]) -> Tensor:
    """`then(norm(x))`, keeping only `x`: the backward pass normalises it again.

    Checkpointing the module itself would move its running statistics twice.
    """
    mean, variance = norm.get_buffer("running_mean").clone(), norm.get_buffer("running_var").clone()
    training = norm.training

    def run(x: Tensor) -> Tensor:
        return then(F.batch_norm(x, mean, variance, norm.weight, norm.bias, training, 1, norm.eps))

    out = checkpoint(run, x, use_reentrant=False, preserve_rng_state=False) if x.requires_grad else run(x)
    if training:
        track(norm, mean, variance)
    return out
