"""Sentinel values and spikes that a fitted model reveals, in a record of any length.

A sample is an outlier if the large prediction errors disappear without it. A change of the plant
leaves large errors whichever few samples are removed.
"""

from collections.abc import Iterator

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.sentinels import (
    CERTAIN_SENTINEL_GAP,
    MAX_SENTINEL_COUNT,
    MIN_SENTINEL_GAP,
)
from lagsieve.errors import DivergenceError
from lagsieve.model.augmented_model import augment_model
from lagsieve.model.equations import Model
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.runtime.arrays import Floats, Mask

MAX_SPIKE_LENGTH = 3
#: A value is out of range if it is outside the training range by this fraction of its width.
RANGE_MARGIN = 0.25
#: A large error exceeds this many standard deviations, and this fraction of the training range.
_MIN_Z_SCORE, _MIN_RELATIVE_ERROR = 8.0, 0.05
#: The number of adjacent errors that give the local standard deviation.
_SCALE_ROW_COUNT = 30
#: Without an outlier, the errors after it are at least this many times smaller.
_MIN_ERROR_REDUCTION = 5.0
#: The finite value that replaces the infinite error of a divergence.
_MAX_ERROR = 1e6


def get_lookahead(model: Model) -> int:
    """Return how many later rows can change whether a sample is classified as an outlier."""
    return 2 * (model.max_lag + MAX_SPIKE_LENGTH) + model.warmup


def get_lookback(model: Model) -> int:
    """Return how many earlier rows are read to classify a sample."""
    return model.warmup + model.max_lag + _SCALE_ROW_COUNT


def compute_range_excess(model: Model, signal: str, values: Floats) -> Floats:
    """Return how far `values` are outside the training range of `signal`, in widths of it."""
    if signal not in model.ranges:
        return np.zeros(len(values))
    return np.abs(values - model.get_range_center(signal)) / model.get_range_width(signal) - 0.5


def compute_error_thresholds(model: Model) -> Floats:
    """Return, for each output, the size above which a prediction error is large."""
    noises = [model.get_equation(output).noise for output in model.outputs]
    stds = np.sqrt([noise.variance or noise.simulation_variance or 0.0 for noise in noises])
    widths = np.array([model.get_range_width(output) for output in model.outputs])
    return np.maximum(_MIN_Z_SCORE * stds, _MIN_RELATIVE_ERROR * widths)


