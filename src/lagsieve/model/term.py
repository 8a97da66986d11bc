"""Factors (functions of one lagged variable) and terms (products of factors)."""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

from lagsieve.data.record import Variable

UNLIMITED = (-math.inf, math.inf)
MAX_POWER = 100
_TERM_CACHE_SIZE = 4096


class Shape(StrEnum):
    """The scalar function g that a factor applies to its normalized argument z."""

    LINEAR = "linear"  # z
    HINGE = "hinge"  # max(0, z)
    ABS = "abs"  # |z|
    TANH = "tanh"  # tanh z
    GAUSSIAN = "gaussian"  # exp(-z^2)
    SIN = "sin"
    COS = "cos"
    SIGN = "sign"  # -1, 0 or 1
    SQRT = "sqrt"
    EXP = "exp"
    LOG = "log"  # the natural logarithm
    RECIPROCAL = "reciprocal"  # 1/z


#: The shapes that are written as name(z).
FUNCTION_SHAPES = (
    Shape.ABS, Shape.TANH, Shape.SIN, Shape.COS, Shape.SIGN, Shape.SQRT, Shape.EXP, Shape.LOG,
)  # fmt: skip
MAX_EXPONENT = 709.0  # exp overflows just above it
#: The condition on z of each shape that is not defined everywhere. Elsewhere its value is NaN.
DOMAINS = frozendict(
    {
        Shape.SQRT: ">= 0",
        Shape.EXP: f"<= {MAX_EXPONENT:g}",
        Shape.LOG: "> 0",
        Shape.RECIPROCAL: "!= 0",
    }
)

_LINEAR = Shape.LINEAR  # an alias, because enum member lookup is slow


class Factor(NamedTuple):
    """The function g((x - offset) / scale) ** power, where `shape` selects g.

    x is `variable`, or `variable` - `subtrahend` if that is set, clipped to `limits`. A hinge with
    a negative scale is nonzero for x < offset.
    """

    variable: Variable
    shape: Shape = Shape.LINEAR
    power: int = 1
    offset: float = 0.0
    scale: float = 1.0
    subtrahend: Variable | None = None
    limits: tuple[float, float] = UNLIMITED

    @classmethod
    def from_first_difference(cls, variable: Variable) -> Factor:
        """Return the factor x[t-k] - x[t-k-1] for `variable` x[t-k]."""
        return cls(variable, subtrahend=Variable(variable.signal, variable.lag + 1))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,) if self.subtrahend is None else (self.variable, self.subtrahend)

    @property
    def base(self) -> Factor:
        """This factor with `power` set to 1."""
        return self if self.power == 1 else Factor(self.variable, self.shape, 1, *self[3:])

    @property
    def is_offset_only(self) -> bool:
        """Whether the factor equals `variable` - `offset`, with no other transformation."""
        return self == (self.variable, _LINEAR, 1, self.offset, 1, None, UNLIMITED)

    @property
    def is_difference(self) -> bool:
        """Whether the factor equals `variable` - `subtrahend`, with no other transformation."""
        if self.subtrahend is None:
            return False
        return self[1:] == (_LINEAR, 1, 0, 1, self.subtrahend, UNLIMITED)

    def shift_lags(self, delay: int) -> Factor:
        """Return this factor with every lag increased by `delay` samples."""
        (signal, lag), shape, power, offset, scale, subtrahend, limits = self
        subtrahend = subtrahend and Variable(subtrahend.signal, subtrahend.lag + delay)
        return Factor(
            Variable(signal, lag + delay), shape, power, offset, scale, subtrahend, limits
        )

    def __str__(self) -> str:
        """Format without `limits`, which apply only outside the training range."""
        summands = [(1, str(self.variable))]
        if self.subtrahend is not None:
            summands.append((-1, str(self.subtrahend)))
        if self.offset:
            summands.append((-1 if self.offset > 0 else 1, format_magnitude(self.offset)))
        if self.scale < 0:
            summands = sorted(
                ((-sign, text) for sign, text in summands), key=lambda summand: -summand[0]
            )
        z = "-" * (summands[0][0] < 0) + summands[0][1]
        z += "".join(f" {'+' if sign > 0 else '-'} {text}" for sign, text in summands[1:])
        atom = z if len(summands) == 1 and self.scale > 0 else f"({z})"
        if abs(self.scale) != 1:
            z = f"{atom}/{format_magnitude(self.scale)}"
            atom = f"({z})"
        text = {
            Shape.LINEAR: atom,
            Shape.HINGE: f"max(0, {z})",
            Shape.GAUSSIAN: f"exp(-{atom}^2)",
            Shape.RECIPROCAL: f"1/{atom}",
        }.get(self.shape, f"{self.shape}({z})")
        return text if self.power == 1 else f"{text}^{self.power}"


