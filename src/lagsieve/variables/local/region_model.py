"""Fitted state of LocalSelector: the regions and a local fitter for each."""

import warnings

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.parallel import map_blocks
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.local.coverage import Coverage
from lagsieve.variables.local.neighborhoods import (
    FixedRadiusFitter,
    LocalEstimates,
    NearestNeighborFitter,
)
from lagsieve.variables.local.partition import Split, partition_rows
from lagsieve.variables.quadratic import CONSTANT_FACTOR, MAX_TERMS, fit_quadratic
from lagsieve.variables.sampling import sample_rows

#: Maximum number of rows for partitioning and for neighbor queries.
MAX_ROWS = 50_000
#: A table with more variables is screened, on SCREENING_ROWS rows, to MAX_CANDIDATES variables, or
#: to all significant ones if those are more.
MAX_CANDIDATES, SCREENING_ROWS = 32, 5000
POINTS_PER_BLOCK = 250


class RegionModel:
    """A partition of the input space, with a local fitter for each region."""

    def __init__(
        self, table: TrainingTable, bandwidths: Floats | None, penalty_constant: float | None
    ):
        self.penalty_constant = penalty_constant
        self.splits: list[tuple[Split, ...]]
        self.fitters: list[NearestNeighborFitter | FixedRadiusFitter]
        rows = sample_rows(len(table), MAX_ROWS)
        if bandwidths is None or not len(table.candidates):
            self._fit_regions(table, rows)
        else:
            self.splits, self.row_fractions = [()], [1.0]
            self.fitters = [
                FixedRadiusFitter(table.columns, table.target, bandwidths, table.candidates)
            ]
        used_variables = [split.variable for splits in self.splits for split in splits]
        used_variables += [variable for fitter in self.fitters for variable in fitter.variables]
        self.coverage = Coverage(table.columns, rows, np.unique(np.array(used_variables, int)))

    def assign_regions(self, points: Floats) -> Indices:
        regions = np.zeros(len(points), int)
        for region_index, splits in enumerate(self.splits):
            region_mask = np.ones(len(points), bool)
            for split in splits:
                region_mask &= (points[:, split.variable] > split.threshold) == split.is_upper
            regions[region_mask] = region_index
        return regions

    def estimate_points(self, points: Floats, n_jobs: int | None) -> LocalEstimates:
        """Return the local estimates at `points`, extrapolating linearly far outside the data."""
        query_points = points
        points = np.clip(points, self.coverage.lower_bounds, self.coverage.upper_bounds)
        regions = self.assign_regions(points)
        estimates = LocalEstimates.create_empty(points)
        tasks = []
        for region_index, fitter in enumerate(self.fitters):
            point_indices = np.flatnonzero(regions == region_index)
            tasks += [
                (fitter, point_indices[i:][:POINTS_PER_BLOCK])
                for i in range(0, len(point_indices), POINTS_PER_BLOCK)
            ]
        map_blocks(
            lambda task: task[0].estimate_points(points, task[1], self.penalty_constant, estimates),
            tasks,
            n_jobs,
        )
        estimates.value[:] += np.vecdot(estimates.slopes, query_points - points)
        return estimates

    def compute_switch_fractions(self, variable_count: int) -> Floats:
        """Return, by variable, the largest row fraction on the smaller side of its splits."""
        fractions_by_split: dict[tuple[int, float], list[float]] = {}
        for splits, fraction in zip(self.splits, self.row_fractions, strict=True):
            for split in splits:
                key = split.variable, split.threshold
                fractions_by_split.setdefault(key, [0.0, 0.0])[split.is_upper] += fraction
        switch_fractions = np.zeros(variable_count)
        for (variable, _), side_fractions in fractions_by_split.items():
            switch_fractions[variable] = max(switch_fractions[variable], min(side_fractions))
        return switch_fractions

    def _fit_regions(self, table: TrainingTable, rows: Indices) -> None:
        candidates = _screen_variables(table)
        columns, target = table.columns[np.ix_(candidates, rows)], table.target[rows]
        regions = partition_rows(columns, target)
        if any(len(region.model.terms) >= MAX_TERMS for region in regions):
            message = f"local selection stopped at its limit of {MAX_TERMS} terms in one region"
            warnings.warn(message, stacklevel=2)
        self.splits = [
            tuple(
                split._replace(variable=int(candidates[split.variable])) for split in region.splits
            )
            for region in regions
        ]
        self.row_fractions = [len(region.rows) / len(rows) for region in regions]
        self.fitters = [
            NearestNeighborFitter(region, columns, target, candidates) for region in regions
        ]


def _screen_variables(table: TrainingTable) -> Indices:
    """Return the first variables to enter a global quadratic model, significant or not."""
    if len(table.candidates) <= MAX_CANDIDATES:
        return table.candidates
    rows = sample_rows(len(table), SCREENING_ROWS)
    columns = table.columns[np.ix_(table.candidates, rows)]
    model = fit_quadratic(columns, table.target[rows], extra_term_count=MAX_CANDIDATES)
    entry_order = [
        j
        for j in dict.fromkeys([*model.terms.flat, *model.path_terms.flat])
        if j != CONSTANT_FACTOR
    ]
    variable_count = max(MAX_CANDIDATES, len(model.variables))
    return table.candidates[np.sort(np.array(entry_order[:variable_count], int))]
