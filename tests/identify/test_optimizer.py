from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    evaluate_model,
    optimize_model,
    stabilize_by_multiple_shooting,
)
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system

TRUE_COEFFICIENTS = [1.5, -0.7, 0.4]  # y[t-1], y[t-2], u[t-1]


def simulate_output_error_plant(seed=0, row_count=600, noise_std=0.3):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=row_count)
    return u, lfilter([0, 0.4], [1, -1.5, 0.7], u) + noise_std * rng.normal(size=row_count)


def create_linear_estimator(**options):
    """Return a linear estimator of 3 terms, so a constant can only displace a true term."""
    return ls.NARX(2, 1, ls.Polynomial(1), ls.Forward(n_terms=3), **options)


def get_coefficients(estimator):
    return estimator.terms_.set_index("term").coefficient[["y[t-1]", "y[t-2]", "u[t-1]"]].to_numpy()


def test_refinement_matches_scipy_optimum_and_removes_bias():
    u, y = simulate_output_error_plant()

    def compute_errors(p):
        simulated = list(p[3:])
        for t in range(2, len(y)):
            simulated.append(p[0] * simulated[-1] + p[1] * simulated[-2] + p[2] * u[t - 1])
        return simulated - y

    optimum = least_squares(compute_errors, [*TRUE_COEFFICIENTS, 0, 0]).x[:3]
    np.testing.assert_allclose(
        get_coefficients(create_linear_estimator(refine=True).fit(u, y)), optimum, atol=1e-4
    )
    assert (
        np.abs(get_coefficients(create_linear_estimator().fit(u, y)) - TRUE_COEFFICIENTS).max()
        > 0.2
    )


def test_standard_errors_match_monte_carlo_std():
    fits = [
        create_linear_estimator(refine=True).fit(*simulate_output_error_plant(seed))
        for seed in range(40)
    ]
    empirical_std = np.std(
        [fit.terms_.set_index("term").coefficient.sort_index() for fit in fits], axis=0
    )
    reported_std = np.mean(
        [fit.terms_.set_index("term").std_error.sort_index() for fit in fits], axis=0
    )
    np.testing.assert_allclose(reported_std, empirical_std, rtol=0.35)


def test_prediction_rmse_after_refinement_equals_noise_std():
    estimator = create_linear_estimator(refine=True).fit(
        *simulate_output_error_plant(row_count=3000)
    )
    u, y = simulate_output_error_plant(1, row_count=3000)
    assert ls.rmse(y[50:], estimator.predict(u, y)[50:]) == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("factor", [1.3, 3, 30])
def test_unstable_initial_model_is_stabilized(factor):
    record = build_record(*simulate_output_error_plant())
    reference_model = (
        create_linear_estimator(refine=True).fit(*simulate_output_error_plant()).model_
    )
    (equation,) = reference_model.equations
    initial_model = reference_model.replace_equation(
        replace(equation, coefficients=tuple(factor * c for c in equation.coefficients))
    )
    assert not evaluate_model(initial_model, record).has_finite_error
    fit = optimize_model(
        stabilize_by_multiple_shooting(initial_model, record),
        record,
        max_iterations=200,
        tolerance=1e-6,
    )
    assert fit.converged
    np.testing.assert_allclose(fit.model.coefficients, reference_model.coefficients, atol=1e-3)


def test_diverging_refinement_keeps_initial_model_and_is_unconverged():
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=3000), np.zeros(3000)
    for t in range(2999):  # an unstable plant, stabilized by feedback
        u[t] -= 1.5 * y[t]
        y[t + 1] = 2 * y[t] + u[t] + 0.01 * rng.normal()
    arguments = (1, 1, ls.Polynomial(1), ls.Forward(n_terms=2))
    initial_estimator = ls.NARX(*arguments).fit(u, y)
    fit = optimize_model(initial_estimator.model_, build_record(u, y))
    assert not fit.has_finite_error
    assert not fit.converged
    assert fit.model is initial_estimator.model_


def test_missing_and_zero_weight_samples_are_excluded():
    u, y = simulate_output_error_plant(noise_std=0.01, row_count=900)
    weights = np.ones(900)
    y[300:330] += 5
    weights[300:332] = 0
    u[500], y[700:720] = np.nan, np.nan
    estimator = create_linear_estimator(refine=True).fit(u, y, sample_weight=weights)
    np.testing.assert_allclose(get_coefficients(estimator), TRUE_COEFFICIENTS, atol=2e-3)


@pytest.mark.parametrize("term_count", [2, 7])
def test_refine_terms_adds_missing_and_removes_spurious_terms(term_count):
    u, noise_free_y = simulate_bilinear_system(1500, noise_std=0)
    y = noise_free_y + 0.05 * np.random.default_rng(1).normal(size=1500)
    estimator = ls.NARX(2, 2, ls.Polynomial(2), ls.Forward(n_terms=term_count), refine="terms").fit(
        u, y
    )
    assert set(estimator.terms_.term) == set(BILINEAR_COEFFICIENTS)


def test_estimated_initial_state_stays_near_measured_outputs():
    """The output is an integral plus drift, so a biased initial state would lower the error."""
    u = np.random.default_rng(0).normal(size=2000)
    y = lfilter([0, 0.01], [1, -1.9, 0.9], u) + 3 * np.sqrt(np.arange(2000) / 2000)
    model = ls.NARX([1, 2], [1], ls.Polynomial(1), ls.Forward(n_terms=3)).fit(u, y).model_
    fit = optimize_model(model, build_record(u, y), Objective(shrinkage=True))
    np.testing.assert_allclose(np.ravel(list(fit.initial_state.values())), y[1::-1], atol=0.03)
