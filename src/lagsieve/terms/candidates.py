"""A memory-efficient sequence of terms, stored as a table of factor indices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Indices, Mask
from lagsieve.terms.products import ProductPlan, find_group_starts, pad_table, plan_products


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Sequence[Term]):
    """Term j is the product of the `factors` indexed by `table[j]`.

    Indices are 1-based and ascending. Rows are left-padded with 0, which denotes the constant 1.
    """

    factors: tuple[Factor, ...]
    table: Indices

    @classmethod
    def from_terms(cls, terms: Iterable[Term]) -> Candidates:
        """Encode `terms` as a table, indexing factors in order of first occurrence."""
        factor_indices: dict[Factor, int] = {}
        products = [
            sorted(
                [
                    factor_indices.setdefault(factor, len(factor_indices) + 1)
                    for factor in term.base_factors
                ]
            )
            for term in terms
        ]
        column_count = max([1, *map(len, products)])
        padded_rows = [[0] * (column_count - len(product)) + product for product in products]
        return cls(tuple(factor_indices), np.array(padded_rows, np.int64).reshape(-1, column_count))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, j: Any) -> Any:
        if isinstance(j, slice):
            return self.take_terms(np.arange(len(self))[j])
        factor_indices = self.table[j].tolist()
        return Term.from_factors(
            *(self.factors[factor_index - 1] for factor_index in factor_indices if factor_index)
        )

    def __iter__(self) -> Iterator[Term]:
        return (self[j] for j in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} candidate terms>"

    def __add__(self, other: Candidates) -> Candidates:
        factors = tuple(dict.fromkeys(self.factors + other.factors))
        factor_indices = {factor: factor_index for factor_index, factor in enumerate(factors, 1)}
        new_indices = np.array([0, *(factor_indices[factor] for factor in other.factors)])
        reindexed_table = new_indices[other.table]
        column_count = max(self.table.shape[1], other.table.shape[1])
        table = np.vstack(
            [pad_table(self.table, column_count), pad_table(np.sort(reindexed_table), column_count)]
        )
        return Candidates(factors, table).remove_duplicates()

    def remove_duplicates(self) -> Candidates:
        """Remove duplicate terms, keeping the first occurrence of each."""
        order = np.lexsort(self.table.T)
        return Candidates(
            self.factors, self.table[np.sort(order[find_group_starts(self.table[order])])]
        )

    def take_terms(self, indices: Sequence[int] | Indices) -> Candidates:
        """Return the terms at `indices`, without unused factors."""
        used_factors, table = reindex_factors(self.table[np.asarray(indices, np.int64)])
        return Candidates(tuple(self.factors[index] for index in used_factors.tolist()), table)

    def format_terms(self, indices: Iterable[int]) -> list[str]:
        return [str(self[j]) for j in indices]

    @cached_property
    def degrees(self) -> Indices:
        return np.count_nonzero(self.table, axis=1)

    @cached_property
    def linear_indices(self) -> Indices:
        """The indices of the constant and the linear terms."""
        return np.flatnonzero((self.degrees <= 1) & self._is_monomial)

    @cached_property
    def family_indices(self) -> Indices:
        """The family index of each term. Families group by degree and by monomial or not."""
        return np.unique(2 * self.degrees + self._is_monomial, return_inverse=True)[1]

    @cached_property
    def _is_monomial(self) -> Mask:
        is_linear_factor = np.array(
            [True, *(factor.shape is Shape.LINEAR for factor in self.factors)]
        )
        return np.asarray(is_linear_factor[self.table].all(axis=1))

    @cached_property
    def variable_table(self) -> Indices:
        """`table` transposed, with each factor replaced by the index of its variable."""
        variable_indices: dict[tuple, int] = {}
        variable_index_by_factor = [
            variable_indices.setdefault(f.variables, len(variable_indices) + 1)
            for f in self.factors
        ]
        return np.sort(np.array([0, *variable_index_by_factor])[self.table]).T.copy()

    @cached_property
    def product_plan(self) -> ProductPlan:
        return plan_products(self.table)


def reindex_factors(table: Indices) -> tuple[Indices, Indices]:
    """Return the indices of the factors in `table`, and `table` reindexed to those factors."""
    used_factors = np.union1d(0, table)
    return used_factors[1:] - 1, np.searchsorted(used_factors, table)
