from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.signal import lfilter

from lagsieve.data.record import Variable
from lagsieve.model.augmented_model import augment_model
from lagsieve.model.equations import StatePrior
from lagsieve.model.noise import Disturbance, NoiseModel
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS, NOISE_STD, simulate_noisy_record
from tests.models import build_equation, build_fixed_estimator, f

RNG = np.random.default_rng(0)
U, Y = RNG.uniform(-1, 1, 200), RNG.normal(size=200)
Y_WITH_GAPS = np.where((RNG.random(200) < 0.3) & (np.arange(200) > 5), np.nan, Y)
Y_WITH_GAPS[100:130] = np.nan


def run_reference_kalman_filter(A, B, C, Q, R, x, P, u, y, horizon):
    """x[t] = A x[t-1] + B u[t] + w and y[t] = C x[t] + v, from x[-1]."""
    predictions = np.full(len(y), np.nan)
    for t in range(len(y)):
        if t + horizon <= len(y):
            predicted_state = x
            for s in range(t, t + horizon):
                predicted_state = A @ predicted_state + B * u[s]
            predictions[t + horizon - 1] = C @ predicted_state
        x, P = A @ x + B * u[t], A @ P @ A.T + Q
        if not np.isnan(y[t]):
            gain = P @ C / (C @ P @ C + R)
            x, P = x + gain * (y[t] - C @ x), P - np.outer(gain, C @ P)
    return predictions


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.parametrize("has_prior", [False, True])
def test_linear_plant_with_disturbance_matches_kalman_filter(horizon, has_prior):
    disturbance = Disturbance(0.9, -0.4, 0.75)
    covariance = np.array([[2.0, 0.5], [0.5, 1.0]]) if has_prior else 9 * np.eye(2)
    mean = np.array([0.3, -0.2]) * has_prior
    input_coefficients = np.array([[1.0], [0.5]]) * has_prior
    prior = StatePrior(
        (Variable("a", 1), Variable("b", 1)), mean, input_coefficients, np.linalg.inv(covariance)
    )
    estimator = build_fixed_estimator(
        "u",
        "y",
        build_equation("a", (0.9, f("a", 1)), (0.3, f("b", 1)), (1, f("u", 0))),
        build_equation("b", (-0.3, f("a", 1)), (0.9, f("b", 1)), noise=NoiseModel((), 0.01)),
        build_equation(
            "y",
            (1, f("a", 0)),
            (2, f("b", 0)),
            noise=NoiseModel((), 0, 0.4, disturbance=disturbance),
        ),
        priors=(prior,) * has_prior,
    )
    A = block_diag([[0.9, 0.3], [-0.3, 0.9]], [[0.9 * 1.4, -0.4], [1, 0]])
    Q = np.diag([0, 0.01, 0.3 * (1 - 0.81) * (1 - 0.16), 0])
    P = block_diag(covariance, 0.3 * np.array([[1, 0.9], [0.9, 1]]))
    x = np.r_[mean + input_coefficients[:, 0] * U[0], 0, 0]
    expected = run_reference_kalman_filter(
        A, np.eye(4)[0], np.array([1, 2, 1, 0]), Q, 0.1, x, P, U, Y_WITH_GAPS, horizon
    )
    expected[: estimator.warmup_ + horizon - 1] = np.nan
    np.testing.assert_allclose(estimator.predict(U, Y_WITH_GAPS, horizon), expected, atol=1e-9)


def test_arma_noise_matches_statsmodels():
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    noise = NoiseModel((0.5, 0.2, -0.3), 0.7, None, (1.1, -0.4))
    estimator = build_fixed_estimator("u", "y", build_equation("y", (2, f("u", 0)), noise=noise))
    reference = SARIMAX(Y_WITH_GAPS, U, order=(2, 0, 3)).filter([2, 1.1, -0.4, 0.5, 0.2, -0.3, 0.7])
    np.testing.assert_allclose(estimator.predict(U, Y_WITH_GAPS), reference.fittedvalues, atol=1e-7)
    future_inputs = np.linspace(-1, 1, 20)
    np.testing.assert_allclose(
        estimator.forecast(np.r_[U, future_inputs], Y_WITH_GAPS),
        reference.forecast(20, exog=future_inputs),
        atol=1e-7,
    )


