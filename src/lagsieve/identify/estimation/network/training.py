"""Training of a `Network` by AdamW on its free-run error, with truncated backpropagation."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from lagsieve.identify.estimation.network.kernels import (
    Window,
    backpropagate_window,
    simulate_window,
)
from lagsieve.identify.estimation.network.network import Network
from lagsieve.model.segments import SimulationSegments
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.simd import LANE_COUNT

#: The step scale of an output's weights, as a fraction of its RMSE.
_OUTPUT_STEP_FRACTION = 0.7


@dataclass(frozen=True)
class TrainingOptions:
    """The hyperparameters of `train_network`."""

    update_count: int
    #: The number of steps through which a gradient is propagated.
    window_length: int = 128
    #: The peak of the cosine schedule, relative to each weight's step scale.
    learning_rate: float = 0.03
    ramp_update_count: int = 30
    #: The decay toward the initial weights, which are those of the linear model.
    weight_decay: float = 0.1
    #: Adam's beta 1 and beta 2. The momentum is low, because each window's initial state was
    #: computed with earlier weights, which already delays the feedback.
    gradient_decay: float = 0.7
    squared_gradient_decay: float = 0.99
    #: A gradient's norm is clipped at this multiple of its moving average.
    max_gradient_ratio: float = 2.0
    #: The fraction of a window's mean error that is ignored. It is partly due to the window's
    #: initial state, whose dependence on the weights is truncated.
    mean_error_discount: float = 0.5
    validation_count: int = 20


class TrainingResult(NamedTuple):
    network: Network
    initial_states: Floats  # segments x states
    validation_mse: Floats  # by output, relative to its variance; NaN without held-out samples


class TrainingData(NamedTuple):
    """The standardized samples of all segments, concatenated without their presamples."""

    inputs: Floats  # samples x (inputs, 1)
    outputs: Floats  # outputs x samples, 0 where missing
    weights: Floats  # outputs x samples, 0 where missing
    segment_indices: Indices  # the segment that starts at each sample, or -1
    source_indices: Indices
    input_stds: Floats
    output_means: Floats
    output_stds: Floats

    @classmethod
    def from_segments(cls, network: Network, segments: SimulationSegments) -> Self:
        record, rows = segments.record, np.flatnonzero(segments.steps_until_start == 0)
        source_indices = segments.source_indices[rows]
        inputs = np.array(
            [
                record[f.variable.signal][segments.source_indices[rows - f.variable.lag]] - f.offset
                for f in network.inputs
            ]
        )
        outputs = record.output_values[:, source_indices]
        weights = ~np.isnan(outputs) * (
            1.0 if record.weights is None else record.weights[source_indices]
        )
        output_means = np.nanmean(record.output_values, axis=1)
        output_stds = compute_scales(record.output_values - output_means[:, None])
        input_stds = compute_scales(inputs)
        segment_indices = np.full(len(rows), -1)
        segment_indices[np.searchsorted(rows, segments.starts)] = range(len(segments))
        return cls(
            np.column_stack([inputs.T / input_stds, np.ones(len(rows))]),
            np.nan_to_num((outputs.T - output_means) / output_stds).T,
            weights,
            segment_indices,
            source_indices,
            input_stds,
            output_means,
            output_stds,
        )


def compute_scales(deviations: Floats) -> Floats:
    """Return the root mean square of each row of `deviations`, with 1 in place of 0."""
    scales = np.sqrt(np.nanmean(deviations**2, axis=1))
    return np.where(scales > 0, scales, 1.0)


class WindowLoss:
    """The squared error of a network in standardized units, on consecutive windows of `data`.

    `LANE_COUNT` simulations start at equal distances, and each cycles through all samples. Each
    window continues from the states of the previous one, so no encoder is needed for its initial
    state. `parameters` holds the weights, followed by the initial state of each segment.
    """

    def __init__(
        self,
        network: Network,
        initial_states: Floats,
        data: TrainingData,
        window_length: int,
        dtype: type = np.float32,
    ) -> None:
        self.network, self.data = network, data
        self._inputs: Floats = data.inputs.astype(dtype, "C")
        self._outputs: Floats = data.outputs.astype(dtype)
        self._row_scales = np.append(np.ones(network.output_rows.start), data.output_stds)[:, None]
        self._column_scales = np.ones(network.weights.shape[1])
        self._column_scales[network.state_count : network.constant_column] = data.input_stds
        weights = network.weights.copy()
        weights[network.output_rows, network.constant_column] -= data.output_means
        weights *= self._column_scales / self._row_scales
        self.parameters: Floats = np.append(weights, initial_states).astype(dtype)
        self._initial_values = self.parameters.copy(), initial_states
        lane_offsets = np.arange(LANE_COUNT) * len(data.inputs) // LANE_COUNT
        rows = np.arange(-window_length, 0)[:, None] + lane_offsets
        shape = window_length + 1, LANE_COUNT
        self.window = Window(
            rows,
            np.empty_like(rows),
            np.zeros((weights.shape[1], *shape), dtype),
            np.zeros((len(weights), *shape), dtype),
        )

    def split_parameters(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return views of the weights and the initial states in `parameters`."""
        weights = self.network.weights
        return (
            parameters[: weights.size].reshape(weights.shape),
            parameters[weights.size :].reshape(-1, self.network.state_count),
        )

    def simulate_next_window(self) -> Floats:
        """Advance by one window, and return its errors as outputs x steps x lanes."""
        rows, segment_indices, features, activations = self.window
        rows += len(rows)
        rows %= len(self._inputs)
        self.data.segment_indices.take(rows, out=segment_indices)
        features[: self.network.state_count, 0] = features[: self.network.state_count, -1]
        weights, initial_states = self.split_parameters(self.parameters)
        simulate_window(weights, self.network.unit_count, self._inputs, initial_states, self.window)
        return activations[self.network.output_rows, :-1] - self._outputs.take(rows, axis=1)

    def compute_gradient(self, output_adjoints: Floats) -> Floats:
        """Return the gradient of the sum of `output_adjoints` times the last window's outputs."""
        *_, features, adjoints = self.window
        gradient = np.zeros_like(self.parameters)
        weight_gradient, state_gradients = self.split_parameters(gradient)
        adjoints[self.network.output_rows, :-1] = output_adjoints
        transposed_weights = self.split_parameters(self.parameters)[0].T.copy()
        backpropagate_window(
            transposed_weights, self.network.unit_count, self.window, state_gradients
        )
        adjoints[:, -1] = 0.0
        np.matmul(
            adjoints.reshape(len(adjoints), -1),
            features.reshape(len(features), -1).T,
            out=weight_gradient,
        )
        return gradient

    def compute_mse(self, weights: Floats, pass_count: int = 1) -> Floats:
        """Return the MSE by output in the last of `pass_count` passes, NaN without `weights`."""
        window_count = math.ceil(len(self._inputs) / self.window.rows.size)
        for _ in range((pass_count - 1) * window_count):
            self.simulate_next_window()
        error_sums, weight_sums = np.zeros((2, len(weights)))
        for _ in range(window_count):
            errors = self.simulate_next_window()
            window_weights = weights.take(self.window.rows, axis=1)
            error_sums += (window_weights * errors**2).sum(axis=(1, 2))
            weight_sums += window_weights.sum(axis=(1, 2))
        return error_sums / weight_sums

    def build_network(self, parameters: Floats) -> tuple[Network, Floats]:
        """Return the network and the initial states of `parameters`, in double precision."""
        initial_parameters, initial_states = self._initial_values
        weight_steps, state_steps = self.split_parameters(parameters - initial_parameters)
        weights = self.network.weights + weight_steps * self._row_scales / self._column_scales
        return replace(self.network, weights=weights), initial_states + state_steps


