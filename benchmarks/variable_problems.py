"""Problems whose true variables are known. Each maps a seed to (X, y, the true names)."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import lagsieve as ls

ROW_COUNT = 500
BURN_IN_SAMPLE_COUNT = 200
#: The KernelSelector settings of Bai et al.
PUBLISHED_SETTINGS = {
    "smoother": "constant",
    "bandwidth": 0.2,
    "leave_out": False,
    "standardize": False,
}


def build_table(values):
    return pd.DataFrame(values, columns=[f"x{i + 1}" for i in range(values.shape[1])])


def build_example_5_1_table(x3, x5, noise):
    """Return the variables (5.2) of Bai et al. `noise` has one row per dependent variable (6)."""
    x4 = x3 * x5 + noise[0]
    x1 = x3**2 * x5 + noise[1]
    x2 = x3 * x5**2 + noise[2]
    x6, x7, x8 = x1 - x4 + noise[3], x3**3 * x5 + noise[4], x2 * x5 + noise[5]
    return build_table(np.column_stack([x1, x2, x3, x4, x5, x6, x7, x8]))


def compute_example_output(X, example):
    """Return the noise-free output of Example "5.1" or "5.2"."""
    x1, x2, x3, x4, x5, x6, x7, x8 = X.to_numpy().T
    a, b, c = (10, 1, 5) if example == "5.1" else (0.1, 0.1, 0.1)
    minor_terms = (
        a * np.sin(x1 * x2) + b * (x6 * x7 + x7**2 + np.exp(-abs(x8))) + c * np.cos(x6 * x8)
    )
    return 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5 + minor_terms


def generate_example_5_1(seed, row_count=ROW_COUNT, input_noise=0.1):
    rng = np.random.default_rng(seed)
    X = build_example_5_1_table(
        *rng.uniform(-1, 1, (2, row_count)), rng.normal(0, input_noise, (6, row_count))
    )
    return X, compute_example_output(X, "5.1") + rng.normal(0, 0.5, row_count), {"x3", "x5"}


def generate_example_5_2(seed, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    X = build_table(rng.uniform(-1, 1, (row_count, 8)))
    return X, compute_example_output(X, "5.2") + rng.normal(0, 0.5, row_count), {"x3", "x4", "x5"}


def build_validation_data(example):
    """Return the paper's 40 validation rows and their noise-free output."""
    angle = 2 * np.pi * np.arange(1, 41) / 20
    sine, cosine = np.sin(angle), np.cos(angle)
    if example == "5.1":
        X = build_example_5_1_table(0.9 * sine, 0.9 * cosine, np.zeros(6))
    else:  # the paper does not specify the five minor variables
        X = build_table(np.random.default_rng(0).uniform(-1, 1, (40, 8)))
        X = X.assign(x3=0.8 * sine, x4=0.8 * sine * cosine, x5=0.8 * cosine)
    return X, compute_example_output(X, example)


def generate_friedman(seed, row_count=ROW_COUNT, variable_count=10):
    rng = np.random.default_rng(seed)
    X = build_table(rng.uniform(0, 1, (row_count, variable_count)))
    y = 10 * np.sin(np.pi * X.x1 * X.x2) + 20 * (X.x3 - 0.5) ** 2 + 10 * X.x4 + 5 * X.x5
    return X, y + rng.standard_normal(row_count), {"x1", "x2", "x3", "x4", "x5"}


