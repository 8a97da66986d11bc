"""The weighted lasso and the adaptive lasso."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy import scipy.linalg

from lagsieve.errors import InputError
from lagsieve.parameter_checks import check_choice, check_count, check_positive
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.progress import log_progress
from lagsieve.solvers.lasso import LassoPath
from lagsieve.terms.criteria import InformationCriterion
from lagsieve.terms.folds import Moments, compute_fold_moments
from lagsieve.terms.projection import Projection
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import Search, compute_max_term_count

MAX_LASSO_CANDIDATES = 4_000  # each fold holds two square matrices of this order
MAX_FOLDS = 20  # bounds the memory of the per-fold Gram matrices
PENALTIES_PER_DECADE = 20  # density of the penalty grid in cross-validation
PATH_TERM_MARGIN = 30  # a path ends at 2 * (term count of its best point) + this margin


class PathPoint(NamedTuple):
    """A solution on a path. `score` is the cross-validation error or the extended BIC."""

    ridge: float
    penalty: float
    terms: list[int]
    coefficients: Floats
    score: float = np.nan
    std_error: float = np.nan


class Lasso(Search):
    """Minimize sum(w e^2) + penalty x sum(|theta_j| / r_j), with weights w of mean 1.

    Subclasses define r in `_compute_inverse_penalty_weights`.
    """

    choose: str
    penalty: float | None
    n_folds: int
    scale: bool
    refit: bool
    _decade_count: int  # the path's range, in decades below the penalty of the empty model

    @property
    def path_(self) -> pd.DataFrame:
        """The coefficients (one column per term) at each penalty, for the selected ridge."""
        points = [point for point in self._points if point.ridge == self._best_point.ridge]
        rows = [dict(zip(point.terms, point.coefficients, strict=True)) for point in points]
        path = pd.DataFrame(rows, pd.Index([point.penalty for point in points], name="penalty"))
        return path.fillna(0.0).set_axis(self.candidates_.format_terms(path.columns), axis=1)

    @property
    def scores_(self) -> pd.DataFrame:
        """Every point that was scored: its ridge, penalty, term count, score and standard error."""
        scores = pd.DataFrame(self._points).drop(columns=["terms", "coefficients"])
        return scores.assign(n_terms=[len(point.terms) for point in self._points])

    @property
    def coefficients_(self) -> pd.Series:
        """The lasso coefficients, before any refit."""
        return pd.Series(
            self._best_point.coefficients, self.candidates_.format_terms(self._best_point.terms)
        )

    @abstractmethod
    def _get_ridges(self) -> Sequence[float]: ...

    @abstractmethod
    def _compute_inverse_penalty_weights(
        self, moments: Moments, column_scales: Floats, ridge: float
    ) -> Floats:
        """Return r, the inverse penalty weight of each column, for the given `ridge`."""
        ...

    def _select_terms(self, regression: Regression) -> list[int]:
        self._check_parameters(regression)
        projection = Projection(regression)
        distinct_indices = np.flatnonzero(projection.allowed_mask)
        points = [PathPoint(0.0, 0.0, [], np.zeros(0), 0.0, 0.0)]
        if len(distinct_indices) and projection.span.target_squared_norm:
            points = self._score_path_points(projection, distinct_indices)
        best_point = min(points, key=_get_score)
        if self.penalty is not None:
            best_point = min(
                (p for p in points if p.penalty == self.penalty), key=_get_score, default=best_point
            )
        elif self.choose == "1se":
            points_within_one_se = [
                point for point in points if point.score <= best_point.score + best_point.std_error
            ]
            best_point = min(
                points_within_one_se, key=lambda point: (len(point.terms), point.score)
            )
        self._points, self._best_point = points, best_point
        self.penalty_, self.ridge_ = best_point.penalty, best_point.ridge
        if not self.refit:
            self.shrunken_ = dict(
                zip(best_point.terms, best_point.coefficients.tolist(), strict=True)
            )
        return best_point.terms

    def _check_parameters(self, regression: Regression) -> None:
        check_choice("choose", self.choose, ("ebic", "cv", "1se"))
        check_count("n_folds", self.n_folds, minimum=2, maximum=MAX_FOLDS)
        if self.penalty is not None:
            check_positive("penalty", self.penalty)
        if self.choose != "ebic" and len(regression) < self.n_folds:
            raise InputError(f"n_folds={self.n_folds} exceeds the row count of {len(regression)}")
        if (candidate_count := len(regression.candidates)) > MAX_LASSO_CANDIDATES:
            raise InputError(
                f"the basis has {candidate_count:,} candidate terms, and the lasso's limit is "
                f"{MAX_LASSO_CANDIDATES:,}: use a smaller basis, or a search such as Exchange()"
            )

    def _score_path_points(
        self, projection: Projection, distinct_indices: Indices
    ) -> list[PathPoint]:
        """Compute the lasso path for each ridge, and score its points as `choose` specifies."""
        regression = projection.span.regression
        log_progress("computing the lasso path")
        fold_count = 0 if self.choose == "ebic" else self.n_folds
        full_moments, folds = compute_fold_moments(
            regression.restrict_terms(distinct_indices), fold_count
        )
        column_scales = (
            np.sqrt(np.diag(full_moments.gram)) if self.scale else np.ones(len(distinct_indices))
        )
        projections = [projection]
        max_term_count = compute_max_term_count(regression, None)
        points = []
        if regression.weights is not None and not folds:  # weights need not be 1 / variance
            projections.append(Projection(replace(regression, weights=None)))

        def create_path(moments: Moments, ridge: float) -> LassoPath:
            return LassoPath(
                moments.gram,
                moments.target_products,
                self._compute_inverse_penalty_weights(moments, column_scales, ridge),
            )

        for ridge in self._get_ridges():
            path, best_point = create_path(full_moments, ridge), None
            fold_paths = [
                (create_path(training_moments, ridge), held_out_moments)
                for training_moments, held_out_moments in folds
            ]
            for penalty in self._generate_penalties(path, len(regression), stop_at_knots=not folds):
                terms = distinct_indices[path.support].tolist()
                score = (
                    _cross_validate_penalty(fold_paths, path.penalty)
                    if fold_paths
                    else _compute_refit_ebic(projections, terms)
                )
                points.append(
                    PathPoint(ridge, penalty, terms, path.coefficients[path.support], *score)
                )
                best_point = min(best_point or points[-1], points[-1], key=_get_score)
                stop_term_count = min(2 * len(best_point.terms) + PATH_TERM_MARGIN, max_term_count)
                if self.penalty is None and len(terms) >= stop_term_count:
                    break
        return points

    def _generate_penalties(
        self, path: LassoPath, row_count: int, stop_at_knots: bool
    ) -> Iterator[float]:
        """Advance `path` and yield each penalty: at knots if `stop_at_knots`, else on a grid."""
        min_path_penalty = (
            path.penalty / 10**self._decade_count
            if self.penalty is None
            else self.penalty / (2 * row_count)
        )
        while path.penalty > min_path_penalty:
            yield 2 * row_count * path.penalty
            if stop_at_knots:
                path.advance_to_knot(min_path_penalty)
            else:
                path.advance_to_penalty(
                    max(path.penalty / 10 ** (1 / PENALTIES_PER_DECADE), min_path_penalty)
                )
        path.penalty = min_path_penalty
        yield self.penalty or 2 * row_count * min_path_penalty


class WeightedLasso(Lasso):
    """Select terms by the lasso: minimize sum(w e^2) + penalty x sum(|theta_j|).

    Parameters
    ----------
    choose : {"ebic", "cv", "1se"}, default="ebic"
        The rule that selects the penalty: "ebic", the minimum extended BIC after a least-squares
        refit; "cv", the minimum cross-validation error; or "1se", the fewest terms within one
        standard error of that minimum.
    penalty : float, optional
        A fixed penalty that overrides `choose`, for weights of mean 1.
    n_folds : int, default=5
        The number of contiguous folds.
    scale : bool, default=True
        Penalize the coefficients of columns scaled to unit RMS, so that units do not matter.
    refit : bool, default=True
        Refit the selected terms by least squares. If False, keep the lasso coefficients.

    Attributes
    ----------
    support_ : list of int
        The candidate indices of the selected terms. A fitted `NARX` holds the fitted search
        as `search_`.
    penalty_ : float
        The selected penalty.
    coefficients_ : Series
        The lasso coefficients, before any refit.
    path_ : DataFrame
        The coefficients, one column per term, against the penalty.
    scores_ : DataFrame
        Every point that was scored: its ridge, penalty, term count, score and standard error.

    References
    ----------
    .. [1] R. Tibshirani, "Regression shrinkage and selection via the lasso", J. Roy. Stat. Soc. B
       58(1), 267-288, 1996.
    .. [2] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(3, 3, ls.Polynomial(2), ls.WeightedLasso()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    """

    _decade_count = 6

    def __init__(
        self,
        choose: str = "ebic",
        penalty: float | None = None,
        n_folds: int = 5,
        scale: bool = True,
        refit: bool = True,
    ) -> None:
        self.choose = choose
        self.penalty = penalty
        self.n_folds = n_folds
        self.scale = scale
        self.refit = refit

    def _get_ridges(self) -> Sequence[float]:
        return [0.0]

    def _compute_inverse_penalty_weights(
        self, moments: Moments, column_scales: Floats, ridge: float
    ) -> Floats:
        return 1 / column_scales


class AdaptiveLasso(Lasso):
    """The lasso with each term's penalty divided by its coefficient in a weighted ridge fit.

    Parameters
    ----------
    choose, penalty, n_folds, scale, refit
        As for `WeightedLasso`.
    ridges : float or sequence of float, default=(1e-6, 1e-4, 1e-2, 1.0)
        The candidate penalties of the initial ridge fit, as multiples of the number of rows. The
        ridge fit is repeated in each fold.

    Attributes
    ----------
    ridge_ : float
        The selected ridge penalty.
    support_, penalty_, coefficients_, path_, scores_
        As for `WeightedLasso`. The path is that of `ridge_`.

    References
    ----------
    .. [1] H. Zou, "The adaptive lasso and its oracle properties", J. Am. Stat. Assoc. 101(476),
       1418-1429, 2006.
    .. [2] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(3, 3, ls.Polynomial(2), ls.AdaptiveLasso(choose="1se")).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    """

    _decade_count = 10

    def __init__(
        self,
        choose: str = "ebic",
        penalty: float | None = None,
        ridges: float | Sequence[float] = (1e-6, 1e-4, 1e-2, 1.0),
        n_folds: int = 5,
        scale: bool = True,
        refit: bool = True,
    ) -> None:
        self.choose = choose
        self.penalty = penalty
        self.ridges = ridges
        self.n_folds = n_folds
        self.scale = scale
        self.refit = refit

    def _get_ridges(self) -> Sequence[float]:
        ridges = np.atleast_1d(self.ridges).tolist()
        for ridge in ridges or [None]:
            check_positive("each of ridges", ridge)
        return ridges

    def _compute_inverse_penalty_weights(
        self, moments: Moments, column_scales: Floats, ridge: float
    ) -> Floats:
        regularized_gram = moments.gram.copy()
        # Unscaled columns can be so large that `ridge` is below their rounding error.
        regularized_gram.flat[:: len(regularized_gram) + 1] += np.maximum(
            ridge * column_scales**2, 1e-11 * regularized_gram.diagonal()
        )
        cholesky_factor = scipy.linalg.cho_factor(
            regularized_gram.T, overwrite_a=True, check_finite=False
        )
        return np.abs(
            scipy.linalg.cho_solve(cholesky_factor, moments.target_products, check_finite=False)
        )


def _cross_validate_penalty(
    fold_paths: list[tuple[LassoPath, Moments]], path_penalty: float
) -> tuple[float, float]:
    """Advance `fold_paths` to `path_penalty`; return the held-out MSE and its standard error."""
    errors = []
    for path, held_out_moments in fold_paths:
        path.advance_to_penalty(path_penalty)
        errors.append(held_out_moments.compute_mse(path.coefficients))
    return float(np.mean(errors)), float(np.std(errors, ddof=1) / np.sqrt(len(errors)))


def _compute_refit_ebic(projections: list[Projection], terms: list[int]) -> tuple[float, float]:
    """Return the minimum extended BIC of `terms` over `projections`, and a NaN standard error."""
    criterion_values = []
    for projection in projections:
        projection.set_terms(terms)
        criterion_values.append(
            InformationCriterion.from_projection(projection)(projection.rss, len(terms))
            - projection.span.regression.log_weight_sum
        )
    return min(criterion_values), np.nan


def _get_score(point: PathPoint) -> float:
    return point.score
