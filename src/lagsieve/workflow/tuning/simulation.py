"""Closed-loop simulation of a PID controller on the nonlinear model, with actuator limits."""

import numpy as np
import pandas as pd

from lagsieve.model.equations import Model
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.tuning.loop import Controller


def simulate_loop(
    model: Model,
    point: Floats,
    signals: tuple[str, str],
    controller: Controller,
    limits: tuple[float, float],
    steps: pd.DataFrame,
) -> pd.DataFrame:
    """Return `steps` with the controller's `input` to the plant and the plant's `output`.

    `steps` has the `setpoint` and a `load` that is added to the input. `signals` are the input and
    the output of the loop, which starts at the equilibrium `point`. The derivative acts on the
    output only, and the integral stops while it would drive the input further past `limits`. The
    results are NaN from a divergence on.
    """
    input_row, output_row = map(model.signals.index, signals)
    program, presample_count = build_program(model), model.max_lag + 1
    values = np.repeat(point[:, None], presample_count + len(steps), axis=1)
    results = np.full((len(steps), 2), np.nan)
    (kp, ki, td), tf, (low, high) = controller, controller.tf, limits
    integral, derivative, previous_error = point[input_row], 0.0, 0.0
    previous_output = point[output_row]
    for index, (setpoint, load) in enumerate(steps[["setpoint", "load"]].to_numpy().tolist()):
        t = presample_count + index
        # Repeat the previous sample with its final input, and hold that input for the measurement.
        values[input_row, t] = values[input_row, t - 1]
        if run_program(program, values, np.array([t - 1]), np.array([t + 1])) >= 0:
            break
        output = values[output_row, t]
        error = setpoint - output
        derivative = ((tf - 0.5) * derivative - td * (output - previous_output)) / (tf + 0.5)
        proportional = kp * (error + derivative)
        integral = min(
            max(integral + ki * (error + previous_error) / 2, min(integral, low - proportional)),
            max(integral, high - proportional),
        )
        command = min(max(proportional + integral, low), high)
        values[input_row, t], results[index] = command + load, (command, output)
        previous_error, previous_output = error, output
    return steps.assign(input=results[:, 0], output=results[:, 1])
