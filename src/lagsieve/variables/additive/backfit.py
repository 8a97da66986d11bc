"""Smooth backfitting by direct solution of the normal equations.

The paper's iteration (4.14) is Gauss-Seidel on this system, and converges too slowly on correlated
lags.
"""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
lazy from scipy.linalg.blas import dtrsm, dtrsv
lazy from scipy.linalg.lapack import dpotrf

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.additive.grid import BinnedTable
from lagsieve.variables.additive.smoother import ComponentSmoother

#: Penalty per degree of freedom in the criterion. The AIC value of 2 undersmooths the components.
DOF_PENALTY = 3.0


class AdditiveFit:
    """Coefficients of an additive model, with its RSS and information criterion."""

    binned_table: BinnedTable
    smoothers: dict[int, ComponentSmoother]
    cross_products: Floats  # of the basis functions with the target
    coefficients: Floats

    @property
    def ridge(self) -> float:
        """Ridge penalty just above the rounding error, so that collinear systems are solvable."""
        return 2e-15 * np.sqrt(self.binned_table.row_count + 1000)

    @cached_property
    def coefficient_indices(self) -> dict[int, Indices]:
        """Indices of the coefficients of each variable."""
        bounds = accumulate(
            (len(smoother.eigenvalues) for smoother in self.smoothers.values()), initial=0
        )
        return {
            j: np.arange(*span) for j, span in zip(self.smoothers, pairwise(bounds), strict=True)
        }

    @cached_property
    def curves(self) -> dict[int, Floats]:
        """Each component's values on its grid."""
        index_items = self.coefficient_indices.items()
        return {
            j: self.smoothers[j].curve_basis @ self.coefficients[indices]
            for j, indices in index_items
        }

    @cached_property
    def rss(self) -> float:
        """The residual sum of squares, bounded below by its rounding error."""
        smoothers = self.smoothers.values()
        total_sum_of_squares = self.binned_table.total_sum_of_squares
        if all(smoother.curve_basis is smoother.basis for smoother in smoothers):
            eigenvalues = np.concatenate([[], *(smoother.eigenvalues for smoother in smoothers)])
            penalty = (1 - eigenvalues + self.ridge) @ self.coefficients**2
            rss = total_sum_of_squares - self.cross_products @ self.coefficients - penalty
        else:
            signs = np.append(np.ones(len(smoothers)), -1)
            rss = signs @ compute_curve_gram(self.binned_table, self.curves) @ signs
        return max(rss, 4 * self.ridge * self.binned_table.row_count)

    @cached_property
    def dof(self) -> float:
        return sum(smoother.dof for smoother in self.smoothers.values())

    @property
    def complexity_penalty(self) -> float:
        """Penalty for the degrees of freedom and, as in the extended BIC, for each variable."""
        row_count = self.binned_table.row_count
        residual_dof = self.binned_table.row_count - self.dof - 2
        if not self.smoothers:
            return 0.0
        if residual_dof <= 0:
            return np.inf
        selection_penalty = np.log(row_count) + 2 * np.log(len(self.binned_table.variables))
        dof_penalty = DOF_PENALTY * self.dof * row_count / residual_dof
        return dof_penalty + selection_penalty * len(self.smoothers)

    @cached_property
    def criterion(self) -> float:
        return (
            self.binned_table.row_count * np.log(self.rss / self.binned_table.row_count)
            + self.complexity_penalty
        )

    @cached_property
    def fitted_values(self) -> Floats:
        values = np.zeros(self.binned_table.row_count)
        for variable, curve in self.curves.items():
            self.binned_table.grids[variable].add_curve(curve, values)
        return values


class Backfit(AdditiveFit):
    """An additive fit that stores its normal equations, for fast addition and removal."""

    def __init__(
        self,
        binned_table: BinnedTable,
        smoothers: dict[int, ComponentSmoother],
        normal_matrix: Floats,
        cholesky_factor: Floats,
        cross_products: Floats,
    ):
        self.binned_table = binned_table
        self.smoothers = smoothers
        self.cross_products = cross_products
        # The normal matrix includes the penalties. Its Cholesky factor is lower triangular.
        self.normal_matrix, self.cholesky_factor = normal_matrix, cholesky_factor
        # Coordinates of the target in the orthogonalized basis.
        self.whitened_target = solve_forward(cholesky_factor, cross_products)
        self.coefficients = _solve_backward(cholesky_factor, self.whitened_target)

    @classmethod
    def create_empty(cls, binned_table: BinnedTable) -> Backfit:
        return cls(binned_table, {}, np.empty((0, 0)), np.empty((0, 0)), np.empty(0))

    def add_variable(self, variable: int, smoother: ComponentSmoother) -> Backfit:
        return ExtendedFit(self, variable, smoother).to_backfit()

    def restrict_variables(self, variables: set[int]) -> Backfit:
        smoothers = {j: smoother for j, smoother in self.smoothers.items() if j in variables}
        indices = np.concatenate(
            [np.empty(0, int), *(self.coefficient_indices[j] for j in smoothers)]
        )
        normal_matrix = self.normal_matrix.take(indices, 0).take(indices, 1)
        return Backfit(
            self.binned_table,
            smoothers,
            normal_matrix,
            _compute_cholesky(normal_matrix),
            self.cross_products[indices],
        )

    def drop_variable(self, variable: int) -> Backfit:
        return self.restrict_variables(self.smoothers.keys() - {variable})

    def compute_unique_directions(self, variable: int) -> Floats:
        """Return an orthonormal basis of the span of `variable` orthogonal to the other variables.

        The basis is in the coordinates of `whitened_target`.
        """
        unit_vectors = np.zeros((len(self.cross_products), len(self.coefficient_indices[variable])))
        unit_vectors[self.coefficient_indices[variable]] = np.eye(unit_vectors.shape[1])
        return np.linalg.qr(solve_forward(self.cholesky_factor, unit_vectors)).Q


