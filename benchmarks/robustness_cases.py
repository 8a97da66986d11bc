"""Records with data faults or poor excitation, from known linear plants of order 1 or 2."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.plants import generate_steps

ROW_COUNT, NOISE_RATIO = 1000, 0.05
WARMUP_SAMPLE_COUNT = 100  # zero-input samples that initialize a simulation


@dataclass(frozen=True)
class Plant:
    b: np.ndarray
    a: np.ndarray

    @classmethod
    def draw_random(cls, rng, order, time_scale=1.0, dead_time=0):
        """Draw a gain of 1 to 3, and time constants of 4 to 8 and 1.5 to 3, times `time_scale`."""
        time_constants = time_scale * rng.uniform([4, 1.5], [8, 3])[:order]
        a = np.poly(np.exp(-1 / time_constants))
        return cls(np.append(np.zeros(dead_time + 1), rng.uniform(1, 3) * a.sum()), a)

    def __call__(self, u):
        return lfilter(self.b, self.a, u)


@dataclass(frozen=True)
class Case:
    u: np.ndarray
    y: np.ndarray
    plants: tuple[Plant | None, ...]  # one per input; None for an unused input
    tolerance: float | None = 0.04  # of the step response; None if it is not identifiable
    caution: str | None = None  # the expected caution kind; None if no caution is expected
    level: float = 0.0  # the steady-state output at zero input
    horizon: int = 100  # samples of the step response


def add_noise(rng, y, noise_ratio=NOISE_RATIO):
    return y + noise_ratio * y.std() * rng.standard_normal(len(y))


def build_clean_case(rng, order, u=None, noise_ratio=NOISE_RATIO, **plant_options):
    plant = Plant.draw_random(rng, order, **plant_options)
    u = generate_steps(rng, ROW_COUNT, 10) if u is None else u
    return Case(u, add_noise(rng, plant(u), noise_ratio), (plant,))


def build_sentinel_case(rng, order):
    case = build_clean_case(rng, order)
    case.u[rng.integers(ROW_COUNT)] = -9999
    case.y[rng.integers(ROW_COUNT - 6) + np.arange(6)] = -200
    return replace(case, caution="outliers")


def build_spike_case(rng, order):
    case, spike_count = build_clean_case(rng, order), 12
    amplitudes = case.y.std() * rng.uniform(2, 8, spike_count) * rng.choice([-1, 1], spike_count)
    case.y[rng.choice(ROW_COUNT, spike_count, replace=False)] += amplitudes
    return replace(case, caution="outliers")


def build_dropout_case(rng, order):
    case, level = build_clean_case(rng, order), 80.0
    y = case.y + level
    y[rng.choice(ROW_COUNT, 4, replace=False)] = 0
    return replace(case, y=y, level=level, caution="outliers")


def build_stuck_sensor_case(rng, order):
    case, start = build_clean_case(rng, order), rng.integers(200, 700)
    case.y[start : start + 120] = case.y[start]
    return replace(case, caution="stuck")


def build_slow_disturbance_case(rng, order):
    case = build_clean_case(rng, order)
    disturbance = lfilter([1], [1, -0.997], rng.standard_normal(ROW_COUNT))
    y = case.y + 0.4 * case.y.std() * disturbance / disturbance.std()
    return replace(case, y=y, tolerance=0.12, caution="drift")


def build_ramp_case(rng, order):
    case = build_clean_case(rng, order)
    y = case.y + np.linspace(0, 1.5 * case.y.std(), ROW_COUNT)
    return replace(case, y=y, tolerance=0.06, caution="drift")


def build_noisy_input_case(rng, order):
    case = build_clean_case(rng, order)
    return replace(case, u=add_noise(rng, case.u, 0.2), tolerance=0.1)


def simulate_closed_loop(plant, set_point, disturbance, gain, integral_time):
    """Return (u, y) of `plant` under PI control. `disturbance` is added to the measurement."""
    coefficient_count = max(len(plant.a), len(plant.b))
    b, a = (
        np.pad(polynomial, (0, coefficient_count - len(polynomial)))
        for polynomial in (plant.b, plant.a)
    )
    controller_numerator, integrator = gain * np.array([1 + 1 / integral_time, -1]), [1, -1]
    characteristic_polynomial = np.convolve(a, integrator) + np.convolve(b, controller_numerator)
    effective_set_point = set_point - disturbance
    u, y = (
        lfilter(
            np.convolve(polynomial, controller_numerator),
            characteristic_polynomial,
            effective_set_point,
        )
        for polynomial in (a, b)
    )
    return u, y + disturbance


def build_pi_loop_case(rng, order):
    plant = Plant.draw_random(rng, order)
    disturbance = 0.04 * lfilter([1], [1, -0.9], rng.standard_normal(2 * ROW_COUNT))
    gain = plant.a.sum() / plant.b.sum()
    u, y = simulate_closed_loop(
        plant, generate_steps(rng, 2 * ROW_COUNT, 60), disturbance, gain, integral_time=8
    )
    return Case(u, y, (plant,), 0.15, "feedback")


def build_unstable_plant_case(rng, order):
    a = np.poly([rng.uniform(1.03, 1.08), rng.uniform(0.2, 0.4)][:order])
    plant = Plant(np.array([0, 0.1]), a)
    u, y = simulate_closed_loop(
        plant, generate_steps(rng, ROW_COUNT, 40), 0.005 * rng.standard_normal(ROW_COUNT), 3, 20
    )
    return Case(u, y, (plant,), 0.1, "unstable", horizon=15)


def build_single_step_case(rng, order):
    u = 1.0 * (np.arange(300) >= 40)
    case = build_clean_case(rng, order, u, 0.02, time_scale=5, dead_time=rng.integers(5, 15))
    return replace(case, tolerance=0.05, caution="excitation", horizon=200)


def build_binary_input_case(rng, order):
    return replace(
        build_clean_case(rng, order, np.sign(generate_steps(rng, ROW_COUNT, 6))),
        caution="excitation",
    )


def build_single_sine_case(rng, order):
    u = np.sin(2 * np.pi * np.arange(ROW_COUNT) / rng.uniform(25, 60))
    return replace(build_clean_case(rng, order, u), tolerance=None, caution="excitation")


def build_short_record_case(rng, order):
    case = build_clean_case(rng, order, generate_steps(rng, 25, 3), time_scale=0.5)
    return replace(case, tolerance=0.4, caution="short-record")


def build_sparse_output_case(rng, order):
    case = build_clean_case(rng, order, generate_steps(rng, 2 * ROW_COUNT, 20), time_scale=3)
    case.y[rng.random(2 * ROW_COUNT) > 0.1] = np.nan
    return replace(case, tolerance=0.06, horizon=200)


def build_unequal_dead_times_case(rng, order):
    plants = tuple(
        Plant.draw_random(rng, order, dead_time=rng.integers(*d)) for d in ((0, 4), (15, 30))
    )
    u = np.column_stack([generate_steps(rng, ROW_COUNT, 12) for _ in plants])
    return Case(u, add_noise(rng, plants[0](u[:, 0]) + plants[1](u[:, 1])), plants)


def build_unused_input_case(rng, order):
    case = build_clean_case(rng, order)
    u = np.column_stack([case.u, generate_steps(rng, ROW_COUNT, 10)])
    return replace(case, u=u, plants=(*case.plants, None), caution="unused-input")


CASE_BUILDERS = {
    "clean": build_clean_case,
    "sentinel": build_sentinel_case,
    "spike": build_spike_case,
    "dropout": build_dropout_case,
    "stuck sensor": build_stuck_sensor_case,
    "slow disturbance": build_slow_disturbance_case,
    "ramp": build_ramp_case,
    "noisy input": build_noisy_input_case,
    "pi loop": build_pi_loop_case,
    "unstable plant": build_unstable_plant_case,
    "single step": build_single_step_case,
    "binary input": build_binary_input_case,
    "single sine": build_single_sine_case,
    "short record": build_short_record_case,
    "sparse output": build_sparse_output_case,
    "unequal dead times": build_unequal_dead_times_case,
    "unused input": build_unused_input_case,
}


def generate_case(kind, order, seed):
    return CASE_BUILDERS[kind](np.random.default_rng(seed), order)


def compute_response_error(model, case):
    """Return the relative RMS error of the responses to steps of +0.5 and -0.5 in each input."""
    input_count = len(case.plants)
    simulate = partial(model.simulate, y_init=np.full(WARMUP_SAMPLE_COUNT, case.level))
    step = 1.0 * (np.arange(WARMUP_SAMPLE_COUNT + case.horizon) >= WARMUP_SAMPLE_COUNT)
    errors = []
    true_responses = []
    try:
        with warnings.catch_warnings(action="ignore"):  # the step can exceed the training range
            zero_input_response = simulate(np.zeros((len(step), input_count)))
            for plant, unit_vector in zip(case.plants, np.eye(input_count), strict=True):
                for amplitude in (0.5, -0.5):
                    true_responses.append(plant(amplitude * step) if plant else 0 * step)
                    errors.append(
                        simulate(amplitude * np.outer(step, unit_vector))
                        - zero_input_response
                        - true_responses[-1]
                    )
    except ls.DivergenceError:
        return np.inf
    return float(np.linalg.norm(errors) / np.linalg.norm(true_responses))


def has_correct_response(model, case):
    return case.tolerance is None or compute_response_error(model, case) <= case.tolerance


def has_expected_cautions(model, case):
    kinds = set(model.cautions_.kind)
    return case.caution in kinds if case.caution else not kinds
