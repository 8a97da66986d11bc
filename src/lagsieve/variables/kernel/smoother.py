"""Nadaraya-Watson and local linear regression, evaluated in blocks of points.

The local moments at a point are the products of its kernel weights with the row features, which are
computed once for all points and bandwidths. Memory is linear in the row count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import allocating_kernel, inline_kernel, vector_kernel
from lagsieve.runtime.parallel import map_blocks

#: Exponent of 1 - distance^2 by kernel. -1 denotes (1 + distance^2 / 16)^-8, which has unbounded
#: support.
KERNEL_POWERS = {"student": -1, "uniform": 0, "epanechnikov": 1, "biweight": 2, "triweight": 3}
#: Weight divided equally among all rows, so that an empty neighborhood gives the global linear fit.
TOTAL_WEIGHT_FLOOR = 0.003
#: Relative ridge penalty: keeps the slopes of collinear variables finite, with negligible bias.
RIDGE = 1e-11
#: A thread's block is a multiple of BLOCK_POINTS points, with about BLOCK_OPERATIONS
#: multiplications.
BLOCK_POINTS, BLOCK_OPERATIONS = 32, 6_000_000
#: Points per pass over the features, which exceed the CPU cache if there are many variables.
TILE_POINTS = 8


@dataclass(frozen=True)
class KernelSmoother:
    """Local linear (`is_linear`) or local constant smoother with a radial kernel."""

    is_linear: bool
    kernel: str

    @property
    def bandwidth_scale(self) -> float:
        """Bandwidth at which this kernel is about as wide as the Student kernel at bandwidth 1."""
        power = KERNEL_POWERS[self.kernel]
        return 1.0 if power < 0 else float(np.sqrt(2 * power + 3))

    def estimate_pair_operations(self, variable_count: int) -> int:
        """Return the approximate number of multiplications per training row and query point."""
        return 20 + (
            (variable_count + 2) * (variable_count + 3) // 2 if self.is_linear else variable_count
        )


class KernelRegression:
    """A smoother with training data `columns` (variables x rows), for any bandwidths and points."""

    def __init__(self, smoother: KernelSmoother, columns: Floats, target: Floats) -> None:
        self.smoother, self.columns = smoother, np.ascontiguousarray(columns)
        self.slope_count = len(columns) if smoother.is_linear else 0
        terms = np.vstack([np.ones(len(target)), columns[: self.slope_count], target])
        self.packed_indices = _build_packed_indices(len(terms))
        self.features = np.empty((self.packed_indices[-1, -1], len(target)))
        for k, start in enumerate(np.diag(self.packed_indices)[:-1]):
            np.multiply(terms[k], terms[k:], out=self.features[start:][: len(terms) - k])

    def predict(
        self,
        points: Floats,
        bandwidth: Floats,
        excluded_ranges: Indices | None = None,
        n_jobs: int | None = 1,
    ) -> Floats:
        """Predict at `points` (points x variables).

        `excluded_ranges` gives, for each point, the (start, stop) of the training rows to ignore.
        """
        return self.predict_submodels(
            [range(self.slope_count)], points, bandwidth, excluded_ranges, n_jobs
        )[0]

    def predict_submodels(
        self,
        slope_sets: Sequence[Sequence[int]],
        points: Floats,
        bandwidth: Floats,
        excluded_ranges: Indices | None,
        n_jobs: int | None,
    ) -> Floats:
        """Predict with several submodels from one set of moments; the result is submodels x points.

        Each of `slope_sets` lists the variables that have a local slope in one submodel.
        """
        row_count = self.columns.shape[1]
        points = np.ascontiguousarray(points)
        row_ranges = (
            np.zeros((len(points), 2), np.int64) if excluded_ranges is None else excluded_ranges
        )
        power = KERNEL_POWERS[self.smoother.kernel]
        weight_floor = TOTAL_WEIGHT_FLOOR / row_count if self.smoother.is_linear else 0.0
        estimates = np.empty((len(slope_sets), len(points)))
        feature_indices = [self._get_feature_indices(slope_set) for slope_set in slope_sets]
        operation_count = (
            BLOCK_POINTS * row_count * self.smoother.estimate_pair_operations(len(self.columns))
        )
        block_size = BLOCK_POINTS * max(1, BLOCK_OPERATIONS // operation_count)

        def predict_block(start: int) -> None:
            block = slice(start, start + block_size)
            moments = np.empty((len(self.features), len(points[block])))
            _compute_moments(
                self.columns,
                self.features,
                points[block],
                bandwidth,
                power,
                weight_floor,
                row_ranges[block],
                np.empty((TILE_POINTS + 1, row_count)),
                moments,
            )
            for slope_set, indices, out in zip(slope_sets, feature_indices, estimates, strict=True):
                _solve_normal_equations(
                    moments[indices], points[block].T.take(slope_set, axis=0), out[block]
                )

        map_blocks(predict_block, range(0, len(points), block_size), n_jobs)
        return estimates

    def _get_feature_indices(self, slope_set: Sequence[int]) -> Indices:
        if len(slope_set) == self.slope_count:
            return np.arange(len(self.features))
        terms = [0, *(variable + 1 for variable in slope_set), -1]
        return self.packed_indices[np.ix_(terms, terms)][np.triu_indices(len(terms))][:-1]


@cache
def _build_packed_indices(size: int) -> Indices:
    """Return the row-major packed indices of an upper triangle. The last, y^2, is never stored."""
    packed_indices = np.zeros((size, size), np.int64)
    packed_indices[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return packed_indices


@vector_kernel
def _compute_moments(
    columns: Floats,
    features: Floats,
    points: Floats,
    bandwidth: Floats,
    power: int,
    weight_floor: float,
    excluded_ranges: Indices,
    scratch: Floats,
    moments: Floats,
) -> None:
    """Fill `moments` (features x points)."""
    for first_point in range(0, len(points), TILE_POINTS):
        point_count = min(TILE_POINTS, len(points) - first_point)
        for k in range(point_count):
            i = first_point + k
            _compute_squared_distances(columns, points[i], bandwidth, scratch[TILE_POINTS])
            _compute_weights(
                scratch[TILE_POINTS],
                power,
                weight_floor,
                excluded_ranges[i, 0],
                excluded_ranges[i, 1],
                scratch[k],
            )
        _multiply_tile(features, scratch[:point_count], moments, first_point)


@vector_kernel
def _multiply_tile(features: Floats, weights: Floats, moments: Floats, first_point: int) -> None:
    """Write `features` @ `weights`.T to the columns of `moments` from `first_point`.

    Tiles of 3 features x 4 points keep 12 accumulators in registers, which is faster than BLAS. An
    incomplete tile repeats its last feature or point.
    """
    last_feature, last_point = len(moments) - 1, first_point + len(weights) - 1
    for a in range(0, len(features), 3):
        b, c = min(a + 1, last_feature), min(a + 2, last_feature)
        fa, fb, fc = features[a], features[b], features[c]
        for p in range(first_point, last_point + 1, 4):
            q, r, t = min(p + 1, last_point), min(p + 2, last_point), min(p + 3, last_point)
            wp, wq = weights[p - first_point], weights[q - first_point]
            wr, wt = weights[r - first_point], weights[t - first_point]
            ap = bp = cp = aq = bq = cq = ar = br = cr = at = bt = ct = 0.0
            for j in range(len(fa)):
                x, y, z = fa[j], fb[j], fc[j]
                ap, bp, cp = ap + x * wp[j], bp + y * wp[j], cp + z * wp[j]
                aq, bq, cq = aq + x * wq[j], bq + y * wq[j], cq + z * wq[j]
                ar, br, cr = ar + x * wr[j], br + y * wr[j], cr + z * wr[j]
                at, bt, ct = at + x * wt[j], bt + y * wt[j], ct + z * wt[j]
            moments[a, p], moments[a, q], moments[a, r], moments[a, t] = ap, aq, ar, at
            moments[b, p], moments[b, q], moments[b, r], moments[b, t] = bp, bq, br, bt
            moments[c, p], moments[c, q], moments[c, r], moments[c, t] = cp, cq, cr, ct


@inline_kernel
def _compute_squared_distances(
    columns: Floats, point: Floats, bandwidth: Floats, squared_distances: Floats
) -> None:
    for j in range(len(squared_distances)):
        squared_distances[j] = 0.0
    for k in range(len(point)):
        center, inverse_bandwidth = point[k], 1 / bandwidth[k]
        if inverse_bandwidth > 0:
            for j in range(len(squared_distances)):
                squared_distances[j] += ((columns[k, j] - center) * inverse_bandwidth) ** 2


@inline_kernel
def _compute_weights(
    squared_distances: Floats,
    power: int,
    weight_floor: float,
    start: int,
    stop: int,
    weights: Floats,
) -> None:
    """Fill `weights` with kernel values, and with zeros for the rows from `start` to `stop`."""
    total = 0.0
    if power >= 0:
        for j in range(len(squared_distances)):
            complement = 1 - squared_distances[j]
            kernel_value = (complement if power & 1 else 1.0) * (
                complement * complement if power & 2 else 1.0
            )
            is_in_support = (complement >= 0) & ((j < start) | (j >= stop))
            weights[j] = weight_floor + (kernel_value if is_in_support else 0.0)
            total += weights[j]
    if total == 0:  # Student kernel; also the fallback for an empty neighborhood
        for j in range(len(squared_distances)):
            weights[j] = (16 / (16 + min(squared_distances[j], 1e30))) ** 8 + weight_floor
    for j in range(start, stop):
        weights[j] = 0.0


@allocating_kernel
def _solve_normal_equations(moments: Floats, points: Floats, estimates: Floats) -> None:
    """Solve the normal equations of all points by Gaussian elimination, overwriting the inputs.

    `moments` holds the packed upper triangle of [1, x, y]' W [1, x, y], with one column per point.
    """
    size, point_count = len(points) + 2, len(estimates)
    inverse_pivot = np.empty(point_count)
    factor = np.empty(point_count)
    coordinate = np.empty(point_count)
    for i in range(point_count):
        estimates[i] = 0.0
    row = 0
    for k in range(size - 1):
        for i in range(point_count):
            inverse_pivot[i] = 1 / (
                max(moments[row, i], 0.0) + (RIDGE * moments[0, i] if k else 0.0)
            )
            coordinate[i] = points[k - 1, i] if k else 1.0
            estimates[i] += coordinate[i] * inverse_pivot[i] * moments[row + size - k - 1, i]
        destination_row = row + size - k
        for a in range(1, size - k - 1):
            for i in range(point_count):
                factor[i] = moments[row + a, i] * inverse_pivot[i]
                points[k + a - 1, i] -= factor[i] * coordinate[i]
            for b in range(a, size - k):
                source, destination = moments[row + b], moments[destination_row]
                for i in range(point_count):
                    destination[i] -= factor[i] * source[i]
                destination_row += 1
        row += size - k
