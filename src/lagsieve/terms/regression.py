"""The regression problem of a search: a target and candidate columns, evaluated in blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np

from lagsieve.data.record import Record
from lagsieve.model.kernels.factors import FactorTable, build_factor_table, fill_factors
from lagsieve.runtime.arrays import Floats, Indices, allocate_aligned
from lagsieve.runtime.jit import kernel
from lagsieve.runtime.parallel import map_blocks
from lagsieve.terms.candidates import Candidates, reindex_factors
from lagsieve.terms.products import correlate_products, fill_products

MAX_BLOCK_ROWS = 8_000  # a block is the unit of work of one thread
MAX_BLOCK_WORK = 2**30  # rows x candidates: keeps a kernel call short
MAX_BLOCK_VALUES = 2**22  # rows x factors
MAX_CACHED_VALUES = 2**25  # factors are cached between passes up to this many values
CHUNK_VALUES = 2**15  # columns are materialized in chunks that fit the CPU cache
DENSE_WORK_RATIO = 10  # cost of a pair of materialized columns, relative to one search candidate
MIN_THREADED_WORK = 2**24  # rows x candidates below which threading overhead dominates


@dataclass(frozen=True, eq=False)
class Regression:
    """Minimize |L(target - B theta)|^2, with B the candidates' columns on `rows` of `record`.

    The whitening operator L filters by 1/C(z), where `noise` holds the coefficients of C, and then
    multiplies by the square root of `weights`. The filter state is reset after each gap and at the
    start of each block.
    """

    record: Record
    candidates: Candidates
    rows: Indices
    target: Floats
    weights: Floats | None = None  # positive, with mean 1
    noise: tuple[float, ...] = ()
    n_jobs: int | None = 1
    _cache: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def restrict_terms(self, indices: Sequence[int] | Indices) -> Self:
        return replace(self, candidates=self.candidates.take_terms(indices), _cache={})

    def restrict_rows(self, row_slice: slice) -> Self:
        """Restrict the regression to `row_slice`, and its record to the required samples."""
        rows, weights = self.rows[row_slice], self.weights
        max_lag = max((v.lag for f in self.candidates.factors for v in f.variables), default=0)
        start, stop = rows[0] - max_lag, rows[-1] + 1
        experiment_offsets = np.unique(np.clip(self.record.experiment_offsets, start, stop)) - start
        values = self.record.values[:, start:stop]  # a view, copied when searched or pickled
        return replace(
            self,
            record=replace(
                self.record, values=values, experiment_offsets=experiment_offsets, weights=None
            ),
            rows=rows - start,
            target=self.target[row_slice],
            weights=None if weights is None else weights[row_slice] / weights[row_slice].mean(),
            _cache={},
        )

    @cached_property
    def blocks(self) -> list[slice]:
        """Row slices that depend only on the problem size, so sums do not depend on `n_jobs`."""
        max_block_length = min(
            MAX_BLOCK_ROWS,
            MAX_BLOCK_WORK // (len(self.candidates) + 1),
            MAX_BLOCK_VALUES // (len(self.candidates.factors) + 1),
        )
        block_count = (
            1
            if len(self) <= max_block_length
            else 2 * -(-len(self) // (2 * max(max_block_length, 64)))
        )
        block_length = 16 * -(-len(self) // (16 * block_count))  # a multiple of the SIMD width
        return [
            slice(*bounds) for bounds in pairwise([*range(0, len(self), block_length), len(self)])
        ]

    def map_over_blocks[Result](
        self, function: Callable[[slice], Result], is_dense: bool = False
    ) -> list[Result]:
        """Apply `function` to each block. `is_dense` means its cost is quadratic in the columns."""
        return map_blocks(function, self.blocks, self._choose_thread_count(is_dense))

    def sum_over_blocks(
        self, function: Callable[[slice], Floats], is_dense: bool = False
    ) -> Floats:
        """Sum `function` over the blocks, in a fixed order."""
        if len(self.blocks) == 1:
            return function(self.blocks[0])
        return sum_blocks(
            function, self.blocks, len(self.candidates), self._choose_thread_count(is_dense)
        )

    def compute_raw_columns(
        self, block: slice, indices: Sequence[int] | Indices | slice, extra_row_count: int = 0
    ) -> Floats:
        """Return unwhitened columns (terms x rows), and `extra_row_count` uninitialized rows."""
        table = self.candidates.table[indices]
        columns = np.empty((len(table) + extra_row_count, block.stop - block.start))
        if self._is_cacheable(block) or table.size >= len(self._factor_table):
            factors = self._get_factors(block)
        else:
            used_factors, table = reindex_factors(table)
            factors = self._evaluate_factors(self._factor_table[used_factors], block)
        fill_products(table, factors, columns)
        return columns

    def compute_columns(self, block: slice, indices: Sequence[int] | Indices | slice) -> Floats:
        """Return the whitened columns at `indices` on `block`, as terms x rows."""
        return self.whiten_columns(block, self.compute_raw_columns(block, indices))

    def split_columns(self, block: slice, column_count: int) -> Iterator[slice]:
        """Split `column_count` columns into slices of about `CHUNK_VALUES` elements."""
        chunk_size = max(CHUNK_VALUES // (block.stop - block.start), 16)
        return (slice(start, start + chunk_size) for start in range(0, column_count, chunk_size))

    def whiten_target(self, block: slice) -> Floats:
        return self.whiten_columns(block, self.target[None, block].copy())[0]

    def whiten_columns(self, block: slice, columns: Floats) -> Floats:
        """Apply L in place."""
        return self.apply_weights(block, self.filter_columns(block, columns))

    def filter_columns(self, block: slice, columns: Floats) -> Floats:
        if self.noise:
            _apply_inverse_filter(np.array(self.noise), self.time_indices[block], columns)
        return columns

    def apply_weights(self, block: slice, columns: Floats) -> Floats:
        if self.weights is not None:
            columns *= self._sqrt_weights[block]
        return columns

    def correlate_columns(self, block: slice, v: Floats) -> Floats:
        """Return (LB)'v as B'(L'v). The transposed filter is the time-reversed filter."""
        if self.weights is not None:
            v = v * self._sqrt_weights[block]
        if self.noise:
            reversed_vector = v[None, ::-1].copy()
            _apply_inverse_filter(
                np.array(self.noise), -self.time_indices[block][::-1], reversed_vector
            )
            v = reversed_vector[0, ::-1].copy()
        return correlate_products(self.candidates.product_plan, self._get_factors(block), v)

    def compute_squared_norms(self, block: slice) -> Floats:
        """Return the squared norm of each whitened column on `block`."""
        if self.noise:
            chunks = self.split_columns(block, len(self.candidates))
            return np.concatenate(
                [sum_squares(self.compute_columns(block, chunk)) for chunk in chunks]
            )
        factors = self._get_factors(block)
        weights = np.ones(block.stop - block.start) if self.weights is None else self.weights[block]
        squared_factors = np.square(factors, out=allocate_aligned(*factors.shape))
        return correlate_products(self.candidates.product_plan, squared_factors, weights)

    @cached_property
    def time_indices(self) -> Indices:
        """Time indices, which differ by 1 only for consecutive samples of one experiment."""
        return self.rows + self.record.find_experiment_indices(self.rows)

    @cached_property
    def log_weight_sum(self) -> float:
        """The sum of log weights. Subtract it to compare weighted and unweighted criteria."""
        return 0.0 if self.weights is None else float(np.log(self.weights).sum())

    def _choose_thread_count(self, is_dense: bool) -> int | None:
        candidate_count = len(self.candidates)
        row_work = 100 + (DENSE_WORK_RATIO * candidate_count**2 if is_dense else candidate_count)
        return self.n_jobs if len(self) * row_work >= MIN_THREADED_WORK else 1

    @cached_property
    def _sqrt_weights(self) -> Floats:
        assert self.weights is not None
        return np.sqrt(self.weights)

    @cached_property
    def _factor_table(self) -> FactorTable:
        return build_factor_table(self.candidates.factors, self.record.signals)

    @cached_property
    def _record_values(self) -> Floats:
        return np.ascontiguousarray(self.record.values)

    def _is_cacheable(self, block: slice) -> bool:
        return block.stop * (len(self._factor_table) + 1) <= MAX_CACHED_VALUES

    def _get_factors(self, block: slice) -> Floats:
        """Return the factor values on `block`, cached if they fit in `MAX_CACHED_VALUES`."""
        key = (block.start, block.stop)
        if (factors := self._cache.get(key)) is None:
            factors = self._evaluate_factors(self._factor_table, block)
            if self._is_cacheable(block):
                self._cache[key] = factors
        return factors

    def _evaluate_factors(self, table: FactorTable, block: slice) -> Floats:
        """Return a row of ones, followed by the factors of `table` on `block`."""
        factors = allocate_aligned(len(table) + 1, block.stop - block.start)
        factors[0] = factors[:, -8:] = 1.0  # the padding must be finite
        fill_factors(table, self._record_values, self.rows[block], factors[1:])
        return factors


def sum_blocks(
    function: Callable[[slice], Floats],
    blocks: Sequence[slice],
    result_size: int,
    n_jobs: int | None,
) -> Floats:
    """Sum `function` over `blocks` in order, in batches whose memory `result_size` bounds."""
    batch_size = max(MAX_BLOCK_VALUES // (result_size + 1), 4)
    batches = (blocks[start : start + batch_size] for start in range(0, len(blocks), batch_size))
    return reduce(
        add, (result for batch in batches for result in map_blocks(function, batch, n_jobs))
    )


def sum_squares(rows: Floats) -> Floats:
    """Return the sum of squares of each row."""
    return np.vecdot(rows, rows)


@kernel
def _apply_inverse_filter(c: Floats, time_indices: Indices, x: Floats) -> None:
    """Apply x[t] -= c1 x[t-1] + c2 x[t-2] + ... in place, eight rows at a time for pipelining."""
    for first_row in range(0, len(x), 8):
        for t in range(len(time_indices)):
            for lag in range(1, min(len(c), t) + 1):
                if time_indices[t] - time_indices[t - lag] == lag:
                    coefficient, lagged_index = c[lag - 1], np.uint64(t - lag)
                    for i in range(np.uint64(first_row), np.uint64(min(first_row + 8, len(x)))):
                        x[i, t] -= coefficient * x[i, lagged_index]
