"""Timestamps that are split across columns or encoded as numbers."""

import re

import numpy as np
import pandas as pd

from lagsieve.data.io.clock_format import apply_clock_format
from lagsieve.data.io.compact_dates import convert_compact_dates
from lagsieve.data.io.dates import has_time_zone
from lagsieve.data.io.table import Columns, ReadOptions
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_units import is_time_name, normalize_name, parse_time_unit
from lagsieve.errors import InputError, Option

_COMPONENT_PATTERNS = {
    "year": "year|yr|yyyy|jahr",
    "month": "month|mon?|mm|monat",
    "day": "day|dy|dd|tag",
    "hour": "hour|hr|hh|stunde|hora|heure|uur",
    "minute": "minute|min?|mn",
    "second": "second|sec|ss|sekunde",
}
#: The epoch of spreadsheet serial dates, and the serial day numbers of the years 1970 to 2064.
_SPREADSHEET_EPOCH, _SERIAL_DAY_RANGE = pd.Timestamp("1899-12-30"), (25_569, 60_000)


def assemble_timestamps(columns: Columns, time_column: str | None) -> None:
    """Decode numeric dates and times of day in place, and combine a date with its time of day.

    `time_column` is the column that the `time` option specifies, if any.
    """
    _combine_date_components(columns)
    convert_compact_dates(columns, time_column)
    for name, column in list(columns.values.items()):
        is_time_column = name == time_column or is_time_name(columns.headers[name])
        if is_time_column and column.dtype.kind == "f" and not parse_time_unit(name):
            columns.values[name] = _decode_numeric_time(column, columns.notes)
    values = columns.values
    date_name, clock_name = (
        next((n for n in values if values[n].dtype.kind == k), None) for k in "Mm"
    )
    if not date_name or not (days := values[date_name].dropna()).equals(days.dt.normalize()):
        return
    if not clock_name and not days.is_unique:
        clock_name = _convert_hour_column(columns)
    if clock_name:
        values[clock_name] = (values[date_name] + values[clock_name]).rename(clock_name)
        columns.exclude_column(date_name, f"it is merged into {quote_cell(clock_name)}")


def _find_component_column(columns: Columns, pattern: str) -> str | None:
    """Return the first numeric column whose name matches `pattern`."""
    numeric_names = (name for name, column in columns.values.items() if column.dtype.kind == "f")
    return next(
        (name for name in numeric_names if re.fullmatch(pattern, normalize_name(name))), None
    )


def _convert_hour_column(columns: Columns) -> str | None:
    """Convert a column of hours, with any minutes and seconds, to durations. Return its name."""
    hour_pattern = f"{_COMPONENT_PATTERNS['hour']}|hhmm(ss)?|uhrzeit"
    if not (name := _find_component_column(columns, hour_pattern)):
        return None
    hours = columns.values[name]
    if hours.dropna().between(0, 24).all():
        seconds = 3600 * hours
        for pattern, scale in (
            (f"{_COMPONENT_PATTERNS['minute']}|mm", 60),
            (_COMPONENT_PATTERNS["second"], 1),
        ):
            component_name = _find_component_column(columns, pattern)
            if not component_name or not columns.values[component_name].between(0, 60).all():
                break
            seconds = seconds + scale * columns.values[component_name]
            columns.exclude_column(component_name, f"it is merged into {quote_cell(name)}")
        columns.values[name] = pd.to_timedelta(seconds, unit="s")
    elif (clock := _parse_compact_clock(hours, hours.dropna())) is not None:
        columns.values[name] = clock
    else:
        return None
    return name


def _combine_date_components(columns: Columns) -> None:
    """Combine columns of year, month, day and so on into dates, up to the first absent one."""
    names: dict[str, str] = {}
    for component, pattern in _COMPONENT_PATTERNS.items():
        if not (column_name := _find_component_column(columns, pattern)):
            break
        names[component] = column_name
    if len(names) < 2 or any(v.dtype.kind == "M" for v in columns.values.values()):
        return
    components = pd.DataFrame(
        {"day": 1} | {component: columns.values[name] for component, name in names.items()}
    )
    complete_rows = components.dropna()
    dates = pd.to_datetime(complete_rows, errors="coerce")
    if dates.hasnans or complete_rows.empty:
        return
    year_name, *merged_names = names.values()
    columns.values[year_name] = dates.reindex(components.index).rename(year_name)
    for name in merged_names:
        columns.exclude_column(name, f"it is merged into {quote_cell(year_name)}")


