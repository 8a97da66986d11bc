"""The current model of a search, with operations to evaluate and apply adds, drops and swaps."""

import math
from collections.abc import Iterable

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import vector_kernel
from lagsieve.terms.incremental_qr import (
    MAX_DROPPED_VALUES,
    Span,
    count_values_per_vector,
    expand_capacity,
)
from lagsieve.terms.regression import Regression

CANCELLATION_TOLERANCE = 1e-10  # a squared norm reduced by this factor is recomputed
DEPENDENCE_TOLERANCE = 1e-22  # a squared norm reduced by this factor indicates linear dependence
EXACT_FIT_TOLERANCE = 1e-26  # an RSS below this fraction of the total is an exact fit
DEGREE_TIE_PENALTY = 1e-12  # relative penalty per degree, so ties select the lower degree
CALL_OVERHEAD = 100_000  # the Python overhead of a step, in multiply-adds


class Projection:
    """The span's coordinates, rotated so that the first k rows span the k `selected_terms`.

    The other rows hold the residuals of each column and of the target. All updates are Householder
    reflections or Givens rotations, so long move sequences remain numerically stable.
    """

    def __init__(self, regression: Regression) -> None:
        self.selected_terms: list[int] = []
        self.visited_terms: set[int] = set()
        self.operation_count = 0  # approximate cumulative multiply-adds
        span = self._initialize_span(regression)
        self.allowed_mask: Mask = span.find_distinct_columns()
        self.candidate_count = int(self.allowed_mask.sum())
        self.min_rss = max(EXACT_FIT_TOLERANCE * span.target_squared_norm, 1e-300)
        self._scratch = np.empty(len(span.squared_norms))
        self._min_squared_norms = DEPENDENCE_TOLERANCE * span.squared_norms[:-1]
        self._residual_squared_norms = np.empty(len(self._min_squared_norms))
        self._stale_indices = np.empty(len(self._min_squared_norms), np.int64)
        self._zero_coordinates = np.zeros((1, len(span.squared_norms)))
        self._zero_categories = np.zeros(len(self._min_squared_norms), np.int64)
        self._tie_weights = 1 - DEGREE_TIE_PENALTY * regression.candidates.degrees

    @property
    def rss(self) -> float:
        return max(self._inside_squared_norms.item(-1), self.min_rss)

    @property
    def model_coordinates(self) -> Floats:
        """The coordinates of every column in the orthonormalized basis of the selected terms."""
        return self._rotated_coordinates[: len(self.selected_terms)]

    def compute_residual_moments(self) -> tuple[Floats, Floats]:
        """Return each column's squared residual norm, and its inner product with the residual.

        The norm is infinite for a column that is excluded or linearly dependent on the model.
        """
        squared_norms = self._compute_squared_norms()
        eligible_mask = self.allowed_mask & (squared_norms > self._min_squared_norms)
        return np.where(eligible_mask, squared_norms, np.inf), self._residual_products[:-1]

    def find_best_addition(self) -> int | None:
        """Return the candidate that lowers the RSS most, or None if none lowers it."""
        j = self._find_best_additions(
            self._zero_coordinates, self.allowed_mask, self._zero_categories, 1
        )[0].item()
        return j if j >= 0 and self.rss > self.min_rss else None

    def evaluate_neighbors(
        self, categories: Indices, category_count: int
    ) -> tuple[Indices, Floats]:
        """Return the added term (-1 for none) and the RSS of the best models one move away.

        Row i drops `selected_terms[i]`, and the last row drops no term. Column c adds the best
        candidate whose entry in `categories` is c, and the last column adds no term.
        """
        term_count = len(self.selected_terms)
        dropped_coordinates = np.zeros((term_count + 1, len(self._inside_squared_norms)))
        np.matmul(
            self._compute_duals(), self.model_coordinates, out=dropped_coordinates[:term_count]
        )
        unselected_mask = self.allowed_mask.copy()
        unselected_mask[self.selected_terms] = False
        added_terms, rss_reductions = self._find_best_additions(
            dropped_coordinates, unselected_mask, categories, category_count + 1
        )
        candidate_count = len(unselected_mask)
        self.operation_count += 2 * CALL_OVERHEAD + term_count * (term_count + 16) * candidate_count
        rss_after_drop = self._inside_squared_norms[-1] + dropped_coordinates[:, -1:] ** 2
        return added_terms, rss_after_drop - rss_reductions

    def compute_ranking(self) -> tuple[list[int], list[float]]:
        """Return the selected terms in `rank_terms` order, and the RSS of each prefix."""
        indices, rss = rank_terms(
            self._compute_duals(),
            self.model_coordinates[:, -1].copy(),
            self._inside_squared_norms[-1],
        )
        self.operation_count += CALL_OVERHEAD + len(indices) ** 3
        return [self.selected_terms[index] for index in indices], rss

    def add_term(self, j: int) -> bool:
        """Add candidate `j`. Return False, without adding it, if it is linearly dependent."""
        if not self.span.admitted_mask[j]:
            self._rebuild_span_if_full()
            self._admit_candidate(j)
        span, term_count = self.span, len(self.selected_terms)
        if self._inside_squared_norms[j] <= self._min_squared_norms[j]:
            return False
        _apply_householder_reflection(
            self._rotated_coordinates[term_count : span.dimension],
            j,
            self._scratch,
            self._inside_squared_norms,
            self._residual_products,
        )
        self.selected_terms.append(j)
        column_count = len(self._inside_squared_norms)
        self.operation_count += CALL_OVERHEAD + 6 * (span.dimension - term_count) * column_count
        return True

    def drop_term(self, j: int) -> None:
        """Remove candidate `j` from `selected_terms`, using Givens rotations."""
        index = self.selected_terms.index(j)
        del self.selected_terms[index]
        subsequent_terms = np.array(self.selected_terms[index:], np.int64)
        _apply_givens_rotations(
            self._rotated_coordinates[index : len(self.selected_terms) + 1],
            subsequent_terms,
            self._inside_squared_norms,
            self._residual_products,
        )
        column_count = len(self._inside_squared_norms)
        self.operation_count += CALL_OVERHEAD // 4 + 4 * len(subsequent_terms) * column_count

    def set_terms(self, terms: Iterable[int]) -> None:
        """Drop and add terms so that the model has `terms`, except linearly dependent ones."""
        requested_terms = dict.fromkeys(terms)
        for j in [j for j in reversed(self.selected_terms) if j not in requested_terms]:
            self.drop_term(j)
        current_terms = set(self.selected_terms)
        for j in requested_terms:
            if j not in current_terms:
                self.add_term(j)

    def _initialize_span(self, regression: Regression) -> Span:
        self.span = span = Span(regression)
        self._rotated_coordinates = np.empty((24, len(span.squared_norms)))
        self._rotated_coordinates[: span.dimension] = span.coordinates
        self._inside_squared_norms = (span.coordinates**2).sum(axis=0)  # of residualized columns
        self._residual_products = span.coordinates[:, -1] @ span.coordinates  # with the residual
        return span

    def _rebuild_span_if_full(self) -> None:
        """Rebuild the span from `selected_terms` if the dropped terms exceed their memory limit."""
        regression, terms = self.span.regression, list(self.selected_terms)
        dropped_count = self.span.dimension - len(terms) - 1
        if dropped_count > max(
            len(terms) // 2, 8, MAX_DROPPED_VALUES // count_values_per_vector(regression)
        ):
            del self.span, self._rotated_coordinates, self.selected_terms[:]
            self._initialize_span(regression)
            self.set_terms(terms)

    def _admit_candidate(self, j: int) -> None:
        """Extend the span with candidate `j`.

        The new direction is orthogonal to the model and the target, so it needs no rotation.
        """
        span, previous_dimension = self.span, self.span.dimension
        span.admit_candidate(j)
        self.visited_terms.add(j)
        self.operation_count += CALL_OVERHEAD + len(span.regression) * (
            len(self._inside_squared_norms) + 8 * previous_dimension
        )
        if span.dimension > previous_dimension:
            if previous_dimension == len(self._rotated_coordinates):
                self._rotated_coordinates = expand_capacity(self._rotated_coordinates)
            row = span.coordinates[previous_dimension]
            self._rotated_coordinates[previous_dimension] = row
            self._inside_squared_norms += row * row

    def _find_best_additions(
        self,
        dropped_coordinates: Floats,
        allowed_mask: Mask,
        categories: Indices,
        category_count: int,
    ) -> tuple[Indices, Floats]:
        """Return the best candidate and its RSS reduction for each drop and category."""
        added_terms = np.empty((len(dropped_coordinates), category_count), np.int64)
        rss_reductions = np.zeros((len(dropped_coordinates), category_count))
        column_data = (
            self._compute_squared_norms(),
            self._residual_products,
            self._min_squared_norms,
            allowed_mask,
            self._tie_weights,
            categories,
        )
        _fill_best_additions(dropped_coordinates, *column_data, added_terms, rss_reductions)
        return added_terms, rss_reductions

    def _compute_squared_norms(self) -> Floats:
        """Return each candidate's squared residual norm, in a buffer that the next call reuses."""
        span, squared_norms = self.span, self._residual_squared_norms
        norm_arrays = (
            self._inside_squared_norms,
            span.outside_squared_norms,
            span.last_exact_squared_norms,
            self._min_squared_norms,
            self.allowed_mask,
        )
        if stale_count := _sum_squared_norms(*norm_arrays, squared_norms, self._stale_indices):
            stale_indices = self._stale_indices[:stale_count]
            span.recompute_outside_norms(stale_indices)
            self.operation_count += stale_count * len(span.regression) * (span.dimension + 16)
            _sum_squared_norms(*norm_arrays, squared_norms, self._stale_indices)
        return squared_norms

    def _compute_duals(self) -> Floats:
        """Return a matrix whose row i is the unit direction removed by dropping term i."""
        term_count = len(self.selected_terms)
        duals = np.zeros((term_count, term_count))
        _compute_normalized_inverse(self.model_coordinates.take(self.selected_terms, axis=1), duals)
        return duals


