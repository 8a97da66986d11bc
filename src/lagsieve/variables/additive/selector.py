"""The AdditiveSelector estimator."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.garrote import compute_garrote_path
from lagsieve.variables.additive.backfit import Backfit, compute_curve_gram
from lagsieve.variables.additive.grid import BinnedTable
from lagsieve.variables.additive.pilot import fit_full_pilot, fit_stepwise_pilot
from lagsieve.variables.base import Selector, TrainingTable
from lagsieve.variables.parameter_checks import (
    check_variable_count,
    parse_clipped_bandwidths,
    parse_penalty,
)

MAX_VARIABLES = 1000
#: With fixed bandwidths all variables are backfitted together, at a cost cubic in their number.
MAX_VARIABLES_AT_FIXED_BANDWIDTH = 100
MAX_GRID_POINTS = 256


class AdditiveSelector(Selector):
    """Select the variables of the additive model y = f0 + f1(x1) + f2(x2) + ... + noise.

    Smooth backfitting [2]_ gives pilot estimates f of the component functions, and the nonnegative
    garrote minimizes |y - f0 - sum c f|^2 / 2 + penalty sum c over c >= 0. The variables with c > 0
    are selected, and their components are refitted without the others [1]_.

    Parameters
    ----------
    smoother : {"linear", "constant"}, default="linear"
        Local linear regression, or local constant regression as published.
    bandwidth : "auto", "rule", float or array-like, default="auto"
        "auto" selects one per variable. "rule" is the rule of thumb 1.06 N^(-1/5). A number, or one
        per variable, is the Gaussian kernel's width in standard deviations of the variable.
    penalty : float or "auto", default="auto"
        Garrote penalty, in units of y squared; "auto" minimizes the criterion along the path.
    n_grid : int, default=32
        Maximum number of grid points per component.
    n_jobs : int or None, default=-1
        Number of threads for binning long records. The result does not depend on it.

    Attributes
    ----------
    support_ : ndarray of bool
        Mask of the selected variables.
    components_ : DataFrame
        By variable: `selected` and the `garrote` coefficient. For a selected variable, also the
        component's effective degrees of `freedom`, its `bandwidth` (infinite if linear) and its
        `effect`, the standard deviation of the component over the rows.
    curves_ : dict of Series
        Component function of each selected variable, indexed by grid point or categorical label.
    intercept_ : float
        f0, the mean of y.
    penalty_ : float
        The penalty used.
    path_ : DataFrame
        Garrote coefficients, indexed by the penalties at the breakpoints of the path.
    path_scores_ : DataFrame
        With the same index: `n_variables`, and the `freedom`, `rmse` and `criterion` of the refit
        on those variables.

    References
    ----------
    .. [1] E. W. Bai, K. Li, W. X. Zhao, B. Q. Mu and W. X. Zheng, "Variable selection in nonlinear
       nonparametric system identification" (in Chinese), Sci Sin Math 46, 1383-1400, 2016,
       section 4.
    .. [2] E. Mammen, O. Linton and J. Nielsen, "The existence and asymptotic properties of a
       backfitting projection algorithm under weak conditions", Ann. Statist. 27, 1443-1490, 1999.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (500, 8))
    >>> y = np.sin(3 * X[:, 0]) + 2 * X[:, 5] + rng.normal(0, 0.1, 500)
    >>> selector = ls.AdditiveSelector().fit(X, y)
    >>> selector.get_feature_names_out().tolist()
    ['x0', 'x5']
    >>> round(float(selector.components_.loc["x5", "effect"]), 1)  # the std of 2 x5
    1.2
    """

    def __init__(
        self,
        smoother: str = "linear",
        bandwidth: Any = "auto",
        penalty: float | str = "auto",
        n_grid: int = 32,
        n_jobs: int | None = -1,
    ):
        self.smoother = smoother
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.n_grid = n_grid
        self.n_jobs = n_jobs

    def contributions(self, X: Any) -> pd.DataFrame:
        """Evaluate each selected component at the rows of `X`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_variables)
            Rows with all the columns passed to `fit`.

        Returns
        -------
        DataFrame
            One column per selected variable. The row sums plus `intercept_` equal `predict(X)`.
        """
        points = self._standardize_input(X)
        scale, names = self.y_scaling_.scale, self.variables_
        components = {names[j]: scale * self._evaluate_curve(j, points[:, j]) for j in self._curves}
        return pd.DataFrame(
            components, X.index if isinstance(X, pd.DataFrame) else range(len(points))
        )

    def _get_result_table(self) -> pd.DataFrame:
        components = self.components_[self.support_].drop(columns="selected")
        return components.sort_values("effect", ascending=False, kind="stable")

    def _select_variables(self, table: TrainingTable) -> list[int]:
        bandwidths = self._validate_parameters(len(table))
        binned_table = BinnedTable(table, int(self.n_grid), self.n_jobs)
        is_linear = self.smoother == "linear"
        if bandwidths is None:
            pilot, curves = fit_stepwise_pilot(binned_table, table, is_linear)
        else:
            pilot, curves = fit_full_pilot(binned_table, bandwidths, is_linear)
        fit, garrote_coefficients = self._apply_garrote(pilot, curves)
        self._store_results(fit, garrote_coefficients)
        return list(fit.smoothers)

    def _apply_garrote(
        self, pilot: Backfit, curves: dict[int, Floats]
    ) -> tuple[Backfit, pd.Series]:
        """Store the garrote path. Return the refit and the coefficients at the selected penalty."""
        gram = compute_curve_gram(pilot.binned_table, curves)
        variables = np.array(list(curves), int)
        penalties, path = compute_garrote_path(gram)
        variance, scores = float(self.y_scaling_.scale) ** 2, []
        for shrinkage in path:
            fit = pilot.restrict_variables(set(variables[shrinkage > 0]))
            rmse = np.sqrt(variance * fit.rss / pilot.binned_table.row_count)
            scores.append((len(fit.smoothers), fit.dof, rmse, fit.criterion))
        index = pd.Index(variance * penalties, name="penalty")
        names = pd.Index(self.variables_)[variables]
        self.path_ = pd.DataFrame(path, index, names)
        columns = ["n_variables", "freedom", "rmse", "criterion"]
        self.path_scores_ = pd.DataFrame(scores, index, columns)
        if self.penalty == "auto":
            best_index = int(np.argmin([score[-1] for score in scores]))
            self.penalty_, shrinkage = float(index[best_index]), path[best_index]
        else:
            self.penalty_ = float(self.penalty)
            shrinkage = compute_garrote_path(gram, self.penalty_ / variance)[1][-1]
        fit = pilot.restrict_variables(set(variables[shrinkage > 0]))
        return fit, pd.Series(shrinkage, variables)

    def _store_results(self, fit: Backfit, garrote_coefficients: pd.Series) -> None:
        """Set `intercept_`, `curves_` and `components_`, in original units."""
        names, x_scaling, y_scaling = self.variables_, self.x_scaling_, self.y_scaling_
        self._curves = {
            j: (fit.binned_table.grids[j].points, fit.curves[j]) for j in sorted(fit.curves)
        }
        self.intercept_, self.curves_ = float(y_scaling.mean), {}
        statistics = np.tile([0, 0, np.nan, 0], (len(names), 1))
        for j, (points, curve) in self._curves.items():
            grid = pd.Index(points * x_scaling.scale[j] + x_scaling.mean[j], name=names[j])
            self.curves_[names[j]] = pd.Series(y_scaling.scale * curve, grid)
            if j in self.encodings_:
                levels = self.encodings_[j].to_series().rename_axis(names[j])
                level_effects = self._evaluate_curve(
                    j, (levels.to_numpy() - x_scaling.mean[j]) / x_scaling.scale[j]
                )
                self.curves_[names[j]] = pd.Series(y_scaling.scale * level_effects, levels.index)
            effect = y_scaling.scale * np.sqrt(
                curve @ fit.binned_table.get_joint_counts(j, j) @ curve / fit.binned_table.row_count
            )
            statistics[j] = (
                garrote_coefficients[j],
                fit.smoothers[j].dof,
                fit.smoothers[j].bandwidth,
                effect,
            )
        columns = ["garrote", "freedom", "bandwidth", "effect"]
        self.components_ = pd.DataFrame(statistics, pd.Index(names, name="variable"), columns)
        self.components_.insert(0, "selected", statistics[:, 0] > 0)

    def _predict_standardized(self, points: Floats) -> Floats:
        return sum(
            (self._evaluate_curve(j, points[:, j]) for j in self._curves), np.zeros(len(points))
        )

    def _evaluate_curve(self, variable: int, values: Floats) -> Floats:
        """Interpolate the component of `variable` at `values`.

        Extrapolation is linear, with the slope of the outer 10% of the grid points.
        """
        points, curve = self._curves[variable]
        edge_width, result = max(len(points) // 10, 1), np.interp(values, points, curve)
        for edge_index, inner_index, clamp in (
            (0, edge_width, np.minimum),
            (-1, -1 - edge_width, np.maximum),
        ):
            slope = (curve[edge_index] - curve[inner_index]) / (
                points[edge_index] - points[inner_index]
            )
            result += slope * clamp(values - points[edge_index], 0)
        return result

    def _validate_parameters(self, row_count: int) -> Floats | None:
        """Validate the parameters. Return one bandwidth per variable, or None for "auto"."""
        variable_count = self.n_features_in_
        parse_penalty(self.penalty)
        if self.smoother not in ("linear", "constant"):
            raise InputError(f"smoother must be 'linear' or 'constant', not {self.smoother!r}")
        if not (isinstance(self.n_grid, Integral) and 2 <= self.n_grid <= MAX_GRID_POINTS):
            raise InputError(f"n_grid must be from 2 to {MAX_GRID_POINTS}, not {self.n_grid!r}")
        uses_rule_of_thumb = isinstance(self.bandwidth, str) and self.bandwidth == "rule"
        bandwidths = parse_clipped_bandwidths(
            1.06 * row_count**-0.2 if uses_rule_of_thumb else self.bandwidth, variable_count
        )
        check_variable_count(variable_count, MAX_VARIABLES, "AdditiveSelector")
        if bandwidths is not None:
            check_variable_count(
                variable_count, MAX_VARIABLES_AT_FIXED_BANDWIDTH, "a bandwidth other than 'auto'"
            )
        return bandwidths
