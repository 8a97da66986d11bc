"""Retest of the variables that the stepwise search did not select: all rows, and more tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.parallel import map_blocks
from lagsieve.runtime.progress import log_progress
from lagsieve.variables.base import TrainingTable
from lagsieve.variables.kernel.bins import run_bin_test
from lagsieve.variables.kernel.collinearity import run_collinear_variable_test
from lagsieve.variables.kernel.inclusion_test import TestResult
from lagsieve.variables.kernel.independence import run_independence_test
from lagsieve.variables.kernel.linear import run_linear_test
from lagsieve.variables.kernel.matching import NeighborMatches, select_matching_variables
from lagsieve.variables.kernel.regions import run_region_test
from lagsieve.variables.kernel.scoring import MIN_LOSS, Subset, remove_variable, subsample_table
from lagsieve.variables.kernel.screening import ScoreStatistics, ScoreTest
from lagsieve.variables.kernel.stepwise import StepwiseSearch
from lagsieve.variables.significance import TestResults

#: Approximate rows per segment of the score test. The segments' statistics are summed.
SEGMENT_ROWS = 5_000
#: Maximum number of parallel blocks of segments. Each block stores one set of statistics.
MAX_BLOCK_COUNT = 8
#: Each decision costs a pass over the rows, so it is first tried on PILOT_ROWS rows. That result is
#: final if it is significant and its gain exceeds PILOT_MARGIN * min_gain.
PILOT_ROWS, PILOT_MARGIN = 15_000, 2


@dataclass(eq=False)
class Retester:
    """Tests unselected variables on `table`, of which `search` may have used only a sample."""

    search: StepwiseSearch
    table: TrainingTable
    min_gain: float
    added_results: dict[int, TestResult] = field(default_factory=dict, init=False)
    _result_cache: dict[tuple[TrainingTable, frozenset], dict[int, TestResult]] = field(
        default_factory=dict, init=False
    )
    _sample_result_cache: dict[frozenset, dict[str, TestResults]] = field(
        default_factory=dict, init=False
    )
    _match_cache: dict[TrainingTable, NeighborMatches] = field(default_factory=dict, init=False)

    def complete_subset(self, subset: Subset, max_size: int) -> Subset:
        """Add the significant unselected variables to `subset`, and drop those made redundant."""
        extended_subset = self._add_significant_variables(subset, max_size)
        if len(extended_subset) == len(subset):
            return subset
        for variable in list(extended_subset)[len(subset) : -1]:
            reduced_subset = remove_variable(extended_subset, variable)
            self.added_results[variable] = self._find_best_variable(reduced_subset, [variable])[1]
            if not self._is_accepted(self.added_results[variable]):
                extended_subset = reduced_subset
        constrained_search = replace(
            self.search, forced_variables=[*self.search.forced_variables, *self.added_results]
        )
        return self._add_significant_variables(
            constrained_search.prune_subset(extended_subset), max_size
        )

    def retest_unselected(
        self, subset: Subset, table: TrainingTable | None = None
    ) -> dict[int, TestResult]:
        """Return the best result of each unselected variable on `table` (by default, all rows)."""
        table = self.table if table is None else table
        if (key := (table, frozenset(subset))) not in self._result_cache:
            unselected_variables = self.search.list_unselected(subset)
            results = (
                self._run_all_tests(subset, unselected_variables, table).items()
                if unselected_variables
                else ()
            )
            self._result_cache[key] = {
                variable: max(
                    (
                        TestResult.from_log_p(
                            test_name, test_results.log_p[i], test_results.gain[i]
                        )
                        for test_name, test_results in results
                    ),
                    key=self._get_sort_key,
                )
                for i, variable in enumerate(unselected_variables)
            }
        return self._result_cache[key]

    @cached_property
    def _stage_tables(self) -> list[TrainingTable]:
        if len(self.table) > 2 * PILOT_ROWS and len(self.search.scorer.table) < PILOT_ROWS:
            return [subsample_table(self.table, PILOT_ROWS), self.table]
        return [self.table]

    def _find_best_variable(self, subset: Subset, variables: list[int]) -> tuple[int, TestResult]:
        """Return the best of `variables` and its result, stopping at the first decisive stage."""
        for table in self._stage_tables:
            results = self.retest_unselected(subset, table)
            variable, result = max(
                ((v, results[v]) for v in variables), key=lambda x: self._get_sort_key(x[1])
            )
            if result.strength >= 1 and result.gain > PILOT_MARGIN * self.min_gain:
                break
        return variable, result

    def _is_accepted(self, result: TestResult) -> bool:
        return result.strength >= 1 and result.gain > self.min_gain

    def _get_sort_key(self, result: TestResult) -> tuple[bool, float]:
        return self._is_accepted(result), result.strength

    def _add_significant_variables(self, subset: Subset, max_size: int) -> Subset:
        scorer = self.search.scorer
        while self.search.can_extend(subset, max_size):
            variable, result = self._find_best_variable(subset, self.search.list_unselected(subset))
            if not self._is_accepted(result):
                break
            self.added_results[variable] = result
            subset = scorer.extend_subset(subset, [variable])
        return subset

    def _run_all_tests(
        self, subset: Subset, unselected_variables: list[int], table: TrainingTable
    ) -> dict[str, TestResults]:
        if self.search.scorer.compute_loss(subset) <= MIN_LOSS:
            return {"score": TestResults.create_null(len(unselected_variables))}
        if (key := frozenset(subset)) not in self._sample_result_cache:
            self._sample_result_cache[key] = self._run_sample_tests(subset, unselected_variables)
        return (
            self._run_table_tests(subset, unselected_variables, table)
            | self._sample_result_cache[key]
        )

    def _get_matches(self, table: TrainingTable, subset: Subset) -> NeighborMatches:
        """Return neighbor matches, cached because the matching variables rarely change."""
        variables = select_matching_variables(subset)
        if table not in self._match_cache or self._match_cache[table].variables != variables:
            self._match_cache[table] = NeighborMatches(table, variables, self.search.scorer.gap)
        return self._match_cache[table]

    def _run_sample_tests(
        self, subset: Subset, unselected_variables: list[int]
    ) -> dict[str, TestResults]:
        """Run the tests that use only the search's sample, and return the results by test name."""
        scorer = self.search.scorer
        sample, gap, residuals = scorer.table, scorer.gap, scorer.compute_residuals(subset)
        arrays = sample.columns[list(subset)], sample.columns[unselected_variables], sample.target
        matches = self._get_matches(sample, subset)
        return {
            "linear": run_linear_test(*arrays, gap),
            "independence": run_independence_test(*arrays, residuals, gap),
            "twin": run_collinear_variable_test(*arrays, residuals, gap, matches),
            "region": run_region_test(*arrays, residuals, gap, matches),
        }

    def _run_table_tests(
        self, subset: Subset, unselected_variables: list[int], table: TrainingTable
    ) -> dict[str, TestResults]:
        """Run the tests on all of `table`. Confirm significant ones on differenced residuals."""
        scorer = self.search.scorer
        tests: dict[str, Callable[..., TestResults]] = {
            "score": partial(_run_segmented_score_test, scorer.n_jobs)
        }
        if len(table) > len(scorer.table):
            log_progress(
                f"testing {len(unselected_variables)} dropped variables on {len(table):,} rows"
            )
            scorer, tests["bins"] = replace(scorer, table=table), run_bin_test
        arrays = table.columns[list(subset)], table.columns[unselected_variables]
        residuals, matches = scorer.compute_residuals(subset), self._get_matches(table, subset)
        results = {name: test(*arrays, residuals, scorer.gap) for name, test in tests.items()}
        for name, test_results in results.items():
            if subset and test_results.has_significant_result:
                confirmation = tests[name](
                    *arrays, matches.difference_residuals(residuals), scorer.gap
                )
                results[name] = test_results.apply_confirmation(confirmation)
        return results


def _run_segmented_score_test(
    n_jobs: int | None, selected_columns: Floats, columns: Floats, residuals: Floats, gap: int
) -> TestResults:
    """Run the score test on `columns` segment by segment, in parallel, and pool the statistics."""
    candidate_count, row_count = len(selected_columns) + len(columns), len(residuals)
    segment_count = -(-row_count // SEGMENT_ROWS)
    bounds = np.linspace(0, row_count, segment_count + 1).astype(int)

    def compute_block_statistics(segment_indices: Indices) -> ScoreStatistics:
        segments = (slice(bounds[i], bounds[i + 1]) for i in segment_indices)
        return reduce(
            add,
            (
                ScoreTest(
                    selected_columns[:, segment], residuals[segment], candidate_count, gap
                ).compute_statistics(columns[:, segment])
                for segment in segments
            ),
        )

    blocks = np.array_split(np.arange(segment_count), min(segment_count, MAX_BLOCK_COUNT))
    return reduce(add, map_blocks(compute_block_statistics, blocks, n_jobs)).to_test_results()
