"""The automatic fit: preprocess, search, weight, select, and validate the selected model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.utils import check_random_state

from lagsieve.data.record import Record
from lagsieve.errors import InputError, Option
from lagsieve.identify.estimation.constraints import build_infeasibility_error
from lagsieve.identify.estimation.methods import ONE_STEP, RIDGE
from lagsieve.identify.families import FIRST_STAGE_FAMILIES, SECOND_STAGE_FAMILIES
from lagsieve.identify.families.base import Candidate, Family, SearchContext, filter_by_error_ratio
from lagsieve.identify.families.hidden_state_search import MIN_SAMPLE_COUNT
from lagsieve.identify.families.search import (
    build_search_contexts,
    collect_candidates,
    search_families,
)
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.postprocessing.constraint_cautions import add_gain_cautions
from lagsieve.identify.postprocessing.model_average import (
    build_average_result,
    build_network_result,
    is_network_better,
)
from lagsieve.identify.postprocessing.network_ensemble import fit_networks
from lagsieve.identify.postprocessing.result_builder import fit_selection
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.identify.result import FitResult
from lagsieve.identify.selection.bic_comparison import BicComparison
from lagsieve.identify.selection.pareto import select_output_cover
from lagsieve.identify.selection.selector import Selector
from lagsieve.identify.selection.synthetic_inputs import generate_synthetic_inputs
from lagsieve.identify.settings import Settings
from lagsieve.runtime.parallel import is_shared_memory_backend, map_tasks
from lagsieve.runtime.progress import log_progress

_CONSTRAINED_NETWORK_WARNING = (
    "a neural network cannot enforce gains or include, so a state-space or process model was fitted"
)


def fit_automatic(record: Record, settings: Settings) -> FitResult:
    """Search the model families that `settings` allows, and return the selected model.

    The BIC selects, and may end the search early, if its best candidate passes the residual tests.
    Otherwise the selection is by prediction error at `settings.horizon`, or by distance to the
    ensemble mean on synthetic inputs.
    """
    if settings.has_only_networks and not settings.has_networks:
        result = fit_automatic(record, replace(settings, structure=("state-space", "process")))
        return replace(result, warnings=(*result.warnings, _CONSTRAINED_NETWORK_WARNING))
    log_progress("preprocessing the record")
    properties = analyze_record(record)
    # On a small record threads only contend for the GIL, and a selector has its own workers.
    is_small = record.output_values.size < HYPERPARAMETERS.initial_fit_row_count
    if settings.screen or (is_small and is_shared_memory_backend()):
        settings = replace(settings, n_jobs=1)
    contexts = build_search_contexts(properties.search_record, properties, settings)
    if settings.has_only_networks:
        if not (networks := fit_networks(contexts[0])):
            raise _build_no_model_error(contexts, properties.search_record, settings)
        return build_network_result(networks, properties)
    comparison = BicComparison(properties)
    for families in (FIRST_STAGE_FAMILIES, SECOND_STAGE_FAMILIES):
        contexts = _search_families(contexts, families)
        candidates = _filter_eligible(collect_candidates(contexts), settings)
        comparison = comparison.replace_candidates(candidates)
        is_accepted = comparison.accepted_candidates and _can_stop(families, comparison, settings)
        if is_accepted:
            break

    log_progress(f"comparing {len(candidates)} models")
    rng = check_random_state(settings.random_state)
    synthetic_inputs = generate_synthetic_inputs(properties.search_record, rng)
    selector = Selector(comparison, contexts, synthetic_inputs)
    if is_accepted:
        selection = selector.select_by_bic()
    elif not select_output_cover(comparison.eligible_candidates, lambda _: 0, record.outputs):
        raise _build_no_model_error(contexts, properties.search_record, settings)
    elif settings.horizon:
        selection = selector.select_by_prediction_error(settings.horizon)
    else:
        selection = selector.select_by_ensemble_distance()
    selection = replace(selection, record_properties=add_gain_cautions(properties, contexts))
    has_networks = settings.has_networks and not (is_accepted or contexts[0].is_linear)
    networks = fit_networks(contexts[0]) if has_networks and not settings.horizon else None
    log_progress("validating the selected model")
    if settings.average and not is_accepted:
        return build_average_result(selection, networks)
    if networks and is_network_better(networks, selection.selected_group):
        return build_network_result(networks, properties)
    return fit_selection(selection)


def _search_families(
    search_contexts: list[SearchContext], families: Sequence[Family]
) -> list[SearchContext]:
    """Return `search_contexts` with the candidates of `families` added.

    A search is skipped if another one has a far lower error on its outputs.
    """
    log_progress("searching for models")
    settings = search_contexts[0].settings
    variances = {
        candidate: candidate.fit.free_run_variances
        for candidate in collect_candidates(search_contexts)
    }
    competitive_outputs = {candidate.outputs for candidate in filter_by_error_ratio(variances)}
    active_contexts = [
        context
        for context in search_contexts
        if not context.constrained_candidates or context.record.outputs in competitive_outputs
    ]
    updated_contexts = map_tasks(
        partial(search_families, families=families), active_contexts, settings.n_jobs
    )
    updated_by_context = dict(zip(active_contexts, updated_contexts, strict=True))
    return [updated_by_context.get(context, context) for context in search_contexts]


def _can_stop(families: Sequence[Family], comparison: BicComparison, settings: Settings) -> bool:
    """Return whether the fit may end with the accepted candidate of `comparison`.

    For a time series, the model with the lowest BIC is accepted without residual tests, so
    selection at a requested horizon can improve on it.
    """
    record_properties = comparison.record_properties
    is_tested = (
        record_properties.record.inputs or not settings.horizon or record_properties.is_short
    )
    is_premature = families is FIRST_STAGE_FAMILIES and (
        settings.is_refined or comparison.is_nonlinearity_suspected
    )
    return bool(is_tested) and not is_premature


def _filter_eligible(candidates: list[Candidate], settings: Settings) -> list[Candidate]:
    """Keep only the finite simulation-error fits if `refine` requests them and any exists."""
    refined_candidates = [
        c
        for c in candidates
        if c.estimation_method not in (ONE_STEP, RIDGE) and c.fit.has_finite_error
    ]
    return refined_candidates if settings.is_refined and refined_candidates else candidates


def _build_no_model_error(
    search_contexts: list[SearchContext], record: Record, settings: Settings
) -> InputError:
    constraints = search_contexts[0].constraints
    if constraints and any(
        c.fit.has_finite_error for context in search_contexts for c in context.candidates
    ):
        return build_infeasibility_error(constraints)
    return InputError(
        Option("structure", settings.structure), f" {_describe_failure_cause(record)}"
    )


def _describe_failure_cause(record: Record) -> str:
    if not record.varying_inputs:
        return "needs an input that varies, since hidden signals are computed from the inputs"
    if outputs := [output for output in record.outputs if output not in record.varying_signals]:
        return f"needs an output that varies, and {outputs[0]!r} does not"
    return (
        f"needs {MIN_SAMPLE_COUNT} usable samples or more, in long segments, and a stable fit to "
        f"them: the record has {np.count_nonzero(record.valid_mask):,}, in experiments of up to "
        f"{np.diff(record.experiment_offsets).max():,}"
    )
