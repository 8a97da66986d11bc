"""Pilot estimates of the additive components, which the nonnegative garrote rescales.

Backfitting all candidates gives high-variance components if lags are correlated, and has no
solution with more basis functions than rows. By default, a stepwise search therefore adds, drops
and swaps variables and changes bandwidths while the criterion decreases.
"""

import warnings
from functools import cache
from itertools import islice

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.progress import log_progress
from lagsieve.solvers.garrote import compute_garrote_path
from lagsieve.variables.additive.backfit import (
    DOF_PENALTY,
    AdditiveFit,
    Backfit,
    ExtendedFit,
    compute_curve_gram,
)
from lagsieve.variables.additive.confirmation import drop_insignificant_variables
from lagsieve.variables.additive.grid import BinnedTable
from lagsieve.variables.additive.screening import ScreeningBasis
from lagsieve.variables.additive.smoother import build_adaptive_smoother, build_fixed_smoother
from lagsieve.variables.base import TrainingTable

#: Candidate bandwidths as fractions of the grid, from a linear fit to almost no smoothing.
SPANS = (np.inf, 0.4, 0.25, 0.16, 0.11, 0.075, 0.05, 0.033, 0.022, 0.005)
#: Index of the span with about the degrees of freedom of 1, 2, ... screening basis functions.
SPAN_INDEX_BY_BASIS_SIZE = (0, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8)
#: Consecutive non-improving additions that end the search. Some variables improve the fit only
#: jointly.
MAX_NON_IMPROVING_STEPS = 3
#: Number of unselected variables passed to the garrote, so that its path shows the next best.
EXTRA_CANDIDATE_COUNT = 5
MAX_SELECTED_VARIABLES = 200
#: Minimum decrease in the criterion that counts as an improvement.
MIN_IMPROVEMENT = 0.1
#: The search ends when a round changes only bandwidths, and decreases the criterion by at most this
#: much per variable.
CONVERGENCE_TOLERANCE = 2.0


def fit_full_pilot(
    binned_table: BinnedTable, bandwidths: Floats, is_linear: bool
) -> tuple[Backfit, dict[int, Floats]]:
    """Backfit all variables at fixed `bandwidths`, as published. Return the fit and its curves."""
    pilot = Backfit.create_empty(binned_table)
    for variable, grid in binned_table.grids.items():
        pilot = pilot.add_variable(
            variable, build_fixed_smoother(grid, bandwidths[variable], is_linear)
        )
    return pilot, pilot.curves


def fit_stepwise_pilot(
    binned_table: BinnedTable, table: TrainingTable, is_linear: bool
) -> tuple[Backfit, dict[int, Floats]]:
    """Return the stepwise fit and its curves, both extended by the best unselected variables."""
    if not binned_table.variables:
        return Backfit.create_empty(binned_table), {}
    search = PilotSearch(binned_table, is_linear)
    pilot = fit = drop_insignificant_variables(search.run(), table)
    curves = dict(fit.curves)
    for extended_fit in search.find_next_best_fits(fit):
        variable, smoother = list(extended_fit.smoothers.items())[-1]
        trial_curves = curves | {variable: extended_fit.curves[variable]}
        # Require the selected set to stay on the garrote path: a nearly collinear variable could
        # enter before a selected one.
        selected_mask = np.arange(len(trial_curves)) < len(fit.curves)
        support_path = compute_garrote_path(compute_curve_gram(binned_table, trial_curves))[1] > 0
        if ((support_path) == selected_mask).all(axis=1).any():
            pilot, curves = pilot.add_variable(variable, smoother), trial_curves
    return pilot, curves


