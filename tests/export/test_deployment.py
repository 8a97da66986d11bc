"""Exported code gives the same results as the library, for a model of each family."""

import ctypes
import subprocess

import control
import numpy as np
import pytest

from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import Shape
from tests.export.test_export import (
    GCC_COMMAND,
    ROW_COUNT,
    load_python_source,
    requires_gcc,
    simulate_c_source,
)
from tests.families import FAMILY_MODELS, NOISE_STD, simulate_noisy_record
from tests.models import MODEL_CASES, build_equation, build_fixed_estimator, f

WARMUP_SAMPLE_COUNT = 20
EDGE_CASE_MODELS = {
    case_name: MODEL_CASES[case_name] for case_name in ("shapes", "two outputs", "no feedback")
}
MODELS = FAMILY_MODELS | EDGE_CASE_MODELS


def assert_close(actual, expected):
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=0, atol=1e-9)


def simulate_record_with_gaps(estimator):
    u, y = simulate_noisy_record(estimator, 150)
    y[[1, 30, 31, 33]], y[50:90, 0], u[110, 0] = np.nan, np.nan, np.nan
    return u, y


def assert_predictions_match(estimator, u, y, predictions):
    """Compare `predictions`, of shape (origins, 3 steps, outputs), with `model.predict`."""
    for horizon in (1, 3):
        actual = predictions[:, horizon - 1]
        expected = estimator.predict(u, y, horizon)[horizon - 1 :]
        # The input is missing here, and the library restarts its filter before it predicts.
        actual[110] = expected[110]
        assert np.isfinite(expected).mean() > 0.7
        assert_close(actual, expected[: len(actual)])


@pytest.mark.parametrize("family", MODELS)
def test_python_estimator_matches_predict(family):
    estimator = MODELS[family]
    u, y = simulate_record_with_gaps(estimator)
    state_estimator = load_python_source(estimator.export("python"))["Estimator"]()
    predictions = []
    for t in range(len(y) - 2):
        predictions.append(state_estimator.forecast(u[t : t + 3]))
        state_estimator.update(u[t], y[t])
    assert_predictions_match(estimator, u, y, np.reshape(predictions, (len(predictions), 3, -1)))


@requires_gcc
@pytest.mark.parametrize("family", MODELS)
def test_c_estimator_matches_predict(family, tmp_path):
    estimator = MODELS[family]
    estimator.export("c", tmp_path / "m.c")
    subprocess.run(
        [*GCC_COMMAND, "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm"], cwd=tmp_path, check=True
    )
    library, memory = ctypes.CDLL(str(tmp_path / "m.so")), (ctypes.c_double * 10_000)()
    u, y = map(np.ascontiguousarray, simulate_record_with_gaps(estimator))
    predictions = np.zeros((len(y) - 2, 3, y.shape[1]))
    library.model_reset(memory)
    for t in range(len(predictions)):
        u_pointer, y_pointer, prediction_pointer = (
            ctypes.c_void_p(array[t:].ctypes.data) for array in (u, y, predictions)
        )
        assert library.model_forecast(memory, 3, u_pointer, prediction_pointer) == -int(
            np.isnan(predictions[t]).any()
        )
        library.model_update(memory, u_pointer, y_pointer)
    assert_predictions_match(estimator, u, y, predictions)


UNDERDAMPED_MODEL = build_fixed_estimator(
    "u", "y",
    build_equation("x", (0.5, f("x", 1)), (1, f("u", 1))),
    build_equation("y", (1.9, f("y", 1)), (-0.91, f("y", 2)), (0.01, f("x", 0)),
             noise=NoiseModel((-1.9, 0.91), NOISE_STD**2, NOISE_STD**2)),
)  # fmt: skip


@requires_gcc
@pytest.mark.parametrize("family", ["process", "blocks", "hysteresis", "average", "underdamped"])
def test_exported_code_estimates_hidden_initial_state(family, tmp_path):
    estimator = FAMILY_MODELS.get(family, UNDERDAMPED_MODEL)
    u, y = map(np.ascontiguousarray, simulate_noisy_record(estimator, ROW_COUNT))
    simulation = np.reshape(
        load_python_source(estimator.export("python"))["simulate"](u, y[:WARMUP_SAMPLE_COUNT]),
        y.shape,
    )
    assert_close(simulation, estimator.simulate(u, y[:WARMUP_SAMPLE_COUNT]))
    assert_close(
        simulate_c_source(estimator.export("c"), tmp_path, u, y[:WARMUP_SAMPLE_COUNT]), simulation
    )


