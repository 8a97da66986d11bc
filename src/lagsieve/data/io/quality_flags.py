"""Masking of samples that a file flags as bad, by a quality column or a sentinel like -9999."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from lagsieve.data.io.table import Columns
from lagsieve.data.quoting import format_names, quote_cell
from lagsieve.data.time_units import normalize_name
from lagsieve.errors import Message, Option

_QUALITY_NAME = re.compile(r"(.*?) ?\b(quality( ?code)?|qual|qualität|status( ?code)?|flag|qc|q)")
_GOOD_QUALITY = r"(?i)good\b.*|good[A-Z_].*|ok|valid"
_BAD_QUALITY = r"(?i)bad.*|uncertain.*|questionable|suspect|invalid"
#: OPC quality codes from this value to 219 mean good quality.
_MIN_OPC_GOOD_CODE = 192
#: The distinct values that a signal needs before a sentinel can be distinguished from a step level.
_MIN_DISTINCT_COUNT = 10


def apply_quality_flags(columns: Columns) -> None:
    """Exclude each quality column, and set the samples that it does not flag as good to NaN."""
    column_masks = {name: _find_bad_rows(columns, name) for name in columns.headers}
    bad_masks = {name: bad_mask for name, bad_mask in column_masks.items() if bad_mask is not None}
    for name in bad_masks:
        columns.parse_errors.pop(name, None)
        columns.exclude_column(name, "it is a quality flag")
    for name, bad_mask in bad_masks.items():
        signals = _find_flagged_signals(columns, name, applies_to_all=len(bad_masks) == 1)
        for signal in signals:
            columns.cells[signal] = columns.cells[signal].astype(object).mask(bad_mask)
            if signal in columns.values:
                columns.values[signal] = columns.values[signal].mask(bad_mask)
        if signals and bad_mask.any():
            subject = quote_cell(signals[0]) if len(signals) == 1 else "every signal"
            columns.exclusion_reasons[name] += (
                f", which masks {subject} in {bad_mask.sum():,} row(s)"
            )


def _find_bad_rows(columns: Columns, name: str) -> pd.Series | None:
    """Return the mask of rows that column `name` flags as bad, or None if it is not a quality flag.

    The name is not sufficient: a product's quality or a machine's status is a signal.
    """
    if not (name_match := _QUALITY_NAME.fullmatch(normalize_name(columns.headers[name] or ""))):
        return None
    if name in columns.values:
        codes = columns.values[name]
        is_opc = (
            codes.dtype.kind == "f"
            and codes.eq(_MIN_OPC_GOOD_CODE).mean() > 0.5
            and codes.max() < 220
        )
        return codes < _MIN_OPC_GOOD_CODE if is_opc and name_match[2].startswith("qual") else None
    text = columns.cells[name].dropna().astype(str).str.strip()
    good_mask = text.str.fullmatch(_GOOD_QUALITY) | text.eq("")
    bad_mask = text.str.fullmatch(_BAD_QUALITY)
    if text.empty or not (
        (good_mask | bad_mask).all()
        or (name_match[2].startswith("qual") and good_mask.mean() > 0.5)
    ):
        return None
    return (~good_mask).reindex(columns.cells[name].index, fill_value=False)


def _find_flagged_signals(columns: Columns, name: str, applies_to_all: bool) -> list[str]:
    """Return the signals that the quality column `name` applies to.

    This is the signal that it is named after, if any. Otherwise it is every signal if
    `applies_to_all` and `name` has no other prefix than "data", or else the preceding signal.
    """
    names, signals = list(columns.headers), columns.numeric_names
    name_match = _QUALITY_NAME.fullmatch(normalize_name(columns.headers[name]))
    if stem := name_match and name_match[1]:
        matches = [
            s for s in signals if re.fullmatch(rf"{re.escape(stem)}( \w+)?", normalize_name(s))
        ]
        if matches:
            return sorted(matches, key=len)[:1]
        applies_to_all = applies_to_all and stem == "data"
    if applies_to_all:
        return signals
    return [s for s in signals if names.index(s) < names.index(name)][-1:]


def mask_sentinel_values(groups: list[dict[str, pd.Series]], notes: list[str]) -> None:
    """Replace sentinel values in `groups` with NaN, in place.

    A sentinel is an integer of at most -99 that is far below the range of several measured signals.
    Where it could be a valid measurement it is kept, with a note.
    """
    signals_by_minimum = defaultdict(list)
    for group in groups:
        for name, column in group.items():
            minimum = np.fmin.reduce(column.to_numpy(), initial=0)
            if (minimum) <= -99 and minimum % 1 == 0:
                signals_by_minimum[minimum].append((group, name))
    for sentinel, signals in signals_by_minimum.items():
        outlying_columns = [
            group[name] for group, name in signals if _is_far_below_range(group[name], sentinel)
        ]
        is_sentinel = (
            sum(_is_implausible_value(column, sentinel) for column in outlying_columns) > 1
        )
        masked_names, unmasked_names, masked_count = [], [], 0
        for group, name in signals:
            column = group[name]
            if is_sentinel and _is_implausible_value(column, sentinel):
                group[name] = column.mask(column == sentinel)
                masked_names.append(name)
                masked_count += column.eq(sentinel).sum()
            elif is_sentinel or _is_far_below_range(column, sentinel):
                unmasked_names.append(name)
        if masked_names:
            note = (
                f"{sentinel:g} denotes a missing sample in {format_names(masked_names, 3)} "
                f"({masked_count:,} cells)"
            )
            notes.append(Message(note, "; if it is valid, give ", Option("missing", "NA")))
        if unmasked_names:
            note = f"{sentinel:g} is kept as valid in {format_names(unmasked_names, 3)}"
            hint = ": if it denotes a missing sample, give "
            notes.append(Message(note, hint, Option("missing", int(sentinel))))


def _is_far_below_range(column: pd.Series, sentinel: float) -> bool:
    """Return whether `sentinel` is below the other values by more than their range."""
    valid_values = column[column > sentinel]
    return (
        valid_values.nunique() >= _MIN_DISTINCT_COUNT
        and valid_values.min() - sentinel > valid_values.max() - valid_values.min()
    )


def _is_implausible_value(column: pd.Series, sentinel: float) -> bool:
    """Return whether `column` is a measured signal that is nonnegative or far above `sentinel`.

    A piecewise constant command can step to any level, and a bipolar signal can be very negative.
    """
    valid_values = column[column > sentinel]
    is_measured = (
        valid_values.nunique() >= _MIN_DISTINCT_COUNT and valid_values.diff().ne(0).mean() > 0.5
    )
    return is_measured and (valid_values.min() >= 0 or _is_far_below_range(column, sentinel))
