"""Linearization of a model about an operating point or along a trajectory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.data.record import Variable
from lagsieve.data.time_units import convert_duration
from lagsieve.errors import InputError
from lagsieve.model.equations import Equation, Model
from lagsieve.model.equilibrium import (
    find_equilibrium,
    parse_operating_point,
    simulate_constant_inputs,
)
from lagsieve.model.kernels.partials import compute_partials
from lagsieve.model.kernels.program import build_program
from lagsieve.model.term import Factor, Term, collect_distinct_factors
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.state_space import StateSpace

#: The state matrix is dense, and its eigenvalues take cubic time.
MAX_STATES = 2000

_INTEGRATOR_TOLERANCE = 1e-9  # a pole this close to 1 is an integrator


@dataclass(frozen=True, eq=False)
class Linearization:
    """A discrete-time state-space model for small deviations from an equilibrium.

    x[t+1] = A x[t] + B u[t] and y[t] = C x[t] + D u[t].

    Attributes
    ----------
    point : dict of str to float
        The value of every signal at the equilibrium.
    poles : ndarray
        The poles, slowest first, excluding those at 0 that only delay an input.
    static_gain : DataFrame
        One row per output and one column per input. The gain of an integrator is infinite.
    states : list of str
        The names of the elements of x.
    A, B, C, D : ndarray
        The state-space matrices.
    sample_time : float or None
        The model's sample time.
    time_unit : str or None
        The unit of `sample_time`.
    """

    point: dict[str, float]
    poles: Any
    static_gain: pd.DataFrame
    states: list[str] = field(repr=False)
    A: Floats = field(repr=False)
    B: Floats = field(repr=False)
    C: Floats = field(repr=False)
    D: Floats = field(repr=False)
    sample_time: float | None = None
    time_unit: str | None = None

    @property
    def stable(self) -> bool:
        """Whether every pole is strictly inside the unit circle."""
        return bool((np.abs(self.poles) < 1 - _INTEGRATOR_TOLERANCE).all())

    @property
    def modes(self) -> pd.DataFrame:
        """The continuous-time modes, with one row per real pole or conjugate pair.

        `time_constant` is the decay time constant, negative for an unstable mode. An oscillatory
        mode has a natural `frequency`, in cycles per time unit, and a `damping` ratio.
        """
        poles = self.poles[(self.poles.imag >= 0) & (self.poles != 0)].astype(complex)
        log_poles = np.where(np.abs(poles - 1) > _INTEGRATOR_TOLERANCE, np.log(poles), 0)
        continuous_poles = log_poles / (self.sample_time or 1)
        natural_frequencies = np.where(continuous_poles.imag, np.abs(continuous_poles), np.nan)
        with np.errstate(divide="ignore"):
            time_constants = np.where(continuous_poles.real, -1 / continuous_poles.real, np.inf)
        columns = {
            "frequency": natural_frequencies / (2 * np.pi),
            "damping": -continuous_poles.real / natural_frequencies,
        }
        return pd.DataFrame({"pole": poles, "time_constant": time_constants} | columns)

    def to_control(self) -> Any:
        """Return the system as a discrete-time `control.StateSpace`."""
        if self.static_gain.empty:
            raise InputError("python-control needs a system with inputs, and this model has none")
        matrices = self.A, self.B, self.C, self.D
        dt = get_control_dt(self.sample_time, self.time_unit)
        names = build_control_names(self.static_gain.columns, self.static_gain.index, self.states)
        return import_optional("control", "to_control").ss(*matrices, dt, **names)


def get_control_dt(sample_time: float | None, time_unit: str | None) -> float | bool:
    """Return python-control's `dt`: in seconds if the unit is known, or True if unspecified."""
    return convert_duration(sample_time, time_unit, "s") if sample_time else True


def build_control_names(
    inputs: Iterable[object], outputs: Iterable[object], states: Iterable[object]
) -> dict[str, list[str]]:
    """Return python-control's signal name arguments, replacing dots, which it reserves."""
    groups = {"inputs": inputs, "outputs": outputs, "states": states}
    return {key: [str(name).replace(".", "_") for name in names] for key, names in groups.items()}


