"""Static nonlinearities: a piecewise-linear one for the search, and simple final forms."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from lagsieve.identify.families.linear_filters import fit_regression
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Floats

_INITIAL_KNOT_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_COARSE_KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_GRID_KNOT_QUANTILES = tuple(np.linspace(0.02, 0.98, 21))
_MAX_POINT_COUNT = 300
_SIGMOID_WIDTHS = np.geomspace(0.1, 4, 24)
_FINE_KNOT_QUANTILES = (
    0.001,
    0.003,
    0.01,
    0.02,
    *np.linspace(0.04, 0.96, 24),
    0.98,
    0.99,
    0.997,
    0.999,
)


def build_hinge_terms(source: Factor, values: Floats, quantiles: Sequence[float]) -> list[Term]:
    """Return hinge terms with knots at the given quantiles of `values`.

    Each hinge is nonzero on the side of the nearer tail.
    """
    sorted_values = np.sort(values[~np.isnan(values)])
    indices = np.multiply(quantiles, len(sorted_values) - 1)
    knot_values = np.interp(indices, np.arange(len(sorted_values)), sorted_values)
    knots = dict(zip(knot_values.tolist(), quantiles, strict=True))
    return [
        Term.from_factors(
            Factor(source.variable, Shape.HINGE, 1, knot, 1.0 if quantile >= 0.5 else -1.0)
        )
        for knot, quantile in knots.items()
        if sorted_values[0] < knot < sorted_values[-1]
    ]


def build_power_terms(source: Factor, degree: int) -> list[Term]:
    return [Term.from_factors(*[source] * power) for power in range(1, degree + 1)]


def build_coarse_hinge_terms(source: Factor, values: Floats) -> list[Term]:
    return build_hinge_terms(source, values, _COARSE_KNOT_QUANTILES)


def build_mild_nonlinear_terms(source: Factor, values: Floats) -> list[Term]:
    """Return a square and a few hinges of `source`, as mild nonlinearities for a state equation."""
    return [Term.from_factors(source, source), *build_coarse_hinge_terms(source, values)]


def build_piecewise_linear_terms(source: Factor, values: Floats) -> list[Term]:
    """Return the linear term and the hinges of the initial nonlinearity."""
    return [Term.from_factors(source), *build_hinge_terms(source, values, _INITIAL_KNOT_QUANTILES)]


def generate_simple_nonlinearities(
    source: Factor, values: Floats, target: Floats
) -> Iterator[list[Term]]:
    """Yield the terms of simple nonlinearities that approximate `target` as a function of `values`.

    These are polynomials, two knots (saturation, dead zone), a tanh, and one knot (absolute value,
    rectifier). The knots minimize the squared error on a grid.
    """
    yield from (build_power_terms(source, degree) for degree in (1, 2, 3, 5))
    indices = np.argsort(values)[:: len(values) // _MAX_POINT_COUNT + 1]
    values, target = values[indices], target[indices]
    linear_term = Term.from_factors(source)
    hinge_terms = build_hinge_terms(source, values, _GRID_KNOT_QUANTILES)
    if not hinge_terms:
        return

    def compute_mse(terms: list[Term]) -> float:
        columns = evaluate_piecewise_terms(terms, values)
        return fit_regression(columns, target, np.ones(len(target)))[1]

    if len(hinge_terms) > 1:
        pairs = ([linear_term, *pair] for pair in combinations(hinge_terms[::2], 2))
        yield (two_knot_terms := min(pairs, key=compute_mse, default=[linear_term]))
        sigmoid, sigmoid_mse = _fit_sigmoid(source, values, target)
        if sigmoid_mse < 2 * compute_mse(two_knot_terms):
            yield [sigmoid]
    _, hinge_term = min(([linear_term, hinge_term] for hinge_term in hinge_terms), key=compute_mse)
    hinge = hinge_term.factors[0]
    yield [Term.from_factors(hinge._replace(shape=Shape.ABS, scale=1.0))]
    yield from ([Term.from_factors(hinge._replace(scale=sign))] for sign in (1.0, -1.0))
    yield [linear_term, hinge_term]


def _fit_sigmoid(source: Factor, values: Floats, target: Floats) -> tuple[Term, float]:
    """Return the best tanh term on a grid of centers and widths, and its MSE."""
    # The optimizer treats a center of exactly 0 as fixed, so add a small offset.
    centers = np.quantile(values, _GRID_KNOT_QUANTILES) + 1e-9 * values.std()
    center, width = np.reshape(np.meshgrid(centers, values.std() * _SIGMOID_WIDTHS), (2, -1, 1))
    rows = np.tanh((values - center) / width)
    rows -= rows.mean(axis=1, keepdims=True)
    explained_variances = (rows @ target) ** 2 / (rows**2).sum(axis=1) / len(target)
    best_index = int(explained_variances.argmax())
    factor = Factor(
        source.variable, Shape.TANH, 1, center[best_index].item(), width[best_index].item()
    )
    return Term.from_factors(factor), float(target.var() - explained_variances[best_index])


def build_refinement_terms(source: Factor, values: Floats) -> list[Term]:
    """Return the powers and finely spaced hinges that a stepwise search may add."""
    return [*build_power_terms(source, 3), *build_hinge_terms(source, values, _FINE_KNOT_QUANTILES)]


def evaluate_piecewise_terms(terms: Sequence[Term], values: Floats) -> Floats:
    """Evaluate `terms`, a linear term followed by hinges, at `values`. Return terms x samples."""
    factors = [term.factors[0] for term in terms]
    rows = np.array([(values - factor.offset) * factor.scale for factor in factors])
    np.maximum(rows[1:], 0.0, out=rows[1:])
    return rows
