"""Time indexes of pandas data, and `align`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.data.grid import Grid, TimeSeries, resample_to_grid
from lagsieve.data.quoting import format_names
from lagsieve.data.record import MAX_ELEMENT_COUNT
from lagsieve.data.time_axis import clamp_jitter
from lagsieve.data.time_units import (
    SampleTimeLike,
    format_duration,
    is_time_name,
    parse_duration,
    parse_time_unit,
)
from lagsieve.errors import InputError, Option
from lagsieve.runtime.arrays import Floats


def align(
    *frames: pd.DataFrame | pd.Series, sample_time: SampleTimeLike | None = None
) -> pd.DataFrame:
    """Resample signals with different timestamps onto one uniform time grid.

    Each reading is assigned to its nearest sample, and several readings in one sample are averaged.
    A sample without a reading is NaN; a model later applies a zero-order hold to its inputs over
    short gaps.

    Parameters
    ----------
    *frames : DataFrame or named Series
        Indexed by dates, durations or numbers.
    sample_time : float, str or timedelta, optional
        A number in the unit of the index (seconds for dates), or a duration such as "10min".
        The default is the nominal step of the fastest of the frames.

    Returns
    -------
    DataFrame of float64
        All the signals, with `sample_time`, `time_unit` and `notes` in its `attrs`.

    Examples
    --------
    >>> u = pd.Series([1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 2.0, 3.0], name="u")
    >>> y = pd.Series([5.0, 6.0], [0.1, 2.9], name="y")
    >>> align(u, y).y.tolist()
    [5.0, nan, nan, 6.0]
    """
    if not frames or not all(isinstance(frame, pd.DataFrame | pd.Series) for frame in frames):
        raise InputError("align takes one or more pandas DataFrames or Series, indexed by time")
    if (cell_count := sum(frame.size for frame in frames)) > MAX_ELEMENT_COUNT:
        raise InputError(
            f"{cell_count:,} values exceed the limit of {MAX_ELEMENT_COUNT:,} for a record"
        )
    tables = [pd.DataFrame(frame) for frame in frames]
    names = [name for table in tables for name in table.columns]
    series_list = [
        _build_time_series(table, frame) for table, frame in zip(tables, frames, strict=True)
    ]
    grid = build_grid(series_list, names, sample_time)
    notes = [note for frame in frames for note in frame.attrs.get("notes", ())]
    for series, frame in zip(series_list, frames, strict=True):
        step = frame.attrs.get("sample_time", 0)
        if frame.attrs.get("uneven") and step > 1.5 * (grid.step or step):
            notes.append(
                f"{series.label} was already resampled to {format_duration(step, series.unit)}: "
                "pass the files to read() together to keep their timestamps"
            )
    aligned_frame = convert_grid_to_frame(grid, names, notes)
    if any(frame.attrs.get("uneven") for frame in frames):
        aligned_frame.attrs["uneven"] = True
    return aligned_frame


def build_grid(
    series_list: Sequence[TimeSeries], names: list[Any], sample_time: SampleTimeLike | None
) -> Grid:
    """Validate `names` and the user's `sample_time`, and call `resample_to_grid`."""
    if (duplicate_mask := pd.Index(names).duplicated()).any():
        raise InputError(
            f"more than one signal is called {names[duplicate_mask.argmax()]!r}: "
            "joined signals need distinct names"
        )
    step, unit = (None, None) if sample_time is None else parse_duration(sample_time)
    if unit not in (None, "s") and not any(series.unit for series in series_list):
        raise InputError(
            "the time has no known unit, so give ",
            Option("sample_time"),
            f" as a number without a unit, not {sample_time!r}",
        )
    return resample_to_grid(series_list, step, unit)


def convert_grid_to_frame(grid: Grid, names: list[Any], notes: list[str]) -> pd.DataFrame:
    """Return `grid` as a DataFrame with the columns `names`, and its metadata in `attrs`."""
    columns = [column for series_columns in grid.columns for column in series_columns]
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)), grid.index, copy=False)
    metadata = {"sample_time": grid.step, "time_unit": grid.unit, "uneven": grid.is_irregular}
    frame.attrs = {"notes": [*notes, *filter(None, [grid.note])]}
    frame.attrs |= {name: value for name, value in metadata.items() if value}
    return frame


def _build_time_series(table: pd.DataFrame, source_data: pd.DataFrame | pd.Series) -> TimeSeries:
    label = format_names(table.columns, 3) if table.shape[1] else "a frame"
    timestamps = get_timestamps(source_data)
    if timestamps is None or not table.size:
        raise InputError(f"{label} needs rows that are indexed by dates, durations or numbers")
    columns: list[Floats] = []
    for name, column in table.items():
        if column.dtype.kind not in "biuf":
            raise InputError(f"{name!r} holds {column.dtype}, and a signal must be numbers")
        columns.append(column.to_numpy(float, na_value=np.nan, copy=True))
    return TimeSeries(label, timestamps, columns, get_time_unit(source_data))


def get_timestamps(data: Any) -> pd.Index | None:
    """Return the index of pandas `data` if it holds dates, durations or numbers, else None."""
    if not isinstance(data, pd.Series | pd.DataFrame):
        return None
    index = data.index.to_timestamp() if isinstance(data.index, pd.PeriodIndex) else data.index
    return index if index.dtype.kind in "mMiuf" else None


def has_time_index(data: Any) -> bool:
    """Return whether `data` is indexed by time. Integers are row numbers unless named as time."""
    if (timestamps := get_timestamps(data)) is None:
        return False
    if (
        timestamps.dtype.kind in "mM"
        or is_time_name(timestamps.name)
        or parse_time_unit(timestamps.name)
    ):
        return True
    if timestamps.name is not None and "sample_time" in data.attrs:
        return True
    return (
        timestamps.dtype.kind == "f"
        and pd.Index(clamp_jitter(timestamps.to_numpy(float))).is_monotonic_increasing
    )


def get_time_unit(data: pd.DataFrame | pd.Series) -> str | None:
    if isinstance(data.index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        return "s"
    return parse_time_unit(data.index.name) or data.attrs.get("time_unit")
