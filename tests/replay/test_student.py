import pytest
from scipy.stats import t as oracle

from ulara.replay.student import critical_value, two_sided_p


@pytest.mark.parametrize("degrees", [1, 2, 3, 10, 49, 1000, 10**6])
def test_it_agrees_with_scipy_far_into_the_tails(degrees):
    for t in (0, 1e-3, 0.5, 2, -2, 5, 12, 30, 1e3, 1e12):
        expected = 2 * oracle.sf(abs(t), degrees)
        assert two_sided_p(t, degrees) == pytest.approx(expected, rel=1e-7, abs=1e-300)
    for p in (0.5, 0.05, 1e-4):
        assert critical_value(p, degrees) == pytest.approx(oracle.isf(p / 2, degrees), rel=1e-7)
