"""`GreyBox` on generated plants with known parameters."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter
from sklearn.base import clone

import lagsieve as ls
from benchmarks.physical_plants import PLANTS, build_estimator, generate_records
from tests.export.test_deployment import assert_close
from tests.export.test_export import ROW_COUNT, load_python_source, requires_gcc, simulate_c_source
from tests.export.test_fmu import simulate_with_fmpy

TANK = {"states": {"h": "(flow - k*sqrt(h))/area"}, "outputs": {"level": "h"}}
TANK_PARAMETERS = {"k": 1.0, "area": 1.0}


@cache
def get_records(name, has_missing_term=False):
    return generate_records(PLANTS[name], [0, 1], ROW_COUNT, has_missing_term)


@cache
def fit_plant(name):
    return build_estimator(PLANTS[name], 0).fit(*get_records(name)[0])


def assert_accurate(estimator, expected):
    table = estimator.parameters_.loc[list(expected)]
    assert ((table.value - pd.Series(expected)).abs() <= 4 * table.std_error).all()
    assert (table.std_error < 0.3 * table.value.abs()).all()


@pytest.mark.parametrize("name", PLANTS)
def test_parameters_are_recovered_from_distant_initial_values(name):
    assert_accurate(fit_plant(name), PLANTS[name].parameters)
    assert fit_plant(name).cautions_.empty


def test_estimates_and_standard_errors_match_scipy():
    def compute_response(time, gain, tau, start):
        return gain + (start - gain) * np.exp(-time / tau)

    time = np.arange(200) * 0.1
    y = compute_response(time, 2, 5, 0.5) + np.random.default_rng(0).normal(0, 0.05, 200)
    values, covariance = curve_fit(compute_response, time, y, (1, 1, 0))
    estimator = ls.GreyBox(
        {"y": "(gain - y)/tau"}, {"y": "y"}, {"gain": 1, "tau": 1}, sample_time=0.1
    )
    table = estimator.fit(None, y).parameters_
    assert table.value.tolist() == pytest.approx(values[:2], rel=1e-3)
    assert table.std_error.tolist() == pytest.approx(covariance.diagonal()[:2] ** 0.5, rel=0.02)


def test_experiments_with_rare_outputs_and_missing_inputs():
    (u1, y1), (u2, y2) = ((u.copy(), y.copy()) for u, y in get_records("DC motor"))
    y1.iloc[np.arange(ROW_COUNT) % 25 > 0, 0] = y2.iloc[:, 0] = u2.iloc[100:110] = np.nan
    estimator = build_estimator(PLANTS["DC motor"], 1).fit([u1, u2], [y1, y2[["speed", "current"]]])
    assert_accurate(estimator, PLANTS["DC motor"].parameters)


@pytest.mark.parametrize("name", ["tank", "pendulum", "2R2C building"])
def test_search_adds_only_the_missing_term(name):
    estimator = build_estimator(PLANTS[name], 0, search_missing_terms=True)
    assert estimator.fit(*get_records(name)[0]).missing_terms_.empty
    state, text, coefficient = PLANTS[name].missing_term
    (row,) = estimator.fit(*get_records(name, True)[0]).missing_terms_.itertuples()
    assert (row.state, row.term) == (state, text)
    assert row.coefficient == pytest.approx(coefficient, rel=0.15)
    assert f"{PLANTS[name].states[state]} + c1*{text}" in estimator.summary()


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("flow/3*a*b - k*sqrt(h)", "only a*b."),
        ("flow/3*a/b^2 - k*sqrt(h)", "only a/b^2."),
        ("flow*(a + 2*b)/9 - k*sqrt(h)", "only a + 2*b."),
        ("flow/3*a - k*sqrt(h) - b*max(h - 50, 0)", "determine b: it does not affect"),
    ],
)
def test_caution_names_undetermined_combination(equation, expected):
    estimator = ls.GreyBox({"h": equation}, TANK["outputs"], {"a": 1.3, "b": 0.7, "k": 1})
    (caution,) = estimator.fit(*get_records("tank")[0]).cautions_.itertuples()
    assert caution.kind == "identifiability"
    assert expected in caution.message
    assert estimator.parameters_.std_error["b"] == np.inf
    assert_accurate(estimator, {"k": 0.8 / 3})


def test_bounds_hold_and_equal_bounds_fix_parameter():
    parameters = {"k": (0.8, 0.8, 0.8), "area": (1, 0, 2.5)}
    estimator = ls.GreyBox(**TANK, parameters=parameters).fit(*get_records("tank")[0])
    assert estimator.parameters_.value.tolist() == pytest.approx([0.8, 2.5])
    assert estimator.parameters_.std_error["k"] == 0
    assert estimator.cautions_.query("kind == 'parameter-bound'").signal.tolist() == ["area"]


def test_disturbed_integrator_is_fitted_on_segments():
    rng = np.random.default_rng(0)
    force = np.repeat(rng.normal(size=100), 10)
    position = lfilter([0, 0.25, 0.25], [1, -2, 1], force + rng.normal(0, 0.1, 1000))
    estimator = ls.GreyBox({"x": "v", "v": "force/mass"}, {"position": "x"}, {"mass": 6})
    assert_accurate(estimator.fit(force, position), {"mass": 2})
    assert estimator.model_.system.horizon < 100
    errors = (estimator.predict(force, position) - position)[50:]
    assert errors.std() < 0.2 * np.diff(position).std()


def test_fast_state_gets_substeps_and_stiff_state_is_named():
    u = np.random.default_rng(0).normal(size=200)
    y = lfilter([0, 1 - np.exp(-4)], [1, -np.exp(-4)], u)
    estimator = ls.GreyBox({"slow": "-slow", "fast": "(u - fast)/tau"}, {"y": "fast"}, {"tau": 1})
    assert estimator.fit(u, y).parameters_.value["tau"] == pytest.approx(0.25, rel=1e-3)
    with pytest.raises(ls.InputError, match="too stiff: the state 'fast'"):
        estimator.set_params(parameters={"tau": 1e-4}).fit(u, y)


@pytest.mark.filterwarnings("ignore:.*extrapolating")
def test_tank_may_run_empty_but_negative_level_raises():
    (u, y), estimator = get_records("tank")[0], fit_plant("tank")
    assert estimator.simulate(0 * u, y[:1]).level.iloc[-1] == pytest.approx(0, abs=0.01)
    with pytest.raises(ls.DomainError, match=r"sqrt\(h \+ .* at sample \d"):
        estimator.simulate(0 * u - 0.5, y[:1])


def test_responses_match_analytic_linearization():
    estimator = fit_plant("tank")
    area, k = estimator.parameters_.value[["area", "k"]]
    (row,) = estimator.get_transfer_functions(1.0).itertuples()
    assert estimator.steady_state(1.0) == pytest.approx(k**-2)
    assert [*row.numerator, *row.denominator] == pytest.approx([2 / k**2, 2 * area / k**2, 1], 1e-4)
    (gain,) = estimator.dynamics(1.0).itertuples()
    assert gain.low < row.numerator[0] < gain.high


def test_control_system_has_only_the_physical_states():
    estimator = fit_plant("DC motor")
    R, L, K, J, b = estimator.parameters_.value
    system, s = estimator.to_control(continuous=True), 300j
    expected = np.array([[J * s + b], [K]]) / ((L * s + R) * (J * s + b) + K**2)
    assert system.nstates == 2
    assert system(s) == pytest.approx(expected, rel=1e-5)


def test_prediction_and_band_on_new_record():
    (u, y), estimator = get_records("pendulum")[0], fit_plant("pendulum")
    u, y, start = u[100:], y[100:], estimator.warmup_
    lower, upper = estimator.band(u, y[:start])
    assert 0.8 < y.angle.between(lower.angle, upper.angle)[start:].mean() < 0.99
    assert ls.rmse(y.angle[150:], estimator.forecast(u, y[:150]).angle) < 0.1 * y.angle.std()


def test_loaded_model_simulates_and_refits(tmp_path):
    (u, y), (new_u, new_y) = get_records("tank", True)
    estimator = clone(fit_plant("tank")).set_params(search_missing_terms=True).fit(u, y)
    estimator.save(path := tmp_path / "model.json")
    loaded = ls.load(path)
    assert loaded.simulate(u, y[:10]).equals(estimator.simulate(u, y[:10]))
    assert loaded.parameters_.equals(estimator.parameters_)
    refitted = loaded.refit(2 * new_u, new_y)
    assert_accurate(refitted, {"area": 6, "k": 1.6, "c1": -0.03})
    assert loaded.parameters_.equals(estimator.parameters_)
    document = json.loads(path.read_text("utf-8"))
    document["system"]["parameters"].reverse()
    path.write_text(json.dumps(document), "utf-8")
    with pytest.raises(ls.InputError, match="damaged"):
        ls.load(path)


@requires_gcc
@pytest.mark.filterwarnings("ignore:.*extrapolating")
@pytest.mark.parametrize("name", ["two tanks", "pendulum"])
def test_exports_match_simulate(name, tmp_path):
    estimator, (u, y) = fit_plant(name), (np.array(frame) for frame in get_records(name)[1])
    y_init = y[: (start := estimator.warmup_)]
    expected = estimator.simulate(u, y_init)[start:]
    assert_close(
        load_python_source(estimator.export("python"))["simulate"](u, y_init)[start:], expected
    )
    assert_close(simulate_c_source(estimator.export("c"), tmp_path, u, y_init)[start:], expected)
    state = estimator.initial_state(u, y_init, with_inputs=True).to_numpy()
    assert_close(
        estimator.to_casadi().mapaccum(40)(state, u[start:][:40].T)[1].full().T, expected[:40]
    )
    estimator.export("fmu", path := tmp_path / "plant.fmu", u=u, y_init=y_init)
    sample_time = PLANTS[name].sample_time
    assert_close(
        simulate_with_fmpy(path, estimator.model_, u[start:][:40], sample_time), expected[:40]
    )


def test_text_shows_differential_equations_and_escapes_names():
    u, y = get_records("tank")[0]
    estimator = ls.GreyBox({"h": "(`<b>` - k*sqrt(h))/area"}, TANK["outputs"], TANK_PARAMETERS)
    estimator.fit(u.rename(columns={"flow": "<b>"}).assign(comment="unused"), y)
    assert "dh/dt = (`&lt;b&gt;` - k*sqrt(h))/area" in estimator._repr_html_()
    assert r"k \cdot \sqrt{h}}{\text{area}}" in estimator.export("latex")
    assert "#" not in estimator.summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"states": {"h": "(flw - k*h)/area"}}, r"states\['h'\]: at position 2, the name 'flw'"),
        ({"outputs": {"level": "h + h2"}}, r"outputs\['level'\]: at position 5, the name 'h2'"),
        ({"states": {"h": "k*area", "h2": ""}}, r"states\['h2'\] has no equation"),
        ({"states": {"h": "k*area*level"}}, "position 8, 'level' is an output"),
        ({"states": {"h": "flow - k*h"}}, "'area' appears in no equation"),
        ({"states": {"h": "k*log(flow - 1) - h/area"}}, r"log\(flow - 1\).* at sample \d"),
        ({"parameters": {"k": (1, 2, 3), "area": 1}}, "within the bounds"),
        ({"parameters": {"k": "1", "area": 1}}, "must be an initial value"),
        ({"state_guesses": {"level": 1}}, "state_guesses"),
        ({"sample_time": 2}, "the time index has the sample time 1"),
    ],
)
def test_invalid_definition_raises(arguments, message):
    estimator = ls.GreyBox(**TANK | {"parameters": TANK_PARAMETERS} | arguments)
    with pytest.raises(ls.InputError, match=message):
        estimator.fit(*get_records("tank")[0])