def format_magnitude(value: float) -> str:
    """Format abs(`value`) exactly if 13 significant digits suffice, and otherwise with 7."""
    precise_text = f"{abs(value):.13g}"
    return precise_text if float(precise_text) == abs(value) else f"{abs(value):.7g}"


class Term:
    """A product of factors. The empty product is the constant 1.

    Construct it with `Term.from_factors`. The hash and the properties are cached, because a term
    search does millions of lookups.
    """

    def __init__(self, factors: tuple[Factor, ...] = ()) -> None:
        self.factors: Final = factors
        self._hash = hash(factors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.factors == other.factors

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple:
        """Pickle without the cached hash, since string hashes differ between processes."""
        return Term, (self.factors,)

    def __repr__(self) -> str:
        return f"Term(factors={self.factors!r})"

    @staticmethod
    @lru_cache(_TERM_CACHE_SIZE)
    def from_factors(*factors: Factor) -> Term:
        """Return the product of `factors` in canonical form, so that equal products compare equal.

        Repeated factors are merged into powers, and the factors are sorted.
        """
        if len(factors) < 2:
            return Term(factors)
        powers: dict[Factor, int] = {}
        for factor in factors:
            base = factor.base
            powers[base] = powers.get(base, 0) + factor.power
        sorted_factors = sorted(
            powers, key=lambda f: (f.variables, f.shape, f.offset, f.scale, f.limits)
        )
        return Term(
            tuple([f if powers[f] == 1 else f._replace(power=powers[f]) for f in sorted_factors])
        )

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset([v for factor in self.factors for v in factor.variables])

    @cached_property
    def signals(self) -> frozenset[str]:
        return frozenset([signal for signal, _ in self.variables])

    @cached_property
    def base_factors(self) -> tuple[Factor, ...]:
        """Each factor with power 1, repeated `power` times."""
        return tuple([factor.base for factor in self.factors for _ in range(factor.power)])

    @cached_property
    def degree(self) -> int:
        return sum([factor.power for factor in self.factors])

    @cached_property
    def is_linear(self) -> bool:
        """Whether the term is the constant or one linear factor with power 1."""
        match self.factors:
            case (factor,):
                return factor.power == 1 and factor.shape is _LINEAR
        return not self.factors

    def rename_signals(self, new_names: Mapping[str, str]) -> Term:
        def rename_variable(variable: Variable) -> Variable:
            return Variable(new_names.get(variable.signal, variable.signal), variable.lag)

        return Term.from_factors(
            *(
                f._replace(
                    variable=rename_variable(f.variable),
                    subtrahend=f.subtrahend and rename_variable(f.subtrahend),
                )
                for f in self.factors
            )
        )

    def uses_signal(self, signal: str) -> bool:
        return signal in self.signals

    def __str__(self) -> str:
        numerator = "*".join(str(f) for f in self.factors if f.shape is not Shape.RECIPROCAL)
        divisions = (str(f).removeprefix("1") for f in self.factors if f.shape is Shape.RECIPROCAL)
        return (numerator or "1") + "".join(divisions)


def collect_variables(terms: Iterable[Term]) -> set[Variable]:
    return set().union(*[term.variables for term in terms])


def collect_distinct_factors(terms: Iterable[Term]) -> list[Factor]:
    """Return the distinct base factors of one equation's `terms`, in factor table order.

    Offset-only factors come first, as `Program` requires.
    """
    factors = {factor: None for term in terms for factor in term.base_factors}
    return sorted(factors, key=lambda factor: not factor.is_offset_only)
