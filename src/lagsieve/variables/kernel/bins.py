"""Binned chi-squared test, for oscillating effects and effects in a variable's far tail.

It assumes no functional form, and needs a long record. It tests whether the residual mean differs
between narrow bins of an unselected variable, and whether the residuals have a slope in that
variable within the bins of a selected variable.
"""

import numpy as np
lazy from scipy.special import chdtrc

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.detrending import EPSILON, orthonormalize, project_out
from lagsieve.variables.kernel.screening import MIN_VARIANCE_RATIO
from lagsieve.variables.significance import TestResults, estimate_serial_inflation

#: Bin width and outermost bin edge, in standard deviations. Values beyond are clipped.
BIN_WIDTH, BIN_LIMIT = 0.25, 4.0


def run_bin_test(
    selected_columns: Floats, columns: Floats, residuals: Floats, gap: int
) -> TestResults:
    """Test each of `columns`, given the `residuals` of a fit on `selected_columns`."""
    ones = np.ones(len(residuals))
    linear_basis = orthonormalize(np.vstack([ones, selected_columns]))
    residuals = project_out(residuals, linear_basis)
    selected_bins = list(map(_assign_bins, selected_columns))
    results = TestResults.create_null(len(columns))
    for v, residualized_column in enumerate(project_out(columns, linear_basis)):
        residualized_column /= residualized_column.std() + EPSILON
        alternatives = [
            (_assign_bins(residualized_column), ones),
            *((bins, residualized_column) for bins in selected_bins),
        ]
        log_p, gain = min(
            _run_chi_squared_test(bins, regressor, residuals, gap)
            for bins, regressor in alternatives
        )
        results.log_p[v], results.gain[v] = log_p + np.log(len(alternatives) * len(columns)), gain
    return results


def _assign_bins(values: Floats) -> Indices:
    return ((np.clip(values, -BIN_LIMIT, BIN_LIMIT) + BIN_LIMIT) / BIN_WIDTH).astype(np.int64)


def _run_chi_squared_test(
    bins: Indices, regressor: Floats, residuals: Floats, gap: int
) -> tuple[float, float]:
    """Return the log p-value and the gain of `regressor` with one coefficient per bin."""
    terms = regressor * residuals
    sums, squared_norms = np.bincount(bins, terms), np.bincount(bins, regressor**2) + EPSILON
    min_variances = MIN_VARIANCE_RATIO * (residuals @ residuals) / len(residuals) * squared_norms
    variances = np.maximum(np.bincount(bins, terms**2), min_variances) + EPSILON
    statistic, dof = np.sum(sums**2 / variances), np.count_nonzero(sums)
    if statistic <= dof:
        return 0.0, 0.0
    gain = max(np.sum((sums**2 - variances) / squared_norms), 0) / (residuals @ residuals)
    statistic /= estimate_serial_inflation((terms * (sums / variances)[bins])[None], gap)[0]
    return float(np.log(chdtrc(dof, statistic) + 1e-300)), float(gain)
