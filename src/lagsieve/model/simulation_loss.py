"""The simulation error (output error) as a function of coefficients, knots and initial states."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from lagsieve.model.equations import STRUCTURE_CACHE_SIZE, Equation, Model, ModelStructure
from lagsieve.model.kernels.disturbance_filter import (
    NO_WHITENING_FILTER,
    WhiteningFilter,
    whiten_in_place,
)
from lagsieve.model.kernels.gaussian_prior import (
    GaussianPrior,
    build_normal_equations,
    compute_prior_penalty,
)
from lagsieve.model.kernels.program import Program, build_program
from lagsieve.model.kernels.sensitivity import SimulationTarget, compute_gram_sums
from lagsieve.model.kernels.sensitivity_graph import build_sensitivity_graph
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.segments import SimulationSegments
from lagsieve.model.term import UNLIMITED, Shape, Term, collect_distinct_factors
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import vector_kernel
from lagsieve.solvers.levenberg_marquardt import NormalEquations, OptimizationResult, minimize_loss

#: Errors below this fraction of an output's range are roundoff.
_ROUNDOFF_FRACTION = 1e-12
#: Damping limits a knot's step to about this fraction of the signal's range. A knot with a small
#: sensitivity would otherwise take a very large step, and the iteration would be rejected.
_KNOT_STEP_FRACTION = 0.05
_SHAPES_WITH_KNOTS = (Shape.HINGE, Shape.ABS, Shape.TANH)


class LossEvaluation(NamedTuple):
    """The loss and the simulation at one parameter vector."""

    parameters: Floats
    loss: float
    program: Program
    values: Floats  # signals x samples
    errors: Floats  # outputs x samples, multiplied by sqrt(weight) and whitened
    variances: Floats  # one per output


class SimulationLoss:
    """The sum over outputs of N log(MSE), which is twice the negative log-likelihood, plus priors.

    The parameter vector holds the free coefficients, the knots, and each segment's initial state,
    in that order. An initial output is constrained to its measurement within the noise. A hidden
    initial state has the model's prior, or a weak prior from its training range.

    With `whiten`, the errors are the innovations of each output's disturbance model. With
    `fit_coefficients=False`, the coefficients and the error variances are treated as known.
    `active_model` is `model` without the terms whose coefficients remain zero. It is simulated
    instead, so those terms cost only their own sensitivities.
    """

    def __init__(
        self,
        model: Model,
        segments: SimulationSegments,
        *,
        fit_coefficients: bool = True,
        fit_knots: bool = False,
        fit_state: bool = True,
        whiten: bool = False,
        active_model: Model | None = None,
    ) -> None:
        self.model, self.segments = model, segments
        self._program = build_program(model)
        free_indices, knot_indices = _find_free_parameters(
            model.structure, fit_coefficients, fit_knots
        )
        self.free_indices = np.array(free_indices, np.int64)
        self._knot_indices = np.array(knot_indices, np.int64)
        self.shared_count = len(free_indices) + len(knot_indices)
        self._fits_state = fit_state and bool(model.state_variables)
        self._active_program = active_model and build_program(active_model)
        self._graph = build_sensitivity_graph(
            model.structure,
            (active_model or model).structure,
            free_indices,
            knot_indices,
            self._fits_state,
        )
        self._state_indices = segments.compute_state_indices(model)
        self._values = segments.build_values(model)
        self._target = self._build_target(whiten)
        self.sample_counts = np.maximum(self.observed_mask.sum(axis=1), 1)
        self.variance_floor = np.array(
            [
                (_ROUNDOFF_FRACTION * model.get_range_width(name)) ** 2
                for name in model.output_by_signal
            ]
        )
        if not fit_coefficients:
            known_variances = [
                model.get_equation(name).noise.simulation_variance or 0.0
                for name in model.output_by_signal
            ]
            self.variance_floor += known_variances * self._get_noise_scales() ** 2
        rows = self._program.factors["signal"][self._knot_indices].tolist() if knot_indices else []
        knot_damping = [
            (_KNOT_STEP_FRACTION * model.get_range_width(model.signals[row])) ** -2 for row in rows
        ]
        self._knot_damping = np.array([0.0] * len(free_indices) + knot_damping)
        self.prior_mean = self._values.take(self._state_indices)
        prior_precision = np.diag(
            [
                (s in model.ranges) * (2 / model.get_range_width(s)) ** 2
                for s, _ in model.state_variables
            ]
        )
        if fit_coefficients and self._is_state_measured():  # as on new data
            prior_precision += np.diag(
                [
                    segments.record.noise_std_upper_bounds[signal] ** -2
                    for signal, _ in model.state_variables
                ]
            )
        for prior in model.priors if model.hidden and not fit_coefficients else ():
            columns = np.array(list(map(model.state_variables.index, prior.variables)))
            inputs = self._values[: len(model.inputs), segments.starts]
            self.prior_mean[:, columns] = (
                prior.mean + (prior.input_coefficients @ np.nan_to_num(inputs)).T
            )
            prior_precision[columns[:, None], columns] = prior.precision
        prior_mean = self.prior_mean if self._fits_state else self.prior_mean[:0]
        self._prior = GaussianPrior(np.zeros(self.shared_count), prior_mean, prior_precision)
        self._cached_sums: tuple[Floats, Floats, Floats] | None = None

    def _build_target(self, whiten: bool) -> SimulationTarget:
        """Return the measurements and weights. Set missing outputs in `_values` to mid-range."""
        model, segments, record = self.model, self.segments, self.segments.record
        rows = np.array([model.signals.index(signal) for signal in model.output_by_signal])
        measurements = self._values[
            [model.signals.index(name) for name in model.output_by_signal.values()]
        ]
        scales = np.empty_like(measurements)
        scales[:] = segments.steps_until_start == 0
        if self._fits_state and not model.hidden:
            scales.put(self._output_state_indices, 1.0)
        if record.weights is not None:
            mean_weight = record.weights[record.weights > 0].mean()
            scales *= np.sqrt(record.weights[segments.source_indices] / mean_weight)
        if incomplete_outputs := record.signals_with_missing_values.intersection(model.outputs):
            scales[np.isnan(measurements)] = 0.0
            measurements[scales == 0] = 0.0
            for output in incomplete_outputs:
                row = self._values[model.signals.index(output)]
                row[np.isnan(row)] = model.get_range_center(output)
        whitener = NO_WHITENING_FILTER
        disturbances = [
            model.get_equation(signal).noise.disturbance for signal in model.output_by_signal
        ]
        if whiten and any(disturbance.variance_fraction for disturbance in disturbances):
            whitener = WhiteningFilter.from_disturbances(
                disturbances, scales > 0, segments.build_start_mask()
            )
        return SimulationTarget(rows, measurements, scales, segments.steps_until_start, whitener)

    def _is_state_measured(self) -> bool:
        """Return whether every state variable is a measured output with a nonzero weight."""
        return not self.model.hidden and bool(
            self._target.scales.take(self._output_state_indices).all()
        )

    @property
    def _output_state_indices(self) -> Indices:
        """The flat state indices into an array that holds only the outputs."""
        return self._state_indices - len(self.model.inputs) * len(self.segments.source_indices)

    def _get_noise_scales(self) -> Floats:
        scales = self._target.whitener.scales
        return scales if len(scales) else np.ones(len(self.sample_counts))

    @property
    def observed_mask(self) -> Mask:
        """Outputs x samples: whether each error has a nonzero weight."""
        return self._target.scales > 0

    def apply_regularization(
        self, evaluation: LossEvaluation, ridge: Floats, state_weight: float
    ) -> LossEvaluation:
        """Add the penalty `ridge` * coefficient^2, and multiply the state prior by `state_weight`.

        This changes all later evaluations. Return `evaluation` with its loss updated.
        """
        old_penalty = compute_prior_penalty(self._prior, evaluation.parameters)
        ridge = np.concatenate([ridge, np.zeros(len(self._knot_indices))])
        self._prior = GaussianPrior(
            ridge, self._prior.state_mean, state_weight * self._prior.state_precision
        )
        new_penalty = compute_prior_penalty(self._prior, evaluation.parameters)
        return evaluation._replace(loss=evaluation.loss - old_penalty + new_penalty)

    def evaluate_initial_guess(self, state: Floats | None = None) -> LossEvaluation:
        """Evaluate at the model's coefficients, with the initial `state` or else the prior mean."""
        parameter_groups = [self._program.coefficients[self.free_indices]]
        if len(self._knot_indices):
            parameter_groups.append(self._program.factors["offset"][self._knot_indices])
        if self._fits_state:
            parameter_groups.append((self.prior_mean if state is None else state).ravel())
        return self.evaluate_loss(np.concatenate(parameter_groups))

    def get_initial_states(self, evaluation: LossEvaluation) -> Floats:
        """Return the initial states, as segments x `model.state_variables`."""
        return evaluation.values.take(self._state_indices)

    def evaluate_loss(self, parameters: Floats) -> LossEvaluation:
        """Simulate with `parameters`. The loss is infinite if the simulation diverges."""
        equations, factors, subproducts, terms, coefficients = self._program
        coefficients, values = coefficients.copy(), self._values.copy()
        coefficients.put(self.free_indices, parameters)
        if len(self._knot_indices):
            factors = factors.copy()
            factors["offset"].put(self._knot_indices, parameters[len(self.free_indices) :])
        if self._fits_state:
            values.put(self._state_indices, parameters[self.shared_count :])
        program = Program(equations, factors, subproducts, terms, coefficients)
        starts, stops = self.segments.starts, self.segments.stops
        has_diverged = run_program(self._active_program or program, values, starts, stops) >= 0
        errors, variances = np.empty(self._target.scales.shape), np.empty(len(self.sample_counts))
        loss = _compute_log_loss(
            self._target, values, self.sample_counts, self.variance_floor, errors, variances
        )
        loss += compute_prior_penalty(self._prior, parameters)
        loss = np.inf if has_diverged or math.isnan(loss) else loss
        return LossEvaluation(parameters, loss, program, values, errors, variances)

    def compute_gram_sums(
        self, evaluation: LossEvaluation, stops: Indices, trailing_row_count: int
    ) -> tuple[Floats, Floats]:
        """Return rows of the Gram matrix of [Jacobian, error].

        The rows of the shared parameters are summed over all samples, and the last
        `trailing_row_count` rows up to each of `stops`.
        """
        return compute_gram_sums(
            evaluation.program,
            self._graph,
            evaluation.values,
            self._target,
            evaluation.errors,
            evaluation.variances,
            self.shared_count,
            stops,
            trailing_row_count,
        )

    def linearize_loss(self, evaluation: LossEvaluation) -> NormalEquations:
        """Return the Gauss-Newton system. The Gram sums, independent of the priors, are cached."""
        if self._cached_sums is None or self._cached_sums[0] is not evaluation.parameters:
            stops = self.segments.stops if self._fits_state else self.segments.stops[-1:]
            trailing_row_count = self._graph.column_count + 1 - self.shared_count
            sums = self.compute_gram_sums(evaluation, stops, trailing_row_count)
            self._cached_sums = evaluation.parameters, *sums
        return build_normal_equations(self._prior, self._knot_damping, *self._cached_sums)

    def minimize_loss(
        self, initial_evaluation: LossEvaluation, max_iterations: int, tolerance: float = 1e-4
    ) -> OptimizationResult[LossEvaluation]:
        """Run Levenberg-Marquardt until a step's relative MSE reduction is below `tolerance`."""
        min_loss_reduction = tolerance * sum(self.sample_counts.tolist())
        return minimize_loss(
            self.evaluate_loss,
            self.linearize_loss,
            initial_evaluation,
            max_iterations,
            min_loss_reduction,
        )

    def build_model(self, evaluation: LossEvaluation) -> Model:
        """Build the model with `evaluation`'s coefficients, knots, hidden ranges and variances."""
        model, end, equations = self.model, 0, []
        coefficients = evaluation.program.coefficients.tolist()
        offsets = iter(evaluation.program.factors["offset"].tolist())
        variances = evaluation.variances / self._get_noise_scales() ** 2
        simulation_variances = dict(zip(model.output_by_signal, variances.tolist(), strict=True))
        for equation in model.equations:
            terms, noise = equation.terms, equation.noise
            if len(self._knot_indices):
                terms = _replace_offsets(equation, offsets)
            if (variance := simulation_variances.get(equation.signal)) != noise.simulation_variance:
                noise = replace(noise, simulation_variance=variance)
            equation_coefficients = tuple(coefficients[end : (end := end + len(terms))])
            equations.append(
                replace(equation, terms=terms, coefficients=equation_coefficients, noise=noise)
            )
        ranges = dict(model.ranges)
        if model.hidden:
            hidden_values = evaluation.values[-len(model.hidden) :]
            is_simulated = self.segments.steps_until_start == 0
            hidden_values = (
                hidden_values[:, model.max_lag :]
                if len(self.segments) == 1
                else hidden_values[:, is_simulated]
            )
            hidden_ranges = zip(
                hidden_values.min(axis=1).tolist(), hidden_values.max(axis=1).tolist(), strict=True
            )
            ranges.update(zip(model.hidden, hidden_ranges, strict=True))
        return replace(model, equations=tuple(equations), ranges=ranges, covariance=None)


