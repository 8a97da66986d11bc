"""Sparse quadratic regression, used to score regions and to screen variables."""

from dataclasses import dataclass

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.solvers.garrote import DEPENDENCE_TOLERANCE, sweep_column
from lagsieve.variables.resampling import limit_statistic

#: Number of candidate products: those most correlated with the residuals of the linear fit.
MAX_CANDIDATE_PRODUCTS = 48
#: Forward steps after the last significant term. These terms may be significant in a subregion.
EXTRA_TERM_COUNT = 8
MAX_TERMS = 100
#: Residual variance, in standardized units, below which residuals are rounding error.
MIN_VARIANCE = 1e-13
#: Index of the constant 1, which is the second factor of a linear term.
CONSTANT_FACTOR = -1


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """A fitted sparse quadratic. A term is a pair of indices of mean-centered variables."""

    terms: Indices  # significant terms
    path_terms: Indices  # all terms of the forward path, in order of entry
    gains: Floats  # increase in N log RSS from dropping each significant term
    press: float  # the sum of squared leave-one-out errors
    residuals: Floats

    @property
    def variables(self) -> Indices:
        return np.setdiff1d(self.terms, [CONSTANT_FACTOR])


def fit_quadratic(
    columns: Floats, target: Floats, extra_term_count: int = EXTRA_TERM_COUNT
) -> QuadraticModel:
    """Fit a sparse quadratic by forward selection and backward elimination on the extended BIC."""
    linear_terms = np.column_stack(
        [np.arange(len(columns)), np.full(len(columns), CONSTANT_FACTOR)]
    )
    terms = np.concatenate([linear_terms, _screen_products(columns, target)])
    features = build_feature_matrix(columns, terms, target)
    term_penalty = compute_term_penalty(len(target), len(columns))
    gram = features @ features.T
    entry_order, selected_features = _select_stepwise(
        gram, len(target), term_penalty, extra_term_count
    )
    _drop_spurious_terms(gram, features, selected_features, term_penalty)
    rss = max(gram[-1, -1], MIN_VARIANCE * len(target))
    gains = len(target) * np.log1p(
        gram[selected_features, -1] ** 2 / -gram[selected_features, selected_features] / rss
    )
    basis = np.linalg.qr(features[[0, *selected_features]].T).Q
    residuals = target - basis @ (target @ basis)
    loo_residuals = residuals / np.maximum(1 - np.vecdot(basis, basis), 0.01)
    press = max(loo_residuals @ loo_residuals, MIN_VARIANCE * len(target))
    return QuadraticModel(
        terms[np.array(selected_features, int) - 1],
        terms[np.array(entry_order, int) - 1],
        gains,
        press,
        residuals,
    )


