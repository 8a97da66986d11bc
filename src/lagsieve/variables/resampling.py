"""Significance of a sum of products without the normal approximation.

Between sparse events or heavy-tailed signals, one chance coincidence can account for nearly all of
a correlation. The normal approximation then understates the p-value by many orders of magnitude.
Here the null distribution is that of residuals resampled independently for each row. Its tail is
computed from the cumulant generating function, without simulation.
"""

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices, Mask

#: The normal approximation is used while it changes the deviance by less than this fraction.
NORMAL_TOLERANCE = 0.1
#: A z-score this large passes every test, so the approximation need not hold beyond it.
DECISIVE_Z_SCORE = 10.0
#: Bin width for merging values, on an asinh scale of standard deviations.
BIN_WIDTH = 0.15
#: The arguments at which the generating function is evaluated, relative to the normal optimum.
TILTS = np.geomspace(1e-3, 30, 40)
#: Maximum number of dominant rows (over half of the sum) that are omitted in turn.
MAX_OMITTED_ROWS = 3
#: A variable is sparse if it equals its median in at least this fraction of the rows.
SPARSE_FRACTION = 0.9


def find_sparse_columns(columns: Floats) -> Mask:
    """Return a mask of the `columns` (variables x rows) that have one value in nearly all rows."""
    is_median = columns == np.median(columns, axis=-1, keepdims=True)
    return is_median.mean(axis=-1) >= SPARSE_FRACTION


def compute_deviance(direction: Floats, residuals: Floats) -> float:
    """Return the squared z-score that has the tail probability of `direction @ residuals`.

    Both arguments are centered first. For normal data the result is rows x correlation^2.
    """
    return _compute_deviances(direction, residuals)[1]


def limit_statistic(statistic: float, direction: Floats, residuals: Floats) -> float:
    """Cap a chi-squared `statistic` for `direction` at its deviance, if the tails are heavy."""
    normal_deviance, deviance = _compute_deviances(direction, residuals)
    return (
        min(statistic, deviance)
        if deviance < (1 - NORMAL_TOLERANCE) * normal_deviance
        else statistic
    )


def _compute_deviances(
    direction: Floats, residuals: Floats, max_omissions: int = MAX_OMITTED_ROWS
) -> tuple[float, float]:
    """Return the deviance under the normal approximation, and under resampling."""
    x, y = (values - values.mean(dtype=float) for values in (direction, residuals))
    row_count, x_norm, y_norm = len(x), np.sqrt(x @ x), np.sqrt(y @ y)
    if x_norm * y_norm < 1e-100:
        return 0.0, 0.0
    x, y = x / x_norm, y * (np.sqrt(row_count) / y_norm)
    z = float(x @ y)
    x_squared, y_squared = x * x, y * y
    skewness = (x_squared @ x) * (y_squared @ y) / row_count
    kurtosis = (x_squared @ x_squared) * (y_squared @ y_squared / row_count - 3)
    capped_z = min(abs(z), DECISIVE_Z_SCORE)
    if abs(skewness) * capped_z / 3 + abs(kurtosis) * capped_z**2 / 12 < NORMAL_TOLERANCE:
        return z**2, z**2
    deviance = _compute_chernoff_deviance(x * np.sqrt(row_count), y)
    dominant_row = int(np.argmax(x * y * z))
    if max_omissions and x[dominant_row] * y[dominant_row] * z > z**2 / 2:
        # One row contributes at most 2 log(rows), and must not mask the evidence of the other rows.
        # Their deviance is halved as a correction for multiple testing.
        remaining_rows = np.delete(direction, dominant_row), np.delete(residuals, dominant_row)
        deviance = max(deviance, _compute_deviances(*remaining_rows, max_omissions - 1)[1] / 2)
    return z**2, deviance


def _compute_chernoff_deviance(x: Floats, y: Floats) -> float:
    """Return -2 log of Chernoff's bound on the tail of `x @ y`, both standardized."""
    (x_values, x_counts, x_bins), (y_values, y_counts, y_bins) = map(_merge_values, (x, y))
    total = x_values[x_bins] @ y_values[y_bins]
    tilts = TILTS * total / len(x)
    exponents = np.multiply.outer(tilts, np.outer(x_values, y_values))
    max_exponents = exponents.max(axis=2)
    means = np.exp(exponents - max_exponents[..., None]) @ (y_counts / len(x))
    cumulants = (max_exponents + np.log(means)) @ x_counts
    return max(2 * float(np.max(tilts * total - cumulants)), 0.0)


def _merge_values(values: Floats) -> tuple[Floats, Indices, Indices]:
    """Bin standardized `values`. Return the nonempty bins' means and counts, and bin indices."""
    bins = np.rint(np.arcsinh(values) / BIN_WIDTH).astype(np.int64)
    bins -= bins.min()
    counts = np.bincount(bins)
    nonempty_mask = counts > 0
    return (
        np.bincount(bins, values)[nonempty_mask] / counts[nonempty_mask],
        counts[nonempty_mask],
        (nonempty_mask.cumsum() - 1)[bins],
    )
