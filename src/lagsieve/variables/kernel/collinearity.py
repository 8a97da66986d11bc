"""Test for a variable that is nearly collinear with a selected one, such as an adjacent lag.

The selected variable absorbs nearly all of the effect. The remainder is the residualized variable
times either the regression function's derivative in the selected variable, or one selected
variable. These are few alternatives, so the multiple-comparison correction costs little power, but
they need a fit with less bias than the smoother's: a sparse polynomial. Values are not clipped,
because under feedback the residualized variable is concentrated in the few rows after each setpoint
step.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.stepwise import generate_forward_steps
from lagsieve.variables.detrending import build_trend_basis, orthonormalize, project_out
from lagsieve.variables.kernel.matching import NeighborMatches
from lagsieve.variables.significance import ALPHA, TestResults, run_wald_tests

#: A variable is tested if its squared correlation with a selected variable exceeds this.
MIN_SQUARED_CORRELATION = 0.5
MAX_DEGREE, MAX_MONOMIALS = 6, 260


def run_collinear_variable_test(
    selected_columns: Floats,
    columns: Floats,
    target: Floats,
    residuals: Floats,
    gap: int,
    matches: NeighborMatches,
) -> TestResults:
    """Test each of `columns`, given the `residuals` of a smoother on `selected_columns`."""
    row_count, results = len(target), TestResults.create_null(len(columns))
    squared_correlations = (columns @ selected_columns.T / row_count) ** 2
    tested_indices = np.flatnonzero(
        squared_correlations.max(axis=1, initial=0) > MIN_SQUARED_CORRELATION
    )
    if not len(tested_indices):
        return results
    terms, derivatives = fit_sparse_polynomial(selected_columns, target)
    basis = orthonormalize(np.vstack([terms, target - residuals]))
    trend_terms = build_trend_basis(selected_columns)
    polynomial_residuals, dof = project_out(target, basis), row_count - len(basis) - 1
    # Weighted Bonferroni correction: half of alpha for the derivative, half for the products.
    log_test_counts = np.log(
        2 * len(tested_indices) * np.r_[1, np.full(len(selected_columns), len(selected_columns))]
    )
    for v in tested_indices:
        factors = np.vstack([derivatives[squared_correlations[v].argmax()], selected_columns])
        directions = project_out(project_out(columns[v], trend_terms) * factors, basis)
        log_p, gain = run_wald_tests(directions, polynomial_residuals, dof, gap)
        best_index = np.argmin(log_p := log_p + log_test_counts)
        # A single confirmation test needs no multiple-comparison correction.
        if log_p[best_index] <= np.log(ALPHA):
            confirmation = run_wald_tests(
                directions[[best_index]],
                matches.difference_residuals(polynomial_residuals),
                dof,
                gap,
            )
            log_p[best_index] = max(log_p[best_index], confirmation.log_p[0])
        results.log_p[v], results.gain[v] = log_p[best_index], gain[best_index]
    return results


def fit_sparse_polynomial(selected_columns: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Extend a linear model with monomials, by forward selection on the BIC.

    Return the values of the selected terms, and the fit's partial derivatives at each row.
    """
    variable_count, row_count = selected_columns.shape
    monomials: dict[tuple[int, ...], Floats] = {(): np.ones(row_count)}
    for degree in range(1, MAX_DEGREE + 1):
        if degree == 1 or comb(variable_count + degree, degree) <= MAX_MONOMIALS:
            for factors in combinations_with_replacement(range(variable_count), degree):
                monomials[factors] = monomials[factors[:-1]] * selected_columns[factors[-1]]
    features, linear_terms = np.vstack([*monomials.values(), target]), range(variable_count + 1)
    selected_terms = list(linear_terms)
    for term, removed_rss_fraction in generate_forward_steps(
        features @ features.T, linear_terms, np.ones(len(monomials))
    ):
        if (
            1 - removed_rss_fraction > row_count ** (-1 / row_count)
            or len(selected_terms) > row_count // 10
        ):
            break
        selected_terms.append(term)
    derivatives, monomial_factors = np.zeros_like(selected_columns), list(monomials)
    for term, coefficient in zip(
        selected_terms, np.linalg.lstsq(features[selected_terms].T, target)[0], strict=True
    ):
        factors = monomial_factors[term]
        for i, variable in enumerate(factors):
            derivatives[variable] += coefficient * monomials[factors[:i] + factors[i + 1 :]]
    return features[selected_terms], derivatives