def test_later_measurement_corrects_missing_output_estimate():
    estimator = build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "y", (1.2, f("y", 1)), (-0.5, f("y", 2)), (1, f("u", 0)), noise=NoiseModel((), 1.0)
        ),
    )
    A, unit_vector, P = np.array([[1.2, -0.5], [1, 0]]), np.eye(2)[0], np.zeros((2, 2))
    expected = run_reference_kalman_filter(
        A, unit_vector, unit_vector, np.diag(unit_vector), 0, Y[1::-1], P, U[2:], Y_WITH_GAPS[2:], 1
    )
    np.testing.assert_allclose(estimator.predict(U, Y_WITH_GAPS)[2:], expected, atol=1e-9)


def test_nonlinear_plant_matches_extended_kalman_filter():
    estimator = build_fixed_estimator(
        "u",
        "y",
        build_equation(
            "x", (0.9, f("x", 1)), (0.1, f("x", 1), f("u", 0)), noise=NoiseModel((), 0.02)
        ),
        build_equation("y", (1, f("x", 0)), (0.05, f("x", 0, power=3)), noise=NoiseModel((), 0.5)),
    )
    x, P, expected = 0.0, 9.0, []
    for u, y in zip(U, Y_WITH_GAPS, strict=True):
        x, P = (0.9 + 0.1 * u) * x, (0.9 + 0.1 * u) ** 2 * P + 0.02
        expected.append(x + 0.05 * x**3)
        if not np.isnan(y):
            derivative = 1 + 0.15 * x**2
            gain = P * derivative / (derivative**2 * P + 0.5)
            x, P = x + gain * (y - expected[-1]), P * (1 - gain * derivative)
    np.testing.assert_allclose(estimator.predict(U, Y_WITH_GAPS)[1:], expected[1:], atol=1e-9)


@pytest.mark.parametrize("family", FAMILY_MODELS)
def test_missing_output_gives_no_nan_prediction(family):
    estimator = FAMILY_MODELS[family]
    u, y = simulate_noisy_record(estimator)
    y_with_gaps = y.copy()
    y_with_gaps[[50, 120, 121]] = np.nan
    error = (estimator.predict(u, y_with_gaps) - y)[estimator.warmup_ :]
    assert np.sqrt(np.mean(error[10:] ** 2)) < 1.8 * NOISE_STD
    assert not np.isnan(error).any()


@pytest.mark.parametrize("family", FAMILY_MODELS)
def test_forecast_equals_prediction_at_each_horizon(family):
    estimator = FAMILY_MODELS[family]
    u, y = simulate_noisy_record(estimator, 60)
    expected = [estimator.predict(u, y, h)[54 + h] for h in range(1, 6)]
    np.testing.assert_allclose(estimator.forecast(u, y[:55]), expected, atol=1e-12)


def test_missing_input_resets_hidden_state():
    estimator = FAMILY_MODELS["process"]
    u, y = simulate_noisy_record(estimator)
    u[100, 1] = np.nan
    separate_predictions = estimator.predict([u[:100], u[101:]], [y[:100], y[101:]], 2)
    np.testing.assert_allclose(
        np.delete(estimator.predict(u, y, 2), 100, 0), np.vstack(separate_predictions)
    )


def test_missing_input_without_hidden_state_affects_only_dependent_rows():
    u, y = simulate_noisy_record(FAMILY_MODELS["narx"])
    u[100] = np.nan
    assert np.isnan(FAMILY_MODELS["narx"].predict(u, y)).nonzero()[0].tolist() == [0, 1, 101, 102]


