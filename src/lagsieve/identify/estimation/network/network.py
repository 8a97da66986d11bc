"""`Network`: the dense form of a neural state-space model, and its conversion to equations."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import Self

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.errors import InputError
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Floats

#: The nominal range of a state or of a unit's argument, which have about unit variance.
_HIDDEN_RANGE = (-2.0, 2.0)


@dataclass(frozen=True, eq=False)
class Network:
    """A state-space model with one layer of tanh units.

    With the features z[t] = (x[t-1], `inputs`, 1, h[t]), the rows of `weights` @ z[t] are
    the arguments v[t] of the units h[t] = tanh(v[t]), the states x[t], and the outputs. A weight
    that is zero is structural: it has no term, and training does not change it.
    """

    inputs: tuple[Factor, ...]
    state_count: int
    unit_count: int
    weights: Floats

    @property
    def state_rows(self) -> slice:
        return slice(self.unit_count, self.unit_count + self.state_count)

    @property
    def output_rows(self) -> slice:
        return slice(self.state_rows.stop, None)

    @property
    def constant_column(self) -> int:
        return self.state_count + len(self.inputs)

    def build_model(self, record: Record) -> Model:
        """Return the equations of this network for the signals of `record`."""
        arguments, units, states = (
            _build_names(prefix, name_count, record)
            for prefix, name_count in zip(
                "vhx", (self.unit_count, self.unit_count, self.state_count), strict=True
            )
        )
        features = _build_feature_terms(states, self.inputs, units)
        equations = [
            Equation.from_terms(signal, {t: w for t, w in zip(features, row, strict=True) if w})
            for signal, row in zip(
                (*arguments, *states, *record.outputs), self.weights.tolist(), strict=True
            )
        ]
        # A unit has its own equation, so that its tanh is evaluated once in each step.
        activations = (Term.from_factors(Factor(Variable(v, 0), Shape.TANH)) for v in arguments)
        equations[self.unit_count : self.unit_count] = (
            Equation.from_terms(unit, {term: 1.0}, [term])
            for unit, term in zip(units, activations, strict=True)
        )
        ranges = record.ranges | dict.fromkeys((*arguments, *units, *states), _HIDDEN_RANGE)
        return Model(record.inputs, record.outputs, tuple(equations), ranges)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return the network of `model`, which `build_model` built, up to signal names."""
        states = [signal for signal, _ in model.state_variables]
        units = [equation.signal for equation in model.equations if equation.fixed_terms]
        equations = [equation for equation in model.equations if not equation.fixed_terms]
        factors = (factor for factors in model.structure.factors for factor in factors)
        inputs = tuple(dict.fromkeys(f for f in factors if f.variable.signal in model.inputs))
        features = _build_feature_terms(states, inputs, units)
        has_network_shape = len(equations) == len(units) + len(states) + len(model.outputs)
        terms = {term for equation in equations for term in equation.terms}
        if not (has_network_shape and states and units and terms.issubset(features)):
            raise InputError("the equations marked as a network were edited: fit a new model")
        weights = [[row.get(t, 0.0) for t in features] for row in map(Equation.to_dict, equations)]
        return cls(inputs, len(states), len(units), np.array(weights))


def _build_names(prefix: str, name_count: int, record: Record) -> list[str]:
    """Return numbered names that differ from the signals of `record`, even ignoring case."""
    measured_names = {signal.lower() for signal in record.signals}
    names = (f"{prefix}{number}" for number in count(1))
    return list(islice((name for name in names if name not in measured_names), name_count))


def _build_feature_terms(
    states: Iterable[str], inputs: Iterable[Factor], units: Iterable[str]
) -> list[Term]:
    return [
        *(Term.from_factors(Factor(Variable(state, 1))) for state in states),
        *map(Term.from_factors, inputs),
        Term(),
        *(Term.from_factors(Factor(Variable(unit, 0))) for unit in units),
    ]