def find_segments(mask: Mask) -> list[list[int]]:
    """Return [start, stop] for each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def find_prediction_outliers(model: Model, record: Record) -> Mask:
    """Return a signals x samples mask of the outliers in `record`.

    In the last rows an outlier cannot be distinguished from the onset of a change, and counts as
    an outlier.
    """
    estimator, values = StateEstimator(augment_model(model)), record.values.copy()
    for start, stop in record.experiments:
        _OutlierSearch(model, estimator, values[:, start:stop]).remove_outliers()
    return np.isnan(values) & ~np.isnan(record.values)


class _OutlierSearch:
    """Sets the outliers in `values`, the signals x samples of one experiment, to NaN."""

    def __init__(self, model: Model, estimator: StateEstimator, values: Floats) -> None:
        self._model, self._estimator, self._values = model, estimator, values
        self._input_count, self._row_count = len(model.inputs), values.shape[1]
        self._signals = {
            model.signals.index(name): name for name in (*model.used_inputs, *model.outputs)
        }
        self._thresholds = compute_error_thresholds(model)

    def remove_outliers(self) -> None:
        """Test the segments that are out of range, and then each large prediction error."""
        segments = list(self._find_out_of_range_segments())
        for excess, index, start, stop in sorted(segments, reverse=True):
            if excess > CERTAIN_SENTINEL_GAP or self._is_sentinel(excess, index, start, stop):
                self._values[index, start:stop] = np.nan
        errors, max_lag = self._compute_errors(0, self._row_count), self._model.max_lag
        for row in np.flatnonzero(errors > 1).tolist():
            later_errors = errors[row + MAX_SPIKE_LENGTH :][:_SCALE_ROW_COUNT]
            threshold = max(
                _compute_local_threshold(errors[:row]), _compute_local_threshold(later_errors)
            )
            # Large errors that no spike explains show that the model does not fit these rows.
            earlier_errors = errors[max(row - max(max_lag, _SCALE_ROW_COUNT), 0) : row]
            max_unexplained_error = earlier_errors[earlier_errors > 1].max(initial=0)
            if errors[row] > max(threshold, _MIN_ERROR_REDUCTION * max_unexplained_error):
                self._remove_spike(row, errors, threshold)

    def _find_out_of_range_segments(self) -> Iterator[tuple[float, int, int, int]]:
        """Yield (excess, signal index, start, stop) for each segment with few distinct values."""
        for index, signal in self._signals.items():
            row = self._values[index]
            excess = compute_range_excess(self._model, signal, row)
            if not (excess > RANGE_MARGIN).any():
                continue
            segments = {
                (start, stop)
                for margin in (RANGE_MARGIN, MIN_SENTINEL_GAP, CERTAIN_SENTINEL_GAP)
                for start, stop in find_segments(excess > margin)
            }
            for start, stop in segments:
                if len(np.unique(row[start:stop])) <= MAX_SENTINEL_COUNT:
                    yield float(excess[start:stop].min()), index, start, stop

    def _is_sentinel(self, excess: float, index: int, start: int, stop: int) -> bool:
        """Return whether the outputs contradict a segment that is out of range."""
        segment, max_lag = self._values[index, start:stop], self._model.max_lag
        if np.isnan(segment).any():  # it contains a segment that has been removed
            return False
        end = min(stop + max_lag + MAX_SPIKE_LENGTH, self._row_count)
        first_row = max(start - _SCALE_ROW_COUNT, 0)
        earlier_errors, errors = np.split(self._compute_errors(first_row, end), [start - first_row])
        threshold = _compute_local_threshold(earlier_errors)
        if index >= self._input_count:
            is_repeated = len(segment) > 1 and segment.min() == segment.max()
            if np.isnan(errors[0]):
                is_last = stop == self._row_count and len(segment) <= MAX_SPIKE_LENGTH
                return is_repeated or is_last or excess > MIN_SENTINEL_GAP
            return bool(errors[0] > threshold) and (is_repeated or excess > MIN_SENTINEL_GAP)
        if start + max_lag >= self._row_count:  # its effect is not observed yet
            return True
        if (
            excess > MIN_SENTINEL_GAP
            and len(segment) <= MAX_SPIKE_LENGTH
            and np.isnan(errors).any()
        ):
            return True
        if not (errors > threshold).any():
            return False
        corrected_errors = self._compute_errors(start, end, (index, start, stop))
        return bool(np.nansum(errors**2) > _MIN_ERROR_REDUCTION * np.nansum(corrected_errors**2))

    def _remove_spike(self, row: int, errors: Floats, threshold: float) -> None:
        """Remove the shortest spike that explains the error at `row`, and update `errors`."""
        max_lag = self._model.max_lag
        end = min(row + max_lag + 2 * MAX_SPIKE_LENGTH, self._row_count)
        tolerance = max(threshold / 2, min(errors[row], _MAX_ERROR) / (4 * _MIN_ERROR_REDUCTION))
        for length in range(1, MAX_SPIKE_LENGTH + 1):
            results = []
            for spikes in self._propose_spikes(row, length, errors, threshold):
                remaining_errors = self._compute_errors(row, end, *spikes)
                results.append((np.nanmax(remaining_errors, initial=0), spikes))
            largest_error, spikes = min(results, key=lambda result: result[0], default=(np.inf, []))
            if largest_error < tolerance:
                for index, start, stop in spikes:
                    self._values[index, start:stop] = np.nan
                end = min(end + get_lookback(self._model), self._row_count)
                errors[row:end] = self._compute_errors(row, end)
                return

    def _propose_spikes(
        self, row: int, length: int, errors: Floats, threshold: float
    ) -> Iterator[list[tuple[int, int, int]]]:
        """Yield lists of (signal index, start, stop) that could cause the error at `row`."""
        is_large = self._compute_output_errors(row, row + 1)[:, 0] > threshold
        outputs = (self._input_count + np.flatnonzero(is_large)).tolist()
        stop = min(row + length, self._row_count)
        spikes = [(index, row, stop) for index in outputs]
        # The last sample of a spike has at least half of the error of the first.
        shorter_spikes = [(index, row, stop - 1) for index in outputs]
        last_error = self._compute_errors(stop - 1, stop, *shorter_spikes)[0]
        if last_error > min(errors[row], _MAX_ERROR) / 2:
            yield spikes
        # An input, or an output that had no prediction, causes errors only in later rows.
        for index in self._signals:
            values, jumps = self._values[index], {}
            for start in range(max(row - self._model.max_lag, 0), row + 1):
                stop = start + length
                if stop >= self._row_count:
                    continue
                if index < self._input_count or np.isnan(errors[start]):
                    neighbors = values[[start - 1 if start else stop, stop]]
                    jumps[start] = np.abs(values[start:stop, None] - neighbors).min()
            start = max(jumps, key=lambda key: np.nan_to_num(jumps[key]), default=0)
            if jumps.get(start, 0) > 0:
                yield [(index, start, start + length)]

    def _compute_errors(self, start: int, stop: int, *spikes: tuple[int, int, int]) -> Floats:
        """Return the largest of `_compute_output_errors` in each row."""
        return np.fmax.reduce(self._compute_output_errors(start, stop, *spikes), axis=0)

    def _compute_output_errors(
        self, start: int, stop: int, *spikes: tuple[int, int, int]
    ) -> Floats:
        """Return the absolute one-step errors of rows `start` to `stop`, in units of the threshold.

        Each of `spikes` is replaced first. An output that has a prediction is made missing, and
        another signal gets an adjacent value.
        """
        first_row = max(start - get_lookback(self._model), 0)
        values = self._values[:, first_row:stop].copy()
        for index, spike_start, spike_stop in spikes:
            adjacent_row = spike_start - 1 if spike_start else spike_stop
            value = self._values[index, adjacent_row] if adjacent_row < self._row_count else np.nan
            if np.isnan(value):
                value = self._model.get_range_center(self._signals[index])
            is_predicted = index >= self._input_count and spike_start >= self._model.warmup
            values[index, spike_start - first_row : spike_stop - first_row] = (
                np.nan if is_predicted else value
            )
        measured_outputs = values[self._input_count :]
        self._estimator.reset_state()
        try:
            errors = np.abs(measured_outputs - self._estimator.filter_samples(values, 1))
        except DivergenceError as error:
            errors = np.full_like(measured_outputs, np.nan)
            errors[:, max(error.sample, 0) :] = np.inf
        return errors[:, start - first_row :] / self._thresholds[:, None]


def _compute_local_threshold(adjacent_errors: Floats) -> float:
    """Return the threshold for an error next to `adjacent_errors`, which is at least 1."""
    errors = adjacent_errors[-_SCALE_ROW_COUNT:]
    errors = errors[np.isfinite(errors)]
    std = 1.48 * np.median(errors) if len(errors) > 2 * MAX_SPIKE_LENGTH else 0.0
    return float(max(1.0, _MIN_Z_SCORE * std))
