"""The structure search: each family's candidates for all outputs jointly, and for each output."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lagsieve.data.record import Record
from lagsieve.identify.estimation.methods import SIMULATION_ERROR
from lagsieve.identify.estimation.optimizer import evaluate_model, is_stable, refit_on_record
from lagsieve.identify.families.base import Candidate, Family, SearchContext
from lagsieve.identify.families.constrained_candidates import enforce_constraints
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.delays import find_delays
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.settings import Settings


def build_search_contexts(
    record: Record, record_properties: RecordProperties, settings: Settings
) -> list[SearchContext]:
    """Build a context for all outputs and, in a fully automatic fit, one for each of several
    outputs.

    Most families model only a single output.
    """
    output_groups = [record.outputs]
    if len(record.outputs) > 1 and record.inputs and settings.is_fully_automatic:
        output_groups += [(output,) for output in record.outputs]
    subrecords = map(record.select_outputs, output_groups)
    return [
        SearchContext.from_record(
            subrecord,
            find_delays(subrecord, record_properties.centers),
            record_properties,
            settings,
        )
        for subrecord in subrecords
    ]


def search_families(context: SearchContext, families: Iterable[Family]) -> SearchContext:
    """Search the requested `families` in order. Return `context` with their candidates added."""
    constraints = context.constraints
    for family in families:
        if set(family.structures) & set(context.structures):
            constrained_candidates = new_candidates = tuple(
                _refit_if_subsample_overfits(candidate, context)
                for candidate in family.generate_candidates(context)
            )
            if constraints:
                constrained_candidates = tuple(
                    c
                    for candidate in new_candidates
                    for c in enforce_constraints(candidate, context, constraints)
                )
            context = replace(
                context,
                candidates=context.candidates + new_candidates,
                constrained_candidates=context.constrained_candidates + constrained_candidates,
            )
    return context


def _refit_if_subsample_overfits(candidate: Candidate, context: SearchContext) -> Candidate:
    """Refit a candidate on `context.record` if its error there far exceeds that on its subsample.

    Short segments, each with a fitted initial state, hide errors that accumulate over a long
    record.
    """
    fit, record = candidate.fit, context.record
    if candidate.estimation_method != SIMULATION_ERROR or len(fit.record) == len(record):
        return candidate
    threshold = HYPERPARAMETERS.max_chance_error_ratio**2 * fit.free_run_fit.mse
    if not fit.has_finite_error or evaluate_model(fit.model, record).mse <= threshold:
        return candidate
    full_record_fit = refit_on_record(fit, record, HYPERPARAMETERS.max_iterations)
    return replace(candidate, fit=full_record_fit) if is_stable(full_record_fit) else candidate


def collect_candidates(search_contexts: Sequence[SearchContext]) -> list[Candidate]:
    """Return the candidates of all contexts that satisfy the user's constraints."""
    return [
        candidate for context in search_contexts for candidate in context.constrained_candidates
    ]
