"""Compilation of an `OdeSystem` to a model, by the classical fourth-order Runge-Kutta method.

Each parameter, each Runge-Kutta stage of a state, and each compound argument of a function becomes
a hidden signal. The equations are in this order: the parameters, which have the only free
coefficients; the signals that depend on parameters alone; the outputs; and the integration over one
sample, with the inputs held constant.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from lagsieve.data.record import Variable
from lagsieve.errors import InputError
from lagsieve.model.equations import Equation, Model
from lagsieve.model.expression import Expression, parse_expression
from lagsieve.model.ode_system import CONSTANTS, OdeSystem
from lagsieve.model.term import MAX_POWER, UNLIMITED, Factor, Shape, Term

#: A sum of terms, by their coefficients.
_Sum = dict[Term, float]
_Scope = Mapping[str, _Sum]

_ONE = Term()
_MAX_LABEL_LENGTH = 40
#: The base of a real power is clipped to this value, since the power is exp(exponent * log(base)).
_MIN_BASE = 1e-30
#: A root treats a negative state as 0, because a Runge-Kutta stage of a tank that runs empty
#: overshoots. Beyond this fraction of the training range, the argument is a domain error.
_OVERSHOOT_FRACTION = 0.1


def compile_system(
    system: OdeSystem,
    inputs: tuple[str, ...],
    sample_time: float,
    ranges: Mapping[str, tuple[float, float]] = frozendict(),
) -> Model:
    """Return the model that advances `system` by `sample_time` per sample.

    The domain of a root of a state is checked only if `ranges` has the hidden signals.
    """
    compiler = _Compiler(system, inputs)
    states = [_read_signal(signal, 1) for signal in system.state_signals]
    scope = compiler.build_scope(states)
    for name, text in system.outputs.items():
        compiler.add_equation(name, compiler.expand(parse_expression(text), scope))
    for remaining_count in reversed(range(system.substep_count)):
        sums = compiler.integrate_step(states, sample_time / system.substep_count)
        if remaining_count:
            states = compiler.store_states(sums)
    for signal, total in zip(system.state_signals, sums, strict=True):
        compiler.add_equation(signal, total)
    model = Model(inputs, tuple(system.outputs), (), ranges, system=system)
    *equations, last_equation = *compiler.constants.values(), *compiler.equations
    checks = {
        _build_domain_check(factor, model): 0.0
        for factor in compiler.clipped_factors
        if factor.variable.signal in ranges
    }
    last_equation = _build_fixed_equation(last_equation.signal, checks | last_equation.to_dict())
    return replace(model, equations=(*equations, last_equation))


def _build_domain_check(factor: Factor, model: Model) -> Term:
    """Return a term that is undefined if `factor` is negative by more than an overshoot."""
    margin = float(f"{_OVERSHOOT_FRACTION * model.get_range_width(factor.variable.signal):.1g}")
    offset = factor.offset - math.copysign(margin, factor.scale)
    return Term((factor._replace(shape=Shape.SQRT, offset=offset),))


class _Compiler:
    """Expands expressions to sums of terms, and collects the equations that those terms read."""

    def __init__(self, system: OdeSystem, inputs: tuple[str, ...]) -> None:
        self.system, self.inputs = system, inputs
        self.constants = {
            p.name: Equation.from_terms(p.name, {_ONE: p.value}, [_ONE] * p.is_fixed)
            for p in system.parameters
        }
        self.equations: list[Equation] = []
        self.clipped_factors: dict[Factor, None] = {}  # those of the first stage
        self._is_first_stage = True
        self._signal_by_sum: dict[frozenset, str] = {}
        self._reserved_names = {*inputs, *system.outputs, *system.state_signals, *self.constants}

    def build_scope(self, states: list[_Sum]) -> _Scope:
        scope = {name: {_ONE: value} for name, value in CONSTANTS.items()}
        scope |= {name: _read_signal(name) for name in self.inputs}
        scope |= {p.name: _read_signal(p.name) for p in self.system.parameters}
        return scope | dict(zip(self.system.states, states, strict=True))

    def integrate_step(self, x1: list[_Sum], step: float) -> list[_Sum]:
        """Add the stages of one step from the states `x1`, and return the states after it."""
        stages = [x1]
        for fraction in (0.5, 0.5, 1.0):
            pairs = zip(x1, self._expand_derivatives(stages[-1]), strict=True)
            sums = [_combine_sums((1, x), (fraction * step, slope)) for x, slope in pairs]
            stages.append(self.store_states(sums))
        # The first three slopes are recovered from the stages, so they need no signals.
        weights = -1 / 3, 1 / 3, 2 / 3, 1 / 3, step / 6
        return [
            _combine_sums(*zip(weights, summands, strict=True))
            for summands in zip(*stages, self._expand_derivatives(stages[-1]), strict=True)
        ]

    def store_states(self, sums: list[_Sum]) -> list[_Sum]:
        pairs = zip(sums, self.system.states, strict=True)
        return [_read_signal(self._store_sum(total, name)) for total, name in pairs]

    def _expand_derivatives(self, states: list[_Sum]) -> list[_Sum]:
        scope, derivatives = self.build_scope(states), []
        for state in self.system.states:
            expressions = map(parse_expression, self.system.get_summands(state))
            derivatives.append(_combine_sums(*((1, self.expand(e, scope)) for e in expressions)))
        self._is_first_stage = False
        return derivatives

    def expand(self, node: Expression, scope: _Scope) -> _Sum:
        """Return the value of `node`, with its names resolved in `scope`."""
        operands = [self.expand(operand, scope) for operand in node.operands]
        label = node.operands[0].text if operands else node.text
        match node.kind, operands:
            case "number", _:
                return {_ONE: float(node.text)}
            case "name", _:
                return scope[node.name]
            case "negative", [a]:
                return _combine_sums((-1, a))
            case "+" | "-", [a, b]:
                return _combine_sums((1, a), (1 if node.kind == "+" else -1, b))
            case "*", [a, b]:
                return self._multiply_sums(a, b, label)
            case "/", [a, b]:
                return self._multiply_sums(a, self._invert_sum(b, node.operands[1].text), label)
            case "^", [a, b]:
                return self._raise_to_power(a, b, node)
            case "min" | "max", [a, b]:
                excess = self._apply_shape(Shape.HINGE, _combine_sums((1, a), (-1, b)), node.text)
                summands = [(1, b), (1, excess)] if node.kind == "max" else [(1, a), (-1, excess)]
                return _combine_sums(*summands)
            case "tan", [a]:
                secant = self._invert_sum(self._apply_shape(Shape.COS, a, label), f"cos({label})")
                return self._multiply_sums(self._apply_shape(Shape.SIN, a, label), secant, label)
            case "sqrt", [a]:
                return self._raise_to_power(a, {_ONE: 0.5}, node)
        return self._apply_shape(Shape(node.kind), operands[0], label)

    def _multiply_sums(self, a: _Sum, b: _Sum, label: str) -> _Sum:
        if min(len(a), len(b)) > 1 or _get_degree(a) + _get_degree(b) > MAX_POWER:
            a, b = (self._apply_shape(Shape.LINEAR, operand, label) for operand in (a, b))
        return {
            Term.from_factors(*left.factors, *right.factors): a[left] * b[right]
            for left in a
            for right in b
        }

    def _invert_sum(self, a: _Sum, label: str) -> _Sum:
        if a.keys() == {_ONE} and a[_ONE]:
            return {_ONE: 1 / a[_ONE]}
        return self._apply_shape(Shape.RECIPROCAL, a, label)

    def _raise_to_power(self, base: _Sum, exponent: _Sum, node: Expression) -> _Sum:
        factor = self._convert_to_factor(base, node.operands[0].text)
        value = exponent.get(_ONE, 0.0) if exponent.keys() <= {_ONE} else math.nan
        if value.is_integer() and abs(value) <= MAX_POWER:
            shape = Shape.LINEAR if value > 0 else Shape.RECIPROCAL
            factors = (factor._replace(shape=shape, power=int(abs(value))),) if value else ()
            return {Term(factors): 1.0}
        is_root = (2 * value).is_integer() and 0 < 2 * value <= MAX_POWER
        signal = factor.variable.signal
        if signal not in self.constants and signal not in self.inputs:
            if self._is_first_stage:
                self.clipped_factors[factor] = None
            limit = factor.offset + (0 if is_root else _MIN_BASE * factor.scale)
            limits = (limit, math.inf) if factor.scale > 0 else (-math.inf, limit)
            factor = factor._replace(limits=limits)
        if is_root:
            return {Term((factor._replace(shape=Shape.SQRT, power=int(2 * value)),)): 1.0}
        if factor.limits != UNLIMITED and factor.offset:  # the offset would absorb `_MIN_BASE`
            unlimited_factor = factor._replace(limits=UNLIMITED)
            signal = self._store_sum({Term((unlimited_factor,)): 1.0}, node.operands[0].text)
            factor = Factor(Variable(signal, 0), limits=(_MIN_BASE, math.inf))
        logarithm = {Term((factor._replace(shape=Shape.LOG),)): 1.0}
        product = self._multiply_sums(exponent, logarithm, node.text)
        return self._apply_shape(Shape.EXP, product, f"log({node.text})")

    def _apply_shape(self, shape: Shape, argument: _Sum, label: str) -> _Sum:
        return {Term((self._convert_to_factor(argument, label)._replace(shape=shape),)): 1.0}

    def _convert_to_factor(self, total: _Sum, label: str) -> Factor:
        """Return a linear factor equal to `total`, which is stored unless it is affine."""
        match [(term.factors, weight) for term, weight in total.items() if term.factors]:
            case [((factor,), weight)] if factor == Factor(factor.variable) and weight:
                offset = 0.0 - total.get(_ONE, 0.0) / weight
                if math.isfinite(offset + weight + 1 / weight):
                    return factor._replace(offset=offset, scale=1 / weight)
        return Factor(Variable(self._store_sum(total, label), 0))

    def _store_sum(self, total: _Sum, label: str) -> str:
        """Return the hidden signal whose value is `total`, adding its equation if it is new."""
        if (key := frozenset(total.items())) not in self._signal_by_sum:
            name = f"{label[:_MAX_LABEL_LENGTH]} #{len(self._signal_by_sum) + 1}"
            while name in self._reserved_names:
                name += "'"
            self._signal_by_sum[key] = name
            if all(term.signals <= self.constants.keys() for term in total):
                self.constants[name] = _build_fixed_equation(name, total)
            else:
                self.add_equation(name, total)
        return self._signal_by_sum[key]

    def add_equation(self, signal: str, total: _Sum) -> None:
        """Append an equation. Each product of constants is stored, so that stages share it."""
        summands = []
        for term, weight in total.items():
            constants = tuple(f for f in term.factors if f.variable.signal in self.constants)
            if constants and constants != (Factor(constants[0].variable),):
                label = str(Term(constants)).replace("[t]", "")
                product = Factor(Variable(self._store_sum({Term(constants): 1.0}, label), 0))
                term = Term.from_factors(product, *(f for f in term.factors if f not in constants))
            summands.append((weight, {term: 1.0}))
        self.equations.append(_build_fixed_equation(signal, _combine_sums(*summands)))


def _build_fixed_equation(signal: str, total: _Sum) -> Equation:
    if not all(map(math.isfinite, total.values())):
        raise InputError(f"a number overflows in the equation of {signal!r}")
    return Equation.from_terms(signal, total, total)


def _read_signal(signal: str, lag: int = 0) -> _Sum:
    return {Term((Factor(Variable(signal, lag)),)): 1.0}


def _combine_sums(*summands: tuple[float, _Sum]) -> _Sum:
    """Return the linear combination of the (weight, sum) pairs, without terms that cancel."""
    total: _Sum = {}
    for weight, summand in summands:
        for term, coefficient in summand.items():
            total[term] = total.get(term, 0.0) + weight * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def _get_degree(total: _Sum) -> int:
    return max((term.degree for term in total), default=0)
