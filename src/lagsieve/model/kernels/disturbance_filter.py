"""The whitening filter and the estimation of an output disturbance: AR(2) plus white noise."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lagsieve.model.noise import Disturbance
from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.runtime.jit import inline_kernel, kernel
from lagsieve.solvers.levenberg_marquardt import NormalEquations, minimize_loss

_FINITE_DIFFERENCE_STEP = 1e-5
_MIN_SAMPLE_COUNT = 30  # to estimate three parameters


class WhiteningFilter(NamedTuple):
    """A Kalman filter for each output's disturbance, which handles missing samples.

    It returns the innovations, scaled so that their sum of squares gives the exact likelihood.
    Their variance is the disturbance's variance times the square of the output's entry in `scales`.
    """

    ar_coefficients: Floats  # shape (outputs, 2)
    gains: Floats  # shape (outputs, samples, 4); see `_fill_gains`
    scales: Floats

    @classmethod
    def from_disturbances(
        cls, disturbances: Iterable[Disturbance], observed_mask: Mask, start_mask: Mask
    ) -> WhiteningFilter:
        """Compute the gains for `observed_mask`, of shape (outputs, samples).

        The filters are reset at each sample where `start_mask` is true.
        """
        parameters = np.array(
            [
                (disturbance.pacf_lag_1, disturbance.pacf_lag_2, disturbance.variance_fraction)
                for disturbance in disturbances
            ],
            float,
        )
        whitener = cls(
            np.empty((len(parameters), 2)),
            np.empty((*observed_mask.shape, 4)),
            np.empty(len(parameters)),
        )
        _fill_gains(parameters, observed_mask, start_mask, whitener)
        return whitener

    def whiten_errors(self, errors: Floats) -> Floats:
        """Whiten `errors`, of shape (outputs, samples), in place and return them."""
        whiten_in_place(self, errors)
        return errors


#: The identity filter.
NO_WHITENING_FILTER = WhiteningFilter(np.empty((0, 2)), np.empty((0, 0, 4)), np.empty(0))


class _LossEvaluation(NamedTuple):
    parameters: Floats
    loss: float
    innovations: Floats


def fit_disturbance(errors: Floats, observed_mask: Mask, start_mask: Mask) -> Disturbance:
    """Fit a disturbance model to `errors` by maximum likelihood.

    Return white noise if that has the lower BIC, or if fewer than 30 samples are observed.
    """
    sample_count, error_scale = np.count_nonzero(observed_mask), np.abs(errors).max(initial=0)
    if sample_count < _MIN_SAMPLE_COUNT or not 0 < error_scale < np.inf:
        return Disturbance()

    def evaluate_loss(parameters: Floats) -> _LossEvaluation:
        whitener = WhiteningFilter.from_disturbances(
            [Disturbance.from_parameters(parameters)], observed_mask[None], start_mask
        )
        (innovations,) = whitener.whiten_errors(errors[None] / error_scale)
        return _LossEvaluation(
            parameters, sample_count * math.log(innovations @ innovations + 1e-300), innovations
        )

    def linearize_loss(evaluation: _LossEvaluation) -> NormalEquations:
        perturbed_innovations = np.array(
            [
                evaluate_loss(evaluation.parameters + step).innovations
                for step in _FINITE_DIFFERENCE_STEP * np.eye(3)
            ]
        )
        jacobian = (evaluation.innovations - perturbed_innovations) / _FINITE_DIFFERENCE_STEP
        precision = sample_count / (evaluation.innovations @ evaluation.innovations)
        # The identity bounds the step along directions in which the loss is flat.
        gram = precision * jacobian @ jacobian.T + np.eye(3)
        return NormalEquations.from_gram(gram, precision * jacobian @ evaluation.innovations)

    # Short-memory noise of either sign, a slow component with strong or weak white noise, a smooth
    # component, and a trend.
    initial_guesses = [
        (0.5, 0, 1),
        (-0.5, 0, 1),
        (2.5, 0, 0),
        (2, 0, 2),
        (3, -1.5, 3),
        (6, -4, 1.5),
    ]
    initial_evaluation = min(
        (evaluate_loss(np.array(guess, float)) for guess in initial_guesses), key=lambda p: p.loss
    )
    best = minimize_loss(evaluate_loss, linearize_loss, initial_evaluation, 20, 0.5).best
    white_noise_loss = sample_count * math.log((errors / error_scale) @ (errors / error_scale))
    if white_noise_loss - best.loss > 3 * math.log(sample_count):
        return Disturbance.from_parameters(best.parameters)
    return Disturbance()


@kernel
def _fill_gains(
    parameters: Floats, observed_mask: Mask, start_mask: Mask, whitener: WhiteningFilter
) -> None:
    """Run the Riccati recursion, and fill the arrays of `whitener`.

    `parameters` has each output's two partial autocorrelations and AR variance fraction. Each
    sample gets two Kalman gains, the inverse standard deviation of the innovation, and a factor
    that is 0 at a reset and 1 elsewhere. A scale is the geometric mean of the standard deviations.
    """
    for o in range(len(parameters)):
        pacf_lag_1 = parameters[o, 0]
        pacf_lag_2 = parameters[o, 1]
        variance_fraction = parameters[o, 2]
        gains = whitener.gains[o]
        a, b = pacf_lag_1 * (1 - pacf_lag_2), pacf_lag_2
        whitener.ar_coefficients[o, 0], whitener.ar_coefficients[o, 1] = a, b
        process_variance = (
            variance_fraction * (1 - pacf_lag_1 * pacf_lag_1) * (1 - pacf_lag_2 * pacf_lag_2)
        )
        variance = variance_fraction
        covariance = variance_fraction * pacf_lag_1
        lagged_variance = variance_fraction
        gain = lagged_gain = weight = log_std = log_std_sum = 0.0
        observed_count, is_steady = 0, False
        for t in range(len(start_mask)):
            if start_mask[t]:
                variance = variance_fraction
                covariance = variance_fraction * pacf_lag_1
                lagged_variance = variance_fraction
            if start_mask[t] or not (is_steady and observed_mask[o, t]):  # skip in steady state
                gain = lagged_gain = weight = 0.0
                old_variance, old_covariance = variance, covariance
                if observed_mask[o, t]:
                    innovation_precision = 1 / (variance + 1 - variance_fraction)
                    gain = variance * innovation_precision
                    lagged_gain = covariance * innovation_precision
                    weight = math.sqrt(innovation_precision)
                    log_std = -math.log(weight)
                    lagged_variance = lagged_variance - covariance * lagged_gain
                    variance = gain * (1 - variance_fraction)
                    covariance = lagged_gain * (1 - variance_fraction)
                predicted_variance = (
                    max(a * a * variance + 2 * a * b * covariance + b * b * lagged_variance, 0.0)
                    + process_variance
                )
                covariance, lagged_variance = a * variance + b * covariance, variance
                variance = predicted_variance
                is_steady = (
                    abs(variance - old_variance) + abs(covariance - old_covariance)
                    <= 1e-11 * variance
                    and weight > 0
                )
            gains[t, 0], gains[t, 1], gains[t, 2] = gain, lagged_gain, weight
            gains[t, 3] = 0.0 if start_mask[t] else 1.0
            if observed_mask[o, t]:
                log_std_sum, observed_count = log_std_sum + log_std, observed_count + 1
        whitener.scales[o] = math.exp(log_std_sum / max(observed_count, 1))


@kernel
def whiten_in_place(whitener: WhiteningFilter, errors: Floats) -> None:
    """Whiten `errors`, of shape (outputs, samples), in place."""
    for output in range(len(whitener.ar_coefficients)):
        state = lagged_state = 0.0
        for t in range(errors.shape[1]):
            errors[output, t], state, lagged_state = compute_innovation(
                whitener, output, t, errors[output, t], state, lagged_state
            )


@inline_kernel
def compute_innovation(
    whitener: WhiteningFilter, output: int, t: int, error: Any, state: Any, lagged_state: Any
) -> Any:
    """Return the whitened `error` and the next two state values, for a float or a SIMD vector.

    Adding 1e-200 keeps the state from decaying to subnormal numbers, which are slow.
    """
    ar_coefficients, gains, scales = whitener
    o, sample = np.uint64(output), np.uint64(t)
    gain, weight, reset_factor = gains[o, sample, 0], gains[o, sample, 2], gains[o, sample, 3]
    prediction_gain = ar_coefficients[o, 0] * gain + ar_coefficients[o, 1] * gains[o, sample, 1]
    return (
        weight * scales[o] * (error - reset_factor * state),
        (prediction_gain * error + 1e-200)
        + reset_factor * ar_coefficients[o, 1] * lagged_state
        + reset_factor * (ar_coefficients[o, 0] - prediction_gain) * state,
        gain * error + reset_factor * (1 - gain) * state,
    )