def generate_interaction(seed, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    X = build_table(rng.uniform(-1, 1, (row_count, 20)))
    return X, X.x1 * X.x2 + rng.normal(0, 0.1, row_count), {"x1", "x2"}


def generate_pure_noise(seed, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    return build_table(rng.standard_normal((row_count, 20))), rng.standard_normal(row_count), set()


def make_uniform_sampler(limit):
    return lambda rng, sample_count: rng.uniform(-limit, limit, sample_count)


def draw_gaussian_input(rng, sample_count):
    return rng.standard_normal(sample_count)


def draw_ar1_input(rng, sample_count):
    """Draw an AR(1) series with pole 0.9 and unit variance."""
    return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal(sample_count))


def generate_dynamic_problem(
    compute_output, y_lags, u_lags, noise_std, draw_input, seed, row_count=ROW_COUNT
):
    """Simulate y[t] = step(y at y_lags, u at u_lags) + noise. The candidate lags are 1 to 10."""
    rng = np.random.default_rng(seed)
    sample_count = BURN_IN_SAMPLE_COUNT + row_count + 10
    u, y = draw_input(rng, sample_count), rng.normal(0, noise_std, sample_count)
    for t in range(10, sample_count):
        y[t] += compute_output(*(y[t - lag] for lag in y_lags), *(u[t - lag] for lag in u_lags))
    X, target = ls.lag_table(
        u[BURN_IN_SAMPLE_COUNT:], y[BURN_IN_SAMPLE_COUNT:], y_lags=10 if y_lags else 0, u_lags=10
    )
    return X, target, {f"y[t-{lag}]" for lag in y_lags} | {f"u[t-{lag}]" for lag in u_lags}


def compute_switching_output(u1, u2, u3, u4):
    """Equation (1.3) of Bai et al."""
    if u1 >= 0:
        return u4
    return u4 * u2 if u2 > 1 else u4 * u3 if u2 < -1 else u1


def compute_chen_billings_output(y1, y2, u1, u2):
    g = np.exp(-(y1**2))
    return (0.8 - 0.5 * g) * y1 - (0.3 + 0.9 * g) * y2 + u1 + 0.2 * u2 + 0.1 * u1 * u2


def compute_additive_output(y1, y2, u1, u3):
    return 0.5 * y1 - 0.8 * np.sin(y2) + np.tanh(2 * u1) + 0.5 * u3**2


def compute_narendra_output(y1, y2, y3, u1, u2):
    return (y1 * y2 * y3 * u2 * (y3 - 1) + u1) / (1 + y2**2 + y3**2)


generate_switching = partial(
    generate_dynamic_problem, compute_switching_output, [], [1, 2, 3, 4], 0.1
)
generate_chen_billings = partial(
    generate_dynamic_problem, compute_chen_billings_output, [1, 2], [1, 2], 0.2
)
generate_additive = partial(generate_dynamic_problem, compute_additive_output, [1, 2], [1, 3], 0.3)

PROBLEMS = {
    "Example 5.2": generate_example_5_2,
    "Friedman 1, 10 variables": generate_friedman,
    "Friedman 1, 50 variables": partial(generate_friedman, variable_count=50),
    "interaction": generate_interaction,
    "switching": partial(generate_switching, make_uniform_sampler(3)),
    "Chen-Billings": partial(generate_chen_billings, make_uniform_sampler(np.sqrt(3))),
    "additive": partial(generate_additive, make_uniform_sampler(np.sqrt(3))),
    "additive, smooth input": partial(generate_additive, draw_ar1_input),
    "pure noise": generate_pure_noise,
}
#: Each has a variable that is weak, acts in few rows, or acts only in a product of four.
HARD_PROBLEMS = {
    "Chen-Billings, smooth input": partial(generate_chen_billings, draw_ar1_input),
    "switching, Gaussian input": partial(generate_switching, draw_gaussian_input),
    "Narendra": partial(
        generate_dynamic_problem,
        compute_narendra_output,
        [1, 2, 3],
        [1, 2],
        0.02,
        make_uniform_sampler(1),
    ),
}


def generate_closed_loop(compute_output, y_lags, u_lags, gains, seed, row_count=1_000):
    """Simulate PI control with a set point step every 50 samples. u[t] is also a candidate."""
    rng = np.random.default_rng(seed)
    set_point = rng.uniform(-1, 1, row_count // 50 + 1).repeat(50)
    u, y, integral = np.zeros(row_count + 10), rng.normal(0, 0.02, row_count + 10), 0.0
    for t in range(3, row_count + 10):
        y[t] += compute_output(*(y[t - lag] for lag in y_lags), *(u[t - lag] for lag in u_lags))
        integral += gains[1] * (set_point[t] - y[t])
        u[t] = gains[0] * (set_point[t] - y[t]) + integral
    X, target = ls.lag_table(u, y, y_lags=10, u_lags=list(range(11)))
    return X, target, {f"y[t-{lag}]" for lag in y_lags} | {f"u[t-{lag}]" for lag in u_lags}


def compute_second_order_output(y1, y2, u1, u2):
    return 1.2 * y1 - 0.35 * y2 + 0.2 * u1 + 0.1 * u2


def compute_bilinear_output(y1, u1, u2):
    return 0.5 * y1 + 0.8 * u2 + 0.3 * u1 * y1


CLOSED_LOOP_PROBLEMS = {
    "first order": partial(
        generate_closed_loop, lambda y, u: 0.8 * y + 0.4 * u, [1], [1], (0.6, 0.1)
    ),
    "dead time": partial(
        generate_closed_loop, lambda y, u: 0.8 * y + 0.4 * u, [1], [3], (0.3, 0.06)
    ),
    "valve": partial(
        generate_closed_loop, lambda y, u: 0.7 * y + 0.6 * np.tanh(u), [1], [2], (0.4, 0.1)
    ),
    "second order": partial(
        generate_closed_loop, compute_second_order_output, [1, 2], [1, 2], (0.5, 0.1)
    ),
    "bilinear": partial(generate_closed_loop, compute_bilinear_output, [1], [1, 2], (0.15, 0.1)),
}


def draw_ar2_input(rng, sample_count):
    """Draw an AR(2) series with poles 0.9 and 0.95, and unit variance."""
    u = lfilter([1], np.poly([0.9, 0.95]), rng.standard_normal(sample_count))
    return u / u.std()


generate_saturation = partial(
    generate_dynamic_problem, lambda y, u: 0.6 * y + np.tanh(3 * u), [1], [1], 0.05
)
generate_dead_zone = partial(
    generate_dynamic_problem, lambda y, u: 0.7 * y + u - np.clip(u, -0.5, 0.5), [1], [2], 0.05
)
#: A smoother is biased at their breakpoints, and redundant lags can reduce that bias.
BREAKPOINT_PROBLEMS = {
    "saturation, smooth input": partial(generate_saturation, draw_ar1_input),
    "saturation, slow input": partial(generate_saturation, draw_ar2_input),
    "dead zone, slow input": partial(generate_dead_zone, draw_ar2_input),
}
