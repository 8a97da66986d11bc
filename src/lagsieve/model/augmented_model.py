"""The state estimator's form of a model: equations with white noise and a Gaussian initial state.

Each colored noise and each tracked coefficient becomes an additional hidden signal, so the
estimator needs no special case for either.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy from scipy import linalg

from lagsieve.data.record import Variable
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales

#: The minimum noise standard deviation of an output, as a fraction of its training range.
_MIN_NOISE_STD_FRACTION = 1e-6
#: Noise with a unit root has no stationary variance, so its initial covariance is computed with the
#: poles scaled to this radius.
_MAX_POLE_RADIUS = 1 - 1e-7


class GaussianState(NamedTuple):
    """A Gaussian distribution of state `variables`, given the current inputs u.

    The variables equal `mean` + `input_coefficients` @ u + `covariance_factor` @ unit white noise.
    """

    variables: tuple[Variable, ...]
    mean: Floats
    input_coefficients: Floats
    covariance_factor: Floats


@dataclass(frozen=True, eq=False)
class AugmentedModel:
    """A `plant`, and the `model` that adds equations for its noise so that all noise is white.

    `output_by_signal` maps each measured signal to its output. `tracked_signals` are the hidden
    signals that represent coefficients.
    """

    plant: Model
    model: Model
    output_by_signal: dict[str, str]
    initial_distribution: GaussianState
    tracked_signals: tuple[str, ...] = ()

    @property
    def has_hidden_state(self) -> bool:
        """Whether the plant has unmeasured state variables, which a missing input invalidates."""
        return _has_hidden_state(self.plant)


class _NoiseSource(NamedTuple):
    """An AR process w, driven by white noise of `variance`.

    It enters an equation through the FIR filter `ma_coefficients`, which starts at lag 0.
    """

    ar_coefficients: Sequence[float]
    variance: float
    ma_coefficients: Sequence[float]


def augment_model(plant: Model) -> AugmentedModel:
    """Add one hidden signal to `plant` for each noise source of its equations."""
    members = {eq.signal: eq.ensemble_output for eq in plant.equations if eq.ensemble_output}
    output_by_signal = {name: name for name in plant.outputs}
    output_by_signal |= {
        name: output for name, output in members.items() if _has_noise(plant, name)
    }
    noise_equations: list[Equation] = []
    equations, initial_distributions = [], list(_generate_state_priors(plant))
    for equation in plant.equations:
        is_measured = equation.signal in output_by_signal
        min_variance = compute_min_variance(plant, equation.signal) * is_measured
        terms, white_variance = equation.to_dict(), max(equation.noise.variance, min_variance)
        for source in _build_noise_sources(equation, min_variance):
            name = make_unique_name(f"noise {len(noise_equations)}", plant)
            noise_equation = Equation.from_terms(
                name, _build_lagged_terms(name, source.ar_coefficients, 1)
            )
            noise_equations.append(
                replace(noise_equation, noise=NoiseModel(variance=source.variance))
            )
            terms = terms | _build_lagged_terms(name, source.ma_coefficients, 0)
            white_variance = 0.0
            initial_distributions.append(
                _compute_stationary_distribution(name, source, len(plant.inputs))
            )
        equations.append(
            replace(equation.replace_terms(terms), noise=NoiseModel(variance=white_variance))
        )
    model = Model(plant.inputs, plant.outputs, (*noise_equations, *equations), plant.ranges)
    return AugmentedModel(
        plant,
        model,
        output_by_signal,
        _join_distributions(initial_distributions, len(plant.inputs)),
    )


def add_coefficient_states(
    augmented_model: AugmentedModel, indices: Sequence[int]
) -> AugmentedModel:
    """Turn the plant's coefficients at `indices` into constant hidden signals."""
    plant, model = augmented_model.plant, augmented_model.model
    terms = [(equation.signal, term) for equation in plant.equations for term in equation.terms]
    names = {terms[index]: make_unique_name(f"coefficient {index}", plant) for index in indices}
    equations = [
        Equation.from_terms(name, _build_lagged_terms(name, [1.0], 1)) for name in names.values()
    ]
    for equation in model.equations:
        products = {}
        for term, coefficient in equation.to_dict().items():
            if name := names.get((equation.signal, term)):
                term, coefficient = Term((*term.factors, Factor(Variable(name, 0)))), 1.0
            products[term] = coefficient
        equations.append(equation.replace_terms(products))
    model = replace(model, equations=tuple(equations))
    return replace(augmented_model, model=model, tracked_signals=tuple(names.values()))


def compute_min_variance(model: Model, signal: str) -> float:
    return (_MIN_NOISE_STD_FRACTION * model.get_range_width(signal)) ** 2


def compute_covariance_factor(covariance: Floats, power: float = 0.5) -> Floats:
    """Return R with R @ R.T equal to `covariance`, or to its inverse if `power` is -0.5.

    The matrix is scaled to a unit diagonal first, so the accuracy does not depend on the units.
    """
    scale = compute_unit_scales(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * scale * scale[:, None])
    row_scales = np.where(scale > 0, scale, np.inf) ** (-2 * power) if power > 0 else scale
    return row_scales[:, None] * eigenvectors * np.maximum(eigenvalues, 1e-15) ** power


