import copy
from itertools import product

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from actrec.densenet3d.attention import Gates
from actrec.densenet3d.dense import DenseBlock
from actrec.densenet3d.inflation import imagenet_weights, inflate
from actrec.densenet3d.layers import Conv3x3x3
from actrec.densenet3d.network import ClipClassifier
from actrec.densenet3d.recipes import clip_config
from actrec.pretrained.pixels import IMAGENET_MEAN, IMAGENET_STD
from tests.tiny import cosine

ATTENTIONS = ["series", "parallel", "channel", "spatial", "none"]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def build(classes=3, *, model="addnet", growth=12, init=None, attention=None, size=32):
    torch.manual_seed(0)
    return ClipClassifier(
        clip_config("default" if init else "paper", model, growth, init, attention, size), classes
    )


def shaken(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.normal_()
    return module.double()


def clips(videos, size, count=1):
    coarse = torch.randint(256, (videos, count, 16, size // 8, size // 8, 3), dtype=torch.uint8)
    return coarse.repeat_interleave(8, 3).repeat_interleave(8, 4)


def gradients(module, output, *inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    wanted = dict(module.named_parameters()) | dict(enumerate(inputs))
    return dict(
        zip(wanted, torch.autograd.grad((output * weights).sum(), list(wanted.values())), strict=True)
    )


def plain_block(block, x):
    """Eq. 1."""
    for layer in block.values():
        narrow = layer.conv1(layer.norm1(x).relu())
        x = torch.cat([x, F.conv3d(layer.norm2(narrow).relu(), layer.conv2.weight, padding=1)], 1)
    return x


def plain_gates(gates, attention, x):
    def channel(x):
        """Eq. 2."""
        gate = gates.gates[0]
        mlp = nn.Sequential(gate.first, nn.ReLU(), gate.last)
        return torch.sigmoid(mlp(x.mean((2, 3, 4))) + mlp(x.amax((2, 3, 4))))[..., None, None, None]

    def spatial(x):
        """Eq. 3, a frame at a time."""
        conv = gates.gates[-1].last
        maps = torch.stack([x.mean(1), x.amax(1)], 1).unbind(2)
        return torch.stack(
            [F.conv2d(m, conv.weight[:, :, 0], conv.bias, padding=3) for m in maps], 2
        ).sigmoid()

    if attention == "parallel":
        return x * channel(x) * spatial(x)
    x = x * channel(x) if attention in ("series", "channel") else x
    return x * spatial(x) if attention in ("series", "spatial") else x


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_attention_matches_the_equations(attention):
    gates = shaken(Gates(64, attention, identity=False))
    x = torch.randn(2, 64, 3, 9, 8, dtype=torch.float64, requires_grad=True)
    fast, slow = gates(x), plain_gates(gates, attention, x)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(gates, fast, x), gradients(gates, slow, x))
    assert torch.equal(fast, x) == (attention == "none")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_dense_block_matches_a_plain_one(training, depth, monkeypatch):
    monkeypatch.setattr("actrec.densenet3d.dense._CPU_CHUNK_VALUES", 200)
    block = shaken(DenseBlock(6, 4, 3)).train(training)
    plain = copy.deepcopy(block)
    for _ in range(2):
        x = torch.randn(2, 6, depth, 5, 4, dtype=torch.float64, requires_grad=True)
        fast, slow = block(x), plain_block(plain, x)
        torch.testing.assert_close(fast, slow)
        torch.testing.assert_close(gradients(block, fast, x), gradients(plain, slow, x))
        torch.testing.assert_close(block.state_dict(), plain.state_dict())


@pytest.mark.parametrize("training", [True, False])
def test_the_dense_block_matches_a_plain_one_by_winograds_convolution(training, avx2):
    plain = shaken(DenseBlock(16, 2, 8)).train(training)
    block, x = copy.deepcopy(plain).float(), torch.randn(4, 16, 5, 14, 14, requires_grad=True)
    with torch.profiler.profile() as profile:
        fast = block(x)
    assert "aten::convolution" not in {event.name for event in profile.events()}
    slow = plain_block(plain, x.double())
    found = block.state_dict() | gradients(block, fast, x)
    exact = plain.state_dict() | gradients(plain, slow, x)
    assert (fast - slow).norm() < 1e-5 * slow.norm()
    for name, value in exact.items():
        assert (found[name] - value).double().norm() <= 1e-4 * value.double().norm(), name


def test_the_dense_block_takes_a_large_fp32_input_under_autocast():
    block, x = DenseBlock(16, 2, 8), torch.randn(4, 16, 5, 14, 14)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = block(x)
    assert cosine(rounded[:, 16:], block(x)[:, 16:]) > 0.999


def test_the_dense_block_leaves_its_callers_gradient_alone():
    output = DenseBlock(6, 4, 3)(torch.randn(2, 6, 2, 5, 4, requires_grad=True))
    given = torch.ones_like(output)
    output.backward(given)
    assert torch.equal(given, torch.ones_like(output))


@pytest.mark.parametrize("init", ["imagenet", "none"])
def test_a_new_network_moves_its_batch_statistics_only_if_they_are_not_imagenets(init):
    network = build(growth=32, init=init)
    before = copy.deepcopy(network.state_dict())
    network(clips(2, 32))
    unmoved = all(torch.equal(value, before[name]) for name, value in network.state_dict().items())
    assert unmoved == (init == "imagenet") and network.dropout.training


@pytest.mark.parametrize("device", DEVICES)
def test_the_dense_blocks_bf16_gradients_hold_with_batch_statistics_far_from_zero(device):
    torch.manual_seed(0)
    block = DenseBlock(48, 4, 24).to(device)
    x = (3 + torch.randn(4, 4, 14, 14, 48, device=device)).bfloat16().movedim(-1, 1).requires_grad_()
    exact = gradients(block, plain_block(block, x.float()), x)
    with torch.autocast(device, torch.bfloat16):
        output = block(x)
    for name, gradient in gradients(block, output, x).items():
        assert cosine(gradient, exact[name]) > 0.99, name


def test_the_dense_block_keeps_no_copy_of_its_input_for_each_layer():
    def kept(run):
        storages = {}
        hooks = lambda t: storages.setdefault(t.untyped_storage().data_ptr(), t), lambda t: t
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            run(x)
        return sum(tensor.nbytes for tensor in storages.values()) / x.nbytes

    block, x = DenseBlock(256, 12, 2), torch.randn(2, 256, 4, 8, 8, requires_grad=True)
    assert kept(block) < 2 and kept(lambda x: plain_block(block, x)) > 24


def test_the_whole_network_matches_a_plain_one():
    network = shaken(build(size=40))
    plain, video = copy.deepcopy(network), clips(3, 40)
    layers = plain.features
    x = layers.conv0(
        ((video[:, 0].double() - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(
            0, 4, 1, 2, 3
        )
    )
    x = F.max_pool3d(nn.BatchNorm3d.forward(layers.norm0, x).relu(), 3, 2, 1)
    for number in 1, 2, 3:
        x = plain_block(getattr(layers, f"denseblock{number}"), x)
        x = plain_gates(getattr(layers, f"attention{number}"), "series", x)
        transition = getattr(layers, f"transition{number}")
        x = F.avg_pool3d(transition.conv(transition.norm(x).relu()), 2)
    slow = plain.head(layers.norm5(plain_block(layers.denseblock4, x)).relu().mean((2, 3, 4))).log_softmax(-1)
    fast = network(video)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(gradients(network, fast), gradients(plain, slow), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    "options",
    [{"attention": attention} for attention in ATTENTIONS]
    + [{"growth": 24}, {"growth": 32}, {"model": "resnet3d50", "growth": None}],
    ids=str,
)
def test_every_parameter_of_every_network_gets_a_gradient(options):
    network = build(**options)
    output = network(clips(3, 32))
    torch.testing.assert_close(output.exp().sum(1), torch.ones(3))
    assert all(g.isfinite().all() and g.abs().max() > 0 for g in gradients(network, output).values())


def test_the_probabilities_of_a_videos_clips_are_averaged():
    network, video = shaken(build()).eval(), clips(1, 32, count=3)
    alone = network(video.transpose(0, 1)).exp()
    torch.testing.assert_close(network(video).exp()[0], alone.mean(0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("depth", "side"), [(8, 28), (2, 14), *product([1, 2, 4, 8], [1, 2, 3, 4, 7])])
def test_bf16_convolution_gradients_are_right_at_every_real_depth(depth, side, stride, device):
    conv = Conv3x3x3(96, 24, stride).to(device)
    x = torch.randn(4, depth, side, side, 96, device=device).movedim(-1, 1).requires_grad_()
    exact = gradients(conv, F.conv3d(x, conv.weight, None, stride, 1), x)
    with torch.autocast(device, torch.bfloat16):
        output = conv(x)
    for name, gradient in gradients(conv, output, x).items():
        assert (gradient - exact[name]).norm() < 0.02 * exact[name].norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{"growth": 24}, {"model": "resnet3d50", "growth": None}], ids=str)
def test_every_parameters_bf16_gradient_is_close_to_fp32(options, device):
    """With batch statistics, an untrained network is chaotic and no two precisions agree, so they are off."""
    network, video = build(size=64, **options).to(device).eval(), clips(1, 64).to(device)
    exact = gradients(network, network(video))
    with torch.autocast(device, torch.bfloat16):
        output = network(video)
    for name, gradient in gradients(network, output).items():
        assert cosine(gradient, exact[name]) > 0.8, name  # Rounding alone takes the ResNet to 0.89.
        assert 0.7 < gradient.norm() / exact[name].norm() < 1.4, name


@pytest.mark.parametrize("attention", ["series", "parallel"])
def test_a_still_clip_gives_the_imagenet_networks_features(attention):
    network = build(growth=32, init="imagenet", attention=attention, size=112).eval()
    inflate(network, imagenet_weights())
    flat = timm.create_model("densenet121.ra_in1k", pretrained=True, num_classes=0).eval()
    moving = clips(2, 112)[:, 0]
    mean, std = (torch.tensor(flat.pretrained_cfg[name]) for name in ("mean", "std"))
    with torch.no_grad():
        expected = flat(((moving[:, 0] / 255 - mean) / std).permute(0, 3, 1, 2))
        torch.testing.assert_close(network.embed(moving[:, [0] * 16]), expected, rtol=1e-3, atol=1e-3)
        assert not torch.allclose(network.embed(moving), expected, atol=0.1)
