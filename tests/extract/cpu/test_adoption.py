"""Other libraries' networks on `Layer`s give what their own code gives."""

import pytest
import timm
import torch
from torch import nn

from actrec.extract.cpu.adoption import Adopted


def with_statistics(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            for tensor in module.weight, module.bias, module.running_mean, module.running_var:
                tensor.data.uniform_(0.5, 1.5)
    return network.eval().requires_grad_(False)


def adopted_on_other_inputs(network, *shape):
    adopted, inputs = Adopted(with_statistics(network), torch.randn(1, *shape)), torch.randn(3, *shape)
    found, expected = adopted(inputs), network(inputs)
    assert (found - expected).norm() < 1e-4 * expected.norm()
    return adopted


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "test_convnext", "test_byobnet", "test_vit", "resnetv2_18"]
)
def test_timms_networks_run_on_layers(name):
    torch.manual_seed(0)
    adopted = adopted_on_other_inputs(timm.create_model(name), 3, 160, 160)
    called = []
    for layer in adopted.layers:
        layer.register_forward_hook(lambda layer, *_: called.append(layer))
    adopted(torch.zeros(1, 3, 160, 160))
    assert len(called) > 4
    assert called == list(adopted.layers)


class Wired(nn.Module):
    def __init__(self, wiring, convolution):
        super().__init__()
        self.wiring, self.conv = wiring, convolution
        self.norm = (nn.BatchNorm2d if isinstance(convolution, nn.Conv2d) else nn.BatchNorm3d)(8)

    def forward(self, x):
        return self.wiring(self.conv, self.norm, x)


@pytest.mark.parametrize(
    ("wiring", "layers", "folded", "rectified"),
    [
        (lambda conv, norm, x: norm(conv(x)).neg(), 1, 1, 0),
        (lambda conv, norm, x: torch.relu_(norm(conv(x))) - x, 1, 1, 1),
        (lambda conv, norm, x: torch.relu(norm(conv(x)).add_(x)), 1, 1, 0),
        (lambda conv, norm, x: torch.relu(y := norm(conv(x))) + y, 1, 1, 0),
        (lambda conv, norm, x: torch.relu(norm(y := conv(x))) + y, 1, 0, 0),
        (lambda conv, norm, x: torch.cat([norm(y := conv(x)), y]), 1, 0, 0),
        (lambda conv, norm, x: norm(conv(x)) + norm(x), 1, 0, 0),
        (lambda conv, norm, x: norm(conv(conv(x))), 0, 0, 0),
    ],
)
@pytest.mark.parametrize("axes", [2, 3])
def test_a_layer_takes_in_only_what_nothing_else_reads(wiring, layers, folded, rectified, axes):
    torch.manual_seed(0)
    convolution = (nn.Conv2d if axes == 2 else nn.Conv3d)(8, 8, 3, padding=1)
    adopted = adopted_on_other_inputs(Wired(wiring, convolution), 8, *[6] * axes)
    assert (len(adopted.layers), len(adopted.folded), len(adopted.rectified)) == (layers, folded, rectified)


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({"kernel_size": 1, "stride": 2}, 1),
        ({"kernel_size": (1, 3), "padding": (0, 1), "groups": 2}, 1),
        ({"kernel_size": 3}, 0),
        ({"kernel_size": 3, "padding": "same"}, 0),
        ({"kernel_size": 3, "padding": 1, "dilation": 2}, 0),
        ({"kernel_size": 3, "padding": 1, "groups": 8}, 0),
    ],
)
def test_a_convolution_that_no_layer_can_be_stays_as_it_is(options, layers):
    torch.manual_seed(0)
    assert len(adopted_on_other_inputs(nn.Conv2d(8, 8, **options), 8, 9, 9).layers) == layers
