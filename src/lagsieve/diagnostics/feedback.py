"""Closed-loop detection: find the inputs that a controller computes from the outputs."""

from itertools import pairwise, product

import numpy as np
lazy from scipy.signal import lfilter
lazy from scipy.special import bdtrc

from lagsieve.data.record import Record
from lagsieve.runtime.arrays import Floats, Indices

#: Maximum lag of a control law: an incremental PID, one sample of delay, and one for the set point.
CONTROL_LAW_ORDER = 4
#: Order of the input's AR model, which the control law must outperform. In open loop, an output
#: carries only information from past inputs.
INPUT_AR_ORDER = 16
#: Order of the ARX model that estimates the plant gains.
PLANT_ORDER = 8
#: Error variance ratios (control law to AR model) below which a law is significant, and nearly
#: exact.
MAX_VARIANCE_RATIO, EXACT_LAW_VARIANCE_RATIO = 0.5, 0.1
#: Loop gains of smaller magnitude have no reliable sign. An inverted plant gives a gain near 1.
MIN_LOOP_GAIN = 0.25
#: Loop gain magnitude above which the plant is considered open-loop unstable.
UNSTABLE_LOOP_GAIN = 300
#: Step response length for the gains, as a fraction of the record. Drift masks slower dynamics.
STEP_LENGTH_FRACTION = 0.1
MIN_ROW_COUNT, MAX_ROW_COUNT = 50, 2000
#: Errors below this fraction of a signal's standard deviation are rounding error.
ROUNDING_TOLERANCE = 1e-5
#: An on/off input has two levels, with a standard deviation under this fraction of their distance.
MAX_LEVEL_SPREAD = 0.1
#: A bound on the probability that an open-loop switch coincides with the output's first crossing of
#: a threshold, and the significance level of the number of coincidences. Runs of equal length
#: double the bound.
COINCIDENCE_PROBABILITY, RELAY_SIGNIFICANCE = 0.15, 5e-3
#: A change of an input above this multiple of its median change is a set point step.
STEP_RATIO = 5.0
#: The F statistic above which a proportional law is significant.
MIN_PROPORTIONAL_F = 50.0
#: Twice the log-likelihood ratio above which the lags of two signals are significant (p = 2e-4).
MIN_LIKELIHOOD_RATIO = 30.0
#: A static relation with an error under this fraction of the innovations has no sensor noise.
MAX_EXACT_STATIC_ERROR = 0.02


def find_feedback_inputs(record: Record) -> list[str]:
    """Return the names of the inputs that depend on the outputs through feedback.

    This is a Granger test that requires a large effect: a low-order control law in the outputs must
    predict an input much better than a high-order AR model does. Outputs also predict an input that
    has direct feedthrough, has measurement noise, or has the same seasonality. Such a law is the
    inverted plant, and its loop gain is positive, whereas a controller's is negative.

    On/off control is not linear, and noise on the logged input hides a proportional law from
    one-step prediction, so each has its own test. Proportional control at one set point gives the
    record of a static plant: it counts as feedback if the relation is exact, because a measured
    output has noise that its input lacks. See `find_ambiguous_inputs` for an inexact one.

    False negative: an undisturbed loop. False positives: a noise-free static plant with a random,
    autocorrelated input, and a noise-free plant with feedthrough and zero static gain, whose record
    equals that of PI control at one set point.
    """
    inputs, outputs, experiment_indices = _prepare_signals(record)
    return [
        name
        for i, name in enumerate(record.inputs)
        if _is_feedback_input(i, inputs, outputs, experiment_indices)
        or any(
            _is_relay_law(inputs[i], y, experiment_indices)
            or _is_proportional_law(inputs[i], y, experiment_indices)
            or _compute_static_error(inputs[i], y, experiment_indices) < MAX_EXACT_STATIC_ERROR
            for y in outputs
        )
    ]


def find_ambiguous_inputs(record: Record) -> dict[str, float]:
    """Return the inputs that are either those of a static plant or under proportional control.

    Each has the error of that relation, relative to the input's innovations.
    """
    inputs, outputs, experiment_indices = _prepare_signals(record)
    errors = {
        name: min(
            (_compute_static_error(u, y, experiment_indices) for y in outputs), default=np.inf
        )
        for name, u in zip(record.inputs, inputs, strict=True)
    }
    return {name: error for name, error in errors.items() if error < np.inf}


def _prepare_signals(record: Record) -> tuple[Floats, Floats, Indices]:
    """Return the standardized inputs and varying outputs, and the experiment of each sample."""
    values = _standardize_signals(record)
    inputs, outputs = values[: len(record.inputs)], values[len(record.inputs) :]
    outputs = outputs[np.nansum(outputs**2, axis=1) > 0]
    return inputs, outputs, record.find_experiment_indices(np.arange(len(record)))


