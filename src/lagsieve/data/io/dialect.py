"""Detection of a text file's field separator, and splitting of its first lines."""

import csv
import re
from itertools import islice

from lagsieve.data.io.cells import MISSING_TOKENS, is_value
from lagsieve.data.io.dates import DATE_OR_CLOCK
from lagsieve.data.io.layout import Row, has_value, is_comment
from lagsieve.data.quoting import quote_cell
from lagsieve.errors import AmbiguousFileError

WHITESPACE = " "
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_NO_SEPARATOR = "\x1f"  # does not occur in text, so it yields a single column
_NEWLINE_PLACEHOLDER = "\0"  # does not occur in text either
_QUOTED_CELL = re.compile(r'(?<![^\n,;|\t])"(?:[^"]|"")*+"(?![^\n,;|\t])')


def split_line(line: str, separator: str) -> Row:
    if separator == WHITESPACE:
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def join_multiline_cells(head_lines: list[str]) -> list[str]:
    """Join each multiline quoted cell onto its first line, with empty lines to keep numbering."""

    def escape_newlines(cell: re.Match[str]) -> str:
        return cell[0].replace("\n", _NEWLINE_PLACEHOLDER)

    lines: list[str] = []
    for csv_row in _QUOTED_CELL.sub(escape_newlines, "\n".join(head_lines)).split("\n"):
        lines += [
            csv_row.replace(_NEWLINE_PLACEHOLDER, " "),
            *[""] * csv_row.count(_NEWLINE_PLACEHOLDER),
        ]
    return lines


def split_head_lines(head_lines: list[str], separator: str) -> list[Row]:
    """Split `head_lines` into cells.

    Names and timestamps can contain spaces, so with a whitespace `separator` a header line gets the
    split that matches the column count of the data.
    """
    rows = [split_line(line, separator) for line in head_lines]
    data_indices = [i for i, r in enumerate(rows) if has_value(r)][-3:]
    if separator != WHITESPACE or not (data_indices):
        return rows
    example, has_row_names = rows[data_indices[0]], head_lines[data_indices[0]].startswith('"')
    has_date_and_time = all(DATE_OR_CLOCK.fullmatch(cell) for cell in example[:2])
    for i, row in enumerate(rows):
        if row and not any(map(is_value, row)) and not is_comment(row):
            candidate_splits = [
                row,
                re.sub(r"\n(?=[(\[])", " ", "\n".join(row)).split("\n"),  # flow (l/s)
                re.split(r"\s{2,}|\t", head_lines[i].strip()),
                ["date"] * has_date_and_time + row,
                [""] * has_row_names + row,  # R writes no header for row names
            ]
            rows[i] = next((names for names in candidate_splits if len(names) == len(example)), row)
    return rows


def find_separator(head_lines: list[str], decimal: str | None) -> str:
    """Return the separator that splits most lines and yields the most characters of valid values.

    `csv.Sniffer` only counts characters, and in `1,5;2,5` the comma is as regular as the semicolon.
    """
    numeric_lines = (s for s in reversed(head_lines) if re.search(r"\d", s) and not is_comment([s]))
    lines = list(islice(numeric_lines, 20))

    def score_separator(separator: str) -> float:
        if separator == _NO_SEPARATOR and decimal != ",":
            return 0.5  # selected only if no separator yields a number
        rows = [split_line(line[:2000], separator) for line in lines]
        rows = [row for row in rows if len(row) > 1 or separator == _NO_SEPARATOR]
        if separator == WHITESPACE:  # the space in "1.5 V,2" is not a separator
            rows = [row for row in rows if all(is_value(c) for c in row if "," in c or ";" in c)]
        if 2 * len(rows) < len(lines):
            return 0
        return sum(
            len(cell) for row in rows for cell in row if is_value(cell) or cell in MISSING_TOKENS
        )

    return max([*_SEPARATORS, _NO_SEPARATOR], key=score_separator)


def check_comma_is_unambiguous(rows: list[Row], start: int, sample_rows: list[Row]) -> None:
    """Raise `AmbiguousFileError` if, under a one-name header, 1,5 can be one number or two."""
    lines = [",".join(row) for row in sample_rows]
    if start and len(rows[start - 1]) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?", s) for s in lines):
        cause = f"line {start + 1} is {quote_cell(lines[0])}, which may be one number or two"
        raise AmbiguousFileError.from_choices(cause, "decimal", ",", ".")
