"""Rate of correct models and cautions from `NARX()` under data faults or poor excitation."""

import warnings
from itertools import product

import numpy as np

import lagsieve as ls
from benchmarks.robustness_cases import (
    CASE_BUILDERS,
    generate_case,
    has_correct_response,
    has_expected_cautions,
)

ORDERS = (1, 2)


def evaluate_case(case):
    """Return (step response is correct, step response and cautions are both correct)."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model = ls.NARX().fit(case.u, case.y)
    except ValueError:
        return False, False
    is_correct = has_correct_response(model, case)
    return is_correct, is_correct and has_expected_cautions(model, case)


def generate_rows(options):
    seeds, success_rates = range(1 if options.is_quick else 10), []
    for kind in CASE_BUILDERS:
        cases = [generate_case(kind, order, seed) for order, seed in product(ORDERS, seeds)]
        success_rates.append(100 * np.mean([evaluate_case(case) for case in cases], axis=0))
        yield {
            "record": kind,
            "tolerance": cases[0].tolerance,
            "expected caution": cases[0].caution,
            "correct model %": success_rates[-1][0],
            "and cautions %": success_rates[-1][1],
        }
    model_rate, model_and_caution_rate = np.mean(success_rates, axis=0)
    yield {"all kinds: correct model %": model_rate, "and cautions %": model_and_caution_rate}
