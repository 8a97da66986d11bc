"""The model file's schema: msgspec structs that both encode and decode a model.

The structs alone define the file's keys and their order. Compiled kernels index arrays without
bounds checks, so decoding validates every invariant that they rely on.
"""

import math
from dataclasses import astuple
from typing import Annotated, Final, Literal, Self

import numpy as np
from msgspec import Meta, Struct, field, structs

from lagsieve.data.lags import MAX_LAG
from lagsieve.data.record import Period, Variable
from lagsieve.errors import InputError
from lagsieve.model.equations import Caution, Equation, GainConstraint, Model, StatePrior
from lagsieve.model.noise import Disturbance, ErrorVarianceModel, EstimationOptions, NoiseModel
from lagsieve.model.system_schema import SystemEntry
from lagsieve.model.term import MAX_POWER, Factor, Shape, Term, collect_variables
from lagsieve.runtime.arrays import Floats

FORMAT = "lagsieve-model"
VERSION: Final = 3

_Variance = Annotated[float, Meta(ge=0)]
_Correlation = Annotated[float, Meta(gt=-1, lt=1)]
#: Bounded, so that squares and multiples of a training range do not overflow.
_RangeLimit = Annotated[float, Meta(ge=-1e120, le=1e120)]
#: Lower and upper. JSON encoding writes an infinite limit as null.
_Limits = tuple[float | None, float | None]
_Matrix = list[list[float]]


class _Entry(Struct, forbid_unknown_fields=True):
    """A JSON object in the file. Subclasses convert with `from_model` and `to_model`."""


class DisturbanceEntry(_Entry):
    pacf_lag_1: _Correlation = field(name="first")
    pacf_lag_2: _Correlation = field(name="second")
    variance_fraction: Annotated[float, Meta(ge=0, le=1)] = field(name="share")

    @classmethod
    def from_model(cls, disturbance: Disturbance) -> Self:
        return cls(disturbance.pacf_lag_1, disturbance.pacf_lag_2, disturbance.variance_fraction)

    def to_model(self) -> Disturbance:
        return Disturbance(self.pacf_lag_1, self.pacf_lag_2, self.variance_fraction)


class ErrorVarianceEntry(_Entry):
    reference_level: float = field(name="level")
    std_slope: float = field(name="slope")
    growth_rate: _Variance = field(name="growth")

    @classmethod
    def from_model(cls, variance_model: ErrorVarianceModel) -> Self:
        return cls(
            variance_model.reference_level, variance_model.std_slope, variance_model.growth_rate
        )

    def to_model(self) -> ErrorVarianceModel:
        return ErrorVarianceModel(self.reference_level, self.std_slope, self.growth_rate)


class EstimationOptionsEntry(_Entry):
    is_simulation_error: bool = field(name="run")
    is_whitened: bool = field(name="disturbance")
    has_shrinkage: bool = field(name="shrinkage")
    horizon: Annotated[int, Meta(ge=1)] = 1
    is_network: bool = field(default=False, name="network")

    @classmethod
    def from_model(cls, options: EstimationOptions) -> Self:
        return cls(*astuple(options))

    def to_model(self) -> EstimationOptions:
        return EstimationOptions(*structs.astuple(self))


class NoiseEntry(_Entry):
    ma_coefficients: tuple[float, ...] = field(name="coefficients")
    variance: _Variance
    simulation_variance: _Variance | None = field(name="run_variance")
    ar_coefficients: tuple[float, ...] = field(name="autoregression")
    variance_model: ErrorVarianceEntry = field(name="scatter")
    disturbance: DisturbanceEntry
    estimation_options: EstimationOptionsEntry = field(name="criterion")

    @classmethod
    def from_model(cls, noise: NoiseModel) -> Self:
        return cls(
            noise.ma_coefficients,
            noise.variance,
            noise.simulation_variance,
            noise.ar_coefficients,
            ErrorVarianceEntry.from_model(noise.variance_model),
            DisturbanceEntry.from_model(noise.disturbance),
            EstimationOptionsEntry.from_model(noise.estimation_options),
        )

    def to_model(self) -> NoiseModel:
        return NoiseModel(
            self.ma_coefficients,
            self.variance,
            self.simulation_variance,
            self.ar_coefficients,
            self.variance_model.to_model(),
            self.disturbance.to_model(),
            self.estimation_options.to_model(),
        )


class VariableEntry(_Entry):
    signal: str
    lag: Annotated[int, Meta(ge=0, le=MAX_LAG)]

    @classmethod
    def from_model(cls, variable: Variable) -> Self:
        return cls(variable.signal, variable.lag)

    def to_model(self) -> Variable:
        return Variable(self.signal, self.lag)


