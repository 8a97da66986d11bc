"""Single-thread CPU seconds of `NARX()` and fastcan's multi-step fit on the cross-domain records.

fastcan's time covers the one-step grid search, the multi-step fits of the best configurations,
the refit and one test simulation. It uses at most `peers.MAX_ROWS` rows; lagsieve uses all rows.
"""

import time

import numpy as np
import pandas as pd
from scipy.stats import gmean

import lagsieve as ls
from benchmarks import cross_domain_peers
from benchmarks.systems import B
from benchmarks.tables.cross_domain import (
    NO_RECORDS_ROW,
    evaluate_fit,
    find_records_directory,
    load_tasks,
)

PEER_NAME = "fastcan_multistep"


def measure_fastcan(task):
    start = time.process_time()
    return cross_domain_peers.compute_peer_errors(*task, peer_name=PEER_NAME)[
        PEER_NAME
    ], time.process_time() - start


def build_row(name, error, cpu_seconds, peer_error=None, peer_seconds=None):
    return {
        "record": name,
        "error": error,
        "CPU s": cpu_seconds,
        "fastcan's error": peer_error,
        "fastcan's CPU s": peer_seconds,
        "speed-up": peer_seconds / cpu_seconds if peer_seconds and cpu_seconds else None,
    }


def generate_rows(options):
    directory = find_records_directory(options)
    if not directory or not (tasks := dict(load_tasks(directory, options.is_quick))):
        yield NO_RECORDS_ROW
        return
    u, y = B.generate_record()
    ls.NARX().fit(u, np.abs(y))  # triggers JIT compilation
    if options.with_peers:
        cross_domain_peers.fit_fastcan(
            u[:, None], y[:, None], 2, 1, 2, max_evaluations=1
        )  # imports fastcan
    result_rows = []
    for name, task in tasks.items():
        result = evaluate_fit(*task)
        result_rows.append(
            build_row(
                name,
                result["error"],
                result["CPU s"],
                *(measure_fastcan(task) if options.with_peers else ()),
            )
        )
        yield result_rows[-1]
    table = pd.DataFrame(result_rows).set_index("record").astype(float)
    cpu_seconds, peer_seconds = table["CPU s"].sum(), table["fastcan's CPU s"].sum() or None
    yield {
        "records": len(table),
        "failures": table["CPU s"].isna().sum(),
        "CPU s": cpu_seconds,
        "fastcan's CPU s": peer_seconds,
        "speed-up": peer_seconds and peer_seconds / cpu_seconds,
        "by record, geometric mean": peer_seconds and float(gmean(table["speed-up"].dropna())),
    }
