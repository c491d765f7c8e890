"""The calibrated networks against plain fp32, and each kernel against its equation in float64."""

import math
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import get_ident
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from actrec.avx2 import int16, jit
from actrec.extract.backbones.backbone import as_tuple
from actrec.extract.backbones.catalogue import BACKBONES, find_backbone
from actrec.extract.backbones.layers import Layer, attend
from actrec.extract.cpu import trials
from actrec.extract.cpu.calibration import calibrate, calibration_pixels, precision_of
from actrec.extract.cpu.findings import findings_path
from actrec.extract.cpu.kernels import (
    CalibrationStats,
    Int8,
    Int8Maps,
    Int16,
    Packed,
    Winograd,
    dtypes_for,
    kernel_for,
)
from actrec.extract.cpu.trials import Plain
from actrec.extract.encoder import Encoder
from actrec.runtime.hardware import choose_hardware, has_vnni
from actrec.runtime.threads import side_by_side
from actrec.video import Frames, sample_views
from tests.synth import write_video
from tests.tiny import OneStream, cosine

NATIVE = choose_hardware("cpu")
needs_kernels = pytest.mark.skipif(not NATIVE.has_kernels, reason="needs an x86 CPU")


@pytest.fixture
def no_int16(monkeypatch):
    monkeypatch.setattr(int16, "suits", lambda _: False)


def stats_of(x):
    rows = x.flatten(0, -2)
    return CalibrationStats(
        shape=x.shape,
        mean=rows.mean(0),
        deviation=rows.std(0),
        peak=rows.abs().amax(0),
        signed=bool(x.min() < 0),
    )


def literal(layer, x, skip):
    weight, x = layer.weight.double(), x.double()
    if weight.ndim == 2:
        y = x @ weight.T
    else:
        convolve = torch.conv2d if weight.ndim == 4 else torch.conv3d
        y = convolve(x.movedim(-1, 1), weight, None, layer.stride, 1, 1, layer.groups).movedim(1, -1)
    y = y + layer.bias.double() + (0 if skip is None else skip.double())
    return {"none": y, "relu": y.clamp_min(0), "swish": y * y.sigmoid()}[layer.activation]


@needs_kernels
@pytest.mark.parametrize("dtype", {torch.float32, NATIVE.dtype}, ids=str)
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("weight", "extent", "activation", "options", "skips"),
    [
        ((24, 32), (5,), "swish", {}, False),
        ((32, 32), (3, 5, 6), "relu", {}, True),
        ((32, 32), (5,), "none", {}, True),
        ((24, 32, 3, 3), (7, 10), "relu", {"stride": (2, 2)}, False),
        ((32, 4, 3, 3, 3), (2, 7, 5), "relu", {"stride": (1, 2, 2), "groups": 8}, False),
        ((24, 32, 3, 3), (22, 25), "relu", {}, False),
        ((32, 32, 3, 3), (22, 25), "relu", {}, True),
        ((48, 2, 3, 3), (7, 5), "none", {"groups": 16}, False),
    ],
)
def test_a_kernel_follows_the_equation(weight, extent, activation, options, skips, signed, int8, dtype):
    torch.manual_seed(0)
    layer = Layer(torch.randn(weight), torch.randn(weight[0]), activation, **options)
    shown, given = (torch.randn(count, *extent, 32) * torch.linspace(0, 3, 32) for count in (2, 3))
    shown, given = (shown, given) if signed else (shown.relu(), given.relu())
    kernel = kernel_for(layer, stats_of(shown), [torch.int8] * int8 + [dtype])
    assert isinstance(kernel, Winograd) == (extent == (22, 25) and not int8 and dtype == torch.float32)
    # A video may be blank, far louder than the calibration images, or use a channel that was silent there.
    for x in given, given * 0, given * 1000, given.flip(-1):
        x = x.to(dtype)
        skip = torch.randn(x.shape).to(dtype) if skips else None
        expected, before = literal(layer, x, skip), x.clone()
        error = (kernel(x, skip) - expected).norm() / expected.norm()
        if int8 and not has_vnni() and not x.any():
            error /= 4  # All that is left is the rounding of the mean input, beside a far smaller bias.
        assert error < (0.06 if int8 else 1e-5 if dtype == torch.float32 else 0.03)
        assert torch.equal(x, before)


