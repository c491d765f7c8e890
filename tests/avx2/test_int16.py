"""The int16 products and attention against their equations in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actrec.avx2.int16 import WIDTH, attend, multiply, pack, pack_columns, quantise
from actrec.runtime.hardware import choose_hardware
from actrec.runtime.threads import side_by_side

pytestmark = pytest.mark.skipif(not choose_hardware("cpu").has_kernels, reason="needs an x86 CPU")
widths = st.integers(1, 5).map(WIDTH.__mul__)


def product(x, weight):
    return multiply(quantise(x), pack(weight), torch.zeros(len(weight)))


@given(st.integers(0, 600), widths, widths, st.integers(0, 99))
def test_each_product_is_close_whatever_the_shape_and_each_rows_size(rows, columns, channels, seed):
    torch.manual_seed(seed)
    x, weight = (torch.randn(n, channels) * 10 ** (torch.rand(n, 1) * 12 - 6) for n in (rows, columns))
    lengths = torch.outer(x.norm(dim=1), weight.norm(dim=1))
    assert ((product(x, weight) - x.double() @ weight.double().T).abs() <= 1e-4 * lengths).all()


@given(st.integers(1, 200), widths, widths, st.integers(0, 99))
def test_columns_are_multiplied_whatever_their_length_and_size(length, rows, columns, seed):
    torch.manual_seed(seed)
    x, y = (torch.randn(length, n) * 10 ** (torch.rand(n) * 12 - 6) for n in (rows, columns))
    found = multiply(pack_columns(x), pack_columns(y), torch.zeros(columns))
    assert (
        (found - x.double().T @ y.double()).abs() <= 1e-4 * torch.outer(x.norm(dim=0), y.norm(dim=0))
    ).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("row", [torch.ones(8192), torch.eye(WIDTH)[3], torch.eye(WIDTH)[:2].sum(0)])
def test_parallel_rows_do_not_overflow(row, sign):
    found = product(row[None], sign * row.expand(WIDTH, -1))
    torch.testing.assert_close(found, sign * row.sum().expand(1, WIDTH), rtol=0.003, atol=0)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_blank_row_gives_the_bias_and_a_faulty_one_no_numbers(fault):
    x, bias = torch.zeros(2, 64), torch.arange(32.0)
    x[1, 40] = fault
    found = multiply(quantise(x), pack(torch.ones(32, 64)), bias)
    assert torch.equal(found[0], bias)
    assert not found[1].isfinite().any()
    assert not multiply(pack_columns(x), pack_columns(torch.ones(2, 32)), bias)[40].isfinite().any()


def test_a_product_depends_neither_on_the_cores_nor_on_the_other_rows(two_cores):
    x, weight = torch.randn(300, 64), torch.randn(96, 64)
    (alone,) = side_by_side(lambda rows: product(rows, weight), [x[7:]], most_cores=1)
    assert torch.equal(product(x, weight)[7:], alone)


@pytest.mark.parametrize(
    ("x", "weight", "bias"),
    [
        (torch.ones(2, 40), torch.ones(32, 40), torch.ones(32)),
        (torch.ones(2, 0), torch.ones(32, 0), torch.ones(32)),
        (torch.ones(2, 32), torch.ones(32, 64), torch.ones(32)),
        (torch.ones(2, 32), torch.ones(32, 32), torch.ones(16)),
        (torch.ones(2, 32), torch.ones(32, 32), torch.ones(1).expand(32)),
    ],
)
def test_what_would_be_read_past_its_end_is_refused(x, weight, bias):
    with pytest.raises(ValueError, match=r"multiple|fit|contiguous"):
        multiply(quantise(x), pack(weight), bias)


@pytest.mark.parametrize("sharpness", [1, 5, 100])
@pytest.mark.parametrize(("tokens", "is_rounded"), [(1056, True), (1030, False), (64, False)])
def test_attention_follows_the_equation(tokens, is_rounded, sharpness):
    torch.manual_seed(0)
    query, key, value = torch.randn(2, tokens, 3, 2, 32).permute(2, 0, 3, 1, 4)
    query = query[:, :, :1030] * sharpness
    expected = (query.double() @ key.double().mT / 32**0.5).softmax(-1) @ value.double()
    error = (attend(query, key, value) - expected).norm() / expected.norm()
    assert error < (3e-3 if is_rounded else 2e-5)
    assert (error > 2e-5) == is_rounded


def test_even_attention_gives_the_mean_value():
    key, value = torch.randn(2, 1, 1, 1056, 32)
    torch.testing.assert_close(
        attend(0 * key, key, value), value.mean(2, True).expand_as(value), rtol=0, atol=1e-4
    )


def test_attention_keeps_the_share_of_many_keys_beside_one_that_draws_nearly_all():
    torch.manual_seed(0)
    query, key, value = torch.ones(shape := (1, 1, 2048, 64)), torch.zeros(shape), 1 + torch.randn(shape)
    key[..., 0, :], value[..., 0, :] = 11.2 / 8, 0
    expected = (query @ key.mT / 8).softmax(-1) @ value
    assert expected.mean() > 0.025
    torch.testing.assert_close(attend(query, key, value), expected, rtol=0, atol=1e-3)
