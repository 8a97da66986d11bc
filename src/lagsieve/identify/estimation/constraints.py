"""Prior knowledge of the plant: the `gains`, `bounds` and `include` parameters of `NARX`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from lagsieve.data.lags import build_input_variables
from lagsieve.data.record import Record, Variable
from lagsieve.errors import InputError, Option
from lagsieve.identify.estimation.stepwise import remove_unused_signals
from lagsieve.identify.settings import Settings, is_auto
from lagsieve.model.domain import check_domains
from lagsieve.model.equations import Equation, GainConstraint, Model
from lagsieve.model.gain_constraints import find_gain_violations
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.term import UNLIMITED, Factor, Term, collect_variables
from lagsieve.model.term_parser import parse_terms

Interval = tuple[float, float]
#: A term is linearly dependent on others if its relative residual norm is below this.
_DEPENDENCE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Constraints:
    """The specified static gains, output bounds and required terms, each keyed by output.

    `first_lags` has the smallest lag of each input, if both `gains` and `u_lags` are specified.
    """

    gains: Mapping[str, tuple[GainConstraint, ...]]
    bounds: Mapping[str, Interval]
    include: Mapping[str, Sequence[Term]]
    first_lags: Mapping[str, int]

    def __bool__(self) -> bool:
        return bool(self.gains or self.bounds or self.include)

    @classmethod
    def from_settings(cls, settings: Settings, record: Record) -> Self:
        """Parse the constraints in `settings`.

        Raise `InputError` if they conflict with each other, the other settings or `record`.
        """
        gains, first_lags = _parse_gains(settings.gains, record), {}
        if gains and not is_auto(settings.u_lags):
            first_lags = dict(sorted(build_input_variables(record, settings.u_lags), reverse=True))
            for output, output_gains in gains.items():
                for gain in output_gains:
                    if gain.requires_input and gain.input not in first_lags:
                        raise InputError(
                            Option("gains"),
                            " and ",
                            Option("u_lags"),
                            f" contradict each other: {gain.format_description(output)}, but ",
                            Option("u_lags"),
                            f" gives {gain.input!r} no lag",
                        )
        return cls(
            gains,
            _parse_bounds(settings.bounds, record),
            _parse_include(settings, record),
            first_lags,
        )

    def add_constraints(
        self, model: Model, record: Record, default_lags: Mapping[str, int]
    ) -> Model:
        """Add the clip limits, gain constraints and required terms to `model`, without a refit.

        An unused input whose gain must be nonzero gets a term at its lag in `first_lags`, or else
        in `default_lags`.
        """
        for output in model.outputs:
            equation, gains = model.get_equation(output), self.gains.get(output, ())
            low, high = equation.clip_limits
            lower_bound, upper_bound = self.bounds.get(output, UNLIMITED)
            clip_limits = (
                min(max(low, lower_bound), upper_bound),
                max(min(high, upper_bound), lower_bound),
            )
            equation = replace(equation, clip_limits=clip_limits, gain_constraints=gains)
            required_terms = self.include.get(output, ())
            for term in required_terms:
                equation = _add_term(equation, term, record, required_terms)
            model = replace(model.replace_equation(equation), covariance=model.covariance)
            finite_gain_inputs = [gain.input for gain in gains if np.isfinite(gain.limits).all()]
            model = _remove_integrator_inputs(model, finite_gain_inputs)
            required_inputs = [gain.input for gain in gains if gain.requires_input]
            model = add_missing_inputs(
                model, output, required_inputs, {**default_lags, **self.first_lags}
            )
        return model

    def __str__(self) -> str:
        descriptions = [
            gain.format_description(output)
            for output, output_gains in self.gains.items()
            for gain in output_gains
        ]
        descriptions += [f"{y!r} stays from {a:g} to {b:g}" for y, (a, b) in self.bounds.items()]
        descriptions += [
            f"{y!r} has the term {t}" for y, terms in self.include.items() for t in terms
        ]
        return "; ".join(descriptions)


def add_missing_inputs(
    model: Model, output: str, inputs: Iterable[str], lags: Mapping[str, int]
) -> Model:
    """Add a term with coefficient 0 for each of `inputs` that `output` does not depend on.

    The lag of the term comes from `lags`, and defaults to 1.
    """
    source_signals = model.find_dependencies([output])
    new_terms = [
        Term.from_factors(Factor(Variable(name, lags.get(name, 1))))
        for name in inputs
        if name not in source_signals
    ]
    if not new_terms:
        return model
    equation = model.get_equation(output)
    extended_terms = {Term(): 0.0} | equation.to_dict() | dict.fromkeys(new_terms, 0.0)
    equation = replace(
        equation.replace_terms(extended_terms), fixed_terms=equation.fixed_terms - {Term()}
    )
    return model.replace_equation(equation)


def _remove_integrator_inputs(model: Model, inputs: Sequence[str]) -> Model:
    """Remove `inputs` from the hidden integrators, through which their gain would be infinite."""
    for equation in map(model.get_equation, model.hidden):
        if equation.fixed_terms == set(equation.terms) and equation.denominator.sum() == 0:
            remaining_terms = {
                t: c for t, c in equation.to_dict().items() if not any(map(t.uses_signal, inputs))
            }
            model = model.replace_equation(equation.replace_terms(remaining_terms))
    return remove_unused_signals(model) if inputs else model


def _add_term(
    equation: Equation, term: Term, record: Record, required_terms: Sequence[Term]
) -> Equation:
    """Add `term` to `equation` without changing its predictions.

    If `term` is linearly dependent on the existing terms, it replaces one that is not in
    `required_terms`, as u replaces (u - 5). Otherwise its coefficient is 0.
    """
    terms = equation.to_dict()
    if term in terms:
        return equation
    measured_terms = [
        t for t in terms if {signal for signal, _ in t.variables} <= set(record.signals)
    ]
    free_terms = [t for t in measured_terms if t not in equation.fixed_terms]
    rows = record.find_usable_rows(collect_variables([term, *free_terms]), [equation.signal])
    columns = compute_term_columns([term, *free_terms], record, rows)
    norms = np.linalg.norm(columns, axis=1) + 1e-300
    columns /= norms[:, None]
    projection_coefficients = np.linalg.lstsq(columns[1:].T, columns[0])[0]
    replaceable_terms = [
        t
        for t, s in zip(free_terms, projection_coefficients, strict=True)
        if abs(s) > 1e-6 and t not in required_terms
    ]
    residual_norm = np.linalg.norm(columns[0] - projection_coefficients @ columns[1:])
    if not replaceable_terms or residual_norm > _DEPENDENCE_TOLERANCE:
        return equation.replace_terms(terms | {term: 0.0})
    weights = dict(zip(free_terms, projection_coefficients * norms[0] / norms[1:], strict=True))
    replaced_term = max(replaceable_terms, key=lambda t: (t.degree, t.variables == term.variables))
    coefficient = terms[replaced_term] / weights[replaced_term]
    adjusted_terms = {
        t: c - coefficient * weights.get(t, 0.0) for t, c in terms.items() if t != replaced_term
    }
    return equation.replace_terms(adjusted_terms | {term: coefficient})


def _parse_gains(specification: Any, record: Record) -> dict[str, tuple[GainConstraint, ...]]:
    """Return the gain constraints by output. Repeated constraints on one gain are intersected."""
    limits_by_output: dict[str, dict[str, Interval]] = {}
    for key, value in _validate_mapping_items(
        "gains", specification, "{'heater': (0, None), 'outdoor': 1.0}"
    ):
        is_pair = isinstance(key, tuple) and len(key) == 2
        outputs = (
            [_validate_signal_name("gains", key[0], record.outputs, "output")]
            if is_pair
            else record.outputs
        )
        name = _validate_signal_name("gains", key[1] if is_pair else key, record.inputs, "input")
        low, high = _parse_interval(f"gains[{key!r}]", value, allow_scalar=True)
        for output in outputs:
            previous_limits = limits_by_output.setdefault(output, {}).get(name, UNLIMITED)
            limits_by_output[output][name] = limits = (
                max(low, previous_limits[0]),
                min(high, previous_limits[1]),
            )
            if limits[0] > limits[1]:
                raise InputError(
                    "gains contradict each other: "
                    f"{GainConstraint(name, previous_limits).format_description(output)}, and "
                    f"{GainConstraint(name, (low, high)).format_description(output)}"
                )
    gains_by_output = {
        y: [GainConstraint(*item) for item in limits.items()]
        for y, limits in limits_by_output.items()
    }
    gains_by_output = {
        y: [gain for gain in gains if gain.limits != UNLIMITED]
        for y, gains in gains_by_output.items()
    }
    return {output: tuple(gains) for output, gains in gains_by_output.items() if gains}


def _parse_bounds(specification: Any, record: Record) -> dict[str, Interval]:
    bounds_by_output = {}
    for key, value in _validate_mapping_items("bounds", specification, "{'flow': (0, None)}"):
        output = _validate_signal_name("bounds", key, record.outputs, "output")
        bounds_by_output[output] = low, high = _parse_interval(f"bounds[{key!r}]", value)
        minimum, maximum = record.ranges[output]
        if low == high:
            raise InputError(
                f"bounds[{key!r}] has zero width: both limits of {output!r} are {low:g}"
            )
        if maximum < low or minimum > high:
            raise InputError(
                f"bounds[{key!r}] is {value!r}, but all of {output!r} lies outside that, from "
                f"{minimum:g} to {maximum:g}"
            )
    return bounds_by_output


def _parse_include(settings: Settings, record: Record) -> dict[str, list[Term]]:
    specification: Any = () if settings.include is None else settings.include
    if not isinstance(specification, Mapping):
        specification = dict.fromkeys(record.outputs, specification)
    terms_by_output = {}
    for key, texts in specification.items():
        output = _validate_signal_name("include", key, record.outputs, "output")
        try:
            terms = parse_terms(texts, record.inputs, record.outputs)
        except InputError as error:
            raise InputError(f"include: {error}") from None
        check_domains(terms, record, record.find_usable_rows(collect_variables(terms), [output]))
        nonlinear_terms = [term for term in terms if not term.is_linear]
        if settings.is_linear and nonlinear_terms:
            raise InputError(
                Option("include"),
                " and ",
                Option("structure", "linear"),
                f" contradict each other: {nonlinear_terms[0]} is not linear",
            )
        terms_by_output[output] = terms
    return {output: terms for output, terms in terms_by_output.items() if terms}


def _validate_mapping_items(
    parameter_name: str, specification: Any, example: str
) -> Iterable[tuple[Any, Any]]:
    if specification is not None and not isinstance(specification, Mapping):
        raise InputError(
            f"{parameter_name} must be a dict such as {example}, not {specification!r}"
        )
    return (specification or {}).items()


def _validate_signal_name(parameter_name: str, key: Any, names: Sequence[str], role: str) -> str:
    if str(key) not in names:
        hint = f"the {role}s are {', '.join(map(repr, names))}" if names else "there are none"
        raise InputError(f"{parameter_name} names {key!r}, which is not an {role}: {hint}")
    return str(key)


def _parse_interval(label: str, value: Any, allow_scalar: bool = False) -> Interval:
    """Return `value` as (low, high), with infinite limits in place of None."""
    is_pair = isinstance(value, tuple | list) or np.ndim(value) == 1
    limits = list(value) if is_pair else [value] * 2 * (allow_scalar and value is not None)
    if len(limits) == 2:
        low, high = (
            default if endpoint is None else endpoint
            for endpoint, default in zip(limits, UNLIMITED, strict=True)
        )
        are_numbers = all(
            isinstance(endpoint, Real) and not isinstance(endpoint, bool)
            for endpoint in (low, high)
        )
        if are_numbers and low < math.inf and high > -math.inf:
            if low > high:
                raise InputError(f"{label} contradicts itself: {low:g} is above {high:g}")
            return float(low), float(high)
    expected_form = "a number, or " * allow_scalar + "(low, high) with None for an open end"
    raise InputError(f"{label} must be {expected_form}, not {value!r}")


def is_unchanged(constrained_model: Model, fitted_model: Model) -> bool:
    """Return whether adding the constraints changed no term or clip limit, and all gains hold."""
    new_structure, old_structure = (
        [(eq.terms, eq.clip_limits) for eq in model.equations]
        for model in (constrained_model, fitted_model)
    )
    return new_structure == old_structure and not find_gain_violations(constrained_model)


def build_infeasibility_error(constraints: Constraints) -> InputError:
    return InputError(
        f"no stable model satisfies these constraints: {constraints}. Loosen gains, bounds "
        "or include, or allow other structures and lags"
    )
