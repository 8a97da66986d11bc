"""Diagnostics of a completed search, each computed on first access."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from lagsieve.variables.kernel.inclusion_test import TestResult
from lagsieve.variables.kernel.scoring import TUNING_ROWS, Subset, remove_variable
from lagsieve.variables.kernel.stepwise import StepwiseSearch

#: Number of unselected variables in the ranking, to show where the error stops decreasing.
EXTRA_RANKED_COUNT = 2
#: A statistic within this factor of its critical value, on either side, is borderline.
BORDERLINE_FACTOR = 1.5
#: R^2 on the selected variables from which a variable counts as a function of them.
MIN_DETERMINED_R_SQUARED = 0.9


@dataclass(frozen=True, eq=False)
class SearchReport:
    """Search diagnostics by variable index, with errors as fractions of the target variance."""

    search: StepwiseSearch
    selected_subset: Subset
    retest_results: dict[int, TestResult]  # of unselected variables and those the retest added
    min_gain: float

    @cached_property
    def ranking(self) -> pd.DataFrame:
        scorer, entries = self.search.scorer, list(self.selected_subset.items())
        path = [scorer.tune_bandwidths(dict(entries[:size]), []) for size in range(len(entries))]
        path.append(self.selected_subset)
        while len(path) <= len(entries) + EXTRA_RANKED_COUNT and self.search.can_extend(
            path[-1], len(path)
        ):
            path.append(self.search.take_forward_step(path[-1], len(path)).subset)
        losses = np.array([scorer.compute_loss(subset) for subset in path])
        ranked_variables = list(path[-1])
        columns = ["unique_gain", "t", "test", "p_value", "strength"]
        table = pd.DataFrame(
            [self._summarize_tests(v) for v in ranked_variables], ranked_variables, columns
        )
        table = table.astype({name: float for name in columns if name != "test"})
        table.insert(0, "selected", table.index.isin(list(self.selected_subset)))
        table.insert(1, "rss", losses[1:])
        table.insert(2, "gain", 1 - losses[1:] / losses[:-1])
        effect_sizes = [
            self.retest_results[v].gain if v in self.retest_results else 1.0
            for v in ranked_variables
        ]
        nearly_significant = (table.strength > 1 / BORDERLINE_FACTOR) & (
            np.array(effect_sizes) > self.min_gain / BORDERLINE_FACTOR
        )
        borderline_mask = np.where(
            table.selected, table.strength < BORDERLINE_FACTOR, nearly_significant
        )
        return table.assign(
            borderline=borderline_mask & ~table.index.isin(self.search.forced_variables)
        )

    @cached_property
    def substitutes(self) -> dict[int, list[int]]:
        """For each selected variable, the unselected ones that replace it with a similar error."""
        search = self.search
        inclusion_test = self.search.inclusion_test
        selected_subset = self.selected_subset
        swaps = {
            (variable, substitute): swapped_subset
            for variable in (
                search.list_removable(selected_subset) if self._is_cross_validated else []
            )
            for substitute, swapped_subset in search.build_swaps(selected_subset, variable).items()
        }
        search.scorer.precompute_residuals(swaps.values(), use_tuning_sample=True)
        comparable_swaps = {
            pair: s
            for pair, s in swaps.items()
            if not inclusion_test.is_decisively_better(s, selected_subset)
        }
        search.scorer.precompute_residuals(comparable_swaps.values(), use_tuning_sample=False)
        substitutes_by_variable: dict[int, list[int]] = {}
        for (variable, substitute), swapped_subset in comparable_swaps.items():
            gain_over_swap = inclusion_test.compute_gain(swapped_subset, selected_subset)
            reduced_subset = remove_variable(selected_subset, variable)
            if (
                inclusion_test.compute_t_statistic(swapped_subset, selected_subset) < 2
                and inclusion_test.compute_gain(reduced_subset, swapped_subset) > gain_over_swap
            ):
                substitutes_by_variable.setdefault(variable, []).append(substitute)
        return substitutes_by_variable

    @cached_property
    def dependence(self) -> pd.DataFrame:
        """Cross-validated R^2 of each unselected variable on the selected ones."""
        scorer = self.search.scorer.subsample_rows(TUNING_ROWS)
        scorer = replace(scorer, gap=max(scorer.gap, 0), fixed_bandwidths=None)
        r_squared_by_variable = {}
        for variable, column in enumerate(scorer.table.columns):
            if variable not in self.selected_subset and np.ptp(column) > 0:
                target = (column - column.mean()) / column.std()
                variable_scorer = scorer.replace_table(replace(scorer.table, target=target))
                subset = variable_scorer.tune_bandwidths(
                    variable_scorer.extend_subset({}, list(self.selected_subset)), []
                )
                r_squared_by_variable[variable] = max(1 - variable_scorer.compute_loss(subset), 0.0)
        r_squared = pd.Series(r_squared_by_variable, dtype=float).sort_values(
            ascending=False, kind="stable"
        )
        return pd.DataFrame(
            {"r_squared": r_squared, "determined": r_squared >= MIN_DETERMINED_R_SQUARED}
        )

    @property
    def _is_cross_validated(self) -> bool:
        return self.search.scorer.gap >= 0

    def _summarize_tests(self, variable: int) -> tuple[float, float, str, float, float]:
        """Return the conditional gain, the paired t, and the best test's name, p and strength."""
        scorer = self.search.scorer
        inclusion_test = self.search.inclusion_test
        subset = self.selected_subset
        if variable not in subset:
            subset = scorer.tune_bandwidths(scorer.extend_subset(subset, [variable]), [variable])
        reduced_subset = remove_variable(subset, variable)
        if not self._is_cross_validated:
            return (
                inclusion_test.compute_gain(reduced_subset, subset),
                np.nan,
                "none",
                np.nan,
                np.nan,
            )
        result = self.retest_results.get(variable) or inclusion_test.run_score_test(
            subset, variable
        )
        if result.strength < 1 and not inclusion_test.is_decisively_better(reduced_subset, subset):
            reduced_subset = min(
                reduced_subset, scorer.tune_bandwidths(reduced_subset), key=scorer.compute_loss
            )
        paired_result = inclusion_test.run_paired_test(reduced_subset, subset)
        # The smoother underestimates a weak gain, because each added variable raises its variance.
        gain = max(paired_result.gain, result.gain) if result.strength >= 1 else paired_result.gain
        result = max(result, paired_result, key=lambda test_result: test_result.strength)
        return (
            gain,
            inclusion_test.compute_t_statistic(reduced_subset, subset),
            result.test,
            result.p_value,
            result.strength,
        )
