"""Construction of the fit result from the selected candidates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.constraints import Constraints
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.postprocessing.cautions import collect_cautions
from lagsieve.identify.postprocessing.constraint_cautions import check_bound_violations
from lagsieve.identify.postprocessing.error_variance import add_error_variance
from lagsieve.identify.postprocessing.final_fit import (
    FinalFit,
    fit_final_model,
    generate_notes,
    merge_output_models,
)
from lagsieve.identify.result import NOT_CONVERGED_WARNING, FitResult
from lagsieve.identify.selection.cross_validation import FoldResult, FreeRunSimulation
from lagsieve.identify.selection.pareto import CandidateGroup
from lagsieve.identify.selection.result import SelectionResult
from lagsieve.identify.settings import Settings
from lagsieve.model.equations import Model
from lagsieve.runtime.parallel import limit_blas_threads


class ValidatedMember(Protocol):
    @property
    def fold_results(self) -> tuple[FoldResult | None, ...]:
        """For each fold, the fit without it. None where that fit fails."""


#: For each output, the members whose weighted mean is the model, with their weights.
MemberWeights = Mapping[str, Mapping[ValidatedMember, float]]


def replace_selected_group(result: FitResult, group: CandidateGroup) -> FitResult:
    """Return the fit result for `group`, an entry of the Pareto front of `result`."""
    assert result.selection_result is not None
    if group is result.selection_result.selected_group and not result.selection_result.is_averaged:
        return result
    selection = replace(
        result.selection_result,
        selected_group=replace(group, weights=result.selection_result.selected_group.weights),
        reason="Picked from the Pareto front by the user, instead of the automatic selection.",
        is_selected_by_bic=False,
        should_limit_extrapolation=True,
        is_averaged=False,
    )
    with limit_blas_threads():
        new_result = _build_group_result(selection, _fit_group(selection, group))
    return attach_settings(new_result, result.settings)


def attach_settings(result: FitResult, settings: Settings | None) -> FitResult:
    """Return `result` with `settings`, and with cautions about violations of `settings.bounds`."""
    model = result.model
    if settings and settings.bounds:
        bound_cautions = check_bound_violations(
            model, result.record, Constraints.from_settings(settings, result.record)
        )
        model = replace(model, cautions=(*model.cautions, *bound_cautions))
    return replace(result, model=model, settings=settings)


def fit_selection(selection: SelectionResult) -> FitResult:
    """Fit the selected group to all rows, and return it unless its linear baseline dominates it."""
    record, linear_group = selection.record_properties.record, selection.linear_group
    final_fits = _fit_group(selection, selection.selected_group)
    has_horizon = final_fits[0].prepared_candidate.context.settings.horizon or not record.inputs
    if linear_group and linear_group != selection.selected_group:
        rmse = _compute_mean_rmse(final_fits, selection)
        # The search may have used a subsample, and the model may diverge on the other rows.
        is_unstable = math.isinf(rmse) and not selection.record_properties.feedback_inputs
        is_larger = linear_group.n_terms < selection.selected_group.n_terms
        if is_unstable or (is_larger and math.isfinite(rmse) and not has_horizon):
            linear_fits = _fit_group(selection, linear_group)
            if _compute_mean_rmse(linear_fits, selection) < rmse:
                reason = "Selected the best linear candidate, which has a lower simulation error."
                others = (selection.selected_group, *selection.alternative_groups)
                selection = replace(
                    selection,
                    selected_group=linear_group,
                    alternative_groups=tuple(group for group in others if group != linear_group),
                    reason=reason,
                    is_selected_by_bic=False,
                )
                final_fits = linear_fits
    return _build_group_result(selection, final_fits)


def _fit_group(selection: SelectionResult, group: CandidateGroup) -> list[FinalFit]:
    record = selection.record_properties.record
    return [
        fit_final_model(
            member, record, selection.should_limit_extrapolation, selection.should_converge
        )
        for member in group.candidates
    ]


def _compute_mean_rmse(final_fits: Sequence[FinalFit], selection: SelectionResult) -> float:
    """Return the geometric mean of the free-run RMSE, from each model's shortest warm-up.

    If a model passed the residual tests, a constant error belongs to the disturbance, and does not
    count.
    """
    rmse = []
    for final_fit in final_fits:
        run = FreeRunSimulation.from_model(final_fit.model, selection.record_properties.record, 0)
        if selection.is_selected_by_bic and np.isfinite(run.rmse).all():
            bias = np.nanmean(run.values - run.record.output_values, axis=1, keepdims=True)
            run = replace(run, values=run.values - bias)
        rmse.append(run.rmse)
    return float(np.exp(np.log(np.concatenate(rmse) + 1e-300).mean()))


def _build_group_result(selection: SelectionResult, final_fits: Sequence[FinalFit]) -> FitResult:
    record, members = selection.record_properties.record, selection.selected_group.candidates
    model = merge_output_models([final_fit.model for final_fit in final_fits], record)
    notes = (
        note for final_fit in final_fits for note in generate_notes(final_fit, selection.ensembles)
    )
    member_weights: MemberWeights = {y: {m: 1.0} for m in members for y in m.outputs}
    return replace(
        build_fit_result(
            replace(model, notes=tuple(dict.fromkeys(notes))), selection, final_fits, member_weights
        ),
        selections={y: s for member in members for y, s in member.candidate.selections.items()},
        screens={y: s for member in members for y, s in member.candidate.screens.items()},
        member_models={final_fit.prepared_candidate: final_fit.model for final_fit in final_fits},
    )


def build_fit_result(
    model: Model,
    selection: SelectionResult,
    final_fits: Sequence[FinalFit],
    member_weights: MemberWeights,
) -> FitResult:
    """Add the cautions, selection reason, error variances and alternative models to `model`."""
    properties, record = selection.record_properties, selection.record_properties.record
    training_simulation = FreeRunSimulation.from_model(model, properties.search_record)
    held_out_simulations = list(_average_fold_simulations(member_weights, record))
    held_out_errors = np.reshape([s.rmse for s in held_out_simulations], (-1, len(model.outputs)))
    # The simulations of the members are needed only for the selection.
    selection = replace(
        selection,
        ensembles={y: replace(e, simulations=None) for y, e in selection.ensembles.items()},
    )
    result = FitResult(model, record, selection_result=selection, held_out_errors=held_out_errors)
    validation_rmse = 0 if result.validation_rmse is None else result.validation_rmse
    max_rmse = (
        None if selection.is_selected_by_bic else np.fmax(training_simulation.rmse, validation_rmse)
    )
    # For an equation-error model selected by BIC, Monte Carlo simulation gives better bands.
    has_variance = model.get_equation(model.outputs[0]).noise.simulation_variance is not None
    if has_variance or not selection.is_selected_by_bic:
        model = add_error_variance(model, training_simulation, held_out_simulations)
    model = replace(
        model.copy_sample_time(record),
        notes=(*model.notes, selection.reason + _describe_horizon_errors(final_fits)),
        cautions=collect_cautions(model, properties, final_fits, max_rmse),
        alternatives=tuple(_build_alternative(g, record) for g in selection.alternative_groups),
        weights=selection.selected_group.weights,
    )
    is_converged = all(final_fit.fit.converged for final_fit in final_fits)
    return replace(result, model=model, warnings=() if is_converged else (NOT_CONVERGED_WARNING,))


def _build_alternative(group: CandidateGroup, record: Record) -> Model:
    """Return the model of `group` with its weights, and its covariance unless that is large."""
    models = []
    for member in group.candidates:
        candidate, covariance = member.candidate, None
        if member.model.n_terms <= HYPERPARAMETERS.max_terms and candidate.fit.has_finite_error:
            covariance = candidate.estimation_method.estimate_covariance(candidate.fit)
        models.append(replace(member.model, covariance=covariance))
    return replace(merge_output_models(models, record), weights=group.weights)


def _describe_horizon_errors(final_fits: Sequence[FinalFit]) -> str:
    """Return a sentence on the held-out RMSE at the requested horizon, if there is one."""
    texts = []
    for member in (final_fit.prepared_candidate for final_fit in final_fits):
        errors = np.ma.masked_invalid(member.held_out_prediction_errors)
        texts += [
            f"{row.mean() ** 0.5:.3g} for {output}"
            for output, row in zip(member.outputs, errors, strict=True)
            if row.count()
        ]
    return f" The cross-validation RMSE at the horizon is {', '.join(texts)}." if texts else ""


def _average_fold_simulations(
    member_weights: MemberWeights, record: Record
) -> Iterator[FreeRunSimulation]:
    """Yield the weighted mean of the members' held-out simulations, for each fold.

    A diverged member drops out, unless all do. A fold is skipped if some output has no result.
    """
    members = [member for weights in member_weights.values() for member in weights]
    for fold_index in range(len(members[0].fold_results)):
        simulated_rows, measured_rows = [], []
        for output, weights in member_weights.items():
            weighted_simulations = [
                (r.simulation, weight)
                for member, weight in weights.items()
                if (r := member.fold_results[fold_index])
            ]
            if not weighted_simulations:
                break
            weighted_simulations = [
                pair for pair in weighted_simulations if not np.isinf(pair[0].values).any()
            ] or weighted_simulations
            member_outputs = [
                simulation.values[simulation.record.outputs.index(output)]
                for simulation, _ in weighted_simulations
            ]
            simulated_rows.append(
                np.average(
                    member_outputs, axis=0, weights=[weight for _, weight in weighted_simulations]
                )
            )
            measured_rows.append((held_out_record := weighted_simulations[0][0].record)[output])
        else:
            values = np.vstack(
                [held_out_record.values[: len(held_out_record.inputs)], *measured_rows]
            )
            yield FreeRunSimulation(
                replace(held_out_record, outputs=record.outputs, values=values),
                np.array(simulated_rows),
            )
