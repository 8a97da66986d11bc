"""Residual autocorrelation and input cross-correlation, with their confidence bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.special import ndtri

from lagsieve.diagnostics.lagged_products import (
    center_and_pad,
    check_alpha,
    check_lags,
    label_segments,
    sum_lagged_products,
)
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Correlation:
    """Correlations by lag. Under the null hypothesis, a fraction `alpha` exceeds +-`band`."""

    lags: Indices
    values: Floats
    std_errors: Floats
    alpha: float

    @property
    def band(self) -> Floats:
        return -ndtri(self.alpha / 2) * self.std_errors

    @property
    def outside(self) -> Indices:
        """The lags whose correlation is outside the band."""
        return self.lags[np.abs(self.values) > self.band]

    @property
    def worst_lag(self) -> int:
        return int(self.lags[self._z_scores.argmax()])

    @property
    def uncorrelated(self) -> bool:
        """Whether all lags pass a joint test at significance level `alpha` (Bonferroni)."""
        return bool(self._z_scores.max() <= -ndtri(self.alpha / (2 * len(self.lags))))

    @property
    def _z_scores(self) -> Floats:
        return _divide_or_zero(np.abs(self.values), self.std_errors)

    def __str__(self) -> str:
        verdict = "uncorrelated" if self.uncorrelated else "correlated"
        worst_value = self.values[self._z_scores.argmax()]
        return f"{verdict} (largest {worst_value:.2f}, at lag {self.worst_lag})"


def autocorrelation(
    residuals: Any, lags: int = 20, *, alpha: float = 0.05, groups: Any = None
) -> Correlation:
    """Compute the correlation of r[t] with r[t - k] for k = 1 to `lags`.

    The confidence bounds are those of white noise, and are robust to heteroscedasticity.

    Parameters
    ----------
    residuals : array-like of shape (n_rows,)
        The series r. NaN is a missing sample.
    lags : int, default=20
        The maximum lag, in samples.
    alpha : float, default=0.05
        The significance level.
    groups : array-like of shape (n_rows,), optional
        The experiment label of each row. No lagged product spans two experiments.

    Returns
    -------
    Correlation
        The `values` at `lags`, the confidence bound `band`, the lags `outside` it, the `worst_lag`,
        and the joint test result `uncorrelated`. A constant series has zero correlation.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> e = rng.normal(size=1000)
    >>> ls.autocorrelation(e).uncorrelated
    True
    >>> print(ls.autocorrelation(e[3:] + e[:-3]))
    correlated (largest 0.50, at lag 3)
    """
    check_lags(lags, "lags", minimum=1)
    check_alpha(alpha)
    centered, _ = center_and_pad(residuals, groups, lags, "residuals")
    lag_indices, squares = np.arange(1, lags + 1), centered**2
    sums = sum_lagged_products(centered, centered, lag_indices)
    sum_std_errors = np.sqrt(sum_lagged_products(squares, squares, lag_indices))
    return Correlation(
        lag_indices,
        _divide_or_zero(sums, squares.sum()),
        _divide_or_zero(sum_std_errors, squares.sum()),
        alpha,
    )


def cross_correlation(
    u: Any, residuals: Any, lags: int = 20, *, alpha: float = 0.05, groups: Any = None
) -> Correlation:
    """Compute the correlation of r[t] with u[t - k] for k = 0 to `lags`.

    A significant value indicates unmodeled input dynamics. The confidence bounds follow Bartlett's
    formula, so they are valid for colored inputs and residuals.

    Parameters
    ----------
    u : array-like of shape (n_rows,)
        The input.
    residuals : array-like of shape (n_rows,)
        The series r. NaN is a missing sample.
    lags : int, default=20
        The maximum lag, in samples.
    alpha : float, default=0.05
        The significance level.
    groups : array-like of shape (n_rows,), optional
        The experiment label of each row. No lagged product spans two experiments.

    Returns
    -------
    Correlation
        The `values` at `lags`, the confidence bound `band`, the lags `outside` it, the `worst_lag`,
        and the joint test result `uncorrelated`. A constant series has zero correlation.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, residuals = rng.normal(size=(2, 1000))
    >>> residuals[4:] += 0.5 * u[:-4]  # a term that the model omits
    >>> result = ls.cross_correlation(u, residuals)
    >>> result.uncorrelated, result.worst_lag
    (False, 4)
    """
    check_lags(lags, "lags", minimum=0)
    check_alpha(alpha)
    if len(u) != len(residuals):
        raise InputError(f"u has {len(u)} samples but residuals has {len(residuals)}")
    truncation_lag = min(int(np.sqrt(len(u))), 100)
    max_lag = max(lags, truncation_lag)
    segment_ids = label_segments(residuals, groups)
    centered_input, input_mask = center_and_pad(np.asarray(u), segment_ids, max_lag, "u")
    centered_residuals, residual_mask = center_and_pad(residuals, segment_ids, max_lag, "residuals")
    lag_indices = np.arange(lags + 1)
    norm = np.sqrt((centered_input @ centered_input) * (centered_residuals @ centered_residuals))
    pair_counts = sum_lagged_products(residual_mask, input_mask, lag_indices)
    bartlett_factor = _compute_bartlett_factor(centered_input, centered_residuals, truncation_lag)
    variance = (
        _divide_or_zero(pair_counts, input_mask.sum() * residual_mask.sum()) * bartlett_factor
    )
    values = _divide_or_zero(
        sum_lagged_products(centered_residuals, centered_input, lag_indices), norm
    )
    return Correlation(lag_indices, values, np.sqrt(variance), alpha)


def _compute_bartlett_factor(
    first_series: Floats, second_series: Floats, truncation_lag: int
) -> float:
    """Sum the tapered product of two autocorrelations over the lags within +-`truncation_lag`."""
    a, b = (
        sum_lagged_products(series, series, range(truncation_lag + 1))
        for series in (first_series, second_series)
    )
    products = _divide_or_zero(a * b, a[0] * b[0])[1:]
    taper = np.minimum(1, 2 - 2 * np.arange(1, truncation_lag + 1) / (truncation_lag + 1))
    # The lower limit prevents sampling error from shrinking the confidence bounds to zero.
    return max(1 + 2 * float(taper @ products), 0.25)


def _divide_or_zero(numerator: Floats, denominator: Any) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
