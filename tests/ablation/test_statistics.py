import numpy as np
import pytest
from scipy import stats

from actrec.ablation.statistics import estimate, holm


def test_with_one_seed_and_no_groups_it_is_students_t_test():
    values = np.random.default_rng(0).choice([-1.0, 0, 1], 60, p=[0.1, 0.6, 0.3])
    found, expected = estimate(values[None], list(map(str, range(60)))), stats.ttest_1samp(values, 0)
    assert found.p == pytest.approx(expected.pvalue)
    assert found.mean + found.margin == pytest.approx(expected.confidence_interval().high)


def test_copies_within_a_group_add_no_certainty():
    values, groups = np.array([[1.0, 0, 1, 1, 0, 1]]), list("abcdef")
    copied = estimate(np.tile(values, 5), groups * 5)
    assert copied.margin == pytest.approx(estimate(values, groups).margin)
    assert copied.margin > 2 * estimate(np.tile(values, 5), list(map(str, range(30)))).margin


def test_equal_models_rarely_differ_though_seeds_and_groups_are_noisy():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5

    def model(skill):
        chance = skill + rng.normal(0, 0.05, (3, 1)) + rng.normal(0, 0.15, 40)[groups]
        return (rng.random((3, 200)) < chance).astype(float)

    def alarms(skill):
        return np.mean([estimate(model(skill) - model(0.6), groups).p < 0.05 for _ in range(300)])

    assert alarms(0.6) < 0.08 and alarms(0.85) > 0.8


def test_no_difference_or_too_few_groups_is_no_evidence():
    assert estimate(np.zeros((2, 4)), list("abcd")).p == 1
    assert estimate(np.ones((2, 4)), list("abcd")).p == 0.125
    assert 1 - estimate(np.ones((2, 4)), list("abcd")).margin == pytest.approx(
        stats.binomtest(4, 4).proportion_ci().low
    )
    assert estimate(np.ones((2, 4)), list("aaaa")).p == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
