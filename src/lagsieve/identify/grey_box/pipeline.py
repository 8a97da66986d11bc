"""The grey-box fit: from a system and a record to a model with its uncertainty and cautions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import DomainError, InputError, TooFewRowsError
from lagsieve.identify.estimation.covariance import estimate_covariance
from lagsieve.identify.estimation.noise_model import add_noise_models
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    optimize_model,
    replace_disturbances,
)
from lagsieve.identify.estimation.state_prior import estimate_state_prior
from lagsieve.identify.grey_box.identifiability import Identifiability
from lagsieve.identify.grey_box.missing_terms import search_missing_terms
from lagsieve.identify.grey_box.multistart import (
    converge_fit,
    search_optimum,
    select_horizon,
    whiten_fit,
)
from lagsieve.identify.grey_box.shooting import OdeFit
from lagsieve.identify.grey_box.substeps import can_double_substeps, estimate_integration_bias
from lagsieve.identify.postprocessing.error_variance import add_error_variance
from lagsieve.identify.preprocessing.outliers import remove_record_outliers
from lagsieve.identify.preprocessing.weighting import normalize_weights
from lagsieve.identify.result import NOT_CONVERGED_WARNING, FitResult
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.model.equations import Caution, Model
from lagsieve.model.initial_state import simulate_segments
from lagsieve.model.noise import ErrorVarianceModel, EstimationOptions, NoiseModel
from lagsieve.model.ode_system import OdeSystem
from lagsieve.model.runge_kutta import compile_system
from lagsieve.model.segments import find_complete_ranges
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales, invert_gram

#: A fit is poor if the RMSE exceeds this fraction of the output's standard deviation, and the
#: errors are not white noise.
_POOR_FIT_FRACTION = 0.5
#: The integration error causes a caution if it may shift the estimates by more standard errors.
_MAX_INTEGRATION_BIAS = 3.0
#: The disturbance model may raise the free-run MSE by this factor.
_MAX_MSE_RATIO = 1.5
_MEDIAN_CHI_SQUARE = 0.455  # with one degree of freedom


def fit_system(
    system: OdeSystem,
    record: Record,
    state_guesses: Mapping[str, float],
    start_count: int,
    should_search_terms: bool,
    rng: np.random.RandomState,
) -> FitResult:
    """Estimate the parameters of `system`, starting from their values."""
    _check_samples(system, record)
    record, cautions = remove_record_outliers(
        normalize_weights(record).mask_zero_weight_outliers(), None
    )
    segmented_record = record.select_segments(_find_segments(record, system))
    _check_samples(system, segmented_record)
    with limit_blas_threads():
        fit = search_optimum(system, segmented_record, state_guesses, start_count, rng)
        fit = search_missing_terms(fit) if should_search_terms else fit
        if not system.horizon and (fit := select_horizon(fit)).horizon:
            system = replace(fit.system, horizon=fit.horizon)
            segments = _find_segments(fit.record, system)
            states = np.hstack([fit.states[:, start:stop] for start, stop in segments])
            fit = converge_fit(OdeFit(system, fit.record.select_segments(segments), states))
        model = _build_model(fit if system.horizon else _select_estimate(fit))
        simulation = FreeRunSimulation.from_model(model, record)
    if system.horizon:
        model = _add_process_noise(model, fit, simulation)
    else:
        model = add_error_variance(model, simulation, [])
    model = replace(model, cautions=(*cautions, *model.cautions, *_generate_cautions(fit)))
    warnings = () if fit.converged else (NOT_CONVERGED_WARNING,)
    return FitResult(model.copy_sample_time(record), record, warnings=warnings)


def _check_samples(system: OdeSystem, record: Record) -> None:
    is_measured = ~np.isnan(record.output_values)
    unknown_count = len(system.free_parameters) + len(system.states) * len(record.experiments)
    if np.count_nonzero(is_measured) <= unknown_count:
        raise TooFewRowsError(
            f"the record has {np.count_nonzero(is_measured)} usable output values, but there are "
            f"{unknown_count} unknowns: the parameters, and the initial states of each segment"
        )
    for name in record.signals:
        if np.isnan(record[name]).all():
            raise InputError(f"{name!r} has no samples: all of them are missing or outliers")


def _find_segments(record: Record, system: OdeSystem) -> list[tuple[int, int]]:
    """Return the (start, stop) of each segment with complete inputs, of at most the horizon."""
    segments: list[tuple[int, int]] = []
    for start, stop in find_complete_ranges(record, system.inputs):
        segment_count = -((start - stop) // (system.horizon or len(record)))
        segments += pairwise(np.linspace(start, stop, segment_count + 1).astype(int).tolist())
    # A segment with fewer samples than states says nothing about the parameters.
    segments = [(start, stop) for start, stop in segments if stop - start > len(system.states)]
    return segments or [(0, 0)]


def _select_estimate(fit: OdeFit) -> OdeFit:
    """Return the fit with a disturbance model, which is more precise under colored noise.

    Return `fit` if that clearly raises the free-run error: the errors are then those of the
    equations, not noise.
    """
    whitened_fit = whiten_fit(fit)
    variances = replace(whitened_fit, disturbances={}).evaluation.variances
    return whitened_fit if (variances <= _MAX_MSE_RATIO * fit.evaluation.variances).all() else fit


def _build_model(fit: OdeFit) -> Model:
    """Return the model of `fit` with its ranges, noise models, covariance and state prior."""
    record, identifiability = fit.record, Identifiability.from_fit(fit)
    flags = iter(identifiability.is_identifiable.tolist())
    parameters = (
        p._replace(is_identifiable=p.is_fixed or next(flags)) for p in fit.system.parameters
    )
    system = replace(fit.system, parameters=tuple(parameters))
    ranges = record.ranges | dict(fit.objective.build_model(fit.evaluation).ranges)
    for signal, values in zip(system.state_signals, fit.states, strict=True):
        ranges[signal] = min(ranges[signal][0], values.min()), max(ranges[signal][1], values.max())
    model = compile_system(system, record.inputs, record.sample_time or 1.0, ranges)
    try:
        simulate_segments(model, fit.objective.segments, fit.evaluation.values.copy())
    except DomainError as error:
        raise error.add_context("the equations do not suit the record: at the best fit, ") from None
    initial_states = fit.objective.get_initial_states(fit.evaluation).T
    simulation_fit = optimize_model(
        replace_disturbances(model, fit.disturbances),
        record,
        Objective(disturbance=bool(fit.disturbances)),
        dict(zip(model.state_variables, initial_states, strict=True)),
        max_iterations=0,
    )
    free_indices = fit.objective.free_indices
    covariance = np.zeros((model.n_terms,) * 2)
    free_covariance = _estimate_covariance(fit, simulation_fit, identifiability)
    covariance[np.ix_(free_indices, free_indices)] = free_covariance
    return replace(
        add_noise_models(simulation_fit, EstimationOptions(True, bool(fit.disturbances))),
        covariance=covariance,
        priors=(estimate_state_prior(simulation_fit, simulation_fit.simulate_signals()),),
        cautions=tuple(identifiability.generate_cautions(free_covariance)),
    )


def _add_process_noise(model: Model, fit: OdeFit, simulation: FreeRunSimulation) -> Model:
    """Return `model` with the noise that the restarts of `fit` absorbed.

    Each state gets white noise that explains its jumps between segments, which the Kalman filter
    needs. The error variance of each output grows from that of a segment to that of `simulation`.
    """
    stops, equations = fit.objective.segments.stops[:-1], {eq.signal: eq for eq in model.equations}
    rows = list(map(model.signals.index, fit.system.state_signals))
    # The presample that follows a segment holds the initial state of the next one.
    jumps = fit.evaluation.values[rows][:, stops] - fit.evaluation.values[rows][:, stops - 1]
    for signal, row in zip(fit.system.state_signals, jumps if len(stops) else (), strict=False):
        # The median ignores the jumps between experiments.
        variance = np.median(row**2) / _MEDIAN_CHI_SQUARE * len(stops) / len(fit.record)
        equations[signal] = replace(equations[signal], noise=NoiseModel(variance=float(variance)))
    mean_length = np.diff(simulation.record.experiment_offsets).mean()
    for name, rmse in zip(model.outputs, simulation.rmse, strict=True):
        noise, mse = equations[name].noise, np.fmin(rmse, model.get_range_width(name)) ** 2
        growth_rate = float(2 * mse / mean_length / (noise.simulation_variance or np.inf))
        noise = replace(noise, variance_model=ErrorVarianceModel(growth_rate=growth_rate))
        equations[name] = replace(equations[name], noise=noise)
    note = (
        f"The fit restarted the simulation from estimated states every {fit.system.horizon} "
        "samples or fewer. The errors of a longer free run accumulate."
    )
    return replace(model, equations=tuple(equations.values()), notes=(note,))


def _estimate_covariance(
    fit: OdeFit, simulation_fit: SimulationFit, identifiability: Identifiability
) -> Floats:
    """Return the covariance of the free parameters, with one of each null direction held fixed.

    It is the inverse of the information matrix if the errors are white, and otherwise the block
    sandwich estimate. That is too small if a few blocks determine a parameter, so its variances are
    raised to at least those of the inverse.
    """
    gram = fit.objective.linearize_loss(fit.evaluation).compute_schur_complement()[0].copy()
    gram[identifiability.pivots] = gram[:, identifiability.pivots] = 0.0
    inverse = invert_gram(gram)
    if fit.error_disturbances:
        model = simulation_fit.model
        for index in identifiability.pivots:
            equation = model.get_equation(identifiability.parameters[index].name)
            model = model.replace_equation(replace(equation, fixed_terms=frozenset(equation.terms)))
        if (covariance := estimate_covariance(replace(simulation_fit, model=model))) is not None:
            sandwich = covariance[np.ix_(fit.objective.free_indices, fit.objective.free_indices)]
            ratios = np.sqrt(inverse.diagonal().clip(0)) * compute_unit_scales(sandwich)
            return sandwich * np.outer(ratios.clip(1), ratios.clip(1))
    return inverse


def _generate_cautions(fit: OdeFit) -> Iterator[Caution]:
    variances = fit.evaluation.variances
    for name, ratio in zip(
        fit.system.outputs, variances / (fit.record.variances + 1e-300), strict=True
    ):
        if name in fit.error_disturbances and ratio > _POOR_FIT_FRACTION**2:
            yield Caution(
                "poor-fit",
                name,
                f"The free-run RMSE of {name} is {ratio**0.5:.0%} of its standard deviation, so "
                "the parameters are unreliable. Check the equations, the time unit and the "
                "initial values, or search for missing terms.",
            )
    if not can_double_substeps(fit) and estimate_integration_bias(fit) > _MAX_INTEGRATION_BIAS:
        yield Caution(
            "integration",
            ", ".join(fit.system.outputs),
            f"At the limit of {fit.system.substep_count} Runge-Kutta steps per sample, the "
            "integration error is not negligible, so the standard errors are too small. A smooth "
            "function such as tanh(v/0.01) integrates more accurately than sign(v).",
        )
