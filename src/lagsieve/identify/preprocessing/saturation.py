"""Detection of the levels at which an output saturates."""

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.one_step import round_within_tolerance
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.runtime.arrays import Floats


def find_saturation_levels(record: Record, output: str) -> tuple[float, float]:
    """Return the (low, high) saturation levels of `output`, each infinite if there is none."""
    signal = record[output]
    # A stuck sensor with zero weight must not count as saturation.
    if record.weights is not None:
        signal = np.where(record.weights > 0, signal, np.nan)
    low, high = (_find_upper_plateau(record, sign * signal) for sign in (-1, 1))
    return -low, high


def _find_upper_plateau(record: Record, signal: Floats) -> float:
    """Return the level near its maximum at which `signal` accumulates while an input varies.

    Return infinity if there is no such level.
    """
    sorted_values = np.sort(signal[~np.isnan(signal)])
    window_size = max(len(sorted_values) // 40, 8)
    if len(sorted_values) < 4 * window_size or len(np.unique(sorted_values)) < 10:
        return np.inf
    span = sorted_values[-1] - sorted_values[0]
    upper_values = sorted_values[np.searchsorted(sorted_values, sorted_values[-1] - 0.1 * span) :]
    if len(upper_values) <= window_size:
        return np.inf
    densest_index = int(np.argmin(upper_values[window_size:] - upper_values[:-window_size]))
    level = float(upper_values[densest_index + window_size // 2])
    half_width = max(1.5 * (sorted_values[-1] - level), 0.002 * span)
    plateau_mask = np.abs(signal - level) <= half_width
    below_mask = np.abs(signal - level + 3 * half_width) < 2 * half_width
    if plateau_mask.sum() < 1.5 * below_mask.sum():
        return np.inf
    max_lag = HYPERPARAMETERS.max_short_lag
    rows = np.flatnonzero(plateau_mask[max_lag:]) + max_lag
    for input_values in record.values[: len(record.inputs)] if len(rows) else ():
        lagged_inputs = np.nan_to_num([input_values[rows - lag] for lag in range(max_lag)])
        quantile_ranges = np.ptp(np.quantile(lagged_inputs, [0.15, 0.85], axis=1), axis=0)
        if quantile_ranges.min() > 0.1 * np.nanstd(input_values) > 0:
            if level == sorted_values[-1]:
                return level
            return round_within_tolerance(level, 0.02 * half_width)
    return np.inf
