"""The kernel cache, tested on a small package that is reimported for each call."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from lagsieve.runtime import jit

IMPORT_LINE = "from lagsieve.runtime.jit import kernel\n"
SOURCES = {
    "constants": "OFFSET = 1\nUNUSED = 2\n",
    "inner": IMPORT_LINE + "@kernel\ndef scale_input(x):\n    return 2 * x\n",
    "middle": IMPORT_LINE + "from toy.inner import scale_input\n"
    "@kernel\ndef call_inner(x):\n    return scale_input(x)\n",
    "outer": IMPORT_LINE + "from toy.constants import OFFSET\nfrom toy.middle import call_inner\n"
    "@kernel\ndef add_offset(x):\n    return call_inner(x) + OFFSET\n",
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield directory
    unload_package()


def unload_package():
    for name in ["toy", *(f"toy.{name}" for name in SOURCES)]:
        sys.modules.pop(name, None)


def import_kernel():
    unload_package()
    return importlib.import_module("toy.outer").add_offset


def call_kernel(x=10):
    add_offset = import_kernel()
    return add_offset(x), "loaded" if add_offset.stats.cache_hits else "compiled"


def replace_in_file(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_second_process_loads_cached_kernel(package_directory):
    assert call_kernel() == (21, "compiled")
    script = "from toy.outer import add_offset as f; print(f(10), len(f.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=package_directory.parent, env=environment
    )
    assert output.split() == [b"21", b"1"]


def test_signatures_are_cached_separately(package_directory):
    assert [call_kernel(10), call_kernel(0.25)] == [(21, "compiled"), (1.5, "compiled")]
    assert [call_kernel(10), call_kernel(0.25)] == [(21, "loaded"), (1.5, "loaded")]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("inner.py", "2 * x", "30 * x", (301, "compiled")),
        ("constants.py", "OFFSET = 1", "OFFSET = 50", (70, "compiled")),
        ("constants.py", "UNUSED = 2", "UNUSED = 50", (21, "loaded")),
    ],
)
def test_only_dependency_edits_trigger_recompilation(package_directory, file, old, new, expected):
    call_kernel()
    replace_in_file(package_directory / file, old, new)
    assert call_kernel() == expected


def test_intrinsic_edit_recompiles_callers(package_directory):
    (package_directory / "inner.py").write_text(
        "from numba.extending import intrinsic\n@intrinsic\ndef scale_input(_, x):\n"
        "    return x(x), lambda _, builder, __, xs: builder.add(xs[0], xs[0])\n"
    )
    assert [call_kernel(), call_kernel()] == [(21, "compiled"), (21, "loaded")]
    replace_in_file(package_directory / "inner.py", "builder.add", "builder.mul")
    jit._hash_file.cache_clear()  # as in a new process
    assert call_kernel() == (101, "compiled")


def test_edit_between_import_and_first_call_invalidates_cache(package_directory):
    add_offset = import_kernel()
    replace_in_file(package_directory / "inner.py", "2 * x", "30 * x")
    assert add_offset(10) == 21
    assert call_kernel() == (301, "compiled")


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"garbage" * 100,
        lambda data: data[:500] + bytes(200) + data[700:],  # still a valid pickle
    ],
    ids=["empty", "truncated", "garbage", "zeroed"],
)
def test_corrupt_cache_causes_one_recompilation(package_directory, corrupt_content):
    call_kernel()
    for file in package_directory.rglob("*.nb?"):
        file.write_bytes(corrupt_content(file.read_bytes()))
    assert [call_kernel(), call_kernel()] == [(21, "compiled"), (21, "loaded")]


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
def test_unwritable_cache_does_not_load_stale_code(package_directory, monkeypatch, error_code):
    def raise_os_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    call_kernel()
    replace_in_file(package_directory / "inner.py", "2 * x", "30 * x")
    monkeypatch.setattr(Path, "write_bytes", raise_os_error)
    assert [call_kernel(), call_kernel()] == [(301, "compiled")] * 2


def test_kernels_run_without_cache_directory(package_directory, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", raise_permission_error)
    assert [call_kernel(), call_kernel()] == [(21, "compiled")] * 2


def test_disabled_jit_is_reported_by_name():
    process = subprocess.run(
        [sys.executable, "-m", "lagsieve", "demo"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 2
    assert "NUMBA_DISABLE_JIT is set" in process.stderr
