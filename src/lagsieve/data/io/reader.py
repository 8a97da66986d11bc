"""`read`: parse each file, detect its time column, and resample all signals to one grid."""

import csv
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.errors import OutOfBoundsDatetime, OutOfBoundsTimedelta

from lagsieve.data.grid import TimeSeries
from lagsieve.data.io.clock_format import CLOCK_FORMATS
from lagsieve.data.io.column_roles import IndexColumn, extract_index_column
from lagsieve.data.io.formats import parse_file
from lagsieve.data.io.long_format import split_by_tag
from lagsieve.data.io.quality_flags import apply_quality_flags, mask_sentinel_values
from lagsieve.data.io.table import Columns, ReadOptions
from lagsieve.data.io.values import convert_text_columns, parse_columns, resolve_parse_errors
from lagsieve.data.quoting import format_names, quote_cell
from lagsieve.data.time_index import align, build_grid, convert_grid_to_frame
from lagsieve.data.time_units import SampleTimeLike, parse_duration
from lagsieve.errors import InputError, Message, Option


def read(
    path: str | os.PathLike[str],
    *joined: str | os.PathLike[str],
    time: str | int | None = "auto",
    sample_time: SampleTimeLike | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    clock_format: str | None = None,
    time_zone: str | None = None,
    missing: Iterable[str | float] | str | float | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    encoding: str | None = None,
    needed: Iterable[str | int] | None = None,
    keep_text: bool = False,
) -> pd.DataFrame:
    """Read the signals of a CSV, TSV, whitespace-separated, xlsx, .mat, .npy or Parquet file.

    A time or row-number column becomes the index, and the rows are resampled to a uniform grid as
    by `align`. The options resolve ambiguities and override format detection.

    Parameters
    ----------
    path, *joined : path-like
        The file, and any others that contain further signals of the same experiment.
    time : str, int or None, default "auto"
        The time column, by name or one-based number. None treats the rows as consecutive samples.
    sample_time : float or str, optional
        The step of the grid, such as 0.1 or "5min". By default the nominal step of the data.
    decimal : {".", ","}, optional
        The decimal separator.
    day_first : bool, optional
        Whether 01/02/2024 is in February.
    clock_format : {"hh:mm", "mm:ss"}, optional
        Whether 10:30 is hours and minutes, or minutes and seconds.
    time_zone : str, optional
        The time zone of naive timestamps, such as "Europe/Berlin". They are converted to UTC.
    missing : str, float or a list of them, optional
        Additional values that denote a missing sample, such as -9999.
    sheet : str or int, optional
        The worksheet, by name or one-based number.
    header : int, optional
        The one-based line number of the column names.
    encoding : str, optional
        The encoding of text that is neither Unicode nor cp1252, such as "cp1251".
    needed : list of str or int, optional
        The required columns. An invalid cell in another column then excludes that column, with a
        note, instead of raising an error.
    keep_text : bool, default False
        Whether to keep text columns, encoded as one arbitrary number per label.
        `attrs["labels"]` then lists the labels of each.

    Returns
    -------
    DataFrame of float64
        Its `attrs` contain `sample_time` and `time_unit` if known, `notes` on each inference and
        modification, and `file_columns`, `aliases` and `set_aside` for `match_columns`.

    Raises
    ------
    AmbiguousFileError
        If the file can be parsed in several ways. Its `options` are the alternatives.

    Examples
    --------
    >>> _ = Path("log.csv").write_text("time;level\\n0;1,25\\n2;1,5\\n4;1,75\\n8;2\\n")
    >>> log = read("log.csv")
    >>> log.attrs["sample_time"], log.level.tolist()
    (2.0, [1.25, 1.5, 1.75, nan, 2.0])
    """
    if decimal not in (None, ".", ","):
        raise InputError(Option("decimal"), f" must be '.' or ',', not {decimal!r}")
    if clock_format not in (None, *CLOCK_FORMATS):
        raise InputError(
            Option("clock_format"), f" must be 'hh:mm' or 'mm:ss', not {clock_format!r}"
        )
    missing_values = [missing] if isinstance(missing, str | float | int) else missing
    missing_tokens = None if missing_values is None else list(map(str, missing_values))
    required_columns = None if needed is None else list(needed)
    options = ReadOptions(
        time,
        decimal,
        day_first,
        time_zone,
        missing_tokens,
        sheet,
        header,
        encoding,
        required_columns,
        clock_format,
        keep_text,
    )
    paths = [Path(file_path) for file_path in (path, *joined)]
    files = [_ParsedFile.from_path(file_path, options) for file_path in paths]
    with _prefix_errors_with_path(" + ".join(map(str, paths))):
        return _join_files(files, sample_time)


