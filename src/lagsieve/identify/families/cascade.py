"""Models with a hidden storage state, such as an upper tank, between the inputs and the output.

A state s that can overflow is measured relative to its capacity. Then max(0, -s) is the remaining
capacity, max(0, s) is the overflow during one sample, and the capacity is fitted through the
constant of the state equation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.block_oriented.nonlinearities import (
    build_coarse_hinge_terms,
    build_mild_nonlinear_terms,
)
from lagsieve.identify.families.hidden_state_search import HIDDEN_STATE, HiddenStateSearch
from lagsieve.identify.families.linear_filters import (
    apply_filter,
    expand_roots,
    fit_numerator,
    fit_regression,
)
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Floats

#: The grid of initial time constants, in samples, for the storage state and the output.
_TIME_CONSTANTS = (2, 5, 12, 30, 80, 200)
_POLE_PAIR_COUNT = 2
#: Initial capacities, as quantiles of the storage state. None is an unlimited capacity.
_CAPACITY_QUANTILES = (None, 0.6, 0.8, 0.95)


@dataclass(frozen=True)
class Cascade:
    """A storage state with an optional capacity, in series with a first-order output equation."""

    structures = (HIDDEN_STATE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        search = HiddenStateSearch.from_context(context)
        if search and (
            fit := search.search_hidden_state_model(
                _generate_initial_models(search), partial(_propose_terms, search)
            )
        ):
            yield Candidate(self, "storage", fit, HIDDEN_STATE)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        storage_equation, (output,) = model.equations[0], model.outputs
        name = storage_equation.signal
        input_names = " and ".join(
            s for s in model.inputs if any(t.uses_signal(s) for t in storage_equation.terms)
        )
        note = f"Storage: the hidden state {name} is driven by {input_names} and drives {output}."
        if any(
            f.shape is Shape.HINGE and not f.offset
            for t in storage_equation.terms
            for f in t.factors
        ):
            note += f" It is measured relative to its capacity, and overflows while {name} > 0."
        yield ModelNote(note, "storage")


def _generate_initial_models(search: HiddenStateSearch) -> Iterator[Model]:
    """Yield initial models from the best pairs of first-order lags in series, at each capacity.

    If the output has a plateau, each model is also yielded with its output clipped.
    """
    poles = 1 - 1 / np.array(_TIME_CONSTANTS)
    fits = {
        (storage_pole, output_pole): fit_numerator(
            expand_roots([storage_pole, output_pole]), search.u, search.y, search.weights, 1
        )
        for storage_pole, output_pole in product(poles, poles)
    }
    for storage_pole, output_pole in sorted(fits, key=lambda pair: fits[pair][1])[
        :_POLE_PAIR_COUNT
    ]:
        gains = fits[storage_pole, output_pole][0].b[:, 0]
        for capacity in _CAPACITY_QUANTILES if gains.any() else ():
            model = _build_cascade_model(search, storage_pole, output_pole, gains, capacity)
            yield model
            if clip_limits := search.context.record_properties.clip_limits.get(search.output):
                yield model.replace_equation(replace(model.equations[-1], clip_limits=clip_limits))


def _build_cascade_model(
    search: HiddenStateSearch,
    storage_pole: float,
    output_pole: float,
    gains: Floats,
    capacity: float | None,
) -> Model:
    """Build an initial model whose storage state has the units of the dominant input.

    `gains` has one entry per input. The quadratic outflow and overflow terms start at zero.
    """
    name, output_factor = (
        search.context.build_hidden_name("s"),
        search.context.build_factor(search.output, 1),
    )
    dominant_index = int(np.argmax(np.abs(gains) * search.u.std(axis=1)))
    input_coefficients = gains / gains[dominant_index] * float(f"{1 - storage_pole:.1g}")
    inflow = input_coefficients @ search.u
    storage_state = apply_filter([1.0], np.array([1.0, -storage_pole]), inflow - inflow.mean())
    capacity_level = 0.0 if capacity is None else float(np.quantile(storage_state, capacity))
    storage_state -= capacity_level
    clipped_state = storage_state if capacity is None else np.minimum(storage_state, 0.0)
    response = apply_filter(
        [0.0, 1.0], np.array([1.0, -output_pole]), clipped_state - clipped_state.mean()
    )
    (gain,), _ = fit_regression(response[None], search.y, search.weights)

    state_factor = Factor(Variable(name, 1))
    if capacity is not None:
        state_factor = state_factor._replace(shape=Shape.HINGE, scale=-1.0)
    input_terms = [Term.from_factors(input_factor) for input_factor in _get_input_factors(search)]
    storage_terms = {Term.from_factors(state_factor): storage_pole * state_factor.scale} | dict(
        zip(input_terms, input_coefficients, strict=True)
    )
    output_mean = np.average(search.y, weights=search.weights)
    output_terms = {
        Term(): output_factor.offset
        + output_mean * (1 - output_pole)
        - gain * clipped_state.mean(),
        Term.from_factors(output_factor): output_pole,
        Term.from_factors(state_factor): gain * state_factor.scale,
    }
    # Outflows are rarely linear: that of a tank is proportional to the square root of its level.
    storage_terms[Term.from_factors(state_factor, state_factor)] = output_terms[
        Term.from_factors(state_factor, state_factor)
    ] = output_terms[Term.from_factors(output_factor, output_factor)] = 0.0
    # The state's offset is not identifiable without a capacity, so its equation has no constant.
    if capacity is None:
        storage_state += inflow.mean() / (1 - storage_pole)
        output_terms[Term()] -= gain * inflow.mean() / (1 - storage_pole)
    else:
        storage_terms[Term()] = -inflow.mean() - (1 - storage_pole) * capacity_level
        output_terms[Term.from_factors(state_factor._replace(scale=1.0))] = 0.0
    equations = [
        Equation.from_terms(name, storage_terms, [input_terms[dominant_index]]),
        Equation.from_terms(search.output, output_terms),
    ]
    return search.context.build_model(equations, {name: storage_state})


def _propose_terms(search: HiddenStateSearch, fit: SimulationFit) -> dict[str, list[Term]]:
    """Return candidate terms by signal: nonlinear flows, back pressure and additional lags."""
    if not (model := fit.model).hidden:
        return {}
    storage_equation, subsample = model.equations[0], search.subsample
    state_factor, output_factor = (
        Factor(Variable(storage_equation.signal, 1)),
        search.context.build_factor(search.output, 1),
    )
    remaining_capacity = state_factor._replace(shape=Shape.HINGE, scale=-1.0)
    has_capacity = any(remaining_capacity in term.factors for term in storage_equation.terms)
    level_factor = remaining_capacity if has_capacity else state_factor
    flow_terms = [
        Term.from_factors(level_factor),
        Term.from_factors(level_factor, level_factor),
        *build_coarse_hinge_terms(state_factor, np.array(model.ranges[storage_equation.signal])),
    ]
    flow_terms += [Term.from_factors(state_factor._replace(shape=Shape.HINGE))] * has_capacity
    input_factors = _get_input_factors(search)
    flow_terms += [
        Term.from_factors(output_factor),
        *(Term.from_factors(level_factor, factor) for factor in (output_factor, *input_factors)),
    ]
    inflow_terms = [
        Term.from_factors(input_factor.shift_lags(lag))
        for input_factor in input_factors
        for lag in (0, 1, 2, 4)
    ]
    inflow_terms += [
        term
        for d in input_factors
        for term in build_mild_nonlinear_terms(d, subsample[d.variable.signal])
    ]
    output_terms = [
        Term.from_factors(output_factor.shift_lags(1)),
        *build_mild_nonlinear_terms(output_factor, subsample[search.output]),
    ]
    return {
        storage_equation.signal: flow_terms + inflow_terms,
        search.output: [*flow_terms, *output_terms, *map(Term.from_factors, input_factors)],
    }


def _get_input_factors(search: HiddenStateSearch) -> list[Factor]:
    """Return the input factors, with any short dead time replaced by lag 1.

    Under a smooth input, two first-order lags in series are mistaken for a dead time.
    """
    return [
        search.context.build_factor(input_factor.variable.signal, 1)
        if input_factor.variable.lag < HYPERPARAMETERS.max_short_lag
        else input_factor
        for input_factor in search.input_factors
    ]
