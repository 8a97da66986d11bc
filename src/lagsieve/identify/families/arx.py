"""Linear ARX models with a term for every lag: ridge-regularized, or of high order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lagsieve.errors import TooFewRowsError
from lagsieve.identify.estimation.methods import ONE_STEP, RIDGE
from lagsieve.identify.estimation.noise_model import AutoregressiveFits
from lagsieve.identify.estimation.one_step import refit_one_step
from lagsieve.identify.estimation.optimizer import evaluate_model
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.delays import compute_max_usable_lag
from lagsieve.identify.settings import NARX_STRUCTURE
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.factors import compute_factor_columns
from lagsieve.model.term import Term
from lagsieve.solvers.ridge import fit_ridge

_ORDERS = (4, HYPERPARAMETERS.warmup_sample_count)
#: The ratio of each lag's prior variance to that of the preceding lag.
_PRIOR_DECAY = 0.8
_INPUT_LAG_COUNT = 4
#: A multistep fit skips models whose maximum lag exceeds this multiple of the horizon. Each
#: shooting segment stores a copy of all lags, which is too expensive for them.
MAX_LAG_TO_HORIZON_RATIO = 2


@dataclass(frozen=True)
class RegularizedArx:
    """ARX models fitted by ridge regression, with a prior variance that decays with the lag.

    The regularization strength maximizes the marginal likelihood.
    """

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = False

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        if not (context.is_miso and context.settings.is_fully_automatic and context.delays.max_lag):
            return
        record, output = context.short_memory_record, context.output
        for order in dict.fromkeys(min(order, context.delays.max_lag) for order in _ORDERS):
            first_lags = {output: 1} | {name: context.get_min_lag(name) for name in context.inputs}
            factors = [
                context.build_factor(name, lag)
                for name, first_lag in first_lags.items()
                for lag in range(first_lag, order + 1)
            ]
            rows = record.find_usable_rows([f.variable for f in factors], [output], min_row_count=0)
            if len(rows) < 2 * len(factors):
                continue
            columns, target = compute_factor_columns(factors, record, rows), record[output][rows]
            weights = np.ones(len(rows)) if record.weights is None else record.weights[rows]
            decays = np.array([_PRIOR_DECAY ** (factor.variable.lag / 2) for factor in factors])
            constant, coefficients = fit_ridge(columns, target, weights, decays)
            terms = {Term(): constant} | dict(
                zip(map(Term.from_factors, factors), coefficients, strict=True)
            )
            fit = evaluate_model(
                context.build_model([Equation.from_terms(output, terms)], {}), record
            )
            yield Candidate(self, order, fit, NARX_STRUCTURE, RIDGE)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        yield ModelNote(
            "Regularized ARX model: every lag has a term with a ridge penalty, so individual "
            "coefficients are not interpretable."
        )


@dataclass(frozen=True)
class HighOrderArx:
    """AR and ARX models for forecasting, with the order selected by BIC and by AIC.

    A high order captures seasonality of any period. Each order is also proposed without the inputs,
    because an input that only shares a trend with the output degrades a forecast.
    """

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        settings, record = context.settings, context.short_memory_record
        has_single_output_searches = len(record.outputs) > 1 and record.inputs
        if not (settings.horizon and settings.is_fully_automatic) or has_single_output_searches:
            return
        max_order, centers = compute_max_usable_lag(record), context.record_properties.centers
        fits = {
            y: AutoregressiveFits.from_record(record, y, max_order, centers[y])
            for y in record.outputs
        }
        input_terms = [
            Term.from_factors(
                context.build_factor(name, max(dead_time, context.get_min_lag(name)) + lag)
            )
            for name, dead_time in context.delays.dead_times.items()
            if name in context.inputs
            for lag in range(_INPUT_LAG_COUNT)
        ]
        for criterion, penalty in {"bic": math.log(len(record)), "aic": 2.0}.items():
            for included_terms in [[], input_terms] if input_terms else [[]]:
                equations = []
                for output, ar_fits in fits.items():
                    lags = range(1, 1 + (ar_fits.select_order(penalty) if ar_fits else 0))
                    output_terms = [
                        Term.from_factors(context.build_factor(output, lag)) for lag in lags
                    ]
                    equations.append(
                        Equation.from_terms(
                            output, dict.fromkeys([Term(), *output_terms, *included_terms], 0)
                        )
                    )
                try:
                    fit = evaluate_model(
                        refit_one_step(context.build_model(equations, {}), record), record
                    )
                except TooFewRowsError:
                    continue
                configuration_id = criterion, bool(included_terms)
                yield Candidate(self, configuration_id, fit, NARX_STRUCTURE, ONE_STEP)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        yield ModelNote(
            "High-order autoregressive model: every lag has a term, so individual coefficients "
            "are not interpretable."
        )
