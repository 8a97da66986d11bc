"""Target encoding of a categorical variable, so that a selector treats it as one numeric column.

Each level is encoded by its effect on the output. Fitted effects would make any variable with many
levels appear relevant, so they are used only if a test with one degree of freedom per level is
significant. Other variables get arbitrary values that are independent of the output.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

from lagsieve.data.categories import Levels
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.detrending import CLIP_LIMIT, EPSILON, build_trend_basis, project_out
from lagsieve.variables.quadratic import fit_quadratic
from lagsieve.variables.sampling import sample_rows
from lagsieve.variables.significance import ALPHA, ROUNDING_TOLERANCE, estimate_serial_inflation

#: Maximum row counts for estimating the effects and for selecting their covariates.
MAX_ROWS, MAX_SCREENING_ROWS = 50_000, 5_000
#: Number of passes that re-estimate each variable's effects, given those of the others.
BACKFITTING_PASSES = 2


@dataclass(frozen=True, eq=False)
class Encoding:
    """The value of each level of one variable. An unknown label gets the mean over the rows."""

    levels: Levels
    values: Floats
    mean: float

    def encode(self, column: Any) -> Floats:
        """Return the value of each label of `column`."""
        return np.append(self.values, self.mean)[self.levels.find_codes(column)]

    def to_series(self) -> pd.Series:
        """Return the values, indexed by label."""
        return pd.Series(self.values, self.levels.labels)


class LevelEffects(NamedTuple):
    """An intercept or a slope for each level, and the z-score of their differences."""

    z_score: float
    values: Floats


def fit_encodings(
    columns: Floats, target: Floats, labels: dict[int, pd.Series]
) -> dict[int, Encoding]:
    """Return an encoding for each variable in `labels`. Rows are in time order.

    `columns` (variables x rows) holds the numeric variables, and zeros for those in `labels`.
    """
    levels = {variable: Levels.collect(column) for variable, column in labels.items()}
    codes = {variable: levels[variable].find_codes(labels[variable]) for variable in labels}
    values = {variable: _make_arbitrary_values(codes[variable]) for variable in labels}
    rows = sample_rows(len(target), MAX_ROWS)
    search = EffectSearch(columns[:, rows], target[rows])
    for variable in labels:
        if len(levels[variable]) > 2:
            search.add_candidate(variable, codes[variable][rows], len(levels[variable]))
        else:  # all encodings of two levels are equivalent
            search.set_column(variable, values[variable][codes[variable][rows]])
    values |= search.run()
    return {
        variable: Encoding(
            levels[variable], level_values, float(level_values[codes[variable]].mean())
        )
        for variable, level_values in values.items()
    }


def _make_arbitrary_values(codes: Indices) -> Floats:
    """Return evenly spaced values in a fixed random order. Singleton levels share one value."""
    counts = np.bincount(codes)
    if len(counts) <= 2:
        return np.arange(len(counts), dtype=float)
    values, repeated_mask = np.zeros(len(counts)), counts > 1
    values[repeated_mask] = 1 + np.random.default_rng(0).permutation(repeated_mask.sum())
    return values


class EffectSearch:
    """Forward selection of the categorical variables whose levels have different effects."""

    def __init__(self, columns: Floats, target: Floats) -> None:
        self.columns, self.target = _standardize(columns), _standardize(target)
        self.candidates: dict[int, tuple[Indices, int]] = {}

    def add_candidate(self, variable: int, codes: Indices, level_count: int) -> None:
        """Add `variable` as a candidate; `codes` holds the level index of each row."""
        self.candidates[variable] = codes, level_count

    def set_column(self, variable: int, column: Floats) -> None:
        """Make `variable` a covariate of the others, with the values `column`."""
        self.columns[variable] = _standardize(column)

    def run(self) -> dict[int, Floats]:
        """Return the effect of each level, for the candidates that pass the test."""
        accepted_effects: dict[int, Floats] = {}
        while pending_variables := [v for v in self.candidates if v not in accepted_effects]:
            basis = self._build_basis()
            effects = {
                variable: self._estimate_effects(variable, basis) for variable in pending_variables
            }
            best_variable = max(pending_variables, key=lambda variable: effects[variable].z_score)
            if effects[best_variable].z_score < -ndtri(ALPHA / len(self.columns)):
                break
            self._accept_variable(best_variable, effects[best_variable], accepted_effects)
            for variable in list(accepted_effects) * BACKFITTING_PASSES:
                basis = self._build_basis(excluded_variable=variable)
                self._accept_variable(
                    variable, self._estimate_effects(variable, basis), accepted_effects
                )
        return accepted_effects

    def _accept_variable(
        self, variable: int, effects: LevelEffects, accepted_effects: dict[int, Floats]
    ) -> None:
        accepted_effects[variable] = effects.values
        self.set_column(variable, effects.values[self.candidates[variable][0]])

    def _build_basis(self, excluded_variable: int | None = None) -> Floats:
        """Return the trend basis of the variables that a sparse quadratic model selects."""
        rows = sample_rows(len(self.target), MAX_SCREENING_ROWS)
        variables = fit_quadratic(self.columns[:, rows], self.target[rows]).variables
        return build_trend_basis(self.columns[[v for v in variables if v != excluded_variable]])

    def _estimate_effects(self, variable: int, basis: Floats) -> LevelEffects:
        """Return the levels' intercepts, or their slopes in a covariate if those differ more."""
        codes, level_count = self.candidates[variable]
        counts = np.maximum(np.bincount(codes, minlength=level_count), 1)

        def center_by_level(values: Floats) -> Floats:
            return values - (np.bincount(codes, values, level_count) / counts)[codes]

        residuals = project_out(self.target, basis)
        centered_basis = np.array([center_by_level(basis_row) for basis_row in basis])
        gram = centered_basis @ centered_basis.T + 1e-8 * np.eye(len(basis))
        # Covariates are fitted within the levels, so that they absorb none of the intercepts.
        adjusted_target = self.target - np.linalg.solve(gram, centered_basis @ self.target) @ basis
        adjusted_target -= adjusted_target.mean()
        intercepts = np.bincount(codes, adjusted_target, level_count) / counts
        best_effects = LevelEffects(_test_levels(codes, np.ones(len(codes)), residuals), intercepts)
        covariates = [v for v in np.flatnonzero(self.columns.any(axis=1)) if v != variable]
        errors = center_by_level(adjusted_target)
        for covariate in covariates:
            factor = center_by_level(np.clip(self.columns[covariate], -CLIP_LIMIT, CLIP_LIMIT))
            if (squared_norm := factor @ factor) <= ROUNDING_TOLERANCE * len(factor):
                continue
            remainder = errors - factor * (factor @ errors) / squared_norm
            z_score = _test_levels(codes, factor, remainder)
            z_score = np.sqrt(max(max(z_score, 0) ** 2 - 2 * np.log(len(covariates)), 0))
            if z_score > max(best_effects.z_score, 0):
                ridge = squared_norm / len(factor)
                squared_norms = np.bincount(codes, factor**2, level_count) + ridge
                slopes = np.bincount(codes, factor * remainder, level_count) / squared_norms
                best_effects = LevelEffects(z_score, slopes)
        return best_effects


