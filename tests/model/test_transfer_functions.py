"""Continuous-time transfer functions, against sampled systems with known parameters."""

import control
import numpy as np
import pytest
from scipy import signal

import lagsieve as ls
from tests.models import MODEL_CASES, build_equation, build_fixed_estimator, f

SAMPLE_TIME = 0.5


def build_sampled_estimator(numerator, denominator, dead_time, **options):
    """Build the difference equation with the step response of the delayed system."""
    poles = np.poly(np.exp(np.roots(denominator) * SAMPLE_TIME)).real
    first_lag = int(dead_time / SAMPLE_TIME) + 1
    times = (first_lag + np.arange(len(poles))) * SAMPLE_TIME - dead_time
    steps = [signal.step((numerator, denominator), T=[0, time])[1][1] for time in times]
    weights = np.convolve(poles, np.diff(steps, prepend=0))[: len(poles)]
    products = [(-a, f("y", lag)) for lag, a in enumerate(poles[1:], 1)]
    products += [(b, f("u", lag)) for lag, b in enumerate(weights, first_lag)]
    equation = build_equation("y", *products)
    return build_fixed_estimator("u", "y", equation, sample_time=SAMPLE_TIME, **options)


@pytest.mark.parametrize("dead_time", [0, 0.1, 3, 7.85])
@pytest.mark.parametrize(
    ("numerator", "denominator"),
    [
        ([2], [5, 1]),
        ([-3e4], [900, 1]),
        ([1.5], [24, 11, 1]),
        ([1.5], [16, 8, 1]),
        ([0.7], [4, 0.8, 1]),
        ([-6, 2], [24, 11, 1]),
        ([0.2], [3, 1, 0]),
        ([0.2], [1, 0]),
    ],
)
def test_sampled_system_is_recovered(numerator, denominator, dead_time):
    estimator = build_sampled_estimator(numerator, denominator, dead_time)
    (row,) = estimator.get_transfer_functions().itertuples()
    assert row.dead_time == pytest.approx(dead_time, abs=1e-5)
    assert row.numerator == pytest.approx(numerator, rel=1e-5)
    assert row.denominator == pytest.approx(denominator, rel=1e-5)


@pytest.mark.parametrize(("pade_order", "delay"), [(0, 0), (3, 4.2)])
def test_control_system_is_minimal_and_in_seconds(pade_order, delay):
    estimator = build_sampled_estimator([2], [5, 1], 4.2, time_unit="min")
    system = estimator.to_control(continuous=True, pade_order=pade_order)
    assert system.isctime(strict=True)
    assert system.nstates == 1 + pade_order
    s = 0.2j
    assert system(s / 60) == pytest.approx(2 * np.exp(-delay * s) / (5 * s + 1), rel=1e-4)


def test_channels_share_states_and_unused_input_is_zero():
    variables = [f(name, 1) for name in ("y1", "y2", "u1", "u2")]
    estimator = build_fixed_estimator(
        ["u1", "u2", "unused"],
        ["y1", "y2"],
        build_equation("y1", *zip([0.8, 0.1, 1, 0.3], variables, strict=True)),
        build_equation("y2", *zip([0.2, 0.6, -0.4, 2], variables, strict=True)),
    )
    system = estimator.to_control(continuous=True)
    assert system.nstates == 2
    assert control.c2d(system, 1)(1.3j) == pytest.approx(estimator.to_control()(1.3j))
    table = estimator.get_transfer_functions().query("input == 'unused'")
    assert [(*row.numerator, *row.denominator) for row in table.itertuples()] == [(0, 1), (0, 1)]


def test_negative_pole_gives_approximation_with_warning():
    equation = build_equation("y", (0.4, f("y", 1)), (0.45, f("y", 2)), (1, f("u", 3)))
    estimator = build_fixed_estimator("u", "y", equation)
    with pytest.warns(UserWarning, match="bilinear"):
        (row,) = estimator.get_transfer_functions().itertuples()
    s = 0.05j
    response = np.polyval(row.numerator, s) / np.polyval(row.denominator, s)
    held_response = response * np.exp(-(row.dead_time + 0.5) * s)
    assert held_response == pytest.approx(estimator.to_control()(np.exp(s)), rel=1e-3)


def test_invalid_arguments_raise():
    with pytest.raises(ls.InputError, match="nonlinear"):
        MODEL_CASES["polynomial"].to_control(continuous=True, nonlinear=True)
    with pytest.raises(ls.InputError, match="pade_order"):
        MODEL_CASES["polynomial"].to_control(continuous=True, pade_order=-1)
    with pytest.raises(ls.InputError, match="no inputs"):
        MODEL_CASES["no inputs"].get_transfer_functions()
