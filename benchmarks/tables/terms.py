"""Exact recovery rate of the true terms for each search, in percent."""

import warnings
from collections import Counter
from dataclasses import replace

import numpy as np

import lagsieve as ls
from benchmarks.systems import NOISY_SYSTEMS, S1, SYSTEMS, format_term, simulate_saturating_system

LAG_COUNT = 4
PEER_SEED_COUNT = 10  # FROLS is slow


def fit_lagsieve(u, y, search, lags=LAG_COUNT, basis=None, n_jobs=1, sample_weight=None):
    basis = basis or ls.Polynomial(3)
    model = ls.NARX(y_lags=lags, u_lags=lags, basis=basis, search=search, n_jobs=n_jobs)
    return model.fit(u, y, sample_weight=sample_weight)


def fit_fastcan(u, y, lags, n_terms):
    from fastcan.narx import make_narx

    u = u.reshape(len(y), -1)
    options = {"include_zero_delay": [False] * u.shape[1], "verbose": 0}
    return make_narx(u, y, n_terms, lags, 3, **options).fit(u, y)


def fit_frols(u, y, lags, recursive=False):
    """Its default, recursive estimator recovers more systems; plain least squares is faster."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares, RecursiveLeastSquares

    u = u.reshape(len(y), -1)
    u_lags = lags if u.shape[1] == 1 else [list(range(1, lags + 1))] * u.shape[1]
    estimator = RecursiveLeastSquares() if recursive else LeastSquares()
    model = FROLS(ylag=lags, xlag=u_lags, estimator=estimator, basis_function=Polynomial(3))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X=u, y=y[:, None])


def make_recovery_check(search):
    return lambda system, u, y: set(fit_lagsieve(u, y, search).terms_["term"]) == system.terms


def is_recovered_by_fastcan(system, u, y):
    """fastcan is given the true term count. Its intercept is excluded from the comparison."""
    model = fit_fastcan(u, y, LAG_COUNT, len(system.terms - {"1"}))
    signals = [*system.input_names, "y"]
    selected_terms = {
        format_term(
            (signals[signal], lag) for signal, lag in zip(*term, strict=True) if signal >= 0
        )
        for term in zip(model.feat_ids_, model.delay_ids_, strict=True)
    }
    return selected_terms == system.terms - {"1"}


def is_recovered_by_frols(system, u, y):
    signals = ["", "y", *system.input_names]  # a factor's code is 1000 x signal + lag
    terms = fit_frols(u, y, LAG_COUNT, recursive=True).final_model
    selected_terms = {
        format_term((signals[code // 1000], code % 1000) for code in t if code) for t in terms
    }
    return selected_terms == system.terms


def generate_recovery_rows(options):
    seed_count = 10 if options.is_quick else 100
    methods = {"Exchange()": (make_recovery_check(ls.Exchange()), seed_count)}
    methods["Forward()"] = (make_recovery_check(ls.Forward()), seed_count)
    if options.with_peers:
        methods["FROLS defaults"] = (
            is_recovered_by_frols,
            2 if options.is_quick else PEER_SEED_COUNT,
        )
        methods["fastcan, given the size"] = (is_recovered_by_fastcan, seed_count)

    def compute_rates(system):
        records = [system.generate_record(500, seed) for seed in range(seed_count)]
        return {
            name: 100
            * float(np.mean([is_recovered(system, *record) for record in records[:record_count]]))
            for name, (is_recovered, record_count) in methods.items()
        }

    rate_sums = Counter()
    for name, system in SYSTEMS.items():
        rate_sums.update(system_rates := compute_rates(system))
        yield {"system": name, **system_rates}
    yield {
        "system": "mean of the ten",
        **{name: rate_sums[name] / len(SYSTEMS) for name in methods},
    }
    for name, system in NOISY_SYSTEMS.items():
        yield {"system": name, **compute_rates(system)}


def generate_weighted_recovery_rows(options):
    """Qin's experiment: S1 with 1,000 rows, lags 1 to 3, degree 2 and w = |y|."""
    searches = [ls.Forward("gic"), ls.Subsampling(), ls.AdaptiveLasso("1se"), ls.Exchange()]
    for search in searches:
        row = {"search, with w = abs(y)": repr(search)}
        for variance in (0.01, 0.1, 1.0):
            recoveries = []
            for seed in range(5 if options.is_quick else 40):
                u, y = replace(S1, variance=variance).generate_record(1000, seed)
                model = fit_lagsieve(u, y, search, 3, ls.Polynomial(2), sample_weight=np.abs(y))
                recoveries.append(set(model.terms_["term"]) == S1.terms)
            row[f"noise variance {variance:g}"] = 100 * float(np.mean(recoveries))
        yield row


def generate_basis_rows():
    u, y = simulate_saturating_system(seed=0)
    u_new, y_new = simulate_saturating_system(seed=1)
    for basis in (ls.Polynomial(3), ls.Hinge(), ls.Spline(), ls.RBF()):
        model = fit_lagsieve(u, y, ls.Exchange(), 2, basis)
        yield {
            "basis": repr(basis),
            "terms": len(model.terms_),
            "one-step RMSE (noise 0.05)": ls.rmse(y_new, model.predict(u_new, y_new)),
            "free-run RMSE": ls.rmse(y_new, model.simulate(u_new, y_init=y_new[:2])),
        }


def generate_rows(options):
    yield from generate_recovery_rows(options)
    yield from generate_weighted_recovery_rows(options)
    yield from generate_basis_rows()
