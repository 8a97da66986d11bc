"""Randomly composed plant tests with known gains, time constants and dead times.

Each seed draws the plant, experiment, initial condition, disturbances and units independently.
Times are in samples. Plants are simulated in normalized units: deviations from the rest state, with
inputs of about -1 to 1 and nonzero gains of magnitude 0.3 to 1.

The identifiability rule fits no dynamic model. For each output, the window is the largest
`dead_time + 2 * time_constant` of its channels, and a channel is identifiable if:

1. The record is at least 3 windows long.
2. The gain's approximate standard error is at most 3% of the gain (of 1 for a zero or infinite
   gain). It is the ratio of two standard deviations of moving averages over the window: that of
   the disturbance, and that of the part of the input that the other inputs do not explain. The
   disturbance, except for drift, is divided by the square root of the number of windows.
3. If the output is nonlinear, the input has at least 4 distinct levels.
"""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve, lfilter, max_len_seq

import lagsieve as ls

MAX_ROW_COUNT = 2000
CHANNEL_PROBABILITIES = {
    "first_order": 0.22,
    "second_order": 0.22,
    "underdamped": 0.16,
    "inverse_response": 0.16,
    "third_order": 0.16,
    "integrating": 0.08,
}
OPEN_LOOP_EXPERIMENTS = ("single_step", "doublet", "random_steps", "prbs", "smooth_noise", "sines")
CLOSED_LOOP_EXPERIMENTS = ("p_control", "pi_control", "relay_control")
FAULTS = ("input_noise", "missing_outputs", "drift", "outliers")

_MIN_WINDOW_COUNT = 3
_MAX_RELATIVE_STD_ERROR = 0.03
_MIN_LEVEL_COUNT = 4
_ACTUATOR_LIMIT = 2.0


@dataclass(frozen=True)
class Channel:
    """The transfer function gain * (1 - zero_time * s) * exp(-delay * s) / prod(1 - s / poles).

    If `kind` is "integrating", it is also divided by s, so `gain` is the slope per sample.
    """

    kind: str
    gain: float
    poles: np.ndarray  # distinct and nonzero
    zero_time: float
    delay: float

    @property
    def is_integrating(self):
        return self.kind == "integrating"

    def compute_step_response(self, sample_count):
        """Return the exact unit step response at t = 0, 1, ..., by partial fractions."""
        times = np.maximum(np.arange(sample_count) - self.delay, 0)
        response = times if self.is_integrating else np.ones(sample_count)
        for index, pole in enumerate(self.poles):
            residue = (self.zero_time * pole - 1) / np.prod(1 - pole / np.delete(self.poles, index))
            mode = np.expm1(pole * times) / pole if self.is_integrating else np.exp(pole * times)
            response = response + residue * mode
        return self.gain * response.real * (times > 0)

    def compute_impulse_response(self, sample_count):
        """Return the response to a unit pulse that is held for one sample."""
        return np.diff(self.compute_step_response(sample_count), prepend=0)

    def compute_times(self):
        """Return (time constant, dead time), as `dynamics()` defines them.

        They match the sampled step response at 28% and 63%, interpolated on a logarithmic scale.
        An integrator's dead time is the intercept of its asymptote.
        """
        if self.gain == 0:
            return np.nan, np.nan
        if self.is_integrating:
            return np.inf, self.delay - float(np.sum(1 / self.poles))
        remainders = 1 - self.compute_step_response(MAX_ROW_COUNT) / self.gain
        crossing_times = []
        for exponent in (1 / 3, 1):
            index = np.flatnonzero(remainders <= np.exp(-exponent))[0]
            exponents = -np.log(np.maximum(remainders[index - 1 : index + 1], 1e-300))
            crossing_times.append(float(np.interp(exponent, exponents, [index - 1, index])))
        time_constant = 1.5 * (crossing_times[1] - crossing_times[0])
        return time_constant, max(crossing_times[1] - time_constant, 0.0)

    def compute_response_time(self):
        """Return dead time + 2 time constants, or 3 dead times for an integrator."""
        time_constant, dead_time = self.compute_times()
        return 3 * dead_time if self.is_integrating else dead_time + 2 * time_constant


