"""Ridge regression with the penalty that maximizes the marginal likelihood."""

import numpy as np

from lagsieve.runtime.arrays import Floats

_PENALTIES = np.geomspace(1e-12, 10, 53)


def fit_ridge(
    columns: Floats,
    target: Floats,
    weights: Floats,
    prior_scales: Floats,
    effective_sample_size: float | None = None,
) -> tuple[float, Floats]:
    """Return the intercept, and the coefficient of each row of `columns` (regressors x samples).

    `prior_scales` are the relative prior standard deviations of the standardized coefficients.
    `effective_sample_size` defaults to the sample count.
    """
    normalized_weights = weights / weights.sum()
    effective_sample_size = effective_sample_size or len(target)
    means, target_mean = columns @ normalized_weights, target @ normalized_weights
    centered_columns = columns - means[:, None]
    stds = np.sqrt(centered_columns**2 @ normalized_weights)
    scales = np.divide(prior_scales, stds, out=np.zeros(len(prior_scales)), where=stds > 0)
    scaled_columns = centered_columns * scales[:, None] * np.sqrt(normalized_weights)
    scaled_target = (target - target_mean) * np.sqrt(normalized_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_columns @ scaled_columns.T)
    eigenvalues = np.maximum(eigenvalues, 0.0)
    projections = eigenvectors.T @ (scaled_columns @ scaled_target)
    shifted_eigenvalues = eigenvalues + _PENALTIES[:, None]
    penalized_rss = np.maximum(
        scaled_target @ scaled_target - (projections**2 / shifted_eigenvalues).sum(axis=1),
        1e-14 * (scaled_target @ scaled_target) + 1e-300,
    )
    best_index = np.argmin(
        effective_sample_size * np.log(penalized_rss)
        + np.log(shifted_eigenvalues / _PENALTIES[:, None]).sum(axis=1)
    )
    coefficients = scales * (eigenvectors @ (projections / shifted_eigenvalues[best_index]))
    return float(target_mean - coefficients @ means), coefficients
