import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold

import lagsieve as ls
from lagsieve.solvers.lasso import LassoPath
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system
from tests.terms.helpers import build_regression, get_coefficients, run_selection

U, Y = simulate_bilinear_system(203, noise_std=0.2)
WEIGHTS = np.abs(Y) + 0.1


def fit_reference_lasso(columns, target, weights, alpha, ridge=None):
    """Fit scikit-learn's lasso to weighted rows; the adaptive lasso if `ridge` is given."""
    x, y = columns * np.sqrt(weights)[:, None], target * np.sqrt(weights)
    inverse_weights = (
        np.abs(Ridge(ridge * len(y), fit_intercept=False).fit(x, y).coef_) if ridge else 1.0
    )
    lasso = Lasso(alpha, fit_intercept=False, tol=1e-12, max_iter=100_000)
    return lasso.fit(x * inverse_weights, y).coef_ * inverse_weights


def get_dense_coefficients(search, regression):
    return search.coefficients_.reindex(map(str, regression.candidates), fill_value=0).to_numpy()


@given(st.integers(5, 60), st.integers(2, 50), st.floats(0, 0.99), st.integers(0, 99))
def test_path_satisfies_optimality_conditions(row_count, column_count, common_factor_weight, seed):
    rng = np.random.default_rng(seed)
    x = (1 - common_factor_weight) * rng.normal(
        size=(row_count, column_count)
    ) + common_factor_weight * rng.normal(size=(row_count, 1))
    x[:, -1] = x[:, 0] - x[:, column_count // 2]
    gram = x.T @ x
    products = x.T @ rng.normal(size=row_count)
    inverse_weights = rng.uniform(0.2, 2, column_count)
    path = LassoPath(gram, products, inverse_weights)
    for level in path.penalty * np.geomspace(0.9, 1e-4, 8):
        path.advance_to_penalty(level)
        subgradient = inverse_weights * (products - gram @ path.coefficients) / level
        support = path.support
        assert np.abs(subgradient).max() <= 1 + 1e-5
        assert subgradient[support] == pytest.approx(np.sign(path.coefficients[support]), abs=1e-5)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("ridge", [None, 1e-2])
def test_fixed_penalty_matches_scikit_learn(scale, ridge):
    regression, columns = build_regression(U, Y, basis=ls.Polynomial(2), weights=WEIGHTS)
    column_scales = np.sqrt(regression.weights @ columns**2 / 201) if scale else 1.0
    search = ls.AdaptiveLasso(ridges=ridge) if ridge else ls.WeightedLasso()
    search.set_params(penalty=0.5, scale=scale).fit(regression)
    expected = fit_reference_lasso(
        columns / column_scales, regression.target, regression.weights, 0.5 / 402, ridge
    )
    assert get_dense_coefficients(search, regression) == pytest.approx(
        expected / column_scales, abs=1e-7
    )
    assert (
        search.path_.loc[0.5, search.coefficients_.index].tolist() == search.coefficients_.tolist()
    )


@pytest.mark.parametrize("ridge", [None, 1e-2])
def test_cross_validation_refits_ridge_and_lasso_in_contiguous_folds(ridge):
    regression, x = build_regression(U, Y, basis=ls.Polynomial(2), weights=WEIGHTS)
    search = ls.AdaptiveLasso(ridges=ridge) if ridge else ls.WeightedLasso()
    search.set_params(choose="cv", scale=False).fit(regression)
    y, w, errors = regression.target, regression.weights, []
    for train, test in KFold(5).split(x):
        theta = fit_reference_lasso(x[train], y[train], w[train], search.penalty_ / 402, ridge)
        errors.append(np.mean(w[test] * (y[test] - x[test] @ theta) ** 2))
    best_point = search.scores_.sort_values("score").iloc[0]
    assert best_point["penalty"] == search.penalty_
    assert best_point["score"] == pytest.approx(np.mean(errors))
    assert best_point["std_error"] == pytest.approx(np.std(errors, ddof=1) / np.sqrt(5))


def test_one_standard_error_rule_selects_sparsest_point_of_grid():
    selection = run_selection(U, Y, ls.AdaptiveLasso("1se"))
    scores = selection.search.scores_
    best_point = scores.loc[scores["score"].idxmin()]
    points_within_one_se = scores[scores["score"] <= best_point["score"] + best_point["std_error"]]
    assert scores["ridge"].nunique() == 4
    assert (
        len(get_coefficients(selection))
        == points_within_one_se["n_terms"].min()
        < best_point["n_terms"]
    )


def test_equation_keeps_lasso_coefficients_without_refit():
    lasso_selection, refit_selection = (
        run_selection(U, Y, ls.WeightedLasso(penalty=20, refit=r)) for r in (False, True)
    )
    assert get_coefficients(lasso_selection) == lasso_selection.search.coefficients_.to_dict()
    assert get_coefficients(lasso_selection)["u[t-2]"] < get_coefficients(refit_selection)["u[t-2]"]
    assert lasso_selection.equation.noise.variance > refit_selection.equation.noise.variance
    assert get_coefficients(run_selection(U, Y, ls.WeightedLasso(penalty=1e9))) == {}


def test_default_rule_recovers_terms_with_output_dependent_weights():
    records = [simulate_bilinear_system(seed=seed) for seed in range(10)]
    fits = [run_selection(u, y, ls.AdaptiveLasso(), weights=np.abs(y)) for u, y in records]
    assert sum(get_coefficients(fit).keys() == BILINEAR_COEFFICIENTS.keys() for fit in fits) >= 9


def test_too_many_candidates_raise_value_error():
    with pytest.raises(ValueError, match=r"5,456 candidate terms.*4,000"):
        run_selection(U, Y, ls.WeightedLasso(), 15, ls.Polynomial(3))
