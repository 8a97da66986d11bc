"""The summary sentence that describes the blocks of a block-oriented model."""

from math import inf

from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Shape, Term, collect_variables

#: A linear piece is considered flat if its slope is below this fraction of the others' slopes.
_FLAT_SLOPE_RATIO = 0.1


def describe_blocks(model: Model, nonlinear_signals: set[str]) -> str:
    """Name the structure and describe each block. `nonlinear_signals` are the static blocks."""
    first_equation, (output,) = model.equations[0], model.outputs
    descriptions = [
        f"{eq.signal} is {_describe_nonlinearity(eq)} of {_format_sources(eq)}"
        if eq.signal in nonlinear_signals
        else _describe_filter(eq)
        for eq in model.equations
    ]
    kind = "Wiener" if output in nonlinear_signals else "Wiener-Hammerstein"
    kind = "Hammerstein" if first_equation.signal in nonlinear_signals else kind
    return f"{kind} structure: {', '.join(descriptions[:-1])}, and {descriptions[-1]}."


def _format_sources(equation: Equation) -> str:
    """List the other signals that `equation` reads, as "a, b and c"."""
    source_signals = {signal for signal, _ in collect_variables(equation.terms)} - {equation.signal}
    *leading_names, last_name = sorted(source_signals) or ["no signal"]
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name


def _describe_filter(equation: Equation) -> str:
    if not all(term.is_linear for term in equation.terms):
        return (
            f"{equation.signal} is a nonlinear hidden state driven by {_format_sources(equation)}"
        )
    order = len(equation.denominator) - 1
    kind = f"a linear filter of order {order}" if order else "an FIR filter"
    return f"{equation.signal} is {_format_sources(equation)} through {kind}"


def _describe_nonlinearity(equation: Equation) -> str:
    """Classify a static nonlinearity, for example as a polynomial, a saturation or a dead zone."""
    terms = {term.factors[0]: c for term, c in equation.to_dict().items() if term != Term()}
    knots = sorted(factor.offset for factor in terms if factor.shape is not Shape.LINEAR)
    degree = max((factor.power for factor in terms), default=1)
    if not knots:
        return "a linear function" if degree == 1 else f"a polynomial (degree {degree})"
    if [factor.shape for factor in terms] == [Shape.ABS]:
        return "the absolute value"
    if [factor.shape for factor in terms] == [Shape.TANH]:
        return "a soft saturation (tanh)"
    if degree == 1 and len(knots) == 2:
        left_slope, middle_slope, right_slope = (
            abs(_compute_slope(terms, x)) for x in (-inf, sum(knots) / 2, inf)
        )
        if max(left_slope, right_slope) < _FLAT_SLOPE_RATIO * middle_slope:
            return "a saturation"
        if middle_slope < _FLAT_SLOPE_RATIO * min(left_slope, right_slope):
            return "a dead zone"
    return f"a nonlinear function ({len(knots)} knot{'s' * (len(knots) > 1)})"


def _compute_slope(terms: dict[Factor, float], x: float) -> float:
    """Return the derivative at `x` of a sum of linear and hinge factors."""
    return sum(
        coefficient * factor.scale
        for factor, coefficient in terms.items()
        if factor.shape is Shape.LINEAR or (x - factor.offset) * factor.scale > 0
    )
