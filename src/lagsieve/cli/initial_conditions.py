"""Reading of a saved model's signals and initial output values from files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lagsieve import InputError
from lagsieve.cli.logs import Log, SignalRoles
from lagsieve.cli.options import ColumnOptions, InitialConditionOptions
from lagsieve.data.quoting import format_names
from lagsieve.data.record import Record
from lagsieve.data.simulation_arguments import interpolate_missing
from lagsieve.formatting import format_count
from lagsieve.model.equations import Model
from lagsieve.model.initial_state import check_warmup_length
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Floats


def read_simulation_log(model: Model, paths: list[Path], options: InitialConditionOptions) -> Log:
    """Read all signals of `model` for a simulation. An absent optional signal is NaN."""
    check_count("--init", options.init, minimum=0, optional=True)
    if options.y_init and options.init is not None:
        raise InputError("specify --init or --y-init, not both")
    log = read_signals(model, paths, options)
    missing_outputs = [signal for signal in model.outputs if signal not in log.frame]
    if missing_outputs and model.state_variables and not options.y_init:
        raise InputError(
            f"{log.path} has no column {missing_outputs[0]!r} for the initial values: "
            "name it with -y, or specify "
            f"{format_count(model.warmup, 'initial value')} with --y-init"
        )
    return _add_missing_columns(model, log)


def read_measured_log(model: Model, paths: list[Path], options: ColumnOptions) -> Log:
    """Read all signals of `model` from files that must contain the outputs."""
    log = read_signals(model, paths, options)
    if missing_outputs := [signal for signal in model.outputs if signal not in log.frame]:
        raise InputError(
            f"{log.path} has no column {missing_outputs[0]!r}: name the output with -y"
        )
    return _add_missing_columns(model, log)


def _add_missing_columns(model: Model, log: Log) -> Log:
    return Log(log.path, log.frame.reindex(columns=[*model.inputs, *model.outputs]))


def read_signals(model: Model, paths: list[Path], options: ColumnOptions) -> Log:
    """Read the signals of `model` that the files contain. The inputs that it uses are required."""
    required_columns = [*(options.inputs or model.used_inputs), *(options.outputs or model.outputs)]
    log = Log.from_files_at_rate(paths, options, required_columns, model)
    columns = _map_signals_to_columns(log, model.inputs, options.inputs, "-u")
    columns |= _map_signals_to_columns(log, model.outputs, options.outputs, "-y")
    for signal in model.used_inputs:
        columns[signal] = columns.get(signal) or log.require_column(signal)
    return log.select_signals(list(columns), list(columns.values()))


def build_model_record(model: Model, log: Log) -> Record:
    return SignalRoles(list(model.inputs), list(model.outputs)).build_record([log])


def build_initialized_record(
    model: Model, log: Log, options: InitialConditionOptions
) -> tuple[Record, int]:
    """Return the record of `log` with the initial outputs in its first rows, and their count.

    The initial outputs come from --y-init or from the measurements. They are interpolated if no two
    measurements are consecutive.
    """
    record = build_model_record(model, log)
    initial_values = _parse_initial_values(options.y_init, model) if options.y_init else None
    warmup_sample_count = model.warmup if options.init is None else options.init
    warmup_sample_count = warmup_sample_count if initial_values is None else initial_values.shape[1]
    log.check_row_count(warmup_sample_count)
    check_warmup_length(
        model, warmup_sample_count, "--init" if initial_values is None else "--y-init"
    )
    observed_mask = ~np.isnan(record.output_values.sum(axis=0))
    has_consecutive_outputs = (observed_mask[1:] & observed_mask[:-1]).any()
    if initial_values is None and observed_mask[0] and not has_consecutive_outputs:
        initial_values = np.array(
            [interpolate_missing(row)[:warmup_sample_count] for row in record.output_values]
        )
    if initial_values is not None:
        record = replace(record, values=record.values.copy())
        record.values[len(model.inputs) :, :warmup_sample_count] = initial_values
    return record, warmup_sample_count


def split_inputs_outputs(record: Record) -> tuple[Floats | None, Floats]:
    """Return `u` and `y` as samples x signals arrays. `u` is None for a time series."""
    u, y = np.split(record.values.T, [len(record.inputs)], axis=1)
    return u if record.inputs else None, y


def _map_signals_to_columns(
    log: Log, signals: tuple[str, ...], patterns: list[str] | None, option: str
) -> dict[str, str]:
    """Map `signals` to columns of `log`: in the order of `patterns` if given, or else by name."""
    if not patterns:
        return {signal: column for signal in signals if (column := log.find_column(signal))}
    if len(columns := log.match_patterns(patterns)) != len(signals):
        count_text = format_count(len(columns), "column")
        raise InputError(f"{option} matches {count_text}; the model has {format_names(signals)}")
    return dict(zip(signals, columns, strict=True))


def _parse_initial_values(texts: list[str], model: Model) -> Floats:
    """Parse the --y-init values into an array of shape (output_count, sample_count)."""
    try:
        values = np.array([list(map(float, text.split(","))) for text in texts])
    except ValueError:
        values = np.empty(0)
    if len(values) != len(model.outputs) or not np.isfinite(values).all():
        raise InputError(
            "--y-init takes numbers like 0.1,0.2, oldest first and equally many for each of "
            + format_names(model.outputs)
        )
    return values
