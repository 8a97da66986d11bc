"""Terms proposed to the stepwise search. Their count is limited, since each needs a sensitivity."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement, islice

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.one_step import ROUNDING_FRACTION, round_within_tolerance
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.estimation.stepwise import TermProposer
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Equation
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.terms.selection import Selection

_MAX_DEGREE = 3
_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
#: The minimum distance from a knot to an end of the range, in standard deviations. A knot nearer
#: the end would fit a single level of a step test with an extreme slope.
_MIN_KNOT_DISTANCE = 0.2
_FRICTION_WIDTHS = (0.02, 0.2)  # as fractions of the velocity's standard deviation


def build_basis_proposer(selections: Mapping[str, Selection]) -> TermProposer:
    """Return a proposer of the candidate terms in the basis of each output's selection."""
    return partial(_propose_basis_terms, selections)


def _propose_basis_terms(
    selections: Mapping[str, Selection], fit: SimulationFit
) -> dict[str, list[Term]]:
    """Rank linear terms first, and then those with the fewest variables that `fit` does not use."""

    def rank_term(term: Term) -> tuple[bool, int]:
        return not term.is_linear, len(term.variables - fit.model.variables)

    max_term_count = HYPERPARAMETERS.proposal_count_limits[1]
    proposed_terms = {}
    for output, selection in selections.items():
        candidates = islice(selection.basis.candidates_, 50 * max_term_count)
        proposed_terms[output] = sorted(candidates, key=rank_term)[:max_term_count]
    return proposed_terms


