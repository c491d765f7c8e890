"""Winograd's convolution against the direct one in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from actrec.avx2.jit import can_jit
from actrec.avx2.winograd import convolve, is_quicker

pytestmark = pytest.mark.skipif(not can_jit(), reason="needs an x86 CPU")
widths = st.sampled_from([8, 16, 24])


def direct(*given):
    x, scale, shift, weight = (tensor.double() for tensor in given)
    return F.conv3d((x * scale + shift).relu().movedim(-1, 1), weight, padding=1).movedim(1, -1)


@given(st.tuples(st.integers(1, 4), *[st.integers(1, 14)] * 3), widths, widths, st.integers(0, 99))
def test_the_result_and_its_gradients_are_right_whatever_the_shape(extent, inputs, outputs, seed):
    torch.manual_seed(seed)
    shapes = (*extent, inputs), inputs, inputs, (outputs, inputs, 3, 3, 3)
    given, grad = [torch.randn(shape, requires_grad=True) for shape in shapes], torch.randn(*extent, outputs)
    found, exact = (
        [y, *torch.autograd.grad(y, given, grad.to(y))] for y in (convolve(*given), direct(*given))
    )
    for a, b in zip(found, exact, strict=True):
        assert (a - b).norm() <= 1e-4 * b.norm()


def test_a_value_that_is_no_number_is_not_hidden():
    x = torch.ones(2, 4, 4, 4, 8)
    x[1, 0, 0, 0, 0] = torch.nan
    found = convolve(x, torch.ones(8), torch.zeros(8), torch.ones(8, 8, 3, 3, 3))
    assert found[0].isfinite().all() and found[1, 0, 0, 0].isnan().all()


@pytest.mark.parametrize(
    ("channels", "weight"), [(8, (12, 8, 3, 3, 3)), (12, (8, 12, 3, 3, 3)), (16, (8, 8, 3, 3, 3))]
)
def test_what_would_be_read_past_its_end_is_refused(channels, weight):
    x, weight = torch.ones(8, 8, 28, 28, channels), torch.ones(weight)
    assert not is_quicker(x, weight)
    with pytest.raises(ValueError, match="fit"):
        convolve(x, torch.ones(channels), torch.zeros(channels), weight)


def test_it_is_chosen_only_for_large_maps_in_fp32_and_with_avx2(monkeypatch):
    x, weight = torch.ones(8, 8, 28, 28, 8), torch.ones(8, 8, 3, 3, 3)
    assert is_quicker(x, weight)
    assert not any(is_quicker(other, weight) for other in (x[:1], x[:, :2], x.bfloat16(), x.to("meta")))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX")
    assert not is_quicker(x, weight)
