"""The exact lasso path from a Gram matrix, computed one knot at a time.

    minimize  theta' G theta / 2 - c' theta + penalty * sum(|theta_j| / inverse_weights_j)

scikit-learn's LARS cannot be paused, has no per-column penalty, and is several times slower.
"""

import math

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import vector_kernel

# A column is linearly dependent if its squared sine to the active columns is below this value.
DEPENDENCE_TOLERANCE = 1e-11


class LassoPath:
    """A point on the lasso path, starting at the smallest `penalty` with all coefficients zero.

    `gram` is G and `products` is c. A column whose entry in `inverse_weights` is 0 never enters.
    """

    def __init__(self, gram: Floats, products: Floats, inverse_weights: Floats) -> None:
        self.coefficients = np.zeros(len(products))
        self.penalty = float(np.abs(products * inverse_weights).max(initial=0.0))
        self._gram = gram
        self._inverse_weights = inverse_weights.copy()
        self._correlations = products.copy()  # c - G theta
        self._active = np.zeros(len(products), np.int64)
        self._active_count = 0
        # Lower Cholesky factor of the Gram matrix of the active columns.
        self._cholesky = np.zeros((32, 32))
        self._signs = np.zeros(len(products))
        self._excluded_mask = np.zeros(len(products), np.int64)
        # Rounding errors can make a degenerate path cycle.
        self._remaining_step_count = 20 * len(products) + 1000

    @property
    def support(self) -> list[int]:
        """The columns with nonzero coefficients, in order of entry."""
        return [j for j in self._active[: self._active_count].tolist() if self.coefficients[j]]

    def advance_to_penalty(self, penalty: float) -> None:
        """Follow the path down to `penalty`."""
        while self.penalty > penalty:
            self.advance_to_knot(penalty)

    def advance_to_knot(self, min_penalty: float) -> None:
        """Lower the penalty to the next knot, or to `min_penalty` if that is larger."""
        active_count, active = self._active_count, self._active
        direction, correlation_rates = np.empty(active_count), np.empty(len(active))
        _solve_cholesky(self._cholesky, self._signs[active[:active_count]], direction)
        decrement, j = _advance_to_knot(
            self._gram,
            active[:active_count],
            direction,
            self.coefficients,
            self._correlations,
            self._inverse_weights,
            self._excluded_mask,
            correlation_rates,
            self.penalty,
            self.penalty - min_penalty,
        )
        self._remaining_step_count -= 1
        self.penalty = (
            min_penalty if j < 0 or self._remaining_step_count < 0 else self.penalty - decrement
        )
        if j >= 0 and self._signs[j]:
            self._remove_column(j)
        elif j >= 0:
            self._add_column(j)

    def _add_column(self, j: int) -> None:
        active_count = self._active_count
        if active_count == len(self._cholesky):
            self._cholesky = np.pad(self._cholesky, (0, active_count))
        self._active[active_count], self._excluded_mask[j] = j, 1
        if _append_row(self._cholesky, self._gram[j, self._active[: active_count + 1]]):
            self._signs[j] = math.copysign(1 / self._inverse_weights[j], self._correlations[j])
            self._active_count += 1

    def _remove_column(self, j: int) -> None:
        active = self._active[: self._active_count]
        position = int((active == j).argmax())
        _delete_row(self._cholesky, position, self._active_count)
        active[position:-1] = active[position + 1 :]
        self._active_count -= 1
        self.coefficients[j] = self._signs[j] = 0.0
        # Columns that depended on column j may enter again.
        self._excluded_mask[:] = self._signs != 0


@vector_kernel
def _advance_to_knot(
    gram: Floats,
    active: Indices,
    direction: Floats,
    theta: Floats,
    correlations: Floats,
    inverse_weights: Floats,
    excluded_mask: Indices,
    correlation_rates: Floats,
    penalty: float,
    decrement: float,
) -> tuple[float, int]:
    """Lower the penalty by at most `decrement`, until a column enters or leaves the active set.

    Update `theta` and `correlations`. Return the actual decrement, and that column or -1.
    """
    for j in range(len(correlation_rates)):
        correlation_rates[j] = 0.0
    event_column = -1
    for position in range(len(active)):
        i, coefficient_rate = active[position], direction[position]
        row = gram[i]
        for j in range(len(correlation_rates)):
            correlation_rates[j] += coefficient_rate * row[j]
        if theta[i] * coefficient_rate < 0 and -theta[i] / coefficient_rate < decrement:
            decrement, event_column = -theta[i] / coefficient_rate, i
    for j in range(len(correlation_rates)):
        if not excluded_mask[j]:
            for sign in (-1.0, 1.0):
                gap_rate = 1 - sign * inverse_weights[j] * correlation_rates[j]
                gap = max(penalty - sign * inverse_weights[j] * correlations[j], 0.0)
                if gap_rate > 1e-9 and gap < decrement * gap_rate:
                    decrement, event_column = gap / gap_rate, j
    for position in range(len(active)):
        theta[active[position]] += decrement * direction[position]
    for j in range(len(correlation_rates)):
        correlations[j] -= decrement * correlation_rates[j]
    return decrement, event_column


@vector_kernel
def _solve_cholesky(cholesky: Floats, rhs: Floats, out: Floats) -> None:
    """Solve L L' `out` = `rhs`, for L = `cholesky`."""
    for i in range(len(out)):
        total = rhs[i]
        for c in range(i):
            total -= cholesky[i, c] * out[c]
        out[i] = total / cholesky[i, i]
    for i in range(len(out) - 1, -1, -1):
        out[i] = value = out[i] / cholesky[i, i]
        for c in range(i):
            out[c] -= cholesky[i, c] * value


@vector_kernel
def _append_row(cholesky: Floats, products: Floats) -> bool:
    """Extend `cholesky` by the Gram row `products`. Return False if the column is dependent."""
    last_index = len(products) - 1
    squared_residual = products[last_index]
    for i in range(last_index):
        total = products[i]
        for c in range(i):
            total -= cholesky[i, c] * cholesky[last_index, c]
        cholesky[last_index, i] = total / cholesky[i, i]
        squared_residual -= cholesky[last_index, i] ** 2
    cholesky[last_index, last_index] = math.sqrt(max(squared_residual, 0.0))
    return squared_residual > DEPENDENCE_TOLERANCE * products[last_index]


@vector_kernel
def _delete_row(cholesky: Floats, position: int, row_count: int) -> None:
    """Delete row `position` of `cholesky`, and restore the triangular form by Givens rotations."""
    for i in range(position, row_count - 1):
        for c in range(i + 2):
            cholesky[i, c] = cholesky[i + 1, c]
    for c in range(position, row_count - 1):
        radius = math.sqrt(cholesky[c, c] ** 2 + cholesky[c, c + 1] ** 2)
        cos, sin = cholesky[c, c] / radius, cholesky[c, c + 1] / radius
        for i in range(c, row_count - 1):
            a, b = cholesky[i, c], cholesky[i, c + 1]
            cholesky[i, c], cholesky[i, c + 1] = cos * a + sin * b, cos * b - sin * a