@contextmanager
def _prefix_errors_with_path(path: object) -> Iterator[None]:
    """Convert parsing and memory errors to an `InputError` whose message starts with `path`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise InputError(f"{path}: too large for the memory available") from None
    except InputError as error:
        raise error.add_context(f"{path}: ") from error.__cause__
    except (OverflowError, csv.Error, OutOfBoundsDatetime, OutOfBoundsTimedelta) as error:
        raise InputError(f"{path}: {error}") from error


@dataclass(frozen=True, eq=False)
class _ParsedFile:
    """The signals of one file, in `groups` that each share their rows."""

    path: Path
    columns: Columns
    index_column: IndexColumn | None
    groups: list[dict[str, pd.Series]]

    @classmethod
    def from_path(cls, path: Path, options: ReadOptions) -> _ParsedFile:
        """Parse `path`, and classify its columns as index, signals or excluded."""
        with _prefix_errors_with_path(path):
            columns = parse_columns(parse_file(path, options), options)
            index_column = extract_index_column(columns, options)
            apply_quality_flags(columns)
            if not (groups := split_by_tag(columns, index_column, options)):
                convert_text_columns(columns, options)
                resolve_parse_errors(columns, options)
                single_signal_groups = [{name: column} for name, column in columns.values.items()]
                groups = (
                    single_signal_groups
                    if index_column and index_column.signal_timestamps
                    else [columns.values]
                )
            if options.missing is None:
                mask_sentinel_values(groups, columns.notes)
            exclusion_notes = _format_exclusion_notes(columns, index_column)
            if not groups[0]:
                raise InputError("; ".join(["the file contains no signal", *exclusion_notes[:5]]))
            columns.notes += exclusion_notes
            return cls(path, columns, index_column, groups)

    @property
    def signal_names(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def iterate_time_series(self, include_file_name: bool) -> Iterator[TimeSeries]:
        """Yield a `TimeSeries` per group. Its messages name the file if `include_file_name`."""
        assert self.index_column is not None
        for group in self.groups:
            frame, first_name = pd.DataFrame(group, copy=False), next(iter(group))
            timestamps = self.index_column.signal_timestamps.get(
                first_name, self.index_column.timestamps
            )
            file_prefix = f"{self.path.name}, " * include_file_name
            location = file_prefix + self.columns.format_location(timestamps.name)
            if len(frame) != len(timestamps):
                timestamps = timestamps.loc[frame.index]
            if (missing_time_mask := timestamps.isna()).any():
                if (invalid_mask := missing_time_mask & frame.notna().any(axis=1)).any():
                    raise InputError(
                        f"{location} {invalid_mask.idxmax()} is empty, so the row has no time"
                    )
                frame, timestamps = frame[~missing_time_mask], timestamps[~missing_time_mask]

            def locate_row(
                row: int, location: str = location, line_numbers: pd.Index = timestamps.index
            ) -> str:
                return f"{location} {line_numbers[row]}"

            label = quote_cell(self.path.name if len(self.groups) == 1 else first_name)
            values = [column.to_numpy() for _, column in frame.items()]
            yield TimeSeries(
                label, pd.Index(timestamps), values, self.index_column.unit, locate_row
            )


def _format_exclusion_notes(columns: Columns, index_column: IndexColumn | None) -> list[str]:
    """Return one note per exclusion reason, listing its columns except the index."""
    names_by_reason = defaultdict(list)
    for name, reason in columns.exclusion_reasons.items():
        if index_column is None or name != index_column.timestamps.name:
            names_by_reason[reason].append(name)
    return [
        Message(
            f"ignored {format_names(column_names)}: ",
            re.sub("^it ", "each ", reason) if column_names[1:] else reason,
        )
        for reason, column_names in names_by_reason.items()
    ]


def _join_files(files: list[_ParsedFile], sample_time: SampleTimeLike | None) -> pd.DataFrame:
    """Join the signals of `files` by time, row number or position, and set the frame's `attrs`."""
    notes = files[0].columns.notes
    if len(files) > 1:
        notes = [
            Message(f"{file.path.name}: ", note) for file in files for note in file.columns.notes
        ]
    name_maps = _disambiguate_names(files, notes)
    names = [
        name_map[name]
        for file, name_map in zip(files, name_maps, strict=True)
        for name in file.signal_names
    ]
    files_with_time = [file for file in files if file.index_column and file.index_column.is_time]
    files_without_time = [file for file in files if file not in files_with_time]
    if files_with_time and (files_without_time):
        raise InputError(
            f"{files_without_time[0].path} has no time column to join on: specify it with ",
            Option("time", ...),
        )
    if all(file.index_column for file in files):
        series_list = [
            series for file in files for series in file.iterate_time_series(len(files) > 1)
        ]
        grid = build_grid(series_list, names, sample_time if files_with_time else None)
        row_number_grid = (
            None if files_with_time else replace(grid, step=None, index=grid.index.astype(int))
        )
        frame = convert_grid_to_frame(row_number_grid or grid, names, notes)
    else:
        frame = _join_by_position(files, names, notes)
    if not files_with_time:
        frame = _apply_sample_time(frame, files[0].columns.constants, sample_time)

    file_columns: list[str] = []
    frame.attrs |= {"set_aside": {}, "aliases": {}, "labels": {}}
    for file, name_map in zip(files, name_maps, strict=True):
        file_columns += [
            name_map.get(name, name) for name in [*file.columns.headers, *file.signal_names]
        ]
        frame.attrs["set_aside"] |= file.columns.exclusion_reasons
        frame.attrs["labels"] |= {name_map[n]: labels for n, labels in file.columns.labels.items()}
        frame.attrs["aliases"] |= {a: name_map.get(n, n) for a, n in file.columns.aliases.items()}
    frame.attrs["file_columns"] = list(dict.fromkeys(file_columns))
    return frame


