"""Detection of the columns that contain times or row numbers, and so are not signals.

A constant increment is not sufficient, since a ramp input has one too: the name must also match.
"""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from lagsieve.data.io.columns import find_columns
from lagsieve.data.io.table import Columns, ReadOptions
from lagsieve.data.io.timestamps import assemble_timestamps, normalize_timestamps
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_axis import (
    MAX_JITTER,
    clamp_jitter,
    estimate_uniform_times,
    is_uniformly_spaced,
)
from lagsieve.data.time_units import is_time_name, normalize_name, parse_time_unit
from lagsieve.errors import AmbiguousFileError, InputError, Message, Option
from lagsieve.runtime.arrays import Floats

_POSSIBLE_TIME_NAME = re.compile(r".*time|tempo|tid|epoch|year|ticks?|samples?|x value")
_ROW_LABEL_NAME = re.compile(r"|unnamed 0|index|idx|id")
_COUNTER_NAME = re.compile(
    rf"(row|line|sample|record|scan|frame|obs)s? ?(no|nr|num(ber)?|id|index)?"
    rf"|{_ROW_LABEL_NAME.pattern}"
)
_POSSIBLE_COUNTER_NAME = re.compile(r"[kni]|no|nr|step|count(er)?|iteration|point")


class ColumnRole(IntEnum):
    """The role of a column that is not a signal, in order of preference as the index."""

    DATE = 0
    TIME = 1
    INFERRED_TIME = 2
    COUNTER = 3
    LABEL = 4  # unordered row numbers, as in a shuffled table, or a sparse date column


class IndexColumn(NamedTuple):
    """The column that orders the rows. `is_time` is false if it contains only row numbers.

    In a file of column pairs such as time, u, time, y, `signal_timestamps` has each signal's times.
    """

    timestamps: pd.Series
    is_time: bool
    unit: str | None
    signal_timestamps: dict[str, pd.Series]


def extract_index_column(columns: Columns, options: ReadOptions) -> IndexColumn | None:
    """Exclude all time and row-number columns from the signals, and return the index, if any."""
    requested_name = (
        None if options.time in ("auto", None) else _resolve_time_option(options.time, columns)
    )
    date_names = [name for name, column in columns.values.items() if column.dtype.kind == "M"]
    if options.time is not None:
        assemble_timestamps(columns, requested_name)
    roles = _classify_columns(columns)
    if options.time == "auto":
        time_name = _select_index_column(roles, columns)
    else:
        new_date_names = (
            n for n, v in columns.values.items() if v.dtype.kind == "M" and n not in date_names
        )
        time_name = (
            requested_name
            if requested_name is None or requested_name in columns.values
            else next(new_date_names)
        )
        roles = {
            name: role
            for name, role in roles.items()
            if columns.values[name].dtype.kind in "mM"
            or (
                role >= ColumnRole.COUNTER
                and _ROW_LABEL_NAME.fullmatch(_normalize_header(columns.headers[name]))
            )
            or (time_name and role != ColumnRole.INFERRED_TIME)
        } | ({time_name: ColumnRole.TIME} if time_name else {})
    timestamps = columns.values[time_name] if time_name else None
    signal_timestamps = _find_signal_timestamps(columns, roles) if options.time == "auto" else {}
    for name, role in roles.items():
        # An inferred time column that is not the index is a ramp signal.
        if role != ColumnRole.INFERRED_TIME or name == time_name:
            is_counter = role >= ColumnRole.COUNTER and columns.values[name].dtype.kind == "f"
            columns.exclude_column(
                name, "it is a row index" if is_counter else "it is a time column"
            )
    if time_name is None or timestamps is None:
        return None
    timestamps = normalize_timestamps(timestamps, columns, options)
    if roles[time_name] == ColumnRole.COUNTER:
        return IndexColumn(timestamps, False, None, {})
    signal_timestamps = {
        name: normalize_timestamps(column, columns, options)
        for name, column in signal_timestamps.items()
    }
    return IndexColumn(
        timestamps,
        True,
        "s" if timestamps.dtype.kind in "mM" else _find_time_unit(columns, time_name),
        signal_timestamps,
    )


def _find_signal_timestamps(columns: Columns, roles: dict[str, ColumnRole]) -> dict[str, pd.Series]:
    """Return each signal's timestamps if the columns are (time, signal) pairs and times differ."""
    names, values = list(columns.values), columns.values
    time_names, signal_names = names[::2], names[1::2]
    if len(names) < 4 or len(names) % 2 or list(roles) != time_names:
        return {}
    first_times = values[time_names[0]]
    for name in time_names:
        is_time = values[name].dtype.kind in "mM" or roles[name] == ColumnRole.TIME
        if not is_time or values[name].dtype.kind != first_times.dtype.kind:
            return {}
    if all(values[name].equals(first_times) for name in time_names):
        return {}
    columns.notes.append("each signal is indexed by the time column before it")
    return {
        signal: values[time_name]
        for time_name, signal in zip(time_names, signal_names, strict=True)
    }


def _find_time_unit(columns: Columns, name: str) -> str | None:
    return parse_time_unit(name) or parse_time_unit(f"in {columns.units.get(name, '')}")


def _classify_columns(columns: Columns) -> dict[str, ColumnRole]:
    other_column_count = len(columns.numeric_names) - 1
    roles = {
        name: _classify_column(
            columns.headers[name],
            _find_time_unit(columns, name),
            column,
            i == 0 and other_column_count > 0,
        )
        for i, (name, column) in enumerate(columns.values.items())
    }
    return {name: role for name, role in roles.items() if role is not None}


def _normalize_header(header: str | None) -> str:
    return "?" if header is None else normalize_name(header)


