"""Parsing of arithmetic expressions into trees. The text is never evaluated."""

import ast
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from lagsieve.errors import InputError
from lagsieve.model.term import FUNCTION_SHAPES

MAX_EXPRESSION_LENGTH, MAX_EXPRESSION_DEPTH = 2000, 100
ARGUMENT_COUNTS = dict.fromkeys([*map(str, FUNCTION_SHAPES), "tan"], 1) | {"min": 2, "max": 2}

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*|`[^`]+`)"
    r"|(?P<operator>\*\*|[-+*/^(),])|(?P<invalid>\S)"
)


class Expression(NamedTuple):
    """A node of an expression tree, with its source `text` and that text's 1-based `position`.

    `kind` is "number", "name", "negative", one of + - * / ^, or a function name.
    """

    kind: str
    operands: tuple[Expression, ...]
    text: str
    position: int

    @property
    def name(self) -> str:
        """The text without the backticks that quote a name such as `flow (l/s)`."""
        return self.text.strip("`")

    def find_names(self) -> Iterator[Expression]:
        """Yield the name nodes from left to right."""
        if self.kind == "name":
            yield self
        for operand in self.operands:
            yield from operand.find_names()


def quote_name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name}`"


@lru_cache(1024)
def parse_expression(text: str) -> Expression:
    """Parse `text`, or raise `InputError` with the position of the first error."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(
            f"the expression has {len(text):,} characters, and the limit is "
            f"{MAX_EXPRESSION_LENGTH:,}"
        )
    # Python's parser sees only operators and a placeholder for each name or number, so a name may
    # be a keyword such as lambda. Each token takes three columns.
    tokens = list(_TOKEN_PATTERN.finditer(text))
    for token in tokens:
        if token["invalid"]:
            raise _build_error(f"the character {token[0]!r} is not allowed", token.start())
    source = "".join((token["operator"] or "x").replace("^", "**").ljust(3) for token in tokens)
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        if "nested" in error.msg:
            raise _build_depth_error(0) from None
        index = ((error.offset or 0) - 1) // 3
        start = tokens[index].start() if 0 <= index < len(tokens) else len(text)
        raise _build_error("the syntax is invalid", start) from None
    except RecursionError, MemoryError:
        raise _build_depth_error(0) from None
    return _convert_node(tree, tokens, 1)


def _convert_node(node: ast.expr, tokens: list[re.Match[str]], depth: int) -> Expression:
    first, last = tokens[node.col_offset // 3], tokens[((node.end_col_offset or 1) - 1) // 3]
    start, text = first.start(), first.string[first.start() : last.end()]
    if depth > MAX_EXPRESSION_DEPTH:
        raise _build_depth_error(start)
    operands: list[ast.expr] = []
    match node:
        case ast.Name() if first["name"] or math.isfinite(float(text)):
            kind = "name" if first["name"] else "number"
        case ast.UnaryOp(ast.UAdd(), operand):
            return _convert_node(operand, tokens, depth + 1)
        case ast.UnaryOp(ast.USub(), operand):
            kind, operands = "negative", [operand]
        case ast.BinOp(left, operator, right):
            kind, operands = _OPERATORS[type(operator)], [left, right]
        case ast.Call(ast.Name(), operands, []):
            if (kind := first[0]) not in ARGUMENT_COUNTS:
                functions = ", ".join(ARGUMENT_COUNTS)
                raise _build_error(f"{kind!r} is none of the functions {functions}", start)
            if len(operands) != ARGUMENT_COUNTS[kind]:
                expected = "1 argument" if ARGUMENT_COUNTS[kind] == 1 else "2 arguments"
                raise _build_error(f"{kind} takes {expected}, not {len(operands)}", start)
        case _:
            raise _build_error(f"{text!r} is not allowed", start)
    converted = tuple(_convert_node(operand, tokens, depth + 1) for operand in operands)
    return Expression(kind, converted, text, start + 1)


def _build_depth_error(index: int) -> InputError:
    return _build_error(f"the nesting exceeds the limit of {MAX_EXPRESSION_DEPTH} levels", index)


def _build_error(message: str, index: int) -> InputError:
    return InputError(f"at position {index + 1}, {message}")
