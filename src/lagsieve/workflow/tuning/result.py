"""The result of `tune_pid`, and its text form."""

from dataclasses import dataclass, field

import pandas as pd

from lagsieve.formatting import format_frame, indent_lines, join_paragraphs


@dataclass(frozen=True, eq=False)
class PIDTuning:
    """A tuned controller u = kp (e + 1/ti * integral of e + td * de/dt), with e = set point - y.

    Times are in `time_unit`. The controller runs at `sample_time`, discretized by Tustin's method.

    Attributes
    ----------
    input, output : str
        The manipulated and the controlled signal.
    kp, ti, td : float
        The standard form. `kp` has the sign of the plant's gain, and `td` is 0 for PI control.
    ki, kd : float
        With `kp`, the parallel form: kp / ti and kp * td.
    tf : float
        The time constant of the first-order filter on the derivative.
    gain_margin, phase_margin, max_sensitivity, crossover_frequency : float
        Of the model's loop: a ratio, degrees, the peak of 1 / |1 + L|, and cycles per time unit.
    candidates : DataFrame
        The loop on each plausible model: `weight`, `stable` and `max_sensitivity`. For a nonlinear
        model, rows without a weight check two other input levels.
    sensitivity : DataFrame
        1 / |1 + L| by frequency, with a column for each row of `candidates`.
    simulation : DataFrame
        A set point step and then a load step on the nonlinear model, with the input within
        `bounds`: `time`, `setpoint`, `load`, `input` and `output`.
    warnings : list of str
        The checks that failed.
    """

    input: str
    output: str
    kp: float
    ti: float
    td: float
    ki: float
    kd: float
    tf: float
    gain_margin: float
    phase_margin: float
    max_sensitivity: float
    crossover_frequency: float
    bounds: tuple[float, float]
    sample_time: float
    time_unit: str | None
    candidates: pd.DataFrame = field(repr=False)
    sensitivity: pd.DataFrame = field(repr=False)
    simulation: pd.DataFrame = field(repr=False)
    warnings: list[str] = field(repr=False)

    def describe_loop(self) -> list[str]:
        """Return sentences on the operating point, the margins and the conventions."""
        start, unit = self.simulation.iloc[0], self.time_unit or "the unit of the time index"
        return [
            f"PI{'D' * bool(self.td)} control of {self.output} by {self.input}, at "
            f"{self.output} = {start.output:.4g} and {self.input} = {start.input:.4g}.",
            f"Maximum sensitivity {self.max_sensitivity:.2f}, gain margin {self.gain_margin:.3g}, "
            f"phase margin {self.phase_margin:.0f} degrees.",
            f"The error is set point - {self.output}. Times are in {unit}, and the sample time is "
            f"{self.sample_time:g}.",
            *[f"The derivative filter has the time constant {self.tf:.4g}."] * bool(self.td),
        ]

    def build_parameter_table(self) -> pd.DataFrame:
        """Return the parameters in standard and in parallel form, as text."""
        forms = {"standard": ("kp", "ti", "td"), "parallel": ("kp", "ki", "kd")}
        rows = [
            [form, *(f"{name} = {getattr(self, name):.4g}" for name in names)]
            for form, names in forms.items()
        ]
        table = pd.DataFrame(rows, columns=["form", "proportional", "integral", "derivative"])
        return table if self.td else table.drop(columns="derivative")

    def summary(self) -> str:
        """Format the parameters, the margins and the checks as text."""
        tables = self.build_parameter_table(), self.candidates.round(2).reset_index()
        return join_paragraphs(
            self.describe_loop(), *(indent_lines(format_frame(t)) for t in tables)
        )
