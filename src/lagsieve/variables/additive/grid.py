"""Linear binning of the rows on a grid per variable. Backfitting uses only the binned sums.

Each row's weight is divided between the two adjacent grid points. A component is piecewise linear
on its grid, so the binned sums give its sums over the rows exactly.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import inline_kernel, kernel
from lagsieve.runtime.parallel import map_blocks
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.sampling import sample_rows

#: Number of rows sampled to choose the grid points.
GRID_SAMPLE_ROWS = 4096
#: Minimum number of table elements per parallel block, to amortize the thread overhead.
ELEMENTS_PER_BLOCK = 400_000
#: Values closer than this many standard deviations are equal up to rounding.
MIN_GRID_SPACING = 1e-9

Positions = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class VariableGrid:
    """Grid of one variable, with the binned sums of the rows."""

    points: Floats
    positions: Positions  # a row at 2.25 lies a quarter of the way from point 2 to point 3
    counts: Floats  # sum of the binning weights at each point
    target_sums: Floats  # weighted sum of the target at each point

    def compute_joint_counts(self, second_grid: VariableGrid) -> Floats:
        """Return the sums of the products of the binning weights on this grid and `second_grid`."""
        joint_counts = np.zeros((len(self.points), len(second_grid.points)))
        _accumulate_joint_counts(self.positions, second_grid.positions, joint_counts)
        return joint_counts

    def add_curve(self, curve: Floats, values: Floats) -> None:
        """Add the curve's value at each row to `values`."""
        _add_curve(self.positions, np.ascontiguousarray(curve), values)


class BinnedTable:
    """Grids of the candidate variables of a table, with cached pairwise joint counts."""

    def __init__(self, table: TrainingTable, max_point_count: int, n_jobs: int | None):
        self.row_count, self.n_jobs = len(table), n_jobs
        self.total_sum_of_squares = float(table.target @ table.target)
        self.variables: list[int] = table.candidates.tolist()
        sample_indices = sample_rows(self.row_count, GRID_SAMPLE_ROWS)

        def build_grids(block: list[int]) -> list[VariableGrid]:
            return [
                _build_grid(table.columns[j], table.target, sample_indices, max_point_count)
                for j in block
            ]

        grid_blocks = map_blocks(build_grids, self._split_variables(), n_jobs)
        self.grids = dict(zip(self.variables, chain(*grid_blocks), strict=True))
        self._joint_count_cache: dict[tuple[int, int], Floats] = {}

    def get_joint_counts(self, first_variable: int, second_variable: int) -> Floats:
        if first_variable > second_variable:
            return self.get_joint_counts(second_variable, first_variable).T
        if (key := (first_variable, second_variable)) not in self._joint_count_cache:
            first_grid, second_grid = self.grids[first_variable], self.grids[second_variable]
            self._joint_count_cache[key] = first_grid.compute_joint_counts(second_grid)
        return self._joint_count_cache[key]

    def compute_all_joint_counts(self, variable: int) -> list[Floats]:
        """Return the joint counts of `variable` with each candidate, uncached to save memory."""

        def compute_block(block: list[int]) -> list[Floats]:
            return [
                self.grids[variable].compute_joint_counts(self.grids[candidate])
                for candidate in block
            ]

        return list(chain(*map_blocks(compute_block, self._split_variables(), self.n_jobs)))

    def _split_variables(self) -> list[list[int]]:
        block_size = -(-ELEMENTS_PER_BLOCK // self.row_count)
        return [
            self.variables[i : i + block_size] for i in range(0, len(self.variables), block_size)
        ]


def choose_grid_points(values: Floats, max_point_count: int) -> Floats:
    """Return grid points among `values`, with density proportional to the root of their density.

    Uniform spacing wastes points on a heavy tail, and quantiles put none in the tails.
    """
    values = np.sort(values)
    values = values[np.diff(values, prepend=-np.inf) > MIN_GRID_SPACING]
    if len(values) <= max_point_count:
        return values
    cumulative_length = np.append(0, np.cumsum(np.sqrt(np.diff(values))))
    fractional_indices = np.interp(
        np.linspace(0, cumulative_length[-1], max_point_count),
        cumulative_length,
        np.arange(len(values)),
    )
    # The offset 0.5001 makes the rounding of ties reproducible.
    return values[np.unique(np.floor(fractional_indices + 0.5001).astype(int))]


def _build_grid(
    column: Floats, target: Floats, sample_indices: Indices, max_point_count: int
) -> VariableGrid:
    points = choose_grid_points(
        np.append(column[sample_indices], [column.min(), column.max()]), max_point_count
    )
    positions = np.empty(len(column), np.float32)
    counts, target_sums = np.zeros((2, len(points)))
    _compute_positions(column, points, positions)
    _accumulate_rows(positions, target, counts, target_sums)
    return VariableGrid(points, positions, counts, target_sums)


@kernel
def _compute_positions(column: Floats, points: Floats, positions: Positions) -> None:
    """Fill `positions` with the fractional grid index of each value of `column`.

    Counting the points below a value is branch-free, and vectorizes over the rows.
    """
    for start in range(0, len(column), 1024):
        values, block_positions = column[start : start + 1024], positions[start : start + 1024]
        for i in range(len(values)):
            block_positions[i] = 0
        for point in points[1:-1]:
            for i in range(len(values)):
                block_positions[i] += np.float32(values[i] >= point)
        for i in range(len(values)):
            interval = np.uint32(block_positions[i])
            block_positions[i] += (values[i] - points[interval]) / (
                points[interval + 1] - points[interval]
            )


@kernel
def _accumulate_rows(
    positions: Positions, target: Floats, counts: Floats, target_sums: Floats
) -> None:
    for i in range(len(positions)):
        interval, fraction = _split_position(positions[i], len(counts))
        counts[interval] += 1 - fraction
        counts[interval + 1] += fraction
        target_sums[interval] += (1 - fraction) * target[i]
        target_sums[interval + 1] += fraction * target[i]


@kernel
def _accumulate_joint_counts(
    row_positions: Positions, column_positions: Positions, joint_counts: Floats
) -> None:
    for i in range(len(row_positions)):
        row, row_fraction = _split_position(row_positions[i], joint_counts.shape[0])
        column, column_fraction = _split_position(column_positions[i], joint_counts.shape[1])
        joint_counts[row, column] += (1 - row_fraction) * (1 - column_fraction)
        joint_counts[row, column + 1] += (1 - row_fraction) * column_fraction
        joint_counts[row + 1, column] += row_fraction * (1 - column_fraction)
        joint_counts[row + 1, column + 1] += row_fraction * column_fraction


@kernel
def _add_curve(positions: Positions, curve: Floats, values: Floats) -> None:
    for i in range(len(positions)):
        interval, fraction = _split_position(positions[i], len(curve))
        values[i] += (1 - fraction) * curve[interval] + fraction * curve[interval + 1]


@inline_kernel
def _split_position(position: float, point_count: int) -> tuple[np.uint32, float]:
    """Return the index of the grid interval of `position`, and the fraction within it."""
    interval = np.uint32(min(int(position), point_count - 2))
    return interval, np.float64(position) - interval
