"""The nonparametric frequency response, by the local polynomial method.

Near each frequency, the output's DFT is a polynomial times each input's DFT, plus a polynomial for
the transient. Modeling the transient removes the leakage that biases a windowed spectral estimate,
and the regression gives the variance. The polynomials multiply a rough delay and low-pass filter
(prewhitening), so that they only have to describe what varies slowly with frequency.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import fdtrc, fdtri, stdtrit

from lagsieve.data.record import Record
from lagsieve.data.signals import build_record
from lagsieve.data.simulation_arguments import interpolate_missing
from lagsieve.errors import InputError, TooFewRowsError
from lagsieve.identify.preprocessing.outliers import remove_outliers
from lagsieve.identify.preprocessing.prediction_outliers import find_segments
from lagsieve.model.responses import validate_frequencies
from lagsieve.parameter_checks import check_level
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.delay_scan import RoughResponse, RoughResponses, scan_responses

_DEGREE, _TEST_DEGREE = 2, 4
_MIN_RESIDUAL_COUNT = 8
#: A window is widened until it has this half-width relative to its center frequency, or until the
#: higher degree fits twice that window better at this significance level.
_MAX_RELATIVE_HALF_WIDTH, _LACK_OF_FIT_LEVEL = 0.3, 0.02
_FREQUENCY_COUNT, _LOWEST_HARMONIC = 100, 3
#: A gap of more than this many typical measurement intervals splits the record.
_MAX_GAP_INTERVALS = 5
_MAX_SEGMENT_COUNT = 12
_RIDGE, _TINY = 1e-12, np.finfo(float).tiny


class _Spectrum(NamedTuple):
    """The DFT of one segment of `length` samples, as harmonics x (inputs, then the output).

    The inputs are filtered by their rough responses. `transient` is the rough shape of a transient.
    """

    length: int
    values: Any
    transient: Any


class _LocalFit(NamedTuple):
    responses: Any  # by input, at the center of the window
    variance_factors: Floats  # the variance of each response, for unit noise variance
    squared_error: float
    residual_count: int
    input_powers: Floats  # the increase of `squared_error` without each input


def estimate_frequency_response(
    u: Any, y: Any, *, frequencies: Any = None, level: float = 0.9
) -> pd.DataFrame:
    """Estimate the frequency response of each input-output pair, without a parametric model.

    The estimate is the best linear approximation of a nonlinear plant. Feedback biases it.

    Parameters
    ----------
    u, y : array-like
        As for `NARX.fit`. Invalid samples are excluded, with a warning. Short gaps are
        interpolated, and long ones split the record.
    frequencies : array-like, default=None
        In cycles per time unit; by default, a logarithmic grid up to the Nyquist frequency.
    level : float, default=0.9
        The pointwise confidence level of the bands.

    Returns
    -------
    table : DataFrame
        `output`, `input`, `frequency`, `magnitude` with its band `low` to `high`, `phase` in
        degrees with `phase_low` to `phase_high`, and `coherence`: the fraction of the output's
        power that this input explains, given the other inputs. `low` is 0 where the response is
        not significant. A constant input has NaN.

    Examples
    --------
    >>> import numpy as np, scipy.signal, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u) + 0.05 * noise
    >>> table = ls.estimate_frequency_response(u, y, frequencies=[0.01, 0.25])
    >>> table[["magnitude", "coherence"]].round(1).to_numpy().tolist()
    [[2.0, 1.0], [0.9, 1.0]]
    """
    check_level(level)
    record, cautions = remove_outliers(build_record(u, y))
    for caution in cautions:
        warnings.warn(caution.message, stacklevel=2)
    return estimate_record_response(record, scan_responses(record), frequencies, level)


def estimate_record_response(
    record: Record, rough_responses: RoughResponses, frequencies: Any, level: float
) -> pd.DataFrame:
    """Implement `estimate_frequency_response`."""
    if not record.varying_inputs:
        raise InputError("a frequency response needs an input that varies")
    sample_time = record.sample_time or 1.0
    if frequencies is not None:
        frequencies = validate_frequencies(frequencies, 0.5 / sample_time) * sample_time
    tables = []
    for output in record.outputs:
        columns = _estimate_output_response(
            record, output, [*rough_responses[output].values()], frequencies, level
        )
        grid = columns.pop("frequency") / sample_time
        for name in record.inputs:
            values: dict[str, Any] = dict.fromkeys(columns, np.nan)
            if name in record.varying_inputs:
                index = record.varying_inputs.index(name)
                values = {key: column[:, index] for key, column in columns.items()}
            tables.append(
                pd.DataFrame({"output": output, "input": name, "frequency": grid} | values)
            )
    table = pd.concat(tables, ignore_index=True)
    table.attrs["time_unit"] = record.time_unit if record.sample_time else "samples"
    return table


def _estimate_output_response(
    record: Record,
    output: str,
    rough_responses: list[RoughResponse],
    frequencies: Floats | None,
    level: float,
) -> dict[str, Floats]:
    """Return `frequency` in cycles per sample, and the other columns as frequencies x inputs."""
    signals = np.array([record[name] for name in (*record.varying_inputs, output)])
    segments = sorted(_find_long_segments(record, signals), key=lambda pair: pair[0] - pair[1])
    segments = segments[:_MAX_SEGMENT_COUNT]
    length = segments[0][1] - segments[0][0] if segments else 0
    min_bin_count = (_DEGREE + 1) * len(signals) + _MIN_RESIDUAL_COUNT
    if length < (min_length := 2 * min_bin_count + 2):
        raise TooFewRowsError(
            f"the frequency response of {output!r} needs {min_length} consecutive samples without "
            f"a long gap, and the record has {length}"
        )
    missing_fraction = max(np.isnan(signals[:, slice(*segments[0])]).mean(axis=1))
    if frequencies is None:
        max_frequency = 0.5 * min(2 * (1 - missing_fraction), 1)
        harmonics = np.geomspace(_LOWEST_HARMONIC, max_frequency * length, _FREQUENCY_COUNT)
        frequencies = np.unique(harmonics.astype(int)) / length
    scales = np.nanstd(signals, axis=1) + _TINY
    spectra, dominant_index = [], np.argmax([abs(r.correlation) for r in rough_responses])
    for start, stop in segments:
        values = np.array(list(map(interpolate_missing, signals[:, start:stop])))
        values = (values - values.mean(axis=1, keepdims=True)) / scales[:, None]
        spectrum = np.fft.rfft(values, norm="ortho").T
        filters, delays = _evaluate_filters(rough_responses, np.fft.rfftfreq(stop - start))
        spectrum[:, :-1] *= filters * np.exp(-1j * delays)
        spectra.append(_Spectrum(stop - start, spectrum, filters[:, dominant_index]))
    fits = [_fit_widest_window(spectra, f, min_bin_count / (2 * length)) for f in frequencies]
    filters, delays = _evaluate_filters(rough_responses, frequencies)
    # Interpolation attenuates the high frequencies.
    attenuation = missing_fraction * (1 - np.cos(2 * np.pi * frequencies[:, None]))
    columns = _build_columns(fits, filters * scales[-1] / scales[:-1], delays, attenuation, level)
    return {"frequency": frequencies} | columns


def _evaluate_filters(responses: list[RoughResponse], frequencies: Floats) -> tuple[Any, Floats]:
    """Return each filter's response and the phase lag of its delay, as frequencies x inputs.

    A response that is not significant is replaced by 1.
    """
    angles = 2 * np.pi * frequencies[:, None]
    denominators = [r.denominator if r.is_significant else np.ones(1) for r in responses]
    filters = [a.sum() / np.polyval(a[::-1], np.exp(-1j * angles)) for a in denominators]
    return np.hstack(filters), angles * [r.lag * r.is_significant for r in responses]


def _find_long_segments(record: Record, signals: Floats) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) of each part of an experiment that has no long gap."""
    for start, stop in record.experiments:
        is_usable = np.ones(stop - start, bool)
        for row in signals[:, start:stop]:
            intervals = np.diff(np.flatnonzero(~np.isnan(row)))
            max_gap = _MAX_GAP_INTERVALS * np.median(intervals) if len(intervals) else 0
            for first, last in find_segments(np.isnan(row)):
                is_usable[first:last] &= last - first <= max_gap
        for first, last in find_segments(is_usable):
            if not np.isnan(signals[:, start + first : start + last]).all(axis=1).any():
                yield start + first, start + last


