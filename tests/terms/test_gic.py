import numpy as np
import pytest

import lagsieve as ls
from tests.systems import simulate_bilinear_system
from tests.terms.helpers import build_regression


@pytest.fixture
def weighted_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3))
    return x, x @ [1, -2, 0.5] + rng.standard_t(5, 80), rng.uniform(0.1, 3, 80)


def test_gic_matches_finite_difference_konishi_kitagawa_trace(weighted_data):
    x, y, w = weighted_data
    theta = np.linalg.solve(x.T @ (w[:, None] * x), x.T @ (w * y))
    estimate = np.append(theta, w @ (y - x @ theta) ** 2 / w.sum())

    def compute_log_density(p):
        return -(np.log(2 * np.pi * p[-1]) + (y - x @ p[:-1]) ** 2 / p[-1]) / 2

    def compute_derivatives(function, p):
        return np.array([(function(p + h) - function(p - h)) / 2e-4 for h in 1e-4 * np.eye(4)])

    def compute_weighted_scores(p):
        return w * compute_derivatives(compute_log_density, p)

    r = -compute_derivatives(lambda p: compute_weighted_scores(p).mean(axis=1), estimate)
    q = (
        compute_weighted_scores(estimate)
        @ compute_derivatives(compute_log_density, estimate).T
        / len(y)
    )
    expected = -2 * compute_log_density(estimate).sum() + 2 * np.trace(np.linalg.solve(r, q))
    assert ls.gic(x, y, w) == pytest.approx(expected, abs=1e-4)


def test_gic_ignores_weight_scale_zero_weights_and_duplicate_columns(weighted_data):
    x, y, w = weighted_data
    expected = ls.gic(x[5:], y[5:], w[5:])
    w[:5], y[:5] = 0, np.nan
    assert ls.gic(np.hstack([x, 2 * x]), y, 1000 * w) == pytest.approx(expected)


def test_gic_rejects_invalid_input(weighted_data):
    x, y, w = weighted_data
    with pytest.raises(ValueError, match="sample_weight"):
        ls.gic(x, y, w - 1)
    with pytest.raises(ValueError, match=r"\(80, 3\), \(79,\)"):
        ls.gic(x, y[1:])


@pytest.mark.parametrize("power", [0, 1, 3])
@pytest.mark.parametrize("row_count", [40, 300])
def test_forward_step_minimizes_gic(power, row_count):
    u, y = simulate_bilinear_system(row_count, noise_std=0.3, seed=power)
    regression, columns = build_regression(u, y, weights=np.abs(y) ** power + 0.01)
    search, selected_terms = ls.Forward("gic", n_terms=10).fit(regression), []
    for term_count in range(1, 11):
        expected_gic, j = min(
            (ls.gic(columns[:, [*selected_terms, j]], regression.target, regression.weights), j)
            for j in range(35)
            if j not in selected_terms
        )
        selected_terms.append(j)
        assert search.path_["criterion"][term_count] == pytest.approx(expected_gic)
    assert search.support_ == selected_terms