def compute_term_penalty(row_count: int, variable_count: int) -> float:
    """Return the extended BIC penalty per term: log(rows) + 2 log(number of candidate terms)."""
    return np.log(row_count) + 2 * np.log(max(variable_count * (variable_count + 3) // 2, 1))


def build_feature_matrix(columns: Floats, terms: Indices, target: Floats) -> Floats:
    """Return a matrix whose rows are the constant, the `terms` and the centered `target`."""
    factors = np.vstack([columns - columns.mean(axis=1, keepdims=True), np.ones(len(target))])
    features = np.empty((len(terms) + 2, len(target)))
    for feature, (first_factor, second_factor) in zip(features[1:], terms, strict=False):
        np.multiply(factors[first_factor], factors[second_factor], out=feature)
    features[0], features[-1] = 1, target - target.mean()
    return features


def _screen_products(columns: Floats, target: Floats) -> Indices:
    """Return the index pairs of the products most correlated with the linear fit's residuals.

    The square of a binary variable is excluded, because it is collinear with that variable.
    """
    products = np.column_stack(np.triu_indices(len(columns)))
    minima, maxima = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    non_binary_mask = ((minima < columns) & (columns < maxima)).any(axis=1)
    products = products[(products[:, 0] != products[:, 1]) | non_binary_mask[products[:, 0]]]
    if len(products) <= MAX_CANDIDATE_PRODUCTS:
        return products
    centered_columns = columns - columns.mean(axis=1, keepdims=True)
    gram = centered_columns @ centered_columns.T
    # The ridge leaves a residual even where variables outnumber rows.
    ridge = np.diag(gram) * (1e-9 if len(target) > 2 * len(columns) else 1) + 1e-9
    slopes = np.linalg.solve(gram + np.diag(ridge), centered_columns @ target)
    residual = target - target.mean() - slopes @ centered_columns
    squares = centered_columns**2
    scores = ((centered_columns * residual) @ centered_columns.T) ** 2 / (
        squares @ squares.T + 1e-100
    )
    return products[np.argsort(-scores[tuple(products.T)], kind="stable")[:MAX_CANDIDATE_PRODUCTS]]


def _drop_spurious_terms(
    gram: Floats, features: Floats, selected_features: list[int], term_penalty: float
) -> None:
    """Remove the terms that are not significant after the heavy-tail correction.

    They are removed from `selected_features` and unswept in `gram`, both in place.
    """
    while selected_features:
        swept_indices = [0, *selected_features]
        coefficients, inverse = gram[swept_indices, -1], -gram[np.ix_(swept_indices, swept_indices)]
        residuals = features[-1] - coefficients @ features[swept_indices]
        # Each term's contribution, orthogonal to the other terms.
        contribution_weights = (inverse * (coefficients / np.diag(inverse))[:, None])[1:]
        contributions = contribution_weights @ features[swept_indices]
        deviances = [
            limit_statistic(np.inf, contribution, residuals + contribution)
            for contribution in contributions
        ]
        if min(deviances) > term_penalty:
            return
        sweep_column(gram, selected_features.pop(int(np.argmin(deviances))))


def _select_stepwise(
    gram: Floats, row_count: int, term_penalty: float, extra_term_count: int
) -> tuple[list[int], list[int]]:
    """Return the features in order of entry, and those whose gain exceeds `term_penalty`.

    On return, `gram` is swept on the latter.
    """
    min_rss, squared_norms = (
        MIN_VARIANCE * row_count,
        np.maximum(np.diag(gram)[:-1], 1e-12 * row_count),
    )
    pivots, products = np.diag(gram)[:-1], gram[:-1, -1]  # views, updated by each sweep

    sweep_column(gram, 0)
    entry_order: list[int] = []
    rss_path = [max(gram[-1, -1], min_rss)]
    scores = [0.0]
    while len(entry_order) < min(
        MAX_TERMS, row_count // 3, int(np.argmin(scores)) + extra_term_count
    ):
        eligible_mask = pivots > 10 * DEPENDENCE_TOLERANCE * squared_norms
        if not eligible_mask.any():
            break
        rss_reductions = np.where(
            eligible_mask, products**2 / np.where(eligible_mask, pivots, 1), -1
        )
        entry_order.append(int(np.argmax(rss_reductions)))
        sweep_column(gram, entry_order[-1])
        rss_path.append(max(gram[-1, -1], min_rss))
        scores.append(
            scores[-1]
            + term_penalty
            - (row_count - len(entry_order) - 1) * np.log(rss_path[-2] / rss_path[-1])
        )
    selected_features = entry_order[: np.argmin(scores)]
    for feature in entry_order[len(selected_features) :]:
        sweep_column(gram, feature)
    while selected_features:
        rss_increases = products[selected_features] ** 2 / -pivots[selected_features]
        ratio = max(gram[-1, -1] + rss_increases.min(), min_rss) / max(gram[-1, -1], min_rss)
        if (row_count - len(selected_features) - 1) * np.log(ratio) > term_penalty:
            break
        sweep_column(gram, selected_features.pop(rss_increases.argmin()))
    return entry_order, selected_features
