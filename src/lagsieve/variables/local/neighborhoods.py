"""Neighborhoods for a local fit: nearest neighbors within a region, or a fixed-radius ball."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy.spatial import KDTree

from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.variables.local.gradients import (
    PilotFit,
    compute_local_grams,
    compute_unweighted_gram,
    find_active_sets,
    translate_gram,
)
from lagsieve.variables.local.overlap import build_region_data
from lagsieve.variables.local.partition import Region

#: In more dimensions, the nearest neighbors are no closer than the rest of the region.
MAX_NEIGHBOR_DIMENSIONS = 8
#: A neighborhood suffices if each slope's standard error is at most this fraction of its RMS value
#: in the region.
MAX_RELATIVE_SLOPE_ERROR = 0.03
#: Maximum t statistic that the automatic penalty requires of an active slope.
MAX_T = 4.0
#: Approximate maximum of points x rows per batch of neighbor queries, to limit memory.
ELEMENTS_PER_BATCH = 2_000_000


@dataclass(frozen=True, eq=False)
class LocalEstimates:
    """Values and slopes (points x all variables) at the query points, in standardized units."""

    value: Floats
    slopes: Floats  # zero where a variable is not active
    supported: Mask

    @classmethod
    def create_empty(cls, points: Floats) -> Self:
        return cls(np.zeros(len(points)), np.zeros(points.shape), np.zeros(len(points), bool))

    def store_results(
        self,
        point_indices: Indices,
        variables: Indices,
        pilot: PilotFit,
        active_mask: Mask,
        supported: Mask,
    ) -> None:
        self.value[point_indices], self.supported[point_indices] = pilot.value, supported
        self.slopes[np.ix_(point_indices, variables)] = pilot.slopes * active_mask


class NearestNeighborFitter:
    """Local fits within one region, with the variables and products of the region's model."""

    def __init__(self, region: Region, columns: Floats, target: Floats, candidates: Indices):
        model_variables = region.model.variables
        self.variables = candidates[model_variables]
        self.rows, self.products = build_region_data(region, columns, target)
        row_count = len(self.rows)
        self.center = self.rows[:, :-1].mean(axis=0, keepdims=True)
        self.gram = compute_unweighted_gram(self.rows, self.center, self.products)
        region_fit = self._fit_region(self.rows[:: row_count // 100 + 1, :-1])
        self.rms_slopes = np.sqrt(np.mean(region_fit.slopes**2, axis=0))
        self.variance = region_fit.variance[0]
        self.neighbor_count = max(int(np.sqrt(row_count)), 5 * (len(self.gram) - 1))
        uses_neighbors = (
            0 < len(model_variables) <= MAX_NEIGHBOR_DIMENSIONS and self.neighbor_count < row_count
        )
        self.tree = KDTree(self.rows[:, :-1], balanced_tree=False) if uses_neighbors else None

    def estimate_points(
        self,
        points: Floats,
        point_indices: Indices,
        penalty_constant: float | None,
        out: LocalEstimates,
    ) -> None:
        """Fit at `points[point_indices]` and write the results to `out`.

        Use the nearest neighbors, or the whole region where they are insufficient.
        """

        def select_and_store(pilot: PilotFit, point_indices: Indices, row_count: int) -> None:
            penalty_scale = row_count ** (2 / 3)
            automatic_penalties = 2 * pilot.variance * min(penalty_scale, MAX_T**2)
            penalties = (
                automatic_penalties
                if penalty_constant is None
                else np.full(len(point_indices), penalty_constant * penalty_scale)
            )
            active_mask = find_active_sets(pilot.compute_projected_grams(), pilot.slopes, penalties)
            out.store_results(
                point_indices, self.variables, pilot, active_mask, pilot.leverage <= 1 + 1e-6
            )

        if self.tree is not None:
            pilot = self._fit_neighbors(self.tree, points[np.ix_(point_indices, self.variables)])
            select_and_store(pilot, point_indices, self.neighbor_count)
            point_indices = point_indices[
                ~(out.supported[point_indices] & self._is_sufficient(pilot))
            ]
        select_and_store(
            self._fit_region(points[np.ix_(point_indices, self.variables)]),
            point_indices,
            len(self.rows),
        )

    def _is_sufficient(self, pilot: PilotFit) -> Mask:
        """Return where the slopes are precise, or the variance is under 1/4 of the region's.

        In the second case, a larger neighborhood would add bias.
        """
        relative_errors = pilot.slope_standard_errors / (self.rms_slopes + 1e-100)
        finite_mask = np.isfinite(relative_errors).all(axis=1)
        better_fit_mask = (pilot.variance < self.variance / 4) & finite_mask
        return (relative_errors <= MAX_RELATIVE_SLOPE_ERROR).all(axis=1) | better_fit_mask

    def _fit_neighbors(self, tree: KDTree, points: Floats) -> PilotFit:
        distances, neighbors = tree.query(points, self.neighbor_count)
        weights = _compute_weights(
            distances, distances[:, -1:] * (1 + 1 / self.neighbor_count) + 1e-100
        )
        grams = compute_local_grams(self.rows, points, neighbors, weights, self.products)
        return PilotFit.from_grams(grams, len(self.variables))

    def _fit_region(self, points: Floats) -> PilotFit:
        grams = translate_gram(self.gram, points - self.center, self.products)
        return PilotFit.from_grams(grams, len(self.variables))


class FixedRadiusFitter:
    """Local fits as published: all variables, the rows within one bandwidth, and no products."""

    def __init__(self, columns: Floats, target: Floats, bandwidths: Floats, variables: Indices):
        self.variables, self.bandwidths = variables, bandwidths[variables]
        self.rows = np.column_stack([columns[variables].T, target])
        self.tree = KDTree(self.rows[:, :-1] / self.bandwidths, balanced_tree=False)

    def estimate_points(
        self,
        points: Floats,
        point_indices: Indices,
        penalty_constant: float | None,
        out: LocalEstimates,
    ) -> None:
        """Fit at `points[point_indices]` in batches, and write the results to `out`."""
        batch_count = len(point_indices) * len(self.rows) // ELEMENTS_PER_BATCH + 1
        for batch in np.array_split(point_indices, batch_count):
            if len(batch):
                self._estimate_batch(
                    points[np.ix_(batch, self.variables)], batch, penalty_constant, out
                )

    def _estimate_batch(
        self,
        points: Floats,
        point_indices: Indices,
        penalty_constant: float | None,
        out: LocalEstimates,
    ) -> None:
        max_neighbor_count = self.tree.query_ball_point(
            points / self.bandwidths, 1, return_length=True
        ).max()
        distances, neighbors = self.tree.query(points / self.bandwidths, max(max_neighbor_count, 2))
        neighbors, products = np.minimum(neighbors, len(self.rows) - 1), np.empty((0, 2), int)
        weights = _compute_weights(distances, np.ones(1))
        pilot = PilotFit.from_grams(
            compute_local_grams(self.rows, points, neighbors, weights, products), points.shape[1]
        )
        unweighted_grams = compute_local_grams(
            self.rows, points, neighbors, np.sign(weights), products
        )
        counts = unweighted_grams[:, 0, 0]
        penalty_factor = 2 * pilot.variance if penalty_constant is None else penalty_constant
        penalties = (penalty_factor) * counts ** (2 / 3)
        active_mask = find_active_sets(
            pilot.compute_published_grams(unweighted_grams), pilot.slopes, penalties
        )
        out.store_results(
            point_indices, self.variables, pilot, active_mask, counts > points.shape[1] + 1
        )


def _compute_weights(distances: Floats, radius: Floats) -> Floats:
    """Return Epanechnikov weights 1 - (d / h)^2, scaled to sum to their effective sample size."""
    weights = 1 - np.minimum(distances / radius, 1) ** 2
    return weights * (weights.sum(axis=1) / (np.vecdot(weights, weights) + 1e-100))[:, None]
