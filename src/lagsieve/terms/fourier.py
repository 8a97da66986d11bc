"""The Fourier basis."""

import math

from lagsieve.data.record import Record
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.parameter_checks import check_count, check_positive
from lagsieve.runtime.arrays import Indices
from lagsieve.terms.bases import Basis, check_candidate_count
from lagsieve.terms.candidates import Candidates

#: The default period, in range widths. At 1, the series would take equal values at both ends.
_PERIOD_RANGE_RATIO = 2


class Fourier(Basis):
    """The sine and the cosine of each variable x, at the arguments 2 pi k x / `period`.

    The constant and the linear terms are included.

    Parameters
    ----------
    n_harmonics : int, default=3
        The largest k.
    period : float, default=None
        The fundamental period, in the unit of the variables. By default it is the period of a
        signal that wraps, and otherwise about twice the width of the variable's range.

    Attributes
    ----------
    candidates_ : sequence of terms
        The candidate terms. A fitted `NARX` holds the fitted basis as `basis_`.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-3, 3, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(1, 500):
    ...     y[t] += 0.5 * y[t - 1] + np.sin(2 * u[t - 1])
    >>> model = ls.NARX(1, 1, ls.Fourier(3, period=2 * np.pi), ls.Exchange()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'sin(u[t-1]/0.5)']
    """

    def __init__(self, n_harmonics: int = 3, period: float | None = None) -> None:
        self.n_harmonics = n_harmonics
        self.period = period

    def _build_candidates(
        self, record: Record, variables: tuple[Factor, ...], rows: Indices
    ) -> Candidates:
        check_count("n_harmonics", self.n_harmonics)
        if self.period is not None:
            check_positive("period", self.period)
        check_candidate_count(
            2 * self.n_harmonics * len(variables),
            f"{self.n_harmonics} harmonics in each of {len(variables)} lagged variables",
        )
        harmonics = [
            variable._replace(shape=shape, offset=0.0, scale=scale / harmonic)
            for variable in variables
            if (scale := self._compute_scale(variable, record, rows))
            for harmonic in range(1, self.n_harmonics + 1)
            for shape in (Shape.SIN, Shape.COS)
        ]
        terms = [Term(), *(Term((factor,)) for factor in (*variables, *harmonics))]
        return Candidates.from_terms(terms)

    def _compute_scale(self, variable: Factor, record: Record, rows: Indices) -> float:
        """Return the fundamental period of `variable` over 2 pi, or 0 if it is constant."""
        wrap_period = record.periods.get(variable.variable.signal)
        if period := self.period or (wrap_period and wrap_period.length):
            return period / math.tau
        values = compute_factor_columns([variable], record, rows)
        return float(f"{_PERIOD_RANGE_RATIO * (values.max() - values.min()) / math.tau:.2g}")
