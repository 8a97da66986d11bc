"""Significance tests that are robust to serial correlation and heteroscedasticity."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtr

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.resampling import limit_statistic

#: Family-wise error rate of each type of test.
ALPHA = 0.005
#: Mean square of standardized values below which they are rounding error.
ROUNDING_TOLERANCE = 1e-12
#: Squared z-score below which no test is significant, so the heavy-tail correction is skipped.
MIN_CORRECTED_STATISTIC = 6.0


class TestResults(NamedTuple):
    """Results of one test, with one element per tested variable."""

    log_p: Floats  # log p-value, corrected for multiple comparisons
    gain: Floats  # fraction of the squared error that the effect explains

    @classmethod
    def create_null(cls, variable_count: int) -> TestResults:
        """Return results with p-value 1 and gain 0."""
        return cls(np.zeros(variable_count), np.zeros(variable_count))

    def select_most_significant(self, alternative: TestResults) -> TestResults:
        """Return, for each variable, the result with the smaller p-value."""
        return TestResults(*np.where(alternative.log_p < self.log_p, alternative, self))

    def apply_confirmation(self, confirmation: TestResults) -> TestResults:
        """Return the larger p-values, and the gains capped at twice those of `confirmation`.

        The factor 2 allows for the additional noise in the confirmation test.
        """
        return TestResults(
            np.maximum(self.log_p, confirmation.log_p), np.minimum(self.gain, 2 * confirmation.gain)
        )

    @property
    def has_significant_result(self) -> bool:
        return bool((self.log_p <= np.log(ALPHA)).any())

    def mask_small_effects(self, min_gain: float) -> Floats:
        """Return `log_p`, raised to at least 0 where the gain does not exceed `min_gain`."""
        return np.where(self.gain > min_gain, self.log_p, np.maximum(self.log_p, 0.0))


def estimate_serial_inflation(terms: Floats, gap: int) -> Floats:
    """Return the variance inflation factor, at least 1, of the sum of each row of `terms`.

    It is the ratio of the Bartlett (Newey-West) variance to the variance under independence.
    """
    sample_count = terms.shape[1]
    window_length = min(max(gap + 1, round(sample_count ** (1 / 3))), max(sample_count // 20, 1))
    # Squared moving sums give the Bartlett estimate in one pass, for any window length.
    cumulative_sums = np.cumsum(terms - terms.mean(axis=1, dtype=float)[:, None], axis=1)
    moving_sums = cumulative_sums[:, window_length:] - cumulative_sums[:, :-window_length]
    iid_variances = np.vecdot(terms, terms).astype(float)
    return np.maximum(
        np.vecdot(moving_sums, moving_sums) / window_length / (iid_variances + 1e-300), 1
    )


def correct_variances(
    sums: Floats, variances: Floats, directions: Floats, residuals: Floats
) -> Floats:
    """Raise the `variances` of `sums` of `directions` x `residuals` to allow for heavy tails."""
    statistics = sums**2 / (variances + 1e-300)
    corrected_variances = variances.astype(float)
    residuals = np.broadcast_to(residuals, directions.shape)
    for i in np.flatnonzero(statistics > MIN_CORRECTED_STATISTIC):
        capped_statistic = limit_statistic(statistics[i], directions[i], residuals[i])
        corrected_variances[i] *= statistics[i] / max(capped_statistic, 1e-6)
    return corrected_variances


def compute_paired_t(baseline_residuals: Floats, new_residuals: Floats, gap: int) -> float:
    """Return the paired t statistic of the squared residuals; positive if the new are smaller."""
    loss_differences = baseline_residuals**2 - new_residuals**2
    variance = (
        loss_differences
        @ loss_differences
        * estimate_serial_inflation(loss_differences[None], gap)[0]
    )
    return float(loss_differences.sum() / np.sqrt(variance + 1e-300))


def compute_t_log_p(t: Any, dof: int) -> Any:
    """Return the two-sided log p-value of `t` with `dof` degrees of freedom."""
    return np.log(2 * stdtr(dof, -np.abs(t)) + 1e-300)


def run_wald_tests(directions: Floats, residuals: Floats, dof: int, gap: int) -> TestResults:
    """Test the regression of `residuals` on each row of `directions` separately.

    Each Wald test uses the larger of the homoscedastic variance and the sandwich variance.
    """
    row_count, squared_norms = len(residuals), np.vecdot(directions, directions)
    if dof < 1 or residuals @ residuals < ROUNDING_TOLERANCE * row_count:
        return TestResults.create_null(len(directions))
    norms = np.sqrt(np.where(squared_norms > ROUNDING_TOLERANCE * row_count, squared_norms, np.inf))
    directions = directions / norms[:, None]
    effects = directions @ residuals
    errors = residuals - effects[:, None] * directions
    scores = directions * errors
    variances = np.maximum(np.vecdot(errors, errors), row_count * np.vecdot(scores, scores)) / dof
    variances = correct_variances(effects, variances + 1e-100, directions, residuals)
    t = effects / np.sqrt(variances * estimate_serial_inflation(scores, gap) + 1e-300)
    return TestResults(compute_t_log_p(t, dof), effects**2 / (residuals @ residuals))
