"""Generated records of physical plants, integrated independently of lagsieve."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import lagsieve as ls

SUBSTEP_COUNT = 40


class Plant(NamedTuple):
    """`compute_derivatives(x, u, p)` is the truth. `states` and `outputs` state it as text."""

    states: dict[str, str]
    outputs: dict[str, str]
    parameters: dict[str, float]
    compute_derivatives: Callable
    input_ranges: dict[str, tuple[float, float]]
    initial_state: tuple[float, ...]
    sample_time: float
    hold_length: int  # the mean number of samples between input steps
    missing_term: tuple[str, str, float]  # state, text and coefficient
    compute_missing_term: Callable


PLANTS = {
    "tank": Plant(
        {"h": "(flow - k*sqrt(h))/area"},
        {"level": "h"},
        {"area": 3.0, "k": 0.8},
        lambda x, u, p: [(u[0] - p["k"] * np.sqrt(x[0])) / p["area"]],
        {"flow": (0.2, 2.0)},
        (1.0,),
        1.0,
        30,
        ("h", "h", -0.03),
        lambda x, u: x[0],
    ),
    "two tanks": Plant(
        {"h1": "(flow - k1*sqrt(h1))/2", "h2": "(k1*sqrt(h1) - k2*sqrt(h2))/area"},
        {"level": "h2"},
        {"k1": 0.6, "k2": 0.9, "area": 4.0},
        lambda x, u, p: [
            (u[0] - p["k1"] * np.sqrt(x[0])) / 2,
            (p["k1"] * np.sqrt(x[0]) - p["k2"] * np.sqrt(x[1])) / p["area"],
        ],
        {"flow": (0.2, 2.0)},
        (2.0, 1.0),
        1.0,
        30,
        ("h2", "h2", -0.03),
        lambda x, u: x[1],
    ),
    "pendulum": Plant(
        {"theta": "omega", "omega": "-9.81/length*sin(theta) - damping*omega + torque/inertia"},
        {"angle": "theta"},
        {"length": 0.8, "damping": 0.5, "inertia": 0.4},
        lambda x, u, p: [
            x[1],
            -9.81 / p["length"] * np.sin(x[0]) - p["damping"] * x[1] + u[0] / p["inertia"],
        ],
        {"torque": (-1.2, 1.2)},
        (1.0, 0.0),
        0.05,
        15,
        ("omega", "sign(omega)", -0.25),
        lambda x, u: np.sign(x[1]),
    ),
    "2R2C building": Plant(
        {"Ti": "((Tw - Ti)/Ri + heat)/Ci", "Tw": "((Ti - Tw)/Ri + (outdoor - Tw)/Ro)/Cw"},
        {"indoor": "Ti"},
        {"Ri": 2e-3, "Ro": 8e-3, "Ci": 2e6, "Cw": 2e7},
        lambda x, u, p: [
            ((x[1] - x[0]) / p["Ri"] + u[0]) / p["Ci"],
            ((x[0] - x[1]) / p["Ri"] + (u[1] - x[1]) / p["Ro"]) / p["Cw"],
        ],
        {"heat": (0, 3000), "outdoor": (-5, 15)},
        (20.0, 16.0),
        900.0,
        40,
        ("Ti", "(outdoor - Ti)", 2e-5),
        lambda x, u: u[1] - x[0],
    ),
    "DC motor": Plant(
        {"i": "(voltage - R*i - K*w)/L", "w": "(K*i - b*w)/J"},
        {"current": "i", "speed": "w"},
        {"R": 1.2, "L": 4e-3, "K": 0.05, "J": 1e-4, "b": 2e-4},
        lambda x, u, p: [
            (u[0] - p["R"] * x[0] - p["K"] * x[1]) / p["L"],
            (p["K"] * x[0] - p["b"] * x[1]) / p["J"],
        ],
        {"voltage": (-12, 12)},
        (0.0, 0.0),
        0.002,
        40,
        ("w", "w*abs(w)", -0.02),
        lambda x, u: x[1] * np.abs(x[1]),
    ),
}


def generate_records(
    plant, seeds, row_count=600, has_missing_term=False, noise_fraction=0.03, noise_pole=0.0
):
    """Return (u, y) for each seed, with AR(1) noise of `noise_fraction` standard deviations."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    inputs = np.stack([_generate_inputs(plant, rng, row_count) for rng in rngs], axis=-1)
    state, _, coefficient = plant.missing_term

    def compute_slopes(x, u):
        slopes = np.array(plant.compute_derivatives(x, u, plant.parameters))
        if has_missing_term:
            slopes[list(plant.states).index(state)] += coefficient * plant.compute_missing_term(
                x, u
            )
        return slopes

    x, step = np.outer(plant.initial_state, np.ones(len(rngs))), plant.sample_time / SUBSTEP_COUNT
    trajectory = []
    for u in inputs:
        trajectory.append(x)
        for _ in range(SUBSTEP_COUNT):  # Kutta's third-order method
            k1 = compute_slopes(x, u)
            k2 = compute_slopes(x + step / 2 * k1, u)
            x = x + step / 6 * (k1 + 4 * k2 + compute_slopes(x + step * (2 * k2 - k1), u))
    columns = [list(plant.states).index(name) for name in plant.outputs.values()]
    outputs = np.array(trajectory)[:, columns]
    index, records = pd.Index(np.arange(row_count) * plant.sample_time, name="time"), []
    for i, rng in enumerate(rngs):
        u = pd.DataFrame(inputs[..., i], index, list(plant.input_ranges))
        y = pd.DataFrame(outputs[..., i], index, list(plant.outputs))
        noise = lfilter([np.sqrt(1 - noise_pole**2)], [1, -noise_pole], rng.normal(size=y.shape), 0)
        records.append((u, y + noise_fraction * y.std().to_numpy() * noise))
    return records


def _generate_inputs(plant, rng, row_count):
    low, high = np.transpose(list(plant.input_ranges.values()))
    levels = rng.uniform(low, high, (row_count + 1, len(low)))
    step_indices = np.cumsum(rng.random((row_count, len(low))) < 1 / plant.hold_length, axis=0)
    return np.take_along_axis(levels, step_indices, axis=0)


def build_estimator(plant, seed, **options):
    """Return a `GreyBox` whose initial values are each 3 times too high or too low."""
    factors = np.random.default_rng([seed, 1]).choice([3, 1 / 3], len(plant.parameters))
    parameters = {
        name: (value * factor, 0, None)
        for (name, value), factor in zip(plant.parameters.items(), factors, strict=True)
    }
    return ls.GreyBox(plant.states, plant.outputs, parameters, **options)
