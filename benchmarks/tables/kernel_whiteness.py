"""Rejection rates of the Box-Pierce tests on uncorrelated series at the 5% level."""

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls


def generate_garch(rng, series_count, length, alpha=0.15, beta=0.8):
    """Return one GARCH(1, 1) series per row: uncorrelated, with volatility clustering."""
    values, variance = rng.standard_normal((length + 200, series_count)), 1.0
    for row in values:
        row *= np.sqrt(variance)
        variance = 1 - alpha - beta + alpha * row**2 + beta * variance
    return values[200:].T


def generate_residual_test_rows(rng, series_count):
    for poles in (0.2, 0.4), (0.75 + 0.37j, 0.75 - 0.37j):
        rejections = []
        for y in lfilter([1], np.poly(poles).real, rng.standard_normal((series_count, 602)))[
            :, 100:
        ]:
            regressors = np.c_[y[1:-1], y[:-2], np.ones(500)]
            r = y[2:] - regressors @ np.linalg.lstsq(regressors, y[2:])[0]
            rejections.append(
                [not ls.box_pierce(r, regressors=x).white for x in (regressors, None)]
            )
        rate_with_regressors, rate_without_regressors = 100 * np.mean(rejections, axis=0)
        yield {
            "AR(2) pole radius": abs(poles[1]),
            "with regressors %": rate_with_regressors,
            "without %": rate_without_regressors,
        }


def generate_rows(options):
    rng, series_count = np.random.default_rng(0), 1_000 if options.is_quick else 5_000
    for length in (500, 2_000):
        noises = {
            "white": rng.standard_normal((series_count, length)),
            "GARCH": generate_garch(rng, series_count, length),
        }
        for noise, series in noises.items():
            row = {"noise": noise, "samples": length}
            for name, generalized in (("generalized %", True), ("standard %", False)):
                tests = (ls.box_pierce(r, generalized=generalized) for r in series)
                row[name] = 100 * np.mean([not test.white for test in tests])
            yield row
    yield from generate_residual_test_rows(rng, series_count)
