"""Conversion of simulation arguments to records, and of results to the caller's container type."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lagsieve.data.alignment import Argument, SampleTime, align_arguments
from lagsieve.data.record import MAX_ELEMENT_COUNT, Record, RowMapping
from lagsieve.data.signals import (
    get_input_defaults,
    is_experiment_list,
    is_polars,
    parse_signals,
    split_experiments,
)
from lagsieve.data.time_index import get_timestamps, has_time_index
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats

#: Fraction of the training range by which a signal may exceed it without a warning. New data
#: usually exceeds it slightly.
_EXTRAPOLATION_TOLERANCE = 0.05


class SimulationSetup(NamedTuple):
    """One experiment to simulate. Its outputs are NaN after the first `warmup_sample_count`."""

    record: Record
    warmup_sample_count: int
    u: Any
    y_init: Any

    def convert_result(self, values: Floats) -> Any:
        """Convert `values` (outputs x samples) to the container type and rows of the arguments."""
        return _convert_to_container(
            values, self.record.outputs, self.record.row_mappings[0], self.u, self.y_init
        )


def prepare_simulations(
    model: Any, u: Any, y_init: Any, n_samples: int | None
) -> Iterator[SimulationSetup]:
    """Validate the arguments, and yield the setup of each experiment at the model's sample time."""
    inputs, outputs = model.inputs, model.outputs
    _check_simulation_length(model, u, n_samples)
    u_experiments, y_init_experiments = split_experiments(u), [y_init]
    if has_multiple_experiments(u, y_init):
        y_init_experiments = (
            split_experiments(y_init) if y_init is not None else [None] * len(u_experiments)
        )
        u_experiments = u_experiments if u is not None else [None] * len(y_init_experiments)
    if len(y_init_experiments) != len(u_experiments):
        raise InputError(
            f"u has {len(u_experiments)} experiments but y_init has {len(y_init_experiments)}"
        )

    for u_experiment, y_init_experiment in zip(u_experiments, y_init_experiments, strict=True):
        input_values = np.empty((0, n_samples or 0))
        if u_experiment is not None:
            input_values = _read_inputs(model, u_experiment)
        output_values = np.empty((len(outputs), 0))
        if y_init_experiment is not None:
            table = (
                y_init_experiment
                if hasattr(y_init_experiment, "dtype") and np.ndim(y_init_experiment)
                else _convert_to_array_like(y_init_experiment)
            )
            output_values = parse_signals(table, "y_init", outputs).experiments[0]
        if not input_values.shape[1]:
            raise InputError("u has no samples")
        arguments = (
            Argument("u", u_experiment, inputs, input_values),
            Argument("y_init", y_init_experiment, outputs, output_values),
        )
        yield _build_simulation_setup(*arguments, (model.sample_time, model.time_unit))


def _read_inputs(model: Any, u: Any) -> Floats:
    """Return inputs x samples of one experiment. `u` may lack the inputs that are not used."""
    return parse_signals(u, "u", model.inputs, get_input_defaults(model)).experiments[0]


