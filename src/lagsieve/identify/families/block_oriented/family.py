"""The block-oriented family: it extends the search's fits on the record and normalizes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from lagsieve.identify.estimation.optimizer import SimulationFit, refit_on_record
from lagsieve.identify.estimation.stepwise import TermProposer, run_stepwise_search
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.block_oriented.description import describe_blocks
from lagsieve.identify.families.block_oriented.nonlinearities import (
    build_mild_nonlinear_terms,
    build_refinement_terms,
)
from lagsieve.identify.families.block_oriented.normalization import normalize_block_model
from lagsieve.identify.families.block_oriented.order_reduction import (
    reduce_filter_orders,
    simplify_nonlinearities,
)
from lagsieve.identify.families.block_oriented.search import (
    fit_block_structures,
    fit_fallback_model,
)
from lagsieve.identify.families.block_oriented.structure import (
    BLOCK_STRUCTURES,
    find_filter_inputs,
    find_nonlinearity_inputs,
)
from lagsieve.identify.families.hidden_state_search import (
    HIDDEN_STATE,
    MAX_STATE_SIZE,
    HiddenStateSearch,
    select_by_penalized_error,
)
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.term import Term

_MAX_ROUND_COUNT = 8


@dataclass(frozen=True)
class BlockOriented:
    """Hammerstein, Wiener and Wiener-Hammerstein models.

    For `structure="hidden-state"`, the input filter also gets nonlinear terms.
    """

    structures = (*BLOCK_STRUCTURES, HIDDEN_STATE)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if not (search := HiddenStateSearch.from_context(context)):
            return
        requested_structures = [name for name in BLOCK_STRUCTURES if name in context.structures]
        results: list[tuple[str, str, SimulationFit]] = []
        for structure, fit in fit_block_structures(
            search, requested_structures or BLOCK_STRUCTURES
        ).items():
            fit = _extend_fit(fit, search.widen_delay_margin())
            results += [(structure, structure, fit)] * (structure in requested_structures)
            if HIDDEN_STATE not in context.structures:
                continue
            if nonlinear_fit := _add_input_filter_nonlinearity(fit, search):
                results.append((f"nonlinear-state {structure}", HIDDEN_STATE, nonlinear_fit))
        results = [
            (configuration_id, structure, normalize_block_model(fit, search))
            for configuration_id, structure, fit in results
        ]
        results = [result for result in results if _is_usable(result[-1], search)]
        if not results and requested_structures and not context.candidates:
            structure = requested_structures[0]
            fit = normalize_block_model(fit_fallback_model(search, structure), search)
            results = [(structure, structure, fit)]
        for configuration_id, structure, fit in results:
            nonlinearities = find_nonlinearity_inputs(fit.model, search)
            signal_roles = {eq.signal: "filter" for eq in fit.model.equations}
            signal_roles |= dict.fromkeys(nonlinearities, "nonlinearity")
            yield Candidate(self, configuration_id, fit, structure, signal_roles=signal_roles)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        roles = candidate.signal_roles
        nonlinear_signals = {name for name, role in roles.items() if role == "nonlinearity"}
        yield ModelNote(describe_blocks(model, nonlinear_signals))


def _is_usable(fit: SimulationFit, search: HiddenStateSearch) -> bool:
    """Return whether `fit` has hidden signals and a small state, and improves on other candidates.

    Other families represent a linear model better, so one is accepted only if they proposed
    nothing.
    """
    model = fit.model
    is_eligible = not model.is_linear or not search.context.candidates
    has_small_state = len(model.state_variables) <= MAX_STATE_SIZE * len(search.inputs)
    return bool(model.hidden) and is_eligible and has_small_state and search.is_improvement(fit)


def _extend_fit(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Refit on `search.record`, adding knots and lags for as long as they lower the criterion."""

    def add_knots_and_lags(fit: SimulationFit) -> SimulationFit:
        for _ in range(_MAX_ROUND_COUNT):
            previous_fit = fit
            fit = _add_terms(fit, partial(_propose_nonlinear_terms, search=search), 1, batch_size=4)
            fit = _add_terms(fit, partial(_propose_lag_terms, search=search), 1, batch_size=1)
            if fit is previous_fit:
                break
            fit = fit.refit(max_iterations=2 * HYPERPARAMETERS.max_iterations)
        return fit

    initial_fit = refit_on_record(fit, search.record)
    fit = add_knots_and_lags(initial_fit)
    # Repeat the order reduction: the filters may have compensated for a coarse nonlinearity, or a
    # dropped term may have hidden a pole-zero cancellation.
    if fit.mse < initial_fit.mse / 2 or fit.model.n_terms < initial_fit.model.n_terms:
        subsample_fit = refit_on_record(fit, search.subsample)
        if (reduced_fit := reduce_filter_orders(subsample_fit, search)) is not subsample_fit:
            fit = select_by_penalized_error(
                [fit, add_knots_and_lags(refit_on_record(reduced_fit, search.record))]
            )
    return fit


