import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_model_record
from lagsieve.model.noise import NoiseModel
from lagsieve.model.recursive_estimation import RecursiveEstimator
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS, simulate_noisy_record


def generate_steps(row_count, rng):
    return np.repeat(rng.uniform(-1, 1, row_count // 5), 5)


def simulate_plant(u, rng, equation_std=0.0, measurement_std=0.0, input_coefficient=0.8):
    y, noise = np.zeros(len(u)), equation_std * rng.normal(size=len(u))
    for t in range(2, len(u)):
        y[t] = (0.5 + 0.3 * u[t - 1]) * y[t - 1] + input_coefficient * u[t - 2] + noise[t]
    return y + measurement_std * rng.normal(size=len(u))


def fit_terms(terms, u, y, **options):
    return ls.NARX(1, 2, ls.Terms(terms), ls.Forward(n_terms=len(terms))).fit(u, y, **options)


def compute_r_squared(estimator, **plant_options):
    rng = np.random.default_rng(9)
    y = simulate_plant(u := generate_steps(500, rng), rng, **plant_options)
    return 1 - np.mean((estimator.simulate(u, y[:10]) - y) ** 2) / y.var()


@pytest.fixture(params=["least squares", "joint filter"])
def estimator(request):
    rng = np.random.default_rng(0)
    u = generate_steps(400, rng)
    estimator = fit_terms(["y[t-1]", "u[t-2]", "u[t-1]*y[t-1]"], u, simulate_plant(u, rng, 0.03))
    if request.param == "least squares":
        return estimator
    equation = replace(estimator.model_.equations[0], noise=NoiseModel((-0.3,), 0.03**2))
    return build_estimator(replace(estimator.model_, equations=(equation,)))


@pytest.mark.parametrize("forgetting", [1.0, 0.99])
@pytest.mark.parametrize("level", [0.0, 0.6])
@pytest.mark.parametrize("noise_stds", [(0.03, 0.0), (0.0, 0.1)])
def test_steady_state_rows_do_not_change_dynamics(estimator, forgetting, level, noise_stds):
    u = np.full(5050, level)
    y = simulate_plant(u, np.random.default_rng(1), *noise_stds)
    assert compute_r_squared(estimator.partial_fit(u[50:], y[50:], forgetting)) > 0.998


def test_result_is_independent_of_call_size(estimator):
    rng = np.random.default_rng(1)
    u = np.r_[generate_steps(60, rng), np.full(200, 0.5), generate_steps(40, rng)]
    y = simulate_plant(u, rng, 0.03)
    estimator.partial_fit(u[:5], y[:5], 0.98)
    expected = copy.deepcopy(estimator).partial_fit(u[5:], y[5:], 0.98).model_.coefficients
    for t in range(5, len(u)):
        estimator.partial_fit(u[t : t + 1], y[t : t + 1], 0.98)
    np.testing.assert_allclose(estimator.model_.coefficients, expected, rtol=1e-8)


def test_plant_change_is_tracked_during_and_after_steady_state(estimator):
    rng = np.random.default_rng(1)
    u = np.r_[np.full(2000, 0.5), generate_steps(600, rng)]
    y = simulate_plant(u, rng, 0.03, input_coefficient=1.2)
    estimator.partial_fit(u[:2000], y[:2000], 0.99)
    assert estimator.steady_state(0.5) == pytest.approx(0.6 / 0.35, rel=0.03)
    estimator.partial_fit(u[2000:], y[2000:], 0.99)
    assert compute_r_squared(estimator, input_coefficient=1.2) > 0.999


def test_constant_input_keeps_gain_while_varying_input_is_tracked():
    model = FAMILY_MODELS["process"].model_
    equation = replace(model.get_equation("y"), noise=NoiseModel((), 0.02**2))
    model = replace(model.replace_equation(equation), covariance=1e-5 * np.eye(model.n_terms))
    estimator, rng = build_estimator(model), np.random.default_rng(0)
    u = np.c_[np.full(5000, 0.5), simulate_noisy_record(estimator, 5000)[0][:, 1]]
    y = 1.5 - 1.4 * lfilter([0, 0.3], [1, -0.7], u[:, 1]) + 0.02 * rng.normal(size=5000)
    gains = estimator.partial_fit(u, y, 0.99).dynamics().gain
    assert list(gains) == pytest.approx([2.0, -1.4], rel=0.02)


def test_weighted_update_equals_weighted_batch_fit():
    rng, terms = np.random.default_rng(0), ["1", "y[t-1]", "u[t-2]"]
    u, weights = generate_steps(300, rng), 1000 * rng.uniform(0.1, 3, 300)
    y = simulate_plant(u, rng, 0.03)
    estimator = fit_terms(terms, u[:100], y[:100], sample_weight=weights[:100])
    weights[-1], y[-1] = 0.0, -9999.0
    relative_weights = weights[100:] / weights[2:100].mean()
    record = replace(
        build_model_record(estimator.model_, u[100:], y[100:]), weights=relative_weights
    )
    actual = (
        RecursiveEstimator.from_model(estimator.model_, estimator.fit_result_.record)
        .update_coefficients(record, 1.0)
        .model
    )
    expected = fit_terms(terms, u[:-1], y[:-1], sample_weight=weights[:-1]).model_
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, rtol=1e-8)
    assert actual.ranges["y"] == expected.ranges["y"]
