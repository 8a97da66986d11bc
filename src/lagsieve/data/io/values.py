"""Conversion of a `RawTable` to named columns of numbers and dates."""

from contextlib import suppress

import pandas as pd

from lagsieve.data.categories import Levels
from lagsieve.data.io.cells import parse_binary_states, parse_values
from lagsieve.data.io.columns import find_columns
from lagsieve.data.io.dates import DATE_OR_CLOCK
from lagsieve.data.io.table import TEXT_COLUMN_REASON, Columns, RawTable, ReadOptions
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_units import is_time_name
from lagsieve.errors import InputError, Message

_EMPTY_COLUMN_REASON = "it is empty"


def parse_columns(table: RawTable, options: ReadOptions) -> Columns:
    """Convert each column of `table` to numbers or times, or exclude it.

    An invalid cell raises `InputError` in the first column or a time column. For other columns, the
    error is stored in `parse_errors`.
    """
    headers = _build_unique_names(table)
    columns = Columns(headers, table.row_noun, table.notes, table.constants, table.decimal)
    columns.cells = dict(zip(headers, table.columns, strict=True))
    columns.units = dict(zip(headers, table.units, strict=False))
    for row in table.alias_rows:
        columns.aliases |= {a: n for a, n in zip(row, headers, strict=False) if row.count(a) == 1}
    missing_cell_columns = []
    for index, (name, cells) in enumerate(columns.cells.items()):
        try:
            values = parse_values(cells, columns.format_location(name), options, table.decimal)
        except InputError as error:
            starts_with_date = DATE_OR_CLOCK.fullmatch(str(cells.iloc[0]))
            if not index or starts_with_date or is_time_name(headers[name]):
                raise
            columns.parse_errors[name] = error
            continue
        _store_column(columns, name, values, options)
        if name in columns.values and cells.dtype.kind not in "biufmM":
            missing_cell_columns.append(
                cells[columns.values[name].isna()].dropna().astype(str).str.strip()
            )
    if missing_count := sum(tokens.ne("").sum() for tokens in missing_cell_columns):
        example = next(token for tokens in missing_cell_columns for token in tokens if token)
        columns.notes.append(
            f"{missing_count:,} cell(s) such as {quote_cell(example)} are missing samples"
        )
    for name, header in reversed(list(headers.items())):
        if header or columns.exclusion_reasons.get(name) != _EMPTY_COLUMN_REASON:
            break
        del headers[name], columns.exclusion_reasons[name]  # caused by a trailing separator
    for name, value in table.constants.items():
        columns.exclude_column(name, f"it is the scalar {value:g}")
    return columns


def _store_column(
    columns: Columns, name: str, values: pd.Series | None, options: ReadOptions
) -> None:
    """Store the parsed `values` as a column or a constant, or record why they are excluded."""
    if values is None and options.time == "auto" and is_time_name(columns.headers[name]):
        columns.exclude_column(
            name, "its time format is not recognized, so gaps cannot be detected"
        )
    elif values is None:
        columns.exclude_column(name, TEXT_COLUMN_REASON)
    elif (value_count := values.count()) == 0:
        columns.exclude_column(
            name, "it has no value" if columns.cells[name].count() else _EMPTY_COLUMN_REASON
        )
    elif value_count == 1 and len(values) > 2 and values.dtype.kind == "f":
        columns.constants[name] = float(values.max())
    else:
        columns.values[name] = values.rename(name)


def _build_unique_names(table: RawTable) -> dict[str, str | None]:
    """Map a unique name for each column to its header text, or to None if there is no header."""
    headers: dict[str, str | None] = {}
    for number in range(1, len(table.columns) + 1):
        header = " ".join(table.names[number - 1].split()) if number <= len(table.names) else ""
        name = header or f"col{number}"
        while name in headers:
            name += f"_{number}"
        if header and name != header:
            table.notes.append(
                f"column {number} has a duplicate name: renamed to {quote_cell(name)}"
            )
        headers[name] = header if table.names else None
    return headers


def convert_text_columns(columns: Columns, options: ReadOptions) -> None:
    """Convert columns of two labels, such as Running and Stopped, to 1 and 0.

    With `options.keep_text`, encode the other text columns with `Levels.to_signal`.
    """
    required_names = _find_required_columns(columns, options, include_globs=False)
    for name in columns.text_names:
        states = parse_binary_states(
            columns.cells[name], name, columns.notes, name in required_names
        )
        if states is not None:
            columns.values[name] = states
            del columns.exclusion_reasons[name]
        elif options.keep_text:
            _encode_labels(columns, name)
    columns.values = {n: columns.values[n] for n in columns.headers if n in columns.values}


def _encode_labels(columns: Columns, name: str) -> None:
    """Make the text column `name` a signal. An empty cell is a level, unless its row is empty."""
    cells = columns.cells[name].astype("string").str.strip().replace("", None)
    levels = Levels.collect(cells)
    signal = pd.Series(levels.to_signal(cells), cells.index, name=name)
    nonempty_mask = pd.concat([cells, *columns.values.values()], axis=1).notna().any(axis=1)
    columns.values[name] = signal.where(nonempty_mask)
    columns.labels[name] = levels.labels.dropna().tolist()
    columns.notes.append(
        f"{quote_cell(name)} is categorical, with {len(columns.labels[name]):,} labels"
    )
    del columns.exclusion_reasons[name]


def resolve_parse_errors(columns: Columns, options: ReadOptions) -> None:
    """Raise the parse error of any required column, and exclude the other columns that have one.

    If `options.needed` is None, every column is required.
    """
    for name, error in columns.parse_errors.items():
        if options.needed is None or name in _find_required_columns(
            columns, options, include_globs=True
        ):
            raise error
        location, *remaining_fragments = error.message.fragments
        reason = Message(
            str(location).removeprefix(f"column {quote_cell(name)} at "), *remaining_fragments
        )
        columns.exclude_column(name, reason)


def _find_required_columns(columns: Columns, options: ReadOptions, include_globs: bool) -> set[str]:
    """Return the columns in `options.needed`, skipping `*` patterns unless `include_globs`."""
    required_names: set[str] = set()
    for pattern in options.needed or ():
        with suppress(InputError):  # the caller reports unknown columns
            if include_globs or "*" not in str(pattern):
                required_names.update(find_columns(list(columns.headers), pattern, columns.aliases))
    return required_names
