"""Bases: families of candidate terms, which can be combined with `+`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain, combinations_with_replacement
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from lagsieve.data.record import Record
from lagsieve.errors import InputError, Option
from lagsieve.model.term import Factor, Term
from lagsieve.model.term_parser import parse_terms
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Indices
from lagsieve.terms.candidates import Candidates

MAX_CANDIDATES = 2_000_000  # terms per basis; bounds the memory and time of a search
MAX_DEGREE = 20


class Basis(BaseEstimator, ABC):
    """Base class of term generators. `fit` stores the terms in `candidates_`."""

    candidates_: Candidates

    def fit(self, record: Record, variables: Sequence[Factor], rows: Indices) -> Self:
        """Build `candidates_` from `variables`, which must be linear factors.

        Knots and centers are computed from the values of `variables` on `rows` of `record`.
        """
        self.candidates_ = self._build_candidates(record, tuple(variables), rows)
        return self

    def __add__(self, other: Basis) -> Sum:
        return Sum(self, other) if isinstance(other, Basis) else NotImplemented

    @abstractmethod
    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        """Return the candidate terms of `variables`, with any knots computed on `rows`."""
        ...


class Sum(Basis):
    """The union of the terms of two bases, constructed by `left + right`."""

    def __init__(self, left: Basis, right: Basis) -> None:
        self.left = left
        self.right = right

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.left!r} + {self.right!r}"

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        left_candidates, right_candidates = (
            basis._build_candidates(record, variables, rows) for basis in (self.left, self.right)
        )
        return left_candidates + right_candidates


class Terms(Basis):
    """An explicit list of candidate terms.

    Parameters
    ----------
    terms : sequence of str
        Terms in the format of `terms_`, such as "u[t-2]*y[t-1]". Each specifies its own lags and
        centers.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> basis = ls.Terms(["y[t-1]", "u[t-2]^2", "u[t-1]*y[t-2]"])
    >>> model = ls.NARX(basis=basis, search=ls.Forward()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    """

    def __init__(self, terms: Sequence[Term | str]) -> None:
        self.terms = terms

    def __sklearn_clone__(self) -> Terms:
        return Terms(copy.copy(self.terms))  # terms are frozen, and slow to copy deeply

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        return Candidates.from_terms(
            parse_terms(self.terms, record.inputs, record.outputs)
        ).remove_duplicates()


class Polynomial(Basis):
    """The constant and every product of up to `degree` variables.

    Parameters
    ----------
    degree : int, default=2
        The maximum number of factors in a term. n lagged variables give C(n + degree, degree)
        terms.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(2, 2, ls.Polynomial(2), ls.Forward()).fit(u, y)
    >>> len(model.basis_.candidates_)
    15
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    """

    def __init__(self, degree: int = 2) -> None:
        self.degree = degree

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        check_count("degree", self.degree, maximum=MAX_DEGREE)
        candidate_count = math.comb(len(variables) + self.degree, self.degree)
        check_candidate_count(
            candidate_count, f"degree {self.degree} in {len(variables)} lagged variables"
        )
        products = combinations_with_replacement(range(len(variables) + 1), self.degree)
        table = np.fromiter(chain.from_iterable(products), np.int64, candidate_count * self.degree)
        return Candidates(variables, table.reshape(candidate_count, self.degree))


def check_candidate_count(candidate_count: int, cause: str) -> None:
    """Raise `InputError`, naming `cause`, if `candidate_count` exceeds `MAX_CANDIDATES`."""
    if candidate_count > MAX_CANDIDATES:
        raise InputError(
            f"{cause} gives {candidate_count:,} candidate terms, "
            f"and the limit is {MAX_CANDIDATES:,}: "
            "use fewer lags or a smaller basis, or reduce the variable count with ",
            Option("screen", ...),
        )
