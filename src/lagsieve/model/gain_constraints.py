"""Static gain constraints, evaluated and differentiated as functions of a model's coefficients."""

from itertools import product

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import InputError
from lagsieve.model.equations import GainConstraint, Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS, simulate_to_steady_state
from lagsieve.model.kernels.partials import compute_partials
from lagsieve.model.kernels.program import build_program
from lagsieve.model.responses import Responses
from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.solvers.constrained import VIOLATION_TOLERANCE

#: A fit stays this far inside a limit, so that rounding cannot violate it. Gains are normalized by
#: the training ranges of the output and the input.
_LIMIT_MARGIN = 10 * VIOLATION_TOLERANCE
_LEVEL_COUNT, _MAX_CORNER_INPUT_COUNT = 9, 3
#: A steady state more than this fraction of the training range outside that range is ignored.
_RANGE_MARGIN = 0.25
_STEP_RESPONSE_TOLERANCE = 0.1  # as a fraction of the peak
_NEWTON_STEPS, _EQUILIBRIUM_TOLERANCE = 12, 1e-12
_FINITE_DIFFERENCE_STEP = 1e-5  # for central differences, as a fraction of the input range
_REGULARIZATION = 1e-13  # added to the diagonal of a singular I - A


def find_gain_violations(model: Model) -> dict[tuple[str, GainConstraint], float]:
    """Return the worst-case gain for each violated constraint, keyed by (signal, constraint)."""
    if not model.has_gain_constraints:
        return {}
    members = [equation.signal for equation in model.equations if equation.ensemble_output]
    # An ensemble's gain lies between those of its members, whose equilibria are independent.
    submodels = [_extract_member(model, member) for member in members] or [model]
    return {
        key: gain
        for submodel in submodels
        if submodel.has_gain_constraints
        for key, gain in GainEvaluator(submodel).find_violations().items()
    }


def _extract_member(model: Model, member: str) -> Model:
    """Return the submodel of an ensemble that computes the signal `member`."""
    signals = model.find_dependencies([member])
    equations = tuple(eq for eq in model.equations if eq.signal in signals)
    return Model(model.inputs, (member,), equations, model.ranges)


def satisfies_gain_constraints(model: Model, record: Record) -> bool:
    return not (find_gain_violations(model) or has_unsettled_step_response(model, record))


