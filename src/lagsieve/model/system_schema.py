"""The entry of the model file that holds the differential equations of a grey-box model."""

from dataclasses import replace
from typing import Annotated, Self

from msgspec import Meta, Struct

from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.model.ode_system import AddedTerm, OdeSystem, Parameter

_Count = Annotated[int, Meta(ge=1)]


class ParameterEntry(Struct, forbid_unknown_fields=True):
    """A parameter without its value, which is the coefficient in the equation of its name."""

    name: str
    initial: float
    low: float | None
    high: float | None
    identifiable: bool


class SystemEntry(Struct, forbid_unknown_fields=True):
    states: dict[str, str]
    outputs: dict[str, str]
    parameters: list[ParameterEntry]
    added_terms: list[AddedTerm]
    substeps: _Count
    horizon: _Count | None

    @classmethod
    def from_model(cls, system: OdeSystem) -> Self:
        return cls(
            dict(system.states),
            dict(system.outputs),
            [
                ParameterEntry(p.name, p.initial, p.low, p.high, p.is_identifiable)
                for p in system.parameters
            ],
            list(system.added_terms),
            system.substep_count,
            system.horizon,
        )

    def attach_to_model(self, model: Model) -> Model:
        """Return `model` with this system. Raise `InputError` if they do not correspond."""
        names = [entry.name for entry in self.parameters]
        equations = model.equations[: len(names)]
        if [eq.signal for eq in equations if len(eq.terms) == 1] != names:
            raise InputError("the first equations are not those of the parameters in system")
        parameters = (
            Parameter.from_specification(p.name, (p.initial, p.low, p.high))._replace(
                value=equation.coefficients[0], is_identifiable=p.identifiable
            )
            for p, equation in zip(self.parameters, equations, strict=True)
        )
        system = OdeSystem(
            self.states,
            self.outputs,
            tuple(parameters),
            tuple(self.added_terms),
            self.substeps,
            self.horizon,
        )
        system.check_definition()
        system.check_inputs(model.inputs)
        has_signals = tuple(self.outputs) == model.outputs and [
            (signal, 1) for signal in system.state_signals
        ] == list(model.state_variables)
        if not has_signals:
            raise InputError("the states or outputs in system differ from those of the equations")
        return replace(model, system=system)
