"""The `lagsieve forecast` command, which predicts the outputs after the last measurement."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lagsieve import DivergenceError, InputError, load
from lagsieve.cli import console
from lagsieve.cli.documents import format_csv, move_index_to_columns, print_json
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import read_measured_log, read_signals
from lagsieve.cli.logs import Log, check_single_experiment
from lagsieve.cli.options import ForecastOptions
from lagsieve.cli.output_files import check_csv_destination, guard_file_write
from lagsieve.cli.simulate import MAX_SAMPLE_COUNT
from lagsieve.data.atomic_write import write_text
from lagsieve.data.simulation_arguments import extend_index
from lagsieve.data.time_index import has_time_index
from lagsieve.formatting import format_count
from lagsieve.model.equations import Model
from lagsieve.parameter_checks import check_count


def run_command(options: ForecastOptions) -> int:
    """Forecast from the last measured output, and write the result. Fail if the model diverges."""
    check_csv_destination(
        options.save, filter(None, [options.model, *options.files, options.future])
    )
    check_single_experiment(options.files, options.join)
    check_count("--samples", options.samples, optional=True, maximum=MAX_SAMPLE_COUNT)
    estimator = load(options.model)
    model = estimator.model_
    log = read_measured_log(model, options.files, options)
    y = log.frame[list(model.outputs)]
    y = y.iloc[: 1 + np.flatnonzero(y.notna().any(axis=1)).max(initial=0)]
    u = _build_input_table(model, log, len(y), options)
    try:
        with enter_execution_context("forecasting"), console.prefix_warnings(log.path):
            if model.inputs:
                table = estimator.forecast(u, y)
            else:
                table = estimator.forecast(None, y, n_samples=len(u) - len(y))
    except DivergenceError as divergence:
        console.print_error(f"{log.path}: {divergence}")
        return console.EXIT_FAILURE
    _write_forecast(table, log.path, options)
    return 0


def _build_input_table(
    model: Model, log: Log, past_row_count: int, options: ForecastOptions
) -> pd.DataFrame:
    """Return the inputs of the first `past_row_count` rows of `log`, followed by the future inputs.

    These come from the remaining rows or from --future. --samples truncates them, or pads them with
    their last values.
    """
    u = log.frame[list(model.inputs)]
    if options.join:  # joined files usually end at different times
        input_lengths = [
            np.flatnonzero(u[name].notna()).max(initial=0) + 1 for name in model.used_inputs
        ]
        u = u.iloc[: max(past_row_count, min(input_lengths, default=len(u)))]
    if options.future:
        if not model.inputs:
            raise InputError("a time series has no future inputs: specify --samples")
        future_inputs = read_signals(model, [options.future], replace(options, outputs=None)).frame
        u = _append_future_rows(
            u.iloc[:past_row_count], future_inputs.reindex(columns=u.columns), model
        )
    if options.samples:
        u = u.iloc[: past_row_count + options.samples]
        if (padding_row_count := past_row_count + options.samples - len(u)) and model.inputs:
            console.print_warning(
                "the inputs are held at their last values for "
                f"{format_count(padding_row_count, 'row')}"
            )
        u = _append_future_rows(
            u, u.iloc[[-1] * padding_row_count].reset_index(drop=True), model, by_time=False
        )
    if len(u) == past_row_count:
        raise InputError(
            f"{log.path} has no rows after its last output: "
            + "add rows with the future inputs, or specify --future or " * bool(model.inputs)
            + "specify " * (not model.inputs)
            + "--samples"
        )
    return u


def _append_future_rows(
    past: pd.DataFrame, future: pd.DataFrame, model: Model, by_time: bool = True
) -> pd.DataFrame:
    """Concatenate `past` and `future`.

    If `by_time` is true and both have a time index, keep only the future rows after the end of
    `past`. Otherwise append all of them, and extend the time index of `past` if it has one.
    """
    if by_time and has_time_index(past) and has_time_index(future):
        try:
            combined_rows = pd.concat([past, future[future.index > past.index[-1]]])
        except TypeError:
            raise InputError("the time columns of --future and the log differ in type") from None
        if len(combined_rows) == len(past):
            raise InputError(f"--future has no rows after the last output, at {past.index[-1]}")
    else:
        combined_rows = pd.concat([past, future], ignore_index=True)
        if has_time_index(past):
            index = extend_index(
                past.index, len(combined_rows), (model.sample_time, model.time_unit)
            )
            combined_rows = combined_rows if index is None else combined_rows.set_axis(index)
    combined_rows.attrs = past.attrs
    return combined_rows.rename_axis(past.index.name)


def _write_forecast(table: pd.DataFrame, file: str, options: ForecastOptions) -> None:
    if options.save:
        with guard_file_write():
            write_text(options.save, format_csv(table))
    if options.json:
        output_table = move_index_to_columns(table)
        date_dtypes = {
            name: str for name, column in output_table.items() if column.dtype.kind in "mM"
        }
        print_json({"file": file, "forecast": output_table.astype(date_dtypes)})
    elif options.save:
        console.print_blocks([f"Wrote {format_count(len(table), 'row')} to {options.save}"])
    else:
        print(format_csv(table), end="", flush=True)
