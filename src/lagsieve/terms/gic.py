"""The generalized information criterion of a weighted least-squares fit.

With residuals e, weights w of mean 1, leverages h and s2 = sum(w e^2) / N,

    GIC = N log(2 pi s2) + sum(e^2)/s2 + 2 sum(h e^2)/s2 + sum(w (e^2/s2 - 1)^2) / N

The last two terms are twice Konishi and Kitagawa's trace, for the coefficients and for s2.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import vector_kernel
from lagsieve.terms.incremental_qr import expand_capacity
from lagsieve.terms.projection import EXACT_FIT_TOLERANCE, Projection


def gic(columns: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The generalized information criterion of a weighted least-squares fit.

    Parameters
    ----------
    columns : array-like of shape (n_rows, n_terms)
        The regressors. No constant is added.
    y : array-like of shape (n_rows,)
        The target.
    sample_weight : array-like of shape (n_rows,), optional
        Their scale does not matter, and rows of weight 0 are excluded.

    Returns
    -------
    float
        The GIC. Lower is better.

    References
    ----------
    .. [1] S. Konishi and G. Kitagawa, "Generalised information criteria in model selection",
       Biometrika 83(4), 875-890, 1996.
    .. [2] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-1, 1, 200)
    >>> y = 1 + x - 2 * x**2 + rng.normal(0, 0.1, 200)
    >>> min([1, 2, 12], key=lambda degree: ls.gic(np.vander(x, degree + 1), y))
    2
    """
    x, target = np.asarray(columns, float), np.asarray(y, float)
    weights = np.ones(target.shape) if sample_weight is None else np.asarray(sample_weight, float)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not target.shape == weights.shape == x.shape[:1]:
        raise InputError(
            "columns, y and sample_weight must have one row per sample, "
            f"but their shapes are {x.shape}, {target.shape} and {weights.shape}"
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError("sample_weight must be finite, non-negative, and not all zero")
    has_positive_weight = weights > 0
    if not (
        np.isfinite(x[has_positive_weight]).all() and np.isfinite(target[has_positive_weight]).all()
    ):
        raise InputError("columns and y must be finite in every row of positive weight")
    weights = weights[has_positive_weight] / weights[has_positive_weight].mean()
    x = x[has_positive_weight] * np.sqrt(weights)[:, None]
    target = target[has_positive_weight] * np.sqrt(weights)
    norms = np.linalg.norm(x, axis=0)
    basis, singular_values, _ = np.linalg.svd(
        x[:, norms > 0] / norms[norms > 0], full_matrices=False
    )
    basis = basis[:, singular_values > 1e-13]
    sums = _compute_gic_sums(target - basis @ (target @ basis), (basis**2).sum(axis=1), 1 / weights)
    return float(
        _compute_gic_from_sums(
            sums, len(target), max(EXACT_FIT_TOLERANCE * (target @ target), 1e-300)
        )
    )


class GicTracker:
    """Tracks the GIC during forward selection, and finds the term that lowers it most.

    The exact GIC of a candidate requires its orthogonalized column. One pass gives a lower bound
    for every candidate, and only those with a bound below the current minimum are orthogonalized.
    """

    def __init__(self, projection: Projection) -> None:
        self.projection = projection
        self.regression = regression = projection.span.regression
        self._residuals = np.concatenate(regression.map_over_blocks(regression.whiten_target))
        self._leverages = np.zeros(len(regression))
        weights = regression.weights
        self._inverse_weights = np.ones(len(regression)) if weights is None else 1 / weights
        self._vectors = np.empty((24, len(regression)))  # orthonormalized selected terms
        self._term_count = 0

    def update_criterion(self) -> float:
        """Incorporate the term last added to `projection`, and return the GIC of the model."""
        projection, term_count = self.projection, self._term_count
        if len(projection.selected_terms) > term_count:
            j, row = projection.selected_terms[term_count], projection.model_coordinates[term_count]
            if term_count == len(self._vectors):
                self._vectors = expand_capacity(self._vectors)
            vector = self._vectors[term_count]
            for block in self.regression.blocks:
                vector[block] = self._orthogonalize_columns(block, [j])[0] / row[j]
            self._residuals -= row[-1] * vector
            self._leverages += vector * vector
            self._term_count += 1
        sums = _compute_gic_sums(self._residuals, self._leverages, self._inverse_weights)
        return float(_compute_gic_from_sums(sums, len(self.regression), projection.min_rss))

    def find_best_addition(self) -> int | None:
        """Return the candidate with the minimum GIC, or None if none lowers the RSS."""
        if self.projection.find_best_addition() is None:
            return None
        squared_norms, products = self.projection.compute_residual_moments()
        coefficients = products / squared_norms
        lower_bounds = np.where(
            np.isfinite(squared_norms), self._compute_lower_bounds(coefficients, products), np.inf
        )
        order, gic_values = np.argsort(lower_bounds), np.full(len(lower_bounds), np.inf)
        batch_start, batch_size = 0, 4
        while (
            len(indices := order[batch_start : batch_start + batch_size])
            and lower_bounds[indices[0]] < gic_values.min()
        ):
            indices = indices[lower_bounds[indices] < gic_values.min()]
            gic_values[indices] = self._compute_exact_gic(
                indices, coefficients[indices], squared_norms[indices]
            )
            batch_start, batch_size = batch_start + batch_size, 4 * batch_size
        return int(gic_values.argmin())

    def _compute_lower_bounds(self, coefficients: Floats, products: Floats) -> Floats:
        """Return a lower bound on the GIC after adding each candidate.

        With the leverages and one occurrence of s2 fixed at their current values, the GIC sums are
        convex in the residuals. The tangent plus the minimum curvature bounds them below.
        """
        regression, e, rss = self.regression, self._residuals, self.projection.rss
        quadratic_weights = self._inverse_weights * (1 + 2 * self._leverages)
        quartic_weights = self._inverse_weights * e * e / rss
        gradient = (2 * quadratic_weights + 4 * quartic_weights) * e
        vectors = self._vectors[: self._term_count]
        gradient -= (vectors @ gradient) @ vectors
        tangent = regression.sum_over_blocks(
            lambda block: regression.correlate_columns(block, gradient[block])
        )
        rss_reductions = coefficients * products
        current_sum = (quadratic_weights + quartic_weights) @ (e * e)
        sums = (1 - 1e-9) * (current_sum) - coefficients * tangent
        sums = np.maximum(sums + quadratic_weights.min() * rss_reductions, 0.0)
        variance = np.maximum(rss - rss_reductions, self.projection.min_rss) / len(e)
        return len(e) * np.log(2 * np.pi * variance) + sums / variance - 1

    def _compute_exact_gic(
        self, indices: Indices, coefficients: Floats, squared_norms: Floats
    ) -> Floats:
        """Return the GIC after adding each candidate in `indices`."""

        def compute_block_sums(block: slice) -> Floats:
            state = (self._residuals[block], self._leverages[block], self._inverse_weights[block])
            sums = np.empty((len(indices), 4))
            for chunk in self.regression.split_columns(block, len(indices)):
                columns = self._orthogonalize_columns(block, indices[chunk])
                _compute_candidate_sums(
                    columns, coefficients[chunk], squared_norms[chunk], *state, sums[chunk]
                )
            return sums

        gic_values = _compute_gic_from_sums(
            self.regression.sum_over_blocks(compute_block_sums).T,
            len(self.regression),
            self.projection.min_rss,
        )
        return gic_values + 1e-9 * self.regression.candidates.degrees[indices]  # ties: lower degree

    def _orthogonalize_columns(self, block: slice, indices: Sequence[int] | Indices) -> Floats:
        """Return the columns at `indices`, orthogonalized against the selected terms."""
        columns = self.regression.compute_columns(block, indices)
        coordinates = self.projection.model_coordinates[: self._term_count, indices]
        columns -= coordinates.T @ self._vectors[: self._term_count, block]
        return columns


def _compute_gic_from_sums(sums: Floats, row_count: int, min_rss: float) -> Floats:
    """Compute the GIC from `sums`: the sums of w e^2, e^2, h e^2 and w e^4."""
    rss, squared_error_sum, leveraged_sum, quartic_sum = sums
    variance = np.maximum(rss, min_rss) / row_count
    variance_penalty = (quartic_sum / variance - 2 * rss) / variance / row_count + 1
    return (
        row_count * np.log(2 * np.pi * variance)
        + (squared_error_sum + 2 * leveraged_sum) / variance
        + variance_penalty
    )


def _compute_gic_sums(residuals: Floats, leverages: Floats, inverse_weights: Floats) -> Floats:
    """Return the sums of w e^2, e^2, h e^2 and w e^4, from the whitened `residuals`."""
    weighted_squares = residuals * residuals
    squared_errors = weighted_squares * inverse_weights
    return np.array(
        [
            weighted_squares.sum(),
            squared_errors.sum(),
            leverages @ squared_errors,
            weighted_squares @ squared_errors,
        ]
    )


@vector_kernel
def _compute_candidate_sums(
    z: Floats,
    coefficients: Floats,
    squared_norms: Floats,
    residuals: Floats,
    leverages: Floats,
    inverse_weights: Floats,
    sums: Floats,
) -> None:
    """Write to `sums[j]` the result of `_compute_gic_sums` after adding column `z[j]`."""
    for j in range(len(z)):
        coefficient, inverse_squared_norm = coefficients[j], 1 / squared_norms[j]
        rss = squared_error_sum = leveraged_sum = quartic_sum = 0.0
        for t in range(z.shape[1]):
            weighted_square = (residuals[t] - coefficient * z[j, t]) ** 2
            squared_error = weighted_square * inverse_weights[t]
            rss += weighted_square
            squared_error_sum += squared_error
            leveraged_sum += (leverages[t] + inverse_squared_norm * z[j, t] ** 2) * squared_error
            quartic_sum += weighted_square * squared_error
        sums[j, 0] = rss
        sums[j, 1] = squared_error_sum
        sums[j, 2] = leveraged_sum
        sums[j, 3] = quartic_sum
