"""Prediction-error estimation of a process model, y = c + sum of K_i G_i(s) u_i + noise.

The gains, the constant and the initial transients enter linearly, and are eliminated by variable
projection (Golub and Pereyra, 1973). Levenberg-Marquardt fits the parameters of the channels.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.estimation.process.channel import Channel, filter_segments
from lagsieve.identify.estimation.process.denoising import estimate_levels
from lagsieve.model.kernels.disturbance_filter import WhiteningFilter, whiten_in_place
from lagsieve.model.noise import Disturbance
from lagsieve.model.segments import find_complete_ranges
from lagsieve.model.term import UNLIMITED
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.solvers.levenberg_marquardt import NormalEquations, minimize_loss, solve_gram

FINITE_DIFFERENCE_STEP = 1e-5
#: The damping of the linear solutions, since the transients of slow channels are nearly collinear.
_DAMPING = 1e-11
#: The smallest error that counts, as a fraction of the output's standard deviation.
_RESOLUTION = 1e-7
#: The prior standard deviation of an input's effect or a transient, relative to the output's.
_EFFECT_STD = 2.0
_MAX_ITERATIONS = 20
#: The smallest reduction of twice the negative log-likelihood that is worth another iteration, and
#: the same as a fraction of the sample count, which matters for a model with bias.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.02, 1e-4


class Solution(NamedTuple):
    """The optimal linear parameters for given `channels`, whose free parameters are `parameters`.

    `columns` holds each channel's response, a constant and, for an integrator with an unknown input
    offset, a ramp. `weights` are their coefficients, so the gains come first. `states` is segments
    x transients. `residuals` has the innovations, and then the weighted errors of the priors.
    """

    parameters: Floats
    loss: float
    channels: tuple[Channel, ...]
    columns: Floats
    weights: Floats
    states: Floats
    residuals: Floats

    @property
    def innovations(self) -> Floats:
        return self.residuals[: self.columns.shape[1]]


@dataclass(frozen=True, eq=False)
class ProcessProblem:
    """The rows of `record` that have all inputs, and the assumptions of the estimation.

    Attributes
    ----------
    rows, offsets : ndarray
        The indices of those rows, and the offsets among them of each contiguous segment.
    inputs, target : dict, ndarray
        The signals in those rows. `target` is NaN where the output is missing.
    is_at_rest : bool
        Whether each segment starts in steady state. Otherwise its initial state is estimated, and
        its first `skipped_count` rows, which depend on inputs before the record, do not count.
    denoised_inputs : tuple of str
        The inputs that are replaced by their estimated noise-free levels.
    gain_limits : dict
        The specified (lower, upper) limits of the gains, by input.
    order : int or None
        The specified number of time constants of every channel, which then has no zero.
    noise_fraction : float
        The variance of the innovations, inflated for their correlation, over that of the output. It
        sets the weight of the priors, without which large effects could cancel each other.
    """

    record: Record
    rows: Indices
    offsets: Indices
    inputs: Mapping[str, Floats]
    target: Floats
    is_at_rest: bool = False
    skipped_count: int = 0
    disturbance: Disturbance = field(default_factory=Disturbance)
    denoised_inputs: tuple[str, ...] = ()
    gain_limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    order: int | None = None
    noise_fraction: float = 0.01

    @classmethod
    def from_record(cls, record: Record, input_names: Sequence[str]) -> Self:
        ranges = find_complete_ranges(record, input_names)
        rows = np.concatenate([np.arange(0), *(np.arange(start, stop) for start, stop in ranges)])
        offsets = np.cumsum([0, *(stop - start for start, stop in ranges)])
        inputs = {name: record[name][rows] for name in input_names}
        return cls(record, rows, offsets, inputs, record[record.outputs[0]][rows])

    def replace_record(self, record: Record, input_names: Sequence[str]) -> ProcessProblem:
        """Return the problem with the same assumptions for another record."""
        problem = replace(
            self.from_record(record, input_names),
            is_at_rest=self.is_at_rest,
            disturbance=self.disturbance,
            gain_limits=self.gain_limits,
            noise_fraction=self.noise_fraction,
        )
        return problem.denoise_inputs(name for name in self.denoised_inputs if name in input_names)

    def skip_dead_time(self, channels: Sequence[Channel]) -> Self:
        """Return the problem that skips the rows which `channels` compute from unknown inputs."""
        dead_time = max((channel.dead_time for channel in channels), default=0.0)
        count = 0 if self.is_at_rest else max(round(dead_time), 0)
        return self if count == self.skipped_count else replace(self, skipped_count=count)

    def denoise_inputs(self, names: Iterable[str]) -> Self:
        inputs = {name: estimate_levels(self.inputs[name]) for name in names}
        return replace(
            self, inputs={**self.inputs, **inputs}, denoised_inputs=(*self.denoised_inputs, *inputs)
        )

    @cached_property
    def elapsed_samples(self) -> Indices:
        """The number of samples since the start of each row's segment."""
        return np.arange(len(self.rows)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    @cached_property
    def sqrt_weights(self) -> Floats:
        """The square root of each row's weight, or 0 if the row does not count."""
        mask = ~np.isnan(self.target) & (self.elapsed_samples >= self.skipped_count)
        if (weights := self.record.weights) is None:
            return mask.astype(float)
        return np.sqrt(weights[self.rows] / weights[weights > 0].mean()) * mask

    @cached_property
    def observed_mask(self) -> Mask:
        return self.sqrt_weights > 0

    @cached_property
    def sample_count(self) -> int:
        return max(int(np.count_nonzero(self.observed_mask)), 1)

    @cached_property
    def output_center(self) -> float:
        return float(self.target[self.observed_mask].sum() / self.sample_count)

    @cached_property
    def centered_target(self) -> Floats:
        return np.where(self.observed_mask, self.target - self.output_center, 0.0)

    @cached_property
    def input_centers(self) -> dict[str, float]:
        """The input levels that are subtracted. At rest, an integrator's input is at that level."""
        return {
            name: float(values[0] if self.is_at_rest else values.mean())
            for name, values in self.inputs.items()
        }

    @cached_property
    def _variance_floor(self) -> float:
        return _RESOLUTION**2 * float(self.record.variances[0]) + 1e-300

    @cached_property
    def _whitening_filter(self) -> WhiteningFilter:
        return WhiteningFilter.from_disturbances(
            [self.disturbance], self.observed_mask[None], self.elapsed_samples == 0
        )

    def filter_input(
        self, channel: Channel, u: Floats | None = None, states: Floats | None = None
    ) -> Floats:
        """Return the response of `channel` to `u`, by default its centered input, from `states`."""
        if u is None:
            u = self.inputs[channel.input] - self.input_centers[channel.input]
        if states is None:
            states = np.zeros((len(self.offsets) - 1, 2))
        # In these units, both states cause a transient of about their own size.
        states = states * (1.0, min(math.exp(-channel.log_time_constant), 1.0))
        response = np.empty(len(u))
        filter_segments(channel.discretize(), u, self.offsets, states, response)
        return response

    def whiten(self, columns: Floats) -> Floats:
        """Return the rows of `columns`, weighted and filtered by the inverse disturbance model."""
        columns = columns * self.sqrt_weights
        for column in columns if self.disturbance.variance_fraction else ():
            whiten_in_place(self._whitening_filter, column[None])
        return columns

    def project_transients(
        self, channels: Sequence[Channel], columns: Floats
    ) -> tuple[Floats, Floats]:
        """Whiten `columns`, and remove from them what each segment's initial transients explain.

        Append the regression's coefficients to each column, weighted by their prior, and also
        return them as segments x transients x columns.
        """
        columns, segment_count = self.whiten(columns), len(self.offsets) - 1
        if self.is_at_rest or not channels:
            return columns, np.zeros((segment_count, 0, len(columns)))
        zeros = np.zeros(len(self.rows))
        responses = [
            self.filter_input(channel, zeros, np.tile(state, (segment_count, 1)))
            for channel in channels
            for state in np.eye(2)[: channel.order]
        ]
        transients, solutions = self.whiten(np.array(responses)), []
        precision = self.noise_fraction / _EFFECT_STD**2
        for start, stop in pairwise(self.offsets.tolist()):
            basis, segment = transients[:, start:stop], columns[:, start:stop]
            gram = basis @ basis.T + precision * np.eye(len(basis))
            solutions.append(solve_gram(gram, basis @ segment.T, _DAMPING))
            segment -= solutions[-1].T @ basis
        prior_errors = math.sqrt(precision) * np.vstack(solutions).T
        return np.hstack([columns, prior_errors]), np.array(solutions)

    def _append_gain_prior(self, columns: Floats, responses: Floats, first_index: int) -> Floats:
        """Append a prior error for each of `responses`, whose columns start at `first_index`."""
        weights = math.sqrt(self.noise_fraction) / _EFFECT_STD * responses[:, ::4].std(axis=1)
        return np.hstack([columns, np.eye(len(columns), len(weights), -first_index) * weights])

    def update_noise_fraction(self, solution: Solution) -> Self:
        """Return the problem that expects the innovation variance of `solution`."""
        innovations = solution.innovations[self.observed_mask]
        variance = (
            innovations @ innovations / self.sample_count * estimate_variance_inflation(innovations)
        )
        fraction = float(variance / (self.record.variances[0] + 1e-300)) + _RESOLUTION**2
        updated = copy(self)  # keeps the cached properties, none of which depends on the fraction
        object.__setattr__(updated, "noise_fraction", fraction)
        return updated

    def solve_linear(self, channels: tuple[Channel, ...]) -> Solution:
        """Return the least-squares gains, constant and initial states for `channels`."""
        # The initial state of an integrator takes the place of the constant.
        has_ramp = not self.is_at_rest and any(channel.is_integrating for channel in channels)
        offset_column = self.elapsed_samples + 1.0 if has_ramp else np.ones(len(self.rows))
        columns = np.array([*map(self.filter_input, channels), offset_column, self.centered_target])
        projected, solutions = self.project_transients(channels, columns)
        projected = self._append_gain_prior(projected, columns[: len(channels)], 0)
        limits = list(map(self._get_gain_limits, channels))
        weights = _solve_within_limits(projected @ projected.T, [*limits, UNLIMITED])
        signed_weights = np.append(-weights, 1.0)
        residuals = signed_weights @ projected
        variance = residuals @ residuals / self.sample_count + self._variance_floor
        return Solution(
            np.array([value for channel in channels for value in channel.parameters]),
            self.sample_count * math.log(variance),
            channels,
            columns[:-1],
            weights,
            solutions @ signed_weights,
            residuals,
        )

    def simulate_channels(
        self, solution: Solution, channels: Sequence[Channel] | None = None
    ) -> Floats:
        """Return each channel's contribution to the output, with its initial transient."""
        return np.reshape(
            [
                self._simulate_channel(solution, index, channel)
                for index, channel in enumerate(channels or solution.channels)
            ],
            (-1, len(self.rows)),
        )

    def _simulate_channel(self, solution: Solution, index: int, channel: Channel) -> Floats:
        """Return the contribution of channel `index` of `solution`, with other parameters."""
        states = np.zeros((len(solution.states), 2))
        if not self.is_at_rest:
            first = sum(earlier.order for earlier in solution.channels[:index])
            states[:, : channel.order] = solution.states[:, first : first + channel.order]
        u = self.inputs[channel.input] - self.input_centers[channel.input]
        return self.filter_input(channel, solution.weights[index] * u, states)

    def compute_jacobian(self, solution: Solution) -> Floats:
        """Return the output's derivatives by the channel parameters, and then by `weights`."""
        derivatives = []
        for index, channel in enumerate(solution.channels):
            response = self._simulate_channel(solution, index, channel)
            for step in FINITE_DIFFERENCE_STEP * np.eye(len(channel.free_parameters)):
                perturbed = channel.replace_parameters((channel.parameters + step).tolist())
                change = self._simulate_channel(solution, index, perturbed) - response
                derivatives.append(change / FINITE_DIFFERENCE_STEP)
        return np.array([*derivatives, *solution.columns])

    def minimize_loss(self, channels: Sequence[Channel]) -> Solution:
        """Return the maximum-likelihood solution nearest to `channels`."""
        bounds = [self._get_bounds(c, name) for c in channels for name in c.free_parameters]
        lower, upper = np.reshape(bounds, (-1, 2)).T

        def evaluate_loss(parameters: Floats) -> Solution:
            values = iter(np.clip(np.nan_to_num(parameters), lower, upper).tolist())
            return self.solve_linear(tuple(c.replace_parameters(values) for c in channels))

        def linearize_loss(solution: Solution) -> NormalEquations:
            jacobian, _ = self.project_transients(
                solution.channels, self.compute_jacobian(solution)
            )
            jacobian = self._append_gain_prior(jacobian, solution.columns[:-1], len(lower))
            count, gram = len(lower), jacobian @ jacobian.T
            linear_part = solve_gram(gram[count:, count:], gram[count:, :count], _DAMPING)
            reduced_gram = gram[:count, :count] - gram[:count, count:] @ linear_part
            gradient = jacobian[:count] @ solution.residuals
            is_free = np.where(
                gradient < 0, solution.parameters > lower, solution.parameters < upper
            )
            precision = math.exp(-solution.loss / self.sample_count) * is_free
            # The unit diagonal limits the step of a parameter that has no effect.
            return NormalEquations.from_gram(
                precision * reduced_gram * is_free[:, None] + np.eye(count), precision * gradient
            )

        start = evaluate_loss(np.array([value for c in channels for value in c.parameters]))
        tolerance = max(_TOLERANCE, _RELATIVE_TOLERANCE * self.sample_count)
        return minimize_loss(evaluate_loss, linearize_loss, start, _MAX_ITERATIONS, tolerance).best

    def _get_gain_limits(self, channel: Channel) -> tuple[float, float]:
        """Return the limits of K. An integrator's static gain is infinite, with the sign of K."""
        lower, upper = self.gain_limits.get(channel.input, UNLIMITED)
        if channel.is_integrating:
            return 0.0 if lower >= 0 else -math.inf, 0.0 if upper <= 0 else math.inf
        return lower, upper

    def _get_bounds(self, channel: Channel, name: str) -> tuple[float, float]:
        length = int(np.diff(self.offsets).max())
        return {
            "log_time_constant": (math.log(0.05), math.log(3 * length)),
            "dead_time": (-1.0, 0.0) if channel.has_feedthrough else (0.0, length / 3),
            "log_damping": (-7.0, 5.0),
            "zero_ratio": (-100.0, 100.0),
        }[name]


def _solve_within_limits(gram: Floats, limits: Sequence[tuple[float, float]]) -> Floats:
    """Solve the normal equations, whose target is last. Fix weights at the limits they violate."""
    weights = solve_gram(gram[:-1, :-1], gram[:-1, -1], _DAMPING)
    (lower, upper), is_free = np.transpose(limits), np.ones(len(weights), bool)
    while (is_violated := (weights < lower) | (weights > upper)).any():
        is_free &= ~is_violated
        weights = np.where(is_free, 0.0, np.clip(weights, lower, upper))
        free = np.flatnonzero(is_free)
        right_side = gram[free, -1] - gram[free, :-1] @ weights
        weights[free] = solve_gram(gram[np.ix_(free, free)], right_side, _DAMPING)
    return weights
