"""Simulated systems with hidden signals. Each returns the input and the noise-free output."""

import numpy as np
from scipy.signal import butter, lfilter

INPUT_FILTER = ([0.0, 0.5, 0.3], [1.0, -0.9, 0.4])
OUTPUT_FILTER = ([0.4, 0.2], [1.0, -0.6])


def apply_saturation(x):
    return np.clip(x, -0.8, 0.8)


def apply_dead_zone(x):
    return x - np.clip(x, -0.5, 0.5)


def simulate_blocks(
    nonlinearity, input_filter=INPUT_FILTER, output_filter=OUTPUT_FILTER, row_count=800, seed=0
):
    u = np.random.default_rng(seed).standard_normal(row_count + 100)
    w = nonlinearity(lfilter(*input_filter, u) if input_filter else u)
    return u[100:], (lfilter(*output_filter, w) if output_filter else w)[100:]


def generate_lowpass_noise(row_count, cutoff, seed):
    noise = lfilter(
        *butter(4, cutoff), np.random.default_rng(seed).standard_normal(row_count + 500)
    )[500:]
    return (noise - noise.mean()) / noise.std()


def simulate_tanks(
    row_count=1000, seed=0, capacity=7.0, overflow_fraction=0.5, outflow_coefficients=(0.15, 0.12)
):
    """Simulate two tanks with square-root outflows. `overflow_fraction` reaches the lower tank."""
    u = np.maximum(3 + generate_lowpass_noise(row_count + 100, 0.025, seed), 0)
    upper_level, lower_level, y = 4.0, 5.0, np.empty(len(u))
    for t, inflow in enumerate(u):
        y[t] = lower_level
        flow = outflow_coefficients[0] * np.sqrt(upper_level)
        upper_level = max(upper_level + 0.1 * inflow - flow, 0)
        lower_level += (
            0.85 * flow
            + overflow_fraction * max(upper_level - capacity, 0)
            - outflow_coefficients[1] * np.sqrt(lower_level)
        )
        upper_level, lower_level = min(upper_level, capacity), np.clip(lower_level, 0, 9)
    return u[100:], y[100:]


def simulate_bouc_wen_spring(
    row_count=2000, seed=0, frequency=0.25, force_std=0.05, gamma=0.7, delta=-0.3
):
    """Simulate a mass on a Bouc-Wen spring, with ten integration steps per sample."""
    u = force_std * generate_lowpass_noise(row_count + 100, 0.3, seed)
    position = velocity = z = 0.0
    y = np.empty(len(u))
    for t, force in enumerate(u):
        y[t] = position
        for _ in range(10):
            velocity += 0.1 * (force - 0.01 * velocity - frequency**2 * (0.4 * position + 0.6 * z))
            z += 0.1 * (velocity - gamma * abs(velocity) * z - delta * velocity * abs(z))
            position += 0.1 * velocity
    return u[100:], y[100:]


def simulate_hysteretic_actuator(row_count=1500, seed=0):
    """Simulate a first-order lag of the input minus a Bouc-Wen state that the input drives."""
    u = generate_lowpass_noise(row_count + 100, 0.1, seed)
    z = np.zeros(len(u))
    for t, increment in enumerate(np.diff(u), 1):
        z[t] = z[t - 1]
        for _ in range(5):
            z[t] += (increment - 1.2 * abs(increment) * z[t] - 0.5 * increment * abs(z[t])) / 5
    return u[100:], lfilter([0, 0.3], [1, -0.7], u - 0.7 * z)[100:]


def simulate_rectified_drive(row_count=400, seed=0):
    """Simulate a resonant drive under step inputs, measuring its filtered absolute speed."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1.5, 2, row_count), 5 * rng.integers(1, 4, row_count))[
        : row_count + 50
    ]
    a = np.poly([0.9, 0.93 * np.exp(0.4j), 0.93 * np.exp(-0.4j)]).real
    speed = lfilter([0, 0, a.sum()], a, u)
    return u[50:], lfilter([0.3, 0.2], [1, -0.7, 0.2], np.abs(speed))[50:]


def add_noise(y, relative_std=0.01, seed=0):
    return y + relative_std * y.std(axis=0) * np.random.default_rng([seed, 1]).standard_normal(
        y.shape
    )
