"""Estimation of the lag range: input dead times, and long lags due to echoes or seasonality."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.one_step import to_factors
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.term import Term
from lagsieve.runtime.arrays import Indices
from lagsieve.terms.bases import Terms
from lagsieve.terms.forward import Forward
from lagsieve.terms.selection import Selection, select_equation

MAX_SHORT_LAG = HYPERPARAMETERS.max_short_lag
MAX_DEAD_TIME = 300

_MAX_PRODUCT_LAG, _MAX_PRODUCT_VARIABLE_COUNT = 3, 24
_MAX_SCAN_ELEMENT_COUNT = 1e7  # rows x candidates
#: Long lags must reduce the one-step MSE to this fraction. If a signal has no short lags, its long
#: lags need only this t statistic.
_MAX_LONG_LAG_MSE_RATIO, MIN_T_STATISTIC = 0.85, 6.0


class Delays(NamedTuple):
    max_lag: int  # the longest usable output lag; 0 if the record is too sparse
    dead_times: Mapping[str, int]  # the first significant lag of each input
    isolated_lags: tuple[Variable, ...] = ()  # isolated lags, such as an echo or a season


def compute_max_usable_lag(record: Record) -> int:
    """Return about a quarter of the mean length of complete segments, or 0 if too few rows remain.

    Each lag loses a row at the start of every experiment, and after every missing sample.
    """
    complete_mask = record.complete_mask.copy()
    complete_mask[record.experiment_offsets[1:-1]] = False
    edges = np.flatnonzero(np.diff(complete_mask, prepend=False, append=False))
    lengths = np.diff(edges)[::2]
    mean_length = np.average(lengths, weights=lengths) if len(lengths) else 0
    usable_mask = complete_mask[1:] & record.valid_mask[1:] & record.complete_mask[:-1]
    if np.count_nonzero(usable_mask) < max(4, np.count_nonzero(record.valid_mask) / 4):
        return 0
    return int(np.clip(mean_length // 4, 1 + (mean_length >= 4), MAX_DEAD_TIME))


def find_delays(record: Record, offsets: Mapping[str, float]) -> Delays:
    """Regress each output on its own past and on every lag of the inputs and their squares."""
    size_limited_lag = int(_MAX_SCAN_ELEMENT_COUNT / len(record) / (2 * len(record.signals)))
    max_lag = min(
        compute_max_usable_lag(record),
        max(min(size_limited_lag, _find_excitation_midpoint(record)), MAX_SHORT_LAG),
    )
    if not max_lag:
        return Delays(0, dict.fromkeys(record.inputs, 0))
    onsets: dict[str, list[int]] = {signal: [] for signal in record.inputs}
    isolated_lags: set[Variable] = set()
    for output in record.outputs:
        full_selection = short_lag_selection = _select_lag_terms(record, output, offsets, max_lag)
        if max_lag > MAX_SHORT_LAG:
            short_lag_selection = _select_lag_terms(
                record, output, offsets, MAX_SHORT_LAG, full_selection.rows
            )
        needs_long_lags = (
            full_selection.equation.noise.variance
            < _MAX_LONG_LAG_MSE_RATIO * short_lag_selection.equation.noise.variance
        )
        for signal in record.signals:
            lags = find_significant_lags(short_lag_selection, signal)
            if needs_long_lags or not lags:
                lags = find_significant_lags(
                    full_selection,
                    signal,
                    min_t_statistic=0 if needs_long_lags else MIN_T_STATISTIC,
                )
            onset = min(lags) if lags and signal in onsets else 0
            if lags and signal in onsets:
                onsets[signal].append(onset)
            isolated_lags |= {
                Variable(signal, lag)
                for lag in lags
                if needs_long_lags and lag > onset + MAX_SHORT_LAG
            }
    isolated_lags = {
        variable for variable in isolated_lags if not _has_periodic_input(record, variable.lag)
    }
    dead_times = {signal: min(lags, default=0) for signal, lags in onsets.items()}
    return Delays(max_lag, dead_times, tuple(sorted(isolated_lags)))


def _find_excitation_midpoint(record: Record) -> int:
    """Return the row by which half of the inputs' squared increments have occurred.

    It limits the maximum lag, so that the regression does not start after a single step.
    """
    inputs = record.values[: len(record.inputs)]
    squared_increments = np.nan_to_num(
        np.diff(inputs) ** 2 / (np.nanvar(inputs, axis=1)[:, None] + 1e-300)
    )
    cumulative_sum = np.cumsum(squared_increments.sum(axis=0))
    if not cumulative_sum.any():
        return len(record)
    return int(np.searchsorted(cumulative_sum, cumulative_sum[-1] / 2))


def find_significant_lags(
    selection: Selection, signal: str, min_t_statistic: float = 0
) -> list[int]:
    """Return the lags of `signal` whose t statistic is at least a quarter of its largest.

    Return no lags if the largest is below `min_t_statistic`.
    """
    equation = selection.equation
    t_statistics = np.abs(equation.coefficients) / np.sqrt(np.diag(selection.covariance) + 1e-300)
    lag_statistics = [
        (lag, t_statistic)
        for term, t_statistic in zip(equation.terms, t_statistics, strict=True)
        for name, lag in term.variables
        if name == signal
    ]
    max_t_statistic = max((t_statistic for _, t_statistic in lag_statistics), default=0.0)
    return [
        lag
        for lag, t_statistic in lag_statistics
        if max_t_statistic >= min_t_statistic and t_statistic >= max_t_statistic / 4
    ]


def _has_periodic_input(record: Record, lag: int) -> bool:
    """Return whether an input's autocorrelation at `lag` exceeds 0.5, making that lag spurious."""
    inputs = record.values[: len(record.inputs)]
    inputs = np.nan_to_num(inputs - np.nanmean(inputs, axis=1, keepdims=True))
    autocovariances = (inputs[:, lag:] * inputs[:, :-lag]).mean(axis=1)
    return bool((autocovariances > 0.5 * inputs.var(axis=1)).any())


def _select_lag_terms(
    record: Record,
    output: str,
    offsets: Mapping[str, float],
    max_lag: int,
    rows: Indices | None = None,
) -> Selection:
    """Run forward selection for `output` on all lags up to `max_lag`, and on some products."""
    lagged_outputs = [
        Variable(signal, lag) for signal in record.outputs for lag in range(1, max_lag + 1)
    ]
    lagged_inputs = [
        Variable(signal, lag) for signal in record.inputs for lag in range(max_lag + 1)
    ]
    factors = to_factors(lagged_outputs + lagged_inputs, offsets)
    terms = [Term(), *map(Term.from_factors, factors)]
    terms += [Term.from_factors(factor, factor) for factor in factors[len(lagged_outputs) :]]
    # The product of two lags of a PRBS input equals that input at a long lag. Without the products
    # as candidates, it would be mistaken for an echo.
    short_lag_factors = [factor for factor in factors if factor.variable.lag <= _MAX_PRODUCT_LAG]
    terms += [
        Term.from_factors(*pair)
        for pair in combinations(short_lag_factors[:_MAX_PRODUCT_VARIABLE_COUNT], 2)
    ]
    search = Forward(max_terms=12 + 4 * min(len(record.inputs), 8))
    return select_equation(record, output, factors, Terms(terms), search, rows=rows)
