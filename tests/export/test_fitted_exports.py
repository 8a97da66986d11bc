"""Exports of fitted models of every structure match `simulate`, with the default initial state."""

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from tests.export.test_deployment import assert_close
from tests.export.test_export import ROW_COUNT, load_python_source, requires_gcc, simulate_c_source
from tests.export.test_fmu import simulate_with_fmpy

STRUCTURES = [
    "narx", "process", "state-space", "filtered", "network", "hammerstein", "wiener",
    "wiener-hammerstein", "hidden-state",
]  # fmt: skip
SETTINGS = {structure: {"structure": structure} for structure in STRUCTURES} | {
    "wiener": {"structure": "wiener", "bounds": {"y": (-0.5, 0.8)}},
    "average": {"structure": ["narx", "filtered", "network"], "average": True},
}


def generate_record(seed, row_count):
    """Return u and y as columns, from a nonlinear plant with feedthrough and colored noise."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, row_count // 5), 5)
    x = lfilter([0.1, 0.25, 0.1], [1, -1.3, 0.5], u + 0.4 * u**2)
    y = np.tanh(0.7 * x) + lfilter([0.03], [1, -0.7], rng.standard_t(3, row_count))
    return u[:, None], y[:, None]


@requires_gcc
@pytest.mark.usefixtures("_shorten_network_training")
@pytest.mark.filterwarnings("ignore:.*extrapolating")
@pytest.mark.parametrize("case_name", SETTINGS)
def test_exports_of_fitted_model_match_simulate(case_name, tmp_path):
    # With a short record the ensemble has only one member.
    row_count = 300 if case_name == "average" else 150
    estimator = ls.NARX(n_jobs=1, **SETTINGS[case_name]).fit(*generate_record(0, row_count))
    model, (u, y) = estimator.model_, generate_record(1, ROW_COUNT)
    if case_name == "average":
        assert sum(equation.ensemble_output == "y" for equation in model.equations) > 1
    simulate = load_python_source(estimator.export("python"))["simulate"]
    y_with_gaps = y[:30].copy()
    y_with_gaps[[0, 11, 12]] = np.nan
    for y_init in (y[: model.max_lag], y[: model.warmup], y_with_gaps):
        warmup_sample_count = len(y_init)
        expected = estimator.simulate(u, y_init)[warmup_sample_count:]
        assert_close(simulate(u, y_init)[warmup_sample_count:], expected)
    assert_close(
        simulate_c_source(estimator.export("c"), tmp_path, u, y_init)[warmup_sample_count:],
        expected,
    )

    estimator.export("fmu", path := tmp_path / "plant.fmu", u=u, y_init=y_init)
    assert_close(simulate_with_fmpy(path, model, u[warmup_sample_count:][:40], 1.0), expected[:40])
