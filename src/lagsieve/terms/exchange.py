"""The exchange search."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from lagsieve.errors import InputError
from lagsieve.parameter_checks import check_choice, check_count
from lagsieve.runtime.progress import log_progress
from lagsieve.terms.criteria import NestedBic
from lagsieve.terms.least_squares import fit_least_squares, fit_with_noise_model
from lagsieve.terms.local_search import LocalSearch
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import PathSearch, PathStep, compute_max_term_count

BASE_WORK_BUDGET = 3e8  # multiply-adds per optional stage, at effort=1
BUDGET_PASS_COUNT = 30  # passes over the record that are added to the base budget
INITIAL_NOISE_COEFFICIENTS = (0.0, -0.6, 0.6)  # c1; extra lags can mask colored noise
MAX_NOISE_ROWS = 4_000  # maximum rows used to select the noise model
MAX_NOISE_ALTERNATIONS = 3  # alternations of term selection and noise estimation
MAX_NOISE_ORDER = 20


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best terms under one weighting and one noise model."""

    regression: Regression
    criterion: NestedBic
    terms: tuple[int, ...]
    rss: float
    visited_terms: list[int]

    @property
    def adjusted_criterion(self) -> float:
        """The criterion, adjusted to be comparable across weightings and noise models."""
        noise_penalty = len(self.regression.noise) * math.log(len(self.regression))
        return self.criterion(self.rss, self.terms) + noise_penalty - self.regression.log_weight_sum


