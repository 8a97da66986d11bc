"""PI and PID tuning of one loop of a fitted model, and the checks of the result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

from lagsieve.errors import InputError, Option
from lagsieve.identify.preprocessing.prediction_outliers import compute_range_excess
from lagsieve.model.equations import UNDETERMINED_GAIN, Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS, find_equilibrium
from lagsieve.model.responses import Responses
from lagsieve.parameter_checks import check_choice
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.arguments import parse_limits, select_signal
from lagsieve.workflow.tuning.loop import Controller, Margins, Plant, build_frequency_grid
from lagsieve.workflow.tuning.result import PIDTuning
from lagsieve.workflow.tuning.search import SENSITIVITY_TOLERANCE, ControllerSearch
from lagsieve.workflow.tuning.simulation import simulate_loop
from lagsieve.workflow.uncertainty import compute_candidate_weights

MIN_SENSITIVITY, MAX_SENSITIVITY = 1.05, 3.0
#: The sign of the gain is uncertain if the opposite sign has a larger probability than this.
_MAX_SIGN_PROBABILITY = 0.05
#: A nonlinear model is also checked with its input at these fractions of the actuator range.
_CHECKED_INPUT_FRACTIONS = (0.2, 0.8)
#: The largest default set point step, as a fraction of the output's training range, and the load
#: step, as a fraction of the distance from the operating point to the nearer actuator limit.
_SETPOINT_FRACTION, _LOAD_FRACTION = 0.1, 0.2
_MIN_STEP_LENGTH, _MAX_STEP_LENGTH = 30, 10_000
#: In radians per sample. The frequency grid does not resolve a slower loop.
_MIN_CROSSOVER_FREQUENCY = 1e-5
_SETTLING_TOLERANCE = 0.1
_SIGN_ADVICE = "Record a test with larger or longer steps of that input, and fit again"


def tune_controller(
    model: Model,
    levels: Mapping[str, float],
    signals: tuple[str | None, str | None],
    kind: str,
    max_sensitivity: float,
    bounds: Any,
    setpoint: float | None,
) -> PIDTuning:
    """Implement `tune_pid` for the (input, output) `signals`, at the operating point `levels`."""
    _check_arguments(model, kind, max_sensitivity, setpoint)
    input_name = select_signal(model.inputs, signals[0], "input")
    output_name = select_signal(model.outputs, signals[1], "output")
    plant = Plant(Responses(model, levels), input_name, output_name)
    point = find_equilibrium(model, levels)
    limits = _resolve_limits(plant, point, bounds)
    alternatives = plant.responses.generate_alternatives(model.plausible_alternatives)
    plants = [plant, *(Plant(responses, input_name, output_name) for responses in alternatives)]
    weights = compute_candidate_weights(
        [candidate.responses.model for candidate in plants], model.outputs.index(output_name)
    )
    shifted_plants = dict(_generate_shifted_plants(plant, limits))
    _check_plants(plants, weights, [] if levels else [*shifted_plants.values()])

    frequencies = build_frequency_grid(plant)
    controller, margins = _search_controller(plants, weights, frequencies, kind, max_sensitivity)
    _check_gain_error(plant, margins.crossover_frequency)

    sample_time = model.sample_time or 1.0
    names = ["model", *(f"alternative {number}" for number in range(1, len(plants)))]
    sensitivity = pd.DataFrame(
        {
            name: candidate.compute_sensitivity(controller, frequencies)
            for name, candidate in (dict(zip(names, plants, strict=True)) | shifted_plants).items()
        },
        pd.Index(frequencies / (2 * np.pi * sample_time), name="frequency"),
    )
    peaks = sensitivity.max().rename_axis("candidate")
    candidates = pd.DataFrame(
        {"weight": pd.Series(weights, names), "stable": peaks < np.inf, "max_sensitivity": peaks},
        peaks.index,
    )
    steps = _build_steps(plant, point, controller, margins.crossover_frequency, limits, setpoint)
    simulation = simulate_loop(model, point, (input_name, output_name), controller, limits, steps)
    kp, ki, td = controller.kp, controller.ki / sample_time, controller.td * sample_time
    return PIDTuning(
        *(input_name, output_name, kp, kp / ki, td, ki, kp * td + 0.0, controller.tf * sample_time),
        margins.gain_margin,
        margins.phase_margin,
        float(peaks["model"]),
        margins.crossover_frequency / (2 * np.pi * sample_time),
        limits,
        sample_time,
        model.time_unit if model.sample_time else "samples",
        candidates,
        sensitivity,
        simulation,
        list(_generate_warnings(plant, peaks, max_sensitivity, simulation, limits)),
    )


def _check_arguments(model: Model, kind: str, max_sensitivity: float, setpoint: Any) -> None:
    if not model.inputs:
        raise InputError("the model has no inputs, so there is no loop to tune")
    check_choice("controller", kind, ("pi", "pid"))
    is_number = isinstance(max_sensitivity, Real)
    if not (is_number and MIN_SENSITIVITY <= max_sensitivity <= MAX_SENSITIVITY):
        raise InputError(
            Option("max_sensitivity"),
            f" must be from {MIN_SENSITIVITY:g} to {MAX_SENSITIVITY:g}, such as 1.4 for a robust "
            f"loop or 2 for a fast one, not {max_sensitivity!r}",
        )
    if setpoint is not None and not (isinstance(setpoint, Real) and math.isfinite(setpoint)):
        raise InputError(Option("setpoint"), f" must be a finite number, not {setpoint!r}")


def _resolve_limits(plant: Plant, point: Floats, bounds: Any) -> tuple[float, float]:
    """Return the actuator limits: `bounds`, or else the input's training range."""
    model, name = plant.responses.model, plant.input
    level = float(point[model.inputs.index(name)])
    if bounds is None:
        low, high = model.ranges[name]
        # A step test may start or end at the equilibrium of an integrator.
        margin = model.get_range_width(name) / 10
        return min(low, level - margin), max(high, level + margin)
    if isinstance(bounds, Mapping):
        if list(bounds) != [name]:
            raise InputError(Option("bounds"), f" must name only the manipulated input {name!r}")
        bounds = bounds[name]
    low, high = parse_limits(bounds, name)
    if not low < level < high:
        raise InputError(
            Option("bounds"),
            f" is {low:g} to {high:g}, but {name!r} is {level:.4g} at the operating point: "
            "specify an operating point between the limits",
        )
    return low, high


