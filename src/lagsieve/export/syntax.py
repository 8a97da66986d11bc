"""Formatting of factors as expressions, parameterized by the syntax of the target language."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lagsieve.data.record import Variable
from lagsieve.model.term import UNLIMITED, Factor, Shape


@dataclass(frozen=True)
class Syntax:
    """The formatting functions and `str.format` patterns of a language.

    In `shapes`, `z` is the argument, and `atom` is the argument in parentheses if it is compound.
    """

    format_variable: Callable[[Variable], str]
    format_number: Callable[[float], str]
    format_division: Callable[[str, float], str]
    shapes: Mapping[Shape, str]
    clip_low_pattern: str
    clip_high_pattern: str
    parentheses_pattern: str = "({})"

    def format_factor(
        self, factor: Factor, saturation_patterns: Mapping[Any, str] | None = None
    ) -> str:
        """Return `factor` without its power, as an expression that is safe to multiply.

        `saturation_patterns` maps limits to a pattern that replaces the explicit clipping.
        """
        z = " - ".join(map(self.format_variable, factor.variables))
        is_compound = factor.subtrahend is not None
        if factor.limits != UNLIMITED:
            z = (
                saturation_patterns[factor.limits].format(z)
                if saturation_patterns
                else self.format_clipping(z, factor.limits)
            )
            is_compound = False
        if factor.offset:
            sign = "-" if factor.offset > 0 else "+"
            z, is_compound = f"{z} {sign} {self.format_number(abs(factor.offset))}", True
        if factor.scale != 1:
            z = self.format_division(self._format_atom(z, is_compound), factor.scale)
            is_compound = True
        return self.shapes[factor.shape].format(z=z, atom=self._format_atom(z, is_compound))

    def format_clipping(self, expression: str, limits: tuple[float, float]) -> str:
        """Return `expression` clipped to the finite values of `limits`."""
        for pattern, limit in zip(
            (self.clip_low_pattern, self.clip_high_pattern), limits, strict=True
        ):
            if math.isfinite(limit):
                expression = pattern.format(expression, self.format_number(limit))
        return expression

    def _format_atom(self, expression: str, is_compound: bool) -> str:
        return self.parentheses_pattern.format(expression) if is_compound else expression
