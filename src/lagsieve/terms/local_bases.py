"""Bases with data-dependent knots: hinges, splines and Gaussians."""

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import InputError
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.parameter_checks import check_choice, check_count, check_positive
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.terms.bases import MAX_DEGREE, Basis, check_candidate_count
from lagsieve.terms.candidates import Candidates

MAX_CENTERS = 20_000
MAX_JOINT_VARIABLES = 100
MAX_QUANTILE_ROWS = 50_000  # maximum rows used to estimate quantiles


class KnotBasis(Basis):
    """The constant, the variables, and univariate functions of each variable."""

    n_knots: int
    interactions: bool

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        check_count("n_knots", self.n_knots)
        check_choice("interactions", self.interactions, (True, False))
        candidate_count = len(variables) * self.n_knots * (1 + self.interactions * len(variables))
        check_candidate_count(
            candidate_count, f"{self.n_knots} knots in each of {len(variables)} lagged variables"
        )
        nonlinear_factors = [
            nonlinear_factor
            for variable, values in _sample_variables(record, variables, rows)
            for nonlinear_factor in self._build_factors(variable, values)
        ]
        terms = [Term(), *(Term((factor,)) for factor in (*variables, *nonlinear_factors))]
        if self.interactions:
            terms += [
                Term((nonlinear_factor, variable))
                for nonlinear_factor in nonlinear_factors
                for variable in variables
            ]
        return Candidates.from_terms(terms).remove_duplicates()

    @abstractmethod
    def _build_factors(self, variable: Factor, values: Floats) -> list[Factor]: ...

    def _compute_quantile_knots(self, values: Floats) -> list[float]:
        knots = np.quantile(values, np.arange(1, self.n_knots + 1) / (self.n_knots + 1))
        knots = knots[(values.min() < knots) & (knots < values.max())]
        return _round_knots(knots, values.std())


class Hinge(KnotBasis):
    """Piecewise-linear terms: max(0, x - knot) and max(0, knot - x) at quantiles of each variable.

    The constant and the linear terms are included.

    Parameters
    ----------
    n_knots : int, default=7
        The number of knots in each variable.
    interactions : bool, default=False
        Whether each hinge also multiplies each variable.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + max(0, u[t - 1])
    >>> model = ls.NARX(1, 1, ls.Hinge(), ls.Exchange()).fit(u, y)
    >>> model.terms_["term"].tolist()  # the knots on either side of the breakpoint
    ['y[t-1]', 'max(0, u[t-1] + 0.155)', 'max(0, u[t-1] - 0.115)']
    """

    def __init__(self, n_knots: int = 7, interactions: bool = False) -> None:
        self.n_knots = n_knots
        self.interactions = interactions

    def _build_factors(self, variable: Factor, values: Floats) -> list[Factor]:
        return [
            variable._replace(shape=Shape.HINGE, offset=knot, scale=sign)
            for knot in self._compute_quantile_knots(values)
            for sign in (1.0, -1.0)
        ]


class Spline(KnotBasis):
    """Each variable's powers up to `degree`, and max(0, x - knot)^degree at its quantiles.

    For a knot below the median, the truncated power is max(0, knot - x)^degree.
    The constant is included.

    Parameters
    ----------
    n_knots : int, default=9
        The number of knots in each variable.
    degree : int, default=3
        The degree of the truncated powers.
    interactions : bool, default=False
        Whether each power and truncated power also multiplies each variable.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    References
    ----------
    .. [1] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + np.sin(4 * u[t - 1])
    >>> model = ls.NARX(1, 1, ls.Spline(), ls.Exchange()).fit(u, y)
    >>> round(ls.rmse(y, model.predict(u, y)), 2)  # the noise alone gives 0.05
    0.06
    """

    def __init__(self, n_knots: int = 9, degree: int = 3, interactions: bool = False) -> None:
        self.n_knots = n_knots
        self.degree = degree
        self.interactions = interactions

    def _build_factors(self, variable: Factor, values: Floats) -> list[Factor]:
        check_count("degree", self.degree, maximum=MAX_DEGREE)
        powers = [variable._replace(power=power) for power in range(1, self.degree + 1)]
        # Each truncated power is zero at the median, to limit collinearity with `powers`.
        median = np.median(values)
        return powers + [
            variable._replace(
                shape=Shape.HINGE,
                power=self.degree,
                offset=knot,
                scale=1.0 if knot >= median - 0.01 * values.std() else -1.0,
            )
            for knot in self._compute_quantile_knots(values)
        ]


