"""`NARX()` on records of unusual shapes: time, memory and threads."""

import time

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.harness import run_in_subprocess

SHAPES = [  # rows, inputs, outputs, experiments
    (100, 1, 1, 1),
    (1_000, 1, 1, 1),
    (20_000, 1, 1, 500),
    (5_000, 50, 1, 1),
    (5_000, 2, 8, 1),
    (1_000_000, 1, 1, 1),
    (10_000_000, 1, 1, 1),
]


def generate_record(row_count, input_count, output_count, experiment_count):
    """Simulate tanh between two filters. No polynomial is exact, so every search stage runs."""
    rng = np.random.default_rng(0)
    u = rng.standard_normal((row_count, input_count))
    y = np.empty((row_count, output_count))
    for j in range(output_count):
        hidden_signal = np.tanh(lfilter([0, 0.6], [1, -0.7 + 0.05 * j], u[:, -1 - j % input_count]))
        y[:, j] = lfilter([0.3], [1, -1.1, 0.4], hidden_signal) + 0.02 * rng.standard_normal(
            row_count
        )
    return np.split(u, experiment_count), np.split(y, experiment_count)


def measure_fit(shape, n_jobs):
    ls.NARX().fit(*generate_record(200, 1, 1, 1))
    u, y = generate_record(*shape)
    start = time.perf_counter()
    model = ls.NARX(n_jobs=n_jobs).fit(u, y)
    return time.perf_counter() - start, len(model.terms_), model.score(u, y)


def generate_rows(options):
    for shape in SHAPES[: 3 if options.is_quick else None]:
        (one_thread_seconds, *_), _ = run_in_subprocess(measure_fit, shape, 1)
        (two_thread_seconds, n_terms, score), peak_gb = run_in_subprocess(measure_fit, shape, 2)
        yield {
            "rows": f"{shape[0]:,}",
            **dict(zip(("inputs", "outputs", "experiments"), shape[1:], strict=True)),
            "terms": n_terms,
            "R^2": f"{score:.4f}",
            "one thread s": one_thread_seconds,
            "two threads s": two_thread_seconds,
            "peak GB": peak_gb,
        }
