"""Initial networks: a linear state-space model, extended by random states and tanh units."""

import numpy as np
lazy from scipy.linalg import cdf2rdf

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.network.network import Network
from lagsieve.identify.estimation.network.training import compute_scales
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.model.term import Factor
from lagsieve.runtime.arrays import Floats

_ADDED_STATE_COUNT, _UNIT_COUNT = 10, 16
#: The decay rates per sample of the added states are spaced geometrically between these.
_MIN_RATE, _MAX_RATE = 1 / 128, 0.9
#: The slowest added state has at most this fraction of the record length as its time constant.
_MAX_TIME_CONSTANT_FRACTION = 1 / 8
#: Standard deviations of the initial bias of a unit, and of the units' total effect on a state.
_BIAS_STD, _FEEDBACK_STD = 0.5, 0.3
#: The initial size of a trainable weight that should have no effect, since 0 is structural.
_NEGLIGIBLE_WEIGHT = 1e-12


def build_input_factors(record: Record, variables: set[Variable]) -> tuple[Factor, ...]:
    """Return the centered factor of each of the input `variables`."""
    return tuple(Factor(v, offset=float(np.nanmean(record[v.signal]))) for v in sorted(variables))


def build_constant_network(record: Record, inputs: tuple[Factor, ...]) -> Network:
    """Return the network without states and units whose outputs are the means of `record`."""
    weights = np.zeros((len(record.outputs), len(inputs) + 1))
    weights[:, -1] = np.nanmean(record.output_values, axis=1)
    return Network(inputs, 0, 0, weights)


def build_modal_network(fit: SimulationFit, inputs: tuple[Factor, ...]) -> tuple[Network, Floats]:
    """Return the linear model of `fit` in real modal form, and its states x samples in the record.

    Each mode has zero mean and unit variance. The states are NaN where `fit` has no simulation.
    """
    model, variables = fit.model, fit.model.state_variables
    n, basis = len(variables), np.eye(len(variables) + len(inputs) + 1)
    # Express each variable as a row of weights on the features.
    rows = dict(zip(variables, basis, strict=False))
    rows |= {f.variable: basis[n + i] + f.offset * basis[-1] for i, f in enumerate(inputs)}
    for equation in model.equations:
        term_rows = [
            rows[t.factors[0].variable] - t.factors[0].offset * basis[-1]
            if t.factors
            else basis[-1]
            for t in equation.terms
        ]
        rows[Variable(equation.signal, 0)] = np.dot(equation.coefficients, term_rows)
    next_variables = [
        *(Variable(s, lag - 1) for s, lag in variables),
        *(Variable(y, 0) for y in model.outputs),
    ]
    weights = np.array([rows[variable] for variable in next_variables])

    transition, modes = cdf2rdf(*np.linalg.eig(weights[:n, :n]))
    simulation, samples = (
        fit.simulate_signals(),
        np.flatnonzero(fit.segments.steps_until_start == 0),
    )
    states = np.array([simulation[signal][samples - lag] for signal, lag in variables])
    means = states.mean(axis=1)
    states = np.linalg.solve(modes, states - means[:, None])
    is_coupled = (transition != 0) | np.eye(n, dtype=bool)  # a complex pair has one scale
    scales = np.sqrt(is_coupled @ compute_scales(states) ** 2 / is_coupled.sum(axis=1))
    weights[:, -1] += weights[:, :n] @ means
    weights[:n, -1] -= means
    weights[:n] = np.linalg.solve(modes * scales, weights[:n])
    weights[:, :n] = weights[:, :n] @ (modes * scales)
    weights[:n, :n] = transition
    trajectory = np.full((n, len(fit.record)), np.nan)
    trajectory[:, fit.segments.source_indices[samples]] = states / scales[:, None]
    return Network(inputs, n, 0, weights), trajectory


def extend_network(linear: Network, record: Record, rng: np.random.Generator) -> Network:
    """Add random stable states and tanh units to `linear`, without changing its outputs.

    The states are coupled only through the units, which are bounded. So a network whose poles are
    stable cannot diverge, whatever its other weights.
    """
    mode_count, input_count = linear.state_count, len(linear.inputs)
    n = mode_count + _ADDED_STATE_COUNT
    shape = _UNIT_COUNT + n + len(record.outputs), n + input_count + 1 + _UNIT_COUNT
    network = Network(linear.inputs, n, _UNIT_COUNT, _NEGLIGIBLE_WEIGHT * rng.normal(size=shape))
    weights, constant = network.weights, network.constant_column
    weights[network.state_rows, :n] = weights[:_UNIT_COUNT, constant + 1 :] = 0.0
    weights[:_UNIT_COUNT, :constant] = rng.normal(0, constant**-0.5, (_UNIT_COUNT, constant))
    weights[:_UNIT_COUNT, constant] = rng.normal(0, _BIAS_STD, _UNIT_COUNT)

    min_rate = min(max(_MIN_RATE, 1 / (_MAX_TIME_CONSTANT_FRACTION * len(record))), _MAX_RATE)
    rates = np.geomspace(min_rate, _MAX_RATE, _ADDED_STATE_COUNT)[:, None]
    added_rows = weights[network.state_rows][mode_count:]
    added_rows[:, mode_count:n] = np.diagflat(1 - rates)
    for block, std in (
        (added_rows[:, n:constant], 1.0),
        (added_rows[:, constant + 1 :], _FEEDBACK_STD),
    ):
        block[:] = rates * rng.normal(0, std / block.shape[1] ** 0.5, block.shape)

    weights[:, n:constant] /= compute_scales(
        np.array([record[f.variable.signal] - f.offset for f in linear.inputs])
    )
    weights[network.output_rows] *= np.sqrt(record.variances)[:, None]
    linear_rows = np.r_[
        _UNIT_COUNT : _UNIT_COUNT + mode_count, network.output_rows.start : shape[0]
    ]
    linear_block = np.ix_(linear_rows, np.r_[:mode_count, n : constant + 1])
    weights[linear_block] = np.where(linear.weights, linear.weights, weights[linear_block])
    return network
