"""Numba decorators for all kernels, and the disk cache of their machine code."""

import json
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from numbers import Number
from pathlib import Path
from typing import Any, Protocol

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from lagsieve.errors import InputError

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but lagsieve's kernels use SIMD intrinsics that run only when "
        "compiled: unset that environment variable"
    )

_CHECKSUM_BYTES = sha256().digest_size
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}


class _ChecksumCache(FunctionCache):
    """A cache with one file per signature, in Numba's cache directory.

    Each file starts with a checksum of the machine code and of its source dependencies. Numba's own
    cache tracks only the kernel's file, and runs what it reads without validation. Here a stale,
    corrupt or partly written file fails the checksum and is recompiled.
    """

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function)
        self._globals = function.__globals__
        # Read at import, because the file may be edited before the kernel's first call.
        self._source_stamp = (
            self._impl.locator.get_source_stamp(),
            json.dumps(options, default=sorted),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Initialize only the runtime: Numba's loader also imports all its implementations.
        rtsys.initialize(target_context)
        with suppress(Exception):
            content = self._get_file_path(sig, target_context.codegen()).read_bytes()
            code = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] == self._compute_checksum(code):
                return self._impl.rebuild(target_context, pickle.loads(code))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            code = dumps(self._impl.reduce(data))
            with suppress(OSError):
                self._impl.locator.ensure_cache_path()
                self._get_file_path(sig, data.codegen).write_bytes(
                    self._compute_checksum(code) + code
                )

    def _get_file_path(self, sig: Any, codegen: Any) -> Path:
        variant = sha256(repr((sig, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")

    def _compute_checksum(self, code: bytes) -> bytes:
        return sha256(
            repr((numba.__version__, self._collect_dependencies(set()))).encode() + code
        ).digest()

    def _collect_dependencies(self, visited_modules: set[str]) -> list[Any]:
        """Return the kernel's source stamp, and the module globals that can be compiled into it.

        These are numbers, named tuple fields, intrinsics and, recursively, other kernels.
        """
        dependencies: list[Any] = [self._source_stamp]
        if (module := self._globals["__name__"]) not in visited_modules:
            visited_modules.add(module)
            for value in list(self._globals.values()):
                if isinstance(kernel_cache := getattr(value, "_cache", None), _ChecksumCache):
                    dependencies += kernel_cache._collect_dependencies(visited_modules)
                elif definition := getattr(value, "_defn", None):  # an intrinsic
                    dependencies.append(_hash_file(definition.__code__.co_filename))
                elif isinstance(value, Number):
                    dependencies.append(value)
                elif isinstance(value, type):
                    dependencies += getattr(value, "_fields", ())
        return dependencies


@cache
def _hash_file(file: str) -> bytes:
    return sha256(Path(file).read_bytes()).digest()


class _Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def _build_decorator(**options: Any) -> _Decorator:
    """Return a decorator that compiles a kernel lazily with the Numba `options`, and caches it.

    By default a kernel cannot allocate arrays, which disables reference counting. That costs an
    atomic operation per array in each inner call, and much of the compile time.
    """
    defaults: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    options = defaults | options

    def compile_lazily[Function: Callable[..., Any]](function: Function) -> Function:
        dispatcher: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):  # no writable cache directory
            dispatcher._cache = _ChecksumCache(function, options)
        return dispatcher

    return compile_lazily


#: Strict IEEE arithmetic, in source order.
kernel = _build_decorator()
#: Sums may be reordered and fused, so that loops vectorize. NaN and infinity are preserved.
vector_kernel = _build_decorator(fastmath=_FASTMATH_FLAGS)
#: A `vector_kernel` that may allocate arrays.
allocating_kernel = _build_decorator(fastmath=_FASTMATH_FLAGS, _nrt=True)
#: Callable only from other kernels, which avoids compiling a Python wrapper. Numba gives a literal
#: such as 0 its own type, and would compile the kernel twice: pass `ZERO`.
inner_kernel = _build_decorator(no_cpython_wrapper=True)
inner_vector_kernel = _build_decorator(no_cpython_wrapper=True, fastmath=_FASTMATH_FLAGS)
ZERO: Any = np.int64(0)
#: A small kernel that is inlined into its caller.
inline_kernel = _build_decorator(inline="always")
