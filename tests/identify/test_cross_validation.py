import numpy as np
import pytest
from scipy.signal import lfilter

from lagsieve.data.signals import build_record
from lagsieve.identify.families import FIRST_STAGE_FAMILIES
from lagsieve.identify.families.search import build_search_contexts
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.identify.selection.cross_validation import (
    FreeRunSimulation,
    split_folds,
    validate_candidate,
)
from tests.identify.searches import build_settings, run_search
from tests.systems import simulate_bilinear_system


def test_scored_rows_are_disjoint_from_training_rows():
    record = build_record(np.random.default_rng(0).normal(size=400), np.arange(400.0))
    scored_segments = []
    for fold in split_folds(record):
        scored_segments.append(fold.held_out["y"][20:])
        assert not np.isin(scored_segments[-1], fold.training["y"]).any()
    assert [(segment[0], segment[-1]) for segment in scored_segments] == [(20, 99), (300, 399)]


def test_folds_split_measured_samples_only():
    y = np.where((np.arange(1000) // 400) == 1, np.arange(1000.0), np.nan)
    folds = split_folds(build_record(np.random.default_rng(0).normal(size=1000), y))
    assert [fold.training.ranges["y"] for fold in folds] == [(500, 799), (400, 699)]


def test_periodic_record_holds_out_same_range_of_each_period():
    u = np.tile(np.random.default_rng(0).normal(size=300), 4)
    for fold in split_folds(build_record(u, lfilter([0, 1], [1, -0.5], u))):
        assert len(fold.held_out.experiments) == 4
        assert not np.isin(fold.held_out["u"].reshape(4, -1)[:, 20:], fold.training["u"]).any()


def test_fold_with_constant_training_input_is_dropped():
    u = 1.0 * (np.arange(200) > 20)
    (fold,) = split_folds(build_record(u, lfilter([0, 1], [1, -0.9], u)))
    assert np.ptp(fold.training["u"]) == 1


def test_fold_refit_does_not_use_held_out_data():
    u, y = simulate_bilinear_system()
    record = build_record(u, y)
    (context,) = build_search_contexts(record, analyze_record(record), build_settings())
    candidate = run_search(record, FIRST_STAGE_FAMILIES[:1])[0]
    changed_record = build_record(u, y + u * (np.arange(len(u)) >= 375))
    result, changed_result = (
        validate_candidate(candidate, context, split_folds(r)[1]) for r in (record, changed_record)
    )
    np.testing.assert_array_equal(
        result.fit.model.coefficients, changed_result.fit.model.coefficients
    )
    assert changed_result.simulation.rmse.item() == pytest.approx(u.std(), rel=0.15)


def test_warmup_beyond_window_holds_last_measurement():
    u = np.random.default_rng(0).normal(size=600)
    record = build_record(u, lfilter([0] * 40 + [1], [1, -0.5], u + 1) + np.arange(600) % 2 * 1e-3)
    simulated = FreeRunSimulation.from_model(
        run_search(record, FIRST_STAGE_FAMILIES[:1])[0].fit.model, record
    ).values[0]
    assert np.isnan(simulated[:20]).all()
    assert (simulated[20:40] == record["y"][19]).all()
