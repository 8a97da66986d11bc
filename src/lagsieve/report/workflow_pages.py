"""The template contexts of the HTML reports on the workflow steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from lagsieve.formatting import format_cell, format_count
from lagsieve.model.equations import Model
from lagsieve.report import plots
from lagsieve.report.charts import Chart, render_chart
from lagsieve.report.plots.records import (
    MAX_PANEL_COUNT,
    select_bode_signals,
    select_plotted_signals,
)
from lagsieve.report.plots.workflow import draw_comparison, draw_faults, select_fault_panels
from lagsieve.workflow.comparison import Comparison
from lagsieve.workflow.inspection import RecordInspection
from lagsieve.workflow.monitoring import Monitoring
from lagsieve.workflow.tuning.result import PIDTuning

_MAX_COMPARISON_CHARTS, _MAX_TABLE_ROWS = 6, 500


def build_inspection_context(inspection: RecordInspection, estimator: Any = None) -> dict[str, Any]:
    """Build the page on a record, with the Bode diagram of `estimator` over the estimate."""
    shape = len(select_plotted_signals(inspection)), 2
    charts = [
        render_chart("Invalid samples are not drawn.", plots.signals, inspection, grid_shape=shape),
        render_chart("Welch's estimate.", plots.spectra, inspection, grid_shape=shape),
    ]
    if inspection.frequency_response is not None:
        outputs, _ = select_bode_signals(inspection.frequency_response)
        caption = "Nonparametric frequency response, with its 90% confidence band."
        shape = 3 * len(outputs), 2
        charts.append(
            render_chart(caption, plots.frequency_estimate, inspection, estimator, grid_shape=shape)
        )
    cautions = [f"{row.kind}: {row.message}" for row in inspection.cautions.itertuples()]
    tables = {
        "Signals": inspection.statistics.reset_index(),
        "Approximate responses": inspection.format_delays(),
    }
    return _build_context(
        f"Record of {', '.join(inspection.record.outputs)}",
        "inconclusive" if cautions else "good",
        [inspection.describe_sampling(), *["A fit would report:"] * bool(cautions), *cautions],
        tables,
        charts,
    )


def build_comparison_context(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    caption = "The errors are those of the rows that every model predicts."
    return _build_context(
        "Model comparison",
        "",
        [comparison.describe_result() for comparison in comparisons],
        {"Errors": pd.concat(c.build_table() for c in comparisons).reset_index()},
        [
            render_chart(caption, draw_comparison, comparison, grid_shape=(3, 2))
            for comparison in comparisons[:_MAX_COMPARISON_CHARTS]
        ],
    )


def build_tuning_context(tuning: PIDTuning) -> dict[str, Any]:
    caption = "A set point step and a load step, simulated on the model with the actuator limits."
    context = _build_context(
        f"Control of {tuning.output}",
        "inconclusive" if tuning.warnings else "good",
        tuning.describe_loop(),
        {
            "Parameters": tuning.build_parameter_table(),
            "Robustness": tuning.candidates.round(2).reset_index(),
        },
        [
            render_chart(caption, plots.closed_loop, tuning, grid_shape=(2, 1)),
            render_chart(
                "Disturbances are amplified where it exceeds 1.", plots.sensitivity, tuning
            ),
        ],
    )
    return context | {"warnings": tuning.warnings}


def build_design_context(inputs: pd.DataFrame, estimator: Any) -> dict[str, Any]:
    panel_count = inputs.shape[1] + (len(estimator.model_.outputs) if estimator else 0)
    chart = render_chart(
        "The inputs" + (", and the outputs that the model expects." if estimator else "."),
        plots.experiment,
        inputs,
        estimator,
        grid_shape=(min(panel_count, MAX_PANEL_COUNT), 2),
    )
    table = pd.DataFrame(
        {"min": inputs.min(), "max": inputs.max(), "changes": inputs.diff()[1:].ne(0).sum()}
    )
    headline = f"{format_count(len(inputs), 'sample')}."
    tables = {"Inputs": table.rename_axis("input").reset_index()}
    return _build_context("Planned experiment", "", [headline], tables, [chart])


def build_monitoring_context(monitoring: Monitoring, model: Model) -> dict[str, Any]:
    chart = render_chart(
        "An innovation is the error of the one-step prediction, in standard deviations.",
        draw_faults,
        monitoring,
        model,
        grid_shape=(len(select_fault_panels(monitoring, model)), 2),
    )
    return _build_context(
        f"Monitoring of {', '.join(model.outputs)}",
        "bad" if monitoring.alarms else "good",
        [monitoring.describe_result()],
        {"Alarms": monitoring.format_table().head(_MAX_TABLE_ROWS)},
        [chart],
    )


def _build_context(
    title: str,
    grade: str,
    sentences: Sequence[str],
    tables: Mapping[str, pd.DataFrame],
    charts: Sequence[Chart],
) -> dict[str, Any]:
    """Build the context of `workflow.html.jinja`. The first of `sentences` is the headline."""
    return {
        "template": "workflow.html.jinja",
        "title": title,
        "grade": grade,
        "sentences": sentences,
        "tables": {
            heading: [
                [name.replace("_", " ") for name in table],
                *(list(map(format_cell, row)) for row in table.itertuples(index=False)),
            ]
            for heading, table in tables.items()
            if len(table)
        },
        "sections": {"Plots": charts},
        "warnings": [],
        "metadata": {},
    }