class ExtendedFit(AdditiveFit):
    """A fit with one more variable, solved by bordering the Cholesky factor.

    The normal equations are not copied, because most extensions are rejected.
    """

    def __init__(self, fit: Backfit, variable: int, smoother: ComponentSmoother):
        self.base_fit, self.binned_table, size = fit, fit.binned_table, len(fit.cross_products)
        self.smoothers = fit.smoothers | {variable: smoother}
        cross_blocks = [
            component_smoother.basis.T @ fit.binned_table.get_joint_counts(j, variable)
            for j, component_smoother in self.smoothers.items()
        ]
        self.border = np.concatenate(cross_blocks) @ smoother.basis
        self.border[size:] += np.diag(1 - smoother.eigenvalues + self.ridge)
        self.off_diagonal_block = solve_forward(fit.cholesky_factor, self.border[:size])
        self.diagonal_block = _compute_cholesky(
            self.border[size:] - self.off_diagonal_block.T @ self.off_diagonal_block
        )
        cross_products = fit.binned_table.grids[variable].target_sums @ smoother.basis
        whitened_target = solve_forward(
            self.diagonal_block, cross_products - fit.whitened_target @ self.off_diagonal_block
        )
        new_coefficients = _solve_backward(self.diagonal_block, whitened_target)
        old_coefficients = _solve_backward(
            fit.cholesky_factor, fit.whitened_target - self.off_diagonal_block @ new_coefficients
        )
        self.cross_products = np.concatenate([fit.cross_products, cross_products])
        self.coefficients = np.concatenate([old_coefficients, new_coefficients])

    def to_backfit(self) -> Backfit:
        old_slice, new_slice = np.s_[: len(self.off_diagonal_block), len(self.off_diagonal_block) :]
        normal_matrix, cholesky_factor = (
            np.zeros((len(self.border), len(self.border))) for _ in range(2)
        )
        normal_matrix[old_slice, old_slice] = self.base_fit.normal_matrix
        normal_matrix[new_slice] = self.border.T
        normal_matrix[:, new_slice] = self.border
        cholesky_factor[old_slice, old_slice] = self.base_fit.cholesky_factor
        cholesky_factor[new_slice] = np.hstack([self.off_diagonal_block.T, self.diagonal_block])
        return Backfit(
            self.binned_table, self.smoothers, normal_matrix, cholesky_factor, self.cross_products
        )


def solve_forward(lower_factor: Floats, right_hand_side: Floats) -> Floats:
    """Solve a lower triangular system, without SciPy's checks, which dominate at these sizes."""
    if not right_hand_side.size:
        return right_hand_side
    if right_hand_side.ndim == 1:
        return dtrsv(lower_factor.T, right_hand_side, trans=True)
    return dtrsm(1.0, lower_factor.T, right_hand_side.T, side=1).T


def _solve_backward(lower_factor: Floats, right_hand_side: Floats) -> Floats:
    return dtrsv(lower_factor.T, right_hand_side) if right_hand_side.size else right_hand_side


def _compute_cholesky(normal_matrix: Floats) -> Floats:
    """Return the lower Cholesky factor, several times faster than NumPy at these sizes."""
    upper_factor, error_code = dpotrf(normal_matrix.T)
    if error_code:
        raise np.linalg.LinAlgError("the backfitting equations are singular")
    return upper_factor.T


def compute_curve_gram(binned_table: BinnedTable, curves: dict[int, Floats]) -> Floats:
    """Return the Gram matrix of [curves, target] over the rows."""
    gram = np.full((len(curves) + 1, len(curves) + 1), binned_table.total_sum_of_squares)
    for i, (variable, curve) in enumerate(curves.items()):
        gram[i, -1] = gram[-1, i] = curve @ binned_table.grids[variable].target_sums
        for k, second_variable in enumerate(list(curves)[: i + 1]):
            gram[i, k] = gram[k, i] = (
                curve
                @ binned_table.get_joint_counts(variable, second_variable)
                @ curves[second_variable]
            )
    return gram
