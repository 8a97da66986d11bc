"""Enforcement of the `gains`, `bounds` and `include` parameters on candidates.

Clipping limits and gain constraints are stored in the equations, so every later fit keeps them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lagsieve.errors import TooFewRowsError
from lagsieve.identify.estimation.constraints import Constraints, is_unchanged
from lagsieve.identify.estimation.methods import ONE_STEP, RIDGE, SIMULATION_ERROR
from lagsieve.identify.estimation.multistep import refit_by_prediction_error
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import evaluate_model, is_stable, optimize_model
from lagsieve.identify.families.base import Candidate, SearchContext
from lagsieve.model.equations import Model
from lagsieve.model.gain_constraints import find_gain_violations, satisfies_gain_constraints


def enforce_constraints(
    candidate: Candidate, context: SearchContext, constraints: Constraints
) -> Iterator[Candidate]:
    """Yield `candidate` with `constraints`, refitted if necessary, or nothing if infeasible."""
    fit, record = candidate.fit, candidate.fit.record
    required_terms = [term for y in candidate.outputs for term in constraints.include.get(y, ())]
    if any(name not in record.signals for term in required_terms for name, _ in term.variables):
        return  # an included term reads an output that this candidate does not model
    default_lags = {
        s: max(lag, context.get_min_lag(s)) for s, lag in context.delays.dead_times.items()
    }
    # Gain constraints apply at the operating points of the final model.
    full_ranges = context.record_properties.record.ranges
    ranges = {
        **fit.model.ranges,
        **{s: full_ranges[s] for s in record.signals if constraints.gains},
    }
    try:
        model = constraints.add_constraints(replace(fit.model, ranges=ranges), record, default_lags)
        constrained_candidate = _refit_candidate(
            candidate, model, fit_knots=all(term.is_linear for term in required_terms)
        )
    except TooFewRowsError:  # the record is too short for the lags of an included term
        return
    if satisfies_gain_constraints(constrained_candidate.fit.model, record):
        yield constrained_candidate


def _refit_candidate(candidate: Candidate, model: Model, fit_knots: bool) -> Candidate:
    """Refit the constrained `model` by the estimation method of `candidate`.

    A ridge candidate is refitted, by simulation error, only if its term count changed or it
    violates a gain constraint. An unstable simulation-error fit gets infinite variances.
    """
    fit, record = candidate.fit, candidate.fit.record
    objective = replace(fit.objective, knots=fit.objective.knots and fit_knots)
    if is_unchanged(model, fit.model):
        return replace(candidate, fit=replace(fit, model=model, objective=objective))
    if candidate.estimation_method == ONE_STEP:
        return replace(
            candidate, fit=evaluate_model(refit_by_prediction_error(model, record), record)
        )
    if candidate.estimation_method == RIDGE:
        if model.n_terms == fit.model.n_terms and not find_gain_violations(model):
            return replace(candidate, fit=evaluate_model(model, record, fit.initial_state))
        objective = Objective(shrinkage=True)
    fit = optimize_model(model, record, objective, fit.get_initial_state(model))
    if not is_stable(fit):
        fit = replace(fit, variances=np.full_like(fit.variances, np.inf))
    return replace(candidate, fit=fit, estimation_method=SIMULATION_ERROR)
