"""Removal of the trend that the selected variables explain.

A variable is called residualized once this trend has been projected out of it.
"""

from itertools import chain, combinations, islice, permutations

import numpy as np

from lagsieve.runtime.arrays import Floats

#: Maximum number of nonlinear terms in a trend basis.
MAX_NONLINEAR_TERMS = 120
#: Values are clipped at this many standard deviations, so that outliers cannot dominate a test.
CLIP_LIMIT = 2
#: Added to a denominator to prevent division by zero.
EPSILON = 1e-20


def build_trend_basis(selected_columns: Floats) -> Floats:
    """Return an orthonormal basis (as rows) for smooth functions of `selected_columns`.

    It spans the constant, the linear terms, and at most one polynomial or Gaussian radial basis
    term per 10 rows.
    """
    row_count = selected_columns.shape[1]
    clipped_columns = np.clip(selected_columns, -CLIP_LIMIT, CLIP_LIMIT)
    knot_count = round(row_count**0.25) - 1
    centers = np.linspace(-1.5, 1.5, knot_count + 2)[1:-1]
    term_generator = chain(
        selected_columns**2,
        (a * b for a, b in combinations(clipped_columns[:8], 2)),
        selected_columns**2 * selected_columns,
        (
            np.exp(-(((b - center) * knot_count / 3) ** 2))
            for b in clipped_columns
            for center in centers
        ),
        (a * b * b for a, b in permutations(clipped_columns[:8], 2)),
    )
    nonlinear_terms = islice(term_generator, min(row_count // 10, MAX_NONLINEAR_TERMS))
    return orthonormalize(np.vstack([np.ones(row_count), selected_columns, *nonlinear_terms]))


def orthonormalize(terms: Floats) -> Floats:
    """Return orthonormal rows with the same span as the rows of `terms`."""
    terms = terms / np.sqrt(np.vecdot(terms, terms) + EPSILON)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(terms @ terms.T)
    rank_mask = eigenvalues > 1e-13 * eigenvalues[-1]
    return (eigenvectors[:, rank_mask] / np.sqrt(eigenvalues[rank_mask])).T @ terms


def project_out(values: Floats, basis: Floats) -> Floats:
    """Return the residuals of `values` after projection on the orthonormal rows of `basis`."""
    return values - values @ basis.T @ basis
