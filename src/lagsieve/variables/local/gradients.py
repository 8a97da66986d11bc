"""Algorithm 2.1 of Bai et al., vectorized over points: a local fit, then the adaptive lasso.

The fit at a point is stored as the weighted Gram matrix of [1, x - point, products of those, y].
"""

from dataclasses import dataclass

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import vector_kernel
from lagsieve.solvers.garrote import compute_lasso_signs, sweep_batch
from lagsieve.variables.quadratic import MIN_VARIANCE


@dataclass(frozen=True, eq=False)
class PilotFit:
    """Local least-squares fits (equation 2.1), with one point per index of the first axis."""

    swept_grams: Floats
    identifiable_mask: Mask  # features that are not collinear in the neighborhood
    effective_sample_size: Floats  # of the kernel weights
    variable_count: int

    @classmethod
    def from_grams(cls, grams: Floats, variable_count: int) -> PilotFit:
        swept_grams = grams.copy()
        identifiable_mask = np.ones((len(grams), grams.shape[1] - 1), bool)
        sweep_batch(swept_grams, identifiable_mask, _copy_diagonals(grams))
        return cls(swept_grams, identifiable_mask, grams[:, 0, 0], variable_count)

    @property
    def value(self) -> Floats:
        return self.swept_grams[:, 0, -1]

    @property
    def slopes(self) -> Floats:
        coefficients = self.swept_grams[:, :-1, -1] * self.identifiable_mask
        return (coefficients)[:, 1 : self.variable_count + 1]

    @property
    def residual_dof(self) -> Floats:
        return self.effective_sample_size - self.identifiable_mask.sum(axis=1)

    @property
    def variance(self) -> Floats:
        return np.maximum(
            self.swept_grams[:, -1, -1] / np.maximum(self.residual_dof, 1), MIN_VARIANCE
        )

    @property
    def slope_standard_errors(self) -> Floats:
        errors = np.sqrt(self.variance[:, None] * np.abs(_copy_diagonals(self.swept_grams)[:, :-1]))
        return np.where(self.identifiable_mask, errors, np.inf)[:, 1 : self.variable_count + 1]

    @property
    def leverage(self) -> Floats:
        """Variance of `value` divided by the noise variance; at most 1 at a training row."""
        return -self.swept_grams[:, 0, 0]

    def compute_projected_grams(self) -> Floats:
        """Return the Gram matrices of [x - point, y], with constant and products projected out."""
        grams, linear_mask = self.swept_grams.copy(), self.identifiable_mask.copy()
        linear_mask[:, 0] = linear_mask[:, self.variable_count + 1 :] = False
        sweep_batch(grams, linear_mask, np.zeros(grams.shape[:2]))
        indices = [*range(1, self.variable_count + 1), -1]
        return grams[:, indices][:, :, indices]

    def compute_published_grams(self, unweighted_grams: Floats) -> Floats:
        """Return the Gram matrices of [x - point, y - value], as in equation 2.3."""
        shift = np.tile(np.eye(unweighted_grams.shape[1])[1:], (len(unweighted_grams), 1, 1))
        shift[:, -1, 0] = -self.value
        return shift @ unweighted_grams @ shift.mT


def find_active_sets(grams: Floats, slopes: Floats, penalties: Floats) -> Mask:
    """Return the support of the b that minimizes |Z - Phi b|^2 + penalty sum |b_j / slope_j|.

    This is the adaptive lasso of equation 2.7.
    """
    scales = np.column_stack([slopes, np.ones(len(slopes))])
    scaled_grams = np.ascontiguousarray(grams * scales[:, None] * scales[..., None])
    signs = np.zeros(slopes.shape)
    compute_lasso_signs(scaled_grams, penalties / 2, _copy_diagonals(scaled_grams), signs)
    return signs != 0


def compute_local_grams(
    rows: Floats, points: Floats, neighbors: Indices, weights: Floats, products: Indices
) -> Floats:
    """Return the weighted Gram matrix at each of `points`, over its `neighbors`.

    `rows` has the variables and then the target as columns. `products` holds pairs of variable
    indices. For a cube, the first index refers to the square: the variable count plus the index of
    that square in `products`.
    """
    size = rows.shape[1] + len(products) + 1
    grams, features = np.empty((len(points), size, size)), np.empty((size, weights.shape[1]))
    rows, points = np.ascontiguousarray(rows), np.ascontiguousarray(points)
    _fill_grams(rows, points, neighbors, np.sqrt(weights), products, features, grams)
    return grams


def compute_unweighted_gram(rows: Floats, point: Floats, products: Indices) -> Floats:
    """Return the Gram matrix at one `point` over all `rows`, with unit weights."""
    all_indices, ones = np.arange(len(rows))[None], np.ones((1, len(rows)))
    return compute_local_grams(rows, point, all_indices, ones, products)[0]


def translate_gram(gram: Floats, offsets: Floats, products: Indices) -> Floats:
    """Return `gram` recentered at each of `offsets` from its point, with unchanged weights."""
    transforms = np.tile(np.eye(len(gram)), (len(offsets), 1, 1))
    transforms[:, 1 : offsets.shape[1] + 1, 0] = -offsets
    for feature, (first_factor, second_factor) in enumerate(products, offsets.shape[1] + 1):
        offset = offsets[:, second_factor]
        if first_factor < offsets.shape[1]:
            transforms[:, feature, 0] = offsets[:, first_factor] * offset
            transforms[:, feature, first_factor + 1] -= offset
            transforms[:, feature, second_factor + 1] -= offsets[:, first_factor]
        else:
            transforms[:, feature, 0] = -(offset**3)
            transforms[:, feature, second_factor + 1] = 3 * offset**2
            transforms[:, feature, first_factor + 1] = -3 * offset
    return transforms @ gram @ transforms.mT


def _copy_diagonals(grams: Floats) -> Floats:
    return np.diagonal(grams, axis1=1, axis2=2).copy()


@vector_kernel
def _fill_grams(
    rows: Floats,
    points: Floats,
    neighbors: Indices,
    sqrt_weights: Floats,
    products: Indices,
    features: Floats,
    grams: Floats,
) -> None:
    variable_count, neighbor_count = points.shape[1], neighbors.shape[1]
    for i in range(len(points)):
        for n in range(neighbor_count):
            row, sqrt_weight = neighbors[i, n], sqrt_weights[i, n]
            features[0, n], features[-1, n] = sqrt_weight, sqrt_weight * rows[row, variable_count]
            for j in range(variable_count):
                features[j + 1, n] = sqrt_weight * (rows[row, j] - points[i, j])
            for k in range(len(products)):
                first_factor, second_factor = products[k, 0], products[k, 1]
                offset = rows[row, second_factor] - points[i, second_factor]
                features[variable_count + 1 + k, n] = features[first_factor + 1, n] * offset
        for a in range(len(features)):
            for b in range(a + 1):
                total = 0.0
                for n in range(neighbor_count):
                    total += features[a, n] * features[b, n]
                grams[i, a, b] = grams[i, b, a] = total
