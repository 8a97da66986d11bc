"""Fault detection from the innovations of the Kalman filter.

Without a fault, the standardized innovations are white noise, whatever the color of the plant's
noise. A fault adds a known signature to them. Each test correlates the latest innovations with one
signature (a generalized likelihood ratio test), and allows for the error of the model.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.linalg import toeplitz
lazy from scipy.signal import oaconvolve
lazy from scipy.special import erf, ndtri

from lagsieve.data.record import Record
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.errors import DivergenceError, InputError, Option
from lagsieve.formatting import format_count
from lagsieve.identify.preprocessing.prediction_outliers import (
    RANGE_MARGIN,
    compute_range_excess,
    find_prediction_outliers,
    find_segments,
)
from lagsieve.model.augmented_model import compute_min_variance
from lagsieve.model.equations import Model
from lagsieve.model.prediction import predict
from lagsieve.model.prediction_variance import compute_prediction_variance
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.workflow.uncertainty import (
    PERTURBATION_STEP,
    generate_perturbed_models,
)

ALARM_KINDS = "bias", "gain", "stuck", "range"
#: In measurements: the tested ages of a sensor step, and the windows of persistent changes.
_STEP_WINDOWS, _PERSISTENT_WINDOWS = (2, 4, 8, 16, 28), (16, 48, 128)
#: Exceedances that are at most this many measurements apart are one alarm.
_MAX_WINDOW = max(_PERSISTENT_WINDOWS)
#: An input alarm needs this many samples this far outside the training range, as a fraction of its
#: width, or one sample beyond `RANGE_MARGIN`. The tails of a random input give shorter excursions.
_MIN_EXCURSION_LENGTH, _RANGE_TOLERANCE = 5, 0.05
#: The model means nothing for an input this many range widths outside, and might diverge.
_MAX_RANGE_EXCESS = 2.0
#: An alarm that starts within this many equal measurements is due to a stuck sensor.
_MIN_STUCK_LENGTH = 8
#: The noise level is an estimate too, so the thresholds allow for this multiple of it.
_NOISE_STD_MARGIN = 1.1
_MAX_PERTURBATION_COUNT = 16
#: A fault is a changed gain if the inputs explain the innovations at this z-score, and explain at
#: least this fraction of what a bias does.
_GAIN_Z_SCORE, _MIN_GAIN_SHARE = 4.0, 0.1
_RELATIVE_STEP = 1e-3
_MAX_FALSE_ALARM_RATE = 0.1


class Alarm(NamedTuple):
    """An alarm from sample `first` to sample `last` of the record, inclusive."""

    first: int
    last: int
    signal: str
    kind: str


class Monitoring(NamedTuple):
    """The `alarms` of `record`, and its standardized `innovations` as outputs x samples."""

    record: Record
    innovations: Floats
    alarms: list[Alarm]

    def build_table(self) -> pd.DataFrame:
        """Return one row per alarm, with `start` and `stop` as labels of the user's rows."""
        record = self.record
        samples = np.array([alarm[:2] for alarm in self.alarms], np.int64).reshape(-1, 2)
        experiments = record.find_experiment_indices(samples[:, 0])
        labels = [
            [_get_label(record, experiment, sample) for sample in pair]
            for experiment, pair in zip(experiments, samples, strict=True)
        ]
        table = pd.DataFrame(labels, columns=["start", "stop"]).assign(
            signal=[alarm.signal for alarm in self.alarms],
            kind=[alarm.kind for alarm in self.alarms],
        )
        return table.assign(experiment=experiments) if len(record.experiments) > 1 else table

    def format_table(self) -> pd.DataFrame:
        """Return `build_table` with the times as text, without rounding."""
        table = self.build_table()
        times = table[["start", "stop"]].map(
            lambda t: f"{t:.12g}" if isinstance(t, Real) else str(t)
        )
        return table.assign(**times)

    def describe_result(self) -> str:
        count_text = format_count(len(self.alarms), "alarm") if self.alarms else "No alarms"
        return f"{count_text} in {format_count(len(self.record), 'row')}."


def _get_label(record: Record, experiment: int, sample: int) -> Any:
    start, stop = record.experiments[experiment]
    labels, sample_indices = record.row_mappings[experiment]
    if labels is None:
        return sample - start if record.times is None else record.times[sample]
    return labels[np.abs(np.arange(stop - start)[sample_indices] - (sample - start)).argmin()]


