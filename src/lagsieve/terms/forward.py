"""Forward selection."""

from collections.abc import Callable

from lagsieve.parameter_checks import check_choice, check_count
from lagsieve.terms.criteria import InformationCriterion
from lagsieve.terms.gic import GicTracker
from lagsieve.terms.incremental_qr import check_memory
from lagsieve.terms.projection import Projection
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import (
    MAX_NON_IMPROVING_STEPS,
    PathSearch,
    PathStep,
    compute_max_term_count,
)


class Forward(PathSearch):
    """Add one term at a time, and keep the best of the nested models.

    This is forward regression by orthogonal least squares [1]_. It stops after five steps without a
    new best criterion.

    Parameters
    ----------
    criterion : {"ebic", "bic", "aic", "gic"}, default="ebic"
        Under the extended BIC [2]_, the BIC and the AIC, the term that lowers the weighted RSS most
        is added. Under "gic" [3]_, the term that lowers the GIC most is added.
    n_terms : int, optional
        A fixed number of terms. Fewer are selected only if the fit is exact or no linearly
        independent candidate remains.
    max_terms : int, optional
        The maximum number of terms that the criterion may select.

    Attributes
    ----------
    support_ : list of int
        The candidate indices of the selected terms. A fitted `NARX` holds the fitted search
        as `search_`.
    path_ : DataFrame
        One row per size from 0: the `term` that it adds, the `rss` and the `criterion`.

    References
    ----------
    .. [1] S. Chen, S. A. Billings and W. Luo, "Orthogonal least squares methods and their
       application to non-linear system identification", Int. J. Control 50(5), 1873-1896, 1989.
    .. [2] J. Chen and Z. Chen, "Extended Bayesian information criteria for model selection with
       large model spaces", Biometrika 95(3), 759-771, 2008.
    .. [3] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(3, 3, ls.Polynomial(2), ls.Forward()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    >>> int(model.search_.path_["criterion"].idxmin())
    2
    """

    def __init__(
        self, criterion: str = "ebic", n_terms: int | None = None, max_terms: int | None = None
    ) -> None:
        self.criterion = criterion
        self.n_terms = n_terms
        self.max_terms = max_terms

    def _select_terms(self, regression: Regression) -> list[int]:
        check_choice("criterion", self.criterion, ("aic", "bic", "ebic", "gic"))
        check_count("n_terms", self.n_terms, optional=True)
        max_term_count = self.n_terms or compute_max_term_count(regression, self.max_terms)
        check_memory(regression, self.n_terms or 0)
        projection = Projection(regression)
        criterion = InformationCriterion.from_projection(projection, self.criterion)
        gic_tracker = GicTracker(projection) if self.criterion == "gic" else None
        compute_score = (
            gic_tracker.update_criterion
            if gic_tracker
            else lambda: criterion(projection.rss, len(projection.selected_terms))
        )
        max_non_improving_steps = self.n_terms or MAX_NON_IMPROVING_STEPS
        best_terms, self._steps = run_forward_selection(
            projection,
            max_term_count,
            compute_score,
            (gic_tracker or projection).find_best_addition,
            max_non_improving_steps,
        )
        return projection.selected_terms if self.n_terms else best_terms


def run_forward_selection(
    projection: Projection,
    max_term_count: int,
    compute_score: Callable[[], float],
    propose_term: Callable[[], int | None] | None = None,
    max_non_improving_steps: int = MAX_NON_IMPROVING_STEPS,
) -> tuple[list[int], list[PathStep]]:
    """Add terms to `projection` until it has `max_term_count`, or the score stops improving.

    Stop after `max_non_improving_steps` consecutive steps without a new minimum. Return the terms
    with the minimum score, and the path from the initial model.
    """
    selected_terms = projection.selected_terms
    steps = [PathStep(-1, projection.rss, compute_score())]
    best_score, best_term_count = steps[0].criterion, len(selected_terms)
    while len(selected_terms) < min(max_term_count, best_term_count + max_non_improving_steps):
        if (j := (propose_term or projection.find_best_addition)()) is None:
            break
        if projection.add_term(j):
            steps.append(PathStep(j, projection.rss, compute_score()))
            if steps[-1].criterion < best_score:
                best_score, best_term_count = steps[-1].criterion, len(selected_terms)
    return selected_terms[:best_term_count], steps
