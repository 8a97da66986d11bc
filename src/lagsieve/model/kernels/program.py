"""`Program`: a model flattened into index tables that the kernels can read."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lagsieve.model.equations import STRUCTURE_CACHE_SIZE, Model, ModelStructure
from lagsieve.model.kernels.factors import FactorTable, build_factor_table
from lagsieve.model.term import DOMAINS, Factor, Term
from lagsieve.runtime.arrays import Floats

#: A simulation has diverged once a signal is this many range widths outside its training range.
DIVERGENCE_RANGES = 1000

_OVERFLOW_LIMIT = 1e100
#: Programs are cached, because a controller simulates the same few models repeatedly.
_PROGRAM_CACHE_SIZE = 8

SlotTable = NDArray[np.uint32]


class EquationOffsets(NamedTuple):
    """An equation's row in the signal array, and its half-open index ranges in the other tables.

    Its factors from `first_transformed` on need more than the subtraction of an offset. A nonzero
    `feedback_end` marks a feedback loop: the equation reads later equations, or is nonlinear in its
    own past. The equations up to that index are then evaluated together, sample by sample, as is an
    equation that needs a domain check. Any other equation is a linear filter of known values.
    """

    row: int
    first_factor: int
    first_subproduct: int
    first_term: int
    first_transformed: int
    end_factor: int
    end_subproduct: int
    end_term: int
    feedback_end: int


#: `low` and `high` clip the signal. A value outside the last two fields is a divergence.
_EQUATION_DTYPE = np.dtype(
    [(name, np.uint64) for name in EquationOffsets._fields]
    + [(name, np.float64) for name in ("low", "high", "divergence_low", "divergence_high")]
)


class Program(NamedTuple):
    """The equations, factors, terms and coefficients of a model, as arrays.

    Each term is the product of exactly three value slots, so the kernels need no short inner loop.
    The slots hold the factors, then the constant 1, then the `subproducts`: products of three
    earlier slots, for terms of degree above 3.
    """

    equations: NDArray[np.void]
    factors: FactorTable
    subproducts: SlotTable
    terms: SlotTable
    coefficients: Floats

    @property
    def slot_count(self) -> int:
        return len(self.factors) + 1 + len(self.subproducts)


@lru_cache(_PROGRAM_CACHE_SIZE)
def build_program(model: Model) -> Program:
    """Return the program of `model`, for a value array with one row per signal in `model.signals`.

    The result is cached and must not be modified.
    """
    equation_offsets, factors, subproducts, terms = build_program_tables(model.structure)
    equations = [
        (*offsets, *equation.clip_limits, *_compute_divergence_limits(model, equation.signal))
        for offsets, equation in zip(equation_offsets, model.equations, strict=True)
    ]
    return Program(
        np.array(equations, _EQUATION_DTYPE), factors, subproducts, terms, model.coefficients
    )


@lru_cache(STRUCTURE_CACHE_SIZE)
def build_program_tables(
    structure: ModelStructure,
) -> tuple[list[EquationOffsets], FactorTable, SlotTable, SlotTable]:
    """Return the equation offsets and the factor, subproduct and term tables of `structure`.

    They do not depend on the coefficients, so programs share them and must not modify them.
    """
    factors_by_equation = structure.factors
    constant_slot = sum(map(len, factors_by_equation))
    factors: list[Factor] = []
    subproducts: list[int] = []
    term_slots: list[int] = []
    equation_offsets = []
    equations = zip(
        structure.computed_signals,
        structure.terms,
        factors_by_equation,
        _find_feedback_ends(structure),
        strict=True,
    )
    for signal, terms, equation_factors, feedback_end in equations:
        first_indices = (len(factors), len(subproducts) // 3, len(term_slots) // 3)
        offset_only_count = sum([factor.is_offset_only for factor in equation_factors])
        first_transformed = len(factors) + offset_only_count
        slot_by_factor = {
            factor: slot for slot, factor in enumerate(equation_factors, len(factors))
        }
        factors += equation_factors
        for term in terms:
            slots = list(map(slot_by_factor.__getitem__, term.base_factors))
            while len(slots) > 3:
                subproducts += slots[:3]
                slots[:3] = [constant_slot + len(subproducts) // 3]
            term_slots += [constant_slot] * (3 - len(slots)) + slots
        end_indices = (len(factors), len(subproducts) // 3, len(term_slots) // 3, feedback_end)
        equation_offsets.append(
            EquationOffsets(
                structure.signals.index(signal), *first_indices, first_transformed, *end_indices
            )
        )
    tables = (np.array(table, np.uint32).reshape(-1, 3) for table in (subproducts, term_slots))
    return (
        equation_offsets,
        build_factor_table(factors, structure.signals),
        next(tables),
        next(tables),
    )


def _find_feedback_ends(structure: ModelStructure) -> list[int]:
    """Return the `feedback_end` of each equation: 0 if it is in no feedback loop."""
    index_by_signal = {signal: e for e, signal in enumerate(structure.computed_signals)}
    feedback_ends = []
    for e, terms in enumerate(structure.terms):
        later_signals = structure.computed_signals[e + 1 :]
        equation_signal = structure.computed_signals[e]
        dependency_ends = [
            index_by_signal[signal] + 1
            for signal, _ in structure.equation_variables[e]
            if signal in later_signals
        ]
        has_nonlinear_feedback = any(
            equation_signal in term.signals and not _is_filter_tap(term) for term in terms
        )
        is_sequential = has_nonlinear_feedback or any(
            factor.shape in DOMAINS for factor in structure.factors[e]
        )
        feedback_ends.append(max(dependency_ends, default=(e + 1) * is_sequential))
    for e in reversed(range(len(feedback_ends))):  # merge overlapping loops
        feedback_ends[e] = max(feedback_ends[e : feedback_ends[e]], default=0)
    return feedback_ends


def _is_filter_tap(term: Term) -> bool:
    """Return whether `term` is a single offset-only factor or a difference of two variables."""
    return len(term.factors) == 1 and (
        term.factors[0].is_offset_only or term.factors[0].is_difference
    )


def _compute_divergence_limits(model: Model, signal: str) -> tuple[float, float]:
    """Return the interval outside which a simulation of `signal` has diverged."""
    if signal not in model.ranges:
        return -_OVERFLOW_LIMIT, _OVERFLOW_LIMIT
    low, high = model.ranges[signal]
    margin = DIVERGENCE_RANGES * model.get_range_width(signal)
    divergence_low, divergence_high = low - margin, high + margin
    clip_low, clip_high = model.get_equation(signal).clip_limits
    # A clipped signal cannot diverge.
    if signal in model.hidden and np.isfinite(clip_high - clip_low):
        return min(divergence_low, clip_low), max(divergence_high, clip_high)
    return divergence_low, divergence_high
