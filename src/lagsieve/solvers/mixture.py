"""Quantiles of a mixture of normal distributions."""

import numpy as np
lazy from scipy.special import ndtr

from lagsieve.runtime.arrays import Floats

_BISECTION_COUNT = 50
#: The quantile is sought within this many standard deviations of the components' means.
_MAX_Z_SCORE = 8.0


def compute_mixture_quantile(
    means: Floats, stds: Floats, weights: Floats, probability: float
) -> Floats:
    """Return the quantile of each mixture. The first axis of each array indexes the components.

    A component with a zero standard deviation or an infinite mean is a point mass, so a quantile
    can be infinite. It is NaN where all weights are zero.
    """
    weights = np.where(np.isnan(means), 0.0, weights)
    with np.errstate(all="ignore"):
        weights = weights / weights.sum(axis=0)
        finite_means = np.where(np.isfinite(means) & (weights > 0), means, np.nan)
        low = np.fmin.reduce(finite_means - _MAX_Z_SCORE * stds)
        high = np.fmax.reduce(finite_means + _MAX_Z_SCORE * stds)
        for _ in range(_BISECTION_COUNT):
            middle = (low + high) / 2
            probabilities = np.where(stds > 0, ndtr((middle - means) / stds), middle >= means)
            is_above = np.nansum(weights * probabilities, axis=0) >= probability
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    high = np.where((weights * (means == np.inf)).sum(axis=0) > 1 - probability, np.inf, high)
    return np.where((weights * (means == -np.inf)).sum(axis=0) > probability, -np.inf, high)
