"""Speed of simulation, prediction and refinement, against the peers."""

import copy
import tempfile
import warnings
from pathlib import Path

import numpy as np

import lagsieve as ls
from benchmarks import peers
from benchmarks.harness import build_speed_row, measure_seconds
from benchmarks.systems import System, make_uniform_sampler

LAG_COUNT, TERM_COUNT = 4, 10
SYSTEM = System(
    {"y1": 0.5, "y2": -0.3, "u2": 0.8, "u1 y1": 0.3, "u1 u1 u3": 0.4}, make_uniform_sampler(1), 1e-4
)


def fit_model(u, y, **settings):
    search = ls.Forward(n_terms=TERM_COUNT)
    return ls.NARX(LAG_COUNT, LAG_COUNT, ls.Polynomial(3), search, n_jobs=1, **settings).fit(u, y)


def generate_simulation_rows(options):
    u, y = SYSTEM.generate_record(100_000)
    model = fit_model(u[:5000], y[:5000])
    size = f"100,000 steps, {TERM_COUNT} terms"
    lagsieve_seconds = measure_seconds(lambda: model.simulate(u, y[:LAG_COUNT]), repeats=20)
    for name in ("fastcan", "FROLS") if options.with_peers else ():
        with warnings.catch_warnings(action="ignore"):
            simulate = peers.PEERS[name](u[:5000, None], y[:5000], LAG_COUNT, 3, TERM_COUNT)
        peer_seconds = measure_seconds(
            lambda simulate=simulate: simulate(u[:, None], y[:LAG_COUNT])
        )
        yield build_speed_row("simulate", size, lagsieve_seconds, name, peer_seconds)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        jobs = {
            ("simulate", "100 steps"): lambda: model.simulate(u[:100], y[:LAG_COUNT]),
            ("predict", size): lambda: model.predict(u, y),
            ("predict(horizon=20)", size): lambda: model.predict(u, y, horizon=20),
            ("save and load", f"{TERM_COUNT} terms"): lambda: (model.save(path), ls.load(path)),
        }
        if not options.is_quick:
            long_input = np.tile(u, 100)
            jobs["simulate", "10,000,000 steps"] = lambda: model.simulate(long_input, y[:LAG_COUNT])
        for (job, size), function in jobs.items():
            yield build_speed_row(job, size, measure_seconds(function, repeats=200), None, None)


def generate_refinement_rows(options):
    """Time refinement under output noise, which biases the one-step fit.

    The lagsieve time includes the term search.
    """
    u, y_noise_free = SYSTEM.generate_record(10_000)
    y = y_noise_free + 0.1 * np.random.default_rng(0).standard_normal(len(u))
    model = fit_model(u, y, refine=True)  # triggers JIT compilation
    lagsieve_seconds = measure_seconds(lambda: fit_model(u, y, refine=True))
    peer_seconds = peer_error = None
    if options.with_peers:
        from fastcan.narx import make_narx

        inputs = u[:, None]
        peer_model = make_narx(
            inputs,
            y,
            TERM_COUNT,
            LAG_COUNT,
            3,
            include_zero_delay=[False],
            fit_intercept=False,
            verbose=0,
        )
        peer_seconds = measure_seconds(
            lambda: copy.copy(peer_model).fit(inputs, y, coef_init="one_step_ahead")
        )
        y_simulated = peer_model.fit(inputs, y, coef_init="one_step_ahead").predict(
            inputs, y_init=y[: peer_model.max_delay_]
        )
        peer_error = ls.rmse(y[LAG_COUNT:], y_simulated[LAG_COUNT:])
    rmse = ls.rmse(y[LAG_COUNT:], model.simulate(u, y[:LAG_COUNT])[LAG_COUNT:])
    yield build_speed_row(
        "refine=True",
        f"10,000 rows, {TERM_COUNT} terms",
        lagsieve_seconds,
        "fastcan multi-step",
        peer_seconds,
    ) | {
        "free-run RMSE": f"{rmse:.5f}",
        "peer RMSE": peer_error and f"{peer_error:.5f}",
    }


def generate_rows(options):
    yield from generate_simulation_rows(options)
    yield from generate_refinement_rows(options)
