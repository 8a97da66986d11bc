"""Entry points that select and fit an equation on a record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from lagsieve.data.record import Record
from lagsieve.errors import InputError, Message, Option
from lagsieve.model.domain import check_domains
from lagsieve.model.equations import Equation
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import DOMAINS, Factor, Term, collect_variables
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.terms.bases import Basis
from lagsieve.terms.candidates import Candidates
from lagsieve.terms.least_squares import LeastSquaresFit, fit_least_squares, fit_with_noise_model
from lagsieve.terms.projection import EXACT_FIT_TOLERANCE
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import Search

MAX_OFFSET_RATIO = 10  # |mean| / std above which a signal causes a warning


@dataclass(frozen=True, eq=False)
class Selection:
    """An equation, its coefficients' covariance, the fitted search and basis, and the rows used."""

    equation: Equation
    covariance: Floats
    search: Search
    basis: Basis
    rows: Indices


def select_equation(
    record: Record,
    output: str,
    variables: Sequence[Factor],
    basis: Basis,
    search: Search,
    *,
    known_terms: Mapping[Term, float] = frozendict(),
    rows: Indices | None = None,
    n_jobs: int | None = 1,
) -> Selection:
    """Select and fit the terms that `basis` builds from `variables`.

    The `known_terms` are subtracted from the target first, and returned as fixed terms. A known
    term that `search` also selects is returned as a free term, with the sum of both coefficients.
    """
    if not isinstance(basis, Basis):
        raise InputError(f"basis must be a basis such as Polynomial(2), not {basis!r}")
    if not isinstance(search, Search):
        raise InputError(f"search must be a search such as Exchange(), not {search!r}")
    required_variables = collect_variables([Term(tuple(variables)), *known_terms])
    has_explicit_rows = rows is not None
    if rows is None:
        rows = record.find_usable_rows(required_variables, [output], min_row_count=2)
    basis = clone(basis).fit(record, variables, rows)
    if not len(basis.candidates_):
        raise InputError(f"the basis {basis!r} has no terms")
    extra_variables = collect_variables([Term(basis.candidates_.factors)]) - required_variables
    if extra_variables and not has_explicit_rows:
        rows = record.find_usable_rows(
            required_variables | extra_variables, [output], min_row_count=2
        )

    regression = _build_regression(record, output, basis.candidates_, known_terms, rows, n_jobs)
    search = clone(search).fit(regression)
    terms = {j: basis.candidates_[j] for j in search.support_}
    support = sorted(terms, key=lambda j: (_get_sort_key(terms[j]), j))
    fit = _fit_regression(replace(regression.restrict_terms(support), noise=search.noise_))
    if search.shrunken_:
        fit = fit.replace_coefficients(np.array([search.shrunken_[j] for j in support]))
    elif negligible_terms := {support[index] for index in _find_negligible_terms(fit)}:
        support = [j for j in support if j not in negligible_terms]
        search.support_ = [j for j in search.support_ if j not in negligible_terms]
        fit = fit_least_squares(regression.restrict_terms(support))
    free_terms = [terms[j] for j in support]
    ordered_terms = sorted(
        [*(term for term in known_terms if term not in free_terms), *free_terms], key=_get_sort_key
    )
    coefficients = tuple(known_terms.get(term, 0.0) for term in ordered_terms)
    initial_equation = Equation(
        output,
        tuple(ordered_terms),
        coefficients,
        fixed_terms=frozenset(known_terms).difference(free_terms),
    )
    return Selection(*_apply_fit(initial_equation, fit), search, basis, regression.rows)


