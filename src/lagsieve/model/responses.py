"""Small-signal responses: gains, time constants, dead times, step and frequency responses."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS, find_equilibrium
from lagsieve.model.gain_intervals import GainDistribution, compute_gain_intervals
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.linearization import (
    build_tangent_model,
    compute_static_gains,
    evaluate_transfer_matrix,
)
from lagsieve.model.term import UNLIMITED
from lagsieve.parameter_checks import check_level
from lagsieve.runtime.arrays import Floats, Mask

MAX_STEP_SAMPLES = 2**20
_SETTLING_TOLERANCE = 0.01  # as a fraction of the largest deviation from the final value
_FREQUENCY_COUNT = 200


@dataclass(frozen=True, eq=False)
class Responses:
    """The response of `model` to small input changes, about the equilibrium defined by `levels`.

    Each table has rows for every output-input pair. Times are in the unit of the sample time.
    """

    model: Model
    levels: Mapping[str, float]

    def __post_init__(self) -> None:
        if not self.model.inputs:
            raise InputError(
                "the model has no inputs and so no responses: linearize gives its poles"
            )

    @cached_property
    def operating_point(self) -> Floats:
        # any point is equivalent, and an integrator has few equilibria
        if self.model.is_linear:
            return np.array([self.model.get_range_center(signal) for signal in self.model.signals])
        return find_equilibrium(self.model, self.levels)

    @cached_property
    def linear_model(self) -> Model:
        return build_tangent_model(self.model, self.operating_point)

    @cached_property
    def gains(self) -> Floats:
        """The static gains, as outputs x inputs."""
        return compute_static_gains(self.linear_model)[: len(self.model.outputs)]

    @property
    def divergence_mask(self) -> Mask:
        """Outputs x inputs: whether the step response fails to approach its finite static gain."""
        step_responses = self._settled_responses[0]
        scale = np.maximum(
            np.abs(self.gains), np.abs(step_responses[..., : step_responses.shape[-1] // 4]).max(-1)
        )
        return np.isfinite(self.gains) & ~(
            np.abs(step_responses[..., -1] - self.gains) <= scale / 4
        )

    def build_dynamics_table(self, level: float = 0.9) -> pd.DataFrame:
        """Return each gain with its confidence interval at `level`, time constant and dead time."""
        check_level(level)
        low, high = self._compute_gain_intervals(level)
        step_responses, _ = self._settled_responses
        times = np.array(
            [
                _fit_first_order(step_responses[i], float(self.gains[i]))
                for i in np.ndindex(low.shape)
            ]
        )
        time_constant, dead_time = times.T * (self.model.sample_time or 1.0)
        min_gains, max_gains = self._get_gain_limits()
        low, high = np.clip(
            [low, high], np.fmin(min_gains, self.gains), np.fmax(max_gains, self.gains)
        )
        has_interval = (low < high) | (min_gains == max_gains)
        interval = {
            "low": np.where(has_interval, low, np.nan),
            "high": np.where(has_interval, high, np.nan),
        }
        return self._build_table(
            {"gain": self.gains}
            | interval
            | {"time_constant": time_constant, "dead_time": dead_time}
        )

    def build_step_table(self, n_samples: int | None = None) -> pd.DataFrame:
        """Return the response to a unit step at time 0, by default until all responses settle."""
        length = n_samples or self._settled_responses[1]
        envelope = self._compute_envelope(
            "response", lambda responses: responses.simulate_step_responses(length)
        )
        times = np.arange(length) * (self.model.sample_time or 1.0)
        return self._build_table({"time": np.broadcast_to(times, envelope["low"].shape)} | envelope)

    def build_frequency_table(self, frequencies: Any = None) -> pd.DataFrame:
        """Return the magnitude and the unwrapped phase in degrees.

        `frequencies` are in cycles per time unit.
        """
        sample_time = self.model.sample_time or 1.0
        if frequencies is None:
            frequencies = (
                np.geomspace(0.05 / self._settled_responses[1], 0.5, _FREQUENCY_COUNT) / sample_time
            )
        frequencies = validate_frequencies(frequencies, 0.5 / sample_time)
        log_z = 2j * np.pi * sample_time * frequencies

        def evaluate_response(responses: Responses) -> Any:
            transfer_matrix = evaluate_transfer_matrix(responses.linear_model, np.exp(log_z))[
                :, : len(self.model.outputs)
            ]
            return np.moveaxis(transfer_matrix, 0, -1)

        envelope = self._compute_envelope(
            "magnitude", lambda responses: np.abs(evaluate_response(responses))
        )
        # Remove the dead time before unwrapping, because its phase changes too fast to unwrap.
        delays = (self._settled_responses[0] != 0).argmax(axis=-1)[..., None]
        phase = (
            np.unwrap(np.angle(evaluate_response(self) * np.exp(log_z * delays)))
            - log_z.imag * delays
        )
        columns = {"frequency": np.broadcast_to(frequencies, phase.shape)}
        return self._build_table(columns | envelope | {"phase": np.degrees(phase)})

    def _compute_gain_intervals(self, level: float) -> tuple[Floats, Floats]:
        members = [self, *self.generate_alternatives(self.model.alternatives)]
        distributions = [
            GainDistribution(m.model, m.operating_point, m.linear_model) for m in members
        ]
        return compute_gain_intervals(distributions, level)

    def generate_alternatives(self, models: Iterable[Model]) -> Iterator[Responses]:
        """Yield the responses of the `models` that have an equilibrium at the same inputs."""
        inputs = dict(zip(self.model.inputs, self.operating_point.tolist(), strict=False))
        for model in models:
            with suppress(*NO_EQUILIBRIUM_ERRORS):
                if (responses := Responses(model, self.levels or inputs)).gains.size:
                    yield responses

    def _get_gain_limits(self) -> Floats:
        """Return the user-specified gain limits, as (lower, upper) x outputs x inputs."""
        model = self.model
        constraints = [
            dict(model.get_equation(output).gain_constraints) for output in model.outputs
        ]
        limits = [
            [limits_by_input.get(name, UNLIMITED) for name in model.inputs]
            for limits_by_input in constraints
        ]
        return np.moveaxis(np.array(limits), -1, 0)

    def _build_table(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        pairs = pd.DataFrame(
            product(self.model.outputs, self.model.inputs), columns=["output", "input"]
        )
        flat_columns = {name: np.ravel(values) for name, values in columns.items()}
        rows_per_pair = len(next(iter(flat_columns.values()))) // len(pairs)
        return (
            pairs.loc[pairs.index.repeat(rows_per_pair)]
            .reset_index(drop=True)
            .assign(**flat_columns)
        )

    def _compute_envelope(
        self, name: str, compute_values: Callable[[Responses], Floats]
    ) -> dict[str, Floats]:
        """Return the model's values, and their minimum and maximum over it and its alternatives."""
        members = self, *self.generate_alternatives(self.model.plausible_alternatives)
        results = list(map(compute_values, members))
        return {name: results[0], "low": np.fmin.reduce(results), "high": np.fmax.reduce(results)}

    def simulate_step_responses(self, length: int) -> Floats:
        """Return outputs x inputs x `length`, with NaN after an unstable response overflows."""
        linear_model, presample_count = self.linear_model, self.linear_model.max_lag
        program, input_count = build_program(linear_model), len(linear_model.inputs)
        step_responses = np.empty((len(linear_model.outputs), input_count, length))
        for index in range(input_count):
            values = np.zeros((len(linear_model.signals), presample_count + length))
            values[index, presample_count:], values[input_count:, presample_count:] = 1.0, np.nan
            run_program(
                program, values, np.array([presample_count]), np.array([presample_count + length])
            )
            step_responses[:, index] = values[
                input_count : input_count + len(step_responses), presample_count:
            ]
        return step_responses

    @cached_property
    def _settled_responses(self) -> tuple[Floats, int]:
        """The step responses and the number of samples to display.

        They are simulated until every response has settled or, for an integrator, has a constant
        slope.
        """
        is_ramp = np.isinf(self.gains)[..., None]
        length = min_length = 16 + 2 * self.linear_model.max_lag
        while True:
            step_responses = self.simulate_step_responses(length := 4 * length)
            trajectory = np.where(is_ramp, np.diff(step_responses, prepend=0), step_responses)
            deviations = np.abs(
                trajectory - np.where(is_ramp, trajectory[..., -1:], self.gains[..., None])
            )
            is_unsettled = ~(
                deviations <= _SETTLING_TOLERANCE * deviations.max(axis=-1, keepdims=True)
            )
            settling_length = 1 + np.flatnonzero(is_unsettled.any(axis=(0, 1))).max(initial=0)
            if 2 * settling_length <= length:
                return step_responses, max(int(1.2 * settling_length), 10)
            if np.isnan(step_responses).any() or 4 * length * self.gains.size > MAX_STEP_SAMPLES:
                return step_responses, 2 * min_length if np.isnan(step_responses).any() else length


