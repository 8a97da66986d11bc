import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks import plants
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")


def generate_noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def compute_relative_error(estimator, u, y):
    return ls.rmse(y[50:], estimator.simulate(u, y[:50])[50:]) / y.std()


@pytest.fixture(scope="module")
def saturated_fit():
    train, _ = plants.generate_records("saturation", 5)
    u, y = train[0], np.clip(train[1], -0.5, 0.5)
    return ls.NARX(structure="narx").fit(u, y), u, y


@pytest.mark.parametrize("noise_std", [0.05, 0])
def test_sparse_polynomial_is_recovered(noise_std):
    estimator = ls.NARX().fit(*simulate_bilinear_system(noise_std=noise_std))
    assert estimator.terms_.set_index("term").coefficient.to_dict() == pytest.approx(
        BILINEAR_COEFFICIENTS, abs=0.02
    )
    assert estimator.front_.query("chosen").n_terms.item() == 3


def test_model_is_invariant_to_scale_and_offset():
    u, y = simulate_bilinear_system()
    original_estimator, scaled_estimator = (
        ls.NARX().fit(u, y),
        ls.NARX().fit(1e-4 * u + 2, 50 * y + 1e5),
    )
    assert scaled_estimator.model_.variables == original_estimator.model_.variables
    simulated = (scaled_estimator.simulate(1e-4 * u + 2, 50 * y[:2] + 1e5) - 1e5) / 50
    np.testing.assert_allclose(simulated, original_estimator.simulate(u, y[:2]), atol=1e-6)


def test_long_dead_time_is_identified():
    u = generate_noise(800)
    y = lfilter([0] * 40 + [0.5], [1, -0.7], u) + lfilter(
        [1], [1, -0.7], 0.05 * generate_noise(800, 1)
    )
    estimator = ls.NARX().fit(u, y)
    assert set(estimator.terms_.term) == {"y[t-1]", "u[t-40]"}
    assert estimator.dynamics().dead_time.item() == pytest.approx(39, abs=1)


def test_open_loop_feedthrough_is_identified_without_caution():
    u = generate_noise(400)
    estimator = ls.NARX().fit(u, lfilter([1], [1, -0.5], u + 0.05 * generate_noise(400, 1)))
    assert set(estimator.terms_.term) == {"y[t-1]", "u[t]"}
    assert estimator.cautions_.empty


def test_integrator_with_friction_is_identified():
    train, test = plants.generate_records("friction", 5)
    estimator = ls.NARX(structure="narx").fit(*train)
    assert compute_relative_error(estimator, *test) < 0.03
    assert {"Integrator", "Friction"} <= {note.split(":")[0] for note in estimator.model_.notes}


def test_saturation_is_identified(saturated_fit):
    estimator, u, y = saturated_fit
    assert estimator.model_.get_equation("y").clip_limits == (-0.5, 0.5)
    assert "Saturation" in estimator.summary()
    assert estimator.score(u, y) > 0.98


def test_pick_returns_model_from_pareto_front(saturated_fit):
    estimator, u, y = saturated_fit
    front, original_terms = estimator.front_, estimator.terms_
    assert front.query("not chosen").validation_rmse.is_monotonic_decreasing
    smallest_estimator = estimator.pick(front.n_terms[0])
    assert len(smallest_estimator.terms_) == front.n_terms[0] < len(original_terms)
    assert smallest_estimator.score(u, y) < estimator.score(u, y)
    pd.testing.assert_frame_equal(estimator.terms_, original_terms)
    with pytest.raises(ValueError, match="no model of 99 terms"):
        estimator.pick(99)


def test_model_does_not_depend_on_n_jobs():
    train, _ = plants.generate_records("oversampled", 5)
    serial_model, parallel_model = (ls.NARX(n_jobs=n_jobs).fit(*train).model_ for n_jobs in (1, 3))
    assert serial_model.equations == parallel_model.equations


@pytest.mark.parametrize("plant", ["oversampled", "offsets", "pendulum"])
def test_simulation_error_is_far_below_linear_baseline(plant):
    train, test = plants.generate_records(plant, 5)
    linear_error = compute_relative_error(ls.NARX(basis=ls.Polynomial(1)).fit(*train), *test)
    assert compute_relative_error(ls.NARX(structure="narx").fit(*train), *test) < linear_error / 3