def fit_equation(
    record: Record, equation: Equation, rows: Indices | None = None, n_jobs: int | None = 1
) -> tuple[Equation, Floats]:
    """Refit the free coefficients and noise model of `equation`; also return the covariance."""
    if rows is None:
        rows = record.find_usable_rows(collect_variables(equation.terms), [equation.signal])
    known_terms = {
        term: coefficient
        for term, coefficient in equation.to_dict().items()
        if term in equation.fixed_terms
    }
    free_terms = Candidates.from_terms(term for term in equation.terms if term not in known_terms)
    regression = _build_regression(record, equation.signal, free_terms, known_terms, rows, n_jobs)
    initial_equation = equation.replace_terms(
        {term: known_terms.get(term, 0.0) for term in equation.terms}
    )
    return _apply_fit(
        initial_equation, _fit_regression(replace(regression, noise=equation.noise.ma_coefficients))
    )


def build_offset_warnings(record: Record, signals: Iterable[str]) -> tuple[str, ...]:
    """Return a warning for the first of `signals` with |mean| > `MAX_OFFSET_RATIO` * std.

    The powers of such a signal are nearly collinear, which makes term selection unreliable.
    """
    for signal in signals:
        low, high = record.ranges[signal]
        if low * high <= 0 or low == high:
            continue
        mean, std = np.nanmean(record[signal]), np.nanstd(record[signal])
        if abs(mean) > MAX_OFFSET_RATIO * std:
            message = (
                f"{signal!r} has a mean of {mean:.4g} and a standard deviation of {std:.3g}, "
                "so its terms are nearly collinear: center the signals with "
            )
            return (Message(message, Option("center", True)),)
    return ()


def _build_regression(
    record: Record,
    output: str,
    candidates: Candidates,
    known_terms: Mapping[Term, float],
    rows: Indices,
    n_jobs: int | None,
) -> Regression:
    """Build the regression of `output` minus `known_terms`, on the rows of positive weight."""
    weights = None
    if record.weights is not None:
        rows = rows[record.weights[rows] > 0]
        weights = record.weights[rows] / record.weights[rows].max()
        weights = None if weights.min() == 1 else weights / weights.mean()
    if any(factor.shape in DOMAINS for factor in candidates.factors):
        check_domains(candidates, record, rows)
    regression = Regression(record, candidates, rows, record[output][rows], weights, (), n_jobs)
    if known_terms:
        known_regression = Regression(
            record, Candidates.from_terms(known_terms), rows, regression.target
        )
        coefficients = np.array(list(known_terms.values()), float)
        for block in known_regression.blocks:
            known_columns = known_regression.compute_raw_columns(block, slice(None))
            regression.target[block] -= coefficients @ known_columns
    return regression


def _get_sort_key(term: Term) -> tuple[bool, int]:
    return not term.is_linear, term.degree


def _find_negligible_terms(fit: LeastSquaresFit) -> list[int]:
    """Return the indices of terms whose coefficients are rounding error in an exact fit."""
    rss_tolerance = EXACT_FIT_TOLERANCE * (
        fit.rss + fit.target_coordinates @ fit.target_coordinates
    )
    if fit.rss > rss_tolerance or len(fit.whitener) < len(fit.coefficients):
        return []
    indices, rss = fit.compute_ranking()
    return indices[np.count_nonzero(np.greater(rss, rss_tolerance)) :]


def _fit_regression(regression: Regression) -> LeastSquaresFit:
    return fit_with_noise_model(regression, len(regression.noise))


def _apply_fit(initial_equation: Equation, fit: LeastSquaresFit) -> tuple[Equation, Floats]:
    """Return `initial_equation` with `fit` added to its free coefficients, and the covariance."""
    free_mask = np.array(
        [term not in initial_equation.fixed_terms for term in initial_equation.terms], bool
    )
    coefficients = np.array(initial_equation.coefficients, float)
    coefficients[free_mask] += fit.coefficients
    covariance = np.zeros((len(free_mask), len(free_mask)))
    covariance[np.ix_(free_mask, free_mask)] = fit.compute_covariance()
    noise = NoiseModel(fit.regression.noise, fit.variance)
    equation = replace(initial_equation, coefficients=tuple(coefficients.tolist()), noise=noise)
    return equation, covariance
