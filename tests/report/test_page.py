import base64
import html
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import lagsieve as ls
from lagsieve.report.charts import Chart
from tests.models import (
    MODEL_CASES,
    SPECIAL_NAMES,
    build_equation,
    build_fixed_estimator,
    build_named_estimator,
    f,
)
from tests.systems import simulate_bilinear_system

ESTIMATOR_NAMES = ["forward", "subsampling", "lasso", "kernel", "additive", "local"]


@pytest.fixture
def render_report(tmp_path):
    def write_report(fitted_estimator, **options):
        ls.save_report(fitted_estimator, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write_report


def extract_chart_texts(text):
    encoded_images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', text)
    return [
        "".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in encoded_images
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "estimator_name", ["automatic", *ESTIMATOR_NAMES, *(f"{k} on noise" for k in ESTIMATOR_NAMES)]
)
def test_report_is_self_contained(estimator_name, fitted_estimators, render_report):
    text = render_report(fitted_estimators[estimator_name])
    assert len(extract_chart_texts(text)) == text.count("src=") > 0
    assert "<script" not in text
    assert "//" not in re.sub('src="[^"]*"', "", text)
    assert type(fitted_estimators[estimator_name]).__name__ + "(" in text


def test_verdict_and_equation_precede_charts(fitted_estimators, signals, render_report):
    model, (u, y) = fitted_estimators["forward"], simulate_bilinear_system(seed=1)
    linear = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(*signals)
    options = {
        "facts": {"Read": "<b>.csv"},
        "command": "lagsieve fit <b>",
        "warnings": ["check <b>"],
    }
    text = render_report(model, tests=(u, y), linear=linear, **options)
    fit = ls.fit_percent(y[2:], model.simulate(u, y[:2])[2:])
    fragments = [
        f"simulation fit on the test data is {fit:.1f}%",
        f"linear baseline is {ls.rmse(y[2:], linear.simulate(u, y[:2])[2:]):.4g}",
        html.escape(model.terms_.term[0]),
        "<img",
        *("check &lt;b&gt;", "&lt;b&gt;.csv", "lagsieve fit &lt;b&gt;", "lagsieve 0."),
    ]
    offsets = [text.index(fragment) for fragment in fragments]
    assert offsets == sorted(offsets)
    assert "<b>" not in text
    assert any("_$x^{$" in image for image in extract_chart_texts(text))


def test_report_is_deterministic(fitted_estimators, render_report):
    assert render_report(fitted_estimators["forward on noise"]) == render_report(
        fitted_estimators["forward on noise"]
    )


def test_report_shows_divergence_and_extrapolation(render_report):
    fitted_estimator = build_fixed_estimator(
        "u", "y", build_equation("y", (1, f("y", 1, power=2)), (1, f("u", 1)))
    )
    text = render_report(fitted_estimator, tests={"hot day": (np.full(50, 5.0), np.ones(50))})
    assert "The free-run simulation diverges." in text
    assert "hot day: the model diverged at sample 4" in text
    assert "extrapolating" in text


def test_fixed_coefficient_is_labeled_in_report_and_notebook(render_report):
    equation = build_equation("y", (0.5, f("y", 1)), (1, f("u", 1)))
    equation = replace(equation, fixed_terms=frozenset(equation.terms[1:]))
    estimator = build_fixed_estimator("u", "y", equation)
    for text in render_report(estimator), estimator._repr_mimebundle_()["text/html"]:
        assert re.findall("<td>([^<]*)</td><td>fixed</td>", text) == ["u[t-1]"]


def test_names_are_escaped_in_report_and_notebook(render_report):
    fitted_estimator = build_named_estimator(SPECIAL_NAMES)
    for text in render_report(fitted_estimator), fitted_estimator._repr_mimebundle_()["text/html"]:
        assert "<script" not in text
        assert {"<script>alert(1)</script>[t-1]", "température[t-1]", r"two\nlines[t-2]"} <= {
            html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", text)
        }


@pytest.mark.parametrize("kind", ["two outputs", "wiener-hammerstein"])
def test_each_output_and_nonlinearity_has_chart(kind, render_report):
    fitted_estimator, rng = MODEL_CASES[kind], np.random.default_rng(0)
    u, y = (
        rng.random((60, len(names)))
        for names in (fitted_estimator.model_.inputs, fitted_estimator.model_.outputs)
    )
    assert (
        len(extract_chart_texts(render_report(fitted_estimator, tests=(u, y)))) == 2 + 3
    )  # step, steady state and inputs


def test_chart_count_is_bounded(render_report, monkeypatch):
    monkeypatch.setattr(
        "lagsieve.report.contents.render_chart", lambda text, *_, **__: Chart("", text)
    )
    rng = np.random.default_rng(0)
    fitted_estimator = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(
        *rng.normal(size=(2, 500, 7))
    )
    tests = {f"day {day}": tuple(rng.normal(size=(2, 500, 7))) for day in range(5)}
    text = render_report(fitted_estimator, tests=tests, linear=False)
    assert text.count("<img") <= 21
    assert all(text.count(f"<td>{label}</td>") == 7 for label in tests)


def test_operating_points_are_listed(fitted_estimators, render_report):
    assert "At point 2: value" in render_report(fitted_estimators["local"], points=np.zeros((2, 6)))


def test_invalid_arguments_raise_error(fitted_estimators, render_report):
    with pytest.raises(ls.InputError, match="a pair"):
        render_report(fitted_estimators["forward"], tests=np.zeros(9))
    with pytest.raises(ls.InputError, match="a report takes"):
        render_report(fitted_estimators["kernel"], tests=simulate_bilinear_system())
    with pytest.raises(ValueError, match="not fitted"):
        render_report(ls.NARX())
