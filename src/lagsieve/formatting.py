"""Formatting of terminal-safe text, numbers and tables."""

import math
from collections.abc import Iterable, Sequence

lazy import pandas as pd
lazy from rich.cells import cell_len


def escape_unprintable(text: object) -> str:
    """Escape non-printable characters, so that a user's name cannot control the terminal."""
    # Fast path: a chart has about 100,000 characters.
    if (string := str(text)).isprintable():
        return string
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in string)


def join_paragraphs(*blocks: Iterable[str]) -> str:
    """Join the non-empty `blocks` of lines, separated by blank lines."""
    return "\n\n".join(
        filter(None, ("\n".join(map(escape_unprintable, block)) for block in blocks))
    )


def format_table(rows: Iterable[Sequence[object]], left_aligned_count: int = 1) -> list[str]:
    """Format `rows` as lines: the first `left_aligned_count` columns left, the others right."""
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < left_aligned_count else padding + cell

    return ["   ".join(map(pad_cell, range(len(row)), row, strict=False)).rstrip() for row in cells]


def format_frame(frame: pd.DataFrame) -> list[str]:
    """Format `frame` as lines, left-aligned up to its last non-numeric column."""
    text_column_numbers = [
        column_number
        for column_number, dtype in enumerate(frame.dtypes, 1)
        if dtype.kind not in "biuf"
    ]
    header = [str(name).replace("_", " ") for name in frame.columns]
    rows = [list(map(format_cell, row)) for row in frame.itertuples(index=False)]
    return format_table([header, *rows], left_aligned_count=max(text_column_numbers, default=0))


def format_cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return format_number(value) if isinstance(value, float) else value


def indent_lines(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def format_number(value: float, format_spec: str = ".4g", unit: str = "") -> str:
    """Format `value` with the suffix `unit`, or return "-" for NaN."""
    return "-" if math.isnan(value) else f"{value:{format_spec}}{unit}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: "1 term", "1,200 terms"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
