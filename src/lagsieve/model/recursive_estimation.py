"""Recursive estimation of coefficients, as additional states of the state estimator."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from scipy.linalg import block_diag

from lagsieve.data.record import Record
from lagsieve.errors import InputError
from lagsieve.model.augmented_model import (
    add_coefficient_states,
    augment_model,
    compute_covariance_factor,
    compute_min_variance,
)
from lagsieve.model.equations import Model
from lagsieve.model.excitation import SteadyStateDetector
from lagsieve.model.forgetting import ForgettingBlock
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.model.term import collect_variables
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import invert_gram

_TAIL_SAMPLE_COUNT = 2000  # training samples filtered to estimate the final state
#: New rows continue the training record if their first errors are within this many RMSEs.
_MAX_CONTINUATION_ERROR_RATIO = 5.0


@dataclass(frozen=True, eq=False)
class RecursiveEstimator:
    """The state of `partial_fit`. `model` has the latest coefficients.

    For equations with white noise and no hidden signal, this is recursive least squares (RLS). In
    general it is a joint extended Kalman filter on the state and the coefficients.
    """

    model: Model
    estimator: StateEstimator
    tracked_indices: list[int]  # of the tracked coefficients
    std_inflation: float
    block: ForgettingBlock
    detector: SteadyStateDetector
    last_time: Any = None
    # at the end of the training record; None after an update
    training_rmse: Floats | None = None

    @classmethod
    def from_model(cls, model: Model, training_record: Record | None) -> Self:
        """Initialize from `model`, with the final state of `training_record` if it is available."""
        is_multistep = any(eq.noise.estimation_options.horizon > 1 for eq in model.equations)
        if model.has_gain_constraints or is_multistep:
            raise InputError(
                "partial_fit minimizes the unconstrained one-step error, so it would not keep "
                f"this model's {'gains' if model.has_gain_constraints else 'horizon'}: use refit"
            )
        covariance = model.covariance
        if training_record is not None and _is_linear_regression(model):
            covariance = _compute_least_squares_covariance(model, training_record)
        if covariance is None or not np.isfinite(covariance).all():
            raise InputError(
                "partial_fit needs the covariance of the coefficients, but this model has no "
                "covariance (averages and ridge regression fits have none): use refit"
            )
        fixed_mask = [term in eq.fixed_terms for eq in model.equations for term in eq.terms]
        tracked_indices = [index for index, is_fixed in enumerate(fixed_mask) if not is_fixed]
        estimator = StateEstimator(
            add_coefficient_states(augment_model(model), tracked_indices),
            model.coefficients[tracked_indices],
        )
        std_inflation, last_time, training_rmse = _compute_std_inflation(model), None, None
        if training_record is not None:
            last_experiment = training_record.values[:, training_record.experiment_offsets[-2] :]
            tail = last_experiment[:, -_TAIL_SAMPLE_COUNT - model.max_lag :]
            errors = np.ma.masked_invalid(
                tail[len(model.inputs) :] - estimator.filter_samples(tail, 1)
            )
            training_rmse = np.sqrt((errors**2).mean(axis=1).filled(0.0))
            last_time = _get_last_time(training_record)
        estimator.set_coefficient_covariance(
            compute_covariance_factor(covariance[np.ix_(tracked_indices, tracked_indices)])
            * std_inflation
        )
        block = ForgettingBlock.from_estimator(estimator)
        detector = SteadyStateDetector.from_model(model)
        return cls(
            model,
            estimator,
            tracked_indices,
            std_inflation,
            block,
            detector,
            last_time,
            training_rmse,
        )

    def update_coefficients(self, record: Record, forgetting: float) -> Self:
        """Return a new estimator, updated with `record` and the forgetting factor `forgetting`.

        `record.weights` are relative to the mean training weight, and a weight of zero marks a
        missing output.
        """
        model, estimator, block = self.model, copy.copy(self.estimator), self.block
        weights = np.ones(len(record))
        if record.weights is not None:
            values, is_weighted = record.values.copy(), record.weights > 0
            values[len(model.inputs) :, ~is_weighted] = np.nan
            weights[is_weighted] = record.weights[is_weighted]
            record = replace(record, values=values)
        detector, samples = self.detector.mask_outputs(record.values, forgetting)
        for start, stop in record.experiments:
            if start or not self.is_continuation(record):
                estimator.reset_state()
            block = block.filter_samples(
                estimator, samples[:, start:stop], weights[start:stop], forgetting
            )
        variables = block.coefficients
        coefficients, covariance = model.coefficients, np.zeros((model.n_terms,) * 2)
        coefficients[self.tracked_indices] = estimator.get_mean(variables)
        covariance[np.ix_(self.tracked_indices, self.tracked_indices)] = (
            estimator.compute_covariance(variables)
        )
        extended_ranges = {
            signal: (float(np.fmin(low, record_range[0])), float(np.fmax(high, record_range[1])))
            for signal, (low, high) in model.ranges.items()
            if (record_range := record.ranges.get(signal))
        }
        model = replace(
            model.replace_coefficients(coefficients),
            ranges={**model.ranges, **extended_ranges},
            covariance=covariance / self.std_inflation**2,
            notes=(),  # notes and alternatives describe the old coefficients
            alternatives=(),
        )
        return replace(
            self,
            model=model,
            estimator=estimator,
            block=block,
            detector=detector,
            last_time=_get_last_time(record),
            training_rmse=None,
        )

    def is_continuation(self, record: Record) -> bool:
        """Return whether `record` directly follows the samples filtered so far.

        Timestamps decide if available. Otherwise every update continues the previous one, and the
        first update continues the training record if its initial prediction errors are small.
        """
        model, last_time, times = self.model, self.last_time, record.times
        if model.sample_time and last_time is not None and times is not None:
            is_datetime = times.dtype.kind == "M"
            if is_datetime != (last_time.dtype.kind == "M"):
                return False
            interval = (times[0] - last_time) / (np.timedelta64(1, "s") if is_datetime else 1)
            return bool(0.5 < interval / model.sample_time < 1.5)
        if self.training_rmse is None:
            return True
        initial_samples = record.values[:, : min(model.max_lag, record.experiment_offsets[1])]
        predictions = copy.copy(self.estimator).filter_samples(initial_samples, 1)
        errors = initial_samples[len(model.inputs) :] - predictions
        thresholds = _MAX_CONTINUATION_ERROR_RATIO * self.training_rmse[:, None]
        return not (np.abs(errors) > thresholds).any()


def _get_last_time(record: Record) -> Any:
    return None if record.times is None else record.times[-1]


def _is_linear_regression(model: Model) -> bool:
    noises = (equation.noise for equation in model.equations)
    non_regression_flags = (
        noise.ma_coefficients
        or noise.ar_coefficients
        or noise.estimation_options.is_simulation_error
        for noise in noises
    )
    return not (model.hidden or model.covariance is None or any(non_regression_flags))


def _compute_least_squares_covariance(model: Model, record: Record) -> Floats:
    """Return the classical least-squares covariance, with which RLS reproduces a batch fit.

    The model's stored covariance is a sandwich estimate, which would only approximate that fit.
    """
    blocks = []
    for equation in model.equations:
        rows = record.find_usable_rows(collect_variables(equation.terms), [equation.signal])
        columns = compute_term_columns(equation.terms, record, rows)
        columns[[term in equation.fixed_terms for term in equation.terms]] = 0.0
        weights = np.ones(len(rows)) if record.weights is None else record.weights[rows]
        gram = columns * (weights / weights.mean()) @ columns.T
        blocks.append(_get_noise_variance(model, equation.signal) * invert_gram(gram))
    return block_diag(*blocks)


def _get_noise_variance(model: Model, output: str) -> float:
    """Return the noise variance of `output`, or a roundoff-level variance for an exact fit."""
    noise = model.get_equation(output).noise
    return (
        noise.variance or noise.simulation_variance or 1e-20 * compute_min_variance(model, output)
    )


def _compute_std_inflation(model: Model) -> float:
    """Return the factor by which the estimator's noise floor raises the noise standard deviation.

    The coefficients' standard errors must be scaled equally, or a near-exact fit would adapt too
    slowly.
    """
    ratios = (
        compute_min_variance(model, name) / _get_noise_variance(model, name)
        for name in model.outputs
    )
    return max(min(ratios), 1.0) ** 0.5
