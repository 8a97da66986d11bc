"""Levenberg-Marquardt estimation of coefficients, knots and initial states by simulation error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.objective import (
    InitialState,
    Objective,
    compute_effective_sample_sizes,
)
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.gain_constraints import (
    GainEvaluator,
    find_gain_violations,
    has_unsettled_step_response,
    satisfies_gain_constraints,
)
from lagsieve.model.initial_state import estimate_initial_state
from lagsieve.model.kernels.disturbance_filter import fit_disturbance
from lagsieve.model.noise import Disturbance
from lagsieve.model.segments import SimulationSegments, find_spans
from lagsieve.model.simulation_loss import LossEvaluation, SimulationLoss
from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.solvers.constrained import minimize_constrained_loss
from lagsieve.solvers.levenberg_marquardt import NormalEquations
from lagsieve.solvers.polynomials import compute_root_radius

OUTPUT_ERROR = Objective()
#: Segment lengths of multiple shooting, in samples. Short segments that start from measured outputs
#: cannot diverge, so they lead from an unstable initial model to a stable one.
_SHOOTING_HORIZONS = (1, 16, 128, 1024)


@dataclass(frozen=True, eq=False)
class SimulationFit:
    """A model with its free-run simulation of a record.

    `variances` are infinite if the simulation diverges.
    """

    model: Model
    objective: Objective
    segments: SimulationSegments
    initial_state: InitialState
    errors: Floats  # outputs x samples of the segments, weighted and whitened
    observed_mask: Mask  # the errors that enter the loss
    variances: Floats  # mean squared error by output
    converged: bool
    normal_equations: NormalEquations | None = None  # at the optimum, if available

    @property
    def record(self) -> Record:
        return self.segments.record

    @property
    def has_finite_error(self) -> bool:
        return math.isfinite(self.mse)

    @cached_property
    def mse(self) -> float:
        """The mean squared error, as a geometric mean over the outputs."""
        return math.exp(sum(map(math.log, self.variances.tolist())) / len(self.variances))

    @property
    def mse_floor(self) -> float:
        """The MSE below which differences reflect only the convergence of the optimizer."""
        ranges = map(self.model.ranges.__getitem__, self.model.outputs)
        return (1e-7 * min(high - low for low, high in ranges)) ** 2

    @property
    def is_exact(self) -> bool:
        return self.mse <= self.mse_floor

    @cached_property
    def effective_sample_sizes(self) -> Floats:
        return compute_effective_sample_sizes(self.errors, self.observed_mask)

    @property
    def residual_dof_fraction(self) -> float:
        """The residual degrees of freedom per sample, at least 0.01.

        Each term uses two: one for its selection and one for its coefficient.
        """
        return max(1 - 2 * self.model.n_terms / max(int(self.observed_mask.sum()), 1), 0.01)

    @property
    def penalized_mse(self) -> float:
        """The MSE, inflated for the bias from selecting and fitting terms on the same record."""
        if not self.has_finite_error:
            return math.inf
        term_fraction = self.model.n_terms / self.effective_sample_sizes.sum()
        optimism = min(
            HYPERPARAMETERS.term_penalty / 2 * term_fraction, HYPERPARAMETERS.max_optimism
        )
        return self.mse * math.exp(optimism) / self.residual_dof_fraction**2 + 1e-300

    @cached_property
    def free_run_fit(self) -> SimulationFit:
        """This fit with the free-run errors, not whitened by a disturbance model."""
        if not self.objective.disturbance:
            return self
        return optimize_model(
            self.model, self.record, initial_state=self.initial_state, max_iterations=0
        )

    @property
    def free_run_variances(self) -> dict[str, float]:
        return dict(zip(self.model.outputs, self.free_run_fit.variances.tolist(), strict=True))

    @cached_property
    def disturbances(self) -> dict[str, Disturbance]:
        """The maximum-likelihood disturbance model of each output's free-run error."""
        output_errors = zip(
            self.model.outputs, self.free_run_fit.errors, self.observed_mask, strict=True
        )
        start_mask = self.segments.build_start_mask()
        return {
            name: fit_disturbance(errors, observed_mask, start_mask)
            for name, errors, observed_mask in output_errors
        }

    def compute_likelihood_ratio(self, reference: SimulationFit) -> float:
        """Return twice the log-likelihood ratio of this fit to `reference`.

        The effective sample sizes are those of `reference`.
        """
        if not (self.has_finite_error and reference.has_finite_error):
            return np.inf if self.has_finite_error else -np.inf
        return float(
            reference.effective_sample_sizes @ np.log(reference.variances / self.variances)
        )

    def get_initial_state(self, model: Model) -> InitialState:
        """Return the fitted initial state if it is valid for `model`, otherwise an empty mapping.

        Without hidden signals, a segment starts at row `max_lag`, so the state is invalid for a
        model with a different `max_lag`.
        """
        return self.initial_state if model.hidden or model.max_lag == self.model.max_lag else {}

    def refit(
        self,
        model: Model | None = None,
        max_iterations: int = HYPERPARAMETERS.max_iterations,
        tolerance: float = HYPERPARAMETERS.tolerance,
    ) -> SimulationFit:
        """Continue the optimization, from the variant `model` if one is given."""
        model = model or self.model
        return optimize_model(
            model,
            self.record,
            self.objective,
            self.get_initial_state(model),
            max_iterations,
            tolerance,
        )

    def simulate_signals(self) -> Record:
        """Return all simulated signals as a record with one experiment per segment."""
        model = self.model
        _, evaluation = OUTPUT_ERROR.build_loss(model, self.record, self.initial_state)
        experiment_offsets = np.append(0, self.segments.stops)
        return Record(
            model.inputs, model.outputs + model.hidden, evaluation.values, experiment_offsets
        )


