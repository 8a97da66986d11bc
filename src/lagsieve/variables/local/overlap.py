"""Training rows and product terms for the local fits in a region.

A split may be due to curvature and not to a discontinuity. The slope at such a split is far less
biased if it is fitted from both sides, so the region is extended across it and gets a cubic term.
"""

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.variables.local.gradients import PilotFit, compute_unweighted_gram
from lagsieve.variables.local.partition import Region
from lagsieve.variables.quadratic import CONSTANT_FACTOR

#: Extension of a region across a split, as a fraction of the region's width.
OVERLAP_FRACTION = 0.25


def build_region_data(region: Region, columns: Floats, target: Floats) -> tuple[Floats, Indices]:
    """Return the rows of [region variables, target] and the products for `compute_local_grams`."""
    model_variables = region.model.variables.tolist()
    # The last split on each side is the tightest.
    thresholds = {(split.variable, split.is_upper): split.threshold for split in region.splits}
    split_variables = [
        j for j in model_variables if (j, False) in thresholds or (j, True) in thresholds
    ]
    # Even curvature that is not significant biases the slope at the region's boundary.
    pairs = {(a, b) for a, b in region.model.terms.tolist() if b != CONSTANT_FACTOR} | {
        (j, j) for j in split_variables
    }
    products = [(model_variables.index(a), model_variables.index(b)) for a, b in sorted(pairs)]

    def select_rows(bounds: dict[tuple[int, bool], float]) -> Floats:
        row_mask = np.ones(len(target), bool)
        for (variable, is_upper), threshold in bounds.items():
            row_mask &= (columns[variable] > threshold) == is_upper
        return np.column_stack(
            [columns[np.ix_(model_variables, np.flatnonzero(row_mask))].T, target[row_mask]]
        )

    rows = select_rows(thresholds)
    boundaries = [boundary for boundary in thresholds if boundary[0] in split_variables]
    for variable, is_upper in boundaries:
        index = model_variables.index(variable)
        cube = (len(model_variables) + products.index((index, index)), index)
        cubic_products = products if cube in products else [*products, cube]
        extension = (
            OVERLAP_FRACTION * np.ptp(columns[variable, region.rows]) * (-1 if is_upper else 1)
        )
        extended_thresholds = thresholds | {
            (variable, is_upper): thresholds[variable, is_upper] + extension
        }
        extended_rows = select_rows(extended_thresholds)
        if _prefers_pooled_fit(rows, extended_rows, np.array(cubic_products)):
            rows, thresholds, products = extended_rows, extended_thresholds, cubic_products
    return rows, np.array(products, int).reshape(-1, 2)


def _prefers_pooled_fit(rows: Floats, extended_rows: Floats, products: Indices) -> bool:
    """Return whether the BIC prefers one fit of `extended_rows` to two: `rows` and the rest."""
    center = rows[:, :-1].mean(axis=0, keepdims=True)
    region_gram, pooled_gram = (
        compute_unweighted_gram(sample, center, products) for sample in (rows, extended_rows)
    )
    fits = PilotFit.from_grams(
        np.array([pooled_gram, region_gram, pooled_gram - region_gram]), center.size
    )
    deviance_increase = fits.swept_grams[:, -1, -1] @ [1, -1, -1] / fits.variance[1]
    return len(extended_rows) > len(rows) and bool(
        deviance_increase <= fits.identifiable_mask[1].sum() * np.log(len(extended_rows))
    )
