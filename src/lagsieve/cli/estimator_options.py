"""Construction of a `NARX` estimator from the options of `fit` and `batch`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lagsieve import NARX, InputError
from lagsieve.cli.constraint_parser import parse_bounds, parse_gains, parse_periods
from lagsieve.cli.imports import import_filters
from lagsieve.cli.lag_parser import check_lag_syntax, parse_lags
from lagsieve.cli.logs import SignalRoles
from lagsieve.cli.options import BatchOptions, FitOptions
from lagsieve.cli.spec_parser import BASES, SEARCHES, SELECTORS, parse_spec
from lagsieve.formatting import format_count
from lagsieve.identify.settings import Settings
from lagsieve.parameter_checks import check_choice, check_count
from lagsieve.runtime.arrays import Floats

_WEIGHT_POWERS = {"abs": 1, "square": 2, "inverse-abs": -1, "inverse-square": -2}
#: The lower limit of the prediction's magnitude, as a fraction of its mean. It bounds the inverse
#: weights.
_MIN_RELATIVE_MAGNITUDE = 0.01


def build_estimator(options: FitOptions | BatchOptions, roles: SignalRoles | None = None) -> NARX:
    """Build an unfitted `NARX` from `options`, and validate its parameters.

    Lags are resolved against the signals in `roles`. Without `roles`, only their syntax is checked.
    """
    for name, minimum in {
        "degree": 1,
        "terms": 1,
        "pick": 1,
        "horizon": 1,
        "init": 0,
        "seed": 0,
    }.items():
        check_count(f"--{name}", getattr(options, name), minimum, optional=True)
    estimator = NARX(
        basis=_parse_basis(options),
        search=_parse_search(options),
        screen=parse_spec(options.screen, "--screen", SELECTORS) if options.screen else None,
        weights=_parse_weight_function(options.weights),
        center="auto" if options.center is None else options.center,
        refine=_parse_refine(options),
        structure=_parse_structure(options.structure),
        average=options.average,
        horizon=options.horizon,
        gains=parse_gains(options.gains, roles),
        bounds=parse_bounds(options.bounds),
        include=options.include or None,
        periods=parse_periods(options.periods),
        n_jobs=options.jobs,
        random_state=options.seed,
    )
    if estimator.screen:  # a batch already runs one file per thread
        estimator.screen.n_jobs = 1 if isinstance(options, BatchOptions) else options.jobs
    if roles:
        estimator.y_lags = parse_lags(options.y_lags, "--y-lags", roles.outputs, "auto")
        estimator.u_lags = parse_lags(options.u_lags, "--u-lags", roles.inputs, "auto")
        # a time series has no input lags to select
        if not roles.inputs and options.y_lags:
            estimator.u_lags = 0
    else:
        check_lag_syntax(options.y_lags, "--y-lags")
        check_lag_syntax(options.u_lags, "--u-lags")
    if not build_settings(estimator).is_explicit:
        import_filters()
    elif options.pick:
        raise InputError("--pick requires an automatic fit: omit the lags, basis or search")
    return estimator


def build_settings(estimator: NARX) -> Settings:
    return Settings(**estimator.get_params(deep=False))


def pick_model(estimator: NARX, max_term_count: int | None) -> NARX:
    """Return the most accurate model on the Pareto front with at most `max_term_count` terms.

    If there is none, return the smallest model, with a warning in its fit result. If
    `max_term_count` is None, return `estimator`.
    """
    if max_term_count is None:
        return estimator
    front = estimator.front_
    errors = dict(zip(front.n_terms.tolist(), front.validation_rmse.tolist(), strict=True))
    term_counts = [term_count for term_count in errors if term_count <= max_term_count]
    if term_counts:
        return estimator.pick(min(term_counts[::-1], key=errors.__getitem__))
    smallest = estimator.pick(min(errors))
    limit = format_count(max_term_count, "term")
    warning = f"no model on the Pareto front has at most {limit}; using the smallest"
    result = smallest.fit_result_
    assert result is not None
    smallest.fit_result_ = replace(result, warnings=(*result.warnings, warning))
    return smallest


def _parse_basis(options: FitOptions | BatchOptions) -> Any:
    if options.degree and options.basis:
        raise InputError(
            "specify --degree or --basis, not both; for a sum, use --basis 'polynomial(3)+spline'"
        )
    text = f"polynomial({options.degree})" if options.degree else options.basis or "auto"
    return text if text == "auto" else parse_spec(text, "--basis", BASES)


def _parse_search(options: FitOptions | BatchOptions) -> Any:
    text = options.search or ("forward" if options.terms else "auto")
    search = text if text == "auto" else parse_spec(text, "--search", SEARCHES)
    if options.terms:
        if not hasattr(search, "n_terms"):
            raise InputError("--terms requires --search forward; see also --pick")
        search.n_terms = options.terms
    return search


def _parse_refine(options: FitOptions | BatchOptions) -> bool | str:
    if options.refine_terms and options.refine is False:
        raise InputError("--refine-terms and --no-refine are mutually exclusive")
    return "terms" if options.refine_terms else "auto" if options.refine is None else options.refine


def _parse_structure(texts: list[str] | None) -> str | list[str]:
    names = [name.strip().lower() for text in texts or ["auto"] for name in text.split(",")]
    return names if len(names) > 1 else names[0]


def _parse_weight_function(name: str | None) -> Callable[[Floats], Floats] | None:
    if name is None:
        return None
    check_choice("--weights", name, _WEIGHT_POWERS)
    return partial(compute_magnitude_weights, power=_WEIGHT_POWERS[name])


def compute_magnitude_weights(predictions: Floats, power: int) -> Floats:
    """Return the relative magnitude of `predictions`, raised to `power`, for each sample.

    The relative magnitude is |prediction| / mean(|prediction|), averaged over the outputs.
    """
    magnitudes = np.abs(predictions).reshape(len(predictions), -1)
    magnitude = (magnitudes / np.maximum(magnitudes.mean(axis=0), 1e-300)).mean(axis=1)
    return (magnitude if power > 0 else np.maximum(magnitude, _MIN_RELATIVE_MAGNITUDE)) ** power
