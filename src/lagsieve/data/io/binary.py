"""Parsers for spreadsheets and for MATLAB, NumPy and Parquet files."""

import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
lazy from python_calamine import CalamineWorkbook
lazy from scipy.io import loadmat

from lagsieve.data.io.cells import detect_decimal_separator, is_value
from lagsieve.data.io.layout import HEAD_ROW_COUNT, drop_non_data_rows, find_layout
from lagsieve.data.io.mat_hdf5 import VariableLoader, is_hdf5
from lagsieve.data.io.matfile import validate_and_decompress
from lagsieve.data.io.table import RawTable, check_byte_count, check_size
from lagsieve.data.quoting import quote_cell
from lagsieve.errors import AmbiguousFileError, InputError


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    """Suppress warnings, and convert a parser's exception to an `InputError` naming `format_name`.

    On a corrupt file the libraries raise any type, including a Rust panic, which is not an
    `Exception`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except KeyboardInterrupt, SystemExit, MemoryError:
        raise
    except BaseException as error:
        reason = " ".join(str(error).split())
        raise InputError(f"cannot be read as {format_name}: {reason[:200]!r}") from error


def read_spreadsheet(data: bytes, header: int | None, sheet: str | int | None) -> RawTable:
    """Parse the worksheet `sheet` of a workbook. `header` is the one-based row of column names."""
    notes: list[str] = []
    sheet_rows = _select_sheet(_load_sheets(data), sheet, notes)
    head_rows = _format_head_rows(sheet_rows)
    layout = find_layout(head_rows, header)
    frame = pd.DataFrame(
        sheet_rows[layout.data_start :],
        range(layout.data_start + 1, len(sheet_rows) + 1),
        dtype=object,
    )
    frame = frame.where(frame != "")
    # Error cells are loaded as empty, so an empty row within the data is a missing sample.
    frame = frame.loc[: frame.last_valid_index()]
    frame = drop_non_data_rows(frame, head_rows[: layout.data_start], notes)
    text_cells = (
        cell
        for row in sheet_rows[layout.data_start :][:50]
        for cell in row
        if isinstance(cell, str)
    )
    columns = [_convert_clock_to_durations(frame[i]).infer_objects() for i in frame]
    notes, decimal = layout.notes + notes, detect_decimal_separator(text_cells)
    return RawTable(
        layout.names, columns, "row", notes, {}, decimal, layout.units, layout.alias_rows
    )


def _convert_clock_to_durations(cells: pd.Series) -> pd.Series:
    """Convert a column of times of day to durations, and return any other column unchanged.

    A spreadsheet stores a time of 24:00 or later as a date in January 1900.
    """

    def convert_to_duration(cell: Any) -> Any:
        if isinstance(cell, time):
            return datetime.combine(date.min, cell) - datetime.min
        if isinstance(cell, date) and cell.year <= 1900:
            return pd.Timestamp(cell).to_pydatetime() - datetime(1899, 12, 31)
        return cell

    if not any(isinstance(cell, time | timedelta) for cell in cells.iloc[:5]):
        return cells
    return cells.map(convert_to_duration)


def _load_sheets(data: bytes) -> dict[str, list[list[Any]]]:
    """Return the rows of each worksheet, by sheet name."""
    with translate_read_errors("a spreadsheet"):
        if data.startswith(b"PK"):
            _check_uncompressed_size(zipfile.ZipFile(io.BytesIO(data)))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return {
            name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }


def _check_uncompressed_size(archive: zipfile.ZipFile) -> None:
    """Raise `InputError` if the workbook exceeds the byte limit, or a sheet the cell limit.

    A sheet is loaded as a dense array, so one cell at a large row and column index can exhaust
    memory.
    """
    check_byte_count(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        with archive.open(name) as member:
            header_bytes = member.read(4096)
            if dimension_match := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', header_bytes):
                column_count = sum(
                    (letter - 64) * 26**i for i, letter in enumerate(dimension_match[1][::-1])
                )
                check_size(int(dimension_match[2]), column_count)


def _format_head_rows(sheet_rows: list[list[Any]]) -> list[list[str]]:
    return [[str(cell).strip() for cell in row] for row in sheet_rows[:HEAD_ROW_COUNT]]


def _select_sheet(
    sheets: dict[str, list[list[Any]]], sheet: str | int | None, notes: list[str]
) -> list[list[Any]]:
    """Return the rows of `sheet`, a name or one-based number, or else of the only sheet of data."""
    names = list(sheets)
    if sheet is None:
        row_counts = {
            name: sum(any(map(is_value, row)) for row in _format_head_rows(sheets[name]))
            for name in names
        }
        # A metadata sheet has far fewer numeric rows than a data sheet.
        matches = [
            name for name in names if 10 * row_counts[name] >= min(max(row_counts.values()), 200)
        ]
    else:
        matches = [name for name in names if name.casefold() == str(sheet).casefold()]
        matches = matches or [name for i, name in enumerate(names, 1) if str(i) == str(sheet)]
    if len(matches) != 1:
        cause = "several sheets contain data" if matches else f"there is no sheet {sheet!r}"
        raise AmbiguousFileError.from_choices(cause, "sheet", *(matches or names))
    if len(names) > 1:
        notes.append(f"read sheet {quote_cell(matches[0])} of {len(names)}")
    return sheets[matches[0]]


def read_mat(data: bytes) -> RawTable:
    """Parse the numeric variables of a MATLAB file, version 4 to 7.3."""
    if is_hdf5(data) or data.startswith(b"MATLAB 7.3"):
        return _build_table_from_arrays(dict(_flatten_variables(_load_hdf5_variables(data))))
    with translate_read_errors("a MATLAB file"):
        variables = loadmat(io.BytesIO(validate_and_decompress(data)), simplify_cells=True)
    return _build_table_from_arrays(
        dict(_flatten_variables({k: v for k, v in variables.items() if k[:2] != "__"}))
    )


def _load_hdf5_variables(data: bytes) -> dict[str, Any]:
    """Return the variables of a MATLAB 7.3 file."""
    try:
        import pyfive
    except ImportError:
        raise InputError(
            "a MATLAB 7.3 file needs pyfive (the mat73 extra): pip install pyfive, or save the "
            "file with save(..., '-v7')"
        ) from None
    with translate_read_errors("a MATLAB 7.3 file"), pyfive.File(io.BytesIO(data)) as file:
        return VariableLoader().load_group(file)


def _flatten_variables(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (name, value) pairs, with structure fields named like `log.u`.

    A structure that is the only variable at its level adds no prefix.
    """
    for name, value in variables.items():
        if name == "signals" and (labeled_signals := _extract_simulink_signals(value)):
            yield from ((prefix + label, values) for label, values in labeled_signals)
        elif isinstance(value, dict):
            yield from _flatten_variables(
                value, prefix if len(variables) == 1 else f"{prefix}{name}."
            )
        else:
            yield prefix + name, value


