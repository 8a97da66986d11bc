"""Simulated plants with realistic non-ideal effects. None is a sparse polynomial in u and y."""

import numpy as np
from scipy.signal import butter, lfilter


def generate_band_limited_noise(rng, row_count, cutoff):
    u = lfilter(*butter(4, cutoff), rng.standard_normal(row_count + 500))[500:]
    return u / u.std()


def generate_steps(rng, row_count, mean_hold_length):
    levels = rng.uniform(-1, 1, row_count)
    return levels[np.cumsum(rng.random(row_count) < 1 / mean_hold_length)]


def integrate_ode(
    compute_derivative, state, u, substep_count, sample_time, clip_state=lambda state: state
):
    """Return state[0] at each sample, by the midpoint method with a zero-order hold on `u`."""
    state, h, y = np.array(state, float), sample_time / substep_count, np.empty(len(u))
    for t, input_value in enumerate(u.tolist()):
        y[t] = state[0]
        for _ in range(substep_count):
            state = clip_state(
                state
                + h
                * compute_derivative(
                    state + h / 2 * compute_derivative(state, input_value), input_value
                )
            )
    return y


def simulate_saturation(rng, row_count):
    u = generate_steps(rng, row_count, 12)
    return u, np.clip(lfilter([0, 0.1, 0.08], [1, -1.3, 0.42], u), -0.8, 0.7)


def simulate_dead_time(rng, row_count):
    u = generate_steps(rng, row_count, 6)
    return u, lfilter([0] * 25 + [0.2, 0.1], [1, -1.1, 0.28], u + 0.4 * u**2)


def simulate_drift(rng, row_count):
    u = generate_steps(rng, row_count, 5)
    return (
        u,
        lfilter([0, 0, 0.15, 0.1], [1, -1.2, 0.4], u),
        0.004 * rng.normal(size=row_count).cumsum(),
    )


def simulate_offsets(rng, row_count):
    """Both signals have large offsets. Higher flow lowers the output and the time constant."""
    flow = 0.4 + 0.25 * generate_steps(rng, row_count, 8)

    def compute_derivative(x, u):
        return np.array([0.5 * (x[1] - x[0]), u * (350 - x[1]) + 0.2 * (420 - x[1])])

    return 100 * flow, integrate_ode(compute_derivative, [373, 373], flow, 2, 0.5)


def simulate_oversampled_spring(rng, row_count):
    """Simulate a hardening spring, sampled 60 times per cycle."""
    u = generate_band_limited_noise(rng, row_count, 0.05)

    def compute_derivative(x, u):
        return np.array([x[1], u - 0.4 * x[1] - x[0] - 0.4 * x[0] ** 3])

    return u, integrate_ode(compute_derivative, [0, 0], u, 1, 0.1)


def simulate_friction(rng, row_count):
    """Simulate the position of a force-driven mass with viscous and Coulomb friction."""
    u = 1.5 * generate_band_limited_noise(rng, row_count, 0.02)

    def compute_derivative(x, u):
        return np.array([x[1], u - 0.8 * x[1] - 0.4 * np.tanh(x[1] / 0.03) - 0.03])

    return u, integrate_ode(compute_derivative, [0, 0], u, 3, 0.05)


def simulate_valve(rng, row_count):
    """Simulate a tank with outflow proportional to sqrt(level), and an inlet valve dead zone."""
    u = 0.55 + 0.45 * generate_steps(rng, row_count, 25)

    def compute_derivative(x, u):
        return np.array([max(u - 0.25, 0) - 0.4 * np.sqrt(max(x[0], 0))])

    return u, integrate_ode(
        compute_derivative, [0.5], u, 1, 0.4, lambda state: np.maximum(state, 0)
    )


def simulate_pendulum(rng, row_count):
    u = 0.3 * generate_band_limited_noise(rng, row_count, 0.2)

    def compute_derivative(x, u):
        return np.array([x[1], u - np.sin(x[0]) - 0.2 * x[1] - 0.3 * x[1] * abs(x[1])])

    return u, integrate_ode(compute_derivative, [0, 0], u, 2, 0.5)


#: Values are (simulator, row count, ratio of noise to output standard deviation).
PLANTS = {
    "saturation": (simulate_saturation, 1000, 0.02),
    "dead time": (simulate_dead_time, 1000, 0.05),
    "drift": (simulate_drift, 1000, 0.05),
    "offsets": (simulate_offsets, 1000, 0.03),
    "oversampled": (simulate_oversampled_spring, 3000, 0.01),
    "friction": (simulate_friction, 4000, 0.00001),
    "valve": (simulate_valve, 1000, 0.03),
    "pendulum": (simulate_pendulum, 600, 0.05),
}


def generate_records(name, seed):
    """Return a noisy training record, and a test record without noise or drift."""
    simulate_plant, row_count, noise_ratio = PLANTS[name]
    rng = np.random.default_rng(seed)
    u, y, *disturbance = simulate_plant(rng, row_count)
    y_measured = y + sum(disturbance) + noise_ratio * y.std() * rng.standard_normal(row_count)
    return (u, y_measured), simulate_plant(rng, row_count)[:2]
