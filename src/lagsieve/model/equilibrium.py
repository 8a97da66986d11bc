"""Equilibria of a model under constant inputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.optimize import least_squares

from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.model.kernels.program import Program, build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.runtime.arrays import Floats

#: The exceptions that `find_equilibrium` raises if no equilibrium exists.
NO_EQUILIBRIUM_ERRORS = (InputError, np.linalg.LinAlgError)
_SETTLING_STEPS = 5000
_EQUILIBRIUM_TOLERANCE = 1e-11  # the maximum change in one step, as a fraction of the range
_DIVERGED_RESIDUAL = 1e9  # replaces NaN, for which LAPACK prints an error message


def parse_operating_point(model: Model, u: Any, y: Any) -> dict[str, float]:
    """Return the constant levels in `u` and `y` by signal name. Either may be None."""
    return _parse_levels(u, model.inputs, "u") | _parse_levels(y, model.outputs, "y")


def _parse_levels(levels: Any, names: Sequence[str], argument_name: str) -> dict[str, float]:
    """Return one finite number for each of `names`, from a sequence or a mapping `levels`."""
    if levels is None:
        return {}
    if isinstance(levels, Mapping | pd.Series) and set(levels.keys()) == set(names):
        levels = [levels[name] for name in names]
    with suppress(TypeError, ValueError):
        values = np.atleast_1d(np.asarray(levels, float))
        if values.shape == (len(names),) and np.isfinite(values).all():
            return dict(zip(names, values.tolist(), strict=True))
    names_text = ", ".join(map(repr, names)) or "no signals"
    raise InputError(
        f"{argument_name} must hold one number for each of {names_text}, not {levels!r}"
    )


def find_equilibrium(model: Model, levels: Mapping[str, float]) -> Floats:
    """Return a fixed point of the model, with one value for each of `model.signals`.

    If `levels` has both inputs and outputs, the outputs are only the initial guess. If it is empty,
    the inputs are fixed at mid-range; if that saturates the model or has no equilibrium, as with an
    integrator, the outputs are fixed at mid-range instead.
    """
    initial_point = np.array(
        [levels.get(s, model.get_range_center(s)) for s in model.signals], float
    )
    has_fixed_inputs = not levels or not model.inputs or levels.keys() & model.inputs
    point = None
    if has_fixed_inputs:
        solve = _solve_each_member if model.members else _solve_at_fixed_inputs
        point = solve(model, initial_point, bool(levels.keys() & model.outputs))
    if not has_fixed_inputs or (not levels and (point is None or _is_clipped(model, point))):
        fixed_output_point = _solve_fixed_point(model, initial_point, model.outputs)
        point = point if fixed_output_point is None else fixed_output_point
    if point is None:
        levels_text = (
            ", ".join(f"{name} = {value:g}" for name, value in levels.items()) or "mid-range"
        )
        raise InputError(
            f"no equilibrium was found at {levels_text}. Pass both u and y to set the initial "
            "guess, or only y for a model with an integrator"
        )
    return point


def _solve_at_fixed_inputs(model: Model, start: Floats, is_guess: bool) -> Floats | None:
    """Solve for the inputs in `start`: from `start` if `is_guess`, or else from a simulation."""
    guess = start if is_guess else simulate_to_steady_state(model, start)
    point = _solve_fixed_point(model, guess, model.inputs)
    if point is None:  # the simulation may settle far from the training data
        guess = simulate_constant_inputs(model, start, _SETTLING_STEPS)[:, -1]
        point = _solve_fixed_point(model, guess, model.inputs)
    return point


def _solve_each_member(model: Model, start: Floats, is_guess: bool) -> Floats | None:
    """Solve the members of a model average separately, which is faster and converges better."""
    point = start.copy()
    for equations in model.coupled_groups:
        submodel = Model(model.inputs, (), equations, model.ranges)
        rows = list(map(model.signals.index, submodel.signals))
        guess = point[rows]
        if not is_guess:
            guess = simulate_constant_inputs(submodel, guess, _SETTLING_STEPS)[:, -1]
        guess = np.where(np.isnan(guess), point[rows], guess)
        if (member_point := _solve_at_fixed_inputs(submodel, guess, is_guess=True)) is None:
            return None
        point[rows] = member_point
    return simulate_constant_inputs(model, point)[:, -1]


def _is_clipped(model: Model, point: Floats) -> bool:
    return any(point[model.signals.index(eq.signal)] in eq.clip_limits for eq in model.equations)


def _solve_fixed_point(model: Model, start: Floats, fixed_signals: Sequence[str]) -> Floats | None:
    """Solve for a fixed point from `start` with `fixed_signals` constant, or return None."""
    program = build_program(model)
    range_widths = np.array([model.get_range_width(signal) for signal in model.signals])
    computed_rows = slice(len(model.inputs), None)
    is_free = np.array([s not in fixed_signals for s in model.signals])

    def apply_shift(shift: Floats) -> Floats:
        point = start.copy()
        point[is_free] += shift * range_widths[is_free]
        return point

    def compute_residuals(shift: Floats) -> Floats:
        next_point = simulate_constant_inputs(model, apply_shift(shift), program=program)[:, -1]
        return np.nan_to_num(
            ((next_point - apply_shift(shift)) / range_widths)[computed_rows],
            nan=_DIVERGED_RESIDUAL,
        )

    def is_fixed_point(shift: Floats) -> bool:
        magnitudes = np.abs(apply_shift(shift) / range_widths)[computed_rows]
        return bool(
            (np.abs(compute_residuals(shift)) <= _EQUILIBRIUM_TOLERANCE + 1e-14 * magnitudes).all()
        )

    shift = np.zeros(np.count_nonzero(is_free))
    if (
        is_free.any()
        and not is_fixed_point(shift)
        and (compute_residuals(shift) != _DIVERGED_RESIDUAL).all()
    ):
        with np.errstate(all="ignore"), suppress(ValueError):  # the simulation diverged
            shift = least_squares(
                compute_residuals,
                shift,
                "3-point",
                method="dogbox",
                gtol=None,
                xtol=1e-15,
                max_nfev=100,
            ).x
    return apply_shift(shift) if is_fixed_point(shift) else None


def simulate_to_steady_state(model: Model, start: Floats) -> Floats:
    """Return the steady state from `start`, or `start` if it is far outside the training range."""
    final_point = simulate_constant_inputs(model, start, _SETTLING_STEPS)[:, -1]
    computed_values = [*zip(model.signals, final_point, strict=True)][len(model.inputs) :]
    is_near_range = all(
        abs(value - model.get_range_center(s)) <= 2 * model.get_range_width(s)
        for s, value in computed_values
    )
    return final_point if is_near_range else start


def simulate_constant_inputs(
    model: Model, point: Floats, step_count: int = 1, program: Program | None = None
) -> Floats:
    """Simulate `step_count` steps with constant inputs, from a history that is constant at `point`.

    Return signals x (`max_lag` + `step_count`), all NaN if the simulation diverges.
    """
    values = np.repeat(point[:, None], model.max_lag + step_count, axis=1)
    span = np.array([model.max_lag]), np.array([values.shape[1]])
    if run_program(program or build_program(model), values, *span) >= 0:
        values[:] = np.nan
    return values


def compute_steady_states(model: Model, inputs: Floats) -> Floats:
    """Map points x inputs to points x outputs, with NaN where no equilibrium is found."""
    outputs = np.full((len(inputs), len(model.outputs)), np.nan)
    for row, levels in zip(outputs, inputs, strict=True):
        with suppress(*NO_EQUILIBRIUM_ERRORS):
            point = find_equilibrium(model, dict(zip(model.inputs, levels.tolist(), strict=True)))
            row[:] = point[len(model.inputs) :][: len(row)]
    return outputs
