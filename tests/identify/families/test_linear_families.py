"""Process, state-space, filtered-input and neural network models."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")


def generate_steps(seed, row_count=1500, hold_length=12):
    return np.repeat(
        np.random.default_rng(seed).uniform(-1, 1, row_count // hold_length + 1), hold_length
    )[:row_count]


def apply_first_order_lag(u, time_constant, delay=0):
    pole = np.exp(-1 / time_constant)
    return lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], u)


def add_noise(y, std=0.02):
    return y + std * np.random.default_rng(9).normal(size=y.shape)


def test_process_model_notes_use_record_time_units():
    index = pd.date_range("2026-01-01", periods=1500, freq="10s")
    u = pd.DataFrame({"heat": generate_steps(0), "fan": generate_steps(1, hold_length=17)}, index)
    y = (
        20
        + 3 * apply_first_order_lag(u.heat, 12, delay=6)
        - apply_first_order_lag(apply_first_order_lag(u.fan, 9), 3)
    )
    model = ls.NARX(structure="process").fit(u, pd.Series(add_noise(y), index, name="T"))
    np.testing.assert_allclose(model.dynamics().gain, [3, -1], rtol=0.02)
    heat_note, fan_note = model.model_.notes[:2]
    assert "time constant 120 s, dead time 1 min" in heat_note.replace("2 min", "120 s")
    assert fan_note.count("time constant") == 2


def test_sparsely_sampled_output_is_fitted_simulated_and_predicted():
    u, rng = generate_steps(0, 3000), np.random.default_rng(0)
    noise_free_output = 2 * apply_first_order_lag(u, 20)
    y = np.where(rng.random(3000) < 0.06, add_noise(noise_free_output), np.nan)
    y[2000:2020] = np.nan
    model = ls.NARX().fit(u[:2000], y[:2000])
    assert model.fit_result_.validation_rmse.item() < 0.1
    simulation = model.simulate(u[2000:], y[2000:2020])
    assert ls.rmse(noise_free_output[2100:], simulation[100:]) < 0.01
    assert ls.rmse(noise_free_output[100:], model.predict(u, y)[100:]) < 0.02


def test_state_space_model_recovers_shared_modes():
    u = np.random.default_rng(0).normal(size=(1500, 2))
    poles = 0.97 * np.exp(0.3j), 0.9 * np.exp(1.1j)
    modes = [
        lfilter([0, 1], [1, -pole], u @ input_weights)
        for pole, input_weights in zip(poles, [[1, 2], [1, -1]], strict=True)
    ]
    y = (np.transpose(modes) @ [[1, 0.5j, -0.3], [1j, 1, 2]]).real
    model = ls.NARX(structure="state-space").fit(u, add_noise(y, 0.1))
    estimated_poles = model.linearize().poles
    np.testing.assert_allclose(estimated_poles[estimated_poles.imag > 0], poles, atol=2e-3)
    assert len(model.model_.hidden) == 2
    assert "resonance with natural period 20." in model.model_.notes[0]


def simulate_nonlinear_plant(seed):
    u = np.column_stack([generate_steps(seed), generate_steps(seed + 1, hold_length=29)])
    return u, apply_first_order_lag(u[:, 0], 40) * apply_first_order_lag(
        u[:, 1], 6
    ) + 0.5 * apply_first_order_lag(u[:, 0] ** 2, 15)


@pytest.mark.parametrize(("structure", "max_error"), [("filtered", 0.1), ("filtered-network", 0.7)])
def test_filtered_input_models_have_no_output_feedback(structure, max_error):
    (u, y), (u_new, y_new) = simulate_nonlinear_plant(0), simulate_nonlinear_plant(5)
    model = ls.NARX(structure=structure).fit(u, add_noise(y, 0.005))
    assert "y" not in dict(model.model_.variables)
    assert ls.rmse(y_new[200:], model.simulate(u_new, y_new[:20])[200:]) < max_error * y_new.std()


def test_linear_structure_stays_linear_on_nonlinear_plant():
    u = generate_steps(0, 600)
    y = add_noise(apply_first_order_lag(u + 0.8 * u**2, 5))
    model = ls.NARX(structure="linear").fit(u, y)
    assert model.model_.is_linear
    assert model.dynamics().gain.item() == pytest.approx(1, abs=0.25)
    assert ls.NARX().fit(u, y).linear_.model_.is_linear
