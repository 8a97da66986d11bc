"""Simplification of a fitted block-oriented model: simpler nonlinearities and lower orders."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.optimizer import SimulationFit, refit_on_record
from lagsieve.identify.families.block_oriented.initialization import BLOCK_ORDER
from lagsieve.identify.families.block_oriented.nonlinearities import generate_simple_nonlinearities
from lagsieve.identify.families.block_oriented.structure import (
    BlockStructure,
    find_filter_inputs,
    find_nonlinearity_inputs,
    fix_hidden_signal_scale,
)
from lagsieve.identify.families.hidden_state_search import (
    HiddenStateSearch,
    select_by_penalized_error,
)
from lagsieve.identify.families.linear_filters import LinearFilter, fit_steiglitz_mcbride
from lagsieve.model.equations import Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Indices

_NONLINEARITY_ITERATIONS = 4
#: Two nonlinearities are fitted fully: the best, and the one with the fewest terms whose MSE is
#: within this ratio of the best.
_MAX_MSE_RATIO = 2.0
_WIDTH_STEPS = (0.1, 0.01)


def simplify_nonlinearities(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Replace each nonlinearity by a simple form, if that lowers the information criterion."""
    for signal, source in find_nonlinearity_inputs(fit.model, search).items():
        simulation = fit.simulate_signals()
        models = _generate_simplified_models(fit.model, signal, source, simulation)
        fits = [fit.refit(model, _NONLINEARITY_ITERATIONS) for model in models]
        fits = [_optimize_tanh_width(trial_fit, signal) for trial_fit in fits]
        best_fit = select_by_penalized_error([fit, *fits])
        competitive_fits = [
            trial_fit for trial_fit in fits if trial_fit.mse <= _MAX_MSE_RATIO * best_fit.mse
        ]
        sparsest_fit = min(
            [best_fit, *competitive_fits],
            key=lambda trial_fit: (trial_fit.model.n_terms, trial_fit.mse),
        )
        fit = select_by_penalized_error(
            refit_on_record(trial_fit, fit.record)
            for trial_fit in dict.fromkeys([best_fit, sparsest_fit])
        )
    return fit


def _optimize_tanh_width(fit: SimulationFit, signal: str) -> SimulationFit:
    """Optimize the width of a tanh in the equation of `signal` by parabolic interpolation.

    Levenberg-Marquardt fits the center of a tanh, but not its width.
    """

    def refit_with_width(width_ratio: float) -> SimulationFit:
        nonlinearity = fit.model.get_equation(signal)
        terms = {
            Term.from_factors(
                *(f._replace(scale=f.scale * width_ratio) for f in term.factors)
            ): coefficient
            for term, coefficient in nonlinearity.to_dict().items()
        }
        return fit.refit(
            fit.model.replace_equation(nonlinearity.replace_terms(terms)), _NONLINEARITY_ITERATIONS
        )

    if not any(
        f.shape is Shape.TANH for t in fit.model.get_equation(signal).terms for f in t.factors
    ):
        return fit
    for step in _WIDTH_STEPS:
        fits = [refit_with_width(1 - step), fit, refit_with_width(1 + step)]
        narrow_mse, middle_mse, wide_mse = (trial_fit.mse for trial_fit in fits)
        if 0 < (curvature := narrow_mse + wide_mse - 2 * middle_mse) < np.inf:
            vertex = float(np.clip((narrow_mse - wide_mse) / curvature / 2, -3, 3))
            fits.append(refit_with_width(1 + step * vertex))
        fit = min(fits, key=lambda fit: fit.mse)
    return fit


def _generate_simplified_models(
    model: Model, signal: str, source: Factor, simulation: Record
) -> Iterator[Model]:
    """Yield `model` with each simple nonlinearity, fitted to the simulated values of `signal`."""
    rows = _find_regression_rows(model, simulation)
    values = simulation[source.variable.signal][rows - source.variable.lag]
    target = simulation[signal][rows]
    for terms in generate_simple_nonlinearities(source, values, target):
        columns = compute_term_columns([Term(), *terms], simulation, rows)
        scales = np.maximum(np.abs(columns).max(axis=1), 1e-300)
        constant, *coefficients = np.linalg.lstsq(columns.T / scales, target)[0] / scales
        equation = model.get_equation(signal).replace_terms(
            dict(zip(terms, coefficients, strict=True))
        )
        yield _add_constant(model.replace_equation(equation), signal, constant)


def _add_constant(model: Model, signal: str, constant: float) -> Model:
    """Add `constant` to `signal` through the output equation, the only one with a constant."""
    output_equation = model.equations[-1]
    terms = output_equation.to_dict()
    if signal in model.hidden:
        low, high = model.ranges[signal]
        model = replace(model, ranges={**model.ranges, signal: (low - constant, high - constant)})
        constant *= sum(c for term, c in terms.items() if signal in dict(term.variables))
    return model.replace_equation(
        output_equation.replace_terms(terms | {Term(): terms.get(Term(), 0) + constant})
    )


