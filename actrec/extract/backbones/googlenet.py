"""GoogLeNet, as torchvision builds it."""

from torch import nn

from actrec.extract.backbones.backbone import GRID, LAST_MAP, TORCHVISION, Backbone, times_255
from actrec.extract.backbones.surgery import Cubes, drop_keys, headless
from actrec.pretrained.weights import State, build_with


def _build(state: State) -> nn.Module:
    from torchvision.models import GoogLeNet

    net = build_with(
        lambda: headless(GoogLeNet(aux_logits=False, init_weights=False), "fc"),
        drop_keys(state, "aux1.", "aux2.", "fc."),
    )
    layers = dict(net.named_children())
    return nn.Sequential(*list(layers.values())[: list(layers).index("avgpool")], Cubes())


GOOGLENET = Backbone(
    name="googlenet",
    kind="appearance",
    build=_build,
    tap=LAST_MAP,
    step_shape=(GRID, GRID, 1024),
    cpu_steps=8,
    source=f"{TORCHVISION}googlenet-1378be20.pth",
    mean=times_255(0.5, 0.5, 0.5),
    std=times_255(0.5, 0.5, 0.5),
)
