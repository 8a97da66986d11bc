"""Trials of the workflow steps on the true plants of single-loop scenarios."""

import copy
import warnings
from itertools import count, islice

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.scenarios import CLOSED_LOOP_EXPERIMENTS, generate_scenario

IMPULSE_RESPONSE_LENGTH = 2**14


def generate_loop_scenarios(first_seed, scenario_count):
    """Return the first scenarios from `first_seed` on that have one input and one output."""
    scenarios = map(generate_scenario, count(first_seed))
    return list(islice((s for s in scenarios if len(s.truths) == 1), scenario_count))


def fit_quietly(u, y):
    with warnings.catch_warnings(action="ignore"):
        return ls.NARX(n_jobs=1).fit(u, y)


def evaluate_true_response(scenario, frequencies, input_level):
    """Return the true response at `input_level`, for `frequencies` in cycles per sample."""
    (subsystem,), z = scenario.subsystems, np.exp(2j * np.pi * np.asarray(frequencies))
    (channel,) = subsystem.channels
    impulse_response = channel.compute_impulse_response(IMPULSE_RESPONSE_LENGTH)
    if channel.is_integrating:
        response = np.polyval(np.diff(impulse_response, prepend=0)[::-1], 1 / z) / (1 - 1 / z)
    else:
        response = np.polyval(impulse_response[::-1], 1 / z)
    level = (input_level - scenario.input_offsets) / scenario.input_scales
    slope = subsystem.compute_gains(level)[0] / channel.gain
    return response * slope * scenario.output_scales[0] / scenario.input_scales[0]


def compute_true_sensitivity(scenario, tuning):
    """Return the maximum sensitivity of `tuning` on the true plant; infinite if it is unstable."""
    frequencies = np.geomspace(1e-6, 0.4999, 1500)
    s = 2j * np.tan(np.pi * frequencies)
    controller = tuning.kp * (1 + 1 / (tuning.ti * s) + tuning.td * s / (1 + tuning.tf * s))
    plant = evaluate_true_response(scenario, frequencies, tuning.simulation.input.iloc[0])
    distance = 1 + controller * plant
    # Nyquist's criterion: each integrator starts the phase 90 degrees lower, and it must end at 0.
    integrator_count = 1 + scenario.factors["has_integrator"]
    phase = np.unwrap(np.angle(distance * 1j**integrator_count)) - integrator_count * np.pi / 2
    return 1 / np.abs(distance).min() if abs(phase[-1]) < np.pi / 2 else np.inf


def run_tuning_trial(scenario, model, controller, max_sensitivity):
    """Return the maximum sensitivity on the true plant, or NaN if the tuning is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tuning = model.tune_pid(controller, max_sensitivity)
    except ls.InputError:
        return np.nan
    return compute_true_sensitivity(scenario, tuning)


def simulate_plant(scenario, u, rng=None, noise_pole=0.0):
    """Return the output for `u`, from rest at u[0]. With `rng`, add the scenario's noise level."""
    presample_count = 0 if scenario.factors["has_integrator"] else 2000
    padded_u = np.pad(np.ravel(u), (presample_count, 0), "edge")[:, None]
    y = scenario.simulate_outputs(padded_u)[presample_count:, 0]
    if rng is None:
        return y
    innovations = rng.normal(0, np.sqrt(1 - noise_pole**2), len(y) + 200)
    return y + get_noise_std(scenario) * lfilter([1], [1, -noise_pole], innovations)[200:]


def get_noise_std(scenario):
    return scenario.factors["noise_std"] * scenario.output_scales[0]


def generate_steps(scenario, rng, row_count, amplitude=1.0):
    """Return random levels within `amplitude` of the input range, which start at rest."""
    hold_lengths = 1 + (scenario.factors["time_scale"] * rng.uniform(1, 5, row_count)).astype(int)
    step_indices = np.searchsorted(hold_lengths.cumsum(), np.arange(row_count))
    levels = np.append(0, rng.uniform(-amplitude, amplitude, row_count))[step_indices]
    return scenario.input_offsets[0] + scenario.input_scales[0] * levels


