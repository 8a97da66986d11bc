"""Random block systems of order up to 3 + 3, identified by `NARX()` with default settings."""

import time
import warnings

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls

ROW_COUNT, WARMUP_SAMPLE_COUNT, NOISE_RATIO = 5000, 50, 0.01
#: The maximum free-run RMSE of a correct model, relative to the noise-free standard deviation.
MAX_RELATIVE_ERROR = 0.02
NONLINEARITIES = {
    "saturation": lambda x: np.clip(x, -0.8, 0.8),
    "dead zone": lambda x: x - np.clip(x, -0.5, 0.5),
    "cubic": lambda x: x + 0.3 * x**3,
    "absolute value": np.abs,
}
STRUCTURES = (
    "wiener-hammerstein",
    "hammerstein",
    "wiener-hammerstein",
    "wiener",
    "wiener-hammerstein",
)


def draw_filter(rng):
    """Draw (b, a) of order 1 to 3, with pole radii 0.3 to 0.9, random zeros and unit H2 norm."""
    order = rng.integers(1, 4)
    poles = list(rng.uniform(0.3, 0.9, order))
    if order > 1 and rng.random() < 0.7:
        complex_pole = poles[0] * np.exp(1j * rng.uniform(0.2, 2.0))
        poles[:2] = complex_pole, complex_pole.conjugate()
    a, b = np.poly(poles).real, rng.standard_normal(order + 1)
    b[0] *= rng.random() < 0.5
    return b / np.linalg.norm(lfilter(b, a, np.eye(1, 500)[0])), a


def generate_block_system(seed):
    """Return the structure, the nonlinearity's name, and noise-free training and test (u, y)."""
    rng = np.random.default_rng(seed)
    structure = STRUCTURES[seed % len(STRUCTURES)]
    nonlinearity = list(NONLINEARITIES)[seed % len(NONLINEARITIES)]
    input_filter, output_filter = draw_filter(rng), draw_filter(rng)
    u = rng.standard_normal((2, ROW_COUNT + 200))
    y = NONLINEARITIES[nonlinearity](u if structure == "hammerstein" else lfilter(*input_filter, u))
    y = y if structure == "wiener" else lfilter(*output_filter, y)
    return structure, nonlinearity, *zip(u[:, 200:], y[:, 200:], strict=True)


def add_noise(y, seed):
    return y + NOISE_RATIO * y.std() * np.random.default_rng([seed, 1]).standard_normal(len(y))


def generate_rows(options):
    errors = []
    for seed in range(6 if options.is_quick else 30):
        structure, nonlinearity, (u, y), (u_test, y_test) = generate_block_system(seed)
        start = time.process_time()
        model = ls.NARX().fit(u, add_noise(y, seed))
        cpu_seconds = time.process_time() - start
        with warnings.catch_warnings(action="ignore"):  # u_test can exceed the training range
            y_simulated = model.simulate(
                u_test, y_init=add_noise(y_test, seed)[:WARMUP_SAMPLE_COUNT]
            )
        errors.append(
            np.sqrt(np.mean((y_simulated - y_test)[WARMUP_SAMPLE_COUNT:] ** 2)) / y_test.std()
        )
        yield {
            "system": structure,
            "nonlinearity": nonlinearity,
            "selected structure": model.front_.query("chosen").structure.item(),
            "terms": len(model.terms_),
            "error %": 100 * errors[-1],
            "CPU s": cpu_seconds,
        }
    yield {
        "systems": len(errors),
        f"error under {MAX_RELATIVE_ERROR:.0%}": sum(
            error < MAX_RELATIVE_ERROR for error in errors
        ),
        "median error %": 100 * float(np.median(errors)),
    }
