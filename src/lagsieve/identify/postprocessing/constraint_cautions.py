"""Cautions about user-specified gains and bounds that the data contradict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.constraints import Constraints, add_missing_inputs
from lagsieve.identify.estimation.covariance import estimate_covariance
from lagsieve.identify.estimation.methods import ONE_STEP, RIDGE
from lagsieve.identify.estimation.multistep import compute_squared_errors
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.one_step import compute_centers, refit_one_step
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.base import Candidate, SearchContext
from lagsieve.identify.preprocessing.delays import find_delays
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.selection.pareto import select_output_cover
from lagsieve.model.equations import Caution, Model
from lagsieve.model.gain_constraints import GainEvaluator
from lagsieve.solvers.polynomials import compute_root_radius

#: A gain constraint is contradicted if the estimate violates it by this many standard errors and by
#: this fraction of its magnitude. The latter allows for bias from a wrong model structure.
_MIN_T_STATISTIC, _MIN_RELATIVE_VIOLATION = 4.0, 0.02
#: A bound is contradicted if this fraction of the samples exceeds it by this multiple of the median
#: absolute one-step error.
_MIN_VIOLATION_FRACTION, _MIN_ERROR_MULTIPLE = 0.005, 6.0


def add_gain_cautions(
    record_properties: RecordProperties, search_contexts: Sequence[SearchContext]
) -> RecordProperties:
    """Add a caution for each gain constraint that the best unconstrained candidate violates."""
    constraints = search_contexts[0].constraints
    if not constraints.gains:
        return record_properties
    outputs, cautions = record_properties.record.outputs, record_properties.cautions
    candidates = [c for context in search_contexts for c in context.candidates]
    finite_candidates = [candidate for candidate in candidates if candidate.fit.has_finite_error]
    finite_candidates = [c for c in finite_candidates if _is_settling(c.fit)] or finite_candidates
    for best_candidate in select_output_cover(finite_candidates, _compute_log_error, outputs):
        is_biased = (
            record_properties.feedback_inputs and best_candidate.estimation_method == ONE_STEP
        )
        fit = best_candidate.fit
        if best_candidate.estimation_method == RIDGE:
            fit = replace(fit, objective=Objective(shrinkage=True))
        cautions += tuple(
            check_gain_conflicts(fit, constraints, use_simulation_error=not is_biased)
        )
    return replace(record_properties, cautions=cautions)


def _is_settling(fit: SimulationFit) -> bool:
    """Return whether no pole is slower than the record, which could give any static gain."""
    radii = (compute_root_radius(equation.denominator) for equation in fit.model.equations)
    return max(radii) < 1 - 1 / len(fit.record)


def _compute_log_error(candidate: Candidate) -> float:
    fit = candidate.fit.free_run_fit
    return len(candidate.outputs) * math.log(fit.penalized_mse + fit.mse_floor)


def check_gain_conflicts(
    fit: SimulationFit, constraints: Constraints, use_simulation_error: bool
) -> Iterator[Caution]:
    """Yield a caution for each gain constraint that the unconstrained `fit` clearly violates.

    Constrained inputs that the model lacks are added first. The model is then refitted, by
    simulation error if `use_simulation_error` and by one-step prediction error otherwise.
    """
    model, record = fit.model, fit.record
    specified_gains = {output: constraints.gains.get(output, ()) for output in model.outputs}
    if not any(specified_gains.values()):
        return
    dead_times = find_delays(record, compute_centers(record)).dead_times
    for output, gains in specified_gains.items():
        model = add_missing_inputs(model, output, [gain.input for gain in gains], dead_times)
    if use_simulation_error:
        fit = fit.refit(model)
        model, covariance = fit.model, estimate_covariance(fit) if fit.has_finite_error else None
    else:
        covariance = (model := refit_one_step(model, record)).covariance
    if covariance is None:
        return
    equations = tuple(
        replace(eq, gain_constraints=specified_gains.get(eq.signal, ())) for eq in model.equations
    )
    violations = GainEvaluator(replace(model, equations=equations)).find_violations(
        _MIN_T_STATISTIC**2 * covariance
    )
    for (output, gain), value in violations.items():
        if abs(value - np.clip(value, *gain.limits)) > _MIN_RELATIVE_VIOLATION * abs(value):
            yield Caution(
                "constraint",
                gain.input,
                f"gains specifies that {gain.format_description(output)}, but the "
                f"unconstrained estimate is {value:.3g}. The constraint is enforced, and increases "
                "the model's error. Check its sign and units, and whether an unmeasured "
                f"disturbance is correlated with {gain.input}.",
            )


def check_bound_violations(
    model: Model, record: Record, constraints: Constraints
) -> Iterator[Caution]:
    """Yield a caution for each output whose samples exceed its bounds by more than the noise."""
    if record.weights is not None:  # the noise is compared with unweighted distances
        record = replace(record, weights=np.sign(record.weights))
    errors_by_output = dict(
        zip(model.outputs, compute_squared_errors(model, record, 1), strict=True)
    )
    for output, (low, high) in constraints.bounds.items():
        violations = np.maximum(low - record[output], record[output] - high)
        in_bounds_errors = errors_by_output[output][
            (violations < 0) & ~np.isnan(errors_by_output[output])
        ]
        median_error = np.sqrt(np.median(in_bounds_errors)) if len(in_bounds_errors) else 0.0
        violation_count = np.count_nonzero(violations > _MIN_ERROR_MULTIPLE * median_error)
        if violation_count > _MIN_VIOLATION_FRACTION * np.count_nonzero(~np.isnan(violations)):
            yield Caution(
                "constraint",
                output,
                f"{violation_count:,} samples of {output} violate its bounds by more than the "
                f"noise level, by up to {np.nanmax(violations):.3g}. The model is clipped to the "
                "bounds, so it cannot fit those samples. Check the bounds and the sensor offset.",
            )
