"""Selection of a process model's structure: each channel's form, and the initial condition.

Each channel is selected in turn on the partial residual, which is the output minus the other
channels (backfitting). All channels are then estimated jointly.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from lagsieve.identify.estimation.process.channel import Channel
from lagsieve.identify.estimation.process.denoising import estimate_noise_std
from lagsieve.identify.estimation.process.estimate import (
    ProcessEstimate,
    rank_estimates,
    select_estimate,
)
from lagsieve.identify.estimation.process.problem import ProcessProblem
from lagsieve.identify.hyperparameters import HYPERPARAMETERS


def denoise_inputs(estimate: ProcessEstimate) -> ProcessProblem:
    """Return the problem of `estimate`, with each input denoised unless that fits worse."""
    for name in (channel.input for channel in estimate.channels):
        if estimate_noise_std(estimate.problem.inputs[name]):
            problem = estimate.problem.denoise_inputs([name])
            variant = ProcessEstimate(problem, problem.solve_linear(estimate.channels))
            if variant.loss < estimate.loss + HYPERPARAMETERS.max_bic_difference:
                estimate = variant
    return estimate.problem


def search_structures(
    start: ProcessEstimate, feedthrough_inputs: Collection[str], *rivals: ProcessEstimate
) -> list[ProcessEstimate]:
    """Return the best estimate near `start` or among `rivals`, and a few with a similar BIC.

    Only `feedthrough_inputs` may act on the output within the same sample.
    """
    estimates = list(_select_channels(start, feedthrough_inputs))
    if is_plant_test := _is_plant_test(start):
        estimates += _select_channels(_assume_rest(start), feedthrough_inputs)
    else:
        estimates.append(_assume_rest(estimates[0]))
    if is_plant_test and len(start.channels) > 1:
        estimates += _select_channels(start, feedthrough_inputs, is_forward=True)
    # Different starts often converge to the same estimate, which must not count twice.
    distinct: dict[tuple, ProcessEstimate] = {}
    for estimate, bic in rank_estimates([*estimates, *rivals]).items():
        if bic <= HYPERPARAMETERS.max_bic_difference:
            forms = (
                (c.input, c.free_parameters, c.is_integrating, round(c.dead_time))
                for c in estimate.channels
            )
            distinct.setdefault((estimate.problem.is_at_rest, *forms), estimate)
    return list(distinct.values())[: HYPERPARAMETERS.max_alternative_count]


def _assume_rest(estimate: ProcessEstimate) -> ProcessEstimate:
    problem = replace(estimate.problem, is_at_rest=True)
    return ProcessEstimate.from_channels(problem, estimate.channels)


def _is_plant_test(estimate: ProcessEstimate) -> bool:
    """Return whether the record has few inputs, and is short relative to the slowest response."""
    response_times = (
        math.inf
        if c.is_integrating
        else math.exp(c.log_time_constant + max(c.log_damping, 0)) + c.dead_time
        for c in estimate.channels
    )
    max_length = HYPERPARAMETERS.max_step_test_length * max(response_times, default=0)
    has_few_inputs = len(estimate.channels) <= HYPERPARAMETERS.max_step_test_input_count
    return has_few_inputs and len(estimate.problem.rows) <= max_length


def _select_channels(
    start: ProcessEstimate, feedthrough_inputs: Collection[str], is_forward: bool = False
) -> Iterator[ProcessEstimate]:
    """Yield the estimate with the best form of each channel, and those with one runner-up.

    With `is_forward`, a channel is fitted without the weaker ones, which in `start` may have
    absorbed part of its dynamics.
    """
    problem = start.problem
    contributions = problem.simulate_channels(start.solution)
    order = (-contributions.std(axis=1)).argsort(kind="stable")
    contributions *= not is_forward
    target = problem.target - contributions.sum(axis=0)
    if len(start.channels) > 1:  # the other channels are unknown in the skipped rows
        target[problem.elapsed_samples < problem.skipped_count] = np.nan
    selection: dict[str, tuple[Channel, ...]] = {}
    runners_up: list[tuple[float, str, tuple[Channel, ...]]] = []
    for index in order:
        channel, target = start.channels[index], target + contributions[index]
        variants = _fit_variants(
            replace(problem, target=target), channel, channel.input in feedthrough_inputs
        )
        (best, _), *others = rank_estimates(variants).items()
        selection[channel.input] = best.channels
        runners_up += [(bic, channel.input, variant.channels) for variant, bic in others]
        target = target - best.problem.simulate_channels(best.solution).sum(axis=0)
    runners_up.sort(key=lambda runner_up: runner_up[0])
    changes = [
        {name: channels}
        for bic, name, channels in runners_up[: HYPERPARAMETERS.max_alternative_count - 1]
        if bic <= HYPERPARAMETERS.max_bic_difference
    ]
    for change in ({}, *changes):
        channels = [c for initial in start.channels for c in (selection | change)[initial.input]]
        yield ProcessEstimate.from_channels(problem, channels)


def _fit_variants(
    problem: ProcessProblem, channel: Channel, allows_feedthrough: bool
) -> list[ProcessEstimate]:
    """Return a single-input estimate for each form of `channel`, and one without the input."""

    def fit_best(*starts: Channel) -> ProcessEstimate:
        estimates = (ProcessEstimate.from_channels(problem, [start]) for start in starts)
        return min(estimates, key=lambda estimate: estimate.loss)

    name, length = channel.input, len(problem.rows)
    log_time_constant = (
        math.log(length / 8) if channel.is_integrating else channel.log_time_constant
    )
    first_order = fit_best(Channel(name, log_time_constant, channel.dead_time))
    (lag,) = first_order.channels
    tau, dead_time = math.exp(lag.log_time_constant), lag.dead_time
    # Part of a first-order model's dead time may be a second lag, or an inverse response.
    second_tau = max(min(dead_time / 2, tau), tau / 10, 0.3)
    mean_tau = math.sqrt(tau * second_tau)
    overdamped = Channel(
        name,
        math.log(mean_tau),
        max(dead_time - second_tau, 0.0),
        math.log((tau + second_tau) / (2 * mean_tau)),
    ).release_parameters("log_damping")
    underdamped = overdamped._replace(
        log_time_constant=lag.log_time_constant, dead_time=dead_time / 2, log_damping=-0.7
    )
    second_order = fit_best(overdamped, underdamped)
    inverse_response = overdamped._replace(
        dead_time=dead_time / 3, zero_ratio=-dead_time / (3 * mean_tau)
    )
    starts = inverse_response, *second_order.channels
    variants = [first_order, second_order]
    lower, upper = problem.gain_limits.get(name, (-math.inf, math.inf))
    if problem.order:
        variants, allows_feedthrough = [variants[problem.order - 1]], False
    else:
        variants.append(fit_best(*(start.release_parameters("zero_ratio") for start in starts)))
    if (
        not problem.order
        and math.isinf(upper - lower)
        and (channel.is_integrating or tau > length / 20)
    ):
        variants.append(
            fit_best(Channel(name, math.log(1 + dead_time / 2), dead_time / 2, is_integrating=True))
        )
    for (fitted,) in [variant.channels for variant in variants if allows_feedthrough]:
        if fitted.dead_time == 0:
            variants.append(fit_best(fitted._replace(dead_time=-0.5, has_feedthrough=True)))
    # A whole dead time saves a parameter and a term.
    variants = [
        select_estimate([variant, fit_best(variant.channels[0].round_dead_time())])
        if bic <= 2 * HYPERPARAMETERS.max_bic_difference
        else variant
        for variant, bic in rank_estimates(variants).items()
    ]
    if lower <= 0 <= upper:
        variants.append(ProcessEstimate.from_channels(problem, []))
    return variants
