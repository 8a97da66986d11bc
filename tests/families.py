"""A manually constructed model of each model family, and records simulated from them."""

from dataclasses import replace

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.model.noise import Disturbance, NoiseModel
from lagsieve.model.term import Factor, Shape
from tests.model.reference import step_reference_model
from tests.models import build_equation, build_fixed_estimator, f

NOISE_STD = 0.02
WHITE_NOISE = NoiseModel((), NOISE_STD**2, NOISE_STD**2)
ARMA_NOISE = NoiseModel((0.3,), NOISE_STD**2, 4 * NOISE_STD**2, (0.8,))
DRIFT_NOISE = NoiseModel((), 0.0, 4 * NOISE_STD**2, disturbance=Disturbance(0.95, -0.2, 0.7))


def build_difference_factor(input_name, lag, state):
    return Factor(Variable(input_name, lag), subtrahend=Variable(state, 1))


def build_first_order_filter(state, input_name, lag, rate):
    filter_equation = build_equation(
        state, (1, f(state, 1)), (rate, build_difference_factor(input_name, lag, state))
    )
    return replace(filter_equation, fixed_terms=frozenset(filter_equation.terms[:1]))


def build_abs_factor(factor):
    return factor._replace(shape=Shape.ABS)


INPUT_DIFFERENCE = f("u", 1, subtrahend_lag=2)
FAMILY_MODELS = {
    "narx": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "y",
            (0.1,),
            (0.6, f("y", 1)),
            (0.8, f("u", 2)),
            (0.2, f("u", 1), f("y", 2)),
            noise=NoiseModel((0.4,), NOISE_STD**2),
        ),
    ),
    "process": build_fixed_estimator(
        ["u1", "u2"],
        "y",
        build_first_order_filter("x1", "u1", 9, 0.1),
        build_first_order_filter("x2", "u2", 1, 0.3),
        build_equation("y", (0.5,), (2, f("x1", 0)), (-0.7, f("x2", 0)), noise=DRIFT_NOISE),
        sample_time=2.0,
        time_unit="min",
    ),
    "state space": build_fixed_estimator(
        "u",
        ["y1", "y2"],
        build_equation("a", (0.8, f("a", 1)), (0.4, f("b", 1)), (0.3, f("u", 1))),
        build_equation("b", (-0.4, f("a", 1)), (0.8, f("b", 1))),
        build_equation("c", (0.9, f("c", 1)), (0.1, f("u", 1))),
        build_equation("y1", (1, f("a", 0)), (1, f("c", 0)), (0.2, f("u", 0)), noise=ARMA_NOISE),
        build_equation("y2", (1, f("b", 0)), (-0.5, f("c", 0)), noise=WHITE_NOISE),
    ),
    "network": build_fixed_estimator(
        "u",
        "y",
        build_equation("h", (0.9, f("y", 1)), (0.7, f("u", 1)), (0.1,)),
        build_equation("y", (0.6, f("h", 0, Shape.TANH)), (0.2, f("u", 2)), noise=WHITE_NOISE),
    ),
    "blocks": build_fixed_estimator(
        "u",
        "y",
        build_equation("x", (1.5, f("x", 1)), (-0.6, f("x", 2)), (0.15, f("u", 1))),
        build_equation(
            "y",
            (1, f("x", 0, Shape.TANH)),
            (0.3, f("x", 0, Shape.HINGE, offset=0.4)),
            noise=WHITE_NOISE,
            clip_limits=(-0.8, 5.0),
        ),
    ),
    "hysteresis": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "z",
            (1, f("z", 1)),
            (1, INPUT_DIFFERENCE),
            (-0.3, build_abs_factor(INPUT_DIFFERENCE), f("z", 1)),
            (-0.1, INPUT_DIFFERENCE, build_abs_factor(f("z", 1))),
        ),
        build_equation(
            "y", (0.5, f("y", 1)), (0.6, f("u", 1)), (-0.3, f("z", 0)), noise=WHITE_NOISE
        ),
    ),
    "average": build_fixed_estimator(
        "u",
        "y",
        build_equation("m1", (0.8, f("m1", 1)), (0.3, f("u", 1)), ensemble_output="y"),
        build_equation("m2", (0.7, f("m2", 1)), (0.4, f("u", 2, Shape.TANH)), ensemble_output="y"),
        build_equation("y", (0.5, f("m1", 0)), (0.5, f("m2", 0)), noise=ARMA_NOISE),
    ),
}


def simulate_noisy_record(estimator, row_count=300, seed=0):
    """Return u and y as rows x signals, after the initial transient, with white output noise."""
    model, rng = estimator.model_, np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, (row_count // 5 + 21, len(model.inputs))), 5, axis=0)[
        : row_count + 100
    ]
    signals = {name: [0.0] * len(u) for name in model.signals}
    signals |= dict(zip(model.inputs, u.T.tolist(), strict=True))
    for t in range(model.max_lag, len(u)):
        step_reference_model(model, signals, t)
    y = np.transpose([signals[name] for name in model.outputs])
    return u[100:], (y + NOISE_STD * rng.normal(size=y.shape))[100:]
