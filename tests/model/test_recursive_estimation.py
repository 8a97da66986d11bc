import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS, simulate_noisy_record

TERMS = ["1", "y[t-1]", "u[t-2]"]


def simulate_plant(row_count, gain=1.0, noise_std=0.05, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, row_count)
    filter_input = 0.2 * gain * np.roll(u, 2) + 0.1 + noise_std * rng.normal(size=row_count)
    return u, lfilter([1], [1, -0.8], filter_input)


def fit_batch(u, y):
    return ls.NARX(1, 2, ls.Terms(TERMS), ls.Forward(n_terms=3)).fit(u, y)


def get_coefficients(estimator):
    return estimator.terms_.coefficient.to_numpy()


@pytest.mark.parametrize("chunk_size", [1, 7, 200])
def test_update_without_forgetting_equals_batch_fit(chunk_size):
    u, y = simulate_plant(300)
    estimator = fit_batch(u[:100], y[:100])
    for start in range(100, 300, chunk_size):
        assert (
            estimator.partial_fit(u[start : start + chunk_size], y[start : start + chunk_size])
            is estimator
        )
    np.testing.assert_allclose(
        get_coefficients(estimator), get_coefficients(fit_batch(u, y)), rtol=1e-10
    )
    np.testing.assert_allclose(
        estimator.terms_.std_error, fit_batch(u, y).terms_.std_error, rtol=0.2
    )


def test_forgetting_is_exponentially_weighted_least_squares():
    u, y = simulate_plant(300)
    estimator = fit_batch(u[:100], y[:100]).partial_fit(u[100:], y[100:], forgetting=0.98)
    sqrt_weights = 0.98 ** (np.minimum(np.arange(298)[::-1], 200) / 2)
    regressors = np.column_stack([np.ones(298), y[1:-1], u[:-2]]) * sqrt_weights[:, None]
    np.testing.assert_allclose(
        get_coefficients(estimator), np.linalg.lstsq(regressors, y[2:] * sqrt_weights)[0]
    )


def test_discontinuous_rows_start_new_experiment():
    (u, y), (u2, y2) = simulate_plant(100), simulate_plant(100, seed=1)
    u2, y2 = u2 + 3, y2 + 3
    expected = get_coefficients(fit_batch([u, u2], [y, y2]))
    np.testing.assert_allclose(get_coefficients(fit_batch(u, y).partial_fit(u2, y2)), expected)


@pytest.mark.parametrize("gap_length", [0, 5])
def test_timestamp_gap_starts_new_experiment(gap_length):
    dates = pd.date_range("2024-01-01", periods=200, freq="min")
    u, y = (pd.Series(values, dates) for values in simulate_plant(200))
    estimator = fit_batch(u[:100], y[:100]).partial_fit(u[100:101], y[100:101])
    estimator.partial_fit(u[101:150], y[101:150]).partial_fit(
        u[150 + gap_length :], y[150 + gap_length :]
    )
    used_rows = np.r_[:150, 150 + gap_length : 200]
    np.testing.assert_allclose(
        get_coefficients(estimator),
        get_coefficients(fit_batch(u.iloc[used_rows], y.iloc[used_rows])),
    )


@pytest.mark.parametrize("noise_std", [0.0, 0.05])
def test_forgetting_tracks_doubled_gain(noise_std, tmp_path):
    u, y = simulate_plant(2000, np.repeat([1.0, 2.0], 1000), noise_std)
    fit_batch(u[:500], y[:500]).save(tmp_path / "model.json")
    estimator = ls.load(tmp_path / "model.json").partial_fit(u[500:1000], y[500:1000], 0.99)
    assert estimator.dynamics().gain[0] == pytest.approx(1, rel=0.15)
    estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(u[1000:], y[1000:], 0.99)
    assert estimator.dynamics().gain[0] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("family", ["process", "state space", "blocks", "hysteresis"])
def test_coefficients_of_hidden_signals_are_tracked(family):
    true_system = FAMILY_MODELS[family]
    model, (u, y) = true_system.model_, simulate_noisy_record(true_system, 1500)
    is_free = np.array([term not in eq.fixed_terms for eq in model.equations for term in eq.terms])
    perturbed_model = model.replace_coefficients(model.coefficients * (1 - 0.05 * is_free))
    estimator = build_estimator(
        replace(perturbed_model, covariance=np.diag((0.03 * perturbed_model.coefficients) ** 2))
    )

    def compute_error():
        return np.std((estimator.simulate(u, y[:20]) - true_system.simulate(u, y[:20]))[50:])

    initial_error = compute_error()
    estimator.partial_fit(u, np.where(np.arange(1500)[:, None] % 9 == 4, np.nan, y))
    assert compute_error() < 0.2 * initial_error


def test_forgetting_has_no_covariance_windup_at_steady_state():
    u, y = simulate_plant(300)
    estimator = fit_batch(u, y)
    initial_terms = estimator.terms_
    estimator.partial_fit(np.zeros(20_000), np.full(20_000, 0.5), forgetting=0.9)
    assert (estimator.terms_.std_error < 150 * initial_terms.std_error).all()
    estimator.partial_fit(*simulate_plant(300, 2.0, 0.001), forgetting=0.9)
    assert estimator.dynamics().gain[0] == pytest.approx(2, rel=0.02)


def test_invalid_arguments_raise_errors():
    u, y = simulate_plant(100)
    for forgetting in (0, 1.5, np.nan, "0.9", True):
        with pytest.raises(ValueError, match="forgetting"):
            fit_batch(u, y).partial_fit(u, y, forgetting)
    with pytest.raises(ValueError, match="no covariance"):
        FAMILY_MODELS["narx"].partial_fit(u, y)
