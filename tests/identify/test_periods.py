import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.cli.constraint_parser import parse_periods
from lagsieve.data.signals import build_record
from lagsieve.diagnostics.assessment import assess_model
from lagsieve.identify.preprocessing.periods import unwrap_training_record

TIME = np.arange(1000)


def simulate_servo(seed, start=350.0):
    """Return the unwrapped command and angle, in degrees."""
    rng = np.random.default_rng(seed)
    command = start + rng.normal(0, 40, 40).cumsum().repeat(25)
    angle = command[0] + lfilter([0, 0.2], [1, -0.8], command - command[0])
    return command, angle + 0.3 * rng.normal(size=len(TIME))


def compute_circular_error(values, expected):
    return np.nanmax(np.abs((values - expected + 180) % 360 - 180))


def detect_periods(u, y, specification=None):
    periods = unwrap_training_record(build_record(u, y), specification).periods
    return {name: period[:2] for name, period in periods.items()}


@pytest.fixture(scope="module")
def servo():
    command, angle = simulate_servo(0)
    return ls.NARX(n_jobs=1).fit(command % 360, angle % 360)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("low", "high"), [(0, 360), (-180, 180), (0, 2 * np.pi), (-np.pi, np.pi)])
def test_wrap_is_detected(low, high, seed):
    command, angle = simulate_servo(seed)
    command, angle = (x - command.mean() for x in (command, angle))
    u, y = (low + x * (high - low) / 360 % (high - low) for x in (command, angle))
    y[[100, 101, 500]] = np.nan, np.nan, -9999
    assert detect_periods(u, y) == {"u": (low, high), "y": (low, high)}
    assert detect_periods(np.gradient(angle), y) == {"y": (low, high)}
    assert detect_periods(u, 0.01 * angle) == {"u": (low, high)}
    assert detect_periods(u, y, False) == detect_periods(u, y, {"u": None, "y": None}) == {}


@pytest.mark.parametrize("noise_fraction", [0, 0.003])
@pytest.mark.parametrize("pole", [0, 0.3, 0.9])
@pytest.mark.parametrize(
    "u",
    [
        360.0 * (TIME % 50 < 25),
        3.0 * (-1) ** (TIME // 30),
        TIME * 3.6 % 360,
        TIME * 0.06 % 6,
        np.random.default_rng(0).uniform(0, 100, 50).repeat(20),
        np.random.default_rng(0).uniform(-3, 3, 1000),
    ],
    ids=["square wave", "relay", "sawtooth", "small sawtooth", "percentage", "white noise"],
)
def test_ordinary_plant_has_no_period(u, pole, noise_fraction):
    noise = noise_fraction * np.ptp(u) * np.random.default_rng(1).normal(size=len(u))
    assert detect_periods(u, lfilter([0, 1 - pole], [1, -pole], u) + noise) == {}


def test_experiments_keep_the_angle_on_the_branch_of_its_command():
    commands, angles = zip(*(simulate_servo(seed, 100 * seed) for seed in range(4)), strict=True)
    angles[1][0] = commands[1][0] - 170
    angles[1][1] = commands[1][0] - 80
    record = build_record([u % 360 for u in commands], [y % 360 for y in angles])
    unwrapped = unwrap_training_record(record, {"u": 360, "y": 360})
    expected = np.concatenate(angles) - np.concatenate(commands)
    np.testing.assert_allclose(unwrapped["y"] - unwrapped["u"], expected, atol=1e-9)


@pytest.mark.parametrize("periods", [360, {"x": 360}, {"y": 0}, {"y": "360"}, {"y": (1, None)}])
def test_invalid_periods_are_rejected(periods):
    with pytest.raises(ls.InputError, match="periods"):
        ls.NARX(periods=periods).fit(*simulate_servo(0))


def test_period_option_is_parsed():
    assert parse_periods(["a=360", "b=1:25", "c=none"]) == {"a": 360, "b": (1, 25), "c": None}
    assert parse_periods(["none"]) is False
    assert parse_periods(None) is None


def test_fit_has_the_dynamics_of_the_plant(servo):
    estimate = servo.dynamics()[["gain", "time_constant"]].to_numpy()[0]
    np.testing.assert_allclose(estimate, [1, 4.48], rtol=0.03)
    assert "y wraps to [0, 360)" in servo.summary()


@pytest.mark.filterwarnings("ignore:.*extrapolating")
def test_results_are_wrapped(servo, tmp_path):
    u, y = (x % 360 for x in simulate_servo(1))
    servo.save(tmp_path / "model.json")
    loaded = ls.load(tmp_path / "model.json")
    for model in (servo, loaded, servo.linear_, servo.refit(u, y)):
        for values in (
            model.simulate(u, y[:10]),
            model.predict(u, y, 3),
            model.forecast(u, y[:500]),
            *model.band(u, y[:10]),
            *model.predict_band(u, y),
        ):
            assert 0 <= np.nanmin(values) <= np.nanmax(values) < 360
            assert compute_circular_error(values[10:], y[10 - len(values) :]) < 4
        assert model.score(u, y) > 0.999
        assert assess_model(model.model_, build_record(u, y)).outputs["y"].free_run.rmse < 0.5
    assert servo.pick(servo.front_.n_terms.iloc[-1]).model_.periods == servo.model_.periods


def test_partial_fit_continues_the_branch():
    rng = np.random.default_rng(0)
    rate = rng.uniform(0, 8, 100).repeat(10)
    heading = np.cumsum(np.r_[0, rate[:-1]] + 0.05 * rng.normal(size=1000)) % 360
    model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(rate[:400], heading[:400])
    for start in range(400, 1000, 20):
        model.partial_fit(rate[start : start + 20], heading[start : start + 20])
    assert model.cautions_.empty
    assert compute_circular_error(model.predict(rate, heading), heading) < 0.5


def test_export_takes_unwrapped_signals_and_says_so(servo):
    u, y = (x % 360 for x in simulate_servo(0))
    exec(source := servo.export("python"), plant := {})
    assert "unwrapped" in source
    assert "unwrapped" in servo.export("c")
    values = plant["simulate"](np.unwrap(u, period=360), np.unwrap(y[:10], period=360))
    assert compute_circular_error(np.array(values), servo.simulate(u, y[:10])) < 1e-6
