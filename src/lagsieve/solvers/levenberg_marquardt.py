"""Levenberg-Marquardt least squares, with shared parameters and blocks of local parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.jit import vector_kernel

_MIN_DAMPING = 1e-14
_MAX_DAMPING = 1e8


@dataclass(frozen=True)
class NormalEquations:
    """The rows of [J'J, J'r], for parameters ordered as [shared, block 1, block 2, ...].

    No row of the Jacobian J depends on two blocks, so each block is eliminated separately.
    """

    shared: Floats  # shared x (shared + 1)
    blocks: Floats  # blocks x local x (shared + local + 1)

    @classmethod
    def from_gram(cls, gram: Floats, moment: Floats) -> NormalEquations:
        """Build equations without local parameters from `gram` = J'J and `moment` = J'r."""
        return cls(np.column_stack([gram, moment]), np.empty((0, 0, len(gram) + 1)))

    def compute_schur_complement(
        self, damping: float = _MIN_DAMPING
    ) -> tuple[Floats, Floats, Floats]:
        """Return the Schur complement, its right-hand side, and the solutions of the blocks."""
        rows, block_solutions = np.empty(self.shared.shape), np.empty(self.blocks.shape)
        _eliminate_blocks(self.shared, self.blocks, damping, rows, block_solutions)
        return rows[:, :-1], rows[:, -1], block_solutions[..., self.blocks.shape[1] :]

    def compute_step(self, damping: float) -> tuple[Floats, float]:
        """Return the damped step and its predicted reduction of the sum of squares."""
        shared, blocks = self.shared, self.blocks
        step = np.empty(len(shared) + len(blocks) * blocks.shape[1])
        scratch = np.empty(shared.shape), np.empty(blocks.shape)
        return step, _compute_damped_step(shared, blocks, damping, *scratch, step)

    def compute_squared_norm(self, step: Floats) -> float:
        """Return the squared norm of `step`, weighted by the diagonal of J'J."""
        return float(self._diagonal @ step**2)

    @cached_property
    def _diagonal(self) -> Floats:
        local_diagonals = self.blocks.diagonal(len(self.shared), 1, 2)
        return np.concatenate([self.shared.diagonal(), local_diagonals.ravel()])


def compute_unit_scales(gram: Floats) -> Floats:
    """Return the column scales that give `gram` a unit diagonal, with 0 for a zero column."""
    diagonal = gram.diagonal()
    return np.where(diagonal > 0, diagonal, np.inf) ** -0.5


def solve_gram(gram: Floats, rhs: Floats, damping: float = _MIN_DAMPING) -> Floats:
    """Solve (`gram` + `damping` diag(`gram`)) X = `rhs`. A zero column has a zero solution."""
    rows = np.empty((len(gram), len(gram) + rhs[:1].size))
    rows[:, : len(gram)], rows[:, len(gram) :] = gram, rhs.reshape(len(gram), rhs[:1].size)
    _solve_in_place(rows, damping)
    return rows[:, len(gram) :].reshape(rhs.shape)


def invert_gram(gram: Floats) -> Floats:
    return solve_gram(gram, np.eye(len(gram)))


@vector_kernel
def _solve_in_place(rows: Floats, damping: float) -> None:
    """Overwrite B in `rows` = [G, B] with the solution of (G + `damping` diag(G)) X = B.

    A Gram matrix needs no pivoting, so the result does not depend on the parameter scales.
    """
    row_count, column_count = np.uint64(len(rows)), np.uint64(rows.shape[1])
    for i in range(row_count):
        rows[i, i] += damping * rows[i, i]
    for k in range(row_count):
        pivot_row, next_index = rows[k], k + np.uint64(1)
        pivot_row[k] = 1 / pivot_row[k] if pivot_row[k] else 0.0
        for i in range(next_index, row_count):
            row, multiplier = rows[i], pivot_row[i] * pivot_row[k]
            for j in range(i, column_count):
                row[j] -= multiplier * pivot_row[j]
    for solved_index in range(len(rows) - 1, -1, -1):
        solved_row = rows[solved_index]
        for j in range(row_count, column_count):
            solved_row[j] *= solved_row[solved_index]
        for i in range(solved_index):
            row, multiplier = rows[i], rows[i, solved_index]
            for j in range(row_count, column_count):
                row[j] -= multiplier * solved_row[j]


