"""The state-transition function of a model, for python-control and CasADi."""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.errors import DivergenceError
from lagsieve.model.domain import describe_domain_violation
from lagsieve.model.equations import Model
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.linearization import (
    build_control_names,
    get_control_dt,
    get_full_state,
    import_optional,
)
from lagsieve.model.term import Factor, Shape
from lagsieve.runtime.arrays import Floats


def build_control_system(model: Model) -> Any:
    """Return a discrete-time `control.NonlinearIOSystem`. Its state includes the past inputs."""
    control = import_optional("control", "to_control")
    states = get_full_state(model)
    program = build_program(model)
    current_sample, input_count = model.max_lag, len(model.inputs)
    rows = np.array([model.signals.index(signal) for signal, _ in states], int)
    samples = current_sample - np.array([lag for _, lag in states], int)
    output_rows = slice(input_count, input_count + len(model.outputs))
    dt = get_control_dt(model.sample_time, model.time_unit)

    def simulate_step(t: float, x: Floats, u: Floats) -> Floats:
        values = np.zeros((len(model.signals), current_sample + 1))
        values[rows, samples], values[:input_count, current_sample] = x, u
        starts, stops = np.array([current_sample]), np.array([current_sample + 1])
        if run_program(program, values, starts, stops) >= 0:
            cause = describe_domain_violation(model, values, current_sample)
            raise DivergenceError.from_cause(cause, round(t / dt))
        return values

    return control.nlsys(
        lambda t, x, u, _: simulate_step(t, x, u)[rows, samples + 1],
        lambda t, x, u, _: simulate_step(t, x, u)[output_rows, current_sample],
        dt=dt,
        **build_control_names(model.inputs, model.outputs, states),
    )


def build_casadi_function(model: Model) -> Any:
    """Return a `casadi.Function` from (x, u) to (x_next, y). The state includes the past inputs."""
    casadi, states = import_optional("casadi", "to_casadi"), get_full_state(model)
    x, u = casadi.SX.sym("x", len(states)), casadi.SX.sym("u", len(model.inputs))
    expressions = {variable: x[index] for index, variable in enumerate(states)}
    expressions |= {Variable(name, 0): u[index] for index, name in enumerate(model.inputs)}
    shapes = {
        Shape.LINEAR: lambda z: z,
        Shape.HINGE: lambda z: casadi.if_else(z <= 0, 0, z),
        Shape.ABS: casadi.fabs,
        Shape.TANH: casadi.tanh,
        Shape.GAUSSIAN: lambda z: casadi.exp(-z * z),
        Shape.SIN: casadi.sin,
        Shape.COS: casadi.cos,
        Shape.SIGN: casadi.sign,
        Shape.SQRT: lambda z: casadi.if_else(z == 0, 0, casadi.sqrt(z)),  # a finite derivative at 0
        Shape.EXP: casadi.exp,
        Shape.LOG: casadi.log,
        Shape.RECIPROCAL: lambda z: 1 / z,
    }

    def clip_value(value: Any, limits: tuple[float, float]) -> Any:
        """Clip `value` and propagate NaN, which CasADi's fmin and fmax would drop."""
        low, high = limits
        value = casadi.if_else(value < low, low, value) if np.isfinite(low) else value
        return casadi.if_else(value > high, high, value) if np.isfinite(high) else value

    def evaluate_factor(factor: Factor) -> Any:
        argument = expressions[factor.variable] - (
            expressions[factor.subtrahend] if factor.subtrahend else 0
        )
        z = (clip_value(argument, factor.limits) - factor.offset) / factor.scale
        return shapes[factor.shape](z) ** factor.power

    for equation in model.equations:
        terms = (
            reduce(mul, map(evaluate_factor, t.factors), c) for t, c in equation.to_dict().items()
        )
        expressions[Variable(equation.signal, 0)] = clip_value(
            sum(terms, casadi.SX(0)), equation.clip_limits
        )
    next_state = casadi.vertcat(
        casadi.SX(0, 1), *(expressions[Variable(s, lag - 1)] for s, lag in states)
    )
    outputs = casadi.vertcat(*(expressions[Variable(name, 0)] for name in model.outputs))
    return casadi.Function(
        "step", [x, u], [next_state, outputs], ["x", "u"], ["x_next", "y"], {"cse": True}
    )
