"""Winograd's convolution against the direct one in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from actrec.avx2.jit import can_jit
from actrec.avx2.winograd import at_points, convolve, convolve_rectified, is_quicker
from actrec.runtime.threads import side_by_side

pytestmark = pytest.mark.skipif(not can_jit(), reason="needs an x86 CPU")
widths = st.sampled_from([8, 16, 24])


def direct(*given):
    x, scale, shift, weight = (tensor.double() for tensor in given)
    convolution = F.conv3d if x.ndim == 5 else F.conv2d
    return convolution((x * scale + shift).relu().movedim(-1, 1), weight, padding=1).movedim(1, -1)


@given(st.integers(1, 4), st.lists(st.integers(1, 14), min_size=2, max_size=3), widths, widths)
def test_the_result_and_its_gradients_are_right_whatever_the_shape(count, extent, inputs, outputs):
    torch.manual_seed(sum(extent))
    shapes = (count, *extent, inputs), inputs, inputs, (outputs, inputs, *[3] * len(extent))
    given, grad = [torch.randn(s, requires_grad=True) for s in shapes], torch.randn(count, *extent, outputs)
    results = convolve_rectified(*given), direct(*given)
    found, exact = ([y, *torch.autograd.grad(y, given, grad.to(y))] for y in results)
    for a, b in zip(found, exact, strict=True):
        assert (a - b).norm() <= 1e-4 * b.norm()


def test_nothing_depends_on_the_cores_or_on_the_autocast_of_the_backward_pass(two_cores):
    given = [torch.randn(shape, requires_grad=True) for shape in ((9, 5, 7, 9, 8), 8, 8, (8, 8, 3, 3, 3))]

    def run(autocast):
        y = convolve_rectified(*given)
        with torch.autocast("cpu", enabled=autocast):
            return y, *torch.autograd.grad(y, given, y.detach())

    (alone,) = side_by_side(run, [False], most_cores=1)
    for a, b in zip(run(True), alone, strict=True):
        assert (a - b).norm() < 1e-5 * b.norm()


def test_a_value_that_is_no_number_is_not_hidden():
    x, kernel = torch.ones(2, 4, 4, 8), at_points(torch.ones(8, 8, 3, 3))
    x[1, 0, 0, 0] = torch.nan
    found = convolve(x, kernel, torch.zeros(8), line=torch.ones(2, 8), rectify=True)
    assert found[0].isfinite().all() and found[1, 0, 0].isnan().all()


@pytest.mark.parametrize(
    ("channels", "weight"),
    [(8, (12, 8, 3, 3)), (12, (8, 12, 3, 3)), (16, (8, 8, 3, 3)), (8, (8, 8, 3, 3, 3))],
)
def test_what_would_be_read_past_its_end_is_refused(channels, weight):
    x, weight = torch.ones(8, 28, 28, channels), torch.ones(weight)
    assert not is_quicker(x.shape, weight)
    with pytest.raises((ValueError, RuntimeError), match=r"fit|Expected size"):
        convolve_rectified(x, torch.ones(channels), torch.zeros(channels), weight)


def test_it_is_chosen_only_for_large_maps_in_fp32_and_with_avx2(monkeypatch):
    shape, weight = (8, 8, 14, 14, 8), torch.ones(8, 8, 3, 3, 3)
    assert is_quicker(shape, weight)
    assert not any(is_quicker(other, weight) for other in ((1, 8, 14, 14, 8), (8, 2, 28, 28, 8)))
    assert not any(is_quicker(shape, other) for other in (weight.bfloat16(), weight.to("meta")))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    assert not is_quicker(shape, weight)
