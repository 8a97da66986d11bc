"""Detection of blank, truncated and overlong lines, which pandas does not report."""

import csv
import io
from dataclasses import dataclass
from statistics import median_low, mode

import numpy as np
import pandas as pd

from lagsieve.data.io.dialect import WHITESPACE, split_line
from lagsieve.data.io.layout import Row
from lagsieve.data.io.table import MAX_CELL_COUNT, check_size
from lagsieve.data.quoting import quote_cell
from lagsieve.errors import InputError


@dataclass(frozen=True)
class DataSection:
    """The data lines of a text file: the UTF-8 `data` from `offset` on, which avoids a copy."""

    data: bytes
    offset: int
    first_line: int
    separator: str

    @property
    def byte_values(self) -> np.ndarray:
        return np.frombuffer(self.data, "u1", offset=self.offset)

    @property
    def text(self) -> str:
        return self.data[self.offset :].decode()

    def open_stream(self) -> io.BytesIO:
        file = io.BytesIO(self.data)
        file.seek(self.offset)
        return file

    def check_size(self, column_count: int) -> None:
        """Enforce the column and cell limits, counting lines only if they could be exceeded."""
        check_size(
            self.data.count(b"\n") if len(self.data) * column_count > 2 * MAX_CELL_COUNT else 0,
            column_count,
        )

    def describe_parse_error(self, column_count: int) -> str:
        """Return why parsing failed: a line has too many cells, or a quote is unbalanced."""
        open_quote_line = None
        for line_number, line in enumerate(self.text.split("\n"), self.first_line):
            if line.count('"') % 2:
                open_quote_line = None if open_quote_line else line_number
            elif (
                not open_quote_line
                and (cell_count := _count_cells(line, self.separator)) > column_count
            ):
                return f"line {line_number} has {cell_count} cells, expected {column_count}"
        if open_quote_line:
            return f"line {open_quote_line} opens a quote that is never closed"
        return "the file has a misplaced quote"


def _count_cells(line: str, separator: str) -> int:
    is_simple = separator != WHITESPACE and '"' not in line
    return line.count(separator) + 1 if is_simple else len(split_line(line, separator))


def _are_lines_complete(frame: pd.DataFrame, body: DataSection) -> bool:
    """Return whether the separator count shows that no line is short, without splitting lines."""
    if (
        body.separator == WHITESPACE
        or body.data[-1:] != b"\n"
        or "O" in [t.kind for t in frame.dtypes]
    ):
        return False  # text cells can contain separators
    separator_count = np.count_nonzero(body.byte_values == ord(body.separator))
    return separator_count == len(frame) * (frame.shape[1] - 1)


def validate_lines(
    frame: pd.DataFrame,
    body: DataSection,
    names: Row,
    sample_rows: list[Row],
    line_count: int,
    notes: list[str],
) -> pd.DataFrame:
    """Return `frame` without blank lines. Raise `InputError` for an overlong or truncated line.

    pandas represents all of these with missing cells. A line of empty cells is a missing sample,
    unless no nonempty line follows it.
    """
    column_count = max(len(names), median_low(map(len, sample_rows)))
    if column_count < frame.shape[1]:
        overlong_mask = frame.iloc[:, column_count:].notna().any(axis=1)
        if overlong_mask.any():
            raise InputError(
                f"line {overlong_mask.idxmax()} has more cells than the expected {column_count}"
            )
    min_cell_count = mode(
        max(i for i, cell in enumerate(row, 1) if cell) for row in sample_rows[:50]
    )
    incomplete_rows = np.flatnonzero(frame[min_cell_count - 1].isna())
    if (
        incomplete_rows.size
        and frame.iloc[incomplete_rows].notna().any(axis=1).all()
        and _are_lines_complete(frame, body)
    ):
        return frame
    separator, (blank_mask, empty_mask) = body.separator, np.zeros((2, len(frame)), bool)
    spaces = " \t\n\x1a".replace(separator, " ")
    lines = _extract_lines(
        body, frame.index[incomplete_rows].to_numpy() - body.first_line, line_count
    )
    for row, line in zip(incomplete_rows, lines, strict=True):
        blank_mask[row] = not line.strip(spaces)
        empty_mask[row] = not line.strip(f'{spaces}{separator}"')
        cell_count = _count_cells(line, separator)
        # A final separator without a newline does not start a cell.
        cell_count -= separator != WHITESPACE and line.endswith(separator)
        if cell_count < min_cell_count and not empty_mask[row]:
            name = quote_cell(names[cell_count]) if cell_count < len(names) else cell_count + 1
            raise InputError(f"line {frame.index[row]} is truncated: it ends before column {name}")
    trailing_mask = np.logical_and.accumulate(empty_mask[::-1])[::-1]
    if interior_blank_count := np.count_nonzero(blank_mask & ~trailing_mask):
        notes.append(f"skipped {interior_blank_count} blank or comment row(s) among the data")
    if interior_blank_count or trailing_mask.any():
        return frame[~(blank_mask | trailing_mask)]
    return frame


def _extract_lines(body: DataSection, rows: np.ndarray, line_count: int) -> list[str]:
    """Return the text, with newlines, of the zero-based `rows` among `line_count` data rows."""
    if not rows.size:
        return []
    line_starts = np.flatnonzero(body.byte_values[:-1] == ord("\n")) + 1
    if len(offsets := np.r_[0, line_starts, len(body.byte_values)] + body.offset) == line_count + 1:
        spans = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        return [body.data[start:end].decode() for start, end in spans]
    # A quoted cell spans lines, so rebuild the rows with an "x" for each nonempty cell.
    text = io.StringIO(body.text)
    csv_rows = csv.reader(text, delimiter=body.separator, skipinitialspace=True)
    lines = [
        body.separator.join("x" * bool(cell) for cell in csv_row) + "\n" for csv_row in csv_rows
    ]
    return [lines[row] if row < len(lines) else "" for row in rows]
