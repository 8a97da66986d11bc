"""Confidence intervals of static gains, from a model's covariance and from its alternatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.special import ndtri

from lagsieve.data.record import Record
from lagsieve.model.equations import UNDETERMINED_GAIN, Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.linearization import build_tangent_model, compute_static_gains
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.mixture import compute_mixture_quantile

_FINITE_DIFFERENCE_STEP = 1e-4  # as a fraction of the input range, or of a standard error
_MIN_WEIGHT = 1e-9  # lets an alternative of zero weight count where no other one does
#: Below this relative standard error, a gain's distribution is symmetric enough.
_MAX_SYMMETRIC_ERROR = 0.03


@dataclass(frozen=True, eq=False)
class GainDistribution:
    """The static gains of `model`, whose tangent at `operating_point` is `linear_model`."""

    model: Model
    operating_point: Floats
    linear_model: Model

    @cached_property
    def gains(self) -> Floats:
        """The static gains, as outputs x inputs."""
        return compute_static_gains(self.linear_model)[: len(self.model.outputs)]

    @cached_property
    def std_errors(self) -> Floats:
        """The delta-method standard errors, or 0 for a gain with no estimated coefficient."""
        if self.model.covariance is None:
            return np.zeros_like(self.gains)
        with np.errstate(invalid="ignore"):
            values = np.sqrt(np.vecdot(self._gradients @ self.model.covariance, self._gradients))
        return np.where(np.isfinite(values + self.gains), values, 0.0)

    def compute_interval(self, level: float) -> tuple[Floats, Floats]:
        """Return the limits of each gain, given the model's terms.

        A gain is a ratio, whose denominator nears zero with a slow pole. As far as that causes the
        uncertainty, the interval extends away from zero, possibly without limit (Fieller, 1954).
        """
        z_score = ndtri((1 + level) / 2)
        inner_width = z_score * self.std_errors
        outer_width = inner_width.copy()
        for index in map(
            tuple, np.argwhere(self.std_errors > _MAX_SYMMETRIC_ERROR * abs(self.gains))
        ):
            denominator = 1 - z_score * self._compute_skewness(index)
            outer_width[index] = inner_width[index] / denominator if denominator > 0 else np.inf
        is_positive = self.gains > 0
        return (
            self.gains - np.where(is_positive, inner_width, outer_width),
            self.gains + np.where(is_positive, outer_width, inner_width),
        )

    def _compute_skewness(self, index: tuple[int, ...]) -> float:
        """Return the denominator's relative decrease as the gain grows by one standard error."""
        model, gain, std_error = self.model, self.gains[index], self.std_errors[index]
        assert model.covariance is not None
        step = _FINITE_DIFFERENCE_STEP * np.sign(gain) / std_error
        coefficients = model.coefficients + step * model.covariance @ self._gradients[index]
        perturbed = build_tangent_model(
            model.replace_coefficients(coefficients), self.operating_point
        )
        before, after = (
            np.array([equation.denominator.sum() for equation in tangent.equations])
            for tangent in (self.linear_model, perturbed)
        )
        is_finite = np.abs(before) > 1e-12
        decrease = np.sum(1 - after[is_finite] / before[is_finite]) / _FINITE_DIFFERENCE_STEP
        return float(np.clip(decrease, 0, std_error / (abs(gain) or np.inf)))

    @cached_property
    def _gradients(self) -> Floats:
        """The derivatives of the gains, as outputs x inputs x coefficients.

        Each is the derivative, with respect to the input, of the steady state's sensitivity to the
        coefficient. This takes two evaluations per input, regardless of the term count.
        """
        model, gradients = self.model, np.zeros((*self.gains.shape, self.model.n_terms))
        assert model.covariance is not None
        directions = np.vstack([np.eye(len(model.inputs)), compute_static_gains(self.linear_model)])
        for index, name in enumerate(model.inputs):
            if np.isfinite(self.gains[:, index]).any():
                step_size = _FINITE_DIFFERENCE_STEP * model.get_range_width(name)
                perturbation = step_size * np.nan_to_num(directions[:, index], posinf=0, neginf=0)
                high, low = (
                    self._compute_sensitivities(self.operating_point + sign * perturbation)
                    for sign in (1, -1)
                )
                with np.errstate(invalid="ignore"):
                    gradients[:, index] = (high - low) / (2 * step_size)
        gradients[..., model.covariance.diagonal() == 0] = 0.0  # infinite for an integrator
        return gradients

    def _compute_sensitivities(self, point: Floats) -> Floats:
        """Return the derivatives of the steady state at `point`, as outputs x coefficients."""
        model, input_count = self.model, len(self.model.inputs)
        values = np.repeat(point[:, None], model.max_lag + 1, axis=1)
        constant_record = Record(model.signals, (), values, np.array([0, model.max_lag + 1]))
        injections, first_term = np.zeros((len(model.equations), model.n_terms)), 0
        for equation in model.equations:
            row = model.signals.index(equation.signal)
            term_indices = first_term + np.arange(len(equation.terms))
            low, high = equation.clip_limits
            if low < self.operating_point[row] < high or model.is_linear:
                rows = np.array([model.max_lag])
                column = compute_term_columns(equation.terms, constant_record, rows)
                injections[row - input_count, term_indices] = column[:, 0]
            first_term += len(term_indices)
        linear_model = self.linear_model if model.is_linear else build_tangent_model(model, point)
        return compute_static_gains(linear_model, injections)[: len(model.outputs)]


def compute_gain_intervals(
    members: Sequence[GainDistribution], level: float
) -> tuple[Floats, Floats]:
    """Return the central intervals of the mixture over a model and then its alternatives.

    Each includes the model's own interval. For a gain that the model omits, only the alternatives
    that estimate it count, so the interval shows what the record cannot exclude.
    """
    model = members[0].model
    gains = np.array([member.gains for member in members])
    stds = np.array([member.std_errors for member in members])
    weights = np.array([m.model.weights or [1.0] * len(model.outputs) for m in members])[..., None]
    is_omitted = (gains == 0) & (stds == 0)
    priorities = ~is_omitted * np.where(np.isfinite(gains), 1.0, _MIN_WEIGHT**2)
    weights = np.where(is_omitted[0], (weights + _MIN_WEIGHT) * priorities, weights)
    low, high = (
        compute_mixture_quantile(gains, stds, weights, (1 + sign * level) / 2) for sign in (-1, 1)
    )
    model_low, model_high = members[0].compute_interval(level)
    undetermined = {c.signal for c in model.cautions if c.kind == UNDETERMINED_GAIN}
    is_undetermined = [name in undetermined for name in model.inputs]
    return (
        np.where(is_undetermined, -np.inf, np.fmin(low, model_low)),
        np.where(is_undetermined, np.inf, np.fmax(high, model_high)),
    )
