"""Normalization of a fitted block-oriented model to a readable, nearly equivalent form."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lagsieve.identify.estimation.one_step import round_within_tolerance
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.estimation.stepwise import remove_unused_signals
from lagsieve.identify.families.block_oriented.structure import find_nonlinearity_inputs
from lagsieve.identify.families.hidden_state_search import HiddenStateSearch
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Shape, Term, collect_variables

#: The relative increase in MSE that each normalization step may cause.
_MSE_TOLERANCE = 0.01


def normalize_block_model(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Normalize the scales, delays and knots of a block-oriented model.

    Scale x to a standard deviation near 1, and each nonlinearity to a dominant coefficient of 1.
    Then move delays to the inputs, round the knots and inline linear static blocks, each only if
    the MSE stays within `_MSE_TOLERANCE`.
    """
    if not fit.model.hidden or not fit.has_finite_error:
        return fit
    nonlinearities = find_nonlinearity_inputs(fit.model, search)
    if (x := search.context.build_hidden_name("x")) in fit.model.hidden:
        filter_equation = fit.model.get_equation(x)
        (fixed_term,) = filter_equation.fixed_terms
        fixed_coefficient = filter_equation.to_dict()[fixed_term]
        target_coefficient = abs(fixed_coefficient) / np.nanstd(fit.simulate_signals()[x])
        rounded_coefficient = round_within_tolerance(target_coefficient, 0.2 * target_coefficient)
        fit = _rescale_signal(fit, x, rounded_coefficient / fixed_coefficient)
    for signal in [name for name in nonlinearities if name in fit.model.hidden]:
        fit = _normalize_dominant_term(fit, signal)
    for transform in (_move_delay_to_inputs, _round_knots, _inline_linear_blocks):
        if (model := transform(fit, search)).equations != fit.model.equations:
            transformed_fit = fit.refit(model)
            fit = transformed_fit if transformed_fit.mse <= (1 + _MSE_TOLERANCE) * fit.mse else fit
    return fit


def _transform_factors(
    equation: Equation, transform: Callable[[Factor], tuple[Factor, float]]
) -> Equation:
    """Apply `transform`, which maps a factor to its replacement and a coefficient multiplier."""
    terms: dict[Term, float] = {}
    fixed_terms = set()
    for term, coefficient in equation.to_dict().items():
        replacements = [transform(factor) for factor in term.factors]
        new_term = Term.from_factors(*(factor for factor, _ in replacements))
        total_multiplier = math.prod(multiplier for _, multiplier in replacements)
        terms[new_term] = terms.get(new_term, 0.0) + coefficient * total_multiplier
        if term in equation.fixed_terms:
            fixed_terms.add(new_term)
    return replace(equation.replace_terms(terms), fixed_terms=frozenset(fixed_terms))


def _rescale_signal(fit: SimulationFit, signal: str, gain: float) -> SimulationFit:
    """Return the equivalent fit in which the hidden `signal` is multiplied by `gain`."""

    def rescale_factor(factor: Factor) -> tuple[Factor, float]:
        if factor.variable.signal != signal:
            return factor, 1.0
        if factor.shape is Shape.TANH:
            scaled_factor = factor._replace(
                offset=factor.offset * gain, scale=factor.scale * abs(gain)
            )
            return scaled_factor, float(np.sign(gain))
        multiplier = gain if factor.shape is Shape.LINEAR else abs(gain)
        scale = factor.scale * (np.sign(gain) if factor.shape is Shape.HINGE else 1.0)
        # Adding 0.0 turns -0.0 into 0.0.
        scaled_factor = factor._replace(offset=factor.offset * gain + 0.0, scale=float(scale))
        return scaled_factor, multiplier**-factor.power

    model = replace(
        fit.model,
        equations=tuple(_transform_factors(eq, rescale_factor) for eq in fit.model.equations),
    )
    equation = model.get_equation(signal)
    # Round to 15 digits, so that a coefficient scaled to a round number prints as one.
    terms = {term: float(f"{gain * value:.15g}") for term, value in equation.to_dict().items()}
    low, high = sorted(gain * limit for limit in model.ranges[signal])
    model = replace(
        model.replace_equation(equation.replace_terms(terms)),
        ranges={**model.ranges, signal: (low, high)},
    )
    initial_state = {
        v: initial_values * (gain if v.signal == signal else 1.0)
        for v, initial_values in fit.initial_state.items()
    }
    return replace(fit, model=model, initial_state=initial_state)


