"""The intermediate table types and the size limits that all file formats share."""

from dataclasses import dataclass, field

import pandas as pd

from lagsieve.data.quoting import quote_cell
from lagsieve.errors import InputError

#: Size limits, well above typical logs: ten million rows of five signals are 0.5 GB as text.
MAX_FILE_BYTES = 2 * 1024**3
MAX_CELL_COUNT = 250_000_000
MAX_COLUMN_COUNT = 20_000

TEXT_COLUMN_REASON = "it contains text"


@dataclass(frozen=True)
class ReadOptions:
    """The parsing options, as documented in `read`."""

    time: str | int | None
    decimal: str | None
    day_first: bool | None
    time_zone: str | None
    missing: list[str] | None
    sheet: str | int | None
    header: int | None
    encoding: str | None
    needed: list[str | int] | None
    clock_format: str | None
    keep_text: bool


@dataclass
class RawTable:
    """A file's unconverted columns, indexed by one-based line or row number for messages."""

    names: list[str]  # empty for a file with no header
    columns: list[pd.Series]
    row_noun: str = "row"
    notes: list[str] = field(default_factory=list)
    constants: dict[str, float] = field(default_factory=dict)
    decimal: str | None = None  # the decimal separator, if the first rows determine it
    units: list[str] = field(default_factory=list)
    alias_rows: list[list[str]] = field(default_factory=list)  # additional header rows


@dataclass
class Columns:
    """A table's columns by name, during their classification as signals or excluded columns."""

    # Each column's name in the file, or None if there is no header.
    headers: dict[str, str | None]
    row_noun: str
    notes: list[str]
    constants: dict[str, float]
    decimal: str | None
    cells: dict[str, pd.Series] = field(default_factory=dict)  # unconverted
    units: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # alias to column name
    parse_errors: dict[str, InputError] = field(default_factory=dict)  # by column name
    values: dict[str, pd.Series] = field(default_factory=dict)
    # The labels of each retained text column.
    labels: dict[str, list[str]] = field(default_factory=dict)
    exclusion_reasons: dict[str, str] = field(default_factory=dict)  # by column name

    @property
    def numeric_names(self) -> list[str]:
        """The names of the number and time columns, including those with a parse error."""
        return [name for name in self.headers if name in self.values or name in self.parse_errors]

    @property
    def text_names(self) -> list[str]:
        return [
            name for name, reason in self.exclusion_reasons.items() if reason == TEXT_COLUMN_REASON
        ]

    def exclude_column(self, name: str, reason: str) -> None:
        self.values.pop(name, None)
        self.exclusion_reasons[name] = reason

    def format_location(self, name: object) -> str:
        """Return a message prefix such as "column 'y' at line", to which a number is appended."""
        return f"column {quote_cell(name)} at {self.row_noun}"


def check_size(row_count: int, column_count: int) -> None:
    """Raise `InputError` if the table exceeds the column or cell limit."""
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(f"{column_count:,} columns exceed the limit of {MAX_COLUMN_COUNT:,}")
    if row_count * column_count > MAX_CELL_COUNT:
        raise InputError(
            f"{row_count:,} x {column_count:,} cells exceed the limit of {MAX_CELL_COUNT:,}"
        )


def check_byte_count(byte_count: int, verb: str = "decompresses to") -> None:
    """Raise `InputError` if `byte_count` exceeds `MAX_FILE_BYTES`. `verb` is for the message."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"it {verb} more than the limit of {MAX_FILE_BYTES:,} bytes")