def in_int8(network):
    return [isinstance(layer, Int8) for layer in network]


def chain(first):
    torch.manual_seed(0)
    rest = [Layer(torch.randn(32, 32), torch.zeros(32), lowest="int8") for _ in range(3)]
    return nn.Sequential(Layer(first, torch.zeros(32), lowest="int8"), *rest)


@needs_kernels
def test_weights_that_do_not_bear_int8_leave_it_from_the_front(no_int16):
    torch.manual_seed(1)
    images = 10 * torch.randn(4, 99, 1) + torch.randn(4, 99, 32) / 20
    differences = torch.eye(32) - torch.eye(32).roll(1, 0)
    hardware = replace(NATIVE, dtype=torch.float32)
    assert in_int8(calibrate(chain(torch.eye(32)), hardware, images, 2)) == [True] * 4
    calibrated = calibrate(chain(differences), hardware, images, 2)
    assert in_int8(calibrated) == [False, True, True, True]
    assert precision_of(calibrated) == "int8"
    assert cosine(calibrated(images), chain(differences)(images)) > 0.999


@needs_kernels
@pytest.mark.parametrize(
    ("features", "weight", "lowest", "signed", "expected"),
    [
        ("", (32, 32), "int8", True, "int16 float32"),
        ("", (32, 32), "int8", False, "int8 int16 float32"),
        ("", (32, 32), "half", False, "int16 float32"),
        ("", (32, 32), "int16", True, "int16 float32"),
        ("", (32, 32), "fp32", True, "float32"),
        ("", (24, 32), "int8", True, "int8 float32"),
        ("", (32, 32, 32, 32), "int8", True, "int8 float32"),
        ("avx_vnni", (32, 32), "int8", True, "int8 int16 float32"),
        ("avx512_f", (32, 32), "int8", True, "int8 float32"),
        ("avx512_f avx512_bf16", (32, 32), "half", True, "bfloat16"),
        ("avx512_f avx512_bf16", (32, 32), "int16", True, "float32"),
    ],
)
def test_a_layer_tries_the_types_that_are_quick_on_this_cpu(
    features, weight, lowest, signed, expected, monkeypatch
):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: dict.fromkeys(["avx2", *features.split()], True)
    )
    monkeypatch.setattr("os.environ", {})
    layer = Layer(torch.empty(weight), torch.empty(weight[0]), lowest=lowest)
    found = dtypes_for(layer, stats_of(torch.eye(32) - int(signed)), choose_hardware("cpu"))
    assert found == [getattr(torch, name) for name in expected.split()]


@needs_kernels
@pytest.mark.parametrize(("contrast", "first"), [(1, Int8Maps), (1e-2, Int16), (1e-5, Packed)])
def test_a_layer_takes_the_quickest_type_that_it_bears_and_that_is_remembered(
    contrast, first, avx2, tmp_path
):
    torch.manual_seed(1)
    images, runs = torch.rand(4, 99, 1) + torch.rand(4, 99, 32) * contrast, []
    differences = torch.eye(32) - torch.eye(32).roll(1, 0)
    calibrate(chain(differences), avx2, images, 2, tmp_path / "found")
    (again := chain(differences)).register_forward_hook(lambda *_: runs.append(1))
    calibrate(again, avx2, images, 2, tmp_path / "found")
    assert (kinds(again), runs) == ([first, Int16, Int16, Int16], [])
    assert cosine(again(images), chain(differences)(images)) > 0.997
    assert precision_of(again) == ("int8" if first is Int8Maps else "int16")


