"""Small regression fixtures, and dense reference matrices for the matrix-free search."""

import numpy as np

import lagsieve as ls
from lagsieve.data.record import Variable
from lagsieve.data.signals import build_record
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import Factor, Term
from lagsieve.terms.regression import Regression
from lagsieve.terms.selection import select_equation


def build_lagged_factors(record, max_lag):
    return [Factor(Variable(s, lag)) for s in record.signals for lag in range(1, max_lag + 1)]


def build_term(*factors):
    return Term.from_factors(*(Factor(Variable(name[0], int(name[1:]))) for name in factors))


def run_selection(u, y, search, lags=2, basis=None, weights=None, **options):
    record = build_record(u, y, weights)
    basis = basis or ls.Polynomial(2)
    return select_equation(
        record, "y", build_lagged_factors(record, lags), basis, search, **options
    )


def get_coefficients(selection):
    return {str(term): coefficient for term, coefficient in selection.equation.to_dict().items()}


def build_regression(u, y, lags=2, basis=None, weights=None, noise=()):
    """Return a regression and its dense matrix of shape (rows, candidates)."""
    record = build_record(u, y)
    variables = build_lagged_factors(record, lags)
    rows = record.find_usable_rows([factor.variable for factor in variables], ["y"])
    candidates = (basis or ls.Polynomial(3)).fit(record, variables, rows).candidates_
    weights = None if weights is None else weights[rows] / weights[rows].mean()
    regression = Regression(record, candidates, rows, record["y"][rows], weights, noise)
    return regression, compute_term_columns(candidates, record, rows).T


def compute_rss(columns, target):
    basis = np.linalg.qr(columns / np.linalg.norm(columns, axis=0))[0]
    residual = target - basis @ (basis.T @ target)
    return residual @ residual
