"""Screening of many inputs for relevance, before the model search."""

import numpy as np

from lagsieve.data.lags import build_lag_table
from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.one_step import compute_centers, to_factors
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.delays import MIN_T_STATISTIC, Delays, find_significant_lags
from lagsieve.identify.preprocessing.excitation import MIN_VALIDATION_ROW_COUNT
from lagsieve.identify.preprocessing.subsampling import select_high_variance_segments
from lagsieve.terms.bases import Polynomial
from lagsieve.terms.forward import Forward
from lagsieve.terms.selection import select_equation
lazy from lagsieve.variables.additive.selector import AdditiveSelector

_OUTPUT_LAGS, _INPUT_LAGS = (1, 2), (0, 1, 2, 5)
#: The maximum variable count for a quadratic basis, which then has about 100,000 candidates.
_MAX_QUADRATIC_VARIABLE_COUNT = 450


def find_irrelevant_inputs(record: Record, delays: Delays) -> frozenset[str]:
    """Return the inputs that neither `AdditiveSelector` nor a polynomial forward search selects.

    Both use the one-step error, which is nearly white. The free-run error is autocorrelated, so
    some of many slow inputs would always correlate with it by chance.
    """
    varying_inputs = record.varying_inputs
    has_few_inputs = len(varying_inputs) <= HYPERPARAMETERS.max_unscreened_input_count
    if has_few_inputs or delays.max_lag < max(_INPUT_LAGS):
        return frozenset()
    variables = [Variable(name, lag) for name in record.outputs for lag in _OUTPUT_LAGS]
    for name in varying_inputs:
        lags = sorted({*_INPUT_LAGS, delays.dead_times[name]})
        variables += [Variable(name, lag) for lag in lags]
    subsample = select_high_variance_segments(record, HYPERPARAMETERS.initial_fit_row_count)
    relevant_signals: set[str] = set()
    rows = subsample.find_usable_rows(variables, record.outputs, min_row_count=0)
    if len(rows) < MIN_VALIDATION_ROW_COUNT:
        return frozenset()
    table, targets = build_lag_table(subsample, variables, record.outputs)
    factors = to_factors(variables, compute_centers(subsample))
    basis = Polynomial(2 if len(variables) <= _MAX_QUADRATIC_VARIABLE_COUNT else 1)
    for output in record.outputs:
        # Pass an array: with lag names as columns, the selector would repeat the feedback test.
        support = AdditiveSelector(n_jobs=1).fit(table.to_numpy(), targets[output]).get_support()
        relevant_signals |= {variables[index].signal for index in np.flatnonzero(support)}
        selection = select_equation(
            subsample, output, factors, basis, Forward(max_terms=HYPERPARAMETERS.max_terms)
        )
        relevant_signals |= {
            name
            for name in varying_inputs
            if find_significant_lags(selection, name, MIN_T_STATISTIC)
        }
    if relevant_signals.isdisjoint(varying_inputs):
        return frozenset()
    return frozenset(varying_inputs) - relevant_signals