class Exchange(PathSearch):
    """Add, drop and swap terms to minimize an extended BIC.

    Unlike `Forward`, it can remove a term that was selected early as a proxy for the true terms,
    and it models colored noise. The criterion is that of [1]_ with a hierarchical prior: first
    over the variables, and then over the terms that they can form.

    Parameters
    ----------
    max_terms : int, optional
        The maximum number of terms.
    noise_order : int, default=2
        The maximum order of the moving-average noise model; 0 assumes white noise.
    weighted : bool or "auto", default="auto"
        Whether the weights are used in the selection. "auto" runs both variants and keeps the one
        with the lower criterion. The coefficients are always fitted with the weights.
    effort : float, default=1.0
        Scales the work budget for escaping local minima; 0 skips the restarts that exclude a term.

    Attributes
    ----------
    support_ : list of int
        The candidate indices of the selected terms. A fitted `NARX` holds the fitted search
        as `search_`.
    path_ : DataFrame
        The selected terms, ranked by backward elimination, with the `rss` and the `criterion`.
    noise_ : tuple of float
        c1, c2, ... of the noise e[t] + c1 e[t-1] + ...; empty for white noise.
    weighted_ : bool
        Whether the weights were used in the selection.

    References
    ----------
    .. [1] J. Chen and Z. Chen, "Extended Bayesian information criteria for model selection with
       large model spaces", Biometrika 95(3), 759-771, 2008.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, e = rng.uniform(-1, 1, 500), rng.normal(0, 0.1, 500)
    >>> y = np.zeros(500)
    >>> for t in range(2, 500):
    ...     y[t] = 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2 + e[t] + 0.7 * e[t - 1]
    >>> model = ls.NARX(3, 3, ls.Polynomial(2), ls.Exchange()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    >>> np.allclose(model.search_.noise_, [0.7], atol=0.1)
    True
    """

    def __init__(
        self,
        max_terms: int | None = None,
        noise_order: int = 2,
        weighted: bool | str = "auto",
        effort: float = 1.0,
    ) -> None:
        self.max_terms = max_terms
        self.noise_order = noise_order
        self.weighted = weighted
        self.effort = effort

    def _select_terms(self, regression: Regression) -> list[int]:
        check_count("noise_order", self.noise_order, minimum=0, maximum=MAX_NOISE_ORDER)
        check_choice("weighted", self.weighted, ("auto", True, False))
        if not (isinstance(self.effort, Real) and float(self.effort) >= 0):
            raise InputError(f"effort must be a number of at least 0, not {self.effort!r}")
        requires_weights = bool(self.weighted) and not isinstance(self.weighted, str)
        regressions = [] if requires_weights else [replace(regression, weights=None)]
        if requires_weights or (self.weighted and regression.weights is not None):
            regressions.append(regression)
        best_optimum = _select_best_optimum(
            [self._run_local_search(variant, use_restarts=True) for variant in regressions]
        )
        if (
            self.noise_order
            and best_optimum.visited_terms
            and best_optimum.rss > best_optimum.criterion.bic.min_rss
        ):
            best_optimum = self._select_noise_model(best_optimum)
        self.noise_ = best_optimum.regression.noise
        self.weighted_ = best_optimum.regression.weights is not None
        self._steps = _prune_and_rank_terms(best_optimum)
        return [step.term for step in self._steps[1:]]

    def _run_local_search(
        self,
        regression: Regression,
        initial_terms: tuple[int, ...] = (),
        use_restarts: bool = False,
    ) -> Optimum:
        """Run a local search from `initial_terms`, within the work budget set by `effort`.

        `use_restarts` adds a start from all linear terms, and restarts that each exclude one term.
        """
        local_search = LocalSearch(regression, compute_max_term_count(regression, self.max_terms))
        work_per_pass = len(regression) * len(regression.candidates)
        budget = self.effort * (BASE_WORK_BUDGET + BUDGET_PASS_COUNT * work_per_pass)
        local_search.search_from_terms(initial_terms, max(budget, BASE_WORK_BUDGET))
        if use_restarts:
            local_search.search_from_linear_terms(max(budget, BASE_WORK_BUDGET))
            local_search.restart_with_exclusions(budget)
        best_result = local_search.best_result
        visited_terms = sorted(local_search.projection.visited_terms)
        return Optimum(
            regression, local_search.criterion, best_result.terms, best_result.rss, visited_terms
        )

    def _select_noise_model(self, white_optimum: Optimum) -> Optimum:
        """Select a noise model using the terms that `white_optimum` visited.

        If it lowers the criterion, repeat the search over all candidates under that noise model.
        """
        log_progress("selecting a noise model")
        regression = white_optimum.regression
        first_row = max(len(white_optimum.regression) - MAX_NOISE_ROWS, 0) // 2
        subproblem = regression.restrict_terms(white_optimum.visited_terms).restrict_rows(
            slice(first_row, first_row + MAX_NOISE_ROWS)
        )
        white_suboptimum = self._run_local_search(
            subproblem, tuple(map(white_optimum.visited_terms.index, white_optimum.terms))
        )
        initial_optima = [
            self._run_local_search(replace(subproblem, noise=(c,))) if c else white_suboptimum
            for c in INITIAL_NOISE_COEFFICIENTS
        ]
        distinct_optima = {frozenset(optimum.terms): optimum for optimum in initial_optima}.values()
        colored_suboptimum = self._alternate_terms_and_noise(
            _select_best_optimum([self._refit_noise(optimum) for optimum in distinct_optima])
        )
        if (
            not colored_suboptimum.regression.noise
            or colored_suboptimum.adjusted_criterion >= white_suboptimum.adjusted_criterion
        ):
            return white_optimum
        terms = tuple(white_optimum.visited_terms[j] for j in colored_suboptimum.terms)
        colored_optimum = self._run_local_search(
            replace(regression, noise=colored_suboptimum.regression.noise), terms, use_restarts=True
        )
        return _select_best_optimum([white_optimum, colored_optimum])

    def _alternate_terms_and_noise(self, optimum: Optimum) -> Optimum:
        """Alternate term selection and noise estimation until the term set is unchanged."""
        for _ in range(MAX_NOISE_ALTERNATIONS):
            new_optimum = self._run_local_search(optimum.regression, optimum.terms)
            if set(new_optimum.terms) == set(optimum.terms):
                break
            optimum = self._refit_noise(new_optimum)
        return optimum

    def _refit_noise(self, optimum: Optimum) -> Optimum:
        """Refit the noise model of `optimum`, selecting its order up to `noise_order`."""
        selected_regression, optima = optimum.regression.restrict_terms(optimum.terms), []
        for order in range(self.noise_order + 1):
            fit = fit_with_noise_model(selected_regression, order)
            regression = replace(optimum.regression, noise=fit.regression.noise)
            optima.append(replace(optimum, regression=regression, rss=fit.rss))
        return _select_best_optimum(optima)


def _select_best_optimum(optima: list[Optimum]) -> Optimum:
    return min(optima, key=lambda optimum: optimum.adjusted_criterion)


def _prune_and_rank_terms(optimum: Optimum) -> list[PathStep]:
    """Drop terms whose squared sandwich t statistic is below their penalty.

    Such terms fit a few high-variance rows. Return the others, ranked by backward elimination.
    """
    terms, criterion = list(optimum.terms), optimum.criterion
    while True:
        fit = fit_least_squares(optimum.regression.restrict_terms(terms))
        if not terms or fit.rss <= criterion.bic.min_rss:
            break
        covariance = fit.compute_covariance(is_noise_known=True)
        squared_t_statistics = fit.coefficients**2 / np.diag(covariance)
        min_index = int(squared_t_statistics.argmin())
        remaining_terms = terms[:min_index] + terms[min_index + 1 :]
        term_penalty = criterion(fit.rss, terms) - criterion(fit.rss, remaining_terms)
        if squared_t_statistics[min_index] >= term_penalty:
            break
        terms = remaining_terms
    indices, rss = fit.compute_ranking()
    ranked_terms = [terms[index] for index in indices]
    criterion_values = criterion.evaluate_prefixes(rss, ranked_terms)
    return list(map(PathStep, [-1, *ranked_terms], rss, criterion_values, strict=False))
