"""A model's equations as HTML, for the report and for notebooks."""

from typing import Any

from lagsieve.model.equations import Model
from lagsieve.rendering import render_template
from lagsieve.report.ode_system import format_parameter_rows
from lagsieve.report.summary import (
    describe_networks,
    format_heading,
    format_system_lines,
    generate_equation_entries,
)

#: Equations with more lines in total are collapsed, so that the following sections stay visible.
_MAX_EXPANDED_LINES = 12


def render_notebook_html(model: Model) -> str:
    return render_template("notebook.html.jinja", **build_equation_context(model))


def build_equation_context(model: Model) -> dict[str, Any]:
    """Build the context of `equations.html.jinja`."""
    equations = [
        {
            "equation": equation,
            "terms": [*zip(equation.terms, coefficients, strict=True)],
            "annotations": annotations,
        }
        for equation, coefficients, annotations in generate_equation_entries(model)
    ]
    is_collapsed = equations and model.n_terms + 2 * len(equations) > _MAX_EXPANDED_LINES
    return {
        "model": model,
        "heading": format_heading(model),
        "descriptions": describe_networks(model),
        "equations": equations,
        "is_collapsed": is_collapsed and not model.system,
        "system_lines": format_system_lines(model) if model.system else [],
        "parameter_rows": format_parameter_rows(model) if model.system else [],
    }
