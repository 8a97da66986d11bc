"""Terms with sin, cos, sign, sqrt, exp, log and reciprocals, and the Fourier basis."""

import pickle

import numpy as np
import pytest

import lagsieve as ls
from lagsieve.data.record import Record
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term_parser import parse_term
from tests.models import build_equation, build_fixed_estimator

FORMULAS = {
    "sin(2*u[t] + 1)": lambda u, y: np.sin(2 * u + 1),
    "cos(2*pi*u[t]/3)^2": lambda u, y: np.cos(2 * np.pi * u / 3) ** 2,
    "sign(u[t] - y[t])": lambda u, y: np.sign(u - y),
    "u[t]*sqrt(4 - y[t])": lambda u, y: u * np.sqrt(4 - y),
    "exp(-y[t]/2)": lambda u, y: np.exp(-y / 2),
    "log(y[t])": lambda u, y: np.log(y),
    "1/y[t]": lambda u, y: 1 / y,
    "u[t]/(y[t] + 2)^2/y[t]": lambda u, y: u / (y + 2) ** 2 / y,
}


def generate_tank_record():
    rng = np.random.default_rng(0)
    u, y = rng.uniform(0.5, 2, 300), np.ones(300)
    for t in range(2, 300):
        y[t] = y[t - 1] - 0.8 * np.sqrt(y[t - 1]) + 0.9 * u[t - 1] / (y[t - 2] + 1)
        y[t] += 0.3 + 0.005 * rng.normal()
    return u, y


@pytest.mark.parametrize("text", FORMULAS)
def test_term_matches_formula_and_printed_form(text):
    values = np.random.default_rng(0).uniform(0.5, 3, (2, 20))
    record = Record(("u",), ("y",), values, np.array([0, 20]))
    term = parse_term(text, "uy")
    columns = compute_term_columns([term, parse_term(str(term), "uy")], record, np.arange(20))
    assert columns[0] == pytest.approx(FORMULAS[text](*values))
    assert columns[1] == pytest.approx(columns[0], abs=1e-5)


@pytest.mark.parametrize("text", ["1/sqrt(u[t])", "sin(u[t]*y[t])", "sin(0*u[t])", "tan(u[t])"])
def test_unsupported_term_raises(text):
    with pytest.raises(ls.InputError, match="cannot parse"):
        parse_term(text, "uy")


@pytest.mark.parametrize(
    "search", [ls.Forward(), ls.Exchange(), ls.Subsampling(), ls.AdaptiveLasso()], ids=repr
)
def test_search_selects_function_terms(search):
    expected_terms = {"sqrt(y[t-1])", "u[t-1]/(y[t-2] + 1)"}
    basis = ls.Polynomial(1) + ls.Terms([*sorted(expected_terms), "sin(u[t-2])"])
    estimator = ls.NARX(1, 1, basis, search).fit(*generate_tank_record())
    assert expected_terms <= set(estimator.terms_.term)
    assert "sin(u[t-2])" not in set(estimator.terms_.term)


@pytest.mark.parametrize(
    "options", [{"include": ["log(u[t-1])"]}, {"basis": ls.Terms(["y[t-1]", "log(u[t-1])"])}]
)
def test_fit_names_undefined_term_and_sample(options):
    u, y = generate_tank_record()
    u[41] = 0.0
    with pytest.raises(ls.DomainError, match=r"log\(u\[t-1\]\) needs .* is 0 at sample 42"):
        ls.NARX(**options).fit(u, y)


@pytest.mark.parametrize("method", ["simulate", "predict", "forecast", "band", "score"])
@pytest.mark.parametrize(
    ("text", "value"), [("sqrt(u[t-1])", -1), ("1/u[t-1]", 0), ("exp(u[t-1]/0.001)", 2)]
)
def test_fitted_model_names_undefined_term_and_sample(method, text, value):
    equation = build_equation("y", (1e-3, *parse_term(text, "u").factors), clip_limits=(-1, 1))
    u, y = np.full(40, 1e-3), np.zeros(40)
    u[20] = value
    with pytest.raises(ls.DomainError, match="at sample 21") as error:
        getattr(build_fixed_estimator("u", "y", equation), method)(
            u, y if method in ("predict", "score") else y[:5]
        )
    assert text in str(pickle.loads(pickle.dumps(error.value)))


def test_fourier_basis_approximates_smooth_function():
    u = np.random.default_rng(0).uniform(10, 14, 400)
    y = np.roll(np.exp(np.sin(1.3 * u)), 1)
    estimator = ls.NARX(0, 1, ls.Fourier(5), ls.Forward(), center=True).fit(u, y)
    assert len(estimator.basis_.candidates_) == 12
    assert estimator.score(u, y) > 0.999
