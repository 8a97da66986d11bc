"""Information criteria of the form N log(RSS/N) + penalty."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import accumulate
from operator import or_

import numpy as np

from lagsieve.runtime.arrays import Indices
from lagsieve.terms.projection import Projection

TERM_PENALTY = 4.0  # about three bits: the code length of a continuation flag and a family
_FAMILY_COUNT_BITS = 16  # width of each family's term count in the packed integer


@dataclass(frozen=True)
class InformationCriterion:
    """The AIC, the BIC, or the extended BIC, which adds 2 log C(K, k) for the choice of terms."""

    name: str
    row_count: int
    candidate_count: int
    min_rss: float  # an RSS below this value is rounding error

    @classmethod
    def from_projection(cls, projection: Projection, name: str = "ebic") -> InformationCriterion:
        row_count = len(projection.span.regression)
        return cls(name, row_count, projection.candidate_count, projection.min_rss)

    def __call__(self, rss: float, term_count: int) -> float:
        return self.compute_log_loss(rss) + self.compute_penalty(term_count)

    def compute_log_loss(self, rss: float) -> float:
        """Return N log(RSS/N), with `rss` clipped below at `min_rss`."""
        return self.row_count * math.log(max(rss, self.min_rss) / self.row_count)

    def compute_penalty(self, term_count: int) -> float:
        """Return the complexity penalty of a model with `term_count` terms."""
        subset_penalty = (
            2 * compute_log_binomial(self.candidate_count, term_count)
            if self.name == "ebic"
            else 0.0
        )
        return (
            term_count * (2.0 if self.name == "aic" else math.log(self.row_count)) + subset_penalty
        )


class NestedBic:
    """The extended BIC with a hierarchical model prior.

    The prior selects m of the n variables, and then k_f of the K_f(m) terms of each family f that
    those variables can form.

        penalty = k (log N + 4) + 2 log C(n, m) + 2 sum_f log C(K_f(m), k_f)

    A term has a lower penalty if its degree is low or its variables are already in the model.
    """

    def __init__(self, projection: Projection) -> None:
        candidates = projection.span.regression.candidates
        self.bic = bic = InformationCriterion.from_projection(projection, "bic")
        self._variable_table = variable_table = candidates.variable_table
        self._variable_count = n = int(variable_table.max(initial=0))
        self._family_indices = family_indices = candidates.family_indices
        self.category_count = 2 * (int(family_indices.max(initial=0)) + 1)
        variable_counts = np.count_nonzero(np.diff(variable_table, axis=0, prepend=0), axis=0)
        candidate_counts = np.zeros((self.category_count // 2, min(len(variable_table), n) + 1))
        np.add.at(candidate_counts, (family_indices, variable_counts), projection.allowed_mask)

        @cache
        def compute_family_sizes(m: int) -> list[float]:
            """K_f(m), averaged over the sets of m variables."""
            probabilities = [
                math.comb(m, r) / math.comb(n, r) for r in range(candidate_counts.shape[1])
            ]
            return (candidate_counts @ probabilities + 1e-9).tolist()

        @cache
        def compute_penalty(term_count: int, m: int, packed_counts: int) -> float:
            log_model_count = compute_log_binomial(n, m)
            for family_size in compute_family_sizes(m):
                packed_counts, selected_count = divmod(packed_counts, 2**_FAMILY_COUNT_BITS)
                log_model_count += compute_log_binomial(family_size, selected_count)
            return bic.compute_penalty(term_count) + TERM_PENALTY * term_count + 2 * log_model_count

        # For fast scoring, a term set is encoded as two integers: a bit mask of its variables,
        # and one bit field per family that holds the term count.
        self._get_variable_mask = cache(
            lambda j: sum(1 << v for v in set(variable_table[:, j].tolist()) if v)
        )
        self._get_packed_count = cache(lambda j: 1 << _FAMILY_COUNT_BITS * int(family_indices[j]))
        self._compute_penalty = compute_penalty

    def __call__(self, rss: float, terms: Sequence[int]) -> float:
        variable_mask = reduce(or_, map(self._get_variable_mask, terms), 0)
        return self._compute_criterion(
            rss, len(terms), variable_mask, sum(map(self._get_packed_count, terms))
        )

    def evaluate_prefixes(self, rss: Sequence[float], terms: Sequence[int]) -> Iterator[float]:
        """Yield the criterion of `terms[:k]` with RSS `rss[k]`, for k = 0, 1, ..."""
        variable_masks = accumulate(map(self._get_variable_mask, terms), or_, initial=0)
        packed_counts = accumulate(map(self._get_packed_count, terms), initial=0)
        return map(
            self._compute_criterion,
            rss,
            range(len(rss)),
            variable_masks,
            packed_counts,
            strict=False,
        )

    def categorize_candidates(self, terms: Sequence[int]) -> Indices:
        """Label each candidate by its family and by whether it adds a variable to `terms`.

        These two properties determine the category of its penalty.
        """
        is_new = np.ones(self._variable_count + 1, bool)
        is_new[0] = is_new[self._variable_table.take(np.array(terms, np.int64), axis=1)] = False
        return 2 * self._family_indices + is_new.take(self._variable_table).any(axis=0)

    def _compute_criterion(
        self, rss: float, term_count: int, variable_mask: int, packed_counts: int
    ) -> float:
        log_loss = self.bic.compute_log_loss(rss)
        return log_loss + self._compute_penalty(
            term_count, variable_mask.bit_count(), packed_counts
        )


@lru_cache(maxsize=2**12)
def compute_log_binomial(total: float, count: float) -> float:
    """Return log C(total, count), with `count` clipped to `total // 2` for monotonicity."""
    count = min(count, total // 2)
    return math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
