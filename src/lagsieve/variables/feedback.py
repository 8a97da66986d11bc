"""Feedback detection in a lag table."""

import re
from collections.abc import Sequence

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.diagnostics.feedback import find_feedback_inputs
from lagsieve.runtime.arrays import Floats, Indices

_LAGGED_NAME_PATTERN = re.compile(r"(.*)\[t(?:-(\d{1,5}))?\]", re.DOTALL)
#: Maximum number of rows for the feedback test; more are not needed.
MAX_ROWS = 50_000


def parse_lagged_variable(name: str) -> Variable | None:
    """Parse a name such as "u[t-2]" into its signal and lag. Return None for any other name."""
    match = _LAGGED_NAME_PATTERN.fullmatch(name)
    return match and Variable(match[1], int(match[2] or 0))


def find_feedback_signals(
    names: Sequence[str], columns: Floats, target: Floats, times: Indices
) -> list[str]:
    """Return the signals of a time-ordered lag table with detected feedback from `target`."""
    min_lag_columns: dict[str, tuple[int, Floats]] = {}
    for variable, column in zip(map(parse_lagged_variable, names), columns, strict=True):
        if variable and variable.lag < min_lag_columns.get(variable.signal, (np.inf,))[0]:
            min_lag_columns[variable.signal] = variable.lag, column[:MAX_ROWS]
    if not min_lag_columns:
        return []
    # Reconstruct the signals on one time axis, shortening long gaps between rows.
    max_lag = max(lag for lag, _ in min_lag_columns.values())
    sample_indices = max_lag + np.cumsum(
        np.minimum(np.diff(times[:MAX_ROWS], prepend=times[0]), max_lag + 2)
    )
    in_range_mask = sample_indices < 2 * MAX_ROWS
    values = np.full((len(min_lag_columns) + 1, sample_indices[in_range_mask][-1] + 1), np.nan)
    for row, (lag, column) in zip(
        values, [*min_lag_columns.values(), (0, target[:MAX_ROWS])], strict=True
    ):
        row[sample_indices[in_range_mask] - lag] = column[in_range_mask]
    # A signal that equals `target` comes from the output's lags, and is not an input.
    is_input = (np.abs(values - values[-1]) > 0).any(axis=1)
    inputs = tuple(
        signal
        for signal, is_input_signal in zip(min_lag_columns, is_input, strict=False)
        if is_input_signal
    )
    signals = np.vstack([values[is_input], values[-1]])
    return find_feedback_inputs(Record(inputs, ("",), signals, np.array([0, signals.shape[1]])))
