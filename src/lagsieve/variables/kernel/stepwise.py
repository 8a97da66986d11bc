"""Stepwise variable selection: forward steps, swaps and backward elimination."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from lagsieve.runtime.progress import log_progress
from lagsieve.variables.kernel.inclusion_test import InclusionTest, convert_log_p_to_strength
from lagsieve.variables.kernel.scoring import (
    MIN_LOSS,
    Scorer,
    Subset,
    list_removals,
    remove_variable,
)
from lagsieve.variables.kernel.screening import ScoreTest, find_jointly_significant

#: Number of top-scoring variables, and of correlated substitutes, evaluated with the smoother.
SHORTLIST_SIZE = 3
#: Consecutive non-significant forward steps allowed, since a later step may make them significant.
MAX_NON_IMPROVING_STEPS = 2
MAX_ROUNDS = 2
#: Relative error difference below which two bandwidth tunings of a subset are equivalent.
TUNING_TOLERANCE = 0.05
#: Log p-value below which only the top-scoring variables are evaluated with the smoother.
DECISIVE_LOG_P = -10.0
#: Largest subset tuned from scratch. The cost is cubic in the size, and larger subsets have only
#: wide bandwidths.
MAX_RETUNED_SIZE = 12


class ForwardStep(NamedTuple):
    subset: Subset
    is_significant: bool


@dataclass(eq=False)
class StepwiseSearch:
    """Stepwise search among `candidates`, which never drops `forced_variables`."""

    scorer: Scorer
    candidates: list[int]
    forced_variables: list[int]
    min_gain: float
    search_pairs: bool
    _step_cache: dict[tuple, ForwardStep] = field(default_factory=dict, init=False)

    @property
    def inclusion_test(self) -> InclusionTest:
        return InclusionTest(self.scorer, max(len(self.candidates), 1), self.min_gain)

    def subsample_rows(self, max_row_count: int) -> Self:
        return replace(self, scorer=self.scorer.subsample_rows(max_row_count))

    def build_initial_subset(self) -> Subset:
        return self.scorer.fit_bandwidths(self.forced_variables)

    def list_unselected(self, subset: Subset) -> list[int]:
        return [variable for variable in self.candidates if variable not in subset]

    def list_removable(self, subset: Subset) -> list[int]:
        return [variable for variable in subset if variable not in self.forced_variables]

    def can_extend(self, subset: Subset, max_size: int) -> bool:
        has_capacity = len(subset) < max_size and bool(self.list_unselected(subset))
        return has_capacity and self.scorer.compute_tuning_loss(subset) > MIN_LOSS

    def select_subset(self, subset: Subset, max_size: int) -> Subset:
        """Extend, prune and swap. Repeat if pruning, swapping or retuning changed the result."""
        for _ in range(MAX_ROUNDS):
            extended_subset = self.run_forward_selection(subset, max_size)
            pruned_subset = self.swap_variables(self.prune_subset(extended_subset))
            subset = self.refit_bandwidths(pruned_subset)
            if (
                set(pruned_subset) == set(extended_subset)
                and self.inclusion_test.compute_gain(pruned_subset, subset) < TUNING_TOLERANCE
            ):
                break
        return self._try_backward_elimination(subset, max_size)

    def refit_bandwidths(self, subset: Subset) -> Subset:
        """Retune from scratch, unless that increases the error by more than TUNING_TOLERANCE.

        Bandwidths tuned along the search path can be at a local minimum.
        """
        retuned_subset = self._retune_bandwidths(subset)
        gain = self.inclusion_test.compute_gain(retuned_subset, subset)
        return subset if gain > TUNING_TOLERANCE else retuned_subset

    def run_forward_selection(self, subset: Subset, max_size: int) -> Subset:
        """Add variables until the steps are no longer significant."""
        non_improving_count, is_retuned = 0, False
        while self.can_extend(subset, max_size):
            extended_subset, is_significant = self.take_forward_step(subset, max_size)
            if not is_significant and not is_retuned:  # stale bandwidths can hide a variable
                subset, is_retuned = self.scorer.tune_bandwidths(subset), True
                continue
            non_improving_count = 0 if is_significant else non_improving_count + 1
            if non_improving_count > MAX_NON_IMPROVING_STEPS or (
                non_improving_count
                and self.inclusion_test.compute_gain(subset, extended_subset) <= self.min_gain
            ):
                return subset
            subset, is_retuned = extended_subset, not is_significant
        return self.scorer.tune_bandwidths(subset)

    def take_forward_step(self, subset: Subset, max_size: int) -> ForwardStep:
        """Return the best extension of `subset` within `max_size`, and its significance."""
        key = (tuple(subset.items()), max_size - len(subset))
        if key not in self._step_cache:
            log_progress(f"choosing variable {len(subset) + 1}")
            self._step_cache[key] = self._compute_forward_step(subset, max_additions=key[1])
        return self._step_cache[key]

    def swap_variables(self, subset: Subset) -> Subset:
        """Replace each removable variable in turn if a substitute reduces the error enough."""
        scorer = self.scorer
        required_gain = self.min_gain if scorer.fixed_bandwidths is None else 0.0
        for variable in self.list_removable(subset):
            best_subset = scorer.select_best_subset(
                [subset, *self.build_swaps(subset, variable).values()]
            )
            if self.inclusion_test.compute_gain(subset, best_subset) > required_gain:
                subset = best_subset
        return subset

    def build_swaps(self, subset: Subset, variable: int) -> dict[int, Subset]:
        """Return, by substitute, `subset` with `variable` replaced by that substitute.

        Substitutes are the most correlated unselected variables, or all with fixed bandwidths.
        """
        unselected_variables = self.list_unselected(subset)
        fixed_bandwidths = self.scorer.fixed_bandwidths
        if fixed_bandwidths is None:
            columns = self.scorer.table.columns
            correlations = (
                np.abs(columns @ columns[variable])[unselected_variables] / columns.shape[1]
            )
            top_indices = np.argsort(-correlations)[:SHORTLIST_SIZE]
            unselected_variables = [
                unselected_variables[i] for i in top_indices if correlations[i] > 0.5
            ]
        entries = [
            (v, subset[variable] if fixed_bandwidths is None else float(fixed_bandwidths[v]))
            for v in unselected_variables
        ]
        return {
            entry[0]: dict(entry if item[0] == variable else item for item in subset.items())
            for entry in entries
        }

    def prune_subset(self, subset: Subset) -> Subset:
        """Test each variable once, the weakest first, and drop those that are not significant."""
        pending_variables = self.list_removable(subset)
        while pending_variables:
            weakest_variable = self._find_weakest_variable(subset, pending_variables)
            pending_variables.remove(weakest_variable)
            if not self.inclusion_test.should_keep(subset, weakest_variable):
                subset = self._drop_variable(subset, weakest_variable)
        return subset

    def resize_subset(self, subset: Subset, size: int) -> Subset:
        """Add or drop variables to reach exactly `size`, regardless of significance, then swap."""
        while len(subset) > size:
            subset = self._drop_variable(
                subset, self._find_weakest_variable(subset, self.list_removable(subset))
            )
        while len(subset) < size:
            subset = self.take_forward_step(subset, size).subset
        return self.refit_bandwidths(self.swap_variables(subset))

    def _retune_bandwidths(self, subset: Subset) -> Subset:
        scorer = self.scorer
        return (
            scorer.fit_bandwidths(subset)
            if len(subset) <= MAX_RETUNED_SIZE
            else scorer.tune_bandwidths(subset, [])
        )

    def _find_weakest_variable(self, subset: Subset, variables: list[int]) -> int:
        self.scorer.precompute_residuals(list_removals(subset), use_tuning_sample=True)
        return min(
            variables, key=lambda v: self.scorer.compute_tuning_loss(remove_variable(subset, v))
        )

    def _drop_variable(self, subset: Subset, variable: int) -> Subset:
        return self.scorer.tune_bandwidths(remove_variable(subset, variable), [])

    def _try_backward_elimination(self, subset: Subset, max_size: int) -> Subset:
        """If at least 2/3 of the candidates are selected, also prune from the full set.

        Backward elimination can reach subsets that forward selection cannot.
        """
        candidate_count = len(self.candidates)
        if not len(subset) < candidate_count <= min(max_size, len(subset) * 3 // 2):
            return subset
        full_subset = self._retune_bandwidths(
            self.scorer.extend_subset(subset, self.list_unselected(subset))
        )
        if self.inclusion_test.compute_gain(subset, full_subset) <= self.min_gain:
            return subset
        return min(subset, self.prune_subset(full_subset), key=self.scorer.compute_loss)

    def _compute_forward_step(self, subset: Subset, max_additions: int) -> ForwardStep:
        """Try decisive score tests, the paired test, weaker score tests, then joint additions."""
        unselected_variables = np.array(self.list_unselected(subset))
        if self.scorer.gap < 0:  # in-sample errors do not permit a test
            return ForwardStep(
                self._select_best_addition(subset, unselected_variables[:, None].tolist()), False
            )
        columns = self.scorer.table.columns[unselected_variables]
        score_test = self.inclusion_test.build_score_test(subset)
        statistics = score_test.compute_statistics(columns)
        log_p = statistics.to_test_results().mask_small_effects(self.min_gain)
        mean_squared_scores = statistics.compute_mean_squared_scores()
        order = np.argsort(log_p, kind="stable")
        decisive_additions = [
            [v] for v in order[:SHORTLIST_SIZE] if log_p[v] < min(log_p.min() / 2, DECISIVE_LOG_P)
        ]
        if decisive_additions and self.scorer.fixed_bandwidths is None:
            return ForwardStep(
                self._select_best_addition(
                    subset, unselected_variables[np.array(decisive_additions)].tolist()
                ),
                True,
            )
        mean_statistics, scale_statistics = score_test.compute_bin_statistics(columns)
        shortlist = np.unique(
            [
                *order[:SHORTLIST_SIZE],
                *np.argsort(-mean_squared_scores)[:2],
                mean_statistics.argmax(),
            ]
        )
        trial_variables = (
            unselected_variables[shortlist]
            if self.scorer.fixed_bandwidths is None
            else unselected_variables
        )
        best_subset = self._select_best_addition(subset, trial_variables[:, None].tolist())
        strength = self.inclusion_test.compute_paired_strength(subset, best_subset)
        if 0 < strength < 1:  # nearly significant: retune with the variable included
            best_subset = min(
                best_subset, self._retune_bandwidths(best_subset), key=self.scorer.compute_loss
            )
            strength = self.inclusion_test.compute_paired_strength(subset, best_subset)
        if strength >= 1:
            return ForwardStep(best_subset, True)
        if convert_log_p_to_strength(log_p[order[0]]) >= 1:
            return ForwardStep(
                self._select_best_addition(subset, [unselected_variables[order[:1]].tolist()]), True
            )
        if self.search_pairs and min(max_additions, len(unselected_variables)) > 1:
            scale_order = np.argsort(-scale_statistics)
            scale_variables = unselected_variables[scale_order[: min(max_additions, 3)]].tolist()
            joint_subset = self._add_interaction(
                subset, score_test, unselected_variables[order].tolist(), scale_variables
            )
            if joint_subset := joint_subset or self._add_linear_group(subset, max_additions):
                return ForwardStep(joint_subset, True)
        return ForwardStep(best_subset, False)

    def _add_interaction(
        self,
        subset: Subset,
        score_test: ScoreTest,
        unselected_variables: list[int],
        scale_variables: list[int],
    ) -> Subset | None:
        """Return `subset` extended by variables that are significant only jointly, or None.

        `scale_variables` are those on which the residual magnitude depends most.
        """
        scored_pairs = score_test.find_interacting_pairs(
            self.scorer.table.columns[unselected_variables], SHORTLIST_SIZE, self.min_gain
        )
        pairs = [[unselected_variables[a], unselected_variables[b]] for _, a, b in scored_pairs]
        if scored_pairs and convert_log_p_to_strength(scored_pairs[0][0]) >= 1:
            return self._select_best_addition(subset, pairs[:1])
        best_subset = self._select_best_addition(
            subset, [*pairs, scale_variables[:2], scale_variables]
        )
        strength = self.inclusion_test.compute_paired_strength(subset, best_subset)
        return best_subset if strength >= 1 else None

    def _add_linear_group(self, subset: Subset, max_additions: int) -> Subset | None:
        """Return `subset` extended by jointly significant small linear effects, or None."""
        unselected_variables, columns = self.list_unselected(subset), self.scorer.table.columns
        group_indices = find_jointly_significant(
            columns[list(subset)],
            columns[unselected_variables],
            self.scorer.compute_residuals(subset),
        )
        if len(group_indices) < 2:
            return None
        extended_subset = self.scorer.extend_subset(
            subset, [unselected_variables[i] for i in group_indices[:max_additions]]
        )
        strength = self.inclusion_test.compute_paired_strength(subset, extended_subset)
        return extended_subset if strength >= 1 else None

    def _select_best_addition(self, subset: Subset, additions: list[list[int]]) -> Subset:
        best_subset = self.scorer.select_best_subset(
            [self.scorer.extend_subset(subset, addition) for addition in additions]
        )
        return self.scorer.tune_bandwidths(best_subset, list(best_subset)[len(subset) :])
