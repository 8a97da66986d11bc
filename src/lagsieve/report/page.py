"""The self-contained HTML report on a fitted model or selector."""

import os
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from lagsieve.data.atomic_write import write_text
from lagsieve.data.destinations import Destination, check_destinations
from lagsieve.data.file_kinds import FileKind
from lagsieve.data.overlap import check_no_overlap
from lagsieve.data.record import Record
from lagsieve.data.signals import build_model_record
from lagsieve.errors import InputError
from lagsieve.identify.evaluation import Evaluation, build_evaluation
from lagsieve.rendering import render_template
lazy from lagsieve.report.contents import build_model_context, build_selector_context
lazy from lagsieve.report.workflow_pages import build_inspection_context, build_tuning_context
lazy from lagsieve.workflow.inspection import RecordInspection
lazy from lagsieve.workflow.tuning.result import PIDTuning

_PACKAGES = ("lagsieve", "numpy", "scipy", "numba", "scikit-learn")


def save_report(
    fitted: Any,
    path: str | os.PathLike[str],
    *,
    tests: Any = None,
    init: int | None = None,
    linear: Any = None,
    points: Any = None,
    facts: Mapping[str, str] | None = None,
    command: str | None = None,
    warnings: Iterable[str] = (),
) -> None:
    """Write a self-contained HTML report on a fitted model or selector.

    Parameters
    ----------
    fitted : NARX, KernelSelector, AdditiveSelector or LocalSelector
        The fitted model or selector, or the result of `inspect_record` or `tune_pid`.
    path : path-like
        The file to write, in UTF-8. An existing file is replaced only if it is a report.
    tests : (u, y), or a dict of such pairs by label, optional
        For a model, the test records. One that overlaps the training record raises `InputError`.
    init : int, optional
        The number of measured outputs that initialize each free-run simulation; by default the
        model's `warmup_`.
    linear : NARX or False, optional
        The linear baseline; by default the model's `linear_`. False omits the comparison.
    points : array-like or DataFrame, optional
        For a local selector, operating points to list, in the format of `select_at`.
    facts : dict of str, optional
        Additional rows for the reproducibility table, such as {"Read": "log.csv, 500 rows"}.
    command : str, optional
        The command that reproduces the fit.
    warnings : iterable of str
        Messages to show in addition to the warnings of the fit.

    Examples
    --------
    >>> import pathlib, numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> ls.save_report(model, "page.html", facts={"Rig": "number 3"})
    >>> page = pathlib.Path("page.html").read_text("utf-8")
    >>> "u[t-1]" in page, "number 3" in page
    (True, True)
    """
    check_destinations([Destination("path", Path(path), FileKind.REPORT)])
    if isinstance(fitted, RecordInspection | PIDTuning):
        build_context: Any = (
            build_tuning_context if isinstance(fitted, PIDTuning) else build_inspection_context
        )
        write_html_report(path, build_context(fitted), facts, command, warnings)
        return
    check_is_fitted(fitted)
    evaluation = None
    if hasattr(fitted, "model_") and points is None:
        records = _convert_tests(fitted, tests, init)
        linear = fitted.linear_ if linear is None else linear or None
        baseline = getattr(linear, "model_", linear)
        evaluation = build_evaluation(fitted.model_, fitted.fit_result_, baseline, records, init)
    elif not hasattr(fitted, "variables_") or any(x is not None for x in (tests, init, linear)):
        raise InputError(
            "a report takes a NARX model (with tests, init and linear) or a selector (with points)"
        )
    write_html_report(
        path, build_report_context(fitted, evaluation, points), facts, command, warnings
    )


def _convert_tests(estimator: Any, tests: Any, init: int | None) -> dict[str, Record]:
    """Convert `tests` to records by label, and check that none overlaps the training record."""
    if tests is None:
        return {}
    records = {}
    for label, test in (tests if isinstance(tests, Mapping) else {"test": tests}).items():
        if not (isinstance(test, tuple | list) and len(test) == 2):
            raise InputError("tests must be a pair (u, y), or a dict of such pairs by label")
        records[str(label)] = record = build_model_record(estimator.model_, *test)
        if estimator.fit_result_ is not None:
            check_no_overlap(estimator.fit_result_.record, record, repr(label), init)
    return records


def build_report_context(
    estimator: Any, evaluation: Evaluation | None, points: Any
) -> dict[str, Any]:
    """Build the template context of a model with its `evaluation`, or else of a selector."""
    return (
        build_model_context(estimator, evaluation)
        if evaluation
        else build_selector_context(estimator, points)
    )


def write_html_report(
    path: str | os.PathLike[str],
    context: dict[str, Any],
    facts: Mapping[str, str] | None,
    command: str | None,
    warnings: Iterable[str],
) -> None:
    """Render the template `context` to `path`. The other parameters are those of `save_report`."""
    unique_warnings = dict.fromkeys([*context.pop("warnings"), *warnings])
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    facts = {
        **(facts or {}),
        **context.pop("metadata"),
        **({"Command": command} if command else {}),
        "Versions": f"{versions}, Python {platform.python_version()}",
    }
    text = render_template(
        context.pop("template"), **context, warnings=unique_warnings, metadata=facts
    )
    write_text(path, text)
