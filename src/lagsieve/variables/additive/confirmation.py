"""Robust retest of the selected variables on the unbinned rows.

The criterion assumes independent, homoscedastic, normal residuals. Otherwise chance gains are
larger, so each gain is divided by a sandwich estimate of the variance inflation. A gain that
depends on a few rows is also capped at its deviance under resampling.
"""

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.additive.backfit import Backfit
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.resampling import find_sparse_columns, limit_statistic

#: The sandwich estimate is skipped if the gain exceeds its penalty by this factor.
MAX_INFLATION = 300.0
MAX_LEVERAGE = 0.9


def drop_insignificant_variables(fit: Backfit, table: TrainingTable) -> Backfit:
    """Return `fit` without the variables whose corrected gain is below their penalty."""
    gain_ratios = {
        variable: _compute_gain_ratio(fit, variable, table) for variable in fit.smoothers
    }
    for variable in sorted(gain_ratios, key=gain_ratios.__getitem__):
        # Recompute, because dropping one of two collinear variables raises the gain of the other.
        if gain_ratios[variable] < 1 and _compute_gain_ratio(fit, variable, table) < 1:
            fit = fit.drop_variable(variable)
    return fit


def _compute_gain_ratio(fit: Backfit, variable: int, table: TrainingTable) -> float:
    """Return the gain of `variable`, corrected for variance inflation, divided by its penalty."""
    reduced_fit = fit.drop_variable(variable)
    gain = len(table) * (reduced_fit.rss / fit.rss - 1)
    penalty = fit.complexity_penalty - reduced_fit.complexity_penalty
    fitted_values, reduced_values = fit.fitted_values, reduced_fit.fitted_values
    contribution = fitted_values - reduced_values
    deviance = limit_statistic(np.inf, contribution, table.target - reduced_values)
    if gain > MAX_INFLATION * penalty:
        return deviance / penalty
    leverage, basis = np.zeros(len(table)), fit.smoothers[variable].basis
    fit.binned_table.grids[variable].add_curve(np.vecdot(basis, basis), leverage)
    loo_residuals = (table.target - fitted_values) / (1 - np.minimum(leverage, MAX_LEVERAGE))
    reference_variance = fit.rss / len(table) * float(contribution @ contribution)
    scores = contribution * loo_residuals
    if deviance < np.inf and find_sparse_columns(table.columns[variable]):
        # Too few rows for a sandwich estimate. The deviance covers all but serial correlation.
        reference_variance = float(scores @ scores)
    inflation = _estimate_sum_variance(scores, table) / max(reference_variance, 1e-300)
    return min(gain / max(inflation, 1), deviance) / penalty


def _estimate_sum_variance(scores: Floats, table: TrainingTable) -> float:
    """Return the variance of the sum of `scores`, modeled as an AR(1) process."""
    sum_of_squares, segment_labels = float(scores @ scores), table.segment_labels
    lagged_product = max(
        float((scores[1:] * scores[:-1]) @ (segment_labels[1:] == segment_labels[:-1])), 0
    )
    if not sum_of_squares:
        return 0.0
    return sum_of_squares * (sum_of_squares + lagged_product) / (sum_of_squares - lagged_product)