def _is_relay_law(u: Floats, y: Floats, experiment_indices: Indices) -> bool:
    """Return whether a two-level `u` switches when `y` first reaches a threshold.

    Successive runs at one level are compared, so the set point may change. If they differ in
    length, then in open loop `y` passes the lower of their final values well before the switch.
    """
    levels = u[~np.isnan(u)]
    if not len(levels) or not np.ptp(levels):
        return False
    midpoint = (levels.min() + levels.max()) / 2
    upper, lower = levels[levels > midpoint], levels[levels <= midpoint]
    if max(upper.std(), lower.std()) > MAX_LEVEL_SPREAD * (upper.mean() - lower.mean()):
        return False
    states = np.sign(u - midpoint)
    switches = 1 + np.flatnonzero(states[1:] * states[:-1] < 0)[:MAX_ROW_COUNT]
    runs, lengths = list(pairwise(switches.tolist())), np.diff(switches)
    # A constant period may come from a square wave or from pulse-width modulation.
    if len(runs) < 4 or min(np.ptp(np.diff(switches[first::2])) for first in (0, 1)) <= 1:
        return False
    # Equal runs count only if the duty cycle is not 1/2, which excludes a stepped-frequency wave.
    is_asymmetric = np.median(np.abs(np.diff(lengths))) >= 1
    for sign, delay in product((1, -1), (0, 1)):
        paths = [sign * states[a] * y[a - delay : b - delay + 1] for a, b in runs]
        coincidences, unequal_coincidences = [], []
        for index, pair in enumerate(zip(paths, paths[2:], strict=False)):
            start, stop = runs[index][0], runs[index + 2][1]
            final_values = np.array([pair[0][-1], pair[1][-1]])
            is_missing = np.isnan(final_values.sum() + states[start:stop].sum())
            if is_missing or experiment_indices[start] != experiment_indices[stop]:
                continue
            path, length_difference = pair[final_values.argmax()], abs(len(pair[0]) - len(pair[1]))
            lead = len(path) - 1 - np.argmax(path >= final_values.min())
            # A jump at the switch is feedthrough: its effect, not its cause.
            is_gradual = not path[-1] - path[-2] > path[-2] - np.nanmin(path)
            coincidences.append(bool(is_gradual and lead <= length_difference / 4))
            if length_difference:
                unequal_coincidences.append(coincidences[-1])
        if _is_significant_majority(unequal_coincidences, COINCIDENCE_PROBABILITY) or (
            is_asymmetric and _is_significant_majority(coincidences, 2 * COINCIDENCE_PROBABILITY)
        ):
            return True
    return False


def _is_significant_majority(outcomes: list[bool], probability: float) -> bool:
    """Return whether most `outcomes` are true, and significantly more than `probability` gives."""
    count = sum(outcomes)
    is_majority = 2 * count >= len(outcomes) > 0
    return bool(is_majority and bdtrc(count - 1, len(outcomes), probability) < RELAY_SIGNIFICANCE)


def _is_proportional_law(u: Floats, y: Floats, experiment_indices: Indices) -> bool:
    """Return whether u = gain * (set point - y), with a set point that changes in steps.

    Between the steps, the changes of `u` are proportional to those of `y`, and of the opposite
    sign to those at the steps. A regression over whole segments averages out noise on `u`.
    """
    if len(u) < MIN_ROW_COUNT:
        return False
    changes = np.abs(np.diff(u))
    is_boundary = np.diff(experiment_indices) != 0
    changes[is_boundary] = np.nan
    if np.isnan(changes).all() or not (typical_change := np.nanmedian(changes)):
        return False
    is_step = changes > STEP_RATIO * typical_change
    segment_indices = np.r_[0, np.cumsum(is_step | is_boundary)]
    mask = ~np.isnan(u + y)
    _, labels, counts = np.unique(segment_indices[mask], return_inverse=True, return_counts=True)
    if not 1 < len(counts) < len(labels) / 10:
        return False
    u, y = u[mask], y[mask]
    u_means, y_means = ((np.bincount(labels, x) / counts)[labels] for x in (u, y))
    u_within, y_within = u - u_means, y - y_means
    slope = u_within @ y_within / (y_within @ y_within + ROUNDING_TOLERANCE)
    errors = u_within - slope * y_within
    explained_ratio = slope * (u_within @ y_within) / (errors @ errors + ROUNDING_TOLERANCE)
    is_white = errors @ errors < np.sum(np.diff(errors) ** 2)  # autocorrelation under 0.5
    is_negative = slope * np.mean(u_means * y_means) < 0
    return bool(is_white and is_negative and explained_ratio * len(u) > MIN_PROPORTIONAL_F)


