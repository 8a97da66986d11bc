"""The uncertainty of a fitted model: its weighted candidates, and their coefficient errors."""

from collections.abc import Iterator, Sequence

import numpy as np

from lagsieve.model.augmented_model import compute_covariance_factor
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats

#: The size of a coefficient perturbation, in standard errors. Whole standard errors would leave the
#: narrow, curved confidence region of a filter, so results are extrapolated linearly from this.
PERTURBATION_STEP = 1e-6


def compute_candidate_weights(candidates: Sequence[Model], output_index: int) -> Floats:
    """Return the weights of `candidates` for one output, normalized to a sum of 1."""
    weights = np.array([m.weights[output_index] if m.weights else 1.0 for m in candidates])
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def generate_perturbed_models(model: Model, max_count: int) -> Iterator[Model]:
    """Yield `model` with its coefficients moved along each column of a covariance factor.

    For a function f of the model, the differences (f(perturbed) - f(model)) / `PERTURBATION_STEP`
    are a covariance factor of f. If there are more than `max_count` columns, they are replaced by
    that many random combinations, which keeps the covariance in expectation.
    """
    is_free = np.isfinite(model.std_errors)
    if model.covariance is None or not is_free.any():
        return
    factor = compute_covariance_factor(np.nan_to_num(model.covariance[np.ix_(is_free, is_free)]))
    if len(factor) > max_count:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(factor), max_count))
        factor = factor @ signs / np.sqrt(max_count)
    for direction in factor.T:
        coefficients = model.coefficients
        coefficients[is_free] += PERTURBATION_STEP * direction
        yield model.replace_coefficients(coefficients)