def _disambiguate_names(files: list[_ParsedFile], notes: list[str]) -> list[dict[str, str]]:
    """Return each file's map of signals to output names, using the file stem for duplicates."""
    counts, name_maps = Counter(name for file in files for name in file.signal_names), []
    for file in files:
        stem, is_single_signal = file.path.name.partition(".")[0], len(file.signal_names) == 1
        name_map = {
            n: n if counts[n] == 1 else stem if is_single_signal else f"{stem} {n}"
            for n in file.signal_names
        }
        notes += [
            f"{file.path.name}: {quote_cell(n)} is renamed to {quote_cell(name_map[n])}"
            for n in name_map
            if name_map[n] != n
        ]
        name_maps.append(name_map)
    return name_maps


def _join_by_position(files: list[_ParsedFile], names: list[str], notes: list[str]) -> pd.DataFrame:
    """Join files without a time column row by row, treating the rows as consecutive samples."""
    columns = [column.to_numpy() for file in files for column in file.groups[0].values()]
    if len(lengths := sorted(set(map(len, columns)))) > 1 or len(set(names)) < len(names):
        raise InputError(
            "files without a time column are joined row by row, and need distinct names and equal "
            f"row counts, but they have {' and '.join(f'{length:,}' for length in lengths)}"
        )
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
    if np.isnan(columns[0]).any() and (empty_row_count := frame.isna().all(axis=1).sum()):
        notes = [*notes, f"{empty_row_count:,} row(s) without a value are missing samples"]
    frame.attrs = {"notes": notes}
    return frame


def _apply_sample_time(
    frame: pd.DataFrame, constants: dict[str, float], sample_time: SampleTimeLike | None
) -> pd.DataFrame:
    """Set the sample time of a `frame` without a time column.

    Use the file's constant `Ts` or `dt`, or else `sample_time`. If both exist, resample from the
    first to the second.
    """
    steps = (value for name, value in constants.items() if name.lower() in ("ts", "dt"))
    file_step = next((step for step in steps if 0 < step < np.inf), None)
    if file_step and sample_time is not None:
        frame = align(frame.set_axis(file_step * np.arange(len(frame))), sample_time=sample_time)
    elif file_step or sample_time is not None:
        step, unit = parse_duration(file_step or sample_time or 0)
        frame.attrs |= {"sample_time": step} | ({"time_unit": unit} if unit else {})
    return frame.reset_index(drop=True) if "sample_time" in frame.attrs else frame
