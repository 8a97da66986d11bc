"""Box-Pierce (portmanteau) tests of residual whiteness."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.special import chdtrc, chdtri

from lagsieve.diagnostics.lagged_products import (
    center_and_pad,
    check_alpha,
    check_lags,
    sum_lagged_products,
)
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats

BLOCK_ROW_COUNT = 4096
#: Residuals below these fractions of the output's standard deviation, or of its maximum magnitude,
#: are rounding error.
STD_TOLERANCE, MAGNITUDE_TOLERANCE = 1e-8, 1e-13
_GRAM_RESOLUTION = 1e-6


@dataclass(frozen=True)
class Whiteness:
    """A whiteness test result. For white residuals, `statistic` is chi-squared(`lags`).

    `statistic` is NaN if no test was possible, which counts as white.
    """

    statistic: float
    lags: int
    alpha: float
    generalized: bool

    @property
    def tested(self) -> bool:
        return not np.isnan(self.statistic)

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.lags, self.statistic))

    @property
    def threshold(self) -> float:
        return float(chdtri(self.lags, self.alpha))

    @property
    def white(self) -> bool:
        """Whether the test finds no autocorrelation at the significance level `alpha`."""
        return not self.p_value < self.alpha

    def __str__(self) -> str:
        if not self.tested:
            return "not tested (an exact fit, or no consecutive samples)"
        verdict = "white" if self.white else "not white"
        return f"{verdict} (Q = {self.statistic:.3g} on {self.lags} lags, p = {self.p_value:.2g})"


def box_pierce(
    residuals: Any,
    lags: int = 7,
    *,
    generalized: bool = True,
    hac_lags: int = 0,
    alpha: float = 0.05,
    groups: Any = None,
    regressors: Any = None,
    measured: Any = None,
) -> Whiteness:
    """Test whether residuals are white, jointly on their autocorrelations at lags 1 to `lags`.

    Parameters
    ----------
    residuals : array-like of shape (n_rows,)
        The series r. NaN is a missing sample.
    lags : int, default=7
        The maximum lag, in samples.
    generalized : bool, default=True
        The classical test [1]_ assumes independent residuals. The generalized test [2]_ [3]_
        estimates the covariance of the autocorrelations, so it is robust to heteroscedasticity.
    hac_lags : int, default=0
        The truncation lag of that heteroscedasticity and autocorrelation consistent estimate.
    alpha : float, default=0.05
        The significance level.
    groups : array-like of shape (n_rows,), optional
        The experiment label of each row. No lagged product spans two experiments.
    regressors : array-like of shape (n_rows, n_parameters), optional
        The gradient of the prediction. Parameter estimation reduces the autocorrelation of the
        training residuals, and the gradient corrects for that, as in the Breusch-Godfrey test.
    measured : array-like of shape (n_rows,), optional
        The measured output. Residuals at the level of its rounding error are not tested.

    Returns
    -------
    Whiteness
        The `statistic`, its `p_value` and `threshold`, and whether the residuals are `white`.
        Constant residuals are not `tested`, and count as white.

    References
    ----------
    .. [1] G. E. P. Box and D. Pierce, "Distribution of residual autocorrelations in autoregressive-
       integrated moving average time series models", J. Am. Stat. Assoc. 65, 1509-1526, 1970.
    .. [2] I. N. Lobato, J. Nankervis and N. Savin, "Testing for zero autocorrelation in the
       presence of statistical dependence", Econometric Theory 18, 730-743, 2002.
    .. [3] E. W. Bai, K. Li, W. X. Zhao, B. Q. Mu and W. X. Zheng, "Variable selection in nonlinear
       nonparametric system identification" (in Chinese), Sci Sin Math 46, 1383-1400, 2016, section
       3.2.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> e = rng.normal(size=1000)
    >>> ls.box_pierce(e).white
    True
    >>> ls.box_pierce(e[1:] + 0.5 * e[:-1]).white
    False
    """
    check_lags(lags, "lags", minimum=1)
    check_lags(hac_lags, "hac_lags", minimum=0)
    check_alpha(alpha)
    centered, valid_mask = center_and_pad(residuals, groups, lags + hac_lags, "residuals")
    sums = sum_lagged_products(centered, centered, range(1, lags + 1))
    if not sums.any() or (measured is not None and _is_rounding_error(residuals, measured)):
        return Whiteness(np.nan, int(lags), float(alpha), bool(generalized))
    if generalized or regressors is not None:
        test_mask = valid_mask if regressors is None else _mask_complete_lag_rows(valid_mask, lags)
        basis = _build_regressor_basis(regressors, residuals, valid_mask, test_mask)
        current_residuals = centered * test_mask
        # Normalize each sum by its own products, so lags with fewer pairs keep the significance
        # level.
        row_scales = (
            current_residuals
            if generalized
            else test_mask * np.sqrt(current_residuals @ current_residuals / test_mask.sum())
        )
        lagged_residuals = sliding_window_view(centered[:-1], lags)[:, ::-1]
        sums, covariance = _compute_moments(
            lagged_residuals,
            current_residuals[lags:],
            basis[lags:],
            row_scales[lags:],
            hac_lags * bool(generalized),
        )
        statistic = float(sums @ np.linalg.pinv(covariance, hermitian=True) @ sums)
    else:
        statistic = valid_mask.sum() * np.sum((sums / (centered @ centered)) ** 2)
    return Whiteness(float(statistic), int(lags), float(alpha), bool(generalized))


def _is_rounding_error(residuals: Any, measured: Any) -> bool:
    output = np.asarray(measured, float)
    tolerance = max(
        STD_TOLERANCE * np.nanstd(output), MAGNITUDE_TOLERANCE * np.nanmax(np.abs(output))
    )
    return bool(np.nanstd(np.asarray(residuals, float)) <= tolerance)


def _mask_complete_lag_rows(valid_mask: Floats, lags: int) -> Floats:
    """Return the 0/1 mask of rows with all `lags` present, or `valid_mask` if at most half are.

    The regressors of an autoregression nearly span the past residuals. After projection, only the
    rows with missing lags would be nonzero, and they are too few to estimate a variance.
    """
    valid_counts = np.convolve(valid_mask, np.ones(lags + 1))[: len(valid_mask)]
    complete_mask = (valid_counts > lags).astype(float)
    return complete_mask if complete_mask.sum() > valid_mask.sum() / 2 else valid_mask


def _build_regressor_basis(
    regressors: Any, residuals: Any, valid_mask: Floats, test_mask: Floats
) -> Floats:
    """Return an orthonormal basis of the regressors and a constant, on the rows of `test_mask`."""
    if regressors is None:
        return np.empty((len(valid_mask), 0))
    residual_mask = ~np.isnan(np.asarray(residuals, float)).ravel()
    matrix = np.asarray(regressors, float)
    if matrix.ndim not in (1, 2) or len(matrix) != len(residual_mask):
        raise InputError(
            f"regressors must have {len(residual_mask)} rows, but its shape is {matrix.shape}"
        )
    matrix = np.c_[matrix][residual_mask]
    if not np.isfinite(matrix).all():
        raise InputError("regressors must be finite in every row that has a residual")
    is_tested = test_mask[valid_mask > 0] > 0
    matrix = np.c_[matrix - matrix.mean(axis=0), np.ones(len(matrix))][is_tested]
    columns = _orthonormalize_columns(matrix / (np.linalg.norm(matrix, axis=0) + 1e-300))
    basis = np.zeros((len(valid_mask), columns.shape[1]))
    basis[test_mask > 0] = columns
    return basis


def _orthonormalize_columns(matrix: Floats) -> Floats:
    """Orthonormalize unit-norm columns, dropping singular values below `STD_TOLERANCE`.

    Two passes over a Gram matrix are several times faster than an SVD. The first resolves singular
    values down to `_GRAM_RESOLUTION`, and leaves well-conditioned columns for the second.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    matrix = matrix @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, _GRAM_RESOLUTION**2)))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    rank_mask = eigenvalues > (STD_TOLERANCE / _GRAM_RESOLUTION) ** 2
    return matrix @ (eigenvectors[:, rank_mask] / np.sqrt(eigenvalues[rank_mask]))


