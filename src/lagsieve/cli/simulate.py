"""The `lagsieve simulate` command: free-run simulation or k-step-ahead prediction."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lagsieve import NARX, DivergenceError, InputError, load
from lagsieve.cli import console
from lagsieve.cli.documents import format_csv, print_json, serialize_errors
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import (
    build_initialized_record,
    build_model_record,
    read_simulation_log,
    split_inputs_outputs,
)
from lagsieve.cli.logs import Log, check_single_experiment
from lagsieve.cli.options import SimulateOptions
from lagsieve.cli.output_files import check_csv_destination, guard_file_write
from lagsieve.data.atomic_write import write_text
from lagsieve.data.record import Record
from lagsieve.data.simulation_arguments import warn_if_extrapolating
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.diagnostics.assessment import OutputEstimate, score_estimate
from lagsieve.formatting import format_count, format_number
from lagsieve.model.equations import Model
from lagsieve.model.prediction_intervals import compute_record_band
from lagsieve.model.segments import find_complete_input_ranges
from lagsieve.model.simulation import simulate_record
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Floats

MAX_SAMPLE_COUNT = 100_000_000


class _SimulationOutput(NamedTuple):
    """The simulated or predicted outputs. `band` is (lower, upper), or empty without --band."""

    values: Floats  # samples x outputs
    warmup_sample_count: int
    band: tuple[Floats, ...]


def run_command(options: SimulateOptions) -> int:
    """Simulate or predict the outputs, and write them with their errors.

    Return `EXIT_FAILURE` if the model diverges.
    """
    _check_options(options)
    estimator = load(options.model)
    model = estimator.model_
    log = read_simulation_log(model, options.files, options)
    if options.samples:
        if model.inputs:
            raise InputError("--samples applies only to a time series, and this model has inputs")
        log = Log(log.path, log.frame.reset_index(drop=True).reindex(range(options.samples)))
    compute_outputs = _predict_ahead if options.horizon else _simulate_free_run
    try:
        with enter_execution_context("simulating"):
            simulation = compute_outputs(estimator, log, options)
    except DivergenceError as divergence:
        console.print_error(f"{log.path}: {divergence}")
        return console.EXIT_FAILURE
    measurements = log.frame[list(model.outputs)].to_numpy()
    if model.periods:
        record = Record((), model.outputs, measurements.T, np.array([0, len(measurements)]))
        periods = {name: period._replace(command=None) for name, period in model.periods.items()}
        measurements = unwrap_record(record, periods).values.T
    errors = {
        name: score_estimate(
            measurements[simulation.warmup_sample_count :, index],
            simulation.values[simulation.warmup_sample_count :, index],
            period=model.periods.get(name),
        )
        for index, name in enumerate(model.outputs)
    }
    _write_results(
        _build_output_table(log, model, simulation),
        errors,
        simulation.warmup_sample_count,
        log.path,
        options,
    )
    return 0


def _check_options(options: SimulateOptions) -> None:
    check_csv_destination(options.save, [options.model, *options.files])
    check_single_experiment(options.files, options.join)
    check_count("--horizon", options.horizon, optional=True)
    check_count("--samples", options.samples, optional=True)
    if options.band is not None and not 0 < options.band < 1:
        raise InputError(f"--band takes a level between 0 and 1, such as 0.9, not {options.band:g}")
    if options.y_init and options.horizon:
        raise InputError("--horizon uses measured outputs, so it is incompatible with --y-init")
    if (options.samples or 0) > MAX_SAMPLE_COUNT:
        raise InputError(f"--samples exceeds the limit of {MAX_SAMPLE_COUNT:,}")


def _simulate_free_run(estimator: NARX, log: Log, options: SimulateOptions) -> _SimulationOutput:
    """Simulate the model on the inputs of `log`.

    `NARX.simulate` requires complete inputs and initial outputs. If any are missing, the simulation
    is reinitialized from the measured outputs that follow.
    """
    model = estimator.model_
    record, warmup_sample_count = build_initialized_record(model, log, options)
    u, y = split_inputs_outputs(record)
    has_delayed_start = (
        np.isnan(y[:warmup_sample_count]).any() and not np.isnan(y[warmup_sample_count:]).all()
    )
    if not has_delayed_start and find_complete_input_ranges(model, record) == record.experiments:
        y_init = y[:warmup_sample_count] if warmup_sample_count else None
        sample_count = None if model.inputs else len(y)
        values = np.reshape(estimator.simulate(u, y_init, n_samples=sample_count), y.shape)
        band = (
            estimator.band(u, y_init, options.band, n_samples=sample_count) if options.band else ()
        )
        return _SimulationOutput(values, warmup_sample_count, band)
    console.print_warning(
        f"{log.path}: the simulation restarts from measured outputs after each gap"
    )
    record = unwrap_record(record, model.periods)
    warn_if_extrapolating([record], model.used_inputs, model.ranges)
    values = record.wrap_outputs(simulate_record(model, record, warmup_sample_count)).T
    values[:warmup_sample_count] = y[:warmup_sample_count]
    if not options.band:
        return _SimulationOutput(values, warmup_sample_count, ())
    limits = compute_record_band(
        model, record, warmup_sample_count, options.band, np.random.default_rng(0)
    )
    lower, upper = record.wrap_band(*limits)
    return _SimulationOutput(values, warmup_sample_count, (lower.T, upper.T))


def _predict_ahead(estimator: NARX, log: Log, options: SimulateOptions) -> _SimulationOutput:
    assert options.horizon is not None
    u, y = split_inputs_outputs(build_model_record(estimator.model_, log))
    band = estimator.predict_band(u, y, options.horizon, options.band) if options.band else ()
    return _SimulationOutput(estimator.predict(u, y, options.horizon), options.init or 0, band)


def _build_output_table(log: Log, model: Model, simulation: _SimulationOutput) -> pd.DataFrame:
    values_by_suffix = dict(
        zip(["", "_lower", "_upper"], [simulation.values, *simulation.band], strict=False)
    )
    frames = [
        pd.DataFrame(values, log.frame.index, [name + suffix for name in model.outputs])
        for suffix, values in values_by_suffix.items()
    ]
    return pd.concat(frames, axis=1)


def _write_results(
    table: pd.DataFrame,
    errors: dict[str, OutputEstimate],
    warmup_sample_count: int,
    file: str,
    options: SimulateOptions,
) -> None:
    """Write `table` and `errors`. If the CSV goes to stdout, `errors` go to stderr."""
    if options.save:
        with guard_file_write():
            write_text(options.save, format_csv(table))
    kind = f"{options.horizon}-step" if options.horizon else "free-run"
    lines = [
        f"{name}: {kind} RMSE {format_number(estimate.rmse)}, fit {estimate.fit_percent:.2f}%, "
        f"over {format_count(estimate.row_count, 'row')}"
        for name, estimate in errors.items()
        if estimate.row_count
    ]
    if options.json:
        document = {"file": file, "init": warmup_sample_count, "horizon": options.horizon}
        outputs = {name: serialize_errors(estimate) for name, estimate in errors.items()}
        values_document = (
            {}
            if options.save
            else {"values": {name: column.to_numpy() for name, column in table.items()}}
        )
        print_json(document | {"outputs": outputs} | values_document)
    elif options.save:
        console.print_blocks([*lines, f"Wrote {format_count(len(table), 'row')} to {options.save}"])
    else:
        print(format_csv(table), end="", flush=True)
        for line in lines:
            console.print_notice(line)
