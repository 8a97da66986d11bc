"""Discrete-time transfer functions, and fast estimators that provide initial values for models."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
lazy from scipy.signal import lfilter

from lagsieve.model.equations import Equation
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import solve_gram

_MAX_IMPULSE_RESPONSE_LENGTH = 120
_MAX_POLE_RADIUS = 0.999


class LinearFilter(NamedTuple):
    """The transfer function a(q) y = sum of b[i](q) u[i], where q is the delay and a[0] = 1."""

    a: Floats
    b: Floats  # inputs x numerator coefficients

    @classmethod
    def from_equation(cls, equation: Equation, input_factors: Sequence[Factor]) -> LinearFilter:
        """Extract the linear part of `equation`, with numerators starting at the input lags."""
        numerators = [
            equation.compute_lag_coefficients(signal)[first_lag:]
            for signal, first_lag in (factor.variable for factor in input_factors)
        ]
        length = max(map(len, numerators), default=1)
        return cls(
            equation.denominator, np.array([np.pad(b, (0, length - len(b))) for b in numerators])
        )

    def __call__(self, inputs: Floats) -> Floats:
        """Return the response to `inputs` (inputs x samples) from a zero initial state."""
        return np.sum(
            [apply_filter(b, self.a, u) for b, u in zip(self.b, inputs, strict=True)], axis=0
        )

    def scale_gain(self, gain: float) -> LinearFilter:
        return LinearFilter(self.a, gain * self.b)

    def add_delay(self, delay: int) -> LinearFilter:
        """Delay by `delay` samples. If negative, drop leading coefficients but keep the last."""
        b = np.hstack([np.zeros((len(self.b), delay)), self.b]) if delay > 0 else self.b
        return LinearFilter(self.a, b[:, min(max(-delay, 0), b.shape[1] - 1) :])

    def pad_to_order(self, order: int) -> LinearFilter:
        """Zero-pad both polynomials to at least `order`, giving a fit more free coefficients."""
        denominator_padding, numerator_padding = (
            max(order + 1 - polynomial.shape[-1], 0) for polynomial in self
        )
        return LinearFilter(
            np.pad(self.a, (0, denominator_padding)),
            np.pad(self.b, ((0, 0), (0, numerator_padding))),
        )

    def to_terms(self, output_factor: Factor, input_factors: Sequence[Factor]) -> dict[Term, float]:
        """Return the terms and coefficients of the filter's difference equation."""
        terms = {
            Term.from_factors(output_factor.shift_lags(lag)): -a
            for lag, a in enumerate(self.a)
            if lag
        }
        for input_factor, numerator in zip(input_factors, self.b, strict=True):
            terms |= {
                Term.from_factors(input_factor.shift_lags(lag)): b
                for lag, b in enumerate(numerator)
            }
        return terms


def apply_filter(b: Floats | list[float], a: Floats, signals: Floats) -> Floats:
    """Filter `signals` by b(q) / a(q) along the last axis."""
    # With a scalar denominator, lfilter uses a slow Python loop over the signals.
    return lfilter(b, a if len(a) > 1 else [1.0, 0.0], signals)


def multiply_polynomials(polynomials: Iterable[Floats]) -> Floats:
    product: Any = np.ones(1)
    for polynomial in polynomials:
        product = np.convolve(product, polynomial)
    return product


def expand_roots(roots: ArrayLike) -> Floats:
    """Return the real coefficients of the monic polynomial with these `roots`."""
    return np.array(np.poly(roots).real, float)


