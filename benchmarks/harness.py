"""Options, timing and memory measurement shared by the benchmark tables."""

import multiprocessing
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Options:
    records_directory: Path | None
    is_quick: bool  # use fewer seeds and skip the largest sizes
    with_peers: bool
    peer_errors_path: Path | None = None  # CSV cache of the peers' cross-domain errors


def measure_seconds(job, repeats=5, budget_seconds=3.0):
    """Return the minimum time of `job()` in `repeats` + 1 calls, with one BLAS/OpenMP thread.

    Calls stop when their total time reaches `budget_seconds`. If the first call exceeds that, its
    time is returned, so trigger any JIT compilation on a small input beforehand.
    """
    durations = []
    with threadpool_limits(1):
        while len(durations) <= repeats and sum(durations) < budget_seconds:
            start = time.perf_counter()
            job()
            durations.append(time.perf_counter() - start)
    return min(durations)


def build_speed_row(job, size, lagsieve_seconds, peer_name, peer_seconds):
    """Return one row of a speed table. `peer_seconds` is None if no peer was run."""
    return {
        "job": job,
        "size": size,
        "lagsieve s": lagsieve_seconds,
        "peer": peer_name,
        "peer s": peer_seconds,
        "speed-up": peer_seconds / lagsieve_seconds if peer_seconds else None,
    }


def run_in_subprocess(job, *arguments):
    """Return `job(*arguments)` and the peak memory of its subprocess in GB (Linux only)."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, job, *arguments).result()


def measure_command(command, directory):
    """Return the elapsed seconds of `command` and its peak memory in GB (Linux only).

    A child's ru_maxrss includes its parent's memory, so a small new process starts `command`.
    """
    return run_in_subprocess(_measure_child_process, command, directory)[0]


def _measure_child_process(command, directory):
    start = time.perf_counter()
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    elapsed_seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)}: {process.stderr}")
    if sys.platform != "linux":
        return elapsed_seconds, None
    import resource

    return elapsed_seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20


def _run_with_peak_memory(job, *arguments):
    result, status_path = job(*arguments), Path("/proc/self/status")
    peak_matches = (
        re.findall(r"VmHWM:\s*(\d+)", status_path.read_text()) if status_path.exists() else []
    )
    return result, int(peak_matches[0]) / 2**20 if peak_matches else None
