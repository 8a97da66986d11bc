"""Process models (FOPDT, SOPDT): a gain, a dead time and one or two time constants per input.

    y[t] = c + K1 x1[t] + K2 x2[t] + ...

Each channel x is its input filtered with unit gain, so K is the static gain. No equation reads past
outputs, so the output may be sampled sparsely. The nonlinear variants add terms to these equations.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.identify.estimation.methods import CONTINUOUS_TIME, ProcessFit
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    fit_box_jenkins,
    is_stable,
    optimize_model,
    replace_disturbances,
)
from lagsieve.identify.estimation.process.channel import Channel
from lagsieve.identify.estimation.process.estimate import ProcessEstimate, select_estimate
from lagsieve.identify.estimation.process.problem import ProcessProblem
from lagsieve.identify.estimation.process.search import denoise_inputs, search_structures
from lagsieve.identify.estimation.stepwise import run_stepwise_search
from lagsieve.identify.estimation.term_proposals import NeighborhoodProposer, generate_hinges
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.descriptions import describe_modes, format_sample_duration
from lagsieve.identify.families.filter_bank import FilterBank, FirstOrderFilter
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.delays import MAX_DEAD_TIME
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.stepwise import generate_forward_steps

PROCESS = "process"
_DEAD_TIME_GRID = (0, 1, 2, 4, 7, 11, 16, 23, 32, 45, 64, 90, 128, 180, 256)
_MAX_ROUND_COUNT = 3


@dataclass(frozen=True)
class ProcessFamily:
    """Process models, fitted by output error and again with a Box-Jenkins disturbance model."""

    order: int | None = None  # if set, every channel has this many time constants and no zero
    structures = (PROCESS,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if not context.is_miso or len(FilterBank(context).rows) < 4 * len(context.inputs) + 4:
            return
        names = {name: context.build_hidden_name("x", name) for name in context.inputs}
        roles = {hidden_name: name for name, hidden_name in names.items()}

        def build_candidate(configuration_id: tuple, estimate: ProcessEstimate) -> Candidate:
            if estimate.problem.record is not context.record:
                estimate = estimate.refit(context.record)
            fit = ProcessFit.from_estimate(estimate, names, context.record_properties.centers)
            return Candidate(
                self, configuration_id, fit, PROCESS, CONTINUOUS_TIME, signal_roles=roles
            )

        complete_candidates = []
        for has_disturbance, first_order, estimates in _search_linear_models(context, self.order):
            complete_candidates.append(
                build_candidate(("first order", has_disturbance), first_order)
            )
            candidates = [
                build_candidate((rank, has_disturbance), estimate)
                for rank, estimate in enumerate(estimates)
                if estimate.channels
            ]
            yield from candidates
            if candidates and not context.is_linear and candidates[0].fit.has_finite_error:
                for name, fit in _generate_nonlinear_fits(candidates[0], context, has_disturbance):
                    if is_stable(fit):
                        yield Candidate(
                            self, (name, has_disturbance), fit, PROCESS, signal_roles=roles
                        )
        for candidate in complete_candidates:
            yield replace(candidate, has_all_inputs=candidate is complete_candidates[-1])

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        (output,), fit = model.outputs, candidate.fit
        channels = fit.estimate.channels if isinstance(fit, ProcessFit) else ()
        dead_times = {channel.input: channel.dead_time for channel in channels}
        for name in (name for name in model.hidden if name in candidate.signal_roles):
            equation, input_name = model.get_equation(name), candidate.signal_roles[name]
            gain = sum(
                eq.compute_lag_coefficients(name).sum()
                for eq in model.equations
                if eq is not equation
            )
            lags = np.flatnonzero(equation.compute_lag_coefficients(input_name))
            descriptions = [f"gain {gain:.4g}" + ("" if model.is_linear else " near mid-range")]
            descriptions += describe_modes(np.roots(equation.denominator), model)
            dead_time = dead_times.get(input_name, lags[0] - 1 if len(lags) else 0)
            if dead_time > 0:
                descriptions.append(f"dead time {format_sample_duration(dead_time, model)}")
            yield ModelNote(
                f"{input_name} to {output} (channel {name}): {', '.join(descriptions)}."
            )


def _search_linear_models(
    context: SearchContext, order: int | None
) -> Iterator[tuple[bool, ProcessEstimate, list[ProcessEstimate]]]:
    """Yield, for white and then for colored noise, the first-order estimate and the best ones."""
    filter_bank = FilterBank(context)
    filters = _build_filter_grid(filter_bank)
    columns = _build_regression_matrix(filter_bank, filters)

    def select_channels(columns: Floats) -> tuple[Channel, ...]:
        selected_filters = _select_filters(filter_bank, filters, columns)
        channels = (_convert_filter(name, f) for name, f in selected_filters.items())
        return tuple(
            c.convert_to_order(order, len(context.record)) if order else c for c in channels
        )

    # An initial transient or a slow disturbance misleads a regression that does not allow for it.
    starts = [
        select_channels(_project_columns(filter_bank, columns, has_transients=x))
        for x in (False, True)
    ]
    if not (starts := [channels for channels in dict.fromkeys(starts) if channels]):
        return
    problem = replace(
        ProcessProblem.from_record(context.short_memory_record, context.inputs),
        gain_limits=dict(context.constraints.gains.get(context.output, ())),
        order=order,
    )
    feedthrough_inputs = [name for name in context.inputs if not context.get_min_lag(name)]
    first_order = select_estimate(ProcessEstimate.from_channels(problem, c) for c in starts)
    estimates = search_structures(first_order, feedthrough_inputs)
    if (problem := replace(denoise_inputs(estimates[0]), is_at_rest=False)).denoised_inputs:
        first_order = ProcessEstimate.from_channels(problem, first_order.channels)
        estimates = search_structures(first_order, feedthrough_inputs)
    yield False, first_order, estimates

    if (disturbance := estimates[0].fit_disturbance()).variance_fraction:
        problem = replace(first_order.problem, disturbance=disturbance)
        prefiltered_columns = columns - 0.9 * np.c_[columns[:, :1], columns[:, :-1]]
        channels = select_channels(_project_columns(filter_bank, prefiltered_columns, False))
        first_order = select_estimate(
            ProcessEstimate.from_channels(problem, start).refit_disturbance()
            for start in (first_order.channels, channels)
        )
        # The misfit of a first-order model must not be part of the disturbance.
        best = select_estimate([estimates[0].refit_disturbance().refit_disturbance(), first_order])
        problem = replace(problem, disturbance=best.problem.disturbance, is_at_rest=False)
        channel_by_input = {c.input: c for c in (*first_order.channels, *best.channels)}
        start = ProcessEstimate.from_channels(problem, list(channel_by_input.values()))
        yield True, first_order, search_structures(start, feedthrough_inputs, best)


def _convert_filter(name: str, input_filter: FirstOrderFilter) -> Channel:
    """Return the channel of input `name` that is nearest to `input_filter`."""
    dead_time = max(input_filter.source.factors[0].variable.lag - 1.0, 0.0)
    if math.isinf(input_filter.time_constant):
        return Channel(name, 0.0, dead_time, is_integrating=True)
    return Channel(name, math.log(input_filter.time_constant), dead_time)


def _build_filter_grid(filter_bank: FilterBank) -> list[tuple[str, FirstOrderFilter]]:
    """Return (input name, filter) pairs on a grid of time constants and dead times.

    Dead times far shorter than the time constant are omitted, because the later fit finds them.
    """
    context, filters = filter_bank.context, []
    max_dead_time = min(np.diff(context.record.experiment_offsets).max() // 6, MAX_DEAD_TIME)
    if len(context.inputs) > 4:
        max_dead_time = min(max_dead_time, 2 * HYPERPARAMETERS.max_short_lag)
    for name in context.inputs:
        estimated_dead_time = max(context.delays.dead_times[name] - context.get_min_lag(name), 0)
        filters += [(name, input_filter) for input_filter in filter_bank.build_integrators(name)]
        filters += [
            (name, FirstOrderFilter(filter_bank.build_input_term(name, delay), time_constant))
            for time_constant in (0.3, *filter_bank.generate_time_constants(2.5))
            for delay in sorted({*_DEAD_TIME_GRID, estimated_dead_time})
            if delay in (0, estimated_dead_time)
            or time_constant / 5 < delay <= min(max_dead_time, 16 * time_constant)
        ]
    return filters


def _build_regression_matrix(
    filter_bank: FilterBank, filters: list[tuple[str, FirstOrderFilter]]
) -> Floats:
    """Return the filter outputs and then the target, as (filters + 1) x regression rows.

    Filters that differ only in dead time share one simulation.
    """
    undelayed_outputs: dict[FirstOrderFilter, Floats] = {}
    columns = []
    for _, input_filter in filters:
        delay = input_filter.source.factors[0].variable.lag
        if (undelayed_filter := input_filter.add_delay(-delay)) not in undelayed_outputs:
            undelayed_outputs[undelayed_filter] = filter_bank.simulate_filter(undelayed_filter)
        columns.append(undelayed_outputs[undelayed_filter][np.maximum(filter_bank.rows - delay, 0)])
    return np.array([*columns, filter_bank.target])


def _project_columns(filter_bank: FilterBank, columns: Floats, has_transients: bool) -> Floats:
    """Weight `columns`, and remove a constant and, if requested, decays from the first row."""
    sqrt_weights, offsets = (
        np.sqrt(filter_bank.weights),
        filter_bank.context.record.experiment_offsets,
    )
    decay_rates = np.array([0, 4, 16][: 3 if has_transients else 1]) / np.diff(offsets).max()
    basis = np.linalg.qr((np.exp(-np.outer(decay_rates, filter_bank.rows)) * sqrt_weights).T).Q
    columns = columns * sqrt_weights
    return columns - columns @ basis @ basis.T


def _select_filters(
    filter_bank: FilterBank, filters: list[tuple[str, FirstOrderFilter]], columns: Floats
) -> dict[str, FirstOrderFilter]:
    """Select one filter per input by forward selection, then reselect each twice."""
    gram, names = columns @ columns.T, np.array([name for name, _ in filters])
    # A long dead time or an integrator can correlate spuriously with the output, for a weak input.
    is_penalized = [
        np.isinf(input_filter.time_constant)
        or input_filter.source.factors[0].variable.lag > HYPERPARAMETERS.max_short_lag
        for _, input_filter in filters
    ]
    preference_weights = np.where(is_penalized, 0.8, 1.0)
    column_by_input: dict[str, int] = {}
    for name in [None] * len(filter_bank.context.inputs) + 2 * filter_bank.context.inputs:
        other_columns = {
            other_name: column
            for other_name, column in column_by_input.items()
            if other_name != name
        }
        candidate_columns = np.flatnonzero(
            ~np.isin(names, list(other_columns)) if name is None else names == name
        )
        indices = np.array([*other_columns.values(), *candidate_columns, -1])
        selection_weights = np.append(
            np.zeros(len(other_columns)), preference_weights[candidate_columns]
        )
        if step := next(
            generate_forward_steps(
                gram[np.ix_(indices, indices)], range(len(other_columns)), selection_weights
            ),
            None,
        ):
            column_by_input[str(names[indices[step[0]]])] = indices[step[0]]
    return {
        name: filters[column_by_input[name]][1]
        for name in filter_bank.context.inputs
        if name in column_by_input
    }


def _generate_nonlinear_fits(
    linear: Candidate, context: SearchContext, has_disturbance: bool
) -> Iterator[tuple[str, SimulationFit]]:
    """Yield (configuration ID, fit) for nonlinear extensions that lower the selection criterion."""
    model = linear.fit.model
    if has_disturbance:
        assert isinstance(linear.fit, ProcessFit)
        model = replace_disturbances(
            model, {context.output: linear.fit.estimate.problem.disturbance}
        )
    objective = Objective(disturbance=has_disturbance, shrinkage=True)
    fit = optimize_model(model, context.record, objective, linear.fit.initial_state, 2)
    proposer = NeighborhoodProposer(_collect_nonlinear_factors(model, context, linear.signal_roles))
    nonlinear_fit = run_stepwise_search(fit, proposer, _MAX_ROUND_COUNT, batch_size=3)
    if not nonlinear_fit.model.is_linear:
        yield "nonlinear", fit_box_jenkins(nonlinear_fit, 1) if has_disturbance else nonlinear_fit
    if not has_disturbance:
        wiener_fit = _fit_output_nonlinearity(fit, context)
        wiener_fit = run_stepwise_search(wiener_fit, proposer, 1, batch_size=3)
        if not all(term.is_linear for term in wiener_fit.model.equations[-1].terms):
            yield "output nonlinearity", wiener_fit


def _find_input_variable(equation: Equation) -> Variable | None:
    """Return the delayed input u[t-d] of a channel's equation, or None for an integrator."""
    difference_factors = (
        f for term in equation.terms if term.is_linear for f in term.factors if f.subtrahend
    )
    return next((f.variable for f in difference_factors if len(dict(f.variables)) == 2), None)


