"""Resampling of signals with different timestamps onto one uniform time grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.data.time_axis import MAX_JITTER, MAX_SAME_RATE_RATIO, TimeAxis, is_same_rate
from lagsieve.data.time_units import SECONDS_PER_UNIT, convert_duration, format_duration
from lagsieve.errors import InputError, Option
from lagsieve.runtime.arrays import Floats, Indices

#: Maximum number of grid samples per source row.
MAX_SAMPLES_PER_ROW = 10
#: Maximum number of samples that a few logging pauses may add, regardless of the log's length.
_MAX_PAUSE_SAMPLE_COUNT = 100_000
_MAX_GRID_CELLS = 250_000_000
_SECONDS_PER_DAY = SECONDS_PER_UNIT["day"]
_SECONDS_PER_MONTH = 365.25 * _SECONDS_PER_DAY / 12


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Columns that share `timestamps`, which may be unsorted and irregularly spaced.

    In messages, `label` names the columns and `locate_row` names a row. Dates have the `unit` "s".
    """

    label: str
    timestamps: pd.Index
    columns: list[Floats]
    unit: str | None = None
    locate_row: Callable[[int], str] | None = None

    def describe_row(self, row: int) -> str:
        """Return the location and timestamp of `row`, as the start of an error message."""
        location = (
            self.locate_row(row) if self.locate_row else f"the time of {self.label} at row {row}"
        )
        timestamp = self.timestamps[row]
        return (
            f"{location} is '{timestamp:.15g}'"
            if isinstance(timestamp, float)
            else f"{location} is '{timestamp}'"
        )


@dataclass(frozen=True, eq=False)
class Grid:
    """A uniform time grid with, per series, its resampled `columns` and each row's sample index.

    `nominal_step` is the step of the source data. `note` describes the resampling, and
    `is_modified` is true if it did more than insert missing samples.
    """

    index: pd.Index
    step: float | None
    unit: str | None
    nominal_step: float | None
    columns: list[list[Floats]]
    sample_indices: list[Indices]
    is_irregular: bool = False
    note: str | None = None
    is_modified: bool = False

    @property
    def is_resampled(self) -> bool:
        """Whether `step` differs from the nominal step of the source data."""
        return bool(
            self.step and self.nominal_step and not is_same_rate(self.step, self.nominal_step)
        )


def resample_to_grid(
    series_list: Sequence[TimeSeries], step: float | None = None, step_unit: str | None = None
) -> Grid:
    """Assign each reading to its nearest sample, averaging duplicates. Empty samples are NaN.

    The grid has the step of the fastest series, unless `step` (in `step_unit`) is given.
    """
    unit = next((series.unit for series in series_list if series.unit), None)
    epoch = _find_epoch(series_list)
    axes = [
        TimeAxis.from_times(
            _convert_to_times(series, epoch, unit), series.columns, series.describe_row
        )
        for series in series_list
    ]
    _check_overlap(series_list, axes)
    reference_axis = _select_fastest_axis(axes)
    source_step, calendar = _infer_source_step(series_list, axes, reference_axis, epoch)
    nominal_step = source_step or None  # a single time has no step
    step = convert_duration(step, step_unit, unit) if step else nominal_step
    spacing = (
        nominal_step if nominal_step and step and is_same_rate(nominal_step, step) else step or 1.0
    )
    _check_grid_size(series_list, axes, reference_axis, spacing, nominal_step, unit)

    if uses_calendar := calendar is not None and spacing == nominal_step:
        grid_times, index = _convert_to_seconds(calendar, epoch), calendar
        sample_indices = [np.searchsorted(grid_times, axis.times) for axis in axes]
    else:
        sample_indices, grid_times = _build_uniform_grid(axes, reference_axis, spacing)
        reference_series = series_list[axes.index(reference_axis)]
        reference_timestamps = reference_series.timestamps[reference_axis.rows]
        is_ordered = isinstance(reference_axis.rows, slice) or (
            reference_timestamps.is_unique and reference_timestamps.is_monotonic_increasing
        )
        index = (
            reference_timestamps
            if grid_times is reference_axis.times and is_ordered
            else _convert_to_timestamps(grid_times, epoch)
        )

    assignments = list(zip(series_list, axes, sample_indices, strict=True))
    columns = [
        _average_by_sample(series.columns, axis.rows, indices, len(index))
        for series, axis, indices in assignments
    ]
    changes = [
        _describe_changes(axis, indices, grid_times, spacing, unit)
        for _, axis, indices in assignments
    ]
    descriptions = [
        series_changes + _describe_gaps(indices)
        for series_changes, indices in zip(changes, sample_indices, strict=True)
    ]
    if uses_calendar and step == _SECONDS_PER_DAY:
        descriptions[0].insert(0, "used business days only, so weekends are not gaps")
    return Grid(
        index.rename(series_list[0].timestamps.name),
        step,
        unit,
        nominal_step,
        columns,
        [
            _map_rows_to_samples(series, axis, indices, epoch, unit)
            for series, axis, indices in assignments
        ],
        any(axis.is_irregular for axis in axes),
        _format_note(series_list, descriptions, step, nominal_step, unit),
        any(changes),
    )


