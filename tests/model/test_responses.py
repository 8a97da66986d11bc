from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.signal import lfilter
from scipy.stats import norm

import lagsieve as ls
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS
from tests.models import (
    MODEL_CASES,
    SPECIAL_NAMES,
    build_equation,
    build_fixed_estimator,
    build_named_estimator,
    f,
)

B, A = [0, 0, 0, 0.2, 0.1], [1, -1.4, 0.6]
UNDERDAMPED_MODEL = build_fixed_estimator(
    "u",
    "y",
    build_equation("y", (1.4, f("y", 1)), (-0.6, f("y", 2)), (0.2, f("u", 3)), (0.1, f("u", 4))),
    sample_time=0.5,
)
INTEGRATOR_MODEL = build_fixed_estimator(
    "u", "y", build_equation("y", (1, f("y", 1)), (-0.1, f("u", 4)))
)


def build_first_order_model(time_constant, delay, gain=3.0, **options):
    pole = np.exp(-1 / time_constant)
    output_equation = build_equation("y", (pole, f("y", 1)), (gain * (1 - pole), f("u", delay + 1)))
    return build_fixed_estimator("u", "y", output_equation, **options)


@pytest.mark.parametrize("time_constant", [0.4, 7.3, 2000])
@pytest.mark.parametrize("delay", [0, 12])
def test_first_order_parameters_are_exact(time_constant, delay):
    (row,) = (
        build_first_order_model(time_constant, delay, -3.0, sample_time=0.1).dynamics().itertuples()
    )
    actual = row.gain, row.time_constant, row.dead_time
    assert actual == pytest.approx((-3, 0.1 * time_constant, 0.1 * delay), abs=1e-7)


def test_dynamics_has_row_per_output_input_pair():
    table = MODEL_CASES["two outputs"].dynamics({"u1": 0.1, "u2": 0.5, "unused": 0})
    assert list(table) == ["output", "input", "gain", "low", "high", "time_constant", "dead_time"]
    assert list(table.output + " " + table.input)[2:4] == ["y1 unused", "y2 u1"]
    np.testing.assert_allclose(table.gain, np.array([1, 0.5, 0, -0.2, 1, 0]) / 1.1)
    assert table.time_constant.isna().tolist() == [False, False, True] * 2


def test_dynamics_of_integrating_static_and_unstable_plants():
    def get_dynamics(estimator):
        return estimator.dynamics().loc[0, ["gain", "time_constant", "dead_time"]].tolist()

    assert get_dynamics(INTEGRATOR_MODEL) == pytest.approx([-np.inf, np.inf, 3])
    assert get_dynamics(build_fixed_estimator("u", "y", build_equation("y", (2, f("u", 0))))) == [
        2,
        0,
        0,
    ]
    assert np.isnan(get_dynamics(build_first_order_model(-20, 0))[1:]).all()  # unstable
    assert np.isnan(
        get_dynamics(
            build_fixed_estimator("u", "y", build_equation("y", (1, f("u", 1, subtrahend_lag=2))))
        )[1:]
    ).all()


@pytest.mark.parametrize("family", ["narx", "process", "state space", "network", "blocks"])
def test_gain_interval_matches_delta_method(family):
    model = FAMILY_MODELS[family].model_
    covariance_factor = 1e-5 * np.random.default_rng(0).normal(size=(model.n_terms,) * 2)
    estimator = build_estimator(replace(model, covariance=covariance_factor @ covariance_factor.T))
    u = [0.2] * len(model.inputs)

    def compute_gains(perturbation):
        perturbed_model = build_estimator(
            model.replace_coefficients(model.coefficients + perturbation)
        )
        return perturbed_model.linearize(u).static_gain.to_numpy().ravel()

    derivatives = [
        (compute_gains(direction) - compute_gains(-direction)) / 2
        for direction in covariance_factor.T
    ]
    table = estimator.dynamics(u, level=0.8)
    half_width = norm.ppf(0.9) * np.linalg.norm(derivatives, axis=0)
    np.testing.assert_allclose(table.high - table.gain, half_width, rtol=1e-3)
    np.testing.assert_allclose(table.gain - table.low, half_width, rtol=1e-3)


@pytest.mark.parametrize(("pole_std", "expected"), [(0.03, 1 / (0.1 - 0.03)), (0.2, np.inf)])
def test_uncertain_slow_pole_extends_interval_away_from_zero(pole_std, expected):
    model = ls.NARX(1, 1, ls.Terms(["y[t-1]", "u[t-1]"]), ls.Forward(n_terms=2))
    u = np.random.default_rng(0).normal(size=100)
    model = model.fit(u, lfilter([0, 1], [1, -0.9], u)).model_
    estimator = build_estimator(replace(model, covariance=np.diag([pole_std**2, 0.0])))
    assert estimator.dynamics(level=norm.cdf(1) - norm.cdf(-1)).high[0] == pytest.approx(
        expected, rel=1e-3
    )


def test_step_and_frequency_responses_agree_with_scipy():
    step_table = UNDERDAMPED_MODEL.step_response()
    np.testing.assert_allclose(step_table.response, signal.lfilter(B, A, np.ones(len(step_table))))
    np.testing.assert_allclose(step_table.time, 0.5 * np.arange(len(step_table)))
    assert step_table.response.iloc[-1] == pytest.approx(1.5, rel=0.01)
    assert len(step_table) < 40

    bode = UNDERDAMPED_MODEL.frequency_response()
    _, expected = signal.freqz(B, A, bode.frequency.to_numpy(), fs=2)
    np.testing.assert_allclose(bode.magnitude, np.abs(expected))
    np.testing.assert_allclose(bode.phase, np.degrees(np.unwrap(np.angle(expected))))


