"""Weighted least squares with a moving-average noise model and a sandwich covariance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.jit import vector_kernel
from lagsieve.solvers.polynomials import compute_root_radius
from lagsieve.terms.products import TILE_ROWS
from lagsieve.terms.projection import rank_terms
from lagsieve.terms.regression import Regression, sum_squares

MAX_ROOT_RADIUS = 0.98  # of the noise polynomial, so that its inverse is stable
MAX_NOISE_ITERATIONS = 15  # Gauss-Newton iterations of the noise model fit
LIKELIHOOD_TOLERANCE = 0.05  # minimum predicted increase in twice the log likelihood per step
RANK_TOLERANCE = 1e-14  # smaller singular values of the unit-norm columns count as zero


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """The least-squares fit of all of a regression's candidates."""

    regression: Regression
    coefficients: Floats
    rss: float
    whitener: Floats  # whitener @ columns has orthonormal rows
    target_coordinates: Floats  # in the basis of those rows

    @property
    def variance(self) -> float:
        return self.rss / max(len(self.regression) - len(self.whitener), 1)

    def compute_ranking(self) -> tuple[list[int], list[float]]:
        """Return the term indices in `rank_terms` order, and the RSS of each prefix."""
        return rank_terms(self.whitener.T.copy(), self.target_coordinates, self.rss)

    def replace_coefficients(self, coefficients: Floats) -> LeastSquaresFit:
        """Return a copy with `coefficients` and the corresponding RSS."""

        def compute_block_rss(block: slice) -> Floats:
            columns = self.regression.compute_columns(block, slice(None))
            return sum_squares(self.regression.whiten_target(block) - coefficients @ columns)

        return replace(
            self,
            coefficients=coefficients,
            rss=float(self.regression.sum_over_blocks(compute_block_rss)),
        )

    def compute_covariance(self, is_noise_known: bool = False) -> Floats:
        """Return the HC2 sandwich covariance, which is valid for any weights.

        Unless `is_noise_known`, it includes the uncertainty of the noise polynomial C(z).
        """
        term_count, whitener = len(self.coefficients), self.whitener
        if order := 0 if is_noise_known else len(self.regression.noise):
            whitener = _solve_from_r_factor(
                _compute_r_factor(self.regression, self.coefficients, order)
            )[2]

        def compute_score_covariance(block: slice) -> Floats:
            stacked_columns = _stack_columns(self.regression, block, self.coefficients, order)
            self.regression.whiten_columns(block, stacked_columns)
            residuals = stacked_columns[-1] - self.coefficients @ stacked_columns[:term_count]
            basis = whitener @ stacked_columns[:-1]
            leverages = np.einsum("ij,ij->j", basis, basis)
            # A row of leverage 1 has a zero residual, so use the pooled variance for it.
            has_unit_leverage = leverages > 1 - 1e-9
            residual_scales = np.abs(residuals) / np.sqrt(
                np.where(has_unit_leverage, 1.0, 1 - leverages)
            )
            basis *= np.where(has_unit_leverage, np.sqrt(self.variance), residual_scales)
            return basis @ basis.T

        return (
            whitener[:, :term_count].T
            @ self.regression.sum_over_blocks(compute_score_covariance, is_dense=True)
            @ whitener[:, :term_count]
        )


def fit_least_squares(regression: Regression) -> LeastSquaresFit:
    """Fit all candidates of `regression`, with `regression.noise` fixed."""
    return LeastSquaresFit(
        regression, *_solve_from_r_factor(_compute_r_factor(regression, np.zeros(0), 0))
    )


def fit_with_noise_model(regression: Regression, order: int) -> LeastSquaresFit:
    """Fit the coefficients and C(z) of degree `order` by Gauss-Newton from `regression.noise`."""
    if not order:
        return fit_least_squares(replace(regression, noise=()))
    initial_noise = stabilize_noise(np.append(regression.noise, np.zeros(order))[:order])
    fit = fit_least_squares(replace(regression, noise=initial_noise))
    fit, step, predicted_reduction = _linearize_fit(fit.regression, fit.coefficients)
    step_length, term_count = 1.0, len(fit.coefficients)
    for _ in range(MAX_NOISE_ITERATIONS):
        if len(regression) * step_length * predicted_reduction <= LIKELIHOOD_TOLERANCE * fit.rss:
            break
        noise = stabilize_noise(fit.regression.noise + step_length * step[term_count:])
        linearization = _linearize_fit(
            replace(regression, noise=noise), fit.coefficients + step_length * step[:term_count]
        )
        if linearization[0].rss >= fit.rss:
            step_length /= 4
            continue
        rss_reduction = fit.rss - linearization[0].rss
        (fit, step, predicted_reduction), step_length = linearization, min(2 * step_length, 1.0)
        # The prediction is too large when a root is clipped at MAX_ROOT_RADIUS.
        predicted_reduction = min(predicted_reduction, 4 * rss_reduction)
    return fit


