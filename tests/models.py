"""Manually constructed models that cover every factor shape and equation layout."""

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import UNLIMITED, Factor, Shape, Term
from lagsieve.narx import build_estimator

SPECIAL_NAMES = [
    "<script>alert(1)</script>", "=1+1", "*/", "/*", 'a"b', "a'b", "température", "a b", "a_b",
    "a.b", "int", "lambda", "NAN", "??/", "end\\", "two\nlines", "$x^{$", '"""', "{{ 7 }}", "100%",
    "#&~|`", "Δp", "_hidden", "1", "",
]  # fmt: skip


def f(signal, lag, shape=Shape.LINEAR, subtrahend_lag=None, **options):
    """Return the factor f(signal[t-lag]). The short name keeps equations readable."""
    subtrahend = None if subtrahend_lag is None else Variable(signal, subtrahend_lag)
    return Factor(Variable(signal, lag), shape, subtrahend=subtrahend, **options)


def build_equation(signal, *products, clip_limits=UNLIMITED, ensemble_output=None, **options):
    """Build an equation from `products`, each a tuple (coefficient, *factors)."""
    terms = tuple(Term.from_factors(*factors) for _, *factors in products)
    coefficients = tuple(float(coefficient) for coefficient, *_ in products)
    return Equation(
        signal,
        terms,
        coefficients,
        clip_limits=clip_limits,
        ensemble_output=ensemble_output,
        **options,
    )


def build_fixed_estimator(inputs, outputs, *equations, **options):
    signals = [*inputs, *(eq.signal for eq in equations)]
    ranges = dict.fromkeys(signals, (-3.0, 3.0))
    return build_estimator(Model(tuple(inputs), tuple(outputs), equations, ranges, **options))


def build_named_estimator(names):
    """Build a linear model whose output is the last of `names` and whose inputs are the rest."""
    *inputs, output = names
    products = [(0.1, f(name, 1 + i % 2)) for i, name in enumerate(inputs)]
    return build_fixed_estimator(
        inputs, [output], build_equation(output, (0.5, f(output, 1)), *products)
    )


SIMULATION_ERROR_NOISE = NoiseModel((), 1e-4, 1e-4)
MODEL_CASES = {
    "polynomial": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "y",
            (-0.1,),
            (0.5, f("y", 1)),
            (0.8, f("u", 0)),
            (-0.3, f("u", 3), f("y", 2, offset=-0.5)),
            (0.01, f("u", 1, power=4), f("y", 1, power=2, limits=(-1.0, 1.0))),
        ),
        sample_time=0.1,
    ),
    "shapes": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "y",
            (0.4, f("y", 1)),
            (0.5, f("u", 1, Shape.HINGE, offset=0.2)),
            (0.5, f("u", 1, Shape.HINGE, offset=-0.2, scale=-1.0, power=3)),
            (-0.2, f("y", 2, Shape.ABS, offset=0.1, scale=0.7)),
            (0.3, f("y", 1, Shape.TANH, subtrahend_lag=2, scale=0.05)),
            (0.6, f("u", 2, Shape.GAUSSIAN, offset=0.3, scale=0.4), f("y", 1, Shape.GAUSSIAN)),
            (0.1, f("y", 1, subtrahend_lag=3, limits=(-0.2, 0.3), power=2)),
            (
                0.1,
                f("u", 1, subtrahend_lag=2),
                f("u", 2, limits=(-np.inf, 0.5), offset=0.1, scale=-2.0),
            ),
            clip_limits=(0.1, 0.9),
        ),
    ),
    "functions": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "y",
            (0.4, f("y", 1, Shape.SIN)),
            (0.3, f("u", 1, Shape.COS, offset=0.2, scale=0.5, power=2)),
            (0.1, f("u", 2, Shape.SIGN, subtrahend_lag=1, offset=0.3)),
            (0.2, f("y", 2, Shape.SQRT, offset=-9.0), f("u", 1)),
            (-0.2, f("y", 1, Shape.EXP, scale=-4.0)),
            (0.1, f("u", 0, Shape.LOG, offset=9.0, scale=-1.0)),
            (0.5, f("u", 1), f("y", 2, Shape.RECIPROCAL, offset=-9.0)),
        ),
    ),
    "two outputs": build_fixed_estimator(
        ["u1", "u2", "unused"],
        ["y1", "y2"],
        build_equation("y1", (0.5, f("y2", 1)), (1, f("u1", 1))),
        build_equation(
            "y2",
            (-0.4, f("y1", 2)),
            (1, f("u2", 1, power=2)),
            (0.2, f("y1", 0)),
            clip_limits=(-np.inf, 0.7),
        ),
    ),
    "no feedback": build_fixed_estimator(
        "u", "y", build_equation("y", (1, f("u", 0)), (2, f("u", 3, Shape.HINGE)))
    ),
    "no inputs": build_fixed_estimator(
        "", "y", build_equation("y", (3.9, f("y", 1)), (-3.9, f("y", 1, power=2)))
    ),
    "no terms": build_fixed_estimator("u", "y", build_equation("y")),
    "wiener-hammerstein": build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "x", (1.2, f("x", 1)), (-0.5, f("x", 2)), (0.5, f("u", 1)), (0.2, f("u", 4))
        ),
        build_equation("w", (1, f("x", 0)), (-0.8, f("x", 0, Shape.HINGE, offset=0.3))),
        build_equation(
            "y", (0.7, f("y", 1)), (0.4, f("w", 0)), (0.2, f("w", 1)), noise=SIMULATION_ERROR_NOISE
        ),
    ),
    "hidden state": build_fixed_estimator(
        "u",
        "y",
        build_equation("z", (0.8, f("z", 1)), (0.5, f("y", 1, Shape.TANH, subtrahend_lag=2))),
        build_equation(
            "y", (0.5, f("y", 1)), (-0.3, f("z", 0)), (1, f("u", 1)), noise=SIMULATION_ERROR_NOISE
        ),
    ),
    "hidden without state": build_fixed_estimator(
        "u",
        "y",
        build_equation("x", (1, f("u", 2))),
        build_equation("y", (1, f("x", 0, Shape.TANH))),
    ),
}
