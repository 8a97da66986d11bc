"""The definition of a grey-box model: differential equations as text, with named parameters."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

from lagsieve.errors import InputError
from lagsieve.model.expression import Expression, parse_expression

MAX_STATE_COUNT, MAX_PARAMETER_COUNT = 30, 100
CONSTANTS = frozendict(pi=math.pi)


class Parameter(NamedTuple):
    """A physical parameter. `initial` is the user's guess, which also sets its scale."""

    name: str
    value: float
    initial: float
    low: float = -math.inf
    high: float = math.inf
    is_identifiable: bool = True

    @classmethod
    def from_specification(cls, name: str, specification: Any) -> Self:
        """Parse an initial value, or (initial, low, high) with None for no bound."""
        is_sequence = isinstance(specification, tuple | list) and len(specification) == 3
        initial, low, high = specification if is_sequence else (specification, None, None)
        numbers = initial, -math.inf if low is None else low, math.inf if high is None else high
        if not all(isinstance(x, Real) and not isinstance(x, bool) for x in numbers):
            raise InputError(
                f"parameters[{name!r}] must be an initial value or (initial, low, high), with None "
                f"for no bound, not {specification!r}"
            )
        initial, low, high = numbers
        if not (low <= initial <= high and abs(initial) < 1e100):
            raise InputError(
                f"parameters[{name!r}]: the initial value {initial} must be finite and within the "
                f"bounds [{low}, {high}]"
            )
        return cls(name, float(initial), float(initial), float(low), float(high))

    @property
    def is_fixed(self) -> bool:
        return self.low == self.high


class AddedTerm(NamedTuple):
    """The summand `parameter` * (`text`), which a search added to the derivative of `state`."""

    state: str
    text: str
    parameter: str


