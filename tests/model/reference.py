"""Random models, and a slow reference implementation of their simulation."""

import math

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import UNLIMITED, Factor, Shape, Term

SHAPE_FUNCTIONS = {
    Shape.LINEAR: lambda z: z,
    Shape.HINGE: lambda z: max(z, 0.0),
    Shape.ABS: abs,
    Shape.TANH: math.tanh,
    Shape.GAUSSIAN: lambda z: math.exp(-z * z),
}


def generate_random_model(seed, has_hidden_signal=False):
    """Return a model with two inputs and two outputs, whose simulation stays bounded."""
    rng = np.random.default_rng(seed)
    computed_signals = ["x"] * has_hidden_signal + ["y1", "y2"]

    def draw_variable(equation_index):
        signal = str(rng.choice(["u1", "u2", *computed_signals]))
        return Variable(signal, int(rng.integers(signal in computed_signals[equation_index:], 4)))

    def draw_factor(equation_index):
        if rng.random() < 0.4:
            return Factor(draw_variable(equation_index))
        return Factor(
            draw_variable(equation_index),
            list(Shape)[rng.integers(5)],
            int(rng.integers(1, 3)),
            rng.uniform(-0.3, 0.3),
            float(rng.choice([1, -1, 2])),
            draw_variable(equation_index) if rng.random() < 0.3 else None,
            (-0.6, 0.7) if rng.random() < 0.3 else UNLIMITED,
        )

    equations = []
    for equation_index, signal in enumerate(computed_signals):
        terms = [
            Term.from_factors(Factor(Variable(signal, 1))),
            Term.from_factors(Factor(Variable("u1", 1))),
        ]
        terms += [
            Term.from_factors(*(draw_factor(equation_index) for _ in range(rng.integers(4))))
            for _ in range(6)
        ]
        terms = tuple(dict.fromkeys(terms))
        coefficients = tuple(rng.uniform(-0.25, 0.25, len(terms)).tolist())
        equations.append(Equation(signal, terms, coefficients, clip_limits=(-0.9, 0.3)))
    ranges = dict.fromkeys(["u1", "u2", *computed_signals], (-1.0, 1.0))
    return Model(("u1", "u2"), ("y1", "y2"), tuple(equations), ranges)


def generate_random_record(seed, lengths=(90,)):
    values = np.random.default_rng(seed).uniform(-1, 1, (4, sum(lengths)))
    return Record(("u1", "u2"), ("y1", "y2"), values, np.cumsum([0, *lengths]))


def step_reference_model(model, signals, t, compute_disturbance=lambda equation: 0.0):
    """Evaluate every equation at sample `t`, in place in the dict of lists `signals`."""
    for equation in model.equations:
        total = compute_disturbance(equation)
        for term, product in equation.to_dict().items():
            for f in term.factors:
                x = signals[f.variable.signal][t - f.variable.lag]
                x -= signals[f.subtrahend.signal][t - f.subtrahend.lag] if f.subtrahend else 0.0
                x = min(max(x, f.limits[0]), f.limits[1])
                product *= SHAPE_FUNCTIONS[f.shape]((x - f.offset) / f.scale) ** f.power
            total += product
        signals[equation.signal][t] = min(
            max(total, equation.clip_limits[0]), equation.clip_limits[1]
        )


def to_signal_lists(record):
    return {name: record[name].tolist() for name in record.signals}