def _add_terms(
    fit: SimulationFit, term_proposer: TermProposer, max_round_count: int, batch_size: int
) -> SimulationFit:
    """Run the stepwise search with twice the usual penalty on adding a term."""
    return run_stepwise_search(
        fit,
        term_proposer,
        max_round_count,
        2 * HYPERPARAMETERS.term_penalty,
        batch_size,
        prune_penalty=HYPERPARAMETERS.term_penalty,
    )


def _propose_nonlinear_terms(
    fit: SimulationFit, search: HiddenStateSearch
) -> dict[str, list[Term]]:
    """Return candidate powers and hinges for each static nonlinearity."""
    simulation = fit.simulate_signals()
    return {
        signal: build_refinement_terms(source, simulation[source.variable.signal])
        for signal, source in find_nonlinearity_inputs(fit.model, search).items()
    }


def _propose_lag_terms(fit: SimulationFit, search: HiddenStateSearch) -> dict[str, list[Term]]:
    """Return candidate terms for each filter: every lag up to one beyond its current maximum."""
    model, proposed_terms = fit.model, dict[str, list[Term]]()
    can_add_state = len(model.state_variables) < MAX_STATE_SIZE
    for signal, input_factors in find_filter_inputs(model, search).items():
        proposed_terms[signal] = []
        factors = (search.context.build_factor(signal, 1), *input_factors)
        for name, min_lag in (factor.variable for factor in factors):
            lags = [lag for source_signal, lag in model.variables if source_signal == name]
            max_lag = max([min_lag - 1, *lags])
            max_lag = min(
                max_lag + (can_add_state or name in model.inputs),
                min_lag + HYPERPARAMETERS.max_short_lag - 1,
            )
            proposed_terms[signal] += [
                Term.from_factors(search.context.build_factor(name, lag))
                for lag in range(min_lag, max_lag + 1)
            ]
    return proposed_terms


def _add_input_filter_nonlinearity(
    fit: SimulationFit, search: HiddenStateSearch
) -> SimulationFit | None:
    """Add nonlinear terms to the input filter. Return None if it is absent or stays linear."""
    if (x := search.context.build_hidden_name("x")) not in fit.model.hidden:
        return None
    simulation, filter_equation = fit.simulate_signals(), fit.model.get_equation(x)
    state_factor = search.context.build_factor(x, 1)
    input_factors = [
        f for term in filter_equation.terms for f in term.factors if f.variable.signal != x
    ]
    terms = [Term.from_factors(state_factor, input_factor) for input_factor in input_factors]
    terms += [
        term
        for f in (state_factor, *input_factors)
        for term in build_mild_nonlinear_terms(f, simulation[f.variable.signal])
    ]
    nonlinear_fit = _add_terms(fit, lambda _: {x: terms}, 3, batch_size=1)
    if x not in nonlinear_fit.model.hidden:
        return None
    if all(term.is_linear for term in nonlinear_fit.model.get_equation(x).terms):
        return None
    # The static nonlinearity compensated for these terms, so a simpler one may now suffice.
    return simplify_nonlinearities(nonlinear_fit, search)
