import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.model.equations import GainConstraint
from lagsieve.model.gain_constraints import GainEvaluator
from lagsieve.narx import build_estimator

LINEAR_ARGUMENTS = (1, 1, ls.Terms(["1", "y[t-1]", "a[t-1]", "b[t-1]"]), ls.Forward(n_terms=4))


def simulate_plant(seed=0, curvature=0.0, row_count=300, noise_std=0.05):
    """Return (u, y) of a first-order plant with static gains of 2 and -0.5 at mid-range."""
    rng = np.random.default_rng(seed)
    u = pd.DataFrame(rng.uniform(-1, 1, (row_count // 5, 2)).repeat(5, axis=0), columns=["a", "b"])
    forcing = 0.4 * (u.a + curvature * u.a**2) - 0.1 * u.b
    y = lfilter([0, 1], [1, -0.8], forcing) + noise_std * rng.normal(size=row_count)
    return u, pd.Series(y, name="y")


U, Y = simulate_plant()


def fit_narx(*arguments, data=(U, Y), **options):
    return ls.NARX(*arguments, n_jobs=1, **options).fit(*data)


def compute_gains(model, **operating_point):
    return model.dynamics(**operating_point).gain.to_numpy()


def get_constraint_caution_signals(model):
    return model.cautions_.query("kind == 'constraint'").signal.tolist()


def test_explicit_fit_equals_constrained_least_squares():
    u, y = simulate_plant(noise_std=0.0)
    y += lfilter([1], [1, -0.8], 0.02 * np.random.default_rng(1).normal(size=len(y)))
    model = fit_narx(*LINEAR_ARGUMENTS, data=(u, y), gains={"a": 1.5, "b": (0, None)})
    regressors = np.column_stack([np.ones(len(y)), y, u])[:-1]
    expected = minimize(
        lambda c: np.sum((y[1:] - regressors @ c) ** 2),
        [0, 0.5, 0.75, 0.1],
        bounds=[(None, None)] * 3 + [(0, None)],
        constraints={"type": "eq", "fun": lambda c: c[2] - 1.5 * (1 - c[1])},
        tol=1e-12,
    )
    coefficients = model.terms_.set_index("term").coefficient[["1", "y[t-1]", "a[t-1]", "b[t-1]"]]
    np.testing.assert_allclose(coefficients, expected.x, atol=1e-5)
    assert get_constraint_caution_signals(model) == ["a", "b"]
    assert model.dynamics().loc[0, ["low", "high"]].tolist() == pytest.approx([1.5, 1.5])


def test_gain_jacobian_matches_finite_differences():
    model = fit_narx(
        2, 2, ls.Polynomial(2), ls.Forward(n_terms=9), data=simulate_plant(curvature=0.3)
    ).model_
    equation = model.get_equation("y")
    constrained_model = model.replace_equation(
        type(equation)(**vars(equation) | {"gain_constraints": (GainConstraint("a", (0, 9)),)})
    )
    constraints, free_indices, coefficients = (
        GainEvaluator(constrained_model),
        list(range(model.n_terms)),
        model.coefficients,
    )
    slack, jacobian = constraints.compute_slack(free_indices, coefficients)
    perturbed_slacks = [
        constraints.compute_slack(free_indices, coefficients + 1e-7 * direction)[0]
        for direction in np.eye(len(free_indices))
    ]
    np.testing.assert_allclose(
        np.transpose(perturbed_slacks - slack) / 1e-7, jacobian, rtol=1e-3, atol=1e-5
    )
    gain_scale = model.get_range_width("y") / model.get_range_width("a")
    assert slack[0] * gain_scale == pytest.approx(
        compute_gains(build_estimator(model))[0], rel=1e-4
    )


def test_satisfied_constraints_change_nothing_and_add_no_caution():
    constrained_model = fit_narx(gains={"a": (0, None), ("y", "b"): (-1, 0)})
    np.testing.assert_allclose(
        constrained_model.model_.coefficients, fit_narx().model_.coefficients, rtol=1e-6
    )
    assert constrained_model.cautions_.empty
    assert not get_constraint_caution_signals(
        fit_narx(*LINEAR_ARGUMENTS, gains={"a": 2.0, "b": -0.5})
    )


@pytest.mark.parametrize(
    "structure",
    ["narx", "process", "state-space", "filtered", "wiener"],
)
def test_gains_bounds_and_include_hold_for_each_structure(structure):
    data = simulate_plant(curvature=0.3, row_count=150)
    constraints = {
        "gains": {"a": 2.2, "b": (-0.4, 0)},
        "bounds": {"y": (-1, None)},
        "include": "b[t-3]",
    }
    model = fit_narx(data=data, structure=structure, **constraints)
    gain_a, gain_b = compute_gains(model)
    assert gain_a == pytest.approx(2.2, rel=1e-5)
    assert -0.4 <= gain_b <= 0
    assert model.simulate(0 * U - [1, -1], Y[: model.warmup_]).iloc[-1] == -1
    assert "b[t-3]" in model.terms_.query("signal == 'y'").term.tolist()


@pytest.mark.filterwarnings("ignore:.*extrapolating")
def test_constraints_hold_in_average_and_on_pareto_front():
    u, y = simulate_plant(curvature=0.3, row_count=200, noise_std=0.01)
    y += 0.1 * np.sin(5 * u.a * u.b)  # in neither family, which forces ensemble selection
    options = {"structure": ["narx", "process"], "gains": {"a": (1.0, 1.8)}, "include": ["b[t-4]"]}
    model = fit_narx(data=(u, y), average=True, bounds={"y": (None, 1.5)}, **options)
    for estimator in (model, model.refit(U, Y), *map(model.pick, model.front_.n_terms)):
        assert 1.0 <= compute_gains(estimator)[0] <= 1.8
        assert estimator.simulate(0 * u + [2, -2], y[: estimator.warmup_]).max() <= 1.5
        assert "b[t-4]" in estimator.terms_.term.tolist()
    assert get_constraint_caution_signals(model) == ["a", "y"]
    assert any(equation.ensemble_output for equation in model.model_.equations)


def test_gain_limits_hold_over_range_of_nonlinear_model():
    data, arguments = simulate_plant(curvature=0.9), (1, 1, ls.Polynomial(2), ls.Exchange())
    operating_point = {"u": [data[0].a.min(), 0.0]}
    assert compute_gains(fit_narx(*arguments, data=data), **operating_point)[0] < -1
    constrained_model = fit_narx(*arguments, data=data, gains={"a": (0, None)}, refine=True)
    assert compute_gains(constrained_model, **operating_point)[0] > -1e-2
    assert get_constraint_caution_signals(constrained_model) == ["a"]


def test_gain_constraint_is_not_met_by_unsettled_slow_mode():
    model = fit_narx(structure="process", gains={"a": (None, 0)})
    step_response = model.step_response(n_samples=len(Y) // 2).query("input == 'a'").response
    assert step_response.iloc[-1] <= 0.1 * step_response.abs().max() + 1e-5
    assert get_constraint_caution_signals(model) == ["a"]


def test_input_with_specified_gain_is_included():
    u = U.assign(c=np.random.default_rng(3).normal(size=len(U)))
    model = fit_narx(1, 1, ls.Polynomial(1), ls.Exchange(), data=(u, Y), gains={"c": 0.05})
    assert compute_gains(model)[2] == pytest.approx(0.05)


def test_gain_constraint_affects_only_its_output():
    y = pd.DataFrame({"y": Y, "z": simulate_plant(noise_std=0.1)[1]})
    static_gains = compute_gains(
        fit_narx(data=(U, y), structure="process", gains={("z", "a"): 1.8})
    )
    assert static_gains[2] == pytest.approx(1.8)
    assert static_gains[0] == pytest.approx(2.0, rel=0.03)


def test_included_term_replaces_its_centered_form():
    data, arguments = (U + 10, Y + 50), (1, 1, ls.Polynomial(1), ls.Exchange())
    unconstrained_model, constrained_model = (
        fit_narx(*arguments, data=data, center=True, include=t) for t in (None, ["a[t-1]"])
    )
    assert "a[t-1]" in set(constrained_model.terms_.term) - set(unconstrained_model.terms_.term)
    assert len(constrained_model.terms_) == len(unconstrained_model.terms_)
    np.testing.assert_allclose(
        constrained_model.predict(*data), unconstrained_model.predict(*data), atol=1e-3
    )


def test_included_term_is_not_pruned():
    model = fit_narx(
        1, 1, ls.Polynomial(1), ls.Exchange(), refine="terms", include=["a[t-2]*b[t-1]"]
    )
    assert model.terms_.set_index("term").coefficient["a[t-2]*b[t-1]"] != 0


def test_bound_caution_requires_violation_beyond_noise():
    clipped_y = np.maximum(simulate_plant(noise_std=0.0)[1], 0) + 0.05 * np.random.default_rng(
        2
    ).normal(size=300)
    assert not get_constraint_caution_signals(
        fit_narx(*LINEAR_ARGUMENTS, data=(U, clipped_y), bounds={"y": (0, None)})
    )
    assert get_constraint_caution_signals(
        fit_narx(*LINEAR_ARGUMENTS, bounds={"y": (-0.3, None)})
    ) == ["y"]


@pytest.mark.parametrize("refine", [False, True])
def test_refit_of_loaded_model_keeps_gain_constraints(refine, tmp_path):
    fit_narx(*LINEAR_ARGUMENTS, refine=refine, gains={"a": 2.0, "b": (None, 0)}).save(
        tmp_path / "model.json"
    )
    model = ls.load(tmp_path / "model.json")
    gain_a, gain_b = compute_gains(model.refit(U * [1, -1], 1.2 * Y))
    assert gain_a == pytest.approx(2.0)
    assert -1e-4 < gain_b <= 0
    with pytest.raises(ValueError, match="would not keep this model's gains: use refit"):
        model.partial_fit(U, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gains": {"c": 1}}, "gains names 'c', which is not an input: the inputs are 'a', 'b'"),
        ({"gains": {("a", "y"): 1}}, "gains names 'a', which is not an output"),
        ({"gains": [1, 2]}, "gains must be a dict"),
        ({"gains": {"a": (2, 1)}}, r"gains\['a'\] contradicts itself"),
        ({"gains": {"a": np.nan}}, "must be a number, or"),
        ({"gains": {"a": "positive"}}, "must be a number, or"),
        ({"gains": {"a": (0, None), ("y", "a"): -1}}, "gains contradict each other: .*'a' on 'y'"),
        ({"gains": {"b": 1}, "u_lags": {"a": 2, "b": []}}, "gains and u_lags contradict"),
        ({"bounds": {"a": (0, 1)}}, "bounds names 'a', which is not an output"),
        ({"bounds": {"y": 1}}, r"must be \(low, high\)"),
        ({"bounds": {"y": (1, 1)}}, "has zero width"),
        ({"bounds": {"y": (50, None)}}, "all of 'y' lies outside"),
        ({"include": ["c[t-1]"]}, "include: the term 'c"),
        ({"include": ["a[t]^2"], "structure": "linear"}, "include and structure='linear'"),
    ],
)
def test_invalid_constraint_error_names_parameter(options, message):
    with pytest.raises(ValueError, match=message):
        fit_narx(**options)
