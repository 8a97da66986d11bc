"""Time to choose and fit terms, at degree 3 on one thread."""

import numpy as np
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

import lagsieve as ls
from benchmarks.harness import build_speed_row, measure_seconds
from benchmarks.systems import B
from benchmarks.tables.terms import fit_fastcan, fit_frols, fit_lagsieve


def fit_lasso_cv(u, y, lags):
    """Fit LassoCV with the rows, unit-RMS columns and contiguous folds of `WeightedLasso`."""
    table, target = ls.lag_table(u, y, y_lags=lags, u_lags=lags)
    columns = PolynomialFeatures(3).fit_transform(table.to_numpy())
    columns /= np.sqrt(np.mean(columns**2, axis=0))
    return LassoCV(cv=KFold(5), fit_intercept=False).fit(columns, target.to_numpy())


def fit_fastcan_windows(u, y, lags):
    """Fit fastcan to each window of `Subsampling()`, with 15 terms as in the `Forward` row."""
    window_length = int(0.3 * (len(y) - lags))
    stride = (len(y) - lags - window_length) // 19
    for start in range(0, 20 * stride, stride):
        window = slice(start, start + window_length + lags)
        fit_fastcan(u[window], y[window], lags, 15)


def generate_rows(options):
    def build_row(job, search, row_count, lags, peer, run_peer):
        u, y = B.generate_record(row_count)
        fit_lagsieve(u[:300], y[:300], search, lags=2)
        lagsieve_seconds = measure_seconds(
            lambda: fit_lagsieve(u, y, search, lags), repeats=20, budget_seconds=2.0
        )
        peer_seconds = None
        if options.with_peers:
            run_peer(u[:300], y[:300], 2)
            peer_seconds = measure_seconds(lambda: run_peer(u, y, lags))
        return build_speed_row(
            job, f"{row_count:,} rows, lags {lags}", lagsieve_seconds, peer, peer_seconds
        )

    sizes = [(1_000, 4, 10), (10_000, 6, 15), (50_000, 10, 20)]
    for row_count, lags, k in sizes[: 2 if options.is_quick else 3]:
        peer = ("fastcan", lambda u, y, lags, k=k: fit_fastcan(u, y, lags, k))
        yield build_row(f"Forward(n_terms={k})", ls.Forward(n_terms=k), row_count, lags, *peer)
    row_count = 2_000 if options.is_quick else 10_000
    yield build_row("Exchange()", ls.Exchange(), row_count, 6, "FROLS, order selection", fit_frols)
    yield build_row(
        "Subsampling()", ls.Subsampling(), row_count, 6, "20 fastcan fits", fit_fastcan_windows
    )
    yield build_row(
        'WeightedLasso("cv")', ls.WeightedLasso("cv"), row_count, 6, "LassoCV", fit_lasso_cv
    )