def rank_terms(duals: Floats, target: Floats, rss: float) -> tuple[list[int], list[float]]:
    """Return the term indices in reverse order of backward elimination, and each prefix's RSS.

    In orthonormal model coordinates, `duals[i]` is orthogonal to every term except term i. `duals`
    is overwritten. The RSS list starts with the empty model.
    """
    order, rss_increases = np.arange(len(duals)), np.zeros(len(duals))
    _compute_elimination_order(duals, target, order, rss_increases)
    return order[::-1].tolist(), [*(rss + rss_increases.cumsum())[::-1].tolist(), float(rss)]


@vector_kernel
def _apply_householder_reflection(
    rows: Floats, j: int, inner_products: Floats, squared_norms: Floats, products: Floats
) -> None:
    """Reflect column `j` onto row 0; recompute `squared_norms` and `products` from the rest."""
    row_count, column_count = rows.shape
    norm = 0.0
    for p in range(row_count):
        norm += rows[p, j] ** 2
    norm = math.copysign(math.sqrt(norm), rows[0, j])
    reflector_head = rows[0, j] + norm
    scale = 1.0 / (norm * reflector_head)
    for c in range(column_count):
        inner_products[c] = scale * reflector_head * rows[0, c]
        squared_norms[c] = products[c] = 0.0
    for p in range(1, row_count):
        v = scale * rows[p, j]
        for c in range(column_count):
            inner_products[c] += v * rows[p, c]
    for c in range(column_count):
        rows[0, c] -= reflector_head * inner_products[c]
    for p in range(1, row_count):
        v = rows[p, j]
        residual = rows[p, column_count - 1] - v * inner_products[column_count - 1]
        for c in range(column_count):
            remainder = rows[p, c] - v * inner_products[c]
            rows[p, c] = remainder
            squared_norms[c] += remainder * remainder
            products[c] += remainder * residual
        rows[p, j] = 0.0