def optimize_model(
    model: Model,
    record: Record,
    objective: Objective = OUTPUT_ERROR,
    initial_state: InitialState | None = None,
    max_iterations: int = HYPERPARAMETERS.max_iterations,
    tolerance: float = HYPERPARAMETERS.tolerance,
) -> SimulationFit:
    """Minimize `objective` by Levenberg-Marquardt, starting from `model` and `initial_state`.

    `tolerance` is the smallest relative MSE reduction that justifies another iteration.
    `max_iterations=0` only evaluates the model. If `model` satisfies its gain constraints, the
    result is never worse than `model`.
    """
    # The shrinkage prior only affects the iterations, so a pure evaluation omits it.
    effective_objective = objective if max_iterations else replace(objective, shrinkage=False)
    loss, initial_evaluation = effective_objective.build_loss(model, record, initial_state or {})
    result = loss.minimize_loss(initial_evaluation, max_iterations, tolerance)
    fitted_model = loss.build_model(result.best) if math.isfinite(result.best.loss) else model
    fit = _build_fit(fitted_model, objective, loss, result.best, result.converged, result.equations)
    if (
        max_iterations
        and fit.has_finite_error
        and not satisfies_gain_constraints(fitted_model, record)
    ):
        if not satisfies_gain_constraints(model, record):
            model, initial_state = fitted_model, fit.initial_state
        return _optimize_with_gain_constraints(
            model, record, objective, initial_state or {}, max_iterations, tolerance
        )
    return fit


def _optimize_with_gain_constraints(
    model: Model,
    record: Record,
    objective: Objective,
    initial_state: InitialState,
    max_iterations: int,
    tolerance: float,
) -> SimulationFit:
    """Minimize `objective` subject to the gain constraints of `model`, with fixed knots.

    If the constraints are infeasible, the result has infinite `variances`, as after divergence.
    """
    fixed_knot_objective = replace(objective, knots=False)
    loss, initial_evaluation = fixed_knot_objective.build_loss(model, record, initial_state)
    compute_slack = partial(GainEvaluator(model).compute_slack, loss.free_indices.tolist())
    min_loss_reduction = tolerance * loss.sample_counts.sum()

    def evaluate_loss(parameters: Floats) -> LossEvaluation:
        evaluation = loss.evaluate_loss(parameters)
        is_infeasible = np.isfinite(evaluation.loss) and has_unsettled_step_response(
            loss.build_model(evaluation), record
        )
        return evaluation._replace(loss=np.inf) if is_infeasible else evaluation

    result = minimize_constrained_loss(
        compute_slack,
        evaluate_loss,
        loss.linearize_loss,
        initial_evaluation,
        max_iterations,
        min_loss_reduction,
    )
    if result is None or find_gain_violations(fitted_model := loss.build_model(result.best)):
        return _build_fit(
            model, objective, loss, initial_evaluation._replace(loss=np.inf), converged=False
        )
    return _build_fit(fitted_model, objective, loss, result.best, result.converged)


def evaluate_model(
    model: Model, record: Record, initial_state: InitialState | None = None
) -> SimulationFit:
    """Simulate `model` on `record` with fixed coefficients.

    Two Levenberg-Marquardt iterations fit the initial state, starting from `initial_state`. The
    result has infinite `variances` if the simulation diverges.
    """
    full_loss, initial_evaluation = OUTPUT_ERROR.build_loss(model, record, initial_state or {})
    loss = SimulationLoss(model, full_loss.segments, fit_coefficients=False)
    initial_states = full_loss.get_initial_states(initial_evaluation)
    best_evaluation = loss.minimize_loss(loss.evaluate_initial_guess(initial_states), 2).best
    ranges = (
        loss.build_model(best_evaluation).ranges
        if model.hidden and np.isfinite(best_evaluation.loss)
        else model.ranges
    )
    return _build_fit(
        replace(model, ranges=ranges), OUTPUT_ERROR, loss, best_evaluation, converged=False
    )