def _describe_timestamp_type(timestamps: pd.Index) -> str:
    if isinstance(timestamps, pd.DatetimeIndex):
        return "dates with a time zone" if timestamps.tz else "dates"
    return "times of day or durations" if timestamps.dtype.kind == "m" else "numbers"


def _find_epoch(series_list: Sequence[TimeSeries]) -> Any:
    """Validate the timestamps, and return the date or duration of time 0, or None for numbers."""
    first_type = _describe_timestamp_type(series_list[0].timestamps)
    for series in series_list:
        if (timestamp_type := _describe_timestamp_type(series.timestamps)) != first_type:
            raise InputError(
                f"{series_list[0].label} is indexed by {first_type} and {series.label} by "
                f"{timestamp_type}, so they cannot be paired"
            )
        if series.timestamps.hasnans or (
            series.timestamps.dtype.kind == "f" and np.isinf(series.timestamps).any()
        ):
            invalid_mask = series.timestamps.isin([np.inf, -np.inf]) | series.timestamps.isna()
            location = series.describe_row(int(invalid_mask.argmax()))
            raise InputError(f"{location}, so the row has no time")
    return series_list[0].timestamps[0] if series_list[0].timestamps.dtype.kind in "mM" else None


def _convert_to_seconds(timestamps: pd.Index, epoch: Any) -> Floats:
    return (timestamps - epoch).to_numpy() / np.timedelta64(1, "s")


def _convert_to_times(series: TimeSeries, epoch: Any, unit: str | None) -> Floats:
    """Return the timestamps as floats: seconds since `epoch`, or else numbers in `unit`."""
    if epoch is not None:
        return _convert_to_seconds(series.timestamps, epoch)
    return series.timestamps.to_numpy(float) * convert_duration(1.0, series.unit, unit)


def _convert_to_timestamps(times: Floats, epoch: Any) -> pd.Index:
    """Invert `_convert_to_times`."""
    if epoch is None:  # remove the rounding errors of origin + k * step
        magnitude = np.abs(times[[0, -1]]).max()
        return pd.Index(
            times.round(14 - int(np.log10(magnitude))) if 1e-9 < magnitude < 1e9 else times
        )
    if np.array_equal(integer_times := np.rint(times), times):
        return epoch + pd.TimedeltaIndex(integer_times.astype("m8[s]"))
    digits = 6 if times[-1] - times[0] > len(times) * 1e-3 else 9
    ticks = np.rint(times * 10**digits).astype("m8[us]" if digits == 6 else "m8[ns]")
    return epoch + pd.TimedeltaIndex(ticks)


def _select_fastest_axis(axes: list[TimeAxis]) -> TimeAxis:
    """Return the axis with the shortest step, ignoring axes with few rows.

    A signal that is logged on change may have a few short steps, which must not set the grid.
    """
    max_row_count = max(len(axis.times) for axis in axes)
    eligible_axes = [
        axis
        for axis in axes
        if axis.step and MAX_SAMPLES_PER_ROW * len(axis.times) >= max_row_count
    ]
    min_step = min((axis.step for axis in eligible_axes), default=0)
    return next((axis for axis in eligible_axes if is_same_rate(axis.step, min_step)), axes[0])


def _infer_source_step(
    series_list: Sequence[TimeSeries], axes: list[TimeAxis], reference_axis: TimeAxis, epoch: Any
) -> tuple[float, pd.Index | None]:
    """Return the nominal step, and the grid dates if they are business days or whole months."""
    if not isinstance(epoch, pd.Timestamp) or reference_axis.step < 0.9 * _SECONDS_PER_DAY:
        return reference_axis.step, None
    timestamps = [
        series.timestamps.tz_convert(epoch.tz) if epoch.tz else series.timestamps
        for series in series_list
    ]
    dates = timestamps[0].append(timestamps[1:])
    first_date = dates.min()
    last_date = dates.max()
    month_count = round(reference_axis.step / _SECONDS_PER_MONTH)
    may_be_business_days = (
        reference_axis.step < 1.1 * _SECONDS_PER_DAY and (last_date - first_date).days > 7
    )
    calendars = [(_SECONDS_PER_DAY, pd.offsets.BDay())] * (may_be_business_days)
    if month_count:
        offsets = pd.DateOffset(months=month_count), pd.offsets.MonthEnd(month_count)
        calendars = [(month_count * _SECONDS_PER_MONTH, offset) for offset in offsets]
    for step, offset in calendars:
        if dates.isin(calendar := pd.date_range(first_date, last_date, freq=offset)).all():
            return step, calendar
    # A date without a time of day denotes that day. A coarser grid would shift it by days.
    steps = np.diff(np.unique(reference_axis.times))
    has_off_grid_steps = np.mean(steps % np.quantile(steps, 0.5, method="lower") > 0) > MAX_JITTER
    if has_off_grid_steps and (dates == dates.normalize()).all():
        return _SECONDS_PER_DAY, None
    return reference_axis.step, None


