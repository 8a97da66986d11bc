"""The KernelSelector estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lagsieve.diagnostics.lagged_products import MAX_TEST_LAGS
from lagsieve.diagnostics.whiteness import Whiteness
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.variables.base import Selector, TrainingTable
from lagsieve.variables.kernel import size_selection
from lagsieve.variables.kernel.full_fit import FullFit
from lagsieve.variables.kernel.inclusion_test import TestResult
from lagsieve.variables.kernel.parameter_checks import check_parameters, check_subset_size
from lagsieve.variables.kernel.retesting import Retester
from lagsieve.variables.kernel.scoring import (
    WIDE_INDEX,
    Scorer,
    Subset,
    estimate_gap,
    subsample_table,
)
from lagsieve.variables.kernel.search_report import SearchReport
from lagsieve.variables.kernel.smoother import KernelSmoother
from lagsieve.variables.kernel.stepwise import StepwiseSearch
from lagsieve.variables.kernel.subsets import BranchAndBound, run_exact_search
from lagsieve.variables.parameter_checks import parse_bandwidths

#: Default number of rows that the search scores, and of training rows with tuned bandwidths.
SEARCH_ROWS, TUNING_NEIGHBORS = 5_000, 1_500
#: Minimum gain in the stepwise search. The smoother's variance masks smaller gains, so the retest
#: handles them.
MIN_SEARCH_GAIN = 0.01


class KernelSelector(Selector):
    """Select the variables that a nonparametric kernel regression needs to predict y.

    The published method [1]_ is `smoother="constant"` with a fixed `bandwidth`, `leave_out=False`
    and `standardize=False`.

    Parameters
    ----------
    n_variables : int, optional
        Number of variables to select. By default, `size` determines it.
    size : {"auto", "test", "elbow", "whiteness"}, default="auto"
        Stopping rule. "auto" is "test", or "elbow" for in-sample errors.
    smoother : {"linear", "constant"}, default="linear"
        Local linear or Nadaraya-Watson (local constant) regression.
    kernel : {"auto", "student", "uniform", "epanechnikov", "biweight", "triweight"}
        The default, "auto", is "student" for local linear and "epanechnikov" for Nadaraya-Watson.
    bandwidth : "auto", float or array-like, default="auto"
        One value, or one per variable. Infinity makes the fit linear in that variable.
    standardize : bool, default=True
        Whether bandwidths are in standard deviations, or in the original units.
    leave_out : bool, default=True
        Whether to use cross-validated (leave-one-out) errors, or in-sample errors.
    gap : int or "auto", default="auto"
        Number of samples on each side of a row that are held out with it.
    search : {"stepwise", "branch_and_bound", "exact"}, default="stepwise"
        The last two run a best-subset search at the size found by the stepwise search.
    include, exclude : names or indices, optional
        Variables that are always selected, or never.
    pairs : bool, default=True
        Whether to search for interactions between variables that have no marginal effect.
    min_gain : float, default=0.002
        Minimum relative reduction in mean squared error for a variable to be selected.
    max_variables : int, default=50
        Maximum number of variables to select.
    max_rows : int, "auto" or None, default="auto"
        Number of rows that the search scores; dropped variables are then tested on all rows. None
        means all rows; "auto" means 5,000, or all for in-sample errors.
    max_neighbors : int, "auto" or None, default="auto"
        Number of those rows used for each prediction. "auto" is 1,500, or all with a fixed
        bandwidth.
    max_subsets : int, default=20000
        Maximum number of subsets that a best-subset search evaluates.
    whiteness_lags : int or "paper", default=7
        Number of lags in the whiteness test; "paper" is the number of variables minus 1.
    n_jobs : int or None, default=-1
        Number of threads. The result does not depend on it.

    Attributes
    ----------
    support_ : ndarray of bool
        Mask of the selected variables.
    ranking_ : DataFrame
        The selected variables in order of entry, then the next two, with their test results.
    dropped_ : DataFrame
        By dropped variable: the `reason`, and the strongest `test` with its `gain` and `p_value`.
    stop_reason_ : str
        Why the search stopped at this subset size.
    bandwidth_ : ndarray
        One per variable. A dropped variable has the value that a best-subset search uses for it.
    gap_, n_rows_ : int
        The gap in samples, and the number of the `n_samples_` rows that the search scored.
    certified_ : bool
        Whether the exact search proved that no subset of this size has a lower error at
        `bandwidth_`, on the scored rows.
    rss_, borderline_, stand_ins_, dependence_, residuals_, whiteness_
        Computed on first access; see each property.

    References
    ----------
    .. [1] E. W. Bai, K. Li, W. X. Zhao, B. Q. Mu and W. X. Zheng, "Variable selection in nonlinear
       nonparametric system identification" (in Chinese), Sci Sin Math 46, 1383-1400, 2016,
       section 3.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (500, 8))
    >>> y = X[:, 1] * X[:, 4] + rng.normal(0, 0.1, 500)  # no marginal effects
    >>> ls.KernelSelector().fit(X, y).get_feature_names_out().tolist()
    ['x1', 'x4']
    """

    def __init__(
        self,
        n_variables: int | None = None,
        *,
        size: str = "auto",
        smoother: str = "linear",
        kernel: str = "auto",
        bandwidth: Any = "auto",
        standardize: bool = True,
        leave_out: bool = True,
        gap: int | str = "auto",
        search: str = "stepwise",
        include: Any = None,
        exclude: Any = None,
        pairs: bool = True,
        min_gain: float = 0.002,
        max_variables: int = 50,
        max_rows: int | str | None = "auto",
        max_neighbors: int | str | None = "auto",
        max_subsets: int = 20_000,
        whiteness_lags: int | str = 7,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_variables = n_variables
        self.size = size
        self.smoother = smoother
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.standardize = standardize
        self.leave_out = leave_out
        self.gap = gap
        self.search = search
        self.include = include
        self.exclude = exclude
        self.pairs = pairs
        self.min_gain = min_gain
        self.max_variables = max_variables
        self.max_rows = max_rows
        self.max_neighbors = max_neighbors
        self.max_subsets = max_subsets
        self.whiteness_lags = whiteness_lags
        self.n_jobs = n_jobs

    @property
    def ranking_(self) -> pd.DataFrame:
        """The selected variables in order of entry, then the next two candidates.

        `rss` is the mean squared error after a variable has entered, and `gain` the relative error
        reduction from its entry. `unique_gain` is the reduction given all other selected variables:
        the smoother's estimate, or that of a significant test if larger. `t` is the paired t
        statistic. `test` names the strongest test, with its `p_value` and its `strength`, the ratio
        of the statistic to its critical value (1 or more is significant).
        """
        ranking = self._index_by_name(self._get_report_attribute("ranking"))
        return ranking.assign(rss=ranking.rss * self._target_variance)

    @property
    def rss_(self) -> pd.Series:
        """Mean squared error by subset size, from 0, in the order of `ranking_`."""
        return pd.Series([self.loss([]), *self.ranking_.rss], name="rss").rename_axis("size")

    @property
    def stand_ins_(self) -> dict[str, list[str]]:
        """For each selected variable, the dropped ones that replace it with a similar error."""
        substitutes, names = self._get_report_attribute("substitutes"), self.variables_
        return {
            names[variable]: [names[v] for v in indices]
            for variable, indices in substitutes.items()
        }

    @property
    def borderline_(self) -> list[str]:
        """Variables whose statistic is near its critical value, and those in `stand_ins_`."""
        ranking = self.ranking_
        substitutes = (name for names in self.stand_ins_.values() for name in names)
        return list(dict.fromkeys([*ranking.index[ranking.borderline], *substitutes]))

    @property
    def dependence_(self) -> pd.DataFrame:
        """Each dropped variable's `r_squared` on the selected ones; `determined` if >= 0.9."""
        return self._index_by_name(self._get_report_attribute("dependence"))

    @property
    def residuals_(self) -> Floats:
        """Residual of each training row, held out as in the search. NaN for `wild_rows_`."""
        check_is_fitted(self, "support_")
        with limit_blas_threads():
            return self._restore_row_order(self._full_fit.residuals * self.y_scaling_.scale)

    @property
    def whiteness_(self) -> Whiteness:
        """The generalized Box-Pierce test of `residuals_`."""
        check_is_fitted(self, "support_")
        with limit_blas_threads():
            return self._full_fit.run_whiteness_test(self._whiteness_lag_count)

    def loss(self, variables: Any, bandwidth: Any = None) -> float:
        """Compute the mean squared error of any subset of the variables.

        Parameters
        ----------
        variables : names or indices
            The subset.
        bandwidth : "auto", float or array-like, optional
            Overrides the selector's `bandwidth`. With "auto", bandwidths are tuned for this subset.

        Returns
        -------
        float
        """
        check_is_fitted(self, "support_")
        indices = self._resolve_indices(variables, "variables")
        check_subset_size(len(indices), "loss")
        scorer, selected_subset = self._report.search.scorer, self._report.selected_subset
        scorer = replace(
            scorer,
            fixed_bandwidths=self._standardize_bandwidths(
                self.bandwidth if bandwidth is None else bandwidth
            ),
        )
        with limit_blas_threads():
            if bandwidth is None and set(indices) == set(selected_subset):
                return scorer.compute_loss(selected_subset) * self._target_variance
            return scorer.compute_loss(scorer.fit_bandwidths(indices)) * self._target_variance

    def _get_result_table(self) -> pd.DataFrame:
        return self.ranking_

    def _select_variables(self, table: TrainingTable) -> list[int]:
        check_parameters(self.get_params())
        search = self._build_search(table)
        retester = Retester(search, table, self.min_gain)
        selected_subset, self.stop_reason_ = self._apply_stopping_rule(retester)
        bandwidths = _expand_bandwidths(search.scorer, selected_subset)
        self.certified_ = False
        if self.search != "stepwise":
            fixed_search = replace(
                search, scorer=replace(search.scorer, fixed_bandwidths=bandwidths)
            )
            if self.search == "exact":
                selected_subset, self.certified_ = run_exact_search(
                    fixed_search, selected_subset, self.max_subsets
                )
            else:
                selected_subset = BranchAndBound(
                    fixed_search, selected_subset, self.max_subsets
                ).run()
        user_bandwidths = parse_bandwidths(self.bandwidth, self.n_features_in_)
        self.bandwidth_ = (
            bandwidths * self._bandwidth_scale if user_bandwidths is None else user_bandwidths
        )
        self.gap_, self.n_rows_ = max(search.scorer.gap, 0), len(search.scorer.table)
        test_results = retester.retest_unselected(selected_subset) if self.leave_out else {}
        self.dropped_ = self._build_dropped_table(table, search, selected_subset, test_results)
        search.scorer.clear_cache()
        self._report = SearchReport(
            search, selected_subset, retester.added_results | test_results, self.min_gain
        )
        self._full_fit = FullFit.from_subset(search.scorer, selected_subset, table)
        return list(selected_subset)

    def _predict_standardized(self, points: Floats) -> Floats:
        return self._full_fit.predict(points)

    def _build_dropped_table(
        self,
        table: TrainingTable,
        search: StepwiseSearch,
        selected_subset: Subset,
        test_results: dict[int, TestResult],
    ) -> pd.DataFrame:
        """Return the reason and the best test result for each dropped variable."""
        excluded_variables, rows = self._resolve_parameter("exclude"), {}
        for variable in sorted(set(range(self.n_features_in_)) - set(selected_subset)):
            result = test_results.get(variable, TestResult("none", np.nan, np.nan, np.nan))
            reasons = {
                "excluded": variable in excluded_variables,
                "constant": not self.x_scaling_.nonconstant_mask[variable],
                "feedback": variable in table.excluded_variables,
                "duplicate": variable not in search.candidates,
                "not significant": result.strength < 1,
                "too small": result.gain <= self.min_gain,
                "size": True,
            }
            reason = next(name for name, applies in reasons.items() if applies)
            rows[variable] = reason, result.test, result.gain, result.p_value
        columns = ["reason", "test", "gain", "p_value"]
        return self._index_by_name(pd.DataFrame(list(rows.values()), list(rows), columns))

    def _resolve_parameter(self, parameter_name: str) -> list[int]:
        """Return the column indices in the parameter `include` or `exclude`."""
        variables = getattr(self, parameter_name)
        return self._resolve_indices([] if variables is None else variables, parameter_name)

    def _build_search(self, table: TrainingTable) -> StepwiseSearch:
        forced_variables = self._resolve_parameter("include")
        excluded_variables = self._resolve_parameter("exclude")
        if conflicts := set(forced_variables) & set(excluded_variables):
            raise InputError(f"{self.variables_[min(conflicts)]!r} is in both include and exclude")
        check_subset_size(len(forced_variables), "include")
        candidate_table = replace(
            table, excluded_variables=(*table.excluded_variables, *excluded_variables)
        )
        candidates = sorted({*candidate_table.candidates.tolist(), *forced_variables})
        min_count, max_count = len(forced_variables), len(candidates)
        if self.n_variables is not None and not min_count <= self.n_variables <= max_count:
            raise InputError(
                f"n_variables is {self.n_variables}, but include has {len(forced_variables)} and "
                f"X has {len(candidates)} feature(s) that are not constant, duplicate or excluded"
            )
        if self.search == "branch_and_bound":
            check_subset_size(len(candidates), "search='branch_and_bound'")
        min_gain = max(self.min_gain, MIN_SEARCH_GAIN)
        return StepwiseSearch(
            self._build_scorer(table), candidates, forced_variables, min_gain, self.pairs
        )

    def _build_scorer(self, table: TrainingTable) -> Scorer:
        is_linear = self.smoother == "linear"
        default_kernel = "student" if is_linear else "epanechnikov"
        smoother = KernelSmoother(
            is_linear, default_kernel if self.kernel == "auto" else self.kernel
        )
        gap = -1
        if self.leave_out:
            gap = estimate_gap(table) if self.gap == "auto" else int(self.gap)
        max_row_count = self.max_rows
        if isinstance(max_row_count, str):
            max_row_count = SEARCH_ROWS if self.leave_out else None
        sample = subsample_table(table, max_row_count)
        fixed_bandwidths = self._standardize_bandwidths(self.bandwidth)
        max_neighbor_count = self.max_neighbors
        if isinstance(max_neighbor_count, str):  # a fixed bandwidth assumes the full row density
            max_neighbor_count = TUNING_NEIGHBORS if fixed_bandwidths is None else None
        return Scorer(
            sample,
            subsample_table(sample, max_neighbor_count),
            smoother,
            gap,
            fixed_bandwidths,
            self.n_jobs,
        )

    def _apply_stopping_rule(self, retester: Retester) -> tuple[Subset, str]:
        """Run the search with the configured stopping rule. Return the subset and the reason."""
        search, lag_count = retester.search, self._whiteness_lag_count
        max_size = min(self.max_variables, max(len(search.scorer.table) // 3, 1))
        if self.n_variables is not None:
            return size_selection.select_by_count(retester, self.n_variables, max_size)
        if self.size == "whiteness":

            def run_whiteness_test(subset: Subset) -> Whiteness:
                fit = FullFit.from_subset(search.scorer, subset, retester.table)
                return fit.run_whiteness_test(lag_count)

            return size_selection.select_by_whiteness(search, max_size, run_whiteness_test)
        if self.size == "elbow" or not self.leave_out:
            return size_selection.select_by_elbow(search, max_size)
        return size_selection.select_by_significance(retester, max_size)

    def _standardize_bandwidths(self, bandwidth: Any) -> Floats | None:
        """Return `bandwidth` per variable in standard deviations, or None for "auto"."""
        user_bandwidths = parse_bandwidths(bandwidth, self.n_features_in_)
        if user_bandwidths is None:
            return None
        return np.maximum(user_bandwidths / self._bandwidth_scale, 1e-100)

    @property
    def _whiteness_lag_count(self) -> int:
        if isinstance(self.whiteness_lags, str):
            return min(max(self.n_features_in_ - 1, 1), MAX_TEST_LAGS)
        return self.whiteness_lags

    @property
    def _bandwidth_scale(self) -> Any:
        """One standard deviation, in the units of the `bandwidth` parameter."""
        return 1.0 if self.standardize else self.x_scaling_.scale

    @property
    def _target_variance(self) -> float:
        return float(self.y_scaling_.scale**2 * self.y_scaling_.nonconstant_mask)

    def _get_report_attribute(self, name: str) -> Any:
        check_is_fitted(self, "support_")
        with limit_blas_threads():
            return getattr(self._report, name)

    def _index_by_name(self, table: pd.DataFrame) -> pd.DataFrame:
        names = self.variables_
        return table.set_axis(pd.Index([names[v] for v in table.index], name="variable"))


def _expand_bandwidths(scorer: Scorer, selected_subset: Subset) -> Floats:
    """Return a bandwidth for every variable, with a wide default for the unselected ones."""
    if scorer.fixed_bandwidths is not None:
        return scorer.fixed_bandwidths
    default_bandwidth = scorer.bandwidth_grid[WIDE_INDEX]
    return np.array(
        [
            selected_subset.get(variable, default_bandwidth)
            for variable in range(len(scorer.table.columns))
        ]
    )
