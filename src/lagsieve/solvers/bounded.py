"""Levenberg-Marquardt steps within bounds on the shared parameters."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import lsq_linear

from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import NormalEquations, compute_unit_scales


@dataclass(frozen=True)
class BoundedEquations(NormalEquations):
    """Normal equations whose step in the shared parameters is from `min_step` to `max_step`."""

    min_step: Floats
    max_step: Floats

    def compute_step(self, damping: float) -> tuple[Floats, float]:
        """Return the bounded step and its predicted reduction, which is NaN on failure."""
        step, predicted_reduction = super().compute_step(damping)
        shared_step = step[: len(self.shared)]
        if not ((shared_step < self.min_step) | (shared_step > self.max_step)).any():
            return step, predicted_reduction
        gram, moment, block_solutions = self.compute_schur_complement(damping)
        damped_gram = gram + damping * np.diag(self.shared.diagonal())
        scales = compute_unit_scales(damped_gram)
        scales[scales == 0] = 1.0
        try:
            root = np.linalg.cholesky(
                damped_gram * scales * scales[:, None] + 1e-12 * np.eye(len(gram))
            )
            bounds = self.min_step / scales, self.max_step / scales
            result = lsq_linear(root.T, np.linalg.solve(root, scales * moment), bounds, "bvls")
        except np.linalg.LinAlgError, ValueError:
            return step, np.nan
        shared_step = np.clip(scales * result.x, self.min_step, self.max_step)
        local_steps = block_solutions[..., -1] - block_solutions[..., :-1] @ shared_step
        local_reduction = np.vdot(block_solutions[..., -1], self.blocks[..., -1])
        reduction = shared_step @ (2 * moment - gram @ shared_step) + local_reduction
        return np.concatenate([shared_step, local_steps.ravel()]), max(float(reduction), 0.0)
