"""The gradient of a model's one-step prediction with respect to its fitted parameters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.model.augmented_model import AugmentedModel, augment_model
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.filter_derivatives import Derivatives
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats

#: Maximum rows x parameters. Above it the whiteness test omits the gradients, and is conservative.
MAX_ELEMENT_COUNT = 10_000_000
#: Rows x parameters x terms. Above this, hidden signals that depend on the inputs alone are
#: omitted: in open loop their derivatives are uncorrelated with past residuals. The filter then
#: also omits the equations that the output does not depend on.
MAX_OPERATION_COUNT = 100_000_000

#: The augmented model's coefficients that depend on one parameter: a map from (signal, term) to the
#: derivative with respect to that parameter.
type _Parameter = dict[tuple[str, Term], float]


def compute_prediction_gradients(model: Model, record: Record, output: str) -> Floats | None:
    """Return the `regressors` of `box_pierce` as rows x parameters, from one pass of the filter.

    The result is None if the model has no freely fitted parameters, or too many for the record.
    """
    # The parameters of a regularized or averaged model are not free.
    if model.covariance is None:
        return None
    augmented_model, source_signals = augment_model(model), model.find_dependencies([output])
    signals = [output, *(signal for signal in model.hidden if signal in source_signals)]
    parameters = _list_parameters(augmented_model, signals)
    if len(record) * len(parameters) * augmented_model.model.n_terms > MAX_OPERATION_COUNT:
        signals = [
            signal for signal in signals if model.find_dependencies([signal]) & set(model.outputs)
        ]
        model = _select_equations(model, source_signals)
        augmented_model = augment_model(model)
        parameters = _list_parameters(augmented_model, signals)
    if not 0 < len(parameters) * len(record) <= MAX_ELEMENT_COUNT:
        return None
    keys = (
        (equation.signal, term)
        for equation in augmented_model.model.equations
        for term in equation.terms
    )
    term_indices = dict(zip(keys, count(), strict=False))
    seeds = [
        (term_indices[key], index, weight)
        for index, parameter in enumerate(parameters)
        for key, weight in parameter.items()
    ]
    samples = np.array([record[signal] for signal in (*model.inputs, *model.outputs)])
    estimator, gradient_blocks = StateEstimator(augmented_model), []
    for start, stop in record.experiments:
        derivatives = Derivatives.allocate_zeros(
            augmented_model.model, seeds, model.outputs.index(output), stop - start
        )
        estimator.reset_state()
        estimator.filter_samples(samples[:, start:stop], derivatives=derivatives)
        gradient_blocks.append(derivatives.predictions[augmented_model.model.max_lag :])
    gradients = np.vstack(gradient_blocks)
    return gradients if np.isfinite(gradients).all() else None


def _select_equations(model: Model, signals: set[str]) -> Model:
    """Return the model of `signals` alone, which must include every signal that they read."""
    return replace(
        model,
        outputs=tuple(output for output in model.outputs if output in signals),
        equations=tuple(equation for equation in model.equations if equation.signal in signals),
        priors=tuple(prior for prior in model.priors if signals.issuperset(dict(prior.variables))),
        covariance=None,
    )


def _list_parameters(augmented_model: AugmentedModel, signals: list[str]) -> list[_Parameter]:
    """Return the fitted parameters of the equations of `signals`, in the model's order."""
    equations = (
        equation for equation in augmented_model.plant.equations if equation.signal in signals
    )
    return [
        parameter
        for equation in equations
        for parameter in _generate_parameters(augmented_model, equation)
    ]


def _generate_parameters(
    augmented_model: AugmentedModel, equation: Equation
) -> Iterator[_Parameter]:
    """Yield an equation's free coefficients, and then those of its noise model."""
    signal, noise = equation.signal, equation.noise
    added_terms = augmented_model.model.get_equation(signal).terms[len(equation.terms) :]
    noise_terms = {term.factors[0].variable: term for term in added_terms}
    is_arma = bool(noise.ma_coefficients or noise.ar_coefficients)
    for term in equation.terms:
        if term not in equation.fixed_terms:
            parameter = {(signal, term): 1.0}
            if not is_arma:  # measurement noise is filtered by the equation's denominator
                unit_equation = Equation.from_terms(signal, {term: 1.0})
                coefficients_by_lag = unit_equation.compute_lag_coefficients(signal)
                for (_, lag), noise_term in noise_terms.items():
                    if 0 < lag < len(coefficients_by_lag) and coefficients_by_lag[lag]:
                        parameter[signal, noise_term] = -coefficients_by_lag[lag]
            yield parameter
    if is_arma:
        noise_signal, _ = next(iter(noise_terms))
        for equation_signal, polynomial in (
            (signal, noise.ma_coefficients),
            (noise_signal, noise.ar_coefficients),
        ):
            for lag in range(1, len(polynomial) + 1):
                lagged_noise_term = Term.from_factors(Factor(Variable(noise_signal, lag)))
                yield {(equation_signal, lagged_noise_term): 1.0}
