import numpy as np
import pytest

from lagsieve.data.record import Variable
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.optimizer import evaluate_model
from lagsieve.identify.estimation.state_prior import prepare_for_simulation
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.identify.selection.robustness import has_sustained_oscillation
from lagsieve.identify.selection.synthetic_inputs import generate_constant_inputs
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Term

RANGES = {"u": (-1.0, 1.0), "y": (-1.0, 1.0), "x": (-1.0, 1.0)}
U = np.repeat(np.random.default_rng(0).uniform(-1, 1, 20), 20)


def build_lagged_term(signal, lag):
    return Term.from_factors(Factor(Variable(signal, lag)))


def build_hidden_state_model(terms):
    equations = (
        Equation.from_terms("x", terms),
        Equation.from_terms("y", {build_lagged_term("x", 0): 1.0}),
    )
    return Model(("u",), ("y",), equations, RANGES)


def test_power_of_hidden_signal_difference_is_clipped_outside_range():
    difference = Factor(Variable("u", 0), subtrahend=Variable("x", 1))
    model = build_hidden_state_model(
        {
            build_lagged_term("x", 1): 1.0,
            Term.from_factors(difference): 0.2,
            Term.from_factors(difference, difference, difference): 0.05,
        }
    )
    y = np.nan_to_num(FreeRunSimulation.from_model(model, build_record(U, 0 * U), 1).values[0])
    record, wide_range_record = build_record(U, y), build_record(8 * U, y)
    clipped_model = prepare_for_simulation(evaluate_model(model, record), record)
    assert np.isinf(FreeRunSimulation.from_model(model, wide_range_record).rmse).all()
    assert (
        np.nanmax(np.abs(FreeRunSimulation.from_model(clipped_model, wide_range_record).values)) < 9
    )
    assert FreeRunSimulation.from_model(clipped_model, record).rmse < 1e-3


@pytest.mark.parametrize(("radius", "expected"), [(0.9, False), (0.99, False), (0.99999, True)])
def test_only_undamped_linear_mode_is_sustained_oscillation(radius, expected):
    pole_pair_terms = {
        build_lagged_term("y", 1): 2 * radius * np.cos(0.3),
        build_lagged_term("y", 2): -(radius**2),
    }
    model = Model(
        ("u",),
        ("y",),
        (Equation.from_terms("y", pole_pair_terms | {build_lagged_term("u", 1): 0.1}),),
        RANGES,
    )
    constant_inputs = generate_constant_inputs(build_record(U, np.sin(np.arange(400.0))), 2000)
    assert has_sustained_oscillation(model, constant_inputs) == expected