def _find_regression_rows(model: Model, simulation: Record) -> Indices:
    return simulation.find_usable_rows(model.variables, model.outputs)


def _optimize_delay_split(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Try moving one sample of delay across the nonlinearity in each direction, and keep the best.

    Under a smooth input these models fit almost equally well, so the search may have missed the
    best.
    """
    blocks = BlockStructure.from_model(fit.model, search)
    inputs_by_filter = find_filter_inputs(fit.model, search)
    fits = [fit]
    has_two_filters = blocks.input_filter and blocks.output_filter
    for shifted_blocks in blocks.generate_delay_shifts() if has_two_filters else ():
        model = fit.model
        for (signal, input_factors), linear_filter in zip(
            inputs_by_filter.items(), shifted_blocks.filters, strict=True
        ):
            equation = model.get_equation(signal)
            constant = {term: c for term, c in equation.to_dict().items() if term == Term()}
            output_factor = search.context.build_factor(signal)
            terms = constant | linear_filter.to_terms(output_factor, input_factors)
            model = model.replace_equation(equation.replace_terms(terms))
        fits.append(search.fit_model(fix_hidden_signal_scale(model, search), 20))
    return select_by_penalized_error(fits)


def reduce_filter_orders(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Refit each filter at lower orders for as long as the information criterion decreases.

    Pruning single terms cannot remove a pole-zero cancellation.
    """
    fit = _optimize_delay_split(fit, search)
    for signal in reversed(find_filter_inputs(fit.model, search)):
        while reduced_fit := _find_first_improvement(
            fit, _generate_reduced_models(fit, signal, search)
        ):
            fit = reduced_fit
    return fit


def _find_first_improvement(fit: SimulationFit, models: Iterator[Model]) -> SimulationFit | None:
    """Return the first refitted model with a lower information criterion than `fit`, or None."""
    for model in models:
        trial_fit = fit.refit(model)
        if select_by_penalized_error([fit, trial_fit]) is trial_fit:
            return trial_fit
    return None


def _generate_reduced_models(
    fit: SimulationFit, signal: str, search: HiddenStateSearch
) -> Iterator[Model]:
    """Yield models in which the filter of `signal` is replaced by a lower-order approximation."""
    model, simulation = fit.model, fit.simulate_signals()
    equation, input_factors = model.get_equation(signal), find_filter_inputs(model, search)[signal]
    linear_filter = LinearFilter.from_equation(equation, input_factors)
    rows = _find_regression_rows(model, simulation)
    inputs = compute_term_columns(
        [Term.from_factors(input_factor) for input_factor in input_factors], simulation, rows
    )
    means = inputs.mean(axis=1)
    inputs -= means[:, None]
    output_factor = search.context.build_factor(signal)
    output_mean = simulation[signal][rows].mean() - output_factor.offset
    pole_count, nonzero_lags = len(linear_filter.a) - 1, np.flatnonzero(linear_filter.b.any(axis=0))
    if not len(nonzero_lags):
        return
    first_lag, numerator_length = int(nonzero_lags[0]), int(np.ptp(nonzero_lags)) + 1
    target = linear_filter.add_delay(-first_lag)(inputs)
    for order, extra_delay, length in _list_reduced_sizes(pole_count, numerator_length):
        advanced_target = np.roll(target, -extra_delay)
        reduced_filter, _ = fit_steiglitz_mcbride(
            inputs, advanced_target, np.ones(len(rows)), order, length, iteration_count=2
        )
        terms = reduced_filter.to_terms(
            output_factor,
            [input_factor.shift_lags(first_lag + extra_delay) for input_factor in input_factors],
        )
        if signal == search.output:
            constant = (
                output_factor.offset
                + output_mean * reduced_filter.a.sum()
                - reduced_filter.b.sum(axis=1) @ means
            )
            terms = {Term(): float(constant)} | terms
        yield fix_hidden_signal_scale(model.replace_equation(equation.replace_terms(terms)), search)


def _list_reduced_sizes(pole_count: int, numerator_length: int) -> list[tuple[int, int, int]]:
    """Return the (order, extra delay, numerator length) triples to try.

    For a long numerator, the default size comes first.
    """
    default_length = BLOCK_ORDER + 1
    sizes = [
        (min(pole_count, BLOCK_ORDER), extra_delay, default_length)
        for extra_delay in range(numerator_length - default_length - 1)
    ]
    sizes += [(pole_count - 1, 0, numerator_length - 1), (pole_count - 1, 0, numerator_length)]
    sizes += [(pole_count, 1, numerator_length - 1), (pole_count, 0, numerator_length - 1)]
    return [
        (order, extra_delay, length)
        for order, extra_delay, length in sizes
        if order >= 0 and length > 0
    ]
