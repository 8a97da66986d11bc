"""Detection of a term whose argument is outside the domain of its function."""

import re
from collections.abc import Iterable

import numpy as np

from lagsieve.data.record import Record
from lagsieve.model.equations import Model
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.segments import build_divergence_error
from lagsieve.model.term import DOMAINS, Factor, Shape, Term
from lagsieve.runtime.arrays import Floats, Indices


def check_domains(terms: Iterable[Term], record: Record, rows: Indices) -> None:
    """Raise `DomainError` if one of `terms` is undefined at one of the `rows` of `record`."""
    if violation := _find_violation(terms, record, rows):
        raise build_divergence_error(record, *violation)


def describe_domain_violation(model: Model, values: Floats, index: int) -> str | None:
    """Describe the first undefined term at column `index` of `values`, where a simulation stopped.

    Return None if every term is defined, in which case the simulation diverged.
    """
    window = np.ascontiguousarray(values[:, index - model.max_lag : index + 1])
    record = Record(model.signals, (), window, np.array([0, model.max_lag + 1]))
    for equation in model.equations:
        if violation := _find_violation(equation.terms, record, np.array([model.max_lag])):
            if model.system:  # omit the numbers of the hidden signals, and their lags
                return re.sub(r"( #\d+'*)?\[t(-1)?\]", "", violation[1])
            return f"in the equation of {equation.signal!r}, {violation[1]}"
    return None


def _find_violation(terms: Iterable[Term], record: Record, rows: Indices) -> tuple[int, str] | None:
    """Return the first of `rows` at which a term is undefined, and a description, or None."""
    term_by_factor: dict[Factor, Term] = {}
    for term in terms:
        for factor in term.factors:
            if factor.shape in DOMAINS:
                term_by_factor.setdefault(factor, term)
    for factor, term in term_by_factor.items():
        argument = factor._replace(shape=Shape.LINEAR, power=1)
        arguments, results = compute_factor_columns([argument, factor], record, rows)
        if (is_undefined := np.isnan(results) & ~np.isnan(arguments)).any():
            index = is_undefined.argmax()
            return int(rows[index]), (
                f"the term {term} needs {argument} {DOMAINS[factor.shape]}, but that is "
                f"{arguments[index]:.6g}"
            )
    return None
