"""Tests of whether a candidate's innovations are white Gaussian noise."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.special import chdtrc

from lagsieve.data.record import Record
from lagsieve.diagnostics.correlation import cross_correlation
from lagsieve.diagnostics.whiteness import box_pierce
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.runtime.arrays import Floats

#: An MSE below this fraction of the output variance is rounding error.
EXACT_FIT_TOLERANCE = 1e-16
#: The maximum kurtosis of the innovations, and the bin count of the tests against the output level.
_MAX_KURTOSIS, _BIN_COUNT = 4.0, 8


def is_exact_fit(errors: Floats, record: Record) -> bool:
    return bool((np.nanmean(errors**2, axis=1) <= EXACT_FIT_TOLERANCE * record.variances).all())


def passes_correlation_tests(errors: Floats, record: Record, inputs: Sequence[str]) -> bool:
    """Return whether `errors` pass the Box-Pierce test and are uncorrelated with `inputs`."""
    groups = record.find_experiment_indices(np.arange(len(record)))
    alpha = HYPERPARAMETERS.significance_level / len(errors)
    return all(
        box_pierce(row, alpha=alpha, groups=groups).white
        and all(
            cross_correlation(record[name], row, alpha=alpha, groups=groups).uncorrelated
            for name in inputs
        )
        for row in errors
    )


def passes_distribution_tests(errors: Floats, record: Record) -> bool:
    """Return whether `errors` are light-tailed, with the same mean and scale at all levels."""
    for measured, row in zip(record.output_values, errors, strict=True):
        valid_mask = ~np.isnan(row)
        sorted_errors = row[valid_mask][np.argsort((measured - row)[valid_mask], kind="stable")]
        if len(sorted_errors) < 4 * _BIN_COUNT or not sorted_errors.std() > 0:
            return False
        standardized_errors = sorted_errors / sorted_errors.std()
        if np.mean(standardized_errors**4) > _MAX_KURTOSIS:
            return False
        for values in (standardized_errors, np.abs(standardized_errors)):
            bins = np.array_split((values - values.mean()) / (values.std() or 1.0), _BIN_COUNT)
            statistic = sum(bin_values.sum() ** 2 / len(bin_values) for bin_values in bins)
            if chdtrc(_BIN_COUNT - 1, statistic) < HYPERPARAMETERS.significance_level:
                return False
    return True
