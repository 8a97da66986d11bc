"""Known linear plants as fitted estimators, and their records."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from lagsieve.model.noise import NoiseModel
from lagsieve.narx import build_estimator
from tests.models import build_equation, build_fixed_estimator, f

NOISE_STD = 0.05


def build_linear_estimator(numerator, denominator, noise_pole=0.0, **options):
    """Return the exact model of `simulate_record`."""
    products = [(-a, f("y", lag)) for lag, a in enumerate(denominator) if lag]
    products += [(b, f("u", lag)) for lag, b in enumerate(numerator) if b]
    noise = NoiseModel(
        tuple(denominator[1:]),
        NOISE_STD**2 * (1 - noise_pole**2),
        ar_coefficients=(noise_pole,) * bool(noise_pole),
    )
    return build_fixed_estimator("u", "y", build_equation("y", *products, noise=noise), **options)


def add_alternative(estimator, alternative, weight):
    alternatives = (replace(alternative.model_, weights=(weight,)),)
    return build_estimator(
        replace(estimator.model_, weights=(1 - weight,), alternatives=alternatives)
    )


def simulate_record(numerator, denominator, row_count, noise_pole=0.0, seed=0, hold=10):
    """Return random steps, and the response to them plus AR(1) noise of `NOISE_STD`."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, row_count).repeat(hold)[:row_count]
    noise = lfilter([np.sqrt(1 - noise_pole**2)], [1, -noise_pole], rng.normal(size=row_count))
    return u, lfilter(numerator, denominator, u) + NOISE_STD * noise
