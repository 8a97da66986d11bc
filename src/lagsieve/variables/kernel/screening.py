"""Score tests of the unselected variables against the residuals of a fit.

Each variable is residualized on the selected variables. If it is irrelevant, the residuals are
uncorrelated with the residualized variable times any function of the selected ones (a multiplier).
Testing many multipliers takes two matrix products and no smoothing, and detects weak effects that
the variance of the smoother would mask.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, islice, product
from typing import Any, Self

import numpy as np
lazy from scipy.special import log_ndtr

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.detrending import CLIP_LIMIT, EPSILON, build_trend_basis, project_out
from lagsieve.variables.significance import (
    TestResults,
    correct_variances,
    estimate_serial_inflation,
)

#: Basis functions per selected variable: linear, quadratic, and a ramp in each tail.
BASIS_FUNCTION_COUNT = 4
#: Maximum number of multipliers of each interaction order.
MAX_PRODUCTS = 160
#: Maximum number of multiplications in one search for pairs.
MAX_PAIR_OPERATIONS = 1e10
MAX_PAIR_VARIABLES, MAX_GROUP_VARIABLES = 2_000, 200
#: Lower bound on a sandwich variance, as a fraction of the pooled variance. A smaller estimate
#: comes from rows that by chance include none of the rare large residuals.
MIN_VARIANCE_RATIO = 0.5
BIN_COUNT = 16


@dataclass(frozen=True, eq=False)
class ScoreStatistics:
    """Score sums with shape (linear or squared, variables, multipliers), additive over segments."""

    sums: Floats
    variances: Floats  # of the sums, assuming independent rows
    robust_variances: Floats  # corrected for serial correlation and heavy tails
    squared_norms: Floats  # of the tested regressors
    rss: float
    log_test_counts: Floats  # log Bonferroni factor of each multiplier

    def __add__(self, other: Self) -> Self:
        additive_fields = ("sums", "variances", "robust_variances", "squared_norms", "rss")
        return replace(self, **{n: getattr(self, n) + getattr(other, n) for n in additive_fields})

    def to_test_results(self) -> TestResults:
        """Return each variable's result for its most significant multiplier."""
        penalized_scores = self.sums**2 / (self.variances + EPSILON) / 2 - self.log_test_counts
        best_indices = penalized_scores.argmax(axis=2)
        sums, robust_variances, squared_norms = (
            np.take_along_axis(values, best_indices[:, :, None], 2)[:, :, 0]
            for values in (self.sums, self.robust_variances, self.squared_norms)
        )
        log_p = _compute_normal_log_p(sums, robust_variances) + self.log_test_counts[best_indices]
        linear_results, squared_results = map(
            TestResults, log_p, sums**2 / (squared_norms * self.rss + EPSILON), strict=False
        )
        return linear_results.select_most_significant(squared_results)

    def compute_mean_squared_scores(self) -> Floats:
        """Return each variable's mean squared z-score over the multipliers, for diffuse effects."""
        return (self.sums[0] ** 2 / (self.variances[0] + EPSILON)).mean(axis=1)


