"""An incremental QR factorization of the target and the candidates that a search visits."""

import math
from collections.abc import Callable

import numpy as np

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import vector_kernel
from lagsieve.terms.regression import Regression, sum_squares

MAX_VALUES = 2**30  # floats (8 GB): the memory limit of one search
MAX_DROPPED_VALUES = 2**25  # storage for dropped terms, which may be added again
NORM_TOLERANCE = 1e-14  # a vector of smaller relative norm is rounding error
COSINE_TOLERANCE = 1e-13  # cosines closer than this are equal up to rounding


class Span:
    """An orthonormal basis of the target and of the candidates admitted so far.

    Each candidate is represented by its `coordinates` in the basis and by `outside_squared_norms`,
    the squared norm of its orthogonal component. The target is the last column. These determine the
    RSS of any model of admitted terms, and of any model one move away, without reading the rows.
    Admitting a term takes one pass over the rows.

    The stored vectors are only approximately orthogonal. The triangular matrix `_orthonormalizer`
    maps them to the basis, which avoids a second pass to reorthogonalize and normalize each one.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.dimension = 0
        # Preallocate: pages are committed on first write, and reallocation fragments the heap.
        capacity = min(
            max(3 * MAX_DROPPED_VALUES // (2 * count_values_per_vector(regression)), 24), 96
        )
        self._vectors = {b.start: np.empty((capacity, b.stop - b.start)) for b in regression.blocks}
        self._coordinates = np.empty((capacity, len(regression.candidates) + 1))
        self._orthonormalizer = np.zeros((capacity, capacity))
        target = {block.start: regression.whiten_target(block) for block in regression.blocks}
        self.target_squared_norm = float(
            sum(block_target @ block_target for block_target in target.values())
        )
        with np.errstate(over="ignore"):
            self.squared_norms = np.append(
                regression.sum_over_blocks(regression.compute_squared_norms),
                self.target_squared_norm,
            )
        if not np.isfinite(self.squared_norms).all():
            raise InputError("the candidate terms overflow: rescale the signals")
        self.outside_squared_norms = self.squared_norms.copy()
        self.last_exact_squared_norms = self.squared_norms.copy()  # at the last direct computation
        self.admitted_mask = np.zeros(len(self.squared_norms), bool)
        self._extend_basis(-1, lambda block: target[block.start])
        if not self.dimension:  # the target is all zeros
            self._coordinates[0] = 0.0

    @property
    def coordinates(self) -> Floats:
        return self._coordinates[: self.dimension]

    def admit_candidate(self, j: int) -> None:
        """Add the orthogonal component of candidate `j` to the basis, in one pass."""
        check_memory(self.regression, self.dimension)
        if self.dimension == len(self._coordinates):
            self._coordinates = expand_capacity(self._coordinates)
            self._orthonormalizer = np.pad(
                self._orthonormalizer, (0, len(self._coordinates) - self.dimension)
            )
            for start, vectors in self._vectors.items():
                self._vectors[start] = expand_capacity(vectors)
        self._extend_basis(
            j, lambda block: self.regression.compute_columns(block, slice(j, j + 1))[0]
        )

    def _extend_basis(self, j: int, get_column: Callable[[slice], Floats]) -> None:
        """Orthogonalize column `j` by Gram-Schmidt, and append it to the basis.

        Reorthogonalization uses only the coordinates. This is accurate because the norm of an
        accepted vector is much larger than the rounding error of the first projection.
        """
        dimension = self.dimension
        coefficients = (
            self._coordinates[:dimension, j] @ self._orthonormalizer[:dimension, :dimension]
        )

        def project_block(block: slice) -> Floats:
            vectors = self._vectors[block.start][: dimension + 1]
            # `@` does not release the GIL for a result this small.
            new_vector = np.subtract(
                get_column(block), np.dot(coefficients, vectors[:dimension]), out=vectors[dimension]
            )
            return np.concatenate(
                [np.dot(vectors, new_vector), self.regression.correlate_columns(block, new_vector)]
            )

        sums = self.regression.sum_over_blocks(project_block)
        self.admitted_mask[j] = True
        min_squared_norm = (
            NORM_TOLERANCE**2 * self.squared_norms[j]
            if dimension < len(self.regression)
            else np.inf
        )
        state = (
            self._orthonormalizer,
            self._coordinates,
            self.outside_squared_norms,
            self.admitted_mask,
        )
        self.dimension += _append_vector(
            *state, sums, j % len(self.squared_norms), dimension, min_squared_norm
        )
        self.outside_squared_norms[j] = self.last_exact_squared_norms[j] = 0.0

    def recompute_outside_norms(self, indices: Indices) -> None:
        """Recompute `outside_squared_norms[indices]` from the rows, after cancellation."""
        coefficients = (
            self.coordinates[:, indices].T
            @ self._orthonormalizer[: self.dimension, : self.dimension]
        )

        def compute_block_norms(block: slice) -> Floats:
            squared_norms = np.empty(len(indices))
            for chunk in self.regression.split_columns(block, len(indices)):
                columns = self.regression.compute_columns(block, indices[chunk])
                columns -= coefficients[chunk] @ self._vectors[block.start][: self.dimension]
                squared_norms[chunk] = sum_squares(columns)
            return squared_norms

        self.outside_squared_norms[indices] = self.last_exact_squared_norms[indices] = (
            self.regression.sum_over_blocks(compute_block_norms)
        )

    def find_distinct_columns(self) -> Mask:
        """Return a mask that excludes zero columns and scalar multiples of another column.

        Of a group of multiples, the one of lowest degree is kept. Multiples are detected by equal
        absolute cosines with the target and, if there are ties, with a random vector.
        """
        distinct_mask = self.squared_norms[:-1] > 0
        nonzero_indices = np.flatnonzero(distinct_mask)
        norms = np.sqrt(self.squared_norms[nonzero_indices])
        cosines = np.abs(self._coordinates[0, nonzero_indices]) / norms
        if (np.diff(np.sort(cosines)) > COSINE_TOLERANCE).all():
            return distinct_mask

        def correlate_with_noise(block: slice) -> Floats:
            noise = np.random.default_rng(block.start).standard_normal(block.stop - block.start)
            return self.regression.correlate_columns(block, noise / np.sqrt(len(self.regression)))

        random_cosines = (
            np.abs(self.regression.sum_over_blocks(correlate_with_noise)[nonzero_indices]) / norms
        )
        groups = _label_ties(cosines) * len(nonzero_indices) + _label_ties(random_cosines)
        degree_order = np.argsort(
            self.regression.candidates.degrees[nonzero_indices], kind="stable"
        )
        first_indices = np.unique(groups[degree_order], return_index=True)[1]
        distinct_mask[:] = False
        distinct_mask[nonzero_indices[degree_order[first_indices]]] = True
        return distinct_mask


def count_values_per_vector(regression: Regression) -> int:
    """Return the number of floats that a search stores per basis vector."""
    return len(regression) + 2 * len(regression.candidates)


def check_memory(regression: Regression, n_terms: int) -> None:
    """Raise `InputError` if `n_terms` basis vectors need more than `MAX_VALUES` floats."""
    if n_terms > (max_term_count := MAX_VALUES // count_values_per_vector(regression)):
        raise InputError(
            f"with {len(regression):,} rows and {len(regression.candidates):,} candidates, the "
            f"limit is {max_term_count} terms ({MAX_VALUES // 2**27} GB): "
            "set max_terms, or use fewer rows"
        )


def expand_capacity(rows: Floats) -> Floats:
    """Return a copy of `rows` with 1.5 times the capacity. The new rows are uninitialized."""
    expanded_rows = np.empty((len(rows) * 3 // 2, rows.shape[1]))
    expanded_rows[: len(rows)] = rows
    return expanded_rows


@vector_kernel
def _append_vector(
    orthonormalizer: Floats,
    coordinates: Floats,
    outside_squared_norms: Floats,
    admitted_mask: Mask,
    sums: Floats,
    j: int,
    dimension: int,
    min_squared_norm: float,
) -> bool:
    """Append a vector if the squared norm of its orthogonal part exceeds `min_squared_norm`.

    `sums` holds its inner products with the previous vectors, with itself, and with each candidate.
    Return whether it was appended.
    """
    squared_norm = sums[dimension]
    row = coordinates[dimension]
    orthonormalizer_row = orthonormalizer[dimension]
    for c in range(len(row) - 1):
        row[c] = sums[dimension + 1 + c]
    for k in range(dimension):
        orthonormalizer_row[k] = 0.0
    for i in range(dimension):
        inner_product = 0.0
        for k in range(dimension):
            inner_product += orthonormalizer[i, k] * sums[k]
        for k in range(dimension):
            orthonormalizer_row[k] -= inner_product * orthonormalizer[i, k]
        for c in range(len(row) - 1):
            row[c] -= inner_product * coordinates[i, c]
        coordinates[i, j] += inner_product
        squared_norm -= inner_product * inner_product
    if not squared_norm > min_squared_norm:
        return False
    norm, orthonormalizer_row[dimension] = math.sqrt(squared_norm), 1.0
    for k in range(dimension + 1):
        orthonormalizer_row[k] /= norm
    for c in range(len(row)):
        row[c] = norm if c == j else 0.0 if admitted_mask[c] else row[c] / norm
        outside_squared_norms[c] -= row[c] * row[c]
    return True


def _label_ties(values: Floats) -> Indices:
    """Label `values` so that those within `COSINE_TOLERANCE` have the same label."""
    order = np.argsort(values)
    labels = np.zeros(len(values), np.int64)
    labels[order[1:]] = np.cumsum(np.diff(values[order]) > COSINE_TOLERANCE)
    return labels
