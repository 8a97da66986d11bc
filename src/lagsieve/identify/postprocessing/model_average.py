"""Model averages: the members, their weights, and the errors of their mean."""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np

from lagsieve.formatting import format_count
from lagsieve.identify.estimation.state_prior import add_state_prior
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.postprocessing.average_equations import build_average_model
from lagsieve.identify.postprocessing.cautions import collect_cautions
from lagsieve.identify.postprocessing.error_variance import add_error_variance
from lagsieve.identify.postprocessing.final_fit import fit_final_model
from lagsieve.identify.postprocessing.network_ensemble import NetworkEnsemble
from lagsieve.identify.postprocessing.result_builder import ValidatedMember, build_fit_result
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.result import FitResult
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.identify.selection.ensemble import Ensemble
from lagsieve.identify.selection.pareto import CandidateGroup
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.identify.selection.result import SelectionResult
from lagsieve.identify.settings import NETWORK_STRUCTURE
from lagsieve.model.equations import Model

#: The typical ratio of a small model's RMSE on held-out rows to that on its training rows.
_HELD_OUT_ERROR_RATIO = 1.3
#: A member below this weight has too little effect to justify its terms.
_MIN_WEIGHT = 0.01
#: An average is clearly more accurate if its RMSE is below this fraction in every fold.
_MAX_CLEAR_ERROR_RATIO = 0.8


def build_network_result(networks: NetworkEnsemble, properties: RecordProperties) -> FitResult:
    """Return the mean of `networks`, with its cross-validation errors, band and cautions."""
    record = properties.record
    weights = dict.fromkeys(networks.models, 1 / len(networks.models))
    model = build_average_model(dict.fromkeys(record.outputs, weights), record)
    training_simulation = FreeRunSimulation.from_model(model, properties.search_record)
    held_out_simulations = [result.simulation for result in networks.fold_results if result]
    model = add_error_variance(model, training_simulation, held_out_simulations)
    rmse = np.fmax(training_simulation.rmse, networks.validation_rmse)
    model = replace(
        model,
        notes=(_describe_networks(networks),),
        cautions=collect_cautions(model, properties, [], rmse),
    )
    errors = np.reshape([s.rmse for s in held_out_simulations], (-1, len(record.outputs)))
    return FitResult(model, record, held_out_errors=errors)


def build_average_result(selection: SelectionResult, networks: NetworkEnsemble | None) -> FitResult:
    """Return the weighted mean of each output's ensemble, fitted to all rows, and of `networks`."""
    record = selection.record_properties.record
    member_weights = {y: _weight_members(e, y, networks) for y, e in selection.ensembles.items()}
    final_fits = [
        fit_final_model(member, record, should_converge=selection.should_converge)
        for member in dict.fromkeys(chain(*member_weights.values()))
        if isinstance(member, PreparedCandidate)
    ]
    # As a hidden signal, a member's lagged output is a state that needs a prior too.
    models: dict[ValidatedMember, tuple[Model, ...]] = {
        f.prepared_candidate: (add_state_prior(f.model, f.fit, f.fit.simulate_signals()),)
        for f in final_fits
    }
    if networks:
        models[networks] = networks.models
    model_weights = {
        output: {
            m: w / len(models[member]) for member, w in weights.items() for m in models[member]
        }
        for output, weights in member_weights.items()
    }
    model = build_average_model(model_weights, record)
    if networks and model.has_network:
        model = replace(model, notes=(_describe_networks(networks),))
    reason = " ".join(_describe_weights(*item) for item in member_weights.items())
    selection = replace(selection, reason=reason, is_averaged=True)
    result = build_fit_result(model, selection, final_fits, member_weights)
    notes = (*result.model.notes, *_compare_with_selected_model(result, selection))
    return replace(result, model=replace(result.model, notes=notes))


def is_network_better(networks: NetworkEnsemble, group: CandidateGroup) -> bool:
    """Return whether `networks` would have more weight than `group` in an average of the two."""
    weights = [
        _compute_network_weight(networks, output, member.get_training_rmse(output))
        for member in group.candidates
        for output in member.outputs
    ]
    return bool(np.mean(weights) > 0.5)


