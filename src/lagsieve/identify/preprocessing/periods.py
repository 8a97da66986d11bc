"""The periods of the signals that wrap, such as angles: specified by the user, or detected."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lagsieve.data.record import Period, Record, Variable
from lagsieve.diagnostics.angles import find_valid_samples, unwrap_record
from lagsieve.errors import InputError, Option
from lagsieve.runtime.arrays import Floats, Indices, Mask

#: The intervals that detection tests, in radians and degrees.
_CANDIDATES = (Period(0, math.tau), Period(-math.pi, math.pi), Period(0, 360), Period(-180, 180))
#: Rounding may put a value outside its interval by this fraction of the period.
_ROUNDING_TOLERANCE = 1e-3
#: An angle that wraps has at least this many distinct values in each half of its interval.
_MIN_LEVEL_COUNT = 5
#: The order of the pilot ARX model, and the approximate maximum row count of its fit.
_PILOT_ORDER, _MAX_PILOT_ROW_COUNT = 6, 4000
#: Unwrapping must multiply the squared error of the pilot model by less than this.
_MAX_ERROR_RATIO = 0.8
#: The largest prediction error at a wrap, as a fraction of the period. At 0.5, the direction of
#: rotation is undetermined.
_MAX_WRAP_ERROR = 0.125


def unwrap_training_record(record: Record, specification: Any) -> Record:
    """Return `record` with its periodic signals unwrapped, given the `periods` of `NARX`."""
    if specification is False:
        return record
    specified = _parse_periods(specification, record)
    periods = {name: period for name, period in specified.items() if period}
    candidates = {
        name: period
        for name in record.signals
        if name not in specified and (period := _find_enclosing_interval(record[name]))
    }
    input_candidates = {name: candidates[name] for name in record.inputs if name in candidates}
    for output in record.outputs:
        if output in candidates and _is_wrapped_output(
            record, output, candidates[output], periods, input_candidates
        ):
            periods[output] = candidates[output]
    commands = {}
    for output in (name for name in record.outputs if name in periods):
        command, period = _find_command(record, output, periods, specified)
        commands[output] = command
        if command and period:
            periods[command] = period
    for name, period in input_candidates.items():
        if name not in periods and _is_wrapped_input(record, name, period, periods):
            periods[name] = period
    # The first experiment keeps its first values, and so defines the branch of all other data.
    periods = {
        name: _anchor_period(record, name, periods, None)
        for name in record.signals
        if name in periods
    }
    for output, command in commands.items():
        periods[output] = _anchor_period(record, output, periods, command)
    return unwrap_record(record, periods)


def _parse_periods(specification: Any, record: Record) -> dict[str, Period | None]:
    """Validate `specification`, and return the interval of each signal that it names."""
    if not isinstance(specification, Mapping | None):
        raise InputError(
            Option("periods"),
            f" must be a dict such as {{'heading': 360}}, None or False, not {specification!r}",
        )
    periods: dict[str, Period | None] = dict.fromkeys(specification or ())
    for name, value in (specification or {}).items():
        if name not in record.signals:
            raise InputError(
                Option("periods"), f" names {name!r}, but the signals are {list(record.signals)}"
            )
        if value is None:
            continue
        limits = value
        if isinstance(value, Real) and not isinstance(value, bool):
            period = Period(0, length := float(value))
            values = record[name][find_valid_samples(record[name], period)]
            is_signed = (values < -_ROUNDING_TOLERANCE * length).any()
            limits = (-length / 2, length / 2) if is_signed else (0, length)
        match limits:
            case (Real() as low, Real() as high) if 0 < float(high) - float(low) < math.inf:
                periods[name] = Period(float(low), float(high))
            case _:
                raise InputError(
                    Option("periods"),
                    f" must give {name!r} a positive period or (low, high), not {value!r}",
                )
    return periods


def _is_within_interval(values: Floats, period: Period) -> bool:
    margin = _ROUNDING_TOLERANCE * period.length
    is_outside = (values < period.low - margin) | (values > period.high + margin)
    return not (is_outside.any() and (is_outside & find_valid_samples(values, period)).any())


def _find_enclosing_interval(values: Floats) -> Period | None:
    """Return the candidate interval that contains `values`, and across which they jump."""
    largest_step = np.abs(np.diff(values[~np.isnan(values)])).max(initial=0)
    for period in _CANDIDATES:
        if largest_step > period.length / 2 and _is_within_interval(values, period):
            angles = values[find_valid_samples(values, period)]
            if (np.abs(np.diff(angles)) > period.length / 2).any():
                return period
    return None


def _unwrap_signals(record: Record, periods: Mapping[str, Period]) -> Record:
    """Return `record` with `periods` unwrapped and their sentinel values set to NaN."""
    values = record.values.copy()
    for name, period in periods.items():
        values[record.signals.index(name), ~find_valid_samples(record[name], period)] = np.nan
    return unwrap_record(replace(record, values=values), periods)


def _is_wrapped_output(
    record: Record,
    output: str,
    period: Period,
    periods: Mapping[str, Period],
    input_candidates: Mapping[str, Period],
) -> bool:
    """Return whether the jumps of `output` are ordinary samples once it is unwrapped.

    The jumps of a square wave or of a counter that resets remain atypical, and those of a fast
    plant are already explained by its inputs.
    """
    values = np.where(find_valid_samples(record[output], period), record[output], np.nan)
    levels = np.unique(values[~np.isnan(values)])
    lower_count = np.count_nonzero(levels < period.low + period.length / 2)
    if min(lower_count, len(levels) - lower_count) < _MIN_LEVEL_COUNT:
        return False
    values = _hold_last_values(values)
    is_jump = np.abs(np.diff(values, prepend=np.nan)) > period.length / 2
    _, raw_errors = _compute_pilot_errors(_unwrap_signals(record, periods), output, is_jump)
    rounding_error = 1e-6 * period.length
    for input_periods in (input_candidates, {}):
        unwrapped = _unwrap_signals(record, {**input_periods, **periods, output: period})
        rows, errors = _compute_pilot_errors(unwrapped, output, is_jump)
        wrap_errors, other_errors = errors[is_jump[rows]], errors[~is_jump[rows]]
        if (
            len(wrap_errors)
            and np.median(wrap_errors) <= other_errors.max(initial=0) + rounding_error
            and np.quantile(wrap_errors, 0.9) < _MAX_WRAP_ERROR * period.length
            and errors @ errors + rounding_error**2 < _MAX_ERROR_RATIO * (raw_errors @ raw_errors)
        ):
            return True
    return False


def _is_wrapped_input(
    record: Record, name: str, period: Period, periods: Mapping[str, Period]
) -> bool:
    """Return whether the outputs follow the unwrapped input `name`, and not its jumps."""
    is_jump = np.abs(np.diff(record[name], prepend=np.nan)) > period.length / 2
    records = [_unwrap_signals(record, {**periods, **extra}) for extra in ({}, {name: period})]
    error_ratio = 1.0
    for output in record.outputs:
        raw_error, error = (
            np.sum(_compute_pilot_errors(candidate, output, is_jump)[1] ** 2)
            + 1e-12 * len(record) * np.nanvar(candidate[output])
            for candidate in records
        )
        error_ratio *= error / raw_error if raw_error > 0 else 1
    return error_ratio < _MAX_ERROR_RATIO


def _hold_last_values(values: Floats) -> Floats:
    """Replace each NaN by the last value before it, along the last axis."""
    indices = np.where(np.isnan(values), 0, np.arange(values.shape[-1]))
    return np.take_along_axis(values, np.maximum.accumulate(indices, axis=-1), axis=-1)


def _compute_pilot_errors(record: Record, output: str, is_required: Mask) -> tuple[Indices, Floats]:
    """Fit an ARX model to a subsample and the rows `is_required`. Return rows and |errors|."""
    order = int(np.clip(len(record) // (10 * len(record.inputs) + 10), 1, _PILOT_ORDER))
    variables = [Variable(output, lag) for lag in range(1, order + 1)]
    variables += [Variable(name, lag) for name in record.varying_inputs for lag in range(order + 1)]
    filled = replace(record, values=_hold_last_values(record.values))
    rows = filled.find_usable_rows(variables, [output], min_row_count=0)
    rows = rows[~np.isnan(record[output][rows])]
    stride = len(rows) // _MAX_PILOT_ROW_COUNT + 1
    rows = np.union1d(rows[::stride], rows[is_required[rows]][:_MAX_PILOT_ROW_COUNT])
    if len(rows) < 3 * len(variables):
        return rows[:0], np.zeros(0)
    table = np.array([filled[name][rows - lag] for name, lag in [(output, 0), *variables]]).T
    table -= table.mean(axis=0)
    target, design = table[:, 0], table[:, 1:] / (np.abs(table[:, 1:]).max(axis=0) + 1e-300)
    return rows, np.abs(target - design @ np.linalg.lstsq(design, target)[0])


def _find_command(
    record: Record,
    output: str,
    periods: Mapping[str, Period],
    specified: Mapping[str, Period | None],
) -> tuple[str | None, Period | None]:
    """Return the input that the unwrapped `output` tracks, if any, and its period if it has one."""

    def compute_variance(values: Floats) -> float:
        segments = (values[start:stop] for start, stop in record.experiments)
        variances = [np.nanvar(segment) for segment in segments if not np.isnan(segment).all()]
        return float(np.mean(variances)) if variances else math.inf

    length, angles = periods[output].length, _unwrap_signals(record, periods)[output]
    best_variance = compute_variance(angles) / 2
    best_command: tuple[str | None, Period | None] = None, None
    for name in record.varying_inputs:
        options = [specified.get(name)]
        if name not in specified:
            intervals = periods[output], Period(0, length), Period(-length / 2, length / 2)
            options[:0] = [p for p in intervals if _is_within_interval(record[name], p)][:1]
        for period in options:
            command = _unwrap_signals(record, {name: period} if period else {})[name]
            if (variance := compute_variance(angles - command)) < best_variance * (1 - 1e-9):
                best_variance, best_command = variance, (name, period)
    return best_command


def _anchor_period(
    record: Record, name: str, periods: Mapping[str, Period], command: str | None
) -> Period:
    """Return the period of `name`, with the `offset` that its first experiment with data has."""
    period = Period(periods[name].low, periods[name].high)
    valid_mask = find_valid_samples(record[name], period)
    if not valid_mask.any():
        return period
    start, stop = next(rows for rows in record.experiments if valid_mask[slice(*rows)].any())
    rows = start + np.flatnonzero(valid_mask[start:stop])
    angles = np.unwrap(record[name][rows], period=period.length)
    if command is not None:
        commands = unwrap_record(record, periods)[command][rows]
        if len(differences := (angles - commands)[~np.isnan(commands)]):
            offset = math.remainder(np.median(differences), period.length)
            return period._replace(command=command, offset=offset)
    limit = 0.49 * period.length  # under half a period, so that the first value keeps its branch
    center = (angles.min() + angles.max()) / 2
    return period._replace(offset=float(np.clip(center, angles[0] - limit, angles[0] + limit)))
