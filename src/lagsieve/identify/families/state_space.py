"""State-space models in modal form, with modes shared by all outputs.

A subspace method estimates the poles and the mode shapes. The model is linear in the remaining
coefficients, and a simulation-error fit then refines all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    fit_box_jenkins,
    is_stable,
    optimize_model,
)
from lagsieve.identify.estimation.stepwise import iterate_stepwise_search, prune_terms
from lagsieve.identify.estimation.term_proposals import NeighborhoodProposer
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.descriptions import describe_modes
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import invert_gram

STATE_SPACE = "state-space"
_ORDERS = (1, 2, 3, 4, 6, 9, 13, 19, 28, 40)
_MAX_ROUND_COUNT = 3
#: Limits on the subspace method's past and future horizon, in decimated samples, and on the number
#: of rows of its Hankel matrix of past values.
_MAX_HORIZON, _MAX_HANKEL_ROW_COUNT = 30, 180


@dataclass(frozen=True)
class StateSpaceFamily:
    """Linear models of increasing order, and Box-Jenkins and nonlinear variants of the best."""

    structures = (STATE_SPACE,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if context.is_single_output_search or not context.inputs or not context.delays.max_lag:
            return
        record = context.short_memory_record
        fits: list[SimulationFit] = []
        stride = _compute_decimation_factor(record)
        observability = _estimate_observability_matrix(context, stride)
        if observability is None:
            return
        non_improving_count = 0
        for order in (n for n in _ORDERS if n <= _compute_max_order(observability, record)):
            model = _build_modal_model(context, observability[:, :order], stride)
            fit = optimize_model(model, record, Objective(shrinkage=True), max_iterations=2)
            fit = fit.refit(max_iterations=HYPERPARAMETERS.max_iterations if order < 10 else 3)
            if is_stable(fit) and (not fits or _has_lower_aic(fit, fits[-1])):
                fits, non_improving_count = [*fits, fit], 0
            elif (non_improving_count := non_improving_count + 1) == 2:
                break
        for configuration_id, fit in zip(
            ("best", "smaller", "smallest"), reversed(fits), strict=False
        ):
            yield Candidate(self, configuration_id, fit, STATE_SPACE)
        if not fits or fits[-1].model.n_terms > HYPERPARAMETERS.max_terms * len(record.outputs):
            return
        if is_stable(fit := prune_terms(fit_box_jenkins(fits[-1]))):
            yield Candidate(self, "Box-Jenkins", fit, STATE_SPACE)
        if not context.is_linear:
            # Every round is a candidate, because a greedy search can continue past a good model to
            # one that generalizes poorly.
            stepwise_fits = iterate_stepwise_search(
                fits[-1],
                NeighborhoodProposer(_collect_nonlinear_factors(fits[-1].model, context)),
                _MAX_ROUND_COUNT,
            )
            for round_index, fit in enumerate(stepwise_fits):
                if fit is not fits[-1] and is_stable(fit):
                    yield Candidate(self, ("nonlinear", round_index), fit, STATE_SPACE)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        for name in model.hidden:
            modes = describe_modes(np.roots(model.get_equation(name).denominator), model)
            yield ModelNote(f"Mode {name}: {', '.join(modes) or 'no dynamics'}.")


def _has_lower_aic(higher_order_fit: SimulationFit, lower_order_fit: SimulationFit) -> bool:
    """Compare the fits by AIC, a lenient criterion that suffices before cross-validation."""
    added_term_count = higher_order_fit.model.n_terms - lower_order_fit.model.n_terms
    return higher_order_fit.compute_likelihood_ratio(lower_order_fit) > 2 * added_term_count


def _compute_max_order(observability: Floats, record: Record) -> int:
    """Return the highest order that `observability` and the sample count support."""
    sample_limited_order = int(np.count_nonzero(record.valid_mask)) // (10 * len(record.signals))
    return int(min(observability.shape[1], len(observability) // 2, max(sample_limited_order, 1)))


def _compute_decimation_factor(record: Record) -> int:
    """Return the decimation factor for the subspace method, a power of 2.

    It is the largest over which no output changes by more than 0.2 standard deviations, provided
    that at least 200 decimated samples remain.
    """
    outputs, stride = record.output_values, 1
    stds = np.nanstd(outputs, axis=1)

    def has_large_change(lag: int) -> bool:
        # Subtract the variance of the one-sample increment, which contains the noise.
        increment_variances = [
            np.nanvar(outputs[:, k:] - outputs[:, :-k], axis=1) for k in (lag + 1, 1)
        ]
        return bool((increment_variances[0] - increment_variances[1] > (0.2 * stds) ** 2).any())

    while 2 * stride * 200 <= len(record) and not has_large_change(2 * stride):
        stride *= 2
    return stride


def _estimate_observability_matrix(context: SearchContext, stride: int) -> Floats | None:
    """Estimate the extended observability matrix, or return None if there are too few samples.

    Its columns are the principal directions, largest first, of the part of the future outputs that
    the past explains and the future inputs do not. The shape is future outputs x states.
    """
    record, outputs = context.short_memory_record, context.record.outputs
    names = [*context.inputs, *outputs]
    signals = np.array(
        [(record[s] - np.nanmean(record[s])) / _compute_std(record, s) for s in names]
    )
    if stride > 1:
        signals = np.array([np.convolve(row, np.ones(stride) / stride, "same") for row in signals])
    decimated_length = np.diff(record.experiment_offsets).max() // stride
    max_horizon = min(
        _MAX_HORIZON, _MAX_HANKEL_ROW_COUNT // len(names), decimated_length // (8 * len(names))
    )
    horizon = max(max_horizon, 3)
    rows = np.arange(max(len(record) - 2 * horizon * stride, 0))
    rows = rows[
        record.find_experiment_indices(rows)
        == record.find_experiment_indices(rows + 2 * horizon * stride)
    ]
    rows = rows[:: len(rows) // (2 * HYPERPARAMETERS.initial_fit_row_count) + 1]
    windows = signals[:, rows + stride * np.arange(2 * horizon)[:, None]].swapaxes(0, 1)
    windows = windows[..., ~np.isnan(windows).any(axis=(0, 1))]
    if (window_count := windows.shape[-1]) < 2 * horizon * len(names):
        return None
    past_values = windows[:horizon].reshape(-1, window_count)
    future_inputs = windows[horizon:, : -len(outputs)]
    future_outputs = windows[horizon:, -len(outputs) :].reshape(-1, window_count)
    regressors = np.vstack([past_values, future_inputs.reshape(-1, window_count)])
    gram = regressors @ regressors.T
    inverse_gram = invert_gram(gram + 1e-9 * window_count * np.eye(len(gram)))
    weights = (future_outputs @ regressors.T @ inverse_gram)[:, : len(past_values)]
    past_slice, input_slice = slice(len(past_values)), slice(len(past_values), None)
    input_ridge = 1e-9 * window_count * np.eye(len(gram) - len(past_values))
    inverse_input_gram = invert_gram(gram[input_slice, input_slice] + input_ridge)
    schur_complement = (
        gram[past_slice, past_slice]
        - gram[past_slice, input_slice] @ inverse_input_gram @ gram[input_slice, past_slice]
    )
    return np.linalg.eigh(weights @ schur_complement @ weights.T)[1][:, ::-1]


def _compute_std(record: Record, signal: str) -> float:
    """Return the standard deviation of `signal`, or 1 if it is constant."""
    return float(np.nanstd(record[signal])) or 1.0


def _build_modal_model(context: SearchContext, observability: Floats, stride: int) -> Model:
    """Build a model with one equation per real pole or conjugate pair, and zero input coefficients.

    Each mode has the units of the output in which it is largest. The poles are converted from the
    decimated to the original sample rate.
    """
    record, outputs = context.short_memory_record, context.record.outputs
    stds = np.array([_compute_std(record, name) for name in outputs])
    output_count = len(outputs)
    transition_matrix = np.linalg.lstsq(
        observability[:-output_count], observability[output_count:]
    )[0]
    poles, eigenvectors = np.linalg.eig(transition_matrix)
    mode_shapes = observability[:output_count] @ eigenvectors
    dead_times = context.delays.dead_times
    input_factors = [
        context.build_factor(
            name, max(context.get_min_lag(name), _compute_explicit_delay(dead_times[name]))
        )
        for name in context.inputs
    ]
    input_terms = {Term.from_factors(input_factor): 0.0 for input_factor in input_factors}
    output_terms = [{Term(): float(np.nanmean(record[name]))} | input_terms for name in outputs]
    fixed_terms: list[list[Term]] = [[] for _ in outputs]
    equations: list[Equation] = []
    ranges = {}
    for index in [i for i in np.argsort(-np.abs(poles), kind="stable") if poles[i].imag >= 0]:
        name = context.build_hidden_name(f"x{len(equations) + 1}")
        dominant_index = int(np.abs(mode_shapes[:, index]).argmax())
        radius = max(abs(poles[index]), 1e-6) ** (1 / stride)
        radius = min(radius, 1 / radius, 1 - 1 / len(record))
        angle = np.angle(poles[index]) / stride * (stride == 1 or poles[index].imag > 0)
        pole, mode_shape = radius * np.exp(1j * angle), mode_shapes[:, index] * stds
        mode_shape = mode_shape / (mode_shape[dominant_index] or 1.0)
        current_term, lag_1_term, lag_2_term = (
            Term.from_factors(Factor(Variable(name, lag))) for lag in range(3)
        )
        state_terms = {lag_1_term: pole.real} | input_terms
        output_coefficients = {current_term: mode_shape.real}
        if poles[index].imag:
            state_terms = {lag_1_term: 2 * pole.real, lag_2_term: -(radius**2)} | input_terms
            state_terms |= {
                Term.from_factors(input_factor.shift_lags(1)): 0.0 for input_factor in input_factors
            }
            # Express the mode's imaginary part through two consecutive values of its real part.
            quadrature_weight = mode_shape.imag / pole.imag
            output_coefficients = {
                current_term: mode_shape.real + quadrature_weight * pole.real,
                lag_1_term: -quadrature_weight * radius**2,
            }
        for output_index, terms in enumerate(output_terms):
            terms |= (
                {current_term: 1.0}
                if output_index == dominant_index
                else {t: c[output_index] for t, c in output_coefficients.items()}
            )
        fixed_terms[dominant_index].append(current_term)
        equations.append(Equation.from_terms(name, state_terms))
        ranges[name] = stds[dominant_index] * np.array([-2.0, 2.0])
    equations += map(Equation.from_terms, outputs, output_terms, fixed_terms, strict=True)
    return context.build_model(equations, ranges)


def _compute_explicit_delay(dead_time: int) -> int:
    """Return the explicit input delay: 0 for a short `dead_time`, which the modes approximate."""
    return dead_time - 2 if dead_time > HYPERPARAMETERS.max_short_lag // 2 else 0


def _collect_nonlinear_factors(model: Model, context: SearchContext) -> dict[str, list[Factor]]:
    """Return, by signal, the factors from which nonlinear terms may be formed: modes and inputs."""
    inputs = [context.build_factor(name, context.get_min_lag(name)) for name in context.inputs]
    return {
        signal: [Factor(Variable(x, int(signal in model.hidden))) for x in model.hidden] + inputs
        for signal in model.hidden + model.outputs
    }
