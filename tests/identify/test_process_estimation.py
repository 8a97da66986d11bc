import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from scipy.stats import norm

from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.process.channel import Channel
from lagsieve.identify.estimation.process.denoising import estimate_levels
from lagsieve.identify.estimation.process.estimate import ProcessEstimate
from lagsieve.identify.estimation.process.problem import ProcessProblem
from lagsieve.model.simulation import simulate_record
from lagsieve.solvers.mixture import compute_mixture_quantile

FORMS = {
    "first order": ((), lambda tau, zeta, r: ([1], [tau, 1])),
    "second order": (("log_damping",), lambda tau, zeta, r: ([1], [tau**2, 2 * zeta * tau, 1])),
    "zero": (
        ("log_damping", "zero_ratio"),
        lambda tau, zeta, r: ([r * tau, 1], [tau**2, 2 * zeta * tau, 1]),
    ),
    "integrating": ((), lambda tau, zeta, r: ([1], [tau, 1, 0])),
}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from(list(FORMS)),
    st.floats(0.5, 30),
    st.integers(0, 40),
    st.sampled_from([0.2, 1.0, 2.5]),
    st.sampled_from([-1.5, 0.7]),
)
def test_channel_matches_continuous_time_step_response(form, tau, tenths, zeta, zero_ratio):
    names, build_transfer_function = FORMS[form]
    channel = Channel(
        "u", math.log(tau), tenths / 10, math.log(zeta), zero_ratio * (form == "zero")
    )._replace(is_integrating=form == "integrating")
    u = 1.0 * (np.arange(40) >= 1)
    problem = ProcessProblem.from_record(build_record(u, u), ["u"])
    response = problem.filter_input(channel.release_parameters(*names), u)
    _, fine = signal.step(build_transfer_function(tau, zeta, zero_ratio), T=np.arange(400) / 10)
    expected = np.r_[np.zeros(10 + tenths), fine][:400:10]
    np.testing.assert_allclose(response, expected, atol=1e-6)


def simulate_first_order(u, gain=2.0, tau=8.0, dead_time=2.5):
    """Return the sampled response from rest, computed at ten times the sampling rate."""
    pole = math.exp(-0.1 / tau)
    numerator = np.r_[np.zeros(round(10 * dead_time) + 1), gain * (1 - pole)]
    return signal.lfilter(numerator, [1, -pole], np.repeat(u - u[0], 10))[::10]


def fit_first_order(u, y):
    problem = ProcessProblem.from_record(build_record(u, y), ["u"])
    return ProcessEstimate.from_channels(problem, [Channel("u", math.log(5), 2.0)])


def test_equations_reproduce_fractional_dead_time():
    u = np.random.default_rng(0).uniform(3, 5, 20).repeat(15)
    y = 7 + simulate_first_order(u)
    estimate = fit_first_order(u, y)
    np.testing.assert_allclose(estimate.solution.parameters, [math.log(8), 2.5], atol=1e-3)
    model = estimate.build_model({"u": "x"}, {"u": 4.0})
    simulated = simulate_record(model, build_record(u, y), 20)[0]
    np.testing.assert_allclose(simulated[20:], y[20:], atol=1e-3)


@pytest.mark.parametrize("noise_pole", [0.0, 0.8])
def test_gain_standard_error_matches_spread_over_noise_draws(noise_pole):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 30).repeat(20)
    y, gains, variances = simulate_first_order(u), [], []
    for _ in range(60):
        noise = signal.lfilter([0.05], [1, -noise_pole], rng.normal(size=len(u)))
        estimate = fit_first_order(u, y + noise)
        gains.append(estimate.solution.weights[0])
        variances.append(estimate.estimate_covariance({"u": "x"}, {})[-1, -1])
    assert np.sqrt(np.mean(variances)) == pytest.approx(np.std(gains), rel=0.3)


@pytest.mark.parametrize("hold", [5, 80])
def test_estimated_levels_are_calibrated(hold):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 2000 // hold).repeat(hold)
    levels = estimate_levels(u + 0.2 * rng.normal(size=len(u)))
    assert np.std(levels - u) < 0.14
    assert np.polyfit(levels, u, 1)[0] == pytest.approx(1, abs=0.025)  # 0.89 without denoising


@pytest.mark.parametrize("hold", [1, 7])
def test_noise_free_steps_and_white_noise_are_not_denoised(hold):
    u = np.random.default_rng(0).normal(size=100).repeat(hold)
    np.testing.assert_array_equal(estimate_levels(u), u)


@settings(derandomize=True, max_examples=30)
@given(
    st.lists(st.tuples(st.floats(-9, 9), st.floats(0.1, 5), st.floats(0.1, 1)), min_size=1),
    st.floats(0.01, 0.99),
)
def test_mixture_quantile_inverts_distribution_function(components, probability):
    means, stds, weights = np.transpose(components)
    quantile = compute_mixture_quantile(means, stds, weights, probability)
    assert np.average(norm.cdf(quantile, means, stds), weights=weights) == pytest.approx(
        probability
    )


@pytest.mark.parametrize(("weight", "is_unbounded"), [(0.01, False), (0.2, True)])
def test_integrator_with_weight_makes_interval_unbounded(weight, is_unbounded):
    means, stds, weights = np.array([[2, np.inf], [0.1, 0], [1 - weight, weight]])
    assert np.isinf(compute_mixture_quantile(means, stds, weights, 0.95)) == is_unbounded