def _test_levels(codes: Indices, factor: Floats, residuals: Floats) -> float:
    """Return the z-score of a chi-squared test of `factor` with a coefficient for each level."""
    variance = residuals @ residuals / len(residuals)
    terms, squared_norms = factor * residuals, np.bincount(codes, factor**2)
    testable_mask = (np.bincount(codes) > 1) & (squared_norms > ROUNDING_TOLERANCE)
    if variance < ROUNDING_TOLERANCE or not (dof := int(testable_mask.sum())):
        return 0.0
    sums = np.bincount(codes, terms)
    # The sandwich variance allows for outliers, and the pooled one for levels that have none.
    variances = np.maximum(np.bincount(codes, terms**2), variance * squared_norms)
    fitted_values = factor * (sums / (squared_norms + EPSILON))[codes]
    inflation = estimate_serial_inflation((fitted_values * (residuals - fitted_values))[None], 0)[0]
    statistic = np.sum(sums[testable_mask] ** 2 / variances[testable_mask]) / inflation
    cube_root_variance = 2 / (9 * dof)  # Wilson and Hilferty's approximation
    return float((np.cbrt(statistic / dof) - 1 + cube_root_variance) / np.sqrt(cube_root_variance))


def _standardize(values: Floats) -> Floats:
    """Return `values` with mean 0 and variance 1 along the last axis, and a constant as zeros."""
    centered_values = values - values.mean(axis=-1, keepdims=True)
    nonconstant_mask = np.ptp(values, axis=-1, keepdims=True) > 0
    return (
        centered_values
        * nonconstant_mask
        / np.where(nonconstant_mask, centered_values.std(axis=-1, keepdims=True), 1)
    )
