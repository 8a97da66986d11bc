"""The grid search of one-step NARX models over lag order, polynomial degree and signal form."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lagsieve.data.lags import build_input_variables, build_output_variables
from lagsieve.data.record import Variable
from lagsieve.identify.estimation.one_step import (
    OneStepFit,
    mask_clipped_samples,
    screen_variables,
    to_factors,
)
from lagsieve.identify.estimation.term_proposals import generate_friction_terms
from lagsieve.identify.families.base import SearchContext
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.settings import is_auto
from lagsieve.model.equations import Equation
from lagsieve.model.term import UNLIMITED, Factor, Shape, Term, collect_variables
from lagsieve.runtime.arrays import Indices
from lagsieve.terms.bases import Polynomial, Terms
from lagsieve.terms.criteria import compute_log_binomial
from lagsieve.terms.exchange import Exchange
from lagsieve.terms.selection import Selection, select_equation

ORDERS = (2, 4, HYPERPARAMETERS.max_short_lag)
DEFAULT_DEGREE, _MAX_DEGREE = 3, 5
_MAX_TERMS = 24
_MAX_ELEMENT_COUNT = 4e6  # rows x candidate terms in one search


class GridPoint(NamedTuple):
    """The configuration of one term search."""

    order: int
    degree: int
    form: str  # "raw", "centered" or "differenced"
    is_clipped: bool = False  # also clips at plateaus not confirmed as saturation
    has_colored_noise: bool = False  # fits a moving-average noise model
    has_isolated_lags: bool = False  # includes isolated long lags


@dataclass(frozen=True, eq=False)
class NarxGridSearch:
    """The term searches at all grid points.

    For each output, `variables` lists the candidate variables, `screens` holds the screening
    result, and `rows` are the rows that all grid points share.
    """

    context: SearchContext
    variables: Mapping[str, Sequence[Variable]]
    screens: Mapping[str, Any]
    rows: Mapping[str, Indices]

    @classmethod
    def from_context(cls, context: SearchContext) -> NarxGridSearch:
        """Resolve the lags, screen the variables and choose the regression rows."""
        record, (max_usable_lag, dead_times, isolated_lags) = (
            context.short_memory_record,
            context.delays,
        )
        y_lags, u_lags = context.settings.y_lags, context.settings.u_lags
        max_lag = min(HYPERPARAMETERS.max_short_lag, max_usable_lag)

        def add_isolated_lags(name: str, lags: range) -> list[int]:
            return [*lags, *(lag for signal, lag in isolated_lags if signal == name)]

        if is_auto(y_lags):
            y_lags = {
                name: add_isolated_lags(name, range(1, max_lag + 1)) for name in record.outputs
            }
        if is_auto(u_lags):
            u_lags = {
                name: add_isolated_lags(
                    name, _get_input_lags(context, name, dead_times[name], max_lag)
                )
                for name in context.inputs
            }
        variables = build_output_variables(record, y_lags) + build_input_variables(record, u_lags)
        screened_variables, screens = screen_variables(record, variables, context.settings.screen)
        rows = {}
        for output in record.outputs:
            unclipped_record = mask_clipped_samples(
                record, output, _get_clip_limits(context, output, False)
            )
            rows[output] = _subsample_rows(
                unclipped_record.find_usable_rows(
                    screened_variables[output], [output], min_row_count=4
                )
            )
        return cls(context, screened_variables, screens, rows)

    def fit_grid_points(self) -> tuple[dict[GridPoint, OneStepFit], OneStepFit, OneStepFit | None]:
        """Return the fit at each grid point, and the one with the minimum extended BIC.

        Both are independent of the signals' zero points, unless the user turned centering off. The
        third result is a fit with uncentered signals, if one has a lower extended BIC.
        """
        record = self.context.short_memory_record
        selections = {
            grid_point: [self._select_terms(name, grid_point) for name in self.rows]
            for grid_point in self._generate_grid_points()
        }
        has_centered = any(grid_point.form == "centered" for grid_point in selections)
        points = [point for point in selections if point.form != "raw" or not has_centered]
        best_selections, uncentered_selections = [], []
        for index in range(len(self.rows)):
            criteria = {p: self._compute_extended_bic(s[index]) for p, s in selections.items()}
            best_points = (
                min(points, key=criteria.__getitem__),
                min(criteria, key=criteria.__getitem__),
            )
            refined = {p: self._refine_selection(selections[p][index], p) for p in set(best_points)}
            best_selections.append(refined[best_points[0]])
            uncentered_selections.append(
                min(map(refined.__getitem__, best_points), key=self._compute_extended_bic)
            )
        is_same = all(map(operator.is_, best_selections, uncentered_selections, strict=True))
        return (
            {point: OneStepFit.from_selections(record, selections[point]) for point in points},
            OneStepFit.from_selections(record, best_selections),
            None if is_same else OneStepFit.from_selections(record, uncentered_selections),
        )

    def _refine_selection(self, selection: Selection, grid_point: GridPoint) -> Selection:
        """Return the best of `selection` and searches with a noise model and a higher degree."""
        settings, output = self.context.settings, selection.equation.signal
        if len(selection.equation.terms) > HYPERPARAMETERS.max_exact_term_count:
            return selection
        if is_auto(settings.search):
            order = min(grid_point.order, ORDERS[1])
            variable_count = len(self._get_variables(output, order, grid_point.has_isolated_lags))
            degree = self._compute_max_degree(variable_count, DEFAULT_DEGREE)
            point = grid_point._replace(
                order=order, degree=degree, has_colored_noise=True, is_clipped=False
            )
            selection = min(
                selection, self._select_terms(output, point), key=self._compute_extended_bic
            )
        variables = collect_variables(selection.equation.terms)
        if is_auto(settings.basis) and variables:
            degree = max(
                self._compute_max_degree(3 * len(variables), _MAX_DEGREE), grid_point.degree
            )
            point = grid_point._replace(order=ORDERS[-1], degree=degree, has_colored_noise=True)
            selection = min(
                selection,
                self._select_terms(output, point, variables),
                key=self._compute_extended_bic,
            )
        return selection

    def _compute_extended_bic(self, selection: Selection) -> float:
        """Return the extended BIC, as if from the smallest grid point containing the terms."""
        equation, output = selection.equation, selection.equation.signal
        if len(selection.rows) < (row_count := len(self.rows[output])):  # clipped rows excluded
            return np.inf
        terms = [term for term in equation.terms if term not in equation.fixed_terms]
        short_lag_variables = collect_variables(terms).difference(self.context.delays.isolated_lags)
        variable_count = len(
            self._get_variables(
                output, max([ORDERS[0], *map(self._compute_min_order, short_lag_variables)])
            )
        )
        degree = max([1, *(term.degree + (not _is_polynomial(term)) for term in terms)])
        candidate_count = max(math.comb(variable_count + degree, degree), len(terms))
        rss_floor = (
            row_count * (1e-12 * np.abs(self.context.short_memory_record.ranges[output]).max()) ** 2
            + 1e-300
        )
        rss = equation.noise.variance * max(row_count - len(terms), 1)
        is_centered = any(factor.offset for term in terms for factor in term.factors)
        parameter_count = len(terms) + len(equation.noise.ma_coefficients) + is_centered
        penalty = parameter_count * math.log(row_count) + 2 * compute_log_binomial(
            candidate_count, len(terms)
        )
        penalty += 0 if is_centered else self._compute_origin_penalty(equation)
        return row_count * math.log(max(rss, rss_floor)) + penalty

    def _compute_origin_penalty(self, equation: Equation) -> float:
        """Return minus twice the log prior of a model that passes through a distant origin."""
        if Term() in equation.terms or equation.fixed_terms:
            return 0.0
        output = equation.signal
        center = self.context.record_properties.centers[output]
        distance = abs(center) / (np.ptp(self.context.record.ranges[output]) or math.inf)
        return 2 * math.log1p(distance)

    def build_factors(self, output: str, grid_point: GridPoint) -> list[Factor]:
        """Return the regressors of `output` at `grid_point`, in order of increasing lag."""
        variables = sorted(
            self._get_variables(output, grid_point.order, grid_point.has_isolated_lags),
            key=self._compute_min_order,
        )
        factors = to_factors(
            variables, {} if grid_point.form == "raw" else self.context.record_properties.centers
        )
        if not self._is_differenced(output, grid_point):
            return factors
        differences = [
            Factor.from_first_difference(Variable(output, lag - 1))
            for signal, lag in variables
            if signal == output and Variable(output, lag - 1) in variables
        ]
        return differences + [factor for factor in factors if factor.variable.signal != output]

    def _generate_grid_points(self) -> Iterator[GridPoint]:
        """Yield the grid points to search, skipping orders that add no variables."""
        record_properties, settings = self.context.record_properties, self.context.settings
        is_basis_auto = is_auto(settings.basis)
        forms = ["raw", "centered"] if is_auto(settings.center) else []
        forms = forms or ["centered" if settings.center else "raw"]
        if not any(record_properties.centers.values()):
            forms = forms[-1:]
        order_by_variable_counts = {
            tuple(len(self._get_variables(output, order)) for output in self.rows): order
            for order in reversed(ORDERS)
        }
        for variable_counts, order in reversed(order_by_variable_counts.items()):
            degree = (
                self._compute_max_degree(max(variable_counts), DEFAULT_DEGREE)
                if is_basis_auto
                else 1
            )
            yield GridPoint(order, 1, forms[-1])
            if order == ORDERS[-1]:
                yield GridPoint(order, degree, forms[-1])
                continue
            yield from (GridPoint(order, degree, form) for form in forms)
            if self.context.delays.isolated_lags:
                yield from (
                    GridPoint(order, degree, form, has_isolated_lags=True) for form in forms
                )
            if (
                is_basis_auto
                and record_properties.smooth_outputs & set(self.rows)
                and is_auto(settings.center)
            ):
                yield GridPoint(order, 1, "differenced")
            if any(
                _get_clip_limits(self.context, y, True) != _get_clip_limits(self.context, y, False)
                for y in self.rows
            ):
                yield from (GridPoint(order, d, forms[-1], is_clipped=True) for d in (1, degree))

    def _compute_max_degree(self, variable_count: int, degree_limit: int) -> int:
        """Return the highest degree up to `degree_limit` whose regressor matrix fits the size
        limit.
        """
        max_candidate_count = (
            _MAX_ELEMENT_COUNT / max(*map(len, self.rows.values()), 1000) / len(self.rows)
        )
        degrees = range(2, 2 if self.context.is_linear else degree_limit + 1)
        return max(
            [1, *(d for d in degrees if math.comb(variable_count + d, d) <= max_candidate_count)]
        )

    def _select_terms(
        self, output: str, grid_point: GridPoint, allowed_variables: set[Variable] | None = None
    ) -> Selection:
        """Select the terms of `output` at `grid_point`, from `allowed_variables` if specified."""
        context, record = self.context, self.context.short_memory_record
        factors = self.build_factors(output, grid_point)
        factors = [
            f
            for f in factors
            if allowed_variables is None or allowed_variables.issuperset(f.variables)
        ]
        basis = context.settings.basis
        basis = Polynomial(grid_point.degree) if is_auto(basis) else basis
        center = context.record_properties.centers[output] if grid_point.form == "centered" else 0
        # A fixed constant makes the other terms invariant to an offset of the output.
        fixed_terms = {Term(): center} if center else {}
        if self._is_differenced(output, grid_point):
            fixed_terms = {Term.from_factors(Factor(Variable(output, 1))): 1.0}
            if Variable(output, 2) in self.variables[output] and not context.is_linear:
                basis += Terms(generate_friction_terms(output, record)[:1])
        if is_auto(search := context.settings.search):
            # Most grid points only initialize a refinement. Those that may contain the true model
            # get a more thorough search.
            is_initial_estimate = (
                grid_point.is_clipped
                or grid_point.form == "differenced"
                or grid_point.order == ORDERS[-1]
            )
            max_term_count = int(np.clip(len(self.rows[output]) // 4, 1, _MAX_TERMS))
            search = Exchange(
                max_term_count,
                2 * grid_point.has_colored_noise,
                effort=0 if is_initial_estimate and not allowed_variables else 0.1,
            )
        clip_limits = _get_clip_limits(context, output, grid_point.is_clipped)
        selection = select_equation(
            mask_clipped_samples(record, output, clip_limits), output, factors, basis, search,
            known_terms=fixed_terms, rows=self.rows[output],
        )  # fmt: skip
        return replace(selection, equation=replace(selection.equation, clip_limits=clip_limits))

    def _is_differenced(self, output: str, grid_point: GridPoint) -> bool:
        is_smooth = output in self.context.record_properties.smooth_outputs
        is_possible = is_smooth and Variable(output, 1) in self.variables[output]
        return grid_point.form == "differenced" and is_possible

    def _get_variables(
        self, output: str, order: int, include_isolated: bool = False
    ) -> list[Variable]:
        """Return the variables of `output` up to `order`, and optionally its isolated long lags."""
        return [
            variable
            for variable in self.variables[output]
            if self._compute_min_order(variable) <= order
            or (include_isolated and variable in self.context.delays.isolated_lags)
        ]

    def _compute_min_order(self, variable: Variable) -> int:
        """Return the lowest order that includes `variable`: 0 for lags that the user specified."""
        (_, dead_times, isolated_lags), settings = self.context.delays, self.context.settings
        signal, lag = variable
        if not is_auto(settings.u_lags if signal in dead_times else settings.y_lags):
            return 0
        if variable in isolated_lags:
            return ORDERS[-1] + 1
        dead_time = dead_times.get(signal, 0)
        shifted_order = max(lag - dead_time + 1, 2 * (dead_time - lag))
        if dead_time > ORDERS[-1]:
            return shifted_order
        return min(lag, max(shifted_order, ORDERS[1])) if dead_time > 2 else lag


def _get_clip_limits(
    context: SearchContext, output: str, include_tentative: bool
) -> tuple[float, float]:
    """Return the clipping limits of `output`. Unconfirmed plateaus need `include_tentative`."""
    record_properties = context.record_properties
    is_allowed = is_auto(context.settings.basis) and not context.is_linear
    should_clip = is_allowed and (
        include_tentative or output in record_properties.saturated_outputs
    )
    return record_properties.clip_limits.get(output, UNLIMITED) if should_clip else UNLIMITED


def _get_input_lags(context: SearchContext, name: str, dead_time: int, max_lag: int) -> range:
    """Return the candidate lags of input `name`, shifted only by a long `dead_time`.

    A short dead time cannot be distinguished from a slow response.
    """
    if dead_time <= ORDERS[-1]:
        return range(context.get_min_lag(name), max(max_lag, dead_time + 2) + 1)
    return range(dead_time - ORDERS[-1] // 2, dead_time + max_lag)


def _subsample_rows(rows: Indices) -> Indices:
    """Limit `rows` to 16 contiguous segments, on which a noise model can still be fitted."""
    if len(rows) <= HYPERPARAMETERS.initial_fit_row_count:
        return rows
    return np.concatenate(
        [
            segment[: HYPERPARAMETERS.initial_fit_row_count // 16]
            for segment in np.array_split(rows, 16)
        ]
    )


def _is_polynomial(term: Term) -> bool:
    return all(factor.shape is Shape.LINEAR for factor in term.factors)