def import_optional(package: str, feature_name: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise ImportError(
            f"{feature_name} needs the {package} package: pip install {package}"
        ) from error


def get_full_state(model: Model) -> list[Variable]:
    """Return `model.state_variables`, followed by all lags of each input up to its largest."""
    max_lags = dict(sorted(model.variables))
    lagged_inputs = [
        Variable(name, k + 1) for name in model.inputs for k in range(max_lags.get(name, 0))
    ]
    return [*model.state_variables, *lagged_inputs]


def linearize(model: Model, u: Any = None, y: Any = None) -> Linearization:
    """Linearize about the equilibrium with the inputs `u`, or otherwise with the outputs `y`."""
    levels, states = parse_operating_point(model, u, y), get_full_state(model)
    _check_state_count(states)
    point = find_equilibrium(model, levels)
    linear_model = build_tangent_model(model, point)
    A, B, C, D = build_state_space(linear_model)
    model_state_count = len(model.state_variables)
    poles = np.linalg.eigvals(A[:model_state_count, :model_state_count])
    gains = compute_static_gains(linear_model)[: len(model.outputs)]
    gain_table = pd.DataFrame(gains, list(model.outputs), list(model.inputs))
    values = dict(zip(model.signals, point.tolist(), strict=True))
    if model.system:  # omit the parameters and the Runge-Kutta stages
        values = {
            s: values[s] for s in (*model.inputs, *model.outputs, *model.system.state_signals)
        }
    poles = poles[np.argsort(-np.abs(poles), kind="stable")]
    time_base = model.sample_time, model.time_unit
    return Linearization(values, poles, gain_table, list(map(str, states)), A, B, C, D, *time_base)


def _check_state_count(states: list[Variable]) -> None:
    if len(states) > MAX_STATES:
        raise InputError(f"the model has {len(states):,} states, and the limit is {MAX_STATES:,}")


def build_state_space(linear_model: Model) -> StateSpace:
    """Return the matrices of a tangent model, whose state is `get_full_state`."""
    _check_state_count(states := get_full_state(linear_model))
    # Express every variable as a row of weights on the states and the current inputs.
    columns = [*states, *(Variable(name, 0) for name in linear_model.inputs)]
    rows = dict(zip(columns, np.eye(len(columns)), strict=True))
    for equation in linear_model.equations:
        weighted_rows = (
            weight * rows[term.factors[0].variable] for term, weight in equation.to_dict().items()
        )
        rows[Variable(equation.signal, 0)] = sum(weighted_rows, np.zeros(len(columns)))
    n = len(states)
    transition_rows = np.reshape(
        [rows[Variable(signal, lag - 1)] for signal, lag in states], (n, len(columns))
    )
    output_rows = np.array([rows[Variable(name, 0)] for name in linear_model.outputs])
    return StateSpace(*np.hsplit(transition_rows, [n]), *np.hsplit(output_rows, [n]))


def build_tangent_model(model: Model, point: Floats) -> Model:
    """Return the linear `Model` of small deviations from the equilibrium `point`."""
    equations = (
        Equation.from_terms(
            signal,
            {Term.from_factors(Factor(variable)): g[-1] for variable, g in derivatives.items()},
        )
        for signal, derivatives in generate_partial_derivatives(
            model, simulate_constant_inputs(model, point)
        )
    )
    return Model(model.inputs, model.outputs, tuple(equations))


def evaluate_transfer_matrix(linear_model: Model, z: Any, injections: Floats | None = None) -> Any:
    """Evaluate the transfer matrix of a tangent model at each `z`.

    The rows are the outputs, then the hidden signals. The columns are the inputs or, if passed, the
    columns of `injections`, which are added to the equations of those signals.
    """
    input_count = len(linear_model.inputs)
    row_by_signal = {name: i for i, name in enumerate(linear_model.signals)}
    z = np.asarray(z)
    gains = np.zeros((*z.shape, len(linear_model.equations), len(row_by_signal)), z.dtype)
    for equation in linear_model.equations:
        for term, gain in zip(equation.terms, equation.coefficients, strict=True):
            signal, lag = term.factors[0].variable
            gains[..., row_by_signal[equation.signal] - input_count, row_by_signal[signal]] += (
                gain * z**-lag
            )
    loop_matrix = np.eye(len(linear_model.equations)) - gains[..., input_count:]
    return np.linalg.solve(
        loop_matrix, gains[..., :input_count] if injections is None else injections
    )


def compute_static_gains(linear_model: Model, injections: Floats | None = None) -> Floats:
    """Return the transfer matrix as z -> 1: infinite for an integrator that no zero cancels."""
    near_gains, far_gains = evaluate_transfer_matrix(linear_model, [1 + 1e-7, 1 + 1e-6], injections)
    limit = np.where(
        np.abs(near_gains) > 5 * np.abs(far_gains), np.copysign(np.inf, near_gains), near_gains
    )
    with suppress(np.linalg.LinAlgError):
        exact_gains = evaluate_transfer_matrix(linear_model, 1.0, injections)
        tolerance = np.abs(far_gains - near_gains) + 1e-9 * np.abs(near_gains)
        is_consistent = np.abs(exact_gains - near_gains) <= tolerance
        return np.where(is_consistent, exact_gains, limit)
    return limit


def generate_partial_derivatives(
    model: Model, values: Floats
) -> Iterator[tuple[str, dict[Variable, Floats]]]:
    """Yield each equation's signal and its partial derivatives by variable, along a trajectory.

    `values` is signals x samples. Derivatives are 0 in the first `max_lag` samples and where the
    signal is clipped.
    """
    factor_partials = iter(
        compute_partials(build_program(model), values, model.max_lag)[model.n_terms :]
    )
    for equation in model.equations:
        low, high = equation.clip_limits
        signal_values = values[model.signals.index(equation.signal)]
        derivatives: dict[Variable, Any] = {}
        for factor in collect_distinct_factors(equation.terms):
            derivative = next(factor_partials) * ((low < signal_values) & (signal_values < high))
            for variable, sign in zip(factor.variables, (1, -1), strict=False):
                derivatives[variable] = derivatives.get(variable, 0.0) + sign * derivative
        yield equation.signal, derivatives
