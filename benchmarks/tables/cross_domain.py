"""Free-run error on measured records from many domains, relative to the peers.

Records are NAME_train.csv and NAME_test.csv, in the --records directory or its wide/ subdirectory.
The peers are the columns of peers.csv there: the six of `cross_domain_peers`, and any others whose
errors were measured separately, such as neural networks.
"""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean

import lagsieve as ls
from benchmarks import cross_domain_peers
from benchmarks.records import (
    WARMUP_SAMPLE_COUNT,
    compute_relative_error,
    interpolate_missing,
    read_signals,
)
from benchmarks.systems import B

FIT_SETTINGS = {
    "NARX()": {},
    "neural-state-space": {"structure": "neural-state-space"},
    "average": {"average": True},
}
MAX_QUICK_ROWS = 300
NO_RECORDS_ROW = {"skipped": "pass --records a directory of NAME_train.csv and NAME_test.csv"}


def compute_max_error(y, y_test):
    """Return the cap on every error: twice that of the training mean, and at least 2."""
    return 2 * max(compute_relative_error(np.nanmean(y, axis=0), y_test), 1.0)


def evaluate_fit(u, y, u_test, y_test, **settings):
    """Fit and evaluate `NARX(**settings)`. A failure scores the cap on the error."""
    max_error = compute_max_error(y, y_test)
    result = {"error": max_error, "coverage": 0.0, "terms": None, "CPU s": None, "failure": None}
    try:
        with warnings.catch_warnings(action="ignore"):
            start = time.process_time()
            model = ls.NARX(n_jobs=1, **settings).fit(u, y)
            result |= {
                "CPU s": time.process_time() - start,
                "terms": model.model_.n_terms / y.shape[1],
            }
            y_init = interpolate_missing(y_test)[: max(WARMUP_SAMPLE_COUNT, model.warmup_)]
            y_simulated = np.array(model.simulate(u_test, y_init)).reshape(y_test.shape)
            # The peers receive only WARMUP_SAMPLE_COUNT outputs, so later ones must not be scored.
            y_simulated[WARMUP_SAMPLE_COUNT : len(y_init)] = y_init[WARMUP_SAMPLE_COUNT - 1]
            result["error"] = min(compute_relative_error(y_simulated, y_test), max_error)
            result["coverage"] = _compute_coverage(model.band(u_test, y_init), y_test, len(y_init))
    except (ValueError, ls.DivergenceError) as exception:
        result["failure"] = type(exception).__name__
    return result


def _compute_coverage(band, y, skipped_count):
    lower, upper, y = (np.reshape(values, y.shape)[skipped_count:] for values in (*band, y))
    return float(np.mean((lower <= y) & (y <= upper), where=~np.isnan(y)))


def build_task_variants(u, y, u_test, y_test):
    """Return task variants. The new split excludes the test record, often another experiment."""
    split_index = len(y) * 2 // 3
    return {
        "swapped": (u_test, y_test, u, y),
        "every second row": (u[::2], y[::2], u_test[::2], y_test[::2]),
        "every third row": (u[1::3], y[1::3], u_test[1::3], y_test[1::3]),
        "alternative split": (u[:split_index], y[:split_index], u[split_index:], y[split_index:]),
    }


def load_peer_errors(name, task, directory, options):
    """Return cached errors, or compute them. Only `options.peer_errors_path` is written to."""
    path = options.peer_errors_path or directory / "peers.csv"
    cache = pd.read_csv(path, index_col="name") if path.exists() else pd.DataFrame()
    if name in cache.index:
        return cache.loc[name].to_dict()
    errors = cross_domain_peers.compute_peer_errors(*task) if options.with_peers else {}
    if errors and options.peer_errors_path:
        pd.concat([cache, pd.DataFrame(errors, [name])]).to_csv(path, index_label="name")
    return errors


def load_tasks(directory, is_quick):
    for training_path in sorted(directory.glob("*_train.csv")):
        name = training_path.name.removesuffix("_train.csv")
        if (test_path := directory / f"{name}_test.csv").exists():
            u, y = read_signals(training_path)
            if not is_quick or len(y) <= MAX_QUICK_ROWS:
                yield name, (u, y, *read_signals(test_path))


def summarize_scores(label, scores):
    table = pd.DataFrame(scores)
    ratios = table.get("/ best peer", pd.Series()).dropna().astype(float)
    return {
        "fit": label,
        "records": len(table),
        "geometric mean error": float(gmean(table.error)),
        "/ best peer": float(gmean(ratios)) if len(ratios) else None,
        "over 2": (ratios > 2).sum() if len(ratios) else None,
        "90% band under 70%": (table.coverage < 0.7).sum(),
        "failures": table.failure.count(),
        "median terms per output": float(table.terms.astype(float).median()),
        "CPU s": float(table["CPU s"].sum()),
    }


def compare_with_each_peer(errors, peer_errors):
    """Yield, for each peer, the geometric mean ratio of each fit's error to it, and the wins.

    Both arguments have one row for each record, and one column for each fit or peer.
    """
    for peer, column in peer_errors.items():
        row = {"peer": peer}
        for label, ratios in errors.div(column, axis=0).dropna().items():
            row |= {f"{label} / peer": float(gmean(ratios)), f"{label} wins": (ratios < 1).sum()}
        yield row


def find_records_directory(options):
    directory = options.records_directory
    return directory / "wide" if directory and (directory / "wide").is_dir() else directory


def generate_rows(options):
    directory = find_records_directory(options)
    if not directory or not (tasks := dict(load_tasks(directory, options.is_quick))):
        yield NO_RECORDS_ROW
        return
    u, y = B.generate_record()
    ls.NARX().fit(u, np.abs(y))  # triggers JIT compilation
    scores, peer_errors = {}, []
    for name, task in tasks.items():
        errors_by_peer = load_peer_errors(name, task, directory, options)
        max_error = compute_max_error(task[1], task[3])
        peer_errors.append({peer: min(e, max_error) for peer, e in errors_by_peer.items()})
        best_peer = min(errors_by_peer, key=errors_by_peer.get, default=None)
        for label, settings in FIT_SETTINGS.items():
            result = evaluate_fit(*task, **settings)
            result |= {
                "best peer": best_peer,
                "/ best peer": best_peer and result["error"] / errors_by_peer[best_peer],
            }
            scores.setdefault(label, []).append(result)
            yield {"record": name, "fit": label, **result}
    for name, task in tasks.items():
        for label, variant in build_task_variants(*task).items():
            scores.setdefault(f"NARX(), {label}", []).append(result := evaluate_fit(*variant))
            yield {"record": name, "task": label, **result}
    yield from (summarize_scores(label, result) for label, result in scores.items())
    errors = {label: [result["error"] for result in scores[label]] for label in FIT_SETTINGS}
    yield from compare_with_each_peer(pd.DataFrame(errors), pd.DataFrame(peer_errors))
