"""The template contexts and charts of the HTML reports on a model and on a selector."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from lagsieve.diagnostics.assessment import Assessment, ResidualVerdict, truncate_assessment
from lagsieve.errors import InputError
from lagsieve.identify.evaluation import TRAINING_LABEL, Evaluation
from lagsieve.model.responses import Responses
from lagsieve.report import plots
from lagsieve.report.charts import Chart, render_chart
from lagsieve.report.dynamics import build_dynamics_table
from lagsieve.report.equations import build_equation_context
from lagsieve.report.plots.models import (
    draw_correlation,
    draw_simulation,
    find_static_nonlinearities,
)
from lagsieve.report.plots.responses import (
    draw_inputs,
    draw_step_responses,
    select_grid_signals,
    select_plotted_inputs,
)
from lagsieve.report.selector_text import format_local_selection, generate_selector_blocks
from lagsieve.report.summary import format_record_size
from lagsieve.report.verdict import build_verdict
from lagsieve.variables.local.selector import LocalSelection

# Length of the detail chart of a long simulation, excluding the warm-up.
_DETAIL_SAMPLE_COUNT = 200
#: Maximum number of rows of additive component charts, with two charts per row.
_MAX_COMPONENT_CHART_ROWS = 5
#: The tables list every record and output. These limits bound the time to draw the charts.
_MAX_CHARTED_RECORDS = 3
_MAX_SIMULATION_CHARTS = 6
_MAX_RESIDUAL_CHARTS = 4


def build_model_context(estimator: Any, evaluation: Evaluation) -> dict[str, Any]:
    """Build the context of `model.html.jinja`."""
    model, fit_result, responses = evaluation.model, evaluation.fit_result, evaluation.responses
    training = evaluation.training_assessment
    assessments = evaluation.test_assessments | ({TRAINING_LABEL: training} if training else {})
    validation_ranges = fit_result.held_out_range if fit_result else None
    charted_assessments = _select_charted_records(evaluation)
    sections = {
        "Input-output responses": list(_render_response_charts(estimator, responses))
        if responses
        else []
    }
    sections |= {
        f"Free-run simulation: {label}": list(
            _render_simulation_charts(
                assessment, _MAX_SIMULATION_CHARTS // len(charted_assessments)
            )
        )
        for label, assessment in charted_assessments.items()
    }
    if model.inputs:
        input_names = select_plotted_inputs(model)
        sections["Input signals"] = [
            render_chart(
                f"Record: {label}.",
                draw_inputs,
                assessment.record,
                model,
                input_names,
                grid_shape=(len(input_names), 1),
            )
            for label, assessment in charted_assessments.items()
        ]
    if training:
        sections["Residual analysis"] = list(_render_residual_charts(training))
    sections["Structure selection"] = list(_render_search_charts(estimator))
    metadata = {
        f"Size of {label}": format_record_size(assessment)
        for label, assessment in assessments.items()
    }
    if assessments:
        metadata["Initial outputs"] = (
            f"{next(iter(assessments.values())).warmup_sample_count} measured per simulation"
        )
    return build_equation_context(model) | {
        "template": "model.html.jinja",
        "title": f"Model of {', '.join(model.outputs)}",
        "verdict": build_verdict(evaluation),
        "dynamics": build_dynamics_table(evaluation),
        "assessments": assessments,
        "baselines": evaluation.baselines,
        "validation_ranges": validation_ranges,
        "nonlinearity_charts": [
            render_chart("Static nonlinearity.", plots.curve, estimator, equation.signal)
            for equation, _ in find_static_nonlinearities(model)
            if not model.system
        ],
        "sections": sections,
        "warnings": evaluation.warnings,
        "metadata": metadata | ({"Settings": _format_parameters(estimator)} if fit_result else {}),
    }


def _render_response_charts(estimator: Any, responses: Responses) -> Iterator[Chart]:
    """Yield the step response chart and, for a nonlinear model, the steady-state chart."""
    model, grid_signals = responses.model, select_grid_signals(responses)
    grid_shape = len(grid_signals[0]), len(grid_signals[1])
    band_caption = " The band is the envelope of the models with similar error." * bool(
        model.plausible_alternatives
    )
    caption = f"Unit step response.{band_caption}"
    yield render_chart(
        caption,
        draw_step_responses,
        responses,
        responses.build_step_table(),
        grid_signals,
        grid_shape=grid_shape,
    )
    # The equilibria of networks would take most of the time of the report.
    if not (model.is_linear or model.has_network) and np.isfinite(responses.gains).all():
        caption = "Steady-state output over the training range of the input."
        # Each alternative model would need its own equilibrium search at every point.
        nominal_estimator = copy.copy(estimator)
        nominal_estimator.model_ = replace(model, alternatives=())
        yield render_chart(caption, plots.steady_state, nominal_estimator, grid_shape=grid_shape)


def _select_charted_records(evaluation: Evaluation) -> dict[str, Assessment]:
    """Return the test records of lowest fit, in their given order, and then the training record."""
    tests = evaluation.test_assessments
    training = (
        {TRAINING_LABEL: evaluation.training_assessment} if evaluation.training_assessment else {}
    )
    ranked_labels = sorted(tests, key=lambda label: min(_get_fit_scores(tests[label]).values()))
    selected_labels = ranked_labels[: _MAX_CHARTED_RECORDS - len(training)]
    return {label: test for label, test in tests.items() if label in selected_labels} | training


def _get_fit_scores(assessment: Assessment) -> dict[str, float]:
    """Return each output's free-run fit for ranking: lowest if diverged, highest if unscored."""
    default = -np.inf if assessment.divergence else np.inf
    return {
        name: output.free_run.fit_percent if output.free_run.row_count else default
        for name, output in assessment.outputs.items()
    }


