"""One optimization of the bounded parameters and the initial states, by multiple shooting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.optimizer import replace_disturbances
from lagsieve.model.equations import Model
from lagsieve.model.kernels.disturbance_filter import fit_disturbance
from lagsieve.model.noise import Disturbance
from lagsieve.model.ode_system import OdeSystem, Parameter
from lagsieve.model.runge_kutta import compile_system
from lagsieve.model.segments import build_segments, find_spans
from lagsieve.model.simulation_loss import LossEvaluation, SimulationLoss
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.bounded import BoundedEquations
from lagsieve.solvers.levenberg_marquardt import minimize_loss

#: Errors below this fraction of an output's range are those of the integration, not of the model.
_EXACT_FRACTION = 1e-6
#: The initial states could fit a rare output exactly, which would give it an infinite weight. An
#: output with at most this many measurements per initial state has the larger error fraction.
_MAX_RARE_COUNT, _RARE_ERROR_FRACTION = 2, 1e-3
#: A parameter is optimized on a logarithmic scale above this fraction of its initial value.
_LINEAR_FRACTION = 0.05
#: The largest change of such a parameter's logarithm in one iteration.
_MAX_LOG_STEP = 1.2
#: The weight of a squared change of that logarithm. It only keeps the parameters from drifting in
#: directions that the record does not determine.
_PROXIMAL_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class OdeFit:
    """The simulation of `system` on `record`, restarted every `horizon` samples if that is set.

    Each segment starts from `states`, which is states x record rows. The errors are whitened by
    `disturbances`.
    """

    system: OdeSystem
    record: Record
    states: Floats
    horizon: int | None = None
    disturbances: Mapping[str, Disturbance] = field(default_factory=dict)
    converged: bool = False

    @cached_property
    def model(self) -> Model:
        model = compile_system(self.system, self.record.inputs, self.record.sample_time or 1.0)
        return replace_disturbances(model, self.disturbances) if self.disturbances else model

    @cached_property
    def objective(self) -> SimulationLoss:
        model, record = self.model, self.record
        segments = build_segments(model, record, find_spans(model, record, 1, self.horizon))
        objective = SimulationLoss(model, segments, whiten=True)
        is_rare = objective.sample_counts <= _MAX_RARE_COUNT * objective.prior_mean.size
        widths = list(map(replace(model, ranges=record.ranges).get_range_width, model.outputs))
        fractions = np.where(is_rare, _RARE_ERROR_FRACTION, _EXACT_FRACTION)
        objective.variance_floor[:] = (fractions * widths) ** 2
        return objective

    @cached_property
    def evaluation(self) -> LossEvaluation:
        segments = self.objective.segments
        initial_states = self.states[:, segments.source_indices[segments.starts]].T
        return self.objective.evaluate_initial_guess(initial_states)

    @property
    def loss(self) -> float:
        """Twice the negative log-likelihood, up to a constant. Infinite after a divergence."""
        return self.evaluation.loss

    @cached_property
    def is_exact(self) -> bool:
        return bool((self.evaluation.variances <= 2 * self.objective.variance_floor).all())

    @cached_property
    def error_disturbances(self) -> dict[str, Disturbance]:
        """The disturbance model of each output whose simulation error is autocorrelated."""
        if self.is_exact:
            return {}
        fit = replace(self, disturbances={}) if self.disturbances else self
        start_mask = fit.objective.segments.build_start_mask()
        rows = zip(
            fit.system.outputs, fit.evaluation.errors, fit.objective.observed_mask, strict=True
        )
        disturbances = {name: fit_disturbance(row, mask, start_mask) for name, row, mask in rows}
        return {name: d for name, d in disturbances.items() if d.variance_fraction}

    def optimize(self, max_iterations: int = 100, tolerance: float = 0.01) -> Self:
        """Return the fit with optimized parameters, and with its simulation as `states`.

        `tolerance` is the smallest loss reduction that justifies another iteration.
        """
        if not math.isfinite(self.loss):
            return self
        problem = _ScaledProblem(self.objective, self.system.free_parameters)
        start = np.append(problem.start, self.evaluation.parameters[len(problem.start) :])
        result = minimize_loss(
            problem.evaluate_loss,
            problem.linearize_loss,
            _ScaledEvaluation(start, self.loss, self.evaluation),
            max_iterations,
            tolerance,
        )
        evaluation, segments = result.best.evaluation, self.objective.segments
        columns = np.flatnonzero(segments.steps_until_start == 0)
        rows = list(map(self.model.signals.index, self.system.state_signals))
        states = self.states.copy()
        states[:, segments.source_indices[columns]] = evaluation.values[rows][:, columns - 1]
        system = self.system.replace_free_values(evaluation.parameters)
        return replace(self, system=system, states=states, converged=result.converged)


class _ScaledEvaluation(NamedTuple):
    parameters: Floats
    loss: float
    evaluation: LossEvaluation


class _ScaledProblem:
    """The loss as a function of asinh(parameter / scale), followed by the initial states.

    Physical parameters occur as products and ratios, which are linear on a logarithmic scale. The
    inverse hyperbolic sine is such a scale that also allows a change of sign. A parameter whose
    initial value is 0 has no scale, and is not transformed.
    """

    def __init__(self, objective: SimulationLoss, parameters: list[Parameter]) -> None:
        self.objective = objective
        rows = [(p.value, p.initial, p.low, p.high) for p in parameters]
        values, initial_values, *self.bounds = np.reshape(rows, (-1, 4)).T
        self.is_scaled = initial_values != 0
        self.scales = np.where(self.is_scaled, _LINEAR_FRACTION * np.abs(initial_values), 1.0)
        self.start, self.low, self.high = (
            np.where(self.is_scaled, np.arcsinh(x / self.scales), x) for x in (values, *self.bounds)
        )

    def evaluate_loss(self, parameters: Floats) -> _ScaledEvaluation:
        scaled, states = np.split(parameters, [len(self.start)])
        values = np.where(self.is_scaled, self.scales * np.sinh(scaled), scaled)
        evaluation = self.objective.evaluate_loss(np.append(values.clip(*self.bounds), states))
        penalty = _PROXIMAL_WEIGHT * self.is_scaled @ (scaled - self.start) ** 2
        return _ScaledEvaluation(parameters, evaluation.loss + penalty, evaluation)

    def linearize_loss(self, point: _ScaledEvaluation) -> BoundedEquations:
        count, equations = len(self.start), self.objective.linearize_loss(point.evaluation)
        scaled, shared, blocks = point.parameters[:count], equations.shared, equations.blocks
        derivatives = np.where(self.is_scaled, self.scales * np.cosh(scaled), 1.0)
        shared *= derivatives[:, None] * np.append(derivatives, 1.0)
        blocks[..., :count] *= derivatives
        weights = _PROXIMAL_WEIGHT * self.is_scaled
        shared += np.column_stack([np.diag(weights), weights * (self.start - scaled)])
        radius = np.where(self.is_scaled, _MAX_LOG_STEP, np.inf)
        limits = np.maximum(self.low - scaled, -radius), np.minimum(self.high - scaled, radius)
        return BoundedEquations(shared, blocks, *limits)
