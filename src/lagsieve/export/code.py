"""Python and C code generation.

The code performs the library's floating-point operations in the same order, so the results are
equal.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from lagsieve.data.record import Variable
from lagsieve.data.time_units import convert_duration
from lagsieve.export.syntax import Syntax
from lagsieve.export.tables import build_estimator_tables, build_initializer_tables
from lagsieve.formatting import escape_unprintable
from lagsieve.model.augmented_model import augment_model
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.program import build_program
from lagsieve.model.term import FUNCTION_SHAPES, UNLIMITED, Shape, collect_distinct_factors
from lagsieve.rendering import render_template
from lagsieve.runtime.arrays import Floats

_MAX_NAME_LENGTH = 24  # C99 limits the number of significant characters in an identifier.


@dataclass(frozen=True)
class _Language:
    """The template and the language-specific expressions of a target language."""

    template: str
    member_prefix: str
    nan: str
    abs_function: str
    # Python's max and min propagate NaN in their first argument, but C's fmax and fmin drop it.
    clip_low_function: str
    clip_high_function: str
    helper_prefix: str  # of the functions that the template defines
    declaration_pattern: str


_LANGUAGES = {
    "python": _Language("model.py.jinja", "self.", "nan", "abs", "max", "min", "", "{} = {}"),
    "c": _Language(
        "model.c.jinja",
        "s->",
        "NAN",
        "fabs",
        "{name}_clip_low",
        "{name}_clip_high",
        "{name}_",
        "const double {} = {}",
    ),
}


@dataclass(frozen=True)
class _Signal:
    """A signal in generated code. `field` names the array of its values at lags 0 to `max_lag`."""

    name: str
    field: str
    max_lag: int
    initial_value: float
    index: int  # among the inputs, the outputs or the hidden signals
    role: str


def generate_source(
    model: Model, to: str, state: Floats | None, name: str, is_embedded: bool = False
) -> str:
    """Return the source of `model` in the language `to`, with `state` as the default initial state.

    If `is_embedded`, the C source has only the step function, with internal linkage.
    """
    language, signals = _LANGUAGES[to], _build_signals(model)

    def format_number(value: float) -> str:
        return language.nan if math.isnan(value) else repr(float(value))

    clip_low, clip_high, square, sign, reciprocal = (
        function.format(name=name)
        for function in (
            language.clip_low_function,
            language.clip_high_function,
            *(language.helper_prefix + helper for helper in ("square", "sign", "reciprocal")),
        )
    )
    syntax = Syntax(
        format_variable=lambda variable: (
            f"{language.member_prefix}{signals[variable.signal].field}[{variable.lag}]"
        ),
        format_number=format_number,
        format_division=lambda x, scale: (
            f"-{x}" if scale == -1 else f"{x} * {format_number(1 / scale)}"
        ),
        shapes={shape: f"{shape}({{z}})" for shape in FUNCTION_SHAPES}
        | {
            Shape.LINEAR: "{atom}",
            Shape.HINGE: clip_low + "({z}, 0.0)",
            Shape.ABS: language.abs_function + "({z})",
            Shape.SIGN: sign + "({z})",
            Shape.RECIPROCAL: reciprocal + "({z})",
            Shape.GAUSSIAN: f"exp(-{square}({{z}}))",
        },
        clip_low_pattern=clip_low + "({}, {})",
        clip_high_pattern=clip_high + "({}, {})",
    )
    factor_numbers = count(1)
    equations = [
        (
            signals[eq.signal],
            list(_generate_statements(eq, syntax, language.declaration_pattern, factor_numbers)),
        )
        for eq in model.equations
    ]
    divergence_limits = (
        build_program(model).equations[["divergence_low", "divergence_high"]].tolist()
    )
    has_hidden_state = model.hidden and model.state_variables
    return render_template(
        language.template,
        model=model,
        name=name,
        signals=list(signals.values()),
        equations=equations,
        divergence_limits=[
            (signals[eq.signal], *limits)
            for eq, limits in zip(model.equations, divergence_limits, strict=True)
        ],
        state=format_state_elements(model, model.state_variables),
        tables=build_estimator_tables(augment_model(model)),
        initializer=build_initializer_tables(model) if has_hidden_state else None,
        is_embedded=is_embedded,
        period_lines=list(describe_periods(model)),
        default_names=_find_default_names(model),
        sample_time=model.sample_time and convert_duration(model.sample_time, model.time_unit, "s"),
        format_literal=format_c_literal,
        initial_state=None if state is None else state.tolist(),
        body="\n".join(line for _, lines in equations for line in lines),
        format_number=format_number,
        quote_name=_quote_name,
    )


def format_state_elements(model: Model, variables: Iterable[Variable]) -> list[str]:
    """Return the array elements in which the generated code stores `variables` between steps."""
    signals = _build_signals(model)
    return [f"{signals[signal].field}[{lag - 1}]" for signal, lag in variables]


def describe_periods(model: Model) -> Iterator[str]:
    """Yield the lines that tell the caller of an export how to unwrap and wrap its signals."""
    if model.periods:
        yield "Unlike lagsieve's simulate, this model takes and returns these signals unwrapped:"
    for name, period in model.periods.items():
        command = f"{_quote_name(period.command)} + " if period.command is not None else ""
        yield (
            f"{_quote_name(name)}: remove its jumps of {period.length!r}, and start within half of "
            f"that from {command}{period.offset:.6g}."
        )
        if name in model.outputs:
            yield f"Wrap its results to [{period.low!r}, {period.high!r})."


def _find_default_names(model: Model) -> list[tuple[str, ...]]:
    """Return those of `inputs` and `outputs` that have the names given to unnamed arrays."""
    return [
        names
        for prefix, names in (("u", model.inputs), ("y", model.outputs))
        if names in ((prefix,), tuple(f"{prefix}{i + 1}" for i in range(len(names))))
    ]


def format_c_literal(value: float) -> str:
    """Return a number as a C expression."""
    return repr(value).replace("inf", "INFINITY").replace("nan", "NAN")


def _generate_statements(
    equation: Equation, syntax: Syntax, declaration_pattern: str, factor_numbers: Iterator[int]
) -> Iterator[str]:
    """Yield the statements that assign the value of `equation` to `total`."""
    expressions = {
        factor: syntax.format_factor(factor) for factor in collect_distinct_factors(equation.terms)
    }
    for factor in (factor for factor in expressions if not factor.is_offset_only):
        yield declaration_pattern.format(name := f"f{next(factor_numbers)}", expressions[factor])
        expressions[factor] = name
    if not equation.terms:
        yield "total = 0.0"
    for index, (term, coefficient) in enumerate(equation.to_dict().items()):
        factors = [expressions[factor.base] for factor in term.factors for _ in range(factor.power)]
        product = f"({' * '.join(factors)})" if len(factors) > 1 else "".join(factors)
        operator = "=" if index == 0 else "-=" if coefficient < 0 else "+="
        coefficient_text = syntax.format_number(abs(coefficient) if index else coefficient)
        yield (
            f"total {operator} {coefficient_text} * {product}"
            if product
            else f"total {operator} {coefficient_text}"
        )
    if equation.clip_limits != UNLIMITED:
        yield f"total = {syntax.format_clipping('total', equation.clip_limits)}"


def _build_signals(model: Model) -> dict[str, _Signal]:
    """Return the `_Signal` of each signal name.

    The initial value is the center of the training range if the model has hidden signals. Otherwise
    it is NaN, so that no initial value is assumed.
    """
    signals: dict[str, _Signal] = {}
    roles = (
        ("input", "u", model.inputs),
        ("output", "y", model.outputs),
        ("hidden", "x", model.hidden),
    )
    for role, prefix, names in roles:
        for index, name in enumerate(names):
            field = _make_identifier(prefix, name, {signal.field for signal in signals.values()})
            max_lag = max((lag for signal, lag in model.variables if signal == name), default=0)
            initial_value = (
                sum(model.ranges.get(name, (0.0, 0.0))) / 2 if model.hidden else math.nan
            )
            signals[name] = _Signal(name, field, max_lag, initial_value, index, role)
    return signals


def _make_identifier(prefix: str, name: str, used_identifiers: set[str]) -> str:
    """Return a unique identifier for signal `name`. `prefix` avoids keywords and macro names."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    sanitized_name = "_".join(re.findall("[A-Za-z0-9]+", ascii_name))[:_MAX_NAME_LENGTH]
    stem = (
        sanitized_name
        if re.fullmatch(rf"{prefix}\d*", sanitized_name)
        else f"{prefix}_{sanitized_name}".rstrip("_")
    )
    candidates = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
    return next(candidate for candidate in candidates if candidate not in used_identifiers)


def _quote_name(name: str) -> str:
    """Quote `name`, escaped so that it cannot open or close a comment or form a trigraph."""
    return '"' + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", escape_unprintable(name)) + '"'
