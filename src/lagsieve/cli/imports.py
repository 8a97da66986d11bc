"""Import optimizations. Loading the libraries takes longer than a short fit."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_command(name: str) -> ModuleType:
    """Import the module of the command `name`, deferring scikit-learn's imports of SciPy."""
    _import_with_lazy_scipy("sklearn.base", within="sklearn")
    return _import_without_gc(f"lagsieve.cli.{name}")


def import_filters() -> None:
    """Import `scipy.signal` with lazy dependencies.

    An eager import would take a quarter of the time of an automatic fit.
    """
    _import_with_lazy_scipy("scipy.signal", within="scipy.signal")


def _import_without_gc(name: str) -> ModuleType:
    """Import the module `name` with garbage collection disabled, and freeze its objects."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def _import_with_lazy_scipy(name: str, within: str) -> None:
    """Import the module `name`, deferring imports of SciPy subpackages by the package `within`.

    lagsieve never calls most of them. A deferred module is still loaded on first use.
    """

    def is_lazy(importer: str | None, module: str, _: object) -> bool:
        is_deferrable = module.startswith("scipy") and not module.startswith((within, "scipy._"))
        return is_deferrable and (importer or "").startswith(f"{within}.")

    if name in sys.modules:
        return
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(is_lazy)
    sys.set_lazy_imports("all")
    try:
        _import_without_gc(name)
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)
