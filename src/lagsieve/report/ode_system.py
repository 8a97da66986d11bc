"""The differential equations and the parameter table of a grey-box model."""

import numpy as np
import pandas as pd

from lagsieve.formatting import format_count, format_number
from lagsieve.model.equations import Model
from lagsieve.model.ode_system import OdeSystem

_NORMAL_QUANTILE = 1.6448536269514722  # of a central 90% interval


def build_parameter_table(model: Model) -> pd.DataFrame:
    """Return each parameter's value, standard error, and 90% interval within its bounds."""
    assert model.system is not None
    parameters = model.system.parameters
    rows = []
    # The parameters are the first coefficients.
    for p, std_error in zip(parameters, np.nan_to_num(model.std_errors), strict=False):
        std_error = std_error if p.is_identifiable else np.inf
        half_width = _NORMAL_QUANTILE * std_error
        rows.append(
            (
                p.value,
                std_error,
                max(p.value - half_width, p.low),
                min(p.value + half_width, p.high),
            )
        )
    index = pd.Index([p.name for p in parameters], name="name")
    return pd.DataFrame(rows, index, ["value", "std_error", "low", "high"], float)


def format_system_size(system: OdeSystem) -> list[str]:
    return [
        format_count(len(system.states), "state"),
        format_count(len(system.parameters), "parameter"),
        format_count(system.substep_count, "Runge-Kutta step") + " per sample",
    ]


def format_system_equations(system: OdeSystem) -> list[str]:
    """Format the state and output equations, and then each added term with its coefficient."""
    values = {parameter.name: parameter.value for parameter in system.parameters}
    lines = [f"d{name}/dt = {text}" for name, text in system.derivatives.items()]
    lines += [f"{name} = {text}" for name, text in system.outputs.items()]
    lines += [
        f"missing term found in d{state}/dt: {values[parameter]:+.5g}{f'*{text}' * (text != '1')}"
        for state, text, parameter in system.added_terms
    ]
    return [" ".join(line.split()) for line in lines]


def format_parameter_rows(model: Model) -> list[list[str]]:
    """Format the parameter table as rows of cells, starting with the header."""
    rows = [["parameter", "value", "std error", "90% interval"]]
    for name, value, std_error, low, high in build_parameter_table(model).itertuples():
        cells = [format_number(std_error, ".2g"), f"{low:.6g} to {high:.6g}"]
        if std_error in (0, np.inf):
            cells = ["not identifiable" if std_error else "fixed", ""]
        rows.append([name, f"{value:.6g}", *cells])
    return rows
