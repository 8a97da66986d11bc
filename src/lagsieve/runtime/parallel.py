"""Parallel maps: threads over the blocks of an array computation, and joblib over whole fits."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController

from lagsieve.parameter_checks import check_n_jobs

_blas_lock = threading.Lock()
_blas_limits: list = []


def map_blocks[Item, Result](
    function: Callable[[Item], Result], blocks: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Apply a GIL-free `function` to each of `blocks` on local threads, preserving the order.

    The thread pool is persistent, because a joblib call costs about 10 ms, more than most kernel
    calls. `function` must not itself call `map_blocks` with more than one job.
    """
    blocks = list(blocks)
    thread_count = _resolve_thread_count(n_jobs) if len(blocks) > 1 else 1
    if thread_count == 1:
        return [function(block) for block in blocks]
    return list(_get_thread_pool(thread_count, os.getpid()).map(function, blocks))


def map_tasks[Item, Result](
    function: Callable[[Item], Result], tasks: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Map `function` over `tasks`, on threads or on the `joblib.parallel_config` backend."""
    if is_shared_memory_backend():
        return map_blocks(function, tasks, n_jobs)
    return joblib.Parallel(n_jobs)(joblib.delayed(_run_task)(function, task) for task in tasks)


def is_shared_memory_backend() -> bool:
    """Return whether the active joblib backend shares memory with this process."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    return getattr(backend, "supports_sharedmem", False)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that `n_jobs` sets the core count and sums are reproducible."""
    # The limit is process-wide, so only the outermost context sets and restores it.
    with _blas_lock:
        _blas_limits.append(
            None if _blas_limits else _get_blas_controller().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


def _run_task[Item, Result](function: Callable[[Item], Result], task: Item) -> Result:
    with limit_blas_threads():
        return function(task)


def _resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count, with joblib's meaning of None and negative values."""
    if n_jobs == 1:
        return 1
    if n_jobs is None:
        return joblib.effective_n_jobs(None)
    check_n_jobs(n_jobs)
    return n_jobs if n_jobs > 0 else max(_get_core_count() + 1 + n_jobs, 1)


_get_core_count = cache(joblib.cpu_count)
_get_blas_controller = cache(ThreadpoolController)


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a pool cached by `process_id`: a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="lagsieve")
