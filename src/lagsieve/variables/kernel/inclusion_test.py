"""Inclusion tests for a variable: a paired test of the error reduction, and a score test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from lagsieve.variables.kernel.scoring import (
    MIN_LOSS,
    Scorer,
    Subset,
    list_removals,
    remove_variable,
)
from lagsieve.variables.kernel.screening import ScoreTest
from lagsieve.variables.significance import ALPHA, compute_paired_t

#: Factor on the Bonferroni threshold of a log-likelihood ratio, to allow for bandwidth tuning.
TUNING_INFLATION = 1.6
#: Ratio of statistic to critical value above which no test on all rows is needed.
DECISIVE_STRENGTH = 2.0


class TestResult(NamedTuple):
    """Result of one conditional test of a variable. It is significant if `strength` >= 1."""

    test: str
    gain: float  # fraction of the squared error that the effect explains
    p_value: float
    strength: float

    @classmethod
    def from_log_p(cls, test: str, log_p: float, gain: float) -> TestResult:
        return cls(
            test, float(gain), float(np.exp(min(log_p, 0.0))), convert_log_p_to_strength(log_p)
        )


@dataclass(frozen=True, eq=False)
class InclusionTest:
    """Tests for a selection among `candidate_count` variables. A gain must exceed `min_gain`."""

    scorer: Scorer
    candidate_count: int
    min_gain: float

    def compute_gain(self, baseline: Subset, alternative: Subset) -> float:
        """Return the relative reduction in mean squared error from `baseline` to `alternative`."""
        return 1 - self.scorer.compute_loss(alternative) / self.scorer.compute_loss(baseline)

    def compute_t_statistic(self, baseline: Subset, alternative: Subset) -> float:
        scorer = self.scorer
        return compute_paired_t(
            scorer.compute_residuals(baseline), scorer.compute_residuals(alternative), scorer.gap
        )

    def compute_paired_strength(self, baseline: Subset, alternative: Subset) -> float:
        """Return the paired t statistic over its critical value, or 0 if the gain is too small."""
        added_count = len(alternative.keys() - baseline.keys())
        if self.compute_gain(baseline, alternative) <= self._compute_gain_threshold(added_count):
            return 0.0
        return self.compute_t_statistic(baseline, alternative) / self._critical_t

    def is_decisively_better(self, baseline: Subset, alternative: Subset) -> bool:
        """Return whether `alternative` is decisively better on the tuning sample."""
        scorer = self.scorer
        t = compute_paired_t(
            scorer.compute_tuning_residuals(baseline),
            scorer.compute_tuning_residuals(alternative),
            scorer.gap,
        )
        gain = 1 - scorer.compute_tuning_loss(alternative) / scorer.compute_tuning_loss(baseline)
        return gain > self.min_gain and t >= DECISIVE_STRENGTH * self._critical_t

    def build_score_test(self, subset: Subset) -> ScoreTest:
        scorer = self.scorer
        selected_columns = scorer.table.columns[list(subset)]
        residuals = scorer.compute_residuals(subset)
        return ScoreTest(selected_columns, residuals, self.candidate_count, scorer.gap)

    def should_keep(self, subset: Subset, variable: int) -> bool:
        """Return whether `variable` passes the paired or the score test, cheapest check first."""
        reduced_subset = remove_variable(subset, variable)
        if self.is_decisively_better(reduced_subset, subset):
            return True
        score_result = self.run_score_test(subset, variable)
        if score_result.strength >= 1 and score_result.gain > self.min_gain:
            return True
        return self.compute_gain(reduced_subset, subset) > self._compute_gain_threshold(1) and (
            self.compute_paired_strength(self.scorer.tune_bandwidths(reduced_subset), subset) >= 1
        )

    def run_paired_test(self, baseline: Subset, alternative: Subset) -> TestResult:
        """Test both the t statistic and the size of the gain, and report the larger p-value."""
        gain, row_count = self.compute_gain(baseline, alternative), len(self.scorer.table)
        log_p = (
            np.log(self.candidate_count)
            + row_count / 2 * np.log(max(1 - gain, MIN_LOSS)) / TUNING_INFLATION
        )
        p_value = max(
            ndtr(-self.compute_t_statistic(baseline, alternative)), np.exp(min(log_p, 0.0))
        )
        return TestResult(
            "paired",
            gain,
            float(p_value),
            max(self.compute_paired_strength(baseline, alternative), 0.0),
        )

    def run_score_test(self, subset: Subset, variable: int) -> TestResult:
        """Test `variable` against the residuals of `subset` without it."""
        reduced_subset = remove_variable(subset, variable)
        # Compute the other removals in the same batch, because they are tested later.
        if subset[variable] == np.inf:
            self.scorer.precompute_residuals(
                [subset, *list_removals(subset)], use_tuning_sample=False
            )
        if self.scorer.compute_loss(reduced_subset) <= MIN_LOSS:
            return TestResult.from_log_p("score", 0.0, 0.0)
        log_p, gain = (
            self.build_score_test(reduced_subset)
            .compute_statistics(self.scorer.table.columns[[variable]])
            .to_test_results()
        )
        return TestResult.from_log_p("score", log_p[0], gain[0])

    @property
    def _critical_t(self) -> float:
        """Critical value of the paired t statistic: half the Bonferroni value, and at least 2.

        For a weak linear effect, the paired t statistic is half the ordinary one.
        """
        return max(2.0, np.sqrt(np.log(self.candidate_count / ALPHA) / 2))

    def _compute_gain_threshold(self, added_count: int) -> float:
        """Return the larger of `min_gain` and the gain that a tuned candidate reaches by chance."""
        log_likelihood = TUNING_INFLATION * (
            added_count * np.log(self.candidate_count) - np.log(ALPHA)
        )
        return max(self.min_gain, -np.expm1(-2 * log_likelihood / len(self.scorer.table)))


def convert_log_p_to_strength(log_p: float) -> float:
    """Return sqrt(`log_p` / log ALPHA), which approximates a statistic over its critical value."""
    return float(np.sqrt(max(log_p / np.log(ALPHA), 0.0)))