class FactorEntry(_Entry):
    variable: VariableEntry
    shape: Shape
    power: Annotated[int, Meta(ge=1, le=MAX_POWER)]
    offset: float
    scale: float
    subtrahend: VariableEntry | None = field(name="minus")
    limits: _Limits

    @classmethod
    def from_model(cls, factor: Factor) -> Self:
        return cls(
            VariableEntry.from_model(factor.variable),
            factor.shape,
            factor.power,
            factor.offset,
            factor.scale,
            None if factor.subtrahend is None else VariableEntry.from_model(factor.subtrahend),
            factor.limits,
        )

    def to_model(self) -> Factor:
        _check_condition(self.scale != 0, "a factor's scale is 0")
        return Factor(
            self.variable.to_model(),
            self.shape,
            self.power,
            self.offset,
            self.scale,
            None if self.subtrahend is None else self.subtrahend.to_model(),
            _decode_limits(self.limits),
        )


class TermEntry(_Entry):
    text: str  # for readers of the file: decoding ignores it
    coefficient: float
    is_fixed: bool = field(name="fixed")
    factors: list[FactorEntry]

    @classmethod
    def from_model(cls, term: Term, coefficient: float, is_fixed: bool) -> Self:
        factors = [FactorEntry.from_model(factor) for factor in term.factors]
        return cls(str(term), coefficient, is_fixed, factors)

    def to_model(self) -> Term:
        return Term(tuple(factor.to_model() for factor in self.factors))


class GainConstraintEntry(_Entry):
    input: str
    limits: _Limits

    @classmethod
    def from_model(cls, constraint: GainConstraint) -> Self:
        return cls(constraint.input, constraint.limits)

    def to_model(self) -> GainConstraint:
        return GainConstraint(self.input, _decode_limits(self.limits))


class EquationEntry(_Entry):
    signal: str
    terms: list[TermEntry]
    clip_limits: _Limits = field(name="clip")
    noise: NoiseEntry
    ensemble_output: str | None = field(name="stands_for")
    gain_constraints: tuple[GainConstraintEntry, ...] = field(default=(), name="gains")

    @classmethod
    def from_model(cls, equation: Equation) -> Self:
        terms = [
            TermEntry.from_model(term, coefficient, term in equation.fixed_terms)
            for term, coefficient in zip(equation.terms, equation.coefficients, strict=True)
        ]
        return cls(
            equation.signal,
            terms,
            equation.clip_limits,
            NoiseEntry.from_model(equation.noise),
            equation.ensemble_output,
            tuple(
                GainConstraintEntry.from_model(constraint)
                for constraint in equation.gain_constraints
            ),
        )

    def to_model(self) -> Equation:
        return Equation(
            self.signal,
            tuple(entry.to_model() for entry in self.terms),
            tuple(entry.coefficient for entry in self.terms),
            _decode_limits(self.clip_limits),
            frozenset(entry.to_model() for entry in self.terms if entry.is_fixed),
            self.noise.to_model(),
            self.ensemble_output,
            tuple(entry.to_model() for entry in self.gain_constraints),
        )


class StatePriorEntry(_Entry):
    variables: list[VariableEntry]
    mean: list[float]
    input_coefficients: _Matrix = field(name="slopes")
    precision: _Matrix
    warmup_sample_count: Annotated[int, Meta(ge=0, le=MAX_LAG)] = field(name="window")

    @classmethod
    def from_model(cls, prior: StatePrior) -> Self:
        return cls(
            [VariableEntry.from_model(variable) for variable in prior.variables],
            prior.mean.tolist(),
            prior.input_coefficients.tolist(),
            prior.precision.tolist(),
            prior.warmup_sample_count,
        )

    def to_model(self, input_count: int) -> StatePrior:
        size = len(self.variables)
        return StatePrior(
            tuple(variable.to_model() for variable in self.variables),
            _decode_matrix([self.mean], 1, size, "a prior's mean")[0],
            _decode_matrix(self.input_coefficients, size, input_count, "a prior's slopes"),
            _decode_matrix(self.precision, size, size, "a prior's precision"),
            self.warmup_sample_count,
        )


class CautionEntry(_Entry):
    kind: str
    signal: str
    message: str

    @classmethod
    def from_model(cls, caution: Caution) -> Self:
        return cls(caution.kind, caution.signal, caution.message)

    def to_model(self) -> Caution:
        return Caution(self.kind, self.signal, self.message)


class PeriodEntry(_Entry):
    low: _RangeLimit
    high: _RangeLimit
    command: str | None
    offset: _RangeLimit

    @classmethod
    def from_model(cls, period: Period) -> Self:
        return cls(*period)

    def to_model(self) -> Period:
        _check_condition(self.low < self.high, "a period's low is not below its high")
        return Period(self.low, self.high, self.command, self.offset)


