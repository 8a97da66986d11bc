"""Minimal continuous-time transfer functions of a model, with their dead times."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.linalg import block_diag

from lagsieve.model.equations import Model
from lagsieve.model.linearization import (
    build_control_names,
    build_state_space,
    build_tangent_model,
    get_control_dt,
    get_full_state,
    import_optional,
)
from lagsieve.model.responses import Responses
from lagsieve.model.runge_kutta import compile_system
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.state_space import (
    StateSpace,
    invert_bilinear,
    invert_zero_order_hold,
    remove_delay,
)

MAX_PADE_ORDER = 10
#: A pole this close to 0, per sample, is an integrator.
_INTEGRATOR_TOLERANCE = 1e-7
#: A leading numerator coefficient is dropped if it adds less than this fraction at the Nyquist
#: frequency. Its zero is then far beyond the bandwidth of the data.
_MIN_NYQUIST_FRACTION = 1e-3
_SHORT_STEP = 1e-6  # in samples


class _Channel(NamedTuple):
    """A continuous-time system between normalized signals, with the time in samples."""

    output: str
    input: str
    system: StateSpace
    dead_time: float


def build_transfer_function_table(responses: Responses) -> pd.DataFrame:
    """Return the polynomials and the dead time of each pair, in the unit of the sample time."""
    model, rows = responses.model, []
    sample_time = model.sample_time or 1.0
    for output, input_name, system, dead_time in _generate_channels(responses):
        numerator, denominator = (
            polynomial * sample_time ** np.arange(len(polynomial))[::-1]
            for polynomial in _compute_polynomials(system)
        )
        numerator *= model.get_range_width(output) / model.get_range_width(input_name)
        divisor = denominator[np.flatnonzero(denominator)[-1]]
        polynomials = numerator / divisor, denominator / divisor
        rows.append((output, input_name, *polynomials, dead_time * sample_time))
    return pd.DataFrame(rows, columns=["output", "input", "numerator", "denominator", "dead_time"])


def build_continuous_system(responses: Responses, pade_order: int) -> Any:
    """Return a minimal `control.StateSpace`, with Pade approximations of the dead times."""
    control, model = import_optional("control", "to_control"), responses.model
    systems = []
    for channel in _generate_channels(responses):
        system = channel.system
        if channel.dead_time and pade_order:
            # Realize a unit delay and rescale its time, which keeps the states well scaled.
            A, B, C, D = control.ssdata(control.tf(*control.pade(1, pade_order)))
            delay = control.ss(A / channel.dead_time, B / channel.dead_time, C, D)
            system = control.ssdata(control.ss(*system) * delay)
        systems.append(system)
    A, B, C, D = (block_diag(*matrices) for matrices in zip(*systems, strict=True))
    input_widths, output_widths = (
        np.array(list(map(model.get_range_width, names))) for names in (model.inputs, model.outputs)
    )
    splitter = np.tile(np.eye(len(model.inputs)), (len(model.outputs), 1))
    adder = np.repeat(np.eye(len(model.outputs)), len(model.inputs), axis=1)
    A, B, C, D = StateSpace(A, B @ splitter, adder @ C, adder @ D @ splitter).reduce_to_minimal()
    dt = float(get_control_dt(model.sample_time, model.time_unit))
    return control.ss(
        A / dt,
        B / dt / input_widths,
        output_widths[:, None] * C,
        output_widths[:, None] * D / input_widths,
        **build_control_names(model.inputs, model.outputs, map("x{}".format, range(len(A)))),
    )


def _generate_channels(responses: Responses) -> Iterator[_Channel]:
    """Yield the channel of each pair. Each signal is divided by the width of its range."""
    model = responses.model
    linear_model = _linearize_short_step(responses) if model.system else responses.linear_model
    A, B, C, D = build_state_space(linear_model)
    if model.system:
        A, B = (A - np.eye(len(A))) / _SHORT_STEP, B / _SHORT_STEP
    widths = np.array([model.get_range_width(name) for name, _ in get_full_state(linear_model)])
    A, B, C = A * widths / widths[:, None], B / widths[:, None], C * widths
    for (i, output), (j, name) in product(enumerate(model.outputs), enumerate(model.inputs)):
        input_width, output_width = model.get_range_width(name), model.get_range_width(output)
        feedthrough = D[[i]][:, [j]] * input_width / output_width
        system = StateSpace(A, B[:, [j]] * input_width, C[[i]] / output_width, feedthrough)
        if model.system:
            yield _Channel(output, name, system.reduce_to_minimal(), 0.0)
            continue
        system, delay = remove_delay(system)
        if not (conversion := invert_zero_order_hold(system, delay)):
            warnings.warn(
                f"the response of {output!r} to {name!r} has a negative pole or more input lags "
                "than a continuous-time system can match, so its transfer function is a bilinear "
                "approximation, accurate only well below the Nyquist frequency",
                stacklevel=4,
            )
        yield _Channel(output, name, *(conversion or invert_bilinear(system, delay)))


def _linearize_short_step(responses: Responses) -> Model:
    """Return the tangent model of a grey-box model's differential equations over `_SHORT_STEP`.

    Unlike a whole sample, that step retains the modes that are faster than the sampling.
    """
    model = responses.model
    assert model.system is not None
    step = _SHORT_STEP * (model.sample_time or 1.0)
    short_model = compile_system(replace(model.system, substep_count=1), model.inputs, step)
    levels = dict(zip(model.signals, responses.operating_point, strict=True))
    return build_tangent_model(
        short_model, np.array([levels.get(s, 0.0) for s in short_model.signals])
    )


def _compute_polynomials(system: StateSpace) -> tuple[Floats, Floats]:
    """Return the numerator and the denominator of a SISO `system`, highest power first."""
    A, B, C, D = system
    poles = np.linalg.eigvals(A)
    denominator = np.atleast_1d(np.real(np.poly(poles)))
    numerator = np.real(np.poly(np.linalg.eigvals(A - B @ C))) + (D.item() - 1) * denominator
    magnitudes = np.abs(numerator) * np.pi ** np.arange(len(numerator))[::-1]
    first_index = np.argmax(magnitudes >= _MIN_NYQUIST_FRACTION * magnitudes.max())
    poles[np.abs(poles) < _INTEGRATOR_TOLERANCE] = 0.0
    return numerator[first_index:], np.atleast_1d(np.real(np.poly(poles))) + 0.0
