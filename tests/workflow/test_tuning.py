"""`tune_pid` against python-control's transfer functions."""

from dataclasses import replace

import control
import numpy as np
import pytest

import lagsieve as ls
from lagsieve.model.equations import UNDETERMINED_GAIN, Caution
from lagsieve.narx import build_estimator
from tests.models import MODEL_CASES, build_equation, build_fixed_estimator, f
from tests.workflow.plants import add_alternative, build_linear_estimator

PLANTS = {
    "first order": ([0, 0, 0, 0.2], [1, -0.9]),
    "no dead time": ([0, 0.2], [1, -0.9]),
    "negative gain": ([0, 0, -0.05], [1, -1.5, 0.56]),
    "integrator": ([0, 0, 0.01], [1, -1.7, 0.7]),
    "inverse response": ([0, -0.1, 0.12], [1, -1.6, 0.63]),
    "resonance": ([0, 0.1], [1, -1.85, 0.98]),
}
FIRST_ORDER = build_linear_estimator(*PLANTS["first order"])
FREQUENCIES = np.geomspace(1e-4, np.pi - 1e-6, 5000)


def build_loop(numerator, denominator, tuning):
    """Return the plant and the controller as discrete transfer functions."""
    length, s = max(len(numerator), len(denominator)), control.tf("s")
    plant = control.tf(*(np.pad(p, (0, length - len(p))) for p in (numerator, denominator)), 1)
    derivative = tuning.td * s / (1 + tuning.tf * s) if tuning.td else 0
    return plant, (tuning.kp * (1 + 1 / (tuning.ti * s) + derivative)).sample(1, "tustin")


@pytest.mark.parametrize(("controller", "target"), [("pi", 1.4), ("pid", 1.8)])
@pytest.mark.parametrize("name", PLANTS)
def test_loop_is_stable_with_requested_sensitivity(name, controller, target):
    tuning = build_linear_estimator(*PLANTS[name]).tune_pid(controller, target)
    loop = control.series(*build_loop(*PLANTS[name], tuning))
    assert np.abs(control.feedback(loop).poles()).max() < 1
    response = loop(np.exp(1j * FREQUENCIES))
    assert 1 / np.abs(1 + response).min() == pytest.approx(tuning.max_sensitivity, rel=0.01)
    assert tuning.max_sensitivity == pytest.approx(target, rel=0.03)
    radii = [
        np.abs(control.feedback(factor * tuning.gain_margin * loop).poles()).max()
        for factor in (0.98, 1.02)
    ]
    assert radii[0] < 1 < radii[1]
    crossover = loop(np.exp(2j * np.pi * tuning.crossover_frequency))
    assert abs(crossover) == pytest.approx(1, rel=0.01)
    assert abs(np.angle(-crossover, deg=True)) == pytest.approx(tuning.phase_margin, abs=0.5)
    assert (tuning.ki, tuning.kd) == pytest.approx((tuning.kp / tuning.ti, tuning.kp * tuning.td))


def test_integral_gain_matches_grid_search_and_rises_with_derivative():
    z = np.exp(1j * FREQUENCIES[::10])
    kp, ki = np.meshgrid(np.linspace(0.3, 1.5, 60), np.linspace(0.05, 0.25, 80))
    loops = (kp[..., None] + ki[..., None] * (z + 1) / (2 * z - 2)) * 0.2 / (z**2 * (z - 0.9))
    expected = ki[np.abs(1 + loops).min(axis=-1) >= 1 / 1.6].max()
    assert FIRST_ORDER.tune_pid().ki == pytest.approx(expected, rel=0.03)
    assert FIRST_ORDER.tune_pid("pid").ki > 1.3 * expected


def test_times_scale_with_sample_time():
    base = FIRST_ORDER.tune_pid("pid")
    tuning = build_linear_estimator(*PLANTS["first order"], sample_time=5.0).tune_pid("pid")
    assert (tuning.kp, tuning.ti, tuning.td) == pytest.approx((base.kp, 5 * base.ti, 5 * base.td))