def _check_simulation_length(model: Any, u: Any, n_samples: int | None) -> None:
    """Raise `InputError` unless exactly one of `u` and `n_samples` sets the simulation length."""
    inputs, outputs = model.inputs, model.outputs
    if u is None and inputs:
        raise InputError(f"u is needed: the model's inputs are {', '.join(map(repr, inputs))}")
    is_count = isinstance(n_samples, Integral) and not isinstance(n_samples, bool)
    if u is None and not (is_count and n_samples and n_samples > 0):
        raise InputError(f"a model without inputs needs n_samples, not {n_samples!r}")
    if (
        u is None
        and n_samples
        and n_samples > (max_sample_count := MAX_ELEMENT_COUNT // len(outputs))
    ):
        raise InputError(f"n_samples is {n_samples:,}, and the limit is {max_sample_count:,}")
    if u is not None and n_samples is not None:
        raise InputError("n_samples is for models without inputs: u sets the simulation length")


def prepare_forecast(model: Any, u: Any, y: Any, n_samples: int | None = None) -> SimulationSetup:
    """Return the setup of a forecast that continues the measured `y`.

    The row mapping covers the rows of `u` after the end of `y`. A model without inputs forecasts
    `n_samples` samples.
    """
    if is_experiment_list(u) or is_experiment_list(y):
        raise InputError("u and y must be one experiment, not a list of them")
    if y is None:
        raise InputError("y is needed: the measured past of the output")
    _check_simulation_length(model, u, n_samples)
    sample_time = model.sample_time, model.time_unit
    y_argument = Argument(
        "y", y, model.outputs, parse_signals(y, "y", model.outputs).experiments[0]
    )
    if not y_argument.values.size:
        raise InputError("y has no samples")
    if u is None:
        alignment = align_arguments(
            [Argument("u", None, (), y_argument.values[:0]), y_argument], sample_time
        )
        output_values, index = alignment.values[1], y.index if has_time_index(y) else None
        input_values = np.empty((0, output_values.shape[1] + (n_samples or 0)))
        if index is not None and not isinstance(index, pd.PeriodIndex):
            index = alignment.times
        row_mapping = RowMapping(
            None if index is None else extend_index(index, input_values.shape[1], sample_time),
            slice(None),
        )
        if row_mapping.labels is None and (timestamps := get_timestamps(y)) is not None:
            row_mapping = RowMapping(
                pd.RangeIndex(input_values.shape[1]) + timestamps[0], slice(None)
            )
    else:
        u_argument = Argument("u", u, model.inputs, _read_inputs(model, u))
        input_values, output_values, row_mapping = _align_forecast_arguments(
            u_argument, y_argument, sample_time
        )
    warmup_sample_count = output_values.shape[1]
    sample_indices = np.arange(input_values.shape[1])[row_mapping.sample_indices]
    future_mask = sample_indices >= warmup_sample_count
    row_mapping = RowMapping(
        None if row_mapping.labels is None else row_mapping.labels[future_mask],
        sample_indices[future_mask],
    )
    return SimulationSetup(
        _build_simulation_record(
            model.inputs, model.outputs, input_values, output_values, row_mapping
        ),
        warmup_sample_count,
        u,
        y,
    )


def _align_forecast_arguments(
    u: Argument, y: Argument, sample_time: SampleTime
) -> tuple[Floats, Floats, RowMapping]:
    """Return `u` and `y` on one grid, and the row mapping of `u`.

    They are aligned by time if both have a time index. Otherwise they start at the same sample.
    """
    y_sample_count, u_sample_count = y.values.shape[1], u.values.shape[1]
    is_time_indexed = [has_time_index(u.data), has_time_index(y.data)]
    if all(is_time_indexed):
        # The name "y" would add a note that the indexes differ.
        alignment = align_arguments([u, y._replace(name="the past y")], sample_time)
    else:
        if y_sample_count > u_sample_count:
            raise InputError(
                f"y has {y_sample_count} samples and u only {u_sample_count}: u must hold the past "
                "inputs for all of y, followed by the future inputs"
            )
        has_row_numbers = not any(is_time_indexed) and all(
            get_timestamps(argument.data) is not None for argument in (u, y)
        )
        if has_row_numbers and not y.data.index.equals(u.data.index[:y_sample_count]):
            raise InputError("the rows of y must be the first rows of u, but their indexes differ")
        padded_outputs = np.pad(
            y.values, [(0, 0), (0, u_sample_count - y_sample_count)], constant_values=np.nan
        )
        alignment = align_arguments(
            [u, Argument("y", None, y.signal_names, padded_outputs)], sample_time
        )
    (input_values, output_values), row_mapping = alignment.values, alignment.row_mappings[0]
    y_sample_indices = alignment.row_mappings[1].sample_indices
    past_sample_indices = np.arange(output_values.shape[1])[y_sample_indices][:y_sample_count]
    if alignment.is_resampled:
        past_sample_indices = np.flatnonzero(~np.isnan(output_values).all(axis=0))
    if row_mapping.labels is None and is_time_indexed[1]:
        row_mapping = RowMapping(
            extend_index(y.data.index, input_values.shape[1], sample_time), slice(None)
        )
    return input_values, output_values[:, : past_sample_indices.max(initial=0) + 1], row_mapping


def _build_simulation_record(
    inputs: Sequence[str],
    outputs: Sequence[str],
    input_values: Floats,
    output_values: Floats,
    row_mapping: RowMapping,
) -> Record:
    """Build a record of `input_values`, whose outputs are NaN after `output_values`."""
    values = np.full((len(input_values) + len(output_values), input_values.shape[1]), np.nan)
    values[: len(input_values)] = input_values
    values[len(input_values) :, : output_values.shape[1]] = output_values
    experiment_offsets = np.array([0, input_values.shape[1]])
    return Record(
        tuple(inputs), tuple(outputs), values, experiment_offsets, row_mappings=(row_mapping,)
    )


def _build_simulation_setup(
    u: Argument, y_init: Argument, sample_time: SampleTime
) -> SimulationSetup:
    """Align `y_init` with `u`: by time if both have a time index, else with the first rows."""
    output_values = y_init.values
    has_timestamps = has_time_index(y_init.data) and y_init.values.size > 0
    if has_timestamps and has_time_index(u.data):
        _check_same_start(get_timestamps(u.data), get_timestamps(y_init.data))
    else:
        _check_warmup_length(output_values.shape[1], u.values.shape[1])
    y_init_argument = (
        y_init if has_timestamps and has_time_index(u.data) else y_init._replace(data=None)
    )
    alignment = align_arguments([u, y_init_argument] if output_values.size else [u], sample_time)
    input_values, row_mapping = alignment.values[0], alignment.row_mappings[0]
    if output_values.size and alignment.values[1] is not output_values:
        present_mask = ~np.isnan(alignment.values[1]).all(axis=0)
        last_present_index = np.flatnonzero(present_mask).max(initial=0)
        sample_indices = alignment.row_mappings[1].sample_indices
        last_index = (
            last_present_index if isinstance(sample_indices, slice) else sample_indices.max()
        )
        output_values = alignment.values[1][:, : 1 + last_index]
        if alignment.is_resampled:
            output_values = np.array([interpolate_missing(row) for row in output_values])
    if row_mapping.labels is None and has_timestamps:
        row_mapping = RowMapping(
            extend_index(y_init.data.index, input_values.shape[1], sample_time), slice(None)
        )
    record = _build_simulation_record(
        u.signal_names, y_init.signal_names, input_values, output_values, row_mapping
    )
    return SimulationSetup(record, output_values.shape[1], u.data, y_init.data)


def interpolate_missing(values: Floats) -> Floats:
    """Interpolate NaN in `values` linearly: a simulation needs every initial sample of its grid."""
    if not (present_indices := np.flatnonzero(~np.isnan(values))).size:
        return values
    return np.interp(np.arange(len(values)), present_indices, values[present_indices])


def _check_warmup_length(warmup_sample_count: int, sample_count: int) -> None:
    if warmup_sample_count > sample_count:
        raise InputError(
            f"y_init has {warmup_sample_count} samples, more than the {sample_count} to simulate"
        )


def _check_same_start(u: Any, y_init: Any) -> None:
    """Raise `InputError` unless the timestamps `y_init` start with `u` and end within it."""
    if u.dtype.kind != y_init.dtype.kind and {u.dtype.kind, y_init.dtype.kind} & set("mM"):
        return  # `resample_to_grid` reports incompatible timestamps
    if (getattr(u, "tz", None) is None) != (getattr(y_init, "tz", None) is None):
        return
    tolerance = (u.max() - u.min()) / max(len(u) - 1, 1) / 2
    if abs(y_init.min() - u.min()) > tolerance:
        raise InputError(
            f"y_init begins at {y_init.min()} and u at {u.min()}, but y_init holds the first "
            "outputs of the simulation, so the two must begin together. To continue from the end "
            "of y, use forecast(u, y)"
        )
    if y_init.max() - u.max() > tolerance:
        raise InputError(f"y_init ends at {y_init.max()}, after u ends at {u.max()}")


def extend_index(index: pd.Index, length: int, sample_time: SampleTime) -> pd.Index | None:
    """Extend `index` to `length` times at its own step, or return None if the step is unknown."""
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[0], periods=length, name=index.name)
    is_datetime = isinstance(index, pd.DatetimeIndex)
    if is_datetime and (frequency := index.freq or index.inferred_freq):
        return pd.date_range(index[0], periods=length, freq=frequency, name=index.name)
    if len(index) > 1:
        step = (index[-1] - index[0]) / (len(index) - 1)
    elif sample_time[0]:
        step = pd.Timedelta(seconds=sample_time[0]) if index.dtype.kind in "mM" else sample_time[0]
    else:
        return None
    extension = index[-1] + pd.Index(np.arange(1, length - len(index) + 1)) * step
    return index.append(extension).rename(index.name)


