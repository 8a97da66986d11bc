"""Parsing of a text column as dates or times of day."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from lagsieve.data.quoting import quote_cell
from lagsieve.errors import AmbiguousFileError

_CLOCK = r"\d{1,4}:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    rf"|\d\d?[- ]{_MONTH}[- ](\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}}"
)
_ZONE = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
_DURATION = rf"(\d+ days?,? )?{_CLOCK}"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? "
_ZONE_NAME = r"(?:[A-Z]{2,3}T|MES?Z)"
_DST_ZONE_NAME = r" (?:[A-Z]{1,2}DT|[CEMW]EST|[BI]ST|MESZ)\b"
DATE_OR_CLOCK = re.compile(
    rf"({_WEEKDAY})?(({_DATE})((T|,? +){_CLOCK}({_ZONE}| {_ZONE_NAME})?)?"
    rf"|{_MONTH} +\d\d? {_CLOCK}( {_ZONE_NAME}| UTC)? \d{{4}})|{_DURATION}",
    re.I,
)
_UTC_OFFSET_SUFFIX = rf":\d\d(\.\d+)?{_ZONE}$"

#: Regex substitutions that normalize uncommon timestamp formats.
_FORMAT_SUBSTITUTIONS = {
    r"(:\d\d),(\d)": r"\1.\2",
    r"(:\d\d:\d\d):(\d{3})$": r"\1.\2",
    r"^(\d{4})-?(\d\d)-?(\d\d)[T_ -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)([T_ ]\d+:)": r"\1-\2-\3\4",
    r"(\d)_(\d+:)": r"\1 \2",
    r"(\d \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",
    rf"(:\d\d(?:\.\d+)?(?: [AP]M)?) (?:{_ZONE_NAME}|UTC)\b": r"\1",
    rf"^{_WEEKDAY}": "",
    r"^([A-Z][a-z]{2}) +(\d\d?) (\S+:\S+) (\d{4})$": r"\2 \1 \4 \3",  # C's ctime
    r"^([A-Z][a-z]{2,8} \d{4})$": r"1 \1",
}


def parse_times(text: pd.Series, location: str, day_first: bool | None) -> pd.Series | None:
    """Parse `text` as dates or durations, with NaT for invalid cells. Return None if neither."""
    times = _detect_and_parse_times(text, location, day_first)
    if times is not None and re.search(rf" {_ZONE_NAME}\b", text.iloc[0]):
        # Zone abbreviations are ambiguous, so only the daylight saving hour is corrected.
        dst_mask = text.str.contains(_DST_ZONE_NAME)
        times = times if dst_mask.all() else times.mask(dst_mask, times - pd.Timedelta(hours=1))
    return times


def _detect_and_parse_times(
    text: pd.Series, location: str, day_first: bool | None
) -> pd.Series | None:
    """Detect the format from the first 20 cells and parse `text`, ignoring zone abbreviations."""
    dotted_pattern = r"^(\d\d?)\.(\d\d)\.(\d\d)$"
    if (
        re.match(dotted_pattern, text.iloc[0])
        and text.str.contains(r"\.(?:00|1[3-9]|[2-5]\d)\.").any()
    ):
        # The second field cannot be a month, so these are times of day.
        text = text.str.replace(dotted_pattern, r"\1:\2:\3", regex=True)
    for pattern, replacement in _FORMAT_SUBSTITUTIONS.items():
        if any(re.search(pattern, cell) for cell in text.iloc[:20]):
            text = text.str.replace(pattern, replacement, regex=True)
    examples = [cell for cell in text.iloc[:20] if DATE_OR_CLOCK.fullmatch(cell)]
    if 2 * len(examples) < min(len(text), 20):
        return None
    if re.fullmatch(_DURATION, examples[0], re.I):
        return _parse_durations(text)
    if re.match(r"\d{4}", examples[0]) and not examples[0].upper().endswith("M"):
        return _parse_with_format(text, "ISO8601")
    if not re.match(r"\d\d?[-/.]\d", examples[0]):
        return _parse_dates_like(text, examples[0], False)
    if day_first is not None:
        return _parse_dates_like(text, examples[0], day_first)
    return _parse_ambiguous_dates(text, examples[0], location)


def _parse_ambiguous_dates(text: pd.Series, example: str, location: str) -> pd.Series:
    """Parse dates such as 01/02/2024, inferring whether the day or the month is first.

    Prefer the order that parses more cells, then the one without month-long gaps between days.
    Otherwise raise `AmbiguousFileError`.
    """
    day_first_dates = _parse_dates_like(text, example, True)
    month_first_dates = _parse_dates_like(text, example, False)
    if day_first_dates.count() != month_first_dates.count():
        return max(day_first_dates, month_first_dates, key=pd.Series.count)
    # Dotted dates are day first.
    if day_first_dates.equals(month_first_dates) or re.match(r"\d+\.", example):
        return day_first_dates
    days = day_first_dates.dt.normalize()
    if days.nunique() == 1:  # a single day: use the time of day
        return day_first_dates - days
    spans = [dates.max() - dates.min() for dates in (day_first_dates, month_first_dates)]
    if 2 * days.nunique() < len(days) and min(spans) < max(spans) / 2:
        return day_first_dates if spans[0] < spans[1] else month_first_dates
    row = (day_first_dates != month_first_dates).idxmax()
    cause = f"{location} {row} is {quote_cell(text[row])}, whose day and month order is ambiguous"
    raise AmbiguousFileError.from_choices(cause, "day_first", True, False)


def _parse_dates_like(text: pd.Series, example: str, day_first: bool) -> pd.Series:
    """Parse dates in the format of `example`, with optional time, seconds and fractions."""
    if numeric_match := re.match(r"\d\d?([-/.])\d\d?[-/.](\d+)", example):
        year_format = "%Y" if len(numeric_match[2]) == 4 else "%y"
        date_format = numeric_match[1].join(
            ["%d", "%m", year_format] if day_first else ["%m", "%d", year_format]
        )
    else:
        with warnings.catch_warnings(action="ignore"):
            inferred_format = guess_datetime_format(re.split(r"(T|,? +)\d+:", example)[0])
        date_format = inferred_format or re.sub(r"\d+(.)\w+(.)\d+.*", r"%d\1%b\2%y", example)
    separator = match[1] if (match := re.search(r"(T|,? +)\d+:", example)) else " "
    hour_format, suffix = ("%I", " %p") if re.search("[AP]M", example, re.I) else ("%H", "")
    suffix += "%z" if re.search(_UTC_OFFSET_SUFFIX, example) else ""
    clock_formats = [
        f"{separator}{hour_format}:%M{seconds_format}{suffix}"
        for seconds_format in (":%S", ":%S.%f", "")
    ]
    dates = _parse_with_format(text, date_format + clock_formats[0])
    for clock_format in [*clock_formats[1:], ""]:
        dates = dates.fillna(_parse_with_format(text[dates.isna()], date_format + clock_format))
    return dates


def _parse_with_format(text: pd.Series, date_format: str) -> pd.Series:
    """Parse `text` with `date_format`. UTC offsets are applied, so a DST change is not a gap."""
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None)
    return dates.where(dates.between(pd.Timestamp.min, pd.Timestamp.max)).dt.as_unit("ns")


def _parse_durations(text: pd.Series) -> pd.Series:
    """Parse times of day and elapsed times: 10:30 as hh:mm, and 10:30.5 as mm:ss."""
    if text.iloc[0].upper().endswith("M"):
        date_prefix = "2000-01-01 "
        dates = _parse_dates_like(date_prefix + text, date_prefix + text.iloc[0], False)
        return dates - pd.Timestamp(date_prefix)
    text = text.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
    text = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    return pd.to_timedelta(text.where(text.str.fullmatch(_DURATION)), errors="coerce")


def has_time_zone(cells: pd.Series) -> bool:
    """Return whether the first date has a UTC offset or zone name, which parsing has handled."""
    first_cell = str(next(iter(cells.dropna()), ""))
    return bool(re.search(rf"{_UTC_OFFSET_SUFFIX}| {_ZONE_NAME}\b", first_cell.strip()))
