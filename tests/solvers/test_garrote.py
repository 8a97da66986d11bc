import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from lagsieve.solvers.garrote import (
    compute_garrote_path,
    compute_lasso_signs,
    sweep_batch,
    sweep_column,
)


def generate_problem(seed, column_count=6):
    """Return X, y and their Gram matrix. X is correlated, so some columns leave the active set."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((40, column_count)) + 1.5 * rng.standard_normal((40, 1))
    y = X @ rng.standard_normal(column_count) + rng.standard_normal(40)
    augmented_matrix = np.column_stack([X, y])
    return X, y, augmented_matrix.T @ augmented_matrix


def fit_reference_lasso(X, y, penalty, positive):
    settings = {"fit_intercept": False, "tol": 1e-14, "max_iter": 100_000, "positive": positive}
    return Lasso(penalty / len(y), **settings).fit(X, y).coef_


def test_sweep_solves_least_squares_and_is_self_inverse():
    X, y, gram = generate_problem(0)
    swept_gram = gram.copy()
    for column in 1, 4, 2, 4:
        sweep_column(swept_gram, column)
    coefficients, rss = np.linalg.lstsq(X[:, [1, 2]], y)[:2]
    assert swept_gram[[1, 2], -1] == pytest.approx(coefficients)
    assert swept_gram[-1, -1] == pytest.approx(rss[0])


def test_sweep_batch_skips_dependent_column():
    X, y, _ = generate_problem(1, 2)
    augmented_matrix = np.column_stack([X, X.sum(axis=1), y])
    grams, column_masks = (augmented_matrix.T @ augmented_matrix)[None], np.ones((1, 3), bool)
    sweep_batch(grams, column_masks, np.diag(grams[0])[None].copy())
    assert column_masks.tolist() == [[True, True, False]]


@given(st.integers(0, 1000))
def test_breakpoints_satisfy_optimality_conditions(seed):
    X, y, gram = generate_problem(seed)
    penalties, path = compute_garrote_path(gram)
    assert penalties[-1] == 0
    assert not path[0].any()
    for penalty, c in zip(penalties, path, strict=True):
        correlations = X.T @ (y - X @ c)
        assert (c >= 0).all()
        assert (correlations <= penalty + 1e-8).all()
        assert correlations[c > 0] == pytest.approx(penalty, abs=1e-8)


@pytest.mark.parametrize("penalty", [0.5, 10.0, 80.0])
@pytest.mark.parametrize("seed", range(4))
def test_solutions_match_scikit_learn(seed, penalty):
    X, y, gram = generate_problem(seed)
    assert compute_garrote_path(gram, penalty)[1][-1] == pytest.approx(
        fit_reference_lasso(X, y, penalty, True), abs=1e-7
    )
    signs = np.zeros((1, 6))
    compute_lasso_signs(gram[None].copy(), np.array([penalty]), np.diag(gram)[None].copy(), signs)
    assert signs[0].tolist() == np.sign(fit_reference_lasso(X, y, penalty, False)).tolist()
