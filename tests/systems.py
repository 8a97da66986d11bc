"""Small simulated systems shared by several test packages."""

import numpy as np

BILINEAR_COEFFICIENTS = {"y[t-1]": 0.5, "u[t-2]": 0.8, "u[t-1]*y[t-1]": 0.3}


def simulate_bilinear_system(row_count=500, noise_std=0.05, seed=0, initial_output=0.0):
    """Simulate y = 0.5 y[t-1] + 0.8 u[t-2] + 0.3 u[t-1] y[t-1] + noise, with u ~ U(-1, 1)."""
    rng = np.random.default_rng(seed)
    u, e = rng.uniform(-1, 1, row_count), noise_std * rng.standard_normal(row_count)
    y = np.full(row_count, float(initial_output))
    for t in range(2, row_count):
        y[t] = 0.5 * y[t - 1] + 0.8 * u[t - 2] + 0.3 * u[t - 1] * y[t - 1] + e[t]
    return u, y


def generate_random_steps(rng, row_count, hold_length):
    """Return a piecewise-constant signal with levels drawn from U(-1, 1)."""
    return np.repeat(rng.uniform(-1, 1, row_count // hold_length + 1), hold_length)[:row_count]


def simulate_pi_loop(
    row_count, step_amplitude=1.0, pole=0.8, gains=(0.6, 0.1), control_period=1, seed=0
):
    """Simulate y = pole y[t-1] + 0.4 u[t-1] + noise in closed loop with a PI controller."""
    rng = np.random.default_rng(seed)
    set_point = step_amplitude * generate_random_steps(rng, row_count, 50 * control_period)
    e = 0.05 * rng.standard_normal(row_count)
    u, y, integral = np.zeros(row_count), np.zeros(row_count), 0.0
    for t in range(1, row_count):
        y[t], u[t] = pole * y[t - 1] + 0.4 * u[t - 1] + e[t], u[t - 1]
        if t % control_period == 0:
            integral += gains[1] * (set_point[t] - y[t])
            u[t] = gains[0] * (set_point[t] - y[t]) + integral
    return u, y
