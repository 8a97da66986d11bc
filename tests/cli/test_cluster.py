"""Tests against a Dask cluster on the loopback interface."""

import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

distributed = pytest.importorskip("distributed")


def start_local_cluster(n_workers):
    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=2,  # with a single thread, joblib would run in this process
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def cluster():
    with start_local_cluster(2) as running_cluster:
        yield running_cluster


@contextmanager
def kill_first_busy_worker(cluster):
    killed_workers, stop_event = [], threading.Event()

    def poll_workers():
        while not (killed_workers or stop_event.wait(0.002)):
            for worker in list(cluster.scheduler.workers.values()):
                if worker.processing and not killed_workers:
                    os.kill(cluster.workers[worker.name].pid, signal.SIGKILL)
                    killed_workers.append(worker.name)

    watcher = threading.Thread(target=poll_workers)
    watcher.start()
    try:
        yield
    finally:
        stop_event.set()
        watcher.join()
    assert killed_workers, "no work reached the cluster"


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    "command",
    [
        "fit a.csv --no-linear --save {}/a.json",
        "fit a.csv --y-lags 3 --u-lags 3 --degree 2 --search subsampling --save {}/a.json",
        "batch a.csv b.csv c.csv --y-lags 2 --u-lags 2 --degree 2 --save {}",
    ],
)
def test_cluster_models_equal_local_models_after_worker_failure(
    run_cli, write_log, cluster, command
):
    for seed, name in enumerate("abc"):
        write_log(f"{name}.csv", seed, y=lambda frame: np.tanh(frame.y))
    for directory in ("local", "remote"):
        Path(directory).mkdir()
    assert run_cli(command.format("local"), "-y", "y", "-j", "1").exit_status == 0
    with kill_first_busy_worker(cluster):
        remote_result = run_cli(
            command.format("remote"), "-y", "y", "--dask", cluster.scheduler_address
        )
    assert remote_result.exit_status == 0
    local_files, remote_files = (
        {path.name: path.read_text() for path in Path(directory).iterdir()}
        for directory in ("local", "remote")
    )
    assert local_files == remote_files != {}


def test_unusable_cluster_prints_one_error_line(run_cli_expecting_error, write_log, monkeypatch):
    write_log()
    monkeypatch.setattr("lagsieve.cli.execution_context.CLUSTER_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        assert f"no Dask scheduler responds at {address}" in run_cli_expecting_error(
            "fit log.csv -y y --dask", address
        )
    assert "an address like" in run_cli_expecting_error("fit log.csv -y y --dask carrier://pigeon")
    monkeypatch.setattr("lagsieve.cli.execution_context.CLUSTER_TIMEOUT_SECONDS", 2)
    with start_local_cluster(0) as empty_cluster:
        assert "no worker" in run_cli_expecting_error(
            "batch log.csv -y y --dask", empty_cluster.scheduler_address
        )
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "dask[distributed]" in run_cli_expecting_error("fit log.csv -y y --dask", address)
