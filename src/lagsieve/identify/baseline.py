"""The linear baseline model, with which every summary and report compares the fit."""

import warnings
from dataclasses import replace

from lagsieve.errors import TooFewRowsError
from lagsieve.identify.pipeline import identify_model
from lagsieve.identify.postprocessing.final_fit import fit_final_model, merge_output_models
from lagsieve.identify.result import FitResult
from lagsieve.identify.settings import LINEAR_STRUCTURE, is_auto
from lagsieve.model.equations import Model
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.runtime.progress import log_progress
from lagsieve.terms.bases import Polynomial
from lagsieve.terms.exchange import Exchange


def fit_linear_baseline(result: FitResult) -> Model | None:
    """Fit a linear model with the lags and the degree of automation of `result.settings`.

    Reuse the linear candidates of a fully automatic fit. Return None if the rows are too few.
    """
    log_progress("fitting the linear baseline")
    record, selection, settings = result.record, result.selection_result, result.settings
    assert settings is not None
    has_searched_all = settings.is_fully_automatic and (
        is_auto(settings.structure) or settings.is_linear
    )
    if (
        has_searched_all
        and selection
        and selection.linear_group
        and selection.linear_group.candidates
    ):
        with limit_blas_threads():
            return merge_output_models(
                [
                    fit_final_model(
                        candidate, record, should_converge=selection.should_converge
                    ).model
                    for candidate in selection.linear_group.candidates
                ],
                record,
            )
    basis, search = (Polynomial(1), Exchange()) if settings.is_explicit else ("auto", "auto")
    linear_settings = replace(
        settings,
        basis=basis,
        search=search,
        structure=LINEAR_STRUCTURE,
        average=False,
        screen=None,
        include=None,
        periods=False,  # the record is unwrapped already
        weights=None,  # the record has them already
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            return identify_model(record, linear_settings).model
    except TooFewRowsError:
        return None
