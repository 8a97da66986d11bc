"""Detection of query points outside the support of the training data."""

import numpy as np
lazy from scipy.spatial import KDTree

from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.variables.sampling import sample_rows

#: Permitted distance outside a variable's range, as a fraction of that range.
RANGE_MARGIN = 0.25
#: Lower bound on the coverage radius around a row, in standard deviations per variable (RMS).
MIN_RADIUS = 0.5


class Coverage:
    """Estimated support of the training data.

    A covered point is within every variable's range plus a margin, and within `radius` of a
    training row in the space of `variables`.
    """

    def __init__(self, columns: Floats, rows: Indices, variables: Indices):
        minima, maxima = columns.min(axis=1), columns.max(axis=1)
        self.lower_bounds = minima - RANGE_MARGIN * (maxima - minima)
        self.upper_bounds = maxima + RANGE_MARGIN * (maxima - minima)
        self.variables = variables
        self.tree = KDTree(
            self._to_tree_coordinates(columns[np.ix_(variables, rows)].T), balanced_tree=False
        )
        sampled_points = self.tree.data[sample_rows(len(rows), 300)]
        neighbor_distances = self.tree.query(sampled_points, 2)[0][:, 1]
        self.radius = max(
            MIN_RADIUS * np.sqrt(len(variables)), 2 * np.quantile(neighbor_distances, 0.99)
        )

    def contains_points(self, points: Floats) -> Mask:
        in_range_mask = ((self.lower_bounds <= points) & (points <= self.upper_bounds)).all(axis=1)
        distances = self.tree.query(self._to_tree_coordinates(points[:, self.variables]))[0]
        return in_range_mask & (distances <= self.radius)

    def _to_tree_coordinates(self, values: Floats) -> Floats:
        """Return `values`, or a zero column without variables: a k-d tree needs one dimension."""
        return values if len(self.variables) else np.zeros((len(values), 1))
