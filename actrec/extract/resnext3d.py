"""3D ResNeXt-101 (Hara, Kataoka and Satoh, CVPR 2018), with the parameter names of their checkpoints."""

from torch import Tensor, nn

_CARDINALITY = 32
_KINETICS_CLASSES = 400


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = nn.Conv3d(width, width, 3, stride, 1, groups=_CARDINALITY, bias=False)
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = nn.Conv3d(width, 2 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm3d(2 * width)
        self.downsample = nn.Sequential()
        if inputs != 2 * width:
            self.downsample.extend(
                [nn.Conv3d(inputs, 2 * width, 1, stride, bias=False), nn.BatchNorm3d(2 * width)]
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


def _stage(inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        _Block(inputs, width, stride), *(_Block(2 * width, width, 1) for _ in range(depth - 1))
    )


class ResNeXt101(nn.Module):
    """From clips (N, 3, L, H, W) to their global average (N, 2048). `fc` is there only to load strictly."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(3, 64, 7, (1, 2, 2), 3, bias=False)
        self.bn1 = nn.BatchNorm3d(64)
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        self.layer1 = _stage(64, 128, 3, 1)
        self.layer2 = _stage(256, 256, 4, 2)
        self.layer3 = _stage(512, 512, 23, 2)
        self.layer4 = _stage(1024, 1024, 3, 2)
        self.fc = nn.Linear(2048, _KINETICS_CLASSES)

    def forward(self, clips: Tensor) -> Tensor:
        # ReLU commutes with a maximum, and after the pooling it has an eighth of the values to visit.
        x = self.maxpool(self.bn1(self.conv1(clips))).relu_()
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).float().mean((2, 3, 4))