def generate_hinges(factor: Factor, record: Record) -> list[Factor]:
    """Return hinges of `factor` with knots at its quantiles in `record`.

    Each is nonzero toward the nearer end of the range, so that it affects the fewest samples.
    """
    column = _evaluate_factor(factor, record)
    column = np.sort(column[:: len(column) // HYPERPARAMETERS.initial_fit_row_count + 1])
    if np.count_nonzero(column[1:] != column[:-1]) < 3:
        return []
    std, (low, high) = float(column.std()), column[[0, -1]].tolist()
    knots = {quantile: column.item(int(quantile * len(column))) for quantile in _KNOT_QUANTILES}
    return list(
        dict.fromkeys(
            factor._replace(
                shape=Shape.HINGE,
                offset=round_within_tolerance(knot + factor.offset, ROUNDING_FRACTION * std),
                scale=1.0 if quantile >= 0.5 else -1.0,
            )
            for quantile, knot in knots.items()
            if min(knot - low, high - knot) > _MIN_KNOT_DISTANCE * std
        )
    )


def generate_friction_terms(output: str, record: Record) -> list[Term]:
    """Return terms for sharp and smooth Coulomb friction, asymmetric friction and drag."""
    velocity = Factor.from_first_difference(Variable(output, 1))
    if not (velocity_std := float(np.std(_evaluate_factor(velocity, record)))) > 0:
        return []
    coulomb_terms = [
        Term.from_factors(
            velocity._replace(shape=Shape.TANH, scale=round_within_tolerance(width, 0.2 * width))
        )
        for width in velocity_std * np.array(_FRICTION_WIDTHS)
    ]
    absolute_velocity = velocity._replace(shape=Shape.ABS)
    return [
        *coulomb_terms,
        Term.from_factors(absolute_velocity),
        Term.from_factors(velocity, absolute_velocity),
    ]


def _evaluate_factor(factor: Factor, record: Record) -> np.ndarray:
    rows = record.find_usable_rows(factor.variables, [], min_row_count=0)
    return compute_factor_columns([factor], record, rows)[0] if len(rows) else np.zeros(1)


@dataclass(frozen=True, eq=False)
class NeighborhoodProposer:
    """Proposes terms adjacent to those of an equation: a new lag, an additional factor or a hinge.

    `variables` holds the linear factors of each equation, in order of decreasing relevance.
    """

    variables: Mapping[str, Sequence[Factor]]
    is_linear: bool = False

    def __call__(self, fit: SimulationFit) -> dict[str, list[Term]]:
        equations = [eq for eq in fit.model.equations if eq.signal in self.variables]
        record = fit.simulate_signals() if fit.model.hidden else fit.record
        proposal_count = int(
            np.clip(fit.effective_sample_sizes.sum() / 2, *HYPERPARAMETERS.proposal_count_limits)
        )
        count_per_equation = proposal_count // max(len(equations), 1)
        get_cached_hinges = cache(partial(generate_hinges, record=record))

        def get_hinges(factor: Factor) -> list[Factor]:
            """Return the hinges of `factor`. All lags of a signal share the same knots."""
            lag = factor.variable.lag if not factor.subtrahend else 0
            return [hinge.shift_lags(lag) for hinge in get_cached_hinges(factor.shift_lags(-lag))]

        return {
            eq.signal: _take_new_terms(
                self._generate_ranked_terms(eq, record, get_hinges), eq, count_per_equation
            )
            for eq in equations
        }

    def _generate_ranked_terms(
        self, equation: Equation, record: Record, get_hinges: Callable[[Factor], list[Factor]]
    ) -> Iterator[Term]:
        """Yield terms for `equation` by priority, alternating between the kinds of term."""
        signal, available_signals = equation.signal, set(record.signals)
        factors = [
            f for f in self.variables[signal] if Term.from_factors(f).signals <= available_signals
        ]
        yield Term()
        if self.is_linear:
            yield from map(Term.from_factors, factors)
            return
        free_terms = [term for term in equation.terms if term not in equation.fixed_terms]
        used_variables = {variable for term in free_terms for variable in term.variables}
        active_factors = [factor for factor in factors if factor.variable in used_variables]
        top_factor_per_signal = list(
            {f.variable.signal: f for f in reversed(factors + active_factors)}.values()
        )
        nonlinear_terms = [term for term in free_terms if not term.is_linear]
        nonlinear_variables = {
            factor.variables for term in nonlinear_terms for factor in term.factors
        }
        priority_factors = list(
            dict.fromkeys(
                [
                    *(f for f in active_factors if f.variables in nonlinear_variables),
                    *active_factors,
                    *top_factor_per_signal,
                ]
            )
        )

        has_velocity = {Variable(signal, 1), Variable(signal, 2)} <= Term(tuple(factors)).variables
        friction_terms = generate_friction_terms(signal, record) if has_velocity else []
        yield from friction_terms
        # Multiplied by a signal, these terms describe hysteresis.
        hysteresis_terms = [term for term in friction_terms[1:] if term.degree == 1]
        allowed_variables = {factor.variables for factor in factors}
        yield from _interleave_terms(
            (Term.from_factors(factor) for factor in factors),
            (
                Term.from_factors(*[factor] * power)
                for factor in priority_factors
                for power in (2, 3)
            ),
            (
                shifted_term
                for term in nonlinear_terms
                for shifted_term in _generate_shifted_terms(term, allowed_variables)
            ),
            (
                Term.from_factors(hinge)
                for factor in priority_factors
                for hinge in get_hinges(factor)
            ),
            (Term.from_factors(*pair) for pair in _generate_products(priority_factors, 2)),
            (
                Term.from_factors(*term.factors, factor)
                for factor in priority_factors
                for term in nonlinear_terms
                if term.degree < _MAX_DEGREE
            ),
            (Term.from_factors(*triple) for triple in _generate_products(priority_factors, 3)),
            (
                Term.from_factors(*term.factors, factor)
                for factor in priority_factors
                for term in hysteresis_terms
            ),
        )


def _generate_products(factors: Sequence[Factor], degree: int) -> Iterator[tuple[Factor, ...]]:
    """Yield all products of `degree` factors, starting with those of the first `factors`."""
    for prefix_length, factor in enumerate(factors, 1):
        for cofactors in combinations_with_replacement(factors[:prefix_length], degree - 1):
            yield (*cofactors, factor)


def _generate_shifted_terms(
    term: Term, allowed_variables: set[tuple[Variable, ...]]
) -> Iterator[Term]:
    """Yield `term` with the lag of all factors, or of one factor, changed by 1 or -1."""
    indices = range(len(term.factors))
    for shift in (1, -1):
        for shifted_indices in [indices, *([index] for index in indices)]:
            factors = [
                f.shift_lags(shift * (i in shifted_indices)) for i, f in enumerate(term.factors)
            ]
            if all(factor.variables in allowed_variables for factor in factors):
                yield Term.from_factors(*factors)


def _interleave_terms(*iterators: Iterator[Term]) -> Iterator[Term]:
    active_iterators = list(iterators)
    while active_iterators:
        for iterator in list(active_iterators):
            if (term := next(iterator, None)) is None:
                active_iterators.remove(iterator)
            else:
                yield term


def _take_new_terms(terms: Iterable[Term], equation: Equation, count: int) -> list[Term]:
    """Return the first `count` distinct `terms` that are not in `equation`."""
    unique_terms = dict.fromkeys(equation.terms)
    for term in terms:
        unique_terms[term] = None
        if len(unique_terms) == len(equation.terms) + count:
            break
    return list(unique_terms)[len(equation.terms) :]