def _generate_shifted_plants(
    plant: Plant, limits: tuple[float, float]
) -> Iterator[tuple[str, Plant]]:
    """Yield a nonlinear plant at other input levels within `limits` and the training range."""
    model = plant.responses.model
    levels = np.clip(limits, *model.ranges[plant.input])
    for fraction in () if model.is_linear else _CHECKED_INPUT_FRACTIONS:
        level = float(np.interp(fraction, (0, 1), levels))
        with suppress(*NO_EQUILIBRIUM_ERRORS):
            if (shifted_plant := plant.move_input(level)).gain_sign:
                yield f"model at {plant.input} = {level:.6g}", shifted_plant


def _check_plants(plants: Sequence[Plant], weights: Floats, shifted_plants: list[Plant]) -> None:
    """Raise `InputError` if the first of `plants` is unstable, or its gain's sign is uncertain."""
    plant = plants[0]
    if not plant.gain_sign:
        raise _build_sign_error(
            plant, f"the model has no such effect at this operating point. {_SIGN_ADVICE}"
        )
    if (UNDETERMINED_GAIN, plant.input) in [
        caution[:2] for caution in plant.responses.model.cautions
    ]:
        raise _build_sign_error(plant, f"the record does not determine it. {_SIGN_ADVICE}")
    if plant.is_unstable:
        raise InputError(
            f"the model is open-loop unstable, with a pole of radius {plant.pole_radius:.4g}, and "
            "only self-regulating and integrating plants can be tuned: design a controller for "
            "to_control() instead"
        )
    opposite_weight = weights @ [candidate.gain_sign != plant.gain_sign for candidate in plants]
    if opposite_weight > _MAX_SIGN_PROBABILITY:
        raise _build_sign_error(
            plant,
            f"candidate models with {opposite_weight:.0%} of the weight have the opposite sign or "
            f"no gain. {_SIGN_ADVICE}",
        )
    if any(candidate.gain_sign != plant.gain_sign for candidate in shifted_plants):
        raise _build_sign_error(
            plant, "it changes within the training range. Specify the operating point"
        )


