"""Test for a variable that acts in a small region, such as one mode of a switching system.

Over all rows, its gain is smaller than the smoother's estimation error. The residuals are large in
that region, however, so the region is found without the unselected variables and needs no
multiple-comparison correction. Within it, the ranks of the output are tested against each
residualized variable.
"""

from itertools import product

import numpy as np
lazy from scipy.special import ndtri

from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.variables.detrending import build_trend_basis, orthonormalize, project_out
from lagsieve.variables.kernel.matching import NeighborMatches
from lagsieve.variables.resampling import find_sparse_columns
from lagsieve.variables.significance import (
    ALPHA,
    TestResults,
    compute_t_log_p,
    estimate_serial_inflation,
)

MIN_ROWS = 20
#: Candidate quantiles for the bounds of a box, which has at most two bounds.
QUANTILES = np.linspace(0, 1, 21)[1:-1]
#: Factors on the quantile of each bound, because a smoother's bias extends beyond the region.
SHRINK_FACTORS = (1.0, 0.8)
#: A box is tested if its residual variance exceeds this fraction of its output variance.
MIN_UNEXPLAINED_FRACTION = 0.5
#: Division by x is regularized as x / (x^2 + c^2), with this c in standard deviations.
RATIO_REGULARIZATION = 0.5


def run_region_test(
    selected_columns: Floats,
    columns: Floats,
    target: Floats,
    residuals: Floats,
    gap: int,
    matches: NeighborMatches,
) -> TestResults:
    """Test each of `columns`, given the `residuals` of a smoother on `selected_columns`."""
    results = TestResults.create_null(len(columns))
    boxes = [
        box
        for box in _find_high_error_boxes(selected_columns, residuals)
        if box.sum() >= max(MIN_ROWS, 3 * len(selected_columns))
        and residuals[box].var() > MIN_UNEXPLAINED_FRACTION * target[box].var() > 0
    ]
    if not boxes:
        return results
    # Skip sparse variables: residualized, they are a function of the selected ones in most rows.
    residualized_columns = (
        project_out(columns, build_trend_basis(selected_columns))
        * ~find_sparse_columns(columns)[:, None]
    )
    test_count = len(SHRINK_FACTORS) ** 2 * (len(selected_columns) + 1) * len(columns)
    for box in boxes:
        log_p, squared_correlations = _run_rank_test(
            selected_columns[:, box], residualized_columns[:, box], target[box], gap
        )
        gain = squared_correlations * (residuals[box] @ residuals[box]) / (residuals @ residuals)
        log_p += np.log(test_count)
        for v in np.flatnonzero(log_p <= np.log(ALPHA)):
            differenced_column = matches.difference_residuals(residualized_columns[v])[None, box]
            confirmation_log_p, _ = _run_rank_test(
                selected_columns[:, box], differenced_column, target[box], gap
            )
            log_p[v] = max(log_p[v], confirmation_log_p[0])
        results = results.select_most_significant(TestResults(log_p, gain))
    return results


def _find_high_error_boxes(selected_columns: Floats, residuals: Floats) -> list[Mask]:
    """Return row masks of the box with the most significantly large residuals, shrunk or not."""
    row_count = len(residuals)
    if not len(selected_columns):
        return []
    signed_columns = np.vstack([selected_columns, -selected_columns])
    below_mask = (
        signed_columns[:, None] <= np.quantile(signed_columns, QUANTILES, axis=1).T[:, :, None]
    )
    half_spaces = below_mask.reshape(-1, row_count).astype(np.float32)
    magnitudes = np.sqrt(np.abs(residuals))  # the root limits the influence of outliers
    counts = half_spaces @ half_spaces.T
    excess = (half_spaces * (magnitudes - magnitudes.mean()).astype(np.float32)) @ half_spaces.T
    z_scores = np.where(
        counts >= MIN_ROWS, excess / np.sqrt(counts * (row_count - counts) + 1), -np.inf
    )
    bounds = (
        divmod(int(half_space), len(QUANTILES))
        for half_space in divmod(z_scores.argmax(), len(half_spaces))
    )
    first_masks, second_masks = (
        [
            signed_columns[column_index]
            <= np.quantile(signed_columns[column_index], shrink_factor * QUANTILES[q])
            for shrink_factor in SHRINK_FACTORS
        ]
        for column_index, q in bounds
    )
    return [
        first_mask & second_mask for first_mask, second_mask in product(first_masks, second_masks)
    ]


def _run_rank_test(
    selected_columns: Floats, residualized_columns: Floats, target: Floats, gap: int
) -> tuple[Floats, Floats]:
    """Return the best log p-value and squared correlation of each of `residualized_columns`.

    Each is tested alone and in interaction with each selected variable. The output is divided by
    that variable, whereas a score test multiplies the tested column by it. The tested column is
    thus unchanged, and the significance level holds for any tails of the output.
    """
    row_count = len(target)
    factors = np.vstack([np.ones(row_count), selected_columns])
    ratios = (target - np.median(target)) * factors / (factors**2 + RATIO_REGULARIZATION**2)
    normal_scores = ndtri(
        (ratios.argsort(axis=1, kind="stable").argsort(axis=1) + 1) / (row_count + 1)
    )
    linear_basis = orthonormalize(factors)
    x, y = (project_out(values, linear_basis) for values in (residualized_columns, normal_scores))
    x, y = (values / np.sqrt(np.vecdot(values, values) + 1e-12)[:, None] for values in (x, y))
    y = y[np.abs(x @ y.T).argmax(axis=1)]
    rho, dof = np.vecdot(x, y), row_count - len(linear_basis) - 1
    inflation = estimate_serial_inflation(x * (y - rho[:, None] * x), gap)
    return compute_t_log_p(rho * np.sqrt(dof / (1 - rho**2 + 1e-12) / inflation), dof), rho**2
