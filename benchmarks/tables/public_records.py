"""Free-run RMSE of `NARX()` on the public records, against the best tuned peer."""

import time
import warnings

import numpy as np

import lagsieve as ls
from benchmarks import peers
from benchmarks.records import TASKS, load_record
from benchmarks.systems import B


def measure_fit(u, y, **settings):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    model = ls.NARX(**settings).fit(u, y)
    return model, time.perf_counter() - wall_start, time.process_time() - cpu_start


def generate_rows(options):
    if options.records_directory is None:
        yield {"skipped": "pass --records with the directory of the public records"}
        return
    u, y = B.generate_record()
    ls.NARX().fit(u, np.abs(y))  # triggers JIT compilation
    ratios = []
    for task in TASKS:
        u, y = load_record(options.records_directory, task.training_file)
        if options.is_quick and len(y) > 5000:
            continue
        single_equation, *_ = measure_fit(u, y, structure="narx")
        model, wall_seconds, cpu_seconds = measure_fit(u, y)
        peer_results = (
            peers.tune_peers(u, y, task.warmup_sample_count) if options.with_peers else {}
        )
        for label, file in task.test_files.items():
            u_test, y_test = load_record(options.records_directory, file)

            def compute_test_error(simulate, u=u_test, y=y_test, task=task):
                with warnings.catch_warnings(action="ignore"):
                    return task.unit_scale * peers.compute_free_run_rmse(
                        simulate, u, y, task.warmup_sample_count
                    )

            peer_errors = {
                name: compute_test_error(simulate) for name, (simulate, _) in peer_results.items()
            }
            best_peer = min(peer_errors, key=peer_errors.get, default=None)
            lagsieve_errors = (
                compute_test_error(single_equation.simulate),
                compute_test_error(model.simulate),
            )
            ratios += [np.divide(lagsieve_errors, peer_errors[best_peer])] if best_peer else []
            yield {
                "record": label,
                "one equation": lagsieve_errors[0],
                "one-equation terms": len(single_equation.terms_),
                "NARX()": lagsieve_errors[1],
                "terms": len(model.terms_),
                "structure": model.front_.query("chosen").structure.item(),
                "wall s": wall_seconds,
                "CPU s": cpu_seconds,
                "best peer": best_peer,
                "peer error": peer_errors.get(best_peer),
                "peer CPU s": best_peer and peer_results[best_peer][1],
            }
    if ratios:
        single_equation_ratio, automatic_ratio = np.exp(np.log(ratios).mean(axis=0)).tolist()
        yield {
            "geometric mean of lagsieve / best peer, one equation": single_equation_ratio,
            "NARX()": automatic_ratio,
        }
