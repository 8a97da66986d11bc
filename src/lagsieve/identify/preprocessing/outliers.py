"""Detection of sentinel values, spikes and stuck-sensor segments in a record."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from lagsieve.data.record import Record, Variable
from lagsieve.diagnostics.sentinels import find_sentinel_samples
from lagsieve.errors import DivergenceError
from lagsieve.identify.preprocessing.prediction_outliers import (
    MAX_SPIKE_LENGTH,
    RANGE_MARGIN,
    compute_error_thresholds,
    compute_range_excess,
    find_prediction_outliers,
    find_segments,
)
from lagsieve.model.equations import Caution, Model
from lagsieve.model.prediction import predict
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.solvers.levenberg_marquardt import solve_gram

#: The order of the pilot ARX model, and the maximum row count of its fit.
_PILOT_ORDER, _MAX_PILOT_ROW_COUNT = 4, 4000
#: The error of a spike exceeds this multiple of the 95th percentile of the absolute errors.
_SPIKE_ERROR_RATIO = 5.0
#: The minimum length of a stuck segment, and the maximum probability that it occurs by chance
#: anywhere in the record.
_MIN_STUCK_LENGTH, _MAX_STUCK_PROBABILITY = 8, 1e-6


def remove_outliers(record: Record, model: Model | None = None) -> tuple[Record, list[Caution]]:
    """Return `record` with its outliers set to NaN, and a caution for each signal that had any.

    A `model` that was fitted to other data reveals more of them, in a record of any length.
    """
    record, cautions = remove_record_outliers(record, model)
    if model is not None:
        masks = find_prediction_outliers(model, record)
        for signal, mask in zip(record.signals, masks, strict=True):
            description = "is inconsistent with the model and the adjacent samples at"
            record = _remove_samples(record, signal, mask, "outliers", description, cautions)
    return record, cautions


def remove_record_outliers(record: Record, model: Model | None) -> tuple[Record, list[Caution]]:
    """Remove the outliers that are detectable without predictions, as `remove_outliers` does.

    A value in the training range of `model` is not a sentinel value, however rare it is in
    `record`, and an output that `model` predicts is not a spike.
    """
    cautions: list[Caution] = []
    for signal in record.signals:
        mask = find_sentinel_samples(record[signal])
        if model is not None and signal in model.ranges:
            range_excess = compute_range_excess(model, signal, record[signal])
            mask &= (record[signal] == 0) | (range_excess > RANGE_MARGIN)
        description = _describe_sentinels(record[signal][mask])
        record = _remove_samples(record, signal, mask, "outliers", description, cautions)
    for output in record.outputs:
        for find_samples, kind, description in (
            (_find_stuck_samples, "stuck", "is stuck while the inputs vary, at"),
            (
                partial(_find_unpredicted_spikes, model),
                "outliers",
                "has spikes that no input explains at",
            ),
        ):
            mask = find_samples(record, output)
            record = _remove_samples(record, output, mask, kind, description, cautions)
    return record, cautions


def _remove_samples(
    record: Record, signal: str, mask: Mask, kind: str, description: str, cautions: list[Caution]
) -> Record:
    """Return a record in which `mask` of `signal` is NaN, and append a caution if there is any."""
    if not mask.any():
        return record
    advice = "The fit excluded them. If they are real, the model does not describe them."
    cautions.append(
        Caution(kind, signal, f"{signal} {description} {format_locations(mask, record)}. {advice}")
    )
    values = record.values.copy()  # a record caches what it computes from its values
    values[record.signals.index(signal), mask] = np.nan
    return replace(record, values=values)


def generate_sentinel_cautions(record: Record) -> Iterator[Caution]:
    """Yield a caution for each signal with sentinel values, for a fit that keeps every sample."""
    for signal in record.signals:
        if (sentinel_mask := find_sentinel_samples(record[signal])).any():
            advice = "This search kept them. If they are invalid, set them to NaN and fit again."
            description = (
                f"{signal} {_describe_sentinels(record[signal][sentinel_mask])} "
                f"{format_locations(sentinel_mask, record)}"
            )
            yield Caution("outliers", signal, f"{description}. {advice}")


def _describe_sentinels(sentinel_values: Floats) -> str:
    levels = " or ".join(f"{level:g}" for level in np.unique(sentinel_values)[:3])
    return f"reads {levels}, far from all its other values, at"


def format_sample(record: Record, sample: int, row_offset: int = 0) -> str:
    """Return the time of `sample`, or its index plus `row_offset` if `record` has no times."""
    if record.times is None:
        return str(sample + row_offset)
    if record.times.dtype.kind == "M":
        return str(pd.Timestamp(record.times[sample])).removesuffix(" 00:00:00")
    return f"{record.times[sample]:.10g} {record.time_unit or ''}".strip()


def format_locations(mask: Mask, record: Record) -> str:
    """Return the sample count of `mask`, and the times or indices of its first three segments."""
    format_time = partial(format_sample, record)
    segments = find_segments(mask)
    locations = [
        format_time(a) if b == a + 1 else f"{format_time(a)} to {format_time(b - 1)}"
        for a, b in segments[:3]
    ]
    suffix = f" and {len(segments) - 3} more segments" if len(segments) > 3 else ""
    count = int(np.count_nonzero(mask))
    return f"{count:,} sample{'s' * (count > 1)} ({', '.join(locations)}{suffix})"


def _find_stuck_samples(record: Record, output: str) -> Mask:
    """Return a mask of the constant segments of `output` that are too long to occur by chance.

    A constant output does not count at either end of its range (saturation), or under constant
    inputs (steady state).
    """
    values, stuck_mask = record[output], np.zeros(len(record), bool)
    repeat_mask = np.append(False, values[1:] == values[:-1])
    segments = find_segments(repeat_mask)
    long_segments = [(start, stop) for start, stop in segments if stop - start >= _MIN_STUCK_LENGTH]
    if not long_segments:
        return stuck_mask
    # A coarsely quantized or slowly updated sensor has frequent and long repeats.
    mean_length = np.mean([min(stop - start, _MIN_STUCK_LENGTH) for start, stop in segments])
    repeat_probability = min(mean_length * len(segments) / np.count_nonzero(~np.isnan(values)), 1.0)
    lengths = sorted(stop - start for start, stop in segments)
    length_quantile = lengths[int(0.9 * (len(lengths) - 1))] if len(lengths) >= 10 else 0
    inputs = record.values[: len(record.inputs)]
    low, high = np.nanquantile(values, [0.01, 0.99])
    for start, stop in long_segments:
        is_rare = (
            len(record) * repeat_probability ** (stop - start) < _MAX_STUCK_PROBABILITY
            and stop - start > 10 * length_quantile
        )
        input_spans = np.nan_to_num(np.ptp(inputs[:, start:stop], axis=1))
        has_input_varied = input_spans > np.nanstd(inputs, axis=1)
        stuck_mask[start:stop] = is_rare and has_input_varied.any() and low < values[start] < high
    # A dead zone or stiction holds the output at the same level repeatedly.
    levels, counts = np.unique([values[start] for start, _ in long_segments], return_counts=True)
    return stuck_mask & ~np.isin(values, levels[counts > 2])


def _find_spikes(record: Record, output: str) -> Mask:
    """Return a mask of the brief, large errors of a robust ARX model that do not propagate.

    A real event decays through the plant's dynamics, and an impulse response coincides with an
    atypical input. Neither is a spike.
    """
    spike_mask, values = np.zeros(len(record), bool), record[output]
    variables = [Variable(output, lag) for lag in range(1, _PILOT_ORDER + 1)]
    variables += [Variable(name, lag) for name in record.inputs for lag in range(_PILOT_ORDER + 1)]
    rows = record.find_usable_rows(variables, [output], min_row_count=0)
    if len(rows) < 10 * len(variables) or not np.nanstd(values) > 0:
        return spike_mask
    ar_coefficients, errors = _fit_robust_arx(record, output, variables, rows)
    robust_std = np.diff(np.nanquantile(values, [0.16, 0.84])).item() / 2
    # The errors next to a spike are large too, so a lower quantile also limits the scale.
    error_quantiles = np.quantile(np.abs(errors[rows]), [0.75, 0.95])
    threshold = max(
        _SPIKE_ERROR_RATIO * min(error_quantiles[1], 4 * error_quantiles[0]), robust_std
    )
    has_typical_inputs = _find_typical_input_rows(record)
    for t in np.flatnonzero(np.abs(errors) > threshold).tolist():
        first_row = max(t - _PILOT_ORDER, 0)
        follows_large_error = (np.abs(errors[first_row:t]) > threshold).any()
        if (
            abs(errors[t]) <= threshold
            or follows_large_error
            or not has_typical_inputs[first_row : t + 1].all()
        ):
            continue
        corrected_errors = errors[t : t + MAX_SPIKE_LENGTH + _PILOT_ORDER].copy()
        for length in range(1, min(MAX_SPIKE_LENGTH, len(corrected_errors)) + 1):
            # Replace the sample by its prediction, and update the later errors.
            later_errors = corrected_errors[length : length + _PILOT_ORDER]
            later_errors += ar_coefficients[: len(later_errors)] * corrected_errors[length - 1]
            corrected_errors[length - 1] = 0.0
            if np.abs(later_errors[:2]).max(initial=0) < max(threshold / 2, abs(errors[t]) / 20):
                spike_mask[t : t + length] = True
                errors[t : t + len(corrected_errors)] = corrected_errors
                break
    # If large errors that persist are as frequent, then all of them are plant behavior.
    unexplained_count = len(find_segments(np.abs(errors) > threshold)) / 2
    return spike_mask & (len(find_segments(spike_mask)) > unexplained_count)


def _find_unpredicted_spikes(model: Model | None, record: Record, output: str) -> Mask:
    """Return a mask of the spikes in `output`, except those that `model` predicts.

    To the linear pilot model, a nonlinear transient in a mostly steady record resembles a spike.
    """
    spike_mask = _find_spikes(record, output)
    if model is not None and spike_mask.any():
        index = model.outputs.index(output)
        with suppress(DivergenceError):
            errors = np.abs(predict(model, record, 1)[index] - record[output])
            spike_mask &= ~(errors <= compute_error_thresholds(model)[index])
    return spike_mask


def _find_typical_input_rows(record: Record) -> Mask:
    """Return a mask of the rows in which every input is near its 5% to 95% quantile range."""
    inputs = record.values[: len(record.inputs)]
    low, high = (
        np.nanquantile(inputs, [0.05, 0.95], axis=1, keepdims=True) if len(inputs) else (0, 0)
    )
    margin = (high - low) / 4
    return np.asarray(~((inputs < low - margin) | (inputs > high + margin)).any(axis=0))


def _fit_robust_arx(
    record: Record, output: str, variables: list[Variable], rows: Indices
) -> tuple[Floats, Floats]:
    """Fit an ARX model with the Cauchy loss. Return its AR coefficients and each row's error."""
    centered = {name: record[name] - np.nanmedian(record[name]) for name in dict(variables)}
    sampled_rows = rows[:: len(rows) // _MAX_PILOT_ROW_COUNT + 1]
    design = np.array(
        [*(centered[name][sampled_rows - lag] for name, lag in variables), 1 + 0.0 * sampled_rows]
    )
    target = centered[output][sampled_rows]
    # A spike in the regressors is a leverage point for any loss, so its row starts at low weight.
    output_window = np.vstack([target, design[:_PILOT_ORDER]])
    errors = np.abs(output_window - np.median(output_window, axis=0)).max(axis=0)
    for _ in range(8):
        scale = 3 * np.median(np.abs(errors)) + 1e-9 * np.abs(errors).max() + 1e-150
        weighted_design = design / (1 + (errors / scale) ** 2)
        coefficients = solve_gram(weighted_design @ design.T, weighted_design @ target)
        errors = target - coefficients @ design
    errors = np.zeros(len(record))
    errors[rows] = centered[output][rows] - coefficients[-1]
    for (name, lag), coefficient in zip(variables, coefficients, strict=False):
        errors[rows] -= coefficient * centered[name][rows - lag]
    return coefficients[:_PILOT_ORDER], errors