def _fit_widest_window(spectra: list[_Spectrum], frequency: float, half_width: float) -> _LocalFit:
    """Double `half_width` while the polynomials fit a window of twice the new width."""

    def has_lack_of_fit(half_width: float) -> bool:
        fit, test_fit = (
            _fit_window(spectra, frequency, half_width, degree)
            for degree in (_DEGREE, _TEST_DEGREE)
        )
        added_count = fit.residual_count - test_fit.residual_count
        ratio = fit.squared_error / test_fit.squared_error - 1
        statistic = max(ratio * test_fit.residual_count / max(added_count, 1), 0)
        return fdtrc(2 * added_count, 2 * test_fit.residual_count, statistic) < _LACK_OF_FIT_LEVEL

    while 2 * half_width <= _MAX_RELATIVE_HALF_WIDTH * frequency and not has_lack_of_fit(
        4 * half_width
    ):
        half_width *= 2
    return _fit_window(spectra, frequency, half_width, _DEGREE)


def _fit_window(
    spectra: list[_Spectrum], frequency: float, half_width: float, degree: int
) -> _LocalFit:
    """Fit polynomials of `degree` to the harmonics within `half_width` of `frequency`."""
    blocks, term_count = [], degree + 1
    for length, values, transient in spectra:
        count = min(round(2 * half_width * length), len(values) - 1)
        if count > term_count:
            first = int(
                np.clip(round(frequency * length - (count - 1) / 2), 1, len(values) - count)
            )
            offsets = (np.arange(first, first + count) / length - frequency) / half_width
            powers, window = np.vander(offsets, term_count, increasing=True), values[first:][:count]
            regressors = (window[:, :-1, None] * powers[:, None]).reshape(count, -1)
            block = np.column_stack([regressors, window[:, -1]])
            # Each segment has its own transient, which is projected out.
            basis = np.linalg.qr(powers * transient[first : first + count, None])[0]
            blocks.append(block - basis @ (basis.conj().T @ block))
    rows = np.vstack(blocks)
    regressors, target = rows[:, :-1], rows[:, -1]
    gram = regressors.conj().T @ regressors
    # The ridge gives an unexcited direction a large variance.
    inverse = np.linalg.inv(gram + _RIDGE * np.diag(gram.diagonal().real + _RIDGE))
    coefficients = inverse @ (regressors.conj().T @ target)
    groups = [slice(start, start + term_count) for start in range(0, len(gram), term_count)]
    input_powers = [
        np.vdot(coefficients[g], np.linalg.lstsq(inverse[g, g], coefficients[g])[0]).real
        for g in groups
    ]
    return _LocalFit(
        coefficients[::term_count],
        np.abs(inverse.diagonal()[::term_count]),
        float(np.sum(np.abs(target - regressors @ coefficients) ** 2)) + _RIDGE**3,
        len(rows) - term_count * len(blocks) - len(gram),
        np.array(input_powers),
    )