def monitor_record(model: Model, record: Record, false_alarm_rate: float) -> Monitoring:
    """Implement `detect_faults`."""
    if not (isinstance(false_alarm_rate, Real) and 0 < false_alarm_rate <= _MAX_FALSE_ALARM_RATE):
        raise InputError(
            Option("false_alarm_rate"),
            f" must be above 0 and at most {_MAX_FALSE_ALARM_RATE}, not {false_alarm_rate!r}",
        )
    record = unwrap_record(record, model.periods)
    innovations, alarms = np.full(record.output_values.shape, np.nan), []
    for start, stop in record.experiments:
        experiment = record.select_segments([(start, stop)])
        innovations[:, start:stop], experiment_alarms = _monitor_experiment(
            model, experiment, false_alarm_rate / len(model.outputs)
        )
        alarms += [
            a._replace(first=a.first + start, last=a.last + start) for a in experiment_alarms
        ]
    for name, row in zip(model.outputs, innovations, strict=True):
        if np.isnan(row).all() and (not alarms or np.isnan(record[name]).all()):
            raise InputError(
                f"{name!r} cannot be monitored: no measurement has a prediction, which needs "
                f"{format_count(max(model.warmup, 1), 'earlier sample')} with complete inputs"
            )
    return Monitoring(record, innovations, sorted(alarms))


def _monitor_experiment(model: Model, record: Record, rate: float) -> tuple[Floats, list[Alarm]]:
    """Return the innovations and alarms of one experiment, at the false-alarm `rate` per output."""
    alarms = list(_generate_range_alarms(model, record))
    values = np.where(find_prediction_outliers(model, record), np.nan, record.values)
    for index, name in enumerate(model.inputs):
        values[index, compute_range_excess(model, name, values[index]) > _MAX_RANGE_EXCESS] = np.nan
    stds = _compute_innovation_stds(model, replace(record, values=values))
    for index, name in enumerate(model.outputs):
        for first, start, last in _find_stuck_segments(
            model, name, record[name], stds[index], rate
        ):
            alarms.append(Alarm(start, last, name, "stuck"))
            values[len(model.inputs) + index, first : last + 1] = np.nan
    tests = _InnovationTests(model, replace(record, values=values))
    for index in range(len(model.outputs)):
        alarms += tests.generate_alarms(index, rate)
    return tests.innovations, alarms


def _generate_range_alarms(model: Model, record: Record) -> Iterator[Alarm]:
    for name in model.used_inputs:
        excess, mask = compute_range_excess(model, name, record[name]), np.zeros(len(record), bool)
        for start, stop in find_segments(excess > _RANGE_TOLERANCE):
            is_long = stop - start >= _MIN_EXCURSION_LENGTH
            mask[start:stop] = is_long or excess[start:stop].max() > RANGE_MARGIN
        for first, last in _merge_exceedances(mask, _PERSISTENT_WINDOWS[0]):
            yield Alarm(first, last, name, "range")


def _compute_innovation_stds(model: Model, record: Record) -> Floats:
    min_variances = [
        [max(model.get_equation(name).noise.variance, compute_min_variance(model, name))]
        for name in model.outputs
    ]
    return np.sqrt(np.fmax(compute_prediction_variance(model, record, 1), min_variances))


def _merge_exceedances(mask: Mask, max_gap: int) -> list[tuple[int, int]]:
    """Return the (first, last) index of each group of true values with gaps up to `max_gap`."""
    indices = np.flatnonzero(mask)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap + 1) + 1)
    return [(int(group[0]), int(group[-1])) for group in groups if len(group)]


