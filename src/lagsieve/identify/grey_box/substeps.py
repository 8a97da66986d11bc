"""The number of Runge-Kutta steps per sample: enough for stability, and then for accuracy."""

import math
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.errors import InputError
from lagsieve.identify.estimation.objective import compute_effective_sample_sizes
from lagsieve.identify.grey_box.shooting import OdeFit
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.linearization import generate_partial_derivatives
from lagsieve.model.runge_kutta import compile_system
from lagsieve.model.term import Shape
from lagsieve.runtime.arrays import Floats

MAX_SUBSTEP_COUNT = 64
#: A model file holds a covariance for each pair of terms, and a fit each signal at each row.
MAX_TERM_COUNT, MAX_VALUE_COUNT = 2500, 200_000_000
#: At a jump the error is of first order, so more steps gain little.
_MAX_DISCONTINUOUS_SUBSTEP_COUNT = 16
#: The largest product of step and eigenvalue. The method is unstable from about 2.8.
_MAX_STEP_RATE = 2.0
#: The integration error may shift the estimates by about this many standard errors.
_MAX_BIAS = 0.3
_JACOBIAN_POINT_COUNT, _JACOBIAN_STEP = 16, 1e-7


def set_stable_substeps(fit: OdeFit) -> OdeFit:
    """Return `fit` with the fewest substeps that are stable for its fastest mode.

    Raise `InputError`, naming the fastest state, if that exceeds the limit.
    """
    jacobians = _compute_jacobians(fit)
    rate = np.median(np.abs(np.linalg.eigvals(jacobians)).max(axis=1)) if len(jacobians) else 0.0
    substep_count = 2 ** math.ceil(math.log2(max(rate / _MAX_STEP_RATE, 1)))
    if substep_count > (limit := compute_substep_limit(fit)):
        eigenvalues, vectors = np.linalg.eig(np.median(jacobians, axis=0))
        participations = np.abs(vectors * np.linalg.pinv(vectors).T)
        state = list(fit.system.states)[participations[:, np.abs(eigenvalues).argmax()].argmax()]
        sample_time = fit.record.sample_time or 1.0
        raise InputError(
            f"the system is too stiff: the state {state!r} has a time constant of about "
            f"{sample_time / rate:.2g} at the sample time {sample_time:g}, which needs "
            f"{substep_count:,} Runge-Kutta steps per sample, and the limit is {limit}. Check the "
            "initial values and the time unit, or replace that state by its steady-state value"
        )
    return replace_substeps(fit, substep_count)


def compute_growth_rate(fit: OdeFit) -> float:
    """Return the typical growth rate per sample of the least stable mode, negative if it decays."""
    growth_rates = np.linalg.eigvals(_compute_jacobians(fit)).real.max(axis=1)
    return float(np.median(growth_rates)) if len(growth_rates) else -math.inf


def replace_substeps(fit: OdeFit, substep_count: int) -> OdeFit:
    if substep_count == fit.system.substep_count:
        return fit
    return replace(fit, system=replace(fit.system, substep_count=substep_count))


def compute_substep_limit(fit: OdeFit) -> int:
    """Return the largest substep count within the size limits. Raise `InputError` if none is."""
    model = replace_substeps(fit, 1).model
    value_count = len(model.signals) * len(fit.record)
    limit = min(MAX_SUBSTEP_COUNT, MAX_TERM_COUNT // model.n_terms, MAX_VALUE_COUNT // value_count)
    if not limit:
        raise InputError(
            f"one Runge-Kutta step has {model.n_terms:,} terms, and {value_count:,} values on this "
            f"record, but the limits are {MAX_TERM_COUNT:,} and {MAX_VALUE_COUNT:,}"
        )
    return limit


def can_double_substeps(fit: OdeFit) -> bool:
    has_jump = any(f.shape is Shape.SIGN for row in fit.model.structure.factors for f in row)
    limit = _MAX_DISCONTINUOUS_SUBSTEP_COUNT if has_jump else MAX_SUBSTEP_COUNT
    return 2 * fit.system.substep_count <= min(limit, compute_substep_limit(fit))


def estimate_integration_bias(fit: OdeFit) -> float:
    """Return the change of the simulation at half the step, in standard errors of the fit."""
    finer_fit = replace_substeps(fit, 2 * fit.system.substep_count)
    if not math.isfinite(finer_fit.loss):
        return math.inf
    errors, objective = fit.evaluation.errors, fit.objective
    changes = ((finer_fit.evaluation.errors - errors) ** 2).sum(axis=1) / objective.sample_counts
    sample_sizes = compute_effective_sample_sizes(errors, objective.observed_mask)
    changes[changes < objective.variance_floor / 10] = 0.0
    return math.sqrt(sample_sizes @ (changes / fit.evaluation.variances))


def is_accurate(fit: OdeFit) -> bool:
    return estimate_integration_bias(fit) <= _MAX_BIAS


def _compute_jacobians(fit: OdeFit) -> Floats:
    """Return the state Jacobians of the derivatives, per sample, at a few points of `fit`."""
    record, system = fit.record, replace(fit.system, substep_count=1)
    model = compile_system(system, record.inputs, _JACOBIAN_STEP * (record.sample_time or 1.0))
    rows = np.linspace(0, len(record) - 1, _JACOBIAN_POINT_COUNT).astype(int)
    # Each point takes two columns: the state, and one very short step from it.
    values = np.full((len(model.signals), 2 * len(rows)), np.nan)
    values[: len(record.inputs), 1::2] = record.values[: len(record.inputs), rows]
    values[list(map(model.signals.index, system.state_signals)), ::2] = fit.states[:, rows]
    for start in range(1, values.shape[1], 2):
        run_program(build_program(model), values, np.array([start]), np.array([start + 1]))
    identity = np.eye(len(system.states))
    gradients = {Variable(s, 1): row for s, row in zip(system.state_signals, identity, strict=True)}
    with np.errstate(all="ignore"):
        for signal, partials in generate_partial_derivatives(model, values):
            gradients[Variable(signal, 0)] = sum(
                (g[1::2, None] * gradients[v] for v, g in partials.items() if v in gradients),
                np.zeros((len(rows), len(identity))),
            )
        transitions = np.stack([gradients[Variable(s, 0)] for s in system.state_signals], axis=1)
        jacobians = (transitions - identity) / _JACOBIAN_STEP
    is_valid = np.isfinite(jacobians).all(axis=(1, 2)) & np.isfinite(values[-1, 1::2])
    return jacobians[is_valid]
