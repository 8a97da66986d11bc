"""The `Equation` and `Model` types. A model is an ordered list of difference equations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from lagsieve.data.record import Period, Record, Variable
from lagsieve.model.noise import NoiseModel
from lagsieve.model.ode_system import OdeSystem
from lagsieve.model.term import UNLIMITED, Factor, Term, collect_distinct_factors, collect_variables
from lagsieve.runtime.arrays import Floats

#: With a state prior, this many samples initialize a simulation for any state dimension.
_PRIOR_WARMUP_SAMPLE_COUNT = 10
#: Entries in each cache keyed by structure. A search revisits only recent structures.
STRUCTURE_CACHE_SIZE = 64
#: An equation's `signal`, `terms`, `fixed_terms` and `ensemble_output`.
EquationStructure = tuple[str, tuple[Term, ...], frozenset[Term], str | None]


class GainConstraint(NamedTuple):
    """User-specified (lower, upper) `limits` on the static gain from `input`."""

    input: str
    limits: tuple[float, float]

    @property
    def requires_input(self) -> bool:
        """Whether `limits` exclude 0, so that a model without the input violates them."""
        return not self.limits[0] <= 0 <= self.limits[1]

    def format_description(self, output: str) -> str:
        low, high = self.limits
        limits_text = f"{low:g}" if low == high else f"from {low:g} to {high:g}"
        if np.isinf(self.limits).any():
            limits_text = f"at least {low:g}" if high == np.inf else f"at most {high:g}"
        return f"the gain of {self.input!r} on {output!r} is {limits_text}"


@dataclass(frozen=True)
class Equation:
    """The difference equation signal[t] = sum(coefficient * term), clipped to `clip_limits`.

    The coefficients of `fixed_terms` are structural and never estimated, such as the 1 of an
    integrator or the scale of a hidden signal. In an ensemble, `ensemble_output` names the output
    that this hidden signal predicts for one member. Every fit keeps the static gains of `signal`
    within `gain_constraints`.
    """

    signal: str
    terms: tuple[Term, ...]
    coefficients: tuple[float, ...]
    clip_limits: tuple[float, float] = UNLIMITED
    fixed_terms: frozenset[Term] = frozenset()
    noise: NoiseModel = field(default_factory=NoiseModel)
    ensemble_output: str | None = None
    gain_constraints: tuple[GainConstraint, ...] = ()

    def to_dict(self) -> dict[Term, float]:
        return dict(zip(self.terms, self.coefficients, strict=True))

    @classmethod
    def from_terms(
        cls, signal: str, terms: Mapping[Term, float], fixed_terms: Iterable[Term] = ()
    ) -> Self:
        return cls(
            signal,
            tuple(terms),
            tuple(map(float, terms.values())),
            fixed_terms=frozenset(fixed_terms),
        )

    def compute_lag_coefficients(self, signal: str) -> Floats:
        """Return the coefficients of `signal` in the linear terms, indexed by lag from 0."""
        lag_coefficients = np.zeros(
            1 + max((k for s, k in collect_variables(self.terms) if s == signal), default=0)
        )
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            for factor in term.factors if term.is_linear else ():
                for (name, lag), sign in zip(factor.variables, (1, -1), strict=False):
                    if name == signal:
                        lag_coefficients[lag] += sign * coefficient / factor.scale
        return lag_coefficients

    @property
    def denominator(self) -> Floats:
        """The autoregressive polynomial 1 - a1 q^-1 - a2 q^-2 - ... of the linear terms."""
        return np.append(1.0, -self.compute_lag_coefficients(self.signal)[1:])

    def rename_signals(self, new_names: Mapping[str, str]) -> Self:
        """Return a copy in which each signal in `new_names` is renamed."""
        terms = {term: term.rename_signals(new_names) for term in self.terms}
        return replace(
            self,
            signal=new_names.get(self.signal, self.signal),
            terms=tuple(terms.values()),
            fixed_terms=frozenset(terms[term] for term in self.fixed_terms),
        )

    def replace_terms(self, coefficients: Mapping[Term, float]) -> Self:
        return replace(
            self,
            terms=tuple(coefficients),
            coefficients=tuple(map(float, coefficients.values())),
            fixed_terms=self.fixed_terms.intersection(coefficients),
        )


@dataclass(frozen=True, eq=False)
class StatePrior:
    """A Gaussian prior on some state `variables`, estimated from the training record.

    Its mean is `mean` + `input_coefficients` @ inputs, and `precision` is its inverse covariance.
    """

    variables: tuple[Variable, ...]
    mean: Floats
    input_coefficients: Floats  # variables x inputs
    precision: Floats
    warmup_sample_count: int = 0  # a slow state is not observable from a few samples

    def rename_signals(self, new_names: Mapping[str, str]) -> Self:
        variables = (Variable(new_names.get(signal, signal), lag) for signal, lag in self.variables)
        return replace(self, variables=tuple(variables))


#: The kind of a caution whose signal is an input with a gain that the record does not bound.
UNDETERMINED_GAIN = "undetermined-gain"


class Caution(NamedTuple):
    """A warning about the record or the model that limits how far the model can be trusted."""

    kind: str
    signal: str
    message: str


@dataclass(frozen=True, eq=False)
class Model:
    """An ordered list of difference equations over named signals.

    Equations are evaluated in order in each time step, so an equation may use an earlier equation's
    signal at lag 0. A signal that has an equation but is not an output is hidden.

    `ranges` holds each signal's training range. `covariance` covers all coefficients, in equation
    order. `notes` are sentences that describe the fit. `priors` regularize the estimate of a hidden
    initial state. `alternatives` are a few other models that fit the record about equally well.
    The equations describe the unwrapped values of the signals in `periods`.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    equations: tuple[Equation, ...]
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    covariance: Floats | None = None
    sample_time: float | None = None
    notes: tuple[str, ...] = ()
    priors: tuple[StatePrior, ...] = ()
    cautions: tuple[Caution, ...] = ()
    alternatives: tuple[Model, ...] = ()
    time_unit: str | None = None  # the unit of `sample_time`
    weights: tuple[float, ...] = ()  # by output, among the alternatives; empty if all are equal
    periods: Mapping[str, Period] = field(default_factory=dict)
    system: OdeSystem | None = None  # the differential equations that `equations` integrate
    horizon: int | None = None  # the prediction horizon that the model was selected for

    @cached_property
    def structure(self) -> ModelStructure:
        equation_structures = [
            (eq.signal, eq.terms, eq.fixed_terms, eq.ensemble_output) for eq in self.equations
        ]
        return get_model_structure(self.inputs, self.outputs, tuple(equation_structures))

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.structure.hidden

    @property
    def output_by_signal(self) -> Mapping[str, str]:
        """The measured output that each scored signal of a simulation is compared with."""
        return self.structure.output_by_signal

    @property
    def signals(self) -> tuple[str, ...]:
        """The inputs and outputs in the row order of a record, then the hidden signals."""
        return self.structure.signals

    @property
    def variables(self) -> set[Variable]:
        return self.structure.variables

    @property
    def used_inputs(self) -> list[str]:
        return self.structure.used_inputs

    @property
    def max_lag(self) -> int:
        return self.structure.max_lag

    @property
    def state_variables(self) -> tuple[Variable, ...]:
        """The lagged outputs and hidden signals that initialize a free-run simulation."""
        return self.structure.state_variables

    @property
    def dead_time(self) -> int:
        """The number of samples by which `max_lag` exceeds the largest lag in the state."""
        return self.max_lag - max((lag for _, lag in self.state_variables), default=0)

    @property
    def warmup(self) -> int:
        """The number of measured output samples that initialize a free-run simulation.

        A hidden state is estimated from these samples.
        """
        if not self.hidden:
            return self.max_lag
        # Samples within a long dead time carry no information about the state.
        uninformative_count = self.dead_time if self.dead_time > len(self.state_variables) else 0
        required_count = (
            min(len(self.state_variables), _PRIOR_WARMUP_SAMPLE_COUNT)
            if self.priors
            else len(self.state_variables)
        )
        return max(
            self.max_lag,
            uninformative_count + required_count,
            *(prior.warmup_sample_count for prior in self.priors),
        )

    @property
    def is_linear(self) -> bool:
        equations = self.equations
        return all(
            eq.clip_limits == UNLIMITED and all(t.is_linear for t in eq.terms) for eq in equations
        )

    @property
    def has_network(self) -> bool:
        """Whether the model is a neural state-space network, or has one as a member."""
        return any(eq.noise.estimation_options.is_network for eq in self.equations)

    @property
    def members(self) -> dict[str, str]:
        """The output that each member signal of a model average predicts."""
        return {signal: y for signal, y in self.output_by_signal.items() if signal != y}

    @property
    def plausible_alternatives(self) -> list[Model]:
        """The alternatives that have weight. One without any only bounds unused inputs' gains."""
        return [model for model in self.alternatives if any(model.weights or [1])]

    @property
    def has_gain_constraints(self) -> bool:
        """Whether any equation has a user-specified gain constraint."""
        return any(equation.gain_constraints for equation in self.equations)

    @property
    def n_terms(self) -> int:
        return sum(len(equation.terms) for equation in self.equations)

    @property
    def coefficients(self) -> Floats:
        return np.array([c for equation in self.equations for c in equation.coefficients], float)

    @property
    def std_errors(self) -> Floats:
        """The standard error of each coefficient, or NaN if it is fixed or not identifiable."""
        if self.covariance is None:
            return np.full(self.n_terms, np.nan)
        variances = np.diag(self.covariance)
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    def get_range_center(self, signal: str) -> float:
        """Return the midpoint of the training range of `signal`."""
        return sum(self.ranges.get(signal, (0.0, 0.0))) / 2

    def get_range_width(self, signal: str) -> float:
        """Return the width of the training range of `signal`, or a positive substitute for 0."""
        low, high = self.ranges.get(signal, (0.0, 0.0))
        return high - low or abs(high) or 1.0

    def get_equation(self, signal: str) -> Equation:
        return next(equation for equation in self.equations if equation.signal == signal)

    def copy_sample_time(self, record: Record) -> Self:
        """Return a copy with the sample time and time unit of `record`, which searches ignore."""
        return replace(self, sample_time=record.sample_time, time_unit=record.time_unit)

    def copy_periods(self, record: Record) -> Self:
        """Return a copy with the periods of `record`, which searches ignore, and a note on each."""
        notes = [
            f"Period: {name} wraps to [{period.low:g}, {period.high:g}). The equations describe "
            "the unwrapped signal."
            for name, period in record.periods.items()
        ]
        new_notes = (note for note in notes if note not in self.notes)
        return replace(self, periods=record.periods, notes=(*self.notes, *new_notes))

    def find_dependencies(self, signals: Iterable[str]) -> set[str]:
        """Return `signals` and every signal that they depend on, directly or indirectly."""
        dependencies, dependency_count = set(signals), 0
        while dependency_count < (dependency_count := len(dependencies)):
            terms = [
                term for eq in self.equations if eq.signal in dependencies for term in eq.terms
            ]
            dependencies.update(dict(collect_variables(terms)))
        return dependencies

    @cached_property
    def coupled_groups(self) -> list[tuple[Equation, ...]]:
        """The groups of equations that share only inputs, without those that combine members."""
        groups: list[set[str]] = []
        fitted_signals = self.find_dependencies(self.output_by_signal)
        for equation in self.equations:
            if equation.signal in fitted_signals:
                signals = {equation.signal, *dict(collect_variables(equation.terms))}
                signals -= set(self.inputs)
                overlapping_groups = [group for group in groups if group & signals]
                groups = [group for group in groups if not group & signals]
                groups.append(signals.union(*overlapping_groups))
        return [tuple(eq for eq in self.equations if eq.signal in group) for group in groups]

    def replace_coefficients(self, coefficients: Floats) -> Self:
        values = iter(coefficients.tolist())
        equations = (eq.replace_terms({t: next(values) for t in eq.terms}) for eq in self.equations)
        return replace(self, equations=tuple(equations))

    def replace_equation(self, equation: Equation) -> Self:
        """Return a copy with `equation` as the equation of its signal, and no covariance."""
        equations = tuple(equation if eq.signal == equation.signal else eq for eq in self.equations)
        return replace(self, equations=equations, covariance=None)


