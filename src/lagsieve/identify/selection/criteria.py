"""The penalized log-likelihood of candidates, and the weights that follow from it.

The criterion is n log(MSE) + penalty, and a candidate's weight is exp(-criterion / 2). Each
function here takes the errors that suit one case, with their effective sample size n.
"""

import math
from collections.abc import Sequence

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.estimation.methods import CONTINUOUS_TIME, RIDGE, ProcessFit
from lagsieve.identify.estimation.multistep import compute_common_sample_mse, compute_squared_errors
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.base import Candidate
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.identify.selection.residual_tests import EXACT_FIT_TOLERANCE
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Term
from lagsieve.runtime.arrays import Floats, Mask

#: A candidate must predict this fraction of the rows that the most complete one predicts.
_MIN_ROW_FRACTION = 0.8


def compute_weights(criteria: Floats) -> Floats:
    """Return weights that sum to 1, or equal ones if no criterion is finite."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(-np.nan_to_num(criteria - criteria.min(), nan=0.0) / 2)
    return weights / weights.sum()


def compute_bic(
    candidates: Sequence[Candidate], innovations: Sequence[Floats], record: Record
) -> Floats:
    """Return the Bayesian information criterion of each candidate's one-step `innovations`."""
    values = np.array([compute_penalty(candidate) for candidate in candidates])
    for output in record.outputs:
        indices = [i for i, candidate in enumerate(candidates) if output in candidate.outputs]
        if indices:
            errors = np.array(
                [innovations[i][candidates[i].outputs.index(output)] for i in indices]
            )
            max_lags = np.array([[candidates[i].fit.model.max_lag] for i in indices])
            values[indices] += _compute_log_loss(errors, max_lags, record, output)
    return values


def _compute_log_loss(errors: Floats, max_lags: Floats, record: Record, output: str) -> Floats:
    """Return N log(MSE) of `errors` (candidates x samples), on rows that most of them predict.

    The first rows of an experiment count for every candidate. One that does not predict them is
    scored there by persistence, so that neither long lags nor a free initial state hide a row.
    """
    offsets, values = record.experiment_offsets, record[output]
    elapsed_samples = np.arange(len(record)) - np.repeat(offsets[:-1], np.diff(offsets))
    predicted_mask = np.isfinite(errors)
    is_initial = elapsed_samples <= 2 * max_lags + HYPERPARAMETERS.max_short_lag
    scored_mask = predicted_mask | is_initial
    is_comparable = scored_mask.sum(axis=1) >= _MIN_ROW_FRACTION * predicted_mask.sum(axis=1).max()
    common_mask = scored_mask[is_comparable].all(axis=0) & predicted_mask.any(axis=0)
    predicted_mask, unpredicted_mask = common_mask & predicted_mask, common_mask & ~predicted_mask
    variances = _compute_masked_mse(errors, predicted_mask)
    variances += EXACT_FIT_TOLERANCE * np.nanvar(values) + 1e-300
    steps = np.nan_to_num(np.diff(values, prepend=values[0]))
    # A row costs at most as much as a parameter, which could fit it exactly.
    persistence_mse = _compute_masked_mse(steps, unpredicted_mask)
    persistence_mse = np.clip(persistence_mse, variances, variances * len(values))
    loss = predicted_mask.sum(axis=1) * np.log(variances)
    loss += unpredicted_mask.sum(axis=1) * np.log(persistence_mse)
    return np.where(is_comparable & predicted_mask.any(axis=1), loss, np.inf)


def _compute_masked_mse(errors: Floats, mask: Mask) -> Floats:
    return np.where(mask, errors**2, 0.0).sum(axis=1) / np.maximum(mask.sum(axis=1), 1)


def compute_penalty(candidate: Candidate) -> float:
    """Return log N for each parameter, plus minus twice the log of the structure's prior.

    A nonlinear term or a long output lag was selected from many, and a pole as slow as the record
    cannot be distinguished from drift.
    """
    fit, model = candidate.fit, candidate.fit.model
    sample_count = max(int(fit.observed_mask.sum(axis=1).max()), 2)
    parameter_count = candidate.estimation_method.count_parameters(fit)
    dof = max(sample_count - parameter_count / len(model.outputs) - 1, 1)  # as in AICc
    searched_count: float = sum(
        not term.is_linear or _has_long_output_lag(term, model)
        for equation in model.equations
        for term in equation.terms
        if term not in equation.fixed_terms
    )
    if _can_imitate_drift(fit):
        searched_count += sum(2 * _measure_slow_pole(eq, sample_count) for eq in model.equations)
    selected_count = model.n_terms * (candidate.estimation_method != CONTINUOUS_TIME)
    return (
        HYPERPARAMETERS.lag_penalty * selected_count
        + parameter_count * math.log(sample_count) * sample_count / dof
        + HYPERPARAMETERS.term_penalty * searched_count
    )


