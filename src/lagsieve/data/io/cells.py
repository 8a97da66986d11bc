"""Conversion of a column of cells to numbers, in locale-specific and spreadsheet formats."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from lagsieve.data.io.dates import DATE_OR_CLOCK, parse_times
from lagsieve.data.io.table import ReadOptions
from lagsieve.data.quoting import quote_cell
from lagsieve.errors import AmbiguousFileError, InputError, Message, Option

MISSING_TOKENS = frozenset(
    ["", "NA", "na", "N/A", "n/a", "#N/A", "#NV", "<NA>", "NaN", "nan", "-nan", "NAN", "NaT"]
) | {"NULL", "null", "None", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"}
UNIT_PATTERN = (
    r"[mkMµμunhcd]?(s|m|g|l|L|V|A|W|Wh|N|Nm|Pa[ag]?|Hz|J|K|bar[ag]?|rad|[oO]hm|Ω|mol)"
    r"|(?i:met(er|re)s?|lit(er|re)s?|ft|in|lbf?|gal|bbl|[gl]p[mh]|s?cfm|sccm|slpm|atm|torr|psi[ag]?)"
    r"|(?i:(mm|cm|in) ?(Hg|H2O|WC)|celsius|kelvin|percent|sec(ond)?s?|min|hr?|deg ?[CF]?|C|F)"
    r"|(?i:rpm|pp[mb]|pH|dB|NTU|cP|volts?|amps?|counts?)"
)
#: Up to this fraction of numbers, a column is text and not a signal with invalid cells.
_MIN_NUMERIC_FRACTION = 0.05
#: Below this fraction of nonempty cells, a column is text unless most of those are values.
_SPARSE_FRACTION = 0.1
#: The error codes that spreadsheets, C libraries and process historians write for a missing value.
_ERROR_CODE = (
    r"(?i)#[\w/]+[!?]|#(n/[adb]|nv)|#{3,}|err:\d+|[-+]?nan(\(\w*\))?|-?1\.#(ind|[qs]nan)0*"
    r"|[-\u2013\u2014?]+|n\.?/?a\.?|null|none|missing|no ?(data|value|result|sample)|invalid"
    r"|bad([ _]?(input|data|value|quality))?|i/o timeout|(comm|calc) ?fail(ed|ure)?|not connect"
    r"|shutdown|intf shut|pt created|scan off|out of serv(ice)?|(over|under) ?range"
)
#: Pairs of binary state labels, as the label for 1 and the label for 0.
_STATE_WORDS = (
    "true/false on/off yes/no running/stopped run/stop started/stopped start/stop open/closed "
    "opened/closed open/close high/low active/inactive enabled/disabled auto/manual wahr/falsch "
    "ein/aus an/aus auf/zu ja/nein vrai/faux marche/arrêt oui/non"
)
_STATE_PAIRS = [pair.split("/") for pair in _STATE_WORDS.split()]
_NUMBER = re.compile(
    r"[-+\u2212]?(([.,]\d+|\d+([.,'\u00a0\u202f]\d+)*[.]?)([ed][-+\u2212]?\d+)?|inf|infinity)", re.I
)
AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is either 1.234 or 1234
_FLOAT_LITERAL = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)"
_OPPOSITE_SEPARATOR = {".": ",", ",": "."}


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, date or time in any supported format."""
    return bool(_NUMBER.fullmatch(cell) or DATE_OR_CLOCK.fullmatch(cell))


