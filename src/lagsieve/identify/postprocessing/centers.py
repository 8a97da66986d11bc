"""Rounding of the centers in a final model, which shortens its equations and changes no output."""

from dataclasses import replace

import numpy as np

from lagsieve.identify.estimation.one_step import round_within_tolerance
from lagsieve.model.equations import Model
from lagsieve.model.term import Term

#: A center moves by at most this fraction of its signal's range.
_MAX_SHIFT_FRACTION = 0.05


def round_centers(model: Model) -> Model:
    """Round the center of each signal that enters only linearly, and adjust the constants.

    The search cannot use rounded centers, since its result would then depend on the units.
    """
    terms = [term for equation in model.equations for term in equation.terms]
    centered_factors = (f for term in terms if not term.is_linear for f in term.factors)
    nonlinear_signals = {f.variable.signal for f in centered_factors if not f.subtrahend}
    transform, equations, start = np.eye(model.n_terms), [], 0
    for equation in model.equations:
        new_terms = list(equation.terms)
        for index, term in enumerate(equation.terms if Term() in equation.terms else ()):
            if term.is_linear and term.factors and (factor := term.factors[0]).is_offset_only:
                signal = factor.variable.signal
                if (
                    factor.offset
                    and signal not in nonlinear_signals
                    and term not in equation.fixed_terms
                ):
                    tolerance = _MAX_SHIFT_FRACTION * np.ptp(model.ranges[signal])
                    center = round_within_tolerance(factor.offset, tolerance)
                    new_terms[index] = Term.from_factors(factor._replace(offset=center))
                    transform[start + new_terms.index(Term()), start + index] = (
                        center - factor.offset
                    )
        stop = start + len(new_terms)
        if new_terms != list(equation.terms) and len(set(new_terms)) == len(new_terms):
            coefficients = transform[start:stop] @ model.coefficients
            equation = replace(
                equation.replace_terms(dict(zip(new_terms, coefficients, strict=True))),
                fixed_terms=equation.fixed_terms - {Term()},
            )
        else:
            transform[start:stop, start:stop] = np.eye(len(new_terms))
        equations.append(equation)
        start = stop
    covariance = None if model.covariance is None else transform @ model.covariance @ transform.T
    return replace(model, equations=tuple(equations), covariance=covariance)