def _check_overlap(series_list: Sequence[TimeSeries], axes: list[TimeAxis]) -> None:
    """Raise `InputError` if exactly two series are disjoint in time. Among more, that is normal."""
    first_to_end = min(range(len(series_list)), key=lambda i: axes[i].times[-1])
    last_to_start = max(range(len(series_list)), key=lambda i: axes[i].times[0])
    if len(series_list) == 2 and axes[first_to_end].times[-1] < axes[last_to_start].times[0]:
        raise InputError(
            f"{series_list[first_to_end].label} ends at "
            f"{series_list[first_to_end].timestamps.max()}, before "
            f"{series_list[last_to_start].label} begins at "
            f"{series_list[last_to_start].timestamps.min()}: their time ranges do not overlap"
        )


def _check_grid_size(
    series_list: Sequence[TimeSeries],
    axes: list[TimeAxis],
    reference_axis: TimeAxis,
    step: float,
    nominal_step: float | None,
    unit: str | None,
) -> None:
    """Raise `InputError` if a grid of `step` would be too large or mostly empty."""
    span = max(axis.times[-1] for axis in axes) - min(axis.times[0] for axis in axes)
    sample_count, row_count = span / step + 1, sum(len(axis.times) for axis in axes)
    time_steps = np.diff(reference_axis.times, prepend=reference_axis.times[0])
    pause_count = np.count_nonzero(time_steps > MAX_SAMPLES_PER_ROW * reference_axis.step)
    has_few_pauses = pause_count <= max(1, len(time_steps) / 10)
    max_sample_count = max(
        MAX_SAMPLES_PER_ROW * row_count, row_count + _MAX_PAUSE_SAMPLE_COUNT * has_few_pauses
    )
    is_too_fine = (
        nominal_step is not None and nominal_step > MAX_SAME_RATE_RATIO * MAX_SAMPLES_PER_ROW * step
    )
    column_count = sum(len(series.columns) for series in series_list)
    if not is_too_fine and sample_count <= min(max_sample_count, _MAX_GRID_CELLS / column_count):
        return
    size_description = (
        f"a grid of {format_duration(step, unit)} would have {sample_count:,.0f} samples for "
        f"{row_count:,} rows"
    )
    if not is_too_fine and sample_count <= max_sample_count:
        raise InputError(
            f"{size_description}, which for all signals exceeds the limit of {_MAX_GRID_CELLS:,} "
            "cells"
        )
    if is_too_fine or time_steps.max() < span / 10:
        raise InputError(
            f"{size_description}, and be mostly empty: their nominal step is "
            f"{format_duration(reference_axis.step, unit)}, so give a longer ",
            Option("sample_time"),
        )
    series = series_list[axes.index(reference_axis)]
    row = np.arange(len(series.timestamps))[reference_axis.rows][time_steps.argmax()]
    raise InputError(
        f"{series.describe_row(int(row))}, after a jump of "
        f"{format_duration(time_steps.max(), unit)} that is too long to fill: {size_description}, "
        "and be mostly empty. Split the log there"
    )


def _build_uniform_grid(
    axes: list[TimeAxis], reference_axis: TimeAxis, step: float
) -> tuple[list[Indices], Floats]:
    """Return the sample index of each row of each axis, and the time of each sample."""
    origin = float(reference_axis.times[0])
    is_single_axis = all(np.array_equal(axis.times, reference_axis.times) for axis in axes)
    sample_indices = [axis.compute_grid_indices(origin, step, is_single_axis) for axis in axes]
    first_index = min(indices.min() for indices in sample_indices)
    last_index = max(indices.max() for indices in sample_indices)
    grid_times = origin + step * np.arange(first_index, last_index + 1)
    sample_indices = [indices - first_index for indices in sample_indices]
    if is_single_axis and len(grid_times) == len(reference_axis.times):
        jitter = np.abs(np.diff(reference_axis.times) - step).max(initial=0)
        if jitter < step * MAX_JITTER / 2:  # uniform enough to keep
            return sample_indices, reference_axis.times
    if is_single_axis and np.abs(reference_axis.times - grid_times[sample_indices[0]]).max() > step:
        # The clock drifts from the uniform grid.
        grid_times = np.interp(np.arange(len(grid_times)), sample_indices[0], reference_axis.times)
    return sample_indices, grid_times


