from dataclasses import replace
from itertools import combinations_with_replacement, starmap

import numpy as np
import pytest

from lagsieve.data.record import Variable
from lagsieve.model.segments import build_segments, find_spans
from lagsieve.model.simulation_loss import SimulationLoss
from lagsieve.model.term import Factor, Term
from tests.model.reference import generate_random_model, generate_random_record


@pytest.mark.parametrize("has_hidden_signal", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_jacobian_matches_finite_differences(seed, has_hidden_signal):
    """Cover coefficients, knots and initial states, with clipping, gaps and several tiles."""
    model = generate_random_model(seed, has_hidden_signal)
    record = generate_random_record(seed, [70, 2200])
    record.values[2, 30] = np.nan
    loss = SimulationLoss(
        model, build_segments(model, record, find_spans(model, record, 3)), fit_knots=True
    )
    evaluation = loss.evaluate_initial_guess(
        0.2 * np.random.default_rng(seed).uniform(-1, 1, loss.prior_mean.shape)
    )

    # With a unit error at a single sample, the sums equal that sample's row of the Jacobian.
    shared_count = loss.shared_count
    state_size = len(model.state_variables)
    samples = np.arange(evaluation.errors.shape[1])
    jacobian = np.zeros((*evaluation.errors.shape, len(evaluation.parameters)))
    columns = (
        shared_count + state_size * np.searchsorted(loss.segments.stops, samples, "right")[:, None]
    )
    for output, errors in enumerate(np.eye(len(jacobian))):
        unit_evaluation = evaluation._replace(
            errors=np.outer(errors, samples >= 0), variances=errors * 0 + 1
        )
        rows = loss.compute_gram_sums(unit_evaluation, samples + 1, 1)[1][:, -1, :-1]
        jacobian[output, :, :shared_count] = rows[:, :shared_count]
        jacobian[output, samples[:, None], columns + np.arange(state_size)] = rows[:, shared_count:]

    for column, perturbation in enumerate(1e-7 * np.eye(len(evaluation.parameters))):
        low, high = (
            loss.evaluate_loss(evaluation.parameters + sign * perturbation).errors
            for sign in (-1, 1)
        )
        np.testing.assert_allclose(jacobian[..., column], (low - high) / 2e-7, atol=1e-6)

    scaled_jacobian = (
        np.dstack([jacobian, evaluation.errors]) / np.sqrt(evaluation.variances)[:, None, None]
    )
    gram = np.einsum("otp,otq->pq", scaled_jacobian, scaled_jacobian)
    shared_sums, segment_sums = loss.compute_gram_sums(
        evaluation, loss.segments.stops, state_size + 1
    )
    np.testing.assert_allclose(
        shared_sums[:, :shared_count], gram[:shared_count, :shared_count], atol=1e-8
    )
    np.testing.assert_allclose(shared_sums[:, -1], gram[:shared_count, -1], atol=1e-8)
    last_segment_columns = [*range(shared_count), *range(-state_size - 1, 0)]
    np.testing.assert_allclose(
        segment_sums[-1, :-1], gram[-state_size - 1 : -1, last_segment_columns], atol=1e-8
    )


@pytest.mark.parametrize("has_hidden_signal", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_inactive_terms_have_same_gram_sums_when_not_simulated(seed, has_hidden_signal):
    active_model = generate_random_model(seed, has_hidden_signal)
    record = generate_random_record(seed, [70, 300])
    factors = [Factor(Variable(eq.signal, lag)) for eq in active_model.equations for lag in (1, 3)]
    inactive_terms = dict.fromkeys(
        starmap(Term.from_factors, combinations_with_replacement(factors, 2)), 0.0
    )
    model = replace(
        active_model,
        equations=tuple(
            eq.replace_terms(inactive_terms | eq.to_dict()) for eq in active_model.equations
        ),
    )
    segments = build_segments(model, record, find_spans(model, record, 3))
    full_loss = SimulationLoss(model, segments)
    active_loss = SimulationLoss(model, segments, active_model=active_model)
    expected, actual = (
        loss.linearize_loss(loss.evaluate_initial_guess()) for loss in (full_loss, active_loss)
    )
    assert np.abs(expected.shared).max() > 1
    np.testing.assert_allclose(actual.shared, expected.shared, atol=1e-8)
    np.testing.assert_allclose(actual.blocks, expected.blocks, atol=1e-8)
