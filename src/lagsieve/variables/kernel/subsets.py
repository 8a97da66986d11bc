"""Best-subset searches for a given size, at fixed bandwidths."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations, islice
from math import comb

import numpy as np

from lagsieve.runtime.progress import log_progress
from lagsieve.variables.kernel.scoring import Subset, compute_mean_square
from lagsieve.variables.kernel.stepwise import StepwiseSearch

FIRST_BATCH_ROWS = 16


def run_exact_search(
    search: StepwiseSearch, incumbent: Subset, max_subset_count: int
) -> tuple[Subset, bool]:
    """Return the subset with the minimum error, and whether `max_subset_count` covered them all.

    The partial sum of squared errors never decreases, so a subset is abandoned once it reaches the
    incumbent's. Rows far from the mean come first, because a poor subset has its largest errors
    there.
    """
    scorer, size = search.scorer, len(search.list_removable(incumbent))
    rows = np.argsort(-np.abs(scorer.table.target), kind="stable")
    batches = np.split(rows, FIRST_BATCH_ROWS * 3 ** np.arange(12))
    best_rss = float(np.sum(scorer.compute_residuals(incumbent) ** 2))
    free_variables = search.list_removable(incumbent) + search.list_unselected(incumbent)
    log_progress(f"searching {min(comb(len(free_variables), size), max_subset_count):,} subsets")
    for variables in islice(combinations(free_variables, size), max_subset_count):
        subset, rss = scorer.extend_subset({}, [*search.forced_variables, *variables]), 0.0
        for batch in filter(len, batches):
            rss += np.sum(scorer.compute_residuals_at(subset, batch) ** 2)
            if rss >= best_rss:
                break
        else:
            incumbent, best_rss = subset, rss
    return incumbent, comb(len(free_variables), size) <= max_subset_count


class _BudgetExhaustedError(Exception):
    pass


class BranchAndBound:
    """The branch-and-bound search of Bai et al.

    It prunes a group of variables whose joint error is not below the incumbent's. That bound is
    valid only if adding a variable never increases the error.

    A node consists of the subsets that contain `required_variables` and take the rest from
    `free_variables`. It branches on which variables of its greedy solution are retained, so the
    branches are exhaustive and disjoint.
    """

    def __init__(self, search: StepwiseSearch, incumbent: Subset, budget: int) -> None:
        self.search, self.incumbent, self.budget = search, incumbent, budget
        self.best_loss = search.scorer.compute_loss(incumbent)

    def run(self) -> Subset:
        log_progress("branch and bound")
        with suppress(_BudgetExhaustedError):
            unselected_variables = self.search.list_unselected(self.incumbent)
            self._branch_node(
                self.search.forced_variables,
                self.search.list_removable(self.incumbent),
                unselected_variables,
            )
        return self.incumbent

    def _branch_node(
        self, required_variables: list[int], greedy_variables: list[int], free_variables: list[int]
    ) -> None:
        for count in reversed(
            range(max(len(greedy_variables) - len(free_variables), 0), len(greedy_variables))
        ):
            for retained_variables in combinations(greedy_variables, count):
                self._visit_node([*required_variables, *retained_variables], free_variables)

    def _visit_node(self, required_variables: list[int], free_variables: list[int]) -> None:
        missing_count = len(self.incumbent) - len(required_variables)
        if (
            missing_count > 1
            and self._evaluate_subset(required_variables + free_variables) >= self.best_loss
        ):
            return
        greedy_variables: list[int] = []
        for _ in range(missing_count):
            greedy_variables.append(
                self._find_best_addition(
                    required_variables + greedy_variables,
                    set(free_variables) - set(greedy_variables),
                )
            )
        if missing_count > 1:
            self._branch_node(
                required_variables,
                greedy_variables,
                [variable for variable in free_variables if variable not in greedy_variables],
            )

    def _find_best_addition(
        self, required_variables: list[int], free_variables: Iterable[int]
    ) -> int:
        return min(
            sorted(free_variables),
            key=lambda variable: self._evaluate_subset([*required_variables, variable]),
        )

    def _evaluate_subset(self, variables: list[int]) -> float:
        """Return the loss of `variables`, decrement the budget, and update the incumbent."""
        if self.budget <= 0:
            raise _BudgetExhaustedError
        self.budget -= 1
        scorer = self.search.scorer
        subset = scorer.extend_subset({}, variables)
        loss = compute_mean_square(scorer.compute_residuals_at(subset, slice(None)))
        if len(subset) == len(self.incumbent) and loss < self.best_loss:
            self.incumbent, self.best_loss = subset, loss
        return loss
