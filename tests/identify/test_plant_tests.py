"""Gains, time constants and intervals of `NARX()` on ordinary plant tests with a known answer."""

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")


def simulate_lag(u, gain=2.0, time_constant=10.0, dead_time=0):
    pole = np.exp(-1 / time_constant)
    return lfilter(np.r_[np.zeros(dead_time + 1), gain * (1 - pole)], [1, -pole], u)


def generate_steps(rng, row_count=600, hold=20, levels=(-1, 1)):
    return rng.uniform(*levels, row_count // hold).repeat(hold)


def fit_dynamics(u, y, **options):
    model = ls.NARX(n_jobs=1, **options).fit(u, y)
    return model, model.dynamics(level=0.99).iloc[0]


def compute_rmse(model, u, y):
    return ls.rmse(y[20:], np.asarray(model.simulate(u, y[: max(20, model.warmup_)]))[20:])


@pytest.mark.parametrize(("step_row", "row_count"), [(5, 400), (5, 150), (40, 400)])
def test_single_step_gives_gain_time_constant_and_dead_time(step_row, row_count):
    u = 1.0 * (np.arange(row_count) >= step_row)
    noise = 0.02 * np.random.default_rng(0).normal(size=row_count)
    _, dynamics = fit_dynamics(u, 20 + simulate_lag(u, 2, 60, 15) + noise)
    assert dynamics.low < 2 < dynamics.high
    assert dynamics.gain == pytest.approx(2, rel=0.05)
    assert dynamics.time_constant == pytest.approx(60, rel=0.1)
    assert dynamics.dead_time == pytest.approx(15, abs=2)


def test_step_far_from_settling_gets_wide_interval():
    u = 1.0 * (np.arange(100) >= 10)
    noises = 0.01 * np.random.default_rng(0).normal(size=(10, 100))
    results = [fit_dynamics(u, simulate_lag(u, 2, 1000) + noise)[1] for noise in noises]
    assert sum(np.isinf(row.gain) or row.low < 2 < row.high for row in results) >= 8


def simulate_heater_board(rng, row_count=300):
    """Return two heaters and the first temperature, which starts cold with its heater on."""
    first = np.resize(np.repeat([90.0, 25.0], 20), row_count) + generate_steps(rng, row_count) * 10
    second = generate_steps(rng, row_count, 50, (0, 80))
    heat = simulate_lag(first, 0.6, 50) + simulate_lag(second, 0.1, 80)
    return np.c_[first, second], 21 + simulate_lag(heat, 1, 6) + 0.05 * rng.normal(size=row_count)


def test_warm_up_under_periodic_input_gives_positive_gain():
    _, dynamics = fit_dynamics(
        *simulate_heater_board(np.random.default_rng(0)), structure="process"
    )
    assert dynamics.gain == pytest.approx(0.6, rel=0.1)


def test_true_gain_constraints_do_not_increase_test_error():
    training, test = (simulate_heater_board(np.random.default_rng(seed)) for seed in (0, 1))
    free_model, _ = fit_dynamics(*training)
    model, _ = fit_dynamics(*training, gains={"u1": (0, None), "u2": (0, None)})
    assert "constraint" not in set(model.cautions_.kind)
    assert compute_rmse(model, *test) < 1.05 * compute_rmse(free_model, *test)


def test_unused_input_gets_interval_around_zero():
    rng = np.random.default_rng(0)
    u = np.c_[generate_steps(rng), generate_steps(rng, hold=30)]
    model, _ = fit_dynamics(u, simulate_lag(u[:, 0]) + 0.1 * rng.normal(size=600))
    unused = model.dynamics().iloc[1]
    assert unused.gain == 0
    assert 1e-3 < unused.high - unused.low < 0.3


def test_thermostat_gives_plant_gain_with_feedback_caution():
    rng, u, y = np.random.default_rng(1), np.zeros(1000), np.full(1000, 20.0)
    for t in range(1, 1000):
        y[t] = y[t - 1] + 0.02 * (10 + 20 * u[t - 1] - y[t - 1]) + 0.03 * rng.normal()
        u[t] = 1 if y[t] < 19.5 else 0 if y[t] > 20.5 else u[t - 1]
    model, dynamics = fit_dynamics(u, y)
    assert "feedback" in set(model.cautions_.kind)
    assert dynamics.low < 20 < dynamics.high
    assert dynamics.gain == pytest.approx(20, rel=0.2)


def test_proportional_control_at_one_set_point_gets_unbounded_interval(tmp_path):
    y = lfilter([1], [1, -(0.9 - 0.2 * 1.5)], np.random.default_rng(0).normal(size=600))
    model, _ = fit_dynamics(40 - 1.5 * y, 20 + y)
    model.save(tmp_path / "model.json")
    dynamics = ls.load(tmp_path / "model.json").dynamics().iloc[0]
    assert {"feedback", "undetermined-gain"} <= set(model.cautions_.kind)
    assert (dynamics.low, dynamics.high) == (-np.inf, np.inf)


@pytest.mark.parametrize("levels", ["uniform", "binary"])
def test_noisy_input_gives_linear_model_with_gain_in_interval(levels):
    rng = np.random.default_rng(0)
    u = generate_steps(rng, hold=10)
    u = np.sign(u) if levels == "binary" else u
    y = simulate_lag(u, time_constant=5) + 0.05 * rng.normal(size=600)
    model, dynamics = fit_dynamics(u + 0.15 * rng.normal(size=600), y)
    assert model.model_.is_linear
    assert dynamics.low < 2 < dynamics.high


def test_rarely_measured_output_gets_physical_poles():
    rng = np.random.default_rng(0)
    u = np.c_[generate_steps(rng, 1200), rng.normal(size=1200)]
    y = simulate_lag(u[:, 0], time_constant=30) + lfilter([0.3], [1, 0.9], u[:, 1])
    model, _ = fit_dynamics(u, np.where(np.arange(1200) % 20, np.nan, y), structure="process")
    poles = model.linearize().poles
    assert not ((poles.real < -1e-6) & (poles.imag == 0)).any()


def test_three_resonances_are_all_found():
    rng, angles = np.random.default_rng(0), np.array([0.4, 0.7, 1.1])
    u = rng.normal(size=800)
    y = sum(lfilter([0, 0.1], [1, -1.94 * np.cos(angle), 0.97**2], u) for angle in angles)
    model, _ = fit_dynamics(u, y + 0.1 * rng.normal(size=800))
    poles = model.linearize().poles
    resonances = np.sort(np.angle(poles[(abs(poles) > 0.95) & (poles.imag > 0)]))
    np.testing.assert_allclose(resonances, angles, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_underdamped_plant_gets_no_feedthrough_or_inverse_response(seed):
    rng = np.random.default_rng(seed)
    u = generate_steps(rng, hold=25)
    y = lfilter([0, 0.05, 0.04], [1, -1.7, 0.79], u) + 0.03 * rng.normal(size=600)
    response = fit_dynamics(u, y)[0].step_response(5).response.to_numpy()
    assert response[0] == 0
    assert response.min() >= 0


@pytest.mark.parametrize("stride", [1, 4])
def test_axis_is_integrator_at_every_sample_time(stride):
    force = lfilter([0.1], [1, -0.98], np.random.default_rng(0).normal(size=2400))
    position, velocity = np.zeros(2400), 0.0
    for t in range(1, 2400):
        velocity += 0.05 * (force[t - 1] - velocity - 0.2 * np.sign(velocity))
        position[t] = position[t - 1] + 0.05 * velocity
    u, y = force[::stride], position[::stride].round(4)
    model, dynamics = fit_dynamics(u, y)
    assert np.isinf(dynamics.gain)
    assert compute_rmse(model, u, y) < 3 * model.fit_result_.held_out_range.max()


def simulate_weather_driven_building(rng, row_count):
    """Return a record that no family contains, with a slow unmeasured disturbance."""
    outside, power = lfilter([0.1], [1, -0.98], rng.normal(size=(2, row_count)))
    indoor = simulate_lag(outside + np.tanh(3 * power), 3, 30) + simulate_lag(power, 1, 4)
    disturbance = lfilter([0.02], [1, -0.99], rng.standard_t(3, row_count))
    return np.c_[outside, power], (21 + indoor + disturbance).round(2)


@pytest.fixture(scope="module")
def building():
    u, y = simulate_weather_driven_building(np.random.default_rng(0), 400)
    return u, y, fit_dynamics(u, y)[0]


@pytest.mark.parametrize(("scale", "offset"), [(1.8, 32.0), (1.0, 273.15)])
def test_temperature_unit_does_not_change_model(building, scale, offset):
    u, y, model = building
    converted_model, _ = fit_dynamics(u, scale * y + offset)
    simulated = (converted_model.simulate(u, scale * y[:20] + offset) - offset) / scale
    assert converted_model.model_.n_terms == model.model_.n_terms
    np.testing.assert_allclose(simulated, model.simulate(u, y[:20]), atol=0.02)


def test_model_is_not_both_larger_and_worse_than_linear_baseline(building):
    u, y, model = building
    is_larger = model.model_.n_terms > model.linear_.model_.n_terms
    assert not is_larger or compute_rmse(model, u, y) <= compute_rmse(model.linear_, u, y)


def test_default_prediction_is_no_worse_than_autoregression():
    rng = np.random.default_rng(0)
    y = lfilter([1], [1, -1.7, 0.705], rng.standard_t(4, 1500))
    u = np.c_[np.roll(y, 30) + y.std() * rng.normal(size=1500), rng.normal(size=1500)]
    model, _ = fit_dynamics(u, y)
    autoregression_errors = lfilter([1, -1.7, 0.705], [1], y)
    assert ls.rmse(y[60:], model.predict(u, y)[60:]) < 1.1 * autoregression_errors[60:].std()


def test_few_operating_points_give_no_nonlinearity_that_extrapolates_badly():
    rng = np.random.default_rng(0)
    u = np.c_[np.repeat([0.0, 1.0, 0.3, 2.5, -1.0, 2.0], 80), generate_steps(rng, 480, 40)]
    y = simulate_lag(u @ [1, 0.3], 2, 25) + lfilter([0.004], [1, -0.97], rng.standard_t(3, 480))
    model, _ = fit_dynamics(u[:240], y[:240])
    assert compute_rmse(model, u, y) < 0.1 * y.std()
