"""The coefficient covariance and the noise model of a simulation-error fit."""

from dataclasses import replace

import numpy as np

from lagsieve.identify.estimation.noise_model import add_noise_models
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.model.equations import Model
from lagsieve.model.gain_constraints import GainEvaluator
from lagsieve.model.noise import EstimationOptions
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales, invert_gram

#: With a smaller eigenvalue of the scaled Gram matrix, its inverse is mostly rounding error.
_MIN_EIGENVALUE = 1e-13


def add_uncertainty(fit: SimulationFit) -> Model:
    """Return the model of `fit` with its noise model and coefficient covariance."""
    options = EstimationOptions(True, fit.objective.disturbance, fit.objective.shrinkage)
    return replace(add_noise_models(fit, options), covariance=estimate_covariance(fit))


def estimate_covariance(fit: SimulationFit) -> Floats | None:
    """Return the block sandwich estimate of the coefficient covariance.

    Scores are summed over blocks of samples, because free-run errors are autocorrelated. Knots are
    treated as known. Return None if the record does not determine every coefficient.
    """
    objective = replace(fit.objective, knots=False)
    loss, evaluation = objective.build_loss(fit.model, fit.record, fit.initial_state)
    gram, _, state_solutions = loss.linearize_loss(evaluation).compute_schur_complement()
    free_count, scale = loss.shared_count, compute_unit_scales(gram)
    if not np.isfinite(gram).all():
        return None
    if free_count and np.linalg.eigvalsh(gram * scale * scale[:, None])[0] < _MIN_EIGENVALUE:
        return None
    sample_count = int(loss.sample_counts.max())
    block_length = int(
        max(
            2 * np.sqrt(sample_count),
            min(4 * sample_count / fit.effective_sample_sizes.min(), sample_count / 6),
        )
    )
    stops = np.union1d(
        np.arange(block_length, fit.segments.stops[-1], block_length), fit.segments.stops
    )
    scores = loss.compute_gram_sums(evaluation, stops, 1)[1][:, -1, :-1]
    if len(state_solutions):
        block_state_solutions = state_solutions[np.searchsorted(fit.segments.stops, stops), :, :-1]
        scores = scores[:, :free_count] - np.einsum(
            "sl,slp->sp", scores[:, free_count:], block_state_solutions
        )
    block_scores = np.zeros((len(fit.segments.source_indices) // block_length + 1, free_count))
    np.add.at(block_scores, (stops - 1) // block_length, scores)
    white_noise_covariance = invert_gram(gram)  # the covariance if the errors were white
    block_influences = block_scores @ white_noise_covariance
    # Small-sample correction: the scores sum to zero at the optimum, so few blocks underestimate
    # their variance.
    block_count = len(block_influences)
    free_covariance = (
        block_influences.T @ block_influences * (1 + 2 / block_count)
        + white_noise_covariance / block_count
    )
    covariance = np.zeros((fit.model.n_terms,) * 2)
    covariance[np.ix_(loss.free_indices, loss.free_indices)] = free_covariance
    if fit.model.has_gain_constraints:
        return GainEvaluator(fit.model).condition_covariance(covariance)
    return covariance
