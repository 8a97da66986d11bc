"""Removal of measurement noise from a logged input that is piecewise constant.

Noise on an input biases least squares (errors in variables). Regression on the input's posterior
mean does not (regression calibration). The prior is that of Yao (1984): independent normal levels,
which change at each sample with a constant probability.
"""

import math

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import kernel

#: The longest segment that the sums consider, which bounds their cost for each sample.
_MAX_SEGMENT_LENGTH = 300
#: A segment is dropped if its log probability is this far below that of the likeliest one.
_MAX_LOG_ODDS = 12.0
#: Noise below the first fraction of the signal's standard deviation causes no bias. Above the
#: second, the signal is broadband by design.
_NOISE_FRACTION_LIMITS = 0.005, 0.7
_EM_ITERATION_COUNT = 3
#: Segments share their levels if that raises the estimated noise variance by less than this factor.
_MAX_MERGED_VARIANCE_RATIO = 1.05


def estimate_noise_std(values: Floats) -> float:
    """Estimate white noise on a piecewise constant signal from its median absolute difference.

    Return 0 if that noise is negligible, or is most of the signal.
    """
    noise_std = 1.05 * float(np.median(np.abs(np.diff(values)))) if len(values) > 1 else 0.0
    low, high = np.multiply(_NOISE_FRACTION_LIMITS, values.std())
    return noise_std if low < noise_std < high else 0.0


def estimate_levels(values: Floats) -> Floats:
    """Return the posterior mean of the noise-free signal.

    Expectation-maximization fits the noise variance and the probability of a change.
    """
    if not (noise_std := estimate_noise_std(values)):
        return values
    standardized = (values - values.mean()) / values.std()
    variance = float(noise_std / values.std()) ** 2
    change_count = 1 + float(np.sum(np.abs(np.diff(values)) > 4 * noise_std))
    sums, length = np.append(0.0, np.cumsum(standardized)), len(values)
    forward, backward = np.zeros((2, length + 1))
    first_starts = np.zeros(length + 1, np.int64)
    for _ in range(_EM_ITERATION_COUNT):
        log_odds = math.log(change_count / max(length - change_count, 1.0))
        priors = log_odds - np.log1p(np.arange(_MAX_SEGMENT_LENGTH + 1) / variance) / 2
        _sum_partitions(sums[::-1].copy(), variance, priors, backward, first_starts)
        _sum_partitions(sums, variance, priors, forward, first_starts)
        steps = np.zeros(length + 1)
        change_count = _add_levels(sums, variance, priors, forward, backward, first_starts, steps)
        levels = np.cumsum(steps[:-1])
        dof = max(length - change_count, 1.0)
        variance = max(np.sum((standardized - levels) ** 2) / dof, _NOISE_FRACTION_LIMITS[0] ** 2)
    return values.mean() + values.std() * _merge_levels(standardized, levels, variance)


def _merge_levels(values: Floats, levels: Floats, variance: float) -> Floats:
    """Return the best signal with two or three levels if it fits `values`, otherwise `levels`.

    Binary and relay inputs return to the same levels, which many segments then determine.
    """
    low, high = np.quantile(levels, [0.01, 0.99])
    for level_count in (2, 3):
        edges = np.linspace(low, high, 2 * level_count - 1)[1::2]
        labels = np.searchsorted(edges, levels)
        merged = (np.bincount(labels, values) / np.maximum(np.bincount(labels), 1))[labels]
        if np.mean((values - merged) ** 2) < _MAX_MERGED_VARIANCE_RATIO * variance:
            return merged
    return levels


@kernel
def _score_segment(sums: Floats, variance: float, priors: Floats, start: int, stop: int) -> float:
    """Return the log prior plus the log marginal likelihood of one segment, up to a constant."""
    total = sums[stop] - sums[start]
    return priors[stop - start] + total * total / (2 * variance * (stop - start + variance))


@kernel
def _sum_partitions(
    sums: Floats, variance: float, priors: Floats, log_totals: Floats, first_starts: Indices
) -> None:
    """For each prefix, write the log of the sum over its partitions, and its first likely start."""
    first = 0
    for stop in range(1, len(sums)):
        first = max(first, stop - _MAX_SEGMENT_LENGTH)
        maximum, total = -np.inf, 0.0
        for start in range(first, stop):
            score = log_totals[start] + _score_segment(sums, variance, priors, start, stop)
            if score > maximum:
                maximum, total = score, total * math.exp(maximum - score) + 1
            else:
                total += math.exp(score - maximum)
        log_totals[stop], first_starts[stop] = maximum + math.log(total), first
        threshold = maximum - _MAX_LOG_ODDS
        while log_totals[first] + _score_segment(sums, variance, priors, first, stop) < threshold:
            first += 1


@kernel
def _add_levels(
    sums: Floats,
    variance: float,
    priors: Floats,
    forward: Floats,
    backward: Floats,
    first_starts: Indices,
    steps: Floats,
) -> float:
    """Add the first differences of the posterior mean to `steps`. Return the mean segment count."""
    segment_count = 0.0
    for stop in range(1, len(sums)):
        log_scale = backward[len(sums) - 1 - stop] - forward[-1]
        if forward[stop] + log_scale > -_MAX_LOG_ODDS:
            for start in range(first_starts[stop], stop):
                score = forward[start] + _score_segment(sums, variance, priors, start, stop)
                probability = math.exp(score + log_scale)
                level = probability * (sums[stop] - sums[start]) / (stop - start + variance)
                steps[start] += level
                steps[stop] -= level
                segment_count += probability
    return segment_count
