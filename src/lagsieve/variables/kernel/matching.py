"""Nearest-neighbor differencing of residuals, which adds variance but removes most of the bias.

Where a fit is biased at a kink or a steep edge, any unselected variable that is correlated with
that location appears significant, and more so with more rows. Rows with similar values of the
selected variables have the same bias, so it cancels in their difference.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.kernel.scoring import Subset

#: Neighbors per row. With 8, differencing reduces a true effect's t statistic by about 10%.
NEIGHBOR_COUNT = 8
#: Maximum number of matching variables. In more dimensions, neighbors are distant and the k-d tree
#: is slow.
MAX_DIMENSIONS = 5
#: Minimum length of the alternating time blocks. Neighbors come from blocks of the opposite parity,
#: so that their noise is independent.
MIN_BLOCK_ROWS = 25


def select_matching_variables(subset: Subset) -> list[int]:
    """Return up to MAX_DIMENSIONS variables with the smallest bandwidths: the most nonlinear."""
    return sorted(subset, key=subset.__getitem__)[:MAX_DIMENSIONS]


@dataclass(frozen=True, eq=False)
class NeighborMatches:
    """For each row of `table`, the nearest neighbors in `variables` that are distant in time."""

    table: TrainingTable
    variables: list[int]
    gap: int

    def difference_residuals(self, residuals: Floats) -> Floats:
        """Return D.T @ D @ `residuals`, where D subtracts the mean of each row's neighbors.

        In an inner product, D.T also differences the other factor, so the remaining bias is the
        product of two small biases.
        """
        row_count, neighbor_count = self._neighbor_indices.shape
        differences = residuals - residuals[self._neighbor_indices].mean(axis=1)
        neighbor_sums = np.bincount(
            self._neighbor_indices.ravel(), differences.repeat(neighbor_count), row_count
        )
        return differences - neighbor_sums / neighbor_count

    @cached_property
    def _neighbor_indices(self) -> Indices:
        row_count, points = len(self.table), self.table.columns[self.variables].T
        # Jitter: a k-d tree takes quadratic time on duplicate rows, which stepped inputs produce.
        points += np.random.default_rng(0).normal(0, 1e-6, points.shape)
        block_length = min(max(2 * self.gap, MIN_BLOCK_ROWS), row_count // 2)
        odd_block_mask = np.arange(row_count) // block_length % 2 == 1
        ranks = range(1, min(NEIGHBOR_COUNT, block_length) + 1)
        neighbor_indices = np.empty((row_count, len(ranks)), np.int64)
        for query_mask in odd_block_mask, ~odd_block_mask:
            _, nearest_indices = KDTree(points[~query_mask]).query(points[query_mask], ranks, eps=1)
            neighbor_indices[query_mask] = np.flatnonzero(~query_mask)[nearest_indices]
        return neighbor_indices
