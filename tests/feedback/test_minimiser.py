import numpy as np
import pytest
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from ulara.feedback.minimiser import minimum


@pytest.mark.parametrize("size", [1, 2, 8, 100])
@pytest.mark.parametrize("seed", range(5))
def test_it_finds_scipys_minimum_of_a_logistic_loss_on_correlated_features(size, seed):
    random = np.random.default_rng(seed)
    features = random.normal(0.3, size=(500, 1)) + random.normal(size=(500, size))
    features += random.normal(0, 0.3, size)

    def loss(weights):
        scores = features @ weights
        value = np.logaddexp(0, -scores).sum() + 2 * weights @ weights
        return value, 4 * weights - expit(-scores) @ features

    start = np.full(size, 1 / size)
    expected = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(0), tol=1e-13).x
    found = minimum(loss, start)
    assert found.min() >= 0
    assert found == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("start", [[0.0, 0.0], [1e-12, 5.0], [0.0, 2.0]])
def test_a_weight_leaves_the_bound_or_rests_on_it(start):
    best = np.array([-3.0, 2.0])
    found = minimum(lambda at: ((at - best) @ (at - best), 2 * (at - best)), np.array(start))
    assert found[0] == 0
    assert found[1] == pytest.approx(2)