@needs_kernels
def test_attention_is_rounded_where_the_layer_before_it_is_in_int16():
    layer, heads = Layer(torch.eye(32), torch.zeros(32)), torch.randn(3, 1, 2, 1024, 32)
    rounded, exact = attend(Int16(layer), *heads), attend(layer, *heads)
    assert 2e-5 < (rounded - exact).norm() / exact.norm() < 3e-3


@needs_kernels
@pytest.mark.parametrize("activation", ["none", "relu", "swish"])
def test_the_int16_kernel_follows_the_equation(activation):
    torch.manual_seed(0)
    layer = Layer(torch.randn(96, 64), torch.randn(96), activation)
    x, skip = torch.randn(64, 5, 3).permute(2, 1, 0), torch.randn(3, 5, 96)
    for added in None, skip:
        torch.testing.assert_close(
            Int16(layer)(x, added).double(), literal(layer, x, added), rtol=0, atol=0.005
        )


@needs_kernels
def test_a_system_that_forbids_generated_code_gets_fp32(avx2, monkeypatch):
    def refuse():
        raise PermissionError

    allowed = findings_path(avx2)
    monkeypatch.setattr("llvmlite.binding.check_jit_execution", refuse)
    monkeypatch.setattr(jit, "_is_allowed", jit._is_allowed.__wrapped__)
    assert kinds(calibrate(chain(torch.eye(32)), avx2, torch.randn(4, 9, 32), 2)) == [Packed] * 4
    assert findings_path(avx2) != allowed


@needs_kernels
@pytest.mark.parametrize(("precision", "name"), [("fp32", "float32"), ("bf16", "bfloat16")])
def test_a_named_precision_rules_out_integers(precision, name):
    calibrated = calibrate(chain(torch.eye(32)), choose_hardware("cpu", precision), torch.randn(4, 9, 32), 2)
    assert not any(in_int8(calibrated))
    assert precision_of(calibrated) == name


OPERATORS = [
    ("mkldnn", "_reorder_convolution_weight"),
    ("mkldnn", "_convolution_pointwise"),
    ("onednn", "qconv_prepack"),
    ("onednn", "qconv_pointwise"),
    ("onednn", "qconv2d_pointwise"),
]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = Layer(torch.randn(32, 32), torch.randn(32), "relu")
        self.second = Layer(torch.randn(32, 32, 3, 3) / 17, torch.randn(32), "relu", lowest="int8")
        self.third = Layer(torch.randn(32, 32) / 6, torch.randn(32), "relu", lowest="int8")

    def forward(self, x):
        x = self.first(x)
        return self.third(self.second(x), x)


def slowed(is_slow, slow_calls, monkeypatch):
    """By a made-up clock for each thread, a module's first calls take as long as reference code does."""
    seconds, calls = Counter(), Counter()

    def count(module, given):
        calls[module] += 1
        seconds[get_ident()] += 0.4 if is_slow(module, given[0]) and calls[module] <= slow_calls else 0.01

    def now():
        return seconds[get_ident()]

    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=now, thread_time=now))
    return nn.modules.module.register_module_forward_pre_hook(count)


def kinds(network):
    return [type(layer) for layer in network.children()]


@needs_kernels
@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16"])
@pytest.mark.parametrize(("library", "name"), OPERATORS)
@pytest.mark.parametrize("change", ["removed", "other arguments", "other meaning"])
def test_a_release_that_changes_a_private_operator_stops_nothing(
    change, library, name, precision, monkeypatch, no_int16
):
    space = getattr(torch.ops, library)
    others = {other: getattr(space, other) for place, other in OPERATORS if place == library}
    real = others.pop(name)

    def doubled(*given):
        return 2 * (real.binary if name == "qconv2d_pointwise" else real)(*given)

    if change != "removed":
        others[name] = doubled if change == "other meaning" else lambda *given: real(*given[1:])
        others[name].binary = others[name]
    monkeypatch.setattr(torch.ops, library, SimpleNamespace(**others))
    images = torch.rand(4, 6, 6, 32, generator=torch.Generator().manual_seed(0))
    calibrated = calibrate(Residual(), choose_hardware("cpu", precision), images, 2)
    assert cosine(calibrated(images).float(), Residual()(images)) > 0.999
    if precision == "auto":  # Only the layers that call it give way.
        later = [
            Packed if name in ("qconv_prepack", own) else Int8Maps
            for own in ("qconv_pointwise", "qconv2d_pointwise")
        ]
        assert kinds(calibrated) == [Plain if library == "mkldnn" else Packed, *later]