def _find_stuck_segments(
    model: Model, output: str, values: Floats, stds: Floats, rate: float
) -> Iterator[tuple[int, int, int]]:
    """Yield the first, the detecting and the last sample of each improbable run of equal values.

    The probability of one repeat is that of the noise staying within the sensor's resolution, or
    the fraction of repeats in the rest of the record if that is larger.
    """
    rows = np.flatnonzero(~np.isnan(values))
    increments = np.abs(np.diff(values[rows]))
    if not increments.any():
        return
    resolution = increments[increments > 0].min()
    # The innovation variance includes that of the quantization.
    variance = np.median(stds[rows]) ** 2 - resolution**2 / 12
    if variance <= 4 * compute_min_variance(model, output):
        return
    noise_probability = erf(resolution / np.sqrt(8 * variance))
    repeat_count = np.count_nonzero(increments == 0)
    for start, stop in find_segments(increments == 0):
        length = stop - start
        repeat_fraction = (repeat_count - length + 1) / (len(increments) - length + 2)
        probability = min(max(noise_probability, repeat_fraction), 1 - 1e-9)
        # Repeats cluster under colored noise, so the run must be twice the nominal length.
        required_length = int(2 * np.log(rate) / np.log(probability)) + 1
        is_saturated = values[rows[start]] in model.get_equation(output).clip_limits
        if length >= required_length and not is_saturated:
            yield int(rows[start + 1]), int(rows[start + required_length]), int(rows[stop])


