import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagsieve.solvers.polynomials import compute_root_radius


@given(st.lists(st.floats(-3, 3).map(lambda x: round(x, 3)), max_size=4))
def test_root_radius_equals_largest_root_magnitude(trailing_coefficients):
    polynomial = np.array([1.0, *trailing_coefficients])
    expected = np.abs(np.roots(polynomial)).max(initial=0)
    assert compute_root_radius(polynomial) == pytest.approx(expected, abs=1e-6)
