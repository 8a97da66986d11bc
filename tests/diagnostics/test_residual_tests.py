from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.stattools import acf, ccf

import lagsieve as ls
from benchmarks.tables.kernel_whiteness import generate_garch
from lagsieve.data.signals import build_record
from lagsieve.diagnostics.prediction_gradients import compute_prediction_gradients
from lagsieve.model.prediction import predict
from tests.systems import simulate_bilinear_system

FINITE_DIFFERENCE_STEP = 1e-6


def generate_colored_noise(rng, pole, sample_count=500):
    return lfilter([1], [1, -pole], rng.standard_normal(sample_count))


def test_classical_box_pierce_and_correlations_match_statsmodels():
    rng = np.random.default_rng(0)
    r, u = generate_colored_noise(rng, 0.1), generate_colored_noise(rng, 0.8)
    expected = acorr_ljungbox(r, [7], boxpierce=True).iloc[0]
    actual = ls.box_pierce(r, generalized=False)
    assert (actual.statistic, actual.p_value) == pytest.approx(
        (expected.bp_stat, expected.bp_pvalue)
    )
    assert actual.threshold == pytest.approx(14.067, abs=1e-3)
    assert ls.autocorrelation(r).values == pytest.approx(acf(r, nlags=20)[1:])
    assert ls.cross_correlation(u, r).values == pytest.approx(ccf(r, u, adjusted=False)[:21])


@pytest.mark.parametrize("hac_lags", [0, 2])
def test_generalized_statistic_matches_formula(hac_lags):
    r = generate_colored_noise(np.random.default_rng(1), 0.05, 9000)
    c = r - r.mean()
    v = np.array([[c[t] * c[t - j] * (t >= j) for j in range(1, 5)] for t in range(len(c))])
    covariance = v.T @ v
    for shift in range(1, hac_lags + 1):
        covariance += v[shift:].T @ v[:-shift] + v[:-shift].T @ v[shift:]
    expected = v.sum(0) @ np.linalg.solve(covariance, v.sum(0))
    assert ls.box_pierce(r, 4, hac_lags=hac_lags).statistic == pytest.approx(expected)


def test_only_generalized_test_has_nominal_level_under_garch():
    rng = np.random.default_rng(2)
    white_noise, garch_noise = rng.standard_normal((1500, 500)), generate_garch(rng, 1500, 500)
    for series in (white_noise, garch_noise):
        assert 0.035 < np.mean([not ls.box_pierce(r).white for r in series]) < 0.065
    assert np.mean([not ls.box_pierce(r, generalized=False).white for r in garch_noise]) > 0.15
    assert (
        0.04 < np.mean([len(ls.autocorrelation(r).outside) for r in garch_noise[:400]]) / 20 < 0.06
    )


@pytest.mark.parametrize(("input_pole", "noise_pole"), [(0, 0), (0.9, 0), (0.9, 0.7), (0.7, -0.5)])
def test_cross_correlation_bounds_are_valid_for_colored_signals(input_pole, noise_pole):
    rng = np.random.default_rng(3)
    tests = [
        ls.cross_correlation(
            generate_colored_noise(rng, input_pole), generate_colored_noise(rng, noise_pole)
        )
        for _ in range(300)
    ]
    assert 0.03 < np.mean([len(test.outside) for test in tests]) / 21 < 0.07
    assert np.mean([test.uncorrelated for test in tests]) > 0.92


def test_correlation_is_detected_at_true_lag():
    rng = np.random.default_rng(4)
    u = rng.standard_normal(500)
    test = ls.cross_correlation(u, 0.3 * np.roll(u, 6) + rng.standard_normal(500))
    assert (test.uncorrelated, test.worst_lag) == (False, 6)
    assert str(ls.box_pierce(generate_colored_noise(rng, 0.4))).startswith("not white")


def test_lagged_products_do_not_span_experiments_or_gaps():
    duplicated_series = np.random.default_rng(5).standard_normal(100).repeat(2)
    groups = (np.arange(200) + 1) // 2  # each pair of equal values straddles a boundary
    assert not ls.box_pierce(duplicated_series).white
    assert ls.box_pierce(duplicated_series, groups=groups).white
    series_with_gaps = np.insert(duplicated_series, np.arange(1, 200, 2), np.nan)
    assert ls.box_pierce(series_with_gaps, 1).statistic == pytest.approx(
        ls.box_pierce(duplicated_series, 1, groups=groups).statistic
    )


