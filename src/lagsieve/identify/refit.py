"""Re-estimation of a model's coefficients on a new record, by its original estimation method."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress, count

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.errors import InputError
from lagsieve.identify.estimation.covariance import add_uncertainty
from lagsieve.identify.estimation.multistep import refit_by_prediction_error
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    fit_box_jenkins,
    is_stable,
    optimize_model,
    refine_to_convergence,
    refit_on_record,
    stabilize_by_multiple_shooting,
)
from lagsieve.identify.estimation.state_prior import estimate_state_prior
from lagsieve.identify.postprocessing.average_equations import add_combined_signal_ranges
from lagsieve.identify.postprocessing.error_variance import add_error_variance
from lagsieve.identify.postprocessing.network_ensemble import refit_network
from lagsieve.identify.preprocessing.excitation import generate_excitation_cautions
from lagsieve.identify.preprocessing.identifiability import (
    MIN_RANGE_RATIO,
    IdentifiabilityTest,
    combine_covariances,
    find_unexcited_signals,
    is_simulation_fit,
)
from lagsieve.identify.preprocessing.outliers import remove_outliers
from lagsieve.identify.preprocessing.standby import remove_standby
from lagsieve.identify.preprocessing.weighting import (
    WeightFunction,
    apply_weight_function,
    normalize_weights,
)
from lagsieve.identify.result import NOT_CONVERGED_WARNING, FitResult
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.model.equations import Caution, Model, StatePrior
from lagsieve.model.gain_constraints import check_gain_constraints
from lagsieve.model.prediction import predict
from lagsieve.runtime.arrays import Mask
from lagsieve.runtime.parallel import limit_blas_threads

_MAX_ITERATIONS = 200
_MAX_FIT_COUNT = 3


def refit_model(
    model: Model, record: Record, weight_function: WeightFunction | None = None
) -> FitResult:
    """Fit the terms of `model` to `record`, weighted by `weight_function` of a pilot fit.

    Knots, limits, the weights of a model average and the coefficients that `record` does not
    determine are retained. Notes and alternatives are discarded.
    """
    _check_samples(model, record)
    record = unwrap_record(normalize_weights(record), model.periods)
    record, cautions = remove_outliers(record.mask_zero_weight_outliers(), model)
    record, standby_cautions = remove_standby(record)
    cautions += standby_cautions
    _check_samples(model, record)
    with limit_blas_threads():
        if weight_function is not None:
            pilot_model = _refit_submodels(model, record).model
            record = apply_weight_function(record, weight_function, predict(pilot_model, record, 1))
        result = _refit_submodels(model, record)
    updated_model = replace(result.model, cautions=(*cautions, *result.model.cautions))
    return replace(result, model=updated_model.copy_periods(record))


def _check_samples(model: Model, record: Record) -> None:
    for signal in (*model.used_inputs, *model.outputs):
        if np.isnan(record.ranges[signal][0]):
            raise InputError(f"{signal!r} has no samples: all of them are missing or outliers")


def _refit_submodels(model: Model, record: Record) -> FitResult:
    """Refit each group of coupled equations, and join the results."""
    equations = {equation.signal: equation for equation in model.equations}
    signal_by_term = np.array(
        [equation.signal for equation in model.equations for _ in equation.terms]
    )
    covariance, ranges = np.zeros((model.n_terms,) * 2), dict(record.ranges)
    is_undetermined = np.zeros(model.n_terms, bool)
    priors: list[StatePrior] = []
    converged, network_indices = True, count()
    for submodel, output_by_member in _split_into_submodels(model):
        member_by_output = {output: member for member, output in output_by_member.items()}
        signals = [
            member_by_output.get(equation.signal, equation.signal)
            for equation in submodel.equations
        ]
        indices = np.flatnonzero(np.isin(signal_by_term, signals))
        if model.covariance is not None and model.covariance[indices].any():
            submodel = replace(submodel, covariance=model.covariance[np.ix_(indices, indices)])
        subrecord = record.select_outputs(submodel.outputs)
        if submodel.has_network:
            fitted_model = refit_network(submodel, subrecord, next(network_indices))
            mask, has_converged = np.zeros(submodel.n_terms, bool), True
        else:
            fitted_model, mask, has_converged = _fit_determined_coefficients(submodel, subrecord)
        for equation in fitted_model.equations:
            member_equation = equation.rename_signals(member_by_output)
            equations[member_equation.signal] = replace(
                member_equation, ensemble_output=output_by_member.get(member_equation.signal)
            )
            if member_equation.signal in model.hidden:
                ranges[member_equation.signal] = fitted_model.ranges[equation.signal]
        # The states in this record are not representative of other data.
        if mask.any():
            priors += [p for p in model.priors if any(s in signals for s, _ in p.variables)]
        elif model.hidden:
            priors += [prior.rename_signals(member_by_output) for prior in fitted_model.priors]
        if fitted_model.covariance is not None and not output_by_member:
            covariance[np.ix_(indices, indices)] = fitted_model.covariance
        is_undetermined[indices] = mask
        converged &= has_converged
    new_model = Model(
        model.inputs,
        model.outputs,
        tuple(equations.values()),
        _merge_ranges(model, ranges, is_extended=bool(is_undetermined.any())),
        covariance if covariance.any() else None,
        model.sample_time or record.sample_time,
        priors=tuple(priors),
        time_unit=model.time_unit if model.sample_time else record.time_unit,
    )
    new_model = add_combined_signal_ranges(new_model)
    check_gain_constraints(new_model)
    simulation = FreeRunSimulation.from_model(new_model, record)
    unexcited_signals = find_unexcited_signals(model, record)
    if any(
        model.get_equation(name).noise.simulation_variance is not None for name in model.outputs
    ):
        new_model = add_error_variance(new_model, simulation, [])
    # The errors at one operating point underestimate those over the training ranges.
    restored_equations = []
    for equation, old_equation in zip(new_model.equations, model.equations, strict=True):
        measured_sources = model.find_dependencies([old_equation.signal]).difference(model.hidden)
        if measured_sources <= unexcited_signals:
            equation = replace(equation, noise=old_equation.noise)
        restored_equations.append(equation)
    cautions = (
        *_describe_undetermined(model, is_undetermined),
        *_generate_cautions(new_model, simulation, unexcited_signals),
    )
    new_model = replace(new_model, equations=tuple(restored_equations), cautions=cautions)
    return FitResult(new_model, record, warnings=() if converged else (NOT_CONVERGED_WARNING,))


def _merge_ranges(
    model: Model, ranges: Mapping[str, tuple[float, float]], *, is_extended: bool
) -> dict[str, tuple[float, float]]:
    """Return the training ranges of `model`, updated with the `ranges` of a new record.

    A new range replaces the old one, unless it is much narrower or `is_extended` is true: the
    result is then their union.
    """
    merged_ranges = dict(model.ranges)
    for signal, (low, high) in ranges.items():
        old_low, old_high = merged_ranges.get(signal, (low, high))
        if is_extended or high - low < MIN_RANGE_RATIO * (old_high - old_low):
            merged_ranges[signal] = float(np.fmin(low, old_low)), float(np.fmax(high, old_high))
        elif not np.isnan(low):
            merged_ranges[signal] = low, high
    return {signal: bounds for signal, bounds in merged_ranges.items() if not np.isnan(bounds[0])}


def _fit_determined_coefficients(model: Model, record: Record) -> tuple[Model, Mask, bool]:
    """Fit the coefficients that `record` determines.

    Return the model, a mask of the other coefficients, and whether the fit converged. The test
    depends on the coefficients and on the residuals, so it is repeated after each fit.
    """
    if not is_simulation_fit(model):
        term_count = max(len(equation.terms) for equation in model.equations)
        record.find_usable_rows(model.variables, model.outputs, min_row_count=term_count + 1)
    test = IdentifiabilityTest(model, record)
    is_undetermined, gram = test.find_undetermined(model, is_fitted=False)
    for remaining_fit_count in reversed(range(_MAX_FIT_COUNT)):
        fitted_model, converged = _fit_free_coefficients(model, record, is_undetermined)
        mask, gram = test.find_undetermined(fitted_model, is_fitted=True)
        if np.array_equal(mask, is_undetermined) or not remaining_fit_count:
            break
        is_undetermined = mask
    if is_undetermined.any() and test.is_local_bias(fitted_model):
        is_free = [term not in eq.fixed_terms for eq in model.equations for term in eq.terms]
        return model, np.array(is_free), True
    covariance = combine_covariances(
        model.covariance, fitted_model.covariance, is_undetermined, gram
    )
    return replace(fitted_model, covariance=covariance), is_undetermined, converged


def _fit_free_coefficients(model: Model, record: Record, is_fixed: Mask) -> tuple[Model, bool]:
    """Fit the coefficients outside `is_fixed`. Return the model and whether the fit converged."""
    flags = iter(is_fixed.tolist())
    equations = tuple(
        replace(eq, fixed_terms=eq.fixed_terms.union([term for term in eq.terms if next(flags)]))
        for eq in model.equations
    )
    if is_fixed.any() and all(eq.fixed_terms.issuperset(eq.terms) for eq in equations):
        return replace(model, covariance=np.zeros((model.n_terms,) * 2)), True
    ranges = _merge_ranges(model, record.ranges, is_extended=bool(is_fixed.any()))
    fitted_model, converged = _fit_by_original_method(
        replace(model, equations=equations, ranges=ranges), record
    )
    pairs = zip(fitted_model.equations, model.equations, strict=True)
    equations = tuple(
        replace(new_equation, fixed_terms=old_equation.fixed_terms)
        for new_equation, old_equation in pairs
    )
    return replace(fitted_model, equations=equations), converged


def _split_into_submodels(model: Model) -> Iterator[tuple[Model, dict[str, str]]]:
    """Yield each group of coupled equations as a model, with a map from member signal to output.

    A member of a model average is renamed to its output.
    """
    for equations in model.coupled_groups:
        group = {equation.signal for equation in equations}
        output_by_member = {eq.signal: eq.ensemble_output for eq in equations if eq.ensemble_output}
        outputs = tuple(
            name for name in model.outputs if name in {*group, *output_by_member.values()}
        )
        if outputs:
            renamed_equations = tuple(
                replace(eq.rename_signals(output_by_member), ensemble_output=None)
                for eq in equations
            )
            yield Model(model.inputs, outputs, renamed_equations, model.ranges), output_by_member


def _fit_by_original_method(model: Model, record: Record) -> tuple[Model, bool]:
    """Return the refitted `model`, and whether the fit converged."""
    if not is_simulation_fit(model):
        return refit_by_prediction_error(model, record), True
    options = model.get_equation(model.outputs[0]).noise.estimation_options
    # A hidden-signal model that is not a simulation-error fit came from ridge regression.
    objective = Objective(
        options.is_whitened, options.has_shrinkage or not options.is_simulation_error
    )
    initial_fit = optimize_model(
        model if model.hidden else stabilize_by_multiple_shooting(model, record),
        record,
        objective,
        max_iterations=0,
    )
    fit = refit_on_record(initial_fit, record, _MAX_ITERATIONS)
    fit = fit_box_jenkins(fit) if options.is_whitened else fit
    if not is_stable(fit := refine_to_convergence(fit)):
        raise InputError(
            f"the refit gives no stable simulation of {', '.join(map(repr, model.outputs))} on the "
            "new record: the plant has changed too much for these terms, so fit a new model"
        )
    priors = (
        (estimate_state_prior(fit, fit.simulate_signals()),) if fit.model.state_variables else ()
    )
    return replace(add_uncertainty(fit), priors=priors), fit.converged


def _describe_undetermined(model: Model, is_undetermined: Mask) -> Iterator[Caution]:
    """Yield a caution for each output that depends on an undetermined coefficient."""
    terms = [(equation.signal, term) for equation in model.equations for term in equation.terms]
    for output in model.outputs:
        sources = model.find_dependencies([output])
        names = [
            str(term) if signal == output else f"{term} in {signal}"
            for signal, term in compress(terms, is_undetermined)
            if signal == output or (signal in sources and signal in model.hidden)
        ]
        if names:
            remainder = f" and {len(names) - 5} more terms" if len(names) > 5 else ""
            yield Caution(
                "excitation",
                output,
                f"This record does not determine the coefficients of {', '.join(names[:5])}"
                f"{remainder}, so the refit of {output} kept their values and standard errors. "
                "To update them, vary each input separately over its training range.",
            )


def _generate_cautions(
    model: Model, simulation: FreeRunSimulation, unexcited_signals: set[str]
) -> Iterator[Caution]:
    for caution in generate_excitation_cautions(simulation.record, is_refit=True):
        if caution.signal in model.used_inputs:
            yield caution
    for output, error in zip(model.outputs, simulation.rmse, strict=True):
        if (
            model.used_inputs
            and output not in unexcited_signals
            and error > np.nanstd(simulation.record[output])
        ):
            yield Caution(
                "poor-fit",
                output,
                f"After the refit, the free-run RMSE of {output} exceeds its standard deviation. "
                "The terms do not suit this record, or it is too short for them: fit a new model.",
            )
