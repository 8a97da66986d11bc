"""Stepwise regression on Gram matrices whose last row and column belong to the target."""

from collections.abc import Iterator, Sequence

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales

#: A column's projection residual is rounding error below this fraction of its squared norm.
_DEPENDENCE_TOLERANCE = 1e-11


def generate_forward_steps(
    gram: Floats, initial_columns: Sequence[int], selection_weights: Floats
) -> Iterator[tuple[int, float]]:
    """Add columns greedily after `initial_columns`, by an incremental Cholesky factorization.

    Each step maximizes the reduction of the residual sum of squares times `selection_weights`.
    Yield the column, and the fraction of the residual sum of squares that it removes.
    """
    scale = compute_unit_scales(gram)
    scaled_gram = gram * scale * scale[:, None]
    factor = np.zeros_like(scaled_gram)
    squared_residual_norms, moments = np.diag(scaled_gram).copy(), scaled_gram[-1].copy()
    for step in range(len(scaled_gram) - 1):
        independent_mask = squared_residual_norms > _DEPENDENCE_TOLERANCE
        rss_reductions = (moments**2 / np.where(independent_mask, squared_residual_norms, np.inf))[
            :-1
        ]
        if step < len(initial_columns):
            column = initial_columns[step]
        else:
            column = int(np.argmax(rss_reductions * selection_weights))
            if not rss_reductions[column] > 0:
                return
            rss = max(squared_residual_norms[-1], rss_reductions[column])
            yield (column, float(rss_reductions[column] / rss))
        if squared_residual_norms[column] > _DEPENDENCE_TOLERANCE:
            residual_norm = np.sqrt(squared_residual_norms[column])
            row = (scaled_gram[column] - factor[:step, column] @ factor[:step]) / residual_norm
            factor[step] = row
            moments -= row[-1] * row
            squared_residual_norms -= row**2
        squared_residual_norms[column] = 0.0


def generate_backward_steps(
    gram: Floats, coefficients: Floats, required_columns: Sequence[int] = ()
) -> Iterator[tuple[float, Floats]]:
    """Remove columns greedily, until one column or only `required_columns` remain.

    The target in `gram` is the residual of `coefficients`. Each step yields the increase in the sum
    of squares, and the refitted coefficients, which are exactly 0 for removed columns.
    """
    scale = compute_unit_scales(gram)[:-1]
    scaled_gram = gram[:-1, :-1] * scale * scale[:, None]
    inverse = np.linalg.inv(scaled_gram + _DEPENDENCE_TOLERANCE * np.eye(len(scaled_gram)))
    scaled_coefficients = np.divide(coefficients, scale, out=np.zeros(len(scale)), where=scale > 0)
    scaled_coefficients += inverse @ (scale * gram[:-1, -1])
    active_mask = np.ones(len(scaled_coefficients), bool)
    removable_mask = active_mask.copy()
    removable_mask[list(required_columns)] = False
    while active_mask.sum() > 1 and removable_mask.any():
        rss_increases = np.divide(
            scaled_coefficients**2,
            np.diag(inverse),
            out=np.full(len(scaled_coefficients), np.inf),
            where=removable_mask,
        )
        column = int(rss_increases.argmin())
        multipliers = inverse[column] / inverse[column, column]
        scaled_coefficients = scaled_coefficients - scaled_coefficients[column] * multipliers
        inverse = inverse - np.outer(inverse[column], multipliers)
        active_mask[column] = removable_mask[column] = False
        yield float(rss_increases[column]), scaled_coefficients * scale * active_mask
