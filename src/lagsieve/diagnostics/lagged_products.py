"""Lagged products of series with missing samples and several experiments."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices

MAX_TEST_LAGS = 1_000


def center_and_pad(
    signal: Any, groups: Any, max_lag: int, parameter_name: str
) -> tuple[Floats, Floats]:
    """Return `signal` centered and divided by its range, and its 0/1 mask of valid samples.

    Missing samples are zero. `max_lag` zeros precede each segment of equal `groups` labels, so
    every product across a gap or between two experiments, at a lag up to `max_lag`, is zero.
    """
    values = np.asarray(signal, float)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{parameter_name} must be one signal, but its shape is {values.shape}")
    if np.isinf(values).any():
        raise InputError(f"{parameter_name} is infinite at row {np.isinf(values).argmax()}")
    valid_mask = ~np.isnan(values)
    indices = np.arange(len(values)) + max_lag * label_segments(signal, groups)
    centered, padded_mask = np.zeros((2, indices[-1] + 1 if len(values) else max_lag))
    values, indices = values[valid_mask], indices[valid_mask]
    if len(values) and (range_width := np.ptp(values)) > 0:
        # Scaling prevents overflow and underflow of the fourth powers.
        centered[indices] = (values - values.mean()) / range_width
    padded_mask[indices] = 1
    return centered, padded_mask


def sum_lagged_products(series: Floats, lagged_series: Floats, lags: Any) -> Floats:
    """Sum series[t] * lagged_series[t - lag] over t, for each positive or negative lag."""
    sample_count = len(series)
    sums = [
        series[lag:] @ lagged_series[: max(sample_count - lag, 0)]
        if lag >= 0
        else series[:lag] @ lagged_series[-lag:]
        for lag in lags
    ]
    return np.array(sums, float)


def check_lags(lags: Any, parameter_name: str, minimum: int) -> None:
    if isinstance(lags, bool) or not isinstance(lags, Integral):
        raise InputError(f"{parameter_name} must be a whole number, not {lags!r}")
    if not minimum <= int(lags) <= MAX_TEST_LAGS:
        raise InputError(
            f"{parameter_name} is {lags}, but must be from {minimum} to {MAX_TEST_LAGS:,}"
        )


def check_alpha(alpha: Any) -> None:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}")


def label_segments(signal: Any, groups: Any) -> Indices:
    """Return a segment number for each row, starting at 1.

    It increases at each change of the `groups` label and each discontinuity of a `lag_table` index.
    """
    row_count = len(signal)
    boundary_mask = np.zeros(row_count, bool)
    index = getattr(signal, "index", None)
    if isinstance(index, pd.MultiIndex) and list(index.names) == ["experiment", "t"]:
        is_new_experiment = np.diff(index.codes[0]) != 0
        boundary_mask[1:] = is_new_experiment | (np.diff(index.get_level_values("t")) != 1)
    if groups is not None:
        labels = np.asarray(groups)
        if labels.shape != (row_count,):
            raise InputError(
                f"groups must hold one label for each of {row_count} rows, not {labels.shape}"
            )
        boundary_mask[1:] |= labels[1:] != labels[:-1]
    return 1 + np.cumsum(boundary_mask)
