"""The final fit of a selected candidate to all rows, with its covariance and notes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import block_diag

from lagsieve.data.record import Record
from lagsieve.identify.estimation.extrapolation_limits import add_extrapolation_limits
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
)
from lagsieve.identify.estimation.state_prior import prepare_for_simulation
from lagsieve.identify.families.base import Candidate
from lagsieve.identify.postprocessing.centers import round_centers
from lagsieve.identify.selection.ensemble import Ensemble
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.model.equations import Model
from lagsieve.model.term import UNLIMITED, Term

#: A mechanism is named if every candidate without it has at least this multiple of the RMSE.
_MIN_MECHANISM_ERROR_RATIO = 1.1


@dataclass(frozen=True, eq=False)
class FinalFit:
    """The final `model` of a candidate, and its simulation `fit` on the whole record."""

    prepared_candidate: PreparedCandidate
    model: Model
    fit: SimulationFit


def fit_final_model(
    prepared_candidate: PreparedCandidate,
    record: Record,
    should_limit_extrapolation: bool = True,
    should_converge: bool = False,
) -> FinalFit:
    """Fit `prepared_candidate` to all rows of `record`, and add its noise model and covariance.

    `should_limit_extrapolation` clips the factors of products.
    """
    candidate = prepared_candidate.candidate
    record = record.select_outputs(candidate.outputs)
    fit = candidate.estimation_method.finalize(candidate.fit, record, should_converge)
    model = fit.model
    if model.hidden:
        model = prepare_for_simulation(fit, record)
    elif should_limit_extrapolation:
        model = add_extrapolation_limits(model, record)
    model = replace(
        model, ranges={**model.ranges, **record.ranges}, covariance=fit.model.covariance
    )
    return FinalFit(prepared_candidate, _sort_terms(round_centers(model)), fit)


def merge_output_models(models: Sequence[Model], record: Record) -> Model:
    """Merge single-output `models`, whose hidden signals have distinct names, into one model."""
    if len(models) == 1:
        return models[0]
    covariances = [model.covariance for model in models]
    if all(covariance is None for covariance in covariances):
        covariance = None
    else:
        shapes = ((model.n_terms,) * 2 for model in models)
        pairs = zip(covariances, shapes, strict=True)
        covariance = block_diag(*(np.zeros(shape) if c is None else c for c, shape in pairs))
    return replace(
        models[0],
        outputs=record.outputs,
        equations=tuple(equation for model in models for equation in model.equations),
        ranges={name: bounds for model in models for name, bounds in model.ranges.items()},
        covariance=covariance,
        priors=tuple(prior for model in models for prior in model.priors),
    )


def generate_notes(final_fit: FinalFit, ensembles: Mapping[str, Ensemble]) -> Iterator[str]:
    """Yield the notes on the model. A mechanism is named only if the record requires it."""
    member, candidate = final_fit.prepared_candidate, final_fit.prepared_candidate.candidate
    model = final_fit.model.copy_sample_time(final_fit.fit.record)
    for output in model.outputs:
        if (clip_limits := model.get_equation(output).clip_limits) != UNLIMITED:
            limits = [f"{limit:.6g}" for limit in clip_limits if np.isfinite(limit)]
            yield f"Saturation: {output} is clipped at {' and '.join(limits)}."
    rivals = {
        rival.candidate
        for y in member.outputs
        for rival in ensembles[y].members
        if rival.get_training_rmse(y) < _MIN_MECHANISM_ERROR_RATIO * member.get_training_rmse(y)
    }
    for note, mechanism in candidate.family.describe_model(model, candidate):
        if not mechanism or all(_has_mechanism(rival, mechanism) for rival in rivals):
            yield note


def _has_mechanism(candidate: Candidate, mechanism: str) -> bool:
    notes = candidate.family.describe_model(candidate.fit.model, candidate)
    return any(note.mechanism == mechanism for note in notes)


def _sort_terms(model: Model) -> Model:
    """Sort the terms in the order: constant, autoregressive, other linear, nonlinear."""

    def get_sort_key(term: Term, signal: str) -> tuple:
        factors = [
            (f.variable.signal != signal, f.variables, f.shape, f.offset) for f in term.factors
        ]
        return not term.is_linear, term.degree, factors

    equations = []
    order: list[int] = []
    for equation in model.equations:
        coefficients = equation.to_dict()
        terms = sorted(equation.terms, key=lambda term: get_sort_key(term, equation.signal))
        order += [len(order) + equation.terms.index(term) for term in terms]
        equations.append(equation.replace_terms({term: coefficients[term] for term in terms}))
    covariance = None if model.covariance is None else model.covariance[np.ix_(order, order)]
    return replace(model, equations=tuple(equations), covariance=covariance)