def _compute_static_error(u: Floats, y: Floats, experiment_indices: Indices) -> float:
    """Return the error of u = gain * y[t] + offset, relative to the innovations of `u`.

    Return infinity unless the record fits a loop that only a disturbance drives: `y` is random and
    autocorrelated, and y[t] explains most of `u` and leaves nothing to the past of either signal.
    """
    (lags,) = _build_lag_arrays(experiment_indices, (np.array([u, y]), CONTROL_LAW_ORDER))
    if len(lags) < MIN_ROW_COUNT:
        return np.inf
    lags = lags - lags.mean(axis=0)
    target, columns = lags[:, 0, 0], lags.reshape(len(lags), -1)[:, 1:]
    static_errors, dynamic_errors, innovations = (
        target - design @ _solve_weighted_least_squares(design, target, np.ones(len(target)))
        for design in (lags[:, 1, :1], columns, lags[:, 0, 1:])
    )
    total, static, dynamic, innovation = (
        np.mean(errors**2) + ROUNDING_TOLERANCE**2
        for errors in (target, static_errors, dynamic_errors, innovations)
    )
    # A designed input is predictable, or has sparse innovations (steps). Gaussian ones give 0.67.
    is_random = np.median(np.abs(innovations)) > 0.5 * np.sqrt(innovation) > 1e-3
    is_random &= len(np.unique(target)) > MIN_ROW_COUNT / 5
    min_ratio = np.exp(-MIN_LIKELIHOOD_RATIO / len(target))
    is_static = static < MAX_EXACT_STATIC_ERROR**2 * innovation or dynamic > min_ratio * static
    if is_random and is_static and innovation < min_ratio * total and static < total / 2:
        return float(np.sqrt(static / innovation))
    return np.inf


def _is_feedback_input(
    input_index: int, inputs: Floats, outputs: Floats, experiment_indices: Indices
) -> bool:
    """Return whether a control law with negative loop gain explains `inputs[input_index]`."""
    u = inputs[input_index]
    # The controller may run slower than the logger, so use only the samples where `u` changes.
    change_indices = np.flatnonzero(np.diff(u, prepend=np.nan) != 0)
    other_inputs = np.nan_to_num(np.delete(inputs, input_index, axis=0))
    variance_ratio, controller_gains = _fit_control_law(
        u[change_indices],
        other_inputs[:, change_indices],
        outputs[:, change_indices],
        experiment_indices[change_indices],
    )
    if variance_ratio >= MAX_VARIANCE_RATIO:
        return False
    if np.clip(controller_gains, -1, 1) @ np.nanmean(outputs * u, axis=1) < -MIN_LOOP_GAIN:
        return True  # negative feedback on outputs that track the set point
    # With integral action at one set point, the loop gain is not identifiable and the input drifts.
    threshold = MIN_LOOP_GAIN if np.nanmean(u[1:] * u[:-1]) > 0.5 else -MIN_LOOP_GAIN
    # Collinear inputs split a gain arbitrarily, so the single-input model must confirm it.
    plant_gains = (
        _estimate_plant_gains(inputs, outputs, experiment_indices)[input_index],
        _estimate_plant_gains(u[None], outputs, experiment_indices)[0],
    )
    loop_gain = max(controller_gains @ gain for gain in plant_gains)
    max_loop_gain = threshold if variance_ratio < EXACT_LAW_VARIANCE_RATIO else -UNSTABLE_LOOP_GAIN
    return bool(loop_gain < max_loop_gain)


def _standardize_signals(record: Record) -> Floats:
    values = record.mask_zero_weight_outliers().values.copy()
    for row in values:
        if len(valid_values := row[~np.isnan(row)]):
            row[:] = (
                (row - valid_values.mean()) / valid_values.std()
                if np.ptp(valid_values)
                else 0 * row
            )
    return values


