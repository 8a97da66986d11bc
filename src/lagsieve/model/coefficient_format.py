"""Formatting of coefficients with enough digits for the printed equation to reproduce the model."""

import numpy as np

from lagsieve.model.equations import Model
from lagsieve.model.term import format_magnitude
from lagsieve.runtime.arrays import Floats

_MIN_DIGITS = 5
#: The rounding tolerance, in conditional standard errors.
_STD_ERROR_TOLERANCE = 0.2
#: The relative rounding tolerance of a coefficient without a standard error.
_DEFAULT_RELATIVE_TOLERANCE = 1e-6
#: A coefficient within this relative distance of a number of at most this many digits prints as
#: that number.
_ROUNDOFF_TOLERANCE, _MAX_ROUNDOFF_DIGITS = 1e-12, 8


def format_coefficients(model: Model) -> list[str]:
    """Format every coefficient, in equation order, with statistically negligible rounding."""
    tolerances = _STD_ERROR_TOLERANCE * _compute_conditional_std_errors(model)
    magnitudes = np.abs(model.coefficients)
    if (has_tolerance := (tolerances > 0) & (magnitudes > 0)).any():
        # A fixed coefficient has no standard error, so it gets the smallest relative tolerance.
        is_fixed = [
            term in equation.fixed_terms for equation in model.equations for term in equation.terms
        ]
        tolerances[is_fixed] = (
            magnitudes[is_fixed] * (tolerances[has_tolerance] / magnitudes[has_tolerance]).min()
        )
    tolerances = np.where(tolerances > 0, tolerances, _DEFAULT_RELATIVE_TOLERANCE * magnitudes)
    return list(
        map(
            _format_within_tolerance, model.coefficients.tolist(), tolerances.tolist(), strict=False
        )
    )


def format_constant(value: float) -> str:
    """Format an offset, a scale or a limit with the same digits as `str(term)`."""
    return "-" * bool(value < 0) + format_magnitude(value)


def _compute_conditional_std_errors(model: Model) -> Floats:
    """Return the standard error of each coefficient, conditional on all the others.

    For nearly collinear terms, this is far smaller than the marginal standard error.
    """
    std_errors, conditional_std_errors = model.std_errors, np.zeros(model.n_terms)
    is_free = std_errors > 0
    if model.covariance is not None and is_free.any() and np.isfinite(model.covariance).all():
        correlation = (
            model.covariance[np.ix_(is_free, is_free)]
            / std_errors[is_free]
            / std_errors[is_free, None]
        )
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        # Treat eigenvalues below roundoff as singular.
        eigenvalues = np.where(eigenvalues > 1e-14, eigenvalues, 1e-30)
        precisions = eigenvectors**2 @ (1 / eigenvalues)
        conditional_std_errors[is_free] = std_errors[is_free] / np.sqrt(precisions)
    return conditional_std_errors


def _format_within_tolerance(value: float, tolerance: float) -> str:
    for digits in range(_MIN_DIGITS, 17):
        text = f"{value:.{digits}g}"
        roundoff_tolerance = _ROUNDOFF_TOLERANCE * abs(value) * (digits <= _MAX_ROUNDOFF_DIGITS)
        if abs(float(text) - value) <= max(tolerance, roundoff_tolerance):
            return text
    return repr(value)
