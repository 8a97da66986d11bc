"""Rough dead times and time constants, from the correlation of outputs with filtered inputs."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import fft
lazy from scipy.signal import lfilter

from lagsieve.data.record import Record
from lagsieve.data.simulation_arguments import interpolate_missing
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.preprocessing.delays import MAX_DEAD_TIME
from lagsieve.runtime.arrays import Floats

#: The damping ratios of the second-order filters. None is a first-order filter.
_DAMPING_RATIOS = (None, 1.0, 0.5, 0.15)
#: The ratio of adjacent time scales in the coarse scan, and the exponents of it in the fine scan.
_TIME_SCALE_RATIO, _FINE_EXPONENTS = 2.5, (-0.5, -0.25, 0.25, 0.5)
_MIN_TIME_SCALE, _MAX_TIME_SCALE = 0.4, 20 * MAX_DEAD_TIME
#: A response is significant above this F statistic, which allows for the number of scanned filters.
_MIN_F_STATISTIC = 20.0
_PASS_COUNT = 2


class RoughResponse(NamedTuple):
    """A low-pass filter and a `lag` that make an input resemble an output, in samples."""

    time_scale: float = _MIN_TIME_SCALE
    damping_ratio: float | None = None
    lag: int = 0
    correlation: float = 0.0
    is_significant: bool = False

    @property
    def denominator(self) -> Floats:
        damping = self.damping_ratio
        poles = [-1.0] if damping is None else np.roots([1, 2 * damping, 1])
        return np.poly(np.exp(np.divide(poles, self.time_scale))).real.astype(float)

    def filter_signal(self, values: Floats) -> Floats:
        denominator = self.denominator
        return lfilter([denominator.sum()], denominator, values)

    def compute_time_constant(self) -> float:
        """Return the time from the dead time to 63% of the step response."""
        steps = np.append(0, self.filter_signal(np.ones(int(4 * self.time_scale) + 2)))
        return float(np.interp(1 - np.exp(-1), np.maximum.accumulate(steps), np.arange(len(steps))))


#: By output, and then by varying input.
RoughResponses = dict[str, dict[str, RoughResponse]]


def scan_responses(record: Record) -> RoughResponses:
    """Find the best filter and lag of each pair. Several inputs are backfitted."""
    inputs = {name: _center_experiments(record, name, True) for name in record.varying_inputs}
    responses: RoughResponses = {output: {} for output in record.outputs}
    for output, output_responses in responses.items():
        residuals = _center_experiments(record, output, False)
        components: dict[str, Any] = dict.fromkeys(inputs, 0.0)
        for name in [*inputs] * (_PASS_COUNT if len(inputs) > 1 else 1):
            residuals = residuals + components[name]
            output_responses[name], components[name] = _fit_response(inputs[name], residuals)
            residuals = residuals - components[name]
        for name, response in output_responses.items():
            is_significant = _is_significant(response.correlation, components[name], residuals)
            output_responses[name] = response._replace(is_significant=is_significant)
    return responses


def build_delay_table(record: Record, responses: RoughResponses) -> pd.DataFrame:
    """Return the `dead_time`, `time_constant` and `correlation` of each input-output pair."""
    sample_time, rows = record.sample_time or 1.0, []
    for output, name in product(record.outputs, record.inputs):
        response, times = responses[output].get(name, RoughResponse()), (np.nan, np.nan)
        if response.is_significant:
            times = max(response.lag - 1, 0), response.compute_time_constant()
        rows.append((output, name, *np.multiply(times, sample_time), response.correlation))
    columns = ["output", "input", "dead_time", "time_constant", "correlation"]
    return pd.DataFrame(rows, columns=columns)


def _center_experiments(record: Record, name: str, is_input: bool) -> Floats:
    """Subtract each experiment's first input, which assumes rest before it, or its mean output."""
    parts = []
    for values in np.split(record[name], record.experiment_offsets[1:-1]):
        if is_input:
            values = np.nan_to_num(interpolate_missing(values))
        parts.append(values - (values[0] if is_input else pd.Series(values).mean()))
    return np.concatenate(parts)


def _fit_response(inputs: Floats, outputs: Floats) -> tuple[RoughResponse, Floats]:
    """Return the response of largest correlation with `outputs`, and its least-squares fit."""
    mask = ~np.isnan(outputs)
    centered = np.where(mask, outputs - pd.Series(outputs).mean(), 0.0)
    if not (centered.any() and inputs.any()):
        return RoughResponse(), np.zeros(len(inputs))
    lag_count = min(len(inputs) // 4, MAX_DEAD_TIME) + 1
    length = fft.next_fast_len(len(inputs) + lag_count, real=True)
    targets = fft.rfft([centered, mask, mask], length)

    def fit_lag(time_scale: float, damping_ratio: float | None) -> tuple[RoughResponse, Floats]:
        filtered = RoughResponse(time_scale, damping_ratio).filter_signal(inputs)
        spectra = fft.rfft([filtered, filtered**2], length).conj()[[0, 0, 1]]
        products, sums, squares = fft.irfft(targets * spectra, length)[:, :lag_count]
        energies = np.maximum(squares - sums**2 / mask.sum(), 1e-9 * (filtered @ filtered))
        correlations = products / np.sqrt(energies * (centered @ centered))
        lag = int(np.abs(correlations).argmax())
        delayed = np.pad(filtered, (lag, 0))[: len(inputs)] - sums[lag] / mask.sum()
        response = RoughResponse(time_scale, damping_ratio, lag, float(correlations[lag]))
        return response, products[lag] / energies[lag] * delayed

    def fit_filter(time_scales: Any, damping_ratio: float | None) -> tuple[RoughResponse, Floats]:
        fits = (fit_lag(time_scale, damping_ratio) for time_scale in time_scales)
        return max(fits, key=lambda fit: abs(fit[0].correlation))

    span = min(len(inputs), _MAX_TIME_SCALE) / _MIN_TIME_SCALE
    exponents, fits = np.arange(np.log(span) / np.log(_TIME_SCALE_RATIO) + 0.5), []
    for damping_ratio in _DAMPING_RATIOS:
        fits.append(fit_filter(_MIN_TIME_SCALE * _TIME_SCALE_RATIO**exponents, damping_ratio))
        fine_scales = fits[-1][0].time_scale * _TIME_SCALE_RATIO ** np.array(_FINE_EXPONENTS)
        fits.append(fit_filter(fine_scales, damping_ratio))
    return max(fits, key=lambda fit: abs(fit[0].correlation))


def _is_significant(correlation: float, component: Floats, residuals: Floats) -> bool:
    """Test `correlation` at the effective sample size of a fitted `component` and its residuals."""
    if not correlation:
        return False
    mask = ~np.isnan(residuals)
    inflations = [
        estimate_variance_inflation(row[mask] - row[mask].mean()) for row in (residuals, component)
    ]
    # Both bound the sum of the products of the two autocorrelations, the second for a fast signal.
    effective_count = mask.sum() / min(np.sqrt(np.prod(inflations)), 2 * min(inflations))
    return bool(correlation**2 * effective_count > _MIN_F_STATISTIC * (1 - correlation**2))