def build_deployment_case(estimator):
    """Return u, y, the state after the warm-up, and the library's simulation from that state."""
    u, y = simulate_noisy_record(estimator, 80)
    state = estimator.initial_state(
        u[:WARMUP_SAMPLE_COUNT], y[:WARMUP_SAMPLE_COUNT], with_inputs=True
    )
    return u, y, state, estimator.simulate(u, y[:WARMUP_SAMPLE_COUNT])[WARMUP_SAMPLE_COUNT:]


@pytest.mark.parametrize("family", MODELS)
def test_casadi_and_python_control_match_simulation(family):
    estimator = MODELS[family]
    u, _, state, expected = build_deployment_case(estimator)
    _, simulation = estimator.to_casadi().mapaccum(len(expected))(
        state.to_numpy(), u[WARMUP_SAMPLE_COUNT:].T
    )
    assert_close(simulation.full().T, expected)

    system = estimator.to_control(nonlinear=True)
    times = np.arange(len(expected)) * (120.0 if family == "process" else 1)
    simulation = control.input_output_response(
        system, times, u[WARMUP_SAMPLE_COUNT:].T, state.to_numpy(), squeeze=False
    )
    assert_close(simulation.outputs.T, expected)
    assert system.state_labels == list(state.index)


def test_models_without_inputs_or_state_export_step_functions():
    static_model = build_fixed_estimator("u", "y", build_equation("y", (2, f("u", 0, power=2))))
    assert float(static_model.to_casadi()([], 3)[1]) == 18
    assert static_model.to_control(nonlinear=True).output(0, [], [1.5]) == 4.5
    assert float(MODEL_CASES["no inputs"].to_casadi()(0.5, [])[0]) == pytest.approx(3.9 / 4)
    state_estimator = load_python_source(MODEL_CASES["no inputs"].export("python"))["Estimator"]()
    state_estimator.update((), 0.5)
    assert state_estimator.forecast(1) == pytest.approx([3.9 / 4])


@requires_gcc
@pytest.mark.parametrize(
    "factor",
    [
        f("y", 1),
        f("y", 1, limits=(-0.5, 0.5)),
        f("y", 1, Shape.HINGE),
        f("y", 1, Shape.HINGE, scale=-1.0),
        f("y", 1, Shape.ABS),
    ],
)
def test_nan_propagates_through_bounds_limits_and_hinges(factor, tmp_path):
    estimator = build_fixed_estimator(
        "u", "y", build_equation("y", (0.5, factor), (1, f("u", 0)), clip_limits=(0.0, 1.0))
    )
    assert np.isnan(np.ravel([value.full() for value in estimator.to_casadi()(np.nan, 0.2)])).all()
    assert np.isnan(estimator.to_control(nonlinear=True).output(0, [np.nan], [0.2])).all()
    with pytest.raises(ArithmeticError, match="missing"):
        load_python_source(estimator.export("python"))["simulate"]([np.nan, 0.2], [np.nan])
    u, y_init = np.full((ROW_COUNT, 1), np.nan), np.full((1, 1), np.nan)
    u[1:] = 0.2
    assert simulate_c_source(estimator.export("c"), tmp_path, u, y_init) == 1


@pytest.mark.parametrize(
    ("sample_time", "unit", "expected", "expected_unit"),
    [(100.0, "ms", 0.1, "s"), (2.0, "h", 7200.0, "s"), (5.0, None, 5.0, None)],
)
def test_exported_sample_time_is_in_seconds(sample_time, unit, expected, expected_unit):
    first_order_equation = build_equation("y", (0.5, f("y", 1)), (1, f("u", 1)))
    estimator = build_fixed_estimator(
        "u", "y", first_order_equation, sample_time=sample_time, time_unit=unit
    )
    namespace = load_python_source(estimator.export("python"))
    assert (namespace["SAMPLE_TIME"], namespace["TIME_UNIT"]) == (expected, expected_unit)
    assert f"MODEL_SAMPLE_TIME {expected} /* {'seconds' if unit else 'in'}" in estimator.export("c")
    assert estimator.to_control().dt == estimator.to_control(nonlinear=True).dt == expected
