"""The context of long computations: spinner, compilation notice and optional Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import joblib
from numba.core import event

from lagsieve import InputError
from lagsieve.cli import console

#: The timeout for connecting to the scheduler, and again for its first worker.
CLUSTER_TIMEOUT_SECONDS = 10

_CACHED_COMPILE_NOTICE = "compiling kernels for this machine (first run only)"
_UNCACHED_COMPILE_NOTICE = (
    "compiling kernels on every run: set NUMBA_CACHE_DIR to a writable directory"
)


class _CompileListener(event.Listener):
    """Print a notice at the first compile event. Numba sends that event only on a cache miss."""

    is_notice_printed = False

    def on_start(self, event: event.Event) -> None:
        if not self.is_notice_printed:
            self.is_notice_printed = True
            has_cache = event.data["dispatcher"].stats.cache_path is not None
            console.print_notice(_CACHED_COMPILE_NOTICE if has_cache else _UNCACHED_COMPILE_NOTICE)

    def on_end(self, event: event.Event) -> None:
        pass


_compile_listener = _CompileListener()


@contextmanager
def enter_execution_context(stage: str, dask_address: str | None = None) -> Iterator[None]:
    """Show progress, starting with `stage`, and use the cluster at `dask_address`, if any."""
    with ExitStack() as stack:
        if dask_address is not None:
            stack.enter_context(_use_cluster(dask_address))
        stack.enter_context(console.show_spinner(stage))
        stack.enter_context(event.install_listener("numba:compile", _compile_listener))
        yield


@contextmanager
def _use_cluster(address: str) -> Iterator[None]:
    """Make the Dask cluster at `address` the joblib backend within the context."""
    with _connect_client(address) as client:
        from distributed import KilledWorker

        try:
            client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no worker") from None
        try:
            with joblib.parallel_config(backend="dask", client=client):
                yield
        except KilledWorker:
            raise InputError(
                "one task killed several Dask workers: give them more memory"
            ) from None


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask requires Dask: pip install 'dask[distributed]'") from None
    # Dask also logs the errors that it raises, which would print them twice.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CLUSTER_TIMEOUT_SECONDS, set_as_default=False)
    except OSError:
        raise InputError(f"no Dask scheduler responds at {address}") from None
    except ValueError, TypeError, RuntimeError:
        raise InputError(f"--dask takes an address like tcp://host:8786, not {address!r}") from None