@dataclass(frozen=True)
class StaticMap:
    """A static function with value 0 and slope 1 at 0."""

    kind: str = "linear"
    coefficient: float = 0.0

    def compute_value(self, x):
        if self.kind == "saturation":
            return np.tanh(self.coefficient * x) / self.coefficient
        return x + self.coefficient * x**2

    def compute_slope(self, x):
        if self.kind == "saturation":
            return 1 / np.cosh(self.coefficient * x) ** 2
        return 1 + 2 * self.coefficient * x


@dataclass(frozen=True)
class Subsystem:
    """One output: `input_map` of each input, the sum of one channel per input, `output_map`."""

    channels: tuple[Channel, ...]
    input_map: StaticMap
    output_map: StaticMap

    @property
    def nonlinearity(self):
        if self.input_map.kind != "linear":
            return f"input_{self.input_map.kind}"
        return "none" if self.output_map.kind == "linear" else f"output_{self.output_map.kind}"

    def simulate_output(self, u):
        """Return the noise-free response from rest to `u`, which is rows x inputs."""
        row_count = len(u)
        responses = (
            fftconvolve(column, channel.compute_impulse_response(row_count))[:row_count]
            for channel, column in zip(
                self.channels, self.input_map.compute_value(u).T, strict=True
            )
        )
        return self.output_map.compute_value(sum(responses))

    def compute_gains(self, operating_point):
        """Return each input's small-signal gain, or slope for an integrator."""
        gains = np.array([channel.gain for channel in self.channels])
        linear_output = gains @ self.input_map.compute_value(operating_point)
        input_slopes = self.input_map.compute_slope(operating_point)
        return gains * input_slopes * self.output_map.compute_slope(linear_output)


@dataclass(frozen=True)
class Scenario:
    """A record and its truth. `u`, `y`, `operating_point` and `truths` are in recorded units."""

    factors: dict
    u: np.ndarray  # rows x inputs
    y: np.ndarray  # rows x outputs
    operating_point: np.ndarray  # the `u` argument of `dynamics()`
    truths: list[dict]  # one per channel, in the row order of `dynamics()`
    subsystems: list[Subsystem]
    input_scales: np.ndarray
    input_offsets: np.ndarray
    output_scales: np.ndarray

    def simulate_outputs(self, u):
        """Return the noise-free deviations of the outputs from rest, in recorded units."""
        normalized_u = (u - self.input_offsets) / self.input_scales
        outputs = [subsystem.simulate_output(normalized_u) for subsystem in self.subsystems]
        return self.output_scales * np.column_stack(outputs)


def _draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _draw_channel(rng, time_scale, is_zero):
    if is_zero:
        return Channel("zero", 0.0, np.array([]), 0.0, 0.0)
    kind = str(rng.choice(list(CHANNEL_PROBABILITIES), p=list(CHANNEL_PROBABILITIES.values())))
    lag = time_scale * _draw_log_uniform(rng, 0.5, 1.5)
    gain, zero_time = rng.choice([-1, 1]) * rng.uniform(0.3, 1), 0.0
    match kind:
        case "first_order":
            poles = [-1]
        case "second_order":
            poles = [-1, -1 / rng.uniform(0.1, 0.9)]
        case "underdamped":
            damping_ratio = rng.uniform(0.25, 0.8)
            poles = 1.5 * np.roots([1, 2 * damping_ratio, 1])
        case "inverse_response":
            poles, zero_time = [-1, -1 / rng.uniform(0.15, 0.6)], lag * rng.uniform(0.15, 0.8)
        case "third_order":
            poles = -1 / np.cumprod([1, *rng.uniform(0.3, 0.9, 2)])
        case "integrating":
            poles, gain = [-1 / rng.uniform(0.1, 0.6)], gain / (4 * lag)
    delay = lag * rng.uniform(0, 1) * (rng.random() < 0.8)
    return Channel(kind, gain, np.array(poles) / lag, zero_time, delay)