def _fit_first_order(response: Floats, gain: float) -> tuple[float, float]:
    """Return the time constant and dead time, in samples, by Smith's two-point FOPDT method.

    The two points are where exp(-1/3) and exp(-1) of the step remain. They are interpolated on a
    logarithmic scale, so the result is exact for a first-order plant. The input is a zero-order
    hold, so u[t-1] has no dead time.
    """
    if math.isinf(gain):  # an integrator's dead time is the intercept of its asymptote
        slope = response[-1] - response[-2]
        has_constant_slope = abs(slope - (response[-2] - response[-3])) <= 1e-6 * abs(slope)
        return math.inf, max(
            len(response) - 1 - response[-1] / slope, 0
        ) if has_constant_slope else math.nan
    peak = np.abs(response).max()
    if not (1e-6 * peak < abs(gain) and abs(response[-1] - gain) < 0.25 * abs(gain)):
        return math.nan, math.nan
    decay = -np.log(np.maximum(1 - np.append(0, response) / gain, 1e-300))

    def find_crossing_time(level: float) -> float:
        index = int((decay >= level).argmax())
        return index - 1 - (decay[index] - level) / (decay[index] - decay[index - 1])

    early_time, late_time = find_crossing_time(1 / 3), find_crossing_time(1)
    time_constant = min(1.5 * (late_time - early_time), late_time + 1)
    dead_time = max(round(late_time - time_constant, 4), 0.0)
    return time_constant if time_constant > 0.05 else 0.0, dead_time + 0.0


def validate_frequencies(frequencies: Any, nyquist_frequency: float) -> Floats:
    with suppress(TypeError, ValueError):
        values = np.atleast_1d(np.asarray(frequencies, float))
        if (
            values.ndim == 1
            and values.size
            and ((values > 0) & (values <= nyquist_frequency * 1.001)).all()
        ):
            return values
    raise InputError(
        f"frequencies must lie above 0 and up to {nyquist_frequency:g}, which is half the sampling "
        "rate, in cycles per time unit"
    )
