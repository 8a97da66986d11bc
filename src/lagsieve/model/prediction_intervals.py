"""Prediction intervals (bands) that account for noise and coefficient uncertainty."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

import numpy as np
lazy from scipy.special import ndtri

from lagsieve.data.record import Record
from lagsieve.errors import DivergenceError, InputError
from lagsieve.model.equations import Model
from lagsieve.model.initial_state import check_initial_conditions, initialize_segments
from lagsieve.model.kernels.program import Program, build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.prediction import predict
from lagsieve.model.prediction_variance import compute_prediction_variance
from lagsieve.model.segments import find_spans
from lagsieve.model.simulation import simulate_record
from lagsieve.parameter_checks import check_level
from lagsieve.runtime.arrays import Floats

_MIN_DRAW_COUNT, _TAIL_DRAW_COUNT = 399, 10
_BLOCK_ELEMENT_COUNT = 100_000  # draws x samples per signal
_FINITE_DIFFERENCE_STEP = 0.05  # in standard errors: far above roundoff, with negligible curvature
#: The lower bound on the factors by which `ErrorVarianceModel` scales the nominal error.
_MIN_ERROR_SCALE = 0.2
#: Each coefficient costs a simulation, so a larger model's uncertainty is that of its alternatives.
_MAX_PROPAGATED_TERM_COUNT = 40


def compute_simulation_band(
    model: Model, record: Record, warmup_sample_count: int, level: float, rng: np.random.Generator
) -> Floats:
    """Return the band around `simulate` at coverage `level`, as (lower, upper) x outputs x samples.

    It has zero width during the warm-up.
    """
    check_level(level)
    check_initial_conditions(model, record, warmup_sample_count)
    center = simulate_record(model, record, warmup_sample_count)
    simulation_variances = [
        model.get_equation(name).noise.simulation_variance for name in model.outputs
    ]
    if None in simulation_variances:
        variance = _compute_simulation_coefficient_variance(
            model, record, warmup_sample_count, center
        )
        band = _compute_monte_carlo_band(
            model, record, max(warmup_sample_count, model.max_lag), variance, level, rng
        )
    else:
        band = _compute_gaussian_simulation_band(model, record, warmup_sample_count, center, level)
    band[..., :warmup_sample_count] = record.values[len(model.inputs) :, :warmup_sample_count]
    return band


def _compute_gaussian_simulation_band(
    model: Model, record: Record, warmup_sample_count: int, center: Floats, level: float
) -> Floats:
    """Return a Gaussian band from the simulation error measured by the fit, whatever its source."""
    noises = [model.get_equation(name).noise for name in model.outputs]
    nominal_variance = np.array([[noise.simulation_variance or 0.0] for noise in noises])
    reference_level, std_slope, growth_rate = np.array(
        [astuple(noise.variance_model) for noise in noises]
    ).T[..., None]
    elapsed_samples = np.maximum(np.arange(len(record)) - warmup_sample_count, 0)
    error_variance = (
        nominal_variance
        * np.maximum(1 + std_slope * (center - reference_level), _MIN_ERROR_SCALE) ** 2
    )
    error_variance *= np.where(
        growth_rate > 0, np.maximum(growth_rate * elapsed_samples, _MIN_ERROR_SCALE), 1.0
    )
    model_variance = _compute_alternative_variance(model, record, warmup_sample_count, center)
    if model.n_terms <= _MAX_PROPAGATED_TERM_COUNT or not model.plausible_alternatives:
        variance = _compute_simulation_coefficient_variance(
            model, record, warmup_sample_count, center
        )
        # The training error underestimates by the noise that the coefficients fitted.
        model_variance = np.fmax(model_variance, np.minimum(variance, nominal_variance) + variance)
    band = _build_gaussian_band(center, error_variance + model_variance, level)
    # An error that shrinks with the level, as for river flow, cannot make the output negative.
    is_positive = (std_slope > 0) & np.array(
        [[model.ranges[name][0] >= 0] for name in model.outputs]
    )
    band[0] = np.where(is_positive, np.maximum(band[0], np.minimum(center, 0)), band[0])
    return band


def _compute_simulation_coefficient_variance(
    model: Model, record: Record, warmup_sample_count: int, center: Floats
) -> Floats:
    """Return the simulation variance due to the coefficients, at one simulation per coefficient."""
    return _propagate_coefficient_covariance(
        model,
        center,
        lambda perturbed_model: simulate_record(perturbed_model, record, warmup_sample_count),
    )


def _compute_alternative_variance(
    model: Model, record: Record, warmup_sample_count: int, center: Floats
) -> Floats:
    """Return the median squared difference from the alternative models, large in extrapolation.

    For a model average, the alternatives are its members.
    """
    if members := model.members:
        simulations = simulate_record(model, record, warmup_sample_count, list(members))
        member_outputs = np.array(list(members.values()))
        return np.array(
            [
                np.median((simulations[member_outputs == output] - row) ** 2, axis=0)
                for output, row in zip(model.outputs, center, strict=True)
            ]
        )
    squared_differences = []
    for alternative in model.plausible_alternatives:
        with suppress(DivergenceError):
            squared_differences.append(
                (simulate_record(alternative, record, warmup_sample_count) - center) ** 2
            )
    return np.ma.median(np.ma.masked_invalid(squared_differences or [0 * center]), axis=0).filled(
        0.0
    )


def compute_record_band(
    model: Model, record: Record, warmup_sample_count: int, level: float, rng: np.random.Generator
) -> Floats:
    """Return the band around `simulate_record`, for a record with several experiments or gaps.

    It is NaN at samples that are not simulated.
    """
    check_level(level)
    warmup_sample_count = max(warmup_sample_count, model.max_lag)
    band = np.full((2, len(model.outputs), len(record)), np.nan)
    for first, start, stop in find_spans(model, record, warmup_sample_count).tolist():
        begin = max(start, first + warmup_sample_count)
        segment = record.select_segments([(first, stop)])
        with suppress(InputError):  # no measured initial outputs
            segment_band = compute_simulation_band(model, segment, begin - first, level, rng)
            band[..., begin:stop] = segment_band[..., begin - first :]
    return band


def compute_prediction_band(model: Model, record: Record, horizon: int, level: float) -> Floats:
    """Return the band around `predict` at `level`, as (lower, upper) x outputs x samples."""
    check_level(level)
    center = predict(model, record, horizon)
    variance = _propagate_coefficient_covariance(
        model, center, lambda perturbed_model: predict(perturbed_model, record, horizon)
    )
    # Clip the variance: measurement noise remains in saturation, and a prediction at any horizon is
    # no worse than a free-run simulation.
    noises = [model.get_equation(name).noise for name in model.outputs]
    min_variances = np.array([[noise.variance] for noise in noises])
    max_variances = np.array([[max(n.simulation_variance or np.inf, n.variance)] for n in noises])
    max_variances *= [[max(n.variance_model.growth_rate * horizon, 1)] for n in noises]
    variance += np.minimum(
        np.fmax(compute_prediction_variance(model, record, horizon), min_variances), max_variances
    )
    return _build_gaussian_band(center, variance, level)


def _build_gaussian_band(center: Floats, variance: Floats, level: float) -> Floats:
    half_width = ndtri((1 + level) / 2) * np.sqrt(variance)
    return np.array([center - half_width, center + half_width])


def _propagate_coefficient_covariance(
    model: Model, center: Floats, compute_outputs: Callable[[Model], Floats]
) -> Floats:
    """Propagate the coefficient covariance through `compute_outputs` by the delta method.

    Sampling from the covariance would be wrong: a filter's coefficients lie in a narrow, curved
    confidence region, and Gaussian samples outside it give simulations that contradict the data.
    """
    variance, std_errors = np.zeros_like(center), model.std_errors
    is_free = np.isfinite(std_errors) & (std_errors > 0)
    if model.covariance is None or not is_free.any():
        return variance
    correlation = (
        model.covariance[np.ix_(is_free, is_free)] / std_errors[is_free] / std_errors[is_free, None]
    )
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    for direction in (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T:
        derivative = np.full_like(center, np.inf)
        for step_size in (_FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP):
            coefficients = model.coefficients
            coefficients[is_free] += step_size * std_errors[is_free] * direction
            with suppress(DivergenceError):
                derivative = (
                    compute_outputs(model.replace_coefficients(coefficients)) - center
                ) / step_size
                break
        variance += derivative**2
    return variance


def _compute_monte_carlo_band(
    model: Model,
    record: Record,
    warmup_sample_count: int,
    variance: Floats,
    level: float,
    rng: np.random.Generator,
) -> Floats:
    """Return quantiles of simulations with random equation noise, plus Gaussian `variance`."""
    band = np.full((2, *variance.shape), np.nan)
    segments, noise_free_values = initialize_segments(
        model, record, find_spans(model, record, warmup_sample_count), warmup_sample_count
    )
    program, presample_count, tail_probability = (
        build_program(model),
        model.max_lag,
        (1 - level) / 2,
    )
    run_program(program, noise_free_values, segments.starts, segments.stops)
    shift = len(record) - noise_free_values.shape[1]  # from a simulation index to a record index
    output_rows = slice(len(model.inputs), len(record.signals))

    draw_count = max(_MIN_DRAW_COUNT, math.ceil(_TAIL_DRAW_COUNT / tail_probability))
    rank = (
        round(tail_probability * (draw_count + 1)) - 1
    )  # the order statistic of the lower quantile
    noise, offsets = _NoiseSampler(model, draw_count, rng), rng.standard_normal((draw_count, 1))
    history, block_length = (
        noise_free_values[:, None, :presample_count],
        max(_BLOCK_ELEMENT_COUNT // draw_count, presample_count, 1),
    )
    for start in range(
        max(presample_count, warmup_sample_count - shift), noise_free_values.shape[1], block_length
    ):
        stop = min(start + block_length, noise_free_values.shape[1])
        values = np.repeat(
            noise_free_values[:, None, start - presample_count : stop], draw_count, axis=1
        )
        if start > warmup_sample_count - shift:
            values[..., :presample_count] = np.where(
                np.isfinite(history), history, values[..., :presample_count]
            )
        _simulate_draws(
            program, values, presample_count, noise.sample_block(presample_count, stop - start)
        )
        history, rows = values[..., stop - start :], slice(start + shift, stop + shift)
        std = np.sqrt(np.minimum(variance[:, None, rows], np.finfo(float).max))
        sorted_draws = np.sort(
            (values[output_rows, :, presample_count:] + offsets * std).transpose(0, 2, 1)
        )
        band[:, :, rows] = sorted_draws[..., rank], sorted_draws[..., -1 - rank]
    low, high = np.transpose([model.get_equation(name).clip_limits for name in model.outputs])[
        ..., None
    ]
    return np.clip(band, low, high)


def _simulate_draws(
    program: Program, values: Floats, presample_count: int, disturbance: Floats
) -> None:
    """Simulate `values` (signals x draws x samples) in place. A diverged draw is infinite."""
    _, draw_count, length = values.shape
    flat_values, flat_disturbance = (
        values.reshape(len(values), -1),
        disturbance.reshape(len(disturbance), -1),
    )
    stops, first_draw = length * np.arange(1, draw_count + 1), 0
    while (
        t := run_program(
            program,
            flat_values,
            stops[first_draw:] - length + presample_count,
            stops[first_draw:],
            flat_disturbance,
        )
    ) >= 0:
        first_draw = t // length + 1
        for row, *_, divergence_low, divergence_high in program.equations.tolist():
            deviation = flat_values[row, max(t - 1, 0)] - (divergence_low + divergence_high) / 2
            flat_values[row, t : stops[first_draw - 1]] = math.copysign(math.inf, deviation)


class _NoiseSampler:
    """Samples the moving-average noise of every equation for many simulations, block by block."""

    def __init__(self, model: Model, draw_count: int, rng: np.random.Generator) -> None:
        self._noises, self._draw_count, self._rng = (
            [eq.noise for eq in model.equations],
            draw_count,
            rng,
        )
        self._history = [
            rng.standard_normal((draw_count, len(n.ma_coefficients))) for n in self._noises
        ]

    def sample_block(self, presample_count: int, length: int) -> Floats:
        """Return equations x draws x (`presample_count` + `length`), with zero presamples."""
        disturbances = np.zeros((len(self._noises), self._draw_count, presample_count + length))
        for e, noise in enumerate(self._noises):
            order = len(noise.ma_coefficients)
            white_noise = np.hstack(
                [self._history[e], self._rng.standard_normal((self._draw_count, length))]
            )
            for lag, weight in enumerate(
                math.sqrt(noise.variance) * np.r_[1, noise.ma_coefficients]
            ):
                disturbances[e, :, presample_count:] += (
                    weight * white_noise[:, order - lag : order - lag + length]
                )
            self._history[e] = white_noise[:, length:]
        return disturbances
