"""Tables in long format, where a tag in each row identifies the signal of its value."""

import re
import unicodedata

import numpy as np
import pandas as pd

from lagsieve.data.io.cells import parse_binary_states, parse_values
from lagsieve.data.io.column_roles import IndexColumn
from lagsieve.data.io.table import Columns, ReadOptions, check_size
from lagsieve.data.quoting import quote_cell
from lagsieve.data.time_units import normalize_name
from lagsieve.errors import InputError

_TAG_NAME = re.compile(
    r"(tag|signal|variable|parameter|sensor|channel|point|item|field|metric|device|station|node"
    r"|location|entity|unit(?= ?(id|no)))( ?(name|id|no))?|name|id"
)
_VALUE_NAME = re.compile(r"(\w+ )?(value|val|reading|wert|messwert|valeur|valor)")


def split_by_tag(
    columns: Columns, index_column: IndexColumn | None, options: ReadOptions
) -> list[dict[str, pd.Series]]:
    """Return the signals of each tag, on that tag's rows, or [] if the format is not long."""
    if index_column is None or not index_column.is_time:
        return []
    if not (keys := _find_key_columns(columns, index_column.timestamps)):
        return []
    value_names = [
        n for n in columns.headers if n not in keys and _VALUE_NAME.fullmatch(normalize_name(n))
    ]
    sources = value_names or [name for name in columns.numeric_names if name not in keys]
    tags = _build_row_tags(columns, keys)
    if (untagged_mask := tags.isna() & index_column.timestamps.notna()).any():
        raise InputError(
            f"{columns.format_location(keys[0])} {untagged_mask.idxmax()} is empty: the row has no "
            "tag"
        )
    check_size(0, tags.nunique() * len(sources))
    groups = []
    for tag, rows in tags.groupby(tags, sort=False).indices.items():
        signals = {}
        for source in sources:
            name = f"{tag} {source}" if len(sources) > 1 else str(tag)
            if (values := _parse_tag_values(columns, source, rows, name, options)) is not None:
                signals[name] = values
        groups += [signals] * bool(signals)
    for name in [*keys, *columns.numeric_names]:
        columns.exclude_column(name, "it is a tag column" if name in keys else "it is metadata")
    for name in sources:
        columns.exclude_column(name, "its values are split by tag")
    counts = [f"{quote_cell(tag)} {count:,}" for tag, count in tags.value_counts().items()]
    listing = ", ".join(counts if len(counts) <= 6 else [*counts[:3], "...", *counts[-2:]])
    columns.notes.append(f"long format, with {len(counts)} tags and their row counts: {listing}")
    return groups or [{}]


def _parse_tag_values(
    columns: Columns, source: str, rows: np.ndarray, name: str, options: ReadOptions
) -> pd.Series | None:
    """Return one tag's `rows` of column `source` as numbers or binary states, or else None.

    Each tag is parsed separately, since one column can mix numbers, states and text.
    """
    if source in columns.values:
        values = columns.values[source].iloc[rows]
    else:
        cells = columns.cells[source].iloc[rows]
        values = parse_values(cells, columns.format_location(source), options, columns.decimal)
        values = parse_binary_states(cells, name, columns.notes) if values is None else values
    if values is None or values.dtype.kind != "f" or not values.count():
        columns.exclude_column(name, "it has no numbers")
        return None
    return values


def _build_row_tags(columns: Columns, keys: list[str]) -> pd.Series:
    """Return the tag of each row: its cells in the `keys` columns, joined by spaces."""
    key_labels = []
    for key in keys:
        cells = columns.values.get(key, columns.cells[key])
        labels, spellings = {}, dict[str, str]()
        # Tags are case-insensitive, and take their most frequent spelling.
        for cell in cells.value_counts().index:
            tag = " ".join(str(cell).split())
            labels[cell] = spellings.setdefault(unicodedata.normalize("NFKC", tag).casefold(), tag)
        if key in columns.values:  # a numeric name would be read as a column number
            labels = {cell: f"{key} {cell:.15g}" for cell in labels}
        key_labels.append(cells.map(labels).astype(object))
    return key_labels[0].str.cat(key_labels[1:], sep=" ") if len(key_labels) > 1 else key_labels[0]


def _find_key_columns(columns: Columns, timestamps: pd.Series) -> list[str]:
    """Greedily select the columns that split the rows into time series, tag-like names first."""
    integer_tag_names = [
        n
        for n, v in columns.values.items()
        if _TAG_NAME.fullmatch(normalize_name(n)) and not (v % 1).any()
    ]
    candidates = [
        name
        for name in columns.text_names + integer_tag_names
        if not _VALUE_NAME.fullmatch(normalize_name(name))
        if 2 * columns.cells[name].count() > len(timestamps)
        if 1 < columns.cells[name].nunique() <= len(timestamps) / 2
    ]
    candidates.sort(
        key=lambda name: (
            not _TAG_NAME.fullmatch(normalize_name(name)),
            -columns.cells[name].nunique(),
        )
    )
    keys: list[str] = []
    duplicate_count = initial_duplicate_count = (
        _count_duplicate_keys(timestamps, []) if candidates else 0
    )
    for name in candidates:
        remaining_count = _count_duplicate_keys(
            timestamps, [columns.cells[key] for key in [*keys, name]]
        )
        if duplicate_count - remaining_count > len(timestamps) / 20:
            keys, duplicate_count = [*keys, name], remaining_count
    if keys and duplicate_count <= initial_duplicate_count / 10:
        return keys
    return [name for name in candidates if _is_likely_tag_column(columns, name, timestamps)][:1]


def _count_duplicate_keys(timestamps: pd.Series, keys: list[pd.Series]) -> int:
    """Return the number of rows whose timestamp and `keys` duplicate an earlier row."""
    return int(pd.concat([timestamps, *keys], axis=1)[timestamps.notna()].duplicated().sum())


def _is_likely_tag_column(columns: Columns, key: str, timestamps: pd.Series) -> bool:
    """Return whether `key` contains tags with separate timestamps, rather than states."""
    name_matches = (
        _TAG_NAME.fullmatch(normalize_name(key)),
        any(_VALUE_NAME.fullmatch(normalize_name(n)) for n in columns.headers),
    )
    if all(name_matches):
        return True
    if key in columns.values:
        return False
    cells = columns.cells[key].dropna()
    change_mask = cells.ne(cells.shift()).iloc[1:]
    step_signs = np.sign(timestamps.loc[cells.index].diff().iloc[1:].to_numpy().astype(float))
    restart_mask = step_signs == -np.sign(np.nansum(step_signs))
    if restart_mask.any() and change_mask[restart_mask].all():  # the rows are grouped by tag
        return True
    is_interleaved = change_mask.mean() > (0.1 if any(name_matches) else 0.9)
    return (
        len(columns.numeric_names) == 1
        and is_interleaved
        and parse_binary_states(cells, key, []) is None
    )
