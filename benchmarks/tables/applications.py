"""Gains and their intervals, forecasts, and MPC on fitted models."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import lagsieve as ls

ROW_COUNT = 1000
NOISE_POLES = {"white": 0.0, "colored": 0.9}  # the pole of the noise on the output
FORECASTERS = {
    "NARX()": ls.NARX(),
    **{f"NARX(horizon={h})": ls.NARX(horizon=h) for h in (1, 6, 24)},
    "NARX(26, 3, Polynomial(1), Exchange())": ls.NARX(26, 3, ls.Polynomial(1), ls.Exchange()),
}
SET_POINT = np.array([45.0, 38.0])


def simulate_first_order_plant(seed, noise_pole):
    """Simulate a plant with random gain, time constant and delay, and 5% output noise."""
    rng = np.random.default_rng(seed)
    gain, time_constant = rng.choice([-1, 1]) * rng.uniform(0.5, 5), rng.uniform(3, 30)
    delay, pole = int(rng.integers(21)), np.exp(-1 / time_constant)
    u = np.repeat(rng.uniform(-1, 1, ROW_COUNT), rng.integers(10, 80, ROW_COUNT))[: ROW_COUNT + 200]
    y = lfilter([0] * (delay + 1) + [gain * (1 - pole)], [1, -pole], u)
    noise = lfilter([1], [1, -noise_pole], rng.normal(size=len(u)))
    y += 0.05 * y.std() * noise / noise.std()
    return u[200:], y[200:], (gain, time_constant, delay)


def generate_dynamics_rows(options):
    for name, noise_pole in NOISE_POLES.items():
        checks = []
        for seed in range(10 if options.is_quick else 100):
            u, y, (gain, time_constant, delay) = simulate_first_order_plant(seed, noise_pole)
            (estimate,) = ls.NARX(n_jobs=1).fit(u, y).dynamics().itertuples()
            checks.append(
                {
                    "gain within 2%": abs(estimate.gain / gain - 1) < 0.02,
                    "time constant within 10%": abs(estimate.time_constant / time_constant - 1)
                    < 0.1,
                    "dead time within 1 sample": abs(estimate.dead_time - delay) <= 1,
                    "90% interval covers": estimate.low <= gain <= estimate.high,
                }
            )
        yield {"noise, % of plants": name} | (100 * pd.DataFrame(checks).mean()).to_dict()


def generate_arx_errors(u, y, split_index, horizons):
    """Yield the test RMSE at each of `horizons` for ARX with 26 output lags and 3 input lags."""
    regressors = np.column_stack(
        [np.roll(y, k) for k in range(1, 27)] + [np.roll(u, k, 0) for k in (1, 2, 3)] + [y * 0 + 1]
    )
    coefficients = np.linalg.lstsq(regressors[26:split_index], y[26:split_index])[0]
    lagged_outputs, input_term = regressors[:, :26], regressors[:, 26:] @ coefficients[26:]
    for step in range(1, max(horizons) + 1):
        prediction = lagged_outputs @ coefficients[:26] + input_term
        lagged_outputs = np.roll(np.column_stack([prediction, lagged_outputs[:, :-1]]), 1, 0)
        if step in horizons:
            yield ls.rmse(y[split_index:], prediction[split_index:])


def generate_forecast_rows(options):
    log = ls.read(options.records_directory / "logs/ETTh2.csv")[:11_520]
    split_index = 8640
    horizons = (1, 6, 24)
    u, y = log.drop(columns="OT"), log.OT
    errors = {
        "ARX(26, 3), least squares": generate_arx_errors(
            u.to_numpy(), y.to_numpy(), split_index, horizons
        )
    }
    for name, model in FORECASTERS.items():
        model.set_params(n_jobs=1).fit(u[:split_index], y[:split_index])
        errors[name] = [
            ls.rmse(y[split_index:], model.predict(u, y, h)[split_index:]) for h in horizons
        ]
    for name, horizon_errors in errors.items():
        yield {"ETTh2, RMSE": name} | {
            f"{h} h": e for h, e in zip(horizons, horizon_errors, strict=True)
        }


def simulate_mpc(model, duration_minutes=20):
    """Simulate the board and MPC of docs/export.md from ambient; return final temperatures."""
    import casadi

    sample_time, step_function = round(model.model_.sample_time), model.to_casadi()
    hold_length = max(10 // sample_time, 1)
    problem = casadi.Opti()
    input_sequence = problem.variable(2, 30)
    state, output_bias, previous_input = (
        problem.parameter(size) for size in (step_function.size1_in("x"), 2, 2)
    )
    _, predicted_outputs = step_function.mapaccum(30 * hold_length)(
        state, casadi.kron(input_sequence, np.ones((1, hold_length)))
    )
    input_increments = casadi.diff(casadi.horzcat(previous_input, input_sequence), 1, 1)
    problem.minimize(
        casadi.sumsqr(predicted_outputs + output_bias - SET_POINT) / hold_length
        + 0.1 * casadi.sumsqr(input_increments)
    )
    problem.subject_to(problem.bounded(0, input_sequence, 100))
    solver_options = {"print_level": 0, "sb": "yes", "max_iter": 50}
    problem.solver("ipopt", {"print_time": False, "expand": True}, solver_options)
    controller = problem.to_function(
        "mpc", [state, output_bias, previous_input], [input_sequence[:, 0]]
    )

    rng = np.random.default_rng(0)
    heater_temperatures, sensor_temperatures = np.full((2, 2), 21.0)
    power, error, warmup_sample_count = np.zeros(2), np.zeros(2), model.warmup_ + 20
    x = model.initial_state(
        np.zeros((warmup_sample_count, 2)),
        np.full((warmup_sample_count, 2), 21.0),
        with_inputs=True,
    )
    x = x.to_numpy()
    for sample in range(60 * duration_minutes // sample_time):
        if sample % hold_length == 0:
            power = controller(x, error, power).full().ravel()
        x, predicted_output = step_function(x, power)
        error = sensor_temperatures + 0.1 * rng.normal(size=2) - predicted_output.full().ravel()
        for _ in range(sample_time):
            heat_loss = 0.01 * (heater_temperatures - 21) + 5.1e-11 * (
                (heater_temperatures + 273) ** 4 - 294**4
            )
            heater_temperatures += (
                [0.01, 0.0075] * power
                - heat_loss
                + 0.003 * (heater_temperatures[::-1] - heater_temperatures)
            ) / 2
            sensor_temperatures += (heater_temperatures - sensor_temperatures) / 20
    return sensor_temperatures


def generate_control_rows(options):
    for board, is_constrained in product("abh", (False, True)):
        log = ls.read(options.records_directory / f"logs/tclab_mimo_{board}.txt")
        u, y = log.iloc[:, :2], log.iloc[:, 2:4]
        gains = dict.fromkeys(u, (0, None)) if is_constrained else None
        model = ls.NARX(gains=gains, n_jobs=1).fit(u, y)
        tracking_errors = simulate_mpc(model) - SET_POINT
        yield {
            "log": f"tclab_mimo_{board}",
            "gain constraint": "non-negative" if is_constrained else "none",
            "gains": ", ".join(f"{gain:.2f}" for gain in model.dynamics().gain),
            "T1 error, K": float(tracking_errors[0]),
            "T2 error, K": float(tracking_errors[1]),
        }


def generate_rows(options):
    with warnings.catch_warnings(action="ignore"):
        yield from generate_dynamics_rows(options)
        if options.records_directory:
            yield from generate_forecast_rows(options)
            yield from generate_control_rows(options)