class ScoreTest:
    """Score tests against the `residuals` of a fit on `selected_columns` (variables x rows).

    Log p-values are Bonferroni-corrected for all multipliers of `candidate_count` variables.
    """

    def __init__(
        self, selected_columns: Floats, residuals: Floats, candidate_count: int, gap: int
    ) -> None:
        self.candidate_count = candidate_count
        self.gap = gap
        self.selected_count = len(selected_columns)
        clipped_columns = np.clip(selected_columns, -CLIP_LIMIT, CLIP_LIMIT)
        ones = np.ones((1, len(residuals)))
        ramps = [np.clip(0.5 + 2 * (sign * clipped_columns - 0.5), 0, 1) for sign in (-1, 1)]
        self.factors = np.vstack([clipped_columns, clipped_columns**2 - 1, *ramps, ones]).astype(
            np.float32
        )
        self.basis = build_trend_basis(selected_columns)
        self.residuals = self._residualize(residuals[None])[0]
        self._pooled_variance = float(self.residuals @ self.residuals) / len(residuals)

    def compute_statistics(self, columns: Floats) -> ScoreStatistics:
        """Return the score sums of each residualized column, and its square, per multiplier."""
        factor_indices, log_counts = _enumerate_multipliers(
            self.selected_count, BASIS_FUNCTION_COUNT
        )
        multipliers = self._build_multipliers(factor_indices)
        regressors = np.vstack(self._build_regressors(columns))
        # Multiply the residuals into the regressors, which are far fewer than the multipliers.
        weighted_regressors, squares = regressors * self.residuals, multipliers**2
        sums, variances = weighted_regressors @ multipliers.T, weighted_regressors**2 @ squares.T
        squared_norms = regressors**2 @ squares.T
        variances = np.maximum(
            variances, MIN_VARIANCE_RATIO * self._pooled_variance * squared_norms
        )
        best_indices = (sums**2 / (variances + EPSILON) / 2 - log_counts).argmax(axis=1)
        best_entries = np.arange(len(best_indices)), best_indices
        inflations = self._estimate_inflations(
            regressors * multipliers[best_indices],
            sums[best_entries],
            variances[best_entries] + EPSILON,
        )
        tables = np.array([sums, variances, variances * inflations[:, None], squared_norms], float)
        sums, variances, robust_variances, squared_norms = tables.reshape(4, 2, len(columns), -1)
        rss = self.residuals @ self.residuals
        log_test_counts = log_counts + np.log(2 * self.candidate_count)
        return ScoreStatistics(
            sums, variances, robust_variances, squared_norms, float(rss), log_test_counts
        )

    def find_interacting_pairs(
        self, columns: Floats, max_pair_count: int, min_gain: float
    ) -> list[tuple[float, int, int]]:
        """Return the most significant pairs of `columns` as sorted (log p-value, index, index)."""
        linear_terms, squared_terms = self._build_regressors(columns[:MAX_PAIR_VARIABLES])
        factor_indices, log_counts = _enumerate_multipliers(self.selected_count, 1)
        weighted_residuals = self._build_multipliers(factor_indices) * self.residuals
        weighted_residuals -= weighted_residuals.mean(axis=1, keepdims=True)
        alternatives = [
            (linear_terms, linear_terms, 0),
            (linear_terms, squared_terms, 0),
            (squared_terms, squared_terms, 0),
        ]
        alternatives += [
            (linear_terms, linear_terms, k)
            for k in range(1, len(factor_indices))
            if factor_indices[k, 2] < 0
        ]
        log_p_by_pair: dict[tuple[int, ...], float] = {}
        best_pairs = []
        max_alternative_count = max(
            1, int(MAX_PAIR_OPERATIONS / (linear_terms.size * len(linear_terms)))
        )
        for left_terms, right_terms, k in alternatives[:max_alternative_count]:
            sums = np.abs((left_terms * weighted_residuals[k]) @ right_terms.T)
            np.fill_diagonal(sums, 0)
            a, b = divmod(int(sums.argmax()), len(sums))
            if a != b:
                best_pairs.append((tuple(sorted((a, b))), left_terms[a] * right_terms[b], k))
        if not best_pairs:
            return []
        pairs, regressors, multiplier_indices = map(list, zip(*best_pairs, strict=True))
        terms = regressors * weighted_residuals[multiplier_indices]
        features = regressors * self._build_multipliers(factor_indices[multiplier_indices])
        sums, rss = terms.sum(axis=1, dtype=float), self.residuals @ self.residuals
        squared_norms = np.vecdot(features, features)
        large_effect_mask = sums**2 > min_gain * squared_norms * rss
        min_variances = MIN_VARIANCE_RATIO * self._pooled_variance * squared_norms
        variances = np.maximum(np.vecdot(terms, terms), min_variances)
        variances = correct_variances(
            sums, variances + EPSILON, np.array(regressors), weighted_residuals[multiplier_indices]
        )
        variances *= estimate_serial_inflation(terms, self.gap)
        log_p = (
            _compute_normal_log_p(sums * large_effect_mask, variances)
            + log_counts[multiplier_indices]
        )
        for pair, value in zip(pairs, log_p + 2 * np.log(self.candidate_count), strict=True):
            log_p_by_pair[pair] = min(value, log_p_by_pair.get(pair, np.inf))
        return sorted((value, a, b) for (a, b), value in log_p_by_pair.items())[:max_pair_count]

    def compute_bin_statistics(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return each column's between-bin sums of squares of the residuals and their magnitudes.

        The first detects oscillations that no low-order polynomial fits; the second, interactions.
        """
        bins = np.clip(
            (columns + CLIP_LIMIT) * (BIN_COUNT / 2 / CLIP_LIMIT), 0, BIN_COUNT - 1
        ).astype(np.int64)
        bins = (bins + BIN_COUNT * np.arange(len(columns))[:, None]).ravel()

        def sum_by_bin(values: Floats) -> Any:
            tiled_values = np.tile(values, len(columns))
            return np.bincount(bins, tiled_values, BIN_COUNT * len(columns)).reshape(-1, BIN_COUNT)

        counts = np.maximum(sum_by_bin(np.ones(len(self.residuals))), 1)
        magnitudes = np.abs(self.residuals)
        mean_statistics, scale_statistics = (
            sum_by_bin(v) ** 2 / counts for v in (self.residuals, magnitudes - magnitudes.mean())
        )
        return mean_statistics.sum(axis=1), scale_statistics.sum(axis=1)

    def _estimate_inflations(self, features: Floats, sums: Floats, variances: Floats) -> Floats:
        """Return the factors by which heavy tails and serial correlation raise `variances`."""
        corrected_variances = correct_variances(sums, variances, features, self.residuals)
        return (
            corrected_variances
            / variances
            * estimate_serial_inflation(features * self.residuals, self.gap)
        )

    def _residualize(self, values: Floats) -> Any:
        """Remove the trend in the selected variables from `values`, standardize, and clip."""
        residuals = project_out(values, self.basis)
        std = np.sqrt(np.vecdot(residuals, residuals) / residuals.shape[1])[:, None]
        residuals *= np.where(std > 1e-7, 1 / (std + EPSILON), 0)
        clipped_residuals = np.clip(residuals, -CLIP_LIMIT, CLIP_LIMIT, dtype=np.float32)
        # Clipping shifts the mean of a skewed distribution.
        return clipped_residuals - clipped_residuals.mean(axis=1, keepdims=True)

    def _build_regressors(self, columns: Floats) -> tuple[Any, Any]:
        """Return the residualized `columns` and their residualized squares."""
        linear_terms = self._residualize(columns)
        return linear_terms, self._residualize(linear_terms**2)

    def _build_multipliers(self, factor_indices: Indices) -> Any:
        first, second, third = factor_indices.T
        products = self.factors[first]
        products *= self.factors[second]
        products *= self.factors[third]
        return products


def _compute_normal_log_p(sums: Floats, variances: Floats) -> Floats:
    return np.log(2) + log_ndtr(-np.abs(sums) / np.sqrt(variances + EPSILON))


def find_jointly_significant(
    selected_columns: Floats, columns: Floats, residuals: Floats
) -> Indices:
    """Return the indices of `columns` with |t| > 3 in one multiple regression, largest first.

    Many small effects mask one another in separate tests.
    """
    variable_count, row_count = len(selected_columns) + len(columns), len(residuals)
    if variable_count > min(row_count // 2, MAX_GROUP_VARIABLES):
        return np.empty(0, np.int64)
    design = np.vstack([columns, selected_columns])
    centered_residuals = residuals - residuals.mean()
    inverse = np.linalg.inv(design @ design.T + 1e-10 * row_count * np.eye(variable_count))
    coefficients = inverse @ (design @ centered_residuals)
    variance = np.sum((centered_residuals - coefficients @ design) ** 2) / (
        row_count - variable_count - 1
    )
    t = (np.abs(coefficients) / np.sqrt(variance * np.diag(inverse) + EPSILON))[: len(columns)]
    return np.argsort(-t)[: np.count_nonzero(t > 3)]


@cache
def _enumerate_multipliers(variable_count: int, function_count: int) -> tuple[Indices, Floats]:
    """Return each multiplier's three factor indices (-1 for none) and its log Bonferroni factor.

    Alpha is divided equally among the interaction orders, so low orders get the least correction.
    """
    factor_indices: list[list[int]] = []
    test_counts: list[int] = []
    degrees = range(min(variable_count, 3) + 1)
    for degree in degrees:
        products = (
            [
                function_index * variable_count + v
                for function_index, v in zip(function_indices, variables, strict=True)
            ]
            for function_indices in sorted(
                product(range(function_count), repeat=degree), key=np.count_nonzero
            )
            for variables in combinations(range(variable_count), degree)
        )
        padded_products = [
            factors + [-1] * (3 - degree) for factors in islice(products, MAX_PRODUCTS)
        ]
        factor_indices += padded_products
        test_counts += [len(padded_products) * len(degrees)] * len(padded_products)
    return np.array(factor_indices), np.log(test_counts)
