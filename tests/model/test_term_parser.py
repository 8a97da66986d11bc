import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lagsieve as ls
from lagsieve.data.record import Variable
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import UNLIMITED, Factor, Term
from lagsieve.model.term_parser import parse_term
from tests.model.reference import generate_random_model, generate_random_record
from tests.models import MODEL_CASES, SPECIAL_NAMES
from tests.systems import simulate_bilinear_system


@given(st.integers(0, 10_000))
def test_formatted_term_parses_to_same_function(seed):
    record, rows = generate_random_record(seed), np.arange(5, 50)
    terms = [
        Term.from_factors(*(factor._replace(limits=UNLIMITED) for factor in term.factors))
        for term in generate_random_model(seed).equations[0].terms
    ]
    parsed_terms = [parse_term(str(term), record.signals) for term in terms]
    expected = compute_term_columns(terms, record, rows)
    np.testing.assert_allclose(
        compute_term_columns(parsed_terms, record, rows), expected, atol=1e-5
    )


def test_term_with_short_constants_round_trips_exactly():
    for term in MODEL_CASES["shapes"].model_.equations[0].terms[:6]:
        assert parse_term(str(term), ["u", "y"]) == term


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_signal_name_may_contain_any_character(name):
    term = Term.from_factors(
        Factor(Variable(name, 2), power=2, offset=1e-7), Factor(Variable("y", 1))
    )
    assert parse_term(str(term), [*SPECIAL_NAMES, "y"]) == term


def test_fitted_terms_are_reusable_as_basis():
    u, y = simulate_bilinear_system()
    first_fit = ls.NARX(2, 2, ls.Polynomial(2), ls.Forward(), center=True).fit(u + 5, y + 3)
    search = ls.Forward(n_terms=len(first_fit.terms_))
    second_fit = ls.NARX(2, 2, ls.Terms(first_fit.terms_.term), search).fit(u + 5, y + 3)
    coefficients = [
        fit.terms_.set_index("term").coefficient.to_dict() for fit in (first_fit, second_fit)
    ]
    assert coefficients[1] == pytest.approx(coefficients[0])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("v[t-1]", "the signals are 'u', 'y'"),
        ("u[t+1]", r"name\[t-1\]"),
        ("y[t]", "uses the output 'y' at lag 0"),
        ("u[t-99999]", "lag above the limit"),
        (3, "must be text"),
        *(
            (text, "cannot parse")
            for text in ["", "u", "2*u[t]", "u[t]+y[t-1]", "u[t]^0.5", "u[t]^999", "u[t]/0",
                         "print(u[t])", "(" * 500 + "u[t]", "u[t] - 1e999"]
        ),
    ],
)  # fmt: skip
def test_invalid_term_raises_error(term, message):
    with pytest.raises(ValueError, match=message):
        ls.NARX(1, 1, ls.Terms([term]), ls.Forward()).fit(*simulate_bilinear_system())