def has_multiple_experiments(u: Any, y_init: Any) -> bool:
    return is_experiment_list(u) or (
        u is None and is_experiment_list(y_init) and hasattr(y_init[0], "shape")
    )


def _convert_to_array_like(y_init: Any) -> Any:
    if not hasattr(y_init, "__len__") or isinstance(y_init, list | tuple):
        return np.atleast_1d(y_init)
    return y_init


def _convert_to_container(
    values: Floats, names: Sequence[str], row_mapping: RowMapping, u: Any, y: Any
) -> Any:
    """Convert `values` (signals x samples) to the container type of `y`, or else of `u`.

    One signal gives a 1-D result, unless `y` is 2-D.
    """
    values = values[:, row_mapping.sample_indices]
    is_one_dimensional = len(names) == 1 and (y is None or len(np.shape(y)) < 2)
    tables = [
        data for data in (y, u) if isinstance(data, pd.Series | pd.DataFrame) or is_polars(data)
    ]
    if not tables:
        return values[0] if is_one_dimensional else np.ascontiguousarray(values.T)
    if is_polars(tables[0]):
        polars = sys.modules["polars"]
        frame = polars.DataFrame(dict(zip(names, values, strict=True)))
        return frame.to_series() if is_one_dimensional else frame
    matching_indexes = [
        data.index for data in tables if not is_polars(data) and len(data) == values.shape[1]
    ]
    index = next(iter(matching_indexes), None) if row_mapping.labels is None else row_mapping.labels
    if is_one_dimensional:
        return pd.Series(values[0], index, name=names[0])
    return pd.DataFrame(values.T, index, list(names))


