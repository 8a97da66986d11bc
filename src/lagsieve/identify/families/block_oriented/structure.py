"""The block-oriented structure: an input filter, a static nonlinearity and an output filter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lagsieve.identify.families.block_oriented.nonlinearities import (
    build_piecewise_linear_terms,
    evaluate_piecewise_terms,
)
from lagsieve.identify.families.hidden_state_search import HiddenStateSearch
from lagsieve.identify.families.linear_filters import (
    LinearFilter,
    apply_filter,
    fit_regression,
    multiply_polynomials,
)
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Term, collect_variables
from lagsieve.runtime.arrays import Floats

HAMMERSTEIN, WIENER, WIENER_HAMMERSTEIN = "hammerstein", "wiener", "wiener-hammerstein"
BLOCK_STRUCTURES = (HAMMERSTEIN, WIENER, WIENER_HAMMERSTEIN)


class BlockStructure(NamedTuple):
    """The linear filters before and after the nonlinearity, either of which may be None.

    Without an input filter (a Hammerstein model), each input has a separate nonlinearity.
    """

    input_filter: LinearFilter | None
    output_filter: LinearFilter | None

    @classmethod
    def from_model(cls, model: Model, search: HiddenStateSearch) -> BlockStructure:
        filters = {
            signal: LinearFilter.from_equation(model.get_equation(signal), input_factors)
            for signal, input_factors in find_filter_inputs(model, search).items()
        }
        return cls(filters.get(search.context.build_hidden_name("x")), filters.get(search.output))

    @property
    def structure(self) -> str:
        if not self.input_filter:
            return HAMMERSTEIN
        return WIENER_HAMMERSTEIN if self.output_filter else WIENER

    @property
    def filters(self) -> list[LinearFilter]:
        return [linear_filter for linear_filter in self if linear_filter]

    @property
    def series_filter(self) -> LinearFilter:
        """The series connection of both filters."""
        input_filter, output_filter = self.filters
        b = np.array(
            [multiply_polynomials([numerator, output_filter.b[0]]) for numerator in input_filter.b]
        )
        return LinearFilter(multiply_polynomials([input_filter.a, output_filter.a]), b)

    def generate_delay_shifts(self) -> Iterator[BlockStructure]:
        """Yield the structure with one sample of delay moved across the nonlinearity, each way.

        A gradient-based optimizer cannot make this discrete change.
        """
        input_filter, output_filter = self.filters
        for delay in (-1, 1):
            padded_numerator = np.pad(output_filter.b, ((0, 0), (1, 1)))
            numerator = padded_numerator[:, 1 + delay :][:, : output_filter.b.shape[1]]
            yield BlockStructure(
                input_filter.add_delay(delay), LinearFilter(output_filter.a, numerator)
            )

    def compute_mse(self, search: HiddenStateSearch) -> float:
        """Return the MSE with the least-squares piecewise-linear nonlinearity."""
        return self._fit_nonlinearities(search, self._compute_arguments(search))[1]

    def build_model(self, search: HiddenStateSearch) -> Model:
        """Build the model with the least-squares nonlinearity and unit-variance hidden signals."""
        arguments = self._compute_arguments(search)
        nonlinearities, _ = self._fit_nonlinearities(search, arguments)
        equations, hidden_values = [], {}
        if self.input_filter:
            ((source, x),) = arguments.items()
            input_filter = self.input_filter.scale_gain(
                1 / _compute_std(self.input_filter(search.u))
            )
            equations.append(
                Equation.from_terms(
                    source.variable.signal, input_filter.to_terms(source, search.input_factors)
                )
            )
            hidden_values[source.variable.signal] = x
        block_outputs = [
            np.array([*nonlinearity.values()]) @ evaluate_piecewise_terms([*nonlinearity], x)
            for nonlinearity, x in zip(nonlinearities, arguments.values(), strict=True)
        ]
        output_factor = search.context.build_factor(search.output)
        output_mean = np.average(search.y, weights=search.weights)
        if not self.output_filter:
            constant = {Term(): output_factor.offset + output_mean - block_outputs[0].mean()}
            equations.append(Equation.from_terms(search.output, constant | nonlinearities[0]))
            return fix_hidden_signal_scale(
                search.context.build_model(equations, hidden_values), search
            )

        names = [
            search.context.build_hidden_name("w", None if self.input_filter else s.variable.signal)
            for s in arguments
        ]
        stds = np.array([_compute_std(block_output) for block_output in block_outputs])
        for name, nonlinearity, block_output, std in zip(
            names, nonlinearities, block_outputs, stds, strict=True
        ):
            equations.append(
                Equation.from_terms(name, {term: c / std for term, c in nonlinearity.items()})
            )
            hidden_values[name] = block_output / std
        bias = output_factor.offset + output_mean * self.output_filter.a.sum()
        bias -= float(self.output_filter.b.sum(axis=1) @ np.mean(block_outputs, axis=1))
        output_filter = LinearFilter(self.output_filter.a, self.output_filter.b * stds[:, None])
        input_factors = [search.context.build_factor(name) for name in names]
        equations.append(
            Equation.from_terms(
                search.output, {Term(): bias} | output_filter.to_terms(output_factor, input_factors)
            )
        )
        return fix_hidden_signal_scale(search.context.build_model(equations, hidden_values), search)

    def _compute_arguments(self, search: HiddenStateSearch) -> dict[Factor, Floats]:
        """Return the argument of each nonlinearity, as a factor with its values."""
        if not self.input_filter:
            return {f: u + f.offset for f, u in zip(search.input_factors, search.u, strict=True)}
        x = self.input_filter(search.u)
        return {
            search.context.build_factor(search.context.build_hidden_name("x")): x / _compute_std(x)
        }

    def _fit_nonlinearities(
        self, search: HiddenStateSearch, arguments: Mapping[Factor, Floats]
    ) -> tuple[list[dict[Term, float]], float]:
        """Return the terms and least-squares coefficients of each nonlinearity, and the MSE."""
        nonlinearities = [
            build_piecewise_linear_terms(source, x[::4]) for source, x in arguments.items()
        ]
        regressor_blocks = [
            evaluate_piecewise_terms(terms, x)
            for terms, x in zip(nonlinearities, arguments.values(), strict=True)
        ]
        if self.output_filter:
            regressor_blocks = [
                apply_filter(b, self.output_filter.a, rows - rows.mean(axis=1, keepdims=True))
                for b, rows in zip(self.output_filter.b, regressor_blocks, strict=True)
            ]
        coefficients, mse = fit_regression(
            np.vstack(regressor_blocks), search.y, search.weights, 1e-8
        )
        values = iter(coefficients.tolist())
        fitted_nonlinearities = [{term: next(values) for term in terms} for terms in nonlinearities]
        return fitted_nonlinearities, mse


def find_nonlinearity_inputs(model: Model, search: HiddenStateSearch) -> dict[str, Factor]:
    """Map the signal of each static nonlinearity to the factor that is its argument."""
    x = search.context.build_hidden_name("x")
    if x in model.hidden:
        return {model.equations[1].signal: search.context.build_factor(x)}
    inputs = {search.context.build_hidden_name("w", name): name for name in search.inputs}
    return {
        eq.signal: search.context.build_factor(
            *min(collect_variables(eq.terms), default=(inputs[eq.signal], 0))
        )
        for eq in model.equations
        if eq.signal in inputs
    }


def find_filter_inputs(model: Model, search: HiddenStateSearch) -> dict[str, list[Factor]]:
    """Map the signal of each filter to its input factors, at their minimum lags."""
    nonlinearities = find_nonlinearity_inputs(model, search)
    return {
        signal: [*map(search.context.build_factor, nonlinearities)]
        if signal == search.output
        else search.input_factors
        for signal in model.hidden + model.outputs
        if signal not in nonlinearities
    }


def fix_hidden_signal_scale(model: Model, search: HiddenStateSearch) -> Model:
    """Fix the dominant numerator coefficient that drives or reads each hidden signal.

    The scale of a hidden signal is otherwise not identifiable.
    """
    for signal, input_factors in find_filter_inputs(model, search).items():
        equation = model.get_equation(signal)
        groups = (
            [[input_factor] for input_factor in input_factors]
            if signal == search.output
            else [input_factors]
        )
        fixed_terms = set()
        for group in groups:
            widths = {f.variable.signal: np.ptp(model.ranges[f.variable.signal]) for f in group}
            effects = {
                term: abs(coefficient) * widths[name]
                for term, coefficient in equation.to_dict().items()
                for name, _ in term.variables
                if name in widths
            }
            fixed_terms.add(max(effects, key=effects.__getitem__))
        model = model.replace_equation(replace(equation, fixed_terms=frozenset(fixed_terms)))
    return model


def _compute_std(values: Floats) -> float:
    """Return the standard deviation of `values`, or 1 if they are constant."""
    return float(values.std()) or 1.0
