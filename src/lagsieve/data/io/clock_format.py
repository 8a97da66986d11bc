"""Detection of whether a time with two fields, such as 10:30, is hh:mm or mm:ss."""

import re

import pandas as pd

from lagsieve.data.io.table import Columns
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_units import format_duration, normalize_name
from lagsieve.errors import AmbiguousFileError, Message, Option

#: For each format, the pattern of a column name or unit that specifies it.
CLOCK_FORMATS = {
    "hh:mm": r"\b(hh?|hrs?|hours?|std) ?(mm?|mins?|minutes?)\b|\b(h|hrs?|hours?|of day|uhrzeit)$",
    "mm:ss": r"\b(mm?|mins?|minutes?) (ss?|se[ck]s?|seconds?)\b|\b(mmss|mins?|minutes?)$",
}
_HOUR = pd.Timedelta(hours=1)


def apply_clock_format(clock: pd.Series, columns: Columns, clock_format: str | None) -> pd.Series:
    """Return `clock`, which was parsed as hh:mm, in the specified or inferred `clock_format`."""
    cells = columns.cells[str(clock.name)][clock.notna()]
    if cells.dtype.kind != "O":
        return clock
    has_two_fields = cells.astype(str).str.fullmatch(r"\s*\d+:\d\d\s*")
    if not has_two_fields.any():
        return clock
    is_scaled = has_two_fields.reindex(clock.index, fill_value=False)
    candidates = {"hh:mm": clock, "mm:ss": clock.mask(is_scaled, clock / 60)}
    if clock_format is None and not has_two_fields.all():
        # Next to cells such as 1:00:00 or 00:05.5, the wrong format causes discontinuities.
        return min(
            candidates.values(), key=lambda c: c.dropna().diff().dt.total_seconds().abs().sum()
        )
    return candidates[clock_format or _infer_clock_format(clock.dropna(), columns)]


def _infer_clock_format(clock: pd.Series, columns: Columns) -> str:
    """Return the format that the header states, or else the one that the values indicate."""
    name = str(clock.name)
    header = normalize_name(f"{name} {columns.units.get(name, '')}")
    header_formats = [key for key, pattern in CLOCK_FORMATS.items() if re.search(pattern, header)]
    hours = clock / _HOUR
    steps = hours.diff().abs()
    if len(header_formats) == 1 or not steps.max() > 0:
        return header_formats[0] if header_formats else "hh:mm"
    step, minimum, maximum = steps[steps > 0].median(), hours.min(), hours.max()
    if maximum <= 24 and steps.max() > 0.7 * 24:  # wraps at midnight
        return "hh:mm"
    if maximum < 60 and steps.max() > 0.7 * 60:  # wraps at the full hour
        return "mm:ss"
    row = clock.index[1]
    cause = (
        f"{columns.format_location(name)} {row} is {quote_cell(columns.cells[name][row])}, which "
        f"can be hh:mm (a step of {format_duration(3600 * step, 's')}) or mm:ss "
        f"({format_duration(60 * step, 's')})"
    )
    if maximum > 24:  # not a time of day
        inferred_format, alternative_format = "mm:ss", "hh:mm"
    elif minimum >= 1 or maximum + step >= 23.99:  # elapsed time would start near 0
        inferred_format, alternative_format = "hh:mm", "mm:ss"
    else:
        raise AmbiguousFileError.from_choices(cause, "clock_format", *CLOCK_FORMATS)
    option = Option("clock_format", alternative_format)
    columns.notes.append(Message(f"{cause}: read as {inferred_format}; otherwise give ", option))
    return inferred_format