def detect_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the most frequent decimal separator among the unambiguous numbers, or None."""
    separators = [
        match[1]
        for cell in cells
        if _NUMBER.fullmatch(cell)
        and not re.fullmatch(AMBIGUOUS_NUMBER, cell)
        and (match := re.search(r"([.,])[^.,]*$", cell))
        and cell.count(match[1]) == 1
    ]
    return max(".,", key=separators.count) if separators else None


def infer_decimal_from_grouping(text: pd.Series) -> str | None:
    """Return the decimal separator if the separator in `text` groups thousands, or else None.

    A writer that keeps the trailing zero of the decimal 1.010 would not write 980 without decimals.
    """
    separated_cells = text[text.str.contains("[.,]")]
    if (
        separated_cells.empty
        or not separated_cells.str.fullmatch(AMBIGUOUS_NUMBER).all()
        or not separated_cells.str.endswith("0").any()
    ):
        return None
    three_digit_mask = text.str.fullmatch(r"-?[1-9]\d\d")
    return _OPPOSITE_SEPARATOR[separated_cells.iloc[0][-4]] if three_digit_mask.any() else None


def parse_values(
    cells: pd.Series, location: str, options: ReadOptions, detected_decimal: str | None
) -> pd.Series | None:
    """Convert `cells` to finite numbers or to times. Return None for a text column.

    An invalid or infinite cell raises an `InputError` that starts with `location`.
    `detected_decimal` is the decimal separator of the file's first rows.
    """
    if cells.dtype.kind in "mM":
        return cells
    numbers, text = _split_numbers_and_text(cells)
    text = text[~text.isin(options.missing)] if options.missing else text
    if not text.empty:
        times = (
            parse_times(text, location, options.day_first) if numbers.count() < len(text) else None
        )
        parsed_values = times
        if parsed_values is None:
            decimal = options.decimal or detected_decimal or _detect_column_decimal(text, numbers)
            parsed_values = _parse_numbers(text, location, decimal)
        invalid_cells = text[parsed_values.isna()]
        error_codes = [cell for cell in invalid_cells.unique() if re.fullmatch(_ERROR_CODE, cell)]
        invalid_cells = invalid_cells[~invalid_cells.isin(error_codes)]
        value_count = numbers.count() + parsed_values.count()
        nonempty_count = value_count + len(invalid_cells)
        is_sparse = nonempty_count < _SPARSE_FRACTION * len(cells)
        min_value_fraction = 0.5 if is_sparse else _MIN_NUMERIC_FRACTION
        if nonempty_count and value_count <= nonempty_count * min_value_fraction:
            return None
        if not invalid_cells.empty:
            row = invalid_cells.index[0]
            expected_type = "a number" if times is None else "a valid date or time"
            hint = Message(" (if it denotes a missing sample, give ", Option("missing", ...), ")")
            message = f"{location} {row} is {quote_cell(text[row])}, which is not {expected_type}"
            raise InputError(message, hint if times is None else "")
        if times is not None:
            return times.reindex(cells.index)
        numbers = numbers.fillna(parsed_values)
    sentinels = [
        float(token) for token in options.missing or () if re.fullmatch(_FLOAT_LITERAL, token)
    ]
    if sentinels:
        numbers = numbers.mask(numbers.isin(sentinels))
    if (infinite_mask := np.isinf(numbers.to_numpy())).any():
        raise InputError(f"{location} {numbers.index[infinite_mask.argmax()]} is infinite")
    return numbers


def parse_binary_states(
    cells: pd.Series, name: str, notes: list[str], is_required: bool = False
) -> pd.Series | None:
    """Convert a column of two labels to 1 and 0, and add a note. Return None for other columns.

    The labels must be a known pair such as on/off, unless `is_required`, which accepts any two.
    """
    if len(distinct_cells := cells.dropna().unique()) > 20:
        return None
    labels = {cell: label for cell in distinct_cells if (label := str(cell).strip())}
    labels = {cell: label for cell, label in labels.items() if not re.fullmatch(_ERROR_CODE, label)}
    spellings = {label.lower(): label for label in labels.values()}
    pair = next((pair for pair in _STATE_PAIRS if spellings.keys() <= set(pair)), None)
    # A single label is probably not a state.
    if len(spellings) < 2 and pair not in _STATE_PAIRS[:2]:
        pair = pair if is_required else None
    if pair is None and is_required and len(spellings) == 2:
        pair = sorted(spellings, reverse=True)
    if pair is None or not spellings:
        return None
    true_label, false_label = (quote_cell(spellings.get(label, label)) for label in pair)
    notes.append(f"in {quote_cell(name)}, {true_label} is 1 and {false_label} is 0")
    states = {cell: float(label.lower() == pair[0]) for cell, label in labels.items()}
    return cells.astype(object).map(states).astype(float).rename(name)


def build_ambiguous_decimal_error(location: str, cell: str) -> InputError:
    cause = f"{location} is {quote_cell(cell)}, whose decimal separator is ambiguous"
    return AmbiguousFileError.from_choices(cause, "decimal", ",", ".")


def _split_numbers_and_text(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the numeric cells, and the other nonmissing cells as stripped text."""
    if cells.dtype.kind in "biuf":
        return cells.astype(float), cells[:0]
    numbers = pd.Series(np.nan, cells.index)
    if cells.dtype == object:
        numbers = cells.where(cells.map(type).isin([float])).astype(float)
    text = cells[numbers.isna()].dropna().astype(str).str.strip()
    return numbers, text[~text.isin(MISSING_TOKENS)]


def _detect_column_decimal(text: pd.Series, numbers: pd.Series) -> str | None:
    """Return the decimal separator that a column's `text` and `numbers` indicate, or None."""
    sampled_text = text.drop_duplicates().head(1000)
    sampled_cells = pd.Series(
        [*sampled_text, *(f"{number:.15g}" for number in numbers.dropna().head(1000))]
    )
    return detect_decimal_separator(sampled_text) or infer_decimal_from_grouping(sampled_cells)


def _parse_numbers(text: pd.Series, location: str, known_decimal: str | None) -> pd.Series:
    """Parse `text` as floats, without unit suffixes and digit grouping. Invalid cells are NaN."""
    if unit_match := re.fullmatch(rf".*\d(\s?(%|°[CF]?)|\s({UNIT_PATTERN})(/\w+)?)", text.iloc[0]):
        text = text.str.removesuffix(unit_match[1])  # such as 12.5% from a spreadsheet
    text = text.str.replace("\u2212", "-").str.replace(r"(\d)[dD]([-+]?\d)", r"\1e\2", regex=True)
    decimal = known_decimal or "."
    grouping_pattern = f"[{_OPPOSITE_SEPARATOR[decimal]}' \u00a0\u202f]"
    grouped_mask = text.str.fullmatch(
        rf"[-+]?[1-9]\d{{0,2}}({grouping_pattern}\d{{3}})+([{decimal}]\d*)?"
    )
    if (
        not known_decimal
        and grouped_mask.any()
        and text[grouped_mask].str.fullmatch(AMBIGUOUS_NUMBER).all()
    ):
        raise build_ambiguous_decimal_error(
            f"{location} {grouped_mask.idxmax()}", text[grouped_mask.idxmax()]
        )
    text = text.mask(grouped_mask, text[grouped_mask].str.replace(grouping_pattern, "", regex=True))
    if decimal == ",":
        text = text.str.replace(".", "?").str.replace(",", ".")
    valid_mask = text.str.fullmatch(_FLOAT_LITERAL)
    return pd.Series(np.asarray(text.where(valid_mask, "nan"), object).astype(float), text.index)