class _InnovationTests:
    """The tests for a bias and for a changed gain in one experiment.

    Every signature and model error is in units of the innovation's standard deviation.
    """

    def __init__(self, model: Model, record: Record) -> None:
        self._model, self._record = model, record
        self._predictions = predict(model, record, 1)
        self._stds = _compute_innovation_stds(model, record)
        self.innovations = (record.output_values - self._predictions) / self._stds
        errors = [
            self._compute_shift(perturbed_model, record.values) / PERTURBATION_STEP
            for perturbed_model in generate_perturbed_models(model, _MAX_PERTURBATION_COUNT)
        ]
        self._model_errors = np.reshape(errors, (-1, *self.innovations.shape))
        self._gain_signatures = []
        for name in model.used_inputs:
            values = record.values.copy()
            values[model.inputs.index(name)] += _RELATIVE_STEP * (
                record[name] - model.get_range_center(name)
            )
            self._gain_signatures.append(self._compute_shift(model, values) / _RELATIVE_STEP)

    def generate_alarms(self, output_index: int, rate: float) -> Iterator[Alarm]:
        """Yield the alarms of one output. The tests share the `rate` per sample equally."""
        rows = np.flatnonzero(~np.isnan(self.innovations[output_index]))
        if not len(rows):
            return
        series = np.vstack([self.innovations[None], self._model_errors])[:, output_index, rows]
        gain_signatures = [signature[output_index, rows] for signature in self._gain_signatures]
        step_signature = self._compute_step_signature(output_index, rows)
        autocovariances = self._compute_autocovariances(output_index, rows, step_signature)
        signatures = [step_signature[:window] for window in _STEP_WINDOWS]
        signatures += map(np.ones, _PERSISTENT_WINDOWS)
        scores = [_test_signature(series, signature, autocovariances) for signature in signatures]
        scores += [
            _test_regressor(series, signature, window, autocovariances)
            for signature, window in product(gain_signatures, _PERSISTENT_WINDOWS)
        ]
        threshold = -_NOISE_STD_MARGIN * ndtri(rate / (2 * len(scores)))
        is_exceeded = np.max(scores, axis=0) > threshold
        name = self._model.outputs[output_index]
        for first, last in _merge_exceedances(is_exceeded, _MAX_WINDOW):
            span = slice(first, max(last + 1 - _PERSISTENT_WINDOWS[1], first + _STEP_WINDOWS[-1]))
            kind = _classify_fault(
                self._record[name][rows[span]], series[0, span], [s[span] for s in gain_signatures]
            )
            yield Alarm(int(rows[first]), int(rows[last]), name, kind)

    def _compute_shift(self, model: Model, values: Floats) -> Floats:
        """Return the change of the predictions for another `model` or other `values`."""
        with suppress(DivergenceError):
            predictions = predict(model, replace(self._record, values=values), 1)
            return np.nan_to_num((predictions - self._predictions) / self._stds)
        return np.zeros_like(self._predictions)

    def _compute_step_signature(self, output_index: int, rows: Indices) -> Floats:
        """Return the innovations that a step in the sensor's offset causes, for a typical std."""
        step = np.median(self._stds[output_index, rows])
        rows, values = rows[len(rows) // 2 :][:_MAX_WINDOW], self._record.values.copy()
        values[len(self._model.inputs) + output_index, rows[0] :] += step
        shift = self._compute_shift(self._model, values)
        return (step / self._stds - shift)[output_index, rows]

    def _compute_autocovariances(
        self, output_index: int, rows: Indices, step_signature: Floats
    ) -> Floats:
        """Return the innovations' autocovariance from lag 0, under the measured simulation error.

        The fit measures that error separately from the filter's noise model, and it includes the
        slow errors of an approximate model. The result is zero if there is no such
        measurement, or if the error grows without bound, as with an integrator.
        """
        noise = self._model.get_equation(self._model.outputs[output_index]).noise
        spacing = int(np.median(np.diff(rows))) if len(rows) > 1 else 1
        lags = spacing * np.arange(1, _MAX_WINDOW + len(step_signature) - 1)
        correlations = list(map(noise.disturbance.compute_autocorrelation, lags.tolist()))
        is_stationary = not noise.variance_model.growth_rate
        variance = (
            is_stationary
            * (noise.simulation_variance or 0)
            / np.median(self._stds[output_index, rows]) ** 2
        )
        impulse_response = np.diff(step_signature, prepend=0)
        kernel = np.correlate(impulse_response, impulse_response, "full")
        covariances = variance * np.concatenate([correlations[::-1], [1.0], correlations])
        return np.convolve(covariances, kernel, "valid")[_MAX_WINDOW - 1 :]


def _sum_windows(series: Floats, weights: Floats) -> Floats:
    """Return the weighted sum of the window that ends at each sample, for each row of `series`."""
    return oaconvolve(series, weights[None, ::-1], axes=1)[:, : series.shape[1]]


def _compute_z_scores(sums: Floats, noise_variance: Any) -> Floats:
    """Standardize the first row of `sums`. The other rows are a factor of its model error."""
    return np.abs(sums[0]) / np.sqrt(noise_variance + np.sum(sums[1:] ** 2, axis=0))


def _compute_inflation(weights: Floats, autocovariances: Floats) -> float:
    """Return the variance of a weighted sum relative to that for unit white noise, at least 1."""
    return max(
        weights @ toeplitz(autocovariances[: len(weights)]) @ weights / (weights @ weights), 1
    )


def _test_signature(series: Floats, signature: Floats, autocovariances: Floats) -> Floats:
    """Return the z-score of `signature` in the window that ends at each sample."""
    variance = signature @ signature * _compute_inflation(signature, autocovariances)
    return _compute_z_scores(_sum_windows(series, signature), variance)


def _test_regressor(
    series: Floats, regressor: Floats, window: int, autocovariances: Floats
) -> Floats:
    """Return the z-score of the slope on `regressor` in the window that ends at each sample."""
    weights = np.ones(window)
    counts, totals, squares = _sum_windows(regressor ** np.arange(3)[:, None], weights)
    sums = (
        _sum_windows(series * regressor, weights) - _sum_windows(series, weights) * totals / counts
    )
    # The floor exceeds the rounding error where the regressor is constant.
    floor = 1e-9 * (1 + squares.max())
    # The slowest regressor with a zero mean is a step in the middle of the window.
    inflation = _compute_inflation(np.repeat([-1.0, 1.0], window // 2), autocovariances)
    return _compute_z_scores(sums, inflation * np.maximum(squares - totals**2 / counts, floor))


def _classify_fault(
    measurements: Floats, innovations: Floats, gain_signatures: list[Floats]
) -> str:
    """Return the kind of fault that explains the `innovations` during an alarm."""
    if len(measurements) >= _MIN_STUCK_LENGTH and not np.ptp(measurements[:_MIN_STUCK_LENGTH]):
        return "stuck"
    regressors = np.column_stack([np.ones(len(innovations)), *gain_signatures])
    residuals = innovations - regressors @ np.linalg.lstsq(regressors, innovations)[0]
    explained = len(innovations) * innovations.var() - residuals @ residuals
    is_significant = explained > _GAIN_Z_SCORE**2 * max(residuals.var(), 1) + len(gain_signatures)
    is_dominant = explained > len(innovations) * innovations.mean() ** 2 * _MIN_GAIN_SHARE
    return "gain" if is_significant and is_dominant else "bias"