class ModelEntry(_Entry, kw_only=True):
    """The fields are keyword-only, so that msgspec writes the header of `ModelFile` first."""

    inputs: tuple[str, ...]
    outputs: Annotated[tuple[str, ...], Meta(min_length=1)]
    sample_time: Annotated[float, Meta(gt=0)] | None
    time_unit: str | None
    equations: list[EquationEntry]
    ranges: dict[str, tuple[_RangeLimit, _RangeLimit]]
    notes: tuple[str, ...]
    cautions: list[CautionEntry]
    covariance: _Matrix | None
    priors: list[StatePriorEntry]
    alternatives: list[ModelEntry]
    weights: tuple[Annotated[float, Meta(ge=0, le=2)], ...] = ()
    periods: dict[str, PeriodEntry] = field(default_factory=dict)
    system: SystemEntry | None = None
    horizon: Annotated[int, Meta(ge=1, le=10**9)] | None = field(
        default=None, name="prediction_horizon"
    )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Encode `model`, omitting a training range or a covariance that is not finite."""
        covariance = None
        if model.covariance is not None and np.isfinite(model.covariance).all():
            covariance = model.covariance.tolist()
        return cls(
            inputs=model.inputs,
            outputs=model.outputs,
            sample_time=model.sample_time,
            time_unit=model.time_unit,
            equations=[EquationEntry.from_model(equation) for equation in model.equations],
            ranges={s: limits for s, limits in model.ranges.items() if np.isfinite(limits).all()},
            notes=model.notes,
            cautions=[CautionEntry.from_model(caution) for caution in model.cautions],
            covariance=covariance,
            priors=[StatePriorEntry.from_model(prior) for prior in model.priors],
            alternatives=[cls.from_model(alternative) for alternative in model.alternatives],
            weights=model.weights,
            periods={name: PeriodEntry.from_model(p) for name, p in model.periods.items()},
            system=SystemEntry.from_model(model.system) if model.system else None,
            horizon=model.horizon,
        )

    def to_model(self) -> Model:
        """Decode the model. Raise `InputError` if it is inconsistent."""
        size, covariance = sum(len(equation.terms) for equation in self.equations), None
        if self.covariance is not None:
            covariance = _decode_matrix(self.covariance, size, size, "the covariance")
        model = Model(
            self.inputs,
            self.outputs,
            tuple(equation.to_model() for equation in self.equations),
            {signal: _decode_limits(limits) for signal, limits in self.ranges.items()},
            covariance,
            self.sample_time,
            self.notes,
            tuple(prior.to_model(len(self.inputs)) for prior in self.priors),
            tuple(caution.to_model() for caution in self.cautions),
            tuple(alternative.to_model() for alternative in self.alternatives),
            self.time_unit,
            self.weights,
            {name: entry.to_model() for name, entry in self.periods.items()},
            horizon=self.horizon,
        )
        _check_references(model)
        return self.system.attach_to_model(model) if self.system else model


class ModelFile(ModelEntry):
    """The top-level object: a header, followed by the fields of the model."""

    format: str
    version: Literal[3]

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(FORMAT, VERSION, **structs.asdict(ModelEntry.from_model(model)))


def _check_references(model: Model) -> None:
    """Check what the types cannot express: that every signal name resolves, in evaluation order."""
    equation_signals = [equation.signal for equation in model.equations]
    for names in (model.signals, equation_signals):
        _check_condition(len(set(names)) == len(names), "a signal is defined twice")
    _check_condition(set(model.outputs) <= set(equation_signals), "an output has no equation")
    has_ranges = set(equation_signals) <= model.ranges.keys()
    _check_condition(has_ranges, "a computed signal has no training range")
    for index, equation in enumerate(model.equations):
        for signal, lag in collect_variables(equation.terms):
            _check_condition(signal in model.signals, f"a term uses the unknown signal {signal!r}")
            is_available = lag > 0 or signal not in equation_signals[index:]
            _check_condition(is_available, f"{signal!r} is read before it is computed")
        is_output = equation.ensemble_output in (None, *model.outputs)
        _check_condition(is_output, f"stands_for of {equation.signal!r} names no output")
        are_inputs = all(
            constraint.input in model.inputs for constraint in equation.gain_constraints
        )
        _check_condition(are_inputs, f"gains of {equation.signal!r} names an unknown input")
    has_weights = len(model.weights) in (0, len(model.outputs))
    _check_condition(has_weights, "weights does not have one element for each output")
    for name, period in model.periods.items():
        is_measured = name in model.inputs + model.outputs
        _check_condition(is_measured, f"periods names the unknown signal {name!r}")
        is_input = period.command in (None, *model.inputs)
        _check_condition(is_input, f"the command of {name!r} in periods names no input")
    for prior in model.priors:
        is_in_state = set(prior.variables) <= set(model.state_variables)
        _check_condition(is_in_state, "a prior has a variable that is not in the model's state")
    for alternative in model.alternatives:
        is_compatible = (alternative.inputs, alternative.outputs) == (model.inputs, model.outputs)
        _check_condition(is_compatible, "an alternative model has different inputs or outputs")


def _decode_limits(limits: _Limits) -> tuple[float, float]:
    low = -math.inf if limits[0] is None else limits[0]
    high = math.inf if limits[1] is None else limits[1]
    _check_condition(low <= high, f"the lower limit {low:g} exceeds the upper limit {high:g}")
    return low, high


def _decode_matrix(rows: _Matrix, row_count: int, column_count: int, name: str) -> Floats:
    has_shape = list(map(len, rows)) == [column_count] * row_count
    _check_condition(has_shape, f"{name} is not {row_count} x {column_count}")
    return np.array(rows, float).reshape(row_count, column_count)


def _check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
