"""The speed of KernelSelector on Friedman's first problem, on one thread unless stated."""

from functools import partial

import numpy as np

import lagsieve as ls
from benchmarks.harness import build_speed_row, measure_seconds
from benchmarks.tables.kernel import build_nearest_neighbor_selector
from benchmarks.variable_problems import generate_friedman


def generate_arrays(row_count, variable_count):
    X, y, _ = generate_friedman(0, row_count, variable_count)
    return X.to_numpy(), y.to_numpy()


def time_fit(X, y, n_jobs=1, **settings):
    return measure_seconds(partial(ls.KernelSelector(n_jobs=n_jobs, **settings).fit, X, y))


def fit_statsmodels_bandwidths(X, y):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return KernelReg(y, X, "c" * X.shape[1], reg_type="ll", bw="cv_ls")


def generate_rows(options):
    ls.KernelSelector().fit(*generate_arrays(100, 5))
    peer = build_nearest_neighbor_selector(n_features_to_select=5)
    for row_count, variable_count in [(100, 10), (500, 10), (2_000, 20), (10_000, 50)][
        : 4 - options.is_quick
    ]:
        X, y = generate_arrays(row_count, variable_count)
        peer_seconds = measure_seconds(partial(peer.fit, X, y)) if options.with_peers else None
        size = f"{row_count:,} x {variable_count}"
        yield build_speed_row(
            "selection", size, time_fit(X, y), "scikit-learn, given the size", peer_seconds
        )

    X, y = generate_arrays(500, 5)
    peer_seconds = (
        measure_seconds(partial(fit_statsmodels_bandwidths, X[:, :3], y))
        if options.with_peers
        else None
    )
    lagsieve_seconds = time_fit(X[:, :3], y, include=[0, 1, 2])
    yield build_speed_row(
        "bandwidths only", "500 x 3", lagsieve_seconds, "statsmodels KernelReg", peer_seconds
    )

    for row_count, variable_count in (
        [] if options.is_quick else [(10_000, 20), (100_000, 20), (3_000, 820)]
    ):
        X, y = generate_arrays(row_count, variable_count)
        durations = {f"{n_jobs} thread(s), s": time_fit(X, y, n_jobs) for n_jobs in (1, 2)}
        yield {"size": f"{row_count:,} x {variable_count}", **durations}

    for row_count, variable_count in [] if options.is_quick else [(2_000, 24), (10_000, 40)]:
        rng = np.random.default_rng(1)
        X, noise = rng.uniform(-1, 1, (row_count, variable_count)), rng.normal(0, 0.3, row_count)
        row = {"size, 20 relevant variables": f"{row_count:,} x {variable_count}"}
        for name, effects in ("linear", X[:, :20]), ("nonlinear", np.sin(2 * X[:, :20])):
            row[f"{name}, s"] = time_fit(X, effects.sum(axis=1) + noise)
        yield row