def _has_hidden_state(plant: Model) -> bool:
    return any(signal in plant.hidden for signal, _ in plant.state_variables)


def _has_noise(plant: Model, signal: str) -> bool:
    return plant.get_equation(signal).noise.variance > 0


def _build_noise_sources(equation: Equation, min_variance: float) -> list[_NoiseSource]:
    """Return the noise sources of `equation`, or an empty list if its noise is white.

    Without an ARMA noise model, the simulation error's disturbance model is used if the equation
    has no noise variance, or if a colored simulation error contradicts white equation noise.
    """
    noise = equation.noise
    disturbance = equation.noise.disturbance
    denominator = equation.denominator
    if noise.ma_coefficients or noise.ar_coefficients:
        ma_coefficients = (1.0, *noise.ma_coefficients)
        return [
            _NoiseSource(noise.ar_coefficients, max(noise.variance, min_variance), ma_coefficients)
        ]
    # An FIR equation does not filter its noise.
    is_contradicted = disturbance.variance_fraction and len(denominator) == 1
    if not noise.simulation_variance or (noise.variance and not is_contradicted):
        return []
    # Output error enters the equation filtered by its autoregressive polynomial.
    ma_coefficients = tuple(denominator)
    white_source = _NoiseSource(
        (),
        max((1 - disturbance.variance_fraction) * noise.simulation_variance, min_variance),
        ma_coefficients,
    )
    process_variance = (
        disturbance.variance_fraction
        * noise.simulation_variance
        * (1 - disturbance.pacf_lag_1**2)
        * (1 - disturbance.pacf_lag_2**2)
    )
    ar_source = _NoiseSource(
        (disturbance.pacf_lag_1 * (1 - disturbance.pacf_lag_2), disturbance.pacf_lag_2),
        process_variance,
        ma_coefficients,
    )
    return [white_source, ar_source] if process_variance else [white_source]


def make_unique_name(name: str, model: Model) -> str:
    return make_unique_name(name + "'", model) if name in model.signals else name


def _build_lagged_terms(signal: str, weights: Sequence[float], first_lag: int) -> dict[Term, float]:
    return {
        Term.from_factors(Factor(Variable(signal, lag))): w
        for lag, w in enumerate(weights, first_lag)
    }


def _compute_stationary_distribution(
    name: str, source: _NoiseSource, input_count: int
) -> GaussianState:
    """Return the stationary distribution of the lags of the noise signal `name`."""
    order = len(source.ar_coefficients)
    max_lag = max(order, len(source.ma_coefficients) - 1)
    covariance_factor = np.eye(max_lag)
    if order:
        transition = np.eye(max_lag, k=-1)
        transition[0, :order] = source.ar_coefficients
        transition /= max(np.abs(np.linalg.eigvals(transition)).max() / _MAX_POLE_RADIUS, 1.0)
        # Ill-conditioning near a unit root is harmless.
        with warnings.catch_warnings(action="ignore"):
            covariance_factor = compute_covariance_factor(
                linalg.solve_discrete_lyapunov(
                    transition, np.outer(covariance_factor[0], covariance_factor[0])
                )
            )
    variables = tuple(Variable(name, lag + 1) for lag in range(max_lag))
    covariance_factor = covariance_factor * math.sqrt(source.variance)
    return GaussianState(
        variables, np.zeros(max_lag), np.zeros((max_lag, input_count)), covariance_factor
    )


def _generate_state_priors(plant: Model) -> Iterator[GaussianState]:
    """Yield the plant's priors, then one from the training ranges for the rest of the state.

    Yield nothing if the plant has no hidden state, because measurements then determine the state.
    """
    if not _has_hidden_state(plant):
        return
    covered_variables: set[Variable] = set()
    for prior in plant.priors:
        if covered_variables.isdisjoint(prior.variables):
            covered_variables.update(prior.variables)
            covariance_factor = compute_covariance_factor(prior.precision, -0.5)
            yield GaussianState(
                prior.variables, prior.mean, prior.input_coefficients, covariance_factor
            )
    remaining_variables = tuple(
        variable for variable in plant.state_variables if variable not in covered_variables
    )
    mean = np.array([plant.get_range_center(signal) for signal, _ in remaining_variables])
    covariance_factor = np.diag(
        [plant.get_range_width(signal) / 2 for signal, _ in remaining_variables]
    )
    yield GaussianState(
        remaining_variables,
        mean,
        np.zeros((len(remaining_variables), len(plant.inputs))),
        covariance_factor,
    )


def _join_distributions(distributions: Sequence[GaussianState], input_count: int) -> GaussianState:
    distributions = [
        GaussianState((), np.empty(0), np.empty((0, input_count)), np.empty((0, 0))),
        *distributions,
    ]
    return GaussianState(
        tuple(variable for distribution in distributions for variable in distribution.variables),
        np.concatenate([distribution.mean for distribution in distributions]),
        np.concatenate([distribution.input_coefficients for distribution in distributions]),
        np.ascontiguousarray(
            linalg.block_diag(*(distribution.covariance_factor for distribution in distributions)),
            float,
        ),
    )