def _build_columns(
    fits: list[_LocalFit], filters: Any, delays: Floats, attenuation: Floats, level: float
) -> dict[str, Floats]:
    """Return the magnitudes, phases, bands and coherences, each as frequencies x inputs."""
    responses, variance_factors, errors, counts, powers = map(np.array, zip(*fits, strict=True))
    errors, counts, responses = errors[:, None], counts[:, None], filters * responses
    magnitudes, variances = (
        np.abs(responses),
        np.abs(filters) ** 2 * variance_factors * errors / counts,
    )
    # Half of the complex variance is radial.
    radii = stdtrit(2 * counts, (1 + level) / 2) * np.sqrt(variances / 2)
    is_significant = magnitudes**2 > fdtri(2, 2 * counts, level) * variances
    phases = np.degrees(
        np.transpose(list(map(_unwrap_phase, responses.T, is_significant.T, strict=True))) - delays
    )
    phase_radii = np.where(
        is_significant,
        np.degrees(np.arcsin(radii / (np.maximum(magnitudes, radii) + _TINY))),
        180.0,
    )
    unexplained = errors / counts / ((errors + powers) / (counts + _DEGREE + 1))
    return {
        "magnitude": magnitudes,
        "low": is_significant * np.maximum(magnitudes - radii, 0),
        "high": magnitudes * (1 + attenuation) + radii,
        "phase": phases,
        "phase_low": phases - phase_radii,
        "phase_high": phases + phase_radii,
        "coherence": np.clip(1 - unexplained, 0, 1),
    }


def _unwrap_phase(responses: Any, is_significant: Any) -> Floats:
    """Unwrap along the significant responses, and put the others on the nearest branch."""
    phases, indices = np.angle(responses), np.flatnonzero(is_significant)
    if not len(indices):
        return phases
    reference = np.interp(np.arange(len(phases)), indices, np.unwrap(phases[indices]))
    return phases - 2 * np.pi * np.round((phases - reference) / (2 * np.pi))
