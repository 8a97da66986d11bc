"""Safe extrapolation: the factors of products are clipped slightly outside the training range."""

from dataclasses import replace
from functools import cache

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.one_step import round_within_tolerance
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Factor, Shape, Term


def add_extrapolation_limits(
    model: Model, record: Record, simulation: Record | None = None
) -> Model:
    """Return `model` with limits on the factors of each term of degree 2 or more.

    Terms of degree 1 grow no faster than their signal, and get no limits. A model with hidden
    signals needs its `simulation`, for the range of a difference that involves a hidden signal.
    """
    model = replace(model, ranges={**model.ranges, **record.ranges})

    @cache
    def limit_factor(factor: Factor) -> Factor:
        if factor.shape not in (Shape.LINEAR, Shape.HINGE, Shape.ABS):
            return factor
        low, high = model.ranges[factor.variable.signal]
        if factor.subtrahend:
            is_measured = all(signal in record.signals for signal, _ in factor.variables)
            source_record = record if is_measured or simulation is None else simulation
            rows = source_record.find_usable_rows(factor.variables, [])
            differences = compute_factor_columns(
                [Factor(factor.variable, subtrahend=factor.subtrahend)], source_record, rows
            )
            low, high = np.min(differences), np.max(differences)
        margin = HYPERPARAMETERS.extrapolation_margin * (high - low)
        limits = (
            round_within_tolerance(low - margin, margin / 20),
            round_within_tolerance(high + margin, margin / 20),
        )
        return factor._replace(limits=limits)

    def limit_term(term: Term) -> Term:
        return Term(tuple(map(limit_factor, term.factors))) if term.degree > 1 else term

    equations = [
        replace(
            eq,
            terms=tuple(map(limit_term, eq.terms)),
            fixed_terms=frozenset(map(limit_term, eq.fixed_terms)),
        )
        for eq in model.equations
    ]
    return replace(model, equations=tuple(equations))