class ModelStructure:
    """The properties of a `Model` that do not depend on its coefficients. See `Model` for each.

    Construct it with `get_model_structure`, because other caches are keyed by object identity.
    """

    def __init__(
        self,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        equation_structures: tuple[EquationStructure, ...],
    ) -> None:
        self.computed_signals: tuple[str, ...] = tuple(
            [equation_structure[0] for equation_structure in equation_structures]
        )
        self.terms = [equation_structure[1] for equation_structure in equation_structures]
        self.fixed_terms = [equation_structure[2] for equation_structure in equation_structures]
        self.equation_variables = list(map(collect_variables, self.terms))
        self.variables: set[Variable] = set().union(*self.equation_variables)
        self.hidden = tuple([signal for signal in self.computed_signals if signal not in outputs])
        self.signals = inputs + outputs + self.hidden
        members = {signal: output for signal, _, _, output in equation_structures if output}
        self.output_by_signal = {
            name: name for name in outputs if name not in members.values()
        } | members
        # sorting puts each signal's largest lag last
        max_lags = dict(sorted(self.variables))
        self.used_inputs = [signal for signal in inputs if signal in max_lags]
        self.max_lag = max(max_lags.values(), default=0)
        self.state_variables = tuple(
            Variable(signal, lag)
            for signal in outputs + self.hidden
            for lag in range(1, max_lags.get(signal, 0) + 1)
        )

    @cached_property
    def factors(self) -> list[list[Factor]]:
        """The distinct base factors of each equation."""
        return list(map(collect_distinct_factors, self.terms))


get_model_structure = lru_cache(STRUCTURE_CACHE_SIZE)(ModelStructure)
