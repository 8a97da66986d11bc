"""The constant tables of the state estimator and the state initializer in generated code."""

from dataclasses import astuple
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from lagsieve.model.augmented_model import AugmentedModel, GaussianState
from lagsieve.model.equations import Model
from lagsieve.model.state_estimator import build_filter_tables
from lagsieve.model.term import Shape

#: `variance_floor` is the minimum error variance. The fields after it describe the disturbance: its
#: AR fraction of the variance, covariance at lag 1, AR coefficients and innovation variance.
_OBSERVED_FIELDS = [
    "index", "output", "variance_floor",
    "ar_fraction", "covariance", "a1", "a2", "innovation_variance",
]  # fmt: skip
#: The fields of the Kalman filter's `EQUATION_DTYPE`, with the history index for the row.
_EQUATION_FIELDS = [
    "index", "first_term", "end_term", "output", "max_lag", "noise_std", "low", "high",
    "divergence_low", "divergence_high", "reset_mean", "reset_std", "update_low", "update_high",
    "max_std",
]  # fmt: skip
_FACTOR_FIELDS = [
    "index",
    "minus_index",
    "shape",
    "power",
    "offset",
    "inverse_scale",
    "low",
    "high",
]


class CodeTable(NamedTuple):
    """The field names and rows of a table. The first `integer_field_count` fields are integers."""

    fields: list[str]
    integer_field_count: int
    rows: list[tuple[Any, ...]]


def build_initializer_tables(model: Model) -> dict[str, Any]:
    """Return the tables of the initial-state fit: the noise-free equations and the loss.

    An `observed` row is a signal whose simulation is compared with an output. A `states` row has
    the prior mean of one of `model.state_variables`, or the output whose measurement is that mean.
    """
    empty_distribution = GaussianState((), np.empty(0), np.empty((0, 0)), np.empty((0, 0)))
    tables = build_estimator_tables(AugmentedModel(model, model, {}, empty_distribution))
    observed_rows = []
    for signal, output in model.output_by_signal.items():
        noise = model.get_equation(signal).noise
        pacf_lag_1, pacf_lag_2, variance_fraction = astuple(noise.disturbance)
        variance_floor = (1e-12 * model.get_range_width(signal)) ** 2 + (
            noise.simulation_variance or 0.0
        )
        ar_parameters = (
            pacf_lag_1 * (1 - pacf_lag_2),
            pacf_lag_2,
            variance_fraction * (1 - pacf_lag_1**2) * (1 - pacf_lag_2**2),
        )
        indices = tables["signal_indices"][signal], model.outputs.index(output)
        observed_rows.append(
            (
                *indices,
                variance_floor,
                variance_fraction,
                variance_fraction * pacf_lag_1,
                *ar_parameters,
            )
        )

    signals = [signal for signal, _ in model.state_variables]
    means = np.array([model.get_range_center(signal) for signal in signals])
    outputs = np.array([model.outputs.index(s) if s in model.outputs else -1 for s in signals])
    input_coefficients = np.zeros((len(signals), len(model.inputs)))
    precision = np.diag(
        [(s in model.ranges) * (2 / model.get_range_width(s)) ** 2 for s in signals]
    )
    for prior in model.priors:
        rows = list(map(model.state_variables.index, prior.variables))
        means[rows] = prior.mean
        input_coefficients[rows] = prior.input_coefficients
        outputs[rows] = -1
        precision[np.ix_(rows, rows)] = prior.precision
    lags = [lag for _, lag in model.state_variables]
    range_widths = [model.get_range_width(signal) * (signal in model.hidden) for signal in signals]
    states = zip(tables["state"], lags, outputs.tolist(), means.tolist(), range_widths, strict=True)
    del tables["records"]["initial_values"]
    tables["records"] |= {
        "observed": CodeTable(_OBSERVED_FIELDS, 2, observed_rows),
        "states": CodeTable(["index", "lag", "output", "mean", "range_width"], 3, list(states)),
    }
    return tables | {
        "prior_input_gains": input_coefficients.tolist(),
        "prior_precision": precision.tolist(),
        "shifts": [0.0] if model.is_linear else [0.0, 0.25, -0.25],
    }


def build_estimator_tables(augmented_model: AugmentedModel) -> dict[str, Any]:
    """Return the tables of the exported Kalman filter.

    Its history array has one element per signal and lag, from lag 0, with the inputs last.
    """
    model, tables = augmented_model.model, build_filter_tables(augmented_model)
    max_lags = dict.fromkeys((*model.outputs, *model.hidden, *model.inputs), 0)
    max_lags |= dict(sorted(model.variables))
    signal_offsets = list(accumulate((max_lag + 1 for max_lag in max_lags.values()), initial=0))
    signal_indices = dict(zip(max_lags, signal_offsets, strict=False))
    index_by_row = [signal_indices[signal] for signal in model.signals]

    equation_table = tables.equations
    shape_fields = ["shape", "power", "offset", "inverse_scale", "low", "high"]
    equations = [
        (index_by_row[row], *other_fields) for row, *other_fields in equation_table.tolist()
    ]
    factor_rows = tables.factors[
        ["signal", "lag", "minus_signal", "minus_lag", *shape_fields]
    ].tolist()
    factors = [
        (
            index_by_row[row] + lag,
            index_by_row[minus_row] + minus_lag if minus_row >= 0 else -1,
            *other_fields,
        )
        for row, lag, minus_row, minus_lag, *other_fields in factor_rows
    ]
    factor_ranges = pairwise(tables.term_offsets.tolist())
    terms = [
        (*factor_range, c)
        for factor_range, c in zip(factor_ranges, tables.coefficients.tolist(), strict=True)
    ]
    means = zip(
        augmented_model.initial_distribution.variables,
        augmented_model.initial_distribution.mean.tolist(),
        strict=True,
    )
    return {
        "records": {
            "equations": CodeTable(_EQUATION_FIELDS, 5, equations),
            "terms": CodeTable(["first_factor", "end_factor", "coefficient"], 2, terms),
            "factors": CodeTable(_FACTOR_FIELDS, 4, factors),
            "initial_values": CodeTable(
                ["index", "mean"], 1, [(signal_indices[s] + lag, m) for (s, lag), m in means]
            ),
        },
        "initial_input_gains": tables.initial_input_coefficients.tolist(),
        "initial_covariance_factor": tables.initial_covariance_factor.tolist(),
        "inputs": [
            (signal_indices[name], max_lags[name], int(row in tables.required_input_rows))
            for row, name in enumerate(model.inputs)
        ],
        "outputs": [signal_indices[name] for name in model.outputs],
        "state": [
            signal_indices[signal] + lag - 1
            for signal, lag in augmented_model.plant.state_variables
        ],
        "signal_indices": signal_indices,
        "history_size": signal_offsets[-1],
        "uncertain_count": signal_offsets[len(model.equations)],
        "dead_time": tables.dead_time,
        "warmup": tables.warmup,
        "shapes": [f"{code} {shape}" for code, shape in enumerate(Shape)],
    }
