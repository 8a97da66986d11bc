"""The search for the global optimum: several starts, each through ever longer segments."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pandas as pd

from lagsieve.data.record import Record
from lagsieve.errors import DivergenceError, DomainError, InputError
from lagsieve.identify.grey_box.shooting import OdeFit
from lagsieve.identify.grey_box.substeps import (
    can_double_substeps,
    compute_growth_rate,
    is_accurate,
    replace_substeps,
    set_stable_substeps,
)
from lagsieve.model.expression import parse_expression
from lagsieve.model.initial_state import simulate_segments
from lagsieve.model.ode_system import OdeSystem
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.progress import log_progress

#: The shortest segments have this many measurements per state, and each stage is this much longer.
_MEASUREMENTS_PER_STATE, _HORIZON_RATIO = 10, 6
#: The limits of an optimization on segments: its iterations, and its loss reduction per sample.
_SEGMENT_ITERATIONS, _SEGMENT_TOLERANCE = 20, 3e-3
#: Segments are not lengthened beyond this growth of an error, which would exhaust the precision.
_MAX_LOG_GROWTH = 10
#: The standard deviation of the logarithm of a random start, about the initial value.
_START_LOG_STD = 1.0
#: The search ends once this many starts have reached the lowest loss, within this much per sample.
_AGREEMENT_COUNT, _AGREEMENT_TOLERANCE = 3, 0.01


def search_optimum(
    system: OdeSystem,
    record: Record,
    state_guesses: Mapping[str, float],
    start_count: int,
    rng: np.random.RandomState,
) -> OdeFit:
    """Return the best fit from up to `start_count` starts.

    The search ends early if the errors are white, since a local optimum leaves correlated errors.
    """
    fits: list[OdeFit] = []
    starts = _rank_state_guesses(system, record, state_guesses)
    for index, start in enumerate(islice(_generate_starts(starts, rng), start_count)):
        log_progress(f"fitting the parameters from start {index + 1}")
        with suppress(InputError):  # this start leads to a system that is too stiff
            fit = shoot_segments(start) if start.horizon else set_stable_substeps(start.optimize())
            fits.append(converge_fit(fit))
            fits = sorted((fit for fit in fits if math.isfinite(fit.loss)), key=lambda f: f.loss)
        if fits:
            threshold = fits[0].loss + _AGREEMENT_TOLERANCE * fits[0].objective.sample_counts.sum()
            fits = [fit for fit in fits if fit.loss <= threshold]
            if len(fits) >= _AGREEMENT_COUNT or not fits[0].error_disturbances:
                break
    if not fits:
        raise _build_failure_error(starts[0])
    return fits[0]


def shoot_segments(fit: OdeFit) -> OdeFit:
    """Optimize on ever longer segments, and return the start for whole experiments.

    A short segment cannot drift far from the measurements, so its loss has few local minima.
    """
    return replace([fit, *_generate_segment_fits(fit)][-1], horizon=None)


def converge_fit(fit: OdeFit) -> OdeFit:
    """Optimize to convergence, doubling the substeps until the integration error is negligible."""
    while True:
        fit = fit.optimize()
        if not (math.isfinite(fit.loss) and can_double_substeps(fit)) or is_accurate(fit):
            return fit
        finer_fit = replace_substeps(fit, 2 * fit.system.substep_count)
        if not math.isfinite(finer_fit.loss):
            return fit
        fit = finer_fit


def whiten_fit(fit: OdeFit) -> OdeFit:
    """Return the maximum-likelihood fit with a disturbance model, if the errors are correlated."""
    for _ in range(2):
        if fit.error_disturbances or fit.disturbances:
            fit = replace(fit, disturbances=fit.error_disturbances).optimize()
    return fit


def select_horizon(fit: OdeFit) -> OdeFit:
    """Return the fit on segments with the lowest BIC if the plant accumulates disturbances.

    An integrator sums every unmodeled force, and an unstable mode amplifies it. The free-run error
    is then not stationary, and its estimates are poor. Restarts from free states absorb that error.
    """
    if not fit.error_disturbances:
        return fit
    states = _build_states(
        fit.system, fit.record, dict(zip(fit.system.states, fit.states, strict=True))
    )
    length, fits = np.diff(fit.record.experiment_offsets).max(), []
    with suppress(InputError):  # too stiff
        for segment_fit in _generate_segment_fits(replace(fit, states=states)):
            if (growth_rate := compute_growth_rate(segment_fit)) * length < -1:
                break
            fits.append(segment_fit)
            if growth_rate * (segment_fit.horizon or 0) * _HORIZON_RATIO > _MAX_LOG_GROWTH:
                break
    penalty = len(fit.system.states) * math.log(fit.objective.sample_counts.sum())
    return min([fit, *fits], key=lambda fit: fit.loss + penalty * len(fit.objective.segments))


def _generate_segment_fits(fit: OdeFit) -> Iterator[OdeFit]:
    horizon = _compute_first_horizon(fit.system, fit.record)
    if math.isinf(replace(fit, horizon=horizon).loss):
        horizon = math.ceil(horizon / _HORIZON_RATIO)
    while 2 * horizon <= np.diff(fit.record.experiment_offsets).max():
        fit = replace(fit, horizon=horizon)
        tolerance = _SEGMENT_TOLERANCE * fit.objective.sample_counts.sum()
        yield (fit := set_stable_substeps(fit.optimize(_SEGMENT_ITERATIONS, tolerance)))
        horizon *= _HORIZON_RATIO


def _compute_first_horizon(system: OdeSystem, record: Record) -> int:
    measured_count = np.count_nonzero(~np.isnan(record.output_values), axis=1).max()
    return math.ceil(_MEASUREMENTS_PER_STATE * len(system.states) * len(record) / measured_count)


def _rank_state_guesses(
    system: OdeSystem, record: Record, state_guesses: Mapping[str, float]
) -> list[OdeFit]:
    """Return a start for each guess of the unmeasured states, best first.

    They start at `state_guesses`, or else at 0, at 1, or at the values of an output, which suits a
    second temperature or level.
    """
    starts, errors = [], []
    horizon, distinct_states = _compute_first_horizon(system, record), {}
    for guess in (0.0, 1.0, *_interpolate_outputs(record)):
        states = _build_states(
            system, record, {s: state_guesses.get(s, guess) for s in system.states}
        )
        distinct_states[states.tobytes()] = states
    for states in distinct_states.values():
        try:
            starts.append(set_stable_substeps(OdeFit(system, record, states, horizon)))
        except InputError as error:
            errors.append(error)
    if not starts:
        raise errors[0]
    return sorted(starts, key=lambda start: start.loss)


def _interpolate_outputs(record: Record) -> Floats:
    return pd.DataFrame(record.output_values.T).interpolate(limit_direction="both").to_numpy().T


def _build_states(
    system: OdeSystem, record: Record, guesses: Mapping[str, Floats | float]
) -> Floats:
    """Return states x rows: the measurements of a state that is an output, or else its guess."""
    states = dict(guesses)
    for text, values in zip(system.outputs.values(), _interpolate_outputs(record), strict=True):
        if (expression := parse_expression(text)).kind == "name":
            states[expression.name] = values
    return np.array([np.broadcast_to(states[name], len(record)) for name in system.states])


def _generate_starts(starts: list[OdeFit], rng: np.random.RandomState) -> Iterator[OdeFit]:
    """Yield the given values with and without short segments, and then random multiples of them."""
    yield starts[0]
    yield replace(starts[0], horizon=None)
    starts = [start for start in starts if math.isfinite(start.loss)] or starts
    parameters = starts[0].system.free_parameters
    for index in count(1):
        start = starts[index % len(starts)]
        values = (
            np.clip(
                p.value * rng.lognormal(0, _START_LOG_STD),
                (p.value + p.low) / 2,
                (p.value + p.high) / 2,
            )
            for p in parameters
        )
        start = replace(start, system=start.system.replace_free_values(values))
        with suppress(InputError):
            start = set_stable_substeps(start)
        yield start


def _build_failure_error(start: OdeFit) -> InputError:
    """Return the error that explains why the simulation from the initial values fails."""
    start, reason = replace(start, horizon=None), "the simulation is not finite"
    try:
        simulate_segments(start.model, start.objective.segments, start.evaluation.values)
    except DomainError as error:
        return error.add_context("at the initial values, ")
    except DivergenceError as error:
        reason = str(error)
    return InputError(
        f"no start gives a finite simulation that is not too stiff. At the initial values, {reason}"
        ". Check the signs, initial values and time unit. For an unstable plant, set horizon"
        if not math.isfinite(start.loss)
        else "from every start, the fit tends to a system that is too stiff: replace the fastest "
        "state by its steady-state value, or bound its parameters"
    )
