"""Test signals, `design_experiment`, and the advice in excitation cautions."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.model.term import Shape
from lagsieve.narx import build_estimator
from tests.models import MODEL_CASES, build_equation, build_fixed_estimator, f
from tests.workflow.plants import add_alternative, build_linear_estimator

PLANT = [0, 0.2], [1, -0.9]
ESTIMATOR = build_estimator(
    replace(build_linear_estimator(*PLANT).model_, covariance=np.diag([1e-4, 1e-3]))
)


def test_prbs_has_two_valued_autocorrelation_and_uncorrelated_inputs():
    u = ls.generate_prbs(127, random_state=3)
    assert {u @ np.roll(u, lag) for lag in range(1, 127)} == {-1}
    table = ls.generate_prbs(3000, {"a": (0, 1), "b": (2, 5)}, hold=3)
    assert set(table.b) == {2, 5}
    assert not (np.flatnonzero(np.diff(table.a)) % 3 - 2).any()
    assert abs(table.a.corr(table.b)) < 0.1


def test_multisine_is_flat_orthogonal_and_of_low_crest_factor():
    table = ls.generate_multisine(1000, {"a": (-1, 1), "b": (0, 4)}, band=(0.01, 0.1))
    assert table.agg(["min", "max"]).to_numpy().tolist() == [[-1, 0], [1, 4]]
    amplitudes = np.abs(np.fft.rfft(table - table.mean(), axis=0))
    assert np.flatnonzero(amplitudes[:, 0] > 1e-6).tolist() == list(range(10, 101, 2))
    assert np.flatnonzero(amplitudes[:, 1] > 1e-6).tolist() == list(range(11, 101, 2))
    np.testing.assert_allclose(amplitudes[10:101:2, 0], amplitudes[10, 0])
    assert 1 / table.a.std() < 2  # random phases give about 2.7


def test_design_gives_lower_prediction_variance_than_prbs():
    def compute_jacobian(u):
        derivative = lfilter([0, 1], PLANT[1], lfilter(*PLANT, u))
        return np.column_stack([derivative, lfilter([0, 1], PLANT[1], u)])

    test_jacobian = compute_jacobian(np.random.default_rng(0).uniform(-1, 1, 100).repeat(30))

    def compute_variance(u):
        jacobian = compute_jacobian(u)
        return np.trace(np.linalg.solve(jacobian.T @ jacobian, test_jacobian.T @ test_jacobian))

    design = ESTIMATOR.design_experiment(300, {"u": (-1, 1)}).u
    assert compute_variance(design) < 0.6 * compute_variance(ls.generate_prbs(300, hold=2))


def test_design_visits_the_levels_at_which_candidates_disagree():
    def build_static_estimator(*products):
        noise = ESTIMATOR.model_.equations[0].noise
        noise = replace(noise, ma_coefficients=(), variance=1.0)
        return build_fixed_estimator("u", "y", build_equation("y", *products, noise=noise))

    linear = build_static_estimator((1, f("u", 1)))
    bump = build_static_estimator(
        (1, f("u", 1)), (3, f("u", 1, Shape.GAUSSIAN, offset=1.0, scale=0.1))
    )
    fractions = [
        estimator.design_experiment(200).u.between(0.9, 1.1).mean()
        for estimator in (linear, add_alternative(linear, bump, 0.5))
    ]
    assert fractions[1] > fractions[0] + 0.02


def test_design_respects_input_output_and_hold_limits():
    design = ESTIMATOR.design_experiment(200, {"u": (-1, 1), "y": (-0.5, 0.5)}, hold=4).u
    assert design.between(-1, 1).all()
    assert np.diff([0, *np.flatnonzero(np.diff(design)) + 1, 200]).min() >= 4
    assert 0.4 < np.abs(lfilter(*PLANT, design)).max() <= 0.5 + 1e-9
    integrator = build_linear_estimator([0, 0.2], [1, -1], sample_time=2.0, time_unit="s")
    design = integrator.design_experiment(200)
    assert (design.index.name, design.index[1]) == ("time (s)", 2)
    assert np.abs(0.2 * design.u.cumsum()[:-1]).max() <= 3 + 1e-9


def test_design_varies_an_unused_input_and_holds_a_fixed_one():
    design = MODEL_CASES["two outputs"].design_experiment(100, {"u1": (0.5, 0.5)})
    assert set(design.u1) == {0.5}
    assert np.ptp(design.unused) > 3


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (lambda: ESTIMATOR.design_experiment(10**9), "limit is"),
        (lambda: ESTIMATOR.design_experiment(50, {"z": (0, 1)}), "names 'z'"),
        (lambda: ESTIMATOR.design_experiment(50, {"u": (1, 0)}), "lower limit first"),
        (lambda: ESTIMATOR.design_experiment(50, {"y": (50, 51)}), "no input was found"),
        (lambda: ls.generate_prbs(10, hold=6), "hold is 6"),
        (lambda: ls.generate_prbs(10, (0, None)), "finite"),
        (lambda: ls.generate_multisine(10, band=(0, 0.01)), "widen it"),
        (lambda: ls.generate_multisine(10, band=(0, 2)), "0 to 0.5"),
    ],
)
def test_invalid_request_names_its_cause(generate, message):
    with pytest.raises(ls.InputError, match=message):
        generate()


def test_excitation_caution_gives_hold_time_and_duration():
    u = pd.Series(np.arange(150) >= 30, pd.Index(np.arange(150.0), name="time (s)"), float)
    y = u * 0 + lfilter(*PLANT, u) + np.random.default_rng(0).normal(0, 0.01, 150)
    for cautions in ls.inspect_record(u, y).cautions, ls.NARX(n_jobs=1).fit(u, y).cautions_:
        (message,) = cautions.message[cautions.kind == "excitation"]
        hold_time = re.search(r"hold time of about (\d+) s, and a duration of at least", message)[1]
        assert int(hold_time) == pytest.approx(3 * 9.5, rel=0.15)
