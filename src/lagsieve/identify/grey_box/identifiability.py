"""Detection of the combinations of parameters that a record does not determine."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
lazy from scipy import linalg

from lagsieve.identify.grey_box.shooting import OdeFit
from lagsieve.model.equations import Caution
from lagsieve.model.ode_system import Parameter
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales

#: A smaller eigenvalue of the normalized information matrix is rounding error.
_MIN_EIGENVALUE = 1e-11
#: A parameter belongs to a normalized null direction if its component exceeds this.
_MIN_COMPONENT = 1e-4
#: An exponent of a determined product is recognized within this distance of a multiple of 1/2.
_EXPONENT_TOLERANCE = 1e-3
#: Two imprecise estimates are named as one combination above this correlation.
_MIN_CORRELATION = 0.9


@dataclass(frozen=True, eq=False)
class Identifiability:
    """The directions in which the free `parameters` can change without changing the simulation.

    `directions` has one per row, in parameter units. Each is the only one that changes its
    parameter in `pivots`, so fixing those parameters makes the others identifiable.
    """

    parameters: list[Parameter]
    directions: Floats
    pivots: Indices

    @classmethod
    def from_fit(cls, fit: OdeFit) -> Self:
        """Find the null space of the information matrix, with the initial states also unknown."""
        equations = fit.objective.linearize_loss(fit.evaluation)
        gram, scales = (
            equations.compute_schur_complement()[0],
            compute_unit_scales(equations.shared),
        )
        eigenvalues, eigenvectors = np.linalg.eigh(gram * scales * scales[:, None])
        directions, pivots = _reduce_rows(eigenvectors.T[eigenvalues < _MIN_EIGENVALUE])
        return cls(fit.system.free_parameters, directions * np.where(scales, scales, 1), pivots)

    @property
    def is_identifiable(self) -> Mask:
        return ~self.directions.any(axis=0)

    def generate_cautions(self, covariance: Floats) -> Iterator[Caution]:
        """Yield a caution for each undetermined or imprecise group, and for each active bound."""
        is_changed = self.directions != 0
        for indices in _find_groups(is_changed.T @ is_changed):
            directions = self.directions[is_changed[:, indices].any(axis=1)]
            yield from self._describe_directions(_sparsify_rows(directions))
        stds = np.sqrt(covariance.diagonal())
        magnitudes = [
            max(abs(p.value), abs(p.initial)) if p.initial else np.inf for p in self.parameters
        ]
        is_imprecise = self.is_identifiable & (stds > magnitudes)
        is_correlated = np.abs(covariance) > _MIN_CORRELATION * np.outer(stds, stds)
        for indices in _find_groups(is_correlated & np.outer(is_imprecise, is_imprecise)):
            yield self._build_caution(
                indices,
                "the standard error exceeds the value. Use an experiment that excites this effect",
            )
        for p in self.parameters:
            if np.isclose(p.value, [p.low, p.high], 1e-9, 1e-9 * abs(p.initial)).any():
                yield Caution(
                    "parameter-bound",
                    p.name,
                    f"The estimate of {p.name} is at its bound {p.value:.6g}, so the standard "
                    "errors are approximate. Check the bound and the equations.",
                )

    def _build_caution(self, indices: Indices, explanation: str) -> Caution:
        names = ", ".join(self.parameters[index].name for index in indices)
        subject = f"{names} separately" if len(indices) > 1 else names
        return Caution(
            "identifiability", names, f"The record does not determine {subject}: {explanation}."
        )

    def _describe_directions(self, directions: Floats) -> Iterator[Caution]:
        """Yield one caution with the determined products or sums, or else one per direction."""
        indices = np.flatnonzero(directions.any(axis=0))
        if len(indices) == 1:
            yield self._build_caution(
                indices, "it does not affect the outputs, or an initial state compensates for it"
            )
            return
        advice = f"Fix {len(directions)} of them with equal bounds, or measure another signal"
        parameters = [self.parameters[index] for index in indices]
        if combinations := _format_determined_combinations(directions[:, indices], parameters):
            yield self._build_caution(indices, f"it determines only {combinations}. {advice}")
        elif len(directions) > 1:
            for direction in directions:
                yield from self._describe_directions(direction[None])
        else:
            explanation = f"they can change together without changing the outputs. {advice}"
            yield self._build_caution(indices, explanation)


def _format_determined_combinations(directions: Floats, parameters: list[Parameter]) -> str:
    """Format the products or the sums that `directions` leave constant, or return ""."""
    names, values = [p.name for p in parameters], np.array([p.value for p in parameters])
    for units, format_row in ((values, _format_product), (np.ones(len(values)), _format_sum)):
        if units.all():
            scaled = directions / units
            scaled /= np.abs(scaled).max(axis=1, keepdims=True)
            rows, _ = _reduce_rows(linalg.null_space(scaled).T)
            for row in rows:
                row /= np.abs(row[row != 0]).min() * np.sign(row[row != 0][0])
            if np.allclose(rows, rounded := np.round(2 * rows) / 2, 0, _EXPONENT_TOLERANCE):
                return " and ".join(format_row(dict(zip(names, r, strict=True))) for r in rounded)
    return ""


def _sparsify_rows(rows: Floats) -> Floats:
    """Subtract multiples of other rows from each row, where that leaves fewer nonzero elements."""
    rows = rows.copy()
    for i, j in permutations(range(len(rows)), 2):
        for column in np.flatnonzero(rows[i] * rows[j]):
            difference = rows[i] - rows[j] * rows[i, column] / rows[j, column]
            difference[np.abs(difference) <= _MIN_COMPONENT * np.abs(rows[i])] = 0.0
            if np.count_nonzero(difference) < np.count_nonzero(rows[i]):
                rows[i] = difference
    return rows


def _reduce_rows(rows: Floats) -> tuple[Floats, Indices]:
    """Return a sparse basis of the span of `rows` with an identity in some columns, and those."""
    if not len(rows):
        return rows, np.empty(0, np.int64)
    # The slight preference for earlier columns breaks ties reproducibly.
    preferences = 1 - 1e-3 * np.arange(rows.shape[1]) / rows.shape[1]
    pivots = np.sort(linalg.qr(rows * preferences, pivoting=True)[2][: len(rows)])
    reduced = np.linalg.solve(rows[:, pivots], rows)
    return np.where(np.abs(reduced) > _MIN_COMPONENT, reduced, 0.0), pivots


def _find_groups(is_linked: Mask) -> list[Indices]:
    """Return the connected components of the indices that are linked to themselves."""
    is_reachable = np.linalg.matrix_power(is_linked, len(is_linked))
    return [np.flatnonzero(row) for row in np.unique(is_reachable, axis=0)[::-1] if row.any()]


def _format_product(exponents: dict[str, float]) -> str:
    powers = {n: n if abs(e) == 1 else f"{n}^{abs(e):g}" for n, e in exponents.items()}
    numerator = "*".join(powers[name] for name, e in exponents.items() if e > 0)
    return numerator + "".join(f"/{powers[name]}" for name, e in exponents.items() if e < 0)


def _format_sum(weights: dict[str, float]) -> str:
    summands = (
        f"{'-' if w < 0 else '+'} {name if abs(w) == 1 else f'{abs(w):g}*{name}'}"
        for name, w in weights.items()
        if w
    )
    return " ".join(summands).removeprefix("+ ")