def _extract_simulink_signals(value: Any) -> list[tuple[str, Any]]:
    """Return the (label, values) pairs of a Simulink "structure with time", or else []."""
    signals = list(value) if isinstance(value, list | np.ndarray) and np.ndim(value) else [value]
    if not all(isinstance(signal, dict) and "values" in signal for signal in signals):
        return []
    labels = [signal.get("label") for signal in signals]
    has_text_labels = all(isinstance(s, str) and s for s in labels)
    has_unique_labels = has_text_labels and len(set(labels)) == len(labels)
    if not has_unique_labels:
        labels = [f"signals{i + 1 if len(signals) > 1 else ''}" for i in range(len(signals))]
    return [(label, signal["values"]) for label, signal in zip(labels, signals, strict=True)]


def read_npy(data: bytes) -> RawTable:
    """Parse a NumPy vector, matrix or structured array, without unpickling."""
    with translate_read_errors("a NumPy array"):
        array = np.load(io.BytesIO(data), allow_pickle=False)
    fields = array.dtype.names
    return _build_table_from_arrays(
        {name: array[name] for name in fields} if fields else {"": array}
    )


def _build_table_from_arrays(variables: dict[str, Any]) -> RawTable:
    """Build a table from the vectors and matrices in `variables`, with scalars as constants.

    Samples lie along the longer axis. The sample count is the length that accounts for the most
    elements, and arrays of any other length are ignored.
    """
    table, matrices = RawTable([], []), {}
    for name, value in variables.items():
        array = np.squeeze(value) if isinstance(value, np.ndarray | int | float) else np.array(None)
        if array.dtype.kind not in "biufmM" or array.ndim > 2 or not array.size:
            table.notes.append(f"ignored {quote_cell(name)}: not a real vector or matrix")
        elif array.ndim:
            matrix = array.reshape(len(array), -1)
            matrices[name] = matrix if len(matrix) >= matrix.shape[1] else matrix.T
        elif array.dtype.kind in "biuf":
            table.constants[name] = float(array)
    element_counts: Counter[int] = Counter()
    for matrix in matrices.values():
        element_counts[len(matrix)] += matrix.size
    if not element_counts:
        raise InputError("there is no vector or matrix of real numbers")
    sample_count = element_counts.most_common(1)[0][0]
    for name, matrix in matrices.items():
        if len(matrix) != sample_count:
            table.notes.append(
                f"ignored {quote_cell(name)}: {len(matrix)} samples, not {sample_count}"
            )
            continue
        column_count = matrix.shape[1]
        check_size(sample_count, len(table.columns) + column_count)
        native_matrix = matrix.astype(matrix.dtype.newbyteorder("="), copy=False)
        table.columns += [
            pd.Series(column, range(1, sample_count + 1), copy=False) for column in native_matrix.T
        ]
        # The columns of a single matrix are unnamed.
        if name and (column_count == 1 or element_counts[sample_count] > matrix.size):
            table.names += (
                [name] if column_count == 1 else [f"{name}{i + 1}" for i in range(column_count)]
            )
    return table


def read_parquet(data: bytes) -> RawTable:
    """Parse a Parquet file. A named or non-range index becomes a column."""
    try:
        from pyarrow import BufferReader, parquet
    except ImportError:
        raise InputError("Parquet needs pyarrow: pip install pyarrow") from None
    with translate_read_errors("Parquet"):
        file = parquet.ParquetFile(BufferReader(data))
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        arrow_table = file.read()
        arrow_table.validate(full=True)
        frame = arrow_table.to_pandas()
        if frame.index.name or not isinstance(frame.index, pd.RangeIndex):
            frame = frame.reset_index(allow_duplicates=True)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    has_names = any(isinstance(name, str) for name in frame)
    return RawTable(
        list(map(str, frame)) if has_names else [], [column for _, column in frame.items()]
    )
