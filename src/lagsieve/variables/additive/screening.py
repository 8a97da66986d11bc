"""Fast ranking of the unselected variables, so that only the best are backfitted."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.additive.backfit import DOF_PENALTY, Backfit, solve_forward
from lagsieve.variables.additive.grid import BinnedTable, VariableGrid

#: Screening basis functions per variable: a linear term, then cosines of increasing frequency.
BASIS_SIZE = 16


class ScreeningBasis:
    """Screening basis functions of all candidates, with their inner products over the rows."""

    def __init__(self, binned_table: BinnedTable):
        bases = [(grid, _build_cosine_basis(grid)) for grid in binned_table.grids.values()]
        self.grams = np.array(
            [basis.T @ grid.compute_joint_counts(grid) @ basis for grid, basis in bases]
        )
        self.cross_products = np.array([grid.target_sums @ basis for grid, basis in bases])

        @cache
        def get_grid_products(variable: int) -> Floats:
            pairs = zip(binned_table.compute_all_joint_counts(variable), bases, strict=True)
            return np.hstack([joint_counts @ basis for joint_counts, (_, basis) in pairs])

        self.get_grid_products = get_grid_products

    def condition_on_fit(self, fit: Backfit) -> CandidateScreen:
        """Return the screen with the basis functions of `fit` projected out."""
        blocks = [
            smoother.basis.T @ self.get_grid_products(j) for j, smoother in fit.smoothers.items()
        ]
        cross_gram = solve_forward(
            fit.cholesky_factor, np.vstack([np.empty((0, self.cross_products.size)), *blocks])
        )
        screen = CandidateScreen(self, fit, cross_gram, self.grams, self.cross_products)
        return screen.update_projection(cross_gram, fit.whitened_target, -1)


@dataclass(frozen=True, eq=False)
class CandidateScreen:
    """The screening basis, residualized on the basis functions of `fit`."""

    screening_basis: ScreeningBasis
    fit: Backfit
    cross_gram: Floats  # orthogonalized fit basis x all screening functions
    grams: Floats  # variables x BASIS_SIZE x BASIS_SIZE
    cross_products: Floats  # with the residuals; variables x BASIS_SIZE

    def rank_candidates(self) -> dict[int, int]:
        """Return the optimal basis size of each unselected variable, the best variable first."""
        return self._rank_variables(self.fit.smoothers.keys(), self.fit.rss)

    def rank_replacements(self, variable: int) -> dict[int, int]:
        """Return the result of `rank_candidates` for the fit without `variable`."""
        directions = self.fit.compute_unique_directions(variable).T
        target = directions @ self.fit.whitened_target
        reduced_screen = self.update_projection(directions @ self.cross_gram, target, +1)
        return reduced_screen._rank_variables(
            self.fit.smoothers.keys() - {variable}, self.fit.rss + float(target @ target)
        )

    def _rank_variables(self, selected_variables: Container[int], rss: float) -> dict[int, int]:
        """Rank the variables by their penalized RSS at the optimal basis size.

        The last row of a bordered Cholesky factor gives the gain of every nested basis.
        """
        fit, variables = self.fit, self.fit.binned_table.variables
        bordered_grams = np.zeros((len(variables), BASIS_SIZE + 1, BASIS_SIZE + 1))
        bordered_grams[:, :-1, :-1] = self.grams + fit.ridge * np.eye(BASIS_SIZE)
        bordered_grams[:, -1, :-1], bordered_grams[:, -1, -1] = self.cross_products, 1e300
        gains = np.cumsum(np.linalg.cholesky(bordered_grams)[:, -1, :-1] ** 2, axis=1)
        rss_fractions = np.maximum(1 - gains / rss, 1e-9)
        penalties = DOF_PENALTY * np.arange(BASIS_SIZE)
        scores = fit.binned_table.row_count * np.log(rss_fractions) + penalties
        order = np.argsort(scores.min(axis=1), kind="stable")
        basis_sizes = scores.argmin(axis=1) + 1
        return {
            variables[i]: basis_sizes[i] for i in order if variables[i] not in selected_variables
        }

    def update_for_addition(self, fit: Backfit) -> CandidateScreen:
        """Return the screen for `fit`, which must be the current fit with one more variable."""
        size, (variable, smoother) = len(self.cross_gram), list(fit.smoothers.items())[-1]
        new_rows = smoother.basis.T @ self.screening_basis.get_grid_products(variable)
        new_rows = solve_forward(
            fit.cholesky_factor[size:, size:],
            new_rows - fit.cholesky_factor[size:, :size] @ self.cross_gram,
        )
        extended_screen = replace(self, fit=fit, cross_gram=np.vstack([self.cross_gram, new_rows]))
        return extended_screen.update_projection(new_rows, fit.whitened_target[size:], -1)

    def update_projection(self, cross_gram: Floats, target: Floats, sign: int) -> CandidateScreen:
        """Return a copy with orthonormal directions projected out (`sign=-1`) or restored."""
        variable_blocks = np.ascontiguousarray(cross_gram.T).reshape(
            *self.cross_products.shape, len(cross_gram)
        )
        grams, cross_products = variable_blocks @ variable_blocks.mT, variable_blocks @ target
        return replace(
            self,
            grams=self.grams + sign * grams,
            cross_products=self.cross_products + sign * cross_products,
        )


def _build_cosine_basis(grid: VariableGrid) -> Floats:
    """Return a zero-padded basis on `grid`, centered and orthonormal over the rows."""
    sqrt_counts, point_count = np.sqrt(grid.counts)[:, None], len(grid.points)
    angles = np.outer(np.linspace(0, np.pi, point_count), np.arange(2, BASIS_SIZE + 1))
    raw_basis = np.column_stack([np.ones(point_count), grid.points, np.cos(angles)])
    basis = np.zeros((point_count, BASIS_SIZE))
    basis[:, : point_count - 1] = np.linalg.qr(sqrt_counts * raw_basis).Q[:, 1:] / sqrt_counts
    return basis