def split_by_experiment(values: Floats, record: Record, u: Any, y: Any) -> Any:
    """Split `values` (outputs x samples of `record`) by experiment, each in the form of `y`."""
    y_experiments = split_experiments(y)
    u_experiments = [None] * len(y_experiments) if u is None else split_experiments(u)
    results = [
        _convert_to_container(
            values[:, slice(*segment)], record.outputs, row_mapping, u_experiment, y_experiment
        )
        for segment, row_mapping, u_experiment, y_experiment in zip(
            record.experiments, record.row_mappings, u_experiments, y_experiments, strict=True
        )
    ]
    return results if is_experiment_list(y) else results[0]


def warn_if_extrapolating(
    records: Iterable[Record], signals: Iterable[str], ranges: Mapping[str, tuple[float, float]]
) -> None:
    """Emit one warning for all `signals` that exceed their training `ranges` in `records`."""
    records, messages = list(records), []
    for signal in (signal for signal in signals if signal in ranges):
        training_min, training_max = ranges[signal]
        period = records[0].periods.get(signal) if records else None
        if period and training_max - training_min >= period.length:
            continue  # the training range contains every angle
        extrema = [
            extremum
            for record in records
            for extremum in record.ranges[signal]
            if not math.isnan(extremum)
        ]
        minimum, maximum = min(extrema, default=training_min), max(extrema, default=training_max)
        excess, value = max((training_min - minimum, minimum), (maximum - training_max, maximum))
        if excess > _EXTRAPOLATION_TOLERANCE * (training_max - training_min):
            percentage_text = (
                f"{excess / (training_max - training_min):.0%} of "
                if training_max > training_min
                else ""
            )
            messages.append(
                f"{signal!r} reaches {value:.4g}, which is {excess:.3g} outside its training range "
                f"({percentage_text}{training_min:.4g} to {training_max:.4g})"
            )
    if messages:
        warnings.warn("; ".join(messages) + ": the model is extrapolating", stacklevel=4)