def _render_simulation_charts(assessment: Assessment, max_chart_count: int) -> Iterator[Chart]:
    """Yield free-run simulation charts for the outputs of lowest fit.

    For a long record, only a detail chart of the first samples shows the prediction interval.
    """
    scores = _get_fit_scores(assessment)
    ranked_names = sorted(scores, key=lambda name: scores[name])[:max_chart_count]
    names = [name for name in assessment.outputs if name in ranked_names]
    detail_length = _DETAIL_SAMPLE_COUNT + assessment.warmup_sample_count
    if len(assessment.record) <= 2 * detail_length:
        for name in names:
            caption = "Full record, with the 90% prediction interval."
            yield render_chart(caption, draw_simulation, assessment, name, 0.9)
        return
    detail_assessment = truncate_assessment(
        assessment, min(detail_length, assessment.record.experiments[0][1])
    )
    for name in names:
        yield render_chart("Full record.", draw_simulation, assessment, name, None)
        if name in ranked_names[: max_chart_count - len(names)]:
            caption = (
                f"First {len(detail_assessment.record)} samples, with the 90% prediction interval."
            )
            yield render_chart(caption, draw_simulation, detail_assessment, name, 0.9)


def _render_residual_charts(assessment: Assessment) -> Iterator[Chart]:
    """Draw up to `_MAX_RESIDUAL_CHARTS` correlations, with priority for the failed tests."""
    outputs = [output for output in assessment.outputs.values() if output.one_step.row_count]
    outputs.sort(key=lambda output: output.residual_verdict is not ResidualVerdict.FAIL)
    outputs = outputs[:_MAX_RESIDUAL_CHARTS]
    for output in outputs:
        name = output.name
        caption = f"Generalized Box-Pierce test: {output.generalized_box_pierce}."
        yield render_chart(caption, draw_correlation, output.autocorrelation, name, None)
        ranked_tests = sorted(output.input_tests.items(), key=lambda item: item[1].uncorrelated)
        for signal, test in ranked_tests[: _MAX_RESIDUAL_CHARTS // len(outputs) - 1]:
            yield render_chart(
                f"Joint test of all lags: {test}.", draw_correlation, test, name, signal
            )


def _render_search_charts(estimator: Any) -> Iterator[Chart]:
    """Yield the Pareto front or the term selection charts, and the variable screening charts."""
    fit_result = estimator.fit_result_
    if fit_result is None:
        return
    if fit_result.pareto_front:
        yield render_chart(
            "Lowest validation RMSE for each number of terms.", plots.front, estimator
        )
    for name, selection in ({} if fit_result.pareto_front else fit_result.selections).items():
        plots_by_attribute = {
            "frequencies_": plots.frequencies,
            "penalty_": plots.lasso_path,
            "path_": plots.search_path,
        }
        for attribute, draw_plot in plots_by_attribute.items():
            if hasattr(selection.search, attribute):
                yield render_chart(f"Term selection for {name}.", draw_plot, estimator, output=name)
                break
    for name, screen in fit_result.screens.items():
        if hasattr(screen, "variables_"):
            yield render_chart(f"Variables selected for {name}.", plots.importance, screen)


def build_selector_context(selector: Any, points: Any) -> dict[str, Any]:
    """Build the context of `selector.html.jinja`."""
    _, *blocks = generate_selector_blocks(selector)
    if points is not None:
        blocks += _generate_point_blocks(selector, points)
    # Indented lines of the text summary are tables.
    text_blocks = [
        (is_table, [line.removeprefix("  ") for line in lines])
        for block in blocks
        for is_table, lines in groupby(block, lambda line: line.startswith("  "))
    ]
    return {
        "template": "selector.html.jinja",
        "title": "Variable selection",
        "selected_names": list(map(str, selector.get_feature_names_out())),
        "variable_count": selector.n_features_in_,
        "text_blocks": text_blocks,
        "sections": {"Diagnostic plots": list(_render_selector_charts(selector))},
        "warnings": [],
        "metadata": {"Settings": _format_parameters(selector)},
    }


def _generate_point_blocks(selector: Any, points: Any) -> Iterator[list[str]]:
    """Yield the text lines of the local variable selection at each of `points`."""
    if not hasattr(selector, "select_at"):
        raise InputError("points requires a LocalSelector")
    are_mappings = isinstance(points, list) and all(isinstance(point, Mapping) for point in points)
    for query in points if are_mappings else [points]:
        selection = selector.select_at(query)
        for i in range(len(selection.value)):
            arrays = (selection.support, selection.gradient, selection.value, selection.supported)
            label = f"point {i + 1}"
            if isinstance(query, Mapping) and len(selection.value) == 1:
                label = ", ".join(f"{name} = {value}" for name, value in query.items())
            yield format_local_selection(
                label, LocalSelection(selection.variables, *(array[i:] for array in arrays))
            )


def _render_selector_charts(selector: Any) -> Iterator[Chart]:
    if selector.support_.any():
        yield render_chart("Importance of the selected variables.", plots.importance, selector)
    if hasattr(selector, "components_"):
        yield render_chart(
            "A variable is selected if its coefficient is nonzero.", plots.garrote_path, selector
        )
        effects = selector.components_.effect
        for name in effects[effects > 0].nlargest(2 * _MAX_COMPONENT_CHART_ROWS).index:
            caption = f"The standard deviation of this component is {effects[name]:.3g}."
            yield render_chart(caption, plots.components, selector, name)
    elif hasattr(selector, "regimes_"):
        yield render_chart("Regimes, with their fractions of the rows.", plots.regimes, selector)
    else:
        yield render_chart("Error after adding each variable.", plots.rss, selector)


def _format_parameters(estimator: Any) -> str:
    """Format a constructor call with every parameter, because defaults may change by version."""
    arguments = (f"{name}={value!r}" for name, value in estimator.get_params(deep=False).items())
    return " ".join(f"{type(estimator).__name__}({', '.join(arguments)})".split())
