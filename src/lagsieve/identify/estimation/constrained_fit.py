"""Least squares subject to constraints on the static gains."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag
lazy from scipy.signal import lfilter

from lagsieve.data.record import Record
from lagsieve.model.augmented_model import compute_min_variance
from lagsieve.model.equations import Equation, Model
from lagsieve.model.gain_constraints import GainEvaluator
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import collect_variables
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.constrained import minimize_constrained_loss
from lagsieve.solvers.levenberg_marquardt import NormalEquations

_MAX_ITERATIONS, _TOLERANCE = 50, 1e-6


class _LossEvaluation(NamedTuple):
    parameters: Floats
    loss: float


def enforce_gain_constraints(model: Model, record: Record) -> Model:
    """Constrain the least-squares fit `model` to its gains, and condition its covariance on them.

    About the unconstrained optimum, the sum of squares is a known quadratic. If the constraints are
    infeasible, the returned model still violates them.
    """
    gains = GainEvaluator(model)
    if gains.find_violations():
        feasible_model = _find_nearest_feasible_model(model, record, gains)
        if feasible_model:
            model, gains = feasible_model, GainEvaluator(feasible_model)
    assert model.covariance is not None
    return replace(model, covariance=gains.condition_covariance(model.covariance))


def _find_nearest_feasible_model(
    model: Model, record: Record, gains: GainEvaluator
) -> Model | None:
    """Return the feasible model with the least sum of squares, or None if none is found."""
    grams, row_counts = zip(
        *(_compute_gram_matrix(equation, record) for equation in model.equations), strict=True
    )
    variances = [
        eq.noise.variance + compute_min_variance(model, eq.signal) for eq in model.equations
    ]
    free_indices = np.flatnonzero(
        [term not in eq.fixed_terms for eq in model.equations for term in eq.terms]
    )
    blocks = (n / v * gram for gram, n, v in zip(grams, row_counts, variances, strict=True))
    precision = block_diag(*blocks)[np.ix_(free_indices, free_indices)]
    optimum = model.coefficients[free_indices]

    def evaluate_loss(parameters: Floats) -> _LossEvaluation:
        return _LossEvaluation(
            parameters, float((parameters - optimum) @ precision @ (parameters - optimum))
        )

    def linearize_loss(evaluation: _LossEvaluation) -> NormalEquations:
        return NormalEquations.from_gram(precision, precision @ (optimum - evaluation.parameters))

    compute_slack = partial(gains.compute_slack, free_indices.tolist())
    result = minimize_constrained_loss(
        compute_slack,
        evaluate_loss,
        linearize_loss,
        evaluate_loss(optimum),
        _MAX_ITERATIONS,
        _TOLERANCE,
    )
    if not result:
        return None
    coefficients = model.coefficients
    coefficients[free_indices] = result.best.parameters
    equations = []
    updated_equations = model.replace_coefficients(coefficients).equations
    for old_equation, new_equation, gram in zip(
        model.equations, updated_equations, grams, strict=True
    ):
        coefficient_change = np.subtract(new_equation.coefficients, old_equation.coefficients)
        added_variance = float(coefficient_change @ gram @ coefficient_change)
        noise = replace(old_equation.noise, variance=old_equation.noise.variance + added_variance)
        equations.append(replace(new_equation, noise=noise))
    return replace(model, equations=tuple(equations))


def _compute_gram_matrix(equation: Equation, record: Record) -> tuple[Floats, int]:
    """Return the weighted mean Gram matrix of the terms, and the row count.

    The terms are whitened by the same noise filter as the errors.
    """
    rows = record.find_usable_rows(collect_variables(equation.terms), [equation.signal])
    columns = compute_term_columns(equation.terms, record, rows)
    if equation.noise.ma_coefficients:
        columns = lfilter([1.0], [1.0, *equation.noise.ma_coefficients], columns)
    weights = np.ones(len(rows)) if record.weights is None else record.weights[rows]
    return columns * (weights / weights.sum()) @ columns.T, len(rows)
