"""NARX fits of the peer libraries, and a grid search over their hyperparameters."""

import itertools
import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

#: Each configuration is (lags, degree, n_terms).
GRID = list(itertools.product((2, 4, 6, 10), (1, 2, 3), (5, 10, 20, 40)))
MULTI_STEP_CONFIG_COUNT = 3
MAX_ROWS = 10_000  # longer records are truncated; the grid search still takes minutes


def fit_fastcan(u, y, lags, degree, n_terms, max_evaluations=None):
    """Return a free-run simulator `simulate(u, y_init)`, like every function in `PEERS`.

    If `max_evaluations` is set, optimize the coefficients for free-run error within that limit.
    """
    from fastcan.narx import make_narx

    model = make_narx(u, y, n_terms, lags, degree, verbose=0)
    multi_step_options = {"coef_init": "one_step_ahead", "max_nfev": max_evaluations}
    model.fit(u, y, **(multi_step_options if max_evaluations else {}))
    max_lag = model.max_delay_

    def simulate(u, y_init):
        skipped_count = len(y_init) - max_lag
        y_simulated = model.predict(u[skipped_count:], y_init=y_init[skipped_count:])
        return np.concatenate([y_init[:skipped_count], y_simulated.reshape(-1, *y_init.shape[1:])])

    return simulate


def fit_fastcan_multi_step(u, y, lags, degree, n_terms):
    return fit_fastcan(u, y, lags, degree, n_terms, max_evaluations=50)


def fit_frols(u, y, lags, degree, n_terms):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    model = FROLS(
        ylag=lags,
        xlag=lags if u.shape[1] == 1 else [list(range(1, lags + 1))] * u.shape[1],
        n_terms=n_terms,
        order_selection=False,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    ).fit(X=u, y=y[:, None])

    def simulate(u, y_init):
        skipped_count = len(y_init) - model.max_lag
        return np.append(
            y_init[:skipped_count],
            model.predict(X=u[skipped_count:], y=y_init[skipped_count:, None]),
        )

    return simulate


PEERS = {"FROLS": fit_frols, "fastcan": fit_fastcan, "fastcan multi-step": fit_fastcan_multi_step}


def compute_free_run_rmse(simulate, u, y, warmup_sample_count):
    """Return the RMSE after the warm-up, or inf on divergence (trailing zeros in fastcan)."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        y_simulated = simulate(u, y[:warmup_sample_count])
        error = np.sqrt(np.mean((y_simulated - y)[warmup_sample_count:] ** 2))
    return float(error) if np.isfinite(error) and y_simulated[-1] != 0 else np.inf


def tune_peers(u, y, warmup_sample_count):
    """Return {peer name: (simulator, CPU seconds)}, tuned on the last quarter and then refitted.

    The multi-step fit is too slow for the whole grid, so it uses fastcan's best configurations.
    """
    u, y = u[:MAX_ROWS], y[:MAX_ROWS]
    split_index, results, ranked_configs = len(y) * 3 // 4, {}, {}

    def compute_validation_error(fit_peer, config):
        try:
            return compute_free_run_rmse(
                fit_peer(u[:split_index], y[:split_index], *config),
                u[split_index:],
                y[split_index:],
                warmup_sample_count,
            )
        except ValueError, IndexError, RuntimeError:  # n_terms exceeds the candidate count
            return np.inf

    with threadpool_limits(1), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for name, fit_peer in PEERS.items():
            start = time.process_time()
            configs = (
                ranked_configs[fit_fastcan][:MULTI_STEP_CONFIG_COUNT]
                if fit_peer is fit_fastcan_multi_step
                else GRID
            )
            ranked_configs[fit_peer] = sorted(
                configs,
                key=lambda config, fit_peer=fit_peer: compute_validation_error(fit_peer, config),
            )
            for config in ranked_configs[fit_peer]:
                simulate = fit_peer(u, y, *config)
                # The refitted model can diverge.
                if compute_free_run_rmse(simulate, u, y, warmup_sample_count) < 10 * y.std():
                    break
            results[name] = simulate, time.process_time() - start
    return results
