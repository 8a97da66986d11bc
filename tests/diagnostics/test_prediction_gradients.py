from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_model_record
from lagsieve.diagnostics import prediction_gradients
from lagsieve.model.noise import NoiseModel
from lagsieve.model.prediction import predict
from lagsieve.model.state_estimator import StateEstimator
from tests.families import DRIFT_NOISE, FAMILY_MODELS, simulate_noisy_record
from tests.models import build_equation, build_fixed_estimator, f

MEASUREMENT_NOISE = build_fixed_estimator(
    "u",
    "y",
    build_equation(
        "y",
        (0.7, f("y", 1)),
        (0.2, f("y", 1, subtrahend_lag=2)),
        (0.3, f("u", 1)),
        noise=DRIFT_NOISE,
    ),
)


def add_covariance(model):
    return replace(model, covariance=np.eye(model.n_terms))


@pytest.mark.parametrize(
    "family", [*sorted(FAMILY_MODELS.keys() - {"average"}), "measurement noise"]
)
def test_gradients_match_finite_differences(family):
    fitted_model = FAMILY_MODELS.get(family, MEASUREMENT_NOISE)
    model = add_covariance(fitted_model.model_)
    record = build_model_record(model, *simulate_noisy_record(fitted_model, 600))
    output = model.outputs[0]
    is_free = [
        term not in model_equation.fixed_terms and model_equation.signal in (output, *model.hidden)
        for model_equation in model.equations
        for term in model_equation.terms
    ]
    predicted = predict(model, record, 1)[0]
    actual = prediction_gradients.compute_prediction_gradients(model, record, output)
    for column, step in enumerate(1e-7 * np.eye(model.n_terms)[is_free]):
        perturbed = predict(model.replace_coefficients(model.coefficients + step), record, 1)[0]
        expected = (perturbed - predicted)[300:] / 1e-7
        assert np.linalg.norm(actual[300:, column] - expected) <= 0.02 * np.linalg.norm(expected)


def test_gradients_use_one_filter_pass_per_experiment(monkeypatch):
    model = add_covariance(FAMILY_MODELS["state space"].model_)
    u, y = simulate_noisy_record(FAMILY_MODELS["state space"])
    y[70:75] = np.nan
    calls, filter_samples = [], StateEstimator.filter_samples
    monkeypatch.setattr(
        StateEstimator,
        "filter_samples",
        lambda *args, **kwargs: calls.append(1) or filter_samples(*args, **kwargs),
    )
    actual = prediction_gradients.compute_prediction_gradients(
        model, build_model_record(model, [u, u], [y, y]), "y1"
    )
    assert (len(calls), actual.shape) == (2, (600, 12))
    np.testing.assert_allclose(actual[:300], actual[300:])


def test_large_models_omit_input_driven_hidden_signals(monkeypatch):
    monkeypatch.setattr(prediction_gradients, "MAX_OPERATION_COUNT", 0)
    cases = ("state space", "y1", 5), ("state space", "y2", 2), ("network", "y", 5)
    for family, output, expected_count in cases:
        model = add_covariance(FAMILY_MODELS[family].model_)
        record = build_model_record(model, *simulate_noisy_record(FAMILY_MODELS[family]))
        assert (
            prediction_gradients.compute_prediction_gradients(model, record, output).shape[1]
            == expected_count
        )


def test_rejection_rate_is_nominal_with_estimated_noise_model():
    rng, rejections = np.random.default_rng(0), []
    for _ in range(200):
        u, noise = rng.normal(size=500), lfilter([0.1], [1, -0.9, 0.2], rng.normal(size=500))
        lagged_noise = np.c_[noise[1:-1], noise[:-2]]
        autoregression = tuple(np.linalg.lstsq(lagged_noise, noise[2:])[0])
        fitted_model = build_fixed_estimator(
            "u",
            "y",
            build_equation("x", (0.8, f("x", 1)), (0.3, f("u", 1))),
            build_equation("y", (1, f("x", 0)), noise=NoiseModel((), 0.01, None, autoregression)),
        )
        model, y = add_covariance(fitted_model.model_), lfilter([0, 0.3], [1, -0.8], u) + noise
        record = build_model_record(model, u, y)
        regressors = prediction_gradients.compute_prediction_gradients(model, record, "y")
        test = ls.box_pierce(y - predict(model, record, 1)[0], regressors=regressors)
        rejections.append(not test.white)
    assert 0.02 <= np.mean(rejections) <= 0.09
