"""An assertion for multithreading tests, which is needed because small jobs use one thread."""

from contextlib import contextmanager
from unittest import mock

from lagsieve.runtime import parallel


@contextmanager
def assert_uses_two_threads():
    with mock.patch.object(parallel, "_get_thread_pool", wraps=parallel._get_thread_pool) as pool:
        yield
    assert {call.args[0] for call in pool.call_args_list} == {2}, "expected a 2-thread pool"
