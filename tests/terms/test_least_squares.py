from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import least_squares
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.model.equations import Equation
from lagsieve.model.noise import NoiseModel
from lagsieve.terms.least_squares import MAX_ROOT_RADIUS, stabilize_noise
from lagsieve.terms.selection import build_offset_warnings, fit_equation
from tests.systems import simulate_bilinear_system
from tests.terms.helpers import build_term, get_coefficients, run_selection

S_EQUATION = Equation(
    "y", (build_term("y1"), build_term("u2"), build_term("u1", "y1")), (0.5, 0.0, 0.0)
)


@pytest.mark.parametrize("row_count", [50, 17_000])
def test_coefficients_and_sandwich_covariance_match_statsmodels(row_count):
    u, y = simulate_bilinear_system(row_count)
    weights = np.abs(y) + 0.1
    equation, covariance = fit_equation(build_record(u, y, weights), S_EQUATION)
    sqrt_weights = np.sqrt(weights[2:])
    x = np.column_stack([y[1:-1], u[:-2], u[1:-1] * y[1:-1]]) * sqrt_weights[:, None]
    expected = sm.OLS(y[2:] * sqrt_weights, x).fit()
    assert equation.coefficients == pytest.approx(expected.params)
    pseudoinverse = np.linalg.pinv(x)  # statsmodels' own HC2 forms a rows x rows matrix
    variances = expected.resid**2 / (1 - (x * pseudoinverse.T).sum(axis=1))
    assert covariance == pytest.approx(
        expected.cov_HC2 if row_count < 99 else pseudoinverse * variances @ pseudoinverse.T
    )


def test_noise_model_minimizes_prediction_error_and_enters_covariance():
    u, e = np.random.default_rng(0).normal(size=(2, 3000))
    y = lfilter([0, 0.1], [1, -0.8], u) + lfilter([1, -0.5], [1, -0.8], e)
    initial_equation = Equation(
        "y", (build_term("y1"), build_term("u1")), (0, 0), noise=NoiseModel((0.0,))
    )
    equation, covariance = fit_equation(build_record(u, y), initial_equation)
    reference_fit = least_squares(
        lambda p: lfilter([1], [1, p[2]], y[1:] - p[0] * y[:-1] - p[1] * u[:-1]), np.zeros(3)
    )
    standard_errors = np.sqrt(np.diag(np.linalg.inv(reference_fit.jac.T @ reference_fit.jac)))
    estimate = np.array([*equation.coefficients, *equation.noise.ma_coefficients])
    assert (np.abs(estimate - reference_fit.x) < 0.3 * standard_errors).all()
    assert np.sqrt(np.diag(covariance)) == pytest.approx(standard_errors[:2], rel=0.1)


def test_unstable_noise_roots_are_scaled_into_unit_circle():
    equation, _ = fit_equation(
        build_record(*simulate_bilinear_system()),
        replace(S_EQUATION, noise=NoiseModel((-3.0, 0.5))),
    )
    assert np.abs(np.roots([1, *equation.noise.ma_coefficients])).max() <= 0.98 + 1e-9


def test_fixed_terms_keep_their_coefficients():
    u, y = simulate_bilinear_system(noise_std=0)
    equation, covariance = fit_equation(
        build_record(u, y), replace(S_EQUATION, fixed_terms=frozenset(S_EQUATION.terms[:1]))
    )
    assert equation.coefficients == pytest.approx((0.5, 0.8, 0.3))
    assert not covariance[0].any()
    assert run_selection(
        u, y, ls.Exchange(), known_terms={build_term("y1"): 0.5}
    ).equation.fixed_terms == {build_term("y1")}


def test_selected_known_term_is_returned_as_free_term():
    selection = run_selection(
        *simulate_bilinear_system(noise_std=0), ls.Exchange(), known_terms={build_term("y1"): 1.0}
    )
    assert get_coefficients(selection)["y[t-1]"] == pytest.approx(0.5)
    assert not selection.equation.fixed_terms


def test_only_large_offset_causes_warning():
    u, y = simulate_bilinear_system()
    assert not build_offset_warnings(build_record(u + 2, y), ["u", "y"])
    (warning,) = build_offset_warnings(build_record(u, y + 1000), ["u", "y"])
    assert warning.startswith("'y' has a mean of 1000")


def test_high_order_noise_model_is_stabilized():
    noise = np.zeros(168)
    noise[[0, -1]] = -0.45, -0.6
    roots = np.abs(np.roots([1, *stabilize_noise(noise)]))
    assert np.abs(np.roots([1, *noise])).max() > 1
    assert roots.max() == pytest.approx(MAX_ROOT_RADIUS)
