"""Parsing of component specifications such as `polynomial(2)+spline`, without executing them."""

import ast
import inspect
import math
import re
from collections.abc import Mapping
from typing import Any

import lagsieve
from lagsieve import InputError

BASES = {
    "polynomial": "Polynomial",
    "spline": "Spline",
    "hinge": "Hinge",
    "rbf": "RBF",
    "fourier": "Fourier",
}
SEARCHES = {
    "exchange": "Exchange",
    "forward": "Forward",
    "subsampling": "Subsampling",
    "weighted-lasso": "WeightedLasso",
    "adaptive-lasso": "AdaptiveLasso",
}
SELECTORS = {"kernel": "KernelSelector", "additive": "AdditiveSelector", "local": "LocalSelector"}

MAX_SPEC_LENGTH = 2_000

_CONSTANTS = {"true": True, "false": False, "none": None, "inf": math.inf}
_NUMBER_PATTERN = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ASSIGNMENT_PATTERN = re.compile(rf"(.+?)=\s*([-+]?{_NUMBER_PATTERN})\s*(?:,|$)")
_TOKEN_PATTERN = re.compile(
    rf"""(?P<literal>"[^"]*"|'[^']*'|{_NUMBER_PATTERN}(?![\w.]))"""
    r"|(?P<name>[A-Za-z_][\w-]*)(?=\s*[(=])"
    r"|\w[\w-]*(\[t(-\d+)?\])?"
)


def parse_spec(text: str, option: str, class_names: Mapping[str, str]) -> Any:
    """Parse `text` into an instance of one of the public classes in `class_names`.

    The syntax is that of a Python call, with optional quotes around strings. Bases can be added
    with `+`.
    """
    if len(text) > MAX_SPEC_LENGTH:
        raise InputError(f"{option} is longer than the limit of {MAX_SPEC_LENGTH:,} characters")
    try:
        return _build_component(
            ast.parse(_TOKEN_PATTERN.sub(_convert_token, text.strip()), mode="eval").body,
            class_names,
        )
    except SyntaxError, RecursionError, MemoryError:
        raise InputError(
            f"{option} {text!r} is not of the form name(parameter=value, ...)"
        ) from None
    except InputError as error:
        raise error.add_context(f"{option}: ") from None


def parse_point(text: str) -> dict[str, float]:
    """Parse `NAME=VALUE,NAME=VALUE` into a dict. A name may contain commas and equals signs."""
    if not text or len(text) > MAX_SPEC_LENGTH or _ASSIGNMENT_PATTERN.sub("", text):
        raise InputError(f"--at takes NAME=VALUE,NAME=VALUE,..., not {text[:100]!r}")
    return {name.strip(): float(value) for name, value in _ASSIGNMENT_PATTERN.findall(text)}


def _convert_token(token: re.Match[str]) -> str:
    """Convert a name before `(` or `=` to an identifier, and any other word to a string."""
    if token["literal"]:
        return token[0]
    return token[0].replace("-", "_") if token["name"] else repr(token[0])


def _build_component(node: ast.expr, class_names: Mapping[str, str]) -> Any:
    """Instantiate the component that `node` describes, or raise `SyntaxError`."""
    match node:
        case ast.BinOp(left, ast.Add(), right) if class_names is BASES:
            return _build_component(left, class_names) + _build_component(right, class_names)
        case ast.Constant(str(name)):
            return _resolve_class(name, class_names)()
        case ast.Call(ast.Name(name), arguments, keywords):
            component_class = _resolve_class(name, class_names)
            signature = inspect.signature(component_class)
            try:
                bound_arguments = signature.bind(
                    *arguments, **{keyword.arg or "**": keyword.value for keyword in keywords}
                )
            except TypeError as error:
                raise InputError(
                    f"{error}; the parameters of {name} are {', '.join(signature.parameters)}"
                ) from None
            # The `search` parameter of a search is a nested search; that of a selector is a string.
            nested_parameter = "search" if class_names is SEARCHES else None
            return component_class(
                **{
                    key: _build_nested_search(value)
                    if key == nested_parameter
                    else _evaluate_literal(value)
                    for key, value in bound_arguments.arguments.items()
                }
            )
    raise SyntaxError


def _build_nested_search(node: ast.expr) -> Any:
    is_none = isinstance(node, ast.Constant) and _evaluate_literal(node) is None
    return None if is_none else _build_component(node, SEARCHES)


def _resolve_class(name: str, class_names: Mapping[str, str]) -> type:
    for spec_name, class_name in class_names.items():
        if name.lower().replace("_", "-") in (spec_name, class_name.lower()):
            return getattr(lagsieve, class_name)
    raise InputError(f"unknown name {name!r}; choose from {', '.join(class_names)}")


def _evaluate_literal(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_evaluate_literal, items))
        case ast.Constant(str(text)):
            return _CONSTANTS.get(text.lower(), text)
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
    raise SyntaxError
