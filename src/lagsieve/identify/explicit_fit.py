"""The fit with specified lags, basis and search: one term search and an optional refinement."""

from dataclasses import replace
from functools import partial

import numpy as np

from lagsieve.data.lags import build_input_variables, build_output_variables
from lagsieve.data.record import Record
from lagsieve.identify.estimation.constraints import Constraints, is_unchanged
from lagsieve.identify.estimation.covariance import add_uncertainty
from lagsieve.identify.estimation.multistep import (
    compute_common_sample_mse,
    compute_squared_errors,
    fit_multistep,
)
from lagsieve.identify.estimation.one_step import (
    OneStepFit,
    compute_centers,
    refit_one_step,
    screen_variables,
    to_factors,
)
from lagsieve.identify.estimation.optimizer import (
    evaluate_model,
    optimize_model,
    stabilize_by_multiple_shooting,
)
from lagsieve.identify.estimation.stepwise import run_stepwise_search
from lagsieve.identify.estimation.term_proposals import build_basis_proposer
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.postprocessing.constraint_cautions import check_gain_conflicts
from lagsieve.identify.preprocessing.outliers import generate_sentinel_cautions
from lagsieve.identify.result import NOT_CONVERGED_WARNING, FitResult
from lagsieve.identify.settings import Settings, is_auto
from lagsieve.model.equations import Model
from lagsieve.runtime.progress import log_progress
from lagsieve.terms.selection import build_offset_warnings, select_equation

_MAX_ROUND_COUNT, _MAX_ITERATIONS = 10, 200


def fit_explicit(record: Record, settings: Settings) -> FitResult:
    """Select terms by one-step error, then apply the constraints, `horizon` and `refine`."""
    output_variables = build_output_variables(record, settings.y_lags)
    variables = output_variables + build_input_variables(record, settings.u_lags)
    screened_variables, screens = screen_variables(record, variables, settings.screen)
    masked_record = record.mask_zero_weight_outliers()
    offsets = (
        compute_centers(masked_record) if settings.center and not is_auto(settings.center) else {}
    )
    uncentered_signals = dict.fromkeys(signal for signal, _ in variables if signal not in offsets)
    log_progress("searching for terms")
    selections = [
        select_equation(
            record,
            output,
            to_factors(screened_variables[output], offsets),
            settings.basis,
            settings.search,
            n_jobs=settings.n_jobs,
        )
        for output in record.outputs
    ]
    one_step_fit = OneStepFit.from_selections(record, selections)
    result = FitResult(
        one_step_fit.model,
        record,
        one_step_fit.selections,
        screens,
        build_offset_warnings(record, uncentered_signals),
    )
    if constraints := Constraints.from_settings(settings, record):
        result = replace(result, model=_enforce_constraints(result.model, record, constraints))
    if settings.horizon:
        result = replace(
            result, model=_fit_for_horizon(result.model, masked_record, settings.horizon)
        )
    if settings.is_refined:
        result = _refine_model(
            replace(result, record=masked_record), settings.refine == "terms", constraints
        )
    # The published searches use ordinary least squares, so outliers are reported, not removed.
    cautions = tuple(generate_sentinel_cautions(masked_record))
    if constraints.gains:
        unconstrained_fit = evaluate_model(one_step_fit.model, masked_record)
        cautions += tuple(
            check_gain_conflicts(
                unconstrained_fit,
                constraints,
                use_simulation_error=unconstrained_fit.has_finite_error,
            )
        )
    return replace(result, model=replace(result.model, cautions=cautions))


def _enforce_constraints(model: Model, record: Record, constraints: Constraints) -> Model:
    constrained_model = constraints.add_constraints(model, record, {})
    if is_unchanged(constrained_model, model):
        return constrained_model
    return refit_one_step(constrained_model, record)


def _fit_for_horizon(model: Model, record: Record, horizon: int) -> Model:
    """Return the multistep fit, or `model` with its noise model if that predicts better."""
    if horizon == 1 or not model.state_variables:
        return model
    models = model, fit_multistep(model, record, horizon)
    errors_by_model = np.array(
        [compute_squared_errors(candidate_model, record, horizon) for candidate_model in models]
    )
    mse_by_output = [compute_common_sample_mse(rows) for rows in errors_by_model.swapaxes(0, 1)]
    return models[np.log(mse_by_output).sum(0).argmin()]


def _refine_model(result: FitResult, reselect_terms: bool, constraints: Constraints) -> FitResult:
    """Minimize the free-run error, with a stepwise term search if `reselect_terms` is true."""
    log_progress("minimizing the free-run error")
    record = result.record
    optimize = partial(
        optimize_model,
        record=record,
        max_iterations=_MAX_ITERATIONS,
        tolerance=HYPERPARAMETERS.final_tolerance,
    )
    fit = optimize(stabilize_by_multiple_shooting(result.model, record))
    if not fit.has_finite_error:
        reason = "no stable free run was found, so the one-step coefficients are kept"
        return replace(
            result, warnings=(*result.warnings, f"refinement did not converge: {reason}")
        )
    if reselect_terms:
        fit = run_stepwise_search(fit, build_basis_proposer(result.selections), _MAX_ROUND_COUNT)
        # The search may have dropped required terms.
        model = constraints.add_constraints(fit.model, record, {})
        fit = optimize(model, initial_state=fit.get_initial_state(model))
    return replace(
        result,
        model=add_uncertainty(fit),
        warnings=result.warnings if fit.converged else (*result.warnings, NOT_CONVERGED_WARNING),
    )
