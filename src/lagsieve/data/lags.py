"""Lag specifications, and the lag table (regressor matrix) of a record."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.data.categories import Levels, convert_to_pandas, is_categorical
from lagsieve.data.quoting import format_names
from lagsieve.data.record import MAX_ELEMENT_COUNT, Record, Variable
from lagsieve.data.signals import build_record, is_experiment_list, split_experiments
from lagsieve.errors import InputError, Option

#: An integer n for lags 1 to n, a list of lags, or a dict of those by signal name.
Lags = int | Sequence[int] | Mapping[str, int | Sequence[int]]

MAX_LAG = 10_000
#: Lags are omitted if missing samples leave less than this fraction of the measured rows.
MIN_ROW_FRACTION = 0.1


def lag_table(
    u: Any, y: Any, y_lags: Lags = 10, u_lags: Lags = 10
) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """Build the table of lagged variables (regressors) of a record, and the target output.

    Parameters
    ----------
    u, y : array-like, Series, DataFrame, or a list of them for several experiments
        The inputs, or None for a time series, and the outputs. A categorical or text input gives
        categorical columns, in which a missing label is kept.
    y_lags, u_lags : int, list of int, or a dict of those by signal, default 10
        An integer n for lags 1 to n, or a list of lags. An input may have lag 0. With an integer,
        the lags of a rarely measured signal are omitted, with a warning, if almost no complete rows
        would remain.

    Returns
    -------
    table : DataFrame
        One column per variable, indexed by (experiment, t). A row is omitted if it needs a missing
        sample or a sample from another experiment.
    target : Series, or DataFrame with several outputs
        The output in those rows.

    Examples
    --------
    >>> table, target = lag_table([1, 2, 3], [10, 20, 30], y_lags=1, u_lags=[0])
    >>> table.to_dict("list"), target.tolist()
    ({'y[t-1]': [10.0, 20.0], 'u[t]': [2.0, 3.0]}, [20.0, 30.0])
    """
    u, levels = _encode_inputs(u)
    record = build_record(u, y)
    variables, note = select_lag_variables(record, y_lags, u_lags, record.outputs)
    if note:
        warnings.warn(note, stacklevel=2)
    levels_by_signal = {
        record.inputs[index]: input_levels for index, input_levels in levels.items()
    }
    table, targets = build_lag_table(record, variables, record.outputs, levels_by_signal)
    return table, targets if len(record.outputs) > 1 else targets.iloc[:, 0]


def build_lag_table(
    record: Record,
    variables: Sequence[Variable],
    targets: Sequence[str],
    levels: Mapping[str, Levels] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the lag table and the target table. The signals in `levels` are categorical."""
    rows = record.find_usable_rows(variables, targets)
    if len(rows) * len(variables) > MAX_ELEMENT_COUNT:
        raise InputError(
            f"a lag table of {len(rows):,} rows and {len(variables):,} variables exceeds the "
            f"limit of {MAX_ELEMENT_COUNT:,} cells: use fewer lags or a shorter record"
        )
    experiment_indices = record.find_experiment_indices(rows)
    index = pd.MultiIndex.from_arrays(
        [experiment_indices, rows - record.experiment_offsets[experiment_indices]],
        names=["experiment", "t"],
    )
    columns = np.empty((len(variables), len(rows)))
    for column, (signal, lag) in zip(columns, variables, strict=True):
        column[:] = record[signal][rows - lag]
    table = pd.DataFrame(columns.T, index, list(map(str, variables)), copy=False)
    for column_index, (signal, _) in enumerate(variables):
        if levels and signal in levels:
            table.isetitem(column_index, levels[signal].from_signal(columns[column_index]))
    return table, pd.DataFrame({name: record[name][rows] for name in targets}, index)


