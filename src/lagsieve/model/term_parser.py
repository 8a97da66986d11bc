"""Parsing of terms from their printed form."""

import ast
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from lagsieve.data.lags import MAX_LAG
from lagsieve.data.record import Variable
from lagsieve.errors import InputError
from lagsieve.model.term import FUNCTION_SHAPES, MAX_POWER, Factor, Shape, Term

_SYNTAX_HELP = (
    "a term is 1, or a product of factors such as u[t-1], (y[t-2] - 3)^2, max(0, u[t] - 0.5), "
    "abs(y[t-1] - y[t-2]), sin(2*u[t-1]), 1/(y[t-1] + 1) and exp(-((u[t-1] - 1)/2)^2); the "
    f"functions are {', '.join(FUNCTION_SHAPES)}, and each takes one signal or a difference of two"
)


def parse_terms(
    terms: Iterable[Term | str] | str, inputs: Sequence[str], outputs: Sequence[str]
) -> list[Term]:
    """Parse `terms` for an output equation, in which outputs may appear only at lag 1 or more."""
    if not isinstance(terms, Iterable):
        raise InputError(f"terms must be a list such as ['y[t-1]', 'u[t-1]^2'], not {terms!r}")

    def parse_output_term(text: str) -> Term:
        term = parse_term(text, [*inputs, *outputs])
        undelayed_outputs = [
            signal for signal, lag in term.variables if signal in outputs and not lag
        ]
        if undelayed_outputs:
            raise InputError(f"the term {text!r} uses the output {undelayed_outputs[0]!r} at lag 0")
        return term

    items = [terms] if isinstance(terms, str) else terms
    return [term if isinstance(term, Term) else parse_output_term(term) for term in items]


def parse_term(text: str, signals: Sequence[str]) -> Term:
    """Parse `text` without evaluating it. This inverts `str(term)`, except for factor limits.

    A signal name may contain any character, so `signals` are replaced by placeholders before
    parsing.
    """
    if not isinstance(text, str):
        raise InputError(f"a term must be text such as 'u[t-1]*y[t-2]', not {text!r}")
    variables: dict[str, Variable] = {}

    def replace_variable(match: re.Match[str]) -> str:
        variables[name := f"_{len(variables)}"] = Variable(match[1], int(match[2] or 0))
        return f" {name} "

    name_pattern = "|".join(map(re.escape, sorted(signals, key=len, reverse=True)))
    expression = re.sub(
        rf"(?<![\w\]])({name_pattern})\[ *t *(?:- *(\d{{1,9}}) *)?\]", replace_variable, text
    )
    if "[" in expression or "_" in re.sub(r" _\d+ ", "", expression):
        signals_text = ", ".join(map(repr, signals))
        raise InputError(
            f"the term {text!r} must write each signal as name[t] or name[t-1]; the signals are "
            + signals_text
        )
    if any(lag > MAX_LAG for _, lag in variables.values()):
        raise InputError(f"the term {text!r} has a lag above the limit of {MAX_LAG:,} samples")
    try:
        tree = ast.parse(expression.strip().replace("^", "**"), mode="eval").body
        term = Term.from_factors(*_parse_factors(tree, variables))
        if any(factor.power > MAX_POWER for factor in term.factors):
            raise ValueError
    except SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError, MemoryError:
        raise InputError(f"cannot parse the term {text!r}: {_SYNTAX_HELP}") from None
    return term


def _parse_factors(node: ast.expr, variables: dict[str, Variable]) -> list[Factor]:
    match node:
        case ast.Constant(1):
            return []
        case ast.BinOp(left, ast.Mult(), right):
            return _parse_factors(left, variables) + _parse_factors(right, variables)
        case ast.BinOp(left, ast.Div(), right) if _has_variable(right):
            divisors = _parse_factors(right, variables)
            if any(factor.shape is not Shape.LINEAR for factor in divisors):
                raise ValueError
            reciprocals = [factor._replace(shape=Shape.RECIPROCAL) for factor in divisors]
            return _parse_factors(left, variables) + reciprocals
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if power > 0:
            return [f._replace(power=f.power * power) for f in _parse_factors(base, variables)]
        case ast.Call(ast.Name("max"), [ast.Constant(0), z], []):
            return [_parse_factor(z, Shape.HINGE, variables)]
        case ast.Call(
            ast.Name("exp"), [ast.UnaryOp(ast.USub(), ast.BinOp(z, ast.Pow(), ast.Constant(2)))], []
        ):
            return [_parse_factor(z, Shape.GAUSSIAN, variables)]
        case ast.Call(ast.Name(name), [z], []) if name in FUNCTION_SHAPES:
            return [_parse_factor(z, Shape(name), variables)]
    return [_parse_factor(node, Shape.LINEAR, variables)]


def _parse_factor(node: ast.expr, shape: Shape, variables: dict[str, Variable]) -> Factor:
    """Parse (variable - subtrahend - offset) / scale. Reversed signs give a negative scale.

    A multiplier of the variables, as in 2*u[t-1], divides the scale and the offset.
    """
    scale = 1.0
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        scale, node = _parse_number(node.right), node.left
    summands = list(_generate_summands(node, 1.0))
    (multiplier,) = {abs(weight) for weight, name in summands if name}
    constant = sum(weight for weight, name in summands if not name) / multiplier
    scale /= multiplier
    if not math.isfinite(scale + constant + 1 / scale):
        raise ValueError
    signed_variables = [(weight / multiplier, variables[name]) for weight, name in summands if name]
    match sorted(signed_variables, reverse=True):
        case [(sign, variable)]:
            return Factor(variable, shape, offset=0.0 - sign * constant, scale=sign * scale)
        case [(1, variable), (-1, subtrahend)]:
            # Both orders give the same function. A difference has the smaller lag first.
            if subtrahend.signal == variable.signal and subtrahend.lag < variable.lag:
                return Factor(
                    subtrahend, shape, offset=constant + 0.0, scale=-scale, subtrahend=variable
                )
            return Factor(
                variable, shape, offset=0.0 - constant, scale=scale, subtrahend=subtrahend
            )
    raise ValueError


def _generate_summands(node: ast.expr, weight: float) -> Iterator[tuple[float, str | None]]:
    """Yield (weight, placeholder) for each summand of `node`, with None for a constant."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            yield from _generate_summands(left, weight)
            yield from _generate_summands(
                right, weight if isinstance(operator, ast.Add) else -weight
            )
        case ast.UnaryOp(ast.USub(), operand):
            yield from _generate_summands(operand, -weight)
        case ast.BinOp(left, ast.Mult(), right):
            number, operand = (right, left) if _has_variable(left) else (left, right)
            yield from _generate_summands(operand, weight * _parse_number(number))
        case ast.BinOp(left, ast.Div(), right):
            yield from _generate_summands(left, weight / _parse_number(right))
        case ast.Name(name) if _has_variable(node):
            yield weight, name
        case _:
            yield weight * _parse_number(node), None


def _has_variable(node: ast.expr) -> bool:
    return any(isinstance(child, ast.Name) and child.id[0] == "_" for child in ast.walk(node))


def _parse_number(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(value) | float(value)) if math.isfinite(value):
            return float(value)
        case ast.Name("pi"):
            return math.pi
        case ast.UnaryOp(ast.USub(), operand):
            return -_parse_number(operand)
        case ast.BinOp(left, ast.Mult(), right):
            return _parse_number(left) * _parse_number(right)
    raise ValueError
