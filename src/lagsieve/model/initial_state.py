"""Validation and estimation of the initial state of a free-run simulation."""

import math
from collections.abc import Sequence

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.errors import InputError
from lagsieve.model.domain import describe_domain_violation
from lagsieve.model.equations import Model
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.segments import (
    SimulationSegments,
    build_divergence_error,
    build_segments,
    find_spans,
)
from lagsieve.model.simulation_loss import SimulationLoss
from lagsieve.runtime.arrays import Floats, Indices

_MAX_STATE_ITERATIONS = 30
#: A warm-up MSE above this multiple of the training MSE suggests a wrong local minimum.
_MAX_MSE_RATIO = 4.0


def compute_state_after_warmup(
    model: Model, record: Record, warmup_sample_count: int, variables: Sequence[Variable]
) -> Floats:
    """Return the values of the lagged `variables` at the first sample after the warm-up."""
    record = record.select_segments([(0, warmup_sample_count)])
    check_initial_conditions(model, record, warmup_sample_count)
    values = record.values
    if warmup_sample_count < max((lag for _, lag in variables), default=0):
        raise InputError(
            f"the model's maximum lag is {model.max_lag} samples, but y_init has "
            f"{warmup_sample_count}"
        )
    if model.hidden and model.state_variables:
        segments, values = initialize_segments(
            model, record, find_spans(model, record, warmup_sample_count - 1), warmup_sample_count
        )
        simulate_segments(model, segments, values)
    return np.array([values[model.signals.index(signal), -lag] for signal, lag in variables])


def simulate_segments(model: Model, segments: SimulationSegments, values: Floats) -> None:
    """Simulate in place in `values`, which holds the initial states. Raise `DivergenceError`."""
    diverged_at = run_program(build_program(model), values, segments.starts, segments.stops)
    if diverged_at >= 0:
        cause = describe_domain_violation(model, values, diverged_at)
        raise build_divergence_error(segments.record, segments.source_indices[diverged_at], cause)


def check_initial_conditions(model: Model, record: Record, warmup_sample_count: int) -> None:
    """Raise `InputError` if an input sample or a required initial output is missing."""
    check_warmup_length(model, warmup_sample_count, "y_init")
    for signal in model.used_inputs:
        if signal in record.signals_with_missing_values:
            raise InputError(
                f"{signal!r} is missing at row {np.isnan(record[signal]).argmax()}, and simulation "
                "needs every input sample: simulate the segments around the gap separately"
            )
    if model.hidden:
        required_rows = [
            (signal, slice(warmup_sample_count))
            for signal in model.outputs
            if model.state_variables
        ]
        required_rows *= not model.priors
    else:
        required_rows = [
            (signal, slice(warmup_sample_count - lag, warmup_sample_count - lag + 1))
            for signal, lag in model.state_variables
        ]
    for signal, rows in required_rows:
        if all(map(math.isnan, record[signal][rows].tolist())):
            raise InputError(
                f"y_init has no value of {signal!r} at row {rows.stop - 1}, "
                "where the simulation starts"
            )


def check_warmup_length(model: Model, warmup_sample_count: int, argument_name: str) -> None:
    if model.state_variables and warmup_sample_count < model.max_lag:
        raise InputError(
            f"the model's maximum lag is {model.max_lag}, so it needs "
            f"{model.max_lag} initial output values, but {argument_name} gives "
            f"{warmup_sample_count}"
        )


def initialize_segments(
    model: Model, record: Record, spans: Indices, warmup_sample_count: int
) -> tuple[SimulationSegments, Floats]:
    """Return the segments for `spans`, and a signal array that holds their initial states."""
    segments = build_segments(model, record, spans)
    values = segments.build_values(model)
    if model.hidden and model.state_variables and len(segments):
        values.put(
            segments.compute_state_indices(model),
            estimate_initial_state(model, record, spans, warmup_sample_count),
        )
    return segments, values


def estimate_initial_state(
    model: Model, record: Record, spans: Indices, warmup_sample_count: int
) -> Floats:
    """Estimate the initial state of each span by minimizing its simulation error in the warm-up.

    Return segments x `model.state_variables`.
    """
    first, start, stop = spans.T
    warmup_spans = np.column_stack(
        [first, start, np.clip(first + warmup_sample_count, start, stop)]
    )
    segments = build_segments(model, record, warmup_spans)
    loss = SimulationLoss(model, segments, fit_coefficients=False, whiten=True)
    prior_mean = loss.prior_mean
    range_widths = np.array(
        [model.get_range_width(s) * (s in model.hidden) for s, _ in model.state_variables]
    )

    best_states, min_errors = prior_mean.copy(), np.full(len(segments), np.inf)
    # Use several starting points, since a nonlinearity such as |x| makes the sign ambiguous.
    for shift in (0.0,) if model.is_linear else (0.0, 0.25, -0.25):
        initial_evaluation = loss.evaluate_initial_guess(prior_mean + shift * range_widths)
        evaluation = loss.minimize_loss(initial_evaluation, _MAX_STATE_ITERATIONS, 1e-3).best
        if not np.isfinite(evaluation.loss):
            continue
        squared_errors = (evaluation.errors**2 / loss.variance_floor[:, None]).mean(axis=0)
        segment_errors = np.diff(np.cumsum(squared_errors)[segments.stops - 1], prepend=0)
        is_improved = segment_errors < min_errors
        best_states[is_improved] = loss.get_initial_states(evaluation)[is_improved]
        min_errors[is_improved] = segment_errors[is_improved]
        if (min_errors <= _MAX_MSE_RATIO * (segments.stops - segments.starts)).all():
            break
    return best_states
