"""The way to bytes against torch's own operations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from actrec.avx2.int8 import peaks, rotated, to_bytes
from actrec.avx2.jit import can_jit

pytestmark = pytest.mark.skipif(not can_jit(), reason="needs an x86 CPU")


@given(st.integers(0, 9), st.sampled_from([1, 3, 6, 24, 32, 96]), st.sampled_from([0, 128]), st.booleans())
def test_each_value_becomes_the_nearest_byte(rows, width, zero, is_bf16):
    torch.manual_seed(rows)
    x = torch.randn(width, rows, 2).to(torch.bfloat16 if is_bf16 else torch.float32).permute(2, 1, 0)
    gain, steps = torch.rand(width), torch.rand(2, rows, 1) / 50
    assert torch.equal(peaks(x, gain), (x * gain).abs().amax(-1, keepdim=True))
    exact = (x.double() * gain / steps + zero).clamp(0, 255)
    assert ((to_bytes(x, steps, zero, gain) - exact).abs() < 0.501).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("width", "group"), [(3, 1), (24, 8), (96, 32)])
def test_each_group_of_channels_is_turned_by_a_hadamard_matrix(width, group, dtype):
    x, (mean, gain) = torch.randn(2, 5, width).to(dtype), torch.randn(2, width)
    matrix = torch.kron(torch.eye(width // group), torch.from_numpy(hadamard(group)) / group**0.5)
    torch.testing.assert_close(rotated(x, mean, gain), ((x - mean) * gain) @ matrix)


def test_rows_without_channels_are_refused():
    with pytest.raises(ValueError, match="no channels"):
        peaks(torch.empty(3, 0))


@pytest.mark.parametrize("fault", [torch.nan, -torch.nan, -torch.inf])
def test_a_faulty_value_shows_in_its_rows_peak(fault):
    x = torch.ones(2, 96)
    x[1, 40] = fault
    assert peaks(x).isfinite().tolist() == [[True], [False]]
