"""Error metrics between a measured and a predicted output.

Each metric skips the rows where either is NaN. It returns a scalar for one signal, and an array
with one value per column for a table of signals.
"""

from typing import Any

import numpy as np

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats


def rmse(y: Any, predicted: Any) -> Any:
    """Compute the root mean squared error (RMSE).

    Parameters
    ----------
    y, predicted : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The measured and the predicted output. Rows where either is NaN are skipped.

    Returns
    -------
    float or ndarray of shape (n_outputs,)
        The error, in the units of y.

    Examples
    --------
    >>> import lagsieve as ls
    >>> ls.rmse([1.0, 2.0, 3.0], [float("nan"), 2.5, 2.5])
    0.5
    """
    measured, estimate = _convert_pair(y, predicted)
    return _unwrap_scalar(np.sqrt(np.nanmean((measured - estimate) ** 2, axis=0)), y)


def r_squared(y: Any, predicted: Any) -> Any:
    """Compute the coefficient of determination, 1 - |y - predicted|^2 / |y - mean|^2.

    Parameters
    ----------
    y, predicted : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The measured and the predicted output. Rows where either is NaN are skipped.

    Returns
    -------
    float or ndarray of shape (n_outputs,)
        1 is perfect, and 0 is no better than the mean. A constant y scores 1 if it is predicted to
        within rounding error, and 0 otherwise.

    Examples
    --------
    >>> import lagsieve as ls
    >>> ls.r_squared([0.0, 4.0], [1.0, 3.0])
    0.75
    """
    return _unwrap_scalar(1 - _compute_unexplained_variance(y, predicted), y)


def fit_percent(y: Any, predicted: Any) -> Any:
    """Compute the NRMSE fit of Bai et al., 100 (1 - |y - predicted| / |y - mean|).

    Parameters
    ----------
    y, predicted : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The measured and the predicted output. Rows where either is NaN are skipped.

    Returns
    -------
    float or ndarray of shape (n_outputs,)
        100 is perfect, and 0 is no better than the mean. A constant y scores 100 if it is predicted
        to within rounding error, and 0 otherwise.

    References
    ----------
    .. [1] E. W. Bai, K. Li, W. X. Zhao, B. Q. Mu and W. X. Zheng, "Variable selection in nonlinear
       nonparametric system identification" (in Chinese), Sci Sin Math 46, 1383-1400, 2016.

    Examples
    --------
    >>> import lagsieve as ls
    >>> ls.fit_percent([0.0, 4.0], [1.0, 3.0])
    50.0
    """
    return _unwrap_scalar(100 * (1 - np.sqrt(_compute_unexplained_variance(y, predicted))), y)


def _compute_unexplained_variance(y: Any, predicted: Any) -> Floats:
    """Return MSE / var(y) by column. For a constant y: 0 if it is predicted, and otherwise 1."""
    measured, estimate = _convert_pair(y, predicted)
    mse = np.nanmean((measured - estimate) ** 2, axis=0)
    minimum, maximum = np.nanmin(measured, axis=0), np.nanmax(measured, axis=0)
    constant_output_result = (np.sqrt(mse) > 1e-12 * np.abs(maximum)).astype(float)
    return np.divide(
        mse, np.nanvar(measured, axis=0), out=constant_output_result, where=minimum < maximum
    )


def _convert_pair(y: Any, predicted: Any) -> tuple[Floats, Floats]:
    """Convert both arguments to rows x signals, and set `y` to NaN wherever either is NaN."""
    measured, estimate = np.asarray(y, float), np.asarray(predicted, float)
    if not (1 <= measured.ndim <= 2 and 1 <= estimate.ndim <= 2):
        raise InputError("y and predicted must be 1-D or 2-D")
    measured, estimate = (
        array[:, None] if array.ndim == 1 else array for array in (measured, estimate)
    )
    if measured.shape != estimate.shape:
        raise InputError(f"y has shape {np.shape(y)} but predicted has {np.shape(predicted)}")
    measured = np.where(np.isnan(estimate), np.nan, measured)
    if np.isnan(measured).all(axis=0).any():
        raise InputError("no row has both a measured y and a prediction")
    return measured, estimate


def _unwrap_scalar(values: Floats, y: Any) -> Any:
    return float(values[0]) if np.ndim(y) == 1 else values
