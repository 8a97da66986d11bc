"""Records with common defects: the fit must identify the plant or report a caution."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks import robustness_cases
from benchmarks.plants import generate_band_limited_noise, generate_steps
from benchmarks.robustness_cases import Plant, add_noise

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")

AMBIENT_TEMPERATURE = 19.0


def get_cautions(model):
    return set(zip(model.cautions_.kind, model.cautions_.signal, strict=True))


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("kind", "order"), [(kind, 1 + i % 2) for i, kind in enumerate(robustness_cases.CASE_BUILDERS)]
)
def test_plant_is_identified_with_expected_caution(kind, order):
    case = robustness_cases.generate_case(kind, order, seed=0)
    model = ls.NARX().fit(case.u, case.y)
    assert robustness_cases.has_correct_response(model, case), (
        robustness_cases.compute_response_error(model, case)
    )
    assert robustness_cases.has_expected_cautions(model, case), get_cautions(model)


def test_record_starting_at_step_gets_excitation_caution():
    rng, u = np.random.default_rng(0), np.full(200, 50.0)
    model = ls.NARX().fit(
        u, AMBIENT_TEMPERATURE + add_noise(rng, Plant.draw_random(rng, 1, time_scale=6)(u), 0.01)
    )
    assert ("excitation", "u") in get_cautions(model)


def simulate_heater(power):
    """Simulate a heated block with quadratic heat loss, measured by a first-order sensor."""
    block_temperature, temperature_rise = 0.0, np.empty(len(power))
    for t, heat in enumerate(power):
        temperature_rise[t] = block_temperature
        block_temperature += 0.02 * heat - 0.025 * block_temperature - 0.0002 * block_temperature**2
    return AMBIENT_TEMPERATURE + lfilter([0.2], [1, -0.8], temperature_rise)


@pytest.fixture(scope="module")
def heater_model():
    """Fit a record that starts in steady state, with a second input that has no effect."""
    rng = np.random.default_rng(0)
    power = np.repeat([0, 0, 80, 20, 100, 0, 50, 35, 70, 10], 50).astype(float)
    y = simulate_heater(power) + 0.05 * rng.standard_normal(len(power))
    return ls.NARX().fit(
        np.column_stack([power, 50 + 50 * generate_steps(rng, len(y), 15)]), y.round(2)
    )


def simulate_constant_power(model, power, initial_temperature, row_count):
    return model.simulate(
        np.tile([power, 50.0], (row_count, 1)), np.full(model.warmup_, initial_temperature)
    )


def test_initial_steady_state_is_not_detected_as_saturation(heater_model):
    assert "clipped" not in heater_model.summary()
    simulated = simulate_constant_power(heater_model, 0, 15.0, 400)
    assert np.abs(np.diff(simulated)).max() < 0.5
    assert simulated[-1] == pytest.approx(AMBIENT_TEMPERATURE, abs=1)


@pytest.mark.parametrize("power", [0, 10, 20, 35, 50, 70, 80, 100])
def test_heater_steady_state_is_correct_at_training_levels(heater_model, power):
    expected = simulate_heater(np.full(1000, power))[-1]
    assert simulate_constant_power(heater_model, power, AMBIENT_TEMPERATURE, 5000)[
        -100:
    ] == pytest.approx(expected, rel=0.05)


def test_varying_input_without_term_gets_caution(heater_model):
    assert get_cautions(heater_model) == {("unused-input", "u2")}


def test_one_caution_lists_all_unused_inputs():
    rng = np.random.default_rng(0)
    u = rng.standard_normal((400, 3))
    y = lfilter([0, 1], [1, -0.5], u[:, 1] + 0.05 * rng.standard_normal(400))
    ((kind, signal, message),) = ls.NARX().fit(u, y).model_.cautions
    assert (kind, signal) == ("unused-input", "u1, u3")
    assert "excludes u1, u3" in message


@pytest.mark.parametrize("order", [1, 2])
def test_no_mechanism_is_reported_for_linear_plant(order):
    rng = np.random.default_rng(0)
    u = generate_band_limited_noise(rng, 600, 0.1)
    y = Plant.draw_random(rng, order, time_scale=2)(u)
    y += 0.03 * y.std() * lfilter([1], [1, -0.95], rng.standard_normal(len(y)))
    model = ls.NARX().fit(u, add_noise(rng, y, 0.02))
    mechanism_pattern = "Hysteresis|Friction|Storage|Saturation|dead time"
    assert not re.search(mechanism_pattern, " ".join(model.model_.notes))
    if order == 1:  # a second pole correctly gives an apparent dead time
        assert model.dynamics().dead_time.item() < 1


def test_training_simulation_error_agrees_with_validation_rmse():
    """A slow mode has a nonzero initial state, which a fit can estimate but `simulate` lacks."""
    rng = np.random.default_rng(0)
    u = generate_steps(rng, 700, 10) + 3 * (np.arange(700) < 200)
    y = add_noise(
        rng, Plant.draw_random(rng, 1)(u) + Plant.draw_random(rng, 1, time_scale=30)(u), 0.02
    )
    u, y = u[200:], y[200:]
    model = ls.NARX().fit(u, y)
    simulation_rmse = compute_rms(model.simulate(u, y[: model.warmup_]) - y)
    assert simulation_rmse < 2 * model.front_.query("chosen").validation_rmse.item()
    assert simulation_rmse < 0.2 * y.std()


def generate_rainfall(rng, day_count):
    return rng.exponential(5, day_count) * (rng.random(day_count) < 0.3)


def generate_outdoor_temperature(rng, hour_count):
    disturbance = lfilter([0.5], [1, -0.97], rng.standard_normal(hour_count))
    return 10 + 5 * np.sin(2 * np.pi * np.arange(hour_count) / 24) + disturbance


@pytest.mark.parametrize("generate_input", [generate_rainfall, generate_outdoor_temperature])
def test_weather_input_at_lag_zero_is_not_detected_as_feedback(generate_input):
    rng = np.random.default_rng(0)
    u = generate_input(rng, 600)
    model = ls.NARX().fit(u, add_noise(rng, lfilter([0.3], [1, -0.8], u)))
    assert "feedback" not in set(model.cautions_.kind)
    assert "controller" not in model.summary()
    assert model.step_response(n_samples=3).response.iloc[0] == pytest.approx(0.3, rel=0.1)


def test_band_width_scales_with_output_level():
    rng = np.random.default_rng(0)
    u = generate_rainfall(rng, 4000)
    flow = 0.2 + lfilter([0, 0.3], [1, -0.7], u) ** 1.5
    y = flow * np.exp(lfilter([0.15], [1, -0.6], rng.standard_normal(len(u))))
    model = ls.NARX().fit(u[:1000], y[:1000])
    u, y, flow = u[1000:], y[1000:], flow[1000:]
    lower, upper = model.band(u, y[: model.warmup_])
    width, is_covered = upper - lower, (lower <= y) & (y <= upper)
    low_flow_mask, high_flow_mask = flow < np.quantile(flow, 0.3), flow > np.quantile(flow, 0.95)
    assert width[high_flow_mask].mean() > 4 * width[low_flow_mask].mean()
    assert is_covered[high_flow_mask].mean() > 0.75
    assert np.mean(lower < 0) < 0.1


def test_band_of_integrator_widens_with_time():
    rng = np.random.default_rng(0)

    def simulate_tank(row_count):
        u = generate_steps(rng, row_count, 8)
        return u, lfilter([0, 0.1], [1, -1], u + 0.3 * rng.standard_normal(row_count))

    model, widths, coverage_masks = ls.NARX().fit(*simulate_tank(800)), [], []
    for u, y in (simulate_tank(300) for _ in range(30)):
        lower, upper = model.band(u, y[: model.warmup_])
        widths.append(upper - lower)
        coverage_masks.append(((lower <= y) & (y <= upper))[model.warmup_ :])
    width = np.mean(widths, axis=0)
    assert width[-1] > 2 * width[model.warmup_ + 20]
    assert 0.75 < np.mean(coverage_masks) < 0.99


def test_hysteresis_prediction_recovers_after_missing_output():
    rng = np.random.default_rng(0)
    u = 3 * generate_band_limited_noise(rng, 1000, 0.1)
    y, force = np.zeros(len(u)), 0.0
    for t in range(2, len(u)):
        velocity = y[t - 1] - y[t - 2]
        force += velocity - 0.8 * abs(velocity) * force
        y[t] = y[t - 1] + 0.6 * velocity + 0.1 * (u[t - 1] - y[t - 1] - 1.5 * force)
    y = add_noise(rng, y, 0.002)
    model = ls.NARX(structure="hidden-state").fit(u, y)
    assert "Hysteresis" in model.summary()
    predicted = model.predict(u, np.where(np.arange(len(y)) == 500, np.nan, y))
    assert np.isnan(predicted[500:]).sum() <= model.model_.max_lag
    assert compute_rms((predicted - y)[520:]) < 0.02 * y.std()
