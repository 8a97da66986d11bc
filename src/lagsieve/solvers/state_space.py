"""Linear state-space systems: minimal realization, and conversion to continuous time."""

import warnings
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import linalg
lazy from scipy.optimize import brentq

from lagsieve.runtime.arrays import Floats

#: A direction with less than this fraction of its norm outside a subspace is in that subspace.
_RANK_TOLERANCE = 1e-8
#: A pole this close to the closed negative real axis has no continuous-time equivalent.
_MIN_POLE_DISTANCE = 1e-7
#: A step response below this fraction of its first nonzero sample is zero.
_ZERO_RESPONSE_FRACTION = 1e-6
_ONSET_GRID_SIZE = 33


class StateSpace(NamedTuple):
    """The matrices of a system in discrete or continuous time. The time unit is one sample."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats

    def reduce_to_minimal(self) -> Self:
        """Remove the unobservable and the uncontrollable states, which must be well scaled."""
        A, B, C, D = self
        # The shift leaves the subspaces unchanged, and separates poles that cluster at 1.
        shift = float(np.median(A.diagonal())) if len(A) else 0.0
        for _ in range(2):  # the dual system, and then the system itself
            A, B, C = A.T, C.T, B.T
            basis = _compute_krylov_basis(A - shift * np.eye(len(A)), B)
            A, B, C = basis @ A @ basis.T, basis @ B, C @ basis.T
        return type(self)(A, B, C, D)


def _compute_krylov_basis(A: Floats, B: Floats) -> Floats:
    """Return orthonormal rows that span the columns of B, A B, A^2 B, ..."""
    basis, norm = np.empty((0, len(A))), np.abs(A).max(initial=0)
    queue = [(column, np.linalg.norm(column)) for column in B.T]
    for vector, reference_norm in queue:
        for _ in range(2):  # the second pass restores orthogonality
            vector = vector - basis @ vector @ basis
        if (length := np.linalg.norm(vector)) > _RANK_TOLERANCE * reference_norm:
            basis = np.vstack([basis, vector / length])
            queue.append((A @ basis[-1], norm))
    return basis


def remove_delay(system: StateSpace) -> tuple[StateSpace, int]:
    """Return a minimal discrete-time SISO `system` advanced by its delay, and that delay.

    The result has direct feedthrough, unless `system` is zero.
    """
    A, B, C, D = system
    for delay in range(len(A) + 1):
        if D.item():
            return StateSpace(A, B, C, D).reduce_to_minimal(), delay
        C, D = C @ A, C @ B
    return StateSpace(A[:0, :0], B[:0], C[:, :0], np.zeros((1, 1))), 0


def invert_zero_order_hold(system: StateSpace, delay: int) -> tuple[StateSpace, float] | None:
    """Return the continuous-time system and dead time whose samples are the delayed SISO `system`.

    The dead time is where the step response, continued backward by up to one sample, starts from
    0. If it does not reach 0, the system has direct feedthrough. Return None if a pole is 0 or
    negative, since it has no real logarithm.
    """
    A, B, C, D = system
    order, poles = len(A), np.linalg.eigvals(A)
    if (np.abs(poles - np.minimum(poles.real, 0)) < _MIN_POLE_DISTANCE).any():
        return None
    with warnings.catch_warnings(action="ignore"):  # SciPy warns of errors near roundoff
        generator = linalg.logm(np.block([[A, B], [np.zeros((1, order)), 1.0]])).real
    output_row = np.hstack([C, D])
    advance = _find_onset(generator, output_row[0]) if delay and order else 0.0
    if advance:
        output_row = output_row @ linalg.expm(-advance * generator)
        output_row[0, -1] = 0.0
    matrices = *np.hsplit(generator[:order], [order]), *np.hsplit(output_row, [order])
    return StateSpace(*matrices), delay - advance


def _find_onset(generator: Floats, output_row: Floats) -> float:
    """Return the time in (0, 1] before the first nonzero sample where the response is 0, or 0.

    A whole sample is preferred, and then a double root, which gives the higher relative degree.
    """

    def evaluate_response(advance: float, row: Floats) -> float:
        return float(row @ linalg.expm(-advance * generator)[:, -1])

    advances, grid = [1.0], np.linspace(0, 1, _ONSET_GRID_SIZE)
    for row in (output_row @ generator, output_row):
        signs = np.sign([evaluate_response(advance, row) for advance in grid])
        advances += [
            brentq(evaluate_response, grid[index], grid[index + 1], (row,), 1e-15)
            for index in np.flatnonzero(np.diff(signs))
        ]
    tolerance = _ZERO_RESPONSE_FRACTION * abs(output_row[-1])
    return next((a for a in advances if abs(evaluate_response(a, output_row)) <= tolerance), 0.0)


def invert_bilinear(system: StateSpace, delay: int) -> tuple[StateSpace, float]:
    """Return the Tustin approximation of the delayed `system`, and its dead time.

    The dead time excludes the half sample that a zero-order hold adds.
    """
    A, B, C, D = system
    inverse = np.linalg.pinv(A + np.eye(len(A)))
    matrices = 2 * inverse @ (A - np.eye(len(A))), 2 * inverse @ B, 2 * C @ inverse
    return StateSpace(*matrices, D - C @ inverse @ B), max(delay - 0.5, 0.0)
