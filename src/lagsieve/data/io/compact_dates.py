"""Dates stored as integers, such as 20240131, and how to distinguish them from signals."""

import re

import numpy as np
import pandas as pd

from lagsieve.data.io.table import Columns
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_units import is_time_name, normalize_name, parse_time_unit
from lagsieve.errors import InputError, Message, Option
from lagsieve.runtime.arrays import Floats

#: The formats for each digit count, in order of preference. Each letter is a strftime field.
_FORMATS = {6: ["Ym", "ymd"], 7: ["Yj"], 8: ["Ymd"], 10: ["YmdH"], 12: ["YmdHM"], 14: ["YmdHMS"]}
#: The digit count, minimum and maximum of each field. Hour 24 is the end of the day.
_FIELDS = {
    "Y": (4, 1700, 2099),
    "y": (2, 0, 99),
    "m": (2, 1, 12),
    "d": (2, 1, 31),
    "j": (3, 1, 366),
    "H": (2, 0, 24),
    "M": (2, 0, 59),
    "S": (2, 0, 59),
}
_DATE_NAME = re.compile(
    r"\b(\w*(date|datum)|fecha|data|dato|дата|日期|日付|day|tag|jour|d[ií]a|doy|julian"
    r"|(year)?month|monat|mois|mes|ym|ymd\w*|(yy|jj|aa)+(mm|dd|jj)\w*)\b"
)
_COUNTER_NAME = re.compile(r"\b(count(er|s)?|total\w*|id|index|idx|no|nr|number|serial|sample)\b")
#: A rollover among fewer distinct values can be a coincidence.
_MIN_DISTINCT_COUNT = 8
#: Up to this fraction of invalid dates are typos. Above it, the column is a signal.
_MAX_INVALID_FRACTION = 0.02


def convert_compact_dates(columns: Columns, time_column: str | None) -> None:
    """Replace each column of compact dates with datetimes. `time_column` is the `time` option."""
    time_names = {
        name
        for name, column in columns.values.items()
        if column.dtype.kind == "M" or name == time_column or is_time_name(columns.headers[name])
    }
    first_varying_name = next((n for n, v in columns.values.items() if v.min() < v.max()), None)
    for name, column in list(columns.values.items()):
        if column.dtype.kind != "f":
            continue
        for fields in _find_formats(column):
            numbers = column.dropna()
            dates = _parse_dates(numbers.to_numpy(), fields)
            is_invalid = np.isnat(dates)
            if is_invalid.mean() > _MAX_INVALID_FRACTION:
                continue
            date_format = "".join(f"%{field}" for field in fields)
            is_date = _has_rollover(numbers.to_numpy()[~is_invalid], dates[~is_invalid], fields)
            if is_date and is_invalid.any():
                row = numbers.index[is_invalid.argmax()]
                raise InputError(
                    f"{columns.format_location(name)} {row} is '{numbers[row]:.0f}', which is not "
                    f"a valid date in the format {date_format} of the other rows"
                )
            if not is_date and not is_invalid.any():
                is_date = _is_likely_date(
                    numbers, fields, time_column, time_names, name == first_varying_name
                )
            if is_date:
                date_column = pd.Series(dates, numbers.index, name=name).dt.as_unit("ns")
                columns.values[name] = date_column.reindex(column.index)
                if name not in time_names:
                    note = f"{quote_cell(name)} contains dates in the format {date_format}; "
                    option = Option("time", None)
                    columns.notes.append(Message(note, option, " reads it as a signal"))
                break


def _find_formats(column: pd.Series) -> list[str]:
    """Return the formats that have the digit count of the column's first integers."""
    head = column.iloc[:100].dropna().to_numpy()
    if not head.size or (head % 1).any():
        return []
    return _FORMATS.get(len(f"{np.sort(head)[len(head) // 2]:.0f}"), [])


def _parse_dates(numbers: Floats, fields: str) -> np.ndarray:
    """Return `numbers` as datetime64 values, with NaT for each invalid date."""
    is_valid = (numbers % 1 == 0) & (numbers > 0) & (numbers < 1e14)
    remainder, components = np.where(is_valid, numbers, 0).astype(np.int64), {}
    for field in reversed(fields):
        digit_count, minimum, maximum = _FIELDS[field]
        remainder, components[field] = np.divmod(remainder, 10**digit_count)
        is_valid &= (minimum <= components[field]) & (components[field] <= maximum)
    # As in strptime, the two-digit years are 1969 to 2068.
    years = components["Y"] if "Y" in components else 1969 + (components["y"] - 69) % 100
    periods = (years - 1970).astype("M8[Y]")
    if "m" in components:
        periods = periods + (components["m"] - 1).astype("m8[M]")
    days = periods + np.asarray(components.get("d", components.get("j", 1)) - 1).astype("m8[D]")
    is_valid &= (remainder == 0) & (days.astype(periods.dtype) == periods)
    seconds = 3600 * components.get("H", 0) + 60 * components.get("M", 0) + components.get("S", 0)
    return np.where(is_valid, days + np.asarray(seconds).astype("m8[s]"), np.datetime64("NaT", "s"))


def _is_mostly_monotonic(values: np.ndarray) -> bool:
    """Return whether the values change, and at least 90% of the changes have one direction."""
    increase_count = np.sum(values[1:] > values[:-1])
    decrease_count = np.sum(values[1:] < values[:-1])
    change_count = increase_count + decrease_count
    return bool(change_count and min(increase_count, decrease_count) <= (change_count) / 10)


def _has_rollover(numbers: Floats, dates: np.ndarray, fields: str) -> bool:
    """Return whether ordered numbers skip the invalid dates, as from 20240131 to 20240201."""
    distinct_numbers = np.unique(numbers)
    if len(distinct_numbers) < _MIN_DISTINCT_COUNT or not np.ptp(np.diff(distinct_numbers)):
        return False
    moduli = 10 ** np.cumsum([_FIELDS[field][0] for field in fields[:0:-1]])
    return _is_mostly_monotonic(dates) and any(
        (np.diff(distinct_numbers % m) < 0).any() for m in moduli
    )


def _is_likely_date(
    numbers: pd.Series, fields: str, time_column: str | None, time_names: set[str], is_first: bool
) -> bool:
    """Decide from name and position whether valid dates without a rollover are dates.

    A counter can have the same values, and is more likely to if the format has few digits.
    """
    name, has_full_date = str(numbers.name), fields.startswith("Ymd")
    if parse_time_unit(name) not in (None, "day"):
        return False
    if has_full_date and name in time_names:
        return True
    if _COUNTER_NAME.search(normalize_name(name)) and name != time_column:
        return False
    is_ordered = _is_mostly_monotonic(numbers.to_numpy())
    if _DATE_NAME.search(normalize_name(name)):
        return is_ordered or (has_full_date and numbers.nunique() == 1)
    if time_names - {time_column} or time_column not in (None, name) or not is_ordered:
        return False
    if has_full_date:
        return True
    return fields != "ymd" and is_first and numbers.diff().abs().median() == 1
