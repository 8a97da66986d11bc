"""Averages of explicitly constructed members, whose simulations and equilibria are known."""

from dataclasses import replace

import numpy as np
import pytest

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.identify.postprocessing.average_equations import build_average_model
from lagsieve.model.equations import GainConstraint, Model
from lagsieve.model.gain_constraints import find_gain_violations
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import Shape
from lagsieve.narx import build_estimator
from tests.families import build_equation, f

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")

RECORD = build_record(np.linspace(0, 1, 50), np.linspace(0, 1, 50))


def build_member(pole, quadratic=0.0):
    """Return y = pole y[t-1] + (1 - pole) u[t-1] + quadratic y[t-1]^2."""
    terms = [(pole, f("y", 1)), (1 - pole, f("u", 1))]
    terms += [(quadratic, f("y", 1), f("y", 1))] * bool(quadratic)
    noise = NoiseModel(variance=1e-4, simulation_variance=1e-4)
    return Model(("u",), ("y",), (build_equation("y", *terms, noise=noise),), RECORD.ranges)


def build_average(members, weights):
    member_weights = {"y": dict(zip(members, weights, strict=True))}
    return build_estimator(build_average_model(member_weights, RECORD))


@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.5, 0.25, 0.25), (0.25, 0.25, 0.25, 0.25)])
def test_average_continues_without_diverged_member(weights):
    members = [build_member(0.5, 0.08), *(build_member(0.5 + 0.01 * i) for i in range(3))]
    average, u = build_average(members[: len(weights)], weights), np.full(200, 2.0)
    with pytest.raises(ls.DivergenceError):
        build_estimator(members[0]).simulate(u, [0.5])
    simulated = average.simulate(u, [0.5] * average.warmup_)
    np.testing.assert_allclose(simulated[100:], 2.0, atol=1e-6)
    assert simulated.max() < 3.5
    exec(average.export("python", u=u, y_init=[0.5] * average.warmup_), namespace := {})
    np.testing.assert_allclose(namespace["simulate"](u, [0.5] * average.warmup_), simulated)


def test_average_of_linear_members_is_exact_weighted_mean():
    members, weights = [build_member(pole) for pole in (0.2, 0.5, 0.9)], (0.61, 0.37, 0.02)
    average, u = build_average(members, weights), np.r_[np.zeros(5), np.full(50, 100.0)]
    simulations = [build_estimator(member).simulate(u, np.zeros(5)) for member in members]
    assert average.model_.is_linear
    np.testing.assert_allclose(
        average.simulate(u, np.zeros(5)), np.dot(weights, simulations), atol=1e-2
    )


def test_average_follows_majority_that_extrapolates_beyond_stable_member():
    equation = build_equation("y", (0.5, f("y", 1)), (0.5, f("u", 1), f("u", 1)))
    quadratic_member = Model(("u",), ("y",), (equation,), RECORD.ranges)
    average = build_average([quadratic_member, build_member(0.5)], (0.95, 0.05))
    assert average.steady_state(2.0) == pytest.approx(2.0**2, rel=0.02)


def test_band_widens_where_members_disagree():
    average = build_average([build_member(0.1), build_member(0.9)], (0.5, 0.5))
    equation = average.model_.get_equation("y")
    noise = replace(equation.noise, simulation_variance=1e-4)
    average.model_ = average.model_.replace_equation(replace(equation, noise=noise))
    lower, upper = average.band(np.repeat([0.5, 1.0], 50), np.full(10, 0.5))
    assert (upper - lower)[53] > 10 * (upper - lower)[45]


def test_average_diverges_if_all_members_diverge():
    average = build_average([build_member(0.5, q) for q in (0.08, 0.09, 0.1)], (0.5, 0.25, 0.25))
    with pytest.raises(ls.DivergenceError):
        average.simulate(np.full(200, 2.0), [0.5] * average.warmup_)


def test_gain_constraints_of_average_are_checked_per_member():
    """The second member has no equilibrium, which must not displace that of the first."""
    first_member = build_member(0.5, -0.5)
    first_member = first_member.replace_equation(
        replace(first_member.equations[0], gain_constraints=(GainConstraint("u", (3**-0.5,) * 2),))
    )
    second_equation = build_equation("y", (1.0, f("y", 1)), (0.01,), (0.01, f("y", 1), f("y", 1)))
    average = build_average(
        [first_member, first_member.replace_equation(second_equation)], (0.5, 0.5)
    )
    assert find_gain_violations(first_member) == find_gain_violations(average.model_) == {}


def test_dynamics_at_equilibrium_far_from_training_range():
    """The residual of the equilibrium equation has a local minimum at the first knot."""
    first_hinge, second_hinge = (f("y", 1, Shape.HINGE, offset=knot) for knot in (0.6, 4.0))
    terms = (0.5, f("y", 1)), (1.0, f("u", 1)), (0.7, first_hinge), (-0.7, second_hinge)
    member = Model(("u",), ("y",), (build_equation("y", *terms),), RECORD.ranges)
    average = build_average([member, replace(member)], (0.5, 0.5))
    assert average.steady_state(1.0) == pytest.approx(6.76)
    assert average.dynamics(u=1.0).gain.item() == pytest.approx(2.0)