def _average_by_sample(
    columns: list[Floats], rows: Indices | slice, sample_indices: Indices, sample_count: int
) -> list[Floats]:
    """Return `columns` on the grid: the mean of each sample's readings, or NaN if it has none."""
    columns = [column[rows] for column in columns]
    if len(sample_indices) == sample_count and (np.diff(sample_indices) > 0).all():
        return columns
    sum_by_sample = partial(np.bincount, sample_indices, minlength=sample_count)
    with np.errstate(invalid="ignore"):
        return [
            sum_by_sample(np.where(np.isnan(c), 0, c)) / sum_by_sample(~np.isnan(c))
            for c in columns
        ]


def _map_rows_to_samples(
    series: TimeSeries, axis: TimeAxis, sample_indices: Indices, epoch: Any, unit: str | None
) -> Indices:
    """Return the sample index of each source row. A dropped duplicate has that of the row kept."""
    if isinstance(axis.rows, slice):
        return sample_indices
    row_sample_indices = np.full(len(series.timestamps), -1)
    row_sample_indices[axis.rows] = sample_indices
    if (dropped_mask := row_sample_indices < 0).any():
        dropped_times = _convert_to_times(series, epoch, unit)[dropped_mask]
        row_sample_indices[dropped_mask] = sample_indices[
            np.searchsorted(axis.times, dropped_times)
        ]
    return row_sample_indices


def _describe_changes(
    axis: TimeAxis, sample_indices: Indices, grid_times: Floats, step: float, unit: str | None
) -> list[str]:
    """Return note phrases for the rows that were reordered, shifted or averaged."""
    changes = list(axis.changes)
    shifts = np.abs(axis.times - grid_times[sample_indices])
    if shifted_count := np.count_nonzero(shifts > step / 100):
        max_shift = format_duration(
            float(f"{shifts.max():.3g}") if unit != "s" else shifts.max(), unit
        )
        changes.append(f"moved {shifted_count:,} reading(s) by up to {max_shift}")
    if averaged_count := np.count_nonzero(np.bincount(sample_indices) > 1):
        changes.append(f"averaged the readings of {averaged_count:,} sample(s)")
    return changes


def _describe_gaps(sample_indices: Indices) -> list[str]:
    counts = np.bincount(sample_indices - sample_indices.min())
    empty_count = len(counts) - np.count_nonzero(counts)
    return [f"left {empty_count:,} of {len(counts):,} samples missing"] if empty_count else []


def _format_note(
    series_list: Sequence[TimeSeries],
    changes: list[list[str]],
    step: float | None,
    nominal_step: float | None,
    unit: str | None,
) -> str | None:
    """Join the `changes` of the first 5 changed series into one note, or return None if none."""
    descriptions = [
        f"{series.label}: " * (len(series_list) > 1) + ", ".join(series_changes)
        for series, series_changes in zip(series_list, changes, strict=True)
        if series_changes
    ]
    if not descriptions:
        return None
    grid_description = f"on a grid of {format_duration(step, unit)}" if step else "sorted by time"
    if step and nominal_step and not is_same_rate(step, nominal_step):
        grid_description += f", from a nominal step of {format_duration(nominal_step, unit)}"
    suffix = [f"and likewise for {len(descriptions) - 5} more"] * (len(descriptions) > 5)
    return f"{grid_description}: {'; '.join(descriptions[:5] + suffix)}"


def apply_zero_order_hold(values: Floats, is_irregular: bool) -> Floats:
    """Hold each of the input `values` until the next reading, over short steps only.

    A step is short if it is at most 1.5 times the signal's median step, or 3 times if
    `is_irregular`. So an input that is logged more slowly than the grid is filled, but a dropped
    row stays missing.
    """
    reading_indices = np.flatnonzero(~np.isnan(values))
    if not 1 < len(reading_indices) < len(values):
        return values
    steps = np.diff(reading_indices)
    median_step = int(np.quantile(steps, 0.5, method="lower"))
    is_short = steps <= (3 if is_irregular else 1.5) * median_step
    hold_lengths = np.append(np.where(is_short, steps, median_step), median_step)
    sample_indices = np.arange(reading_indices[0], len(values))
    latest_readings = np.searchsorted(reading_indices, sample_indices, side="right") - 1
    hold_mask = sample_indices - reading_indices[latest_readings] < hold_lengths[latest_readings]
    filled_values = values.copy()
    filled_values[sample_indices[hold_mask]] = values[reading_indices[latest_readings[hold_mask]]]
    return filled_values