def test_specified_parameters_restrict_search():
    train, _ = plants.generate_records("pendulum", 5)
    fixed_lags_model = ls.NARX(y_lags=[1, 3], u_lags=[2]).fit(*train).model_
    assert set(map(str, fixed_lags_model.variables)) <= {"y[t-1]", "y[t-3]", "u[t-2]"}
    fixed_basis_model = ls.NARX(basis=ls.Polynomial(2), center=False).fit(*train).model_
    factors = [factor for term in fixed_basis_model.equations[0].terms for factor in term.factors]
    assert max(term.degree for term in fixed_basis_model.equations[0].terms) <= 2
    assert {(factor.shape, factor.offset, factor.subtrahend) for factor in factors} == {
        ("linear", 0, None)
    }
    assert len(ls.NARX(search=ls.Forward(n_terms=5)).fit(*train).terms_) == 5
    assert len(ls.NARX(search=ls.Forward(n_terms=5), refine=False).fit(*train).terms_) == 5
    assert (
        not ls.NARX(refine=False)
        .fit(*train)
        .model_.equations[0]
        .noise.estimation_options.is_simulation_error
    )
    assert (
        ls.NARX(refine=True)
        .fit(*simulate_bilinear_system())
        .model_.equations[0]
        .noise.estimation_options.is_simulation_error
    )


def test_coupled_outputs_are_identified():
    u, y = generate_noise(500), 0.02 * generate_noise((500, 2), 1)
    for t in range(2, 500):
        y[t] += 0.5 * y[t - 1, 1] + u[t - 1], -0.4 * y[t - 2, 0] + u[t - 1] ** 2
    terms = ls.NARX().fit(u, y).terms_.groupby("signal").term.agg(set).to_dict()
    assert terms == {"y1": {"y2[t-1]", "u[t-1]"}, "y2": {"y1[t-2]", "u[t-1]^2"}}


def test_chaotic_time_series_is_identified():
    y = [0.3]
    for innovation in 1e-3 * generate_noise(400):
        y.append(3.8 * y[-1] * (1 - y[-1]) + innovation)
    assert set(ls.NARX().fit(None, y).terms_.term) == {"y[t-1]", "y[t-1]^2"}


def test_unstable_plant_is_identified_with_caution():
    u, y = generate_noise(600), np.zeros(600)
    for t in range(599):  # an unstable plant, stabilized by feedback
        u[t] -= 1.2 * y[t]
        y[t + 1] = 1.5 * y[t] + u[t] + 0.01 * generate_noise(1, t)[0]
    estimator = ls.NARX().fit(u, y)
    assert estimator.linearize().poles == pytest.approx([1.5], abs=0.01)
    assert set(estimator.cautions_.kind) == {"feedback", "unstable"}


EDGE_CASES = {
    "pure noise": lambda u, y: (u, generate_noise(500, 3)),
    "constant output": lambda u, y: (u, np.full(500, 7.0)),
    "zero output": lambda u, y: (u, 0 * y),
    "constant input": lambda u, y: (np.ones(500), y),
    "constant and duplicate inputs": lambda u, y: (np.column_stack([u, u, 0 * u]), y),
    "binary signals": lambda u, y: (np.sign(u), np.sign(y)),
    "12 rows": lambda u, y: (u[:12], y[:12]),
    "30 rows": lambda u, y: (u[:30], y[:30]),
    "single step": lambda u, y: (step := np.arange(200) > 50, lfilter([0, 0.1], [1, -0.9], step)),
    "10% missing": lambda u, y: (
        np.where(generate_noise(500) > 1.6, np.nan, u),
        np.where(generate_noise(500, 1) > 1.6, np.nan, y),
    ),
    "short experiments": lambda u, y: (np.split(u, 50), np.split(y, 50)),
    "a one-sample experiment": lambda u, y: ([u[:1], u[1:]], [y[:1], y[1:]]),
    "tiny values": lambda u, y: (1e-20 * u, 1e-20 * y),
    "huge values": lambda u, y: (1e20 * u, 1e20 * y),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_model_is_no_worse_than_output_mean(name):
    u, y = EDGE_CASES[name](*simulate_bilinear_system())
    estimator = ls.NARX().fit(u, y)
    assert np.isfinite(estimator.terms_.coefficient).all()
    assert not (estimator.terms_.std_error <= 0).any()
    assert estimator.score(u, y) > -0.05
    assert estimator.summary()


def test_long_record_is_searched_on_excited_segment():
    u = np.zeros(120_000)
    u[70_000:72_000] = generate_noise(2000)
    y = lfilter([0, 1], [1, -0.5], u + 1e-3 * generate_noise(120_000, 1))
    assert set(ls.NARX().fit(u, y).terms_.term) == {"y[t-1]", "u[t-1]"}


def test_delayed_path_is_identified_with_direct_path():
    u = generate_noise(800)
    y = lfilter(
        [1], [1, -0.5], lfilter([0, 1, *[0] * 28, 0.5], [1], u) + 0.05 * generate_noise(800, 1)
    )
    assert set(ls.NARX().fit(u, y).terms_.term) == {"y[t-1]", "u[t-1]", "u[t-30]"}


def test_dead_time_of_slow_noisy_plant_is_identified():
    u = generate_noise(2000)
    noise_free_y = lfilter([0] * 40 + [0.1], [1, -0.98], u)
    estimator = ls.NARX(structure="narx").fit(u, noise_free_y + 0.2 * generate_noise(2000, 1))
    assert compute_relative_error(estimator, u, noise_free_y) < 0.1
