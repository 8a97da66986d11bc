"""A fitted process model: its information criterion, its equations and their covariance."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.estimation.process.channel import Channel
from lagsieve.identify.estimation.process.denoising import estimate_noise_std
from lagsieve.identify.estimation.process.problem import (
    FINITE_DIFFERENCE_STEP,
    ProcessProblem,
    Solution,
)
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.disturbance_filter import fit_disturbance
from lagsieve.model.noise import Disturbance
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import invert_gram

#: The prior precision of each channel parameter, which bounds the variance of undetermined ones.
_PRIOR_PRECISION = 0.1


@dataclass(frozen=True, eq=False)
class ProcessEstimate:
    """The maximum-likelihood `solution` of `problem`."""

    problem: ProcessProblem
    solution: Solution

    @classmethod
    def from_channels(cls, problem: ProcessProblem, channels: Sequence[Channel]) -> Self:
        """Estimate the parameters, starting from those of `channels`.

        A second pass follows if the result changes the skipped rows or the noise level by much.
        """
        problem = problem.skip_dead_time(channels)
        solution = problem.minimize_loss(channels)
        adjusted = problem.skip_dead_time(solution.channels).update_noise_fraction(solution)
        has_other_noise = not 0.1 < adjusted.noise_fraction / problem.noise_fraction < 10
        if has_other_noise or adjusted.skipped_count != problem.skipped_count:
            solution = adjusted.minimize_loss(solution.channels)
            adjusted = adjusted.update_noise_fraction(solution)
        return cls(adjusted, adjusted.solve_linear(solution.channels))

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.solution.channels

    @property
    def parameter_count(self) -> int:
        """Direct feedthrough counts as one parameter."""
        solution, problem = self.solution, self.problem
        return (
            len(solution.parameters)
            + len(solution.weights)
            + solution.states.size
            + problem.disturbance.parameter_count
            + sum(channel.has_feedthrough for channel in self.channels)
        )

    @cached_property
    def loss(self) -> float:
        """Twice the negative log-likelihood, with skipped rows predicted by persistence."""
        problem, loss = self.problem, self.solution.loss
        is_skipped = problem.elapsed_samples < problem.skipped_count
        steps = np.diff(problem.target, prepend=problem.target[0])[is_skipped]
        row_count = int(np.count_nonzero(~np.isnan(problem.target[is_skipped])))
        persistence_mse = np.nansum(steps**2) / max(int(np.count_nonzero(~np.isnan(steps))), 1)
        return loss + row_count * max(
            loss / problem.sample_count, math.log(persistence_mse + 1e-300)
        )

    @cached_property
    def errors(self) -> Floats:
        """The output error in each row of the problem, or 0 if the row does not count."""
        problem, solution = self.problem, self.solution
        output = problem.simulate_channels(solution).sum(axis=0)
        output += solution.weights[-1] * solution.columns[-1]
        return (problem.centered_target - output) * problem.observed_mask

    def fit_disturbance(self) -> Disturbance:
        problem = self.problem
        return fit_disturbance(
            self.errors * problem.sqrt_weights, problem.observed_mask, problem.elapsed_samples == 0
        )

    def refit_disturbance(self) -> Self:
        """Estimate the disturbance model from the errors, and then the channels again."""
        problem = replace(self.problem, disturbance=self.fit_disturbance())
        return self.from_channels(problem, self.channels)

    def refit(self, record: Record) -> ProcessEstimate:
        """Estimate the same structure from `record`, whose initial condition may differ."""
        problem = self.problem.replace_record(record, [channel.input for channel in self.channels])
        estimates = [
            self.from_channels(replace(problem, is_at_rest=is_at_rest), self.channels)
            for is_at_rest in {self.problem.is_at_rest, False}
        ]
        return select_estimate(estimates)

    def build_model(self, signal_names: Mapping[str, str], centers: Mapping[str, float]) -> Model:
        """Return the equations. `signal_names` has the hidden signal for each input."""
        record, solution = self.problem.record, self.solution
        equations = self._build_equations(self.channels, solution.weights, signal_names, centers)
        ranges = dict(record.ranges)
        for channel, response in zip(self.channels, solution.columns, strict=False):
            name = signal_names[channel.input]
            offset = self.problem.input_centers[channel.input] * (not channel.is_integrating)
            ranges[name] = float(response.min() + offset), float(response.max() + offset)
        return Model(record.inputs, record.outputs, tuple(equations), ranges)

    def _build_equations(
        self,
        channels: Sequence[Channel],
        weights: Floats,
        signal_names: Mapping[str, str],
        centers: Mapping[str, float],
    ) -> Iterator[Equation]:
        """Yield each channel's equation and then the output's. The terms depend only on `self`."""
        problem, gains = self.problem, weights[:-1].tolist()
        integrator_indices = [i for i, channel in enumerate(channels) if channel.is_integrating]
        has_ramp = bool(integrator_indices) and not problem.is_at_rest
        output_terms = {Term(): problem.output_center + weights[-1] * (not has_ramp)}
        for index, (channel, gain) in enumerate(zip(channels, gains, strict=True)):
            name, center = signal_names[channel.input], centers.get(channel.input, 0.0)
            input_offset = center - problem.input_centers[channel.input]
            if has_ramp and index == integrator_indices[0]:
                input_offset += weights[-1] / (gain or math.inf)
            if not channel.is_integrating:
                output_terms[Term()] += gain * input_offset
            yield _build_channel_equation(self.channels[index], channel, name, center, input_offset)
            state = Factor(Variable(name, 0), offset=center * (not channel.is_integrating))
            output_terms[Term.from_factors(state)] = gain
        yield Equation.from_terms(problem.record.outputs[0], output_terms)

    def estimate_covariance(
        self, signal_names: Mapping[str, str], centers: Mapping[str, float]
    ) -> Floats:
        """Return the covariance of the coefficients of `build_model`, by the delta method."""
        # A rounded dead time is uncertain too.
        channels = tuple(channel.release_parameters("dead_time") for channel in self.channels)
        parameters = np.array([value for channel in channels for value in channel.parameters])

        def compute_coefficients(values: Floats) -> Floats:
            remaining_values = iter(values.tolist())
            equations = self._build_equations(
                [channel.replace_parameters(remaining_values) for channel in channels],
                values[len(parameters) :],
                signal_names,
                centers,
            )
            return np.concatenate([equation.coefficients for equation in equations])

        covariance = self._estimate_parameter_covariance(self.solution._replace(channels=channels))
        values = np.append(parameters, self.solution.weights)
        steps = FINITE_DIFFERENCE_STEP * np.minimum(
            np.sqrt(covariance.diagonal()), np.abs(values) + 1
        )
        steps[: len(parameters)] = FINITE_DIFFERENCE_STEP
        changes = np.array([compute_coefficients(values + step) for step in np.diag(steps)])
        jacobian = (changes - compute_coefficients(values)) / np.where(steps, steps, 1.0)[:, None]
        return jacobian.T @ covariance @ jacobian

    def _estimate_parameter_covariance(self, solution: Solution) -> Floats:
        """Return the covariance of the channel parameters and the linear weights.

        It is a sandwich with the innovations' autocovariance under a Bartlett window (Newey and
        West, 1987). That underestimates in short records, so the white-noise variances are a floor.
        """
        problem, innovations = self.problem, solution.innovations
        derivatives = problem.compute_jacobian(solution)
        columns, _ = problem.project_transients(
            solution.channels, np.array([*derivatives, *self._generate_level_errors()])
        )
        jacobian, level_errors = np.split(columns, [len(derivatives)])
        dof = max(problem.sample_count - self.parameter_count, 1)
        variance = innovations @ innovations / dof
        gram, shape_count = jacobian @ jacobian.T, len(jacobian) - len(solution.weights)
        gram[range(shape_count), range(shape_count)] += _PRIOR_PRECISION * variance
        inverse = invert_gram(gram)
        influences, length = inverse @ jacobian[:, : len(innovations)], 2 * len(innovations)

        inflation = estimate_variance_inflation(innovations)
        bandwidth = max(2 * math.sqrt(length / 2), min(8 * inflation, length / 4))
        lags = np.minimum(np.arange(length), length - np.arange(length))
        autocovariance = np.fft.irfft(np.abs(np.fft.rfft(innovations, length)) ** 2) / dof
        spectrum = np.fft.rfft(autocovariance * np.maximum(1 - lags / bandwidth, 0)).real
        filtered = np.fft.irfft(spectrum * np.fft.rfft(influences, length))[:, : length // 2]
        covariance = filtered @ influences.T * (1 + 2 * bandwidth / length) ** 2
        if np.trace(covariance @ gram) < variance * len(gram):
            covariance = variance * inverse
        level_effects = level_errors @ jacobian.T @ inverse
        return (covariance + covariance.T) / 2 + level_effects.T @ level_effects

    def _generate_level_errors(self) -> Iterator[Floats]:
        """Yield the output change for one standard error of an input's scale and rest level."""
        problem = self.problem
        for channel, gain in zip(self.channels, self.solution.weights, strict=False):
            values = problem.inputs[channel.input]
            noise_std = estimate_noise_std(problem.record[channel.input][problem.rows])
            if channel.input in problem.denoised_inputs:
                scale_std = noise_std / (values.std() * math.sqrt(len(values)) or math.inf)
                yield gain * scale_std * problem.filter_input(channel)
            if problem.is_at_rest:
                initial_mask = np.logical_and.accumulate(np.abs(values - values[0]) <= noise_std)
                level_std = noise_std / math.sqrt(np.count_nonzero(initial_mask))
                yield problem.filter_input(channel, gain * level_std * initial_mask)


