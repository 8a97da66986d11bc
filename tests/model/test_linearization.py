import numpy as np
import pytest

from lagsieve.model.term import Shape
from tests.models import (
    MODEL_CASES,
    build_equation,
    build_fixed_estimator,
    build_named_estimator,
    f,
)

BILINEAR_MODEL = build_fixed_estimator(
    "u", "y", build_equation("y", (0.5, f("y", 1)), (0.8, f("u", 2)), (0.3, f("u", 1), f("y", 1)))
)
INTEGRATOR_MODEL = build_fixed_estimator(
    "u",
    "y",
    build_equation(
        "y", (1, f("y", 1)), (0.9, f("y", 1, subtrahend_lag=2)), (0.1, f("u", 1)), (-0.02,)
    ),
)


def test_equilibrium_pole_and_gain_match_analytic_values():
    linearization = BILINEAR_MODEL.linearize(0.5)
    assert linearization.point == pytest.approx({"u": 0.5, "y": 0.4 / 0.35})
    assert linearization.poles == pytest.approx([0.65])
    assert linearization.static_gain.loc["y", "u"] == pytest.approx(0.4 / 0.35**2)
    assert linearization.stable
    assert BILINEAR_MODEL.linearize(y={"y": 0.4 / 0.35}).point == pytest.approx(linearization.point)


@pytest.mark.parametrize(
    "case_name", [case_name for case_name in MODEL_CASES if case_name != "no inputs"]
)
def test_control_system_matches_model_for_small_perturbations(case_name):
    control, estimator = pytest.importorskip("control"), MODEL_CASES[case_name]
    model, levels = estimator.model_, np.full(len(estimator.model_.inputs), -0.4)
    equilibrium_outputs = np.array(
        [estimator.linearize(levels).point[name] for name in model.outputs]
    )
    perturbation = 1e-6 * np.random.default_rng(0).standard_normal((360, len(levels)))
    perturbation[:300] = 0
    simulation = estimator.simulate(levels + perturbation, np.tile(equilibrium_outputs, (10, 1)))
    system = estimator.to_control(levels)
    linear_response = control.forced_response(
        system, inputs=perturbation.T, squeeze=False
    ).outputs.T
    np.testing.assert_allclose(
        (simulation - equilibrium_outputs)[300:], linear_response[300:], atol=1e-9
    )
    assert system.dt == (model.sample_time or True)


def test_integrator_has_unique_equilibrium_input_and_infinite_gain():
    for linearization in (
        INTEGRATOR_MODEL.linearize(),
        INTEGRATOR_MODEL.linearize(y=1.0),
        INTEGRATOR_MODEL.linearize(0.2, 1.0),
    ):
        assert linearization.point["u"] == pytest.approx(0.2)
        assert linearization.poles == pytest.approx([1, 0.9])
        assert linearization.static_gain.loc["y", "u"] == np.inf
        assert not linearization.stable
    with pytest.raises(ValueError, match="no equilibrium was found at u = 1"):
        INTEGRATOR_MODEL.linearize(1.0)


def test_y_selects_stable_or_unstable_equilibrium():
    bistable_model = build_fixed_estimator(
        "u", "y", build_equation("y", (2, f("y", 1, Shape.TANH)), (1, f("u", 1)))
    )
    assert bistable_model.linearize(0, -2).point["y"] == pytest.approx(-1.915008)
    assert bistable_model.linearize(0, 0.1).poles == pytest.approx([2])


def test_default_operating_point_avoids_saturation():
    saturating_model = build_fixed_estimator(
        "u", "y", build_equation("y", (0.9, f("y", 1)), (1, f("u", 1)), (1,), clip_limits=(-3, 3))
    )
    assert saturating_model.linearize().static_gain.loc["y", "u"] == pytest.approx(10)
    assert saturating_model.linearize(0).static_gain.loc["y", "u"] == 0


def test_model_without_inputs_has_poles_but_no_control_system():
    linearization = MODEL_CASES["no inputs"].linearize(y=0.7)
    assert linearization.poles == pytest.approx([2 - 3.9])
    with pytest.raises(ValueError, match="has none"):
        linearization.to_control()


def test_control_system_has_signal_names():
    pytest.importorskip("control")
    system = build_named_estimator(["valve.position", "level"]).to_control()
    assert (system.input_labels, system.output_labels) == (["valve_position"], ["level"])


@pytest.mark.parametrize("u", [[1, 2], np.nan, "high", {"v": 1}])
def test_invalid_operating_point_raises_error(u):
    with pytest.raises(ValueError, match="u must hold one number for each of 'u'"):
        BILINEAR_MODEL.linearize(u)