def _build_fit(
    model: Model,
    objective: Objective,
    loss: SimulationLoss,
    best_evaluation: LossEvaluation,
    converged: bool,
    normal_equations: NormalEquations | None = None,
) -> SimulationFit:
    variances = (
        best_evaluation.variances
        if np.isfinite(best_evaluation.loss)
        else np.full(len(model.outputs), np.inf)
    )
    initial_state = dict(
        zip(model.state_variables, loss.get_initial_states(best_evaluation).T, strict=True)
    )
    return SimulationFit(
        model,
        objective,
        loss.segments,
        initial_state,
        best_evaluation.errors,
        loss.observed_mask,
        variances,
        converged,
        normal_equations,
    )


def refit_on_record(
    fit: SimulationFit, record: Record, max_iterations: int = 2 * HYPERPARAMETERS.max_iterations
) -> SimulationFit:
    """Refit on `record`, from the better of the initial state of `fit` and a new estimate.

    A nonlinearity such as |x| can trap the initial state in a local minimum of the wrong sign, and
    the coefficients would grow to compensate.
    """
    model, initial_states = fit.model, [fit.initial_state, {}]
    if model.hidden and model.state_variables:
        spans = find_spans(model, record, model.max_lag)
        estimated_state = estimate_initial_state(
            model, record, spans, model.warmup + HYPERPARAMETERS.warmup_sample_count
        )
        initial_states[1] = dict(zip(model.state_variables, estimated_state.T, strict=True))
    initial_fits = (
        optimize_model(model, record, fit.objective, initial_state, 0)
        for initial_state in initial_states
    )
    initial_fit = min(initial_fits, key=lambda fit: fit.mse)
    # If the simulation is very sensitive to the coefficients, the shrinkage prior can outweigh the
    # errors and degrade a good model.
    new_fit = initial_fit.refit(max_iterations=max_iterations)
    is_degraded = new_fit.mse > HYPERPARAMETERS.max_chance_error_ratio * initial_fit.mse
    return replace(initial_fit, converged=True) if is_degraded else new_fit


def refine_to_convergence(fit: SimulationFit) -> SimulationFit:
    """Optimize until the coefficients are well within their standard errors of the optimum.

    Return `fit` unchanged if the result is unstable or has a higher MSE.
    """
    refined_fit = fit.refit(tolerance=HYPERPARAMETERS.final_tolerance)
    is_better = is_stable(refined_fit) and refined_fit.mse <= fit.mse
    if not is_better:
        return fit
    return replace(refined_fit, converged=fit.converged or refined_fit.converged)


def stabilize_by_multiple_shooting(model: Model, record: Record) -> Model:
    """Refit `model` by multiple shooting with increasing horizons if its free run is poor.

    Poor means an MSE above half the variance of some output. Return `model` unchanged unless the
    refit lowers the free-run error.
    """

    def compute_variances(model: Model) -> Floats:
        return optimize_model(model, record, max_iterations=0).variances

    initial_variances = compute_variances(model)
    if not model.state_variables or (initial_variances <= record.variances / 2).all():
        return model
    shooting_model, max_experiment_length = model, np.diff(record.experiment_offsets).max()
    for horizon in _SHOOTING_HORIZONS:
        if horizon < max_experiment_length:
            shooting_model = optimize_model(
                shooting_model, record, Objective(horizon=horizon), max_iterations=8
            ).model
    is_better = np.log(compute_variances(shooting_model)).sum() < np.log(initial_variances).sum()
    return shooting_model if is_better else model


def replace_disturbances(model: Model, disturbances: Mapping[str, Disturbance]) -> Model:
    """Return `model` with `disturbances` by signal. Other signals get the default, white noise."""
    equations = tuple(
        replace(eq, noise=replace(eq.noise, disturbance=disturbances.get(eq.signal, Disturbance())))
        for eq in model.equations
    )
    return replace(model, equations=equations)


def fit_box_jenkins(fit: SimulationFit, round_count: int = 2) -> SimulationFit:
    """Minimize the prediction error by fitting the disturbance model and the plant alternately."""
    objective = replace(fit.objective, disturbance=True)
    for _ in range(round_count if fit.has_finite_error else 0):
        fit = optimize_model(
            replace_disturbances(fit.model, fit.disturbances),
            fit.record,
            objective,
            fit.initial_state,
        )
    return fit


def is_stable(fit: SimulationFit) -> bool:
    """Return whether the error is finite and each linear equation has pole radii <= 1 + 1/N.

    N is the simulated sample count. A finite error is not sufficient, because the fitted initial
    state can cancel an unstable mode on the training record. Nonlinear equations are not checked.
    """
    linear_equations = (
        eq for eq in fit.model.equations if all(term.is_linear for term in eq.terms)
    )
    max_radius = 1 + 1 / fit.errors.shape[1]
    return fit.has_finite_error and all(
        compute_root_radius(eq.denominator) <= max_radius for eq in linear_equations
    )
