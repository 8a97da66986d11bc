"""Hysteresis models with a hidden Bouc-Wen state.

The state z integrates the increments v of the output (a yielding spring) or of an input (an
actuator with backlash), and decays in proportion to the distance traveled:

    z[t] = z[t-1] + v - a |v| z[t-1] - b v |z[t-1]|
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.hidden_state_search import HIDDEN_STATE, HiddenStateSearch
from lagsieve.identify.families.linear_filters import fit_steiglitz_mcbride
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Shape, Term

#: Initial distances over which the state saturates, in standard deviations of the driving signal.
_YIELD_DISTANCES = (0.7, 5.0)
_HYSTERETIC_STIFFNESS_FRACTION = 0.6
_LINEAR_ORDER = 2
_COUPLING_ITERATIONS = 5


@dataclass(frozen=True)
class Hysteresis:
    """A low-order linear model coupled to a Bouc-Wen state."""

    structures = (HIDDEN_STATE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        search = HiddenStateSearch.from_context(context)
        if search and (
            fit := search.search_hidden_state_model(
                _generate_initial_models(search), partial(_propose_terms, search)
            )
        ):
            yield Candidate(self, "Bouc-Wen", fit, HIDDEN_STATE)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        state_equation = model.equations[0]
        source_signal = _find_increment_factor(state_equation).variable.signal
        yield ModelNote(
            f"Hysteresis: the Bouc-Wen state {state_equation.signal} integrates the increments "
            f"of {source_signal} and saturates, so it depends on past reversals of "
            f"{source_signal}.",
            "hysteresis",
        )


def _find_increment_factor(state_equation: Equation) -> Factor:
    """Return the first difference v that drives the Bouc-Wen state."""
    return next(
        factor
        for term in state_equation.fixed_terms
        for factor in term.factors
        if factor.subtrahend
    )


def _generate_initial_models(search: HiddenStateSearch) -> Iterator[Model]:
    """Yield initial models for each yield distance, with z driven by the output or by one input."""
    linear_filter, _ = fit_steiglitz_mcbride(
        search.u, search.y, search.weights, _LINEAR_ORDER, _LINEAR_ORDER + 2
    )
    state_factor, output_factor = (
        Factor(Variable(search.context.build_hidden_name("z"), 0)),
        search.context.build_factor(search.output, 1),
    )
    linear_terms = search.build_linear_terms(linear_filter)
    # The hysteretic spring replaces a fraction of the linear stiffness.
    hysteretic_stiffness = _HYSTERETIC_STIFFNESS_FRACTION * linear_filter.a.sum()
    output_driven_terms = linear_terms | {
        Term.from_factors(output_factor): linear_terms[Term.from_factors(output_factor)]
        + hysteretic_stiffness,
        Term.from_factors(state_factor): -hysteretic_stiffness,
    }
    input_driven_terms = linear_terms | {
        Term.from_factors(state_factor.shift_lags(lag)): 0.0 for lag in range(_LINEAR_ORDER)
    }
    for yield_distance in _YIELD_DISTANCES:
        yield _build_coupled_model(
            search, output_factor.variable, yield_distance, output_driven_terms
        )
        yield from (
            _build_coupled_model(search, d.variable, yield_distance, input_driven_terms)
            for d in search.input_factors
        )


def _build_coupled_model(
    search: HiddenStateSearch,
    source: Variable,
    yield_distance: float,
    output_terms: dict[Term, float],
) -> Model:
    """Build a model with a state driven by `source`, and fit the coefficients of `output_terms`.

    `yield_distance` is in standard deviations of `source`.
    """
    name, increment, values = (
        search.context.build_hidden_name("z"),
        Factor.from_first_difference(source),
        search.subsample[source.signal],
    )
    previous_state = Factor(Variable(name, 1))
    # The state overshoots if one increment exceeds the saturation level.
    saturation_level = (
        max(yield_distance * np.nanstd(values), np.nanquantile(np.abs(np.diff(values)), 0.99))
        or 1.0
    )
    fixed_terms = {Term.from_factors(previous_state): 1.0, Term.from_factors(increment): 1.0}
    state_terms = fixed_terms | {
        Term.from_factors(_to_absolute(increment), previous_state): -1 / saturation_level,
        Term.from_factors(increment, _to_absolute(previous_state)): 0.0,
    }
    equations = [
        Equation.from_terms(name, state_terms, list(state_terms)),
        Equation.from_terms(search.output, output_terms),
    ]
    model = search.context.build_model(
        equations, {name: np.array([-saturation_level, saturation_level])}
    )
    # Keep the state equation fixed at first. Its coefficients are ill-conditioned until the output
    # depends on the state.
    model = search.fit_model(model, _COUPLING_ITERATIONS).model
    return model.replace_equation(Equation.from_terms(name, state_terms, list(fixed_terms)))


def _propose_terms(search: HiddenStateSearch, fit: SimulationFit) -> dict[str, list[Term]]:
    """Return candidate terms by signal: linear and cubic terms, and Bouc-Wen products at other
    lags.

    The products compensate for the discretization error of a long sample time.
    """
    if not fit.model.hidden:
        return {}
    equation = fit.model.equations[0]
    increment = _find_increment_factor(equation)
    state_factor = Factor(Variable(equation.signal, 0))
    increments, lagged_states = (
        [increment, increment.shift_lags(1)],
        [state_factor.shift_lags(1), state_factor.shift_lags(2)],
    )
    increments += [increment._replace(subtrahend=increment.shift_lags(1).subtrahend)]
    bouc_wen_terms = [
        term
        for v, z in product(increments, lagged_states + increments)
        for term in (Term.from_factors(_to_absolute(v), z), Term.from_factors(v, _to_absolute(z)))
    ]
    z = lagged_states[0]
    bouc_wen_terms += [
        Term.from_factors(increment, z, z),
        Term.from_factors(_to_absolute(increment), z, _to_absolute(z)),
    ]
    base_factors = [
        state_factor,
        search.context.build_factor(search.output, 1),
        *search.input_factors,
    ]
    linear_terms = [
        Term.from_factors(factor.shift_lags(lag)) for factor in base_factors for lag in range(4)
    ]
    polynomial_terms = [Term.from_factors(*[base_factors[1]] * power) for power in (0, 2, 3)]
    return {
        equation.signal: [
            *bouc_wen_terms,
            Term.from_factors(increments[1]),
            Term.from_factors(z, z, z),
        ],
        search.output: [*linear_terms, *polynomial_terms, *bouc_wen_terms],
    }


def _to_absolute(factor: Factor) -> Factor:
    return factor._replace(shape=Shape.ABS)
