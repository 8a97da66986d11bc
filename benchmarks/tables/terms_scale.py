"""The term search on large jobs: time, memory, threads, and kernel throughput."""

import time
from itertools import combinations_with_replacement

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.harness import measure_seconds, run_in_subprocess
from benchmarks.tables.terms import fit_lagsieve
from lagsieve.runtime.arrays import allocate_aligned
from lagsieve.terms.products import correlate_products, plan_products

ACCUMULATOR_COUNT = 12  # enough independent accumulators to saturate two FMA units


def generate_hammerstein_record(row_count, input_count):
    """Generate a Hammerstein record without a Python loop. Only the last input is relevant."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, (row_count, input_count))
    last_input = u[:, -1]
    forcing = lfilter([0, 0.4], [1], last_input * (1 + last_input * (1 + last_input))) + rng.normal(
        0, 0.1, row_count
    )
    return u, lfilter([1], [1, -0.8], forcing)


def measure_search(search, row_count, input_count, lags, degree, n_jobs):
    """Return (seconds, candidate count). Run it in a new process to measure peak memory."""
    basis = ls.Polynomial(degree)
    fit_lagsieve(*generate_hammerstein_record(300, 1), search, 2, ls.Polynomial(3))
    u, y = generate_hammerstein_record(row_count, input_count)
    start = time.perf_counter()
    model = fit_lagsieve(u, y, search, lags, basis, n_jobs)
    return time.perf_counter() - start, len(model.basis_.candidates_)


def build_scale_row(search, row_count, input_count, lags, degree):
    (one_thread_seconds, candidate_count), _ = run_in_subprocess(
        measure_search, search, row_count, input_count, lags, degree, 1
    )
    (two_thread_seconds, _), peak_gb = run_in_subprocess(
        measure_search, search, row_count, input_count, lags, degree, 2
    )
    return {
        "job": repr(search),
        "size": f"{row_count:,} rows, {input_count} in, lags {lags}, degree {degree}",
        "candidates": f"{candidate_count:,}",
        "one thread s": one_thread_seconds,
        "two threads s": two_thread_seconds,
        "speed-up": one_thread_seconds / two_thread_seconds,
        "peak GB": peak_gb,
    }


def measure_peak_fma_rate(lane_count):
    """Return multiply-adds per second in an FMA-only loop, on vectors of `lane_count` doubles."""

    @intrinsic
    def run_fma_loop(typing_context, iteration_count, multiplier):
        def emit_ir(context, builder, signature, arguments):
            vector_type = ir.VectorType(ir.DoubleType(), lane_count)
            fma_type = ir.FunctionType(vector_type, [vector_type] * 3)
            name = f"llvm.fmuladd.v{lane_count}f64"
            fma = cgutils.get_or_insert_function(builder.module, fma_type, name)
            factor = builder.insert_element(
                vector_type([0.5] * lane_count), arguments[1], ir.IntType(32)(0)
            )
            initial_values = [
                vector_type([float(i + lane) for lane in range(lane_count)])
                for i in range(ACCUMULATOR_COUNT)
            ]
            accumulators = [
                cgutils.alloca_once_value(builder, initial_value)
                for initial_value in initial_values
            ]
            with cgutils.for_range(builder, arguments[0]):
                for accumulator in accumulators:
                    builder.store(
                        builder.call(fma, [builder.load(accumulator), factor, factor]), accumulator
                    )
            result = arguments[1]
            for accumulator in accumulators:
                for lane in range(lane_count):
                    value = builder.extract_element(builder.load(accumulator), ir.IntType(32)(lane))
                    result = builder.fadd(result, value)
            return result

        return numba.float64(numba.int64, numba.float64), emit_ir

    run_compiled_loop = numba.njit(
        lambda iteration_count, multiplier: run_fma_loop(iteration_count, multiplier)
    )
    iteration_count = 2_000_000
    return (
        iteration_count
        * ACCUMULATOR_COUNT
        * lane_count
        / measure_seconds(lambda: run_compiled_loop(iteration_count, 0.5), repeats=20)
    )


def generate_kernel_rows():
    """One multiply-add per row and candidate is counted; forming the products is not."""
    peak_rate, row_count = max(map(measure_peak_fma_rate, (2, 4, 8))), 8_000
    for variable_count, degree in ((12, 3), (20, 3), (40, 3), (50, 2), (12, 5)):
        table = np.array(list(combinations_with_replacement(range(variable_count + 1), degree)))
        plan, x = plan_products(table), allocate_aligned(variable_count + 1, row_count)
        x[:] = np.random.default_rng(0).uniform(-1, 1, x.shape)
        rate = (
            len(table)
            * row_count
            / measure_seconds(lambda p=plan, x=x: correlate_products(p, x, x[0]), repeats=30)
        )
        yield {
            "search kernel": f"{variable_count} variables, degree {degree}",
            "G multiply-adds/s": rate / 1e9,
            "machine's peak": peak_rate / 1e9,
            "% of peak": 100 * rate / peak_rate,
        }


def generate_rows(options):
    yield from generate_kernel_rows()
    yield build_scale_row(ls.Forward(n_terms=20), 100_000, 1, 10, 3)
    if not options.is_quick:
        yield build_scale_row(ls.Forward(n_terms=20), 1_000_000, 1, 10, 3)
        yield build_scale_row(ls.Forward(n_terms=15), 10_000_000, 1, 6, 3)
        yield build_scale_row(ls.Exchange(), 1_000_000, 1, 6, 3)
        yield build_scale_row(ls.Exchange(), 20_000, 50, 3, 2)
        yield build_scale_row(ls.Exchange(), 20_000, 1, 200, 2)
        yield build_scale_row(ls.Exchange(), 20_000, 1, 8, 5)
        yield build_scale_row(ls.Subsampling(), 20_000, 1, 6, 3)