def _collect_nonlinear_factors(
    model: Model, context: SearchContext, signal_roles: Mapping[str, str]
) -> dict[str, list[Factor]]:
    """Return, by signal, the factors from which nonlinear terms may be formed.

    A channel may be nonlinear in its input, and its time constant may depend on the other inputs.
    The output may be nonlinear in all channels and inputs.
    """
    inputs = [context.build_factor(name, context.get_min_lag(name)) for name in context.inputs]
    states = [
        f for t in model.equations[-1].terms for f in t.factors if f.variable.signal in signal_roles
    ]
    variables = {context.output: states + inputs}
    for equation in model.equations[:-1]:
        input_variable = _find_input_variable(equation) or Variable(
            signal_roles[equation.signal], 0
        )
        difference_factors = [f for term in equation.terms for f in term.factors if f.subtrahend]
        other_inputs = [
            factor for factor in inputs if factor.variable.signal != input_variable.signal
        ]
        variables[equation.signal] = [
            context.build_factor(*input_variable),
            *difference_factors[:1],
            *other_inputs,
        ]
    return variables


def _fit_output_nonlinearity(fit: SimulationFit, context: SearchContext) -> SimulationFit:
    """Fit a Wiener model whose output is a piecewise-linear function of the sum of the channels."""
    model, output, name = fit.model, context.output, context.build_hidden_name("v")
    channel_sum = Factor(Variable(name, 0))
    output_hinges = generate_hinges(Factor(Variable(output, 0)), fit.simulate_signals())[::2]
    hinge_terms = {
        Term.from_factors(hinge._replace(variable=channel_sum.variable)): 0.0
        for hinge in output_hinges
    }
    equations = (
        *model.equations[:-1],
        replace(model.get_equation(output), signal=name),
        Equation.from_terms(
            output,
            {Term.from_factors(channel_sum): 1.0} | hinge_terms,
            [Term.from_factors(channel_sum)],
        ),
    )
    wiener_model = replace(
        model, equations=equations, ranges={**model.ranges, name: model.ranges[output]}
    )
    return optimize_model(
        wiener_model,
        fit.record,
        replace(fit.objective, knots=True),
        fit.initial_state,
        2 * HYPERPARAMETERS.max_iterations,
    )