def _decode_numeric_time(column: pd.Series, notes: list[str]) -> pd.Series:
    """Decode spreadsheet serial dates or hhmmss times. Return any other `column` unchanged."""
    valid_values = column.dropna()
    steps = np.abs(np.diff(valid_values.iloc[:1000]))
    step = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    if (
        step
        and _SERIAL_DAY_RANGE[0] <= valid_values.min()
        and valid_values.max() < _SERIAL_DAY_RANGE[1]
    ):
        # A serial date's step is not a round number, but converts to a whole number of seconds.
        seconds = step * 86400
        is_nonround_step = abs(float(f"{step:.3g}") - step) > 1e-6 * step and step < 1
        if "date" in normalize_name(column.name) or (
            is_nonround_step and abs(seconds - round(seconds)) < 0.02 < seconds
        ):
            notes.append(f"{quote_cell(column.name)} contains spreadsheet serial dates")
            resolution = "s" if seconds > 0.9 else "ms"
            return _SPREADSHEET_EPOCH + pd.to_timedelta(column, unit="D").dt.round(resolution)
    if (clock := _parse_compact_clock(column, valid_values)) is not None:
        notes.append(f"{quote_cell(column.name)} is a time of day without colons")
        return clock
    return column


def _parse_compact_clock(column: pd.Series, valid_values: pd.Series) -> pd.Series | None:
    """Parse numbers such as 235950 or 2350 as times of day if that makes the steps more uniform."""
    if (
        valid_values.min() < 0
        or valid_values.max() > 240_000
        or (valid_values.iloc[:100] % 1).any()
    ):
        return None
    hhmmss = column * 100 if valid_values.max() <= 2400 else column
    hours, minutes, seconds = hhmmss // 10_000, hhmmss // 100 % 100, hhmmss % 100
    if minutes.max() >= 60 or seconds.max() >= 60:
        return None
    total_seconds = 3600 * hours + 60 * minutes + seconds
    irregular_step_counts = [
        len(s) - s.value_counts().max()
        for s in (total_seconds.diff().dropna(), hhmmss.diff().dropna())
    ]
    # A single irregular step can be a gap in the data.
    min_difference = 1 if valid_values.min() >= 10_000 else 2
    is_clock = irregular_step_counts[1] - irregular_step_counts[0] >= (min_difference)
    return pd.to_timedelta(total_seconds, unit="s") if is_clock else None


def normalize_timestamps(
    timestamps: pd.Series, columns: Columns, options: ReadOptions
) -> pd.Series:
    """Unwrap times of day at midnight, and convert naive dates in `options.time_zone` to UTC."""
    if timestamps.dtype.kind == "m":
        return _unwrap_clock(apply_clock_format(timestamps, columns, options.clock_format))
    zone = options.time_zone
    if (
        zone is None
        or timestamps.dtype.kind != "M"
        or has_time_zone(columns.cells[str(timestamps.name)])
    ):
        return timestamps
    try:
        direction = 1 if timestamps.dropna().iloc[0] <= timestamps.dropna().iloc[-1] else -1
        local_times = timestamps.dropna().iloc[::direction].dt.tz_localize(zone, ambiguous="infer")
    except KeyError:
        message = " is not a known time zone, such as 'Europe/Berlin'"
        raise InputError(Option("time_zone", zone), message) from None
    except Exception as error:  # its type depends on the version of pandas
        raise InputError(f"the dates are not all local times of {zone!r}: {error}") from None
    columns.notes.append(f"converted the dates from {quote_cell(zone)} to UTC")
    return local_times.dt.tz_convert(None).reindex(timestamps.index)


def _unwrap_clock(clock: pd.Series) -> pd.Series:
    """Unwrap times of day at each midnight, or mm:ss times at each full hour."""
    period = pd.Timedelta(hours=1 if clock.max() < pd.Timedelta(hours=1) else 24)
    if clock.max() >= period:
        return clock
    steps = (clock.ffill().diff() / period).fillna(0)
    direction = np.sign(np.sign(steps).sum())
    # A step of nearly a whole period is jitter that crosses midnight backward.
    wraps = (direction * steps < -0.7).astype(int) - (direction * steps > 0.999)
    return clock + period * direction * wraps.cumsum()