def _compute_moments(
    lagged_residuals: Floats,
    current_residuals: Floats,
    basis: Floats,
    row_scales: Floats,
    hac_lags: int,
) -> tuple[Floats, Floats]:
    """Return the sum of r[t] z[t], and the sum of v[t] v[s]' over |t - s| <= `hac_lags`.

    r is `current_residuals`, z is `lagged_residuals` minus its projection on `basis`, and v[t] is
    row_scales[t] z[t].
    """
    lags = lagged_residuals.shape[1]
    blocks = [
        slice(start, start + BLOCK_ROW_COUNT)
        for start in range(0, len(lagged_residuals), BLOCK_ROW_COUNT)
    ]
    projection = sum(lagged_residuals[block].T @ basis[block] for block in blocks)
    sums, (zero_lag_covariance, lagged_covariance) = np.zeros(lags), np.zeros((2, lags, lags))
    for start in range(hac_lags, len(lagged_residuals), BLOCK_ROW_COUNT):
        block = slice(start - hac_lags, start + BLOCK_ROW_COUNT)
        orthogonal_residuals = lagged_residuals[block].T - projection @ basis[block].T
        sums += orthogonal_residuals[:, hac_lags:] @ current_residuals[block][hac_lags:]
        products = orthogonal_residuals * row_scales[block]
        current_products = products[:, hac_lags:]
        zero_lag_covariance += current_products @ current_products.T
        for shift in range(1, hac_lags + 1):
            lagged_covariance += current_products @ products[:, hac_lags - shift : -shift].T
    covariance = zero_lag_covariance + lagged_covariance + lagged_covariance.T
    # A truncated long-run covariance estimate need not be positive definite.
    return sums, covariance if np.linalg.eigvalsh(covariance)[0] > 0 else zero_lag_covariance