class PilotSearch:
    """Stepwise search over the variables and bandwidths of an additive model."""

    def __init__(self, binned_table: BinnedTable, is_linear: bool):
        self.binned_table, self.screening_basis = binned_table, ScreeningBasis(binned_table)
        # A local constant smoother of infinite span fits only the mean.
        self._min_span_index = 0 if is_linear else 1
        self._get_smoother = cache(
            lambda j, i: build_adaptive_smoother(binned_table.grids[j], SPANS[i], is_linear)
        )

    def run(self) -> Backfit:
        """Alternate forward selection and revision until convergence, and return the fit."""
        fit = Backfit.create_empty(self.binned_table)
        while True:
            extended_fit = self._run_forward_selection(fit)
            if len(extended_fit.smoothers) >= MAX_SELECTED_VARIABLES:
                message = (
                    f"additive selection stopped at its limit of {MAX_SELECTED_VARIABLES} variables"
                )
                warnings.warn(message, stacklevel=2)
                return extended_fit
            fit = self._revise_variables(extended_fit)
            has_same_variables = fit.smoothers.keys() == extended_fit.smoothers.keys()
            if (
                has_same_variables
                and extended_fit.criterion - fit.criterion
                <= CONVERGENCE_TOLERANCE * len(fit.smoothers)
            ):
                return fit

    def find_next_best_fits(self, fit: Backfit) -> list[ExtendedFit]:
        """Return the extensions of `fit` by top-ranked variables that increase the criterion."""
        top_candidates = islice(
            self.screening_basis.condition_on_fit(fit).rank_candidates().items(),
            EXTRA_CANDIDATE_COUNT,
        )
        trials = (
            ExtendedFit(fit, j, self._get_smoother(j, self._get_span_index(basis_size)))
            for j, basis_size in top_candidates
        )
        return [trial for trial in trials if trial.criterion > fit.criterion]

    def _run_forward_selection(self, fit: Backfit) -> Backfit:
        """Return the best fit on the forward path, or the pruned final fit if that is better."""
        best_fit, non_improving_count, screen = fit, 0, self.screening_basis.condition_on_fit(fit)
        while (
            non_improving_count < MAX_NON_IMPROVING_STEPS
            and len(fit.smoothers) < MAX_SELECTED_VARIABLES
        ):
            if not (ranking := screen.rank_candidates()):
                break
            log_progress(f"additive selection: {len(fit.smoothers)} variables so far")
            fit = self._add_tuned_variable(fit, *next(iter(ranking.items()))).to_backfit()
            screen = screen.update_for_addition(fit)
            best_fit, non_improving_count = (
                (fit, 0) if _is_improvement(fit, best_fit) else (best_fit, non_improving_count + 1)
            )
        pruned_fit = _prune_variables(fit)
        return pruned_fit if _is_improvement(pruned_fit, best_fit) else best_fit

    def _revise_variables(self, fit: Backfit) -> Backfit:
        """Drop, retune or replace each variable in turn, whichever minimizes the criterion."""
        screen = self.screening_basis.condition_on_fit(fit)
        for variable in screen.fit.smoothers:
            ranking, reduced_fit = screen.rank_replacements(variable), fit.drop_variable(variable)
            replacements = dict.fromkeys(
                [variable, next(j for j in ranking if j not in reduced_fit.smoothers)]
            )
            trials = (self._add_tuned_variable(reduced_fit, j, ranking[j]) for j in replacements)
            best_fit = min(trials, key=lambda trial: trial.criterion)
            if _is_improvement(best_fit, fit) and best_fit.criterion < reduced_fit.criterion:
                fit = best_fit.to_backfit()
            elif _is_improvement(reduced_fit, fit):
                fit = reduced_fit
        return fit

    def _add_tuned_variable(self, fit: Backfit, variable: int, basis_size: int) -> ExtendedFit:
        """Return `fit` extended by `variable`, with the span found by a local search over SPANS."""
        start_index = self._get_span_index(basis_size)
        best_fit = initial_fit = ExtendedFit(
            fit, variable, self._get_smoother(variable, start_index)
        )
        for span_indices in (
            range(start_index + 1, len(SPANS)),
            range(start_index - 1, self._min_span_index - 1, -1),
        ):
            for span_index in span_indices:
                trial = ExtendedFit(fit, variable, self._get_smoother(variable, span_index))
                if trial.criterion >= best_fit.criterion:
                    break
                best_fit = trial
            if best_fit is not initial_fit:
                break
        return best_fit

    def _get_span_index(self, basis_size: int) -> int:
        return max(SPAN_INDEX_BY_BASIS_SIZE[basis_size - 1], self._min_span_index)


def _prune_variables(fit: Backfit) -> Backfit:
    """Drop the variable with the smallest penalized gain until the criterion would increase."""

    def compute_penalized_gain(variable: int) -> float:
        gain = np.sum((fit.whitened_target @ fit.compute_unique_directions(variable)) ** 2)
        return (
            fit.binned_table.row_count * gain / fit.rss - DOF_PENALTY * fit.smoothers[variable].dof
        )

    while fit.smoothers:
        reduced_fit = fit.drop_variable(min(fit.smoothers, key=compute_penalized_gain))
        if reduced_fit.criterion > fit.criterion:
            break
        fit = reduced_fit
    return fit


def _is_improvement(fit: AdditiveFit, reference_fit: AdditiveFit) -> bool:
    return fit.criterion < reference_fit.criterion - MIN_IMPROVEMENT
