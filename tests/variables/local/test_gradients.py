"""Vectorized local fits compared with a pointwise reference implementation of Algorithm 2.1."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import lagsieve as ls
from lagsieve.variables.local.gradients import PilotFit, compute_local_grams, translate_gram

PRODUCTS = np.array([[0, 1], [2, 2]])


def run_reference_algorithm(X, y, point, h, c):
    distances = np.linalg.norm(X - point, axis=1)
    neighbor_mask = distances < h
    Phi, sqrt_weights = X[neighbor_mask] - point, np.sqrt(1 - (distances[neighbor_mask] / h) ** 2)
    design = np.column_stack([np.ones(len(Phi)), Phi])
    value, *slopes = np.linalg.lstsq(
        sqrt_weights[:, None] * design, sqrt_weights * y[neighbor_mask]
    )[0]
    lasso = Lasso(c * len(Phi) ** (2 / 3) / (2 * len(Phi)), fit_intercept=False, tol=1e-12)
    active_mask = lasso.fit(Phi * np.abs(slopes), y[neighbor_mask] - value).coef_ != 0
    return value, active_mask * slopes


@pytest.mark.parametrize("c", [0.002, 0.05, 1.0])
def test_fixed_bandwidth_matches_published_algorithm(c):
    rng = np.random.default_rng(0)
    X, points = rng.uniform(-1, 1, (1500, 3)), rng.uniform(-0.9, 0.9, (30, 3))
    y = 3 * X[:, 0] * X[:, 1] + rng.normal(0, 0.1, 1500)
    selection = ls.LocalSelector(0.5 / X.std(axis=0), penalty=c).fit(X, y).select_at(points)
    values, gradients = zip(
        *(run_reference_algorithm(X, y, point, 0.5, c) for point in points), strict=True
    )
    assert selection.value == pytest.approx(values)
    assert selection.gradient == pytest.approx(np.array(gradients))


@given(st.integers(0, 1000))
def test_pilot_matches_weighted_least_squares_with_products(seed):
    rng = np.random.default_rng(seed)
    rows, point, weights = rng.normal(size=(30, 4)), rng.normal(size=(1, 3)), rng.random((1, 30))
    grams = compute_local_grams(rows, point, np.arange(30)[None], weights, PRODUCTS)
    a, b, c = (rows[:, :3] - point).T
    design = np.column_stack([np.ones(30), a, b, c, a * b, c * c])
    sqrt_weights = np.sqrt(weights[0])
    expected = np.linalg.lstsq(sqrt_weights[:, None] * design, sqrt_weights * rows[:, 3])[0]
    pilot = PilotFit.from_grams(grams, 3)
    assert [*pilot.value, *pilot.slopes[0]] == pytest.approx(expected[:4])
    projected_gram = pilot.compute_projected_grams()[0]
    assert np.linalg.solve(projected_gram[:3, :3], projected_gram[:3, 3]) == pytest.approx(
        expected[1:4]
    )
    origin_gram = compute_local_grams(rows, 0 * point, np.arange(30)[None], weights, PRODUCTS)[0]
    assert translate_gram(origin_gram, point, PRODUCTS) == pytest.approx(grams)