@vector_kernel
def _eliminate_blocks(
    shared: Floats, blocks: Floats, damping: float, rows: Floats, block_solutions: Floats
) -> None:
    """Write the Schur complement to `rows`, and the solved blocks to `block_solutions`."""
    shared_count, local_count = len(shared), blocks.shape[1]
    for i in range(shared_count):
        for j in range(shared_count + 1):
            rows[i, j] = shared[i, j]
    for b in range(len(blocks)):
        for k in range(local_count):
            # Move the block's local columns first, so that they are eliminated.
            for j in range(shared_count + local_count):
                column = j + local_count if j < shared_count else j - shared_count
                block_solutions[b, k, column] = blocks[b, k, j]
            block_solutions[b, k, -1] = blocks[b, k, -1]
        _solve_in_place(block_solutions[b], damping)
        for k in range(local_count):
            solution_row = block_solutions[b, k, local_count:]
            for i in range(shared_count):
                for j in range(shared_count + 1):
                    rows[i, j] -= blocks[b, k, i] * solution_row[j]


@vector_kernel
def _compute_damped_step(
    shared: Floats,
    blocks: Floats,
    damping: float,
    rows: Floats,
    block_solutions: Floats,
    step: Floats,
) -> float:
    """Write the damped step to `step`, and return the predicted reduction."""
    shared_count, local_count = len(shared), blocks.shape[1]
    _eliminate_blocks(shared, blocks, damping, rows, block_solutions)
    for i in range(shared_count):
        rows[i, i] += damping * shared[i, i]
    _solve_in_place(rows, 0.0)
    predicted_reduction = 0.0
    for i in range(shared_count):
        step[i] = increment = rows[i, -1]
        predicted_reduction += increment * (shared[i, -1] + damping * shared[i, i] * increment)
    for b in range(len(blocks)):
        for k in range(local_count):
            increment = block_solutions[b, k, -1]
            for i in range(shared_count):
                increment -= block_solutions[b, k, local_count + i] * step[i]
            step[shared_count + b * local_count + k] = increment
            predicted_reduction += increment * (
                blocks[b, k, -1] + damping * blocks[b, k, shared_count + k] * increment
            )
    return predicted_reduction


class Evaluated(Protocol):
    """A parameter vector and its loss."""

    @property
    def parameters(self) -> Floats: ...
    @property
    def loss(self) -> float: ...


@dataclass(frozen=True)
class OptimizationResult[Evaluation: Evaluated]:
    best: Evaluation
    converged: bool
    equations: NormalEquations | None = None  # of the last step, if converged


def minimize_loss[Evaluation: Evaluated](
    evaluate: Callable[[Floats], Evaluation],
    linearize: Callable[[Evaluation], NormalEquations],
    initial: Evaluation,
    max_iterations: int,
    tolerance: float,
    damping: float = 1e-6,
) -> OptimizationResult[Evaluation]:
    """Minimize the loss from `initial` by Levenberg-Marquardt iterations.

    Only steps that lower the loss are accepted. The result is converged once the loss reduction per
    step is below `tolerance`. `linearize` returns the normal equations at an evaluated point.
    """
    best, small_step_count = initial, 0
    if not (math.isfinite(best.loss) and best.parameters.size and max_iterations):
        return OptimizationResult(best, math.isfinite(best.loss) and not best.parameters.size)
    with np.errstate(all="ignore"):  # a trial step that overflows is rejected
        for _ in range(max_iterations):
            equations, max_squared_norm = linearize(best), np.inf
            while True:
                step, predicted_reduction = equations.compute_step(damping)
                if predicted_reduction > 0 and (
                    max_squared_norm == np.inf
                    or equations.compute_squared_norm(step) < max_squared_norm
                ):
                    if (trial := evaluate(best.parameters + step)).loss < best.loss:
                        break
                    # A step of similar length would also be rejected.
                    max_squared_norm = equations.compute_squared_norm(step) / 4
                if 0 <= predicted_reduction < tolerance / 10 or damping > _MAX_DAMPING:
                    is_converged = math.isfinite(predicted_reduction)
                    return OptimizationResult(
                        best, is_converged, equations if is_converged else None
                    )
                damping *= 10
            loss_reduction = best.loss - trial.loss
            best = trial
            if loss_reduction > 0.75 * predicted_reduction:
                damping_factor = 0.05
            elif loss_reduction > 0.25 * predicted_reduction:
                damping_factor = 0.5
            else:
                damping_factor = 2.0
            damping = max(damping * damping_factor, _MIN_DAMPING)
            small_step_count = small_step_count + 1 if loss_reduction < tolerance else 0
            # Also converged if the step achieved the predicted reduction of the undamped step.
            if small_step_count == 2 or (
                abs(predicted_reduction - loss_reduction) < tolerance
                and abs(equations.compute_step(_MIN_DAMPING)[1] - loss_reduction) < tolerance
            ):
                return OptimizationResult(best, True, equations)
    return OptimizationResult(best, False)