def has_unsettled_step_response(model: Model, record: Record) -> bool:
    """Return whether a step response is far from its gain constraint after half the record length.

    The response must lie between 0 and the limits. A mode too slow to be visible in the record
    could otherwise satisfy any gain constraint without raising the loss, and mislead a controller
    design.
    """
    if not model.has_gain_constraints:
        return False
    try:
        step_responses = Responses(model, {}).simulate_step_responses(max(len(record) // 2, 2))
    except NO_EQUILIBRIUM_ERRORS:
        return False
    for output, responses in zip(model.outputs, step_responses, strict=True):
        for name, (low, high) in model.get_equation(output).gain_constraints:
            response = responses[model.inputs.index(name)]
            violation = max(min(low, 0) - response[-1], response[-1] - max(high, 0))
            roundoff_tolerance = (
                _LIMIT_MARGIN * model.get_range_width(output) / model.get_range_width(name)
            )
            if violation > _STEP_RESPONSE_TOLERANCE * np.abs(response).max() + roundoff_tolerance:
                return True
    return False


def check_gain_constraints(model: Model) -> None:
    violations = [
        constraint.format_description(signal) for signal, constraint in find_gain_violations(model)
    ]
    if violations:
        raise InputError(
            f"these terms give no stable fit to this record in which {' and '.join(violations)}: "
            "relax the limits in gains, or allow other terms"
        )


class GainEvaluator:
    """Evaluates a model's gain constraints at a set of operating points.

    An equality constraint applies at mid-range. An interval also applies across each input's range.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._program = model, build_program(model)
        self._constraints = [
            (eq.signal, constraint) for eq in model.equations for constraint in eq.gain_constraints
        ]
        self._input_count, find_row = len(model.inputs), model.signals.index
        self._rows = [find_row(signal) - self._input_count for signal, _ in self._constraints]
        self._columns = [find_row(constraint.input) for _, constraint in self._constraints]
        self._range_centers = np.array(list(map(model.get_range_center, model.signals)))
        self._range_widths = np.array(list(map(model.get_range_width, model.signals)))
        self._gain_scales = (
            self._range_widths[self._input_count :][self._rows] / self._range_widths[self._columns]
        )
        self._low, self._high = (
            np.transpose([constraint.limits for _, constraint in self._constraints])
            / self._gain_scales
        )
        self._is_equality = self._high - self._low < 4 * _LIMIT_MARGIN
        self._is_linear = all(term.is_linear for eq in model.equations for term in eq.terms)

        # Incidence arrays: equations x terms, and factors x equations x the signals that they use.
        factors, signal_count = self._program.factors, len(model.signals)
        self._term_incidence = np.zeros((len(model.equations), model.n_terms))
        self._factor_incidence = np.zeros((len(factors), len(model.equations), signal_count))
        for entry in self._program.equations:
            row = int(entry["row"]) - self._input_count
            self._term_incidence[row, entry["first_term"] : entry["end_term"]] = 1.0
            for f in range(entry["first_factor"], entry["end_factor"]):
                self._factor_incidence[f, row, factors["signal"][f]] += 1.0
                self._factor_incidence[f, row, factors["minus_signal"][f]] -= (
                    factors["minus_signal"][f] >= 0
                )
        self._initial_points = self._compute_operating_points()
        points, _ = self._refine_operating_points(model.coefficients)
        loop_matrix = self._linearize_at_points(model.coefficients, points[:1])[1]
        self._determinant_sign = np.sign(np.linalg.det(loop_matrix[0]))

    def find_violations(
        self, covariance: Floats | None = None
    ) -> dict[tuple[str, GainConstraint], float]:
        """Return the worst-case gain for each violated (signal, constraint).

        If the coefficients' `covariance` is passed, a violation must exceed one standard error.
        """
        gains, jacobian, active_mask = self._evaluate_gains(self._model.coefficients)
        violations = np.where(
            active_mask, np.maximum(self._low - gains, gains - self._high), -np.inf
        )
        if covariance is not None:
            violations -= np.sqrt(np.abs(np.sum(jacobian @ covariance * jacobian, axis=-1)))
        worst_gains = (
            gains[violations.argmax(axis=0), range(len(self._constraints))] * self._gain_scales
        )
        satisfied_mask = violations.max(axis=0) <= np.where(self._is_equality, _LIMIT_MARGIN, 1e-12)
        results = zip(self._constraints, worst_gains.tolist(), satisfied_mask, strict=True)
        return {constraint: gain for constraint, gain, is_satisfied in results if not is_satisfied}

    def compute_slack(self, free_indices: list[int], values: Floats) -> tuple[Floats, Floats]:
        """Return the inequalities' slack and its Jacobian, at the free coefficients `values`."""
        coefficients = self._model.coefficients
        coefficients[free_indices] = values
        gains, jacobian, active_mask = self._evaluate_gains(coefficients)
        jacobian = jacobian[..., free_indices]
        margins = _LIMIT_MARGIN * (jacobian.any(axis=-1) & ~self._is_equality)
        has_lower = active_mask & np.isfinite(self._low)
        has_upper = active_mask & np.isfinite(self._high)
        slack = np.append(
            (gains - self._low - margins)[has_lower], (self._high - margins - gains)[has_upper]
        )
        return slack, np.vstack([jacobian[has_lower], -jacobian[has_upper]])

    def condition_covariance(self, covariance: Floats) -> Floats:
        """Return the coefficients' `covariance` conditional on the equality constraints."""
        jacobian = self._evaluate_gains(self._model.coefficients)[1][0, self._is_equality]
        cross_covariance = covariance @ jacobian.T
        return (
            covariance
            - cross_covariance @ np.linalg.pinv(jacobian @ cross_covariance) @ cross_covariance.T
        )

    def _evaluate_gains(self, coefficients: Floats) -> tuple[Floats, Floats, Mask]:
        """Return the normalized gains (points x constraints), their Jacobian and the active mask.

        Mixed partial derivatives commute, so a gain's derivative with respect to a coefficient is
        the derivative, with respect to the input, of the steady state's sensitivity to that
        coefficient.
        """
        points, valid_mask = self._refine_operating_points(coefficients)
        _, loop_matrix, input_matrix, _ = self._linearize_at_points(coefficients, points)
        gains = np.linalg.solve(loop_matrix, input_matrix)
        perturbations = np.hstack([np.tile(np.eye(self._input_count), (len(points), 1, 1)), gains])
        step_sizes = _FINITE_DIFFERENCE_STEP * self._range_widths[self._columns]
        perturbations = perturbations[..., self._columns].transpose(0, 2, 1) * step_sizes[:, None]
        perturbed_points = points[:, None] + np.array([perturbations, -perturbations])
        _, loop_matrices, _, term_values = self._linearize_at_points(
            coefficients, perturbed_points.reshape(-1, points.shape[1])
        )
        sensitivities = np.linalg.solve(loop_matrices, self._term_incidence) * term_values[:, None]
        sensitivities = sensitivities.reshape(
            *perturbed_points.shape[:3], *self._term_incidence.shape
        )
        constraint_indices = range(len(self._constraints))
        upper_sensitivities, lower_sensitivities = sensitivities[
            :, :, constraint_indices, self._rows
        ]
        scaled_steps = 2 * step_sizes * self._gain_scales
        jacobian = (upper_sensitivities - lower_sensitivities) / scaled_steps[:, None]
        active_mask = valid_mask[:, None] & ~self._is_equality
        active_mask[0] = True
        gains = gains[:, self._rows, self._columns] / self._gain_scales
        # A gain also changes sign through infinity, when a pole crosses 1. Reject such a step.
        has_pole_crossed = np.linalg.det(loop_matrix[0]) * self._determinant_sign < 0
        return gains + (np.nan if has_pole_crossed else 0.0), jacobian, active_mask

    def _compute_operating_points(self) -> Floats:
        """Return the steady states at which the constraints are evaluated, with mid-range first."""
        model, input_count = self._model, self._input_count
        if self._is_linear:
            return self._range_centers[None]
        axes = np.eye(len(model.signals))[:input_count][np.isin(model.inputs, model.used_inputs)]
        shifts = [0 * self._range_centers]
        if not self._is_equality.all():
            levels = np.linspace(-0.5, 0.5, _LEVEL_COUNT)
            shifts += [level * axis for axis in axes for level in levels if level]
            if 1 < len(axes) <= _MAX_CORNER_INPUT_COUNT:
                shifts += [corner @ axes for corner in product((-0.5, 0.5), repeat=len(axes))]
        return np.array(
            [
                simulate_to_steady_state(model, self._range_centers + self._range_widths * shift)
                for shift in shifts
            ]
        )

    def _refine_operating_points(self, coefficients: Floats) -> tuple[Floats, Mask]:
        """Refine the operating points by Newton's method for `coefficients`.

        Also return a mask of those that converged, are unclipped and are near the training range.
        """
        points, computed_rows = self._initial_points.copy(), slice(self._input_count, None)
        if self._is_linear:
            return points, np.ones(1, bool)
        widths = self._range_widths[computed_rows]
        for _ in range(_NEWTON_STEPS):
            residuals, loop_matrix, _, _ = self._linearize_at_points(coefficients, points)
            tolerances = _EQUILIBRIUM_TOLERANCE * (widths + np.abs(points[:, computed_rows]))
            is_converged = (np.abs(residuals) <= tolerances).all(axis=1)
            if is_converged.all():
                break
            step = np.nan_to_num(np.linalg.solve(loop_matrix, residuals[..., None])[..., 0])
            points[:, computed_rows] += np.clip(step, -widths, widths)
        points[~is_converged] = self._initial_points[~is_converged]
        model = self._model
        low, high = np.transpose(
            [model.get_equation(s).clip_limits for s in model.signals[computed_rows]]
        )
        is_near_range = (
            np.abs(points - self._range_centers)[:, computed_rows] <= (0.5 + _RANGE_MARGIN) * widths
        )
        is_unclipped = (low <= points[:, computed_rows]) & (points[:, computed_rows] <= high)
        return points, is_converged & (is_near_range & is_unclipped).all(axis=1)

    def _linearize_at_points(
        self, coefficients: Floats, points: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each point's one-step residuals, I - A and B at z = 1, and term values."""
        lag, term_count = self._model.max_lag, len(coefficients)
        program = self._program._replace(coefficients=coefficients)
        partials = compute_partials(program, np.repeat(points.T, lag + 1, axis=1), lag)
        term_values, factor_partials = np.hsplit(partials[:, lag :: lag + 1].T, [term_count])
        jacobian = np.tensordot(factor_partials, self._factor_incidence, 1)
        identity = np.eye(len(self._term_incidence))
        loop_matrix = identity - jacobian[..., self._input_count :]
        # Regularize, so that an integrator has a very large gain of the correct sign.
        is_singular = np.abs(np.linalg.det(loop_matrix)) < _REGULARIZATION / 100
        loop_matrix += _REGULARIZATION * identity * is_singular[:, None, None]
        residuals = (
            term_values * coefficients @ self._term_incidence.T - points[:, self._input_count :]
        )
        return residuals, loop_matrix, jacobian[..., : self._input_count], term_values