def _draw_subsystem(rng, input_count, time_scale):
    is_zero = rng.random(input_count) < 0.3
    is_zero[rng.integers(input_count)] = False
    channels = tuple(_draw_channel(rng, time_scale, flag) for flag in is_zero)
    if rng.random() < 0.7:
        return Subsystem(channels, StaticMap(), StaticMap())
    if rng.random() < 0.5:
        static_map = StaticMap("quadratic", rng.choice([-1, 1]) * rng.uniform(0.05, 0.2))
    else:
        static_map = StaticMap("saturation", rng.uniform(0.3, 0.8))
    # The output of an integrator is unbounded, so a map of it would not be mildly nonlinear.
    if rng.random() < 0.5 or any(channel.is_integrating for channel in channels):
        return Subsystem(channels, static_map, StaticMap())
    output_bound = max(sum(abs(channel.gain) for channel in channels), 1)
    output_map = StaticMap(static_map.kind, static_map.coefficient / output_bound)
    return Subsystem(channels, StaticMap(), output_map)


def _generate_steps(rng, row_count, mean_hold_length):
    switch_times = np.cumsum(mean_hold_length * rng.uniform(0.4, 1.6, row_count))
    return rng.uniform(-1, 1, row_count)[np.searchsorted(switch_times, np.arange(row_count))]