@vector_kernel
def _apply_givens_rotations(
    rows: Floats, subsequent_terms: Indices, squared_norms: Floats, products: Floats
) -> None:
    """Restore the triangular form of `subsequent_terms`; move the last row to the residual."""
    last_row, column_count = len(subsequent_terms), rows.shape[1]
    for p in range(last_row):
        a, b = rows[p, subsequent_terms[p]], rows[p + 1, subsequent_terms[p]]
        radius = math.sqrt(a * a + b * b)
        cos, sin = a / radius, b / radius
        upper_row, lower_row = rows[p], rows[p + 1]
        for c in range(column_count):
            upper_row[c], lower_row[c] = (
                cos * upper_row[c] + sin * lower_row[c],
                cos * lower_row[c] - sin * upper_row[c],
            )
        lower_row[subsequent_terms[p]] = 0.0
    residual = rows[last_row, column_count - 1]
    for c in range(column_count):
        squared_norms[c] += rows[last_row, c] ** 2
        products[c] += rows[last_row, c] * residual


@vector_kernel
def _compute_normalized_inverse(triangle: Floats, out: Floats) -> None:
    """Write the inverse of the upper triangular `triangle` to `out`, with unit-norm rows."""
    term_count = len(out)
    for i in range(term_count):
        out[i, i] = 1.0
        norm = 0.0
        for p in range(i, term_count):
            out[i, p] = value = out[i, p] / triangle[p, p]
            norm += value * value
            for c in range(np.uint64(p + 1), np.uint64(term_count)):
                out[i, c] -= value * triangle[p, c]
        for c in range(term_count):
            out[i, c] /= math.sqrt(norm)


