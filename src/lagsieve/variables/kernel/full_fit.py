"""Kernel regression of a subset on the full table, of which the search may use only a sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lagsieve.diagnostics.whiteness import Whiteness, box_pierce
from lagsieve.runtime.arrays import Floats
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.kernel.scoring import (
    Scorer,
    Subset,
    find_excluded_ranges,
    subsample_table,
    to_bandwidth_array,
)
from lagsieve.variables.kernel.smoother import KernelRegression

#: Approximate number of multiplications per prediction, which limits the training rows used.
MAX_OPERATIONS_PER_POINT = 2_000_000


@dataclass(frozen=True, eq=False)
class FullFit:
    """Predictions, residuals and whiteness test of one subset on all rows."""

    scorer: Scorer
    subset: Subset
    table: TrainingTable  # the columns are `sorted(subset)`

    @classmethod
    def from_subset(cls, scorer: Scorer, subset: Subset, table: TrainingTable) -> Self:
        return cls(scorer, subset, replace(table, columns=table.columns[sorted(subset)]))

    def predict(self, points: Floats) -> Floats:
        """Predict the target at `points` (points x all variables)."""
        scorer, bandwidth_array = self.scorer, to_bandwidth_array(self.subset)
        max_row_count = MAX_OPERATIONS_PER_POINT // scorer.smoother.estimate_pair_operations(
            len(bandwidth_array)
        )
        training_sample = subsample_table(self.table, max(max_row_count, len(scorer.table)))
        if scorer.fixed_bandwidths is None:  # the optimal bandwidth scales as N^(-1 / (4 + d))
            nonlinear_count = sum(bandwidth_array < float("inf"))
            bandwidth_array *= (len(scorer.neighbors) / len(training_sample)) ** (
                1 / (4 + nonlinear_count)
            )
        regression = KernelRegression(
            scorer.smoother, training_sample.columns, training_sample.target
        )
        return regression.predict(
            points[:, sorted(self.subset)], bandwidth_array, n_jobs=scorer.n_jobs
        )

    @cached_property
    def residuals(self) -> Floats:
        """Residual of each row, predicted from the search's sample without the rows in its gap."""
        scorer, search_table = self.scorer, self.scorer.table
        regression = KernelRegression(
            scorer.smoother, search_table.columns[sorted(self.subset)], search_table.target
        )
        excluded_ranges = find_excluded_ranges(search_table.times, self.table.times, scorer.gap)
        points, bandwidth_array = self.table.columns.T, to_bandwidth_array(self.subset)
        return self.table.target - regression.predict(
            points, bandwidth_array, excluded_ranges, scorer.n_jobs
        )

    def run_whiteness_test(self, lag_count: int) -> Whiteness:
        table = self.table
        return box_pierce(
            self.residuals,
            lag_count,
            groups=table.segment_labels,
            regressors=table.columns.T,
            measured=table.target,
        )