def _replace_offsets(equation: Equation, offsets: Iterator[float]) -> tuple[Term, ...]:
    """Return the terms of `equation` with new `offsets`, consumed in factor table order."""
    pairs = zip(collect_distinct_factors(equation.terms), offsets, strict=False)
    new_offsets = {factor: offset for factor, offset in pairs if offset != factor.offset}
    return tuple(
        Term.from_factors(
            *(f._replace(offset=new_offsets.get(f.base, f.offset)) for f in term.factors)
        )
        if new_offsets and not term.is_linear
        else term
        for term in equation.terms
    )


@lru_cache(STRUCTURE_CACHE_SIZE)
def _find_free_parameters(
    structure: ModelStructure, fit_coefficients: bool, fit_knots: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the indices of the free coefficients, and of the factors with a free knot.

    A knot is the offset of a hinge, abs or tanh factor. A knot at zero, as in |x|, or in a fixed
    term is structural and not estimated.
    """
    equations = list(zip(structure.terms, structure.fixed_terms, strict=True))
    is_free = [
        fit_coefficients and term not in fixed_terms
        for terms, fixed_terms in equations
        for term in terms
    ]
    is_knot = [
        factor.shape in _SHAPES_WITH_KNOTS
        and factor.offset != 0
        and factor.limits == UNLIMITED
        and not any(
            factor == fixed_factor.base for term in fixed_terms for fixed_factor in term.factors
        )
        for terms, fixed_terms in equations * fit_knots
        for factor in collect_distinct_factors(terms)
    ]
    return tuple(compress(count(), is_free)), tuple(compress(count(), is_knot))


@vector_kernel
def _compute_log_loss(
    target: SimulationTarget,
    values: Floats,
    sample_counts: Indices,
    variance_floor: Floats,
    errors: Floats,
    variances: Floats,
) -> float:
    """Fill `errors` and `variances` in place. Return the sum of N log(variance) over outputs."""
    for o, row in enumerate(target.rows):
        for t in range(errors.shape[1]):
            error = target.measurements[o, t] - values[np.uint64(row), t]
            errors[o, t] = error * target.scales[o, t]
    whiten_in_place(target.whitener, errors)
    loss = 0.0
    for o in range(len(errors)):
        total = 0.0
        for t in range(errors.shape[1]):
            total += errors[o, t] ** 2
        variances[o] = total / sample_counts[o] + variance_floor[o]
        loss += sample_counts[o] * np.log(variances[o])
    return loss
