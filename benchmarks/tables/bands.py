"""Coverage of the 90% bands on test data, for systems with known noise."""

import warnings

import numpy as np

import lagsieve as ls
from benchmarks.systems import NOISY_SYSTEMS, SYSTEMS

WARMUP_SAMPLE_COUNT, TEST_ROW_COUNT = 20, 1000
ESTIMATOR_FACTORIES = {
    "explicit": lambda: ls.NARX(4, 4, ls.Polynomial(3), ls.Exchange(), n_jobs=1),
    "automatic": lambda: ls.NARX(n_jobs=1),
}


def generate_coverages(model, u, y):
    """Yield the percent coverage at 1 step, at 5 steps and in free run; 0 on divergence."""
    band_functions = (
        lambda: model.predict_band(u, y),
        lambda: model.predict_band(u, y, horizon=5),
        lambda: model.band(u, y[:WARMUP_SAMPLE_COUNT]),
    )
    for compute_band in band_functions:
        try:
            lower, upper = compute_band()
            yield 100 * np.mean(((lower <= y) & (y <= upper))[2 * WARMUP_SAMPLE_COUNT :])
        except ls.DivergenceError:
            yield 0.0


def generate_rows(options):
    for name, system in (SYSTEMS | NOISY_SYSTEMS).items():
        row = {"system": name}
        for fit_name, create_estimator in ESTIMATOR_FACTORIES.items():
            seeds = range(2 if options.is_quick else 20 if fit_name == "explicit" else 5)
            with warnings.catch_warnings(action="ignore"):
                coverages = [
                    list(
                        generate_coverages(
                            create_estimator().fit(*system.generate_record(seed=seed)), *test_record
                        )
                    )
                    for seed in seeds
                    for test_record in [system.generate_record(TEST_ROW_COUNT, 1000 + seed)]
                ]
            labels = (
                f"{fit_name}: {horizon_label} %"
                for horizon_label in ("1 step", "5 steps", "free run")
            )
            row |= dict(zip(labels, np.mean(coverages, axis=0).tolist(), strict=True))
        yield row