def run_design_trial(scenario):
    """Return the test RMSE after a designed second experiment, and after a PRBS.

    The first experiment is random steps over half of the input range. The clock period of the PRBS
    is the plant's true time scale, and both second experiments have the same noise.
    """
    factors, rng = scenario.factors, np.random.default_rng(scenario.factors["seed"])
    row_count = int(np.clip(20 * factors["time_scale"], 150, 600))
    noise_pole = 0.8 * (factors["noise"] == "colored")
    first_u = generate_steps(scenario, rng, row_count, 0.5)
    first_y = simulate_plant(scenario, first_u, rng, noise_pole)
    (rest_level,), (scale,) = scenario.input_offsets, scenario.input_scales
    bounds = rest_level - scale, rest_level + scale
    inputs = {
        "design": fit_quietly(first_u, first_y).design_experiment(row_count, {"u": bounds}).u,
        "prbs": ls.generate_prbs(
            row_count, bounds, hold=round(factors["time_scale"]), random_state=factors["seed"]
        ),
    }
    test_u = np.pad(generate_steps(scenario, rng, 4 * row_count), (100, 0), "edge")
    test_y, errors = simulate_plant(scenario, test_u), {}
    for name, u in inputs.items():
        u = np.append(np.full(10, rest_level), u)
        y = simulate_plant(scenario, u, copy.deepcopy(rng), noise_pole)
        model = fit_quietly([first_u, u], [first_y, y])
        try:
            with warnings.catch_warnings(action="ignore"):
                errors[name] = ls.rmse(
                    test_y, model.simulate(test_u, test_y[: max(100, model.warmup_)])
                )
        except ls.DivergenceError:
            errors[name] = np.inf
    return errors


def fit_monitoring_model(scenario, noise_pole):
    """Fit 1,000 rows of random steps that reach both limits of the input."""
    rng = np.random.default_rng([scenario.factors["seed"], 1])
    u = generate_steps(scenario, rng, 1000, 1.3)
    u = np.clip(u, *(scenario.input_offsets + np.array([-1, 1]) * scenario.input_scales))
    return fit_quietly(u, simulate_plant(scenario, u, rng, noise_pole))


def run_monitoring_trial(scenario, model, noise_pole, row_count=10_000):
    """Return the false alarms in `row_count` rows, and each fault's alarm (delay, kind)."""
    rng, onset = np.random.default_rng([scenario.factors["seed"], 2]), 300
    low, high = model.model_.ranges["u"]
    u = np.clip(generate_steps(scenario, rng, row_count), low, high)
    y = simulate_plant(scenario, u, rng, noise_pole)
    results = {"false alarms": len(model.detect_faults(u, y))}
    u, y, is_faulty = u[:1000], y[:1000], np.arange(1000) >= onset
    rest_level = scenario.input_offsets[0]
    amplified_u = np.where(is_faulty, rest_level + 1.3 * (u - rest_level), u)
    faulty_outputs = {
        "bias": y + 3 * get_noise_std(scenario) * is_faulty,
        "gain": y + simulate_plant(scenario, amplified_u) - simulate_plant(scenario, u),
        "stuck": np.where(is_faulty, y[onset - 1], y),
    }
    for fault, faulty_y in faulty_outputs.items():
        alarms = model.detect_faults(u, faulty_y).query(f"start >= {onset}")
        results[fault] = (
            (alarms.start.iloc[0] - onset, alarms.kind.iloc[0]) if len(alarms) else (np.inf, "")
        )
    return results


def run_coverage_trial(scenario):
    """Return whether the 90% band covers the true magnitude at each frequency.

    The result is None unless the scenario is linear and in open loop.
    """
    is_linear = scenario.subsystems[0].nonlinearity == "none"
    if not is_linear or scenario.factors["experiment"] in CLOSED_LOOP_EXPERIMENTS:
        return None
    try:
        table = ls.estimate_frequency_response(scenario.u, scenario.y)
    except ls.TooFewRowsError:
        return None
    magnitude = np.abs(evaluate_true_response(scenario, table.frequency, scenario.input_offsets))
    return ((table.low <= magnitude) & (magnitude <= table.high)).to_numpy()
