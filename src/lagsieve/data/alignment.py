"""Alignment of the rows of a call's arguments: by time if they have one, else by position."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lagsieve.data.grid import Grid, TimeSeries, apply_zero_order_hold, resample_to_grid
from lagsieve.data.record import RowMapping
from lagsieve.data.time_axis import is_same_rate
from lagsieve.data.time_index import get_time_unit, get_timestamps, has_time_index
from lagsieve.data.time_units import convert_duration, format_duration
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats

#: A sample time as (step, unit). Either is None if unknown.
SampleTime = tuple[float | None, str | None]


class Argument(NamedTuple):
    """One experiment of an argument: the user's `data`, and its `values` as signals x rows."""

    name: str
    data: Any
    signal_names: Sequence[str]
    values: Floats


@dataclass(frozen=True, eq=False)
class AlignedArguments:
    """Each argument's `values` as signals x samples, and the mapping to its original rows."""

    values: list[Floats]
    row_mappings: list[RowMapping]
    sample_time: SampleTime
    times: pd.Index | None = None
    is_resampled: bool = False


def align_arguments(
    arguments: Sequence[Argument], sample_time: SampleTime = (None, None), location: str = ""
) -> AlignedArguments:
    """Put `arguments` on one time grid, with the step of `sample_time` if that is known.

    The first argument is the inputs, which get a zero-order hold over short gaps. An argument
    without an index takes that of another. One warning, prefixed by `location`, lists all changes
    other than inserting missing samples.
    """
    if step := sample_time[0]:
        arguments = [
            argument._replace(data=_add_declared_time_index(argument.data, step, sample_time[1]))
            for argument in arguments
        ]
    tables = [data for _, data, *_ in arguments[:2] if isinstance(data, pd.Series | pd.DataFrame)]
    time_indexed_tables = [data for data in tables if has_time_index(data)]
    indexed_tables = time_indexed_tables or _find_row_numbered_tables(tables)
    if not indexed_tables or not all(argument.values.shape[1] for argument in arguments):
        indexes = [
            argument.data.index if any(argument.data is table for table in tables) else None
            for argument in arguments
        ]
        row_mappings = [RowMapping(index, slice(None)) for index in indexes]
        return AlignedArguments(
            [argument.values for argument in arguments],
            row_mappings,
            _get_declared_sample_time(tables),
        )

    indexed_arguments = [
        argument
        for argument in arguments[:2]
        if any(argument.data is data for data in indexed_tables)
    ]
    index_tables = [
        _find_index_table(argument, indexed_arguments, location) for argument in arguments
    ]
    groups = _group_by_timestamps(arguments, index_tables)
    series_list = [
        _build_time_series([arguments[i] for i in group], index_tables[group[0]])
        for group in groups
    ]
    grid = (
        resample_to_grid(series_list, *sample_time)
        if time_indexed_tables
        else _resample_by_row_number(series_list)
    )
    values = [argument.values for argument in arguments]
    row_mappings = [RowMapping(None, slice(None))] * len(arguments)
    for group, columns, sample_indices in zip(
        groups, grid.columns, grid.sample_indices, strict=True
    ):
        for i in group:
            signal_count = len(values[i])
            values[i] = np.array(columns[:signal_count]).reshape(signal_count, len(grid.index))
            row_mappings[i] = RowMapping(
                index_tables[i].index[: len(sample_indices)], sample_indices
            )
            columns = columns[signal_count:]
    if not time_indexed_tables:
        return AlignedArguments(values, row_mappings, _get_declared_sample_time(tables))

    is_irregular = grid.is_irregular or any(
        data.attrs.get("uneven") for data in time_indexed_tables
    )
    has_different_indexes = len(series_list) > 1 and arguments[1].name == "y"
    notes = ["u and y are paired by time, as their indexes differ"] * has_different_indexes
    if grid.note and (grid.is_modified or grid.is_resampled or has_different_indexes):
        notes.append(grid.note)
    notes += _hold_inputs(arguments[0].signal_names, values[0], is_irregular)
    if grid.is_resampled:
        row_mappings = [RowMapping(grid.index, slice(None))] * len(arguments)
        notes[:0] = [f"the model's sample time is {format_duration(grid.step or 0, grid.unit)}"]
    if notes:
        warnings.warn(f"{location.strip()}: " * bool(location) + "; ".join(notes), stacklevel=4)
    # Prefer the sample time of the whole log, if these rows agree with it.
    step = time_indexed_tables[0].attrs.get("sample_time")
    step = step if step and is_same_rate(step, grid.step or step) else grid.step
    return AlignedArguments(values, row_mappings, (step, grid.unit), grid.index, grid.is_resampled)


