"""Least-squares fits to the one-step prediction error, with one equation per output."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
lazy from scipy.linalg import block_diag

from lagsieve.data.lags import build_lag_table
from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.constrained_fit import enforce_gain_constraints
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import Factor, collect_variables
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.progress import log_progress
from lagsieve.terms.selection import Selection, fit_equation

#: A center may differ from the mean by this many standard deviations.
_CENTER_TOLERANCE = 0.25
#: A center is too round for chance if such numbers are this many standard deviations apart.
_MIN_ROUND_SPACING = 20
#: Centers and knots are rounded by this many standard deviations, so that they print exactly.
ROUNDING_FRACTION = 1e-4


@dataclass(frozen=True, eq=False)
class OneStepFit:
    """A model, and the term selection that produced each of its equations."""

    model: Model
    selections: Mapping[str, Selection]

    @classmethod
    def from_selections(cls, record: Record, selections: Sequence[Selection]) -> OneStepFit:
        model = _assemble_model(
            record, [(selection.equation, selection.covariance) for selection in selections]
        )
        return cls(model, dict(zip(record.outputs, selections, strict=True)))


def refit_one_step(model: Model, record: Record) -> Model:
    """Refit the coefficients of `model` on `record`, excluding the samples at a clip limit."""
    fits = [
        fit_equation(mask_clipped_samples(record, eq.signal, eq.clip_limits), eq)
        for eq in model.equations
    ]
    fitted_model = replace(_assemble_model(record, fits), ranges=model.ranges, notes=model.notes)
    if model.has_gain_constraints:
        return enforce_gain_constraints(fitted_model, record)
    return fitted_model


def compute_equation_errors(equation: Equation, record: Record) -> Floats:
    """Return the residual of `equation` at each sample, or NaN where it cannot be computed."""
    rows = record.find_usable_rows(
        collect_variables(equation.terms), [equation.signal], min_row_count=0
    )
    errors = np.full(len(record), np.nan)
    columns = compute_term_columns(equation.terms, record, rows)
    predictions = np.array(equation.coefficients) @ columns
    errors[rows] = record[equation.signal][rows] - np.clip(predictions, *equation.clip_limits)
    return errors


def mask_clipped_samples(record: Record, output: str, clip_limits: tuple[float, float]) -> Record:
    """Return `record` with zero weight where `output` is at or beyond `clip_limits`."""
    if np.isinf(clip_limits).all():
        return record
    is_within_limits = (record[output] > clip_limits[0]) & (record[output] < clip_limits[1])
    weights = np.where(is_within_limits, 1.0 if record.weights is None else record.weights, 0.0)
    return replace(record, weights=weights)


def _assemble_model(record: Record, fits: Sequence[tuple[Equation, Floats]]) -> Model:
    equations, covariances = zip(*fits, strict=True)
    covariance = covariances[0] if len(fits) == 1 else block_diag(*covariances)
    return Model(
        record.inputs, record.outputs, equations, record.ranges, covariance, record.sample_time
    )


def screen_variables(
    record: Record, variables: list[Variable], screen: Any
) -> tuple[dict[str, list[Variable]], dict[str, Any]]:
    """Return, by output, the variables that the selector `screen` keeps, and its fitted clone."""
    if screen is None or not variables:
        return dict.fromkeys(record.outputs, variables), {}
    selected_variables, fitted_selectors = {}, {}
    for output in record.outputs:
        log_progress(f"screening {len(variables)} variables for {output}")
        table, target = build_lag_table(record, variables, [output])
        fitted_selectors[output] = clone(screen).fit(table, target[output])
        selected_variables[output] = [
            variables[i] for i in np.flatnonzero(fitted_selectors[output].get_support())
        ]
    return selected_variables, fitted_selectors


def compute_centers(record: Record) -> dict[str, float]:
    """Return a rounded mean of each signal, which is 0 if the signal is already centered."""
    return {
        signal: 0.0
        if np.isnan(row).all()
        else round_within_tolerance(np.nanmean(row), _CENTER_TOLERANCE * np.nanstd(row))
        for signal, row in zip(record.signals, record.values, strict=True)
    }


def compute_invariant_centers(record: Record) -> dict[str, float]:
    """Return a value near the mean of each signal that is the same point in any unit.

    It is one of the samples if possible, which has few digits. A rounded mean is used only if it is
    too round for chance, as 0 is, since the signal then is a deviation from it.
    """
    centers = compute_centers(record)
    for signal, center in centers.items():
        values = record[signal][~np.isnan(record[signal])]
        if not center or not (std := values.std()):
            continue
        if round(center, -math.ceil(math.log10(_MIN_ROUND_SPACING * std))) != center:
            mean, midrange = values.mean(), values.min() + np.ptp(values) / 2
            options = values[np.abs(values - mean).argmin()], midrange, mean
            center = next(x for x in options if abs(x - mean) <= _CENTER_TOLERANCE * std)
            centers[signal] = round_within_tolerance(center, ROUNDING_FRACTION * std)
    return centers


def round_within_tolerance(value: float, tolerance: float) -> float:
    """Return the number with the fewest significant digits within `tolerance` of `value`."""
    if not abs(value) > tolerance:
        return 0.0
    min_digits = -math.ceil(math.log10(abs(value)))
    value, tolerance = float(value), float(tolerance)
    for digits in range(min_digits, min_digits + 17):
        if abs((rounded_value := round(value, digits)) - value) <= tolerance:
            return rounded_value
    return value


def to_factors(variables: Iterable[Variable], offsets: Mapping[str, float]) -> list[Factor]:
    return [Factor(variable, offset=offsets.get(variable.signal, 0.0)) for variable in variables]
