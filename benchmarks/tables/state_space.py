"""A linear state-space fit on one thread, against SIPPY's N4SID and jax-sysid at the true order.

Errors are those of the free run, in percent of the output's standard deviation: on the noisy
training record, which is the loss, and on a test record without noise. jax-sysid compiles in every
fit, so its time includes that. L-BFGS alone is fast but can stall; running Adam first avoids it.
"""

from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import dlsim

import lagsieve as ls
from benchmarks import cross_domain_peers
from benchmarks.harness import measure_seconds
from benchmarks.records import compute_relative_error
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import optimize_model
from lagsieve.identify.families.base import SearchContext
from lagsieve.identify.families.state_space import (
    _build_modal_model,
    _compute_decimation_factor,
    _estimate_observability_matrix,
)
from lagsieve.identify.preprocessing.delays import find_delays
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.identify.settings import Settings
from lagsieve.narx import build_estimator

SIZES = [(4, 1, 1, 2_000), (10, 3, 3, 10_000), (20, 4, 4, 10_000)]  # order, inputs, outputs, rows
NOISE_STD = 0.05  # the outputs have unit variance
WARMUP_SAMPLE_COUNT = 100  # noise-free rows that initialize a simulation
create_estimator = partial(ls.NARX, structure="state-space", n_jobs=1)
PEERS = {
    "SIPPY N4SID": cross_domain_peers.fit_n4sid,
    "jax-sysid, L-BFGS": partial(cross_domain_peers.fit_jax_linear, penalty=1e-6),
    "jax-sysid, Adam first": partial(
        cross_domain_peers.fit_jax_linear, penalty=1e-6, adam_epochs=1000
    ),
}


def simulate_plant(order, input_count, output_count, row_count):
    """Return training and test (u, y) of a plant with evenly spaced resonances, from state 0."""
    rng = np.random.default_rng(0)
    poles = rng.uniform(0.8, 0.97, order // 2) * np.exp(1j * np.linspace(0.2, 2, order // 2))
    a = block_diag(*([[p.real, p.imag], [-p.imag, p.real]] for p in poles))
    b, c = rng.normal(size=(order, input_count)), rng.normal(size=(output_count, order))
    u = rng.normal(size=(2, row_count, input_count))
    y = np.array(
        [dlsim((a, b, c, np.zeros((output_count, input_count)), 1), inputs)[1] for inputs in u]
    )
    return zip(u, y / y[0].std(axis=0), strict=True)


def build_search_context(u, y):
    """Detect outliers, feedback and dead times. The peers have no equivalent step."""
    record = build_record(u, y)
    properties = analyze_record(record)
    settings = Settings(**create_estimator().get_params(deep=False))
    return SearchContext.from_record(
        record, find_delays(record, properties.centers), properties, settings
    )


def fit_at_order(context, order):
    """Initialize by subspace identification, then minimize the free-run error on all rows."""
    stride = _compute_decimation_factor(context.short_memory_record)
    model = _build_modal_model(
        context, _estimate_observability_matrix(context, stride)[:, :order], stride
    )
    return build_estimator(
        optimize_model(model, context.record, Objective(shrinkage=True)).model
    ).simulate


def measure_fit(fit_model, records):
    """Return the time and errors of `fit_model`. Each of `records` is (u, noise-free y, y)."""
    simulators = []
    with cross_domain_peers.configure_peer_environment():
        elapsed_seconds = measure_seconds(lambda: simulators.append(fit_model()))
        training_error, test_error = (
            100 * compute_relative_error(simulators[-1](u, x[:WARMUP_SAMPLE_COUNT]), y)
            for u, x, y in records
        )
    return {
        "s": elapsed_seconds,
        "training error %": f"{training_error:.3f}",
        "test error %": test_error,
    }


def build_fit_jobs(u, y, order, with_peers):
    """Return {name: job}. Each job fits a model and returns `simulate(u, y_init)`."""
    return {
        "`NARX`: also chooses the order, and validates": lambda: (
            create_estimator().fit(u, y).simulate
        ),
        "the record's analysis, and one fit at the order": lambda: fit_at_order(
            build_search_context(u, y), order
        ),
        "one fit at the order": partial(fit_at_order, build_search_context(u, y), order),
    } | {name: partial(fit_model, u, y, order) for name, fit_model in PEERS.items() if with_peers}


def generate_rows(options):
    for size in SIZES[: 1 if options.is_quick else None]:
        (u, y_noise_free), (u_test, y_test) = simulate_plant(*size)
        y = y_noise_free + NOISE_STD * np.random.default_rng(1).normal(size=y_noise_free.shape)
        records = (u, y_noise_free, y), (u_test, y_test, y_test)
        if size == SIZES[0]:
            with cross_domain_peers.configure_peer_environment():
                for fit_model in build_fit_jobs(u, y, size[0], options.with_peers).values():
                    fit_model()  # triggers JIT compilation and imports
        results = {
            name: measure_fit(fit_model, records)
            for name, fit_model in build_fit_jobs(u, y, size[0], options.with_peers).items()
        }
        for name, result in results.items():
            row = {"plant": "order {}, {} in, {} out, {:,} rows".format(*size), "fit": name}
            is_compared = options.with_peers and name not in PEERS
            yield (
                row
                | result
                | {
                    f"speed-up over {peer}": results[peer]["s"] / result["s"]
                    if is_compared
                    else None
                    for peer in PEERS
                }
            )
