import numpy as np
import pytest
from scipy.signal import lfilter, max_len_seq

from lagsieve.data.signals import build_record
from lagsieve.diagnostics.feedback import find_ambiguous_inputs, find_feedback_inputs
from tests.systems import generate_random_steps, simulate_pi_loop

ROW_COUNT = 1000
TIME = np.arange(ROW_COUNT)
INPUTS = {
    "steps": lambda rng: generate_random_steps(rng, ROW_COUNT, 6),
    "prbs": lambda rng: np.resize(max_len_seq(6)[0], ROW_COUNT) * 1.0,
    "sine": lambda rng: np.sin(TIME / 7),
    "multisine": lambda rng: sum(np.sin(k * TIME / 80 + 6 * rng.random()) for k in range(30)) / 4,
    "drifting": lambda rng: lfilter([0.3], [1, -0.95], rng.normal(size=ROW_COUNT)),
}
PLANTS = {
    "first order": lambda u, rng: lfilter([0, 0.4], [1, -0.8], u),
    "feedthrough": lambda u, rng: lfilter([-0.4], [1, -0.8], u),
    "integrator": lambda u, rng: 0.1 * np.cumsum(u),
    "static with drift": lambda u, rng: u + 0.03 * np.cumsum(rng.normal(size=ROW_COUNT)),
}


@pytest.mark.parametrize(
    "loop_options",
    [
        {},
        {"step_amplitude": 0},
        {"pole": 1.05, "gains": (1.5, 0.1)},
        {"control_period": 5, "pole": 0.98},
    ],
    ids=["set-point steps", "one set point", "unstable plant", "slow controller"],
)
def test_pi_loop_is_detected(loop_options):
    assert find_feedback_inputs(build_record(*simulate_pi_loop(2000, **loop_options))) == ["u"]


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("signal", INPUTS)
def test_open_loop_is_not_flagged(signal, plant):
    rng = np.random.default_rng(0)
    u = INPUTS[signal](rng)
    y = PLANTS[plant](u, rng)
    for input_noise_std, output_noise_std in [(0, 0), (0, 0.05), (0.1, 0.003)]:
        noise = rng.normal(size=(2, ROW_COUNT))
        assert (
            find_feedback_inputs(
                build_record(u + input_noise_std * noise[0], y + output_noise_std * noise[1])
            )
            == []
        )


def test_detection_is_robust_to_gaps_experiments_and_scaling():
    rng, inputs, outputs = np.random.default_rng(0), [], []
    for seed in range(3):
        u, y = simulate_pi_loop(400, seed=seed)
        y[rng.integers(0, 400, 4)] = np.nan
        inputs.append(np.c_[generate_random_steps(rng, 400, 5), 1e6 - 300 * u, np.ones(400)])
        outputs.append(1e-5 * y + 3)
    assert find_feedback_inputs(build_record(inputs, outputs)) == ["u2"]


def test_short_record_is_not_flagged():
    assert find_feedback_inputs(build_record(*simulate_pi_loop(12))) == []


def simulate_loop(compute_input, set_points, disturbance_std=0.02):
    """Simulate a first-order plant of gain 2, with `compute_input(error, previous_input)`."""
    rng, (u, y) = np.random.default_rng(0), np.zeros((2, ROW_COUNT))
    for t in range(1, ROW_COUNT):
        y[t] = 0.95 * y[t - 1] + 0.1 * u[t - 1] + disturbance_std * rng.normal()
        u[t] = compute_input(set_points[t] - y[t], u[t - 1])
    return u, y


@pytest.mark.parametrize("input_noise_std", [0, 0.03])
@pytest.mark.parametrize("step_amplitude", [0, 0.3])
@pytest.mark.parametrize("law", ["relay", "proportional"])
def test_relay_and_proportional_control_are_detected(law, step_amplitude, input_noise_std):
    laws = {
        "relay": lambda error, previous: float(error > 0) if abs(error) > 0.2 else previous,
        "proportional": lambda error, _: 1.5 * error,
    }
    set_points = 1 + step_amplitude * (-1) ** (TIME // 150)
    u, y = simulate_loop(laws[law], set_points)
    u += input_noise_std * np.random.default_rng(1).normal(size=ROW_COUNT)
    record = build_record(u[50:], y[50:])
    is_ambiguous = law == "proportional" and input_noise_std and not step_amplitude
    assert [*(find_ambiguous_inputs if is_ambiguous else find_feedback_inputs)(record)] == ["u"]


@pytest.mark.parametrize("noise_std", [0, 0.02])
@pytest.mark.parametrize("pole", [0, 0.7, 0.97])
@pytest.mark.parametrize(
    "u",
    [
        TIME % 37 < 15,
        TIME % 20 < 4 + 3 * (TIME // 200),
        np.sin(np.cumsum(np.pi / (10 + 5 * (TIME // 200)))) > 0,
        np.repeat(TIME % 2, np.random.default_rng(0).integers(10, 40, ROW_COUNT))[:ROW_COUNT],
    ],
    ids=["square wave", "pulse-width modulation", "stepped frequency", "random lengths"],
)
def test_open_loop_on_off_input_is_not_flagged(u, pole, noise_std):
    noise = noise_std * np.random.default_rng(0).normal(size=ROW_COUNT)
    record = build_record(1.0 * u, lfilter([1 - pole], [1, -pole], 1.0 * u) + noise)
    assert find_feedback_inputs(record) == list(find_ambiguous_inputs(record)) == []


@pytest.mark.parametrize("signal", INPUTS)
def test_static_plant_with_sensor_noise_keeps_lag_0(signal):
    u = INPUTS[signal](rng := np.random.default_rng(0))
    assert find_feedback_inputs(build_record(u, 2 * u + 0.05 * rng.normal(size=ROW_COUNT))) == []
