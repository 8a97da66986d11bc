import re
from dataclasses import replace

import numpy as np
import pytest

import lagsieve as ls
from lagsieve.data.record import Variable
from lagsieve.formatting import format_table
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import Factor, Term
from lagsieve.narx import build_estimator
from tests.systems import simulate_bilinear_system


def fit_model(u, y):
    return ls.NARX(2, 2, ls.Polynomial(2), ls.Exchange(), n_jobs=1).fit(u, y)


@pytest.mark.filterwarnings("ignore:.*center the signals")
@pytest.mark.parametrize("offset", [0, 1e3, 1e5])
def test_printed_coefficients_reproduce_simulation(offset):
    u, y = np.array(simulate_bilinear_system()) + offset
    fitted_model = fit_model(u, y)
    printed_coefficients = re.findall(r"^ {6}([+-]) (\S+)", fitted_model.summary(), re.MULTILINE)
    (equation,) = fitted_model.model_.equations
    rounded_equation = replace(
        equation, coefficients=tuple(float("".join(tokens)) for tokens in printed_coefficients)
    )
    simulated = build_estimator(fitted_model.model_.replace_equation(rounded_equation)).simulate(
        u, y[:2]
    )
    np.testing.assert_allclose(simulated, fitted_model.simulate(u, y[:2]), rtol=0, atol=5e-4)


def test_exact_coefficients_show_no_rounding_error():
    assert re.search(
        r"\+ 0\.8 \* u\[t-2\]", fit_model(*simulate_bilinear_system(noise_std=0)).summary()
    )


def test_summary_omits_errors_and_tests_only_for_loaded_model(tmp_path):
    u, y = simulate_bilinear_system()
    y[[40, 90]] = np.nan
    fitted_model = fit_model([u[:250], u[250:]], [y[:250], y[250:]])
    text = fitted_model.summary()
    assert "500 samples in 2 experiments (missing: 2 of y)" in text
    assert all(word in text for word in ("free-run RMSE", "generalized Box-Pierce", "with u"))
    fitted_model.save(tmp_path / "m.json")
    assert ls.load(tmp_path / "m.json").summary() == text[: text.index("\n\nFitted to")]


def test_summary_shows_limits_noise_model_and_notes():
    limited_term = Term.from_factors(Factor(Variable("x", 0), power=2, limits=(-1.5, 2.0)))
    input_term = Term.from_factors(Factor(Variable("u", 1)))
    equations = (
        Equation("x", (input_term,), (1.0,), fixed_terms=frozenset([input_term])),
        Equation(
            "y", (limited_term, Term()), (-2.0, 0.5), (0.0, 10.0), noise=NoiseModel((-0.25,), 0.04)
        ),
        Equation("z", (), ()),
    )
    model = Model(("u",), ("y", "z"), equations, sample_time=0.1, notes=("A \x1b note.",))
    text = " ".join(build_estimator(model).summary().split())
    for expected in (
        "sample time 0.1, hidden x",
        "+ 1 * u[t-1] fixed",
        "- 2 * x[t]^2",
        "clipped to [0, 10]",
        "x is limited to [-1.5, 2]",
        "e[t] - 0.25 e[t-1], where e has standard deviation 0.2",
        "z[t] = 0",
        "A \\x1b note.",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("ar_order", "ma_order", "expected"),
    [
        (48, 0, "AR(48) process"),
        (0, 7, "MA(7) process"),
        (30, 2, "ARMA(30, 2) process"),
        (4, 2, "0.0125 noise[t-4]"),
    ],
)
def test_high_order_noise_model_is_summarized(ar_order, ma_order, expected, tmp_path):
    noise = NoiseModel((0.0125,) * ma_order, 0.04, None, (0.0125,) * ar_order)
    equation = Equation("y", (Term.from_factors(Factor(Variable("u", 1))),), (1.0,), noise=noise)
    estimator = build_estimator(Model(("u",), ("y",), (equation,)))
    estimator.report(tmp_path / "report.html")
    for text in estimator.summary(), (tmp_path / "report.html").read_text("utf-8"):
        assert expected in text
        assert "where e has standard deviation 0.2" in text
        assert ("0.0125" in text) == (ar_order + ma_order <= 6)


def test_tables_align_wide_characters():
    assert format_table([["温度", 1], ["abcde", 22]]) == ["温度     1", "abcde   22"]


def test_fixed_coefficient_is_rounded_and_integer_offset_is_exact():
    fixed_term, free_term = (
        Term.from_factors(Factor(Variable("u", lag), offset=123456789.0)) for lag in (1, 2)
    )
    equation = Equation(
        "y", (fixed_term, free_term), (1 / 3, 2 / 3), fixed_terms=frozenset([fixed_term])
    )
    fitted_model = build_estimator(
        Model(("u",), ("y",), (equation,), covariance=np.diag([0, 1e-6]))
    )
    for text in (fitted_model.summary(), fitted_model.export("latex")):
        assert re.search(r"0\.3{5,6}\D", text)
        assert "- 123456789" in text


def test_long_term_does_not_widen_other_lines():
    terms = tuple(Term.from_factors(Factor(Variable(name, 1))) for name in ("u", "v" * 200, "y"))
    model = Model(("u", "v" * 200), ("y",), (Equation("y", terms, (1.0, 2.0, 0.5)),))
    lines = [line for line in build_estimator(model).summary().splitlines() if " * " in line]
    assert [len(line) > 40 for line in lines] == [False, True, False]