def _linearize_fit(
    regression: Regression, initial_coefficients: Floats
) -> tuple[LeastSquaresFit, Floats, float]:
    """Return the fit for `regression.noise`, a Gauss-Newton step and its predicted RSS reduction.

    The step covers the coefficients and C(z). The innovations are computed from
    `initial_coefficients`.
    """
    term_count = len(initial_coefficients)
    r_factor = _compute_r_factor(regression, initial_coefficients, len(regression.noise))
    step, rss, *_ = _solve_from_r_factor(r_factor)
    fit = LeastSquaresFit(regression, *_solve_from_r_factor(r_factor[:, [*range(term_count), -1]]))
    step[:term_count] -= fit.coefficients
    return fit, step, fit.rss - rss


def _stack_columns(
    regression: Regression, block: slice, initial_coefficients: Floats, order: int
) -> Floats:
    """Stack the columns, `order` lags of the innovations, and the target, without whitening.

    The innovations are computed from `initial_coefficients`.
    """
    stacked_columns = regression.compute_raw_columns(block, slice(None), extra_row_count=order + 1)
    columns, lagged_innovations = stacked_columns[: -order - 1], stacked_columns[-order - 1 : -1]
    lagged_innovations[:], stacked_columns[-1] = 0.0, regression.target[block]
    if order:
        innovations = regression.filter_columns(
            block, stacked_columns[-1:] - initial_coefficients @ columns
        )[0]
        times = regression.time_indices[block]
        for lag in range(1, order + 1):
            consecutive_mask = times[lag:] - times[:-lag] == lag
            lagged_innovations[lag - 1, lag:] = innovations[:-lag] * (consecutive_mask)
    return stacked_columns


def stabilize_noise(noise: Floats) -> tuple[float, ...]:
    """Scale all roots of C(z) by one factor, to a radius of at most `MAX_ROOT_RADIUS`.

    Reconstructing a high-order polynomial from individually clipped roots is ill-conditioned.
    """
    root_scale = MAX_ROOT_RADIUS / max(compute_root_radius(np.append(1.0, noise)), MAX_ROOT_RADIUS)
    return tuple((noise * root_scale ** np.arange(1, len(noise) + 1)).tolist())


def _compute_r_factor(regression: Regression, initial_coefficients: Floats, order: int) -> Floats:
    """Return the R factor of the whitened `_stack_columns`, merged from those of the blocks."""
    block_factors = regression.map_over_blocks(
        lambda block: _factorize_columns(
            regression.whiten_columns(
                block, _stack_columns(regression, block, initial_coefficients, order)
            )
        ),
        is_dense=True,
    )
    if len(block_factors) == 1:
        return block_factors[0]
    return _factorize_columns(np.vstack(block_factors).T.copy())


def _factorize_columns(columns: Floats) -> Floats:
    """Return the R factor of `columns` (columns x rows), which is overwritten."""
    r_factor = np.zeros((len(columns), len(columns)))
    _update_r_factor(r_factor, columns)
    return r_factor


def _solve_from_r_factor(r_factor: Floats) -> tuple[Floats, float, Floats, Floats]:
    """Return the coefficients, RSS, whitener and target coordinates of a `LeastSquaresFit`.

    The last column of `r_factor` is the target.
    """
    columns, target = r_factor[:, :-1], r_factor[:, -1]
    norms = np.linalg.norm(columns, axis=0)
    norms[norms == 0] = 1.0
    left_vectors, singular_values, right_vectors = np.linalg.svd(
        columns / norms, full_matrices=False
    )
    rank_mask = singular_values > RANK_TOLERANCE
    whitener = right_vectors[rank_mask] / singular_values[rank_mask, None] / norms
    target_coordinates = target @ left_vectors[:, rank_mask]
    residual = target - left_vectors[:, rank_mask] @ target_coordinates
    return target_coordinates @ whitener, float(residual @ residual), whitener, target_coordinates


@vector_kernel
def _update_r_factor(r_factor: Floats, x: Floats) -> None:
    """Update `r_factor` by tiled Householder QR of `x` (columns x rows), overwriting `x`.

    For these shapes it is several times faster than LAPACK.
    """
    for tile_start in range(0, x.shape[1], TILE_ROWS):
        start, stop = np.uint64(tile_start), np.uint64(min(tile_start + TILE_ROWS, x.shape[1]))
        for i in range(len(x)):
            pivot, subdiagonal_squared_norm = x[i], 0.0
            for t in range(start, stop):
                subdiagonal_squared_norm += pivot[t] * pivot[t]
            if subdiagonal_squared_norm < 1e-300:
                continue
            norm = math.copysign(
                math.sqrt(r_factor[i, i] ** 2 + subdiagonal_squared_norm), r_factor[i, i]
            )
            reflector_head = r_factor[i, i] + norm
            r_factor[i, i] = -norm
            for j in range(i + 1, len(x)):
                column, dot = x[j], reflector_head * r_factor[i, j]
                for t in range(start, stop):
                    dot += pivot[t] * column[t]
                dot /= norm * reflector_head
                r_factor[i, j] -= dot * reflector_head
                for t in range(start, stop):
                    column[t] -= dot * pivot[t]
