"""Independence test for an effect that is concentrated in few rows.

A sandwich variance is estimated from those same rows, so it needs dozens of them. Resampling needs
only a few, but assumes identically distributed residuals. With no variable selected, that is the
null hypothesis itself. Otherwise only sparse variables are tested, and the rows where a selected
variable is extreme are omitted, because the fit has larger errors there.
"""

import numpy as np
lazy from scipy.special import log_ndtr, ndtri

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.detrending import CLIP_LIMIT, orthonormalize, project_out
from lagsieve.variables.resampling import compute_deviance, find_sparse_columns
from lagsieve.variables.significance import (
    ROUNDING_TOLERANCE,
    TestResults,
    estimate_serial_inflation,
)


def run_independence_test(
    selected_columns: Floats, columns: Floats, target: Floats, residuals: Floats, gap: int
) -> TestResults:
    """Test each of `columns`, given the `residuals` of a fit on `selected_columns`."""
    results = TestResults.create_null(len(columns))
    tested_indices = (
        np.flatnonzero(find_sparse_columns(columns))
        if len(selected_columns)
        else np.arange(len(columns))
    )
    rows = np.flatnonzero((np.abs(selected_columns) <= CLIP_LIMIT).all(axis=0))
    if not len(tested_indices) or len(rows) < len(selected_columns) + 3:
        return results
    linear_basis = orthonormalize(np.vstack([np.ones(len(rows)), selected_columns[:, rows]]))
    if not len(selected_columns):
        residuals = _compute_normal_scores(target)
    scores = np.array(
        [_compute_normal_scores(columns[variable, rows]) for variable in tested_indices]
    )
    errors = project_out(residuals[rows], linear_basis)
    residualized_columns = project_out(scores, linear_basis)
    inflations = estimate_serial_inflation(residualized_columns * errors, gap)
    for variable, residualized_column, inflation in zip(
        tested_indices, residualized_columns, inflations, strict=True
    ):
        squared_norm = residualized_column @ residualized_column
        if min(squared_norm, errors @ errors) > ROUNDING_TOLERANCE * len(rows):
            z = np.sqrt(compute_deviance(residualized_column, errors) / inflation)
            results.log_p[variable] = log_ndtr(-z) + np.log(2 * len(columns))
            results.gain[variable] = (
                (residualized_column @ errors) ** 2 / squared_norm / (residuals @ residuals)
            )
    return results


def _compute_normal_scores(values: Floats) -> Floats:
    """Return the centered normal quantiles of the ranks of `values`. Ties share their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    scores = ndtri((np.cumsum(counts) - counts / 2) / len(values))[inverse]
    return scores - scores.mean()