def _can_imitate_drift(fit: SimulationFit) -> bool:
    """Return whether an initial transient or the noise can excite the model's poles."""
    problem = fit.estimate.problem if isinstance(fit, ProcessFit) else None
    return not (problem and problem.is_at_rest and not problem.disturbance.variance_fraction)


def _measure_slow_pole(equation: Equation, sample_count: int) -> float:
    """Return log(1 + 20 time constant / record length) for the slowest pole."""
    poles = np.roots(equation.denominator)
    length = max(sample_count, 20 * HYPERPARAMETERS.warmup_sample_count)
    decay_rates = np.where(np.abs(poles) < 1, np.abs(1 - poles), 0.0)
    return math.log1p(20 / max(length * decay_rates.min(initial=np.inf), 1))


def _has_long_output_lag(term: Term, model: Model) -> bool:
    max_lag = HYPERPARAMETERS.max_short_lag // 2
    return any(lag > max_lag for name, lag in term.variables if name in model.outputs)


def compute_simulation_criteria(
    candidates: Sequence[PreparedCandidate], output: str, record: Record
) -> Floats:
    """Return the criteria of the free-run errors of `output`, where every model has a bias.

    The bias changes from one record to the next, so a record is worth only a few independent
    samples for comparing models. Nonlinear terms need operating points, of which the record has
    about as many as its output has independent samples. The many variants in a family share part
    of their prior weight.
    """
    values = record[output][~np.isnan(record[output])]
    point_count = len(values) / estimate_variance_inflation(values - values.mean())
    families = [member.candidate.family for member in candidates]
    criteria = []
    for member in candidates:
        candidate = member.candidate
        log_rmse = math.log(member.get_training_rmse(output) + 1e-300)
        nonlinear_count = member.nonlinear_term_count / len(member.outputs)
        log_rmse += HYPERPARAMETERS.nonlinearity_penalty * math.log1p(nonlinear_count) / point_count
        if candidate.estimation_method != RIDGE:
            log_rmse -= math.log(candidate.fit.residual_dof_fraction)
        family_penalty = math.log(families.count(candidate.family))
        criteria.append(2 * HYPERPARAMETERS.biased_sample_size * log_rmse + family_penalty)
    return np.array(criteria)


def compute_horizon_criteria(
    candidates: Sequence[PreparedCandidate], output: str, record: Record, horizon: int
) -> Floats:
    """Return the BIC of the prediction errors of `output` at `horizon`, with n = N / `horizon`."""
    models = [candidate.predictor for candidate in candidates]
    squared_errors = np.array(
        [compute_squared_errors(m, record, horizon)[m.outputs.index(output)] for m in models]
    )
    sample_size = max(np.count_nonzero(~np.isnan(record[output])) / horizon, 2.0)
    parameter_counts = np.array([_count_predictor_parameters(model) for model in models])
    return (
        sample_size * np.log(compute_common_sample_mse(squared_errors))
        + math.log(sample_size) * parameter_counts / horizon
    )


def compute_horizon_costs(
    candidates: Sequence[PreparedCandidate], output: str, record: Record, horizon: int
) -> Floats:
    """Return the log of the held-out MSE of `output` at `horizon`, plus a penalty for size.

    A record that is too short for any fold is scored on its training rows.
    """
    errors = [
        member.held_out_prediction_errors[member.outputs.index(output)] for member in candidates
    ]
    mse = compute_common_sample_mse(np.array(errors))
    if np.isinf(mse).all():
        return compute_horizon_criteria(candidates, output, record, horizon)
    sizes = [_count_predictor_parameters(member.predictor) for member in candidates]
    return np.log(mse) + HYPERPARAMETERS.horizon_complexity_penalty * np.log1p(sizes)


def _count_predictor_parameters(model: Model) -> float:
    """Return the number of terms and noise coefficients for each output."""
    noises = [equation.noise for equation in model.equations]
    noise_count = sum(len(noise.ma_coefficients + noise.ar_coefficients) for noise in noises)
    return (model.n_terms + noise_count) / len(model.outputs)
