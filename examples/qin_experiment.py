"""Rerun the experiment of Pan Qin's talk on weighted NARX selection.

    python examples/qin_experiment.py [RUN_COUNT]

Each method gets 1,000 rows of the system S1, the 28 terms of degree 2 in lags 1 to 3, and the
weights w = |y|. The table shows how often it finds exactly the four true terms.
"""

import sys
import warnings

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls

TRUE_TERMS = {"y[t-1]", "y[t-2]", "u[t-1]", "u[t-2]"}
NOISE_VARIANCES = (0.01, 0.1, 1.0)
METHODS = {
    "forward GIC": ls.Forward("gic"),
    "subsampling, the talk's rule": ls.Subsampling(ls.Forward("gic"), rule="step", window=0.2),
    "subsampling, default": ls.Subsampling(),
    "lasso, minimum CV error": ls.WeightedLasso("cv"),
    "adaptive lasso, minimum CV error": ls.AdaptiveLasso("cv"),
    "adaptive lasso, one standard error": ls.AdaptiveLasso("1se"),
    "adaptive lasso, default": ls.AdaptiveLasso(),
    "exchange": ls.Exchange(),
}


def simulate_s1(variance, seed):
    """Simulate y = -0.2 y[t-1] + 0.75 y[t-2] + 0.25 u[t-1] + 0.3 u[t-2] + e, after burn-in."""
    u, e = np.random.default_rng(seed).standard_normal((2, 1200))
    forcing = lfilter([0, 0.25, 0.3], [1], u) + np.sqrt(variance) * e
    return u[200:], lfilter([1], [1, 0.2, -0.75], forcing)[200:]


def select_terms(search, u, y):
    model = ls.NARX(y_lags=3, u_lags=3, basis=ls.Polynomial(2), search=search, n_jobs=1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the weights depend on y
        return set(model.fit(u, y, sample_weight=np.abs(y)).terms_["term"])


def main(run_count):
    print(f"Exact recoveries in {run_count} runs, and the mean number of terms\n")
    print(f"{'noise variance':36}" + "".join(f"{variance:>14g}" for variance in NOISE_VARIANCES))
    for name, search in METHODS.items():
        line = f"{name:36}"
        for variance in NOISE_VARIANCES:
            term_sets = [
                select_terms(search, *simulate_s1(variance, seed)) for seed in range(run_count)
            ]
            recovery_rate = term_sets.count(TRUE_TERMS) / run_count
            mean_term_count = np.mean([len(terms) for terms in term_sets])
            line += f"{recovery_rate:>7.0%} ({mean_term_count:4.1f})"
        print(line, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