class RBF(KnotBasis):
    """Univariate Gaussians of each variable, and joint Gaussians of all variables.

    The constant and the linear terms are included.

    Parameters
    ----------
    n_centers : int, default=100
        The number of joint Gaussians, centered near rows of the record.
    width : float, default=1.0
        Multiplies the default widths.
    n_knots : int, default=9
        The number of univariate Gaussians per variable, on a uniform grid.
    interactions : bool, default=False
        Whether each Gaussian of one variable also multiplies each variable.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    References
    ----------
    .. [1] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + np.exp(-4 * u[t - 1] ** 2)
    >>> model = ls.NARX(1, 1, ls.RBF(), ls.Exchange()).fit(u, y)
    >>> round(ls.rmse(y, model.predict(u, y)), 2)  # the noise alone gives 0.05
    0.06
    """

    def __init__(
        self, n_centers: int = 100, width: float = 1.0, n_knots: int = 9, interactions: bool = False
    ) -> None:
        self.n_centers = n_centers
        self.width = width
        self.n_knots = n_knots
        self.interactions = interactions

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        check_count("n_centers", self.n_centers, minimum=0, maximum=MAX_CENTERS)
        if self.n_centers and len(variables) > MAX_JOINT_VARIABLES:
            raise InputError(
                f"a Gaussian of {len(variables)} variables exceeds the limit of "
                f"{MAX_JOINT_VARIABLES}: use fewer lags, or n_centers=0"
            )
        check_positive("width", self.width)
        univariate_candidates = super()._build_candidates(record, variables, rows)
        return univariate_candidates + self._build_joint_gaussians(record, variables, rows)

    def _build_factors(self, variable: Factor, values: Floats) -> list[Factor]:
        grid = self._compute_knot_grid(values)
        spacing = np.ptp(grid) / (len(grid) - 1) if len(grid) > 1 else values.std()
        return [self._build_gaussian(variable, knot, 2 * spacing) for knot in grid]

    def _build_joint_gaussians(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        """Sample centers from `rows`, and round them to the grid so that terms share factors."""
        center_rows = np.random.default_rng(0).choice(
            rows, min(self.n_centers, len(rows)), replace=False
        )
        factors_by_variable = []
        for variable, values in _sample_variables(record, variables, rows):
            if grid := self._compute_knot_grid(values):
                scale = values.std() * math.sqrt(len(variables))
                gaussians = [self._build_gaussian(variable, knot, scale) for knot in grid]
                distances = np.abs(
                    _evaluate_variable(record, variable, center_rows)[:, None] - grid
                )
                factors_by_variable.append(
                    [gaussians[knot_index] for knot_index in distances.argmin(axis=1)]
                )
        return Candidates.from_terms(map(Term, zip(*factors_by_variable, strict=True)))

    def _compute_knot_grid(self, values: Floats) -> list[float]:
        low, high = np.quantile(values, [0.005, 0.995])
        knots = np.linspace(low, high, self.n_knots) if self.n_knots > 1 else [(low + high) / 2]
        return _round_knots(np.asarray(knots), values.std()) if low < high else []

    def _build_gaussian(self, variable: Factor, center: float, scale: float) -> Factor:
        scale = float(f"{self.width * scale:.3g}")
        return variable._replace(shape=Shape.GAUSSIAN, offset=center, scale=scale)


def _sample_variables(
    record: Record, variables: tuple[Factor, ...], rows: Indices
) -> Iterator[tuple[Factor, Floats]]:
    """Yield each variable with a sample of its values on `rows`.

    All lags of a signal share one sample, and therefore have the same knots.
    """
    if len(rows) > MAX_QUANTILE_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_QUANTILE_ROWS)
    samples: dict[tuple, Floats] = {}
    for variable in variables:
        lag = variable.variable.lag
        cache_key = tuple((signal, signal_lag - lag) for signal, signal_lag in variable.variables)
        if cache_key not in samples:
            samples[cache_key] = _evaluate_variable(record, variable, rows)
        yield variable, samples[cache_key]


def _evaluate_variable(record: Record, variable: Factor, rows: Indices) -> Floats:
    """Evaluate `variable` on `rows` without offset or scale, in the units of printed knots."""
    return compute_factor_columns([variable._replace(offset=0.0, scale=1.0)], record, rows)[0]


def _round_knots(knots: Floats, std: float) -> list[float]:
    """Round `knots` to `std / 100` or finer and deduplicate, so that terms print exactly."""
    return sorted({round(float(x), 2 - math.floor(math.log10(std))) + 0.0 for x in knots})