def _fit_control_law(
    u: Floats, other_inputs: Floats, outputs: Floats, experiment_indices: Indices
) -> tuple[float, Floats]:
    """Fit a control law that predicts `u` from `outputs`.

    Return its error variance relative to that of an AR model of `u`, and its mean step response for
    each output.
    """
    signal_groups = (u[None], INPUT_AR_ORDER), (outputs, CONTROL_LAW_ORDER), (other_inputs, 1)
    input_lags, output_lags, other_input_lags = _build_lag_arrays(
        experiment_indices, *signal_groups
    )
    target, past_inputs = input_lags[:, 0, 0], input_lags[:, 0, 1:]
    if not len(outputs) or len(target) < MIN_ROW_COUNT * len(outputs):
        return 1.0, np.zeros(len(outputs))
    # Another input, such as the integral of `u`, may predict `u` as well as the outputs do.
    _, baseline_error = _fit_robust_regression(
        np.c_[past_inputs, other_input_lags.reshape(len(target), -1)], target
    )
    coefficients, error = _fit_robust_regression(
        np.c_[past_inputs[:, :CONTROL_LAW_ORDER], output_lags.reshape(len(target), -1)], target
    )
    step_responses = np.cumsum(coefficients[CONTROL_LAW_ORDER:].reshape(len(outputs), -1), axis=1).T
    for t in range(1, len(step_responses)):
        step_responses[t] += coefficients[:t] @ step_responses[t - 1 :: -1]
    error_ratio = (error + ROUNDING_TOLERANCE) / (baseline_error + ROUNDING_TOLERANCE)
    return error_ratio**2, step_responses.mean(axis=0)


def _estimate_plant_gains(inputs: Floats, outputs: Floats, experiment_indices: Indices) -> Floats:
    """Return inputs x outputs gains from the ARX step responses, which need not settle."""
    input_lags, output_lags = _build_lag_arrays(
        experiment_indices, (inputs, PLANT_ORDER), (outputs, PLANT_ORDER)
    )
    if len(output_lags) < MIN_ROW_COUNT:
        return np.zeros((len(inputs), len(outputs)))
    gains, unit_step = [], np.ones(round(STEP_LENGTH_FRACTION * len(experiment_indices)))
    for single_output_lags in output_lags.transpose(1, 0, 2):
        design = np.c_[single_output_lags[:, 1:], input_lags.reshape(len(single_output_lags), -1)]
        coefficients = _solve_weighted_least_squares(
            design - design.mean(axis=0), single_output_lags[:, 0], np.ones(len(single_output_lags))
        )
        denominator = np.r_[1, -coefficients[:PLANT_ORDER]]
        numerators = coefficients[PLANT_ORDER:].reshape(len(inputs), -1)
        responses = (lfilter(numerator, denominator, unit_step) for numerator in numerators)
        gains.append(
            [
                np.r_[0, response[np.abs(response) < 1 / ROUNDING_TOLERANCE**2]][-1]
                for response in responses
            ]
        )
    return np.transpose(gains)


def _build_lag_arrays(
    experiment_indices: Indices, *signal_groups: tuple[Floats, int]
) -> list[Floats]:
    """Return a rows x signals x (order + 1) array for each (signals, order) in `signal_groups`.

    Only rows with all lags present are used, and at most `MAX_ROW_COUNT` of them.
    """
    max_lag = max(order for _, order in signal_groups)
    rows = np.arange(max_lag, len(experiment_indices))
    rows = rows[experiment_indices[rows] == experiment_indices[rows - max_lag]]
    for signals, order in signal_groups:
        cumulative_missing_counts = np.r_[0, np.cumsum(np.isnan(signals).any(axis=0))]
        rows = rows[cumulative_missing_counts[rows + 1] == cumulative_missing_counts[rows - order]]
    # Sample randomly, because a fixed stride can alias with a periodic set point.
    if len(rows) > MAX_ROW_COUNT:
        rows = np.random.default_rng(0).choice(rows, MAX_ROW_COUNT, replace=False)
    return [
        signals[:, rows[:, None] - np.arange(order + 1)].transpose(1, 0, 2)
        for signals, order in signal_groups
    ]


def _fit_robust_regression(design: Floats, target: Floats) -> tuple[Floats, float]:
    """Return the coefficients and median absolute error of an iteratively reweighted fit.

    The weights suppress rare jumps, such as set point steps.
    """
    design = np.c_[design, np.ones(len(target))]
    errors = np.abs(target - design[:, 0])  # initial guess: zero-order hold
    for _ in range(8):
        # Cauchy weights
        weights = 1 / (1 + (errors / (2 * np.median(errors) + ROUNDING_TOLERANCE)) ** 2)
        coefficients = _solve_weighted_least_squares(design, target, weights)
        errors = np.abs(target - design @ coefficients)
    return coefficients[:-1], float(np.median(errors))


def _solve_weighted_least_squares(design: Floats, target: Floats, weights: Floats) -> Floats:
    """Solve with a small ridge penalty, because an exact control law makes the lags collinear."""
    weighted_transpose = design.T * weights
    ridge = len(target) * (ROUNDING_TOLERANCE / 10) ** 2 * np.eye(design.shape[1])
    return np.asarray(
        np.linalg.solve(weighted_transpose @ design + ridge, weighted_transpose @ target), float
    )
