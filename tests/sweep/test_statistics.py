import numpy as np
import pytest
from scipy import stats

from runner.sweep.statistics import median_interval, ratio_bounds


@pytest.mark.parametrize("count", [6, 9, 10, 20, 57])
def test_the_medians_interval_is_scipys(count):
    samples = np.random.default_rng(count).exponential(size=count)
    assert median_interval(samples)[:2] == tuple(stats.quantile_test(samples).confidence_interval(0.95))


def test_the_interval_of_five_runs_reports_its_lower_confidence():
    assert median_interval([3, 1, 5, 2, 4]) == (1, 5, 0.9375)


@pytest.mark.parametrize(("m", "n"), [(3, 3), (5, 5), (12, 5), (20, 20)])
def test_past_each_bound_scipys_exact_test_rejects(m, n):
    rng = np.random.default_rng(m)
    new, old = rng.lognormal(0, 0.2, m), rng.lognormal(0.1, 0.2, n)
    least, most = ratio_bounds(new, old)
    assert 0.025 < stats.mannwhitneyu(new / (least - 1e-9), old, alternative="greater", method="exact").pvalue <= 0.05
    assert 0.025 < stats.mannwhitneyu(new / (most + 1e-9), old, alternative="less", method="exact").pvalue <= 0.05
