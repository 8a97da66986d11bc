"""The plain-text summary of a model."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from lagsieve.data.time_units import format_duration
from lagsieve.diagnostics.assessment import Assessment, OutputAssessment
from lagsieve.formatting import (
    format_count,
    format_number,
    format_table,
    indent_lines,
    join_paragraphs,
)
from lagsieve.identify.evaluation import TRAINING_LABEL, Evaluation, build_evaluation
from lagsieve.identify.result import FitResult
from lagsieve.model.coefficient_format import format_coefficients, format_constant
from lagsieve.model.equations import Equation, Model
from lagsieve.model.linearization import Linearization
from lagsieve.model.term import UNLIMITED, Term
from lagsieve.report.dynamics import format_dynamics, format_modes
from lagsieve.report.ode_system import (
    format_parameter_rows,
    format_system_equations,
    format_system_size,
)

#: With more inputs, only those that are correlated with the residuals are listed.
_MAX_LISTED_INPUTS = 4
_MAX_LISTED_HIDDEN_SIGNALS = 8  # Maximum number of hidden signal names in the heading.
#: Width in characters above which a term is left unaligned, so that the other lines do not wrap.
_MAX_ALIGNED_TERM_WIDTH = 80
#: A noise model with more coefficients is shown by its type and orders.
_MAX_LISTED_NOISE_COEFFICIENTS = 6


def format_summary(
    model: Model, fit_result: FitResult | None, linear_model: Model | None = None
) -> str:
    """Format the summary. It omits the errors if `fit_result` is None, as for a loaded model."""
    return join_paragraphs(
        *generate_summary_blocks(build_evaluation(model, fit_result, linear_model))
    )


def generate_summary_blocks(evaluation: Evaluation) -> Iterator[list[str]]:
    """Yield the paragraphs on the model, and on its residuals and errors if it has a record."""
    yield from generate_model_blocks(evaluation)
    if (training := evaluation.training_assessment) is None:
        return
    assessments, baselines = (
        {
            label if label == TRAINING_LABEL else f"test {label}": value
            for label, value in mapping.items()
        }
        for mapping in (evaluation.assessments, evaluation.baselines)
    )
    yield [f"Fitted to {format_record_size(training)}."]
    yield format_residual_tests(training)
    yield format_error_table(assessments, evaluation.fit_result, baselines)
    yield format_error_notes(evaluation.fit_result, evaluation.linear_model)


def generate_model_blocks(evaluation: Evaluation) -> Iterator[list[str]]:
    """Yield the cautions, heading, dynamics table, equations and notes, as lists of lines."""
    model = evaluation.model
    yield [f"Caution ({caution.kind}): {caution.message}" for caution in model.cautions]
    yield [format_heading(model)]
    yield format_dynamics(evaluation)
    yield describe_networks(model)
    if model.system:
        yield indent_lines(format_system_lines(model))
        yield indent_lines(format_table(format_parameter_rows(model)))
    for equation, coefficients, annotations in generate_equation_entries(model):
        yield indent_lines([*_format_equation(equation, coefficients), *annotations])
    yield list(model.notes)


def format_system_lines(model: Model) -> list[str]:
    """Format the equations of a grey-box model, and the noise model of each output."""
    assert model.system is not None
    noise_lines = (f"{y} {_format_noise_model(model.get_equation(y))}" for y in model.outputs)
    return [*format_system_equations(model.system), *noise_lines]


def format_heading(model: Model) -> str:
    properties = [
        *(
            format_system_size(model.system)
            if model.system
            else [format_count(model.n_terms, "term")]
        ),
        f"warm-up {format_count(model.warmup, 'sample')}",
    ]
    if model.sample_time:
        properties.append(f"sample time {format_duration(model.sample_time, model.time_unit)}")
    if model.has_network:
        properties.append(format_count(len(model.hidden), "hidden signal"))
    elif model.hidden and not model.system:
        unlisted_count = len(model.hidden) - _MAX_LISTED_HIDDEN_SIGNALS
        overflow_suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
        properties.append(
            f"hidden {', '.join(model.hidden[:_MAX_LISTED_HIDDEN_SIGNALS])}{overflow_suffix}"
        )
    input_text = f"from {', '.join(model.inputs)}" if model.inputs else "as a time series"
    return f"Model of {', '.join(model.outputs)} {input_text}: {', '.join(properties)}"


def describe_networks(model: Model) -> list[str]:
    """Describe the members of `model` in place of its equations, if it has a network."""
    if not model.has_network:
        return []
    equations = [eq for eq in model.equations if eq.noise.estimation_options.is_network]
    signals = model.find_dependencies([equations[0].signal])
    state_count = sum(signal in signals for signal, _ in model.state_variables)
    unit_count = sum(bool(eq.fixed_terms) for eq in model.equations if eq.signal in signals)
    networks = format_count(len(equations) // len(model.outputs), "neural state-space network")
    others = ", and of smaller models" * (len(model.members) > len(equations))
    return [
        f"Average of {networks}, each with {state_count} states and {unit_count} tanh units"
        f"{others}. "
        "The coefficients are not interpretable, so only the model file and the exports list them."
    ]


def generate_equation_entries(
    model: Model,
) -> Iterator[tuple[Equation, list[tuple[str, float]], list[str]]]:
    """Yield each equation, its (coefficient text, standard error) pairs, and its annotations.

    The Runge-Kutta equations of a grey-box model and those of a network are omitted.
    """
    if model.system or model.has_network:
        return
    coefficients = zip(format_coefficients(model), model.std_errors.tolist(), strict=True)
    for equation in model.equations:
        annotations = [*_format_clipping(equation), *_format_argument_limits(equation)]
        if equation.signal in model.outputs:
            annotations.append(_format_noise_model(equation))
        yield equation, list(islice(coefficients, len(equation.terms))), annotations


def _format_equation(equation: Equation, coefficients: Sequence[tuple[str, float]]) -> list[str]:
    """Format one line per term, with the standard errors in an aligned column."""
    left_hand_side = f"{equation.signal}[t] ="
    if not coefficients:
        return [f"{left_hand_side} 0"]
    width = max(len(text.lstrip("-")) for text, _ in coefficients)
    rows = [(left_hand_side, "std error")]
    for term, (text, std_error) in zip(equation.terms, coefficients, strict=True):
        product = "" if term == Term() else f" * {term}"
        term_text = f"    {'-' if text[0] == '-' else '+'} {text.lstrip('-'):<{width}}{product}"
        rows.append(
            (
                term_text,
                "fixed" if term in equation.fixed_terms else format_number(std_error, ".2g"),
            )
        )
    aligned_lines = iter(
        format_table(
            [rows[0], *(row for row in rows[1:] if len(row[0]) <= _MAX_ALIGNED_TERM_WIDTH)]
        )
    )
    return [next(aligned_lines)] + [
        next(aligned_lines) if len(row[0]) <= _MAX_ALIGNED_TERM_WIDTH else "   ".join(row)
        for row in rows[1:]
    ]


def _format_clipping(equation: Equation) -> list[str]:
    return (
        []
        if equation.clip_limits == UNLIMITED
        else [f"clipped to {_format_interval(equation.clip_limits)}"]
    )


def _format_argument_limits(equation: Equation) -> list[str]:
    """Format the saturation limits on the terms' arguments, which the term names do not show."""
    terms_by_limit: dict[tuple[str, tuple[float, float]], dict[str, None]] = {}
    for term in equation.terms:
        for factor in (factor for factor in term.factors if factor.limits != UNLIMITED):
            argument = " - ".join(map(str, factor.variables))
            key = (argument if factor.subtrahend else factor.variable.signal, factor.limits)
            terms_by_limit.setdefault(key, {})[str(term)] = None
    return [
        f"{argument} is limited to {_format_interval(bounds)} in "
        f"{_format_limited_terms(equation, argument, terms)}"
        for (argument, bounds), terms in terms_by_limit.items()
    ]