def build_lag_matrix(signals: Floats, lag_count: int) -> Floats:
    """Return one row per signal and lag from 0 to `lag_count` - 1, with zeros before the start."""
    sample_count = signals.shape[-1]
    rows = np.zeros((signals.size // sample_count, lag_count, sample_count))
    for lag in range(min(lag_count, sample_count)):
        rows[:, lag, lag:] = signals[..., : sample_count - lag]
    return rows.reshape(-1, sample_count)


def fit_regression(
    regressors: Floats, target: Floats, weights: Floats, ridge: float = 1e-12
) -> tuple[Floats, float]:
    """Regress `target` on `regressors` (regressors x samples) and a constant.

    Return the coefficients, without the constant, and the weighted MSE.
    """
    normalized_weights = weights / weights.sum()
    regressors = regressors - (regressors @ normalized_weights)[:, None]
    target = target - target @ normalized_weights
    weighted_regressors = regressors * normalized_weights
    gram = weighted_regressors @ regressors.T
    coefficients = solve_gram(gram, weighted_regressors @ target, ridge)
    return coefficients, float((target - coefficients @ regressors) ** 2 @ normalized_weights)


def stabilize_denominator(a: Floats) -> Floats:
    """Return the denominator `a` with unstable poles reflected into the unit circle.

    All pole radii are limited to `_MAX_POLE_RADIUS`.
    """
    poles = np.roots(a)
    radii = np.maximum(np.abs(poles), 1e-300)
    if radii.max(initial=0) <= _MAX_POLE_RADIUS:
        return a
    return expand_roots(poles / radii * np.minimum(np.minimum(radii, 1 / radii), _MAX_POLE_RADIUS))


def fit_numerator(
    a: Floats, u: Floats, y: Floats, weights: Floats, numerator_length: int
) -> tuple[LinearFilter, float]:
    """Return the least-squares filter from `u` to `y` with the denominator `a`, and its MSE."""
    centered = u - u.mean(axis=1, keepdims=True)
    b, mse = fit_regression(
        build_lag_matrix(apply_filter([1.0], a, centered), numerator_length), y, weights
    )
    return LinearFilter(a, b.reshape(len(u), numerator_length)), mse


def fit_steiglitz_mcbride(
    u: Floats,
    y: Floats,
    weights: Floats,
    order: int,
    numerator_length: int,
    iteration_count: int = 4,
) -> tuple[LinearFilter, float]:
    """Fit an output-error filter by Steiglitz-McBride iterations, and return the best with its MSE.

    Each iteration is an ARX fit to the signals prefiltered by the previous denominator.
    """
    signals = np.vstack([y, u])
    signals -= signals.mean(axis=1, keepdims=True)
    a, fits = np.ones(1), []
    for _ in range(iteration_count):
        prefiltered_signals = apply_filter([1.0], a, signals)
        regressors = np.vstack(
            [
                build_lag_matrix(prefiltered_signals[0], order + 1)[1:],
                build_lag_matrix(prefiltered_signals[1:], numerator_length),
            ]
        )
        a = stabilize_denominator(
            np.append(1.0, -fit_regression(regressors, prefiltered_signals[0], weights)[0][:order])
        )
        fits.append(fit_numerator(a, u, y, weights, numerator_length))
    return min(fits, key=lambda fit: fit[1])


def estimate_denominators(u: Floats, y: Floats, weights: Floats, max_order: int) -> list[Floats]:
    """Return stable denominators of orders 1 to `max_order`.

    They come from the SVD of the Hankel matrix of a ridge estimate of the impulse response.
    """
    max_length = min(
        _MAX_IMPULSE_RESPONSE_LENGTH,
        int(np.count_nonzero(weights)) // 5,
        2 * _MAX_IMPULSE_RESPONSE_LENGTH // len(u),
    )
    response_length = max(max_length, 2 * max_order + 2)
    response, _ = fit_regression(build_lag_matrix(u, response_length), y, weights, 1e-4)
    response = response.reshape(len(u), response_length)
    response *= u.std(axis=1, keepdims=True)
    hankel = np.vstack(list(sliding_window_view(response[:, 1:], response_length // 2, axis=1)))
    singular_vectors = np.linalg.svd(hankel, full_matrices=False)[2].T
    denominators = []
    for order in range(1, max_order + 1):
        basis = singular_vectors[:, :order]
        poles = np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0])
        denominators.append(stabilize_denominator(expand_roots(poles)))
    return denominators
