import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagsieve.variables.base import TrainingTable
from lagsieve.variables.kernel.scoring import Scorer, list_removals
from lagsieve.variables.kernel.smoother import (
    KERNEL_POWERS,
    TOTAL_WEIGHT_FLOOR,
    KernelRegression,
    KernelSmoother,
)


def compute_reference_estimate(smoother, columns, target, point, bandwidth, excluded_range):
    squared_distances = (((columns.T - point) / bandwidth) ** 2).sum(axis=1)
    power = KERNEL_POWERS[smoother.kernel]
    weights = (
        (1 + squared_distances / 16) ** -8.0
        if power < 0
        else (squared_distances <= 1) * (1 - squared_distances) ** power
    )
    weights = weights + smoother.is_linear * TOTAL_WEIGHT_FLOOR / len(target)
    weights[slice(*excluded_range)] = 0
    if not smoother.is_linear:
        return weights @ target / weights.sum()
    design = np.column_stack([np.ones(len(target)), columns.T - point])
    return np.linalg.lstsq(design * weights[:, None] ** 0.5, target * weights**0.5)[0][0]


@given(st.booleans(), st.sampled_from(list(KERNEL_POWERS)), st.integers(0, 4), st.integers(1, 9))
def test_estimates_match_reference_implementation(is_linear, kernel, variable_count, point_count):
    rng, smoother = np.random.default_rng(point_count), KernelSmoother(is_linear, kernel)
    columns, target = rng.uniform(-1, 1, (variable_count, 203)), rng.normal(size=203)
    points = rng.uniform(-1, 1, (point_count, variable_count))
    bandwidth = np.array([0.8, np.inf, 1.2, 2])
    bandwidth = bandwidth[:variable_count]
    excluded_ranges = np.sort(rng.integers(0, 30, (point_count, 2)))
    expected = [
        compute_reference_estimate(smoother, columns, target, point, bandwidth, excluded_range)
        for point, excluded_range in zip(points, excluded_ranges, strict=True)
    ]
    estimates = KernelRegression(smoother, columns, target).predict(
        points, bandwidth, excluded_ranges
    )
    assert estimates == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("is_linear", [True, False])
def test_batched_residuals_match_individual_residuals(is_linear):
    rng = np.random.default_rng(0)
    table = TrainingTable(rng.normal(size=(6, 90)), rng.normal(size=90), np.arange(90))
    scorer = Scorer(table, table, KernelSmoother(is_linear, "student"), 0, None, 1)
    subset = {4: np.inf, 0: np.inf, 2: 0.8, 1: np.inf, 5: np.inf}
    batch = [subset, *list_removals(subset)]
    scorer.precompute_residuals(batch, use_tuning_sample=False)
    for member in batch:
        assert scorer.compute_residuals(member) == pytest.approx(
            scorer.compute_residuals_at(member, slice(None))
        )


def test_empty_neighborhood_falls_back_to_linear_fit_or_nearest_rows():
    x = np.linspace(-1, 1, 50)
    distant_point, bandwidth = np.array([[1.5]]), np.array([0.02])
    linear_estimate = KernelRegression(
        KernelSmoother(True, "epanechnikov"), x[None], 2 * x
    ).predict(distant_point, bandwidth)
    constant_estimate = KernelRegression(
        KernelSmoother(False, "epanechnikov"), x[None], 2 * x
    ).predict(distant_point, bandwidth)
    assert linear_estimate == pytest.approx(3)
    assert 1.9 < constant_estimate[0] <= 2


def test_fit_is_exact_with_collinear_and_constant_columns():
    x = np.linspace(-1, 1, 50)
    columns = np.array([x, -x, 0 * x])
    estimates = KernelRegression(KernelSmoother(True, "student"), columns, x).predict(
        columns.T, np.full(3, 0.3)
    )
    assert estimates == pytest.approx(x, abs=1e-6)