def test_sparsely_sampled_outputs_are_predicted():
    x = lfilter([0, 0.3], [1, -1.5, 0.6], U)
    noise = NoiseModel((), 0.0, 1e-6)
    output_equation = build_equation(
        "y", (1.5, f("y", 1)), (-0.6, f("y", 2)), (0.3, f("u", 1)), noise=noise
    )
    sparse_y = np.where(np.arange(150) % 7 == 3, x[50:], np.nan)
    predictions = build_fixed_estimator("u", "y", output_equation).predict(U[50:], sparse_y)
    assert np.isnan(predictions[:4]).all()
    np.testing.assert_allclose(predictions[11:], x[61:], atol=1e-3)


def test_slow_high_order_state_is_estimated_from_noise_free_outputs():
    """The variances span more orders of magnitude than a covariance-form filter can represent."""
    denominator = np.poly([0.99, 0.98, 0.97, 0.96, 0.95])
    u = np.repeat(U, 10)
    x = lfilter([0, denominator.sum()], denominator, u)
    lagged_terms = [(-a, f("x", lag)) for lag, a in enumerate(denominator[1:], 1)]
    estimator = build_fixed_estimator(
        "u",
        "y",
        build_equation("x", *lagged_terms, (denominator.sum(), f("u", 1))),
        build_equation("y", (1, f("x", 0))),
    )
    np.testing.assert_allclose(estimator.predict(u[900:], x[900:])[10:], x[910:], atol=1e-7)


def test_chaotic_series_prediction_recovers_after_long_gap():
    estimator = build_fixed_estimator(
        "", "y", build_equation("y", (3.9, f("y", 1)), (-3.9, f("y", 1, power=2)))
    )
    y = estimator.simulate(None, [0.3], n_samples=4000)
    y_with_gaps = np.where((np.arange(4000) < 10) | (np.arange(4000) > 3900), y, np.nan)
    np.testing.assert_allclose(estimator.predict(None, y_with_gaps)[3902:], y[3902:], atol=1e-12)


def test_forecast_is_indexed_by_future_timestamps():
    estimator = build_estimator(
        replace(FAMILY_MODELS["narx"].model_, sample_time=3600.0, time_unit="s")
    )
    dates = pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin")
    u, y = (pd.Series(values[:, 0], dates) for values in simulate_noisy_record(estimator, 60))
    actual = estimator.forecast(u, y[:40])
    assert actual.index.equals(dates[40:])
    np.testing.assert_array_equal(actual, estimator.forecast(u.to_numpy(), y.to_numpy()[:40]))
    np.testing.assert_allclose(estimator.forecast(u, y[10:40]), actual, atol=1e-9)
    np.testing.assert_allclose(estimator.forecast(u[10:], y[:40]), actual, atol=1e-9)

    ar_model = build_fixed_estimator("", "y", build_equation("y", (0.5, f("y", 1))))
    actual = ar_model.forecast(None, y[:40], n_samples=3)
    assert actual.index.equals(dates[40:43])
    np.testing.assert_allclose(actual, y.iloc[39] * np.array([0.5, 0.25, 0.125]))


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        (U, Y, "no rows after"),
        (U[:50], Y, "200 samples"),
        (U, Y[:1], "too short"),
        (U, np.full(50, np.nan), "too short"),
        (np.r_[U, np.nan, 0], Y, "'u' is missing at row 200"),
        ([U, U], [Y[:9], Y[:9]], "one experiment"),
        (U, None, "y is needed"),
    ],
)
def test_forecast_error_names_missing_data(u, y, message):
    with pytest.raises(ValueError, match=message):
        FAMILY_MODELS["narx"].forecast(u, y)


def test_single_slow_mode_gives_rank_one_covariance_factor():
    noise = NoiseModel((), 0.01, None, (0.02,) * 30)
    estimator = build_fixed_estimator(
        "u",
        "y",
        build_equation("x", (0.9999, f("x", 1)), (0.01, f("u", 1))),
        build_equation("y", (1, f("x", 0)), noise=noise),
    )
    state_estimator = StateEstimator(augment_model(estimator.model_))
    state_estimator.filter_samples(np.hstack(simulate_noisy_record(estimator)).T)
    assert state_estimator.get_covariance_factor([Variable("x", 1)]).shape == (1, 1)
