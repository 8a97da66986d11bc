"""CPU time of `GreyBox` against SciPy single shooting and CasADi multiple shooting."""

import time
from itertools import pairwise

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from benchmarks.harness import build_speed_row
from benchmarks.physical_plants import PLANTS, build_estimator, generate_records


def fit_lagsieve(plant, u, y, initial_values):
    return build_estimator(plant, 0).fit(u, y).parameters_["value"].to_numpy()


def fit_scipy(plant, u, y, initial_values):
    """Fit the log parameters and the initial state, with one `solve_ivp` per constant input."""
    inputs, times, state_count = u.to_numpy(), u.index.to_numpy(), len(plant.states)
    boundaries = np.unique(
        [0, *(np.flatnonzero(np.diff(inputs, axis=0).any(axis=1)) + 1), len(u) - 1]
    )

    def compute_residuals(unknowns):
        p = dict(zip(plant.parameters, np.exp(unknowns[state_count:]), strict=True))
        states = [unknowns[:state_count, None]]
        for start, stop in pairwise(boundaries):
            solution = solve_ivp(
                lambda _, x, held_input: plant.compute_derivatives(x, held_input, p),
                times[[start, stop]],
                states[-1][:, -1],
                t_eval=times[start + 1 : stop + 1],
                args=(inputs[start],),
                rtol=1e-6,
            )
            states.append(solution.y)
        return ((np.hstack(states)[get_output_rows(plant)].T - y) / y.std()).to_numpy().ravel()

    start = np.r_[plant.initial_state, np.log(initial_values)]
    return np.exp(least_squares(compute_residuals, start, ftol=1e-6).x[state_count:])


def fit_casadi(plant, u, y, initial_values):
    """Fit by IPOPT, with one Runge-Kutta step and one continuity constraint per sample."""
    import casadi

    casadi.GlobalOptions.setNumpyMode(1)  # the plants call np.sin on symbols

    x, held_input = casadi.SX.sym("x", len(plant.states)), casadi.SX.sym("u", u.shape[1])
    log_p, step = casadi.SX.sym("p", len(plant.parameters)), plant.sample_time
    p = dict(zip(plant.parameters, casadi.vertsplit(casadi.exp(log_p)), strict=True))
    slopes = []
    for fraction in (0, 0.5, 0.5, 1):
        stage = x + fraction * step * slopes[-1] if slopes else x
        slopes.append(casadi.vertcat(*plant.compute_derivatives(stage, held_input, p)))
    next_x = x + step / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    advance = casadi.Function("advance", [x, held_input, log_p], [next_x]).map(len(u) - 1)
    problem = casadi.Opti()
    states, unknowns = problem.variable(len(plant.states), len(u)), problem.variable(len(p))
    problem.subject_to(states[:, 1:] == advance(states[:, :-1], u.to_numpy()[:-1].T, unknowns))
    errors = states[get_output_rows(plant), :] - y.to_numpy().T
    problem.minimize(casadi.sumsqr(np.diag(1 / y.std()) @ errors))
    guess = np.outer(plant.initial_state, np.ones(len(u)))
    guess[get_output_rows(plant)] = y.T
    problem.set_initial(states, guess)
    problem.set_initial(unknowns, np.log(initial_values))
    problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "max_iter": 100})
    return np.exp(problem.solve_limited().value(unknowns))


def get_output_rows(plant):
    return [list(plant.states).index(name) for name in plant.outputs.values()]


def measure_fit(fit, plant, u, y):
    """Return the CPU seconds of `fit` after a short warm-up, and its largest error in percent."""
    initial_values = [value for value, _, _ in build_estimator(plant, 0).parameters.values()]
    with threadpool_limits(1):
        fit(plant, u[:100], y[:100], initial_values)
        start = time.process_time()
        values = fit(plant, u, y, initial_values)
        seconds = time.process_time() - start
    return seconds, 100 * np.abs(values / list(plant.parameters.values()) - 1).max()


def generate_rows(options):
    row_count = 500 if options.is_quick else 5000
    peers = {"solve_ivp in least_squares": fit_scipy, "CasADi multiple shooting": fit_casadi}
    for name in ("pendulum", "DC motor"):
        ((u, y),) = generate_records(PLANTS[name], [0], row_count)
        seconds, error = measure_fit(fit_lagsieve, PLANTS[name], u, y)
        for peer_name, fit in peers.items() if options.with_peers else [(None, None)]:
            peer_seconds, peer_error = measure_fit(fit, PLANTS[name], u, y) if fit else (None, None)
            row = build_speed_row(name, f"{row_count:,} rows", seconds, peer_name, peer_seconds)
            yield row | {"lagsieve error %": error, "peer error %": peer_error}
