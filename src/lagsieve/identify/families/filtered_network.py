"""A neural network on lagged and filtered inputs: one tanh layer and a linear skip connection.

It has no output feedback, so it is stable, and weight decay keeps it smooth. Its coefficients are
not interpretable.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.estimation.methods import RIDGE
from lagsieve.identify.estimation.optimizer import evaluate_model
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.filter_bank import FilterBank, FirstOrderFilter
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import NormalEquations, minimize_loss
from lagsieve.solvers.ridge import fit_ridge

FILTERED_NETWORK = "filtered-network"
_HIDDEN_UNIT_COUNT, _MAX_FEATURE_COUNT, _MAX_ITERATIONS = 6, 24, 12
#: Prior standard deviations of a weight on a standardized feature, for a strongly and a weakly
#: regularized network.
_WEIGHT_PRIOR_STDS = (0.15, 0.5)


@dataclass(frozen=True)
class FilteredNetwork:
    """One network for each weight prior, and a ridge regression on the same features."""

    structures = (FILTERED_NETWORK,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if (
            not context.is_miso
            or len((filter_bank := FilterBank(context)).rows) < 4 * _MAX_FEATURE_COUNT
        ):
            return
        filters, factors = _build_features(filter_bank)
        record = filter_bank.build_record(filters)
        rows = np.intersect1d(
            filter_bank.rows, record.find_usable_rows([f.variable for f in factors], [])
        )
        columns, target = (
            compute_factor_columns(factors, record, rows),
            record[context.output][rows],
        )
        weights = np.ones(len(rows)) if record.weights is None else record.weights[rows]
        if len(rows) < 4 * _MAX_FEATURE_COUNT or not target.std() > 0:
            return

        def build_candidate(configuration_id: float, equations: list[Equation]) -> Candidate:
            model, initial_state = filter_bank.build_model(filters, equations)
            fit = evaluate_model(model, context.record, initial_state)
            return Candidate(self, configuration_id, fit, FILTERED_NETWORK, RIDGE)

        def build_affine_terms(constant: float, coefficients: Floats) -> dict[Term, float]:
            return {Term(): constant} | dict(
                zip(map(Term.from_factors, factors), coefficients, strict=True)
            )

        constant, coefficients = fit_ridge(columns, target, weights, np.ones(len(factors)))
        effective_sample_size = len(rows) / estimate_variance_inflation(
            target - constant - coefficients @ columns
        )
        linear_fit = fit_ridge(
            columns, target, weights, np.ones(len(factors)), effective_sample_size
        )
        if context.is_linear or len(context.structures) > 1:
            yield build_candidate(
                0, [Equation.from_terms(context.output, build_affine_terms(*linear_fit))]
            )
        if context.is_linear:
            return
        means, stds = columns.mean(axis=1), np.maximum(columns.std(axis=1), 1e-300)
        inputs = np.vstack([np.ones(len(rows)), (columns - means[:, None]) / stds[:, None]])
        for prior_std in _WEIGHT_PRIOR_STDS:
            standardized_target = (target - target.mean()) / target.std()
            hidden_weights, output_weights = _train_network(
                inputs, standardized_target, np.sqrt(weights / weights.mean()), prior_std
            )
            hidden_weights, output_weights = hidden_weights.copy(), output_weights * target.std()
            names = [
                context.build_hidden_name(f"h{unit + 1}") for unit in range(_HIDDEN_UNIT_COUNT)
            ]
            equation_terms = [
                build_affine_terms(row[0] - row[1:] @ (means / stds), row[1:] / stds)
                for row in (*hidden_weights, output_weights[: len(inputs)])
            ]
            equation_terms[-1][Term()] += target.mean()
            activation_terms = [
                Term.from_factors(Factor(Variable(name, 0), Shape.TANH)) for name in names
            ]
            equation_terms[-1] |= dict(
                zip(activation_terms, output_weights[len(inputs) :], strict=True)
            )
            signals = [*names, context.output]
            yield build_candidate(
                prior_std, list(map(Equation.from_terms, signals, equation_terms, strict=True))
            )

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        kind = (
            "Ridge regression"
            if model.is_linear
            else f"Neural network of {_HIDDEN_UNIT_COUNT} tanh units"
        )
        yield ModelNote(
            f"{kind} on filtered inputs: the model is stable, but individual coefficients "
            "are not interpretable."
        )


def _build_features(filter_bank: FilterBank) -> tuple[dict[str, FirstOrderFilter], list[Factor]]:
    """Return the filters by name, and all features: each input's latest samples and its filters.

    The time constants extend to the longest that the record can identify.
    """
    context = filter_bank.context
    features_per_input = max(_MAX_FEATURE_COUNT // len(context.inputs), 3)
    input_lag_count = 1 + (features_per_input >= 6) + (features_per_input >= 12)
    max_time_constant = max(filter_bank.generate_time_constants(2)[-1] / 2, 4)
    time_constants = np.geomspace(
        2,
        max_time_constant,
        min(features_per_input - input_lag_count, int(np.log2(max_time_constant))),
    ).tolist()
    filters = {
        context.build_hidden_name(f"x{len(time_constants) * i + j + 1}"): FirstOrderFilter(
            filter_bank.build_input_term(name), time_constant
        )
        for i, name in enumerate(context.inputs)
        for j, time_constant in enumerate(time_constants)
    }
    undelayed_factors = [
        filter_bank.build_input_term(name, k).factors[0]
        for name in context.inputs
        for k in range(input_lag_count)
    ]
    return filters, undelayed_factors + [
        input_filter.to_factor(name) for name, input_filter in filters.items()
    ]


class _ForwardPass(NamedTuple):
    """The loss and the forward pass at one parameter vector."""

    parameters: Floats
    loss: float
    features: Floats  # the inputs, then the activations of the hidden units
    errors: Floats


def _train_network(
    inputs: Floats, target: Floats, sqrt_weights: Floats, prior_std: float
) -> tuple[Floats, Floats]:
    """Train by Levenberg-Marquardt with weight decay on `inputs` (features x samples).

    Return the hidden layer's weights (units x features), and the output's weights on the features
    followed by those on the units.
    """
    hidden_weight_count = _HIDDEN_UNIT_COUNT * len(inputs)
    parameters = np.zeros(hidden_weight_count + len(inputs) + _HIDDEN_UNIT_COUNT)
    parameters[:hidden_weight_count] = np.random.default_rng(0).normal(
        0, len(inputs) ** -0.5, hidden_weight_count
    )
    parameters[-_HIDDEN_UNIT_COUNT:] = 0.1
    prior_precisions = np.full(len(parameters), prior_std**-2)
    # The biases and the units' output weights have a standard normal prior.
    prior_precisions[: hidden_weight_count + 1 : len(inputs)] = prior_precisions[
        -_HIDDEN_UNIT_COUNT:
    ] = 1.0
    decay = 1e-3 * prior_precisions
    # Single precision is twice as fast, and affects only the step direction.
    weighted_inputs, jacobian = (
        (inputs * sqrt_weights).astype(np.float32),
        np.empty((len(parameters), len(target)), np.float32),
    )

    def evaluate_loss(parameters: Floats) -> _ForwardPass:
        features = np.vstack(
            [
                inputs,
                np.tanh(parameters[:hidden_weight_count].reshape(_HIDDEN_UNIT_COUNT, -1) @ inputs),
            ]
        )
        errors = sqrt_weights * (target - parameters[hidden_weight_count:] @ features)
        return _ForwardPass(parameters, errors @ errors + decay @ parameters**2, features, errors)

    def linearize_loss(forward_pass: _ForwardPass) -> NormalEquations:
        derivatives = (
            forward_pass.parameters[-_HIDDEN_UNIT_COUNT:, None]
            * (1 - forward_pass.features[-_HIDDEN_UNIT_COUNT:] ** 2)
        ).astype(np.float32)
        np.multiply(
            derivatives[:, None],
            weighted_inputs,
            out=jacobian[:hidden_weight_count].reshape(_HIDDEN_UNIT_COUNT, len(inputs), -1),
        )
        np.multiply(forward_pass.features, sqrt_weights, out=jacobian[hidden_weight_count:])
        gram = jacobian @ jacobian.T + np.diag(decay)
        error_projection = jacobian @ forward_pass.errors.astype(np.float32)
        return NormalEquations.from_gram(gram, error_projection - decay * forward_pass.parameters)

    errors = 0.3 * target
    for _ in range(2):  # scale the decay by the residuals' variance and autocorrelation
        decay = prior_precisions * (errors.var() + 1e-12) * estimate_variance_inflation(errors)
        initial_pass = evaluate_loss(parameters)
        parameters, _, _, errors = minimize_loss(
            evaluate_loss,
            linearize_loss,
            initial_pass,
            _MAX_ITERATIONS,
            2e-3 * initial_pass.loss,
            0.01,
        ).best
    return parameters[:hidden_weight_count].reshape(_HIDDEN_UNIT_COUNT, -1), parameters[
        hidden_weight_count:
    ]
