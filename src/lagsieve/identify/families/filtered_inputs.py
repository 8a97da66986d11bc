"""Sparse models in filtered inputs. They have no output feedback, so they cannot diverge."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import is_stable, optimize_model
from lagsieve.identify.estimation.stepwise import prune_terms, run_stepwise_search
from lagsieve.identify.estimation.term_proposals import NeighborhoodProposer
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.descriptions import describe_modes
from lagsieve.identify.families.filter_bank import FilterBank, FirstOrderFilter
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Term, collect_variables
from lagsieve.terms.bases import Polynomial, Terms
from lagsieve.terms.forward import Forward
from lagsieve.terms.local_bases import Hinge
from lagsieve.terms.selection import fit_equation, select_equation

FILTERED = "filtered"
_TERM_COUNTS = (4, 8)
_MAX_FACTOR_COUNT = 60


@dataclass(frozen=True)
class FilteredInputs:
    """Terms selected from a filter bank, with time constants fitted by simulation error."""

    structures = (FILTERED,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if not context.is_miso:
            return
        filter_bank = FilterBank(context)
        if len(filter_bank.rows) < 10 * max(_TERM_COUNTS):
            return
        linear_filters, nonlinear_filters = _build_filters(filter_bank)
        filters = {
            context.build_hidden_name(f"b{number}"): input_filter
            for number, input_filter in enumerate(linear_filters + nonlinear_filters)
        }
        record, output = filter_bank.build_record(filters), context.output
        factors = [input_filter.to_factor(name) for name, input_filter in filters.items()]
        undelayed_factors = [
            factor
            for name in context.inputs
            for factor in filter_bank.build_input_term(name).factors
        ]
        basis = Polynomial(1)
        if not context.is_linear:
            basis = (
                Polynomial(2)
                + Hinge(3)
                + Terms([Term.from_factors(f) for f in factors[len(linear_filters) :]])
            )
        rows = np.intersect1d(
            filter_bank.rows,
            record.find_usable_rows(
                collect_variables(map(Term.from_factors, undelayed_factors)), []
            ),
        )
        constant_term = {Term(): float(np.mean(filter_bank.target))}
        search = select_equation(
            record,
            output,
            undelayed_factors + factors[: len(linear_filters)],
            basis,
            Forward(n_terms=max(_TERM_COUNTS)),
            known_terms=constant_term,
            rows=rows,
        ).search
        for term_count in _TERM_COUNTS:
            terms = dict.fromkeys(
                [Term(), *(search.candidates_[j] for j in search.support_[:term_count])], 0
            )
            equation, _ = fit_equation(record, Equation.from_terms(output, terms), rows)
            used_names = [name for name in filters if any(term.uses_signal(name) for term in terms)]
            renames = {
                old_name: context.build_hidden_name(f"x{number}")
                for number, old_name in enumerate(used_names, 1)
            }
            model, initial_state = filter_bank.build_model(
                {new_name: filters[old_name] for old_name, new_name in renames.items()},
                [equation.rename_signals(renames)],
            )
            fit = prune_terms(
                optimize_model(model, context.record, Objective(shrinkage=True), initial_state)
            )
            if is_stable(fit):
                yield Candidate(self, term_count, fit, FILTERED)
        filter_factors = [
            filters[old_name].to_factor(new_name) for old_name, new_name in renames.items()
        ]
        proposer = NeighborhoodProposer(
            {output: filter_factors + undelayed_factors}, context.is_linear
        )
        fit = run_stepwise_search(fit, proposer, 3, batch_size=3)
        if is_stable(fit):
            yield Candidate(self, "stepwise", fit, FILTERED)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        for equation in map(model.get_equation, model.hidden):
            input_names = [
                name for name in model.inputs if any(t.uses_signal(name) for t in equation.terms)
            ]
            dynamics = (
                ", ".join(describe_modes(np.roots(equation.denominator), model)) or "no dynamics"
            )
            yield ModelNote(f"Filter {equation.signal} of {' and '.join(input_names)}: {dynamics}.")


def _build_filters(
    filter_bank: FilterBank,
) -> tuple[list[FirstOrderFilter], list[FirstOrderFilter]]:
    """Return the filters of each input, and the filters of squares and products of inputs.

    Only the first group is used in product terms.
    """
    inputs = filter_bank.context.inputs
    ratio = 2.5
    max_filter_count = max(_MAX_FACTOR_COUNT, 2 * len(inputs))
    while len(filter_bank.generate_time_constants(ratio)) * len(inputs) > max_filter_count:
        ratio *= 1.5
    time_constants = filter_bank.generate_time_constants(ratio)
    sources = [filter_bank.build_input_term(name) for name in inputs]
    linear_filters = [
        FirstOrderFilter(source, time_constant)
        for source in sources
        for time_constant in time_constants
    ]
    linear_filters += [
        input_filter for name in inputs for input_filter in filter_bank.build_integrators(name)[-1:]
    ]
    pairs = combinations_with_replacement(sources, 2)
    products = [
        Term.from_factors(*a.factors, *b.factors) for a, b in pairs if a == b or len(inputs) <= 4
    ]
    nonlinear_filters = [
        FirstOrderFilter(source, time_constant)
        for source in products
        for time_constant in time_constants[1::2]
    ]
    return linear_filters, nonlinear_filters
