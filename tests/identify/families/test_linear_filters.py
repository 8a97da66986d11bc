import numpy as np
import pytest
from scipy.signal import lfilter

from lagsieve.data.record import Variable
from lagsieve.identify.families.linear_filters import (
    LinearFilter,
    estimate_denominators,
    fit_steiglitz_mcbride,
    stabilize_denominator,
)
from lagsieve.model.equations import Equation
from lagsieve.model.term import Factor
from tests.identify.families.plants import INPUT_FILTER, add_noise

U = np.random.default_rng(0).standard_normal((2, 1500))
WEIGHTS = np.ones(1500)


def test_output_noise_does_not_bias_poles():
    y = (
        add_noise(lfilter(*INPUT_FILTER, U[0]) + lfilter([1.0, -0.5], INPUT_FILTER[1], U[1]), 0.3)
        + 7
    )
    fitted_filter, mse = fit_steiglitz_mcbride(U, y, WEIGHTS, 2, 3)
    assert fitted_filter.a == pytest.approx(INPUT_FILTER[1], abs=0.02)
    assert fitted_filter.b == pytest.approx(np.array([INPUT_FILTER[0], [1.0, -0.5, 0.0]]), abs=0.04)
    assert mse == pytest.approx(np.var(y - fitted_filter(U)), rel=0.01)


def test_poles_are_recovered_from_impulse_response():
    denominators = estimate_denominators(U[:1], lfilter(*INPUT_FILTER, U[0]), WEIGHTS, 3)
    assert denominators[1] == pytest.approx(INPUT_FILTER[1], abs=1e-3)


def test_only_unstable_poles_are_reflected():
    assert sorted(np.roots(stabilize_denominator(np.poly([2.0, 0.3])))) == pytest.approx([0.3, 0.5])


def test_filter_round_trips_through_equation():
    original_filter = LinearFilter(np.array([1.0, -0.5, 0.1]), np.array([[0.0, 2.0], [3.0, 4.0]]))
    input_factors = [Factor(Variable("a", 3), offset=1.5), Factor(Variable("b", 0))]
    restored_filter = LinearFilter.from_equation(
        Equation.from_terms("x", original_filter.to_terms(Factor(Variable("x", 0)), input_factors)),
        input_factors,
    )
    assert restored_filter.a.tolist() == original_filter.a.tolist()
    assert restored_filter.b.tolist() == original_filter.b.tolist()