def _normalize_dominant_term(fit: SimulationFit, signal: str) -> SimulationFit:
    """Scale the nonlinearity `signal` so that its dominant term has the coefficient 1.

    That coefficient then fixes the scale of `signal`, in place of one of the output filter.
    """
    nonlinearity = fit.model.get_equation(signal)

    def compute_term_weight(term: Term) -> float:
        ((source, _),) = term.variables
        magnitude = (np.ptp(fit.model.ranges[source]) / 4) ** term.degree
        return abs(nonlinearity.to_dict()[term]) * magnitude * (5 if term.is_linear else 1)

    dominant_term = max(nonlinearity.terms, key=compute_term_weight)
    if not compute_term_weight(dominant_term):
        return fit
    fit = _rescale_signal(fit, signal, 1 / nonlinearity.to_dict()[dominant_term])
    output_equation = fit.model.equations[-1]
    output_equation = replace(
        output_equation,
        fixed_terms=frozenset(t for t in output_equation.fixed_terms if not t.uses_signal(signal)),
    )
    nonlinearity = replace(fit.model.get_equation(signal), fixed_terms=frozenset([dominant_term]))
    return replace(
        fit, model=fit.model.replace_equation(output_equation).replace_equation(nonlinearity)
    )


def _move_delay_to_inputs(fit: SimulationFit, search: HiddenStateSearch) -> Model:
    """Move the output filter's delay to the inputs, where it needs no hidden state."""
    model = fit.model
    x = search.context.build_hidden_name("x")
    signals = [name for name in find_nonlinearity_inputs(model, search) if name in model.hidden]
    for signal in signals:
        delay = min(
            lag for name, lag in collect_variables(model.equations[-1].terms) if name == signal
        )
        first_equation = model.get_equation(x if x in model.hidden else signal)
        model = model.replace_equation(_shift_lags(first_equation, model.inputs, delay))
        model = model.replace_equation(_shift_lags(model.equations[-1], (signal,), -delay))
    return model


def _shift_lags(equation: Equation, signals: tuple[str, ...], delay: int) -> Equation:
    """Return `equation` with `delay` added to every lag of `signals`."""
    return _transform_factors(
        equation, lambda f: (f.shift_lags(delay * (f.variable.signal in signals)), 1.0)
    )


def _round_knots(fit: SimulationFit, search: HiddenStateSearch) -> Model:
    """Round each knot to the precision with which the record determines it."""
    model = fit.model
    range_width = np.ptp(model.ranges[search.output])
    precision = np.sqrt(fit.mse / fit.effective_sample_sizes[0]) / range_width

    def round_knot(factor: Factor) -> tuple[Factor, float]:
        if factor.shape is Shape.LINEAR:
            return factor, 1.0
        tolerance = 3 * precision * np.ptp(model.ranges[factor.variable.signal])
        return factor._replace(offset=round_within_tolerance(factor.offset, tolerance)), 1.0

    return replace(
        model, equations=tuple(_transform_factors(eq, round_knot) for eq in model.equations)
    )


def _inline_linear_blocks(fit: SimulationFit, search: HiddenStateSearch) -> Model:
    """Connect each input of a Hammerstein model whose static block is linear to the filter."""
    model = fit.model
    linear_factors = {
        equation.signal: equation.terms[0].factors[0]
        for equation in map(model.get_equation, model.hidden)
        if len(equation.terms) == 1 and equation.terms[0].is_linear
    }
    has_input_filter = search.context.build_hidden_name("x") in model.hidden
    if has_input_filter or len(linear_factors) == len(model.hidden):
        return model

    def inline_factor(factor: Factor) -> tuple[Factor, float]:
        signal, lag = factor.variable
        return linear_factors[signal].shift_lags(lag) if signal in linear_factors else factor, 1.0

    return remove_unused_signals(
        model.replace_equation(_transform_factors(model.equations[-1], inline_factor))
    )