def select_lag_variables(
    record: Record, y_lags: Lags, u_lags: Lags, targets: Sequence[str]
) -> tuple[list[Variable], str]:
    """Return the variables of a table for `targets`, and a note on any that were omitted.

    If missing samples leave almost no rows, the lags that are missing in most of the measured rows
    are omitted. Lags that were given as a list are never omitted.
    """
    variables = build_output_variables(record, y_lags) + build_input_variables(record, u_lags)
    if not (variables and record.signals_with_missing_values):
        return variables, ""
    rows = record.find_usable_rows([], targets, min_row_count=0)
    max_lag = max(variable.lag for variable in variables)
    rows = rows[rows - record.experiment_offsets[record.find_experiment_indices(rows)] >= max_lag]
    complete_mask, retained_variables = np.ones(len(rows), bool), []
    for variable in variables:
        present_mask = ~np.isnan(record[variable.signal][rows - variable.lag])
        complete_mask &= present_mask
        lags: Any = y_lags if variable.signal in record.outputs else u_lags
        is_count = isinstance(
            lags[variable.signal] if isinstance(lags, Mapping) else lags, Integral
        )
        if not is_count or 2 * present_mask.sum() > len(rows):
            retained_variables.append(variable)
    has_enough_rows = complete_mask.sum() >= MIN_ROW_FRACTION * len(rows)
    if has_enough_rows or len(retained_variables) in (0, len(variables)):
        return variables, ""
    omitted_names = [str(variable) for variable in variables if variable not in retained_variables]
    return retained_variables, (
        f"{len(omitted_names)} variable(s) are not offered, since they are missing in most rows "
        f"where {format_names(targets)} is measured: {format_names(omitted_names, 3)}"
    )


def _encode_inputs(u: Any) -> tuple[Any, dict[int, Levels]]:
    """Return `u` with numbers in place of labels, and the levels of those inputs by index."""
    experiments = [convert_to_pandas(experiment) for experiment in split_experiments(u)]
    if not all(isinstance(experiment, pd.Series | pd.DataFrame) for experiment in experiments):
        return u, {}
    frames = [pd.DataFrame(experiment).copy(deep=False) for experiment in experiments]
    levels = {}
    for index, name in enumerate(frames[0]):
        if any(list(frame).count(name) != 1 for frame in frames):
            return u, {}  # `build_record` reports the mismatch
        if any(is_categorical(frame[name]) for frame in frames):
            levels[index] = Levels.collect(*(frame[name] for frame in frames))
            for frame in frames:
                frame[name] = levels[index].to_signal(frame[name])
    if not levels:
        return u, {}
    for frame, experiment in zip(frames, experiments, strict=True):
        frame.attrs = experiment.attrs
    return frames if is_experiment_list(u) else frames[0], levels


def build_input_variables(record: Record, lags: Lags) -> list[Variable]:
    return _build_variables(record.inputs, lags, Option("u_lags"), min_lag=0)


def build_output_variables(record: Record, lags: Lags) -> list[Variable]:
    return _build_variables(record.outputs, lags, Option("y_lags"), min_lag=1)


def _build_variables(
    signals: Sequence[str], lags: Lags, argument: Option, min_lag: int
) -> list[Variable]:
    """Return the variables of `signals` at `lags`. A signal that a dict omits has no lags."""
    lags_by_signal = lags if isinstance(lags, Mapping) else dict.fromkeys(signals, lags)
    if unknown_names := [name for name in lags_by_signal if name not in signals]:
        raise InputError(
            argument, f" names {unknown_names[0]!r}, but its signals are: {format_names(signals)}"
        )
    return [
        Variable(signal, lag)
        for signal in signals
        for lag in _expand_lags(lags_by_signal.get(signal, 0), argument, min_lag)
    ]


def _expand_lags(lags: Any, argument: Option, min_lag: int) -> list[int]:
    """Validate a lag count or a collection of `lags`, and return the sorted lags."""
    if isinstance(lags, np.ndarray | np.integer | pd.Index | pd.Series):
        lags = lags.tolist()
    is_count = isinstance(lags, Integral)
    is_collection = isinstance(lags, list | tuple | range | set)
    for lag in lags if is_collection else [lags]:
        if isinstance(lag, bool) or not isinstance(lag, Integral):
            raise InputError(
                argument,
                f" must be a whole number, a list of them or a dict by signal, not {lags!r}",
            )
        if not (0 if is_count else min_lag) <= int(lag) <= MAX_LAG:
            raise InputError(
                argument, f" holds {lag}, but lags must be from {min_lag} to {MAX_LAG:,}"
            )
    return list(range(1, lags + 1)) if is_count else sorted(set(map(int, lags)))
