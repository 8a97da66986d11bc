import numpy as np
import pytest
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures

import lagsieve as ls
from benchmarks.systems import simulate_saturating_system
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system
from tests.terms.helpers import (
    build_regression,
    build_term,
    compute_rss,
    get_coefficients,
    run_selection,
)

BASES = [ls.Hinge(), ls.Spline(), ls.RBF(), ls.Polynomial(2) + ls.Spline(n_knots=5)]


def test_polynomial_columns_match_scikit_learn():
    _, columns = build_regression(*simulate_bilinear_system(30))
    assert columns == pytest.approx(PolynomialFeatures(3).fit_transform(columns[:, 1:5]))


def test_basis_sum_has_no_duplicate_terms():
    def list_terms(basis):
        return list(build_regression(*simulate_bilinear_system(100), basis=basis)[0].candidates)

    bases = [
        ls.Polynomial(2),
        ls.Spline(3),
        ls.Terms([build_term("u1", "u1"), build_term("u1", "u2", "y1")]),
    ]
    basis_sum = bases[0] + bases[1] + bases[2]
    assert list_terms(clone(basis_sum)) == list(
        dict.fromkeys(t for basis in bases for t in list_terms(basis))
    )
    assert repr(ls.Polynomial(3) + ls.Hinge()) == "Polynomial(degree=3) + Hinge()"


@pytest.mark.parametrize("basis", [*BASES, ls.RBF(5, interactions=True)], ids=repr)
def test_search_columns_match_model_columns(basis):
    regression, columns = build_regression(*simulate_bilinear_system(100), basis=basis)
    assert regression.correlate_columns(regression.blocks[0], regression.target) == pytest.approx(
        regression.target @ columns
    )


def test_spline_terms_span_truncated_cubics():
    u, y = simulate_bilinear_system(200)
    regression, columns = build_regression(u, y, 1, ls.Spline(4))
    knots = {f.offset for f in regression.candidates.factors if f.variable.signal == "u"} - {0}
    assert len(knots) == 4
    for knot in knots:
        assert compute_rss(columns, np.maximum(0, u[:-1] - knot) ** 3) < 1e-20


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_printed_term_evaluates_to_its_column(basis):
    u, y = simulate_bilinear_system(100)
    u, y = 1e-4 * u, 300 * y + 2000
    regression, columns = build_regression(u, y, 1, basis)
    namespace = {"u": u, "y": y, "t": regression.rows, "max": np.maximum, "exp": np.exp}
    for candidate, column in zip(regression.candidates, columns.T, strict=True):
        printed_values = eval(str(candidate).replace("^", "**"), namespace)
        assert column == pytest.approx(printed_values, rel=1e-9, abs=0)


@pytest.mark.parametrize("basis", BASES, ids=repr)
@pytest.mark.parametrize(
    "search",
    [ls.Forward("gic"), ls.Exchange(), ls.Subsampling(n_windows=5), ls.AdaptiveLasso()],
    ids=repr,
)
def test_local_bases_outperform_cubic_and_round_trip_through_file(basis, search, tmp_path):
    u, y = simulate_saturating_system(600, seed=0)
    u_new, y_new = simulate_saturating_system(300, seed=1)
    cubic_model = ls.NARX(1, 1, ls.Polynomial(3), ls.Forward(), n_jobs=1).fit(u, y)
    model = ls.NARX(1, 1, basis, search, n_jobs=1).fit(u, y)
    assert model.score(u_new, y_new) > cubic_model.score(u_new, y_new)
    model.save(tmp_path / "model.json")
    assert ls.load(tmp_path / "model.json").score(u_new, y_new) == model.score(u_new, y_new)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_bases_accept_constant_and_binary_signals(basis):
    rng = np.random.default_rng(0)
    u = np.column_stack([rng.choice([0.0, 5.0], 200), np.ones(200), np.zeros(200)])
    y = np.roll(u[:, 0], 1) + 0.01 * rng.normal(size=200)
    assert get_coefficients(run_selection(u, y, ls.Exchange(), 1, basis)).keys() == {"u1[t-1]"}


def test_explicit_terms_determine_first_usable_row():
    basis = ls.Terms([build_term("y1"), build_term("u2"), build_term("u1", "y1"), build_term("u7")])
    selection = run_selection(*simulate_bilinear_system(), ls.Exchange(), 1, basis)
    assert get_coefficients(selection).keys() == BILINEAR_COEFFICIENTS.keys()
    assert selection.rows[0] == 7


@pytest.mark.parametrize(
    ("basis", "lags", "message"),
    [
        (ls.Polynomial(5), 200, "88,578,967,581 candidate terms, and the limit is 2,000,000"),
        (ls.Polynomial(0), 2, "degree"),
        (ls.Spline(degree=50), 2, "degree is 50, and the limit is 20"),
        (ls.Hinge(0), 2, "n_knots"),
        (ls.RBF(width=-1), 2, "width"),
        (ls.RBF(), 60, "120 variables"),
        ("cubic", 2, "basis must be"),
    ],
)
def test_invalid_basis_raises_value_error(basis, lags, message):
    with pytest.raises(ValueError, match=message):
        run_selection(*simulate_bilinear_system(), ls.Forward(), lags, basis)
