import numpy as np
import pytest

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.diagnostics.assessment import assess_model
from tests.systems import simulate_bilinear_system


@pytest.fixture(scope="module")
def fitted_model():
    return ls.NARX(2, 2, ls.Polynomial(2), ls.Forward(), n_jobs=1).fit(*simulate_bilinear_system())


def test_errors_match_public_api_after_warmup(fitted_model):
    u, y = simulate_bilinear_system(seed=1)
    y[100] = np.nan
    assessment = assess_model(fitted_model.model_, build_record(u, y), 20)
    simulated, predicted = fitted_model.simulate(u, y[:20])[20:], fitted_model.predict(u, y)[20:]
    output = assessment.outputs["y"]
    assert (output.free_run.row_count, output.one_step.row_count, assessment.missing_counts) == (
        479,
        479,
        {"y": 1},
    )
    assert output.free_run.rmse == pytest.approx(ls.rmse(y[20:], simulated))
    assert output.one_step.fit_percent == pytest.approx(ls.fit_percent(y[20:], predicted))
    # The correction for estimated coefficients changes the statistic slightly.
    assert output.generalized_box_pierce.statistic == pytest.approx(
        ls.box_pierce(y[20:] - predicted).statistic, rel=0.15
    )


def test_cross_correlation_detects_omitted_term(fitted_model):
    u, y = simulate_bilinear_system(seed=1)
    y[7:] += 0.1 * u[:-7]
    test = (
        assess_model(fitted_model.model_, build_record(u, y)).outputs["y"].cross_correlations["u"]
    )
    assert (test.uncorrelated, test.worst_lag) == (False, 7)


def test_simulation_is_retained_up_to_divergence(fitted_model):
    u, y = simulate_bilinear_system(100)
    destabilizing_input = np.where(np.arange(100) < 50, u, 30)
    assessment = assess_model(fitted_model.model_, build_record([u, destabilizing_input], [y, y]))
    estimate, stop = assessment.outputs["y"].free_run, 100 + assessment.divergence.sample
    assert assessment.divergence.experiment == 1
    assert 150 < stop < 160
    assert np.isnan(estimate.rmse)
    assert np.isfinite(estimate.values[102:stop]).all()
    assert np.isnan(estimate.values[stop:]).all()


def test_record_shorter_than_warmup_has_no_scored_rows(fitted_model):
    output = assess_model(
        fitted_model.model_, build_record(*simulate_bilinear_system(5)), 10
    ).outputs["y"]
    assert (output.free_run.row_count, output.one_step.row_count) == (0, 0)