def _classify_column(
    header: str | None, unit: str | None, column: pd.Series, is_first: bool
) -> ColumnRole | None:
    """Return the role of `column`, or None for a signal.

    A column without a time-like name can be the time only if `is_first`.
    """
    if column.dtype.kind in "mM":
        return ColumnRole.DATE if 2 * column.count() > len(column) else ColumnRole.LABEL
    name, values = _normalize_header(header), column.to_numpy()
    if is_time_name(header) and (header != "t" or _is_mostly_monotonic(values)):
        return ColumnRole.TIME
    is_label_name = is_first and _ROW_LABEL_NAME.fullmatch(name)
    is_counter_name = is_label_name or (name and _COUNTER_NAME.fullmatch(name))
    may_be_counter = is_counter_name or (is_first and _POSSIBLE_COUNTER_NAME.fullmatch(name))
    if (may_be_counter) and not np.any(values % 1 > 0):
        steps = np.diff(values)
        step = find_uniform_step(values)
        if (
            step == 1
            or (step and is_label_name and name)
            or (is_counter_name and np.all(steps > 0) and 2 * sum(steps == 1) > len(steps))
        ):
            return ColumnRole.COUNTER
        if is_label_name and len(np.unique(values)) == len(values) and not step:
            return ColumnRole.LABEL
    # These names also denote temperature, distance and height.
    if name in ("t", "s", "h", "ts"):
        is_likely_time = is_first and 0 <= float(np.nanmin(values)) <= (
            find_uniform_step(values) or -1
        )
    elif header:
        if (
            is_first
            and unit
            and _is_steadily_increasing(values)
            and min(_count_steps_by_sign(values)) < 2
        ):
            return ColumnRole.INFERRED_TIME
        # After the first column, names such as T_s and u_d are more likely signals.
        has_explicit_unit = unit and (header.endswith((")", "]")) or " " not in name)
        is_likely_time = bool(_POSSIBLE_TIME_NAME.fullmatch(name) or has_explicit_unit)
    else:
        is_likely_time = is_first
    # A column that resets repeatedly is a sawtooth signal or the hour of the day.
    if is_likely_time and find_uniform_step(values) and min(_count_steps_by_sign(values)) < 2:
        return ColumnRole.INFERRED_TIME
    return None


def find_uniform_step(values: Floats) -> float | None:
    """Return the step of uniformly spaced `values`, or None.

    At least 90% of the steps must be equal, or the values linear up to jitter or rounding.
    """
    values = values[~np.isnan(values)]
    if len(values) < 3:
        return None
    steps = np.diff(values)
    step = float(np.median(steps))
    is_uniform = step and np.mean(np.abs(steps - step) > 1e-3 * abs(step)) <= 0.1
    if is_uniform or is_uniformly_spaced(values, abs(steps.mean())):
        return abs(step)
    is_rounded = steps.min() == 0 and np.count_nonzero(steps) >= 20 and steps[0] > 0
    return (
        float(steps.mean()) if is_rounded and estimate_uniform_times(values) is not None else None
    )


def _is_steadily_increasing(values: Floats) -> bool:
    """Return whether over 70% of the steps are within jitter of a positive median step."""
    steps = np.diff(values[:10_000])
    median_step = np.nanmedian(steps) if len(steps) > 1 else 0
    return bool(
        median_step > 0 and np.mean(np.abs(steps - median_step) < MAX_JITTER * median_step) > 0.7
    )


def _count_steps_by_sign(values: Floats) -> tuple[int, int]:
    """Return the number of increases, and the number of decreases that exceed jitter."""
    steps = np.diff(clamp_jitter(values))
    return int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))


def _is_mostly_monotonic(values: Floats) -> bool:
    step_counts = _count_steps_by_sign(values)
    return any(step_counts) and min(step_counts) <= sum(step_counts) / 10


def _is_mostly_repeated(column: pd.Series) -> bool:
    """Return whether over a third of the first 100 values are repeats, as in a coarse date."""
    head = column.iloc[:100]
    return 3 * head.nunique() < 2 * len(head)


def _resolve_time_option(time: str | int, columns: Columns) -> str:
    """Return the name of the column that the `time` option specifies, or raise `InputError`."""
    name, *extra_matches = find_columns(list(columns.headers), time, columns.aliases)
    if name in columns.parse_errors:
        raise columns.parse_errors[name]
    if extra_matches or name not in columns.values:
        raise InputError(Option("time", time), " must be one column of numbers or dates")
    return name


def _select_index_column(roles: dict[str, ColumnRole], columns: Columns) -> str | None:
    """Return the name of the preferred index column, with a note if it is only inferred."""
    values, notes = columns.values, columns.notes
    candidates = [name for name in roles if roles[name] != ColumnRole.LABEL]
    if not candidates:
        for name, column in list(values.items())[:1]:
            if name not in roles and len(column) >= 10 and (np.diff(column.iloc[:1000]) > 0).all():
                note = f"{quote_cell(name)} is strictly increasing; it is a signal unless given as "
                notes.append(Message(note, Option("time", ...)))
        return None
    index_name = min(candidates, key=lambda name: (_is_mostly_repeated(values[name]), roles[name]))
    if roles[index_name] == ColumnRole.INFERRED_TIME:
        column = values[index_name]
        is_counter = find_uniform_step(column.to_numpy()) == 1 and column.min() in (0, 1)
        if columns.headers[index_name] is None and len(values) == 2 and not is_counter:
            cause = (
                f"{columns.format_location(index_name)} {column.index[0]} has a constant step from "
                f"{quote_cell(column.iloc[0])}, and may be the time or the only input"
            )
            raise AmbiguousFileError.from_choices(cause, "time", 1, None)
        note = f"{quote_cell(index_name)} has a constant step, so it is the time column; "
        notes.append(Message(note, Option("time", None), " reads it as a signal"))
    return index_name
