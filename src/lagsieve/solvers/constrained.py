"""Levenberg-Marquardt with smooth inequality constraints, by projection of each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import nnls

from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import (
    Evaluated,
    NormalEquations,
    OptimizationResult,
    compute_unit_scales,
    minimize_loss,
)

#: Maps the shared parameters to slacks of order 1, which must be nonnegative, and their Jacobian.
SlackFunction = Callable[[Floats], tuple[Floats, Floats]]

#: Constraint violation norms: the target of a projection, and the maximum that is accepted if
#: rounding errors prevent reaching it.
_TARGET_VIOLATION, VIOLATION_TOLERANCE = 1e-11, 1e-7
_MAX_NEWTON_STEPS, _MAX_STEP_HALVINGS = 30, 12
#: Dampings of the metric for the first projection. The nearest feasible point in the Gauss-Newton
#: metric may be an unstable model, so more strongly damped metrics are also tried.
_PROJECTION_DAMPINGS = (1e-10, 1e-5, 1e-2, 1.0)


def minimize_constrained_loss[Evaluation: Evaluated](
    compute_slack: SlackFunction,
    evaluate: Callable[[Floats], Evaluation],
    linearize: Callable[[Evaluation], NormalEquations],
    initial: Evaluation,
    max_iterations: int,
    tolerance: float,
) -> OptimizationResult[Evaluation] | None:
    """Run `minimize_loss` subject to `compute_slack` >= 0, from a possibly infeasible `initial`.

    Return None if no feasible point with a finite loss is found.
    """

    def linearize_with_constraints(evaluation: Evaluation) -> _ConstrainedEquations:
        equations = linearize(evaluation)
        return _ConstrainedEquations(
            equations.shared,
            equations.blocks,
            compute_slack,
            evaluation.parameters[: len(equations.shared)],
        )

    if not np.isfinite(initial.loss):
        return None
    with np.errstate(all="ignore"):
        initial_equations = linearize_with_constraints(initial)
        steps = (
            initial_equations.compute_step(damping, loss_weight=0.0)
            for damping in _PROJECTION_DAMPINGS
        )
        evaluations = [
            evaluate(initial.parameters + step)
            for step, predicted_reduction in steps
            if predicted_reduction >= 0
        ]
    best = min(evaluations, key=lambda evaluation: evaluation.loss, default=None)
    if best is None or not np.isfinite(best.loss):
        return None
    return minimize_loss(evaluate, linearize_with_constraints, best, max_iterations, tolerance)


@dataclass(frozen=True)
class _ConstrainedEquations(NormalEquations):
    """Normal equations at the shared `parameters`, whose steps end at feasible points."""

    compute_slack: SlackFunction
    parameters: Floats

    def compute_step(self, damping: float, loss_weight: float = 1.0) -> tuple[Floats, float]:
        """Return the projected step and its predicted reduction, which is NaN on failure.

        With `loss_weight` 0, the step only goes to the nearest feasible point.
        """
        failure = np.empty(0), np.nan
        try:
            gram, moment, block_solutions = self.compute_schur_complement(damping)
            scale = compute_unit_scales(gram)
            scaled_gram = gram * scale * scale[:, None] + damping * np.eye(len(gram))
            inverse_factor = scale[:, None] * np.linalg.inv(np.linalg.cholesky(scaled_gram)).T
        except np.linalg.LinAlgError:
            return failure
        shared_step = loss_weight * inverse_factor @ (inverse_factor.T @ moment)
        if loss_weight:
            slacks, jacobian = self.compute_slack(self.parameters)
            shared_step += inverse_factor @ _solve_least_distance(
                jacobian @ inverse_factor, -slacks - jacobian @ shared_step
            )
        projection = _project_onto_constraints(
            self.parameters + shared_step, inverse_factor, self.compute_slack
        )
        if (projection) is None:
            return failure
        projected_step = projection - self.parameters
        local_steps = (
            loss_weight * block_solutions[..., -1] - block_solutions[..., :-1] @ projected_step
        )
        local_reduction = np.vdot(block_solutions[..., -1], self.blocks[..., -1])
        predicted_reduction = shared_step @ (2 * moment - gram @ shared_step) + local_reduction
        step = np.concatenate([projected_step, local_steps.ravel()])
        return step, max(float(predicted_reduction), 0.0)


def _project_onto_constraints(
    parameters: Floats, inverse_factor: Floats, compute_slack: SlackFunction
) -> Floats | None:
    """Project `parameters` onto the constraints by Newton's method, or return None on failure.

    Each step has minimum norm in the metric whose inverse is F F', for F = `inverse_factor`.
    """
    if not np.isfinite(parameters).all():
        return None
    slacks, jacobian = compute_slack(parameters)
    for _ in range(_MAX_NEWTON_STEPS):
        step = inverse_factor @ _solve_least_distance(jacobian @ inverse_factor, -slacks)
        if _compute_violation_norm(slacks) <= _TARGET_VIOLATION or not np.isfinite(step).all():
            break
        for _ in range(_MAX_STEP_HALVINGS):
            trial_slacks, trial_jacobian = compute_slack(parameters + step)
            if _compute_violation_norm(trial_slacks) < _compute_violation_norm(slacks):
                break
            step /= 2
        else:
            break
        parameters, slacks, jacobian = parameters + step, trial_slacks, trial_jacobian
    return parameters if _compute_violation_norm(slacks) <= VIOLATION_TOLERANCE else None


def _compute_violation_norm(slacks: Floats) -> float:
    """Return the norm of the negative `slacks`."""
    return float(np.linalg.norm(np.minimum(slacks, 0)))


def _solve_least_distance(A: Floats, b: Floats) -> Floats:
    """Return the minimum-norm x with A @ x >= b, or NaN on failure (Lawson and Hanson's LDP)."""
    row_norms, nan_solution = np.linalg.norm(A, axis=1), np.full(A.shape[1], np.nan)
    if not np.isfinite(row_norms + b).all():
        return nan_solution
    A = A[row_norms > 0] / row_norms[row_norms > 0, None]
    b = b[row_norms > 0] / row_norms[row_norms > 0]
    if not (scale := b.max(initial=0)) > 0:
        return np.zeros(A.shape[1])
    matrix, target = np.vstack([A.T, b / scale]), np.append(np.zeros(A.shape[1]), 1.0)
    try:
        residuals = matrix @ nnls(matrix, target)[0] - target
    except RuntimeError:  # NNLS cycled on nearly identical constraints
        return nan_solution
    return -scale * residuals[:-1] / residuals[-1] if residuals[-1] < -1e-12 else nan_solution
