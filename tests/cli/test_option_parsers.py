import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lagsieve as ls
from lagsieve.cli.lag_parser import parse_lags
from lagsieve.cli.spec_parser import BASES, SEARCHES, SELECTORS, parse_spec


@pytest.mark.parametrize(
    ("text", "class_names", "expected"),
    [
        ("Polynomial(3) + spline + RBF()", BASES, ls.Polynomial(3) + ls.Spline() + ls.RBF()),
        ("hinge(n-knots=3, interactions=True)", BASES, ls.Hinge(3, interactions=True)),
        ("weighted-lasso(1se, penalty=1e-3)", SEARCHES, ls.WeightedLasso("1se", penalty=0.001)),
        ("AdaptiveLasso(ridges=[.1, 1])", SEARCHES, ls.AdaptiveLasso(ridges=[0.1, 1])),
        ("subsampling(search=exchange)", SEARCHES, ls.Subsampling(ls.Exchange())),
        ("subsampling(none, window=experiments)", SEARCHES, ls.Subsampling(window="experiments")),
        (
            "kernel(search=exact, bandwidth=[1, inf], exclude=['a b', u[t]], n_jobs=-2)",
            SELECTORS,
            ls.KernelSelector(
                search="exact", bandwidth=[1, math.inf], exclude=["a b", "u[t]"], n_jobs=-2
            ),
        ),
    ],
)
def test_valid_spec_builds_component(text, class_names, expected):
    assert repr(parse_spec(text, "--option", class_names)) == repr(expected)


@pytest.mark.parametrize(
    "text",
    ["open('x','w')", "forward(open('x','w'))", "forward.__class__", "forward(**a)", "forward(*a)",
     "forward+forward", "forward(", "forward(1,2,3,4,5,6)", "", "(" * 900, "forward" * 999, "\0"],
)  # fmt: skip
def test_invalid_spec_is_rejected_without_execution(text):
    with pytest.raises(ValueError, match="--search"):
        parse_spec(text, "--search", SEARCHES)
    assert not Path("x").exists()


def test_unknown_parameter_error_lists_valid_parameters():
    with pytest.raises(ValueError, match="the parameters of forward are criterion, n_terms"):
        parse_spec("forward(size=3)", "--search", SEARCHES)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (None, "auto"),
        (["3"], 3),
        (["[5]"], [5]),
        (["5,"], [5]),
        (["0-2, 7,9..10"], [0, 1, 2, 7, 9, 10]),
        (["U1=0,1"], {"u1": [0, 1], "u2": 0, "a=b": 0}),
        (["a=b=4", "2", "u*=1"], {"u1": 1, "u2": 1, "a=b": 4}),
    ],
)
def test_valid_lags_are_parsed(texts, expected):
    assert parse_lags(texts, "--u-lags", ["u1", "u2", "a=b"], "auto") == expected


@pytest.mark.parametrize("text", ["", "-1", "3-1", "1.5", "0-999999999", "1=2", "²"])
def test_invalid_lags_are_rejected(text):
    with pytest.raises(ValueError, match="--u-lags"):
        parse_lags([text], "--u-lags", ["u"], "auto")


@given(st.lists(st.sampled_from([*"()[],=+-.'\" 1e*\\", "spline", "degree", "u"])).map("".join))
def test_arbitrary_text_parses_or_raises_value_error(text):
    with suppress(ValueError):
        assert hasattr(parse_spec(text, "--basis", BASES), "fit")
    with suppress(ValueError):
        assert isinstance(parse_lags([text], "--u-lags", ["u"], None), int | list | dict)
