"""Univariate kernel smoother, represented as a truncated eigenbasis with a diagonal penalty.

The smooth backfitting criterion averages a row's squared error over the grid points, with kernel
weights. That equals the squared error of the kernel-averaged fit plus the variance of each
component under the kernel, which is least squares with a quadratic penalty. In the smoother's
eigenbasis the penalty is diagonal, and only a few eigenvalues are not negligible.
"""

from dataclasses import dataclass

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.additive.grid import VariableGrid

#: Eigenvectors of the smoother with a smaller eigenvalue are discarded.
MIN_EIGENVALUE = 1e-4
#: The cutoff for automatic bandwidths. It can be higher, to save time, because the search reduces
#: the bandwidth if a discarded eigenvector is needed.
MIN_ADAPTIVE_EIGENVALUE = 0.05


@dataclass(frozen=True, eq=False)
class ComponentSmoother:
    """Eigenbasis of a smoother. Each column holds values on the grid, centered over the rows."""

    bandwidth: float  # in standard deviations of the variable
    basis: Floats  # basis of the kernel-averaged fit
    curve_basis: Floats  # basis of the component function
    eigenvalues: Floats  # a coefficient's penalty is 1 - eigenvalue

    @property
    def dof(self) -> float:
        """Effective degrees of freedom: the trace of the smoother, minus 1 for the constant."""
        return float(self.eigenvalues.sum())


def build_fixed_smoother(
    grid: VariableGrid, bandwidth: float, is_linear: bool
) -> ComponentSmoother:
    """Build a smoother with a constant `bandwidth`, in standard deviations."""
    weights = compute_kernel_weights(grid.points, bandwidth)
    return _build_smoother(grid, weights, bandwidth, is_linear, MIN_EIGENVALUE)


def build_adaptive_smoother(grid: VariableGrid, span: float, is_linear: bool) -> ComponentSmoother:
    """Build a smoother whose bandwidth is the fraction `span` of the grid points.

    The bandwidth is therefore larger where the data are sparse.
    """
    weights = compute_kernel_weights(np.linspace(0, 1, len(grid.points)), span)
    spacings = np.sort(np.diff(grid.points))
    bandwidth = span * len(spacings) * spacings[len(spacings) // 2]
    return _build_smoother(grid, weights, bandwidth, is_linear, MIN_ADAPTIVE_EIGENVALUE)


def compute_kernel_weights(coordinates: Floats, bandwidth: float) -> Floats:
    """Return Gaussian kernels times trapezoid weights; each row integrates to 1 over the grid."""
    spacings = np.diff(coordinates, prepend=coordinates[0], append=coordinates[-1])
    distances = np.minimum(np.abs(coordinates[:, None] - coordinates), 40 * bandwidth) / bandwidth
    weights = np.exp(-0.5 * distances**2) * (spacings[1:] + spacings[:-1])
    return weights / weights.sum(axis=1, keepdims=True)


def _build_smoother(
    grid: VariableGrid, weights: Floats, bandwidth: float, is_linear: bool, min_eigenvalue: float
) -> ComponentSmoother:
    """Return the eigenbasis of the smoother with kernel `weights`, cut off at `min_eigenvalue`."""
    sqrt_counts = np.sqrt(grid.counts)
    density = grid.counts @ weights
    factor = weights / np.sqrt(density)
    if is_linear:
        offsets = grid.points[:, None] - grid.points
        offsets -= grid.counts @ (weights * offsets) / density
        second_moments = grid.counts @ (weights * offsets**2)
        factor = np.hstack([factor, weights * offsets / np.sqrt(second_moments + 1e-200)])
    factor = sqrt_counts[:, None] * (factor - grid.counts @ factor / grid.counts.sum())
    eigenvalues, eigenvectors = np.linalg.eigh(factor @ factor.T)
    retained_mask = eigenvalues > min_eigenvalue
    eigenvalues = np.minimum(eigenvalues[retained_mask], 1)
    eigenvectors = eigenvectors[:, retained_mask]
    basis = eigenvectors * np.sqrt(eigenvalues) / sqrt_counts[:, None]
    # Averaging local linear fits cancels their leading bias term, so the average is the component.
    curve_basis = (
        basis if is_linear else factor.T @ eigenvectors / np.sqrt(np.outer(density, eigenvalues))
    )
    return ComponentSmoother(bandwidth, basis, curve_basis, eigenvalues)