def test_phase_is_unwrapped_for_long_dead_time():
    bode = build_first_order_model(5, 300).frequency_response(frequencies=[0.001, 0.5])
    assert bode.phase.iloc[1] == pytest.approx(-180 * 301)


@pytest.mark.parametrize("family", ["narx", "network", "average"])
def test_step_response_matches_small_step_simulation(family):
    estimator, u = FAMILY_MODELS[family], np.repeat([0.3, 0.3 + 1e-6], [400, 30])
    simulation = estimator.simulate(u, np.zeros(5))
    assert simulation[399] == pytest.approx(estimator.steady_state(0.3))
    actual = estimator.step_response(0.3, n_samples=30).response
    np.testing.assert_allclose(actual, (simulation[400:] - simulation[399]) / 1e-6, atol=1e-5)


def test_interval_spans_alternative_models():
    alternatives = (
        build_first_order_model(5, 0, 2.0).model_,
        build_first_order_model(5, 0, 4.0).model_,
    )
    estimator = build_estimator(
        replace(build_first_order_model(5, 0).model_, alternatives=alternatives)
    )
    assert estimator.dynamics().loc[0, ["low", "high"]].tolist() == pytest.approx([2, 4])
    for table, column in (
        (estimator.step_response(), "response"),
        (estimator.frequency_response(), "magnitude"),
    ):
        np.testing.assert_allclose(table[["low", "high"]], np.outer(table[column], [2 / 3, 4 / 3]))


def test_steady_state_preserves_container_type():
    u = np.array([-0.5, 0.0, 0.5])
    expected = (0.1 + 0.8 * u) / (0.4 - 0.2 * u)
    np.testing.assert_allclose(FAMILY_MODELS["narx"].steady_state(list(u)), expected)
    actual = FAMILY_MODELS["narx"].steady_state(pd.Series(u, list("abc")))
    assert actual.to_dict() == pytest.approx(dict(zip("abc", expected, strict=True)))
    assert FAMILY_MODELS["process"].steady_state({"u2": 1, "u1": 0}) == pytest.approx(-0.2)
    assert FAMILY_MODELS["process"].steady_state([[0, 1], [1, 0]]) == pytest.approx([-0.2, 2.5])
    assert list(FAMILY_MODELS["state space"].steady_state(1).index) == ["y1", "y2"]
    assert np.isnan(INTEGRATOR_MODEL.steady_state(1.0))


def test_modes_have_time_constants_and_frequencies():
    pole = np.exp(0.5 * 2 * np.pi * 0.2 * (-0.1 + 1j * np.sqrt(0.99)))
    output_equation = build_equation(
        "y", (2 * pole.real, f("y", 1)), (-(abs(pole) ** 2), f("y", 2)), (1, f("u", 1))
    )
    (mode,) = (
        build_fixed_estimator("u", "y", output_equation, sample_time=0.5)
        .linearize()
        .modes.itertuples()
    )
    assert (mode.frequency, mode.damping) == pytest.approx((0.2, 0.1))
    assert build_first_order_model(7, 2).linearize().modes.time_constant.tolist() == pytest.approx(
        [7]
    )
    assert INTEGRATOR_MODEL.linearize().modes.time_constant.tolist() == [np.inf]


def test_invalid_arguments_raise_errors():
    with pytest.raises(ValueError, match="no inputs"):
        MODEL_CASES["no inputs"].dynamics()
    with pytest.raises(ValueError, match="up to 1,"):
        UNDERDAMPED_MODEL.frequency_response(frequencies=[2])
    with pytest.raises(ValueError, match="n_samples"):
        UNDERDAMPED_MODEL.step_response(n_samples=0)
    with pytest.raises(ValueError, match="one number for each"):
        FAMILY_MODELS["process"].steady_state(1.0)


def test_summary_begins_with_dynamics_table():
    lines = FAMILY_MODELS["process"].summary().splitlines()
    assert lines[4].split() == ["u1", "y", "2", "-", "19", "min", "16", "min"]
    assert "integrator" in INTEGRATOR_MODEL.summary()
    assert "unstable" in build_first_order_model(-20, 0).summary()


def test_plots_show_response_values():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    estimator = FAMILY_MODELS["process"]
    step_table = estimator.step_response()
    for ax, name in zip(ls.plots.step_response(estimator)[0], ["u1", "u2"], strict=True):
        np.testing.assert_allclose(
            ax.lines[-1].get_ydata(), step_table.response[step_table.input == name]
        )
    curve = ls.plots.steady_state(estimator, input="u1").lines[0]
    np.testing.assert_allclose(curve.get_ydata(), 0.5 + 2 * curve.get_xdata())
    assert ls.plots.frequency_response(FAMILY_MODELS["state space"]).shape == (4, 1)
    ls.plots.step_response(build_named_estimator([*SPECIAL_NAMES[15:19], "y"]))[
        0, 0
    ].figure.canvas.draw()
    pyplot.close("all")
