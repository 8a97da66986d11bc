"""Six peers for multi-output records with missing values, each tuned on the last quarter.

Each `fit_*` function returns a free-run simulator `simulate(u, y_init)`. All arrays are 2-D.
"""

import contextlib
import io
import itertools
import math
import warnings
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.records import WARMUP_SAMPLE_COUNT, compute_relative_error, interpolate_missing

NARX_GRID = list(itertools.product((2, 5, 10), (1, 2, 3), (5, 12, 30)))  # lags, degree, terms
MAX_MATRIX_ELEMENTS = 3e6  # limit on rows x candidate terms
MULTI_STEP_CONFIG_COUNT, MAX_MULTI_STEP_EVALUATIONS, FROLS_CONFIG_COUNT = 3, 15, 6
N4SID_ORDERS, JAX_ORDERS, LEAF_COUNTS = (1, 2, 3, 4, 6, 10, 16, 24), (2, 4, 10), (4, 16)
TREE_LAGS, TREE_SPANS = (1, 2, 3, 4, 5), (4, 10, 30, 100, 300, 1000)


def fit_frols(u, y, *config):
    """Fit one model per output, since SysIdentPy supports a single output."""
    simulators = [peers.fit_frols(u, output, *config) for output in interpolate_missing(y).T]
    return lambda u, y_init: np.column_stack(
        [simulate(u, y_init[:, i]) for i, simulate in enumerate(simulators)]
    )


def fit_n4sid(u, y, order):
    from sippy_unipi import system_identification

    horizon = max(20, order + 1)
    model = system_identification(
        interpolate_missing(y).T,
        u.T,
        "N4SID",
        SS_f=horizon,
        SS_fixed_order=order,
        SS_D_required=True,
    )
    return partial(simulate_state_space, model.A, model.B, model.C, model.D)


def fit_jax_linear(u, y, order, penalty=1e-3, adam_epochs=0):
    from jax_sysid.models import LinearModel

    model = LinearModel(order, y.shape[1], u.shape[1], feedthrough=True)
    model.loss(rho_x0=1e-3, rho_th=penalty)
    model.optimization(adam_epochs=adam_epochs, lbfgs_epochs=500, iprint=-1)
    model.fit(interpolate_missing(y), u)
    return partial(simulate_state_space, *map(np.asarray, model.ssdata()))


def simulate_state_space(a, b, c, d, u, y_init):
    """Simulate from the least-squares initial state for `y_init`, which may not be unique."""

    def simulate_from_state(state, u):
        states = np.empty((len(u), len(a)))
        for t, input_term in enumerate(u @ b.T):
            states[t], state = state, a @ state + input_term
        return states @ c.T + u @ d.T

    warmup_inputs, zero_state = u[: len(y_init)], np.zeros(len(a))
    observability = np.column_stack(
        [
            simulate_from_state(unit_vector, 0 * warmup_inputs).ravel()
            for unit_vector in np.eye(len(a))
        ]
    )
    return simulate_from_state(
        np.linalg.lstsq(
            observability,
            (y_init - simulate_from_state(zero_state, warmup_inputs)).ravel(),
            rcond=1e-3,
        )[0],
        u,
    )


def fit_lightgbm(u, y, leaf_count):
    """Fit trees to input features only: with output feedback they converge to a constant."""
    from lightgbm import LGBMRegressor

    def build_features(u):
        u = pd.DataFrame(u)
        lagged_inputs = [u.shift(lag).bfill() for lag in TREE_LAGS]
        return np.hstack([u, *lagged_inputs, *(u.ewm(span=span).mean() for span in TREE_SPANS)])

    create_regressor = partial(
        LGBMRegressor,
        num_leaves=leaf_count,
        n_estimators=300,
        learning_rate=0.05,
        n_jobs=1,
        verbose=-1,
    )
    feature_table, observed_mask = build_features(u), ~np.isnan(y)
    models = [
        create_regressor().fit(feature_table[rows], y[rows, i])
        for i, rows in enumerate(observed_mask.T)
    ]
    return lambda u, _: np.column_stack([model.predict(build_features(u)) for model in models])


def fit_fastcan(u, y, *config, max_evaluations=None):
    return peers.fit_fastcan(u, interpolate_missing(y), *config, max_evaluations)


def compute_peer_errors(u, y, u_test, y_test, peer_name=None):
    """Return the test error of each peer, or only of `peer_name` if it is given.

    All peers receive standardized signals and at most `peers.MAX_ROWS` training rows.
    """
    u, y = u[: peers.MAX_ROWS], y[: peers.MAX_ROWS]
    (u, u_test), (y, y_test) = _standardize_signals(u, u_test), _standardize_signals(y, y_test)
    split_index = len(y) * 3 // 4
    validation_data = u[:split_index], y[:split_index], u[split_index:], y[split_index:]

    def rank_configs(fit_peer, configs):
        return sorted(
            configs, key=lambda config: _compute_test_error(fit_peer, [config], *validation_data)
        )

    def is_within_size_limit(lags, degree, _):
        candidate_count = math.comb(lags * (u.shape[1] + y.shape[1]) + degree, degree)
        return degree == 1 or len(y) * candidate_count <= MAX_MATRIX_ELEMENTS

    fit_multi_step = partial(fit_fastcan, max_evaluations=MAX_MULTI_STEP_EVALUATIONS)
    with configure_peer_environment():
        narx_configs = rank_configs(
            fit_fastcan, [config for config in NARX_GRID if is_within_size_limit(*config)]
        )
        grids = {
            "fastcan": (fit_fastcan, narx_configs),
            "fastcan_multistep": (fit_multi_step, narx_configs[:MULTI_STEP_CONFIG_COUNT]),
            "sysidentpy": (fit_frols, narx_configs[:FROLS_CONFIG_COUNT]),
            "sippy_n4sid": (fit_n4sid, zip(N4SID_ORDERS)),
            "jax_sysid_linear": (fit_jax_linear, zip(JAX_ORDERS)),
            "lightgbm": (fit_lightgbm, zip(LEAF_COUNTS)),
        }
        return {
            name: _compute_test_error(
                fit_peer,
                configs if fit_peer is fit_fastcan else rank_configs(fit_peer, configs),
                u,
                y,
                u_test,
                y_test,
            )
            for name, (fit_peer, configs) in grids.items()
            if peer_name in (None, name)
        }


def _compute_test_error(fit_peer, configs, u, y, u_test, y_test):
    """Return the test error of the first of `configs` that does not diverge on (u, y)."""
    for config in configs:
        # A configuration can require more terms or states than the record supports.
        with contextlib.suppress(ValueError, IndexError, RuntimeError):
            simulate = fit_peer(u, y, *config)
            if len(configs) == 1 or _compute_simulation_error(simulate, u, y) < 10:
                return _compute_simulation_error(simulate, u_test, y_test)
    return np.inf


def _compute_simulation_error(simulate, u, y):
    """Return the relative error, or inf on divergence (trailing zeros in fastcan)."""
    y_simulated = simulate(u, interpolate_missing(y)[:WARMUP_SAMPLE_COUNT])
    return compute_relative_error(y_simulated, y) if y_simulated[-1].any() else np.inf


def _standardize_signals(train, test):
    mean, std = np.nanmean(train, axis=0), np.nanstd(train, axis=0)
    return [(values - mean) / np.where(std > 0, std, 1) for values in (train, test)]


@contextlib.contextmanager
def configure_peer_environment():
    with (
        threadpool_limits(1),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield
