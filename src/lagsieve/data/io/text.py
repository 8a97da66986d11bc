"""Delimited text files: detect the format from the first lines, then parse with pandas."""

import io
import re
import warnings
from itertools import islice
from typing import Any

import chardet
import pandas as pd

from lagsieve.data.io.cells import (
    AMBIGUOUS_NUMBER,
    MISSING_TOKENS,
    build_ambiguous_decimal_error,
    detect_decimal_separator,
    infer_decimal_from_grouping,
    is_value,
)
from lagsieve.data.io.dialect import (
    WHITESPACE,
    check_comma_is_unambiguous,
    find_separator,
    join_multiline_cells,
    split_head_lines,
    split_line,
)
from lagsieve.data.io.layout import (
    COMMENT_PREFIX,
    HEAD_ROW_COUNT,
    Row,
    drop_non_data_rows,
    find_layout,
    is_comment,
)
from lagsieve.data.io.lines import DataSection, validate_lines
from lagsieve.data.io.table import RawTable, ReadOptions
from lagsieve.errors import InputError, Message, Option

#: Numeric data has too few letters to distinguish all code pages: `°C` would be detected as Thai.
_DETECTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+")


def read_text(data: bytes, options: ReadOptions) -> RawTable:
    """Parse delimited text, detecting its encoding, separators, header and footer."""
    notes: list[str] = []
    data, decimal = _convert_to_utf8(data, options.encoding, notes), options.decimal
    raw_lines = list(islice(io.BytesIO(data), HEAD_ROW_COUNT))
    head_lines = [line.decode().removesuffix("\n") for line in raw_lines]
    if any(line.count('"') % 2 for line in head_lines):
        head_lines = join_multiline_cells(head_lines)
    separator = find_separator(head_lines, decimal)
    rows = split_head_lines(head_lines, separator)
    layout = find_layout(rows, options.header, is_space_separated=separator == WHITESPACE)
    data_start, notes = layout.data_start, notes + layout.notes
    sample_rows = [row for row in rows[data_start:] if any(row) and not is_comment(row)]
    if not sample_rows:
        raise InputError("there are no rows of numbers below the header")
    if separator == "," and not decimal:
        check_comma_is_unambiguous(rows, data_start, sample_rows)
    detected_decimal = detect_decimal_separator(cell for row in sample_rows[:50] for cell in row)

    body = DataSection(data, sum(map(len, raw_lines[:data_start])), data_start + 1, separator)
    has_comment_row = any(map(is_comment, rows[data_start:]))
    if has_comment_row or any(data.find(m, body.offset) >= 0 for m in b"#%"):
        body = DataSection(
            _clear_comment_lines(body.text, separator, sample_rows[-1]).encode(),
            0,
            data_start + 1,
            separator,
        )
    column_count = max(len(layout.names), *map(len, sample_rows))
    body.check_size(column_count)
    # Parsing ISO timestamps in `read_csv` is much faster than converting strings afterward.
    date_columns = [i for i, cell in enumerate(sample_rows[0]) if _ISO_TIMESTAMP.fullmatch(cell)]
    csv_options = {
        "decimal": decimal or detected_decimal or ".",
        "skipinitialspace": any(f"{separator} " in line for line in head_lines[data_start:]),
    }
    frame = _parse_csv(
        body, column_count, **csv_options, parse_dates=date_columns, date_format="ISO8601"
    )
    is_decimal_known = decimal or detected_decimal or separator == ","
    if not (is_decimal_known) and _is_dot_thousands_separator(frame, body, csv_options):
        notes.append("read '.' as the thousands separator, so 1.010 is 1010")
        detected_decimal = ","
        frame = _parse_csv(body, column_count, **csv_options | {"decimal": (detected_decimal)})
    line_count = len(frame)
    frame = drop_non_data_rows(frame, rows[:data_start], notes)
    frame = validate_lines(frame, body, layout.names, sample_rows, line_count, notes)
    columns = [frame[i] for i in frame]
    return RawTable(
        layout.names, columns, "line", notes, {}, detected_decimal, layout.units, layout.alias_rows
    )


def _convert_to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return `data` as UTF-8 with LF line endings."""
    codec = (
        encoding
        or chardet.detect(
            data, max_bytes=len(data), include_encodings=_DETECTED_ENCODINGS, compat_names=False
        )["encoding"]
    )
    error = InputError(
        f"the file is not text in {encoding or 'a known encoding'} (give ",
        Option("encoding", ...),
        " for another), a spreadsheet, .mat, .npy or Parquet",
    )
    try:
        data = data.decode(codec or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError, LookupError:
        raise error from None
    if b"\0" in data[:1024]:
        raise error
    if not encoding and codec == "cp1252" and not data.isascii():
        note = "read as cp1252 text, as it is not Unicode; if names look wrong, give "
        notes.append(Message(note, Option("encoding", ...), ", such as cp1250, cp1251 or gbk"))
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # pandas would end the cell at a NUL byte, which would hide the corruption.
    return data.replace(b"\0", "\ufffd".encode())


def _clear_comment_lines(lines: str, separator: str, example: Row) -> str:
    """Replace comment lines with empty lines, which preserves the line numbers."""

    def replace_comment(comment: re.Match[str]) -> str:
        cells = split_line(comment[0][1:], separator)
        # If the first column is text, "#2 started" can be a cell and not a comment.
        is_data_row = (
            not is_value(example[0]) and len(cells) == len(example) and is_value(cells[-1])
        )
        return comment[0] if is_data_row else "\n"

    return re.sub(rf"\n[ \t]*{COMMENT_PREFIX}.*", replace_comment, lines)


def _parse_csv(body: DataSection, column_count: int, **csv_options: Any) -> pd.DataFrame:
    """Parse `body` with `pandas.read_csv` into one row per line, indexed by line number."""
    try:
        # Suppress the warning about mixed-type columns, which are checked later.
        with warnings.catch_warnings(action="ignore"):
            frame = pd.read_csv(
                body.open_stream(),
                sep=r"\s+" if body.separator == WHITESPACE else body.separator,
                names=range(column_count),
                index_col=False,
                skip_blank_lines=False,
                na_values=list(MISSING_TOKENS),
                keep_default_na=False,
                **csv_options,
            )
    except pd.errors.ParserError:
        raise InputError(body.describe_parse_error(column_count)) from None
    frame.index += body.first_line
    return frame


def _is_dot_thousands_separator(
    frame: pd.DataFrame, body: DataSection, csv_options: dict[str, Any]
) -> bool:
    """Return whether 1.010 means 1010, in a file where no number determines the decimal separator.

    Raise `AmbiguousFileError` if both interpretations are plausible.
    """
    floats = frame.select_dtypes(float)
    fractions = floats.to_numpy()[floats.to_numpy() % 1 > 0]
    if not fractions.size or (fractions.round(3) != fractions).any():
        return False
    text = _parse_csv(body, frame.shape[1], **csv_options, dtype=str)[floats.columns]
    columns = [column.dropna().str.strip() for _, column in text.items()]
    columns = [column for column in columns if column.str.contains(".", regex=False).any()]
    cells = pd.concat(columns or [text.iloc[:0, 0]])
    dotted_cells = cells[cells.str.contains(".", regex=False)]
    if dotted_cells.empty or not dotted_cells.str.fullmatch(AMBIGUOUS_NUMBER).all():
        return False
    if any(map(infer_decimal_from_grouping, columns)):
        return True
    if body.separator == ";" or len(dotted_cells) < len(cells):
        raise build_ambiguous_decimal_error(f"line {dotted_cells.index[0]}", dotted_cells.iloc[0])
    return False
