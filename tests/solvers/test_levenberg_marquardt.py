from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from lagsieve.solvers.levenberg_marquardt import NormalEquations, minimize_loss


class Evaluation(NamedTuple):
    parameters: np.ndarray
    errors: np.ndarray
    loss: float


def test_block_elimination_matches_dense_least_squares():
    rng = np.random.default_rng(0)
    shared_jacobian, local_jacobian, errors = (
        rng.normal(size=(4, 20, width)) for width in (3, 2, 1)
    )
    rows = shared_jacobian.reshape(80, 3)
    augmented_blocks = np.concatenate([shared_jacobian, local_jacobian, errors], axis=2)
    equations = NormalEquations(
        rows.T @ np.column_stack([rows, errors.ravel()]), local_jacobian.mT @ augmented_blocks
    )
    expected, rss, *_ = np.linalg.lstsq(
        np.hstack([rows, block_diag(*local_jacobian)]), errors.ravel()
    )
    step, predicted_reduction = equations.compute_step(1e-14)
    np.testing.assert_allclose(step, expected)
    np.testing.assert_allclose(predicted_reduction, np.sum(errors**2) - rss[0])


def test_minimize_loss_converges_on_rosenbrock_function():
    def evaluate(p):
        errors = np.array([10 * (p[0] ** 2 - p[1]), 1 - p[0]])
        return Evaluation(p, errors, errors @ errors)

    def linearize(evaluation):
        j = np.array([[-20 * evaluation.parameters[0], 10], [1, 0]])
        return NormalEquations.from_gram(j.T @ j, j.T @ evaluation.errors)

    initial = evaluate(np.array([-1.2, 1.0]))
    assert not minimize_loss(evaluate, linearize, initial, 2, 1e-20).converged
    result = minimize_loss(evaluate, linearize, initial, 100, 1e-20)
    assert result.converged
    np.testing.assert_allclose(result.best.parameters, [1, 1])
