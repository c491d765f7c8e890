"""R(2+1)D-18, as torchvision builds it."""

from torch import nn

from actrec.extract.backbones.backbone import TORCHVISION, Backbone, times_255
from actrec.extract.backbones.surgery import drop_keys, headless
from actrec.pretrained.weights import State, build_with
from actrec.video import View


def _build(state: State) -> nn.Module:
    from torchvision.models import video

    return build_with(lambda: headless(video.r2plus1d_18(), "fc"), drop_keys(state, "fc."))


R2PLUS1D_18 = Backbone(
    name="r2plus1d_18",
    kind="motion",
    build=_build,
    tap="global average of layer4",
    step_shape=(512,),
    cpu_steps=1,
    source=f"{TORCHVISION}r2plus1d_18-91a641e6.pth",
    view=View(size=112, crop=True, clip_length=16, margin=16),
    mean=times_255(0.43216, 0.394666, 0.37645),
    std=times_255(0.22803, 0.22145, 0.216989),
)