@vector_kernel
def _compute_elimination_order(
    duals: Floats, target: Floats, order: Indices, rss_increases: Floats
) -> None:
    """Write the backward elimination order to `order`, and each drop's `rss_increases`."""
    term_count, column_count = duals.shape
    for step in range(term_count):
        best_index, rss_increases[step], best_squared_norm = step, np.inf, 1.0
        for index in range(step, term_count):
            i, target_product, squared_norm = order[index], 0.0, 0.0
            for c in range(column_count):
                target_product += duals[i, c] * target[c]
                squared_norm += duals[i, c] ** 2
            if target_product * target_product / squared_norm < rss_increases[step]:
                best_index = index
                rss_increases[step] = target_product * target_product / squared_norm
                best_squared_norm = squared_norm
        order[step], order[best_index] = order[best_index], order[step]
        dropped_dual = duals[order[step]]
        for index in range(step + 1, term_count):
            dual, inner_product = duals[order[index]], 0.0
            for c in range(column_count):
                inner_product += dual[c] * dropped_dual[c]
            for c in range(column_count):
                dual[c] -= inner_product / best_squared_norm * dropped_dual[c]


@vector_kernel
def _sum_squared_norms(
    inside_squared_norms: Floats,
    outside_squared_norms: Floats,
    last_exact_squared_norms: Floats,
    min_squared_norms: Floats,
    allowed_mask: Mask,
    squared_norms: Floats,
    stale_indices: Indices,
) -> int:
    """Fill `squared_norms`, list those with cancellation in `stale_indices`, and count them."""
    stale_count = 0
    for j in range(len(squared_norms)):
        squared_norms[j] = inside_squared_norms[j] + outside_squared_norms[j]
        if (
            squared_norms[j] < CANCELLATION_TOLERANCE * last_exact_squared_norms[j]
            and allowed_mask[j]
            and last_exact_squared_norms[j] > min_squared_norms[j]
        ):
            stale_indices[stale_count] = j
            stale_count += 1
    return stale_count


@vector_kernel
def _fill_best_additions(
    dropped_coordinates: Floats,
    squared_norms: Floats,
    products: Floats,
    min_squared_norms: Floats,
    allowed_mask: Mask,
    tie_weights: Floats,
    categories: Indices,
    added_terms: Indices,
    rss_reductions: Floats,
) -> None:
    """Fill `added_terms` and `rss_reductions` with the best candidate per drop and category.

    `dropped_coordinates[i]` holds each column's coordinate in the direction removed by drop i.
    """
    for i in range(len(dropped_coordinates)):
        target_coordinate = dropped_coordinates[i, -1]
        for column in range(added_terms.shape[1]):
            added_terms[i, column] = -1
        for j in range(len(squared_norms)):
            category = np.uint64(categories[j])
            squared_norm = squared_norms[j] + dropped_coordinates[i, j] ** 2
            squared_product = (
                tie_weights[j] * (products[j] + dropped_coordinates[i, j] * target_coordinate) ** 2
            )
            if (
                squared_product > rss_reductions[i, category] * squared_norm
                and squared_norm > min_squared_norms[j]
                and allowed_mask[j]
            ):
                added_terms[i, category] = j
                rss_reductions[i, category] = squared_product / squared_norm
