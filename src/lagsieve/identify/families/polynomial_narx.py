"""Polynomial NARX models, selected by one-step prediction error and refined by simulation error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.methods import ONE_STEP, SIMULATION_ERROR
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.one_step import OneStepFit, refit_one_step
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    evaluate_model,
    fit_box_jenkins,
    optimize_model,
    replace_disturbances,
    stabilize_by_multiple_shooting,
)
from lagsieve.identify.estimation.stepwise import TermProposer, prune_terms, run_stepwise_search
from lagsieve.identify.estimation.term_proposals import NeighborhoodProposer, build_basis_proposer
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.narx_grid import ORDERS, GridPoint, NarxGridSearch
from lagsieve.identify.settings import NARX_STRUCTURE, is_auto
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import Disturbance
from lagsieve.model.term import Shape, Term

#: The `configuration_id` of the one-step model with the minimum extended BIC.
MINIMUM_BIC_ID = "minimum BIC"
#: That of a model of uncentered signals with a still lower one.
UNCENTERED_ID = "uncentered"
_MAX_ROUND_COUNT = 5
_MAX_SPARSE_TERM_COUNT = 8
#: A real pole within this distance of z = 1 may belong to a disturbance instead of the plant.
_SLOW_POLE_DISTANCE = 0.05
#: An equation is described as an integrator if its denominator at z = 1 is below this.
_MAX_INTEGRATOR_LEAKAGE = 1e-7


@dataclass(frozen=True)
class OneStepNarx:
    """NARX models fitted by least squares, which is the most precise under equation-error noise."""

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if (
            not context.delays.max_lag
            and context.settings.is_fully_automatic
            and len(context.structures) > 1
        ):
            return  # the output is measured too rarely to be a regressor
        grid = NarxGridSearch.from_context(context)
        fits_by_point, minimum_bic_fit, uncentered_fit = grid.fit_grid_points()

        fits: dict[tuple, SimulationFit] = {}  # grid points often select the same model

        def build_candidate(
            configuration_id: str | GridPoint,
            one_step_fit: OneStepFit,
            term_proposer: TermProposer | None,
        ) -> Candidate:
            model = one_step_fit.model
            key = (
                model.structure,
                *((eq.clip_limits, eq.noise.ma_coefficients) for eq in model.equations),
            )
            fits[key] = fits.get(key) or evaluate_model(model, context.short_memory_record)
            return Candidate(
                self,
                configuration_id,
                fits[key],
                NARX_STRUCTURE,
                ONE_STEP,
                term_proposer,
                selections=one_step_fit.selections,
                screens=grid.screens,
                is_excluded_from_bic_selection=True,
            )

        linear_point = GridPoint(ORDERS[0], 1, "centered" if context.settings.center else "raw")
        proposer = _build_term_proposer(grid, linear_point, minimum_bic_fit)
        best_candidate = build_candidate(MINIMUM_BIC_ID, minimum_bic_fit, proposer)
        yield replace(best_candidate, is_excluded_from_bic_selection=bool(uncentered_fit))
        if uncentered_fit:
            raw_proposer = _build_term_proposer(
                grid, linear_point._replace(form="raw"), uncentered_fit
            )
            yield replace(
                build_candidate(UNCENTERED_ID, uncentered_fit, raw_proposer),
                is_excluded_from_bic_selection=False,
                depends_on_origin=True,
            )
        for grid_point, one_step_fit in fits_by_point.items():
            proposer = _build_term_proposer(grid, grid_point, one_step_fit)
            yield build_candidate(grid_point, one_step_fit, proposer)
        if is_auto(context.settings.search):
            for reduced_model in _generate_elimination_path(
                minimum_bic_fit.model, context.short_memory_record
            ):
                yield replace(
                    best_candidate,
                    configuration_id=reduced_model.n_terms,
                    fit=evaluate_model(reduced_model, context.short_memory_record),
                )
            # The fallback is a constant model, which cannot diverge.
            constant_equations = tuple(
                Equation(name, (Term(),), (0.0,)) for name in context.record.outputs
            )
            model = refit_one_step(
                replace(minimum_bic_fit.model, equations=constant_equations),
                context.short_memory_record,
            )
            yield replace(
                best_candidate,
                configuration_id="mean",
                fit=evaluate_model(model, context.short_memory_record),
            )

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        return _describe_mechanisms(model)


@dataclass(frozen=True)
class FreeRunNarx:
    """The one-step models, refitted by simulation error.

    The best model of each of up to three variants (signal form, clipping, linearity) also undergoes
    a stepwise search, and is then pruned by a third of its terms.
    """

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        settings = context.settings
        if not settings.refine or not context.record.inputs:
            return
        # Coupled outputs multiply the cost, and each output also has a single-output search.
        is_joint = len(context.record.outputs) > 1 and settings.is_fully_automatic
        initial_candidates = [
            candidate
            for candidate in context.candidates
            if isinstance(candidate.family, OneStepNarx)
            and (
                candidate.configuration_id in (MINIMUM_BIC_ID, UNCENTERED_ID)
                or (isinstance(candidate.configuration_id, GridPoint) and not is_joint)
            )
        ]
        fits = {
            fit: _refit_by_simulation_error(fit)
            for fit in dict.fromkeys(
                initial_candidate.fit for initial_candidate in initial_candidates
            )
        }
        refined_candidates = [
            replace(
                c,
                family=self,
                fit=fits[c.fit],
                estimation_method=SIMULATION_ERROR,
                is_excluded_from_bic_selection=False,
            )
            for c in initial_candidates
        ]
        yield from refined_candidates
        best_by_variant: dict[tuple, Candidate] = {}
        for candidate in sorted(refined_candidates, key=lambda c: c.fit.penalized_mse):
            if (
                isinstance(grid_point := candidate.configuration_id, GridPoint)
                and candidate.fit.has_finite_error
            ):
                best_by_variant.setdefault(
                    (grid_point.form, grid_point.is_clipped, grid_point.degree == 1), candidate
                )
        for variant, candidate in list(best_by_variant.items())[:3]:
            if candidate.term_proposer and settings.refine is not True:
                fit = run_stepwise_search(candidate.fit, candidate.term_proposer, _MAX_ROUND_COUNT)
                yield replace(candidate, configuration_id=("stepwise", *variant), fit=fit)
                pruned_fit = prune_terms(fit, math.inf, fit.model.n_terms // 3)
                yield replace(candidate, configuration_id=("pruned", *variant), fit=pruned_fit)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        return _describe_mechanisms(model)


@dataclass(frozen=True)
class BoxJenkinsNarx:
    """The minimum-BIC one-step model, with its slowest pole moved into a disturbance model.

    An equation-error fit represents a slow disturbance as a slow pole that its other terms nearly
    cancel. This family removes that pole and reselects the terms by Box-Jenkins prediction error.
    """

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        initial_candidates = (
            c
            for c in context.candidates
            if c.configuration_id == MINIMUM_BIC_ID and context.is_miso
        )
        if (
            not context.settings.refine
            or not (initial_candidate := next(initial_candidates, None))
            or not initial_candidate.term_proposer
        ):
            return
        (equation,) = initial_candidate.fit.model.equations
        poles = np.roots(equation.denominator)
        if (
            not len(poles)
            or abs((slowest_pole := max(poles, key=abs)) - 1) > _SLOW_POLE_DISTANCE
            or slowest_pole.imag
        ):
            return
        output = equation.signal
        terms = {
            t: c for t, c in equation.to_dict().items() if t.factors and not t.uses_signal(output)
        }
        deflated_denominator = np.polydiv(equation.denominator, [1.0, -slowest_pole.real])[0]
        terms |= {
            Term.from_factors(context.build_factor(output, lag)): -c
            for lag, c in enumerate(deflated_denominator)
            if lag
        }
        terms[Term()] = context.build_factor(output).offset
        model = context.build_model(
            [replace(Equation.from_terms(output, terms), clip_limits=equation.clip_limits)], {}
        )
        drift_model = replace_disturbances(
            model, {output: Disturbance(1 - _SLOW_POLE_DISTANCE / 10, 0.0, 0.99)}
        )
        fit = optimize_model(
            drift_model, context.short_memory_record, Objective(disturbance=True, shrinkage=True)
        )
        if fit.has_finite_error:
            fit = fit_box_jenkins(
                run_stepwise_search(
                    fit_box_jenkins(fit, 1), initial_candidate.term_proposer, _MAX_ROUND_COUNT
                ),
                1,
            )
            yield replace(
                initial_candidate,
                family=self,
                configuration_id=None,
                fit=fit,
                estimation_method=SIMULATION_ERROR,
            )

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        return _describe_mechanisms(model)


def _refit_by_simulation_error(fit: SimulationFit) -> SimulationFit:
    """Free the constants, stabilize the model, and minimize its regularized simulation error."""
    equations = tuple(
        replace(eq, fixed_terms=eq.fixed_terms - {Term()}) for eq in fit.model.equations
    )
    model = stabilize_by_multiple_shooting(replace(fit.model, equations=equations), fit.record)
    return optimize_model(model, fit.record, Objective(shrinkage=True))


def _generate_elimination_path(model: Model, record: Record) -> Iterator[Model]:
    """Yield the backward elimination path of a sparse `model`, for the Pareto front.

    Each step drops the term with the smallest absolute t statistic, and refits on `record`.
    """
    while (
        1
        < np.count_nonzero(std_errors := np.nan_to_num(model.std_errors))
        <= _MAX_SPARSE_TERM_COUNT
    ):
        magnitudes = np.abs(model.coefficients)
        t_statistics = np.divide(
            magnitudes, std_errors, out=std_errors + np.inf, where=std_errors > 0
        )
        equation_terms = [
            (equation, term) for equation in model.equations for term in equation.terms
        ]
        equation, least_significant_term = equation_terms[int(t_statistics.argmin())]
        remaining_terms = {
            term: value
            for term, value in equation.to_dict().items()
            if term != least_significant_term
        }
        yield (
            model := refit_one_step(
                model.replace_equation(equation.replace_terms(remaining_terms)), record
            )
        )


def _build_term_proposer(
    grid: NarxGridSearch, grid_point: GridPoint, one_step_fit: OneStepFit
) -> TermProposer | None:
    """Return the term proposer for stepwise refinement, or None if the user specified `search`.

    A specified search is the only one that may select terms.
    """
    settings = grid.context.settings
    if not is_auto(settings.search):
        return None
    if not is_auto(settings.basis):
        return build_basis_proposer(one_step_fit.selections)
    max_order_point = grid_point._replace(order=ORDERS[-1])
    variables = {output: grid.build_factors(output, max_order_point) for output in grid.variables}
    return NeighborhoodProposer(variables, grid.context.is_linear)


def _describe_mechanisms(model: Model) -> Iterator[ModelNote]:
    for equation in model.equations:
        yield from _describe_equation(equation)


def _describe_equation(equation: Equation) -> Iterator[ModelNote]:
    """Yield a note for an integrator and for Coulomb friction, if `equation` has them."""
    signal = equation.signal
    nonlinear_factors = [f for term in equation.terms if not term.is_linear for f in term.factors]
    output_factors = [factor for factor in nonlinear_factors if factor.variable.signal == signal]
    if abs(equation.denominator.sum()) < _MAX_INTEGRATOR_LEAKAGE and all(
        factor.subtrahend for factor in output_factors
    ):
        yield ModelNote(f"Integrator: the rate of change of {signal} does not depend on its level.")
    if any(factor.subtrahend and factor.shape is Shape.TANH for factor in output_factors):
        yield ModelNote(
            f"Friction: a Coulomb term depends on the sign of the velocity of {signal}.", "friction"
        )
