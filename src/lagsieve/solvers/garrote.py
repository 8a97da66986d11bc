"""Exact regularization paths of small L1 problems, by the sweep operator.

All functions work in place on the Gram matrix of [columns, target]. After a set of columns is
swept, the last column holds their least-squares coefficients, and the last diagonal element is the
residual sum of squares. This suits tens of columns and thousands of problems per kernel call;
`lasso.py` is for one large problem.
"""

import numpy as np

from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.runtime.jit import kernel

#: A column is linearly dependent if its residual has less than this fraction of its squared norm.
DEPENDENCE_TOLERANCE = 1e-13
#: A path has about one breakpoint per column. This many per column indicates cycling on ties.
MAX_BREAKPOINTS_PER_COLUMN = 8


@kernel
def sweep_column(gram: Floats, column: int) -> None:
    """Apply the sweep operator: add `column` to the regression, or remove it if it is swept."""
    pivot = gram[column, column]
    for i in range(len(gram)):
        if i != column:
            factor = gram[i, column] / pivot
            for j in range(len(gram)):
                if j != column:
                    gram[i, j] -= factor * gram[column, j]
    for i in range(len(gram)):
        gram[i, column] = gram[column, i] = gram[i, column] / abs(pivot)
    gram[column, column] = -1 / pivot


@kernel
def advance_to_breakpoint(
    gram: Floats,
    signs: Floats,
    squared_norms: Floats,
    positive: bool | np.bool_,
    min_penalty: float,
) -> float:
    """Lower the penalty of |y - X b|^2 / 2 + penalty sum |b| to its next breakpoint.

    `signs` holds the signs of the nonzero coefficients, whose columns are swept. `positive`
    requires b >= 0. Return the new penalty, which is `min_penalty` at the end of the path.
    """
    penalty, column = min_penalty, -1
    for j in range(len(signs)):
        intercept, slope = gram[j, -1], 0.0
        for k in range(len(signs)):
            slope += gram[j, k] * signs[k]
        breakpoint_penalty = 0.0
        if signs[j] * intercept < 0:
            breakpoint_penalty = -intercept / slope
        elif (
            signs[j] == 0
            and gram[j, j] > DEPENDENCE_TOLERANCE * squared_norms[j]
            and (intercept > 0 or not positive)
        ):
            breakpoint_penalty = abs(intercept) / (1 - np.sign(intercept) * slope)
        if penalty < breakpoint_penalty < np.inf:
            penalty, column = breakpoint_penalty, j
    if column >= 0:
        signs[column] = 0.0 if signs[column] else np.sign(gram[column, -1])
        sweep_column(gram, column)
    return penalty


def compute_garrote_path(gram: Floats, min_penalty: float = 0.0) -> tuple[Floats, Floats]:
    """Minimize |y - F c|^2 / 2 + penalty sum c over c >= 0, for all penalties >= `min_penalty`.

    `gram` is the Gram matrix of [F, y]. Return the decreasing breakpoints, and c at each
    (breakpoints x columns). c is zero at the first breakpoint, and linear between breakpoints.
    """
    swept_gram, squared_norms = np.array(gram, order="C"), np.diag(gram).copy()
    signs = np.zeros(len(gram) - 1)
    penalties, path = [], []
    for _ in range(MAX_BREAKPOINTS_PER_COLUMN * len(gram)):
        previous_signs = signs.copy()
        penalty = advance_to_breakpoint(swept_gram, signs, squared_norms, True, float(min_penalty))
        penalties.append(penalty)
        path.append(
            previous_signs * signs * np.maximum(swept_gram[:-1] @ np.append(penalty * signs, 1), 0)
        )
        if penalty == min_penalty:
            break
    return np.array(penalties), np.array(path)


@kernel
def sweep_batch(grams: Floats, column_masks: Mask, squared_norms: Floats) -> None:
    """Sweep each of `grams` on its `column_masks`, in order. Clear the dependent columns' masks."""
    for i in range(len(grams)):
        for j in range(column_masks.shape[1]):
            pivot = grams[i, j, j]
            if column_masks[i, j] and abs(pivot) > DEPENDENCE_TOLERANCE * squared_norms[i, j]:
                sweep_column(grams[i], j)
            else:
                column_masks[i, j] = False


@kernel
def compute_lasso_signs(
    grams: Floats, penalties: Floats, squared_norms: Floats, signs: Floats
) -> None:
    """Write the signs of the lasso coefficients of each problem to the zero-filled `signs`."""
    # A literal would compile `advance_to_breakpoint` a second time.
    positive = np.bool_(False)
    for i in range(len(grams)):
        for _ in range(MAX_BREAKPOINTS_PER_COLUMN * grams.shape[1]):
            penalty = advance_to_breakpoint(
                grams[i], signs[i], squared_norms[i], positive, penalties[i]
            )
            if penalty == penalties[i]:
                break