def _compute_network_weight(networks: NetworkEnsemble, output: str, training_rmse: float) -> float:
    """Return the weight of `networks` against small models with `training_rmse` on `output`.

    Each side's weight is the inverse of its MSE on held-out rows.
    """
    network_rmse = networks.validation_rmse[networks.models[0].outputs.index(output)]
    return 1 / (1 + float(network_rmse / (_HELD_OUT_ERROR_RATIO * training_rmse + 1e-150)) ** 2)


def _weight_members(
    ensemble: Ensemble, output: str, networks: NetworkEnsemble | None
) -> dict[ValidatedMember, float]:
    """Return the members for `output` with their weights, in decreasing order.

    The variants of one family make nearly the same errors, so the best one gets the weight of all.
    """
    ranking = sorted(zip(ensemble.members, ensemble.weights, strict=True), key=lambda p: -p[1])
    representatives: dict[object, PreparedCandidate] = {}
    weights: dict[ValidatedMember, float] = {}
    for member, weight in ranking:
        if _is_compatible(member.model, ranking[0][0].model):
            representative = representatives.setdefault(member.candidate.key[:2], member)
            weights[representative] = weights.get(representative, 0.0) + float(weight)
    if networks:
        log_rmse = [np.log(m.get_training_rmse(output) + 1e-300) for m in representatives.values()]
        rmse = np.exp(np.average(log_rmse, weights=list(weights.values())))
        network_weight = _compute_network_weight(networks, output, rmse)
        weights = {m: (1 - network_weight) * w for m, w in _normalize_weights(weights).items()}
        weights[networks] = network_weight
    return _normalize_weights(weights)


def _is_compatible(model: Model, best_model: Model) -> bool:
    """Return whether `model` adds neither a long warm-up nor an integrator to `best_model`.

    An average inherits both from any member, and with an integrator has no finite static gain.
    """

    def has_integrator(model: Model) -> bool:
        return any(abs(equation.denominator.sum()) < 1e-9 for equation in model.equations)

    max_warmup = max(HYPERPARAMETERS.warmup_sample_count, best_model.warmup)
    return model.warmup <= max_warmup and has_integrator(model) <= has_integrator(best_model)


def _normalize_weights(weights: dict[ValidatedMember, float]) -> dict[ValidatedMember, float]:
    """Drop the negligible `weights`, and return the rest in decreasing order with a sum of 1."""
    threshold = _MIN_WEIGHT * sum(weights.values())
    kept_items = [(m, w) for m, w in Counter(weights).most_common() if w >= threshold]
    return {member: weight / sum(w for _, w in kept_items) for member, weight in kept_items}


def _describe_weights(output: str, weights: dict[ValidatedMember, float]) -> str:
    totals: dict[str, float] = {}
    for member, weight in weights.items():
        structure = NETWORK_STRUCTURE
        if isinstance(member, PreparedCandidate):
            structure = member.candidate.structure
        totals[structure] = totals.get(structure, 0.0) + weight
    shares = (f"{structure} {weight:.0%}" for structure, weight in Counter(totals).most_common())
    return f"Weights in the average for {output}: {', '.join(shares)}."


def _describe_networks(networks: NetworkEnsemble) -> str:
    start = "the linear state-space model" if networks.has_linear_start else "random weights"
    return (
        f"The {len(networks.models)} networks were initialized from {start}, and each was "
        "early-stopped on another quarter of the record."
    )


def _compare_with_selected_model(result: FitResult, selection: SelectionResult) -> list[str]:
    """Return a sentence for each output on which the average is clearly the more accurate model."""
    sentences = []
    for member in selection.selected_group.candidates:
        for output, errors in zip(member.outputs, member.held_out_errors.T, strict=True):
            assert result.held_out_errors is not None
            average_errors = result.held_out_errors[:, result.model.outputs.index(output)]
            is_comparable = len(errors) == len(average_errors) > 0 and np.isfinite(errors).all()
            if is_comparable and (average_errors < _MAX_CLEAR_ERROR_RATIO * errors).all():
                sentences.append(
                    f"The average is clearly more accurate for {output} than the interpretable "
                    f"model of {format_count(selection.selected_group.n_terms, 'term')}: its "
                    f"cross-validation RMSE is {np.mean(average_errors**2) ** 0.5:.3g}, against "
                    f"{np.mean(errors**2) ** 0.5:.3g}."
                )
    return sentences