def rank_estimates(estimates: Iterable[ProcessEstimate]) -> dict[ProcessEstimate, float]:
    """Return each estimate's BIC relative to the lowest, in ascending order.

    The sample size is the effective one of the best fit's innovations.
    """
    estimates = list(estimates)
    best = min(estimates, key=lambda estimate: estimate.loss)
    inflation = estimate_variance_inflation(best.solution.innovations[best.problem.observed_mask])
    penalty = max(math.log(best.problem.sample_count / inflation), 2.0)
    values = {e: e.loss / inflation + penalty * e.parameter_count for e in estimates}
    minimum = min(values.values())
    return {e: values[e] - minimum for e in sorted(values, key=values.__getitem__)}


def select_estimate(estimates: Iterable[ProcessEstimate]) -> ProcessEstimate:
    """Return the estimate with the lowest BIC."""
    return next(iter(rank_estimates(estimates)))


def _build_channel_equation(
    structure: Channel, channel: Channel, name: str, center: float, input_offset: float
) -> Equation:
    """Return the equation with the terms of `structure` and the coefficients of `channel`.

    An integrator accumulates its input minus `center` plus `input_offset`.
    """
    rate, momentum, first_difference, second_difference, lag, _ = channel.discretize()
    lag = structure.discretize().lag
    state, delayed_input = Variable(name, 1), Variable(channel.input, lag)
    state_term = Term.from_factors(Factor(state))
    terms = {state_term: 1.0}
    if channel.is_integrating:
        terms[Term()] = rate * input_offset
        terms[Term.from_factors(Factor(delayed_input, offset=center))] = rate
    else:
        terms[Term.from_factors(Factor(delayed_input, subtrahend=state))] = rate
    is_second_order, is_fractional = structure.order == 2, structure.dead_time % 1 != 0
    for variable, coefficient, is_present in (
        (state, momentum, is_second_order),
        (delayed_input, first_difference, is_second_order or is_fractional or structure.zero_ratio),
        (Variable(channel.input, lag + 1), second_difference, is_second_order and is_fractional),
    ):
        if is_present:
            terms[Term.from_factors(Factor.from_first_difference(variable))] = coefficient
    return Equation.from_terms(name, terms, [state_term])
