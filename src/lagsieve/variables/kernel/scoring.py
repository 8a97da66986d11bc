"""Cross-validated error of variable subsets, and bandwidth selection."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lagsieve.diagnostics.correlation import autocorrelation
from lagsieve.diagnostics.lagged_products import MAX_TEST_LAGS
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.kernel.smoother import KernelRegression, KernelSmoother
from lagsieve.variables.sampling import sample_rows

#: Bandwidth (in standard deviations) by variable index, in order of entry.
Subset = dict[int, float]

#: Candidate bandwidths of the Student kernel. Infinity makes the fit linear in that variable.
BANDWIDTH_GRID = np.append(0.05 * 1.5 ** np.arange(-2, 11), np.inf)
LINEAR_INDEX, WIDE_INDEX, NARROW_INDEX = len(BANDWIDTH_GRID) - 1, 9, 7
#: Size of the tuning sample, on which bandwidths and candidate subsets are compared.
TUNING_ROWS = 500
SHORTLIST_SIZE = 3
#: Relative error reduction required to decrease a bandwidth, so that tuning does not fit noise.
MIN_TUNING_GAIN = 0.004
TUNING_PASSES = 3
#: Mean squared error, relative to the target variance, below which the fit is exact.
MIN_LOSS = 1e-15


@dataclass(eq=False)
class Scorer:
    """Computes and caches the residuals of subsets on a time-ordered `table`.

    Each row is predicted from the rows of `neighbors`, excluding those within `gap` samples of it
    (h-block cross-validation); `gap=-1` gives in-sample residuals. `fixed_bandwidths` has one value
    per variable, or is None if the bandwidths are tuned.
    """

    table: TrainingTable
    neighbors: TrainingTable
    smoother: KernelSmoother
    gap: int
    fixed_bandwidths: Floats | None
    n_jobs: int | None

    def __post_init__(self) -> None:
        self.bandwidth_grid = (BANDWIDTH_GRID * self.smoother.bandwidth_scale).tolist()
        # The published method uses in-sample errors, and compares on all rows.
        self.has_tuning_sample = len(self.table) > 2 * TUNING_ROWS and self.gap >= 0
        self._tuning_rows = (
            sample_rows(len(self.table), TUNING_ROWS) if self.has_tuning_sample else slice(None)
        )
        self._excluded_ranges = find_excluded_ranges(
            self.neighbors.times, self.table.times, self.gap
        )
        if (np.diff(self._excluded_ranges) == len(self.neighbors)).any():
            raise InputError(f"gap={self.gap} excludes all training rows for some rows: reduce gap")
        self.clear_cache()

    def clear_cache(self) -> None:
        self._residual_cache: dict[frozenset, Floats] = {}
        self._tuning_cache = {} if self.has_tuning_sample else self._residual_cache
        self._last_regression: tuple[list[int], KernelRegression] | None = None

    def subsample_rows(self, max_row_count: int) -> Self:
        """Return a scorer on a stratified sample of at most `max_row_count` rows."""
        return self.replace_table(subsample_table(self.table, max_row_count))

    def replace_table(self, table: TrainingTable) -> Self:
        return replace(self, table=table, neighbors=table)

    def compute_residuals_at(self, subset: Subset, rows: Indices | slice) -> Floats:
        return self._compute_batch_residuals([subset], subset, rows)[0]

    def precompute_residuals(self, subsets: Iterable[Subset], use_tuning_sample: bool) -> None:
        """Cache the residuals of `subsets`, batching those that differ only in linear variables.

        Such subsets have the same kernel weights, so one pass computes all of them.
        """
        cache, rows = (
            (self._tuning_cache, self._tuning_rows)
            if use_tuning_sample
            else (self._residual_cache, slice(None))
        )
        batches = defaultdict(list)
        for subset in subsets:
            if frozenset(subset.items()) not in cache:
                nonlinear_entries = frozenset(item for item in subset.items() if item[1] < np.inf)
                batches[nonlinear_entries].append(subset)
        for batch in batches.values():
            union = dict(item for subset in batch for item in subset.items())
            if len(union) ** 2 < sum(len(subset) ** 2 for subset in batch):
                keys = (frozenset(subset.items()) for subset in batch)
                cache.update(
                    zip(keys, self._compute_batch_residuals(batch, union, rows), strict=True)
                )

    def compute_residuals(self, subset: Subset) -> Floats:
        return self._get_cached_residuals(self._residual_cache, subset, slice(None))

    def compute_tuning_residuals(self, subset: Subset) -> Floats:
        """Return the residuals on the tuning sample, which for a short table is all rows."""
        return self._get_cached_residuals(self._tuning_cache, subset, self._tuning_rows)

    def compute_loss(self, subset: Subset) -> float:
        """Return the mean squared error as a fraction of the target variance."""
        return compute_mean_square(self.compute_residuals(subset))

    def compute_tuning_loss(self, subset: Subset) -> float:
        return compute_mean_square(self.compute_tuning_residuals(subset))

    def select_best_subset(self, subsets: list[Subset]) -> Subset:
        """Return the subset with the minimum tuning loss.

        With fixed bandwidths, the best SHORTLIST_SIZE subsets are compared on all rows.
        """
        self.precompute_residuals(subsets, use_tuning_sample=True)
        ranked_subsets = sorted(subsets, key=self.compute_tuning_loss)
        return (
            ranked_subsets[0]
            if self.fixed_bandwidths is None
            else min(ranked_subsets[:SHORTLIST_SIZE], key=self.compute_loss)
        )

    def extend_subset(self, subset: Subset, variables: list[int]) -> Subset:
        """Return `subset` with `variables` added, at the best of a few initial bandwidths."""
        if self.fixed_bandwidths is not None:
            return subset | {
                variable: float(self.fixed_bandwidths[variable]) for variable in variables
            }
        grid_indices = (
            (LINEAR_INDEX, WIDE_INDEX, NARROW_INDEX)
            if self.smoother.is_linear
            else (WIDE_INDEX, NARROW_INDEX)
        )
        candidates = (
            subset | dict.fromkeys(variables, self.bandwidth_grid[index]) for index in grid_indices
        )
        return min(candidates, key=self.compute_tuning_loss)

    def tune_bandwidths(self, subset: Subset, variables: list[int] | None = None) -> Subset:
        """Run one tuning pass: all finite bandwidths jointly, then each of `variables` alone."""
        if self.fixed_bandwidths is not None:
            return subset
        subset = self._search_bandwidth_grid(subset, [v for v in subset if subset[v] < np.inf])
        for variable in list(subset) if variables is None else variables:
            subset = self._search_bandwidth_grid(subset, [variable])
        return subset

    def fit_bandwidths(self, variables: Iterable[int]) -> Subset:
        """Tune bandwidths from scratch, so that they are independent of the search path."""
        variables = list(variables)
        subset = self.extend_subset({}, sorted(variables))
        for _ in range(TUNING_PASSES):
            subset = self.tune_bandwidths(subset)
        return {variable: subset[variable] for variable in variables}

    def _compute_batch_residuals(
        self, batch: list[Subset], union: Subset, rows: Indices | slice
    ) -> Floats:
        """Return the residuals (subsets x rows) of the `batch`, with the weights of `union`."""
        variables, cache_entry = sorted(union), self._last_regression
        if cache_entry is None or cache_entry[0] != variables:  # tuning reuses the same variables
            columns = self.neighbors.columns[variables]
            regression = KernelRegression(self.smoother, columns, self.neighbors.target)
            cache_entry = self._last_regression = variables, regression
        linear_variables = variables[: cache_entry[1].slope_count]
        slope_sets = [
            [k for k, v in enumerate(linear_variables) if v in subset] for subset in batch
        ]
        points = self.table.columns[variables][:, rows].T
        return self.table.target[rows] - cache_entry[1].predict_submodels(
            slope_sets, points, to_bandwidth_array(union), self._excluded_ranges[rows], self.n_jobs
        )

    def _get_cached_residuals(self, cache: dict, subset: Subset, rows: Indices | slice) -> Floats:
        key = frozenset(subset.items())
        if key not in cache:
            cache[key] = self.compute_residuals_at(subset, rows)
        return cache[key]

    def _search_bandwidth_grid(self, subset: Subset, variables: list[int]) -> Subset:
        """Step the bandwidths of `variables` along the grid while the tuning loss decreases."""
        initial_subset = subset
        for step, required_gain in ((-1, MIN_TUNING_GAIN), (1, 0.0)):
            while True:
                candidate = subset | {v: self._step_bandwidth(subset[v], step) for v in variables}
                candidate_loss = self.compute_tuning_loss(candidate)
                if candidate_loss >= (1 - required_gain) * self.compute_tuning_loss(subset):
                    break
                subset = candidate
            if subset != initial_subset:
                break
        return subset

    def _step_bandwidth(self, bandwidth: float, step: int) -> float:
        index = self.bandwidth_grid.index(bandwidth)
        if index == LINEAR_INDEX and step < 0:
            # larger bandwidths differ too little from a linear fit
            return self.bandwidth_grid[WIDE_INDEX + 1]
        return self.bandwidth_grid[min(max(index + step, 0), LINEAR_INDEX)]


def remove_variable(subset: Subset, variable: int) -> Subset:
    return {index: bandwidth for index, bandwidth in subset.items() if index != variable}


def list_removals(subset: Subset) -> list[Subset]:
    """Return each subset that results from removing one variable."""
    return [remove_variable(subset, variable) for variable in subset]


def take_rows(table: TrainingTable, rows: Indices) -> TrainingTable:
    return TrainingTable(table.columns.take(rows, axis=1), table.target[rows], table.times[rows])


def subsample_table(table: TrainingTable, max_row_count: int | None) -> TrainingTable:
    if max_row_count is None or len(table) <= max_row_count:
        return table
    return take_rows(table, sample_rows(len(table), max_row_count))


def find_excluded_ranges(training_times: Indices, times: Indices, gap: int) -> Indices:
    """Return the (start, stop) of the sorted `training_times` within `gap` of each of `times`."""
    return np.searchsorted(training_times, times[:, None] + [-gap, gap + 1])


def estimate_gap(table: TrainingTable) -> int:
    """Return the last lag before the target's autocorrelation falls below 0.2, up to rows / 20."""
    max_lag = min(len(table) // 20, MAX_TEST_LAGS)
    for lag_count in sorted({min(lag_count, max_lag) for lag_count in (8, 64, max_lag)} - {0}):
        decorrelated_mask = (
            autocorrelation(table.target, lag_count, groups=table.segment_labels).values < 0.2
        )
        if decorrelated_mask.any():
            return int(decorrelated_mask.argmax())
    return max_lag


def to_bandwidth_array(subset: Subset) -> Floats:
    return np.array([subset[variable] for variable in sorted(subset)], float)


def compute_mean_square(errors: Floats) -> float:
    return max(float(errors @ errors) / len(errors), MIN_LOSS)
