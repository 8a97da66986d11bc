"""Smooth backfitting compared with an unbinned reference implementation of the paper."""

import numpy as np
import pytest

import lagsieve as ls

BANDWIDTH = 0.4


def make_data(levels_per_unit=None):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 3)) + rng.uniform(-1, 1, (300, 1))
    X = X if levels_per_unit is None else np.round(X * levels_per_unit) / levels_per_unit
    return X, 2 + X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] ** 2 + rng.normal(0, 0.2, 300)


def fit_components(X, y, smoother, n_grid):
    selector = ls.AdditiveSelector(smoother, BANDWIDTH, penalty=0, n_grid=n_grid).fit(X, y)
    curves = list(selector.curves_.values())
    return selector, [curve.index.to_numpy() for curve in curves], [c.to_numpy() for c in curves]


def generate_kernel_weights(X, grids):
    """Yield K(x_ij - v) dv (rows x grid points) per variable, normalized to integrate to 1."""
    for column, grid in zip(X.T, grids, strict=True):
        trapezoid_weights = np.convolve(np.diff(grid), [0.5, 0.5])
        values = np.exp(-0.5 * ((column[:, None] - grid) / (BANDWIDTH * column.std())) ** 2)
        yield values * trapezoid_weights / (values @ trapezoid_weights)[:, None]


#: Binning is exact for rows on the grid points. Other rows need a fine grid to match.
parametrize_binning = pytest.mark.parametrize(
    ("levels_per_unit", "n_grid", "tolerance"), [(4, 32, 1e-3), (None, 128, 5e-3)]
)


@parametrize_binning
def test_constant_smoother_satisfies_equations_4_11_to_4_13(levels_per_unit, n_grid, tolerance):
    X, y = make_data(levels_per_unit)
    selector, grids, f = fit_components(X, y, "constant", n_grid)
    K = list(generate_kernel_weights(X, grids))
    p = [k.mean(axis=0) for k in K]
    assert [f[j] @ p[j] for j in range(3)] == pytest.approx([0, 0, 0], abs=tolerance)
    assert selector.intercept_ == pytest.approx(y.mean())
    for j in range(3):
        marginal = y @ K[j] / K[j].sum(axis=0)
        cross_terms = sum(K[j].T @ K[k] / len(y) @ f[k] / p[j] for k in range(3) if k != j)
        assert f[j] == pytest.approx(marginal - cross_terms - y.mean(), abs=tolerance)


@parametrize_binning
def test_linear_smoother_matches_iterative_backfitting(levels_per_unit, n_grid, tolerance):
    X, y = make_data(levels_per_unit)
    selector, grids, _ = fit_components(X, y, "linear", n_grid)
    hat_matrices = []
    for column, grid, K in zip(X.T, grids, generate_kernel_weights(X, grids), strict=True):
        hat_matrix = np.zeros((len(y), len(y)))
        for point, weights in zip(grid, K.T, strict=True):
            design = np.column_stack([np.ones(len(y)), column - point])
            weighted_design = weights[:, None] * design
            hat_matrix += weighted_design @ np.linalg.solve(
                design.T @ weighted_design, weighted_design.T
            )
        hat_matrices.append(hat_matrix)
    components = np.zeros((3, len(y)))
    for j in list(range(3)) * 200:
        components[j] = hat_matrices[j] @ (y - y.mean() - components.sum(axis=0) + components[j])
    assert pytest.approx(components, abs=tolerance) == selector.contributions(X).to_numpy().T
    traces = [np.trace(hat_matrix) - 1 for hat_matrix in hat_matrices]
    assert selector.components_.freedom.tolist() == pytest.approx(traces, abs=10 * tolerance)


@pytest.mark.parametrize("smoother", ["constant", "linear"])
def test_garrote_coefficients_minimize_equation_4_3(smoother):
    X, y = make_data()
    curves = fit_components(X, y, smoother, 32)[0].contributions(X).to_numpy()
    selector = ls.AdditiveSelector(smoother, BANDWIDTH, penalty=40).fit(X, y)
    c = selector.components_.garrote.to_numpy()
    assert curves.T @ (y - y.mean() - curves @ c) == pytest.approx([40] * 3, rel=1e-4)