def _format_limited_terms(equation: Equation, signal: str, terms: Mapping[str, None]) -> str:
    """List `terms`, or list the exceptions if they are most of the nonlinear terms of `signal`."""
    occurrences = [
        (str(term), factor.subtrahend is not None)
        for term in equation.terms
        for factor in term.factors
        if not term.is_linear and factor.variable.signal == signal
    ]
    nonlinear_terms = dict.fromkeys(
        term for term, in_difference in occurrences if not in_difference
    )
    exceptions = [term for term in nonlinear_terms if term not in terms]
    exceptions += ["differences"] * any(in_difference for _, in_difference in occurrences)
    if not terms.keys() <= nonlinear_terms.keys() or len(exceptions) >= len(terms):
        return ", ".join(terms)
    return "the nonlinear terms" + (f", except in {' and '.join(exceptions)}" if exceptions else "")


def _format_interval(bounds: tuple[float, float]) -> str:
    return "[{}, {}]".format(*map(format_constant, bounds))


def _format_noise_model(equation: Equation) -> str:
    """Format the noise model's coefficients or, if its order is high, only its type and orders."""
    noise = equation.noise
    std_text = f"where e has standard deviation {math.sqrt(noise.variance):.4g}"
    ar_order, ma_order = len(noise.ar_coefficients), len(noise.ma_coefficients)
    if ar_order + ma_order > _MAX_LISTED_NOISE_COEFFICIENTS:
        orders = {name: order for name, order in [("AR", ar_order), ("MA", ma_order)] if order}
        structure = f"{''.join(orders)}({', '.join(map(str, orders.values()))})"
        return f"noise: {structure} process driven by white noise e[t], {std_text}"
    lagged_terms = "".join(
        f" {'-' if value < 0 else '+'} {abs(value):.4g} {name}[t-{lag}]"
        for name, values in {"e": noise.ma_coefficients, "noise": noise.ar_coefficients}.items()
        for lag, value in enumerate(values, 1)
    )
    return f"noise: e[t]{lagged_terms}, {std_text}"


