"""Detection of the header and data rows among a table's titles, comments, units and footer."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, pairwise
from statistics import mode

import pandas as pd

from lagsieve.data.io.cells import MISSING_TOKENS, UNIT_PATTERN, is_value
from lagsieve.data.io.table import check_size
from lagsieve.data.quoting import quote_cell
from lagsieve.errors import InputError, Option

#: The data must begin within this many lines.
HEAD_ROW_COUNT = 400
#: `#N/A` and `#DIV/0!` are cells, not comments.
COMMENT_PREFIX = r"(?:#(?!N/A|NV\b|[A-Z/0]+[!?])|%|//|```)"
_COMMENT = re.compile(COMMENT_PREFIX)
_UNIT = re.compile(rf"[(\[].*[)\]]|[^#]*[/%°].*|-*|units?|TS|RN|{UNIT_PATTERN}")
_SUMMARY = re.compile(
    r"((grand )?totals?|sum(me)?|mean|average|avg|median|min(imum)?|max(imum)?|std ?(dev)?):?", re.I
)
#: The maximum numbers of numeric metadata rows above the header, and of footer rows.
_MAX_METADATA_ROWS, _MAX_FOOTER_ROWS = 2, 12

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """The column names, units and first data row of a table."""

    names: Row  # empty if there is no header
    data_start: int  # zero-based index of the first data row
    notes: list[str]
    units: Row = field(default_factory=list)
    alias_rows: list[Row] = field(default_factory=list)


def find_layout(rows: list[Row], header: int | None, is_space_separated: bool = False) -> Layout:
    """Locate the header and the data in `rows`. `header` is the user's one-based header line."""
    data_rows = list(islice(filter(has_value, reversed(rows)), 50))[::-1]
    if not data_rows:
        suffix = f" in the first {HEAD_ROW_COUNT:,} lines" if len(rows) == HEAD_ROW_COUNT else ""
        raise InputError(f"there are no rows of numbers{suffix}")
    check_size(0, max(map(len, data_rows)))
    value_columns, column_count = _find_value_columns(data_rows), mode(map(len, data_rows))
    if header is not None and not 0 < header < len(rows):
        raise InputError(Option("header", header), " is not the number of a line above the data")
    data_start = _find_first_data_row(rows, value_columns, column_count, header or 0)
    preamble = {
        i: _parse_header_cells(rows[i], column_count, is_space_separated)
        for i in range(data_start)
        if any(rows[i])
    }
    header_index = header - 1 if header else _find_header_row(rows, preamble, value_columns)
    notes = []
    if title_indices := [i for i in preamble if header_index is None or i < header_index]:
        first_title = quote_cell(" ".join(filter(None, rows[title_indices[0]])))
        notes.append(f"skipped {len(title_indices)} line(s) above the table, from {first_title}")
    if header_index is None:
        return Layout([], data_start, notes)
    for i in preamble:
        if i > header_index:
            label = "units" if _is_units_row(rows[i]) else f"skipped line {i + 1}"
            notes.append(f"{label}: {quote_cell(', '.join(rows[i]))}")
    units = next((preamble[i] for i in preamble if i > header_index and _is_units_row(rows[i])), [])
    alias_rows = [
        preamble[i]
        for i in (header_index - 1, header_index + 1)
        if i in preamble and not _is_units_row(preamble[i])
    ]
    return Layout(preamble.get(header_index, []), data_start, notes, units, alias_rows)


def drop_non_data_rows(frame: pd.DataFrame, preamble: list[Row], notes: list[str]) -> pd.DataFrame:
    return _drop_footer(_drop_repeated_headers(frame, preamble, notes), notes)


def _drop_repeated_headers(
    frame: pd.DataFrame, preamble: list[Row], notes: list[str]
) -> pd.DataFrame:
    """Drop the rows that repeat a row of `preamble`, as in concatenated files."""
    text_columns = [i for i in frame if frame[i].dtype.kind == "O"]
    repeat_mask = pd.Series(False, frame.index)
    for row in preamble:
        nonempty_columns = [i for i, cell in enumerate(row) if cell and cell not in MISSING_TOKENS]
        if nonempty_columns and nonempty_columns[0] in text_columns and not any(map(is_value, row)):
            first_column = nonempty_columns[0]
            first_cell = row[first_column]
            matches = frame[frame[first_column].isin([first_cell, f"\ufeff{first_cell}"])]
            for i in nonempty_columns[1:]:
                if i in matches:
                    matches = matches[matches[i].astype(str).str.strip() == row[i]]
            repeat_mask[matches.index[matches.count(axis=1) <= len(nonempty_columns)]] = True
    if not repeat_mask.any():
        return frame
    notes.append(f"skipped {repeat_mask.sum()} row(s) that repeat the header")
    return frame[~repeat_mask]


