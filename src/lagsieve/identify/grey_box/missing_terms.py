"""The stepwise search for terms that the state equations lack."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from lagsieve.errors import InputError
from lagsieve.identify.grey_box.multistart import converge_fit, shoot_segments, whiten_fit
from lagsieve.identify.grey_box.shooting import OdeFit
from lagsieve.model.expression import quote_name
from lagsieve.runtime.progress import log_progress
from lagsieve.solvers.levenberg_marquardt import solve_gram

MAX_ADDED_TERM_COUNT = 5
#: In each round, this many of the candidates with the best score tests are fitted.
_FITTED_CANDIDATE_COUNT = 4
#: A candidate is redundant if the parameters explain all but this fraction of its effect.
_MIN_INDEPENDENT_FRACTION = 1e-10
#: This breaks the tie between x and u - x in an equation that already has a free gain for u.
_DIFFERENCE_PENALTY = 1.0
#: Sines are candidates for a state whose range in radians makes them differ from a line and noise.
_ANGLE_RANGE = (1.0, 50.0)


class _Candidate(NamedTuple):
    state: str
    text: str
    penalty: float  # in the extended BIC


def search_missing_terms(fit: OdeFit) -> OdeFit:
    """Add and remove terms while that lowers the extended BIC, and return the resulting fit.

    The likelihood includes a disturbance model, so that colored noise does not pass for a term.
    """
    candidates = list(_generate_candidates(fit))
    penalties = {(state, text): penalty for state, text, penalty in candidates}
    log_sample_count = math.log(fit.objective.sample_counts.sum())

    def compute_criterion(fit: OdeFit) -> float:
        noise_parameter_count = sum(d.parameter_count for d in fit.disturbances.values())
        term_penalty = sum(penalties[term.state, term.text] for term in fit.system.added_terms)
        return fit.loss + term_penalty + noise_parameter_count * log_sample_count

    best = whiten_fit(fit)
    for _ in range(2 * MAX_ADDED_TERM_COUNT):
        if best.is_exact or len(best.system.added_terms) == MAX_ADDED_TERM_COUNT:
            break
        log_progress(f"searching for missing term {len(best.system.added_terms) + 1}")
        extended_fits = (
            _refit_system(replace(best, system=best.system.add_term(state, text)))
            for state, text, _ in _rank_candidates(best, candidates)
        )
        if (new_best := min([best, *extended_fits], key=compute_criterion)) is best:
            break
        while new_best is not best:  # the new term may replace earlier ones
            best = new_best
            reduced_fits = (
                _refit_system(replace(best, system=best.system.remove_term(term)))
                for term in best.system.added_terms[:-1]
            )
            new_best = min([best, *reduced_fits], key=compute_criterion)
    return converge_fit(replace(best, disturbances={})) if best.system.added_terms else fit


def _refit_system(start: OdeFit) -> OdeFit:
    """Fit from `start`, and also through short segments unless that leaves white errors."""
    start = replace(start, disturbances={})
    fit = converge_fit(start)
    if math.isinf(fit.loss) or fit.error_disturbances:
        with suppress(InputError):  # the segments lead to a system that is too stiff
            fit = min(fit, converge_fit(shoot_segments(start)), key=lambda fit: fit.loss)
    return whiten_fit(fit) if math.isfinite(fit.loss) else fit


def _generate_candidates(fit: OdeFit) -> Iterator[_Candidate]:
    """Yield the usual losses and couplings, and with a higher penalty the other low-order terms."""
    system, record = fit.system, fit.record
    states, inputs = (
        list(map(quote_name, system.states)),
        list(map(quote_name, record.varying_inputs)),
    )
    for state, name in zip(system.states, states, strict=True):
        differences = [f"({other} - {name})" for other in states + inputs if other != name]
        simple_terms = ["1", *states, *inputs, *differences]
        other_terms = [
            f"{a}^2" if a == b else f"{a}*{b}"
            for a, b in combinations_with_replacement(states + inputs, 2)
        ]
        for other, values in zip(states, fit.states, strict=True):
            is_signed = values.min() < -0.1 * values.max()
            losses = (
                [f"sign({other})", f"{other}*abs({other})"] if is_signed else [f"sqrt({other})"]
            )
            (simple_terms if other == name else other_terms).extend(losses)
            other_terms.append(f"{other}^3")
            if _ANGLE_RANGE[0] < np.ptp(values) < _ANGLE_RANGE[1]:
                other_terms += f"sin({other})", f"cos({other})"
        for texts, pool in (
            (simple_terms, simple_terms),
            (other_terms, simple_terms + other_terms),
        ):
            penalty = math.log(fit.objective.sample_counts.sum() * (len(states) * len(pool)) ** 2)
            for text in texts:
                yield _Candidate(state, text, penalty + _DIFFERENCE_PENALTY * (text in differences))


def _rank_candidates(fit: OdeFit, candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the best few `candidates` by the score test, which needs no fit.

    With white errors the test is reliable, and a candidate far below its penalty is omitted.
    """
    fit, scores = replace(fit, disturbances={}), {}
    known_count = len(fit.system.free_parameters)
    for state in fit.system.states:
        system, group = fit.system, [c for c in candidates if c.state == state]
        for candidate in group:
            system = system.add_term(state, candidate.text)
        if not math.isfinite((extended_fit := replace(fit, system=system)).loss):
            continue
        equations = extended_fit.objective.linearize_loss(extended_fit.evaluation)
        gram, moment, _ = equations.compute_schur_complement()
        known, new = slice(known_count), slice(known_count, None)
        projections = solve_gram(gram[known, known], gram[known, new], 1e-12)
        variances = gram.diagonal()[new] - np.sum(gram[known, new] * projections, axis=0)
        gradients = moment[new] - moment[known] @ projections
        floors = _MIN_INDEPENDENT_FRACTION * equations.shared.diagonal()[new]
        for index in np.flatnonzero(variances > floors):
            scores[group[index]] = gradients[index] ** 2 / variances[index]
    ranking = sorted(scores, key=lambda c: c.penalty - scores[c])[:_FITTED_CANDIDATE_COUNT]
    return [c for c in ranking if fit.error_disturbances or scores[c] > c.penalty / 2]