def format_linearization(linearization: Linearization) -> list[str]:
    """Format the equilibrium, stability, poles and static gains."""
    point = ", ".join(f"{signal} = {level:.6g}" for signal, level in linearization.point.items())
    poles = [
        f"{pole.real:.5g} +- {pole.imag:.5g}i" if pole.imag else f"{pole.real:.5g}"
        for pole in linearization.poles
        if pole.imag >= 0
    ]
    gains = [
        f"static gain from {input_name} to {output}: {format_number(gain)}"
        for output, row in linearization.static_gain.iterrows()
        for input_name, gain in row.items()
    ]
    return [
        f"Equilibrium at {point}: {'stable' if linearization.stable else 'not stable'}",
        *indent_lines(
            [f"poles: {', '.join(poles) or 'none'}", *format_modes(linearization), *gains]
        ),
    ]


def format_record_size(assessment: Assessment) -> str:
    record = assessment.record
    size = format_count(len(record), "sample")
    if len(record.experiments) > 1:
        size += f" in {len(record.experiments):,} experiments"
    missing_text = ", ".join(
        f"{count:,} of {name}" for name, count in assessment.missing_counts.items()
    )
    return f"{size} (missing: {missing_text})" if missing_text else size


def format_error_table(
    assessments: Mapping[str, Assessment],
    fit_result: FitResult | None = None,
    baselines: Mapping[str, Assessment] | None = None,
) -> list[str]:
    """Format the errors of each output on each labeled record, with those of `baselines`."""
    outputs = next(iter(assessments.values())).model.outputs
    validation_ranges = fit_result.held_out_range if fit_result else None
    header = ["samples", "free-run RMSE", "fit", "one-step RMSE"]
    if baselines:
        header.append("linear baseline RMSE")
    rows: list[list[str]] = []
    for output_index, name in enumerate(outputs):
        error_rows = [
            [label, *_format_error_cells(assessment, name)]
            + ([_format_simulation_rmse(baselines[label], name)] if baselines else [])
            for label, assessment in assessments.items()
        ]
        if validation_ranges is not None:
            error_rows.insert(
                1, ["cross-validation", "", format_error_range(validation_ranges[output_index])]
            )
        rows += [[f"Errors of {name}", *header]]
        rows += [[f"  {label}", *cells] for label, *cells in error_rows]
    return format_table(row + [""] * (len(rows[0]) - len(row)) for row in rows)


def format_error_range(bounds: Iterable[float]) -> str:
    return " to ".join(dict.fromkeys(map(format_number, bounds)))


def format_error_notes(fit_result: FitResult | None, linear_model: Model | None) -> list[str]:
    lines = []
    if fit_result and fit_result.validation_rmse is not None:
        lines.append(
            "For cross-validation, the coefficients were refitted without the first and without "
            "the last quarter of the record. Other operating conditions can give a higher error."
        )
    if linear_model:
        size = format_count(linear_model.n_terms, "term")
        lines.append(f"The last column is the free-run RMSE of the best linear model ({size}).")
    return lines


def _format_error_cells(assessment: Assessment, name: str) -> list[str]:
    simulation, prediction = assessment.outputs[name].free_run, assessment.outputs[name].one_step
    fit = format_number(simulation.fit_percent, ".2f", "%")
    return [
        f"{simulation.row_count or prediction.row_count:,}",
        _format_simulation_rmse(assessment, name),
        fit,
        format_number(prediction.rmse),
    ]


def _format_simulation_rmse(assessment: Assessment, name: str) -> str:
    if assessment.divergence:
        return f"diverged at {assessment.divergence.sample}"
    return format_number(assessment.outputs[name].free_run.rmse)


def format_residual_tests(assessment: Assessment) -> list[str]:
    lines = []
    for name, output in assessment.outputs.items():
        lines.append(f"One-step residuals of {name}: {output.residual_verdict}")
        if output.one_step.row_count:
            lines += indent_lines(_format_test_results(output))
    return lines


def _format_test_results(output: OutputAssessment) -> list[str]:
    rows: list[tuple[str, object]] = [
        ("Box-Pierce", output.box_pierce),
        ("generalized Box-Pierce", output.generalized_box_pierce),
    ]
    tests = output.input_tests
    listed_inputs = [
        name for name in tests if len(tests) <= _MAX_LISTED_INPUTS or not tests[name].uncorrelated
    ]
    rows += [(f"cross-correlation with {name}", tests[name]) for name in listed_inputs]
    if unlisted_count := len(tests) - len(listed_inputs):
        inputs = format_count(unlisted_count, "other input" if listed_inputs else "input")
        rows.append((f"cross-correlation with {inputs}", "uncorrelated"))
    return format_table(rows, left_aligned_count=2)