def _find_row_numbered_tables(tables: list[Any]) -> list[Any]:
    """Return the tables with an increasing integer index, if any of those indexes has gaps.

    Otherwise the indexes are only labels, and the result is empty.
    """
    numbered_tables = [
        data
        for data in tables
        if data.index.dtype.kind in "iu" and data.index.is_monotonic_increasing
        if data.index.is_unique
    ]
    tables_with_gaps = [
        data for data in numbered_tables if len(data) > 2 and np.ptp(np.diff(data.index))
    ]
    # A default RangeIndex that is no longer than an index with gaps has lost its row numbers, for
    # example by reset_index.
    return [
        data
        for data in numbered_tables
        if tables_with_gaps
        and (
            len(data) > len(tables_with_gaps[0]) or not data.index.equals(pd.RangeIndex(len(data)))
        )
    ]


def _resample_by_row_number(series_list: list[TimeSeries]) -> Grid:
    step = np.gcd.reduce(np.concatenate([np.diff(series.timestamps) for series in series_list]))
    try:
        return resample_to_grid(series_list, float(step))
    except InputError as error:
        raise InputError(
            "gaps in an integer index count as missing samples, and ",
            error.message,
            "; use reset_index(drop=True) to treat the rows as consecutive samples",
        ) from None


def _get_declared_sample_time(tables: list[Any]) -> SampleTime:
    """Return the sample time that `read` stored in `attrs`, times the stride of `iloc[::n]`."""
    for data in tables:
        if step := data.attrs.get("sample_time"):
            stride = abs(data.index.step) if isinstance(data.index, pd.RangeIndex) else 1
            return step * stride, data.attrs.get("time_unit")
    return None, None


def _add_declared_time_index(data: Any, model_step: float, model_unit: str | None) -> Any:
    """Give `data` a time index if it has none and its declared sample time is not the model's."""
    if not isinstance(data, pd.Series | pd.DataFrame) or has_time_index(data):
        return data
    step, unit = _get_declared_sample_time([data])
    if not step or is_same_rate(step, convert_duration(model_step, model_unit, unit)):
        return data
    return data.set_axis(step * np.arange(len(data), dtype=float))


def _find_index_table(argument: Argument, indexed_arguments: list[Argument], location: str) -> Any:
    """Return the table whose index applies to `argument`. Only `y_init` may be shorter than it."""
    index_argument = next(
        (candidate for candidate in indexed_arguments if candidate is argument),
        indexed_arguments[-1],
    )
    sample_count, index_length = argument.values.shape[1], len(index_argument.data)
    if sample_count > index_length or (sample_count < index_length and argument.name != "y_init"):
        raise InputError(
            f"{argument.name} has {sample_count} samples but {index_argument.name} has "
            f"{index_length}{location}"
        )
    return index_argument.data


def _group_by_timestamps(arguments: Sequence[Argument], index_tables: list[Any]) -> list[list[int]]:
    """Group the indices of the `arguments` that have equal timestamps."""
    timestamps = [
        table.index[: argument.values.shape[1]]
        for argument, table in zip(arguments, index_tables, strict=True)
    ]
    groups: dict[int, list[int]] = {}
    for i, argument_timestamps in enumerate(timestamps):
        group_key = next((j for j in groups if timestamps[j].equals(argument_timestamps)), i)
        groups.setdefault(group_key, []).append(i)
    return list(groups.values())


def _build_time_series(arguments: list[Argument], index_table: Any) -> TimeSeries:
    timestamps = get_timestamps(index_table)
    assert timestamps is not None
    label = " and ".join(argument.name for argument in arguments if len(argument.values))
    columns = [column for argument in arguments for column in argument.values]
    return TimeSeries(
        label, timestamps[: arguments[0].values.shape[1]], columns, get_time_unit(index_table)
    )


def _hold_inputs(signal_names: Sequence[str], inputs: Floats, is_irregular: bool) -> list[str]:
    """Apply the zero-order hold to `inputs` in place, and return a note if it filled any sample."""
    filled_counts = {}
    for name, row in zip(signal_names, inputs, strict=True):
        if missing_count := np.count_nonzero(np.isnan(row)):
            row[:] = apply_zero_order_hold(row, is_irregular)
            filled_counts[name] = missing_count - np.count_nonzero(np.isnan(row))
    descriptions = [
        f"{name!r} over {count:,} sample(s)" for name, count in filled_counts.items() if count
    ]
    return [f"held {', '.join(descriptions)} between readings"] if descriptions else []
