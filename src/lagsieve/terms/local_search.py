"""The local search of `Exchange`: forward selection, elimination, swaps and restarts."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lagsieve.terms.criteria import NestedBic
from lagsieve.terms.forward import run_forward_selection
from lagsieve.terms.projection import Projection
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import MAX_NON_IMPROVING_STEPS

MAX_LINEAR_TERMS = 100  # the linear start is skipped above this count
MOVES_PER_CATEGORY = 3  # moves scored per category, in ascending order of RSS
MIN_IMPROVEMENT = 1e-6  # a smaller decrease of the criterion is rounding error


class ScoredTerms(NamedTuple):
    """A term set with its criterion and RSS. Instances sort by criterion."""

    criterion: float
    terms: tuple[int, ...]
    rss: float


class LocalSearch:
    """Minimizes the nested BIC over sets of at most `max_term_count` terms."""

    def __init__(self, regression: Regression, max_term_count: int) -> None:
        self.projection = Projection(regression)
        self.criterion = NestedBic(self.projection)
        self.max_term_count = max_term_count
        self.best_result = self._score_current_terms()

    def search_from_terms(
        self, initial_terms: Iterable[int], budget: float, max_forward_terms: int | None = None
    ) -> None:
        """Run forward selection from `initial_terms`, backward elimination, and exchanges.

        `max_forward_terms` limits the model size during forward selection, and `budget` limits the
        multiply-adds of the exchanges. Update `best_result` if the result improves on it.
        """
        projection = self.projection
        projection.set_terms([j for j in initial_terms if projection.allowed_mask[j]])
        max_term_count = max_forward_terms or self.max_term_count + MAX_NON_IMPROVING_STEPS
        projection.set_terms(
            min(self._run_forward_selection(max_term_count), self._run_backward_elimination()).terms
        )
        result = self._exchange_terms(projection.operation_count + budget)
        if result.criterion < self.best_result.criterion - MIN_IMPROVEMENT:
            self.best_result = result

    def search_from_linear_terms(self, budget: float) -> None:
        """Search from all linear terms, to find lags that are significant only jointly."""
        regression = self.projection.span.regression
        linear_indices = regression.candidates.linear_indices
        if len(linear_indices) <= min(len(regression) // 2, MAX_LINEAR_TERMS):
            self.search_from_terms(linear_indices.tolist(), budget)

    def restart_with_exclusions(self, budget: float) -> None:
        """Restart with each term of `best_result` excluded in turn.

        Stop when no exclusion improves the result, or after `budget` multiply-adds.
        """
        projection = self.projection
        work_limit, tried_terms = projection.operation_count + budget, set[int]()
        while projection.operation_count < work_limit and (
            untried_terms := set(self.best_result.terms) - tried_terms
        ):
            previous_best = self.best_result
            excluded_term = next(j for j in previous_best.terms if j in untried_terms)
            tried_terms.add(excluded_term)
            projection.allowed_mask[excluded_term] = False
            # Limit growth: on a long record, hundreds of terms could replace one true term.
            max_forward_terms = len(previous_best.terms) + 2 * MAX_NON_IMPROVING_STEPS
            for initial_terms in (previous_best.terms, ()):
                if self.best_result is previous_best and projection.operation_count < work_limit:
                    self.search_from_terms(
                        initial_terms, work_limit - projection.operation_count, max_forward_terms
                    )
            projection.allowed_mask[excluded_term] = True
            if self.best_result is not previous_best:
                self.search_from_terms(
                    self.best_result.terms, work_limit - projection.operation_count
                )
                tried_terms.clear()

    def _compute_score(self) -> float:
        rss, selected_terms = self.projection.rss, self.projection.selected_terms
        return (
            self.criterion(rss, selected_terms)
            if len(selected_terms) <= self.max_term_count
            else math.inf
        )

    def _score_current_terms(self) -> ScoredTerms:
        return ScoredTerms(
            self._compute_score(), tuple(self.projection.selected_terms), self.projection.rss
        )

    def _run_forward_selection(self, max_forward_terms: int) -> ScoredTerms:
        """Return the best model on the forward path. `projection` stays at the path's end."""
        terms, steps = run_forward_selection(
            self.projection, max_forward_terms, self._compute_score
        )
        best_step = min(steps, key=lambda step: step.criterion)
        return ScoredTerms(best_step.criterion, tuple(terms), best_step.rss)

    def _run_backward_elimination(self) -> ScoredTerms:
        """Return the model of minimum criterion on the backward elimination path."""
        terms, rss = self.projection.compute_ranking()
        criterion_values = list(
            self.criterion.evaluate_prefixes(rss[: self.max_term_count + 1], terms)
        )
        term_count = criterion_values.index(min(criterion_values))
        return ScoredTerms(criterion_values[term_count], tuple(terms[:term_count]), rss[term_count])

    def _exchange_terms(self, work_limit: float) -> ScoredTerms:
        """Apply the best add, drop or swap until none improves or `work_limit` is reached."""
        current_result = self._score_current_terms()
        while self.projection.operation_count < work_limit:
            predicted_criterion, terms = min(
                self._generate_moves(), default=(current_result.criterion, ())
            )
            if predicted_criterion >= current_result.criterion - MIN_IMPROVEMENT:
                break
            self.projection.set_terms(terms)
            new_result = self._score_current_terms()
            if (new_result).criterion >= current_result.criterion - MIN_IMPROVEMENT:
                break
            current_result = new_result
        return current_result

    def _generate_moves(self) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Yield (predicted criterion, terms) for the adds, drops and swaps of lowest RSS."""
        criterion, terms = self.criterion, tuple(self.projection.selected_terms)
        added_terms, rss = self.projection.evaluate_neighbors(
            criterion.categorize_candidates(terms), criterion.category_count
        )
        rows = rss[:-1].argsort(axis=0)[:MOVES_PER_CATEGORY].tolist()
        if len(terms) < self.max_term_count:
            rows.append([len(terms)] * criterion.category_count)
        for row in rows:
            for category, i in enumerate(row):
                j = added_terms.item(i, category)
                if (j) >= 0 or category == criterion.category_count:
                    new_terms = terms[:i] + terms[i + 1 :] + (j,) * (j >= 0)
                    yield criterion(rss.item(i, category), new_terms), new_terms