def test_lag_table_index_defines_experiments():
    _, target = ls.lag_table(None, list(np.random.default_rng(6).normal(size=(9, 12))), 2)
    expected = ls.box_pierce(target.to_numpy(), groups=np.arange(90) // 10)
    assert ls.box_pierce(target) == expected != ls.box_pierce(target.to_numpy())


@given(st.integers(0, 100), st.floats(-100, 100), st.floats(-1e3, 1e3))
def test_statistic_is_invariant_to_scale_and_offset(seed, exponent, offset):
    r = np.random.default_rng(seed).standard_normal(80)
    scaled_residuals = (r + offset) * 10.0**exponent
    assert ls.box_pierce(scaled_residuals).statistic == pytest.approx(ls.box_pierce(r).statistic)


@pytest.mark.parametrize("r", [[], [1.0], [0.1] * 30, [np.nan] * 30])
def test_empty_or_constant_residuals_are_white(r):
    assert ls.box_pierce(r).white
    assert ls.autocorrelation(r).uncorrelated
    assert ls.cross_correlation(np.arange(len(r)), r).uncorrelated


@pytest.mark.parametrize(
    "invalid_options",
    [{"lags": 0}, {"lags": 2.5}, {"hac_lags": -1}, {"alpha": 5}, {"groups": [1, 2]}],
)
def test_error_names_invalid_argument(invalid_options):
    with pytest.raises(ValueError, match=next(iter(invalid_options))):
        ls.box_pierce(np.arange(30.0), **invalid_options)


def test_regressors_restore_level_and_match_lagrange_multiplier_test():
    rng, rejections = np.random.default_rng(4), []
    for _ in range(1000):
        y = lfilter([1], [1, -0.6, 0.08], rng.standard_normal(502))
        design = np.c_[y[1:-1], y[:-2], np.ones(500)]
        r = y[2:] - design @ np.linalg.lstsq(design, y[2:])[0]
        tests = (ls.box_pierce(r, regressors=regressors) for regressors in (None, design))
        rejections.append([not test.white for test in tests])
    uncorrected_rate, corrected_rate = np.mean(rejections, axis=0)
    assert uncorrected_rate < 0.025 < 0.03 < corrected_rate < 0.07
    extended_design = np.column_stack([np.ones(493), *(y[9 - lag : -lag] for lag in range(1, 10))])
    expected = 493 * (
        1 - OLS(y[9:], extended_design).fit().ssr / OLS(y[9:], extended_design[:, :3]).fit().ssr
    )
    actual = ls.box_pierce(r, generalized=False, regressors=design).statistic
    assert actual == pytest.approx(expected, rel=0.005)


def test_rounding_error_is_not_tested():
    y = 5 + np.sin(np.arange(500) / 9)
    assert not ls.box_pierce(1e-15 * y).white
    test = ls.box_pierce(1e-15 * y, measured=y)
    assert test.white
    assert not test.tested
    assert "not tested" in str(test)
    assert not ls.box_pierce(1e-6 * y, measured=y).white


def test_error_names_invalid_regressors():
    r = np.random.default_rng(0).standard_normal(50)
    for invalid_value in (np.ones((49, 2)), np.full(50, np.nan)):
        with pytest.raises(ValueError, match="regressors"):
            ls.box_pierce(r, regressors=invalid_value)


def test_narx_gradients_equal_regressors():
    u, y = simulate_bilinear_system()
    model = ls.NARX(1, 2, ls.Polynomial(2), ls.Exchange()).fit(u, y).model_
    gradients = compute_prediction_gradients(model, build_record(u, y), "y")[2:]
    terms = np.c_[y[1:-1], u[:-2], u[1:-1] * y[1:-1]]
    assert gradients == pytest.approx(terms, abs=1e-6)


def test_noise_model_gradients_match_finite_differences():
    record = build_record(*simulate_bilinear_system())
    model = ls.NARX(1, 2, ls.Polynomial(2), ls.Exchange()).fit(*simulate_bilinear_system()).model_
    (equation,) = model.equations

    def replace_noise_model(*noise):
        noise_model = replace(equation.noise, ma_coefficients=noise[:2], ar_coefficients=noise[2:])
        return model.replace_equation(replace(equation, noise=noise_model))

    noise = np.array([0.4, 0.1, 0.3, -0.2, 0.1])
    nominal_model, *perturbed_models = (
        replace_noise_model(*row) for row in noise + FINITE_DIFFERENCE_STEP * np.eye(6, 5, -1)
    )
    expected = [
        predict(perturbed_model, record, 1)[0] - predict(nominal_model, record, 1)[0]
        for perturbed_model in perturbed_models
    ]
    gradients = compute_prediction_gradients(
        replace(nominal_model, covariance=model.covariance), record, "y"
    )
    assert gradients[40:, -5:] == pytest.approx(
        np.transpose(expected)[40:] / FINITE_DIFFERENCE_STEP, abs=1e-5
    )