def test_simulation_matches_linear_closed_loop():
    tuning = FIRST_ORDER.tune_pid("pid", bounds=(-50, 50), setpoint=1.0)
    plant, controller = build_loop(*PLANTS["first order"], tuning)
    _, setpoint_path = build_loop(*PLANTS["first order"], replace(tuning, td=0))
    simulation, load_path = tuning.simulation, control.feedback(plant, controller)
    expected = sum(
        control.forced_response(path, U=simulation[name].to_numpy()).outputs
        for path, name in [(load_path * setpoint_path, "setpoint"), (load_path, "load")]
    )
    np.testing.assert_allclose(simulation.output, expected, atol=1e-6)


def test_saturated_actuator_does_not_wind_up():
    simulation = FIRST_ORDER.tune_pid(bounds=(-1, 1), setpoint=1.8).simulation
    assert simulation.input.max() == 1
    assert simulation.output[simulation.load == 0].max() < 1.05 * 1.8
    with pytest.warns(UserWarning, match="does not settle.*at its limit"):
        FIRST_ORDER.tune_pid(bounds=(-1, 1), setpoint=5)


def test_alternatives_and_coefficient_errors_slow_the_controller():
    longer_delay = build_linear_estimator([0] * 6 + [0.2], [1, -0.9])
    tuning = add_alternative(FIRST_ORDER, longer_delay, 0.4).tune_pid()
    assert tuning.candidates.max_sensitivity["alternative 1"] <= 1.05 * 1.6 + 1e-3
    uncertain = build_estimator(replace(FIRST_ORDER.model_, covariance=np.diag([0, 0.08**2])))
    assert uncertain.tune_pid().ki < 0.95 * FIRST_ORDER.tune_pid().ki


def test_uncertain_sign_is_refused():
    opposite = build_linear_estimator([0, -0.2], [1, -0.9])
    square = build_equation("y", (0.5, f("y", 1)), (1, f("u", 1, power=2)), (0.1, f("u", 1)))
    square_estimator = build_fixed_estimator("u", "y", square)
    for estimator, reason in [
        (add_alternative(FIRST_ORDER, opposite, 0.2), "20% of the weight"),
        (
            build_estimator(replace(FIRST_ORDER.model_, covariance=np.diag([0, 0.04]))),
            "standard error",
        ),
        (
            build_estimator(
                replace(FIRST_ORDER.model_, cautions=(Caution(UNDETERMINED_GAIN, "u", ""),))
            ),
            "does not determine",
        ),
        (MODEL_CASES["no terms"], "no such effect"),
        (square_estimator, "changes within the training range"),
    ]:
        with pytest.raises(ls.InputError, match=f"sign of the gain.*{reason}"):
            estimator.tune_pid()
    with pytest.warns(UserWarning, match="unstable on the candidate 'model at u = 1.8'"):
        assert square_estimator.tune_pid(u=-1).kp < 0
    with pytest.warns(UserWarning, match="unstable on the candidate 'alternative 1'"):
        add_alternative(FIRST_ORDER, opposite, 0.01).tune_pid()


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (FIRST_ORDER, {"controller": "pd"}, "controller must be"),
        (FIRST_ORDER, {"max_sensitivity": 1}, "max_sensitivity must be"),
        (FIRST_ORDER, {"bounds": (1, 2)}, "operating point between the limits"),
        (FIRST_ORDER, {"bounds": "12"}, "two finite numbers"),
        (MODEL_CASES["two outputs"], {}, "input must be one of"),
        (MODEL_CASES["no inputs"], {}, "no inputs"),
        (build_linear_estimator([0, 1], [1, -1.1]), {}, "open-loop unstable"),
        (build_linear_estimator([0, 1], [1, -2, 1]), {}, "two integrators"),
    ],
)
def test_invalid_request_names_its_cause(estimator, options, message):
    with pytest.raises(ls.InputError, match=message):
        estimator.tune_pid(**options)
