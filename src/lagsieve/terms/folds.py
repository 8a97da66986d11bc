"""Gram matrices of contiguous folds: the sufficient statistics of the lasso and ridge fits."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.terms.regression import Regression, sum_blocks

MAX_CHUNK_ROWS = 1024  # maximum rows that are materialized at once
MAX_CHUNK_VALUES = 2**22  # maximum column elements that are materialized at once


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted second moments of the columns and the target over a set of rows."""

    gram: Floats
    target_products: Floats
    target_mean_square: float

    @classmethod
    def from_sums(cls, sums: Floats, row_count: int) -> Moments:
        """Normalize `sums`, a Gram matrix whose last row and column belong to the target."""
        return cls(sums[:-1, :-1] / row_count, sums[-1, :-1] / row_count, sums[-1, -1] / row_count)

    def compute_mse(self, coefficients: Floats) -> float:
        """Return the weighted mean squared error of `coefficients` on these rows."""
        support = np.flatnonzero(coefficients)
        linear_form = 2 * self.target_products - coefficients[support] @ self.gram[support]
        return self.target_mean_square - float(linear_form @ coefficients)


def compute_fold_moments(
    regression: Regression, fold_count: int
) -> tuple[Moments, list[tuple[Moments, Moments]]]:
    """Return the moments of all rows, and of each (training, held-out) pair.

    The folds are those of scikit-learn's `KFold(fold_count)`. `fold_count=0` gives no pairs.
    """
    row_count = len(regression)
    if not fold_count:
        return Moments.from_sums(_compute_gram_matrix(regression, 0, row_count), row_count), []
    fold_size, remainder = divmod(row_count, fold_count)
    fold_offsets = [fold * fold_size + min(fold, remainder) for fold in range(fold_count + 1)]
    fold_sums = [
        (_compute_gram_matrix(regression, start, stop), stop - start)
        for start, stop in pairwise(fold_offsets)
    ]
    total_sums, folds = reduce(add, (sums for sums, _ in fold_sums)), []
    while fold_sums:  # pop releases each matrix after use
        sums, fold_row_count = fold_sums.pop(0)
        folds.append(
            (
                Moments.from_sums(total_sums - sums, row_count - fold_row_count),
                Moments.from_sums(sums, fold_row_count),
            )
        )
    return Moments.from_sums(total_sums, row_count), folds


def _compute_gram_matrix(regression: Regression, start: int, stop: int) -> Floats:
    """Return the Gram matrix of the whitened columns and target on rows `start:stop`."""

    def compute_chunk_gram(chunk: slice) -> Floats:
        columns = regression.compute_columns(chunk, slice(None))
        columns = np.vstack([columns, regression.whiten_target(chunk)])
        return columns @ columns.T

    candidate_count = len(regression.candidates)
    chunk_length = min(
        MAX_CHUNK_VALUES // max(candidate_count, len(regression.candidates.factors)), MAX_CHUNK_ROWS
    )
    chunks = [
        slice(chunk_start, min(chunk_start + chunk_length, stop))
        for chunk_start in range(start, stop, chunk_length)
    ]
    return sum_blocks(compute_chunk_gram, chunks, candidate_count**2, regression.n_jobs)
