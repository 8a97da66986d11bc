"""Stepwise addition and elimination of terms, by their effect on the objective of a fit.

Each proposed term is added to its equation with a coefficient of zero, so one sensitivity pass
gives a linear regression in which all of them can be compared. A refit then confirms each step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.term import Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.stepwise import generate_backward_steps, generate_forward_steps

#: Proposes terms for a fit's equations, by signal.
TermProposer = Callable[[SimulationFit], Mapping[str, Sequence[Term]]]


def iterate_stepwise_search(
    fit: SimulationFit,
    term_proposer: TermProposer,
    max_round_count: int,
    penalty: float = HYPERPARAMETERS.term_penalty,
    batch_size: int | None = None,
    prune_penalty: float | None = None,
) -> Iterator[SimulationFit]:
    """Alternate backward elimination and forward selection, and yield the fit after each round.

    `penalty` is the cost of a term, in units of twice the log-likelihood. A round adds up to
    `batch_size` terms; by default, more as the model grows. `prune_penalty` replaces `penalty` in
    the elimination.
    """
    prune_penalty = penalty if prune_penalty is None else prune_penalty
    yield (fit := prune_terms(fit, prune_penalty))
    for _ in range(max_round_count):
        max_added_count = batch_size or max(4 * len(fit.variances), fit.model.n_terms // 3)
        if not (extended_fit := _add_best_terms(fit, term_proposer, penalty, max_added_count)):
            return
        yield (fit := prune_terms(extended_fit, prune_penalty))


def run_stepwise_search(
    fit: SimulationFit,
    term_proposer: TermProposer,
    max_round_count: int,
    penalty: float = HYPERPARAMETERS.term_penalty,
    batch_size: int | None = None,
    prune_penalty: float | None = None,
) -> SimulationFit:
    """Return the last fit of `iterate_stepwise_search`."""
    *_, fit = iterate_stepwise_search(
        fit, term_proposer, max_round_count, penalty, batch_size, prune_penalty
    )
    return fit


def _add_best_terms(
    fit: SimulationFit, term_proposer: TermProposer, penalty: float, max_added_count: int
) -> SimulationFit | None:
    """Add up to `max_added_count` proposed terms. Return None if none outweighs `penalty`."""
    largest_term_count = max(len(eq.terms) for eq in fit.model.equations)
    remaining_term_count = HYPERPARAMETERS.max_terms * len(fit.variances) - largest_term_count
    max_added_count = min(max_added_count, remaining_term_count)
    # The fraction of the squared error that a term must remove.
    min_error_reduction = penalty / fit.effective_sample_sizes.sum()
    can_add_terms = max_added_count > 0 and min_error_reduction < 1 and not fit.is_exact
    proposed_terms = term_proposer(fit) if can_add_terms else {}
    if not any(proposed_terms.values()):
        return None
    free_terms, gram = _linearize_model(_add_zero_terms(fit.model, proposed_terms), fit)
    existing_terms = {eq.signal: set(eq.terms) for eq in fit.model.equations}
    # Of two terms with a similar error reduction, the simpler one is more likely to generalize.
    simplicity_weights = 0.9 ** np.array(
        [0 if t.is_linear else max(t.degree - 1, 1) for _, t in free_terms]
    )
    existing_columns = [
        column for column, (signal, term) in enumerate(free_terms) if term in existing_terms[signal]
    ]
    steps = islice(
        generate_forward_steps(gram, existing_columns, simplicity_weights), max_added_count
    )
    added_terms = [
        free_terms[column]
        for column, _ in takewhile(lambda step: step[1] > min_error_reduction, steps)
    ]
    while added_terms:
        terms_by_signal = {
            signal: [term for s, term in added_terms if s == signal] for signal, _ in added_terms
        }
        extended_fit = fit.refit(_add_zero_terms(fit.model, terms_by_signal))
        if extended_fit.compute_likelihood_ratio(fit) > penalty * len(added_terms):
            return extended_fit
        added_terms = added_terms[: len(added_terms) // 2]
    return None


def prune_terms(
    fit: SimulationFit,
    penalty: float = HYPERPARAMETERS.term_penalty,
    max_removed_count: int | None = None,
) -> SimulationFit:
    """Remove up to `max_removed_count` terms whose likelihood ratio is below `penalty` each."""
    free_terms, gram = _linearize_model(fit.model, fit)
    coefficients = {eq.signal: eq.to_dict() for eq in fit.model.equations}
    values = [coefficients[signal][term] for signal, term in free_terms]
    effective_sample_fraction = np.mean(
        fit.effective_sample_sizes / np.maximum(fit.observed_mask.sum(axis=1), 1)
    )
    protected_columns = [
        column for column, (_, term) in enumerate(free_terms) if _is_filter_difference(term)
    ]
    elimination_path = islice(
        generate_backward_steps(gram, np.array(values), protected_columns), max_removed_count
    )
    steps = [
        step_coefficients
        for _, step_coefficients in takewhile(
            lambda step: step[0] * effective_sample_fraction < penalty, elimination_path
        )
    ]
    while steps:
        new_coefficients = dict(zip(free_terms, steps[-1], strict=True))
        equations = tuple(
            eq.replace_terms(
                {
                    term: new_coefficients.get((eq.signal, term), value)
                    for term, value in eq.to_dict().items()
                    if new_coefficients.get((eq.signal, term)) != 0
                }
            )
            for eq in fit.model.equations
        )
        reduced_fit = fit.refit(remove_unused_signals(replace(fit.model, equations=equations)))
        likelihood_ratio = -reduced_fit.compute_likelihood_ratio(fit)
        if reduced_fit.has_finite_error and likelihood_ratio < penalty * len(steps):
            return reduced_fit
        steps = steps[: len(steps) // 2]
    return fit


def remove_unused_signals(model: Model) -> Model:
    """Remove the hidden signals that no other equation uses, or that depend on no other signal."""
    for signal in model.hidden:
        other_equations = [equation for equation in model.equations if equation.signal != signal]
        is_used = any(
            term.uses_signal(signal) for equation in other_equations for term in equation.terms
        )
        source_signals = {
            name for term in model.get_equation(signal).terms for name, _ in term.variables
        }
        if not is_used or source_signals <= {signal}:
            remaining_equations = [
                eq.replace_terms(
                    {t: c for t, c in eq.to_dict().items() if not t.uses_signal(signal)}
                )
                for eq in other_equations
            ]
            return remove_unused_signals(replace(model, equations=tuple(remaining_equations)))
    return model


def _is_filter_difference(term: Term) -> bool:
    """Return whether `term` is the u - x of a first-order filter x. Pruning keeps it."""
    return term.is_linear and len(term.signals) == 2


def _add_zero_terms(model: Model, terms: Mapping[str, Sequence[Term]]) -> Model:
    equations = tuple(
        eq.replace_terms(dict.fromkeys([*eq.terms, *terms.get(eq.signal, ())], 0.0) | eq.to_dict())
        for eq in model.equations
    )
    return replace(model, equations=equations)


def _linearize_model(model: Model, fit: SimulationFit) -> tuple[list[tuple[str, Term]], Floats]:
    """Linearize `model` with the objective, record and initial state of `fit`.

    Return the (signal, term) of each free term, and the Gram matrix of [sensitivities, error].
    """
    free_terms = [
        (eq.signal, term)
        for eq in model.equations
        for term in eq.terms
        if term not in eq.fixed_terms
    ]
    gram, term_count = np.zeros((len(free_terms) + 1,) * 2), len(free_terms)
    gram[-1, -1] = np.maximum(fit.observed_mask.sum(axis=1), 1).sum()
    with np.errstate(all="ignore"):
        # The gradient is zero at an optimum.
        if model is fit.model and fit.normal_equations:
            shared_gram = fit.normal_equations.compute_schur_complement()[0]
            gram[:-1, :-1] = shared_gram[:term_count, :term_count]
        else:
            objective = replace(fit.objective, knots=False)
            loss, evaluation = objective.build_loss(
                model, fit.record, fit.get_initial_state(model), fit.model
            )
            if np.isfinite(evaluation.loss):
                normal_equations = loss.linearize_loss(evaluation)
                gram[:-1, :-1], gram[-1, :-1], _ = normal_equations.compute_schur_complement()
                gram[:-1, -1], gram[-1, -1] = gram[-1, :-1], loss.sample_counts.sum()
    if not np.isfinite(gram).all():  # a chaotic simulation has no usable derivatives
        gram[:] = 0
    return free_terms, gram
