"""Export of the equations as a LaTeX fragment that needs only amsmath."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from lagsieve.data.record import Variable
from lagsieve.export.syntax import Syntax
from lagsieve.formatting import escape_unprintable
from lagsieve.model.coefficient_format import format_coefficients, format_constant
from lagsieve.model.equations import Equation, Model
from lagsieve.model.expression import Expression, parse_expression
from lagsieve.model.ode_system import OdeSystem
from lagsieve.model.term import FUNCTION_SHAPES, UNLIMITED, Factor, Shape

_SaturationPatterns = Mapping[tuple[float, float], str]

#: The approximate maximum length of a line, in characters of its terms' plain-text form.
_MAX_LINE_LENGTH = 55
#: The pattern and the precedence of each operator, and the precedence that each operand needs.
_OPERATOR_PATTERNS: dict[str, tuple[str, *tuple[int, ...]]] = {
    "+": ("{} + {}", 1, 0, 2),
    "-": ("{} - {}", 1, 0, 3),
    "negative": ("-{}", 1, 3),
    "*": (r"{} \cdot {}", 3, 3, 3),
    "/": (r"\frac{{{}}}{{{}}}", 3, 0, 0),
    "^": ("{{{}}}^{{{}}}", 4, 5, 0),
}
_TEXT_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        character: rf"\text{command}{{}}"
        for character, command in zip(
            "\\^~<>|",
            ("backslash", "asciicircum", "asciitilde", "less", "greater", "bar"),
            strict=True,
        )
    }
    | {'"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    # pdfLaTeX has no Greek letters in text mode, and they are common in signal names.
    | {
        letter: rf"\ensuremath{{\{command}}}"
        for letter, command in zip(
            "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
            "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "  # noqa: SIM905
            "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi "
            "Omega".split(),
            strict=True,
        )
    }
)


def format_latex(model: Model) -> str:
    """Return the equations of `model` as an `align*` environment."""
    lines = _format_system(model.system) if model.system else _format_equations(model)
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"


def _format_system(system: OdeSystem) -> list[str]:
    """Return the lines of the state equations, the output equations and the parameter values."""
    summands = {
        rf"\frac{{d{_format_name(s)}}}{{dt}}": system.get_summands(s) for s in system.states
    }
    summands |= {_format_name(name): [text] for name, text in system.outputs.items()}
    return [
        f"{left_side} &= " + " + ".join(_format_expression(parse_expression(t)) for t in texts)
        for left_side, texts in summands.items()
    ] + [f"{_format_name(p.name)} &= {_format_number(p.value)}" for p in system.parameters]


def _format_expression(node: Expression, min_precedence: int = 0) -> str:
    """Format `node`, in parentheses if its operator has less than `min_precedence`."""
    if node.kind == "number":
        text = _format_number(float(node.text))
    elif node.kind == "name":
        text = r"\pi" if node.name == "pi" else _format_name(node.name)
    elif node.kind in _OPERATOR_PATTERNS:
        pattern, *precedences = _OPERATOR_PATTERNS[node.kind]
        text = pattern.format(*map(_format_expression, node.operands, precedences[1:], strict=True))
        if precedences[0] < min_precedence:
            text = _SYNTAX.parentheses_pattern.format(text)
    else:
        pattern = _SYNTAX.shapes.get(node.kind, rf"\{node.kind}\left({{z}}\right)")  # type: ignore[call-overload]
        text = pattern.format(z=", ".join(map(_format_expression, node.operands)))
    return text


def _format_equations(model: Model) -> list[str]:
    coefficients = iter(format_coefficients(model))
    factors = (f for equation in model.equations for term in equation.terms for f in term.factors)
    distinct_limits = dict.fromkeys(
        factor.limits for factor in factors if factor.limits != UNLIMITED
    )
    # The same limits occur in many terms, so each pair is defined once, as a saturation function.
    saturation_patterns = {
        limits: rf"\operatorname{{{{sat}}}}_{{{{{n}}}}}({{}})"
        for n, limits in enumerate(distinct_limits, 1)
    }
    lines = [
        line
        for equation in model.equations
        for line in _generate_lines(
            equation, list(islice(coefficients, len(equation.terms))), saturation_patterns
        )
    ]
    lines += [
        f"{pattern.format('z')} &= {_SYNTAX.format_clipping('z', limits)}"
        for limits, pattern in saturation_patterns.items()
    ]
    return lines


def _generate_lines(
    equation: Equation, coefficients: Sequence[str], saturation_patterns: _SaturationPatterns
) -> Iterator[str]:
    """Yield the lines of `equation`. A tilde marks the value of a signal before clipping."""
    left_side = unclipped_symbol = _format_variable(Variable(equation.signal, 0))
    if equation.clip_limits != UNLIMITED:
        unclipped_symbol = rf"\widetilde{{{_format_name(equation.signal)}}}[t]"
    line, width = f"{unclipped_symbol} &=", len(equation.signal)
    for index, (term, text) in enumerate(zip(equation.terms, coefficients, strict=True)):
        term_width = (
            len(text) + len(str(term)) + sum(5 for f in term.factors if f.limits != UNLIMITED)
        )
        if index and width + term_width > _MAX_LINE_LENGTH:
            yield line
            line, width = r"  &\quad", 0
        sign = " -" if text[0] == "-" else " +" if index else ""
        powers = (_format_power(factor, saturation_patterns) for factor in term.factors)
        line += f"{sign} " + r"\,".join([_format_scientific(text.lstrip("-")), *powers])
        width += term_width
    yield line if equation.terms else f"{line} 0"
    if unclipped_symbol != left_side:
        yield f"{left_side} &= {_SYNTAX.format_clipping(unclipped_symbol, equation.clip_limits)}"


def _format_power(factor: Factor, saturation_patterns: _SaturationPatterns) -> str:
    text = _SYNTAX.format_factor(factor, saturation_patterns)
    return text if factor.power == 1 else f"{text}^{{{factor.power}}}"


def _format_name(name: str) -> str:
    """Return a name such as `y1` as a subscripted math symbol, and any other as escaped text."""
    if name.isascii() and name[:1].isalpha() and (len(name) == 1 or name[1:].isdigit()):
        return name if len(name) == 1 else f"{name[0]}_{{{name[1:]}}}"
    return rf"\text{{{escape_unprintable(name).translate(_TEXT_ESCAPES)}}}"


def _format_variable(variable: Variable) -> str:
    return _format_name(variable.signal) + str(variable._replace(signal=""))


def _format_scientific(text: str) -> str:
    """Rewrite the exponent of a number in e notation as a power of 10."""
    digits, _, exponent = text.partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits


def _format_number(value: float) -> str:
    return _format_scientific(format_constant(value))


def _format_division(x: str, scale: float) -> str:
    return "-" * (scale < 0) + (
        x if abs(scale) == 1 else rf"\frac{{{x}}}{{{_format_number(abs(scale))}}}"
    )


_SYNTAX = Syntax(
    format_variable=_format_variable,
    format_number=_format_number,
    format_division=_format_division,
    shapes={shape: rf"\{shape}\left({{z}}\right)" for shape in FUNCTION_SHAPES}
    | {
        Shape.LINEAR: "{atom}",
        Shape.HINGE: r"\max\left(0, {z}\right)",
        Shape.ABS: r"\left|{z}\right|",
        Shape.GAUSSIAN: r"\exp\left(-{atom}^2\right)",
        Shape.SIGN: r"\operatorname{{sign}}\left({z}\right)",
        Shape.SQRT: r"\sqrt{{{z}}}",
        Shape.RECIPROCAL: r"\left(\frac{{1}}{{{z}}}\right)",
    },
    clip_low_pattern=r"\max\left({}, {}\right)",
    clip_high_pattern=r"\min\left({}, {}\right)",
    parentheses_pattern=r"\left({}\right)",
)