@needs_kernels
@pytest.mark.parametrize(("slow", "expected"), [((), Int8), (Int8, Packed), (Int8 | Packed, Plain)])
@pytest.mark.parametrize("slow_calls", [1, math.inf])
def test_a_layer_leaves_a_kernel_that_stays_slow(slow, expected, slow_calls, monkeypatch, no_int16):
    with slowed(lambda module, _: isinstance(module, slow), slow_calls, monkeypatch):
        calibrated = calibrate(chain(torch.eye(32)), NATIVE, torch.ones(4, 9, 32).tril() - 0.5, 2)
    assert all(isinstance(layer, Int8 if slow_calls == 1 else expected) for layer in calibrated)


@needs_kernels
def test_a_kernel_that_fails_while_its_twin_is_being_built_is_used_for_neither(monkeypatch):
    both, layer, stats = trials.Trials(), Layer(torch.eye(32), torch.zeros(32)), stats_of(torch.eye(32))

    def overtaken(*given):
        monkeypatch.setattr(trials, "kernel_for", lambda *_: 1 / 0)
        assert isinstance(both.best(*given), Plain)
        return kernel_for(*given)

    monkeypatch.setattr(trials, "kernel_for", overtaken)
    assert isinstance(both.best(layer, stats, [torch.float32]), Plain)
    assert not both.all_passed


@needs_kernels
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("width", [4, 8, 16, 32])
def test_resnexts_groups_do_not_run_on_reference_code(width, int8, capfd):
    weight, x = torch.randn(32 * width, width, 3, 3, 3), torch.rand(1, 4, 7, 7, 32 * width)
    layer = Layer(weight, torch.zeros(len(weight)), "relu", stride=(1, 1, 1), groups=32)
    kernel = kernel_for(layer, stats_of(x), [torch.int8] * int8 + [NATIVE.dtype])
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        kernel(x.to(NATIVE.dtype))
    (code,) = re.findall(r"exec,cpu,convolution,([^,]+)", capfd.readouterr().out)
    assert not code.startswith("ref")


@pytest.mark.parametrize(("slow_calls", "expected"), [(1, "bfloat16"), (math.inf, "float32")])
def test_another_librarys_network_leaves_a_precision_that_stays_slow(slow_calls, expected, monkeypatch):
    torch.manual_seed(0)
    with slowed(lambda _, x: x.dtype == torch.bfloat16, slow_calls, monkeypatch), torch.no_grad():
        network = nn.Sequential(nn.Linear(32, 32))
        calibrated = calibrate(network, replace(NATIVE, dtype=torch.bfloat16), torch.rand(4, 32), 2)
    assert precision_of(calibrated) == expected


@needs_kernels
def test_features_stay_right_where_onednn_lacks_what_the_cpu_claims():
    """There bf16 has no kernel, and sums of byte products saturate."""
    code = "from tests.extract.cpu.test_calibration import claim_everything; claim_everything()"
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[3], env=capped)
    assert float(output) > 0.995


def claim_everything():
    claimed = dict(torch.cpu.get_capabilities()) | {"avx512_bf16": True, "avx512_vnni": True}
    torch.cpu.get_capabilities = lambda: claimed
    images = torch.rand(4, 6, 6, 32, generator=torch.Generator().manual_seed(0))
    print(
        cosine(calibrate(Residual(), choose_hardware("cpu"), images, 2)(images).float(), Residual()(images))
    )