def _drop_footer(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop trailing rows of summary statistics, or of text below a numeric first column."""
    if min(frame.shape) < 2 or all(dtype.kind != "O" for dtype in frame.dtypes):
        return frame
    tail = frame.iloc[-_MAX_FOOTER_ROWS - 1 :].to_numpy(object).tolist()
    (example, *rows) = [["" if pd.isna(c) else str(c).strip() for c in row] for row in tail]
    footer_row_count, first_label = 0, None
    for row in reversed(rows):
        label = next(filter(None, row), "")
        is_remark = (
            is_value(example[0]) and not any(row[1:]) and re.match(r"\D.*[^\W\d]{3}", row[0])
        )
        # A label that occurs more than once is a state, such as a mode called "max".
        is_summary = _SUMMARY.fullmatch(label) and frame.eq(label).sum().sum() < 2
        if label and not (is_remark or is_summary):
            break
        footer_row_count, first_label = footer_row_count + 1, label or first_label
    if first_label is None:
        return frame
    notes.append(f"skipped the lines below the table, from {quote_cell(first_label)}")
    return frame.iloc[:-footer_row_count]


def is_comment(row: Row) -> bool:
    return bool(row and _COMMENT.match(row[0]))


def has_value(row: Row) -> bool:
    return not is_comment(row) and any(map(is_value, row))


def _find_value_columns(data_rows: list[Row]) -> list[int]:
    """Return the indices of the columns whose value count is at least half the maximum."""
    counts = Counter(i for row in data_rows for i, cell in enumerate(row) if is_value(cell))
    max_count = max(counts.values())
    return [i for i, count in counts.items() if 2 * count >= max_count]


def _find_first_data_row(
    rows: list[Row], value_columns: list[int], column_count: int, min_index: int
) -> int:
    """Return the index of the first data row, at or after `min_index`.

    Malformed rows directly above the first valid row count as data, so that they are reported and
    not skipped as titles.
    """

    def get_value_cells(i: int) -> Row:
        return (
            [] if is_comment(rows[i]) else [rows[i][j] for j in value_columns if j < len(rows[i])]
        )

    def is_valid_row(i: int) -> bool:
        nonmissing_cells = [cell for cell in get_value_cells(i) if cell not in MISSING_TOKENS]
        has_majority = 2 * len(nonmissing_cells) > len(value_columns)
        return has_majority and all(map(is_value, nonmissing_cells))

    def is_header_row(i: int) -> bool:
        tokens = {
            cell for cell in get_value_cells(i) if cell not in MISSING_TOKENS and not is_value(cell)
        }
        return len(tokens) == len(value_columns) > 1 and rows[i] not in rows[:i]

    valid_indices = list(
        islice(filter(is_valid_row, range(min_index, len(rows))), _MAX_METADATA_ROWS + 1)
    )
    start = valid_indices[0] if valid_indices else len(rows)
    for previous_index, next_index in pairwise(valid_indices):
        if not min_index and any(map(is_header_row, range(previous_index, next_index))):
            start = next_index  # the numbers above this header are metadata
    if not min_index and _has_range_header(rows[start : start + 2]):
        return start + 1
    for i in reversed(range(min_index, start)):
        tokens = [cell for cell in get_value_cells(i) if cell != "1" and cell not in MISSING_TOKENS]
        if tokens and all(map(_UNIT.fullmatch, tokens)) and not any(map(is_value, tokens)):
            break  # a units row, with 1 for dimensionless
        if any(is_value(cell) or cell in MISSING_TOKENS - {""} for cell in get_value_cells(i)):
            if len(rows[i]) < column_count and not is_value(rows[i][0]):
                break  # metadata, such as "rate, 100"
            start = i
        elif any(get_value_cells(i)):
            break
    return start


def _has_range_header(rows: list[Row]) -> bool:
    """Return whether the first row is pandas' default header 0, 1, 2, ... above decimal numbers."""
    first_row = [cell for row in rows[:1] for cell in row if cell]
    is_range = len(first_row) > 1 and first_row == [str(i) for i in range(len(first_row))]
    return is_range and all(re.search("[.,]", cell) for cell in rows[-1][-len(first_row) :])


def _parse_header_cells(row: Row, column_count: int, is_space_separated: bool) -> Row:
    """Return `row` without a comment prefix, or [] if space-separated with a wrong cell count."""
    if is_comment(row):
        first_cell = re.sub(rf"^{COMMENT_PREFIX}+\s*", "", row[0])
        if is_space_separated and len(row) > column_count and not first_cell:
            row = row[1:]
        else:
            row = [first_cell or row[0], *row[1:]]
    return row if not is_space_separated or len(row) == column_count else []


def _find_header_row(
    rows: list[Row], preamble: dict[int, Row], value_columns: list[int]
) -> int | None:
    """Return the index of the header row, or None.

    The candidates are the last consecutive rows that label most columns. Non-comments are
    preferred, then names over units, then more distinct names, then the later row.
    """

    def get_names(i: int) -> Row:
        return [preamble[i][j] for j in value_columns if j < len(preamble[i]) and preamble[i][j]]

    def score_row(i: int) -> tuple[int, ...]:
        unit_count = sum(bool(_UNIT.fullmatch(name)) for name in get_names(i))
        unit_count *= _is_units_row(preamble[i])
        return not is_comment(rows[i]), -unit_count, len(set(get_names(i))), -i if unit_count else i

    candidates = [
        i
        for i in preamble
        if 2 * len(get_names(i)) > len(value_columns) or (get_names(i) and not preamble[i][0])
    ]
    block = candidates[-1:]
    while block and block[-1] - 1 in candidates:
        block.append(block[-1] - 1)
    return max(block, key=score_row, default=None)


def _is_units_row(row: Row) -> bool:
    nonempty_cells = [cell for cell in row if cell]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in nonempty_cells) >= len(nonempty_cells)