def _generate_excitation(rng, experiment, row_count, time_scale, input_index, input_count):
    """Return one input, or the set point of a closed loop. Inputs are stepped in sequence."""
    times = np.arange(row_count)
    phase = times * input_count / row_count - input_index  # 0 to 1 while this input is tested
    amplitude = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
    match experiment:
        case "single_step":
            return amplitude * (phase >= 0)
        case "doublet":
            pulse_indices = np.floor(phase / rng.uniform(0.15, 0.35))
            return amplitude * np.select([pulse_indices == 0, pulse_indices == 1], [1, -1])
        case "random_steps":
            return _generate_steps(rng, row_count, time_scale * rng.uniform(1, 5))
        case "prbs":
            bits = max_len_seq(9, state=[1, *rng.integers(2, size=8)], length=row_count)[0]
            clock_period = max(round(time_scale * rng.uniform(0.3, 2)), 1)
            return amplitude * (2.0 * bits[times // clock_period] - 1)
        case "smooth_noise":
            pole = np.exp(-1 / (time_scale * rng.uniform(0.3, 1.5)))
            signal = lfilter([1], [1, -2 * pole, pole**2], rng.standard_normal(row_count))
        case "sines":
            periods = time_scale * np.geomspace(25, 2, rng.integers(2, 6))
            angles = np.outer(times, 1 / periods / rng.uniform(0.7, 1.3, len(periods)))
            signal = np.sin(2 * np.pi * (angles + rng.random(len(periods)))).sum(axis=1)
        case _:
            return 0.5 * _generate_steps(rng, row_count, time_scale * rng.uniform(5, 10))
    return amplitude * signal / np.abs(signal).max()


def _simulate_controller(experiment, subsystem, set_points, disturbance, start_index):
    """Return the input of a single loop whose controller is enabled at `start_index`."""
    (channel,), row_count = subsystem.channels, len(set_points)
    time_constant, dead_time = channel.compute_times()
    if channel.is_integrating:
        proportional_gain = 0.35 / (channel.gain * (dead_time + 1))
        integral_time, set_point_scale = 8 * (dead_time + 1), 1.0
    else:
        proportional_gain = 0.5 * time_constant / (channel.gain * (time_constant + 2 * dead_time))
        integral_time, set_point_scale = time_constant + 1, abs(channel.gain)
    impulse_response = channel.compute_impulse_response(row_count)
    u, mapped_u = np.zeros((2, row_count))
    integral, relay_state = 0.0, 1.0
    for t in range(start_index, row_count):
        output = subsystem.output_map.compute_value(mapped_u[:t] @ impulse_response[t:0:-1])
        error = set_points[t] - (output + disturbance[t]) / set_point_scale
        if experiment == "relay_control":
            if abs(error) > 0.15:  # hysteresis
                relay_state = np.sign(error * channel.gain)
            u[t] = relay_state
        else:
            proportional = proportional_gain * set_point_scale * error
            if experiment == "pi_control":
                integral += proportional / integral_time
                integral = np.clip(integral, -_ACTUATOR_LIMIT, _ACTUATOR_LIMIT)
            u[t] = np.clip(proportional + integral, -_ACTUATOR_LIMIT, _ACTUATOR_LIMIT)
        mapped_u[t] = subsystem.input_map.compute_value(u[t])
    return u[:, None]


def _draw_factors(rng, seed):
    input_count = int(rng.choice([1, 2, 3], p=[0.55, 0.3, 0.15]))
    output_count = int(rng.choice([1, 2], p=[0.7, 0.3]))
    is_single_loop = input_count == output_count == 1
    experiment = str(rng.choice(OPEN_LOOP_EXPERIMENTS + CLOSED_LOOP_EXPERIMENTS * is_single_loop))
    is_step_test = experiment in ("single_step", "doublet")
    time_scale = float(_draw_log_uniform(rng, 2.5, 60))
    duration = input_count * rng.uniform(7, 16) if is_step_test else rng.uniform(20, 80)
    baseline_row_count = int(rng.choice([2, 5, 15, 50, 150]))
    starts_at_rest = bool(rng.random() < (0.85 if is_step_test else 0.5))
    if not (starts_at_rest or is_step_test):
        baseline_row_count = 0
    row_count = min(baseline_row_count + max(round(duration * time_scale), 100), MAX_ROW_COUNT)
    return {
        "seed": seed,
        "input_count": input_count,
        "output_count": output_count,
        "experiment": experiment,
        "time_scale": time_scale,
        "row_count": row_count,
        "starts_at_rest": starts_at_rest,
        "baseline_row_count": baseline_row_count,
        "noise": str(rng.choice(["white", "colored", "quantized"])),
        "noise_std": float(_draw_log_uniform(rng, 0.002, 0.05)),
    } | {fault: bool(rng.random() < 0.2) for fault in FAULTS}


def _generate_excitations(rng, factors):
    """Return rows x inputs. Rows before the last `row_count` only set the initial state."""
    time_scale, input_count = factors["time_scale"], factors["input_count"]
    baseline_row_count = factors["baseline_row_count"]
    presample_count = 0 if factors["starts_at_rest"] else round(6 * time_scale)
    leading_row_count = presample_count + baseline_row_count if baseline_row_count else 0
    leading_rows = np.zeros((leading_row_count, input_count))
    # A step test that is not at rest starts in the transient of an earlier input level.
    leading_rows[:presample_count] = rng.uniform(-0.5, 0.5, input_count)
    row_count = presample_count + factors["row_count"] - leading_row_count
    columns = [
        _generate_excitation(rng, factors["experiment"], row_count, time_scale, index, input_count)
        for index in range(input_count)
    ]
    return np.vstack([leading_rows, np.column_stack(columns)])


def _generate_disturbances(rng, factors, row_count):
    """Return the stationary noise and the drift, each as rows x outputs."""
    shape, noise_std = (row_count, factors["output_count"]), factors["noise_std"]
    pole = rng.uniform(0.6, 0.95) if factors["noise"] == "colored" else 0.0
    innovations = rng.normal(0, noise_std, shape)
    innovations[1:] *= np.sqrt(1 - pole**2)
    random_walk = rng.normal(0, row_count**-0.5, shape).cumsum(axis=0)
    ramp = np.outer(np.linspace(0, 1, row_count), rng.normal(size=shape[1]))
    drift = _draw_log_uniform(rng, 0.01, 0.1) * (random_walk if rng.random() < 0.5 else ramp)
    return lfilter([1], [1, -pole], innovations, axis=0), drift * factors["drift"]


def _apply_recording_faults(rng, factors, u, y):
    """Return `u` and `y` with the faults that the plant and the controller do not receive."""
    noise_std = factors["noise_std"]
    if factors["input_noise"]:
        u = u + rng.normal(0, noise_std, u.shape)
    if factors["outliers"]:
        spikes = rng.choice([-1, 1], y.shape) * rng.uniform(0.3, 1.5, y.shape)
        y = y + spikes * (rng.random(y.shape) < rng.uniform(0.005, 0.02))
    if factors["noise"] == "quantized":
        resolution = noise_std * rng.uniform(2, 5)
        y = resolution * np.round(y / resolution + rng.random())
    if factors["missing_outputs"]:
        is_missing = rng.random(y.shape) < rng.uniform(0.02, 0.15)
        gap_start = rng.integers(len(y))
        is_missing[gap_start : gap_start + len(y) // 30] = True
        y = np.where(is_missing, np.nan, y)
    return u, y


def _compute_moving_average(values, window_length):
    sums = np.cumsum(np.insert(values, 0, 0, axis=0), axis=0)
    return (sums[window_length:] - sums[:-window_length]) / window_length


def _compute_gain_std_errors(subsystem, u, noise, drift, starts_at_rest):
    """Return the approximate standard error of each gain: conditions 1 and 2 of the rule."""
    response_times = [c.compute_response_time() for c in subsystem.channels if c.gain]
    window_length = int(np.ceil(max(response_times)))
    window_count = len(u) / window_length
    if window_count < _MIN_WINDOW_COUNT:
        return np.full(u.shape[1], np.inf)
    noise_variance = np.mean(_compute_moving_average(noise, window_length) ** 2) / window_count
    disturbance_variance = noise_variance + _compute_moving_average(drift, window_length).var()
    padded_u = np.pad(u, [((window_length - 1) * starts_at_rest, 0), (0, 0)])
    covariance = np.atleast_2d(np.cov(_compute_moving_average(padded_u, window_length).T))
    precision = np.linalg.inv(covariance + 1e-12 * np.eye(len(covariance)))
    return np.sqrt(disturbance_variance * precision.diagonal())


def _build_truth(subsystem, input_index, gain, gain_scale, std_error, level_count):
    """Return a channel's truth. `gain_scale` converts the normalized `gain` to recorded units."""
    channel = subsystem.channels[input_index]
    time_constant, dead_time = channel.compute_times()
    gain_type = "infinite" if channel.is_integrating else "finite" if gain else "zero"
    relative_std_error = float(std_error / (abs(gain) if gain_type == "finite" else 1))
    has_enough_levels = subsystem.nonlinearity == "none" or level_count >= _MIN_LEVEL_COUNT
    scaled_gain = float(gain * gain_scale)
    return {
        "channel": channel.kind,
        "nonlinearity": subsystem.nonlinearity,
        "gain_type": gain_type,
        "true_gain": scaled_gain * np.inf if channel.is_integrating else scaled_gain,
        "true_slope": scaled_gain if channel.is_integrating else np.nan,
        "true_time_constant": time_constant,
        "true_dead_time": dead_time,
        "relative_std_error": relative_std_error,
        "identifiable": relative_std_error <= _MAX_RELATIVE_STD_ERROR and has_enough_levels,
    }


def generate_scenario(seed):
    """Return the `Scenario` of `seed`.

    The operating point is the mid-range of the noise-free inputs or, if any channel is integrating,
    their rest level, where the plant has an equilibrium.
    """
    rng = np.random.default_rng(seed)
    factors = _draw_factors(rng, seed)
    input_count, output_count = factors["input_count"], factors["output_count"]
    subsystems = [
        _draw_subsystem(rng, input_count, factors["time_scale"]) for _ in range(output_count)
    ]
    u = _generate_excitations(rng, factors)
    noise, drift = _generate_disturbances(rng, factors, len(u))
    if (experiment := factors["experiment"]) in CLOSED_LOOP_EXPERIMENTS:
        disturbance, start_index = (noise + drift)[:, 0], factors["baseline_row_count"]
        u = _simulate_controller(experiment, subsystems[0], u[:, 0], disturbance, start_index)
    y = np.column_stack([subsystem.simulate_output(u) for subsystem in subsystems]) + noise + drift
    u, y, noise, drift = (values[-factors["row_count"] :] for values in (u, y, noise, drift))
    recorded_u, recorded_y = _apply_recording_faults(rng, factors, u, y)

    input_scales = _draw_log_uniform(rng, 0.01, 1000, input_count)
    output_scales = _draw_log_uniform(rng, 0.01, 1000, output_count)
    input_offsets = input_scales * rng.choice([0, 2, -10, 100], input_count)
    output_offsets = output_scales * rng.choice([0, 2, -10, 300], output_count)
    factors["has_integrator"] = any(c.is_integrating for s in subsystems for c in s.channels)
    mid_range = (u.min(axis=0) + u.max(axis=0)) / 2
    operating_point = np.zeros(input_count) if factors["has_integrator"] else mid_range
    truths = []
    for i, subsystem in enumerate(subsystems):
        std_errors = _compute_gain_std_errors(
            subsystem, u, noise[:, i], drift[:, i], factors["starts_at_rest"]
        )
        for j, gain in enumerate(subsystem.compute_gains(operating_point)):
            gain_scale, level_count = output_scales[i] / input_scales[j], len(np.unique(u[:, j]))
            truth = _build_truth(subsystem, j, gain, gain_scale, std_errors[j], level_count)
            truths.append({"output_index": i, "input_index": j} | truth)
    return Scenario(
        factors,
        input_offsets + input_scales * recorded_u,
        output_offsets + output_scales * recorded_y,
        input_offsets + input_scales * operating_point,
        truths,
        subsystems,
        input_scales,
        input_offsets,
        output_scales,
    )


def score_channel(truth, estimate, row_count):
    """Return the scores of `estimate`, a row of `dynamics()`, that apply to the `gain_type`.

    A missing interval covers nothing and has infinite width. A NaN gain is not misleading.
    """
    true_gain = truth["true_gain"]
    gain, low, high = estimate["gain"], estimate["low"], estimate["high"]
    if truth["gain_type"] == "zero":
        return {"covers_zero": low <= 0 <= high, "is_omitted": gain == 0}
    if truth["gain_type"] == "infinite":
        # The threshold is the gain of a first-order lag of equal slope, as slow as the record.
        bound = high if true_gain > 0 else low
        is_infinite = gain == true_gain
        is_large = bound / truth["true_slope"] >= row_count
        return {"is_infinite": is_infinite, "admits_integrator": is_infinite or is_large}
    gain_error, is_covered = abs(gain / true_gain - 1), low <= true_gain <= high
    time_constant = truth["true_time_constant"]
    dead_time_error = abs(estimate["dead_time"] - truth["true_dead_time"])
    return {
        "gain_error": gain_error,
        "accurate": gain_error <= 0.1,
        "covered": is_covered,
        "misleading": gain_error > 0.2 and not is_covered,
        "interval_width": (high - low) / abs(true_gain) if low <= high else np.inf,
        "time_constant_accurate": abs(estimate["time_constant"] / time_constant - 1) <= 0.2,
        "dead_time_accurate": dead_time_error <= max(1, 0.1 * time_constant),
    }


def _compute_dynamics(model, scenario):
    try:
        return model.dynamics(u=scenario.operating_point)
    except ls.InputError:
        if not scenario.factors["has_integrator"]:
            raise
        # A nonlinear model with an integrator needs `y` to define its equilibrium.
        return model.dynamics(y=np.nanmedian(scenario.y, axis=0))


def score_scenario(scenario):
    """Fit `NARX()`, and return one dict per channel: factors, truth, estimate and scores.

    If the fit or `dynamics()` fails, `error` is the message and the estimates are NaN.
    """
    columns = ["gain", "low", "high", "time_constant", "dead_time"]
    start_seconds, error_message = time.process_time(), None
    try:
        with warnings.catch_warnings(action="ignore"):
            model = ls.NARX().fit(scenario.u, scenario.y)
            estimates = _compute_dynamics(model, scenario)[columns].to_dict("records")
    except (ls.InputError, ls.DivergenceError) as error:
        estimates = [dict.fromkeys(columns, np.nan)] * len(scenario.truths)
        error_message = str(error)
    status = {"error": error_message, "cpu_seconds": time.process_time() - start_seconds}
    row_count = len(scenario.u)
    return [
        scenario.factors | truth | estimate | score_channel(truth, estimate, row_count) | status
        for truth, estimate in zip(scenario.truths, estimates, strict=True)
    ]
