"""The maximum root magnitude of a polynomial."""

import math

import numpy as np

from lagsieve.runtime.arrays import Floats


def compute_root_radius(polynomial: Floats) -> float:
    """Return the largest root magnitude of a monic `polynomial`, highest power first."""
    if len(polynomial) > 3:
        return float(np.abs(np.roots(polynomial)).max())
    # The quadratic formula is much faster than an eigenvalue solver.
    b, c = [*polynomial.tolist(), 0.0, 0.0][1:3]
    return math.sqrt(c) if b * b < 4 * c else (abs(b) + math.sqrt(b * b - 4 * c)) / 2