@dataclass(frozen=True)
class OdeSystem:
    """dx/dt = f(x, u, p) and y = g(x, u, p), with the text of f in `states` and of g in `outputs`.

    A model integrates it by `substep_count` Runge-Kutta steps per sample. It is fitted to free-run
    simulations of whole experiments, or of `horizon` samples if that is set.
    """

    states: Mapping[str, str]
    outputs: Mapping[str, str]
    parameters: tuple[Parameter, ...]
    added_terms: tuple[AddedTerm, ...] = ()
    substep_count: int = 1
    horizon: int | None = None

    @classmethod
    def from_arguments(cls, states: Any, outputs: Any, parameters: Any) -> Self:
        """Validate the arguments of `GreyBox`, and return their system."""
        parameters = {} if parameters is None else parameters
        _check_mapping("states", states, "{'h': 'flow - k*sqrt(h)'}", 1, MAX_STATE_COUNT)
        _check_mapping("outputs", outputs, "{'level': 'h'}", 1, MAX_STATE_COUNT)
        _check_mapping("parameters", parameters, "{'k': (1.0, 0, None)}", 0, MAX_PARAMETER_COUNT)
        parsed_parameters = tuple(
            Parameter.from_specification(*item) for item in parameters.items()
        )
        system = cls(dict(states), dict(outputs), parsed_parameters)
        system.check_definition()
        return system

    def check_definition(self) -> None:
        """Raise `InputError` if an expression is invalid, or a name is ambiguous or unused."""
        used_names = {node.name for _, node in self._generate_names()}
        for state, text, name in self.added_terms:
            names = {node.name for node in parse_expression(text).find_names()}
            is_valid = state in self.states and names <= {*self.states, *self.inputs}
            if not (is_valid and name in [parameter.name for parameter in self.parameters]):
                raise InputError(f"the added term {name}*{text} of {state!r} has an unknown name")
            used_names.add(name)
        for parameter in self.parameters:
            if parameter.name in self.states or parameter.name in self.outputs:
                raise InputError(f"parameters: {parameter.name!r} also names a state or an output")
            if parameter.name not in used_names:
                raise InputError(f"parameters: {parameter.name!r} appears in no equation")
        for location, node in self._generate_input_names():
            if node.name in self.outputs:
                raise InputError(
                    f"{location}: at position {node.position}, {node.name!r} is an output, but "
                    "an equation can use only states, parameters and inputs"
                )

    def check_inputs(self, available_inputs: Collection[str]) -> None:
        """Raise `InputError` with the position of a name that is not in `available_inputs`."""
        for location, node in self._generate_input_names():
            if node.name not in available_inputs:
                columns = ", ".join(map(repr, list(available_inputs)[:20])) or "none"
                raise InputError(
                    f"{location}: at position {node.position}, the name {node.name!r} is unknown: "
                    f"it is not a state with an equation, a parameter or an input ({columns})"
                )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names that are neither states nor parameters, in order of first appearance."""
        return tuple(dict.fromkeys(node.name for _, node in self._generate_input_names()))

    @property
    def state_signals(self) -> list[str]:
        """The hidden signal of each state. Its value at sample t - 1 is the state at time t."""
        return [f"{name} (state)" if name in self.outputs else name for name in self.states]

    @property
    def derivatives(self) -> dict[str, str]:
        """The text of each state's derivative, including the added terms."""
        return {state: " + ".join(self.get_summands(state)) for state in self.states}

    @property
    def free_parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.is_fixed]

    def replace_free_values(self, values: Iterable[float]) -> Self:
        iterator = iter(values)
        parameters = (
            p if p.is_fixed else p._replace(value=float(next(iterator))) for p in self.parameters
        )
        return replace(self, parameters=tuple(parameters))

    def add_term(self, state: str, text: str) -> Self:
        """Return a copy with `text` in the derivative of `state`, times a new parameter of 0."""
        used_names = {*self.states, *self.outputs, *self.inputs, *(p.name for p in self.parameters)}
        name = next(f"c{k}" for k in range(1, len(used_names) + 2) if f"c{k}" not in used_names)
        return replace(
            self,
            parameters=(*self.parameters, Parameter(name, 0.0, 0.0)),
            added_terms=(*self.added_terms, AddedTerm(state, text, name)),
        )

    def remove_term(self, term: AddedTerm) -> Self:
        return replace(
            self,
            parameters=tuple(p for p in self.parameters if p.name != term.parameter),
            added_terms=tuple(other for other in self.added_terms if other != term),
        )

    def get_summands(self, state: str) -> list[str]:
        """Return the texts whose sum is the derivative of `state`: the user's, then the added."""
        return [self.states[state]] + [
            term.parameter if term.text == "1" else f"{term.parameter}*{term.text}"
            for term in self.added_terms
            if term.state == state
        ]

    def _generate_names(self) -> Iterator[tuple[str, Expression]]:
        """Yield each name node of the user's expressions, with the location of its expression."""
        for argument, texts in (("states", self.states), ("outputs", self.outputs)):
            for name, text in texts.items():
                location = f"{argument}[{name!r}]"
                if not (isinstance(text, str) and text.strip()):
                    raise InputError(f"{location} has no equation: expected text, not {text!r}")
                try:
                    expression = parse_expression(text)
                except InputError as error:
                    raise error.add_context(f"{location}: ") from None
                yield from ((location, node) for node in expression.find_names())

    def _generate_input_names(self) -> Iterator[tuple[str, Expression]]:
        known_names = {*self.states, *CONSTANTS, *(p.name for p in self.parameters)}
        return (pair for pair in self._generate_names() if pair[1].name not in known_names)


def _check_mapping(argument: str, value: Any, example: str, min_size: int, max_size: int) -> None:
    is_mapping = isinstance(value, Mapping) and len(value) >= min_size
    if not (is_mapping and all(isinstance(name, str) and name for name in value)):
        raise InputError(f"{argument} must be a dict such as {example}, not {value!r}")
    if len(value) > max_size:
        raise InputError(f"{argument} has {len(value):,} entries, and the limit is {max_size}")
