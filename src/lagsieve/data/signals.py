"""Conversion of user data (arrays, lists, pandas, Polars) to records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.data.alignment import AlignedArguments, Argument, SampleTime, align_arguments
from lagsieve.data.quoting import format_names
from lagsieve.data.record import MAX_ELEMENT_COUNT, Record
from lagsieve.data.time_axis import is_same_rate
from lagsieve.data.time_units import convert_duration, format_duration
from lagsieve.errors import InputError, Option
from lagsieve.runtime.arrays import Floats

#: Maximum absolute value: the sum of squares of a cubic term could overflow above it.
MAX_MAGNITUDE = 1e30


@dataclass(frozen=True)
class Signals:
    """One argument of a call, such as `u`: its experiments as arrays of signals x samples."""

    names: tuple[str, ...]
    experiments: list[Floats]


def build_record(
    u: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    sample_time: SampleTime = (None, None),
    defaults: Mapping[str, float] = frozendict(),
) -> Record:
    """Validate and align `u`, `y` and `sample_weight`, and join them into a record.

    `inputs`, `outputs` and `sample_time` are those that a fitted model expects. An input in
    `defaults` may be absent from `u`, and then has that constant value.
    """
    if y is None:
        raise InputError("y is needed: the measured output")
    if (name := getattr(u, "name", None)) in (outputs or ()) and isinstance(u, pd.Series):
        raise InputError(f"u is given {name!r}, but {name!r} is an output of the model")
    _check_record_size(
        _count_rows(split_experiments(y)), _count_signals(u, inputs) + _count_signals(y, outputs)
    )
    output_signals = parse_signals(y, "y", outputs)
    lengths = [experiment.shape[1] for experiment in output_signals.experiments]
    if u is None and all(name in defaults for name in inputs or ()):
        constants = np.array([defaults[name] for name in inputs or ()], float)[:, None]
        input_signals = Signals(tuple(inputs or ()), [constants.repeat(n, axis=1) for n in lengths])
    else:
        input_signals = parse_signals(u, "u", inputs, defaults)
    _check_experiment_count("u", input_signals, lengths)
    names = input_signals.names + output_signals.names
    if duplicate_names := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"the name {duplicate_names[0]!r} is given to more than one signal")

    weights = None if sample_weight is None else _parse_weights(sample_weight, lengths)
    aligned_experiments = _align_experiments(
        u, y, input_signals, output_signals, weights, sample_time
    )
    experiment_offsets = np.cumsum(
        [0, *(alignment.values[1].shape[1] for alignment in aligned_experiments)]
    )
    # A grid may have more rows than were given.
    _check_record_size(experiment_offsets[-1], len(names))
    values = np.empty((len(names), experiment_offsets[-1]))
    np.concatenate(
        [alignment.values[0] for alignment in aligned_experiments],
        axis=1,
        out=values[: len(input_signals.names)],
    )
    np.concatenate(
        [alignment.values[1] for alignment in aligned_experiments],
        axis=1,
        out=values[len(input_signals.names) :],
    )
    if weights is not None:  # Samples inserted into gaps get weight 0.
        weights = np.nan_to_num(
            np.concatenate([alignment.values[2][0] for alignment in aligned_experiments])
        )
    step, unit = _find_common_sample_time(
        [alignment.sample_time for alignment in aligned_experiments]
    )
    row_mappings = tuple(alignment.row_mappings[1] for alignment in aligned_experiments)
    times = _concatenate_times(aligned_experiments, unit)
    return Record(
        input_signals.names,
        output_signals.names,
        values,
        experiment_offsets,
        weights,
        step,
        times,
        row_mappings,
        unit,
    )


def build_model_record(model: Any, u: Any, y: Any, sample_weight: Any = None) -> Record:
    """Build a record of the signals of `model`, at its sample time."""
    sample_time = model.sample_time, model.time_unit
    return build_record(
        u, y, sample_weight, inputs=model.inputs, outputs=model.outputs, sample_time=sample_time,
        defaults=get_input_defaults(model),
    )  # fmt: skip


def get_input_defaults(model: Any) -> dict[str, float]:
    """Return the mid-range value of each input that no equation of `model` reads."""
    return {
        name: model.get_range_center(name) for name in model.inputs if name not in model.used_inputs
    }


def has_default_names(names: tuple[str, ...], argument: str) -> bool:
    """Return whether `names` are those that the unnamed columns of `argument` get."""
    return names == _build_default_names(argument, len(names))


def _align_experiments(
    u: Any,
    y: Any,
    input_signals: Signals,
    output_signals: Signals,
    weights: Floats | None,
    sample_time: SampleTime,
) -> list[AlignedArguments]:
    """Align the inputs, outputs and `weights` of each experiment."""
    y_experiments, aligned_experiments, start = split_experiments(y), [], 0
    u_experiments = [None] * len(y_experiments) if u is None else split_experiments(u)
    for i, values in enumerate(output_signals.experiments):
        location = f" in experiment {i + 1}" if len(y_experiments) > 1 else ""
        arguments = [
            Argument("u", u_experiments[i], input_signals.names, input_signals.experiments[i]),
            Argument("y", y_experiments[i], output_signals.names, values),
        ]
        if weights is not None:
            experiment_weights = weights[None, start : (start := start + values.shape[1])]
            arguments.append(Argument("sample_weight", None, (), experiment_weights))
        aligned_experiments.append(alignment := align_arguments(arguments, sample_time, location))
        _check_sample_count("u", alignment.values[0], alignment.values[1].shape[1], location)
    return aligned_experiments


def _find_common_sample_time(sample_times: list[SampleTime]) -> SampleTime:
    """Return the sample time of all experiments. Raise `InputError` if they differ."""
    unit = next((unit for step, unit in sample_times if step and unit), None)
    steps = [convert_duration(step, step_unit, unit) for step, step_unit in sample_times if step]
    if steps and not is_same_rate(min(steps), max(steps)):
        raise InputError(
            "the experiments have different sample times, "
            f"{format_duration(min(steps), unit)} and {format_duration(max(steps), unit)}: "
            "resample them to one with align(..., sample_time=)"
        )
    return (steps[0], unit) if steps else (None, None)


def _concatenate_times(
    aligned_experiments: list[AlignedArguments], unit: str | None
) -> np.ndarray | None:
    """Return the sample times as local dates or numbers, or None if absent or of mixed types."""
    time_arrays = []
    for alignment in aligned_experiments:
        if (times := alignment.times) is None:
            return None
        if times.dtype.kind == "M":
            time_arrays.append(times.tz_localize(None).to_numpy())
        else:
            numbers = times.total_seconds() if times.dtype.kind == "m" else times
            time_arrays.append(
                numbers.to_numpy(float) * convert_duration(1.0, alignment.sample_time[1], unit)
            )
    dtype_kinds = {time_array.dtype.kind for time_array in time_arrays}
    return np.concatenate(time_arrays) if len(dtype_kinds) == 1 else None


def parse_signals(
    data: Any,
    argument: str,
    expected_names: Sequence[str] | None = None,
    defaults: Mapping[str, float] = frozendict(),
) -> Signals:
    """Parse one argument. Columns match `expected_names` by name if named, else by position.

    Among named columns, one that is in `defaults` may be absent, and then has that constant value.
    """
    if data is None:
        raise InputError(
            f"{argument} is needed: the model reads {format_names(expected_names or ())}"
        )
    experiments = split_experiments(data)
    _check_record_size(_count_rows(experiments), _count_signals(data, expected_names))
    names, first_experiment = _parse_experiment(experiments[0], argument, expected_names, defaults)
    remaining_experiments = [
        _parse_experiment(
            experiment,
            f"{argument} of experiment {experiment_number}",
            names,
            defaults,
            expected_names is None,
        )[1]
        for experiment_number, experiment in enumerate(experiments[1:], 2)
    ]
    return Signals(names, [first_experiment, *remaining_experiments])


def _get_shape(experiment: Any) -> tuple[int, ...]:
    """Return the shape like `np.shape`, without copying a list."""
    if isinstance(experiment, (list, tuple, range)):
        return len(experiment), *(_get_shape(experiment[0]) if experiment else ())
    return getattr(experiment, "shape", ())


def _count_rows(experiments: list[Any]) -> int:
    return sum([shape[0] for shape in map(_get_shape, experiments) if shape])


def _count_signals(data: Any, expected_names: Sequence[str] | None) -> int:
    if expected_names is not None or data is None:
        return len(expected_names or ())
    return math.prod(_get_shape(split_experiments(data)[0])[1:])


def _check_record_size(row_count: int, signal_count: int) -> None:
    if row_count * signal_count > MAX_ELEMENT_COUNT:
        raise InputError(
            f"a record of {row_count:,} rows and {signal_count:,} signal(s) exceeds the limit of "
            f"{MAX_ELEMENT_COUNT:,} values"
        )


def split_experiments(data: Any) -> list[Any]:
    return list(data) if is_experiment_list(data) else [data]


def is_experiment_list(data: Any) -> bool:
    """Return whether `data` is a list of arrays. A list of numbers is one signal instead."""
    return isinstance(data, (list, tuple)) and len(_get_shape(data)) > 1


def is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars")


def _build_default_names(argument: str, signal_count: int) -> tuple[str, ...]:
    prefix = argument if argument == "sample_weight" else argument[0]
    return (
        (prefix,) if signal_count == 1 else tuple(f"{prefix}{i + 1}" for i in range(signal_count))
    )


def _parse_experiment(
    data: Any,
    argument: str,
    expected_names: Sequence[str] | None,
    defaults: Mapping[str, float],
    reject_extra_columns: bool = False,
) -> tuple[tuple[str, ...], Floats]:
    """Return the signal names and the values (signals x samples) of one experiment."""
    labels, columns = _extract_columns(data, argument)
    names = tuple(expected_names) if expected_names is not None else labels
    if names is None:
        names = _build_default_names(argument, len(columns))
    elif expected_names is not None:
        is_named_subset = len(names) > 1 and labels is not None and labels[0] in names
        match_by_name = labels is not None and (hasattr(data, "columns") or is_named_subset)
        if labels and match_by_name and not set(labels) & set(names):
            # Match by position if the model was fitted on unnamed arrays.
            match_by_name = names != _build_default_names(argument, len(columns))
        if labels and match_by_name:
            defaulted_names = [name for name in defaults if name not in labels]
            labels += tuple(defaulted_names)
            columns += [np.full(len(data), defaults[name]) for name in defaulted_names]
            if missing_names := [name for name in names if name not in labels]:
                raise InputError(
                    f"{argument} has no column {missing_names[0]!r}; it has {format_names(labels)}"
                )
            if not reject_extra_columns or len(labels) == len(names):
                columns = [columns[labels.index(name)] for name in names]
        if len(columns) != len(names):
            raise InputError(
                f"{argument} has {len(columns)} signals, but {len(names)} are expected: "
                f"{format_names(names)}"
            )
    if not columns and argument[0] != "u":
        raise InputError(f"{argument} has no columns")
    values = np.empty((len(columns), len(data)))
    for row, name, column in zip(values, names, columns, strict=True):
        row[:] = _convert_to_floats(column, name if name == argument else f"{name!r} in {argument}")
    return names, values


def _extract_columns(data: Any, argument: str) -> tuple[tuple[str, ...] | None, list[Any]]:
    """Return the column names of `data`, or None if it has none, and its columns."""
    if isinstance(data, pd.DataFrame):
        labels, columns = list(data.columns), [column for _, column in data.items()]
    elif is_polars(data):
        if hasattr(data, "collect"):
            raise InputError(f"{argument} is a lazy frame: collect() it first")
        columns = data.get_columns() if hasattr(data, "columns") else [data]
        labels = [column.name or None for column in columns]
        columns = [column.to_numpy() for column in columns]
    elif isinstance(data, pd.Series):
        labels, columns = [data.name], [data]
    else:
        try:
            array = np.asanyarray(data)
        except ValueError:
            raise InputError(f"the rows of {argument} have different lengths") from None
        if array.ndim not in (1, 2):
            raise InputError(f"{argument} must be 1-D or 2-D, but its shape is {array.shape}")
        if array.ndim == 2 and array.shape[1] > max(1000, len(array)):
            raise InputError(f"{argument} has shape {array.shape}: give one row per sample")
        return None, [array] if array.ndim == 1 else list(array.T)
    has_names = any(isinstance(label, str) for label in labels)
    return tuple(map(str, labels)) if has_names else None, columns


def _convert_to_floats(column: Any, label: str) -> Floats:
    """Convert `column` to floats. Raise `InputError`, naming `label`, for an invalid value."""
    if column.dtype.kind in "cmM":
        raise InputError(f"{label} must hold real numbers, not {column.dtype}")
    if isinstance(column, np.ma.MaskedArray):
        column = np.ma.filled(column.astype(float), np.nan)
    if column.dtype.kind not in "biuf":
        cells = pd.Series(np.asarray(column, object))
        column = pd.to_numeric(cells, errors="coerce")
        if (non_numeric_rows := np.flatnonzero(column.isna() & cells.notna())).size:
            row = int(non_numeric_rows[0])
            raise InputError(f"{label} holds {cells[row]!r} at row {row}: not a number")
    if isinstance(column, pd.Series):
        column = column.to_numpy(float, na_value=np.nan)
    values = np.asarray(column, float)
    if np.count_nonzero(out_of_range_mask := np.abs(values) > MAX_MAGNITUDE):
        row = int(out_of_range_mask.argmax())
        raise InputError(
            f"{label} is {values[row]:g} at row {row}; values must be finite and within "
            f"{MAX_MAGNITUDE:g} of zero, with NaN for a missing sample"
        )
    return values


def _check_experiment_count(argument: str, signals: Signals, lengths: list[int]) -> None:
    if len(signals.experiments) != len(lengths):
        raise InputError(
            f"{argument} has {len(signals.experiments)} experiments but y has {len(lengths)} "
            "(a list of arrays is several experiments)"
        )


def _check_sample_count(argument: str, values: Floats, expected_count: int, location: str) -> None:
    if values.shape[1] != expected_count:
        raise InputError(
            f"{argument} has {values.shape[1]} samples but y has {expected_count}{location}"
        )
    if expected_count == 0:
        raise InputError(f"y has no samples{location}")


def _parse_weights(sample_weight: Any, lengths: list[int]) -> Floats:
    """Validate `sample_weight` against the experiment `lengths`, and return it as one array."""
    weight_signals = parse_signals(sample_weight, "sample_weight")
    if len(weight_signals.names) != 1:
        raise InputError(f"sample_weight must be one column, not {len(weight_signals.names)}")
    lengths = lengths if is_experiment_list(sample_weight) else [sum(lengths)]
    _check_experiment_count("sample_weight", weight_signals, lengths)
    for experiment_number, (experiment, length) in enumerate(
        zip(weight_signals.experiments, lengths, strict=True), 1
    ):
        location = f" in experiment {experiment_number}" * (len(lengths) > 1)
        _check_sample_count("sample_weight", experiment, length, location)
    weights = np.concatenate(weight_signals.experiments, axis=1)[0]
    if (invalid_rows := np.flatnonzero(~(weights >= 0))).size:
        raise InputError(
            Option("sample_weight"),
            f" is {weights[invalid_rows[0]]:g} at row {invalid_rows[0]}; weights must be 0 or more",
        )
    if not weights.any():
        raise InputError(Option("sample_weight"), " is 0 everywhere")
    return weights