def test_weights_that_are_no_numbers_give_no_numbers():
    network = nn.Sequential(Layer(torch.full((32, 32), torch.nan), torch.zeros(32), "relu", lowest="int8"))
    calibrated = calibrate(network, NATIVE, torch.rand(4, 9, 32), 2)
    assert calibrated(torch.rand(2, 9, 32)).isnan().all()
    assert not isinstance(calibrated[0], Packed | Int8 | Int16)


rounds = pytest.mark.skipif(
    choose_hardware().dtype == torch.float32 and not NATIVE.int8, reason="the default is fp32"
)


def darkened(backbone, shared, share):
    video = next((shared / "data/ucf-original").rglob("v_BaseballPitch_g01_c03.avi"))
    bright = sample_views(video, [backbone.view]).frames[backbone.view]
    return Frames(pixels=bright.pixels // share, index=bright.index)


@rounds
@pytest.mark.parametrize(
    "names",
    ["resnet50", "xclip", "xclip-8f xclip-cube", "vjepa2-128", "dinov2-small", "timm:resnet18.a1_in1k"],
)
def test_the_default_precision_stays_close_to_fp32_on_real_weights(names, shared):
    backbones = [BACKBONES.get(name) or find_backbone(name, "appearance") for name in names.split()]
    encoder, steps = Encoder(backbones, None, choose_hardware()), 1 if backbones[0].kind == "motion" else 5
    plain = encoder.plain_network()
    limits = {1: 0.995, 32: 0.99999, 6: 0.995}  # The nearly blank video runs in fp32.
    found = encoder(videos := [darkened(backbones[0], shared, share) for share in limits])
    for row, ((share, least), frames) in enumerate(zip(limits.items(), videos, strict=True)):
        exact = as_tuple(plain(encoder.inputs(torch.from_numpy(frames.pixels[::steps]))))
        for backbone, spec in zip(backbones, encoder.specs, strict=True):
            assert cosine(found[spec][row, ::steps], exact[backbone.output]) > least
        assert encoder.precision_for(frames) == ("float32" if share == 32 else encoder.precision)
    in_int16 = int16.suits(encoder.hardware) and not has_vnni() and "resnet" not in names
    expected = "int16" if in_int16 else "int8"
    assert (encoder.precision == expected) == encoder.hardware.int8 or names.startswith("timm")


@pytest.mark.parametrize("name", ["resnet152", "resnext101", "resnext101-64f"])
def test_each_step_of_a_long_wide_video_matches_plain_fp32_alone(name, paper, small_frames, tmp_path):
    backbone = BACKBONES[name]
    scene = calibration_pixels(BACKBONES["xclip"].view)[:, 0, :64].transpose(1, 0, 2, 3).reshape(64, -1, 3)
    pan = np.stack([scene[:, 2 * t : 2 * t + 112] * (t / 300) for t in range(300)]).astype(np.uint8)
    frames = sample_views(write_video(tmp_path / "pan.mp4", pan), [backbone.view]).frames[backbone.view]
    encoder = OneStream(backbone, paper[backbone.kind == "motion"], choose_hardware())
    (found,), plain = encoder([frames]), encoder.plain_network()
    for step, other in (1, 14), (14, 1):
        expected = plain(encoder.inputs(torch.from_numpy(frames.pixels[frames.index[[step]]])))
        assert cosine(found[step], expected) > max(0.995, cosine(found[other], expected))


@pytest.mark.parametrize("name", ["resnet50", "xclip"])
def test_features_depend_neither_on_the_cores_nor_on_the_other_videos(name, two_cores):
    backbone = replace(BACKBONES[name], cpu_steps=16)  # A video alone then has all the cores.
    frames = Frames(pixels=calibration_pixels(backbone.view)[:, 0], index=np.arange(16)[:, None] % 4)
    other, encoder = Frames(pixels=255 - frames.pixels, index=frames.index), OneStream(backbone, None, NATIVE)
    (alone,) = encoder([frames])
    (on_one_core,) = side_by_side(encoder, [[other, frames]], most_cores=1)
    np.testing.assert_array_equal(on_one_core[1], alone)


def test_sharing_the_cores_leaves_the_callers_setting_alone(two_cores):
    cores = torch.get_num_threads()
    assert side_by_side(lambda n: (n, torch.get_num_threads()), range(cores)) == [
        (n, 1) for n in range(cores)
    ]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == cores


@needs_kernels
@pytest.mark.parametrize("weight", [(16, 64), (16, 64, 3, 3)])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_weights_and_inputs_do_not_saturate(weight, sign):
    layer, x = Layer(torch.full(weight, float(sign)), torch.zeros(16)), torch.ones(2, 5, 5, 64)
    found = kernel_for(layer, stats_of(x), [torch.int8, torch.float32])(x)
    torch.testing.assert_close(found, layer(x), rtol=0.02, atol=0)


@needs_kernels
def test_a_loud_channel_and_an_offset_leave_the_others_their_precision():
    torch.manual_seed(0)
    layer, offset = Layer(torch.randn(64, 64), torch.zeros(64)), 50 * torch.randn(64)
    shown, given = (torch.randn(2, 99, 64) + offset for _ in range(2))
    given[..., 5] += 30 * torch.randn(2, 99)
    error = kernel_for(layer, stats_of(shown), [torch.int8, torch.float32])(given) - layer(given)
    assert error.norm() < 0.012 * (layer(given) - layer(offset)).norm()


@needs_kernels
@pytest.mark.parametrize("damage", [None, b"", b"\x08" + bytes(40)])
@pytest.mark.parametrize(("cpu", "stem"), [("avx2", Int16), ("no_int16", Packed)])
def test_a_remembered_calibration_runs_no_image_and_gives_the_same_features(
    damage, cpu, stem, request, tmp_path
):
    images, memory, runs = torch.rand(4, 6, 6, 32), tmp_path / "found", []
    hardware = request.getfixturevalue(cpu) or NATIVE
    first = calibrate(Residual(), hardware, images, 2, memory)
    if damage is not None:
        memory.write_bytes(damage)
    (second := Residual()).register_forward_hook(lambda *_: runs.append(1))
    calibrate(second, hardware, images, 2, memory)
    assert bool(runs) == (damage is not None)
    assert kinds(second) == kinds(first) == [stem, Int8Maps, Int8Maps]
    assert torch.equal(second(images), first(images))


@needs_kernels
def test_a_kernel_that_was_slow_once_is_tried_again_by_the_next_command(monkeypatch, tmp_path):
    with slowed(lambda module, _: isinstance(module, Int8), math.inf, monkeypatch):
        calibrate(Residual(), NATIVE, torch.rand(4, 6, 6, 32), 2, tmp_path / "found")
    assert not (tmp_path / "found").exists()


def test_findings_hold_only_for_the_same_weights_precision_and_instructions(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_vnni": True})
    monkeypatch.setattr("os.environ", {})
    paths = [
        findings_path(choose_hardware("cpu", p), w) for p, w in [("auto", "a"), ("auto", "b"), ("bf16", "a")]
    ]
    assert findings_path(choose_hardware("cpu"), "a") == paths[0]
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    assert len({*paths, findings_path(choose_hardware("cpu"), "a")}) == 4


@needs_kernels
def test_the_taps_of_one_network_share_its_calibration(tiny, monkeypatch):
    kept, first = [], BACKBONES["cubes"]
    monkeypatch.setattr("actrec.extract.encoder.calibrate", lambda net, *rest: kept.append(rest[-1]) or net)
    other = replace(first, name="other", build=lambda state: first.build(state))
    for backbone in first, replace(first, name="tap"), other:
        OneStream(backbone, tiny["appearance_weights"], NATIVE).load()
    assert kept[0] == kept[1] != kept[2]


def test_the_callers_autocast_does_not_reach_calibration(tiny, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "actrec.extract.encoder.calibrate",
        lambda net, *_: seen.append(torch.is_autocast_enabled("cpu")) or net,
    )
    with torch.autocast("cpu"):
        OneStream(BACKBONES["cubes"], tiny["appearance_weights"], NATIVE).load()
    assert seen == [False]
