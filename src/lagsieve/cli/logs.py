"""Reading of data files, and assignment of their columns to inputs, outputs and weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lagsieve import InputError, match_columns, read
from lagsieve.cli.console import format_with_flags, prefix_warnings, print_warning
from lagsieve.cli.options import FitOptions, ReaderOptions, RecordOptions, SelectOptions
from lagsieve.cli.workflow_options import InspectOptions
from lagsieve.data.io.columns import match_name, strip_unit
from lagsieve.data.io.table import TEXT_COLUMN_REASON
from lagsieve.data.quoting import format_names
from lagsieve.data.record import Record
from lagsieve.data.signals import build_record
from lagsieve.data.time_axis import is_same_rate
from lagsieve.data.time_units import convert_duration, format_duration, parse_duration
from lagsieve.formatting import format_count, indent_lines


@dataclass(frozen=True, eq=False)
class Log:
    """The data of one experiment. `path` is its file name, or the joined file names."""

    path: str
    frame: pd.DataFrame

    @classmethod
    def from_files(
        cls,
        paths: Sequence[Path],
        options: ReaderOptions,
        required_columns: list[str] | None = None,
        sample_time: str | None = None,
    ) -> Log:
        """Read and join `paths`. Invalid cells outside `required_columns` only add a note."""
        frame = read(
            *paths,
            sample_time=sample_time,
            time=None if options.time.lower() == "none" else options.time,
            decimal=options.decimal,
            day_first=options.day_first,
            time_zone=options.time_zone,
            clock_format=options.clock_format,
            missing=options.missing,
            sheet=options.sheet,
            header=options.header,
            encoding=options.encoding,
            needed=required_columns,
            keep_text=isinstance(options, SelectOptions),
        )
        return cls(" + ".join(map(str, paths)), frame)

    @classmethod
    def from_files_at_rate(
        cls,
        paths: Sequence[Path],
        options: ReaderOptions,
        required_columns: list[str] | None,
        reference: Any,
    ) -> Log:
        """Read `paths`, resampled to the sample time of `reference`, a model or a `Log`."""
        log = cls.from_files(paths, options, required_columns)
        if log.has_same_sample_time(reference):
            return log
        sample_time_text = format_duration(reference.sample_time, reference.time_unit)
        print_warning(
            f"{log.path} has a sample time of {log.sample_time_text}, "
            f"but the model has {sample_time_text}: resampling to the model's sample time"
        )
        sample_time = convert_duration(reference.sample_time, reference.time_unit, log.time_unit)
        return cls.from_files(paths, options, required_columns, str(sample_time))

    @property
    def sample_time(self) -> float | None:
        return self.frame.attrs.get("sample_time")

    @property
    def time_unit(self) -> str | None:
        return self.frame.attrs.get("time_unit")

    @property
    def sample_time_text(self) -> str:
        return format_duration(self.sample_time or 0, self.time_unit)

    @property
    def size_text(self) -> str:
        suffix = f", sample time {self.sample_time_text}" if self.sample_time else ""
        return format_count(len(self.frame), "row") + suffix

    @property
    def notes(self) -> list[str]:
        return list(map(format_with_flags, self.frame.attrs["notes"]))

    def match_patterns(self, patterns: Sequence[str]) -> list[str]:
        """Return the columns that match `patterns`. An error message includes the file name."""
        try:
            return match_columns(self.frame, patterns)
        except InputError as error:
            is_list = any(
                len([*filter(self.find_column, pattern.split(","))]) > 1 for pattern in patterns
            )
            hint = ". For several columns, repeat the option" * is_list
            raise InputError(f"{self.path}: ", error.message, hint) from None

    def find_column(self, signal: str) -> str | None:
        """Return the unique column that matches `signal` by normalized name or alias, or None."""
        matches = match_name(list(self.frame), signal)
        aliases = self.frame.attrs["aliases"]
        matches = matches or [
            aliases[alias]
            for alias in match_name(list(aliases), signal)
            if aliases[alias] in self.frame
        ]
        # the column name may omit the unit
        if not matches and signal.endswith((")", "]")):
            unitless_names = [name for name in self.frame if not name.endswith((")", "]"))]
            matches = match_name(unitless_names, strip_unit(signal))
        return matches[0] if len(matches) == 1 else None

    def require_column(self, signal: str) -> str:
        """Return the column that matches `signal`, or raise `InputError`."""
        if name := self.find_column(signal):
            return name
        if reason := self.frame.attrs["set_aside"].get(signal):
            raise InputError(f"{self.path}: column {signal!r} is not a signal: ", reason)
        raise InputError(f"{self.path} has no column {signal!r}; it has {format_names(self.frame)}")

    def select_signals(self, signals: Sequence[str], columns: Sequence[str]) -> Log:
        """Return a log with only `columns`, renamed to `signals`."""
        return Log(self.path, self.frame[list(columns)].set_axis(list(signals), axis=1))

    def has_same_sample_time(self, reference: Any) -> bool:
        """Return whether the sample time matches that of `reference`, or either is unknown."""
        if not (self.sample_time and reference.sample_time):
            return True
        reference_sample_time = convert_duration(
            reference.sample_time, reference.time_unit, self.time_unit
        )
        return is_same_rate(self.sample_time, reference_sample_time)

    def split_holdout(self, fraction: float) -> tuple[Log, Log]:
        """Split the log into its training rows and the last `fraction` of its rows."""
        split_index = round((1 - fraction) * len(self.frame)) if 0 < fraction < 1 else 0
        if not 0 < split_index < len(self.frame):
            raise InputError(
                f"--holdout must be a fraction of the rows, such as 0.25, not {fraction:g}"
            )
        holdout_frame = self.frame.iloc[split_index:].copy()
        holdout_frame.attrs["notes"] = []
        training_log = Log(self.path, self.frame.iloc[:split_index])
        return training_log, Log(f"the end of {self.path}", holdout_frame)

    def check_row_count(self, warmup_sample_count: int) -> None:
        """Raise `InputError` unless the log has more than `warmup_sample_count` rows."""
        if warmup_sample_count >= len(self.frame):
            raise InputError(
                f"{self.path} has {format_count(len(self.frame), 'row')}, so no rows remain to "
                f"simulate after {warmup_sample_count} initial values"
            )

    def format_summary(self) -> list[str]:
        return [f"Read {self.path}: {self.size_text}", *indent_lines(self.notes)]

    def to_document(self) -> dict[str, Any]:
        return {
            "file": self.path,
            "rows": len(self.frame),
            "sample_time": self.sample_time,
            "time_unit": self.time_unit,
            "notes": self.notes,
        }


@dataclass(frozen=True)
class SignalRoles:
    """The names of the input, output and weight columns.

    `column_numbers` are the 1-based numbers of the inputs and outputs, if all were specified by
    number.
    """

    inputs: list[str]
    outputs: list[str]
    weight: str | None = None
    column_numbers: list[str] | None = None

    @classmethod
    def from_options(
        cls,
        log: Log,
        options: RecordOptions,
        weight_column: str | None = None,
        use_all_inputs: bool = False,
    ) -> SignalRoles:
        """Resolve -y, -u and `weight_column` against the columns of `log`.

        Without -u, the remaining columns are the inputs. Several are an error unless
        `use_all_inputs`.
        """
        if not options.outputs:
            raise InputError(
                f"{log.path}: specify the output with -y, from {format_names(log.frame)}"
            )
        outputs = log.match_patterns(options.outputs)
        weights = log.match_patterns([weight_column] if weight_column else [])
        if len(weights) > 1 or set(weights) & set(outputs):
            raise InputError(
                f"--weight-column must be one other column, not {format_names(weights)}"
            )
        candidate_inputs = [name for name in log.frame if name not in outputs + weights]
        inputs = _resolve_inputs(log, options, candidate_inputs, use_all_inputs)
        patterns = [*options.outputs, *(options.inputs or ())]
        column_numbers = None
        if all(pattern.isdecimal() and pattern not in log.frame for pattern in patterns):
            file_columns = log.frame.attrs["file_columns"]
            column_numbers = [str(file_columns.index(name) + 1) for name in inputs + outputs]
        return cls(inputs, outputs, weights[0] if weights else None, column_numbers)

    def extract_from_logs(self, logs: Sequence[Log]) -> list[Log]:
        try:
            return [self.extract_signals(log) for log in logs]
        except InputError as error:
            hint = ". If the files hold different signals of one experiment, specify --join"
            raise InputError(error.message, hint) from None

    def extract_signals(self, log: Log, include_weight: bool = True) -> Log:
        """Return these signals from `log`, matched by name, or failing that by `column_numbers`."""
        signals = self.inputs + self.outputs
        if self.column_numbers and not all(map(log.find_column, signals)):
            columns = log.match_patterns(self.column_numbers)
        else:
            columns = list(map(log.require_column, signals))
        if self.weight and include_weight:
            signals, columns = [*signals, self.weight], [*columns, log.require_column(self.weight)]
        return log.select_signals(signals, columns)

    def build_fit_arguments(self, logs: Sequence[Log]) -> tuple[Any, Any, Any]:
        """Return `u`, `y` and `sample_weight` for the library, with one experiment per log."""
        frames = [log.frame for log in logs]
        u = [frame[self.inputs] for frame in frames] if self.inputs else None
        y = [frame[self.outputs] for frame in frames]
        if self.weight is None or self.weight not in frames[0]:
            return u, y, None
        # Rows inserted to fill a time gap have no output, so their missing weight is set to 0.
        weights = [
            frame[self.weight].mask(frame[self.outputs].isna().all(axis=1), 0.0) for frame in frames
        ]
        return u, y, weights

    def build_record(self, logs: Sequence[Log]) -> Record:
        """Convert `logs` to a `Record`. For a single log, messages include its file name."""
        try:
            with prefix_warnings(logs[0].path) if len(logs) == 1 else nullcontext():
                return build_record(*self.build_fit_arguments(logs))
        except InputError as error:
            raise error.add_context(f"{logs[0].path}: " * (len(logs) == 1)) from None


def group_experiment_files(files: list[Path], join: bool) -> list[list[Path]]:
    """Return the files of each experiment: one group if `join`, or else one per file."""
    return [files] if join and files else [[path] for path in files]


def check_single_experiment(files: list[Path], join: bool) -> None:
    if len(files) > 1 and not join:
        raise InputError("specify one file, or --join for several files of one experiment")


def read_logs(
    options: FitOptions | SelectOptions | InspectOptions, required_columns: list[str] | None
) -> list[Log]:
    if options.sample_time is not None:
        # validate first, so that the error names no file
        parse_duration(options.sample_time)
    groups = group_experiment_files(options.files, options.join)
    return [
        Log.from_files(paths, options, required_columns, options.sample_time) for paths in groups
    ]


def get_required_columns(
    options: RecordOptions, weight_column: str | None = None
) -> list[str] | None:
    """Return the column patterns in `options`, or None if any column may be an input."""
    if not (options.outputs and (options.inputs or options.no_input)):
        return None
    return [*options.outputs, *(options.inputs or ()), *filter(None, [weight_column])]


def _resolve_inputs(
    log: Log, options: RecordOptions, candidate_inputs: list[str], use_all_inputs: bool
) -> list[str]:
    """Return the input columns that -u or --no-input selects from `candidate_inputs`."""
    if options.no_input:
        if options.inputs:
            raise InputError("-u and --no-input are mutually exclusive")
        return []
    if not options.inputs:
        if len(candidate_inputs) > 1 and not use_all_inputs:
            # A measured output that is used as an input makes the free-run error optimistic.
            raise InputError(
                f"{log.path}: which of {format_names(candidate_inputs)} are inputs? "
                "Specify each with -u, "
                "all with -u '*', or none with --no-input"
            )
        text_columns = [
            name
            for name, reason in log.frame.attrs["set_aside"].items()
            if reason == TEXT_COLUMN_REASON
        ]
        if text_columns and not candidate_inputs:
            print_warning(
                f"{log.path}: no input is used: found only text in {format_names(text_columns)}"
            )
        return candidate_inputs
    inputs = []
    for pattern in options.inputs:
        matches = log.match_patterns([pattern])
        if not (input_matches := [name for name in matches if name in candidate_inputs]):
            raise InputError(f"{matches[0]!r} is an output or the weight, so it cannot be an input")
        inputs += input_matches
    return list(dict.fromkeys(inputs))


def check_sample_times(logs: Sequence[Log]) -> None:
    """Raise `InputError` if the known sample times of `logs` differ."""
    timed_logs = [log for log in logs if log.sample_time]
    for log in timed_logs[1:]:
        if not log.has_same_sample_time(timed_logs[0]):
            raise InputError(
                f"{log.path} has a sample time of {log.sample_time_text}, "
                f"but {timed_logs[0].path} has {timed_logs[0].sample_time_text}: "
                "specify --sample-time for all files, or --join if they contain the "
                "signals of one experiment"
            )
