from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

import lagsieve as ls
from lagsieve.model.noise import NoiseModel
from lagsieve.narx import build_estimator
from tests.models import MODEL_CASES, build_equation, build_fixed_estimator, f
from tests.systems import simulate_bilinear_system

NORMAL_QUANTILE = norm.ppf(0.95)
NOISE = NoiseModel((0.8, 0.3), 0.01)
ARMAX = build_fixed_estimator(
    "u", "y", build_equation("y", (1.2, f("y", 1)), (-0.5, f("y", 2)), (1, f("u", 1)), noise=NOISE)
)
IMPULSE_RESPONSE = 0.1 * lfilter([1, 0.8, 0.3], [1, -1.2, 0.5], np.eye(1, 700)[0])
U = np.random.default_rng(0).uniform(-1, 1, 700)


def compute_half_width(band):
    return (band[1] - band[0]) / 2


def fit_polynomial_model(u, y, **options):
    return ls.NARX(2, 2, ls.Polynomial(2), ls.Exchange(), n_jobs=1, **options).fit(u, y)


@pytest.mark.parametrize("horizon", [1, 2, 7, 200])
def test_linear_prediction_band_matches_impulse_response(horizon):
    band, center = ARMAX.predict_band(U, U, horizon), ARMAX.predict(U, U, horizon)
    stationary_width = compute_half_width(band)[horizon + 50 :]  # skip the noise state's transient
    np.testing.assert_allclose(
        stationary_width, NORMAL_QUANTILE * np.linalg.norm(IMPULSE_RESPONSE[:horizon]), rtol=1e-9
    )
    np.testing.assert_allclose(np.mean(band, axis=0), center, atol=1e-12)


@pytest.mark.parametrize("horizon", [1, 3])
def test_prediction_band_widens_over_missing_outputs(horizon):
    y = U.copy()
    y[100:105] = np.nan
    width = compute_half_width(ARMAX.predict_band(U, y, horizon))[99 + horizon :]
    expected = [
        NORMAL_QUANTILE * np.linalg.norm(IMPULSE_RESPONSE[: horizon + missing_count])
        for missing_count in range(6)
    ]
    np.testing.assert_allclose(width[:6], expected, rtol=1e-9)
    assert width[6] > 1.05 * width[0]  # one measurement does not determine the state
    assert width[60] == pytest.approx(width[0])


def test_noise_propagates_between_outputs_by_partial_derivative():
    estimator = build_fixed_estimator(
        "u",
        ["a", "b"],
        build_equation("a", (1, f("u", 0)), noise=NoiseModel((), 0.01)),
        build_equation("b", (1, f("a", 0, power=2)), noise=NoiseModel((), 0.04)),
    )
    u = np.tile(U, 30)  # long enough for several blocks
    width = compute_half_width(estimator.predict_band(u, np.zeros((len(u), 2))))
    np.testing.assert_allclose(width[:, 1], NORMAL_QUANTILE * np.sqrt(0.04 + (2 * u) ** 2 * 0.01))


def test_linear_simulation_band_has_stationary_width():
    width = compute_half_width(ARMAX.band(U, [0, 0]))
    assert not width[:2].any()
    np.testing.assert_allclose(
        width[30:], NORMAL_QUANTILE * np.linalg.norm(IMPULSE_RESPONSE), rtol=0.25
    )
    assert width[30:].mean() == pytest.approx(
        NORMAL_QUANTILE * np.linalg.norm(IMPULSE_RESPONSE), rel=0.02
    )


def test_coefficient_uncertainty_matches_least_squares():
    covariance = np.array([[0.04, -0.01], [-0.01, 0.02]])
    noise = NoiseModel((), 0.01)
    estimator = build_fixed_estimator(
        "u", "y", build_equation("y", (1,), (2, f("u", 0)), noise=noise), covariance=covariance
    )
    regressors = np.column_stack([np.ones_like(U), U])
    expected = NORMAL_QUANTILE * np.sqrt(
        0.01 + np.einsum("ti,ij,tj->t", regressors, covariance, regressors)
    )
    np.testing.assert_allclose(compute_half_width(estimator.predict_band(U, U)), expected)
    assert np.mean(compute_half_width(estimator.band(U)) / expected) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_bands_have_nominal_coverage_on_test_data(refine, level):
    estimator = fit_polynomial_model(*simulate_bilinear_system(2000), refine=refine)
    u, y = simulate_bilinear_system(3000, seed=1)
    for lower, upper in estimator.band(u, y[:2], level), estimator.predict_band(u, y, 3, level):
        assert np.mean(((lower <= y) & (y <= upper))[5:]) == pytest.approx(level, abs=0.035)


def test_band_is_reproducible_and_preserves_container_type():
    u = pd.Series(U[:50], range(100, 150), name="u")
    lower, _ = ARMAX.band(u, [0, 0])
    assert lower.index.equals(u.index)
    assert lower.equals(ARMAX.band(u, [0, 0])[0])
    assert not lower.equals(
        build_estimator(ARMAX.model_).set_params(random_state=1).band(u, [0, 0])[0]
    )
    lower, upper = ARMAX.band([U[:9], U[:2]], [U[:2], U[:2]])
    assert [len(bound) for bound in lower + upper] == [9, 2, 9, 2]


@pytest.mark.parametrize("case_name", MODEL_CASES)
def test_noise_free_band_equals_simulation(case_name):
    model = MODEL_CASES[case_name].model_
    noise_free_equations = [replace(eq, noise=NoiseModel()) for eq in model.equations]
    estimator = build_estimator(replace(model, equations=tuple(noise_free_equations)))
    u = np.tile(U[:, None], len(model.inputs)) if model.inputs else None
    y_init, sample_count = np.full((8, len(model.outputs)), 0.3), None if model.inputs else len(U)
    simulation = estimator.simulate(u, y_init, n_samples=sample_count)
    np.testing.assert_allclose(
        estimator.band(u, y_init, n_samples=sample_count), [simulation, simulation], atol=1e-13
    )
    # The estimator has a noise floor, and a hidden state is uncertain initially.
    assert compute_half_width(estimator.predict_band(u, simulation, 2))[20:].max() < 1e-4


def test_band_stays_within_clip_limits():
    clipped_equation = build_equation(
        "y", (0.5, f("y", 1)), (1, f("u", 0)), clip_limits=(-0.5, 0.4), noise=NOISE
    )
    lower, upper = build_fixed_estimator("u", "y", clipped_equation).band(U, [0])
    assert (lower.min(), upper.max()) == (-0.5, 0.4)


def test_band_is_unbounded_when_noisy_simulations_diverge():
    estimator = build_fixed_estimator(
        "", "y", build_equation("y", (1, f("y", 1, power=2)), noise=NoiseModel((), 0.2))
    )
    lower, upper = estimator.band(None, [0.0], n_samples=30)
    assert np.isfinite(lower).all()
    assert upper[-1] == np.inf


@pytest.mark.parametrize("level", [0, 1, 90, np.nan, "0.9", True])
def test_invalid_level_raises_error(level):
    with pytest.raises(ValueError, match="level"):
        ARMAX.band(U, [0, 0], level)
    with pytest.raises(ValueError, match="level"):
        ARMAX.predict_band(U, U, level=level)
