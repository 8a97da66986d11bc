"""Parsing of expressions, and their compilation against Python's and SciPy's results."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lagsieve as ls
from lagsieve.model.expression import parse_expression
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.ode_system import OdeSystem
from lagsieve.model.runge_kutta import compile_system

#: Each pattern is defined for all real operands.
PATTERNS = [
    "({} + {})", "({} - {})", "{}*{}", "-{}", "{}/(2 + cos({}))", "sin({})", "tan(tanh({}))",
    "exp(tanh({}))", "log(1 + abs({}))", "sqrt(3 - sin({}))", "max({}, {})", "min({}, {})",
    "({})^2", "(1 + abs({}))^-2", "(x + 1)^a", "(2 + sin({}))^(3/2)", "(2*x)**0.3", "sign(x - u)",
    "(4 - x)^-0.5", "{}/3/a",
]  # fmt: skip
FUNCTIONS = vars(math) | {"sign": np.sign, "abs": abs, "min": min, "max": max}


def generate_expression(rng, depth):
    if not depth:
        return rng.choice(["x", "x", "u", "a", "pi", "0.5", "0"])
    return rng.choice(PATTERNS).format(*(generate_expression(rng, depth - 1) for _ in range(2)))


def simulate_system(system, sample_time, initial_state, inputs):
    """Return the first output at each of `inputs`."""
    model = compile_system(system, ("u",), sample_time)
    values = np.zeros((len(model.signals), len(inputs) + 1))
    values[0, 1:] = inputs
    values[list(map(model.signals.index, system.state_signals)), 0] = initial_state
    assert run_program(build_program(model), values, np.array([1]), np.array([len(inputs) + 1])) < 0
    return values[1, 1:]


def test_random_expressions_match_python():
    rng = np.random.default_rng(0)
    for _ in range(300):
        text = generate_expression(rng, 3)
        x, u, a = rng.uniform(0.2, 2, 3).tolist()
        system = OdeSystem.from_arguments({"x": "a*u"}, {"y": str(text)}, {"a": a})
        expected = eval(text.replace("^", "**"), FUNCTIONS | {"x": x, "u": u, "a": a})
        assert simulate_system(system, 1.0, x, [u]) == pytest.approx([expected], 1e-9, 1e-9), text


def test_integration_converges_to_scipy_at_fourth_order():
    system = OdeSystem.from_arguments(
        {"x": "v", "v": "(u - sin(x) - (v - u)*(3 + cos(x))/5)/m"}, {"y": "x + u"}, {"m": 0.5}
    )
    inputs, state, expected = np.random.default_rng(0).uniform(-1, 1, 20), [1.0, 0.0], []

    def compute_derivatives(_, state, u):
        x, v = state
        return v, (u - np.sin(x) - (v - u) * (3 + np.cos(x)) / 5) / 0.5

    for u in inputs:
        expected.append(state[0] + u)
        state = solve_ivp(compute_derivatives, (0, 0.4), state, args=(u,), rtol=1e-11, atol=1e-12)
        state = state.y[:, -1]
    errors = [
        np.abs(simulate_system(replace(system, substep_count=n), 0.4, [1, 0], inputs) - expected)
        for n in (2, 4)
    ]
    assert errors[0].max() / errors[1].max() == pytest.approx(16, rel=0.2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + x.real", "position 6, the character '.'"),
        ("µ^2 + x[0]", r"position 8, the character '\['"),
        ("a^2 x", "position 5, the syntax"),
        ("2*cosh(x)", "position 3, 'cosh' is none of the functions"),
        ("1 + max(x)", "position 5, max takes 2 arguments"),
        ("sin(*x)", "position 5"),
        ("x*1e999", "position 3"),
        ("(" * 300 + "x" + ")" * 300, "limit of 100 levels"),
        ("-" * 200 + "x", "limit of 100 levels"),
        ("x+" * 1000 + "x", "limit is 2,000"),
    ],
    ids=range(10),
)
def test_invalid_expression_raises_with_position(text, message):
    with pytest.raises(ls.InputError, match=message):
        parse_expression(text)


def test_names_may_be_keywords_or_quoted():
    names = parse_expression("lambda*`flow (l/s)` - µ\n+ 1e-3").find_names()
    assert [node.name for node in names] == ["lambda", "flow (l/s)", "µ"]
