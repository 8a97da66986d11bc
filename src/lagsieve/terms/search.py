"""Base classes and limits of the term searches."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import pandas as pd
from sklearn.base import BaseEstimator

from lagsieve.parameter_checks import check_count
from lagsieve.terms.candidates import Candidates
from lagsieve.terms.regression import Regression

MAX_NON_IMPROVING_STEPS = 5  # a path ends after this many steps without a new minimum


class Search(BaseEstimator, ABC):
    """Base class of searches. `fit` sets `support_`, the selected indices of `candidates_`."""

    support_: list[int]
    candidates_: Candidates
    noise_: tuple[float, ...]
    shrunken_: dict[int, float]  # coefficients that override the least-squares estimates

    def fit(self, regression: Regression) -> Self:
        self.candidates_, self.noise_, self.shrunken_ = regression.candidates, (), {}
        self.support_ = self._select_terms(regression)
        return self

    @abstractmethod
    def _select_terms(self, regression: Regression) -> list[int]:
        """Return the indices of the selected candidates of `regression`."""
        ...


class PathStep(NamedTuple):
    term: int  # -1 for the empty model
    rss: float
    criterion: float


class PathSearch(Search):
    """A search whose result is a sequence of nested models."""

    _steps: list[PathStep]

    @property
    def path_(self) -> pd.DataFrame:
        """One row per size from 0: the term that it adds, the RSS and the criterion."""
        path = pd.DataFrame(self._steps).rename_axis("size")
        return path.assign(term=["", *self.candidates_.format_terms(path["term"][1:])])


def compute_max_term_count(regression: Regression, max_terms: int | None) -> int:
    """Return the smaller of `max_terms` and half the row count.

    The criteria decrease without bound as the term count approaches the row count.
    """
    check_count("max_terms", max_terms, optional=True)
    return min(max(len(regression) // 2, 1), max_terms or len(regression))