def _check_gain_error(plant: Plant, crossover_frequency: float) -> None:
    """Raise `InputError` unless the response at the crossover frequency is significant.

    The static gain would be the wrong test: for a nearly integrating plant its interval is
    unbounded, although the direction of the response is certain.
    """
    error = np.linalg.norm(plant.compute_relative_errors(np.array([crossover_frequency])))
    if error * ndtri(1 - _MAX_SIGN_PROBABILITY) > 1:
        raise _build_sign_error(plant, f"its standard error is {error:.0%} of it. {_SIGN_ADVICE}")


def _build_sign_error(plant: Plant, reason: str) -> InputError:
    return InputError(
        f"the sign of the gain from {plant.input!r} to {plant.output!r} is uncertain: {reason}"
    )


def _search_controller(
    plants: Sequence[Plant], weights: Floats, frequencies: Floats, kind: str, max_sensitivity: float
) -> tuple[Controller, Margins]:
    """Search with the plants that a small gain of the first one's sign can stabilize."""
    mask = np.array([p.gain_sign == plants[0].gain_sign and not p.is_unstable for p in plants])
    weights = weights[mask] + 1e-12  # the selected model may have no weight
    search = ControllerSearch(
        [plant for plant, is_used in zip(plants, mask, strict=True) if is_used],
        weights / weights.sum(),
        frequencies,
        max_sensitivity,
    )
    controller = search.find_controller(kind == "pid")
    if controller.ki and np.isfinite(plants[0].compute_sensitivity(controller, frequencies)[0]):
        margins = plants[0].compute_margins(controller, frequencies)
        if margins.crossover_frequency > _MIN_CROSSOVER_FREQUENCY:
            return controller, margins
    raise InputError(
        f"no {kind.upper()} controller was found with ",
        Option("max_sensitivity", max_sensitivity),
        ": the plant may have two integrators or an undamped resonance, or the model may be too "
        "uncertain",
    )


def _build_steps(
    plant: Plant,
    point: Floats,
    controller: Controller,
    crossover_frequency: float,
    limits: tuple[float, float],
    setpoint: float | None,
) -> pd.DataFrame:
    """Return the `time`, `setpoint` and `load` of a set point step that a load step follows."""
    model = plant.responses.model
    input_level, level = (point[model.signals.index(name)] for name in (plant.input, plant.output))
    headroom = min(input_level - limits[0], limits[1] - input_level)
    if setpoint is None:
        gain = abs(plant.evaluate_response(np.array([crossover_frequency / 10]))[0])
        max_step = _SETPOINT_FRACTION * model.get_range_width(plant.output)
        setpoint = level + min(max_step, gain * headroom / 2)
    duration = 15 / crossover_frequency + 5 * controller.kp / controller.ki
    length = int(np.clip(duration, _MIN_STEP_LENGTH, _MAX_STEP_LENGTH))
    samples = np.arange(-(length // 10), 2 * length)
    load = plant.gain_sign * math.copysign(_LOAD_FRACTION * headroom, setpoint - level)
    return pd.DataFrame(
        {
            "time": samples * (model.sample_time or 1.0),
            "setpoint": np.where(samples >= 0, setpoint, level),
            "load": np.where(samples >= length, load, 0.0),
        }
    )


def _generate_warnings(
    plant: Plant,
    peaks: pd.Series,
    max_sensitivity: float,
    simulation: pd.DataFrame,
    limits: tuple[float, float],
) -> Iterator[str]:
    for name, peak in peaks[peaks > SENSITIVITY_TOLERANCE * max_sensitivity**2].items():
        result = "is unstable" if np.isinf(peak) else f"has a maximum sensitivity of {peak:.2g}"
        yield f"the loop {result} on the candidate {name!r}"
    errors = (simulation.setpoint - simulation.output).abs().to_numpy()
    if np.isnan(errors).any():
        yield "the closed-loop simulation of the nonlinear model diverges"
    elif errors[-len(errors) // 10 :].max() > _SETTLING_TOLERANCE * errors.max():
        cause = f", with {plant.input!r} at its limit" * (simulation.input.iloc[-1] in limits)
        yield f"{plant.output!r} does not settle at the set point in the simulation{cause}"
    model, level = plant.responses.model, simulation.input.iloc[0]
    if not model.is_linear and compute_range_excess(model, plant.input, np.array([level]))[0] > 0:
        yield f"{plant.input!r} is outside its training range at the operating point"
    for caution in model.cautions:
        if caution.kind in ("poor-fit", "short-record", "feedback"):
            yield f"the model has a {caution.kind} caution: verify the tuning with a small step"
