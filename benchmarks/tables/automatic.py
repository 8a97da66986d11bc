"""`NARX()` with default settings on generated systems."""

import warnings

import numpy as np

import lagsieve as ls
from benchmarks import plants
from benchmarks.systems import NOISY_SYSTEMS, SYSTEMS

FIRST_SEED = 1000  # lower seeds were used during development


def compute_recovery_rate(system, seed_count):
    recovery_count = 0
    for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
        model = ls.NARX().fit(*system.generate_record(seed=seed))
        recovery_count += set(model.terms_.term) == system.terms
    return 100 * recovery_count / seed_count


def compute_free_run_error(estimator, train, test):
    """Return the free-run RMSE as a percentage of the test output's standard deviation."""
    u, y = test
    try:
        with warnings.catch_warnings(action="ignore"):  # u can exceed the training range
            y_simulated = estimator.fit(*train).simulate(u, y[:50])
    except ls.DivergenceError:
        return np.inf
    return 100 * ls.rmse(y[50:], y_simulated[50:]) / y.std()


def generate_rows(options):
    seed_count, rates = 5 if options.is_quick else 30, []
    for name, system in SYSTEMS.items():
        rates.append(compute_recovery_rate(system, seed_count))
        yield {"system": name, "exact terms %": rates[-1]}
    yield {"system": "mean of the ten", "exact terms %": float(np.mean(rates))}
    for name, system in NOISY_SYSTEMS.items():
        yield {"system": name, "exact terms %": compute_recovery_rate(system, seed_count)}

    for name in plants.PLANTS:
        realizations = [
            plants.generate_records(name, FIRST_SEED + i)
            for i in range(1 if options.is_quick else 3)
        ]
        errors = [compute_free_run_error(ls.NARX(), *realization) for realization in realizations]
        linear_errors = [
            compute_free_run_error(ls.NARX(basis=ls.Polynomial(1)), *realization)
            for realization in realizations
        ]
        yield {
            "plant": name,
            "median error %": float(np.median(errors)),
            "worst error %": max(errors),
            "linear model's median %": float(np.median(linear_errors)),
        }