@np.errstate(all="ignore")  # a result that is not finite never has the lowest validation error
def train_network(
    network: Network,
    initial_states: Floats,
    segments: SimulationSegments,
    held_out_mask: Mask,
    options: TrainingOptions,
) -> TrainingResult:
    """Train `network`, and return it at the lowest error on the rows in `held_out_mask`."""
    data = TrainingData.from_segments(network, segments)
    loss = WindowLoss(network, initial_states, data, options.window_length)
    validation_weights = data.weights * held_out_mask[data.source_indices]
    training_weights = data.weights - validation_weights
    # One pass for each lane brings all of them to the free run from the first sample.
    initial_mse = np.fmax(loss.compute_mse(training_weights, LANE_COUNT + 1), 1e-12)
    training_weights /= data.weights.max() * initial_mse[:, None]
    training_weights = training_weights.astype(np.float32)
    optimizer = _AdamW(loss.parameters, _compute_step_scales(loss, initial_mse, options), options)
    best_parameters, best_mse = loss.parameters.copy(), loss.compute_mse(validation_weights)
    for _ in range(options.validation_count):
        for _ in range(options.update_count // options.validation_count):
            errors = loss.simulate_next_window()
            weights = training_weights.take(loss.window.rows, axis=1)
            errors *= weights
            mean_errors = errors.sum(axis=1) / (weights.sum(axis=1) + 1e-30)
            errors -= weights * (options.mean_error_discount * mean_errors[:, None])
            optimizer.update_parameters(loss.compute_gradient(errors))
        mse = loss.compute_mse(validation_weights)
        if np.isfinite(loss.parameters).all() and np.nansum(np.log(mse / best_mse)) <= 0:
            best_parameters, best_mse = loss.parameters.copy(), mse
    return TrainingResult(*loss.build_network(best_parameters), best_mse)


def _compute_step_scales(loss: WindowLoss, mse: Floats, options: TrainingOptions) -> Floats:
    """Return each parameter's step size at a learning rate of 1, which is 0 if it is fixed.

    A step changes an output by about its present RMSE, so a precise linear model is not destroyed.
    The poles are fixed. A state's other weights move in proportion to its decay rate, and slower
    still if a window is too short to show their effect.
    """
    network, rmse = loss.network, np.sqrt(mse)
    weights, initial_states = loss.split_parameters(loss.parameters)
    state_weights = weights[:, : network.state_count].astype(float)
    transition, output_weights = (
        state_weights[network.state_rows],
        state_weights[network.output_rows],
    )
    rates = np.abs(1 - np.linalg.norm(transition, axis=1))
    effects = np.sqrt(output_weights**2 @ (transition != 0) / mse[:, None]).max(axis=0)
    state_scales = 1 / np.maximum(effects, 1)
    row_scales = np.concatenate(
        [
            np.ones(network.unit_count),
            state_scales * rates * np.minimum(rates * options.window_length, 1),
            _OUTPUT_STEP_FRACTION * rmse,
        ]
    )
    scales = row_scales[:, None] * (network.weights != 0)
    scales[network.state_rows, : network.state_count] = 0.0
    return np.append(scales, np.tile(state_scales, len(initial_states))).astype(np.float32)


class _AdamW:
    """Updates `parameters` in place, with gradient clipping and a cosine learning rate schedule."""

    def __init__(self, parameters: Floats, scales: Floats, options: TrainingOptions) -> None:
        self._parameters, self._initial_parameters = parameters, parameters.copy()
        self._scales, self._options = scales, options
        self._mean, self._mean_square = np.zeros((2, len(parameters)), parameters.dtype)
        self._mean_norm, self._update_count = 0.0, 0

    def update_parameters(self, gradient: Floats) -> None:
        options = self._options
        self._update_count = count = self._update_count + 1
        gradient *= self._scales
        norm = math.sqrt(gradient @ gradient)
        if not 0 < norm < math.inf:
            return
        clipped_norm = min(norm, options.max_gradient_ratio * (self._mean_norm or norm))
        gradient *= clipped_norm / norm
        self._mean_norm = 0.95 * (self._mean_norm or norm) + 0.05 * clipped_norm
        self._mean += (1 - options.gradient_decay) * (gradient - self._mean)
        self._mean_square += (1 - options.squared_gradient_decay) * (
            gradient**2 - self._mean_square
        )
        rms = np.sqrt(self._mean_square / (1 - options.squared_gradient_decay**count)) + 1e-12
        rate = options.learning_rate * min(count / options.ramp_update_count, 1)
        rate *= math.cos(math.pi / 2 * count / options.update_count) ** 2
        decay = options.weight_decay * (self._parameters - self._initial_parameters)
        self._parameters -= rate * (self._scales * self._mean / rms + decay)
