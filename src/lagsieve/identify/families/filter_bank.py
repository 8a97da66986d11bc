"""First-order low-pass filters of the inputs, as regressors and as model equations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.objective import InitialState
from lagsieve.identify.families.base import SearchContext
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.segments import find_spans
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import kernel


class FirstOrderFilter(NamedTuple):
    """A unit-gain first-order filter of the input term `source`.

    `time_constant` is in samples. An infinite value makes the filter an integrator.
    """

    source: Term
    time_constant: float

    @property
    def smoothing_factor(self) -> float:
        """1 - exp(-1 / `time_constant`), or 1 for an integrator."""
        return 1.0 if np.isinf(self.time_constant) else float(-np.expm1(-1 / self.time_constant))

    @property
    def is_linear_lowpass(self) -> bool:
        """Whether this is a low-pass filter of a linear term, and so has the units of its input."""
        return self.source.is_linear and np.isfinite(self.time_constant)

    def add_delay(self, delay: int) -> FirstOrderFilter:
        return self._replace(
            source=Term.from_factors(*(f.shift_lags(delay) for f in self.source.factors))
        )

    def to_factor(self, name: str) -> Factor:
        """Return the output `name` as a factor, centered like the input if `is_linear_lowpass`."""
        return Factor(
            Variable(name, 0), offset=self.source.factors[0].offset * self.is_linear_lowpass
        )

    def to_equation(self, name: str) -> Equation:
        """Return the equation x[t] = x[t-1] + k (u[t] - x[t-1]), where k is `smoothing_factor`.

        In this form no two terms cancel, however slow the filter is. Integrators and filters of
        nonlinear terms use x[t] = a x[t-1] + b u[t] with b fixed.
        """
        previous_state = Variable(name, 1)
        state_term = Term.from_factors(Factor(previous_state))
        if self.is_linear_lowpass:
            difference_term = Term.from_factors(
                Factor(self.source.factors[0].variable, subtrahend=previous_state)
            )
            return Equation.from_terms(
                name, {state_term: 1.0, difference_term: self.smoothing_factor}, [state_term]
            )
        if np.isinf(self.time_constant):
            return Equation.from_terms(
                name, {state_term: 1.0, self.source: 1.0}, [state_term, self.source]
            )
        input_gain = float(f"{self.smoothing_factor:.1g}")  # only sets the scale of the state
        return Equation.from_terms(
            name, {state_term: 1 - input_gain, self.source: input_gain}, [self.source]
        )


@dataclass(frozen=True, eq=False)
class FilterBank:
    """The filters of a context's inputs, and the rows on which the output is regressed on them."""

    context: SearchContext

    def generate_time_constants(self, ratio: float) -> list[float]:
        """Return the powers of `ratio` from 1 sample to a quarter of the longest experiment."""
        max_time_constant = np.diff(self.context.record.experiment_offsets).max() / 4
        max_exponent = max(np.log(max_time_constant) / np.log(ratio), 0) // 1
        return (ratio ** np.arange(max_exponent + 1)).tolist()

    def build_input_term(self, name: str, delay: int = 0) -> Term:
        """Return the linear term of input `name`, `delay` samples after its minimum lag."""
        return Term.from_factors(
            self.context.build_factor(name, self.context.get_min_lag(name) + delay)
        )

    def build_integrators(self, name: str) -> list[FirstOrderFilter]:
        """Return integrators of input `name` about its mean, and about zero if that is in range."""
        (factor,), values = self.build_input_term(name).factors, self.context.record[name]
        low, high = self.context.record.ranges[name]
        offsets = [float(f"{np.nanmean(values):.6g}"), *[0.0] * (low <= 0 <= high)]
        return [
            FirstOrderFilter(Term.from_factors(factor._replace(offset=offset)), np.inf)
            for offset in offsets
        ]

    @cached_property
    def rows(self) -> Indices:
        """The rows at which all signals are measured, evenly decimated."""
        rows = self.context.record.find_usable_rows(
            [], self.context.record.signals, min_row_count=0
        )
        return rows[:: len(rows) // HYPERPARAMETERS.initial_fit_row_count + 1]

    @property
    def target(self) -> Floats:
        return self.context.record[self.context.output][self.rows]

    @property
    def weights(self) -> Floats:
        weights = self.context.record.weights
        return np.ones(len(self.rows)) if weights is None else weights[self.rows]

    def simulate_filter(self, input_filter: FirstOrderFilter) -> Floats:
        """Return the output of `input_filter` at every sample of the record.

        Each experiment starts from the mean input over its first time constant.
        """
        record = self.context.record
        max_lag = max(k for _, k in input_filter.source.variables)
        rows = np.arange(max_lag, len(record))
        signal = compute_term_columns([input_filter.source], record, rows)[0]
        signal = np.concatenate([np.repeat(signal[:1], max_lag), signal])
        if input_filter.is_linear_lowpass:
            signal += input_filter.source.factors[0].offset
        pole = 1.0 if np.isinf(input_filter.time_constant) else 1 - input_filter.smoothing_factor
        _apply_filter(signal, self._start_mask, pole, input_filter.smoothing_factor)
        return signal

    @cached_property
    def _start_mask(self) -> Mask:
        return np.isin(np.arange(len(self.context.record)), self.context.record.experiment_offsets)

    def build_model(
        self, filters: Mapping[str, FirstOrderFilter], output_equations: Iterable[Equation]
    ) -> tuple[Model, InitialState]:
        """Build the model of `filters` followed by `output_equations`, and its initial state."""
        values = {
            name: self.simulate_filter(input_filter) for name, input_filter in filters.items()
        }
        equations = [
            *(input_filter.to_equation(name) for name, input_filter in filters.items()),
            *output_equations,
        ]
        model = self.context.build_model(equations, values)
        start_rows = find_spans(model, self.context.record, model.max_lag)[:, 1]
        return model, {Variable(name, 1): row[start_rows] for name, row in values.items()}

    def build_record(self, filters: Mapping[str, FirstOrderFilter]) -> Record:
        """Return the context's record with the outputs of `filters` as additional inputs."""
        record = self.context.record
        values = np.vstack([*map(self.simulate_filter, filters.values()), record.values])
        return replace(record, inputs=(*filters, *record.inputs), values=values)


@kernel
def _apply_filter(signal: Floats, start_mask: Mask, pole: float, input_gain: float) -> None:
    """Apply x[t] = `pole` x[t-1] + `input_gain` u[t] to `signal`, holding the state through NaN.

    Where `start_mask` is true, the state is reset to the mean of the next 1 / `input_gain` samples.
    """
    state = 0.0
    for t in range(len(signal)):
        if start_mask[t]:
            total, count = 0.0, 0
            for index in range(t, min(t + int(1 / input_gain), len(signal))):
                if not np.isnan(signal[index]):
                    total, count = total + signal[index], count + 1
            state = total / max(count, 1)
        if not np.isnan(signal[t]):
            state = pole * state + input_gain * signal[t]
        signal[t] = state
